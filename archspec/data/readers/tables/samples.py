"""From tables to each sample's inputs, and its label, its labels, its numbers or its mask."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy

from archspec.data.arrays import Array
from archspec.data.names import words
from archspec.data.problems import examples, refuse
from archspec.data.readers.layout import FoundSplit, Layout, Wanted, class_names
from archspec.data.readers.tables import columns, labels
from archspec.data.readers.tables.columns import InputColumns
from archspec.data.readers.tables.table import CsvTable, open_table
from archspec.data.readers.tables.text import CsvRow, read_numbers, shown
from archspec.data.record import Column, TableFormat
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.ops.base import Shape
from archspec.recipe import TaskName

_UNUSABLE = "rows cannot be used"
_HOLDS: dict[TaskName | None, str] = {
    "classification": "names",
    "multilabel": "lists of labels",
    "segmentation": "masks",
}


def read_tables(tables: dict[str, CsvTable], wanted: Wanted) -> Layout:
    """Read one table, or one for each split."""
    first = tables.get("train") or next(iter(tables.values()))
    _check_has_samples(first, wanted)
    refuse([problem for table in tables.values() for problem in _faulty_rows(table)], _UNUSABLE)
    first_targets = columns.target_columns(first, wanted)
    titles = tuple(map(first.title, first_targets))
    notes = [f"took the targets from {examples(list(map(quoted, titles)), 8)} in {first.path.name}"]
    targets = _targets_of_each(tables, first, first_targets, notes)
    tables = {split: tables[split] for split in targets}

    inputs = _inputs_of(first, [*tables.values()], wanted, first_targets)
    own_columns = tuple(own.columns for own in inputs)
    described = TableFormat(inputs=own_columns, targets=titles, has_header=first.has_header, width=len(first.header))
    values, names, task = _read_targets(tables, targets, wanted)
    pieces: dict[str, list[list[SampleSource]]] = {}
    for (default, table), own_targets in zip(tables.items(), values, strict=True):
        splits = _splits_of(table, default)
        own_inputs = inputs if table is first else columns.match_inputs(table, wanted, described, targets[default])
        sources = [*_read_inputs(table, own_inputs, wanted, splits), own_targets]
        for split in dict.fromkeys(splits):
            rows = numpy.flatnonzero(numpy.array(splits) == split).tolist()
            pieces.setdefault(split, []).append([source.take(rows) for source in sources])
    parts = {split: _part(own) for split, own in pieces.items()}
    notes += _notes_on_categories(inputs, wanted)
    reason = f"the column {quoted(titles[0])} holds {_HOLDS.get(task)}"
    return Layout(parts, class_names(first.path.parent), task, reason, tuple(notes), names, described)


def _targets_of_each(
    tables: dict[str, CsvTable], first: CsvTable, places: list[int], notes: list[str]
) -> dict[str, list[int]]:
    """Find the first table's target columns in each. A test table without them is left out."""
    targets = {}
    for split, table in tables.items():
        if found := _same_columns(first, places, table):
            targets[split] = found
        elif split == "test" and table is not first:
            notes.append(f"ignored {table.path}: it has no targets")
        elif table is first:
            raise ArchspecError(f"{table.path} has nothing in its column {quoted(table.title(places[0]))}")
        else:
            raise ArchspecError(f"{table.path} does not have the columns of {first.path}")
    return targets


def _part(pieces: Sequence[Sequence[SampleSource]]) -> FoundSplit:
    *inputs, targets = map(_joined, zip(*pieces, strict=True))
    return FoundSplit(inputs, targets)


def read_table_inputs(path: Path, wanted: Wanted) -> list[SampleSource]:
    """Give a source for each input from a table for `predict`, which need not have targets."""
    table = open_table(path, wanted)
    _check_has_samples(table, wanted)
    refuse(_shifted_rows(table), _UNUSABLE)
    inputs = _inputs_of(table, [table], wanted, columns.unused_targets(table, wanted))
    splits = table.splits("") if table.split_column is not None else [None] * len(table.rows)
    return _read_inputs(table, inputs, wanted, splits)


def _inputs_of(
    table: CsvTable, tables: Sequence[CsvTable], wanted: Wanted, targets: Sequence[int]
) -> list[InputColumns]:
    if wanted.table:
        return columns.match_inputs(table, wanted, wanted.table, targets)
    return columns.choose_inputs([table, *(other for other in tables if other is not table)], wanted, targets)


