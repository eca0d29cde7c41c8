"""The three formats, judged in a process without archspec; and the check that guards each file."""

import copy
import zipfile
from pathlib import Path

import onnx
import pytest
import torch

import archspec
from archspec.exporters import onnx_file, program_file, python_file
from archspec.files import signed
from tests.exporters.families import FAMILIES, every_op, family
from tests.exporters.outsider import Outsider, by_name

SUFFIXES = [".py", ".onnx", ".pt2"]
SMALL = "input: [2, 4, 4]\nlayers: [conv: {out: 3, kernel: 3}, batch_norm, relu]"


@pytest.fixture(scope="module")
def outsider():
    with Outsider() as outsider:
        yield outsider


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_agrees(outsider, path, network, model):
    inputs = [torch.randn(5, *node.shape) for node in network.graph.inputs]
    torch.testing.assert_close(
        outsider.run(path, network, model, inputs), by_name(model(*inputs)), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", FAMILIES)
def test_a_file_gives_the_modules_outputs_without_archspec(outsider, tmp_path, name, suffix):
    network, model = family(name)
    path = tmp_path / f"réseau 1{suffix}"
    assert not network.export(path, model).agreement.doubt
    assert_agrees(outsider, path, network, model)


def test_the_outsider_cannot_import_archspec(outsider, tmp_path):
    network = archspec.loads(SMALL)
    (tmp_path / "a.py").write_text("import archspec.backend")
    with pytest.raises(RuntimeError, match="ModuleNotFoundError"):
        assert_agrees(outsider, tmp_path / "a.py", network, network.compile("cpu"))


@pytest.mark.parametrize("rank", range(4))
def test_every_op_goes_into_onnx(outsider, tmp_path, rank):
    network = every_op(rank)
    model = network.compile("cpu").eval()
    network.export(tmp_path / "a.onnx", model)
    assert_agrees(outsider, tmp_path / "a.onnx", network, model)
    assert "If" not in {node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node}


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_further_outputs_are_kept_and_this_machines_paths_are_not(outsider, tmp_path, suffix):
    network, path = archspec.loads(SMALL), tmp_path / f"a{suffix}"
    model = network.compile("cpu", outputs=["conv"]).eval()
    network.export(path, model)
    assert_agrees(outsider, path, network, model)
    parts = [path.read_bytes()]
    if suffix == ".pt2":
        with zipfile.ZipFile(path) as archive:
            parts += map(archive.read, archive.namelist())
    for folder in (tmp_path, Path(archspec.__file__).parent, Path(torch.__file__).parent):
        assert not any(bytes(folder) in part for part in parts)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_model_and_the_random_state_are_left_alone(tmp_path, suffix):
    network = archspec.loads(SMALL)
    model = network.compile("cpu").double()
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    network.export(tmp_path / f"a{suffix}", model)
    assert model.training
    assert torch.equal(torch.get_rng_state(), random)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_wrong_translation_keeps_the_earlier_file(tmp_path, monkeypatch, suffix):
    """The fault is one that fresh weights hide: BatchNorm's running mean, which starts at 0, counts twice."""

    def spoiled(module):
        module = copy.deepcopy(module)
        module.batch_norm.register_forward_pre_hook(lambda norm, x: x[0] - norm.running_mean[:, None, None])
        return module

    load, capture = python_file.load_source, program_file._capture
    monkeypatch.setattr(python_file, "load_source", lambda text: spoiled(load(text)))
    translate = onnx_file.onnx_model

    def doubled(state):
        return {**state, "batch_norm.running_mean": 2 * state["batch_norm.running_mean"]}

    monkeypatch.setattr(onnx_file, "onnx_model", lambda graph, state, *rest: translate(graph, doubled(state), *rest))
    monkeypatch.setattr(program_file, "_capture", lambda graph, module, **how: capture(graph, spoiled(module), **how))
    path = tmp_path / f"a{suffix}"
    earlier = signed("earlier")
    path.write_text(earlier)
    with pytest.raises(archspec.ArchspecError, match=r"was not written: .* differ from the module's"):
        archspec.loads(SMALL).export(path, force=True)
    assert path.read_text() == earlier
    assert list(tmp_path.iterdir()) == [path]


def test_a_comparison_that_says_little_admits_it(tmp_path):
    written = archspec.loads("input: [3]\nlayers: [linear: 2, scale: {by: 0, shift: 1}]").export(tmp_path / "a.py")
    assert "says little: an output hardly depends on the input" in str(written)


@pytest.mark.parametrize(
    ("name", "text", "compiled", "message"),
    [
        ("a.pth", SMALL, {}, r"end its name in \.py, \.onnx or \.pt2"),
        ("a.py", SMALL, {"outputs": ["conv"]}, "further `outputs`"),
        ("a.py", SMALL.replace("out: 3", "out: 4"), {}, "not compiled from network: `conv.weight` is 4x2x3x3"),
        ("a.onnx", SMALL, {"device": "meta"}, "meta device"),
    ],
)
def test_refusals(tmp_path, name, text, compiled, message):
    with pytest.raises(archspec.ArchspecError, match=message):
        archspec.loads(SMALL).export(tmp_path / name, archspec.loads(text).compile(**{"device": "cpu", **compiled}))
    assert not list(tmp_path.iterdir())
