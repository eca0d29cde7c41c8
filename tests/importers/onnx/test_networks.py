"""Whole networks: torch's exports, our own, and the onnx package's."""

import subprocess
import sys
from pathlib import Path

import numpy
import onnx
import pytest
import torch
import torchvision
from torch import nn

import archspec
from archspec.data.preprocessing import Preprocessing
from archspec.exporters import export
from archspec.exporters.onnx import onnx_model
from archspec.tasks.record import TaskRecord
from archspec.weights import open_weights
from tests.exporters.families import FAMILIES, family
from tests.importers.models import Model
from tests.importers.onnx.files import assert_imports, by_torch, ops, runtime, spec_output, written
from tests.support import invoke

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
OPEN = {"dynamic_axes": {"x": {0: "batch", 2: "height", 3: "width"}}}
NINE = sorted(path.stem for path in LIGHT.glob("*.onnx"))


def small_resnet():
    block = torchvision.models.resnet.BasicBlock

    def stage(old, new):
        projection = nn.Sequential(nn.Conv2d(old, new, 1, 2, bias=False), nn.BatchNorm2d(new))
        return nn.Sequential(block(old, new, 2, projection), block(new, new), block(new, new))

    ending = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 5)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), stage(6, 8), stage(8, 12), *ending)


def without_names(path):
    model = onnx.load(path)
    for node in model.graph.node:
        node.ClearField("name")
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("named", [True, False])
def test_blocks_and_repeats_are_found_with_and_without_names(tmp_path, named):
    path = by_torch(tmp_path / "a.onnx", small_resnet(), (3, 16, 16), opset_version=9, **OPEN)
    text = assert_imports(path if named else without_names(path), (3, 16, 16), sizes=[(21, 30)]).text()
    assert text.count("add:") == 1 and text.count("repeat: 3") in (1, 2)
    assert ("name: conv1" in text) == named


def test_torchs_newer_exporter_gives_classes_and_external_weights(tmp_path):
    text = assert_imports(by_torch(tmp_path / "a.onnx", small_resnet(), (3, 16, 16), dynamo=True)).text()
    assert "  basic_block:" in text and "name: conv1" in text and "bn1" not in text


def test_torchs_adaptive_pools_with_uneven_windows(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d((3, 4)), nn.Tanh(), nn.AdaptiveAvgPool2d((6, 8)))
    network = assert_imports(by_torch(tmp_path / "a.onnx", model, (3, 5, 7), dynamo=True))
    assert ops(network) == ["conv", "adaptive_avg_pool", "tanh", "adaptive_avg_pool"]


def test_torchs_squeeze_of_an_axis_of_open_size(tmp_path):
    path = by_torch(
        tmp_path / "a.onnx", nn.Sequential(nn.Conv2d(3, 6, 1), nn.LocalResponseNorm(3, 1)), (3, 4, 4), **OPEN
    )
    assert "If" in {node.op_type for node in onnx.load(path).graph.node}
    assert_imports(path, (3, 4, 4), sizes=[(5, 7)])


def test_a_dense_block_that_joins_all_its_maps_anew(tmp_path):
    model = torchvision.models.DenseNet(4, (3, 4), 8, num_classes=5)
    text = assert_imports(by_torch(tmp_path / "a.onnx", model, (3, 16, 16))).text()
    assert "count: 3" in text and "count: 4" in text and "concat" not in text


@pytest.mark.parametrize("trained", [True, False])
def test_trained_numbers_are_weights_and_typed_ones_are_not(tmp_path, trained):
    unit = """c{0} = Conv(x{0}, w{0}) a{0} = Mul(c{0}, p{0}) b{0} = Add(a{0}, q{0}) t{0} = Tanh(b{0})
        x{1} = Mul(t{0}, r{0})"""
    numbers = numpy.random.default_rng(0).uniform(0.5, 1.5, (12, 1)).round(7 if trained else 2).astype("f")
    weights = dict(zip((f"{letter}{at}" for at in range(4) for letter in "pqr"), numbers, strict=True))
    weights |= {f"w{at}": (3, 3, 1, 1) for at in range(4)}
    nodes = " ".join(unit.format(at, at + 1) for at in range(4))
    network = assert_imports(written(tmp_path / "a.onnx", f"(float[N, 3, 4, 4] x0) => (x4) {{ {nodes} }}", **weights))
    assert (network.analyze().params, network.text().count("tanh")) == ((48, 1) if trained else (36, 4))


