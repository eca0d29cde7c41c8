"""From the columns of CSV files to each sample's inputs, and its label, its labels, its numbers or its mask."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy

from archspec.data.arrays import Array
from archspec.data.listing import examples, refuse, split_named, words
from archspec.data.readers.csv_text import Row, is_number, read_numbers, shown
from archspec.data.readers.layout import Layout, Part, Wanted, class_names
from archspec.data.readers.tables import MISSING, TARGET_WORDS, Table
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.recipe import TaskName

# Numbers that tables often give beside the targets.
_BOOKKEEPING = frozenset({"id", "idx", "index", "fold", "kfold"})


def read_tables(tables: dict[str, Table], wanted: Wanted) -> Layout:
    first = tables.get("train") or next(iter(tables.values()))
    if not first.rows or not (first.file_columns or not wanted.rank):
        folder = first.path.absolute().parent
        raise ArchspecError(f"{first.path} has no rows, or no column that names files in {folder} or its folders")
    problems: list[str] = []
    for table in tables.values():
        _check_rows(table, problems)
    refuse(problems, "rows cannot be used")
    inputs, targets = _roles(first, wanted)
    as_text = len(targets) == 1 and _is_text(first.column(targets[0]), wanted.task)
    unlabelled: list[Path] = []
    splits: list[str] = []
    columns: list[list[Any]] = [[] for _ in (*inputs, targets)]
    for split, table in tables.items():
        groups = [_same_columns(first, group, table) for group in (*inputs, targets)]
        if split == "test" and not groups[-1]:
            unlabelled.append(table.path)
            continue
        if not all(groups):
            raise ArchspecError(f"{table.path} does not have the columns of {first.path}")
        own = _splits_of(table, split, problems)
        splits += own
        for column, group in zip(columns, groups, strict=True):
            if group[0] in table.file_columns:
                column += _files(table, group[0], own, problems)
            elif column is columns[-1] and as_text:
                column += [(f"{table.path}:{row.line}", row.cells[group[0]]) for row in table.rows]
            else:
                column += read_numbers(table.path, table.rows, group, table.delimiter)
    refuse(problems, "rows cannot be used")
    names: Sequence[str] = [first.title(at) for at in targets]
    task: TaskName | None = None
    if targets[0] in first.file_columns:
        task = "segmentation" if {"mask", "masks"} & set(words(names[0])) and not wanted.task else None
    elif as_text:
        labels, names, task = _text_labels(columns[-1], names[0], wanted.task)
        columns[-1] = list(labels)
    parts = {}
    for split in dict.fromkeys(splits):
        chosen = [[cell for cell, own in zip(column, splits, strict=True) if own == split] for column in columns]
        *samples, last = (items if isinstance(items[0], Path) else numpy.array(items) for items in chosen)
        parts[split] = Part(samples, last, [str(tables.get(split, first).path)] * len(columns))
    notes: tuple[str, ...] = (
        f"took the targets from {examples([quoted(first.title(at)) for at in targets], 8)} in {first.path.name}",
    )
    notes += tuple(f"ignored {path}: it has no targets" for path in unlabelled)
    features = [first.header[at].lower() for group in inputs for at in group if at not in first.file_columns]
    return Layout(parts, class_names(first.path.parent), task, notes, names, features)


def _is_text(cells: Sequence[str], task: TaskName | None) -> bool:
    """Whether a lone column of targets holds names."""
    if task == "multilabel":
        return not set(cells) <= {"0", "1"}
    if task == "classification":
        return not all(is_number(cell) and cell[-1].isdecimal() for cell in cells)
    return task != "regression" and not _is_numeric(cells)


def _is_numeric(cells: Sequence[str]) -> bool:
    """Whether most are numbers, so that the rest are mistakes. A column of yes and no holds names."""
    digits = [cell for cell in cells if cell[-1:].isdecimal() or cell[:1].isdecimal()]
    return 2 * sum(is_number(cell.strip("%$€£° ")) for cell in digits) > sum(
        cell.lower() not in MISSING for cell in cells
    )


def _text_labels(cells: list[tuple[str, str]], title: str, task: TaskName | None) -> tuple[Array, list[str], TaskName]:
    """From the place and text of each cell, a name for each sample, or else a row of 0 and 1 with the labels' names."""
    distinct = {cell for _, cell in cells if cell}
    separator = next((mark for mark in ";|," if any(mark in cell for cell in distinct)), " ")

    def labels(cell: str) -> list[str]:
        parts = (part.strip(" '\"") for part in re.sub(r"^\[(.*)\]$", r"\1", cell).split(separator))
        return [part for part in parts if part]

    uses = Counter(label for cell in distinct for label in labels(cell))
    if task is None:
        # Labels recur in other company, and the words of a class's name do not, or not by themselves.
        combined = len(uses) < len(distinct) or any(uses[cell] > 1 for cell in distinct)
        plural = {"labels", "tags", "classes"} & set(words(title))
        joined = [cell for cell in distinct if " " in cell and distinct.issuperset(labels(cell))]
        if combined and separator == " " and (plural or len(joined) > 1):
            example = next(cell for cell in sorted(distinct) if " " in cell)
            raise ArchspecError(
                f"{quoted(example)} in the column {quoted(title)} could be one class or several labels; "
                "set the recipe's `task` to classification or multilabel"
            )
        task = "multilabel" if combined and separator != " " else "classification"
        if task == "classification" and len(distinct) > max(20, len(cells) // 3):
            raise ArchspecError(
                f"the column {quoted(title)} has {len(distinct):,} different texts in {len(cells):,} rows, such as "
                f"{quoted(min(distinct))}; write amounts as plain numbers, or set the recipe's `task` to classification"
            )
    names = (
        sorted(uses, key=lambda name: (name.isdecimal() and int(name), name))
        if task == "multilabel"
        else sorted(distinct)
    )
    missing = MISSING - {""} if task == "multilabel" else MISSING
    problems = [f"{place}: {shown(cell)} is no label" for place, cell in cells if cell.lower() in missing]
    spellings: dict[str, str] = {}
    for name in names:
        if len(name) > 1 and (other := spellings.setdefault(_plain(name), name)) != name:
            rare = min(name, other, key=lambda each: sum(each in cell for _, cell in cells))
            place = next(place for place, cell in cells if rare in cell)
            problems.append(
                f"{place}: {quoted(name)} and {quoted(other)} differ only in case or punctuation; spell them alike"
            )
    refuse(problems, "rows have no usable label")
    if task != "multilabel":
        return numpy.array([cell for _, cell in cells]), [], task
    places, table = {name: at for at, name in enumerate(names)}, numpy.zeros((len(cells), len(names)), numpy.uint8)
    for row, (_, cell) in zip(table, cells, strict=True):
        row[[places[label] for label in labels(cell)]] = 1
    return table, names, task


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


def _target_columns(table: Table, wanted: Wanted, features: int) -> list[int]:
    titles, free = [table.title(at).lower() for at in range(len(table.header))], table.free_columns
    for name in wanted.columns:
        if name.lower() not in titles:
            hint = suggest(name, filter(None, table.header), "columns")
            raise ArchspecError(f"{table.path} has no column {quoted(name)}; {hint}")
    if wanted.columns:
        return [titles.index(name.lower()) for name in wanted.columns]
    if wanted.gives_map and len(files := table.file_columns) > 1:
        return [at for at in files if set(words(titles[at])) & {*TARGET_WORDS, "mask", "masks"}][:1] or files[-1:]
    plain = [at for at in table.marked_columns if titles[at] in TARGET_WORDS]
    text = [at for at in free if not (_is_numeric(table.column(at)) or is_number(table.rows[0].cells[at]))]
    beside_inputs = text if features and len(text) == len(free) - features else free[features:]
    if features and not text and len(beside_inputs) == 1 and "y" in titles and "x" not in titles:  # No coordinate.
        beside_inputs = [titles.index("y")]
    columns = plain if len(plain) == 1 else table.marked_columns or beside_inputs
    doubtful = [at for at in columns if at in text or _BOOKKEEPING & set(words(table.title(at)))]
    if len(columns) == 1 or (columns and not doubtful):
        return columns
    raise ArchspecError(
        f"{table.path} does not show which columns hold the targets; name them in the recipe's `target_columns`, "
        f"from {examples([quoted(table.title(at)) for at in range(len(titles))], 12)}"
    )


def _roles(table: Table, wanted: Wanted) -> tuple[list[list[int]], list[int]]:
    """The columns of each input, and those of the targets."""
    vectors = sum(shape[0] for shape in wanted.inputs.values() if len(shape) == 1)
    targets, titles = _target_columns(table, wanted, vectors), [name.lower() for name in table.header]
    files, free = table.file_columns, table.free_columns
    files, free = [at for at in files if at not in targets], [at for at in free if at not in targets]
    if vectors and len(free) != vectors:
        raise ArchspecError(
            f"{table.path} has {len(free)} columns beside the targets, and the network takes {vectors} numbers"
        )
    needed = sum(len(shape) > 1 for shape in wanted.inputs.values())
    # A table may give both a file's name and its path.
    distinct = {str(table.files.find(table.rows[0].cells[at])) for at in files}
    if needed not in (len(files), len(distinct)):
        raise ArchspecError(f"{table.path} has {len(files)} columns of input files, and the network takes {needed}")
    inputs = []
    for name, shape in wanted.inputs.items():
        if len(shape) == 1:
            inputs.append(free[: shape[0]])
            del free[: shape[0]]
        else:
            inputs.append([files.pop(next((place for place, at in enumerate(files) if titles[at] == name.lower()), 0))])
    return inputs, targets


def _same_columns(first: Table, columns: list[int], other: Table) -> list[int]:
    titles = [name.lower() for name in other.header]
    if any(first.header) and any(titles) and first is not other:
        found = [titles.index(name) for at in columns if (name := first.header[at].lower()) in titles]
    else:
        found = [at for at in columns if at < len(titles)]
    return found if len(found) == len(columns) and any(any(other.column(at)) for at in found) else []


def _check_rows(table: Table, problems: list[str]) -> None:
    """Refuse a row that a stray delimiter has shifted, and files that are listed again with other targets."""
    width = max((at + 1 for at, name in enumerate(table.header) if name), default=len(table.header))
    ragged = width < len(table.header)
    firsts: dict[tuple[str, ...], Row] = {}
    for row in table.rows:
        if ragged and any(row.cells[width:]):
            problems.append(
                f"{table.path}:{row.line} has more cells than the header; quote any that hold `{table.delimiter}`"
            )
        key = tuple(row.cells[at] for at in (*table.file_columns, table.split_column) if at is not None)
        other = firsts.setdefault(key, row) if table.file_columns else row
        if other is not row and any(row.cells[at] != other.cells[at] for at in table.free_columns):
            problems.append(
                f"{table.path}:{row.line}: {quoted(key[0])} is also on line {other.line}, with other values; "
                "give each file one row"
            )


def _splits_of(table: Table, split: str, problems: list[str]) -> list[str]:
    if (at := table.split_column) is None:
        return [split] * len(table.rows)
    splits = [split_named(cell) for cell in table.column(at)]
    problems += [
        f"{table.path}:{row.line}: {quoted(row.cells[at])} is not train, validation or test"
        for row, named in zip(table.rows, splits, strict=True)
        if named is None
    ]
    return [named or split for named in splits]


def _files(table: Table, at: int, splits: Sequence[str], problems: list[str]) -> list[Path]:
    paths = []
    for row, split in zip(table.rows, splits, strict=True):
        found = table.files.find(row.cells[at], split) if row.cells[at] else []
        if len(found) != 1:
            fault = f"could be {found[0]} or {found[1]}" if found else f"is no file in {table.path.absolute().parent}"
            problems.append(f"{table.path}:{row.line}: {quoted(row.cells[at])} {fault}")
        paths += found[:1]
    return paths
