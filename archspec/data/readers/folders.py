"""Files in a folder per class, with or without folders for the splits above or below them."""

import dataclasses
import itertools
from pathlib import Path

import numpy

from archspec.data.decoding import is_sample
from archspec.data.listing import SPLIT_WORDS, entries, examples, files_under, folders_in, normal, split_named, words
from archspec.data.readers.layout import Layout, gather, ignoring
from archspec.diagnostics import ArchspecError

# Beside a split's name, these say nothing about a class.
_FILLERS = frozenset(
    {"set", "sets", "data", "dataset", "split", "image", "img", "label", "masks", "files", "public", "private"}
)
_ROLES = frozenset({"images", "imgs", "inputs", "labels", "annotations", "targets", "unlabeled", "unlabelled"})
_UNLABELLED = frozenset({"pred", "predict", "prediction", "predictions", "inference", "submission"})


def read_folders(root: Path, rank: int) -> Layout:
    root = _unwrapped(root, rank)
    ignored: list[Path] = []
    if folders := _split_folders(root, rank):
        ignored += [folder for folder in folders_in(root) if folder not in folders.values()]
        found = {split: _read_classes(_unwrapped(folder, rank), rank, ignored) for split, folder in folders.items()}
    else:
        found = _splits_in_classes(root, _read_classes(root, rank, ignored))
    splits = {
        split: ([path for path, _ in files], numpy.array([normal(folder.name) for _, folder in files]))
        for split, files in found.items()
    }
    notes = ignoring(ignored, root, f"not {'images' if rank == 2 else 'samples'} in a class's folder")
    return dataclasses.replace(gather(str(root), splits), task="classification", notes=notes)


def is_no_class(name: str) -> bool:
    """Whether a folder's name is that of a split or a role, such as `test1`, `TrainSet` or `images`."""
    parts = set(words(name))
    if parts in ({"fold"}, {"split"}):
        return name[-1].isdecimal()
    return bool(parts - _FILLERS) and parts <= {*SPLIT_WORDS, *_ROLES, *_FILLERS}


def _unwrapped(folder: Path, rank: int) -> Path:
    """Past the only folder of samples in another, as unpacking `train.zip` into `train` leaves it."""
    inside = [entry for entry in folders_in(folder) if _has_samples(entry, rank)]
    if len(inside) == 1 and not (split_named(inside[0].name) and inside[0].name != folder.name):
        named = inside[0].name == folder.name or is_no_class(inside[0].name) or inside[0].name.lower() in _FILLERS
        if named and _holds_classes(inside[0], rank):
            return _unwrapped(inside[0], rank)
    return folder


def _has_samples(folder: Path, rank: int) -> bool:
    return any(is_sample(file, rank) for file in files_under(folder))


def _split_folders(root: Path, rank: int) -> dict[str, Path]:
    """Folders such as `train` or `test_set` that hold classes. One whose files lie loose in it has no labels."""
    found: dict[str, Path] = {}
    others = []
    for folder in folders_in(root):
        if (split := split_named(folder.name)) and _holds_classes(folder, rank):
            if split in found:
                raise ArchspecError(f"both {found[split]} and {folder} could be the {split} split")
            found[split] = folder
        elif not is_no_class(folder.name) and not split and _has_samples(folder, rank):
            others.append(folder.name)
    if len(found) == 1 and others:
        [folder] = found.values()
        raise ArchspecError(
            f"{folder} is ambiguous: it could be a split with the classes "
            f"{examples([inner.name for inner in folders_in(folder)])}, or a class beside {examples(others)}; "
            "name that folder as the data, or else rename it"
        )
    return found


def _holds_classes(folder: Path, rank: int) -> bool:
    """Whether more of a folder's samples are in folders of their own than loose in it, as a stray one may be."""
    inside = entries(folder)
    folders = [entry for entry in inside if not is_sample(entry, rank) and entry.is_dir()]
    deeper = (file for entry in folders for file in files_under(entry) if is_sample(file, rank))
    loose = sum(is_sample(entry, rank) for entry in inside)
    if len(folders) == 1 and (is_no_class(folders[0].name) or folders[0].name == folder.name) and not loose:
        return folders[0].name.lower() == "train" != folder.name.lower() or _holds_classes(folders[0], rank)
    return any(itertools.islice(deeper, loose, None))


def _read_classes(folder: Path, rank: int, ignored: list[Path]) -> list[tuple[Path, Path]]:
    """Each sample under a folder, with its class's folder. What is passed over is added to `ignored`."""
    found: list[tuple[Path, Path]] = []
    for entry in entries(folder):
        files = list(files_under(entry)) if entry.is_dir() else []
        samples = [file for file in files if is_sample(file, rank)]
        ignored += [file for file in files if not is_sample(file, rank)] if samples else [entry]
        found += [(sample, entry) for sample in samples]
    if not found:
        raise ArchspecError(
            f"found no labelled data in {folder}: it needs a folder of images per class (such as "
            f"{folder / 'cats' / '1.jpg'}), `images` beside `masks` or `targets`, a CSV file of labels, IDX files, "
            f"a CIFAR archive or an .npz file{'' if rank == 2 else f', with samples in {rank}-D as the input has them'}"
        )
    _check_names(folder, sorted({entry.name for _, entry in found}))
    return found


def _check_names(folder: Path, names: list[str]) -> None:
    suspects = [name for name in names if is_no_class(name)]
    if len({split_named(name) for name in names} - {None}) > 1 and len(names) <= 4:  # As seg_train and seg_test are.
        suspects = [name for name in names if split_named(name) or name in suspects]
    lower = {name.lower() for name in names}
    if suspects:
        suspects += [name for name in names if name.lower() in _UNLABELLED]
    # A train is also a vehicle, and valid is also the opposite of invalid.
    innocent = {"train"} | ({"valid"} if "invalid" in lower else set())
    if suspects and not (len(suspects) == 1 and suspects[0].lower() in innocent):
        raise ArchspecError(
            f"{examples(suspects)} in {folder} {'are splits or roles' if suspects[1:] else 'is a split or a role'}, "
            "by the name, and cannot be classes; give each split a folder per class or a CSV file of labels, "
            "or else rename or move the folder"
        )


def _splits_in_classes(root: Path, files: list[tuple[Path, Path]]) -> dict[str, list[tuple[Path, Path]]]:
    """For `cat/train/1.jpg` beside `cat/test/2.jpg`."""
    splits: dict[str | None, list[tuple[Path, Path]]] = {}
    for file, folder in files:
        inner = file.parts[len(folder.parts)] if file.parent != folder else ""
        splits.setdefault(split_named(inner) if inner and is_no_class(inner) else None, []).append((file, folder))
    if not {"validation", "test"} & set(splits):
        return {"train": files}
    if None in splits:
        inside = next(split for name, split in splits.items() if name)[0][0].parent
        raise ArchspecError(f"{root} is ambiguous: {inside} is a split, but {splits[None][0][0]} is in none")
    return {name: split for name, split in splits.items() if name}