@pytest.mark.parametrize(("opset", "batch"), [(14, 1), (20, 2)])
def test_a_transformer(tmp_path, opset, batch):
    model = torchvision.models.VisionTransformer(8, 4, num_layers=2, num_heads=2, hidden_dim=12, mlp_dim=24)
    nn.init.normal_(model.heads.head.weight)
    network = assert_imports(by_torch(tmp_path / "a.onnx", model, (3, 8, 8), batch, opset_version=opset))
    assert [ops(network).count(key) for key in ("attention", "layer_norm", "gelu")] == [2, 5, 2]
    assert "scale" not in network.text() and len(network.text().splitlines()) < 40


@pytest.mark.parametrize("name", FAMILIES)
def test_our_own_export_without_its_metadata(tmp_path, name):
    network, model = family(name)
    onnx.save(onnx_model(network.graph, model.state_dict()), tmp_path / "a.onnx")
    again = archspec.import_model(tmp_path / "a.onnx", {node.path: node.shape for node in network.graph.inputs})
    inputs = [torch.randn(3, *node.shape) for node in network.graph.inputs]
    actual, expected = (one(*inputs) for one in (again.compile("cpu").eval(), model))
    pairs = zip(actual.values(), expected.values(), strict=True) if name == "heads" else [(actual, expected)]
    for pair in pairs:
        torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "layers", ["adaptive_avg_pool: [3, 4]", "adaptive_max_pool: 4", "max_pool: 3, upsample: {like: input}"]
)
def test_our_own_resampling_is_one_layer_again(tmp_path, layers):
    network = archspec.loads(f"input: [2, 9, 14]\nlayers: [{layers}]")
    for sizes in ([(14, 23)], []):
        onnx.save(onnx_model(network.graph, {}, dynamic=bool(sizes)), tmp_path / "a.onnx")
        assert ops(assert_imports(tmp_path / "a.onnx", (2, 9, 14), sizes)) == ops(network)


def test_our_own_export_gives_its_spec_and_its_use_back(tmp_path):
    network, model = family("references")
    use = {"preprocessing": Preprocessing(mean=(0.5,), std=(0.2,), size=(13, 11)), "classes": ("sea", "陸")}
    use["task"] = TaskRecord(name="segmentation")
    export(network.graph, model, tmp_path / "a.onnx", spec=network.text(), **use)
    again = archspec.import_model(tmp_path / "a.onnx")
    assert again.text() == network.text()
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    again.export(tmp_path / "b.onnx")
    for _ in range(2):  # The same content may replace a file.
        done = invoke("import", tmp_path / "b.onnx", "-o", tmp_path / "a.yaml", "--weights", tmp_path / "a.safetensors")
        assert (done.returncode, done.stderr) == (0, "")
    assert {key: getattr(open_weights(tmp_path / "a.safetensors"), key) for key in use} == use
    assert archspec.load(tmp_path / "a.onnx", input=[1, 24, 16]).analyze().outputs == {"out": (2, 24, 16)}


def test_training_only_heads_come_back_with_a_note(tmp_path):
    network, model = family("heads")
    network.export(tmp_path / "a.onnx", model)
    again, x = archspec.import_model(tmp_path / "a.onnx"), torch.randn(2, 3, 8, 8)
    assert again.text() == network.text() and "randomly initialised" in again.notes[0]
    torch.testing.assert_close(again.compile("cpu").eval()(x), model(x))


def test_our_own_export_that_was_edited_is_read_from_its_nodes(tmp_path):
    """The edit shows only on large inputs, so that no comparison of outputs would notice it."""
    path = tmp_path / "a.onnx"
    archspec.loads("input: [4]\nlayers: [scale: 0.001, relu6, linear: 3]").export(path)
    model = onnx.load(path)
    clip = next(node for node in model.graph.node if node.op_type == "Clip")
    clip.op_type = "Relu"
    del clip.input[1:]
    onnx.save(model, path)
    x = torch.rand(2, 4) * 1e5
    torch.testing.assert_close(spec_output(archspec.import_model(path), x), runtime(path, x))
    assert "relu6" not in archspec.load(path).outline.text()


