"""What a run takes over from a recipe or from weights, and what it must not."""

import copy
from pathlib import Path

import numpy
import pytest
import torch
from torch import nn

import archspec
from archspec import ArchspecError
from tests.training.toys import PLAIN, SPEC, stripes, train_toy, write_npz

VARIANT = """\
extends: res2net50
input: [1, 8, 8]
params: {classes: 2}
layers: [flatten, linear: $classes]
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_npz("classes.npz")
    numpy.savez("places.npz", x=stripes(30)[0], y=numpy.random.default_rng(0).random((30, 2)))


@pytest.mark.parametrize(
    ("data", "own", "flags", "expected"),
    [
        ("classes.npz", "", {}, (True, 0.08)),
        ("places.npz", "", {}, (False, 1)),
        ("places.npz", "train: {task: regression}", {}, (False, 1)),
        ("places.npz", "train: {flip: true}", {}, (True, 1)),
        ("places.npz", "", {"crop_area": 0.5}, (False, 0.5)),
    ],
)
def test_only_a_classifier_inherits_a_classifiers_augmentation(data, own, flags, expected):
    net = archspec.loads(VARIANT + own)
    recipe = net.train(data, "run", epochs=1, lr=0.001, **flags).run.record.recipe
    assert (recipe.flip, recipe.crop_area, recipe.optimizer) == (*expected, "sgd")
    assert net.train(data, "run", resume=True).run.record.recipe == recipe


def test_neither_a_sweep_nor_a_runs_spec_brings_that_augmentation_back():
    net, options = archspec.loads(VARIANT), {"epochs": 1, "lr": 0.001}
    [swept] = net.sweep("places.npz", "sweep", {"input": [4]}, **options).finished
    assert not archspec.open_model(swept).run.record.recipe.flip
    net.train("classes.npz", "classifier", **options)
    assert not archspec.load("classifier").train("places.npz", "run", task="regression").run.record.recipe.flip


def test_a_module_that_is_saved_again_scores_none_of_its_training_samples():
    net = archspec.loads("{input: [1, 8, 8], layers: [flatten, linear: 2]}")
    model = net.train("places.npz", "run", epochs=1)
    expected = model.evaluate("places.npz")
    for module in (model.module, copy.deepcopy(model.module), net.compile("cpu", weights="run")):
        net.save_weights(module, "again.safetensors")
        scores = archspec.open_model("again.safetensors").evaluate("places.npz")
        assert (scores["samples"], scores["mae"]) == (expected["samples"], expected["mae"])
    assert expected["samples"] < 10


def test_weights_without_preprocessing_ask_for_it(cli):
    Path("net.yaml").write_text(PLAIN)
    net = archspec.load("net.yaml", input=[3, 8, 8])
    net.save_weights(net.compile("cpu"), "bare.safetensors")
    command = ("train", "net.yaml", "--input", "3,8,8", "--weights", "bare.safetensors", "--data", "classes.npz")
    for flags, message in [
        ((), "say how with `--preprocessing`"),
        (("--preprocessing", "imagnet"), "it takes imagenet"),
        (("--preprocessing", "{mean: [1, 2], std: [1, 2]}"), "is for 2 channels"),
        (("--preprocessing", "{mean: 0, std: 0}"), "std: Input should be greater than 0"),
    ]:
        status, _, err = cli(*command, "--out", "run", *flags)
        assert status == 1 and message in err and not Path("run").exists()
    pixels = stripes(60)[0] / 255
    choices = {"imagenet": (0.485, 0.229), "none": (0, 1), "{mean: 0.5, std: 0.25}": (0.5, 0.25), "0": (0.485, 0.229)}
    for index, (choice, expected) in enumerate({**choices, "data": (pixels.mean(), pixels.std())}.items()):
        assert cli(*command, "--epochs", 1, "--out", index, "--preprocessing", choice)[0] == 0
        preprocessing = archspec.open_model(str(index)).preprocessing
        assert (preprocessing.mean[0], preprocessing.std[0]) == pytest.approx(expected, abs=0.005)


def test_an_imported_module_asks_once_it_has_been_trained():
    module = nn.Sequential(nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(64, 3))
    archspec.from_module(module, [1, 8, 8]).train("classes.npz", "fresh", epochs=1)
    module(torch.rand(4, 1, 8, 8))
    net = archspec.from_module(module, [1, 8, 8])
    with pytest.raises(ArchspecError, match="say how with `preprocessing=`"):
        net.train("classes.npz", "run", epochs=1)
    given = archspec.Preprocessing(mean=[0.1], std=[0.7])
    assert net.train("classes.npz", "run", epochs=1, preprocessing=given).preprocessing.std == (0.7,)


def test_without_validation_the_last_epoch_is_kept(tmp_path, cli, curves):
    result = train_toy(tmp_path, overrides={"validation": 0, "epochs": 2})
    assert (result.best_epoch, result.validation_top1) == (2, None) and result.test_top1 > 0
    assert archspec.open_model("run").run.record.data.samples == {"train": 60, "test": 21}
    assert cli("compare", "run", "-o", "run.svg")[0] == 0
    with pytest.raises(ArchspecError, match="needs a validation split"):
        train_toy(tmp_path, "other", SPEC, overrides={"validation": 0, "patience": 1})