def _check_has_samples(table: CsvTable, wanted: Wanted) -> None:
    may_hold_them = wanted.rank == 0 or (wanted.rank == 1 and len(table.free_columns) > 2)
    if not table.rows or not (table.file_columns or may_hold_them):
        folder = table.path.absolute().parent
        raise ArchspecError(f"{table.path} has no rows, or no column that names files in {folder} or its folders")


def _shifted_rows(table: CsvTable) -> list[str]:
    """Name the rows that a stray delimiter has made longer than the header."""
    if not table.has_header:
        return []
    width = max(at + 1 for at, title in enumerate(table.header) if title)
    return [
        f"{table.path}:{row.line} has more cells than the header; quote any that hold `{table.delimiter}`"
        for row in table.rows
        if any(row.cells[width:])
    ]


def _faulty_rows(table: CsvTable) -> list[str]:
    """Name the shifted rows, and those that list a file again with other values."""
    problems = _shifted_rows(table)
    key_columns = [at for at in (*table.file_columns, table.split_column) if at is not None]
    firsts: dict[tuple[str, ...], CsvRow] = {}
    for row in table.rows if table.file_columns else ():
        key = tuple(row.cells[at] for at in key_columns)
        other = firsts.setdefault(key, row)
        if other is not row and any(row.cells[at] != other.cells[at] for at in table.free_columns):
            problems.append(
                f"{table.path}:{row.line}: {quoted(key[0])} is also on line {other.line}, with other values; "
                "give each file one row"
            )
    return problems


def _same_columns(first: CsvTable, places: list[int], other: CsvTable) -> list[int]:
    """Find columns of the first table in another. Give none unless it has them all, and anything in them."""
    found = [at for at in places if at < len(other.header)]
    if first.has_header and other.has_header and first is not other:
        found = [at for at in map(other.place_of, map(first.title, places)) if at is not None]
    return found if len(found) == len(places) and any(any(other.column(at)) for at in found) else []


def _splits_of(table: CsvTable, default: str) -> list[str]:
    splits = table.splits(default)
    problems = [
        f"{table.path}:{row.line}: {quoted(row.cells[table.split_column or 0])} is not train, validation or test"
        for row, split in zip(table.rows, splits, strict=True)
        if split is None
    ]
    refuse(problems, _UNUSABLE)
    return [split or default for split in splits]


def _source(table: CsvTable, items: Array | list[Array]) -> SampleSource:
    return SampleSource(items, str(table.path), lines=[row.line for row in table.rows])


def _joined(sources: Sequence[SampleSource]) -> SampleSource:
    """Join the rows that several tables have for one split."""
    first = sources[0]
    if len(sources) == 1:
        return first
    items: Any = [item for source in sources for item in source.items[:]]
    are_alike = all(source.stacked is not None for source in sources) and len(set(map(numpy.shape, items))) == 1
    return replace(first, items=numpy.array(items) if are_alike else items, lines=())


def _read_targets(
    tables: dict[str, CsvTable], places: dict[str, list[int]], wanted: Wanted
) -> tuple[list[SampleSource], Sequence[str], TaskName | None]:
    """Give each table's targets, the names of their columns, and the task if the columns leave no doubt."""
    split, first = next(iter(tables.items()))
    titles = list(map(first.title, places[split]))
    if places[split][0] in first.file_columns:
        files = [_read_files(table, places[own][0], table.splits(own)) for own, table in tables.items()]
        return files, titles, "segmentation" if {"mask", "masks"} & set(words(titles[0])) else None
    cells = [
        labels.Cell(f"{table.path}:{row.line}", row.cells[places[own][0]])
        for own, table in tables.items()
        for row in table.rows
    ]
    if len(titles) > 1 or not labels.holds_names(cells, titles[0], first.delimiter, wanted.task):
        numbers = [read_numbers(table.path, table.rows, places[own], table.delimiter) for own, table in tables.items()]
        return list(map(_source, tables.values(), numbers)), titles, None
    values, names, task = labels.read_names(cells, titles[0], wanted.task)
    ends = list(itertools.accumulate(len(table.rows) for table in tables.values()))
    return list(map(_source, tables.values(), numpy.split(values, ends[:-1]))), names, task


