"""Which columns of a table hold the targets, and which make each input of the network.

An input takes a column of files, or else columns of values: a vector takes numbers and one-hot categories, an
embedding takes ids or categories, and a signal or a sequence of ids takes all columns of numbers that are left.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from archspec.data.arrays import ANY
from archspec.data.names import TARGET_WORDS, words
from archspec.data.problems import examples
from archspec.data.readers.layout import Wanted
from archspec.data.readers.tables.labels import Cell, refuse_misspelt
from archspec.data.readers.tables.table import CsvTable
from archspec.data.readers.tables.text import number
from archspec.data.record import Column, TableFormat
from archspec.diagnostics import ArchspecError, argument, quoted, suggest

# Numbers that tables often give beside the targets.
_BOOKKEEPING = frozenset({"id", "idx", "index", "fold", "kfold"})
_MOST_LABELS = 1000


class InputColumns(NamedTuple):
    """The columns that make one input."""

    form: Literal["file", "values", "sequence"]
    places: list[int]
    columns: tuple[Column, ...] = ()  # Their titles and categories. A sequence has none, since its length may vary.


def _is_bookkeeping(table: CsvTable, at: int) -> bool:
    return bool(_BOOKKEEPING & set(words(table.title(at))))


def _value_inputs(table: CsvTable, wanted: Wanted) -> list[str]:
    """Name the inputs whose values are in the table itself: vectors, and signals if no column names files for them."""
    vectors = [name for name, shape in wanted.inputs.items() if len(shape) == 1]
    signals = [name for name, shape in wanted.inputs.items() if len(shape) == 2]
    others = len(wanted.inputs) - len(vectors) - len(signals)
    return vectors + signals if len(table.file_columns) <= others else vectors


def _sequence_input(table: CsvTable, wanted: Wanted) -> str | None:
    """Name the input that takes a row of any length: a signal, or a lone input of ids that are no categories."""
    names = _value_inputs(table, wanted)
    signals = [name for name in names if len(wanted.inputs[name]) == 2]
    if signals:
        return signals[0]
    has_only_ids = len(wanted.inputs) == 1 and list(wanted.ids) == names
    has_numbers = len(_texts(table)) < min(2, len(table.free_columns) - 1)  # One column of text may be the label.
    return names[0] if has_only_ids and has_numbers else None


def _texts(table: CsvTable) -> list[int]:
    return [at for at in table.free_columns if table.holds_text(at)]


def _places(table: CsvTable, titles: Iterable[str]) -> list[int]:
    """Find those of the titles that the table has."""
    return [at for at in map(table.place_of, titles) if at is not None]


def target_columns(table: CsvTable, wanted: Wanted) -> list[int]:
    """Choose by the first rule that applies, and ask where none does."""
    if wanted.target_columns:
        return [_place(table, title) for title in wanted.target_columns]
    columns = _as_in_training(table, wanted) or _of_masks(table, wanted) or _by_title(table)
    columns = columns or _beside_inputs(table, wanted)
    doubtful = [at for at in columns if table.holds_text(at) or _is_bookkeeping(table, at)]
    if len(columns) == 1 or (columns and not doubtful):
        return columns
    titles = [quoted(table.title(at)) for at in range(len(table.header))]
    raise ArchspecError(
        f"{table.path} does not show which columns hold the targets; name them in the recipe's `target_columns`, "
        f"from {examples(titles, 12)}"
    )


def _as_in_training(table: CsvTable, wanted: Wanted) -> list[int]:
    if wanted.table is None or not (wanted.table.has_header and table.has_header):
        return []
    places = _places(table, wanted.table.targets)
    return places if len(places) == len(wanted.table.targets) else []


def _of_masks(table: CsvTable, wanted: Wanted) -> list[int]:
    """For a network that gives a map, one of several columns of files holds the targets."""
    wants_files = wanted.gives_map or (wanted.may_give_map and not table.free_columns)
    if not wants_files or len(table.file_columns) < 2:
        return []
    return _target_files(table)[:1] or table.file_columns[-1:]


def _target_files(table: CsvTable) -> list[int]:
    return [at for at in table.file_columns if set(words(table.title(at))) & {*TARGET_WORDS, "mask", "masks"}]


def _by_title(table: CsvTable) -> list[int]:
    """Give the one column called `label` or the like, or else all that have such a word in their title."""
    plain = [at for at in table.marked_columns if table.title(at).lower() in TARGET_WORDS]
    return plain if len(plain) == 1 else table.marked_columns


def _place(table: CsvTable, title: str) -> int:
    at = table.place_of(title)
    if at is None:
        hint = suggest(title, map(table.title, range(len(table.header))), "columns")
        raise ArchspecError(f"{table.path} has no column {quoted(title)}; {hint}")
    return at


def _beside_inputs(table: CsvTable, wanted: Wanted) -> list[int]:
    """Give the columns that the inputs leave over, where no title says which are the targets."""
    free, names = table.free_columns, _value_inputs(table, wanted)
    if not names:
        return free
    texts, spare = _texts(table), len(free) - _count_values(table, wanted, names)
    if len(texts) == spare and set(texts) & {*free[:1], *free[-1:]}:
        return texts
    y = _places(table, ["y"])
    if y and not _places(table, ["x"]) and (spare <= 1 or texts):  # Beside `x`, it is a coordinate.
        return y
    if _sequence_input(table, wanted) and ((ends := texts or labels_at_the_ends(table)) or spare < 1):
        return ends if len(ends) == 1 else []
    if texts:
        return _only_one_left_over(table, wanted, names)
    return free[len(free) - spare :]


def _count_values(table: CsvTable, wanted: Wanted, names: Sequence[str]) -> int:
    """Count the values that these inputs take. Without a network, they take all columns but one."""
    count = sum(math.prod(wanted.inputs[name]) for name in names)
    return count or len(table.free_columns) - 1


def _only_one_left_over(table: CsvTable, wanted: Wanted, names: Sequence[str]) -> list[int]:
    """With categories among the inputs, find the one column without which the others fill them."""
    size = _count_values(table, wanted, names)
    columns = {at: _describe([table], at) for at in table.free_columns}
    fitting = [
        target
        for target in columns
        if sum(widths([column for at, column in columns.items() if at != target], size)) == size
    ]
    return fitting if len(fitting) == 1 and not wanted.ids else []


def labels_at_the_ends(table: CsvTable) -> list[int]:
    """Give the first and the last column of a table of signals, as far as they hold nothing but class numbers."""
    ends = []
    for at in dict.fromkeys([*table.free_columns[:1], *table.free_columns[-1:]]):
        values = {number(cell, ".") for cell in table.column(at)}
        are_whole = all(value is not None and value.is_integer() and -1 <= value < _MOST_LABELS for value in values)
        if are_whole and 1 < len(values) <= max(2, len(table.rows) / 2):
            ends.append(at)
    return ends


def choose_inputs(tables: Sequence[CsvTable], wanted: Wanted, targets: Sequence[int]) -> list[InputColumns]:
    """Share out the first table's columns among the inputs. The categories are those of all tables."""
    table, names = tables[0], _value_inputs(tables[0], wanted)
    chosen = _file_inputs(table, wanted, targets)
    if not names:
        return [chosen[name] for name in wanted.inputs]
    free = {at: _describe(tables, at) for at in table.free_columns if at not in targets}
    sequence = _sequence_input(table, wanted)

    def precedence(name: str) -> tuple[bool, bool, bool]:
        """An input takes the column of its own name. Embeddings choose next, and a sequence takes what is left."""
        return name == sequence, table.place_of(name) not in free, name not in wanted.ids

    for name in sorted(names, key=precedence):
        if name == sequence:
            chosen[name] = _sequence(table, list(free), name)
            continue
        places = _take(table, free, name, wanted, is_last=len(chosen) == len(wanted.inputs) - 1)
        chosen[name] = InputColumns("values", places, tuple(map(free.pop, places)))
    return [chosen[name] for name in wanted.inputs]


