"""Files in a folder per class, with or without folders for the splits above or below them."""

import functools
import itertools
import os
from pathlib import Path

import numpy

from archspec.data.listing import (
    AnyPath,
    files_in,
    files_under,
    folders_in,
    has_samples,
    is_sample,
    samples_among,
    without_further_channels,
)
from archspec.data.names import is_wrapper, normal, parse_name, split_named
from archspec.data.problems import examples
from archspec.data.readers.layout import FoundSplit, Layout, Wanted, ignoring
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError

# Beside a split, a folder of such a name holds its samples without labels.
_UNLABELLED = frozenset({"pred", "predict", "prediction", "predictions", "inference", "submission"})

Classes = dict[Path, list[str]]  # The samples in each class's folder.


def read_folders(root: Path, wanted: Wanted) -> Layout:
    rank = wanted.rank
    root = _unwrapped(root, rank)
    ignored: list[AnyPath] = []
    if folders := _split_folders(root, rank):
        ignored += [folder for folder in folders_in(root) if folder not in folders.values()]
        splits = {split: _read_classes(_unwrapped(folder, rank), wanted, ignored) for split, folder in folders.items()}
    else:
        splits = _splits_in_classes(root, _read_classes(root, wanted, ignored))
    parts = {split: _part(classes, f"the {split} split of {root}") for split, classes in splits.items()}
    notes = ignoring(ignored, root, f"not {'images' if rank == 2 else 'samples'} in a class's folder")
    return Layout(parts, (), "classification", "the samples are in a folder per class", notes)


def _part(classes: Classes, place: str) -> FoundSplit:
    labels = numpy.repeat([normal(folder.name) for folder in classes], list(map(len, classes.values())))
    return FoundSplit(
        [SampleSource.of_files(itertools.chain.from_iterable(classes.values()), place)], SampleSource(labels, place)
    )


def _unwrapped(folder: Path, rank: int) -> Path:
    """Go past the only folder of samples in another, as unpacking `train.zip` into `train` leaves it."""
    with_samples = (inner for inner in folders_in(folder) if has_samples(inner, rank))
    inside = list(itertools.islice(with_samples, 2))
    if len(inside) != 1:
        return folder
    [inner] = inside
    wraps = inner.name == folder.name or (is_wrapper(inner.name) and not split_named(inner.name))
    return _unwrapped(inner, rank) if wraps and _holds_classes(inner, rank) else folder


def _split_folders(root: Path, rank: int) -> dict[str, Path]:
    """Find folders such as `train` or `test_set` that hold classes. One whose files lie loose in it has no labels."""
    found: dict[str, Path] = {}
    unnamed = []
    for folder in folders_in(root):
        name = parse_name(folder.name)
        if name.split and _holds_classes(folder, rank):
            if name.split in found:
                raise ArchspecError(f"both {found[name.split]} and {folder} could be the {name.split} split")
            found[name.split] = folder
        elif not name.is_structural and not name.split:
            unnamed.append(folder)
    if len(found) == 1 and (others := [folder.name for folder in unnamed if has_samples(folder, rank)]):
        [folder] = found.values()
        raise ArchspecError(
            f"{folder} is ambiguous: it could be a split with the classes "
            f"{examples([inner.name for inner in folders_in(folder)])}, or a class beside {examples(others)}; "
            "name that folder as the data, or else rename it"
        )
    return found


def _holds_classes(folder: Path, rank: int) -> bool:
    """Whether more of a folder's samples are in folders of their own than loose in it, as a stray one may be."""
    folders = folders_in(folder)
    loose = [file for file in files_in(folder) if is_sample(file, rank)]
    if len(folders) == 1 and not loose:
        [inner] = folders
        if inner.name.lower() == "train" and folder.name.lower() != "train":  # A train is also a vehicle.
            return True
        if parse_name(inner.name).is_structural or inner.name == folder.name:
            return _holds_classes(inner, rank)
    deeper = (file for inner in folders for file in files_under(inner, in_order=False) if is_sample(file, rank))
    return any(itertools.islice(deeper, len(loose), None))