def _read_inputs(
    table: CsvTable, inputs: Sequence[InputColumns], wanted: Wanted, splits: Sequence[str | None]
) -> list[SampleSource]:
    sources = []
    for (name, shape), own in zip(wanted.inputs.items(), inputs, strict=True):
        if own.form == "file":
            sources.append(_read_files(table, own.places[0], splits))
        elif own.form == "sequence":
            sources.append(_source(table, _read_sequences(table, own.places, shape)))
        elif name in wanted.ids:
            sources.append(_source(table, _read_ids(table, own, wanted.ids[name].count)))
        else:
            sources.append(_source(table, _read_vectors(table, own, shape[0])))
    return sources


def _read_files(table: CsvTable, at: int, splits: Sequence[str | None]) -> SampleSource:
    paths, problems = [], []
    for row, split in zip(table.rows, splits, strict=True):
        cell = row.cells[at]
        found = table.files.find(cell, split) if cell else []
        if len(found) != 1:
            fault = f"could be {found[0]} or {found[1]}" if found else f"is no file in {table.path.absolute().parent}"
            problems.append(f"{table.path}:{row.line}: {quoted(cell)} {fault}")
        paths += found[:1]
    refuse(problems, _UNUSABLE)
    return SampleSource.of_files(paths, str(table.path))


def _read_sequences(table: CsvTable, places: list[int], shape: Shape) -> Array | list[Array]:
    """A row holds one channel after the other. With a single one, it may end early."""
    channels = max(1, shape[0]) if len(shape) == 2 else 1
    if len(places) % channels:
        raise ArchspecError(f"{table.path} has {len(places)} columns of numbers, which are not {channels} channels")
    values = read_numbers(table.path, table.rows, places, table.delimiter, ragged=channels == 1)
    if numpy.isnan(values).any():
        return [row[~numpy.isnan(row)] for row in values]
    return values.reshape(len(values), channels, -1) if len(shape) == 2 else values


def _read_columns(table: CsvTable, own: InputColumns) -> Array:
    """Give a column for each of an input's: its numbers, or the index of each text among its categories."""
    values = numpy.zeros((len(table.rows), len(own.places)))
    numeric = [number for number, column in enumerate(own.columns) if not column.categories]
    if numeric:
        values[:, numeric] = read_numbers(table.path, table.rows, [own.places[at] for at in numeric], table.delimiter)
    for number, (at, column) in enumerate(zip(own.places, own.columns, strict=True)):
        if column.categories:
            values[:, number] = _category_indexes(table, at, column)
    return values


def _category_indexes(table: CsvTable, at: int, column: Column) -> list[int]:
    indexes = {text: index for index, text in enumerate(column.categories)}
    problems = [
        f"{table.path}:{row.line}: {shown(row.cells[at])} is no category of the column {quoted(column.title)}; "
        + suggest(row.cells[at], column.categories, "categories")
        for row in table.rows
        if row.cells[at] not in indexes
    ]
    refuse(problems, _UNUSABLE)
    return [indexes[cell] for cell in table.column(at)]


def _read_vectors(table: CsvTable, own: InputColumns, size: int) -> Array:
    parts = []
    for values, width in zip(_read_columns(table, own).T, columns.widths(own.columns, size), strict=True):
        parts.append(values[:, None] if width == 1 else values[:, None] == numpy.arange(width))
    return numpy.hstack(parts).astype(numpy.float64)


def _read_ids(table: CsvTable, own: InputColumns, count: int) -> Array:
    """The columns of one input share its embedding, so each one's categories follow those of the column before."""
    sizes = [len(column.categories) for column in own.columns]
    if sum(sizes) > count:
        titles = examples([quoted(column.title) for column in own.columns if column.categories])
        raise ArchspecError(
            f"{table.path} has {sum(sizes):,} categories in {titles}, and the embedding takes {count:,} ids; "
            "raise its `count`"
        )
    starts = [start if size else 0 for start, size in zip(itertools.accumulate([0, *sizes]), sizes, strict=False)]
    return numpy.asarray(_read_columns(table, own) + starts)


def _notes_on_categories(inputs: Sequence[InputColumns], wanted: Wanted) -> list[str]:
    notes = []
    for name, own in zip(wanted.inputs, inputs, strict=True):
        counted = [f"{quoted(each.title)} ({len(each.categories):,})" for each in own.columns if each.categories]
        if counted and not wanted.table:
            how = "as ids" if name in wanted.ids else "one-hot"
            notes.append(f"the input {quoted(name)} takes the categories of {examples(counted, 8)} {how}")
    return notes
