"""Targets without positions: one label, several labels, or numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy
import torch
from PIL import Image
from torch import Tensor

from archspec.data.arrays import Array, is_whole
from archspec.data.names import normal
from archspec.data.record import show_number
from archspec.data.source import SampleSource
from archspec.data.targets.base import ReadTargets, TargetJob, TensorTargets
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape


@dataclass(frozen=True, eq=False)
class Labels(TensorTargets):
    """One class for each sample."""

    table: Array  # Each sample's class.
    values: Array  # The labels as given, sorted.
    indexes: Array  # The class of each value.

    def fingerprint_values(self, rows: Array) -> Array:
        return self.table[rows]

    def groups(self, rows: Array) -> Array:
        return self.table[rows]

    def counts(self, rows: Array, classes: int) -> Array:
        return numpy.bincount(self.table[rows], minlength=classes)

    def relabelled(self, indexes: Array, classes: int) -> "Labels":
        return replace(self, table=indexes[self.table], indexes=indexes[self.indexes])

    def read(self, row: int, input: Shape, whole: bool = False, least: Shape | None = None) -> Tensor:
        if not self.source.fetcher:
            return torch.from_numpy(numpy.asarray(self.table[row]))
        [label] = one_label_each(self.source[row][None], "the data set")  # A Dataset's transform may change it.
        if label not in self.values:
            raise ArchspecError(f"the data set now gives the label {label}, which it did not at first")
        return torch.tensor(self.indexes[numpy.searchsorted(self.values, label)])

    def read_rows(self, rows: Array, input: Shape) -> Tensor:
        return torch.from_numpy(self.table[rows])

    def draw(self, tile: Image.Image, target: Tensor, classes: Sequence[str], scale: float) -> str:
        return classes[int(target)]


@dataclass(frozen=True, eq=False)
class Numbers(TensorTargets):
    """A row of numbers for each sample, in float64, since a timestamp or a map coordinate has more digits."""

    table: Array
    indexes: Array  # The column in `table` of each column as given.

    def fingerprint_values(self, rows: Array) -> Array:
        return self.table[rows].astype(numpy.float32)  # As stored runs have it.

    def relabelled(self, indexes: Array, classes: int) -> "Numbers":
        table = numpy.zeros((len(self.table), classes), self.table.dtype)
        table[:, indexes] = self.table
        return replace(self, table=table, indexes=indexes[self.indexes])

    def read(self, row: int, input: Shape, whole: bool = False, least: Shape | None = None) -> Tensor:
        values = self.table[row].copy()
        if self.source.fetcher:  # A Dataset's transform may change them.
            values[self.indexes] = self.source[row].ravel()
        return torch.from_numpy(values)

    def read_rows(self, rows: Array, input: Shape) -> Tensor:
        return torch.from_numpy(self.table[rows])

    def draw(self, tile: Image.Image, target: Tensor, classes: Sequence[str], scale: float) -> str:
        return ", ".join(f"{name} {show_number(value)}" for name, value in zip(classes, target.tolist(), strict=True))


class Flags(Numbers):
    """For each sample, 1 for the labels that it has and 0 for the others."""

    def counts(self, rows: Array, classes: int) -> Array:
        return numpy.asarray(numpy.count_nonzero(self.table[rows], axis=0))

    def draw(self, tile: Image.Image, target: Tensor, classes: Sequence[str], scale: float) -> str:
        return ", ".join(name for name, flag in zip(classes, target.tolist(), strict=True) if flag) or "no label"


def are_flags(array: Array) -> bool:
    return array.dtype.kind in "biuf" and bool(((array == 0) | (array == 1)).all())


def is_one_hot(array: Array) -> bool:
    return array.ndim == 2 and array.shape[1] > 1 and are_flags(array) and bool((array.sum(1) == 1).all())


def as_table(source: SampleSource) -> Array:
    """Give labels or numbers as an array with a row for each sample."""
    if source.stacked is not None:
        return source.stacked[:].reshape(len(source), -1)
    rows = [numpy.asarray(item) for item in source]
    for row, values in enumerate(rows):
        if values.shape != rows[0].shape:
            raise ArchspecError(
                f"{source.name(row)} has a target of the shape {list(values.shape)}, "
                f"and the first has {list(rows[0].shape)}"
            )
    return numpy.stack(rows).reshape(len(rows), -1)


def one_label_each(array: Array, where: str) -> Array:
    table = array.reshape(len(array), -1)
    if is_one_hot(table):
        return numpy.asarray(table.argmax(1))
    if table.shape[1] == 1:
        labels = table[:, 0]
        if labels.dtype.kind == "S":
            return numpy.char.decode(labels, errors="replace")
        if labels.dtype.kind == "U":
            return labels
        if labels.dtype.kind in "biuf" and is_whole(labels):
            return labels.astype(numpy.int64)
    raise ArchspecError(f"{where} must give one class per sample: a whole number, a name or a one-hot row")


def read_labels(job: TargetJob) -> ReadTargets:
    labels = [one_label_each(as_table(source), source.place) for source in job.sources]
    if len({array.dtype.kind for array in labels}) > 1:
        places = " and ".join(source.place for source in job.sources)
        raise ArchspecError(f"{places} must all give their classes as numbers, or all as names")
    values = numpy.unique(numpy.concatenate([numpy.unique(array) for array in labels]))
    classes, numbers = list(map(str, values)), None
    if values.dtype.kind in "iu":
        is_one_hot_table = len(job.layout.columns) > 1
        names = job.layout.columns if is_one_hot_table else job.layout.names
        for array, source in zip(labels, job.sources, strict=True):
            _check_numbers(array, source.place, names)
        numbers = tuple(values.tolist())
        if names:
            classes = [names[number] for number in numbers]
    splits = [
        Labels(source, numpy.searchsorted(values, array).astype(numpy.int64), values, numpy.arange(len(values)))
        for source, array in zip(job.sources, labels, strict=True)
    ]
    return ReadTargets(splits, tuple(map(normal, classes)), numbers)


def _check_numbers(labels: Array, place: str, names: Sequence[str]) -> None:
    if labels.min() < 0:
        raise ArchspecError(f"{place} has the label {labels.min()}; class numbers start at 0")
    if names and labels.max() >= len(names):
        raise ArchspecError(f"{place} has the label {labels.max()}, but only {len(names)} classes are named")


def read_numbers(job: TargetJob) -> ReadTargets:
    tables = [as_table(source) for source in job.sources]
    names = tuple(job.layout.columns or job.layout.names or map(str, range(tables[0].shape[1])))
    splits = []
    for source, table in zip(job.sources, tables, strict=True):
        if table.dtype.kind not in "biuf":
            raise ArchspecError(f"{source.place} must give numbers as the target of each sample")
        is_finite = (numpy.abs(table.astype(numpy.float64)) <= numpy.finfo(numpy.float32).max).all(1)
        if not is_finite.all():
            raise ArchspecError(f"{source.place} holds NaN or infinity, first in sample {is_finite.argmin()}")
        if table.shape[1] != len(names):
            raise ArchspecError(
                f"{source.place} has {table.shape[1]} values for each sample, where {len(names)} are expected"
            )
        splits.append(Numbers(source, table.astype(numpy.float64), numpy.arange(len(names))))
    return ReadTargets(splits, names)


def read_flags(job: TargetJob) -> ReadTargets:
    read = read_numbers(job)
    splits = []
    for numbers in read.splits:
        assert isinstance(numbers, Numbers)
        if not are_flags(numbers.table):
            raise ArchspecError(f"{numbers.source.place} must give 0 or 1 for each label of each sample")
        splits.append(Flags(numbers.source, numbers.table.astype(numpy.float32), numbers.indexes))
    return read._replace(splits=splits)
