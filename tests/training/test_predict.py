"""`archspec predict`, mostly on the format 1 fixture, which tells red, green and blue apart."""

import json
from pathlib import Path

import pytest
import timm
import torch
import typer
from PIL import Image
from sklearn.datasets import load_sample_image
from typer.testing import CliRunner

import archspec
from archspec.cli import predict
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError
from tests.support import run_cli

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
COLOURS = [FIXTURES / "spec.yaml", "--weights", FIXTURES / "weights.safetensors"]
PLAIN = Preprocessing(mean=(0,), std=(1,), size=(2, 2))


def run(*arguments):
    app = typer.Typer()
    app.command()(predict.command)
    return CliRunner().invoke(app, [*map(str, arguments), "--device", "cpu"], catch_exceptions=False)


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Image.new("RGB", (30, 20), "red").save("photos/a.png")
    Image.new("RGB", (20, 30), "blue").convert("CMYK").save("photos/b é.JPG")
    Path("photos/._a.png").write_text("left by macOS")
    Path("photos/.thumbnails").mkdir()
    Image.new("RGB", (3, 2)).save("photos/.thumbnails/a.png")


def tiny(last, scores, preprocessing=PLAIN, classes=None):
    """The arguments for a network whose linear layer always gives `scores`."""
    Path("tiny.yaml").write_text(f"input: [1, 2, 2]\nlayers: [flatten, linear: {len(scores)}, {last}]")
    net = archspec.load("tiny.yaml")
    model = net.compile("cpu")
    model.load_state_dict({"linear.weight": torch.zeros(len(scores), 4), "linear.bias": torch.tensor(scores)})
    net.save_weights(model, "tiny.safetensors", preprocessing, classes)
    return ["tiny.yaml", "--weights", "tiny.safetensors", "photos/a.png"]


def test_names_the_classes_of_a_folder():
    lines = run(*COLOURS, "photos", "--top", "1").stdout.splitlines()
    assert lines[::2] == ["photos/a.png", "photos/b é.JPG"]
    assert [line.split()[1] for line in lines[1::2]] == ["red", "blue"]


def test_a_run_folder_stands_for_its_spec_and_best_weights():
    folder = FIXTURES / "run"
    result = run(folder, "photos/a.png", "--json").stdout
    assert (
        result == run(folder / "spec.yaml", "--weights", folder / "best.safetensors", "photos/a.png", "--json").stdout
    )
    assert result == run(folder / "spec.yaml", "--weights", folder, "photos/a.png", "--json").stdout
    assert {row["name"] for row in json.loads(result)[0]["classes"]} == {"high", "low", "middle"}


def test_a_bad_picture_does_not_stop_the_others():
    Path("bad.jpg").write_text("not a picture")
    result = run(*COLOURS, "bad.jpg", "photos/a.png", "--json")
    assert result.exit_code == 1
    assert result.stderr.startswith("error: cannot read bad.jpg")
    assert [entry["classes"][0]["name"] for entry in json.loads(result.stdout)] == ["red"]


@pytest.mark.parametrize(
    ("last", "scores", "expected"),
    [
        ("identity", [0.0, 1.0], [0.7311, 0.2689]),
        ("softmax", [0.0, 1.0], [0.7311, 0.2689]),
        ("sigmoid", [0.0, 1.0], [0.7311, 0.5]),
        ("identity", [-1.0], [0.7311, 0.2689]),
    ],
)
def test_scores_become_probabilities_once(last, scores, expected):
    [entry] = json.loads(run(*tiny(last, scores), "--json").stdout)
    assert [row["probability"] for row in entry["classes"]] == pytest.approx(expected, abs=1e-4)


def test_a_class_name_cannot_drive_the_terminal():
    assert (
        run(*tiny("identity", [0.0], classes=["a\n\x1b[2J", "b"]), "--top", 1).stdout
        == "photos/a.png\n   50.0%  a  [2J\n"
    )


def test_a_classifier_that_was_left_fresh_is_refused():
    with pytest.raises(ArchspecError, match="its answers would be random"):
        run(*COLOURS, "photos/a.png", "--set", "classes=2", "--partial")


def test_diverged_weights_give_no_prediction():
    with pytest.raises(ArchspecError, match="values that are not finite"):
        run(*tiny("identity", [0.0, float("nan")]))
    result = run(*tiny("scale: 1e9", [0.0, 1e38]))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "not finite" in result.stderr


@pytest.mark.parametrize("preprocessing", [None, Preprocessing(mean=(0,), std=(1,))])
def test_preprocessing_is_never_guessed(preprocessing):
    with pytest.raises(ArchspecError, match="does not say how to prepare an image"):
        run(*tiny("identity", [0.0], preprocessing))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lenet5", "photos"], "a spec has no weights"),
        ([*COLOURS, "photos", "-o", "masks"], "is for masks and images"),
        (["lenet5", "photos", *COLOURS[1:]], "another network"),
        ([*COLOURS, "missing.png"], "cannot read missing.png"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ArchspecError, match=message):
        run(*arguments)


@pytest.mark.slow
def test_pretrained_resnet18_sees_a_photograph_as_timm_does():
    Image.fromarray(load_sample_image("flower.jpg")).save("flower.png")
    assert run_cli("weights", "resnet18", "--from", "timm:resnet18.a1_in1k", "-o", "w.safetensors").returncode == 0
    [entry] = json.loads(run("resnet18", "--weights", "w.safetensors", "flower.png", "--json").stdout)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(transform(Image.open("flower.png"))[None])[0].softmax(0).topk(5)
    assert [row["index"] for row in entry["classes"]] == expected.indices.tolist()
    assert [row["probability"] for row in entry["classes"]] == pytest.approx(expected.values.tolist(), abs=1e-3)


def test_the_weights_size_counts_over_the_specs():
    Path("peak.yaml").write_text("input: [1, 32, 32]\nlayers: [global_max_pool, flatten, linear: 2]")
    small = archspec.load("peak.yaml", input=[1, 2, 2])
    small.save_weights(small.compile("cpu"), "peak.safetensors", PLAIN)
    dot = Image.new("L", (32, 32))
    dot.putpixel((5, 5), 255)  # Scaling down blurs it away.
    dot.save("dot.png")
    arguments = ["peak.yaml", "--weights", "peak.safetensors", "dot.png", "--json"]
    default, stored, written = (
        run(*arguments, *more).stdout for more in ([], ["--input", "1,2,2"], ["--input", "1,32,32"])
    )
    assert default == stored != written


def test_an_open_picture_is_prepared_like_its_file():
    assert torch.equal(PLAIN.prepare(Image.open("photos/b é.JPG")), PLAIN.prepare("photos/b é.JPG"))


def test_a_run_folder_stands_for_its_files_in_python():
    state = archspec.load(FIXTURES / "run").compile("cpu", weights=FIXTURES / "run").state_dict()
    torch.testing.assert_close(dict(state), archspec.open_weights(FIXTURES / "run" / "best.safetensors").state)


@pytest.mark.parametrize("name", ["tiny.yaml", "tiny.pth"])
def test_weights_take_no_name_of_another_kind_of_file(name):
    tiny("identity", [0.0, 1.0])
    network = archspec.load("tiny.yaml")
    with pytest.raises(ArchspecError, match=r"end the name in \.safetensors"):
        network.save_weights(network.compile("cpu"), name)
    assert archspec.load("tiny.yaml").text() == network.text()


def test_a_weights_file_needs_no_spec():
    assert run(FIXTURES / "weights.safetensors", "photos").stdout == run(*COLOURS, "photos").stdout
