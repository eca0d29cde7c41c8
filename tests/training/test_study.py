"""Studies of several variants, and their comparison, whose statistics scipy judges."""

import csv
import json
import shutil
from pathlib import Path

import numpy
import pytest
import scipy.stats

import archspec
from archspec.training import trainer
from archspec.training.comparison import welch_interval
from archspec.training.runs import find_runs, open_run
from tests.support import invoke
from tests.training.toys import same, toy_task, weights, write_npz

NET = """\
name: net
input: [1, 8, 8]
params: {classes: 100, hidden_size: 12}
layers: [flatten, {name: hidden, linear: $hidden_size}, {name: classifier, linear: $classes}]
train: {epochs: 1, batch_size: 32}
"""
FILES = {
    "net.yaml": NET,
    "deep.yaml": "edits: [{after: hidden, insert: {linear: 30}}]",
    "a&b.yaml": "edits: [{before: classifier, insert: tanh}]",
    "broken.yaml": "edits: [{after: classifier, insert: {linear: 7}}]",
    "other.yaml": "extends: net.yaml\nparams: {hidden_size: 4}\ntrain: {seed: 7, validation: 0.4}",
}
TRAIN = ("train", "net.yaml", "--data", "data.npz", "--out", "study")
ABLATE = ("--ablate", "deep.yaml", "--ablate", "a&b.yaml", "--match", "params", "--vary", "hidden_size", "--seeds", 2)


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text)
    write_npz(folder / "data.npz")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablation")
    write_files(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(trainer._Trainer, "draw", lambda _: None)
        result = invoke(*TRAIN, *ABLATE)
    assert result.returncode == 0, result.stderr
    return folder / "study"


@pytest.fixture
def ablation(trained):
    """A copy with scores that are known: `deep` is ahead by far, and the others are within the noise."""
    shutil.copytree(trained, "study")
    scores = {"baseline": (0.5, 0.52), "deep": (0.9, 0.91), "a_b": (0.49, 0.55), "deep+a_b": (0.4, 0.6)}
    for name, values in scores.items():
        for seed, value in enumerate(values):
            path = Path("study", name, f"seed={seed}", "result.json")
            path.write_text(json.dumps(json.loads(path.read_text()) | {"test_top1": value}))
    return scores


def rows_of(*arguments):
    return json.loads(invoke("compare", *arguments, "--json").stdout)


@pytest.mark.parametrize("sizes", [(2, 2), (3, 7), (10, 4)])
def test_the_interval_is_scipys(sizes):
    generator = numpy.random.default_rng(0)
    first, second = generator.normal(1, 0.1, sizes[0]).tolist(), generator.normal(0, 2, sizes[1]).tolist()
    expected = scipy.stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert welch_interval(first, second) == pytest.approx(tuple(expected))
    assert welch_interval([1.0, 1.0], [0.5, 0.5]) == (0.5, 0.5) and welch_interval([1.0], second) is None


def test_the_baseline_comes_first_with_each_rows_difference(ablation):
    rows = rows_of("study")
    assert [row["name"] for row in rows] == ["net", "net + deep", "net + a&b", "net + deep + a&b"]
    assert rows_of(*sorted(Path("study").iterdir())) == rows
    assert (rows[0]["difference"], rows[0]["interval"]) == (0, None)
    for row, scores in zip(rows[1:], list(ablation.values())[1:], strict=True):
        test = scipy.stats.ttest_ind(scores, ablation["baseline"], equal_var=False)
        assert row["difference"] == pytest.approx(numpy.mean(scores) - 0.51)
        assert row["interval"] == pytest.approx(list(test.confidence_interval()))
        assert row["distinguishable"] == (test.pvalue < 0.05)
    text = invoke("compare", "study").stdout
    assert "+39.50" in text and "cannot tell net + a&b apart from net" in text and "tell net + deep apart" not in text
    assert rows_of("study", "--baseline", "study/deep")[1]["difference"] == pytest.approx(-0.395)
    assert "did you mean `net + deep`" in invoke("compare", "study", "--baseline", "net+deep").stderr
    table = list(csv.DictReader(invoke("compare", "study", "--csv").stdout.splitlines()))
    assert float(table[1]["interval_low"]) == rows[1]["interval"][0]


def test_the_tables_for_a_paper(ablation):
    markdown = invoke("compare", "study", "--markdown").stdout.split("\n\n")[0]
    titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines())
    assert titles[:4] == ["Model", "deep", r"a\&b", "Hidden size"]
    assert [row[1:4] for row in rows] == [["", "", "12"], ["✓", "", "7"], ["", "✓", "12"], ["✓", "✓", "7"]]
    assert markdown.count("**") == 2 and "**90.50**" in rows[1][6]
    latex = invoke("compare", "study", "--latex").stdout
    lines = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert [line.count(r"\checkmark") for line in lines] == [0, 0, 1, 1, 2]
    assert latex.count(r"\textbf") == 1 and r"\textbf{90.50}" in lines[2] and r"\_" not in latex


def test_matching_counts_with_the_classes_of_the_data(trained):
    """With the spec's 100 classes, `deep` would not fit at any width."""
    baseline, deep = (row["params"] for row in rows_of(trained)[:2])
    wider = archspec.load("net.yaml", {"classes": 3, "hidden_size": 8}, patches=["deep.yaml"]).analyze().params
    assert baseline == 65 * 12 + 13 * 3 and deep <= baseline < wider


