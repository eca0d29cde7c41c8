"""The run folder: its files, and reading them. Nothing here needs torch."""

import csv
import json
import os
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from archspec.data.record import DataRecord, Seen
from archspec.diagnostics import ArchspecError, argument, validation_reason
from archspec.files import RUN_RECORD, is_run
from archspec.graph.graph import Graph
from archspec.language.expand import load_file
from archspec.language.spec.sources import IN_A_RUN
from archspec.recipe import Recipe, TaskName
from archspec.tasks.metrics import TASK_METRICS, Metric

FORMAT_VERSION = 3

RECORD = RUN_RECORD
SPEC = IN_A_RUN
METRICS = "metrics.csv"
SPARE_METRICS = "metrics-latest.csv"  # Only while another program keeps the metrics from being replaced.
SAMPLES = "samples.npz"
CURVES = "curves.png"
SHEET = "samples.png"
CHECKPOINT = "checkpoint.pt"
RESULT = "result.json"
STUDY = "study.json"  # In the folder that holds the runs of a study.


class _RunFile(BaseModel):
    model_config = ConfigDict(frozen=True)


Stored = TypeVar("Stored", bound=_RunFile)


class Membership(_RunFile):
    """A run's place in a study."""

    study: str  # The study's folder when it began.
    position: int  # That of its variant. The baseline's is 0.
    spec: str  # The name of its spec, which no other spec of the study has.
    matched: tuple[str, ...] = ()  # The params that were changed to meet the baseline's budget.


class RunRecord(_RunFile):
    """What was asked for, and the recipe that came of it."""

    format: int = FORMAT_VERSION
    name: str
    task: TaskName = "classification"
    params: dict[str, str]
    patches: tuple[str, ...] = ()
    overrides: dict[str, Any]  # The recipe's fields that flags set.
    weights: str | None
    partial: bool
    preprocessing: str | None = None  # As `--preprocessing` gave it.
    recipe: Recipe
    data: DataRecord
    validation: str | None = None  # Where the validation data is, if it was given apart.
    membership: Membership | None = None

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return TASK_METRICS[self.task]

    @property
    def has_data_path(self) -> bool:
        """False for a torch Dataset, which the stored format names like `<TensorDataset>`."""
        return not self.data.source.startswith("<")

    def data_source(self) -> str:
        if not self.has_data_path:
            raise ArchspecError(
                f"the run was trained on a {self.data.source} from Python; pass it as {argument('data')}"
            )
        return self.data.source

    def best_epoch(self, history: list["Epoch"]) -> "Epoch":
        """By the task's first validation metric. The loss breaks the ties that small splits are full of."""
        if "validation" not in self.data.samples:
            return history[-1]
        if self.task == "regression":  # Unlike the errors, the loss weighs targets of different units alike.
            return min(history, key=lambda epoch: epoch.score("validation_loss"))
        balanced = self.task == "classification" and self.recipe.class_weights == "balanced"
        key = "validation_balanced_accuracy" if balanced else f"validation_{self.metrics[0].key}"
        return max(history, key=lambda epoch: (epoch.score(key), -epoch.score("validation_loss")))


class VariantRecord(_RunFile):
    """What the runs of one variant of a study begin from."""

    folder: str
    spec: str
    run: RunRecord  # That of its first seed.
    imported: bool  # Whether they start from the weights of an imported model, which the study does not keep.

    @field_validator("folder")
    @classmethod
    def _within_the_study(cls, folder: str) -> str:
        if folder != "." and (folder == ".." or Path(folder).name != folder):
            raise ValueError("must be a folder within the study's")
        return folder


class StudyRecord(_RunFile):
    format: int = FORMAT_VERSION
    seeds: int | None
    variants: list[VariantRecord] = Field(min_length=1)


