"""Each task from its data to its predictions."""

import gzip
import json
from pathlib import Path

import numpy
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from sklearn import metrics

import archspec
from archspec.diagnostics import ArchspecError
from archspec.training.scoring import tile_size
from tests.training.toys import ARRAY_TASKS, same, toy_task, weights
from tools.pages.manual import ROOT, archspec_calls, examples

GOOD = {"top1": 0.8, "map": 0.9, "r2": 0.9, "miou": 0.85, "psnr": 28}
SIZES = [(16,), (8, 6), (4, 5, 4)]


def prepared(folder, task, size=(8, 6)):
    spec, x, y = toy_task(task, size)
    numpy.savez(folder / "data.npz", x_train=x[:56], y_train=y[:56], x_test=x[56:], y_test=y[56:])
    return archspec.loads(spec), folder / "data.npz", x[56:], y[56:]


def judged(task, results, y):
    """A metric of what `predict` gave."""
    if task == "classification":
        return "top1", metrics.accuracy_score(y, [each["classes"][0]["index"] for each in results])
    if task == "multilabel":
        return "f1", metrics.f1_score(
            y, [[name in each["labels"] for name in "01"] for each in results], average="macro"
        )
    if task == "regression":
        return "mae", metrics.mean_absolute_error(y, [list(each["values"].values()) for each in results])
    masks = numpy.stack([each["mask"] for each in results])
    return "miou", metrics.jaccard_score(y.ravel(), masks.ravel(), average="macro")


@pytest.mark.parametrize("size", SIZES, ids=len)
@pytest.mark.parametrize("task", ARRAY_TASKS)
def test_a_task_is_inferred_learnt_scored_and_predicted(tmp_path, capsys, task, size):
    net, data, x, y = prepared(tmp_path, task, size)
    model = net.train(data, tmp_path / "run", device="cpu")
    scores, results, first = model.evaluate(), model.predict(x), model.run.record.metrics[0].key
    assert model.task == scores["task"] == task and capsys.readouterr() == ("", "")
    assert all(scores[key] > least for key, least in GOOD.items() if key in scores)
    assert scores[first] == pytest.approx(model.run.result().score(f"test_{first}"), rel=1e-4)
    assert archspec.compare([tmp_path / "run"]).rows[0][first] == pytest.approx(scores[first], rel=1e-4)
    if task == "restoration":
        peak = model.report.task.peak
        each = [
            peak_signal_noise_ratio(*pair, data_range=peak)
            for pair in zip(y, (r["output"] for r in results), strict=True)
        ]
        assert scores["psnr"] == pytest.approx(numpy.mean(each), rel=1e-4)
    else:
        key, expected = judged(task, results, y)
        assert scores[key] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("task", ARRAY_TASKS)
def test_a_task_resumes_with_the_whole_recipe(tmp_path, task):
    net, data, _, _ = prepared(tmp_path, task)
    recipe = {"schedule": "constant", "ema": 0.9, "accumulate": 2, "mixup": 0.2, "flip": True, "device": "cpu"}
    net.train(data, tmp_path / "whole", epochs=2, **recipe)
    net.train(data, tmp_path / "run", epochs=1, **recipe)
    archspec.load(tmp_path / "run").train(None, tmp_path / "run", resume=True, epochs=2, device="cpu")
    assert same(weights(tmp_path / "run"), weights(tmp_path / "whole"))


@pytest.mark.parametrize("task", ARRAY_TASKS[1:])
def test_the_commands_serve_a_task(tmp_path, cli, task):
    net, data, x, _ = prepared(tmp_path, task, (16,))
    (tmp_path / "net.yaml").write_text(net.text())
    numpy.save(tmp_path / "signals.npy", x[:2])
    status, out, err = cli(
        "train", tmp_path / "net.yaml", "--data", data, "-o", tmp_path / "runs", "--seeds", 2, "--epochs", 1
    )
    assert status == 0 and f"task: {task} (inferred" in err and "±" in out
    run, written = tmp_path / "runs" / "seed=0", ("-o", tmp_path / "out") * (task in ARRAY_TASKS[3:])
    metric = archspec.open_model(run).run.record.metrics[1]
    assert metric.show(json.loads(cli("evaluate", run, "--json")[1])[metric.key]) in cli("evaluate", run)[1]
    results = json.loads(cli("predict", run, tmp_path / "signals.npy", "--json", *written)[1])
    assert len(results) == 2 and all(numpy.load(each["files"][0]).shape[-1] == 16 for each in results if written)
    assert "signals.npy[1]" in cli("predict", run, tmp_path / "signals.npy", *written)[1]


