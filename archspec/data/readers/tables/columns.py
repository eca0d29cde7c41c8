"""Which columns of a table hold the targets, and which make each input of the network.

An input takes a column of files, or else columns of values: a vector takes numbers and one-hot categories, an
embedding takes ids or categories, and a signal or a sequence of ids takes all columns of numbers that are left.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from archspec.data.arrays import ANY
from archspec.data.names import TARGET_WORDS, words
from archspec.data.problems import examples
from archspec.data.readers.layout import Wanted
from archspec.data.readers.tables.table import Table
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


def _is_bookkeeping(table: Table, at: int) -> bool:
    return bool(_BOOKKEEPING & set(words(table.title(at))))


def _value_inputs(table: Table, wanted: Wanted) -> list[str]:
    """Name the inputs whose values are in the table itself: vectors, and signals if no column names files for them."""
    vectors = [name for name, shape in wanted.inputs.items() if len(shape) == 1]
    signals = [name for name, shape in wanted.inputs.items() if len(shape) == 2]
    others = len(wanted.inputs) - len(vectors) - len(signals)
    return vectors + signals if len(table.file_columns) <= others else vectors


def _has_sequence(table: Table, wanted: Wanted) -> bool:
    names = _value_inputs(table, wanted)
    has_signal = any(len(wanted.inputs[name]) == 2 for name in names)
    return has_signal or (list(wanted.inputs) == list(wanted.ids) == names[:1] and not _texts(table)[1:])


def _texts(table: Table) -> list[int]:
    return [at for at in table.free_columns if table.holds_text(at)]


def target_columns(table: Table, wanted: Wanted) -> list[int]:
    """Choose by the first rule that applies, and ask where none does."""
    if wanted.target_columns:
        return [_place(table, title) for title in wanted.target_columns]
    if wanted.table and wanted.table.has_header and table.has_header:
        stored = [table.place_of(title) for title in wanted.table.targets]
        if None not in stored:
            return [at for at in stored if at is not None]
    files, marked = table.file_columns, table.marked_columns
    if wanted.may_give_map and len(files) > 1 and (wanted.gives_map or not table.free_columns):
        return _target_files(table)[:1] or files[-1:]
    plain = [at for at in marked if table.title(at).lower() in TARGET_WORDS]
    columns = plain if len(plain) == 1 else marked or _beside_inputs(table, wanted)
    if len(columns) == 1 or (columns and not any(table.holds_text(at) or _is_bookkeeping(table, at) for at in columns)):
        return columns
    titles = [quoted(table.title(at)) for at in range(len(table.header))]
    raise ArchspecError(
        f"{table.path} does not show which columns hold the targets; name them in the recipe's `target_columns`, "
        f"from {examples(titles, 12)}"
    )


def _target_files(table: Table) -> list[int]:
    return [at for at in table.file_columns if set(words(table.title(at))) & {*TARGET_WORDS, "mask", "masks"}]


def _place(table: Table, title: str) -> int:
    at = table.place_of(title)
    if at is None:
        hint = suggest(title, map(table.title, range(len(table.header))), "columns")
        raise ArchspecError(f"{table.path} has no column {quoted(title)}; {hint}")
    return at


def _beside_inputs(table: Table, wanted: Wanted) -> list[int]:
    """Give the columns that the inputs leave over, where no title says which are the targets."""
    free, names = table.free_columns, _value_inputs(table, wanted)
    if not names:
        return free
    texts, y = _texts(table), table.place_of("y")
    is_y = y in free and table.place_of("x") is None  # Beside `x`, it is a coordinate.
    shapes = [wanted.inputs[name] for name in names]
    spare = len(free) - sum(shape[0] * shape[-1] if len(shape) == 2 else shape[0] for shape in shapes)
    if any(ANY in shape for shape in shapes):
        spare = 1
    if texts and len(texts) == spare and set(texts) & {free[0], free[-1]}:
        return texts
    if y is not None and is_y and spare <= 1:
        return [y]
    if _has_sequence(table, wanted):
        ends = texts or labels_at_the_ends(table)
        if ends or spare < 1:
            return ends if len(ends) == 1 else []
    if texts:  # They are categories among the inputs, so the numbers of columns do not tell.
        return free[-1:]
    return free[-spare:] if spare > 0 else []


def labels_at_the_ends(table: Table) -> list[int]:
    """Give the first and the last column of a table of signals, as far as they hold nothing but class numbers."""
    ends = []
    for at in dict.fromkeys([*table.free_columns[:1], *table.free_columns[-1:]]):
        values = {number(cell, ".") for cell in table.column(at)}
        are_whole = all(value is not None and value.is_integer() and -1 <= value < _MOST_LABELS for value in values)
        if are_whole and 1 < len(values) <= max(2, len(table.rows) / 2):
            ends.append(at)
    return ends


def choose_inputs(tables: Sequence[Table], wanted: Wanted, targets: Sequence[int]) -> list[InputColumns]:
    """Share out the first table's columns among the inputs. The categories are those of all tables."""
    table, names = tables[0], _value_inputs(tables[0], wanted)
    chosen = _file_inputs(table, [name for name in wanted.inputs if name not in names], targets)
    free = {at: _describe(tables, at) for at in table.free_columns if at not in targets} if names else {}
    fixed = [name for name in names if len(wanted.inputs[name]) == 1]
    if _has_sequence(table, wanted) and not (len(names) == 1 and names[0] in wanted.ids and _has_categories(free)):
        fixed = [name for name in fixed if len(names) > 1]

    # An input takes the column of its own name. Embeddings choose next, since they prefer columns of text.
    for name in sorted(fixed, key=lambda name: (table.place_of(name) not in free, name not in wanted.ids)):
        is_last = len(chosen) == len(wanted.inputs) - 1
        places = _take(table, free, name, wanted, is_last)
        chosen[name] = InputColumns("values", places, tuple(free.pop(at) for at in places))
    for name in names:
        if name not in chosen:
            places = [at for at, column in free.items() if not column.categories and not _is_bookkeeping(table, at)]
            chosen[name], free = InputColumns("sequence", places), {}
            if not places:
                raise ArchspecError(f"{table.path} has no columns of numbers for the input {quoted(name)}")
    return [chosen[name] for name in wanted.inputs]


