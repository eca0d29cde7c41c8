"""Rows of values as aligned text, Markdown, HTML, LaTeX or CSV, and numbers as people read them."""

import csv
import html
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from archspec.diagnostics import printable
from archspec.views.latex import latex_text, tabular

Cell = str | int | float | None
Rows = Sequence[Mapping[str, Cell]]  # Each maps the columns' titles to its cells.
Format = Literal["text", "markdown", "html", "latex", "csv", "json"]


@dataclass(frozen=True, repr=False)
class Table:
    """Figures for programs and for people. It prints as text, and a notebook shows it as a table."""

    rows: Sequence[Mapping[str, Any]]  # Plain values, as in JSON and CSV.
    cells: Rows  # The same as people read them. The first column holds names.
    footnotes: Sequence[str] = ()
    notes: Sequence[str] = ()  # What was left out or assumed. Commands print them on standard error.

    def format(self, form: Format = "text") -> str:
        if form == "json":
            return json.dumps(self.rows, indent=2) + "\n"
        return csv_table(self.rows) if form == "csv" else formatted(self.cells, self.footnotes, form)

    def __repr__(self) -> str:
        return self.format() + "".join(f"note: {printable(note)}\n" for note in self.notes)

    def _repr_html_(self) -> str:
        return self.format("html") + formatted([], self.notes, "html")


def formatted(rows: Rows, footnotes: Sequence[str], form: Format) -> str:
    """A table for people, with some lines below it. In LaTeX those are comments, to be used in a caption."""
    lines = list(map(printable, footnotes))
    if form == "latex":
        return latex_table(rows) + "".join(f"% {line}\n" for line in lines)
    if form == "html":
        return html_table(rows) + "".join(f"<p>{_html_text(line)}</p>\n" for line in lines)
    if form == "markdown":
        return markdown_table(rows) + "".join(f"\n{markdown_text(line)}\n" for line in lines)
    if not lines:
        return text_table(rows)
    return text_table(rows) + "\n" + "".join(f"{line}\n" for line in lines)


def counted(count: int, noun: str) -> str:
    """`1 layer`, or `2 layers`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def show_count(count: float) -> str:
    """A count with three significant digits, as in `25.6 M`."""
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
    """Aligned columns. They are never wrapped or cut, so that a path can be copied and a line found with grep."""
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


def html_table(rows: Rows) -> str:
    lines, numeric = _aligned(rows, markdown=False)

    def row(line: Sequence[str], tag: str) -> str:
        sides = ("right" if right else "left" for right in numeric)
        cells = zip(sides, (_html_text(text.strip()) for text in line), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in cells) + "</tr>\n"

    return f"<table>\n{row(lines[0], 'th')}{''.join(row(line, 'td') for line in lines[1:])}</table>\n" if rows else ""


def _html_text(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")  # Notebooks set what is between two bare ones as maths.


def latex_table(rows: Rows) -> str:
    lines, numeric = _aligned(rows, markdown=False)
    titles, *body = ([_typeset(text.strip()) for text in line] for line in lines)
    return tabular("".join("r" if right else "l" for right in numeric), [titles], body)


def _typeset(text: str) -> str:
    """Shapes that start a cell, and a count that ends it, get multiplication signs."""
    signs = r"^(~?[\d.]+(x[\d.]+)+(?![\w.])( and |, )?)+| x \d+$"
    return latex_text(re.sub(signs, lambda found: found[0].replace("x", "×"), text))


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
    if cell is None:
        return ""
    if not isinstance(cell, str):
        return f"{cell:,}"
    if markdown:
        return markdown_text(cell)
    return cell if cell.isprintable() else printable(cell)  # The test is far quicker than the conversion.
