"""Shortening, joining, measuring and breaking the text of diagrams."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import ROUND_DOWN, Context, Decimal
from functools import lru_cache
from typing import TypeVar

from archspec.diagnostics import printable

_Word = TypeVar("_Word")

_MOST_OPTIONS = 3
_MOST_EXACT_DIGITS = 6
_PLAIN_EXPONENTS = range(-3, 6)  # Other numbers are written with a power of ten.
_SPACE_BEFORE_WORD = re.compile(r" (?=\D)")

# The reader's machine picks the font, so boxes are sized for the widest that it is likely to pick, DejaVu Sans.
# These are its advances in hundredths of an em, rounded up. Any other character is given the room of the widest.
_ADVANCES = {
    30: "'IJijl′",
    32: " ,.·",
    37: "/:;\\|-f",
    42: "()[]t!r″₀₁₂₃₄₅₆₇₈₉",
    53: "_sz",
    55: '"*`?c–',
    60: "FLkvxy",
    62: "aeo",
    64: "$0123456789EPSTYbdghnpqu{}",
    70: "ABCKRVXZΣαβγδεζηθικλμνξπρστυφχψ",
    79: "NU&DGHOQ",
    87: "#+<=>^w~×→−M",
    98: "m",
}
_ADVANCE = {character: width for width, characters in _ADVANCES.items() for character in characters}
_WIDEST = 110
_BOLD = 1.16


@lru_cache(maxsize=4096)
def text_width(text: str, size: float, bold: bool = False) -> float:
    """The width of a line in points."""
    letters = [letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter)]
    width = sum(_ADVANCE.get(letter, _WIDEST) for letter in letters) / 100 * size
    return width * _BOLD if bold else width


def times(sizes: Iterable[object]) -> str:
    """Sizes with a multiplication sign between each two, as a shape is written."""
    return "×".join(f"{size:g}" if isinstance(size, float) else str(size) for size in sizes)


def number_parts(value: float, digits: int = 4) -> tuple[str, int]:
    """A number's digits, and the power of ten that they are multiplied by.

    A number is never rounded, since 0.99999 must not read as 1. One of more than six digits is cut after `digits`, and
    ends in an ellipsis: 2/3 is `0.6666…`.
    """
    if isinstance(value, int):
        return str(value).replace("-", "−"), 0
    exact = Decimal(f"{value:.15g}").normalize()  # Further digits are the noise of binary fractions.
    exponent = 0 if exact.adjusted() in _PLAIN_EXPONENTS else exact.adjusted()
    shown = exact.scaleb(-exponent)
    digits = max(digits, shown.adjusted() + 2)  # A cut comes after the decimal point.
    if len(shown.as_tuple().digits) <= max(digits, _MOST_EXACT_DIGITS):
        text = f"{shown:f}"
    else:
        text = f"{Context(digits, ROUND_DOWN).plus(shown):f}…"
    return text.replace("-", "−"), exponent


def number_text(value: float, digits: int = 4) -> str:
    """`number_parts` on one line, as in `2.5e-5`."""
    text, exponent = number_parts(value, digits)
    return f"{text}e{exponent}" if exponent else text


def shorten(text: str, most: int = 36) -> str:
    """Users' text as one line of `most` characters at most, with the middle left out if it is longer."""
    text = printable(text)
    if len(text) <= most:
        return text
    head = most // 2
    tail = most - head - 1
    return f"{text[:head]}…{text[-tail:]}"


def symbol(name: str) -> str:
    """The Greek letter for a name such as `gamma`, and any other name as it is."""
    if name.islower():
        try:
            return unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}")
        except KeyError:
            pass
    return shorten(name, 24)


def either(options: Iterable[str]) -> str:
    """The distinct options as `a, b or c`. More than three are written as a range, from the first to the last."""
    distinct = [option for option in dict.fromkeys(options) if option]
    if len(distinct) < 2:
        return "".join(distinct)
    *others, last = distinct
    if len(distinct) <= _MOST_OPTIONS:
        return f"{', '.join(others)} or {last}"
    return f"{others[0]} … {without_stem(last, others[0])}"


def without_stem(text: str, earlier: str) -> str:
    """Leave out the words that an earlier item of a list has said: after `stage 1`, `stage 2` becomes `2`."""
    stem, _, _ = earlier.rpartition(" ")
    return text.removeprefix(f"{stem} ")


def fill_lines(words: Sequence[_Word], fits: Callable[[list[_Word]], bool]) -> list[list[_Word]]:
    """Each line takes as many words as fit, and at least one."""
    lines: list[list[_Word]] = []
    for word in words:
        if lines and fits([*lines[-1], word]):
            lines[-1].append(word)
        else:
            lines.append([word])
    return lines


def break_paragraph(text: str, size: float, width: float, bold: bool = False) -> Iterator[str]:
    """Lines that never exceed `width`. They break at a space, if possible not before a number, as in `stage 1`."""
    line = ""
    for character in " ".join(text.split()):
        if text_width(line + character, size, bold) > width:
            spaces = [space.start() for space in _SPACE_BEFORE_WORD.finditer(line + character)]
            if spaces:
                end = spaces[-1]
            elif " " in line:
                end = line.rindex(" ")
            else:
                end = len(line)
            yield line[:end]
            line = line[end:]
        line = (line + character).lstrip()
    yield line
