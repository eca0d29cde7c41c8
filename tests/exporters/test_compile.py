"""`archspec compile`."""

import re
import shutil
from pathlib import Path

import onnxruntime
import pytest
import torch
import typer
from typer.testing import CliRunner

import archspec
from archspec.api import trial
from archspec.cli import compile
from archspec.exporters import python_file
from tests.support import run_cli

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
COLOURS = [FIXTURES / "spec.yaml", "--weights", FIXTURES / "weights.safetensors"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny.yaml").write_text("input: [2]\nlayers: [linear: 3]")


def run(*arguments):
    app = typer.Typer()
    app.command()(compile.command)
    return CliRunner().invoke(app, ["--device", "cpu", *map(str, arguments)], catch_exceptions=False)


def test_it_reports_and_writes_python():
    done = run_cli("compile", "lenet5", "--device", "cpu")
    assert (done.returncode, done.stderr) == (0, "")
    name, *lines = done.stdout.splitlines()
    rows = dict(line.split(maxsplit=1) for line in lines)
    assert (name, list(rows)) == ("lenet5", ["device", "parameters", "MACs", "shapes", "tuned", "latency", "wrote"])
    assert (rows["parameters"], rows["MACs"].split()[0]) == ("61,706", "416,520")
    assert re.match(r"[\d.]+ .?s\b", rows["latency"])
    assert "class Lenet5(nn.Module):" in Path("build/lenet5.py").read_text()


def test_the_default_output_is_replaced_unless_it_was_edited():
    run("tiny.yaml")
    run("tiny.yaml", "--input", "7")
    path = Path("build/tiny.py")
    assert "nn.Linear(7, 3)" in path.read_text()
    path.write_text("mine")
    with pytest.raises(archspec.ArchspecError, match="was edited"):
        run("tiny.yaml")
    assert path.read_text() == "mine"


def test_onnx_holds_the_weights():
    assert run(*COLOURS, "-o", "out/colours.ONNX").stderr == ""
    batch = torch.linspace(-2, 2, 192).view(1, 3, 8, 8)
    [scores] = onnxruntime.InferenceSession("out/colours.ONNX").run(["out"], {"input": batch.numpy()})
    assert scores[0].tolist() == pytest.approx([-1.44815, -1.23315, 1.00513], abs=1e-4)  # As the fixture first gave.


def test_it_says_when_a_file_lacks_trained_weights():
    assert "a.onnx holds untrained weights" in run("tiny.yaml", "-o", "a.onnx").stderr
    assert (
        f"a.py holds no weights; load {FIXTURES / 'run/best.safetensors'}" in run(FIXTURES / "run", "-o", "a.py").stderr
    )


def test_a_bundled_name_is_not_taken_for_a_run_folder():
    shutil.copytree(FIXTURES / "run", "lenet5")
    assert "61,706" in run("lenet5").stdout
    assert "lenet5/best.safetensors" in run("./lenet5", "-o", "a.py").stderr


def test_a_wrong_tuned_path_is_an_error(monkeypatch):
    optimize = trial.optimize
    other = archspec.load("tiny.yaml").compile("cpu")
    monkeypatch.setattr(trial, "optimize", lambda _, example: optimize(other, example))
    with pytest.raises(archspec.ArchspecError, match="the tuned path does not give the plain module's outputs"):
        run("tiny.yaml")


def test_a_shape_that_is_not_as_analysed_is_named():
    network = archspec.loads("input: [1, 8]\nlayers: [{name: down, max_pool: 2}, relu]")
    model = network.compile("cpu")
    model.down.stride = 1
    with pytest.raises(archspec.ArchspecError, match="`down` was analysed as 1x4, but gives 1x7"):
        trial.check_analysis(network.graph, model)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lenet5", "-o", "a.pt"], "cannot tell the format"),
        (["lenet5", "--max-parameters", "1000"], "over the limit of 1,000"),
        (["lenet5", "--device", "tpu"], "unknown device"),
        (["lenet5", "--device", "meta"], "not available"),
        (["lenet5", *COLOURS[1:]], "another network"),
        (["lenet5", "--weights", "none.safetensors"], "cannot read none.safetensors"),
        ([FIXTURES], "name one of the runs in it"),
    ],
)
def test_refusals_write_nothing(arguments, message):
    with pytest.raises(archspec.ArchspecError, match=message):
        run(*arguments)
    assert list(Path().iterdir()) == [Path("tiny.yaml")]


def test_partial_needs_weights():
    assert run("lenet5", "--partial").exit_code == 2


def test_python_that_is_wrong_only_in_training_is_not_written(monkeypatch):
    Path("drop.yaml").write_text("input: [3, 96, 96]\nlayers: [conv: {out: 4, kernel: 3}, dropout: 0.25]")
    source = python_file.python_source
    monkeypatch.setattr(python_file, "python_source", lambda graph: source(graph).replace("0.25", "0.5"))
    monkeypatch.setattr(python_file, "_QUICK_IN_TRAINING", 0)  # So that it is compared at a second size.
    with pytest.raises(archspec.ArchspecError, match="in training mode"):
        run("drop.yaml", "-o", "drop.py")
    assert not Path("drop.py").exists()
