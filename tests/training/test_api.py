"""What only Python offers, and the recipe's fields that act on a whole run."""

import numpy
import onnx
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import TensorDataset

import archspec
from archspec.diagnostics import ArchspecError
from archspec.inference import optimize
from archspec.training import scoring
from tests.training.toys import PLAIN, SPEC, stripes, train_toy, weights, write_npz
from tools.pages.manual import ROOT, examples


def dataset(count, seed=0):
    x, y = stripes(count, seed=seed)
    return TensorDataset(torch.from_numpy(x)[:, None] / 50 - 1, torch.from_numpy(y))


def test_a_module_trains_on_a_dataset_from_its_own_weights(tmp_path):
    source, rows = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, 3)), []
    net, state = archspec.from_module(source, [1, 8, 8]), torch.get_rng_state()
    model = net.train(
        dataset(30), tmp_path, validation=dataset(9, 1), epochs=2, lr=1e-9, on_epoch=rows.append, device="cpu"
    )
    assert torch.equal(state, torch.get_rng_state())
    assert [row["epoch"] for row in rows] == [1, 2] and model.run.record.data.samples == {"train": 30, "validation": 9}
    x = dataset(9, 2).tensors[0]
    torch.testing.assert_close(model.module(model.preprocessing.normalize(x)), source(x))
    assert model.evaluate(dataset(12, 3))["samples"] == 12
    with pytest.raises(ArchspecError, match="TensorDataset> from Python; pass it as `data=`"):
        model.evaluate()


def test_bare_arrays_are_no_dataset(tmp_path):
    with pytest.raises(ArchspecError, match="TensorDataset"):
        archspec.loads("{input: [2], layers: [linear: 1]}").train((torch.ones(2, 2), torch.ones(2)), tmp_path / "run")


def test_several_inputs(tmp_path):
    net = archspec.loads("""
        input: {picture: [1, 8, 8], age: [1]}
        layers: [concat: [[from: picture, global_avg_pool, flatten], from: age], linear: 1]
    """)
    x, age = stripes(60)[0], numpy.linspace(20, 80, 60)[:, None]
    numpy.savez(tmp_path / "both.npz", picture=x, age=age, y=age[:, 0] * 2.5)
    model = net.train(tmp_path / "both.npz", tmp_path / "run", epochs=10, lr=0.1, device="cpu")
    [result] = model.predict({"picture": x[0], "age": [40.0]})
    assert list(result["values"].values()) == pytest.approx([100], abs=5)


def test_a_loss_from_python_is_used_and_needed_to_resume(tmp_path):
    train_toy(tmp_path, "named", overrides={"label_smoothing": 0.2, "epochs": 1})
    train_toy(tmp_path, overrides={"loss": nn.CrossEntropyLoss(label_smoothing=0.2), "epochs": 1})
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "named"), atol=1e-4, rtol=1e-3)
    with pytest.raises(ArchspecError, match="loss is a Python function"):
        train_toy(tmp_path, resume=True, overrides={"epochs": 2})


@pytest.mark.parametrize(
    ("loss", "message"),
    [(nn.CrossEntropyLoss, "pass an instance"), (nn.CrossEntropyLoss(reduction="none"), "of one value, not a tensor")],
)
def test_a_loss_must_give_one_value(tmp_path, loss, message):
    with pytest.raises(ArchspecError, match=message):
        train_toy(tmp_path, overrides={"loss": loss})


def test_accumulated_batches_make_the_step_of_a_large_one(tmp_path):
    x, y = stripes(48)
    numpy.savez(tmp_path / "even.npz", x_train=x, y_train=y, x_val=stripes(9, seed=1)[0], y_val=y[:9])
    for name, fields in {"large": {"batch_size": 24}, "small": {"batch_size": 8, "accumulate": 3}}.items():
        train_toy(tmp_path, name, PLAIN, tmp_path / "even.npz", {"optimizer": "sgd", "epochs": 2, **fields})
    torch.testing.assert_close(weights(tmp_path / "small"), weights(tmp_path / "large"))