def _read_classes(folder: Path, wanted: Wanted, ignored: list[AnyPath]) -> Classes:
    """List the samples under each folder in a folder. What is passed over is added to `ignored`."""
    classes: Classes = {}
    rank = wanted.rank
    ignored += files_in(folder)
    for inner in folders_in(folder):
        files = list(files_under(inner))
        samples = samples_among(files, rank)
        if not samples:
            ignored.append(inner)
            continue
        if len(samples) < len(files):
            ignored += [file for file in files if not is_sample(file, rank)]
        classes[inner] = without_further_channels(samples, wanted.first_input[0]) if rank == 3 else samples
    if not classes:
        axes = "" if rank == 2 else f", with samples in {rank}-D as the input has them"
        raise ArchspecError(
            f"found no labelled data in {folder}: it needs a folder of images per class (such as "
            f"{folder / 'cats' / '1.jpg'}), `images` beside `masks` or `targets`, a CSV file of labels, IDX files, "
            f"a CIFAR archive or an .npz file{axes}"
        )
    _check_names(folder, [inner.name for inner in classes])
    return classes


def _check_names(folder: Path, names: list[str]) -> None:
    suspects = [name for name in names if parse_name(name).is_structural or _has_twin(name, names)]
    if suspects:
        suspects += [name for name in names if name.lower() in _UNLABELLED]
    # A train is also a vehicle, and valid is also the opposite of invalid.
    innocent = {"train", "valid"} if "invalid" in map(str.lower, names) else {"train"}
    if not suspects or (len(suspects) == 1 and suspects[0].lower() in innocent):
        return
    what = "is a split or a role" if len(suspects) == 1 else "are splits or roles"
    raise ArchspecError(
        f"{examples(suspects)} in {folder} {what}, by the name, and cannot be classes; "
        "give each split a folder per class or a CSV file of labels, or else rename or move the folder"
    )


def _has_twin(name: str, names: list[str]) -> bool:
    """Whether another name differs only in its split, as `seg_test` does from `seg_train` but `test_tube` does not."""
    own = parse_name(name)
    if not own.split:
        return False
    return any(other.split not in (None, own.split) and other.others == own.others for other in map(parse_name, names))


def _splits_in_classes(root: Path, classes: Classes) -> dict[str, Classes]:
    """Divide classes that have folders for their splits, as in `cat/train/1.jpg` beside `cat/test/2.jpg`."""
    if not any(_has_inner_folders(folder, files) for folder, files in classes.items()):
        return {"train": classes}
    splits: dict[str | None, Classes] = {}
    for folder, files in classes.items():
        for inner, some in itertools.groupby(files, functools.partial(_inner_folder, len(f"{folder}{os.sep}"))):
            name = parse_name(inner)
            split = name.split if name.is_structural else None
            splits.setdefault(split, {}).setdefault(folder, []).extend(some)
    if not {"validation", "test"} & set(splits):
        return {"train": classes}
    named = {split: own for split, own in splits.items() if split}
    if None in splits:
        inside, outside = _first_file(next(iter(named.values()))), _first_file(splits[None])
        raise ArchspecError(f"{root} is ambiguous: {inside.parent} is a split, but {outside} is in none")
    return named


def _has_inner_folders(folder: Path, files: list[str]) -> bool:
    """Whether any of a folder's files is not directly in it. One count is quicker than a look at each."""
    depth = f"{folder}{os.sep}".count(os.sep)
    return "".join(files).count(os.sep) > depth * len(files)


def _inner_folder(start: int, file: str) -> str:
    """Give the name of the folder that begins at `start` in a file's path, or nothing if the file's own name does."""
    return file[start : max(start, file.find(os.sep, start))]


def _first_file(classes: Classes) -> Path:
    return Path(next(iter(classes.values()))[0])
