"""The run folder: its files, and reading them. Nothing here needs torch."""

import csv
import json
import os
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.language.expand import load_file
from archspec.language.spec.recipe import Recipe
from archspec.language.spec.sources import IN_A_RUN, RUN_RECORD, is_run

FORMAT_VERSION = 1

RECORD = RUN_RECORD
SPEC = IN_A_RUN
METRICS = "metrics.csv"
CURVES = "curves.png"
CHECKPOINT = "checkpoint.pt"
RESULT = "result.json"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


Stored = TypeVar("Stored", bound=_Stored)


class DataRecord(_Stored):
    source: str
    classes: tuple[str, ...]
    numbers: tuple[int, ...] | None  # Each class's label in the files, where labels are numbers.
    fingerprints: dict[str, str]  # Of each split as it was read, before any of it was held out.
    samples: dict[str, int]  # In each split as it was used.


class RunRecord(_Stored):
    """What was asked for, and the recipe that came of it."""

    format: int = FORMAT_VERSION
    name: str
    params: dict[str, str]
    overrides: dict[str, Any]  # The recipe's fields that flags set.
    weights: str | None
    partial: bool
    recipe: Recipe
    data: DataRecord


class Epoch(_Stored):
    """A row of the metrics. Accuracies are fractions, and `seconds` covers training and validation."""

    epoch: int
    learning_rate: float
    train_loss: float
    train_top1: float
    validation_loss: float
    validation_top1: float
    validation_top5: float
    seconds: float


class Result(_Stored):
    """The scores of the best weights, written when the run ends."""

    best_epoch: int
    validation_top1: float
    test_top1: float | None = None
    test_top5: float | None = None


def best_epoch(history: list[Epoch]) -> Epoch:
    """By validation accuracy; the loss breaks the ties that small splits are full of."""
    return max(history, key=lambda epoch: (epoch.validation_top1, -epoch.validation_loss))


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @property
    def spec_path(self) -> Path:
        return self.folder / SPEC

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.data.classes

    def graph(self) -> Graph:
        return load_file(self.spec_path).graph

    def weights_path(self, which: Literal["best", "last"] = "best") -> Path:
        path = weights_path(self.folder, which)
        if not path.is_file():
            reason = f"go on with `archspec train --out {self.folder} --resume`"
            raise ArchspecError(f"{self.folder} has no {path.name}; if its first epoch did not end, {reason}")
        return path

    def history(self) -> list[Epoch]:
        path = self.folder / METRICS
        if not path.is_file():
            return []
        try:
            return [Epoch.model_validate(row) for row in csv.DictReader(_read(path).splitlines())]
        except ValidationError as failure:
            raise _damaged(path, failure) from None

    def result(self) -> Result | None:
        """None until the run has ended."""
        return _parse(self.folder / RESULT, Result) if (self.folder / RESULT).is_file() else None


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
    try:
        version = json.loads(_read(folder / RECORD))["format"]
    except (ValueError, KeyError, TypeError):
        raise ArchspecError(f"{folder / RECORD} is damaged, or was not written by archspec") from None
    if version != FORMAT_VERSION:
        raise ArchspecError(
            f"{folder} has run format {version!r}, but this archspec reads {FORMAT_VERSION}; upgrade archspec"
        )
    return Run(folder, _parse(folder / RECORD, RunRecord))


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
    return ArchspecError(f"{path} is damaged: {place}{': ' * bool(place)}{first['msg']}")
