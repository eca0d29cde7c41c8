"""ONNX from the graph: every op at every size, judged by torch, and what the file says of itself."""

import json

import onnx
import pytest
import torch

import archspec
from archspec.data.preprocessing import Preprocessing
from archspec.exporters import export
from archspec.exporters.onnx import onnx_model, open_session
from archspec.graph.sizes import SizeRefused, resized
from archspec.verification import random_batch, random_copy
from tests.exporters.families import family

# Where ONNX, or ONNX Runtime, differs from torch.
CORNERS = [
    *(
        f"{op}: {{kernel: {kernel}, stride: {stride}, {rest}}}"
        for op in ("max_pool", "avg_pool", "stochastic_pool")
        for kernel, stride in ((2, 3), (3, 2), (2, 2), (4, 3))
        for rest in ("padding: same_tf", "padding: same", "ceil_mode: true", "padding: 1, ceil_mode: true")
    ),
    *(
        f"avg_pool: {{kernel: {kernel}, stride: 3, count_include_pad: false, {rest}}}"
        for kernel in (2, 4)
        for rest in ("padding: same_tf", "padding: 1, ceil_mode: true")
    ),
    "max_pool: {kernel: 2, stride: 3, dilation: 2, padding: 1, ceil_mode: true}",
    "max_pool: {kernel: 3, stride: 2, dilation: 2, padding: same_tf}",
    "conv: {out: 2, kernel: 3, stride: 2, dilation: 2, padding: same_tf}",
    "conv: {out: 2, kernel: 2, stride: 3, padding: same_tf}",
    "conv: {out: 2, kernel: 5, stride: 2, padding: same_tf}",
    "conv_transpose: {out: 2, kernel: 3, dilation: 3, padding: 1, output_padding: 2}",
    "layers: [pad: 1, batch_norm: {affine: false}]",
    "layers: [pad: 1, max_pool: 3]",
    "layers: [pad: 1, avg_pool: {kernel: 3, padding: 1, count_include_pad: false}]",
    "lrn: {size: 2, alpha: 0.5}",
    "group_norm: $channels",
    "layers: [{name: fixed, upsample: {size: 8}}, max_pool: {kernel: 3, stride: 1}, upsample: {like: fixed}]",
    "adaptive_avg_pool: 4",
    "adaptive_max_pool: 20",
    *(
        f"upsample: {{{target}, mode: {mode}}}"
        for mode in ("nearest", "area", "LINEAR", "LINEAR, align_corners: true")
        for target in ("scale: 3", "scale: 0.7", "scale: 1.05", "scale: 1.4", "size: 1", "size: 12")
    ),
    *(
        f"layers: [max_pool: {pool}, upsample: {{like: input, mode: {mode}}}]"
        for mode in ("nearest", "area", "LINEAR")
        for pool in (2, 3, "{kernel: 4, stride: 2}")
    ),
]


def signature(values):
    return {one.name: [dim.dim_param or dim.dim_value for dim in one.type.tensor_type.shape.dim] for one in values}


def translated(text):
    network = archspec.loads(text)
    return onnx_model(network.graph, network.compile("cpu").state_dict())


@pytest.mark.parametrize(
    ("mode", "sizes"),
    [
        ("linear", [[size] for size in (10, 6, 7, 8, 9, 11, 30, 58, 62)]),
        ("bilinear", [[10, 7], [6, 9], [11, 8]]),
        ("bicubic", [[10, 7], [20, 9]]),
        ("trilinear", [[6, 7, 10], [9, 8, 6]]),
    ],
)
def test_corners_at_several_sizes(mode, sizes):
    layers = [layer.replace("LINEAR", mode) for layer in CORNERS if mode != "bicubic" or "LINEAR" in layer]
    heads = ", ".join(f"{{name: h{number}, head: {{layers: [{layer}]}}}}" for number, layer in enumerate(layers))
    network = archspec.loads(f"input: {[3, *sizes[0]]}\nlayers: [{heads}, tanh]")
    model = random_copy(network.graph, network.compile("cpu"))
    for dynamic in (True, False):
        proto = onnx_model(network.graph, model.state_dict(), dynamic=dynamic)
        onnx.checker.check_model(proto, full_check=True)
        run = open_session(proto)
        for size in sizes if dynamic else sizes[:1]:
            x = torch.randn(2, 3, *size)
            with torch.no_grad():
                actual, expected = run(x), model(x)
            for number, layer in enumerate(layers):
                pair = actual[f"h{number}"], expected[f"h{number}"]
                torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-4, msg=f"{layer} at {size}, {dynamic=}")


