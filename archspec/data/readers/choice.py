"""Which reader takes what `--data` names."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from archspec.data.listing import TABLE_SUFFIXES, files_in, has_samples
from archspec.data.names import split_named
from archspec.data.problems import examples
from archspec.data.readers.boxes.formats import FORMATS, find_boxes
from archspec.data.readers.cifar import find_cifar, read_cifar
from archspec.data.readers.downloads import DOWNLOADS, download, find_download
from archspec.data.readers.downscaled import read_downscaled
from archspec.data.readers.folders import read_folders
from archspec.data.readers.idx import find_idx, read_idx
from archspec.data.readers.layout import Layout, Wanted
from archspec.data.readers.npz import read_npz
from archspec.data.readers.pairs import find_pairs, read_pairs
from archspec.data.readers.tables.samples import read_tables
from archspec.data.readers.tables.table import CsvTable, find_tables, open_table
from archspec.data.readers.torch_dataset import read_torch
from archspec.diagnostics import ArchspecError, argument

_SPREADSHEETS = (".xlsx", ".xls", ".ods")


def find_layout(source: Any, wanted: Wanted, validation: Any = None) -> tuple[str, Layout]:
    """Give the data's name and its layout, with `validation`, which is other data, as its validation split."""
    name, layout = _find(source, wanted)
    if validation is not None:
        if layout.table:  # Its columns and categories are read as the training table's are.
            wanted = replace(wanted, table=layout.table)
        layout = _with_validation(name, layout, *_find(validation, wanted))
    if not layout.parts:
        raise ArchspecError(f"{name} holds no samples with targets")
    for split, part in layout.parts.items():
        labels = len(part.targets)
        for own in part.inputs:
            if len(own) != labels:
                raise ArchspecError(f"{name}: the {split} split has {len(own):,} samples but {labels:,} labels")
        if not labels:
            raise ArchspecError(f"{name}: the {split} split is empty")
    return name, layout


def _find(source: Any, wanted: Wanted) -> tuple[str, Layout]:
    if not isinstance(source, str | os.PathLike):
        return f"<{type(source).__name__}>", read_torch(source, wanted)
    path = Path(source).expanduser()
    try:
        if source and path.exists():
            return str(path.absolute()), read_path(path, wanted)
    except OSError as failure:
        raise ArchspecError(f"cannot read {failure.filename or path}: {failure.strerror or failure}") from None
    if name := find_download(str(source)):
        if wanted.task == "detection":
            raise ArchspecError(f"a detector needs boxes, and {name} has none")
        return name, download(name)
    raise ArchspecError(
        f"no data at `{source}`: give {argument('data')} a folder or a file, or one of {', '.join(DOWNLOADS)}"
    )


def _with_validation(name: str, layout: Layout, other_name: str, other: Layout) -> Layout:
    if "validation" in layout.parts:
        raise ArchspecError(f"{name} has a validation split of its own")
    if len(other.parts) > 1 and "validation" not in other.parts:
        raise ArchspecError(f"{other_name} has several splits, and none is for validation")
    names_differ = bool(layout.names and other.names) and layout.names != other.names
    if names_differ or layout.columns != other.columns:
        raise ArchspecError(f"{name} and {other_name} must name the same classes or columns, in one order")
    validation = other.parts.get("validation") or next(iter(other.parts.values()))
    return replace(layout, parts={**layout.parts, "validation": validation}, notes=(*layout.notes, *other.notes))


def read_path(path: Path, wanted: Wanted) -> Layout:
    if wanted.may_detect and (layout := find_boxes(path)):
        return layout
    if wanted.task == "detection":
        raise ArchspecError(f"a detector needs boxes, and {path} holds none; they are read from {FORMATS}")
    try:
        return _read_without_boxes(path, wanted)
    except ArchspecError:
        if wanted.task is None and find_boxes(path):
            raise ArchspecError(f"{path} holds boxes, so the network must end in `detect`, as yolov8n does") from None
        raise


def _read_without_boxes(path: Path, wanted: Wanted) -> Layout:
    if files := find_idx(path):
        return read_idx(path, files)
    if archive := find_cifar(path):
        return read_cifar(archive)
    if path.is_dir():
        return _read_folder(path, wanted)
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz([path], wanted)
    if suffix in TABLE_SUFFIXES:
        return read_tables({"train": open_table(path, wanted)}, wanted)
    hint = 'save the sheet as "CSV UTF-8"' if suffix in _SPREADSHEETS else "for images, name their folder"
    raise ArchspecError(f"{path} is not an .npz file, a CSV file, an IDX file or a CIFAR archive; {hint}")


def _read_folder(root: Path, wanted: Wanted) -> Layout:
    archives = list(map(Path, files_in(root, ".npz")))
    are_splits = len(archives) == 1 or all(split_named(archive.stem) for archive in archives)
    if archives and are_splits and not has_samples(root):
        return read_npz(archives, wanted)
    tables = find_tables(root, wanted)
    if (wanted.gives_map or not tables) and (pairs := find_pairs(root, wanted)):
        return read_pairs(root, pairs, wanted)
    if wanted.gives_map:
        tables = {split: table for split, table in tables.items() if len(table.file_columns) > 1}
        if not tables and (downscaled := read_downscaled(root, wanted)):
            return downscaled
    if not tables:
        return read_folders(root, wanted)
    return _folders_beside(tables, root, wanted) or read_tables(tables, wanted)


def _folders_beside(tables: dict[str, CsvTable], root: Path, wanted: Wanted) -> Layout | None:
    """Give the class folders, unless the targets are in the tables."""
    names_files = all(table.file_columns for table in tables.values())
    if wanted.target_columns or wanted.task not in (None, "classification") or not names_files:
        return None
    try:
        layout = read_folders(root, wanted)
    except ArchspecError:
        return None
    classes = {
        (split, file): str(name)
        for split, part in layout.parts.items()
        for file, name in zip(part.inputs[0], part.targets, strict=True)
    }
    names = sorted(set(classes.values()))
    if len(names) > 1 and _repeat_the_folders(tables, classes):
        return layout
    if len(names) < 2 or any(table.is_for_targets for table in tables.values()):
        return None
    if wanted.task is None:
        raise ArchspecError(
            f"{root} is ambiguous: the targets could be in {next(iter(tables.values())).path}, or be the folders "
            f"{examples(names)}; name that file as the data, or else set the recipe's `task` to classification"
        )
    return layout


def _repeat_the_folders(tables: dict[str, CsvTable], classes: dict[tuple[str, Path], str]) -> bool:
    """Whether the tables list the same files as the folders do, in the same splits and classes."""
    listed = set()
    for default, table in tables.items():
        keys = []
        for cell, split in zip(table.column(table.file_columns[0]), table.splits(default), strict=True):
            found = table.files.find(cell, split)
            keys.append((split or "", found[0] if found else table.path))
        listed.update(keys)
        folders = [classes.get(key) for key in keys]
        if not any(_match_one_to_one(table.column(at), folders) for at in table.marked_columns or table.free_columns):
            return False
    return listed == set(classes)


def _match_one_to_one(cells: list[str], folders: list[str | None]) -> bool:
    return len(set(zip(cells, folders, strict=True))) == len(set(cells)) == len(set(folders))
