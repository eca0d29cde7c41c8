import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy
import pytest
import torch
from PIL import Image

import archspec
from tests.support import invoke

CLASSES = ("_dark $x^$", "light & 'bright'")
SPEC = """
input: [3, 8, 8]
params: {classes: 2}
layers:
  - conv_bn: {out: 2, kernel: 3}
  - dense_block: {count: 2, layers: [conv_bn: {out: 2, kernel: 3}]}
  - global_avg_pool
  - flatten
  - linear: $classes
"""


def cli(*arguments, status=0):
    result = invoke(*arguments)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explained")
    noise = numpy.random.default_rng(0)
    for level, name in enumerate(CLASSES):
        (folder / "data" / name).mkdir(parents=True)
        for index in range(10):
            pixels = noise.integers(0, 100, (8, 8, 3), dtype=numpy.uint8) + 150 * level
            Image.fromarray(pixels).save(folder / "data" / name / f"{index}.png")
    (folder / "net.yaml").write_text(SPEC)
    cli("train", folder / "net.yaml", "--data", folder / "data", "--epochs", 1, "--out", folder / "run")
    return folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def texts(path):
    return "\n".join(ElementTree.parse(path).getroot().itertext())


def test_a_run_alone_gives_every_picture(folder):
    cli("explain", folder / "run")
    names = sorted(path.name for path in Path("build").glob("*.png"))
    assert names == [f"run-{picture}.png" for picture in ("cam", "channels", "dense", "filters", "tsne")]


def test_a_spec_with_weights_and_an_image(folder):
    image, weights = folder / "data" / CLASSES[1] / "0.png", folder / "run/best.safetensors"
    options = ["--weights", weights, "--layer", "dense_block.0", "--class", CLASSES[0], "--input", "3,12,12"]
    cli("explain", folder / "net.yaml", image, *options, "-o", "cam.svg")
    assert "evidence at dense_block.0" in texts("cam.svg")
    assert f"{CLASSES[0]}: " in texts("cam.svg")


def test_from_python_it_gives_data_and_writes_nothing(folder):
    model, image = archspec.open_model(folder / "run"), folder / "data" / CLASSES[1] / "0.png"
    [evidence], [prediction] = model.explain(image), model.predict(image)
    assert (evidence.label, evidence.heat.shape) == (prediction["classes"][0]["name"], (8, 8))
    assert evidence.probability == pytest.approx(prediction["classes"][0]["probability"], abs=1e-4)
    assert model.explain(picture="filters")[0].shape == (3, 3, 3) and not list(Path().iterdir())
    assert all(parameter.requires_grad for parameter in model.module.parameters())
    with pytest.raises(archspec.ArchspecError, match="`steps=` is for `picture='channels'`"):
        model.explain(picture="cam", steps=3)


def test_class_names_stay_text(folder):
    cli("explain", folder / "run", "--samples", 10, "-o", "tsne.svg")
    assert "t-SNE of 10 samples" in texts("tsne.svg")
    assert [texts("tsne.svg").count(name) for name in CLASSES] == [2, 2]  # On the cluster and in the legend.


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-p", "filters", "--channel", "1"], "--channel` is for"),
        (["-o", "all.png"], "-o names one file"),
        (["--layer", "conv_bn"], "--layer needs --picture"),
    ],
)
def test_options_without_effect_are_refused(folder, arguments, cause):
    assert cause in cli("explain", folder / "run", *arguments, status=2).stderr


def test_mistakes_name_their_cause_and_write_nothing(folder):
    Path("broken.png").write_text("no picture")
    for arguments, cause in [
        ([folder / "net.yaml"], "a spec has no weights"),
        ([folder / "run", "broken.png", "-o", "broken.png"], "not written by archspec"),
        ([folder / "run", "-p", "filters", "-o", folder / "data" / CLASSES[0] / "0.png"], "not written by archspec"),
        ([folder / "run", "broken.png"], "cannot read broken.png"),
        ([folder / "run", "-p", "cam", "--layer", "dense_blok"], "did you mean `dense_block`"),
        ([folder / "run", "-p", "dense", "--layer", "conv_bn"], "has no dense_block"),
        ([folder / "net.yaml", "--weights", shutil.copy(folder / "run/best.safetensors", "."), "-p", "tsne"], "--data"),
    ]:
        assert cause in cli("explain", *arguments, status=1).stderr
    assert not Path("build").exists()


def test_compare_takes_a_run(folder):
    (row,) = json.loads(cli("compare", folder / "run", "--json", "-o", "runs.png").stdout)
    assert row["params"] == archspec.loads(SPEC).analyze().params
    assert Path("runs.png").is_file()
    assert "holds runs" in cli("compare", folder / "run", "lenet5", status=1).stderr


@pytest.fixture(scope="module")
def study(folder):
    options = ["--sweep", "input=8,12", "--seeds", 2, "--epochs", 1]
    cli("train", folder / "net.yaml", "--data", folder / "data", *options, "--out", folder / "study")
    return folder / "study"


def test_several_runs_are_shown_on_the_same_samples(folder, study):
    first, second = archspec.open_model(folder / "run"), archspec.open_model(study / "input=8" / "seed=1")
    ours, theirs = first.explain(beside=[second])
    for alone, one, other in zip(second.explain(), ours, theirs, strict=True):
        torch.testing.assert_close(one.pixels, other.pixels)
        assert torch.equal(alone.heat, other.heat)
    image = folder / "data" / CLASSES[1] / "3.png"
    cli("explain", folder / "run", study / "input=12" / "seed=0", image, "-o", "both.svg")
    assert [texts("both.svg").count(text) for text in ("3.png", "run\n", "study/input=12/seed=0")] == [1, 1, 1]


def test_a_study_shows_one_run_of_each_variant(study):
    cli("explain", study, "-o", "cam.svg")
    cli("explain", study, "--samples", 10, "-o", "tsne.svg")
    assert [texts("cam.svg").count(name) for name in ("input=8", "input=12", "curves")] == [2, 2, 0]
    assert "input=8: t-SNE of 10" in texts("tsne.svg") and "input=12: t-SNE of 10" in texts("tsne.svg")


def test_a_picture_of_the_users_is_replaced_only_by_force(folder):
    Path("mine.svg").write_text("<svg/>")
    command = ("explain", folder / "run", "-p", "filters", "-o", "mine.svg")
    assert "--force" in cli(*command, status=1).stderr and Path("mine.svg").read_text() == "<svg/>"
    cli(*command, "--force")
    assert "filters of" in texts("mine.svg")


def test_layers_with_constants_outside_their_weights(folder):
    net = archspec.loads("""
        input: [3, 8, 8]
        layers:
          - scale: [1, 2, 3]
          - conv: {out: 2, kernel: 3, connections: [[0, 1], [2]]}
          - flatten
          - linear: 2
          - softmax
    """)
    model, image = net.train(folder / "data", "run", epochs=1), folder / "data" / CLASSES[0] / "0.png"
    expected = model.module(model.preprocessing.prepare(image)).max().item()
    assert model.explain(image)[0].probability == pytest.approx(expected, abs=1e-5)
    assert model.predict(image)[0]["classes"][0]["probability"] == pytest.approx(expected, abs=1e-5)