def test_nodes_and_weights_carry_the_specs_paths():
    network = archspec.load("resnet18")
    state = network.compile("cpu").state_dict()
    graph = onnx_model(network.graph, state).graph
    assert [node.name for node in graph.node] == [node.path for node in network.graph.nodes[1:]]
    assert {one.name for one in graph.initializer} == {key for key in state if "num_batches" not in key}


def test_sizes_are_dynamic_where_the_network_allows():
    graph = translated("input: [3, 8, 8]\nlayers: [conv: {out: 2, kernel: 3}]").graph
    assert signature(graph.input) == {"input": ["batch", 3, "height", "width"]}
    assert signature(graph.output) == {"out": ["batch", 2, "out_height", "out_width"]}
    for layers, expected in {
        "[global_avg_pool, flatten, linear: 2]": ["batch", 3, "height", "width"],
        "[max_pool: 2, flatten, linear: 2]": ["batch", 3, 8, 8],
        "[avg_pool: $size, flatten]": ["batch", 3, 8, 8],
    }.items():
        assert signature(translated(f"input: [3, 8, 8]\nlayers: {layers}").graph.input) == {"input": expected}


def test_inputs_and_outputs_have_the_specs_names():
    network, model = family("shared")
    graph = onnx_model(network.graph, model.state_dict()).graph
    assert signature(graph.input) == {"left": ["batch", 2, 16], "right": ["batch", 2, 16]}
    assert signature(graph.output) == {"out": ["batch", 3]}
    network, model = family("heads")
    assert list(signature(onnx_model(network.graph, model.state_dict()).graph.output)) == ["out", "boxes.0", "boxes.1"]


def test_names_that_meet_and_outputs_without_a_node(tmp_path):
    head = "head: {layers: [dropout]}"
    layers = f"[{{name: same, {head}}}, {{name: out, relu: {{}}}}, tanh, {{name: twin, {head}}}]"
    exported = archspec.loads(f"input: [3]\nlayers: {layers}").export(tmp_path / "a.onnx")
    assert exported.agreement.error < 1e-6
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)


def test_an_input_that_only_training_reads_is_left_out(tmp_path):
    text = "input: {a: [3], b: [3]}\nlayers: [{name: h, head: {training_only: true, layers: [from: b, relu]}}, tanh]"
    archspec.loads(text).export(tmp_path / "a.onnx")
    assert list(signature(onnx.load(tmp_path / "a.onnx").graph.input)) == ["a"]


def test_one_name_for_an_input_and_an_output_is_refused():
    with pytest.raises(archspec.ArchspecError, match="`out` names both an input and an output"):
        translated("input: {out: [2], b: [2]}\nlayers: [add: [relu, from: b]]")


def test_the_metadata_says_how_to_use_the_file(tmp_path):
    network = archspec.loads("input: [1, 4, 4]\nlayers: [flatten, linear: 2]")
    steps = Preprocessing(mean=(0.5,), std=(0.25,), size=(4, 4))
    export(network.graph, network.compile("cpu"), tmp_path / "a.onnx", preprocessing=steps, classes=["chat", "猫"])
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "a.onnx").metadata_props}
    assert json.loads(metadata["classes"]) == ["chat", "猫"]
    assert json.loads(metadata["preprocessing"])["std"] == [0.25]


@pytest.mark.parametrize(
    "layers",
    [
        "[add: [conv: {out: 2, kernel: 1, stride: 2}, max_pool: 2]]",
        "[max_pool: 2, max_pool: 2, global_avg_pool]",
        "[avg_pool: {kernel: 5, stride: 3}, global_max_pool]",
        "[conv: {out: 2, kernel: 5, stride: 3}]",
        "[slice: {dim: 1, start: 3}, global_avg_pool]",
        "[pad: {amount: 3, mode: reflect}]",
        "[pad: -2]",
    ],
)
def test_a_size_that_the_spec_refuses_is_refused(layers):
    network = archspec.loads(f"input: [2, 8, 8]\nlayers: {layers}")
    run = open_session(onnx_model(network.graph, network.compile("cpu").state_dict()))
    assert run(*random_batch(network.graph, 1)).isfinite().all()
    with pytest.raises(SizeRefused):
        resized(network.graph, [(2, 3, 3)])
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(torch.randn(1, 2, 3, 3))