def test_the_folder_alone_resumes_a_study(trained):
    shutil.copytree(trained, "study")
    shutil.rmtree("study/deep")
    for name in FILES:
        Path(name).unlink()
    result = invoke("train", "--out", "study", "--resume")
    assert (result.returncode, result.stderr.count("already finished")) == (0, 6)
    assert same(weights(Path("study/deep/seed=1")), weights(trained / "deep/seed=1"))
    assert rows_of("study") == rows_of(trained)


@pytest.mark.parametrize("command", [("train", "--out", "study"), (*TRAIN, "--ablate", "deep.yaml", "--seed", 5)])
def test_a_study_that_began_without_seeds_keeps_its_runs_as_the_first_seed(command, monkeypatch):
    monkeypatch.setattr(trainer._Trainer, "draw", lambda _: None)
    invoke(*TRAIN, "--ablate", "deep.yaml", "--seed", 5)
    result = invoke(*command, "--resume", "--seeds", 2)
    assert (result.returncode, result.stderr.count("already finished")) == (0, 2)
    seeds = {
        path.relative_to("study").as_posix(): open_run(path).record.recipe.seed for path in find_runs(Path("study"))
    }
    assert seeds == {"baseline": 5, "baseline/seed=6": 6, "deep": 5, "deep/seed=6": 6}
    assert [row["seeds"] for row in rows_of("study")] == [2, 2]
    assert invoke("train", "--out", "study", "--resume").stderr.count("already finished") == 4


def test_several_specs_get_the_baselines_splits_and_seeds():
    study = archspec.study(["net.yaml", "other.yaml"], "data.npz", "study", seeds=2, device="cpu")
    assert [path.as_posix() for path in study.finished] == [
        f"study/{name}/seed={seed}" for seed in (0, 1) for name in ("net", "other")
    ]
    assert len({open_run(path).record.data.scored["validation"] for path in study.finished}) == 1
    assert [(row["name"], row["seeds"]) for row in study.compare().rows] == [("net", 2), ("other", 2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--ablate", "deep.yaml", "--ablate", "broken.yaml"), "broken: the data has 3 classes"),
        (("--ablate", "deep.yaml", "--ablate", "absent.yaml"), "no such file"),
        (("--ablate", "deep.yaml", "--ablate", "./deep.yaml"), "twice"),
        (("--sweep", "crop_padding=1,8"), "out of view"),
        (("--ablate", "deep.yaml", "--match", "macs"), "needs the param"),
        (("--ablate", "deep.yaml", "--match", "macs", "--vary", "hiden_size"), "did you mean `hidden_size`"),
        (("--match", "macs", "--vary", "hidden_size"), "needs a second variant"),
    ],
)
def test_every_variant_is_checked_before_the_first_trains(options, message):
    result = invoke(*TRAIN, *options)
    assert result.returncode == 1 and message in result.stderr
    assert not Path("study").exists()


def test_a_file_of_the_users_is_not_taken_for_the_studys_own():
    Path("study").mkdir()
    Path("study/study.json").write_text("{}")
    assert "not written by archspec" in invoke(*TRAIN, "--seeds", 2).stderr
    assert Path("study/study.json").read_text() == "{}"


@pytest.mark.parametrize(("task", "size"), [("regression", (4,)), ("segmentation", (4, 4)), ("restoration", (4, 4))])
def test_other_tasks(task, size):
    text, x, y = toy_task(task, size, count=40)
    numpy.savez("task.npz", x=x, y=y)
    study = archspec.study(archspec.loads(text), "task.npz", "study", sweep={"lr": [1e-6, 0.1]}, seeds=2, epochs=2)
    comparison = study.compare()
    assert (comparison.rows[1]["difference"] < 0) == (task == "regression")
    assert ["**" in line for line in comparison.format("markdown").splitlines()[2:4]] == [False, True]


def test_fit_writes_a_spec_that_extends_its_source():
    arguments = (
        "fit",
        "net.yaml",
        "--with",
        "a&b.yaml",
        "--params",
        1000,
        "--vary",
        "hidden_size",
        "--set",
        "classes=3",
    )
    result = json.loads(invoke(*arguments, "--input", "1,4,4", "--json", "-o", "specs/small.yaml").stdout)
    assert archspec.load("specs/small.yaml").analyze().params == result["params"] == 983
    assert Path("specs/small.yaml").read_text().startswith('extends: ["../net.yaml", "../a&b.yaml"]')
    assert "--force" in invoke(*arguments, "-o", "specs/small.yaml").stderr
    assert "cannot replace it" in invoke(*arguments, "-o", "net.yaml", "--force").stderr


def test_a_patch_that_a_flag_undoes_is_pointed_out():
    Path("flips.yaml").write_text("train: {flip: true}")
    result = invoke(*TRAIN, "--ablate", "flips.yaml", "--no-flip")
    assert "flips has the same network and recipe as baseline" in result.stderr
    assert rows_of("study")[1]["difference"] == 0
    assert "holds a study" in invoke(*TRAIN, "--resume").stderr
