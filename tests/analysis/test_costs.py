"""Parameters, MACs, neurons and connections."""

import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from archspec.analysis import analyze
from archspec.backend.module import build_module
from archspec.language.expand import load_file, load_text

HEADS = """
input: [2, 8, 8]
layers:
  - {name: stem, conv: {out: 4, kernel: 3, padding: 1}}
  - name: aux
    head:
      training_only: true
      layers: [{name: shared, conv: {out: 4, kernel: 3}}, {name: own, conv: {out: 5, kernel: 1}}]
  - reuse: shared
  - conv_transpose: {out: 2, kernel: 2, stride: 2, groups: 2}
  - flatten
  - linear: 3
"""


def test_torch_counts_the_same_with_shared_weights_and_a_training_only_head():
    graph = load_text(HEADS).graph
    analysis, module = analyze(graph), build_module(graph).eval()
    with FlopCounterMode(display=False) as counter:
        output = module(torch.rand(1, 2, 8, 8))
    output.sum().backward()
    assert analysis.macs == counter.get_total_flops() // 2 == sum(layer.macs for layer in analysis.layers)
    assert analysis.params == sum(weight.numel() for weight in module.parameters())
    assert analysis.inference_params == sum(weight.numel() for weight in module.parameters() if weight.grad is not None)
    assert analysis.params - analysis.inference_params == 25
    head = [analysis.layer(id) for id in graph.scope("aux").node_ids]
    assert (sum(layer.params for layer in head), sum(layer.macs for layer in head)) == (173, 0)
    assert [layer.params for layer in analysis.layers if layer.path == "reuse"] == [0]
    assert analysis.outputs == {"out": (3,), "aux": (5, 6, 6)}


def test_lenet_has_the_connections_of_its_paper():
    layers = analyze(load_file("lenet5_1998").graph).layers
    convolutions = [(layer.neurons, layer.connections) for layer in layers if layer.op == "conv"]
    assert convolutions == [(4704, 122_304), (1600, 151_600), (120, 48_120)]
    assert sum(layer.connections for layer in layers) == 340_908


@pytest.mark.parametrize("pool", ["avg_pool: [2, 3]", "adaptive_avg_pool: [4, 5]", "global_avg_pool", "channel_mean"])
def test_a_pool_has_a_connection_for_each_value_that_a_unit_reads(pool):
    graph = load_text(f"input: [2, 6, 7]\nlayers: [{pool}]").graph
    jacobian = torch.autograd.functional.jacobian(build_module(graph), torch.rand(1, 2, 6, 7))
    assert analyze(graph).layers[0].connections == jacobian.count_nonzero()


@pytest.mark.parametrize(
    ("name", "shape", "field"),
    [
        ("resnet50", (2048, 7, 7), 427),
        ("res2net50", (2048, 7, 7), 1131),
        ("densenet121", (1024, 7, 7), 2071),
        ("inception_v1", (1024, 7, 7), 715),
        ("shufflenet_v2", (1024, 7, 7), 527),
    ],
)
def test_the_last_feature_map(name, shape, field):
    layer = analyze(load_file(name).graph).feature_map
    assert (layer.shape, layer.receptive_field, layer.stride, layer.exact) == (shape, (field, field), (32, 32), True)


def test_analysing_imports_no_torch():
    code = (
        "import sys, archspec; from archspec.views import records, summary;"
        "analysis = archspec.load('res2net50').analyze(); records.analysis_json(analysis, 2, True);"
        "summary.analysis_text(analysis); sys.exit(len({'torch', 'numpy'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
