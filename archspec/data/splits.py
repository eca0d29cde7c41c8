"""Which samples train, which validate and which are scored, so that no score counts a sample that was learnt."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy

from archspec.data import format1, occurrences
from archspec.data.arrays import Array
from archspec.data.dataset import Dataset, Split
from archspec.data.names import SPLITS
from archspec.data.problems import examples, refuse
from archspec.data.record import DataRecord, Seen
from archspec.diagnostics import ArchspecError, argument, quoted
from archspec.recipe import Recipe

_Treatment = Callable[[Split, Array, str, str, list[str]], Split]  # What is done about copies: `_leave_out` or `_keep`.

_NOTHING_SEEN = Seen(numpy.empty(0, numpy.uint64), numpy.empty(0, numpy.uint64))
_LARGEST_THRESHOLD = 2**64 - 2048  # The greatest float below 2**64.


@dataclass(frozen=True)
class Division:
    splits: dict[str, Split]
    record: DataRecord
    seen: Seen  # What the weights will have seen once they are trained.
    notes: tuple[str, ...]


def divide(dataset: Dataset, recipe: Recipe, earlier: DataRecord | None = None, seen: Seen | None = None) -> Division:
    """Give the splits as a run uses them. `earlier` is the run to resume, and `seen` is of its first weights."""
    _check_classes(dataset)
    split_by = earlier.split_by if earlier else _choose_identity(dataset, seen)
    seen, notes = seen or _NOTHING_SEEN, list[str]()
    if split_by == "occurrence":
        dataset = occurrences.by_occurrence(dataset)
        if not occurrences.holds_training_rows(dataset, seen):
            seen = _NOTHING_SEEN
    if split_by == "position":
        splits = format1.split_by_position(dataset, recipe)
    else:
        splits = _split_by_content(dataset, recipe, seen, notes)
    validation = splits.get("validation")
    if validation is not None and not len(validation):
        if len(seen.trained):
            raise ArchspecError(f"the weights were trained on all of {dataset.source}, so none is left to validate on")
        raise ArchspecError("no class has two samples that differ, so none is left to validate on")

    splits = {name: splits[name] for name in SPLITS if name in splits}
    record = DataRecord(
        source=dataset.source,
        classes=dataset.classes,
        numbers=dataset.numbers,
        features=dataset.features,
        fingerprints={name: _fingerprint(split, split_by) for name, split in dataset.splits.items()},
        samples={name: len(split) for name, split in splits.items()},
        split_by=split_by,
        scored={name: split.fingerprint() for name, split in splits.items() if name != "train"},
    )
    trained = numpy.union1d(seen.trained, splits["train"].digests)
    validated = _NOTHING_SEEN.validated if validation is None else numpy.unique(validation.digests)
    return Division(splits, record, Seen(trained, validated, split_by == "occurrence"), tuple(notes))


def _fingerprint(split: Split, split_by: str) -> str:
    return format1.fingerprint(split) if split_by == "position" else split.fingerprint()


def _choose_identity(dataset: Dataset, seen: Seen | None) -> Literal["content", "occurrence"]:
    """Starting weights that know some of these samples decide how samples are told apart."""
    train = dataset.splits["train"]
    if seen and not seen.by_occurrence and train.among(seen.trained).any():
        return "content"
    if seen and seen.by_occurrence and occurrences.holds_training_rows(occurrences.by_occurrence(dataset), seen):
        return "occurrence"
    return "occurrence" if occurrences.repeat_by_chance(train) else "content"


def _split_by_content(dataset: Dataset, recipe: Recipe, seen: Seen, notes: list[str]) -> dict[str, Split]:
    splits = {"train": dataset.splits["train"].limited(recipe.subset)}
    used = dataset.splits["train"].digests
    for name, others in (("validation", "training"), ("test", "training or validation")):
        if (split := dataset.splits.get(name)) is None:
            continue
        what, why = f"{name} samples", f"are copies of {others} samples"
        if recipe.copies == "keep":
            fresh = _keep(split, numpy.concatenate([used, seen.trained]), what, why, notes)
        else:
            fresh = _leave_out(split, used, what, why, notes)
            fresh = _leave_out(fresh, seen.trained, what, "trained the weights that the run starts from", notes)
        used = numpy.concatenate([used, split.digests])
        if len(fresh):
            splits[name] = fresh
    if "validation" not in splits and recipe.validation:
        held = _held_out(splits["train"], recipe.validation, seen)
        splits["train"], splits["validation"] = splits["train"].take(~held), splits["train"].take(held)
    return splits


def _leave_out(split: Split, digests: Array, what: str, why: str, notes: list[str]) -> Split:
    kept = split.without(digests)
    if len(kept) < len(split):
        notes.append(f"left out of the score: {len(split) - len(kept):,} of the {len(split):,} {what}, which {why}")
    return kept


def _keep(split: Split, digests: Array, what: str, why: str, notes: list[str]) -> Split:
    if count := int(split.among(digests).sum()):
        notes.append(f"kept in the score (`copies: keep`): {count:,} of the {len(split):,} {what}, which {why}")
    return split


def _held_out(split: Split, share: float, seen: Seen) -> Array:
    """Mark the validation samples. A sample's side follows from its digest, so neither seeds nor others change it.

    A class that would be missing from one side gives it the sample whose digest is nearest to that side.
    """
    digests, groups, untrained = split.digests, split.groups, ~split.among(seen.trained)
    held = digests < numpy.uint64(min(share * 2**64, _LARGEST_THRESHOLD))
    if (held & ~untrained).any():  # The starting weights had another split, whose validation samples fill the gap.
        held = untrained & (held | split.among(seen.validated))
    sizes = numpy.bincount(groups)
    none_held = (numpy.bincount(groups, held) == 0) & (sizes > 1)
    for group in numpy.flatnonzero(none_held):
        candidates = digests[untrained & (groups == group)]
        if len(candidates):
            held |= digests == candidates.min()
    all_held = (numpy.bincount(groups, held) == sizes) & (sizes > 0)
    for group in numpy.flatnonzero(all_held):
        held &= digests != digests[groups == group].max()
    return numpy.asarray(held)


def _check_classes(dataset: Dataset) -> None:
    if "train" not in dataset.splits:
        raise ArchspecError(f"{dataset.source} has no training split, only {' and '.join(dataset.splits)}")
    if dataset.task in ("regression", "restoration"):
        return
    problems = []
    untrained = dataset.splits["train"].counts() == 0
    for name, split in dataset.splits.items():
        for index in numpy.flatnonzero(untrained & (split.counts() > 0)):
            files = split.target.files_with(int(index))
            where = f"the {name} split ({examples(files)})" if files else f"the {name} split"
            label = quoted(dataset.classes[index])
            problems.append(f"{dataset.source}: the class {label} is in {where}, but has no training samples")
    refuse(problems, "classes are unknown")
    if len(dataset.classes) < 2 and dataset.task in ("classification", "segmentation"):
        found = f"only the class {quoted(dataset.classes[0])}" if dataset.classes else "no class"
        if dataset.task == "classification":
            found += "; for images, name the folder that holds the classes' folders"
        elif dataset.masks and dataset.masks.ignored:
            found += " beside its ignored pixels; to make those a class, set the recipe's `ignore` to none"
        raise ArchspecError(f"{dataset.source} has {found}")


def default_split(dataset: Dataset) -> str:
    """Name the split that a network is least likely to have learnt from."""
    return next(name for name in reversed(SPLITS) if name in dataset.splits)


def choose_samples(
    dataset: Dataset,
    split: str | None = None,
    record: DataRecord | None = None,
    seen: Seen | None = None,
    recipe: Recipe | None = None,
) -> tuple[str, Split, list[str]]:
    """Give the name of what to score, its samples, and notes. What was learnt is left out, unless `split` is train."""
    notes: list[str] = []
    if record:
        _check_columns(dataset, record)
    if seen is None and record and recipe:
        seen = _recall(dataset, split, record, recipe, notes)
    seen = seen or _NOTHING_SEEN
    if seen.by_occurrence:
        dataset, seen = _by_occurrence(dataset, seen, notes)
    candidates = _candidates(dataset, split, record, seen)
    if split == "train":
        return split, candidates[split], []

    may_keep_copies = set(dataset.splits) - {"train"} if recipe and recipe.copies == "keep" else set()
    for name, whole in candidates.items():
        samples = _unlearnt(whole, name, seen, _keep if name in may_keep_copies else _leave_out, notes)
        if len(samples):
            notes += _notes_on_validation(samples, seen, is_asked_for=split is not None)
            return _title(name, samples, whole), samples, notes
    where = f" in its {split} split" if split else ""
    raise ArchspecError(
        f"{dataset.source} holds only the samples that the run was trained on{where}; "
        f"name other data, or pass {argument('split', 'train')}"
    )


def _check_columns(dataset: Dataset, record: DataRecord) -> None:
    """Weights of version 0.2 do not store a table's columns, so they cannot be found by title. Their run does."""
    if any(dataset.features) and any(record.features) and record.features != dataset.features:
        raise ArchspecError(f"{dataset.source} must have the run's columns, in order: {examples(record.features, 20)}")