def _sequence(table: CsvTable, free: Sequence[int], name: str) -> InputColumns:
    places = [at for at in free if not table.holds_text(at) and not _is_bookkeeping(table, at)]
    if not places:
        raise ArchspecError(f"{table.path} has no columns of numbers for the input {quoted(name)}")
    return InputColumns("sequence", places)


def _has_categories(columns: dict[int, Column]) -> bool:
    return any(column.categories for column in columns.values())


def _describe(tables: Sequence[CsvTable], at: int) -> Column:
    title = tables[0].title(at)
    if not tables[0].holds_text(at):
        return Column(title=title)
    cells = [
        Cell(f"{table.path}:{row.line}", row.cells[own])
        for table in tables
        for own in _places(table, [title])
        for row in table.rows
    ]
    texts = {cell.text for cell in cells}
    refuse_misspelt(cells, sorted(texts))
    return Column(title=title, categories=tuple(sorted(texts - {""})))


def _file_inputs(table: CsvTable, wanted: Wanted, targets: Sequence[int]) -> dict[str, InputColumns]:
    """An input takes the column of files that has its name, and else the next one."""
    files = [at for at in table.file_columns if at not in targets]
    names = [name for name in wanted.inputs if name not in _value_inputs(table, wanted)]
    if not names:
        return {}
    distinct = {str(table.files.find(table.rows[0].cells[at])) for at in files}  # One may be a name, and one a path.
    if len(names) not in (len(files), len(distinct)):
        raise ArchspecError(f"{table.path} has {len(files)} columns of input files, and the network takes {len(names)}")
    chosen = {}
    for name in sorted(names, key=lambda name: table.place_of(name) not in files):
        named = table.place_of(name)
        at = named if named is not None and named in files else files[0]
        files.remove(at)
        chosen[name] = InputColumns("file", [at], (Column(title=table.title(at)),))
    return chosen