class _Scored(_RunFile):
    """Has the task's metrics as further fields, such as `validation_top1`. Shares are fractions."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None]

    def has(self, name: str) -> bool:
        return getattr(self, name, None) is not None

    def score(self, name: str) -> float:
        if (value := getattr(self, name, None)) is None:
            raise ArchspecError(f"a run is damaged: its scores lack `{name}`")
        return float(value)


class Epoch(_Scored):
    """A row of the metrics. `seconds` covers training and validation."""

    epoch: int
    learning_rate: float
    train_loss: float
    validation_loss: float | None = None
    seconds: float

    @property
    def splits(self) -> tuple[str, ...]:
        """Those that it has scores for."""
        return ("train",) if self.validation_loss is None else ("train", "validation")

    def row(self) -> dict[str, Any]:
        order = ("epoch", "learning", "train", "validation", "seconds")
        fields = [field for field in self if field[1] is not None]
        return dict(sorted(fields, key=lambda field: order.index(field[0].partition("_")[0])))


class Result(_Scored):
    """The scores of the best weights, written when the run ends. Without a test split, its scores are None."""

    best_epoch: int


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @property
    def spec_path(self) -> Path:
        return self.folder / SPEC

    def graph(self) -> Graph:
        return load_file(self.spec_path).graph

    def weights_path(self, which: Literal["best", "last"] = "best") -> Path:
        path = weights_path(self.folder, which)
        if not path.is_file():
            reason = f"continue with `archspec train --out {self.folder} --resume`"
            raise ArchspecError(f"{self.folder} has no {path.name}; if its first epoch did not end, {reason}")
        return path

    def history(self) -> list[Epoch]:
        paths = (self.folder / name for name in (SPARE_METRICS, METRICS))
        if (path := next(filter(Path.is_file, paths), None)) is None:
            return []
        try:
            rows = csv.DictReader(_read(path).splitlines())
            return [Epoch.model_validate({name: cell for name, cell in row.items() if cell}) for row in rows]
        except ValidationError as failure:
            raise _damaged(path, failure) from None

    def result(self) -> Result | None:
        """None until the run has ended."""
        return _parse(self.folder / RESULT, Result) if (self.folder / RESULT).is_file() else None

    def has_begun(self) -> bool:
        """False if it was killed before its first checkpoint, and so holds no more than the request."""
        return (self.folder / CHECKPOINT).exists() or weights_path(self.folder, "last").exists()

    def seen(self) -> Seen | None:
        """The samples that its weights know, which a run of format 1 did not store."""
        if self.record.data.is_format1 and not (self.folder / SAMPLES).exists():
            return None
        try:
            return Seen.from_bytes((self.folder / SAMPLES).read_bytes())
        except OSError as failure:
            raise ArchspecError(f"cannot read {self.folder / SAMPLES}: {failure.strerror}") from None


def find_weights(path: str | os.PathLike[str], which: Literal["best", "last"] = "best") -> tuple[Path, Run | None]:
    """The weights file that a path stands for, which may be a run folder, and the run that wrote it if it is there."""
    path = Path(path).expanduser()
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        run = open_run(path)
        return run.weights_path(which), run
    own = is_run(path.parent) and path in (weights_path(path.parent, "best"), weights_path(path.parent, "last"))
    return path, open_run(path.parent) if own else None


def weights_path(folder: Path, which: Literal["best", "last"]) -> Path:
    return folder / f"{which}.safetensors"


def network_key(graph: Graph) -> Hashable:
    """Equal for two graphs if they are the same network, however their specs were written."""
    return tuple((node.path, node.op, node.inputs, node.shape, node.shares) for node in graph.nodes), graph.outputs


def same_place(first: str | None, second: str | None) -> bool:
    """Whether two recorded paths are one, however each was typed."""
    return (first and os.path.realpath(first)) == (second and os.path.realpath(second))


def find_runs(path: Path) -> list[Path]:
    """The run that a folder is, or else those in it, as deep as a folder of sweeps has them."""
    if is_run(path):
        return [path]
    records = (record for depth in (1, 2, 3) for record in path.glob("*/" * depth + RECORD))
    return sorted(record.parent for record in records) if os.path.isdir(path) else []  # noqa: PTH112


def open_run(path: str | os.PathLike[str]) -> Run:
    folder = Path(path)
    if not is_run(folder):
        inner = find_runs(folder)
        hint = f"name one of the runs in it, such as {inner[0]}" if inner else "`archspec train --out DIR` makes one"
        raise ArchspecError(f"{folder} is not a run folder, as it has no {RECORD}; {hint}")
    return Run(folder, _parse_record(folder / RECORD, RunRecord))


def is_study(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path) / STUDY)  # noqa: PTH113 (Path.is_file raises on a name that is too long)


def open_study(folder: Path) -> StudyRecord:
    if not is_study(folder):
        raise ArchspecError(f"{folder} holds no study, as it has no {STUDY}; name the specs to train")
    return _parse_record(folder / STUDY, StudyRecord)


def _parse_record(path: Path, kind: type[Stored]) -> Stored:
    try:
        version = json.loads(_read(path))["format"]
    except (ValueError, KeyError, TypeError):
        raise ArchspecError(f"{path} is damaged, or was not written by archspec") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise ArchspecError(
            f"{path} has run format {version!r}, but this archspec reads up to {FORMAT_VERSION}; upgrade archspec"
        )
    return _parse(path, kind)


def _parse(path: Path, kind: type[Stored]) -> Stored:
    try:
        return kind.model_validate_json(_read(path))
    except ValidationError as failure:
        raise _damaged(path, failure) from None


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError as failure:
        raise ArchspecError(f"cannot read {path}: {failure.strerror}") from None


def _damaged(path: Path, failure: ValidationError) -> ArchspecError:
    first = failure.errors()[0]
    place = ".".join(map(str, first["loc"]))
    message = validation_reason(first["msg"])
    reason = f"{place}: {message}" if place else message
    return ArchspecError(f"{path} is damaged: {reason}")
