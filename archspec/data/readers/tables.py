"""Finds the header, the rows and the columns of files in a CSV file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from archspec.data.decoding import is_sample, stem_of
from archspec.data.listing import SPLIT_WORDS, entries, files_under, folders_in, normal, split_named, words
from archspec.data.readers.csv_text import Row, is_number, read_rows
from archspec.data.readers.layout import Wanted
from archspec.diagnostics import ArchspecError

TABLE_SUFFIXES = (".csv", ".tsv")

TARGET_WORDS = frozenset({"label", "labels", "class", "classes", "target", "targets", "category", "tags"})
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-", "?", "#value!", "#ref!", "#div/0!"})
_ID_WORDS = frozenset({"id", "index", "idx", "unnamed", "no", "nr", "row"})
_REMARKS = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})
_SPLIT_HEADERS = frozenset({"split", "set", "subset", "usage", "partition", "dataset", "fold", "phase"})


class _Files:
    """Finds the file that a cell means: by its path, or else by its name, with or without the suffix."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def named(self) -> dict[str, list[Path]]:
        named: dict[str, list[Path]] = {}
        for file in filter(is_sample, files_under(self.folder)):
            stem = normal(stem_of(file)).lower()
            number = (stem.lstrip("0") or "0") if stem.isdecimal() else stem  # A spreadsheet drops leading zeros.
            for key in {normal(file.name).lower(), stem, number}:
                named.setdefault(key, []).append(file)
        return named

    def find(self, cell: str, split: str | None = None) -> list[Path]:
        path = PurePosixPath(cell.replace("\\", "/"))
        if is_sample(exact := self.folder / path) and os.path.isfile(exact):  # noqa: PTH113 (is_file can raise)
            return [exact]
        found = self.named.get(path.name.lower(), [])
        for depth, part in enumerate(reversed(path.parts[:-1]), start=2):
            narrower = [file for file in found if normal("".join(file.parts[-depth:][:1])).lower() == part.lower()]
            if not narrower:
                # A path from another machine still finds its file, but not that of another folder that is here.
                found = [] if depth == 2 and os.path.isdir(exact.parent) else found  # noqa: PTH112
                break
            found = narrower
        if split and len(path.parts) == 1:  # Splits may reuse a name, and the test folder holds only test samples.
            places = {file: set(map(split_named, file.parts[len(self.folder.parts) : -1])) for file in found}
            own = [file for file in found if split in places[file]]
            found = own or [file for file in found if "test" not in places[file]]
        return [file for file in found if path.name in (file.name, stem_of(file))] or found


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # Empty names if there is none.
    rows: list[Row]
    delimiter: str
    files: _Files
    file_columns: list[int]

    def column(self, at: int) -> list[str]:
        return [row.cells[at] for row in self.rows]

    def title(self, at: int) -> str:
        return self.header[at] or f"column {at + 1}"

    @cached_property
    def split_column(self) -> int | None:
        for at, name in enumerate(self.header):
            values = {cell.lower() for cell in self.column(at)}
            titled = set(words(name)) & _SPLIT_HEADERS and any(map(split_named, values))
            if at not in self.file_columns and (titled or values <= set(SPLIT_WORDS)):
                return at
        return None

    @cached_property
    def free_columns(self) -> list[int]:
        """Those that could hold inputs or targets."""
        taken = {*self.file_columns, self.split_column}
        free = [at for at in range(len(self.header)) if at not in taken and any(self.column(at))]
        if any(self.header):  # Rows' numbers have no title, or one such as `id`.
            free = [at for at in free if self.header[at] and not _is_id(self.header[at])]
            return [at for at in free if self.header[at].lower() not in _REMARKS] or free
        counting = [list(map(str, range(start, start + len(self.rows)))) for start in (0, 1)]
        return [at for at in free if self.column(at) not in counting] or free

    @property
    def marked_columns(self) -> list[int]:
        """Those whose title says that they hold targets."""
        return [at for at in self.free_columns if set(words(self.header[at])) & TARGET_WORDS]

    @property
    def is_for_targets(self) -> bool:
        """By its name or a column's. Others may be no more than a list of credits or sizes."""
        return bool(self.marked_columns or set(words(self.path.stem)) & {*TARGET_WORDS, *SPLIT_WORDS, "annotations"})


def _is_id(title: str) -> bool:
    return bool(words(title)) and set(words(title)) <= _ID_WORDS


def _file_columns(rows: list[Row], files: _Files) -> list[int]:
    columns = [[cell for cell in cells if cell] for cells in zip(*(row.cells for row in rows), strict=True)]
    names = [[cell for cell in cells if is_sample(Path(cell))] for cells in columns]
    if suffixed := [
        at for at, own in enumerate(names) if 3 * len(own) >= len(columns[at]) and any(map(files.find, own))
    ]:
        return suffixed
    # Without suffixes, labels and row numbers can be names of files too, so only the likeliest column counts.
    found = [len({tuple(files.find(cell)) for cell in cells} - {()}) for cells in columns]
    numbering = [set(words(cell)) <= _ID_WORDS - {"id"} and not cell.isdecimal() for cell in rows[0].cells]
    likely = [at for at, count in enumerate(found) if 2 * count >= len(rows) - 1 and count]
    return sorted(likely, key=lambda at: (numbering[at], -found[at]))[:1]


