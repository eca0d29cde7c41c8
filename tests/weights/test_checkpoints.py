"""Checkpoints as training scripts save them."""

import argparse
import collections
import pathlib
import tempfile

import numpy
import pytest
import timm
import torch
import torchvision

from archspec import ArchspecError
from archspec.importers.libraries import library_model

NAME = "test_resnet"


class AttributeDict(dict):
    pass


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return tempfile.mkdtemp, ("", "ran", str(self.path))


@pytest.fixture(scope="module")
def states():
    return [timm.create_model(NAME).state_dict() for _ in range(2)]


def under(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def opened(folder, content, name=f"timm:{NAME}", **options):
    torch.save(content, folder / "saved.pth", **options)
    return library_model(name, checkpoint=folder / "saved.pth")


def holds(library, state):
    return all(torch.equal(tensor, state[key]) for key, tensor in library.model.state_dict().items())


SAVED = {
    "timm's EMA": (lambda a, b: {"state_dict": b, "state_dict_ema": a}, "EMA weights under `state_dict_ema`"),
    "AveragedModel": (
        lambda a, b: {"model": b, "model_ema": {"n_averaged": torch.tensor(3), **under("module.", a)}},
        "EMA",
    ),
    "Lightning": (
        lambda a, b: {
            "state_dict": {**under("model.", a), "criterion.weight": torch.ones(3)},
            "hyper_parameters": AttributeDict(rate=0.1, folder=pathlib.PurePosixPath("data")),
            "callbacks": {"best": {"score": torch.tensor(0.5)}},
        },
        "left out `criterion.weight`,",
    ),
    "Lightning with an EMA": (lambda a, b: {"state_dict": under("net.", b) | under("ema.module.", a)}, "EMA"),
    "a loss inside": (lambda a, b: {**a, "loss_fn.weight": torch.ones(3)}, "left out `loss_fn.weight`"),
    "numpy scores": (
        lambda a, b: {"model_state_dict": a, "best": numpy.mean([1.0]), "curve": numpy.arange(3.0)},
        "preprocessing",
    ),
    "compiled, in parallel": (
        lambda a, b: {"weights": under("module._orig_mod.", a), "log": collections.defaultdict(list, loss=[1])},
        "preprocessing",
    ),
}


@pytest.mark.parametrize("case", SAVED)
def test_the_right_weights_are_taken(case, states, tmp_path):
    content, note = SAVED[case]
    library = opened(tmp_path, content(*states))
    assert holds(library, states[0])
    assert note in " ".join(library.notes)


def test_the_format_before_zip_files(states, tmp_path):
    content = {"net": states[0], "best": numpy.float32(1), "args": argparse.Namespace(rate=1)}
    try:
        assert holds(opened(tmp_path, content, _use_new_zipfile_serialization=False), states[0])
    except ArchspecError as refusal:
        assert torch.__version__ >= "2.15" and "from before torch 1.6" in str(refusal)


def test_nothing_in_the_file_runs(states, tmp_path):
    assert holds(opened(tmp_path, {"model": states[0], "extra": Touch(tmp_path)}), states[0])
    assert not list(tmp_path.glob("ran*"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda a, b: {"teacher": a, "student": b}, "under `teacher` and `student`"),
        (lambda a, b: {**a, "attention.weight": torch.ones(1)}, "it has `attention.weight`, which the model lacks"),
        (lambda a, b: torch.nn.Linear(2, 2), "a whole pickled model"),
    ],
)
def test_doubt_is_refused(content, message, states, tmp_path):
    with pytest.raises(ArchspecError, match=message):
        opened(tmp_path, content(*states))


def test_channels_follow_the_checkpoint(tmp_path):
    state = timm.create_model(NAME, in_chans=1, num_classes=4).state_dict()
    library = opened(tmp_path, state)
    assert holds(library, state)
    assert (library.input[0], library.preprocessing.channels) == (1, 1)

    model = torchvision.models.shufflenet_v2_x0_5().eval()
    model.conv1[0] = torch.nn.Conv2d(5, 24, 3, 2, 1, bias=False)
    library, batch = opened(tmp_path, model.state_dict(), "torchvision:shufflenet_v2_x0_5"), torch.randn(1, 5, 32, 32)
    assert (library.input[0], library.preprocessing.channels) == (5, 5)
    assert torch.equal(library.model(batch), model(batch))