def test_a_regression_module_gives_the_targets_own_units_and_trains_on_from_them(tmp_path):
    net, data, x, y = prepared(tmp_path, "regression")
    model = net.train(data, tmp_path / "run", device="cpu")
    values = model.module(model.preprocessing.normalize(torch.from_numpy(x)))
    assert metrics.r2_score(y, values.detach().numpy()) > 0.9
    net.save_weights(model.module, bare := tmp_path / "bare.safetensors")  # It does not say what it is for.
    for weights_from in (tmp_path / "run", bare):
        out = tmp_path / f"from-{weights_from.stem}"
        more = net.train(data, out, weights=weights_from, loss="huber", epochs=1, lr=1e-9, device="cpu")
        assert more.evaluate()["mae"] == pytest.approx(model.evaluate()["mae"], rel=1e-3)


def test_a_regressions_last_layer_starts_no_classifier(tmp_path):
    net, data, _, _ = prepared(tmp_path, "regression")
    net.train(data, tmp_path / "prices", epochs=1, device="cpu")
    net, data, _, _ = prepared(tmp_path, "classification")
    with pytest.raises(ArchspecError, match="is for regression, not classification"):
        net.train(data, tmp_path / "run", weights=tmp_path / "prices", device="cpu")
    model = net.train(data, tmp_path / "run", weights=tmp_path / "prices", partial=True, device="cpu")
    assert model.evaluate()["top1"] > GOOD["top1"]


@pytest.mark.parametrize("last", ["sigmoid", "tanh", "relu"])
def test_targets_are_brought_within_the_bounds_of_a_last_activation(tmp_path, last):
    net, data, _, _ = prepared(tmp_path, "regression")
    net = archspec.loads(toy_task("regression", (8, 6))[0].replace("$classes]", f"$classes, {last}]"))
    assert net.train(data, tmp_path / "run", epochs=8, lr=0.1, device="cpu").evaluate()["r2"] > 0.8


