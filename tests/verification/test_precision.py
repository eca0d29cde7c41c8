"""`full_precision` among torch's two interfaces for TF32. The settings are the process's, so each case is a child."""

import os
import pickle
import sys

import pytest
import torch

from archspec.verification import full_precision

backends = torch.backends
TREE = (backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
FLAGS = (lambda: backends.cudnn.allow_tf32, lambda: backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision)
CHOICES = {
    "default": lambda: None,
    "cudnn off": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "cudnn on": lambda: setattr(backends.cudnn, "allow_tf32", True),
    "matmul on": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "root tf32": lambda: setattr(backends, "fp32_precision", "tf32"),
    "root ieee": lambda: setattr(backends, "fp32_precision", "ieee"),
    "matmul tf32": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
}


def readings():
    values = [setting.fp32_precision for setting in TREE]
    for read in FLAGS:
        try:
            values.append(read())
        except RuntimeError:
            values.append("raises")
    return values


def history(choose, is_checked):
    """What the settings read after a choice, and after each later change of the root."""
    choose()
    inside = None
    if is_checked:
        with full_precision(torch.device("cuda")):
            inside = readings()
    later = [readings()]
    for value in ("ieee", "tf32", "none"):
        backends.fp32_precision = value
        later.append(readings())
    return inside, later


def in_a_child(function, *arguments):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, pickle.dumps(function(*arguments)))
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with os.fdopen(reader, "rb") as stream:
        return pickle.load(stream)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*CUDA is not available")
@pytest.mark.parametrize("choice", CHOICES)
def test_tf32_is_off_inside_and_every_setting_works_as_before_afterwards(choice):
    inside, later = in_a_child(history, CHOICES[choice], True)
    assert "tf32" not in inside[2:5]
    assert inside[6:8] == [False, False]
    assert later == in_a_child(history, CHOICES[choice], False)[1]
