"""Ops written in Python."""

import pickle
import sys

import pytest
import torch
from torch import nn

import archspec
from archspec.backend.plugins import op
from archspec.diagnostics import ArchspecError
from archspec.ops import registry
from tests.analysis.gradients import dependence, extents
from tests.analysis.test_memory import kept_for_backward
from tests.support import mistakes

SOURCE = """
import torch
from archspec.backend.plugins import op

@op("doubled")
class Doubled(torch.nn.Module):
    def forward(self, x):
        return torch.cat([x, x], 1)
"""


class Gated(nn.Module):
    def __init__(self, in_channels: int, out: int, kernel: int = 3, stride: int = 1, gains: list[float] | None = None):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, 2 * out, kernel, stride, kernel // 2)
        self.norm = nn.BatchNorm2d(out)
        self.gains, self.receptive_field = gains, kernel

    def forward(self, x):
        return self.norm(nn.functional.glu(self.conv(x), 1))


class NeedsData(nn.Module):
    def __init__(self, mode="a", act: nn.Module | None = None):
        super().__init__()

    def forward(self, x):
        return x / x.abs().max().item()


@pytest.fixture(autouse=True)
def ops(monkeypatch):
    before = dict(registry.OPS)
    monkeypatch.setattr(sys, "path", list(sys.path))
    op("gated")(Gated)
    op("needs_data")(NeedsData)
    yield
    for name in set(registry.OPS) - set(before):
        del registry.OPS[name]
    while registry.PLUGINS:
        sys.modules.pop(registry.PLUGINS.popitem()[0], None)
    registry._load_entry_points.cache_clear()


def test_figures_come_from_running_it():
    network = archspec.loads("input: [3, 16, 16]\nlayers: [conv: {out: 4, kernel: 1}, gated: {out: 5, stride: 2}]")
    model, analysis = network.compile("cpu"), network.analyze(batch=2)
    assert analysis.outputs == {"out": (5, 8, 8)}
    assert analysis.params == sum(weight.numel() for weight in model.parameters())
    assert analysis.layers[-1].macs == 10 * 4 * 9 * 8 * 8
    assert analysis.memory.training == kept_for_backward(model, torch.rand(2, 3, 16, 16))
    x = torch.randn(2, 3, 9, 11)
    assert torch.equal(pickle.loads(pickle.dumps(model.eval()))(x), model(x))


def test_a_receptive_field_is_unknown_unless_declared():
    graph = archspec.loads("input: [1, 15, 16]\nlayers: [gated: {out: 1, stride: 2}, gated: 1]").graph
    layer = archspec.analysis.analyze(graph).layers[-1]
    assert (layer.receptive_field, layer.stride) == (extents(dependence(graph, 2)), (2, 2))
    layer = archspec.loads("input: [1, 8, 8]\nlayers: [add: [identity, needs_data]]").analyze().layers[-1]
    assert layer.receptive_field is None and not layer.exact


def test_checking_draws_no_random_numbers():
    state = torch.get_rng_state()
    archspec.loads("input: [2, 5]\nlayers: [needs_data: b]").analyze().to_dict()
    assert torch.equal(state, torch.get_rng_state())


def test_fields_arrive_as_annotated():
    assert archspec.loads("input: [1, 4, 4]\nlayers: [gated: {out: 1, gains: [1, 2]}]").compile("cpu").gated.gains == [
        1.0,
        2.0,
    ]


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ("gated", "needs `out`"),
        ("gated: {out: 1, kernl: 3}", "no field `kernl`"),
        ("gated: 1.5", "whole number"),
        ("gated: {out: 1, gains: 3}", "must be a valid list"),
        ("flatten, gated: 1", "gated cannot run on 48: RuntimeError"),
    ],
)
def test_mistakes_are_located(layer, words):
    [mistake] = mistakes(f"input: [3, 4, 4]\nlayers: [{layer}]")
    assert words in mistake.message and mistake.position.line == 2


def test_a_block_of_the_same_name_wins():
    network = archspec.loads("input: [3]\nblocks: {gated: {layers: [relu]}}\nlayers: [gated]")
    assert network.graph.nodes[-1].op.key == "relu"


@pytest.mark.parametrize(
    ("name", "layer", "words"),
    [("conv", Gated, "built in"), ("My Op", Gated, "needs a name"), ("f", len, "subclass"), ("gated", nn.ReLU, "both")],
)
def test_refused_definitions(name, layer, words):
    with pytest.raises(ArchspecError, match=words):
        op(name)(layer)


def test_a_plugin_file(tmp_path):
    (tmp_path / "my_ops.py").write_text(SOURCE)
    registry.load_plugin(tmp_path / "my_ops.py")
    model = archspec.loads("input: [3]\nlayers: [doubled]").compile("cpu")
    assert pickle.loads(pickle.dumps(model))(torch.ones(1, 3)).shape == (1, 6)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("bad.py", "\n1 / 0", "bad.py:2: ZeroDivisionError"),
        ("bad.py", "def", "SyntaxError"),
        ("json.py", "", "rename it"),
    ],
)
def test_a_bad_plugin_file(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(ArchspecError, match=words):
        registry.load_plugin(tmp_path / name)


def test_an_installed_package(tmp_path, monkeypatch):
    (tmp_path / "packaged_ops.py").write_text(SOURCE)
    (info := tmp_path / "packaged_ops-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: packaged_ops\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[archspec.ops]\nmine = packaged_ops\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._load_entry_points.cache_clear()
    assert archspec.loads("input: [3]\nlayers: [doubled]").analyze().outputs == {"out": (6,)}


def test_a_construct_keeps_its_name():
    with pytest.raises(ArchspecError, match="built in"):
        op("split")


def test_a_lazy_layer_is_refused():
    op("lazy")(nn.LazyBatchNorm2d)
    [mistake] = mistakes("input: [3, 4, 4]\nlayers: [lazy]")
    assert "in_channels" in mistake.hint


def test_the_targets(tmp_path):
    (tmp_path / "doubling.py").write_text(SOURCE)
    archspec.load_plugin(tmp_path / "doubling.py")
    network = archspec.loads("input: [3, 4, 4]\nlayers: [gated: {out: 2, gains: [1, 2]}, doubled, pointwise: 2]")
    model, x = network.compile("cpu").eval().requires_grad_(False), torch.randn(2, 3, 4, 4)
    network.save_weights(model, tmp_path / "w.safetensors")
    assert torch.equal(network.compile("cpu", weights=tmp_path / "w.safetensors").eval()(x), model(x))
    torch.testing.assert_close(archspec.optimize(model, x)(x), model(x))
    network.draw(tmp_path / "network.dot")
    assert "doubled" in (tmp_path / "network.dot").read_text()
    for suffix in ("py", "pt2"):
        network.export(tmp_path / f"network.{suffix}", model)  # It raises unless the file gives the module's results.
    assert "import doubling" in (tmp_path / "network.py").read_text()
    with pytest.raises(ArchspecError, match="gated"):
        network.export(tmp_path / "network.onnx", model)