def test_patience_stops_a_run_and_tensorboard_gets_its_epochs(tmp_path):
    x, y = stripes(60)
    numpy.savez(tmp_path / "worse.npz", x_train=x, y_train=y, x_val=stripes(60, seed=1)[0], y_val=(y + 1) % 3)
    recipe = {"patience": 2, "epochs": 30, "lr": 0.02}
    train_toy(tmp_path, spec=PLAIN, data=tmp_path / "worse.npz", overrides=recipe, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload().Scalars("loss/validation")
    history = archspec.open_model(tmp_path / "run").run.history()
    assert [event.value for event in events] == pytest.approx([row.validation_loss for row in history])
    assert len(history) == 3 and not archspec.compare([tmp_path / "run"]).notes


def test_a_rare_class_shows_in_the_balanced_accuracy_and_can_be_weighted(tmp_path, cli):
    generator, y = numpy.random.default_rng(0), (numpy.arange(800) % 20 == 0).astype(int)
    x = (generator.standard_normal((800, 1)) + 1.5 * y[:, None]).astype(numpy.float32)
    numpy.savez(tmp_path / "rare.npz", x_train=x[:400], y_train=y[:400], x_test=x[400:], y_test=y[400:])
    (tmp_path / "one.yaml").write_text("input: [1]\nlayers: [linear: 1]\ntrain: {epochs: 4, learning_rate: 0.1}")
    command = ("train", tmp_path / "one.yaml", "--data", tmp_path / "rare.npz", "--out")
    assert "(balanced accuracy 5" in cli(*command, tmp_path / "plain")[1]
    cli(*command, tmp_path / "run", "--class-weights", "balanced")
    scores = archspec.open_model(tmp_path / "run").evaluate()
    assert scores["balanced_accuracy"] > 0.7 and scores["classes"] == ["0", "1"]


def test_a_classifier_that_ends_in_a_sigmoid_learns(tmp_path):
    train_toy(tmp_path, spec=PLAIN.replace("3]", "3, sigmoid]"), overrides={"epochs": 6, "lr": 0.05})
    assert archspec.open_model(tmp_path / "run").evaluate()["loss"] < 0.1


def test_an_export_has_the_size_that_the_weights_were_trained_at(tmp_path):
    spec = "input: [1, 4, 4]\nlayers: [flatten, linear: 3]"
    train_toy(tmp_path, spec=spec, input=[1, 8, 8], overrides={"epochs": 1})
    model = archspec.open_model(archspec.loads(spec), tmp_path / "run")
    [input] = onnx.load(model.export(tmp_path / "a.onnx").path).graph.input
    assert [axis.dim_value for axis in input.type.tensor_type.shape.dim][1:] == [1, 8, 8]


def test_the_engine_gives_the_modules_scores_and_predictions(tmp_path, monkeypatch):
    train_toy(tmp_path, spec=SPEC.replace("linear: $classes}\n", "linear: $classes}\n  - softmax\n"))
    model, x, engines = archspec.open_model(tmp_path / "run"), stripes(5)[0], []

    def outcome():
        return [model.evaluate()["loss"], *(each["classes"][0]["probability"] for each in model.predict(x))]

    plain = outcome()
    monkeypatch.setattr(scoring, "for_samples", lambda *given: engines.append(optimize(*given[:2])) or engines[-1])
    assert outcome() == pytest.approx(plain, rel=1e-4) and [each.engine for each in engines] == ["native"] * 2


def test_the_example_on_the_page_of_tasks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(text for kind, text in examples(ROOT / "docs/tasks.md") if kind == "python"), {})
    assert capsys.readouterr().out.startswith("regression [{")


@pytest.mark.slow
def test_torch_compile_gives_the_same_weights(tmp_path):
    spec = SPEC.replace("  - dropout: 0.2\n", "")
    for name, compiled in {"eager": False, "run": True}.items():
        train_toy(tmp_path, name, spec, overrides={"compile": compiled, "optimizer": "sgd", "epochs": 1})
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "eager"), atol=1e-4, rtol=1e-3)


def test_a_fresh_stem_is_refused_and_a_fresh_gate_is_not(tmp_path):
    train_toy(tmp_path, overrides={"epochs": 1})
    gated, other_stem = SPEC.replace("  - flatten", "  - eca\n  - flatten"), SPEC.replace("kernel: 3", "kernel: 5")
    assert archspec.open_model(archspec.loads(gated, {"classes": 3}), tmp_path / "run", partial=True).predict(
        stripes(1)[0]
    )
    with pytest.raises(ArchspecError, match=r"`stem\.conv` of toy .* would be random"):
        archspec.open_model(archspec.loads(other_stem, {"classes": 3}), tmp_path / "run", partial=True).predict(
            stripes(1)[0]
        )


def test_a_sweep_from_python(tmp_path):
    data, net = write_npz(tmp_path / "data.npz"), archspec.loads(SPEC)
    swept = net.sweep(data, tmp_path / "runs", {"width": [1, 2], "lr": numpy.array([0.01])}, epochs=1, device="cpu")
    assert [row["name"] for row in swept.compare().rows] == ["toy width=1", "toy width=2"]
