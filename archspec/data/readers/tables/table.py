"""A CSV file with its header, its rows of data, and what can be told of its columns without the network."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from archspec.data.listing import TABLE_SUFFIXES, files_in, folders_in, has_samples, is_sample
from archspec.data.names import SPLIT_WORDS, TARGET_WORDS, split_named, words
from archspec.data.readers.layout import Wanted
from archspec.data.readers.tables.files import FileFinder
from archspec.data.readers.tables.text import MISSING, CsvRow, are_numeric, is_number, read_rows
from archspec.diagnostics import ArchspecError

_PROBED_ROWS = 200
_ID_TITLE = re.compile(r"(row[ _]?)?(id|idx)|unnamed(: \d+)?")
_NUMBERING_TITLE = re.compile(r"(row[ _]?)?(index|no\.?|nr\.?|row)")  # `NO` is also a gas, so its values count too.
_REMARK_TITLES = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})
_SPLIT_TITLES = frozenset({"split", "set", "subset", "usage", "partition", "dataset", "fold", "phase"})


@dataclass(frozen=True)
class CsvTable:
    path: Path
    header: list[str]  # Empty titles if there is none.
    rows: list[CsvRow]
    delimiter: str
    files: FileFinder
    file_columns: list[int]

    def column(self, at: int) -> list[str]:
        return [row.cells[at] for row in self.rows]

    def probe(self, at: int) -> list[str]:
        """Give enough of a column's cells to tell what kind it is."""
        return [row.cells[at] for row in _probes(self.rows)]

    @property
    def has_header(self) -> bool:
        return any(self.header)

    def title(self, at: int) -> str:
        return self.header[at] or f"column {at + 1}"

    @cached_property
    def _places(self) -> dict[str, int]:
        return {self.title(at).lower(): at for at in reversed(range(len(self.header)))}

    def place_of(self, title: str) -> int | None:
        return self._places.get(title.lower())

    def holds_text(self, at: int) -> bool:
        cells = self.probe(at)
        return not are_numeric(cells) and not all(is_number(cell) for cell in cells if cell.lower() not in MISSING)

    @cached_property
    def split_column(self) -> int | None:
        for at, title in enumerate(self.header):
            is_titled = bool(set(words(title)) & _SPLIT_TITLES) and any(map(split_named, self.probe(at)))
            if at not in self.file_columns and (
                is_titled or all(row.cells[at].lower() in SPLIT_WORDS for row in self.rows)
            ):
                return at
        return None

    def splits(self, default: str) -> list[str | None]:
        """Give each row's split, or None where its cell names none."""
        if self.split_column is None:
            return [default] * len(self.rows)
        return list(map(split_named, self.column(self.split_column)))

    @cached_property
    def free_columns(self) -> list[int]:
        """Those that could hold inputs or targets: not files, splits, row numbers or remarks."""
        taken = {*self.file_columns, self.split_column}
        filled = [at for at in range(len(self.header)) if at not in taken and any(row.cells[at] for row in self.rows)]
        if not self.has_header:
            return [at for at in filled if not self._counts_rows(at)] or filled
        titled = [at for at in filled if self.header[at] and not self._holds_ids(at)]
        return [at for at in titled if self.header[at].lower() not in _REMARK_TITLES] or titled

    def _counts_rows(self, at: int) -> bool:
        first = self.rows[0].cells[at]
        if at > 0 or len(self.rows) < 3 or first not in ("0", "1"):
            return False
        return all(row.cells[at] == str(number) for number, row in enumerate(self.rows, int(first)))

    def _holds_ids(self, at: int) -> bool:
        title = self.header[at].lower()
        if not _NUMBERING_TITLE.fullmatch(title):
            return bool(_ID_TITLE.fullmatch(title))
        cells = self.column(at)
        if not all(map(str.isdecimal, cells)):
            return self.holds_text(at)
        numbers = sorted(map(int, cells))
        are_distinct = len(set(numbers)) == len(numbers)
        return are_distinct and (title != "no" or numbers[-1] - numbers[0] < len(numbers))

    @property
    def marked_columns(self) -> list[int]:
        """Those whose title says that they hold targets."""
        return [at for at in self.free_columns if set(words(self.header[at])) & TARGET_WORDS]

    @property
    def is_for_targets(self) -> bool:
        """By its name or a column's. Others may be no more than a list of credits or sizes."""
        return bool(self.marked_columns or set(words(self.path.stem)) & {*TARGET_WORDS, *SPLIT_WORDS, "annotations"})


