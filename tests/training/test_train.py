import json
import math
from pathlib import Path

import numpy
import pytest
import torch
from PIL import Image

from archspec.diagnostics import ArchspecError
from archspec.training import loop
from archspec.training.runs import open_run
from archspec.training.trainer import DivergedError
from archspec.weights import open_weights
from tests.training.toys import PLAIN, SPEC, same, stripes, train_toy, weights, write_folders, write_npz

FASHION = Path("/usr/share/datasets/fashion-mnist")


def test_train_evaluate_and_predict_on_a_folder(tmp_path, cli, curves):
    (tmp_path / "toy.yaml").write_text(SPEC)
    names = ("=1+1 $a$", "<b>'é'", "_low [red]")
    data, run = write_folders(tmp_path / "data", names, count=60), tmp_path / "data" / "run"
    status, out, err = cli("train", tmp_path / "toy.yaml", "--data", data, "--out", run, "--epochs", 4, "--no-flip",
                           "--input", "3,10,10")  # fmt: skip
    assert (status, out.count("\n")) == (0, 1)
    assert "set classes=3 from the data" in err and "resized the images to the input 3x10x10" in err
    assert {path.name for path in run.iterdir() if path.name != ".lock"} == {
        *("run.json", "spec.yaml", "metrics.csv", "curves.png", "samples.png", "result.json"),
        *("checkpoint.pt", "samples.npz", "best.safetensors", "last.safetensors"),
    }
    assert Image.open(run / "curves.png").width > 500
    assert [row.epoch for row in open_run(run).history()] == [1, 2, 3, 4]

    held = open_run(run).record.data.samples["validation"]
    assert json.loads(cli("evaluate", run, "--json")[1])["samples"] == held  # The run is not taken for a class.
    fresh = write_folders(tmp_path / "fresh", names, seed=1)
    report = json.loads(cli("evaluate", run, "--data", fresh, "--json", "-o", tmp_path / "matrix.svg")[1])
    assert (report["top1"], report["samples"], report["classes"]) == (1, 30, sorted(names))
    assert "&lt;b&gt;" in (tmp_path / "matrix.svg").read_text("utf-8")
    prediction = cli("predict", run, fresh / names[2] / "002.png")[1]
    assert min(names, key=prediction.index) == names[2]


def test_the_stored_spec_alone_repeats_the_run(tmp_path):
    train_toy(tmp_path, params={"width": "2"}, overrides={"optimizer": "sgd", "seed": 4, "weight_decay": 1e-5})
    train_toy(tmp_path, "again", spec=(tmp_path / "run" / "spec.yaml").read_text())
    train_toy(tmp_path, "other", spec=(tmp_path / "run" / "spec.yaml").read_text(), overrides={"seed": 5})
    assert same(weights(tmp_path / "run"), weights(tmp_path / "again"))
    assert not same(weights(tmp_path / "run"), weights(tmp_path / "other"))


def test_the_test_split_has_no_influence(tmp_path):
    (x, y), (x_test, y_test) = stripes(60), stripes(21, seed=1)
    numpy.savez(tmp_path / "wrong.npz", x_train=x, y_train=y, x_test=x_test // 2, y_test=(y_test + 1) % 3)
    right, wrong = train_toy(tmp_path), train_toy(tmp_path, "wrong", data=tmp_path / "wrong.npz")
    assert right.test_top1 > 0.9 > 0.5 > wrong.test_top1
    assert same(weights(tmp_path / "run", "best"), weights(tmp_path / "wrong", "best"))


def test_the_best_weights_are_those_of_the_best_validation_epoch(tmp_path):
    x, y = stripes(60)
    numpy.savez(tmp_path / "worse.npz", x_train=x, y_train=y, x_val=stripes(60, seed=1)[0], y_val=(y + 1) % 3)
    settings = {"data": tmp_path / "worse.npz", "spec": PLAIN}
    result = train_toy(tmp_path, **settings, overrides={"epochs": 3, "schedule": "constant", "learning_rate": 0.02})
    train_toy(tmp_path, "one", **settings, overrides={"epochs": 1, "schedule": "constant", "learning_rate": 0.02})
    assert result.best_epoch == 1
    assert same(weights(tmp_path / "run", "best"), weights(tmp_path / "one"))
    assert not same(weights(tmp_path / "run", "best"), weights(tmp_path / "run"))


def test_nan_stops_the_run_and_keeps_the_last_good_state(tmp_path, monkeypatch):
    train_toy(tmp_path, "one", overrides={"epochs": 1, "schedule": "constant"})
    monkeypatch.setattr(loop, "learning_rate", lambda recipe, step, steps: 0.02 if step <= steps else math.inf)
    with pytest.raises(DivergedError, match=r"loss became NaN in epoch 2; .* keeps the state after epoch 1"):
        train_toy(tmp_path)
    assert same(weights(tmp_path / "run"), weights(tmp_path / "one"))
    assert len(open_run(tmp_path / "run").history()) == 1


def test_nan_in_the_first_epoch_keeps_the_first_weights(tmp_path):
    with pytest.raises(DivergedError, match="in epoch 1"):
        train_toy(tmp_path, overrides={"learning_rate": 1e30})
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())
    with pytest.raises(ArchspecError, match=r"has no best\.safetensors"):
        open_run(tmp_path / "run").weights_path()


