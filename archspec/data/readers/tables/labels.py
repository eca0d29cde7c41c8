"""A lone column of targets: whether it holds numbers or names, and if names, one or several in a cell."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from archspec.data.arrays import Array
from archspec.data.names import CLASS_WORDS, words
from archspec.data.problems import refuse
from archspec.data.readers.tables.text import MISSING, are_numeric, number, shown
from archspec.diagnostics import ArchspecError, quoted
from archspec.recipe import TaskName

_FEW_CLASSES = 20
_NUMBER_LIST = re.compile(r"\d+( ?[;|] ?\d+)+|\d+(, \d+)+")
_FRACTION = re.compile(r"\d+\.0*[1-9]\d*")
_COMMA_LIST = re.compile(r"\d+(,\d+)+")


class Cell(NamedTuple):
    place: str
    text: str


def holds_names(cells: Sequence[Cell], title: str, delimiter: str, task: TaskName | None) -> bool:
    """Whether the column holds names and not numbers. Without a `task`, it asks where it could hold either."""
    texts = list(dict.fromkeys(cell.text for cell in cells))
    if task == "multilabel":
        return not set(texts) <= {"0", "1"}
    if task == "classification":
        return not all(map(_is_whole_number, texts)) or bool(_differ_in_zeros(texts))
    if task is not None:
        return False
    if any(map(_NUMBER_LIST.fullmatch, texts)) or not are_numeric([cell.text for cell in cells]):
        return True
    has_class_title = bool(set(words(title)) & CLASS_WORDS)
    if pair := _differ_in_zeros(texts) or (has_class_title and _differ_in_last_zeros(texts)):
        raise ArchspecError(
            f"{quoted(pair[0])} and {quoted(pair[1])} in the column {quoted(title)} could be one number or two "
            "classes; spell them alike, or set the recipe's `task` to classification or regression"
        )
    # Semicolons separate the cells where the comma is the decimal mark. `1,234` is asked about as a number.
    lists = [text for text in texts if _COMMA_LIST.fullmatch(text) and number(text, ".") is None]
    if lists and (delimiter != ";" or has_class_title):
        raise ArchspecError(
            f"{quoted(lists[0])} in the column {quoted(title)} could be a number or several labels; "
            "set the recipe's `task` to regression or multilabel"
        )
    return False


def _is_whole_number(text: str) -> bool:
    """Such as `3`, `3.0` or numpy's `3.0e+00`, but not `yes`."""
    value = number(text, ".")
    return value is not None and value.is_integer() and text[-1].isdecimal()


def _differ_in_zeros(texts: Sequence[str]) -> tuple[str, str] | None:
    """Find two spellings of one number, such as `01` and `1`."""
    spellings: dict[int, str] = {}
    for text in filter(str.isdecimal, texts):
        other = spellings.setdefault(int(text), text)
        if other != text:
            return other, text
    return None


def _differ_in_last_zeros(texts: Sequence[str]) -> tuple[str, str] | None:
    """Find two codes that are one number with a fraction, such as the sections `1.1` and `1.10`."""
    spellings: dict[str, str] = {}
    for text in filter(_FRACTION.fullmatch, texts):
        other = spellings.setdefault(text.rstrip("0"), text)
        if other != text:
            return other, text
    return None


def read_names(cells: Sequence[Cell], title: str, task: TaskName | None) -> tuple[Array, list[str], TaskName]:
    """Give a name for each sample, or else a row of 0 and 1 for each, with the labels that the columns stand for."""
    distinct = {cell.text for cell in cells if cell.text}
    separator = next((mark for mark in ";|," if any(mark in text for text in distinct)), " ")
    labels = {text: _labels_in(text, separator) for text in (*distinct, "")}
    chosen = task or _choose_task(distinct, labels, separator, title, len(cells))
    _refuse_missing(cells, chosen, is_asked_for=task is not None)
    if chosen != "multilabel":
        refuse_misspelt(cells, sorted(distinct))
        return numpy.array([cell.text for cell in cells]), [], chosen

    names = sorted({label for own in labels.values() for label in own}, key=_in_natural_order)
    refuse_misspelt(cells, names)
    places = {name: at for at, name in enumerate(names)}
    table = numpy.zeros((len(cells), len(names)), numpy.uint8)
    for row, cell in zip(table, cells, strict=True):
        row[[places[label] for label in labels[cell.text]]] = 1
    return table, names, chosen


def _labels_in(text: str, separator: str) -> list[str]:
    """Read `sea;sun`, and Python's `['sea', 'sun']`."""
    parts = re.sub(r"^\[(.*)\]$", r"\1", text).split(separator)
    return list(filter(None, (part.strip(" '\"") for part in parts)))


def _in_natural_order(name: str) -> tuple[int, str]:
    return int(name) if name.isdecimal() else 0, name


def _choose_task(distinct: set[str], labels: dict[str, list[str]], separator: str, title: str, rows: int) -> TaskName:
    """Labels recur in other company, and the words of a class's name do not, or not by themselves."""
    uses = Counter(label for text in distinct for label in labels[text])
    recur = len(uses) < len(distinct) or any(uses[text] > 1 for text in distinct)
    if separator != " " and (recur or all(map(str.isdecimal, uses))):
        return "multilabel"
    phrases = sorted(text for text in distinct if " " in text)
    made_of_classes = [text for text in phrases if distinct.issuperset(labels[text])]
    is_plural = bool({"labels", "tags", "classes"} & set(words(title)))
    if recur and phrases and (is_plural or len(made_of_classes) > 1):
        raise ArchspecError(
            f"{quoted(phrases[0])} in the column {quoted(title)} could be one class or several labels; "
            "set the recipe's `task` to classification or multilabel"
        )
    if len(distinct) > max(_FEW_CLASSES, rows // 3):
        raise ArchspecError(
            f"the column {quoted(title)} has {len(distinct):,} different texts in {rows:,} rows, such as "
            f"{quoted(min(distinct))}; write amounts as plain numbers, or set the recipe's `task` to classification"
        )
    return "classification"


def _refuse_missing(cells: Sequence[Cell], task: TaskName, is_asked_for: bool) -> None:
    """`NA` is also North America and `-` a sign, so they are labels once the task is named. `#N/A` never is."""
    problems = []
    for place, text in cells:
        if text.lower() not in MISSING or (not text and task == "multilabel"):
            continue
        if not text or text.startswith("#"):
            problems.append(f"{place}: {shown(text)} is no label")
        elif not is_asked_for:
            problems.append(f"{place}: {shown(text)} is no label, unless the recipe's `task` says {task}")
    refuse(problems, "rows have no usable label")


def refuse_misspelt(cells: Sequence[Cell], names: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    problems = []
    for name in names:
        plain = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")
        other = spellings.setdefault(plain, name) if len(name) > 1 else name  # `a` and `A` are two letters.
        if other != name:
            places = [[place for place, text in cells if each in text] for each in (name, other)]
            problems.append(
                f"{min(places, key=len)[0]}: {quoted(name)} and {quoted(other)} differ only in case or punctuation; "
                "spell them alike"
            )
    refuse(problems, "names are spelt in two ways")
