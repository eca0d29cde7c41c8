import json
import shutil
from pathlib import Path

import numpy
import pytest
import torch
from PIL import Image
from sklearn import metrics

import archspec
from archspec.api.loading import open_model
from archspec.diagnostics import ArchspecError
from archspec.training.runs import open_run
from archspec.weights import open_weights
from tests.training.toys import stripes, train_toy, write_folders

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format1" / "run"


@pytest.mark.parametrize("classes", [8, 25])
def test_scores_are_scikit_learns(tmp_path, cli, classes):
    generator = numpy.random.default_rng(0)
    x, y = generator.integers(0, 256, (2, 100, 8, 8), dtype=numpy.uint8), numpy.arange(100) % classes
    numpy.savez(tmp_path / "noise.npz", x_train=x[0], y_train=y, x_test=x[1], y_test=y)
    result = train_toy(tmp_path, data=tmp_path / "noise.npz", overrides={"epochs": 1})
    report = json.loads(cli("evaluate", tmp_path / "run", "--json", "--batch-size", 7)[1])

    file = open_weights(tmp_path / "run" / "best.safetensors")
    model = archspec.load(tmp_path / "run" / "spec.yaml").compile(device="cpu", weights=file.path).eval()
    with torch.no_grad():
        scores = model(file.preprocessing.normalize(torch.from_numpy(x[1])[:, None])).double().softmax(1).numpy()
    assert report["top1"] == result.test_top1 == metrics.accuracy_score(y, scores.argmax(1))
    assert report["top5"] == metrics.top_k_accuracy_score(y, scores, k=5)
    assert report["loss"] == pytest.approx(metrics.log_loss(y, scores), rel=1e-5)
    assert report["confusion"] == metrics.confusion_matrix(y, scores.argmax(1)).tolist()
    text = cli("evaluate", tmp_path / "run")[1]
    assert ["top-1", f"{report['top1']:.2%}"] in [line.split() for line in text.splitlines()]
    assert "top-5" in text
    assert ("taken for" in text) == (classes > 20)


def test_top_5_is_printed_only_for_more_than_five_classes(tmp_path, cli):
    train_toy(tmp_path, overrides={"epochs": 1})
    text = cli("evaluate", tmp_path / "run")[1]
    assert "top-1" in text and "top-5" not in text


def test_training_images_are_never_scored_unasked(tmp_path):
    data = write_folders(tmp_path / "data", count=60)
    result = train_toy(tmp_path, data=data)
    model = open_model(tmp_path / "run")
    counts, moved = model.run.record.data.samples, shutil.copytree(data, tmp_path / "moved")
    for source in (None, moved):
        scores = model.evaluate(source)
        assert (scores["split"], scores["samples"]) == ("validation", counts["validation"])
        assert scores["top1"] == result.validation_top1
    assert model.evaluate(split="train")["samples"] == counts["train"]
    Image.new("L", (8, 8)).save(moved / "low" / "new.png")
    last = tmp_path / "run" / "last.safetensors"
    for opened in (model, open_model(last), open_model(shutil.copy(last, tmp_path))):
        assert opened.evaluate(moved)["samples"] == counts["validation"] + 1


def test_training_on_from_a_run_validates_on_nothing_that_it_learnt(tmp_path):
    x, y = numpy.random.default_rng(0).integers(0, 256, (105, 8, 8), dtype=numpy.uint8), numpy.arange(105) % 2
    numpy.savez(tmp_path / "first.npz", x=x[:100], y=y[:100])
    numpy.savez(tmp_path / "more.npz", x=x, y=y)
    train_toy(tmp_path, "first", data=tmp_path / "first.npz", overrides={"epochs": 1})
    start = shutil.copy(tmp_path / "first" / "last.safetensors", tmp_path)
    train_toy(tmp_path, data=tmp_path / "more.npz", weights=start, overrides={"epochs": 1, "validation": 0.5})
    before, after = (open_run(tmp_path / name).seen() for name in ("first", "run"))
    assert not set(before.trained) & set(after.validated) and set(before.trained) <= set(after.trained)


def test_classes_are_matched_by_name(tmp_path):
    fresh = write_folders(tmp_path / "fresh", seed=1)
    shutil.rmtree(fresh / "high")
    assert open_model(FIXTURE).evaluate(fresh)["confusion"] == [[0, 0, 0], [0, 10, 0], [0, 0, 10]]
    (fresh / "middle").rename(fresh / "midle")
    with pytest.raises(ArchspecError, match="`midle`, which the model lacks; did you mean `middle`"):
        open_model(FIXTURE).evaluate(fresh)


def test_values_on_another_scale_are_refused(tmp_path):
    x, y = stripes(9)
    numpy.savez(tmp_path / "standardised.npz", x=(x - x.mean()) / x.std(), y=y, classes=["high", "middle", "low"])
    with pytest.raises(ArchspecError, match="must hold pixels"):
        open_model(FIXTURE).evaluate(tmp_path / "standardised.npz")


def test_a_run_of_format_1_can_be_evaluated_compared_and_resumed(tmp_path, cli):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    data = FIXTURE.with_name("run_data.npz")
    report = json.loads(cli("evaluate", run, "--data", data, "--json")[1])
    assert (report["top1"], report["samples"]) == (open_run(run).result().test_top1, 21)
    assert json.loads(cli("compare", run, "--json")[1])[0]["top1"] == report["top1"]
    assert cli("train", "--data", data, "--out", run, "--resume", "--epochs", 4)[0] == 0
    assert open_run(run).history()[:3] == open_run(FIXTURE).history()
    assert open_run(run).history()[3].train_top1 > 0.9


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("run.json", lambda text: text.replace('"format": 1', '"format": 4'), "run format 4.*upgrade archspec"),
        ("run.json", lambda text: text[:50], "run.json is damaged"),
        ("run.json", lambda text: text.replace('"classes"', '"labels"'), "damaged: data.classes"),
        ("metrics.csv", lambda text: text.replace(",", ";"), "metrics.csv is damaged"),
    ],
)
def test_damaged_and_newer_runs(tmp_path, file, edit, message):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    (run / file).write_text(edit((run / file).read_text()))
    with pytest.raises(ArchspecError, match=message):
        open_run(run).history()
