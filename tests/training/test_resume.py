import errno
import itertools
import random
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import pytest

from archspec.diagnostics import ArchspecError
from archspec.progress import SILENT
from archspec.training import loop, writer
from archspec.training.runs import open_run
from archspec.training.writer import RunWriter
from tests.training.toys import SPEC, same, train_toy, weights, write_npz

RANDOMNESS = {"epochs": 2, "crop_padding": 1, "color_jitter": 0.2, "warmup_epochs": 0.5, "subset": 36}


class Killed(BaseException):
    pass


def kill_at(patch, count, failure=Killed):
    """Stop the process just before it moves its `count`th file into place."""
    moves, replace = itertools.count(), Path.replace

    def replace_or_die(source, target):
        if next(moves) == count:
            if failure is Killed:
                source.with_name(".partial-dead").write_bytes(b"a killed process does not tidy up")
            raise failure
        return replace(source, target)

    patch.setattr(Path, "replace", replace_or_die)


def assert_same_run(first, second):
    for which in ("last", "best"):
        assert same(weights(first, which), weights(second, which))
    histories = [[row.model_dump(exclude={"seconds"}) for row in open_run(run).history()] for run in (first, second)]
    assert histories[0] == histories[1]
    assert open_run(first).result() == open_run(second).result() is not None
    assert sorted(path.name for path in first.iterdir()) == sorted(path.name for path in second.iterdir())


def test_a_run_killed_before_any_of_its_writes_ends_like_an_unbroken_one(tmp_path, monkeypatch):
    train_toy(tmp_path, "whole", overrides=RANDOMNESS)
    for count in itertools.count():
        with monkeypatch.context() as patch, suppress(Killed):
            kill_at(patch, count)
            train_toy(tmp_path, f"run{count}", overrides=RANDOMNESS)
            break
        train_toy(tmp_path, f"run{count}", overrides=RANDOMNESS, resume=True)
        assert_same_run(tmp_path / f"run{count}", tmp_path / "whole")
    assert count >= 10


def test_after_a_full_disk_the_folder_alone_resumes_a_fine_tuning(tmp_path, monkeypatch, cli):
    train_toy(tmp_path, "base", overrides={"epochs": 1})
    start = tmp_path / "base" / "best.safetensors"
    fields = {"overrides": {"optimizer": "sgd", "crop_area": 0.5, "epochs": 2}, "weights": start, "partial": True}
    spec = SPEC.replace("  - flatten\n", "  - flatten\n  - {name: more, linear: 5}\n")
    train_toy(tmp_path, "whole", spec=spec, **fields)
    with monkeypatch.context() as patch, pytest.raises(ArchspecError, match="No space left"):
        kill_at(patch, 10, OSError(errno.ENOSPC, "No space left on device"))
        train_toy(tmp_path, spec=spec, **fields)
    with monkeypatch.context() as patch, pytest.raises(Killed):  # The same file, typed otherwise, is no objection.
        kill_at(patch, 0)
        train_toy(tmp_path, spec=spec, resume=True, **fields | {"weights": start.parent / ".." / "base" / start.name})
    start.unlink()
    (tmp_path / "toy.yaml").unlink()
    status, _, err = cli("train", "--out", tmp_path / "run", "--resume")
    assert status == 0 and "resuming after epoch 1" in err
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failure_in_the_first_epoch_frees_the_folder(tmp_path, monkeypatch, failure):
    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(loop.Learner, "update", mock.Mock(side_effect=failure))
        train_toy(tmp_path)
    assert train_toy(tmp_path, overrides={"epochs": 1}).best_epoch == 1


def test_ctrl_c_says_how_to_continue(tmp_path, monkeypatch, cli):
    kill_at(monkeypatch, 10, KeyboardInterrupt)
    err = cli("train", "lenet5", "--data", write_npz(tmp_path / "data.npz"), "--out", tmp_path / "my run")[2]
    assert f"archspec train --out '{tmp_path / 'my run'}' --resume" in err


def test_a_spreadsheet_that_holds_the_metrics_open_does_not_end_the_run(tmp_path, monkeypatch):
    replace, metrics = Path.replace, tmp_path / "run" / "metrics.csv"

    def as_on_windows(source, target):
        if target == metrics and metrics.exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        train_toy(tmp_path, overrides={"epochs": 2})
    assert len(open_run(tmp_path / "run").history()) == 2
    train_toy(tmp_path, resume=True, overrides={"epochs": 3})
    assert len(metrics.read_text().splitlines()) == 4 and list(metrics.parent.glob("*.csv")) == [metrics]


def test_a_run_resumes_only_as_itself_or_with_more_epochs(tmp_path):
    train_toy(tmp_path, overrides={"epochs": 2, "schedule": "constant"})
    for fields, message in [
        ({"overrides": {"learning_rate": 0.5}}, "`learning_rate=` was 0.02 and is now 0.5"),
        ({"overrides": {"epochs": 1}}, "`epochs=` was 2 and is now 1"),
        ({"spec": SPEC.replace("flip: true", "flip: false")}, "`flip=` was true and is now false"),
        ({"spec": SPEC.replace("loss_weight: 0.3", "loss_weight: 0.4")}, "another network"),
        ({"data": write_npz(tmp_path / "more.npz", train=63)}, "the data is not what"),
    ]:
        with pytest.raises(ArchspecError, match=message):
            train_toy(tmp_path, resume=True, **fields)
    train_toy(tmp_path, resume=True, overrides={"epochs": 3})
    train_toy(tmp_path, "whole", overrides={"schedule": "constant"})
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_busy_or_damaged_run_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_LOCK_SECONDS", 0)
    train_toy(tmp_path, overrides={"epochs": 1})
    with closing(RunWriter(tmp_path / "run", SILENT)) as other:
        other.open(resume=True)
        with pytest.raises(ArchspecError, match="another process is training"):
            train_toy(tmp_path, resume=True)
    before, checkpoint = weights(tmp_path / "run"), tmp_path / "run" / "checkpoint.pt"
    for damage, message in [(lambda: checkpoint.write_bytes(b"cut"), "is damaged"), (checkpoint.unlink, "without its")]:
        damage()
        with pytest.raises(ArchspecError, match=message):
            train_toy(tmp_path, resume=True, overrides={"epochs": 2})
    assert same(before, weights(tmp_path / "run"))


@pytest.mark.slow
def test_kill_9_at_random_moments(tmp_path):
    (tmp_path / "toy.yaml").write_text(SPEC)
    command = [sys.executable, "-m", "archspec", "train", "toy.yaml", "--data", write_npz(tmp_path / "data.npz")]
    command += ["--epochs", "80", "--crop-padding", "1", "--resume", "--out"]
    subprocess.run([*command, "whole"], cwd=tmp_path, check=True, capture_output=True)
    moments = random.Random(0)
    for epochs in range(6):
        with subprocess.Popen([*command, "run"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            signs = (line for line in process.stderr if line.startswith(("training", "epoch")))
            assert len(list(itertools.islice(signs, epochs + 1))) == epochs + 1
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
        assert process.returncode != 0
    subprocess.run([*command, "run"], cwd=tmp_path, check=True, capture_output=True)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