def _is_name(cell: str) -> bool:
    return cell[:1].isalpha() and cell.lower() not in MISSING


def _is_amount(cell: str) -> bool:
    return any(map(str.isdecimal, cell)) and not any(map(str.isalpha, cell))


def _is_numbering(cells: list[str]) -> bool:
    """Whether it numbers the columns, as pandas does if they have no names."""
    titles = [cell for cell in cells if cell and cell.lower() not in {*TARGET_WORDS, "y"}]
    return len(titles) > 1 and sum(map(bool, cells)) > 2 and titles == list(map(str, range(len(titles))))


def _header(above: list[Row], data: list[Row], files: list[int]) -> tuple[list[str], list[Row]]:
    """Among the rows `above` the first that is surely data: the header, and data with a missing file or a typo."""
    values = {pair for row in data for pair in enumerate(row.cells) if _is_name(pair[1])}

    def recurs(row: Row) -> bool:
        return not values.isdisjoint(enumerate(row.cells))

    def is_numbered(row: Row) -> bool:
        return bool(files and any(row.cells[1:]) and any(map(str.isdecimal, row.cells[files[0]])))

    def is_titles(row: Row) -> bool:
        return not is_numbered(row) and all(map(_is_name, [row.cells[files[0]]] if files else filter(None, row.cells)))

    candidates = [
        row
        for row in reversed(above)
        if (sum(map(bool, row.cells)) > 1 or any(row.cells[at] for at in files)) and (is_titles(row) or not recurs(row))
    ]
    # Titles above the header, and units below it, have fewer names.
    top = max(
        candidates,
        key=lambda row: (_is_numbering(row.cells), sum(map(_is_name, row.cells)), is_titles(row), not recurs(row)),
        default=Row(0, []),
    )
    below = [row for row in above if row.line > top.line]
    return top.cells, [row for row in below if recurs(row) or is_numbered(row) or any(map(_is_amount, row.cells))]


def open_table(path: Path, wanted: Wanted, files: _Files | None = None) -> Table:
    rows, delimiter = read_rows(path)
    rows = [row for row in rows if not row.cells[0].startswith("#") or any(row.cells[1:])]
    files = files or _Files(path.parent)
    probes = rows[:: max(1, len(rows) // 200)]
    columns = _file_columns(probes, files) if wanted.rank and rows else []

    suffixed = bool(columns) and all(is_sample(Path(row.cells[columns[0]])) for row in probes[len(probes) // 2 :])

    def is_data(row: Row) -> bool:
        if not columns:
            return 2 * sum(map(is_number, row.cells)) >= sum(map(bool, row.cells)) > 1 and not _is_numbering(row.cells)
        cell = row.cells[columns[0]]
        # Looking for a bare name walks all of the table's folder, which may be someone's home.
        return is_sample(Path(cell)) or cell.isdecimal() or bool(cell and not suffixed and files.find(cell))

    start = next((at for at, row in enumerate(rows) if is_data(row)), len(rows))
    header, faulty = _header(rows[:start], list(filter(is_data, probes)), columns)
    header = header or [""] * (len(rows[0].cells) if rows else 0)
    body = [row for row in (*faulty, *rows[start:]) if row.cells != header]
    while body and not is_data(body[-1]) and sum(map(bool, body[-1].cells)) == 1:  # Notes under the table.
        body.pop()
    return Table(path, header, body, delimiter, files, columns)


def find_tables(root: Path, wanted: Wanted) -> dict[str, Table]:
    """By split, the tables in a folder that give targets of its files or of vectors, or else those in its splits."""
    found = [(split_named(table.path.stem) or "train", table) for table in _tables_in(root, wanted)]
    for folder in () if found else folders_in(root):
        if split := split_named(folder.name):
            found += [(split, table) for table in _tables_in(folder, wanted)]
    found = [(split, table) for split, table in found if table.is_for_targets] or found
    tables: dict[str, Table] = {}
    for split, table in found:
        if (other := tables.setdefault(split, table)) is not table:
            raise ArchspecError(f"both {other.path} and {table.path} could be the {split} split; name one as the data")
    return tables


def _tables_in(folder: Path, wanted: Wanted) -> Iterator[Table]:
    files = _Files(folder)
    for path in entries(folder):
        if path.suffix.lower() in TABLE_SUFFIXES and "submission" not in words(path.stem):
            table = open_table(path, wanted, files)
            if (table.file_columns or not wanted.rank) and len(table.free_columns + table.file_columns) > 1:
                yield table