def _has_categories(columns: dict[int, Column]) -> bool:
    return any(column.categories for column in columns.values())


def _describe(tables: Sequence[Table], at: int) -> Column:
    title = tables[0].title(at)
    if not tables[0].holds_text(at):
        return Column(title=title)
    places = [(table, table.place_of(title)) for table in tables]
    texts = {cell for table, own in places if own is not None for cell in table.column(own)}
    return Column(title=title, categories=tuple(sorted(texts - {""})))


def _file_inputs(table: Table, names: Sequence[str], targets: Sequence[int]) -> dict[str, InputColumns]:
    """An input takes the column of files that has its name, and else the next one."""
    files = [at for at in table.file_columns if at not in targets]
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


def _take(table: Table, free: dict[int, Column], name: str, wanted: Wanted, is_last: bool) -> list[int]:
    """Give the columns of one flat input: that of its name, or else the next ones that fill it."""
    size, places = wanted.inputs[name][0], list(free)
    named = table.place_of(name)
    if named is not None and named in free and len(wanted.inputs) > 1 and not is_last:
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


def match_inputs(table: Table, wanted: Wanted, stored: TableFormat, targets: Sequence[int]) -> list[InputColumns]:
    """Find the columns that made each input in training: by their titles, or without a header, by their order."""
    names = _value_inputs(table, wanted)
    chosen = _file_inputs(table, [name for name in wanted.inputs if name not in names], targets)
    by_title = table.has_header and stored.has_header
    free = [at for at in table.free_columns if at not in targets]
    described = dict(zip(wanted.inputs, stored.inputs, strict=True))
    for name in sorted(names, key=lambda name: not described[name]):
        columns = described[name]
        if not columns:
            places = [at for at in free if not table.holds_text(at) and not _is_bookkeeping(table, at)]
        elif by_title:
            places = [_place(table, column.title) for column in columns]
        else:
            places = free[: len(columns)]
        if not places or len(places) < len(columns):
            raise ArchspecError(f"{table.path} has too few columns for the input {quoted(name)}")
        chosen[name] = InputColumns("values" if columns else "sequence", places, columns)
        free = [at for at in free if at not in places]
    if free and names and not by_title and all(stored.inputs):
        raise ArchspecError(f"{table.path} has more columns than the network takes, and no header to choose them by")
    return [chosen[name] for name in wanted.inputs]


def unused_targets(table: Table, wanted: Wanted) -> list[int]:
    """Give the columns of targets that a table for `predict` may have beside its inputs."""
    stored = wanted.table
    if table.has_header:
        titles = stored.targets if stored and stored.has_header else (*wanted.target_columns, *wanted.classes)
        places = [at for at in map(table.place_of, titles) if at is not None]
        own_titles = {column.title for columns in stored.inputs for column in columns} if stored else set()
        return places + [
            at for at in (*table.marked_columns, *_target_files(table)) if table.title(at) not in own_titles
        ]
    if stored and not stored.has_header and len(table.header) == stored.width:
        return [_place(table, title) for title in stored.targets]
    lacks_them = stored is not None and len(table.header) == stored.width - len(stored.targets)
    if _has_sequence(table, wanted) and not lacks_them:
        return _texts(table) or labels_at_the_ends(table)[:1]
    return []
