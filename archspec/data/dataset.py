"""Samples with their targets, whatever they were read from."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy

from archspec.data.arrays import Array
from archspec.data.columns import Column
from archspec.data.labels import Labels, Values
from archspec.data.listing import refuse
from archspec.data.masks import IGNORED, Masks
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.recipe import TaskName

__all__ = ["IGNORED", "Dataset", "Samples", "Target"]

Target = Labels | Values | Masks | Column


@dataclass(frozen=True, eq=False)
class Samples:
    """Some `rows` of one split as it was read."""

    inputs: tuple[Column, ...]
    target: Target
    rows: Array
    classes: int

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: Array) -> "Samples":
        return dataclasses.replace(self, rows=self.rows[chosen])

    @property
    def digests(self) -> Array:
        """64 bits for the content of each sample's inputs, whatever its name, place or target."""
        digests = self.inputs[0].digests[self.rows]
        for column in self.inputs[1:]:
            digests = digests * numpy.uint64(0x9E3779B97F4A7C15) + column.digests[self.rows]
        return digests

    @property
    def groups(self) -> Array:
        """Each sample's class, if it has one, for keeping the classes in their proportions."""
        return self.target.table[self.rows] if isinstance(self.target, Labels) else numpy.zeros_like(self.rows)

    def among(self, digests: Array) -> Array:
        return numpy.isin(self.digests, digests)

    def without(self, digests: Array) -> "Samples":
        return self.take(~self.among(digests))

    def counts(self) -> Array:
        """For each class, its samples or its pixels."""
        assert not isinstance(self.target, Column)
        return self.target.counts(self.rows, self.classes)

    def fingerprint(self) -> str:
        """Of all inputs and targets, in their order. It stays the same when the data is moved."""
        targets = self.target.table if isinstance(self.target, Labels | Values) else self.target.digests
        return hashlib.sha256(self.digests.tobytes() + targets[self.rows].tobytes()).hexdigest()[:16]

    def limited(self, count: int | None) -> "Samples":
        """At most `count` samples, chosen by their content, with the classes in their proportions."""
        # The low bits, since the high ones decide what is held out.
        return self.first(count, self.digests & numpy.uint64(2**32 - 1))

    def first(self, count: int | None, keys: Array) -> "Samples":
        if not count or count >= len(self):
            return self
        ranks, sizes = self.ranks_in_class(keys)
        return self.take(numpy.sort(numpy.argsort(ranks / sizes, kind="stable")[:count]))

    def ranks_in_class(self, keys: Array) -> tuple[Array, Array]:
        """Each sample's place in its class by its key, and the size of that class."""
        groups = self.groups
        order, sizes = numpy.lexsort((keys, groups)), numpy.bincount(groups)
        ranks = numpy.empty(len(self), numpy.int64)
        ranks[order] = numpy.arange(len(self)) - (sizes.cumsum() - sizes)[groups[order]]
        return ranks, sizes[groups]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The splits are among train, validation and test. Data that is not divided is all under train."""

    source: str
    task: TaskName
    classes: tuple[str, ...]  # The names of the classes, the labels, or the columns of numbers.
    splits: Mapping[str, Samples]
    numbers: tuple[int, ...] | None = None  # Each class's label in the files, where labels are numbers.
    notes: tuple[str, ...] = ()
    as_read: "Dataset | None" = None  # Before `with_classes`.
    features: tuple[str, ...] = ()  # The names of a table's columns that make a vector input.
    tagged: bool = False  # Whether labels are listed by name, so that no sample has one that is never named.

    def with_classes(self, classes: Sequence[str], numbers: Sequence[int] | None = None) -> "Dataset":
        """With a model's class indexes, since other data may have fewer classes or another order."""
        if self.task == "restoration" or tuple(classes) == self.classes:
            return self
        own, known, notes = self._names_to_match(classes, numbers)
        problems = [
            f"{self.source} has {quoted(name)}, which the model lacks; {suggest(name, known, 'ones that it has')}"
            for name in own
            if name not in known
        ]
        refuse(problems, "classes are unknown")
        if self.task in ("regression", "multilabel") and not self.tagged and len(own) < len(known):
            raise ArchspecError(f"{self.source} lacks {quoted(next(name for name in known if name not in own))}")
        indexes = numpy.array([known.index(name) for name in own], numpy.int64)
        splits = {
            split: Samples(each.inputs, each.target.relabelled(indexes, len(known)), each.rows, len(known))
            for split, each in self.splits.items()
            if not isinstance(each.target, Column)
        }
        numbered = None if numbers is None else tuple(numbers)
        return dataclasses.replace(
            self, classes=tuple(classes), splits=splits, numbers=numbered, notes=(*self.notes, *notes), as_read=self
        )

    def _names_to_match(
        self, classes: Sequence[str], numbers: Sequence[int] | None
    ) -> tuple[list[str], list[str], list[str]]:
        own, known = list(self.classes), list(classes)
        if set(own) <= set(known):
            return own, known, []
        unnamed = all(map(str.isdecimal, own)), all(map(str.isdecimal, known))
        if self.task in ("regression", "multilabel") and len(own) == len(known):
            if any(unnamed) or (len(own) == 1 and self.task == "regression"):
                return known, known, []
        # Where one side has names and the other only numbers, the numbers decide.
        elif numbers and unnamed[0]:
            return own, list(map(str, numbers)), ["the data does not name its classes, so they are matched by number"]
        elif self.numbers and unnamed[1]:
            note = "the model does not name its classes, so they are matched by number"
            return list(map(str, self.numbers)), known, [note]
        return own, known, []
