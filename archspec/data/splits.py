"""Which samples train, which validate and which are scored, so that no score counts a sample that was learnt."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy

from archspec.data.arrays import Array
from archspec.data.columns import Column
from archspec.data.dataset import Dataset, Samples
from archspec.data.listing import SPLITS, examples, refuse
from archspec.data.masks import Masks
from archspec.data.record import DataRecord, Seen
from archspec.diagnostics import ArchspecError, argument, quoted
from archspec.recipe import Recipe

_NONE = numpy.empty(0, numpy.uint64)


@dataclass(frozen=True)
class Division:
    splits: dict[str, Samples]
    record: DataRecord
    seen: Seen  # What the weights will have seen once they are trained.
    notes: tuple[str, ...]


def divide(dataset: Dataset, recipe: Recipe, earlier: DataRecord | None = None, seen: Seen | None = None) -> Division:
    """The splits as a run uses them. `earlier` is the run to resume, and `seen` is of the weights to start from."""
    _check_classes(dataset)
    by_position = earlier is not None and earlier.split_by == "position"
    seen = seen or Seen(_NONE, _NONE)
    learnt, notes = seen.trained, list[str]()
    splits = _by_position(dataset, recipe) if by_position else _by_content(dataset, recipe, seen, notes)
    if not len(splits["validation"]):
        if len(learnt):
            raise ArchspecError(f"the weights were trained on all of {dataset.source}, so none is left to validate on")
        raise ArchspecError("no class has two samples that differ, so none is left to validate on")
    splits = {split: splits[split] for split in SPLITS if split in splits}
    fingerprint = _format1_fingerprint if by_position else Samples.fingerprint
    record = DataRecord(
        source=dataset.source,
        classes=dataset.classes,
        numbers=dataset.numbers,
        features=dataset.features,
        fingerprints={split: fingerprint(samples) for split, samples in dataset.splits.items()},
        samples={split: len(samples) for split, samples in splits.items()},
        split_by="position" if by_position else "content",
        scored={split: samples.fingerprint() for split, samples in splits.items() if split != "train"},
    )
    seen = Seen(numpy.union1d(learnt, splits["train"].digests), numpy.unique(splits["validation"].digests))
    return Division(splits, record, seen, tuple(notes))


def _by_content(dataset: Dataset, recipe: Recipe, seen: Seen, notes: list[str]) -> dict[str, Samples]:
    splits = {"train": dataset.splits["train"].limited(recipe.subset)}
    used = dataset.splits["train"].digests
    for split in ("validation", "test"):
        if (samples := dataset.splits.get(split)) is None:
            continue
        others = "training" if split == "validation" else "training or validation"
        fresh = _leave_out(samples, used, f"{split} samples", f"are copies of {others} samples", notes)
        fresh = _leave_out(
            fresh, seen.trained, f"{split} samples", "trained the weights that the run starts from", notes
        )
        used = numpy.concatenate([used, samples.digests])
        if len(fresh):
            splits[split] = fresh
    if "validation" not in splits:
        held = _held_out(splits["train"], recipe.validation, seen)
        splits["train"], splits["validation"] = splits["train"].take(~held), splits["train"].take(held)
    return splits


def _leave_out(samples: Samples, digests: Array, what: str, why: str, notes: list[str]) -> Samples:
    kept = samples.without(digests)
    if len(kept) < len(samples):
        notes.append(f"left out of the score: {len(samples) - len(kept):,} of the {len(samples):,} {what}, which {why}")
    return kept


def _held_out(samples: Samples, share: float, seen: Seen) -> Array:
    """A sample's side follows from its digest, so copies share it, and neither seeds nor other samples change it.

    Only a class that would be missing from a side lends it the sample that is nearest to it.
    """
    digests, groups, free = samples.digests, samples.groups, ~samples.among(seen.trained)
    held = digests < numpy.uint64(min(share * 2**64, 2**64 - 2048))
    if (held & ~free).any():  # The starting weights had another split, whose validation samples fill the gap.
        held = free & (held | samples.among(seen.validated))
    sizes = numpy.bincount(groups)
    for group in numpy.flatnonzero((numpy.bincount(groups, held) == 0) & (sizes > 1)):
        if len(candidates := digests[free & (groups == group)]):
            held |= digests == candidates.min()
    for group in numpy.flatnonzero((numpy.bincount(groups, held) == sizes) & (sizes > 0)):
        held &= digests != digests[groups == group].max()
    return numpy.asarray(held)


def _by_position(dataset: Dataset, recipe: Recipe) -> dict[str, Samples]:
    """The split of runs of format 1."""

    def shuffle(samples: Samples) -> Array:
        return numpy.random.RandomState(0).permutation(len(samples))  # numpy promises never to change this stream.

    train = dataset.splits["train"].first(recipe.subset, shuffle(dataset.splits["train"]))
    if "validation" in dataset.splits:
        return {**dataset.splits, "train": train}
    ranks, sizes = train.ranks_in_class(shuffle(train))
    held = ranks < numpy.minimum(sizes - 1, numpy.maximum(1, numpy.round(sizes * recipe.validation)))
    return {**dataset.splits, "train": train.take(~held), "validation": train.take(held)}


def _format1_fingerprint(samples: Samples) -> str:
    column, digest = samples.inputs[0], hashlib.blake2b(samples.groups.tobytes(), digest_size=8)
    if column.is_stacked:
        for rows in numpy.array_split(samples.rows, 1 + len(samples) // 256):
            values = column.rows(rows)
            digest.update(numpy.ascontiguousarray(values, None if values.dtype == numpy.uint8 else numpy.float32).data)
    elif isinstance(column.items, list):
        paths: list[Path] = [column.items[row] for row in samples.rows]
        digest.update(numpy.array([path.stat().st_size for path in paths], numpy.int64).tobytes())
        for path in paths[:: max(1, len(paths) // 32)]:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def recall(dataset: Dataset, record: DataRecord, recipe: Recipe) -> Seen | None:
    """What a run of format 1 saw, which it did not store. It is known while its samples have only been added to."""
    dataset, held_out = dataset.as_read or dataset, "validation" not in record.fingerprints
    if (train := dataset.splits.get("train")) is None:
        return None
    count = record.samples.get("train", 0) + held_out * record.samples.get("validation", 0)
    candidates = (train, _oldest(train, count)) if 0 < count < len(train) else (train,)
    if not (
        train := next((each for each in candidates if _format1_fingerprint(each) == record.fingerprints["train"]), None)
    ):
        return None
    if held_out:
        splits = _by_position(dataclasses.replace(dataset, splits={"train": train}), recipe)
        return Seen(splits["train"].digests, splits["validation"].digests)
    given = dataset.splits.get("validation")
    same = given is not None and _format1_fingerprint(given) == record.fingerprints["validation"]
    return Seen(train.digests, given.digests if given and same else _NONE)


def _oldest(samples: Samples, count: int) -> Samples:
    """The files that were there first, or the first rows of an array."""
    items = samples.inputs[0].items
    ages = [items[row].stat().st_mtime_ns for row in samples.rows] if isinstance(items, list) else samples.rows
    return samples.take(numpy.sort(numpy.argsort(ages, kind="stable")[:count]))


def _check_classes(dataset: Dataset) -> None:
    if "train" not in dataset.splits:
        raise ArchspecError(f"{dataset.source} has no training split, only {' and '.join(dataset.splits)}")
    train = dataset.splits["train"]
    if isinstance(train.target, Column) or dataset.task == "regression":
        return
    problems = []
    untrained = train.counts() == 0
    for split, samples in dataset.splits.items():
        for index in numpy.flatnonzero(untrained & (samples.counts() > 0)):
            problem = f"{dataset.source}: the class {quoted(dataset.classes[index])} is in the {split} split"
            if isinstance(masks := samples.target, Masks) and isinstance(masks.items, list):
                rows = numpy.flatnonzero(masks.tally[:, masks.indexes == index].any(1))
                problem += f" ({examples([masks.items[row] for row in rows])})"
            problems.append(f"{problem}, but has no training samples")
    refuse(problems, "classes are unknown")
    if len(dataset.classes) < 2 and dataset.task != "multilabel":
        hint = "; for images, name the folder that holds the classes' folders" * (dataset.task == "classification")
        found = f"only the class {quoted(dataset.classes[0])}" if dataset.classes else "no class"
        raise ArchspecError(f"{dataset.source} has {found}{hint}")


def default_split(dataset: Dataset) -> str:
    """The split that a network is least likely to have learnt from."""
    return next(split for split in reversed(SPLITS) if split in dataset.splits)


def choose_samples(
    dataset: Dataset,
    split: str | None = None,
    record: DataRecord | None = None,
    seen: Seen | None = None,
    recipe: Recipe | None = None,
) -> tuple[str, Samples, list[str]]:
    """The name of what to score, its samples, and notes. What was learnt is left out, unless `split` is train."""
    notes: list[str] = []
    if record and any(dataset.features) and any(record.features) and record.features != dataset.features:
        raise ArchspecError(f"{dataset.source} must have the run's columns, in order: {examples(record.features, 20)}")
    if seen is None and record and recipe and (seen := recall(dataset, record, recipe)) is None:
        if split is None and default_split(dataset) == "train" and Path(dataset.source) == Path(record.source):
            raise ArchspecError(
                f"{dataset.source} has changed, but still holds samples that the run was trained on; "
                f"name other data, or pass {argument('split', 'train')}"
            )
        notes.append("the run is too old to know its training samples, so any of them in this data are scored too")
    seen = seen or Seen(_NONE, _NONE)
    splits = _as_used(dataset, seen)
    if split is not None and split not in splits:
        raise ArchspecError(f"{dataset.source} has no {split} split, only {' and '.join(splits)}")
    if split == "train":
        return split, splits[split], []
    # Data without splits is scored whole, unless all that it has beside the training samples is the validation split.
    whole = "train" in dataset.splits and "validation" not in dataset.splits
    if not split and whole and not (record and _is_own(dataset, record)):
        known = dataset.splits["train"].among(numpy.union1d(seen.trained, seen.validated)).all()
        splits = splits if known else dict(dataset.splits)
    for name in [split] if split else [name for name in reversed(SPLITS) if name in splits]:
        samples = _leave_out(splits[name], seen.trained, "samples", "the weights were trained on", notes)
        if name == "test":
            samples = _leave_out(samples, seen.validated, "samples", "chose the best epoch", notes)
        if not len(samples):
            continue
        chose = int(samples.among(seen.validated).sum())
        if chose == len(samples) and not split:
            notes.append("the data has no test split: these are the validation samples, which chose the best epoch")
        elif 0 < chose < len(samples):
            notes.append(
                f"{chose:,} of the {len(samples):,} samples are validation samples, which chose the best epoch"
            )
        return name if name != "train" else "all" if len(samples) == len(splits[name]) else "unseen", samples, notes
    raise ArchspecError(
        f"{dataset.source} holds only the samples that the run was trained on{f' in its {split} split' * bool(split)}; "
        f"name other data, or pass {argument('split', 'train')}"
    )


def _is_own(dataset: Dataset, record: DataRecord) -> bool:
    fingerprint = _format1_fingerprint if record.split_by == "position" else Samples.fingerprint
    return fingerprint((dataset.as_read or dataset).splits["train"]) == record.fingerprints["train"]


def _as_used(dataset: Dataset, seen: Seen) -> dict[str, Samples]:
    """The splits, with the samples that a run held out of the training split as its validation split."""
    train, given = dataset.splits.get("train"), dataset.splits.get("validation")
    if train is None or (given and len(given.without(train.digests))):
        return dict(dataset.splits)
    held = train.among(seen.validated)
    return {**dataset.splits, **({"train": train.take(~held), "validation": train.take(held)} if held.any() else {})}
