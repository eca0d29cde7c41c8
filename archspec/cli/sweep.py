"""The `--sweep` option: every combination of several values for some params."""

import itertools
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated

import typer

from archspec.diagnostics import quoted
from archspec.variants.sweeps import MAX_COMBINATIONS

_NUMBER = r"(-?\d{1,18}(?:\.\d{1,9})?)"
_RANGE = re.compile(rf"{_NUMBER} *\.\. *{_NUMBER}(?: *: *{_NUMBER})?")

SweepOption = Annotated[
    list[str] | None,
    typer.Option(
        "--sweep",
        metavar="NAME=A,B,...",
        help="Take each value of a param or of the input: scale=4,6,8, scale=2..8, width=0.5..1:0.25, input=160,224. "
        "Repeat it for all combinations.",
    ),
]


def parse_axes(options: Sequence[str] | None) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for option in options or ():
        name, equals, text = (part.strip() for part in option.partition("="))
        if not (name and equals):
            raise _refusal(f"{quoted(option)} is not a name and its values; write it like scale=4,6,8")
        if name in axes:
            raise _refusal(f"{quoted(name)} is also given by another --sweep")
        axes[name] = parse_values(name, text)
    return axes


def parse_ranges(options: Sequence[str]) -> dict[str, list[str] | None]:
    """The `--vary` options: each names a param, and may give its values as `--sweep` does."""
    parts = (option.partition("=") for option in options)
    return {name.strip(): parse_values(name, values) if equals else None for name, equals, values in parts}


def parse_values(name: str, text: str) -> list[str]:
    """Cut at the commas outside brackets, so that a value can be a list, a layer or a call."""
    cuts, depth = [-1], 0
    for index, character in enumerate(text):
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        elif character == "," and not depth:
            cuts.append(index)
    if depth:
        raise _refusal(f"the brackets in the values of {quoted(name)} do not match")
    values = [text[start + 1 : stop].strip() for start, stop in itertools.pairwise([*cuts, len(text)])]
    if "" in values:
        raise _refusal(f"{quoted(name)} has an empty value; write the values without spaces, like scale=4,6,8")
    values = [item for value in values for item in _range(name, value)]
    if len(set(values)) < len(values):
        raise _refusal(f"{quoted(name)} has the same value twice; a list is one value if it is in brackets")
    return values


def _range(name: str, text: str) -> list[str]:
    """`2..4` is 2, 3 and 4, and `0.5..1:0.25` is 0.5, 0.75 and 1.0. Any other text is one value."""
    if not (found := _RANGE.fullmatch(text)):
        return [text]
    if "." in found[1] + found[2] and not found[3]:
        raise _refusal(f"the range {quoted(text)} of {quoted(name)} needs a step, as in 0.5..1:0.25")
    first, last, step = (Decimal(number or 1) for number in found.groups())  # Decimals, so that 0.1 + 0.2 is 0.3.
    if last < first or step <= 0:
        raise _refusal(f"the range {quoted(text)} of {quoted(name)} must rise, by a step above 0")
    if (count := int((last - first) / step) + 1) > MAX_COMBINATIONS:
        raise _refusal(f"the range {quoted(text)} has {count:,} values, over the limit of {MAX_COMBINATIONS:,}")
    return [f"{first + index * step:f}" for index in range(count)]


def _refusal(message: str) -> typer.BadParameter:
    return typer.BadParameter(message, param_hint="--sweep")