def test_our_own_export_is_drawn_without_torch(tmp_path):
    network, model = family("residual")
    network.export(tmp_path / "a.onnx", model)
    code = "import sys, archspec; archspec.load('a.onnx').draw('a.svg'); assert not {'torch', 'onnx'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    network.draw(tmp_path / "b.svg")
    assert (tmp_path / "a.svg").read_text() == (tmp_path / "b.svg").read_text()


def test_our_own_export_without_a_digest_still_gives_its_spec(tmp_path):
    network, model = family("residual")
    proto = onnx_model(network.graph, model.state_dict())
    proto.metadata_props.add(key="spec", value=network.text())
    onnx.save(proto, tmp_path / "a.onnx")
    assert archspec.import_model(tmp_path / "a.onnx").text() == network.text()


@pytest.mark.parametrize("options", [{}, OPEN])
def test_a_nearest_resize_that_falls_between_two_columns_follows_torch(tmp_path, options):
    model = Model(lambda self, x: nn.functional.interpolate(self.a(x), x.shape[2:]), a=nn.Conv2d(3, 2, 3, 4, 1))
    path = by_torch(tmp_path / "a.onnx", model, (3, 8, 230), **options)
    network = archspec.import_model(path, (3, 8, 230))
    for size in [(8, 230), (11, 37)] if options else [(8, 230)]:
        x = torch.randn(2, 3, *size)
        torch.testing.assert_close(spec_output(network, x), model(x))


@pytest.mark.slow
def test_a_network_so_deep_that_random_weights_overflow(tmp_path):
    block = "add: [[conv: {out: 8, kernel: 3, padding: 1}], identity]"
    network = archspec.loads(f"input: [8, 4, 4]\nlayers: [{{repeat: 300, {block}}}]")
    onnx.save(onnx_model(network.graph, network.compile("cpu").state_dict(), dynamic=False), tmp_path / "a.onnx")
    assert "repeat: 300" in archspec.import_model(tmp_path / "a.onnx").text()


def test_the_onnx_package_has_nine_networks():
    assert len(NINE) == 9


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "light_squeezenet")) for name in NINE]
)
def test_light_network(name, tmp_path):
    network = archspec.load(LIGHT / f"{name}.onnx")
    network.draw(tmp_path / "a.svg")
    assert len(network.text().splitlines()) <= 120
    if name == "light_squeezenet":  # Its weights are all equal, so every class gets the same score.
        assert "only the checks on random weights count" in network.notes[-1]
    assert network.analyze().params == sum(one.numel() for one in network.compile("meta").parameters())


def test_a_long_signal_that_is_interpolated_goes_out_and_comes_in(tmp_path):
    """float32 places a position only to about a thousandth there."""
    archspec.loads("input: [2, 16000]\nlayers: [upsample: {scale: 3, mode: linear}]").export(tmp_path / "a.onnx")
    theirs = by_torch(tmp_path / "b.onnx", nn.Upsample(scale_factor=3, mode="linear"), (2, 16000))
    x = torch.randn(2, 2, 16000)
    torch.testing.assert_close(
        spec_output(archspec.import_model(theirs), x), runtime(tmp_path / "a.onnx", x), rtol=0, atol=2e-2
    )


@pytest.mark.parametrize("head", [nn.Identity, lambda: nn.Linear(4, 3)])
def test_a_squeeze_without_axes_leaves_the_batch(tmp_path, head):
    model = Model(lambda self, x: self.b(self.a(x).mean((2, 3), True).squeeze()), a=nn.Conv2d(3, 4, 1), b=head())
    path, x = by_torch(tmp_path / "a.onnx", model, (3, 4, 4), 2, **OPEN), torch.randn(3, 3, 4, 4)
    torch.testing.assert_close(spec_output(archspec.import_model(path, (3, 4, 4)), x), model(x))


def test_a_single_place_that_follows_the_size(tmp_path):
    model = Model(lambda self, x: self.a(x)[:, :, x.size(2) // 2, x.size(3) // 2], a=nn.Conv2d(3, 4, 1))
    assert_imports(by_torch(tmp_path / "a.onnx", model, (3, 5, 7), **OPEN), (3, 5, 7))
