"""Image files in a folder per class, with or without folders for the splits above them."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy

from archspec.data.decoding import _FORMATS as IMAGE_SUFFIXES
from archspec.data.samples import SPLIT_WORDS, Array, Dataset, gather
from archspec.diagnostics import ArchspecError
from archspec.language.spec.sources import is_run

_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"})


def read_folders(root: Path) -> Dataset:
    folders = _split_folders(root)
    ignored = [entry for entry in _entries(root) if entry.is_dir() and entry not in folders.values()] if folders else []
    splits = {split: _read_classes(folder, ignored) for split, folder in (folders or {"train": root}).items()}
    dataset = gather(str(root), splits)
    if not ignored:
        return dataset
    examples = ", ".join(str(path.relative_to(root)) for path in ignored[:3])
    more = f" and {len(ignored) - 3:,} more" if len(ignored) > 3 else ""
    return dataclasses.replace(dataset, notes=(f"ignored {examples}{more}: not images in a class's folder",))


def _split_folders(root: Path) -> dict[str, Path]:
    """Folders such as `train` or `test_set`. One that mostly holds images itself is a class, or unlabelled."""
    found: dict[str, Path] = {}
    for folder in filter(Path.is_dir, _entries(root)):
        splits = [SPLIT_WORDS[word] for word in re.findall(r"[a-z]+", folder.name.lower()) if word in SPLIT_WORDS]
        if splits and _holds_classes(folder):
            if splits[0] in found:
                raise ArchspecError(f"both {found[splits[0]]} and {folder} could be the {splits[0]} split")
            found[splits[0]] = folder
    return found


def _holds_classes(folder: Path) -> bool:
    """Whether more of a folder's images are in folders of their own than loose in it, as a stray one may be."""
    inside = _entries(folder)
    deeper = (file for entry in inside if entry.is_dir() for file in _files(entry) if _is_image(file))
    return any(itertools.islice(deeper, sum(map(_is_image, inside)), None))


def _read_classes(folder: Path, ignored: list[Path]) -> tuple[Array, Array]:
    """The images under a folder and their class names. What is passed over is added to `ignored`."""
    paths: list[Path] = []
    names: list[str] = []
    for entry in _entries(folder):
        files = list(_files(entry)) if entry.is_dir() else []
        images = list(filter(_is_image, files))
        ignored += [file for file in files if not _is_image(file)] if images else [entry]
        paths += images
        # macOS stores accents decomposed; a name that is not UTF-8 must still be printable.
        names += [unicodedata.normalize("NFC", entry.name.encode(errors="replace").decode())] * len(images)
    if not paths:
        raise ArchspecError(
            f"found no labelled data in {folder}: it needs a folder of images per class "
            f"(such as {folder / 'cats' / '1.jpg'}), IDX files, a CIFAR archive or one .npz file"
        )
    return numpy.array(paths, dtype=object), numpy.array(names)


def _entries(folder: Path) -> list[Path]:
    """In a fixed order, without what systems and editors leave behind, or a run whose curves would become a class."""
    names = sorted(entry.name for entry in folder.iterdir())
    entries = [folder / name for name in names if not name.startswith(".") and name not in _SYSTEM_NAMES]
    return [entry for entry in entries if _is_image(entry) or not is_run(entry)]


def _files(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        if not entry.is_dir():
            yield entry
        elif not folder.resolve().is_relative_to(entry.resolve()):  # A link back up would never end.
            yield from _files(entry)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES
