"""Saving and opening weights files, and strict loading."""

import os
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch

import archspec
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.weights import open_weights

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"

SPEC = """
input: [3, 8, 8]
params: {classes: 3, stride: 1, act: relu, drop: 0}
layers:
  - conv_bn: {out: 4, kernel: 3, stride: $stride, act: $act}
  - {dropout: $drop, when: $drop > 0}
  - avg_pool: $size
  - flatten
  - linear: $classes
"""
PREPROCESSING = Preprocessing(mean=(0.1, 0.2, 0.3), std=(1, 2, 3), size=(8, 8), resize=(10, 10))
CLASSES = ('a "cat"\n<b>', "=chien", "猫\\")


@pytest.fixture
def saved(tmp_path):
    net = archspec.loads(SPEC)
    model = net.compile("cpu")
    model(torch.randn(4, 3, 8, 8))
    path = tmp_path / "pesos é.safetensors"
    net.save_weights(model.to(memory_format=torch.channels_last), path, PREPROCESSING, CLASSES)
    return path, model.eval()


def rewrite(path, change_state=dict, **changes):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    path.write_bytes(
        safetensors.torch.save(change_state(safetensors.torch.load(path.read_bytes())), metadata | changes)
    )


def test_round_trip(saved):
    path, model = saved
    file = open_weights(path)
    assert (file.preprocessing, file.classes) == (PREPROCESSING, CLASSES)
    loaded = archspec.loads(file.spec).compile("cpu", weights=path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_shared_and_sparse_layers_round_trip(tmp_path):
    net = archspec.loads("""
        input: [2, 4]
        layers:
          - {name: a, conv: {out: 2, kernel: 1, connections: [[0], [0, 1]]}}
          - reuse: a
          - {name: aux, head: {layers: [flatten, rbf: 2], training_only: true}}
    """)
    model, batch = net.compile("cpu"), torch.randn(2, 2, 4)
    net.save_weights(model, tmp_path / "w")
    torch.testing.assert_close(net.compile("cpu", weights=tmp_path / "w")(batch), model(batch))


def test_format_1_stays_readable():
    file = open_weights(FIXTURES / "weights.safetensors")
    assert file.classes == ("red", "green", "blue")
    assert file.preprocessing == Preprocessing(mean=(0.5,) * 3, std=(0.25,) * 3, size=(8, 8), resize=(10, 10))
    batch = torch.linspace(-2, 2, 192).view(1, 3, 8, 8)
    for net in (archspec.load(FIXTURES / "spec.yaml"), archspec.loads(file.spec)):
        scores = net.compile("cpu", weights=file.path).eval()(batch)
        assert scores[0].tolist() == pytest.approx([-1.44815, -1.23315, 1.00513], abs=1e-4)  # As first computed.


def test_strict_loading_allows_another_size_and_dropout(saved):
    net = archspec.loads(SPEC, {"drop": 0.5}, [3, 16, 24])
    report = net.load_weights(net.compile("cpu"), saved[0])
    assert report.loaded == saved[1].state_dict().keys()
    assert (report.preprocessing.size, report.preprocessing.resize) == ((16, 24), (20, 30))


@pytest.mark.parametrize(
    ("text", "params", "reason"),
    [
        (SPEC, {"classes": 5}, "`linear` has out 3 there and 5 here"),
        (SPEC, {"stride": 2}, "`conv_bn.conv` has stride 1 there and 2 here"),
        (SPEC, {"act": "gelu"}, "it has the relu `conv_bn.act` where this has the gelu `conv_bn.act`"),
        (SPEC + "  - softmax", {}, "it has nothing where this has the softmax"),
        (SPEC.replace("[3, 8, 8]", "[1, 8, 8]"), {}, "`conv_bn.conv` changes shape, 4x3x3x3 -> 4x1x3x3"),
    ],
)
def test_strict_loading_refuses_another_network_and_leaves_the_module(saved, text, params, reason):
    net = archspec.loads(text, params)
    model = net.compile("cpu")
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    with pytest.raises(ArchspecError, match="partial=True") as failure:
        net.load_weights(model, saved[0])
    assert reason in str(failure.value)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_strict_loading_sees_the_wiring(tmp_path):
    text = "input: [2]\nlayers: [{name: a, linear: 2}, {name: b, linear: 2}, add: [identity, from: SOURCE]]"
    net = archspec.loads(text.replace("SOURCE", "a"))
    net.save_weights(net.compile("cpu"), tmp_path / "w")
    with pytest.raises(ArchspecError, match="`add` is connected differently"):
        archspec.loads(text.replace("SOURCE", "input")).compile("cpu", weights=tmp_path / "w")


def test_a_file_cut_anywhere_says_so(saved):
    path, whole = saved[0], saved[0].read_bytes()
    for length in (0, 5, 9, 100, len(whole) - 200, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ArchspecError, match="cut short"):
            open_weights(path)


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "raw.pt").write_bytes(pickle.dumps(Trap()))
    torch.save({"weight": Trap()}, tmp_path / "zipped.pt")
    for name in ("raw.pt", "zipped.pt"):
        with pytest.raises(ArchspecError, match=r"not a safetensors file.*--checkpoint"):
            open_weights(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "pt"}, "not an archspec weights file"),
        ({"format_version": "2"}, "weights format `2`.*upgrade"),
        ({"spec": "layers: ["}, "the spec in it does not load"),
        ({"classes": "{"}, "class names cannot be read"),
        ({"classes": '["one"]'}, "1 class names do not fit 3 outputs"),
        ({"preprocessing": '{"mean": [0], "std": [0]}'}, "preprocessing or class names cannot be read"),
        ({"preprocessing": '{"mean": [0], "std": [1]}'}, "the preprocessing is for 1 channels"),
        ({"change_state": lambda state: state | {"linear.bias": torch.ones(9)}}, "`linear.bias` is 9, not 3"),
    ],
)
def test_a_foreign_or_damaged_file_is_named(saved, changes, message):
    rewrite(saved[0], **changes)
    with pytest.raises(ArchspecError, match=message):
        archspec.loads(SPEC).compile("cpu", weights=saved[0])


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "missing", tmp_path):
        with pytest.raises(ArchspecError, match="cannot read"):
            open_weights(path)


def test_a_wrong_save_leaves_the_earlier_file(saved):
    path, model = saved
    before = path.read_bytes()
    with pytest.raises(ArchspecError, match="not the weights of"):
        archspec.loads(SPEC, {"classes": 5}).save_weights(model, path)
    with pytest.raises(ArchspecError, match="2 class names do not fit 3 outputs"):
        archspec.loads(SPEC).save_weights(model, path, classes=["a", "b"])
    assert path.read_bytes() == before
