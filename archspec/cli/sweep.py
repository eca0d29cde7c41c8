"""The `--sweep` option: every combination of several values for some params."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated

import typer

from archspec.diagnostics import quoted

MAX_COMBINATIONS = 1000

SweepOption = Annotated[
    list[str] | None,
    typer.Option(
        "--sweep",
        metavar="NAME=A,B,...",
        help="Take each of these values for a param, as in scale=4,6,8. Repeat it for all combinations.",
    ),
]


def parse_sweep(options: Sequence[str] | None, settings: Sequence[str] | None = None) -> list[list[str]]:
    """One list of `name=value` texts per combination, to append to the `--set` options in `settings`."""
    fixed = {setting.partition("=")[0].strip() for setting in settings or ()}
    axes: dict[str, list[str]] = {}
    for option in options or ():
        name, equals, text = (part.strip() for part in option.partition("="))
        if not (name and equals):
            raise _refusal(f"{quoted(option)} is not a name and its values; write it like scale=4,6,8")
        if name in axes or name in fixed:
            raise _refusal(f"{quoted(name)} is also given by {'--set' if name in fixed else 'another --sweep'}")
        axes[name] = _values(name, text)
    if (count := math.prod(map(len, axes.values()))) > MAX_COMBINATIONS:
        raise _refusal(f"these values make {count:,} combinations, over the limit of {MAX_COMBINATIONS:,}")
    choices = [[f"{name}={value}" for value in values] for name, values in axes.items()]
    return [list(combination) for combination in itertools.product(*choices)]


def sweep_label(combination: Sequence[str]) -> str:
    return " ".join(combination)


def _values(name: str, text: str) -> list[str]:
    """Cut at the commas outside brackets, so that a value can be a list, a layer or a call."""
    cuts, depth = [-1], 0
    for index, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            cuts.append(index)
    if depth:
        raise _refusal(f"the brackets in the values of {quoted(name)} do not match")
    values = [text[start + 1 : stop].strip() for start, stop in itertools.pairwise([*cuts, len(text)])]
    if "" in values:
        raise _refusal(f"{quoted(name)} has an empty value; write the values without spaces, like scale=4,6,8")
    if len(set(values)) < len(values):
        raise _refusal(f"{quoted(name)} has the same value twice; a list is one value if it is in brackets")
    return values


def _refusal(message: str) -> typer.BadParameter:
    return typer.BadParameter(message, param_hint="--sweep")
