"""CSV as spreadsheets save it: its rows, and the numbers in its cells."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from archspec.data.listing import refuse
from archspec.diagnostics import ArchspecError, quoted

_DELIMITERS = "\t;,|"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
# By decimal mark. Thousands are grouped by the other mark, a space or an apostrophe.
_NUMBERS = {
    point: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+|(?=[{point}]\d))(?:[{point}]\d*)?{_EXPONENT}"
    )
    for point, group in ((".", ","), (",", "."))
}
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path) -> tuple[list[Row], str]:
    """The rows that hold anything, all of one length, and the delimiter."""
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data)).rstrip("\x1a\0")  # Which follows a byte-order mark.
    except UnicodeDecodeError as failure:
        line = data.count(b"\n", 0, failure.start) + 1
        raise ArchspecError(f'{path}:{line} is not UTF-8 text; save the file as "CSV UTF-8"') from None
    declared = re.match(r'"?sep=(.)"?[\r\n]', text)
    delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda each: _regularity(path, text[:50_000], each))
    rows = [row for row in _split(path, text, delimiter)[bool(declared) :] if any(row.cells)]
    width = max((len(row.cells) for row in rows), default=0)
    return [Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in rows], delimiter


def _split(path: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [Row(reader.line_num, list(map(_cleaned, cells))) for cells in reader]
    except csv.Error as failure:
        raise ArchspecError(f"{path}:{reader.line_num} is not CSV: {failure}") from None


def _regularity(path: Path, text: str, delimiter: str) -> int:
    """How many rows a delimiter cuts into one number of cells."""
    widths = Counter(len(row.cells) for row in _split(path, text, delimiter) if len(row.cells) > 1)
    return max(widths.values(), default=0)


def _cleaned(cell: str) -> str:
    if not cell.isascii():
        cell = re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", cell))
        cell = re.sub("[\u00a0\u202f\u2009]", " ", cell)
    cell = cell.rstrip("\0").strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell  # Excel's way to keep leading zeros.


def shown(cell: str) -> str:
    return quoted(cell) if cell else "an empty cell"


def is_number(cell: str) -> bool:
    return any(_number(cell, point) is not None for point in _NUMBERS)


def _number(cell: str, point: str) -> float | None:
    cell = cell.replace("−", "-").removeprefix("'")
    if not _NUMBERS[point].fullmatch(cell):
        return _FLAGS.get(cell.lower())
    return float(re.sub(rf"[^-+\deE{point}]", "", cell).replace(",", "."))


def read_numbers(path: Path, rows: Sequence[Row], columns: Sequence[int], delimiter: str) -> list[list[float]]:
    """The numbers in some columns of each row. One decimal mark must fit all of them."""
    readings = {point: [[_number(row.cells[at], point) for at in columns] for row in rows] for point in _NUMBERS}
    faults = {
        point: [
            (row, at)
            for row, values in zip(rows, table, strict=True)
            for at, value in zip(columns, values, strict=True)
            if value is None
        ]
        for point, table in readings.items()
    }
    point = min(faults, key=lambda point: len(faults[point]))
    problems = [
        f"{path}:{row.line}: {shown(row.cells[at])} in column {at + 1} is not a plain number"
        for row, at in faults[point]
    ]
    refuse(problems, "cells are not numbers")
    if not faults["."] and not faults[","]:
        for row, *both in zip(rows, *readings.values(), strict=True):
            for at, one, other in zip(columns, *both, strict=True):
                # Where the point is the decimal mark, commas or tabs separate the cells.
                if one != other and ("," in row.cells[at] or delimiter == ";"):
                    raise ArchspecError(
                        f"{path}:{row.line}: `{row.cells[at]}` could be {one:g} or {other:g}; "
                        "save the numbers without thousands separators, or with another number of decimals"
                    )
    return [[value or 0.0 for value in values] for values in readings[point]]
