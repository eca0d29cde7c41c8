"""Writes a run folder so that it can be resumed wherever the process is killed.

Each file is replaced whole. The record comes first and makes the folder a run. After an epoch the checkpoint comes
first, and all the other files can be made again from it.
"""

import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from archspec.diagnostics import ArchspecError, argument, require
from archspec.files import is_run, replacing, write_bytes
from archspec.progress import Reporter
from archspec.tasks.record import TaskRecord
from archspec.training import runs
from archspec.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from archspec.training.plots import plot_curves
from archspec.training.runs import Epoch, Result, Run, RunRecord
from archspec.training.setup import Setup
from archspec.views.tabular import csv_table
from archspec.weights import save_weights

_LOCK = ".lock"
_LOCK_SECONDS = 8  # The decoding workers of a killed run hold its lock until they notice, which takes up to 5 s.
_UNFINISHED = ".partial-"  # How `replacing` names a file until it is whole.


def check_free(folder: Path, resume: bool) -> None:
    """Refuse a folder that holds anything, unless it is a run to resume."""
    if is_run(folder):
        if not resume:
            choices = f"pass {argument('resume', True)} to continue it, or name another {argument('out')}"
            raise ArchspecError(f"{folder} already holds a run; {choices}")
    elif runs.is_study(folder):
        raise ArchspecError(
            f"{folder} holds a study; to finish it, pass {argument('resume', True)} and no spec, "
            f"or name another {argument('out')}"
        )
    elif folder.exists() and (not folder.is_dir() or any(map(_is_content, folder.iterdir()))):
        raise ArchspecError(f"{folder} exists and is not a run; name a new or empty folder with {argument('out')}")


def _is_content(path: Path) -> bool:
    return path.name not in (_LOCK, ".DS_Store") and not path.name.startswith(_UNFINISHED)


class RunWriter:
    """Holds a lock on the folder, which the system lifts when the process ends in any way."""

    def __init__(self, folder: Path, reporter: Reporter) -> None:
        self.folder, self.reporter = folder, reporter
        self._held: set[str] = set()
        self._board: Any = None
        self._lock = FileLock(folder / _LOCK, timeout=_LOCK_SECONDS)

    def close(self) -> None:
        if self._board:
            self._board.close()
        self._lock.release(force=True)

    def open(self, resume: bool) -> Run | None:
        """The run to resume, if there is one."""
        check_free(self.folder, resume)
        if not is_run(self.folder):
            return None
        runs.open_run(self.folder)  # Someone else's run.json gets no lock file beside it.
        self._acquire()
        return runs.open_run(self.folder)

    def begin(self, setup: Setup) -> None:
        if not self._lock.is_locked:
            self._acquire()
            check_free(self.folder, resume=False)  # Another process may have been quicker.
        for leftover in [*self.folder.glob(f"{_UNFINISHED}*"), self.folder / runs.RESULT]:
            leftover.unlink(missing_ok=True)
        self._write(runs.RECORD, setup.record.model_dump_json(indent=2) + "\n")
        self._write(runs.SPEC, setup.expansion.text())
        self._write(runs.SAMPLES, setup.seen.to_bytes())

    def _write(self, name: str, content: str | bytes) -> None:
        write_bytes(
            self.folder / name, content.encode() if isinstance(content, str) else content, force=True, receipt=False
        )

    def _unless_held(self, name: str, write: Callable[[], None]) -> bool:
        """Write a file that people look at meanwhile. On Windows, a program that has it open prevents that."""
        try:
            write()
        except ArchspecError as failure:
            if not (isinstance(failure.__cause__, PermissionError) and (self.folder / name).exists()):
                raise
            if name not in self._held:
                self.reporter.say(f"{self.folder / name} is open in another program, and stays as it is until closed")
            self._held.add(name)
            return False
        return True

    def discard(self) -> None:
        """Removes a run that failed in its first epoch, so that the corrected command can use the same folder."""
        last = runs.weights_path(self.folder, "last").name
        with suppress(OSError):
            for name in (runs.METRICS, last, runs.CHECKPOINT, runs.SAMPLES, runs.SPEC, runs.RECORD):
                (self.folder / name).unlink(missing_ok=True)

    def _acquire(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise ArchspecError(f"another process is training in {self.folder}") from None
        except OSError as failure:
            raise ArchspecError(f"cannot write {self.folder}: {failure.strerror}") from None

    def read_checkpoint(self) -> Checkpoint | None:
        path = self.folder / runs.CHECKPOINT
        if not path.exists():
            if runs.weights_path(self.folder, "last").exists():
                raise ArchspecError(f"cannot resume {self.folder} without its {runs.CHECKPOINT}")
            return None
        try:
            return read_checkpoint(path)
        except Exception:  # Unpickling can raise anything.
            start = argument("weights", str(runs.weights_path(self.folder, "last")))
            raise ArchspecError(f"{path} is damaged; start a new run from its weights with {start}") from None

    def save(self, setup: Setup, checkpoint: Checkpoint, state: Mapping[str, Tensor], task: TaskRecord) -> None:
        """`state` and `task` are what the weights files hold."""
        write_checkpoint(self.folder / runs.CHECKPOINT, checkpoint)
        history, last = checkpoint.history, runs.weights_path(self.folder, "last")
        classes = setup.record.data.classes or None
        save_weights(last, state, setup.expansion, checkpoint.preprocessing, classes, task, force=True, seen=setup.seen)
        # If an earlier epoch is the best, its weights were written before the next one began.
        if history and setup.record.best_epoch(history) is history[-1]:
            with replacing(runs.weights_path(self.folder, "best"), force=True, receipt=False) as temporary:
                shutil.copyfile(last, temporary)
        table = csv_table([epoch.row() for epoch in history])
        if self._unless_held(runs.METRICS, lambda: self._write(runs.METRICS, table)):
            with suppress(OSError):
                (self.folder / runs.SPARE_METRICS).unlink()
        else:
            self._unless_held(runs.SPARE_METRICS, lambda: self._write(runs.SPARE_METRICS, table))

    def log(self, history: list[Epoch]) -> None:
        """Give TensorBoard the last epoch, and at first all before it, in place of what it had."""
        epochs = history[-1:] if self._board else history
        if not self._board:
            board = require("torch.utils.tensorboard", "tensorboard")
            self._board = board.SummaryWriter(str(self.folder / "tensorboard"), purge_step=1)
        for epoch in epochs:
            for name, value in epoch.row().items():
                split, _, metric = name.partition("_")
                if name != "epoch":
                    tag = f"{metric}/{split}" if split in ("train", "validation") else name
                    self._board.add_scalar(tag, value, epoch.epoch)
        self._board.flush()

    def draw(self, record: RunRecord, history: list[Epoch]) -> None:
        self._unless_held(runs.CURVES, lambda: plot_curves(self.folder / runs.CURVES, record, history))

    def finish(self, result: Result) -> None:
        self._write(runs.RESULT, result.model_dump_json(indent=2) + "\n")
