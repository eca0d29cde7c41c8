"""Every op in the registry, through every target. A new op fails here until it is complete or is declined by name."""

import json
import pickle

import pytest
import torch

import archspec
from archspec.analysis import analyze
from archspec.diagnostics import ArchspecError
from archspec.ops import OPS
from archspec.ops.custom import Custom
from tests.analysis.gradients import dependence, extents
from tests.analysis.test_memory import kept_for_backward
from tests.ops.samples import BEFORE, SAMPLES
from tests.support import randomize

KEYS = [key for key, op in OPS.items() if not issubclass(op, Custom)]

# For each target, the ops that it refuses. The refusal is tested too.
DECLINED = {"import": {"stochastic_pool"}}
DECLINED_FIELDS = {"import": ["connections"]}


def layers_of(key, fields):
    to_rank = {0: "flatten", 1: "rearrange: c h w -> c (h w)"}
    before = BEFORE.get(key, "identity" if 2 in OPS[key].ranks else to_rank[OPS[key].ranks[0]])
    return f"{before}, {key}: {fields}"


def network_of(keys, samples=1, without=()):
    """One output for each sample of each op."""
    chosen = [
        (f"{key}_{index}", key, fields) for key in keys for index, (fields, _) in enumerate(SAMPLES[key][:samples])
    ]
    chosen = [sample for sample in chosen if not any(field in sample[2] for field in without)]
    members = ", ".join(f"{name}: [{layers_of(key, fields)}]" for name, key, fields in chosen)
    return archspec.loads(f"input: [4, 8, 8]\nlayers: [conv: {{out: 4, kernel: 1}}, bundle: {{{members}}}]")


def assert_same(function, model):
    x = torch.randn(2, 4, 8, 8)
    with torch.no_grad():
        torch.testing.assert_close(function(x), model(x), rtol=1e-4, atol=1e-4)


def exported(suffix):
    def target(network, model, folder):
        network.export(folder / f"network{suffix}", model)  # It raises unless the file gives the module's results.
        assert (folder / f"network{suffix}").stat().st_size

    return target


def imported(network, model, folder):
    x = torch.randn(2, 4, 8, 8)
    given = archspec.from_module(model, (4, 8, 8)).compile("cpu").eval()(x).values()  # Under names of its own.
    for name, expected in model(x).items():
        assert any(y.shape == expected.shape and torch.allclose(y, expected, atol=1e-4) for y in given), name


def drawn(network, model, folder):
    network.draw(folder / "network.dot", depth=9)
    text = (folder / "network.dot").read_text()
    assert [
        node.path
        for node in network.graph.nodes[2:]
        if node.op.title.split()[-1] not in text and node.op.kind != "formula"
    ] == []


def tuned(network, model, folder):
    fast = archspec.optimize(model, torch.randn(2, 4, 8, 8))
    assert fast.engine != "eager"
    assert_same(fast, model)


def compiled(network, model, folder):
    with torch._dynamo.config.patch(allow_rnn=True):  # By default it leaves torch's own recurrent layers out too.
        assert_same(torch.compile(model, backend="eager", fullgraph=True), model)


def copied(network, model, folder):
    assert_same(pickle.loads(pickle.dumps(model)), model)
    assert not archspec.diff(network, archspec.loads(network.text())).to_dict()["changes"]


def placed(network, model, folder):
    outputs = network.compile("meta")(torch.empty(2, 4, 8, 8, device="meta"))
    assert {name: tensor.shape[1:] for name, tensor in outputs.items()} == network.analyze().outputs


TARGETS = {
    "py": exported(".py"),
    "onnx": exported(".onnx"),
    "pt2": exported(".pt2"),
    "import": imported,
    "diagram": drawn,
    "optimize": tuned,
    "torch.compile": compiled,
    "pickle": copied,
    "meta": placed,
}


def test_every_op_has_samples():
    assert SAMPLES.keys() == set(KEYS)


@pytest.mark.parametrize("samples", [1, pytest.param(99, marks=pytest.mark.slow)])
@pytest.mark.parametrize("target", TARGETS)
def test_target(target, samples, tmp_path):
    keys = [key for key in KEYS if key not in DECLINED.get(target, ())]
    if target == "import":  # The sample's ids do not come from the input, so tests/importers has its own.
        keys.remove("embedding")
    network = network_of(keys, samples, DECLINED_FIELDS.get(target, ()))
    TARGETS[target](network, randomize(network.compile("cpu")).eval(), tmp_path)


@pytest.mark.parametrize(
    ("target", "key"), [(target, key) for target, keys in DECLINED.items() for key in sorted(keys)]
)
def test_declined(target, key, tmp_path):
    network = network_of([key])
    with pytest.raises(ArchspecError, match=key):
        TARGETS[target](network, network.compile("cpu").eval(), tmp_path)


@pytest.mark.parametrize("key", KEYS)
def test_analysis(key):
    for fields, _ in SAMPLES[key]:
        layers = f"[conv: {{out: 4, kernel: 1}}, {layers_of(key, fields)}]"
        network = archspec.loads(f"input: [4, 8, 8]\nlayers: {layers}")
        analysis = analyze(network.graph, batch=3)
        json.dumps(analysis.to_dict())
        kept = kept_for_backward(network.compile("cpu"), torch.rand(3, 4, 8, 8))
        if key != "lstm":  # Its buffers are padded to whole pages, so `test_sequences.py` takes a large one.
            assert analysis.memory.training == pytest.approx(kept, rel=0.1), fields
        layer = analysis.layers[-1]
        if layer.receptive_field and not layer.is_global and len(layer.shape) == 3 and "circular" not in fields:
            seen = extents(dependence(network.graph, layer.id))
            assert all(true <= ours for true, ours in zip(seen or (), layer.receptive_field, strict=False)), fields
