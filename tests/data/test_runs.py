"""What the data's description does for a whole run."""

from dataclasses import replace
from types import SimpleNamespace

import numpy
import pytest
import torch
from PIL import Image

import archspec
from archspec.inference import for_samples
from archspec.training import scoring
from tests.data.support import npz
from tests.support import invoke


@pytest.mark.parametrize("offset", [5_400_000, 1_700_000_000])
def test_large_numbers_keep_all_their_digits(tmp_path, offset):
    inputs = numpy.random.default_rng(0).uniform(0, 2, (120, 1)) + offset
    targets = inputs + 0.25
    data = npz(tmp_path, x_train=inputs[:90], y_train=targets[:90], x_test=inputs[90:], y_test=targets[90:])
    model = archspec.loads("{input: [1], layers: [linear: 1]}").train(
        data, tmp_path / "run", epochs=4, learning_rate=0.2
    )
    values = numpy.array([[result["values"]["0"]] for result in model.predict(inputs[90:])])
    true_error = abs(values - targets[90:]).mean()
    assert true_error < 0.1
    assert model.evaluate()["mae"] == pytest.approx(true_error, abs=1e-5)
    assert model.run.result().test_mae == pytest.approx(true_error, abs=1e-5)
    numpy.save(tmp_path / "one.npy", inputs[90])
    assert float(invoke("predict", tmp_path / "run", tmp_path / "one.npy").stdout.split()[-2]) == pytest.approx(
        values[0, 0], abs=1e-3
    )


def test_a_run_on_unequal_signals_draws_them_and_notices_another_scale(tmp_path):
    generator = numpy.random.default_rng(0)
    signals = [(generator.normal(at % 2 * 2, 1, (1, 20 + at)), at % 2) for at in range(40)]
    net = archspec.loads("{input: [1, 32], layers: [flatten, linear: 2]}")
    model = net.train(signals, tmp_path / "run", epochs=2, learning_rate=0.1, flip=True)
    assert Image.open(tmp_path / "run" / "samples.png").width > 1000
    longer = [generator.normal(label * 2, 1, (1, 500)) for label in (0, 1)]
    results = model.predict(longer)
    assert [result["classes"][0]["index"] for result in results] == [0, 1] and "notes" not in results[0]
    assert "far from those of training" in model.predict(longer[0] * 100)[0]["notes"][0]
    assert (
        "far from those of training"
        in model.evaluate([(signal * 100, label) for signal, label in signals])["notes"][-1]
    )


@pytest.mark.parametrize(("name", "least"), [("resnet50", 128), ("unet", 8)])
def test_batches_suit_a_gpu(name, least):
    assert least <= scoring.inference_batch_size(archspec.load(name).graph, torch.device("cuda")) <= 256


def test_a_gpu_gets_the_tuned_module_for_enough_samples(monkeypatch):
    net, tuned = archspec.load("lenet5"), object()
    module, example = (
        net.compile(),
        SimpleNamespace(device=torch.device("cuda"), shape=(256, *net.graph.inputs[0].shape)),
    )
    monkeypatch.setattr("archspec.inference.model.optimize", lambda *_: tuned)
    assert for_samples(module, example, 10**7) is tuned and for_samples(module, example, 10) is module


def test_without_tiles_a_class_at_each_step_needs_the_inputs_length(tmp_path):
    signals = numpy.random.default_rng(0).normal(size=(10, 16))
    net = archspec.loads("{input: [1, 16], layers: [conv: {out: 2, kernel: 1}]}")
    model = net.train(npz(tmp_path, x=signals, y=signals > 0), tmp_path / "run", epochs=1, tiles="never")
    with pytest.raises(archspec.ArchspecError, match="has 40 steps"):
        model.predict(numpy.zeros(40))


def test_an_older_run_finds_its_columns_by_title(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b,y\n" + "\n".join(f"{at}.5,{at * at},{at / 3}" for at in range(9)))
    model = archspec.loads("{input: [2], layers: [linear: 1]}").train(path, tmp_path / "run", epochs=1)
    older = replace(
        model, report=replace(model.report, preprocessing=model.preprocessing.model_copy(update={"table": None}))
    )
    path.write_text("b,a\n4,2.5")
    assert older.predict(path)[0]["values"] == model.predict([2.5, 4])[0]["values"]
