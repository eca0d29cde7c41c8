"""Which reader takes what is at a path."""

from pathlib import Path

from archspec.data.decoding import is_sample
from archspec.data.listing import entries, examples, files_under, split_named
from archspec.data.readers.cifar import find_cifar, read_cifar
from archspec.data.readers.folders import read_folders
from archspec.data.readers.idx import find_idx, read_idx
from archspec.data.readers.layout import Layout, Wanted
from archspec.data.readers.npz import read_npz
from archspec.data.readers.pairs import find_pairs, read_pairs
from archspec.data.readers.reduced import read_reduced
from archspec.data.readers.table_columns import read_tables
from archspec.data.readers.tables import TABLE_SUFFIXES, Table, find_tables, open_table
from archspec.diagnostics import ArchspecError


def read_path(path: Path, wanted: Wanted) -> Layout:
    if files := find_idx(path):
        return read_idx(path, files)
    if archive := find_cifar(path):
        return read_cifar(archive)
    if path.is_dir():
        return _read_folder(path, wanted)
    if path.suffix.lower() == ".npz":
        return read_npz([path], wanted)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_tables({"train": open_table(path, wanted)}, wanted)
    hint = (
        'save the sheet as "CSV UTF-8"'
        if path.suffix.lower() in (".xlsx", ".xls", ".ods")
        else "for images, name their folder"
    )
    raise ArchspecError(f"{path} is not an .npz file, a CSV file, an IDX file or a CIFAR archive; {hint}")


def _read_folder(root: Path, wanted: Wanted) -> Layout:
    inside = entries(root)
    archives = [entry for entry in inside if entry.suffix.lower() == ".npz"]
    are_splits = len(archives) == 1 or all(split_named(archive.stem) for archive in archives)
    if archives and are_splits and not any(map(is_sample, files_under(root))):
        return read_npz(archives, wanted)
    tables = find_tables(root, wanted)
    if (wanted.gives_map or not tables) and (pairs := find_pairs(root, wanted)):
        return read_pairs(root, pairs, wanted)
    if wanted.gives_map:
        tables = {split: table for split, table in tables.items() if len(table.file_columns) > 1}
        if not tables and (reduced := read_reduced(root, wanted)):
            return reduced
    if not tables:
        return read_folders(root, wanted.rank)
    return _folders_beside(tables, root, wanted) or read_tables(tables, wanted)


def _folders_beside(tables: dict[str, Table], root: Path, wanted: Wanted) -> Layout | None:
    """The class folders, unless the targets are in the tables."""
    if wanted.columns or wanted.task not in (None, "classification") or not wanted.rank:
        return None
    try:
        layout = read_folders(root, wanted.rank)
    except ArchspecError:
        return None
    classes = {
        (split, file): name
        for split, part in layout.parts.items()
        for file, name in zip(part.inputs[0][:], part.targets[:], strict=True)
    }
    names = sorted(set(classes.values()))
    if len(names) > 1 and _repeats(tables, classes):
        return layout
    if len(names) < 2 or any(table.is_for_targets for table in tables.values()):
        return None
    if wanted.task is None:
        raise ArchspecError(
            f"{root} is ambiguous: the targets could be in {next(iter(tables.values())).path}, or be the folders "
            f"{examples(names)}; name that file as the data, or else set the recipe's `task` to classification"
        )
    return layout


def _repeats(tables: dict[str, Table], classes: dict[tuple[str, Path], str]) -> bool:
    """Whether the tables list the same files as the folders do, in the same splits and classes."""
    listed = set()
    for split, table in tables.items():
        at = table.split_column
        splits = [split] * len(table.rows) if at is None else [split_named(cell) or "" for cell in table.column(at)]
        keys = [
            (own, next(iter(table.files.find(cell, own)), table.path))
            for cell, own in zip(table.column(table.file_columns[0]), splits, strict=True)
        ]
        listed |= set(keys)
        folders = list(map(classes.get, keys))
        columns = map(table.column, table.marked_columns or table.free_columns)
        if not any(
            len(set(zip(each, folders, strict=True))) == len(set(each)) == len(set(folders)) for each in columns
        ):
            return False
    return listed == set(classes)