def widths(columns: Sequence[Column], size: int) -> list[int]:
    """Give the numbers that each column adds to a vector. Two categories are one-hot, or if `size` is less, 0 or 1."""
    one_hot = [len(column.categories) or 1 for column in columns]
    return one_hot if size in (ANY, sum(one_hot)) else [1 if width == 2 else width for width in one_hot]


def _take(table: CsvTable, free: dict[int, Column], name: str, wanted: Wanted, is_last: bool) -> list[int]:
    """Give the columns of one flat input: that of its name, or else the next ones that fill it."""
    if len(wanted.inputs[name]) > 1:
        raise ArchspecError(f"a row of {table.path} can hold one signal; name files for the input {quoted(name)}")
    size, places = wanted.inputs[name][0], list(free)
    named = table.place_of(name)
    if named in free and not is_last:
        places.sort(key=lambda at: at != named)
    elif name in wanted.ids and not is_last:
        places.sort(key=lambda at: not free[at].categories)

    for count in [len(places)] if is_last else range(1, len(places) + 1):
        columns = [free[at] for at in places[:count]]
        if size in (ANY, count if name in wanted.ids else sum(widths(columns, size))):
            return places[:count]
    columns = list(free.values())
    if name in wanted.ids or not _has_categories(free):
        raise ArchspecError(
            f"{table.path} has {len(columns)} columns beside the targets, and the network takes {size} numbers"
        )
    counted = [f"{quoted(each.title)} has {len(each.categories):,}" for each in columns if each.categories]
    raise ArchspecError(
        f"the columns of {table.path} make {sum(widths(columns, ANY)):,} numbers, with one for each category "
        f"({examples(counted, 8)}), and the input {quoted(name)} takes {size}; "
        f"change the spec, or pass {argument('input')}"
    )


def match_inputs(table: CsvTable, wanted: Wanted, stored: TableFormat, targets: Sequence[int]) -> list[InputColumns]:
    """Find the columns that made each input in training: by their titles, or without a header, by their order."""
    chosen = _file_inputs(table, wanted, targets)
    by_title = table.has_header and stored.has_header
    free = [at for at in table.free_columns if at not in targets]
    described = dict(zip(wanted.inputs, stored.inputs, strict=True))
    names = sorted(_value_inputs(table, wanted), key=lambda name: not described[name])  # A sequence comes last.
    for name in names:
        columns = described[name]
        chosen[name] = _same_values(table, columns, free, by_title) if columns else _sequence(table, free, name)
        free = [at for at in free if at not in chosen[name].places]
    if free and names and described[names[-1]] and not by_title:
        raise ArchspecError(f"{table.path} has more columns than the network takes, and no header to choose them by")
    return [chosen[name] for name in wanted.inputs]


def _same_values(table: CsvTable, columns: tuple[Column, ...], free: list[int], by_title: bool) -> InputColumns:
    if by_title:
        return InputColumns("values", [_place(table, column.title) for column in columns], columns)
    if len(free) < len(columns):
        raise ArchspecError(f"{table.path} has {len(free)} columns of inputs, and the network takes {len(columns)}")
    return InputColumns("values", free[: len(columns)], columns)


def unused_targets(table: CsvTable, wanted: Wanted) -> list[int]:
    """Give the columns of targets that a table for `predict` may have beside its inputs."""
    stored = wanted.table
    if table.has_header:
        return _titled_as_targets(table, wanted)
    if stored and len(table.header) == stored.width - len(stored.targets):
        return []
    if stored and len(table.header) == stored.width and not stored.has_header:
        return _places(table, stored.targets)
    return (_texts(table) or labels_at_the_ends(table)[:1]) if _sequence_input(table, wanted) else []


def _titled_as_targets(table: CsvTable, wanted: Wanted) -> list[int]:
    marked = [*table.marked_columns, *_target_files(table)]
    if wanted.table is None:
        return _places(table, wanted.classes) + marked
    inputs = {column.title for columns in wanted.table.inputs for column in columns}
    return _places(table, wanted.table.targets) + [at for at in marked if table.title(at) not in inputs]
