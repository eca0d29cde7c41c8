"""What release 0.2.0 stored opens whole, and gives the outputs that it gave then. The fixtures are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy
import pytest
import torch

import archspec

FIXTURES = Path(__file__).parent / "fixtures" / "format2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "stored")
    monkeypatch.chdir(tmp_path / "stored")


def assert_holds(actual, expected):
    """A later release may add keys to a result, but must keep the old ones with their values."""
    if isinstance(expected, dict):
        for key in expected:
            assert_holds(actual[key], expected[key])
    elif isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_holds(ours, theirs)
    elif isinstance(expected, float):
        assert float(actual) == pytest.approx(expected, rel=1e-4, abs=1e-6)
    else:
        assert actual == expected


@pytest.mark.parametrize("source", ["runs/{}", "runs/{}/best.safetensors"])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_predicts_as_it_did(name, source):
    stored = EXPECTED[name]
    sample = stored["sample"] or numpy.load(stored["data"])["x_test"][0]
    [prediction] = archspec.open_model(source.format(name), device="cpu").predict([sample])
    assert_holds(prediction, stored["prediction"])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_scores_as_it_did(name):
    stored = EXPECTED[name]
    assert_holds(archspec.open_model(f"runs/{name}", device="cpu").evaluate(stored["data"]), stored["scores"])


def test_an_interrupted_run_resumes():
    network = archspec.load("runs/interrupted/spec.yaml")
    epochs = []
    network.train("data/classification.npz", "runs/interrupted", resume=True, on_epoch=epochs.append, device="cpu")
    assert len(epochs) == 2
    assert len(archspec.compare(["runs/interrupted", "runs/classification"]).rows) == 2


@pytest.mark.parametrize(
    "open_module",
    [
        lambda: archspec.load("spec.yaml").compile("cpu", weights="weights.safetensors"),
        lambda: archspec.open_model("weights.safetensors", device="cpu").module,
        lambda: torch.load("module.pt", weights_only=False),
    ],
    ids=["spec", "weights", "pickle"],
)
@pytest.mark.filterwarnings("error:.*tuned result differs")
def test_a_stored_module_gives_its_outputs(open_module):
    arrays = numpy.load("outputs.npz")
    x, expected = torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"])
    module = open_module().eval()
    torch.testing.assert_close(module(x), expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(archspec.optimize(module, x, engine="torch")(x), expected, rtol=1e-4, atol=1e-5)
