"""Short rows that are equal by chance, such as those of three features with a few values each, are not copies.

Each such row is known by its values, its target, its split, and how many equal ones come before it. A row alone then
says nothing, so weights know their training rows only in data that still holds all of them.
"""

import math
from dataclasses import replace

import numpy

from archspec.data.arrays import Array, digest
from archspec.data.dataset import Dataset, Split, combined
from archspec.data.names import SPLITS
from archspec.data.record import Seen

_SHORT_ROW = 64  # In values.
_RARE = 1e-4  # The chance, below which an equal row among all training rows is taken for a copy.


def repeat_by_chance(split: Split) -> bool:
    """Whether two different samples could well be equal, going by how often each column's values are."""
    inputs, count = split.inputs, len(split)
    are_vectors = all(len(own.shape) == 1 and own.source.stacked is not None for own in inputs)
    if not are_vectors or count < 2 or sum(own.shape[0] for own in inputs) > _SHORT_ROW:
        return False
    table = numpy.hstack([own.rows(split.rows) for own in inputs]).astype(numpy.float32)  # As digests see them.
    distinct = numpy.unique(table, axis=0)  # Real copies must not make a column's values look common.
    if table.shape[1] == 1 or len(distinct) == 1:
        return len(distinct) <= count / 2
    chances = []
    for column in distinct.T:
        _, counts = numpy.unique(column, return_counts=True)
        chances.append((counts * (counts - 1.0)).sum() / (len(column) * (len(column) - 1)))
    return bool(count * math.prod(chances) > _RARE)


def by_occurrence(dataset: Dataset) -> Dataset:
    """Give every row a digest of its own."""
    as_read = dataset.as_read or dataset  # Its classes have the indexes that they had in training.
    splits = {
        name: replace(split, identities=_identities(as_read.splits[name], SPLITS.index(name)))
        for name, split in dataset.splits.items()
    }
    return replace(dataset, splits=splits)


def _identities(split: Split, place: int) -> Array:
    targets = [digest(numpy.atleast_1d(values)) for values in split.target.fingerprint_values(split.rows)]
    contents = combined(split.contents, numpy.array(targets, numpy.uint64))
    order = numpy.argsort(contents, kind="stable")
    occurrences = numpy.empty(len(split), numpy.uint64)
    occurrences[order] = numpy.arange(len(split)) - numpy.searchsorted(contents[order], contents[order])
    keys = numpy.column_stack([contents, occurrences, numpy.full(len(split), place, numpy.uint64)])
    return numpy.array([digest(key) for key in keys], numpy.uint64)


def holds_training_rows(dataset: Dataset, seen: Seen) -> bool:
    train = dataset.splits.get("train")
    return train is not None and bool(numpy.isin(seen.trained, train.digests).all())
