"""Targets without a size: one label, several labels, or numbers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from archspec.data.arrays import Array, is_whole
from archspec.data.listing import normal
from archspec.diagnostics import ArchspecError


@dataclass(frozen=True, eq=False)
class Labels:
    """One class for each sample."""

    items: Sequence[Any] | Array  # As they were given.
    table: Array  # Each sample's class.
    values: Array  # The labels as given, sorted.
    indexes: Array  # The class of each value.

    def encode(self, given: Array) -> Array:
        labels = one_label_each(given, "the data set")
        if not (known := numpy.isin(labels, self.values)).all():
            raise ArchspecError(f"the data set now gives the label {labels[~known][0]}, which it did not at first")
        return self.indexes[numpy.searchsorted(self.values, labels)]

    def counts(self, rows: Array, classes: int) -> Array:
        return numpy.bincount(self.table[rows], minlength=classes)

    def relabelled(self, indexes: Array, classes: int) -> "Labels":
        return dataclasses.replace(self, table=indexes[self.table], indexes=indexes[self.indexes])


@dataclass(frozen=True, eq=False)
class Values:
    """A row of numbers for each sample: its measurements, or 0 and 1 for each label."""

    items: Sequence[Any] | Array
    table: Array
    indexes: Array  # The column in `table` of each column as given.

    def encode(self, given: Array) -> Array:
        table = numpy.zeros((len(given), self.table.shape[1]), numpy.float32)
        table[:, self.indexes] = given.reshape(len(given), -1)
        return table

    def counts(self, rows: Array, classes: int) -> Array:
        return numpy.asarray(numpy.count_nonzero(self.table[rows], axis=0))

    def relabelled(self, indexes: Array, classes: int) -> "Values":
        table = numpy.zeros((len(self.table), classes), numpy.float32)
        table[:, indexes] = self.table
        return Values(self.items, table, indexes[self.indexes])


def are_flags(array: Array) -> bool:
    return array.dtype.kind in "biuf" and bool(((array == 0) | (array == 1)).all())


def is_one_hot(array: Array) -> bool:
    return array.ndim == 2 and array.shape[1] > 1 and are_flags(array) and bool((array.sum(1) == 1).all())


def one_label_each(array: Array, where: str) -> Array:
    array = array.reshape(len(array), -1)
    if is_one_hot(array):
        return numpy.asarray(array.argmax(1))
    if array.shape[1] == 1 and array.dtype.kind in "US":
        return numpy.char.decode(array[:, 0], errors="replace") if array.dtype.kind == "S" else array[:, 0]
    if array.shape[1] == 1 and array.dtype.kind in "biuf" and is_whole(array):
        return array[:, 0].astype(numpy.int64)
    raise ArchspecError(f"{where} must give one class per sample: a whole number, a name or a one-hot row")


def read_labels(
    items: Sequence[Any], given: Sequence[Array], places: Sequence[str], names: Sequence[str]
) -> tuple[list[Labels], tuple[str, ...], tuple[int, ...] | None]:
    """Each split's labels, the classes, and their numbers if they have any. `names` name the numbers from 0."""
    labels = [one_label_each(array, where) for array, where in zip(given, places, strict=True)]
    if len({array.dtype.kind for array in labels}) > 1:
        raise ArchspecError(f"{' and '.join(places)} must all give their classes as numbers, or all as names")
    values = numpy.unique(numpy.concatenate(labels))
    numbers = tuple(map(int, values)) if values.dtype.kind in "iu" else None
    for array, where in zip(labels, places, strict=True) if numbers else ():
        if array.min() < 0:
            raise ArchspecError(f"{where} has the label {array.min()}; class numbers start at 0")
        if names and array.max() >= len(names):
            raise ArchspecError(f"{where} has the label {array.max()}, but only {len(names)} classes are named")
    classes = [names[number] for number in numbers] if numbers and names else map(str, values)
    indexes = numpy.arange(len(values))
    splits = [
        Labels(split, numpy.searchsorted(values, array).astype(numpy.int64), values, indexes)
        for split, array in zip(items, labels, strict=True)
    ]
    return splits, tuple(map(normal, classes)), numbers


def read_values(
    items: Sequence[Any], given: Sequence[Array], places: Sequence[str], names: Sequence[str], flags: bool
) -> tuple[list[Values], tuple[str, ...]]:
    """Each split's rows, and the names of the columns."""
    splits: list[Values] = []
    for split, array, where in zip(items, given, places, strict=True):
        if array.dtype.kind not in "biuf" or (flags and not are_flags(array)):
            raise ArchspecError(f"{where} must give {'0 or 1 for each label' if flags else 'numbers'} of each sample")
        with numpy.errstate(over="ignore"):
            table = array.reshape(len(array), -1).astype(numpy.float32)
        if not (finite := numpy.isfinite(table).all(1)).all():
            raise ArchspecError(f"{where} holds NaN or infinity, first in sample {finite.argmin()}")
        width = splits[0].table.shape[1] if splits else len(names) or table.shape[1]
        if table.shape[1] != width:
            raise ArchspecError(f"{where} has {table.shape[1]} values for each sample, where {width} are expected")
        splits.append(Values(split, table, numpy.arange(width)))
    return splits, tuple(names) or tuple(map(str, range(splits[0].table.shape[1])))
