"""Rows of values as aligned text, Markdown or CSV, and numbers as people read them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from archspec.diagnostics import printable

Cell = str | int | float | None
Rows = Sequence[Mapping[str, Cell]]  # Each maps the columns' titles to its cells.


def show_count(count: float) -> str:
    """`25.6 M`."""
    return _scaled(count, ("", "k", "M", "G", "T", "P"))


def show_bytes(count: float) -> str:
    """`102 MB`, in powers of 1,000."""
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB"))


def _scaled(count: float, units: Sequence[str]) -> str:
    power = 0
    while abs(count) >= 999.5 and power < len(units) - 1:
        count, power = count / 1000, power + 1
    return f"{count:.3g} {units[power]}".rstrip()


def text_table(rows: Rows) -> str:
    """Never wrapped or cut, so that a path can be copied and a line found with grep."""
    titles, *lines = _aligned(rows, markdown=False)[0]
    rule = ["-" * len(title) for title in titles]
    return "".join("  ".join(line).rstrip() + "\n" for line in (titles, rule, *lines)) if rows else ""


def markdown_table(rows: Rows) -> str:
    (titles, *lines), numeric = _aligned(rows, markdown=True)
    rule = ["-" * (len(title) - 1) + (":" if right else "-") for title, right in zip(titles, numeric, strict=True)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (titles, rule, *lines)) if rows else ""


def markdown_text(text: str) -> str:
    """Users' text, kept from becoming markup. An underscore inside a word is never markup."""
    return re.sub(r"[\\`*|<>\[\]&~#$]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"\\{found[0]}", printable(text))


def csv_table(rows: Rows) -> str:
    stream = io.StringIO()
    titles = _titles(rows)
    lines: list[Sequence[Cell]] = [titles, *([row.get(title) for title in titles] for row in rows)] if rows else []
    csv.writer(stream, lineterminator="\n").writerows(map(_no_formula, line) for line in lines)
    return stream.getvalue()


def _no_formula(cell: Cell) -> Cell:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    text = cell if cell.isprintable() else printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _titles(rows: Rows) -> list[str]:
    return list(dict.fromkeys(title for row in rows for title in row))


def _aligned(rows: Rows, markdown: bool) -> tuple[list[Sequence[str]], list[bool]]:
    """The titles and each row as padded text, and which columns hold numbers."""
    columns, numeric = [], []
    for title in _titles(rows):
        cells = [row.get(title) for row in rows]
        texts = [_text(cell, markdown) for cell in (title, *cells)]
        width = max(2, *map(len, texts))
        numeric.append(any(isinstance(cell, int | float) for cell in cells))
        columns.append([text.rjust(width) if numeric[-1] else text.ljust(width) for text in texts])
    return list(zip(*columns, strict=True)) or [()], numeric


def _text(cell: Cell, markdown: bool) -> str:
    if isinstance(cell, str):
        return markdown_text(cell) if markdown else cell if cell.isprintable() else printable(cell)
    return "" if cell is None else f"{cell:,}"
