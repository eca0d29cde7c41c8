import shutil
from pathlib import Path

import numpy
import pytest

from archspec.training.comparison import compare_runs
from archspec.training.runs import open_run
from tests.training.toys import SPEC, same, train_toy, weights, write_npz


@pytest.fixture
def sweep(tmp_path, cli):
    (tmp_path / "odd.yaml").write_text(SPEC.replace("name: toy", "name: _<toy> $x$"))
    data = write_npz(tmp_path / "data.npz")
    return lambda *more: cli("train", tmp_path / "odd.yaml", "--data", data, "--out", tmp_path / "sweep", *more)


def test_an_ablation_and_its_comparison(tmp_path, sweep):
    arguments = ("--sweep", "width=1,2", "--seeds", 2, "--epochs", 1, "--lr", 0.002)
    status, out, _ = sweep(*arguments)
    assert status == 0 and "width=2" in out and "±" in out
    train_toy(tmp_path, params={"width": "2"}, overrides={"seed": 1, "epochs": 1, "learning_rate": 0.002})
    assert same(weights(tmp_path / "run"), weights(tmp_path / "sweep" / "width=2" / "seed=1"))

    comparison = compare_runs([tmp_path / "sweep"])
    for width, row in enumerate(comparison.rows, start=1):
        scores = [open_run(run).result().test_top1 for run in (tmp_path / "sweep" / f"width={width}").iterdir()]
        assert (row["name"], row["seeds"], row["split"]) == (f"_<toy> $x$ width={width}", 2, "test")
        assert (row["params"], row["macs"]) == (107 * width + 6, 192 * width)
        assert (row["top1"], row["std"]) == pytest.approx((numpy.mean(scores), numpy.std(scores, ddof=1)))
    comparison.plot(tmp_path / "compare.svg")
    assert "_&lt;toy&gt; $x$ width=2" in (tmp_path / "compare.svg").read_text("utf-8")

    shutil.rmtree(tmp_path / "sweep" / "width=1" / "seed=1")
    assert sweep(*arguments)[0] == 1
    status, again, err = sweep(*arguments, "--resume")
    assert (status, again, err.count("already finished")) == (0, out, 3)


def test_a_mistake_in_the_last_value_is_found_first(tmp_path, sweep):
    for values, message in [("width=2,0", "at least 1"), ("momentum=0.5,2", "--momentum"), ("epoch=1,2", "`epochs`")]:
        status, _, err = sweep("--sweep", values)
        assert status == 1 and message in err
    assert not (tmp_path / "sweep").exists()


def test_a_sweep_over_the_recipe_outlives_a_divergence(tmp_path, sweep):
    status, out, err = sweep("--sweep", "lr=1e30,0.01", "--epochs", 1)
    assert status == 1 and "test top-1" in out
    assert err.splitlines()[-1].endswith("lr=1e30")


def test_unlike_runs_are_never_averaged(tmp_path):
    train_toy(tmp_path, "runs/a", overrides={"epochs": 1})
    shutil.copytree(tmp_path / "runs" / "a", tmp_path / "runs" / "copy")
    train_toy(tmp_path, "runs/b", spec=SPEC.replace("dropout: 0.2", "dropout: 0.3"), overrides={"epochs": 1, "seed": 1})
    train_toy(tmp_path, "runs/c", data=write_npz(tmp_path / "c.npz", test=9), overrides={"epochs": 1, "seed": 2})
    comparison = compare_runs([tmp_path / "runs"])
    assert [row["seeds"] for row in comparison.rows] == [1, 1, 1]
    assert len({row["name"] for row in comparison.rows}) == 3
    assert "not comparable" in comparison.notes[0] and "with the same seed" in comparison.notes[1]


def test_more_seeds_keep_the_runs_that_exist(sweep):
    assert sweep("--epochs", 1, "--seeds", 1)[0] == 0
    status, out, err = sweep("--epochs", 1, "--seeds", 2, "--resume")
    assert (status, err.count("already finished")) == (0, 1) and "±" in out


@pytest.mark.parametrize("name", ["tiny.yaml", "se.yaml"])
def test_the_experiment_page_shows_its_spec_files(name):
    docs = Path(__file__).parents[2] / "docs"
    spec = (docs / "experiment" / name).read_text("utf-8")
    assert f"# {name}\n{spec}```" in (docs / "experiment.md").read_text("utf-8")
