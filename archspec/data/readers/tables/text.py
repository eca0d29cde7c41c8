"""CSV as spreadsheets save it: its rows, and the numbers in its cells."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy

from archspec.data.arrays import Array
from archspec.data.problems import refuse
from archspec.diagnostics import ArchspecError, quoted

# What spreadsheets and data frames write where a value is missing.
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-", "?", "#value!", "#ref!", "#div/0!"})

_DELIMITERS = "\t;,|"
_SAMPLED_CHARACTERS = 50_000
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_PLAIN_NUMBERS = re.compile(r"[-+.\deE]*", re.ASCII)


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    """Thousands are grouped by the mark that is not the decimal one, a space or an apostrophe."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+"
    return re.compile(rf"[-+]?(?:{grouped}|\d+|(?=[{point}]\d))(?:[{point}]\d*)?(?:[eE][-+]?\d+)?")


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # By decimal mark.


class CsvRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))


def read_rows(path: Path) -> tuple[list[CsvRow], str]:
    """Give the rows that hold anything, all of one length, and the delimiter."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as failure:
        line = data.count(b"\n", 0, failure.start) + 1
        raise ArchspecError(f'{path}:{line} is not UTF-8 text; save the file as "CSV UTF-8"') from None
    text = text.rstrip("\x1a\0")
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text):  # Excel's way to name the delimiter, in a line of its own.
        delimiter = declared[1]
        rows = _split(path, text, delimiter)[1:]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _regular_rows(path, text[:_SAMPLED_CHARACTERS], each))
        rows = _split(path, text, delimiter)
    rows = [row for row in rows if any(row.cells)]
    width = max((len(row.cells) for row in rows), default=0)
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    return rows, delimiter


def _split(path: Path, text: str, delimiter: str) -> list[CsvRow]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [CsvRow(reader.line_num, cells if _are_plain(cells) else list(map(_cleaned, cells))) for cells in reader]
    except csv.Error as failure:
        raise ArchspecError(f"{path}:{reader.line_num} is not CSV: {failure}") from None


def _regular_rows(path: Path, text: str, delimiter: str) -> int:
    """Count the rows that a delimiter cuts into one and the same number of cells."""
    widths = Counter(len(row.cells) for row in _split(path, text, delimiter) if len(row.cells) > 1)
    return max(widths.values(), default=0)


def _are_plain(cells: Iterable[str]) -> bool:
    """Whether they have only the characters of numbers such as -1.5e3, which need no further care."""
    return bool(_PLAIN_NUMBERS.fullmatch("".join(cells)))


def _cleaned(cell: str) -> str:
    if not cell.isascii():
        cell = re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", cell))  # Invisible marks.
        cell = re.sub("[\u00a0\u202f\u2009]", " ", cell)  # Spaces that do not break.
    cell = cell.rstrip("\0").strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell  # Excel's way to keep leading zeros.


def shown(cell: str) -> str:
    return quoted(cell) if cell else "an empty cell"


def is_number(cell: str) -> bool:
    return any(number(cell, point) is not None for point in _NUMBERS)


def are_numeric(cells: Sequence[str]) -> bool:
    """Whether most are numbers, perhaps with a unit, so that the rest are mistakes. Yes and no are names here."""
    given = [cell for cell in cells if cell.lower() not in MISSING]
    numbers = [cell for cell in given if cell.lower() not in _FLAGS and is_number(cell.strip("%$€£° "))]
    return len(numbers) > len(given) / 2


def number(cell: str, point: str) -> float | None:
    """Read a cell with this decimal mark."""
    cell = cell.replace("−", "-").removeprefix("'")
    if not _NUMBERS[point].fullmatch(cell):
        return _FLAGS.get(cell.lower())
    return float(re.sub(rf"[^-+\deE{point}]", "", cell).replace(",", "."))


def read_numbers(
    path: Path, rows: Sequence[CsvRow], columns: Sequence[int], delimiter: str, ragged: bool = False
) -> Array:
    """Give the numbers in some columns of each row. One decimal mark must fit all of them.

    If `ragged`, a row may end early, and is filled up with NaN.
    """
    cells = [[row.cells[at] for at in columns] for row in rows]
    if ragged:
        for own in cells:
            while len(own) > 1 and own[-1].lower() in ("", "nan"):
                own.pop()
    table = numpy.full((len(rows), len(columns)), numpy.nan)
    if delimiter != ";" and all(map(_are_plain, cells)):
        with suppress(ValueError):  # The slower way below says which cell it is.
            return _filled(table, cells)

    readings = {point: [[number(cell, point) for cell in own] for own in cells] for point in _NUMBERS}
    faults = {point: _faults(path, rows, columns, reading) for point, reading in readings.items()}
    point = min(faults, key=lambda point: len(faults[point]))
    refuse(faults[point], "cells are not numbers")
    if not any(faults.values()):
        for row, own, with_point, with_comma in zip(rows, cells, readings["."], readings[","], strict=True):
            _refuse_two_readings(f"{path}:{row.line}", delimiter, own, with_point, with_comma)
    return _filled(table, readings[point])


def _filled(table: Array, rows: Sequence[Sequence[str | float | None]]) -> Array:
    for values, own in zip(table, rows, strict=True):
        values[: len(own)] = own
    return table


def _faults(path: Path, rows: Sequence[CsvRow], columns: Sequence[int], reading: list[list[float | None]]) -> list[str]:
    return [
        f"{path}:{row.line}: {shown(row.cells[at])} in column {at + 1} is not a plain number"
        for row, values in zip(rows, reading, strict=True)
        for at, value in zip(columns, values, strict=False)
        if value is None
    ]


def _refuse_two_readings(place: str, delimiter: str, *readings: Sequence[object]) -> None:
    """`1,234` has two. So has `1.234` between semicolons, which go with decimal commas."""
    for cell, with_point, with_comma in zip(*readings, strict=True):
        if with_point != with_comma and ("," in str(cell) or delimiter == ";"):
            raise ArchspecError(
                f"{place}: `{cell}` could be {with_point:g} or {with_comma:g}; "
                "save the numbers without thousands separators, or with another number of decimals"
            )
