"""Which reader takes what is at a path."""

from pathlib import Path

from archspec.data.decoding import is_sample
from archspec.data.listing import entries, files_under, split_named
from archspec.data.readers.cifar import find_cifar, read_cifar
from archspec.data.readers.folders import read_folders
from archspec.data.readers.idx import find_idx, read_idx
from archspec.data.readers.layout import Layout, Wanted
from archspec.data.readers.npz import read_npz
from archspec.data.readers.pairs import find_pairs, read_pairs
from archspec.data.readers.reduced import read_reduced
from archspec.data.readers.table_columns import read_tables
from archspec.data.readers.tables import TABLE_SUFFIXES, find_tables, open_table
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
    if tables and (
        wanted.columns
        or wanted.task not in (None, "classification")
        or any(table.plain_target for table in tables.values())
    ):
        return read_tables(tables, wanted)
    try:
        return read_folders(root, wanted.rank)
    except ArchspecError:
        if not tables:
            raise
    return read_tables(tables, wanted)
