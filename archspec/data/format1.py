"""All that is particular to runs of format 1. Later formats need no code, as they only add fields with defaults.

Those runs were classifiers with a logit for each class, and trained in float32 on a CPU. They held out validation
samples by their position, and stored no list of their samples. `DataRecord.is_format1` tells one. Importing this needs
no torch.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy

from archspec.data.record import DataRecord, Seen
from archspec.recipe import Recipe

if TYPE_CHECKING:
    from archspec.data.arrays import Array
    from archspec.data.dataset import Dataset, Split


def upgraded_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the task and the precision, where a checkpoint lacks them."""
    learner = {"half": False, **stored["learner"]}
    return {"task": {"name": "classification"}, **stored, "learner": learner}


def scored_samples(record: DataRecord, recipe: Recipe, split: str) -> Hashable:
    """Give what decided the samples of a split, in the place of their fingerprint."""
    return record.fingerprints.get(split) or (record.fingerprints["train"], recipe.validation, recipe.subset)


def split_by_position(dataset: Dataset, recipe: Recipe) -> dict[str, Split]:
    train = dataset.splits["train"]
    train = train.first(recipe.subset, _shuffle(train))
    if "validation" in dataset.splits:
        return {**dataset.splits, "train": train}
    ranks, sizes = train.ranks_in_class(_shuffle(train))
    wanted = numpy.maximum(1, numpy.round(sizes * recipe.validation))
    held = ranks < numpy.minimum(sizes - 1, wanted)
    return {**dataset.splits, "train": train.take(~held), "validation": train.take(held)}


def _shuffle(split: Split) -> Array:
    return numpy.random.RandomState(0).permutation(len(split))  # numpy promises never to change this stream.


def fingerprint(split: Split) -> str:
    own, digest = split.inputs[0], hashlib.blake2b(split.groups.tobytes(), digest_size=8)
    if own.source.stacked is not None:
        dtype = numpy.uint8 if own.encoding == "8-bit" else numpy.float32
        for rows in numpy.array_split(split.rows, 1 + len(split) // 256):
            digest.update(numpy.ascontiguousarray(own.rows(rows), dtype).data)
    elif own.source.holds_files:
        paths = [own.source[row] for row in split.rows]
        digest.update(numpy.array([path.stat().st_size for path in paths], numpy.int64).tobytes())
        for path in paths[:: max(1, len(paths) // 32)]:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def recall(dataset: Dataset, record: DataRecord, recipe: Recipe) -> Seen | None:
    """Work out what the run saw. That can be done for as long as its samples have only been added to."""
    dataset = dataset.as_read or dataset
    train = _training_split_then(dataset, record)
    if train is None:
        return None
    if "validation" not in record.fingerprints:
        splits = split_by_position(replace(dataset, splits={"train": train}), recipe)
        return Seen(splits["train"].digests, splits["validation"].digests)
    given = dataset.splits.get("validation")
    if given is not None and fingerprint(given) == record.fingerprints["validation"]:
        return Seen(train.digests, given.digests)
    return Seen(train.digests, numpy.empty(0, numpy.uint64))


def _training_split_then(dataset: Dataset, record: DataRecord) -> Split | None:
    train = dataset.splits.get("train")
    if train is None:
        return None
    count = record.samples.get("train", 0)
    if "validation" not in record.fingerprints:
        count += record.samples.get("validation", 0)
    candidates = [train, _oldest(train, count)] if 0 < count < len(train) else [train]
    return next((each for each in candidates if fingerprint(each) == record.fingerprints["train"]), None)


def _oldest(split: Split, count: int) -> Split:
    """Keep the files that were there first, or the first rows of an array."""
    source = split.inputs[0].source
    ages = [source[row].stat().st_mtime_ns for row in split.rows] if source.holds_files else split.rows
    return split.take(numpy.sort(numpy.argsort(ages, kind="stable")[:count]))