def _probes(rows: list[CsvRow]) -> list[CsvRow]:
    return rows[:: max(1, len(rows) // _PROBED_ROWS)]


def open_table(path: Path, wanted: Wanted, files: FileFinder | None = None) -> CsvTable:
    """Find the first row that is surely data, and the header among the rows above it. Titles and notes are dropped."""
    rows, delimiter = read_rows(path)
    rows = [row for row in rows if not row.cells[0].startswith("#") or any(row.cells[1:])]
    files = files or FileFinder(path.parent)
    if not rows:
        return CsvTable(path, [], [], delimiter, files, [])
    probes = _probes(rows)
    file_columns = _file_columns(probes, files) if wanted.rank else []
    is_data = _test_for_data(probes, file_columns, files)
    start = next((at for at, row in enumerate(rows) if is_data(row)), None)
    if start is None:  # A table of nothing but text begins with its header.
        return CsvTable(path, rows[0].cells, rows[1:], delimiter, files, file_columns)
    header, faulty = _find_header(rows[:start], list(filter(is_data, probes)), file_columns)
    body = [row for row in (*faulty, *rows[start:]) if row.cells != header]
    while body and not is_data(body[-1]) and len(body[-1].filled) == 1:  # Notes under the table.
        body.pop()
    return CsvTable(path, header or [""] * len(rows[0].cells), body, delimiter, files, file_columns)


def _test_for_data(probes: list[CsvRow], file_columns: list[int], files: FileFinder) -> Callable[[CsvRow], bool]:
    """Give the test for a row that is surely data: it names a file, or in a table without files, it holds numbers."""
    if not file_columns:
        return _holds_numbers
    at = file_columns[0]
    # Looking for a bare name walks all of the table's folder, which may be someone's home.
    are_bare = not all(is_sample(row.cells[at]) for row in probes[len(probes) // 2 :])

    def names_a_file(row: CsvRow) -> bool:
        cell = row.cells[at]
        return is_sample(cell) or cell.isdecimal() or bool(cell and are_bare and files.find(cell))

    return names_a_file


def _holds_numbers(row: CsvRow) -> bool:
    """Whether a row is data in a table without files: half of it is numbers, or it is full and has any."""
    filled, width = row.filled, len(row.cells)
    if len(filled) < min(2, width) or _is_numbered_header(row.cells):
        return False
    numbers = [cell for cell in filled if is_number(cell)]
    is_full = len(filled) == width > 2
    return len(numbers) >= len(filled) / 2 or (is_full and not all(map(str.isalpha, numbers)))


def _is_numbered_header(cells: list[str]) -> bool:
    """Whether it numbers the columns from 0, as pandas does, or has numbers for titles beside `label`."""
    others = [cell for cell in cells if cell and cell.lower() not in {*TARGET_WORDS, "y"}]
    if len(others) < 2 or len(cells) - cells.count("") < 3:
        return False
    has_label = any(cell.lower() in ("label", "class", "target") for cell in cells)
    return others == list(map(str, range(len(others)))) or (has_label and _increase(others))


def _increase(cells: Sequence[str]) -> bool:
    try:
        numbers = [float(cell) for cell in cells if not _ID_TITLE.fullmatch(cell.lower())]
    except ValueError:
        return False
    return numbers == sorted(set(numbers))


def _file_columns(rows: list[CsvRow], files: FileFinder) -> list[int]:
    """Give the columns of names with a suffix, or else the one whose bare names are most often those of files."""
    columns = [list(filter(None, cells)) for cells in zip(*(row.cells for row in rows), strict=True)]
    suffixed = []
    for at, cells in enumerate(columns):
        names = list(filter(is_sample, cells))
        if len(names) >= len(cells) / 3 and any(map(files.find, names)):
            suffixed.append(at)
    if suffixed:
        return suffixed
    found = {at: _count_files(cells, files) for at, cells in enumerate(columns)}
    likely = [at for at, count in found.items() if count and count >= (len(rows) - 1) / 2]
    # Row numbers can be the names of files too, so they come last.
    return sorted(likely, key=lambda at: (_numbers_rows(rows[0].cells[at]), -found[at]))[:1]


def _count_files(cells: list[str], files: FileFinder) -> int:
    are_measurements = any(re.fullmatch(r"-\d+|-?\d*[.,]\d+(e.*)?", cell) for cell in cells[-3:])
    return 0 if are_measurements else len({tuple(files.find(cell)) for cell in cells} - {()})


def _numbers_rows(title: str) -> bool:
    title = title.lower()
    return not title or title.startswith(("unnamed", "idx")) or bool(_NUMBERING_TITLE.fullmatch(title))


def _is_name(cell: str) -> bool:
    return cell[:1].isalpha() and cell.lower() not in MISSING


def _is_amount(cell: str) -> bool:
    return any(map(str.isdecimal, cell)) and not any(map(str.isalpha, cell))


def _find_header(above: list[CsvRow], data: list[CsvRow], file_columns: list[int]) -> tuple[list[str], list[CsvRow]]:
    """Give the header among the rows above the data, and the rows below it that are data with a mistake.

    The header is the row with the most names, since titles above it and units below it have fewer.
    """
    texts = {(at, cell) for row in data for at, cell in enumerate(row.cells) if _is_name(cell)}

    def likeness(row: CsvRow) -> tuple[bool, int, bool, bool]:
        """Give the signs that a row is the header, the strongest first."""
        names = len(list(filter(_is_name, row.cells)))
        shares_no_text = texts.isdisjoint(enumerate(row.cells))
        return _is_numbered_header(row.cells), names, _holds_titles(row, file_columns), shares_no_text

    def is_faulty_data(row: CsvRow) -> bool:
        return not texts.isdisjoint(enumerate(row.cells)) or _numbers_a_file(row, file_columns) or _has_amounts(row)

    wide = [row for row in above if _spans_columns(row, file_columns)]
    candidates = [row for row in wide if _holds_titles(row, file_columns) or texts.isdisjoint(enumerate(row.cells))]
    header = max(reversed(candidates), key=likeness, default=CsvRow(0, []))
    return header.cells, [row for row in above if row.line > header.line and is_faulty_data(row)]


def _numbers_a_file(row: CsvRow, file_columns: list[int]) -> bool:
    """Whether the cell for the file has a digit, as `img7` does."""
    return bool(file_columns) and any(row.cells[1:]) and any(map(str.isdecimal, row.cells[file_columns[0]]))


def _holds_titles(row: CsvRow, file_columns: list[int]) -> bool:
    titles = [row.cells[file_columns[0]]] if file_columns else row.filled
    return not _numbers_a_file(row, file_columns) and all(map(_is_name, titles))


def _spans_columns(row: CsvRow, file_columns: list[int]) -> bool:
    return len(row.filled) >= min(2, len(row.cells)) or any(row.cells[at] for at in file_columns)


def _has_amounts(row: CsvRow) -> bool:
    return any(map(_is_amount, row.cells))


def find_tables(root: Path, wanted: Wanted) -> dict[str, CsvTable]:
    """Give, by split, the tables in a folder that hold samples or name its files, or else those in its splits."""
    found = [(split_named(table.path.stem) or "train", table) for table in _tables_in(root, wanted)]
    if not found:
        for folder in folders_in(root):
            if split := split_named(folder.name):
                found += [(split, table) for table in _tables_in(folder, wanted)]
    for_targets = [(split, table) for split, table in found if table.is_for_targets]
    tables: dict[str, CsvTable] = {}
    for split, table in for_targets or found:
        other = tables.setdefault(split, table)
        if other is not table:
            raise ArchspecError(f"both {other.path} and {table.path} could be the {split} split; name one as the data")
    return tables


def _tables_in(folder: Path, wanted: Wanted) -> Iterator[CsvTable]:
    files = FileFinder(folder)
    may_hold_samples = wanted.rank == 0 or (wanted.rank == 1 and not has_samples(folder, 1))
    for path in map(Path, files_in(folder, TABLE_SUFFIXES)):
        if "submission" not in words(path.stem):
            table = open_table(path, wanted, files)
            if (table.file_columns or may_hold_samples) and len(table.free_columns + table.file_columns) > 1:
                yield table