@pytest.fixture
def scenes(tmp_path):
    """Bright boxes on noise, in pictures of several sizes."""
    generator = numpy.random.default_rng(0)
    for role in ("images", "masks"):
        (tmp_path / "data" / role).mkdir(parents=True)
    for index in range(24):
        mask, (top, left) = numpy.zeros((24 + index, 40), numpy.uint8), generator.integers(0, 12, 2)
        mask[top : top + 12, left : left + 20] = 255
        Image.fromarray(mask).save(tmp_path / "data" / "masks" / f"{index}.png")
        Image.fromarray(mask // 2 + generator.integers(0, 60, mask.shape, numpy.uint8)).save(
            tmp_path / "data" / "images" / f"{index}.png"
        )
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("tiles", "last"), [("never", "2, kernel: 1}"), ("always", "1, kernel: 3, padding: 1}, sigmoid")]
)
def test_masks_have_the_pictures_own_size_and_replace_nobodys_files(tmp_path, scenes, tiles, last):
    net = archspec.loads(f"input: [1, 16, 16]\nlayers: [conv: {{out: {last}]")
    model = net.train(scenes, tmp_path / "run", epochs=8, lr=0.2, tiles=tiles, loss="dice_cross_entropy", device="cpu")
    picture, truth = scenes / "images" / "7.png", numpy.array(Image.open(scenes / "masks" / "7.png"))
    for _ in range(2):
        [result] = model.predict(picture, out=tmp_path / "out")
    mask, overlay = (numpy.array(Image.open(path)) for path in result["files"])
    assert overlay.shape == (*truth.shape, 3) and (mask == truth).mean() > 0.93
    Image.fromarray(truth // 255).save(result["files"][0])
    with pytest.raises(ArchspecError, match=r"7-mask\.png was edited, or not written by archspec"):
        model.predict(picture, out=tmp_path / "out")
    assert model.predict(picture, out=tmp_path / "out", force=True)[0]["files"] == result["files"]


def test_pictures_of_one_name_get_files_of_their_own(tmp_path, scenes):
    net = archspec.loads("input: [1, 8, 8]\nlayers: [conv: {out: 4, kernel: 3, padding: 1}, pixel_shuffle: 2]")
    sharp = numpy.random.default_rng(0).integers(0, 256, (8, 1, 16, 16), numpy.uint8)
    numpy.savez(tmp_path / "pairs.npz", x=sharp[..., ::2, ::2], y=sharp)
    model = net.train(tmp_path / "pairs.npz", tmp_path / "run", epochs=1, device="cpu")
    Image.open(scenes / "images" / "3.png").save(scenes / "images" / "3.bmp")
    inputs = [scenes / "images" / "3.png", scenes / "images" / "3.bmp", scenes / "masks" / "3.png"]
    results = model.predict(inputs, out=tmp_path / "out")
    assert len({each["files"][0] for each in results}) == 3 and Image.open(results[2]["files"][0]).size == (80, 54)
    x = model.preprocessing.normalize(torch.from_numpy(numpy.array(Image.open(inputs[0])))[None, None])
    whole = model.module(x)[0].detach() * model.report.task.std[0] + model.report.task.mean[0]
    numpy.testing.assert_allclose(results[0]["output"], whole.clamp(0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("conv: {out: 2, kernel: 5, padding: same}", (45, 512)),
        ("add: [identity, [max_pool: 2, upsample: 2]]", (32, 512)),
        ("conv: {out: 2, kernel: 5, dilation: 5, padding: same}", (16, 16)),
        ("multiply: [identity, global_avg_pool]", (16, 16)),
    ],
)
def test_tiles_grow_only_where_that_changes_no_value(layers, expected):
    assert tile_size(archspec.loads(f"input: [1, 16, 16]\nlayers: [{layers}]").graph, (45, 900)) == expected


@pytest.mark.parametrize(("mode", "suffix"), [("L", "png"), ("RGB", "png"), ("RGBA", "png"), ("RGB", "npy")])
def test_a_restoration_has_its_targets_channels(tmp_path, mode, suffix):
    """With `classes: 2` left as it was, colour targets would be learnt as grey and alpha."""
    for index, pixels in enumerate(numpy.random.default_rng(0).integers(0, 256, (12, 8, 8, 4), numpy.uint8)):
        for role, image in {
            "images": Image.fromarray(pixels),
            "targets": Image.fromarray(pixels).convert(mode),
        }.items():
            (tmp_path / "data" / role).mkdir(parents=True, exist_ok=True)
            path = tmp_path / "data" / role / f"{index}.{suffix}"
            numpy.save(path, numpy.array(image)) if suffix == "npy" else image.save(path)
    spec = "{input: [3, 8, 8], params: {classes: 2}, layers: [conv: {out: $classes, kernel: 1}]}"
    model = archspec.loads(spec).train(tmp_path / "data", tmp_path / "run", epochs=1, task="restoration")
    assert model.predict(tmp_path / f"data/images/0.{suffix}")[0]["output"].shape == (len(mode), 8, 8)
    fixed = archspec.loads("{input: [3, 8, 8], layers: [conv: {out: 2, kernel: 1}]}")
    with pytest.raises(ArchspecError, match=f"have {len(mode)} channels?, but .* gives 2x8x8"):
        fixed.train(tmp_path / "data", tmp_path / "fixed", task="restoration")


@pytest.mark.slow
def test_the_segmentation_tutorial(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("downloads/FashionMNIST/raw").mkdir(parents=True)
    for path in Path("/usr/share/datasets/fashion-mnist").glob("*.gz"):  # Or else torchvision downloads them.
        Path("downloads/FashionMNIST/raw", path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    for kind, text in examples(ROOT / "docs/segmentation.md"):
        if kind == "python":
            exec(text, {})
        assert all(cli(*arguments)[0] == 0 for arguments in (archspec_calls(text) if kind == "sh" else ()))
    assert archspec.open_model("run").run.result().test_miou > 0.8 and Path("masks/0-overlay.png").is_file()