def _candidates(dataset: Dataset, split: str | None, record: DataRecord | None, seen: Seen) -> dict[str, Split]:
    """Give the split that is asked for, or else all, from the one that is least likely to have been learnt."""
    splits = _as_used(dataset, seen)
    if split is None:
        if _is_scored_whole(dataset, record, seen):
            splits = dict(dataset.splits)
        return {name: splits[name] for name in reversed(SPLITS) if name in splits}
    if split not in splits:
        raise ArchspecError(f"{dataset.source} has no {split} split, only {' and '.join(splits)}")
    return {split: splits[split]}


def _recall(dataset: Dataset, split: str | None, record: DataRecord, recipe: Recipe, notes: list[str]) -> Seen | None:
    if seen := format1.recall(dataset, record, recipe):
        return seen
    if split is None and default_split(dataset) == "train" and Path(dataset.source) == Path(record.source):
        raise ArchspecError(
            f"{dataset.source} has changed, but still holds samples that the run was trained on; "
            f"name other data, or pass {argument('split', 'train')}"
        )
    notes.append("the run is too old to know its training samples, so any of them in this data are scored too")
    return None


def _by_occurrence(dataset: Dataset, seen: Seen, notes: list[str]) -> tuple[Dataset, Seen]:
    dataset = occurrences.by_occurrence(dataset)
    if list(dataset.splits) != ["train"] or occurrences.holds_training_rows(dataset, seen):
        return dataset, seen
    notes.append("rows as short as these are equal by chance, so those that equal a training row are scored too")
    return dataset, _NOTHING_SEEN