@pytest.mark.parametrize("share", [0, 0.1])
def test_fine_tuning_on_other_classes(tmp_path, share):
    train_toy(tmp_path, "base")
    start = tmp_path / "base" / "last.safetensors"
    data = write_folders(tmp_path / "two", ("up", "down"))
    with pytest.raises(ArchspecError, match="partial=True"):
        train_toy(tmp_path, data=data, weights=start)
    overrides = {"pretrained_rate": share, "epochs": 1, "batch_size": 64}
    train_toy(tmp_path, data=data, weights=start, partial=True, overrides=overrides)
    before, after = open_weights(start), open_weights(tmp_path / "run" / "last.safetensors")
    assert (after.classes, after.preprocessing.mean) == (("down", "up"), before.preprocessing.mean)
    moved = {key: (after.state[key] - before.state[key]).abs().max() for key in after.state if "stem" in key}
    # Adam's first step moves each weight by the rate.
    assert moved["stem.conv.weight"] == pytest.approx(0.02 * share, rel=0.02)
    assert (moved["stem.batch_norm.running_mean"] > 0) == (share > 0)


def test_memory_efficient_gives_the_same_weights(tmp_path, monkeypatch):
    from archspec.backend.memory_efficient import Recomputed

    calls, forward = [], Recomputed.forward
    monkeypatch.setattr(Recomputed, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    block = "dense_block: {count: 2, layers: [batch_norm, relu, conv: {out: 2, kernel: 1, bias: false}]}"
    spec = PLAIN.replace("flatten", f"{block}, flatten") + "train: {epochs: 1, optimizer: sgd}"
    train_toy(tmp_path, spec=spec)
    assert not calls
    train_toy(tmp_path, "lean", spec=spec, overrides={"memory_efficient": True})
    assert calls
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "lean"))


@pytest.mark.parametrize("shape", [(64,), (2, 32), (1, 4, 4, 4)])
def test_samples_that_are_not_pictures(tmp_path, shape):
    x, y = stripes(60)
    numpy.savez(tmp_path / "signals.npz", x=x.reshape(60, *shape) * 7.5 - 900, y=y)
    result = train_toy(
        tmp_path, spec=PLAIN, data=tmp_path / "signals.npz", input=shape, overrides={"epochs": 8, "learning_rate": 0.02}
    )
    assert result.validation_top1 == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"spec": PLAIN.replace("3]", "5]")},
            r"has 3 classes for classification, but plain gives 5 values; end it in `linear: \$classes`",
        ),
        ({"spec": SPEC.replace("[flatten, linear: $classes]", "[relu]")}, "head `side` gives 4x4x4.*loss_weight: 0"),
        ({"params": {"classes": "4"}}, "has 3 classes, not 4; leave `classes` out"),
        ({"overrides": {"loss": "mse"}}, "the loss mse is not for classification"),
        ({"overrides": {"class_weights": [1, 2]}}, "2 weights for the 3 classes"),
        ({"overrides": {"epoch": 2}}, "did you mean `epochs`"),
        ({"spec": PLAIN.replace("3]", "3, batch_norm]"), "overrides": {"batch_size": 1}}, "must be at least 2"),
        ({"overrides": {"crop_padding": 8}}, "out of view"),
        ({"overrides": {"subset": 3}}, "none is left to validate on"),
        ({"partial": True}, "`partial=True` needs"),
        ({"weights": Path("absent.safetensors")}, "absent.safetensors"),
    ],
)
def test_a_refusal_leaves_nothing_behind(tmp_path, fields, message):
    with pytest.raises(ArchspecError, match=message):
        train_toy(tmp_path, **fields)
    assert not (tmp_path / "run").exists()


def test_a_corrupt_image_is_named_before_the_run_starts(tmp_path, cli):
    data = write_folders(tmp_path / "data")
    (data / "low" / "broken.jpg").write_bytes(b"not a picture")
    status, _, err = cli("train", "lenet5", "--data", data, "--out", tmp_path / "run")
    assert status == 1 and "broken.jpg" in err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_nothing_is_overwritten(tmp_path, cli):
    train_toy(tmp_path, overrides={"epochs": 1})
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    command = ("train", tmp_path / "toy.yaml", "--data", tmp_path / "data.npz", "--out")
    for arguments, message in [
        ((tmp_path / "run",), "already holds a run"),
        ((tmp_path / "run", "--seeds", 2), "holds a single run"),
        ((tmp_path, "--resume"), "exists and is not a run"),
        ((tmp_path / "toy.yaml",), "exists and is not a run"),
    ]:
        status, _, err = cli(*command, *arguments)
        assert status == 1 and message in err
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_terminal_gets_a_progress_bar(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    data = write_npz(tmp_path / "data.npz")
    assert "━" in cli("train", "lenet5", "--data", data, "--epochs", 1, "--out", tmp_path / "run")[2]


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_lenet5_learns_fashion_mnist(tmp_path, cli):
    assert cli("train", "lenet5", "--data", FASHION, "--epochs", 5, "--out", tmp_path)[0] == 0
    report = json.loads(cli("evaluate", tmp_path, "--data", FASHION, "--json")[1])
    assert report["top1"] >= 0.89
    assert (report["samples"], report["classes"][5]) == (10_000, "Sandal")
