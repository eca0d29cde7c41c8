"""Samples with their targets, whatever they were read from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy

from archspec.data.arrays import Array
from archspec.data.catalogue import Catalogue
from archspec.data.problems import refuse
from archspec.data.record import MaskFormat, TableFormat
from archspec.data.targets.base import Targets
from archspec.data.targets.images import Images
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.recipe import TaskName

_ODD_MULTIPLIER = numpy.uint64(0x9E3779B97F4A7C15)


def combined(first: Array, second: Array) -> Array:
    """Make one digest of two."""
    return first * _ODD_MULTIPLIER + second


@dataclass(frozen=True, eq=False)
class Split:
    """Some `rows` of the samples that were read together."""

    inputs: tuple[Catalogue, ...]
    target: Targets
    rows: Array
    classes: int
    identities: Array | None = None  # A digest for each row as read, where equal samples are not copies.

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: Array) -> "Split":
        return replace(self, rows=self.rows[chosen])

    @property
    def contents(self) -> Array:
        """64 bits for the values of each sample's inputs, whatever its name, place or target."""
        digests = self.inputs[0].digests[self.rows]
        for catalogue in self.inputs[1:]:
            digests = combined(digests, catalogue.digests[self.rows])
        return digests

    @property
    def digests(self) -> Array:
        """What each sample is known by. Copies share theirs."""
        return self.contents if self.identities is None else self.identities[self.rows]

    @property
    def groups(self) -> Array:
        return self.target.groups(self.rows)

    @property
    def holds_floats(self) -> bool:
        """Whether all inputs come as floats that are taken as they are."""
        return all(each.encoding in ("fractions", "values") for each in self.inputs)

    def among(self, digests: Array) -> Array:
        return numpy.isin(self.digests, digests)

    def without(self, digests: Array) -> "Split":
        return self.take(~self.among(digests))

    def counts(self) -> Array:
        """Count each class's samples, pixels or objects."""
        return self.target.counts(self.rows, self.classes)

    def fingerprint(self) -> str:
        """Hash all inputs and targets, in their order. It stays the same when the data is moved."""
        targets = self.target.fingerprint_values(self.rows)
        return hashlib.sha256(self.contents.tobytes() + targets.tobytes()).hexdigest()[:16]

    def limited(self, count: int | None) -> "Split":
        """Keep at most `count` samples, chosen by their content, with the classes in their proportions."""
        low_bits = self.digests & numpy.uint64(2**32 - 1)  # The high ones decide what is held out.
        return self.first(count, low_bits)

    def first(self, count: int | None, keys: Array) -> "Split":
        """Keep the `count` samples whose keys are the least in their class."""
        if not count or count >= len(self):
            return self
        ranks, sizes = self.ranks_in_class(keys)
        return self.take(numpy.sort(numpy.argsort(ranks / sizes, kind="stable")[:count]))

    def ranks_in_class(self, keys: Array) -> tuple[Array, Array]:
        """Give each sample's place in its class by its key, and the size of that class."""
        groups = self.groups
        order, sizes = numpy.lexsort((keys, groups)), numpy.bincount(groups)
        starts = sizes.cumsum() - sizes
        ranks = numpy.empty(len(self), numpy.int64)
        ranks[order] = numpy.arange(len(self)) - starts[groups[order]]
        return ranks, sizes[groups]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The splits are among train, validation and test. Data that is not divided is all under train."""

    source: str
    task: TaskName
    reason: str  # Why it is that task.
    classes: tuple[str, ...]  # The names of the classes, the labels, or the columns of numbers.
    splits: Mapping[str, Split]
    numbers: tuple[int, ...] | None = None  # Each class's label in the files, where labels are numbers.
    notes: tuple[str, ...] = ()
    table: TableFormat | None = None
    masks: MaskFormat | None = None
    lists_labels: bool = False  # Whether labels are listed by name, so that no sample has one that is never named.
    as_read: "Dataset | None" = None  # Before `with_classes`.

    @property
    def channels(self) -> int:
        """The classes, or the channels of the target images: what the param `classes` is set to."""
        target = next(iter(self.splits.values())).target
        return target.catalogue.shape[0] if isinstance(target, Images) else len(self.classes)

    @property
    def features(self) -> tuple[str, ...]:
        """The titles of a table's columns that make vector inputs. Columns without a header have empty ones."""
        if self.table is None:
            return ()
        inputs = zip(self.table.inputs, next(iter(self.splits.values())).inputs, strict=True)
        titles = [column.title.lower() for columns, own in inputs if len(own.shape) == 1 for column in columns]
        return tuple(titles) if self.table.has_header else ("",) * len(titles)

    def with_classes(self, classes: Sequence[str], numbers: Sequence[int] | None = None) -> "Dataset":
        """Give the data a model's class indexes, since it may have fewer classes or another order."""
        if not self.classes or tuple(classes) == self.classes:
            return self
        own, known, notes = self._names_to_match(classes, numbers)
        problems = [
            f"{self.source} has {quoted(name)}, which the model lacks; {suggest(name, known, 'ones that it has')}"
            for name in own
            if name not in known
        ]
        refuse(problems, "classes are unknown")
        lacking = [name for name in known if name not in own]
        if lacking and self._has_columns and not self.lists_labels:
            raise ArchspecError(f"{self.source} lacks {quoted(lacking[0])}")
        indexes = numpy.array([known.index(name) for name in own], numpy.int64)
        splits = {
            name: replace(split, target=split.target.relabelled(indexes, len(known)), classes=len(known))
            for name, split in self.splits.items()
        }
        numbered = None if numbers is None else tuple(numbers)
        return replace(
            self, classes=tuple(classes), splits=splits, numbers=numbered, notes=(*self.notes, *notes), as_read=self
        )

    @property
    def _has_columns(self) -> bool:
        return self.task in ("regression", "multilabel")

    def _names_to_match(
        self, classes: Sequence[str], numbers: Sequence[int] | None
    ) -> tuple[list[str], list[str], list[str]]:
        """Give the data's and the model's names, and notes. Where one side has only numbers, the numbers decide."""
        own, known = list(self.classes), list(classes)
        if set(own) <= set(known):
            return own, known, []
        data_is_unnamed, model_is_unnamed = all(map(str.isdecimal, own)), all(map(str.isdecimal, known))
        if self._has_columns and len(own) == len(known):
            is_lone_number = len(own) == 1 and self.task == "regression"
            by_position = data_is_unnamed or model_is_unnamed or is_lone_number
            return (known if by_position else own), known, []
        if numbers and data_is_unnamed:
            return own, list(map(str, numbers)), ["the data does not name its classes, so they are matched by number"]
        if self.numbers and model_is_unnamed:
            note = "the model does not name its classes, so they are matched by number"
            return list(map(str, self.numbers)), known, [note]
        return own, known, []
