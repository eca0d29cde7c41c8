"""Labelled samples, whatever they were read from."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray

from archspec.diagnostics import ArchspecError

Array = NDArray[Any]

# The words by which folders, files and arrays name a split.
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}


@dataclass(frozen=True, eq=False)
class Samples:
    """`items` holds paths of image files, or else the samples: channels first, as uint8 pixels or float32."""

    items: Array
    labels: Array  # Indexes into the data set's classes.

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def are_files(self) -> bool:
        return bool(self.items.dtype == object)

    def take(self, indexes: Array) -> "Samples":
        return Samples(self.items[indexes], self.labels[indexes])

    def fingerprint(self) -> str:
        """A digest that stays the same when the data set is moved. Of files it reads a few, and the sizes of all."""
        digest = hashlib.blake2b(self.labels.tobytes(), digest_size=8)
        if self.are_files:
            digest.update(numpy.array([path.stat().st_size for path in self.items], numpy.int64).tobytes())
            for path in self.items[:: max(1, len(self) // 32)]:
                digest.update(path.read_bytes())
        else:
            digest.update(numpy.ascontiguousarray(self.items).data)
        return digest.hexdigest()

    def hold_out(self, share: float) -> tuple["Samples", "Samples"]:
        """What is kept, and a share of each class. The user's seed plays no part, so all runs get the same split."""
        ranks, sizes = self._ranks_in_class()
        held = ranks < numpy.minimum(sizes - 1, numpy.maximum(1, numpy.round(sizes * share)))
        return self.take(numpy.flatnonzero(~held)), self.take(numpy.flatnonzero(held))

    def limited(self, count: int | None) -> "Samples":
        """At most `count` samples, always the same ones, with the classes in their proportions."""
        if not count or count >= len(self):
            return self
        ranks, sizes = self._ranks_in_class()
        return self.take(numpy.sort(numpy.argsort(ranks / sizes, kind="stable")[:count]))

    def _ranks_in_class(self) -> tuple[Array, Array]:
        """Each sample's place in a fixed shuffle of its class, and the size of that class."""
        # The legacy generator is the one whose stream numpy promises never to change.
        shuffle = numpy.random.RandomState(0).permutation(len(self))
        order = numpy.lexsort((shuffle, self.labels))
        sizes = numpy.bincount(self.labels)
        ranks = numpy.empty(len(self), numpy.int64)
        ranks[order] = numpy.arange(len(self)) - (sizes.cumsum() - sizes)[self.labels[order]]
        return ranks, sizes[self.labels]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The splits are among train, validation and test. Data that is not divided is all under train."""

    source: str
    classes: tuple[str, ...]
    splits: Mapping[str, Samples]
    numbers: tuple[int, ...] | None = None  # Each class's label in the files, where labels are numbers.
    notes: tuple[str, ...] = ()


def gather(source: str, splits: Mapping[str, tuple[Array, Array]], names: Sequence[str] = ()) -> Dataset:
    """A data set from each split's items and labels. Labels are text or numbers; `names` names the numbers from 0."""
    for split, (items, labels) in splits.items():
        if len(items) != len(labels):
            raise ArchspecError(f"{source}: the {split} split has {len(items):,} samples but {len(labels):,} labels")
        if not len(items):
            raise ArchspecError(f"{source}: the {split} split is empty")
    values = numpy.unique(numpy.concatenate([labels for _, labels in splits.values()]))
    numbers = tuple(map(int, values)) if values.dtype.kind in "iu" else None
    if numbers and numbers[0] < 0:
        raise ArchspecError(f"{source} has the label {numbers[0]}; class numbers start at 0")
    if numbers and names and numbers[-1] >= len(names):
        raise ArchspecError(f"{source} has the label {numbers[-1]}, but names only {len(names)} classes")
    classes = tuple(names[number] for number in numbers) if numbers and names else tuple(map(str, values))
    indexed = {
        split: Samples(items, numpy.searchsorted(values, labels).astype(numpy.int64))
        for split, (items, labels) in splits.items()
    }
    return Dataset(source, classes, indexed, numbers)