def _is_scored_whole(dataset: Dataset, record: DataRecord | None, seen: Seen) -> bool:
    """Other data without a validation split is, unless it holds nothing but the run's samples."""
    train = dataset.splits.get("train")
    if train is None or "validation" in dataset.splits:
        return False
    as_read = (dataset.as_read or dataset).splits["train"]
    if record and _fingerprint(as_read, record.split_by) == record.fingerprints["train"]:
        return False
    return not train.among(numpy.union1d(seen.trained, seen.validated)).all()


def _as_used(dataset: Dataset, seen: Seen) -> dict[str, Split]:
    """Give the splits, with the samples that a run held out of the training split as its validation split."""
    splits = dict(dataset.splits)
    train, given = splits.get("train"), splits.get("validation")
    if train is None or (given and len(given.without(train.digests))):
        return splits
    held = train.among(seen.validated)
    if held.any():
        splits["train"], splits["validation"] = train.take(~held), train.take(held)
    return splits


def _unlearnt(split: Split, name: str, seen: Seen, treat: _Treatment, notes: list[str]) -> Split:
    samples = treat(split, seen.trained, "samples", "the weights were trained on", notes)
    return treat(samples, seen.validated, "samples", "chose the best epoch", notes) if name == "test" else samples


def _notes_on_validation(samples: Split, seen: Seen, is_asked_for: bool) -> list[str]:
    count = int(samples.among(seen.validated).sum())
    if count == len(samples) and not is_asked_for:
        return ["the data has no test split: these are the validation samples, which chose the best epoch"]
    if 0 < count < len(samples):
        return [f"{count:,} of the {len(samples):,} samples are validation samples, which chose the best epoch"]
    return []


def _title(name: str, scored: Split, whole: Split) -> str:
    if name != "train":
        return name
    return "all" if len(scored) == len(whole) else "unseen"
