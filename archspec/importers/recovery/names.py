"""Makes the model's names legal and distinct, and names the layers that others refer to."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import count, takewhile
from typing import TypeVar

from archspec.importers.recovery.tree import SpecLayer, walk
from archspec.language.spec.names import RESERVED

Item = TypeVar("Item")

_LONGEST_NAME = 40
# The language or the writer gives these to layers and branches that have no name.
_AUTOMATIC_NAMES = {"group", "ref", "out", "main", "shortcut", "x", "gate"}


def legal_name(name: str, taken: Collection[str] = ()) -> str:
    """Gives the name, or the nearest one that the language allows and that is free: `a_b_2` for a taken `a.b`."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST_NAME]
    if name in RESERVED:
        name = f"{name}_layer"
    elif not re.search("[A-Za-z]", name):
        name = f"layer{name}"
    if name not in taken:
        return name
    return next(f"{name}_{number}" for number in count(2) if f"{name}_{number}" not in taken)


def common_start(rows: Iterable[Sequence[Item]]) -> tuple[Item, ...]:
    """Gives `(a, b)` for the rows `[a, b, c]` and `[a, b, d]`."""
    shared = takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return tuple(column[0] for column in shared)


def assign_names(layers: list[SpecLayer], inputs: Collection[str]) -> None:
    """Makes names differ within each list, and gives what is referred to a name that is unique in the whole block."""
    all_layers = list(walk(layers))
    _name_siblings(layers)
    for layer in all_layers:
        _name_siblings(layer.children)

    uses = Counter(layer.name for layer in all_layers)
    head_uses = Counter(layer.name for layer in all_layers if layer.key == "head")
    automatic = {*_AUTOMATIC_NAMES, *inputs, *(layer.key for layer in all_layers)} - {"layers"}
    for layer in all_layers:
        name = layer.name
        if layer.key == "head":
            if name == "out" or name in inputs or head_uses[name] > 1:
                head_uses[name] -= 1
                _add_number(layer, uses)
        elif layer.referenced and (not name or uses[name] > 1 or re.sub(r"_\d+$", "", name) in automatic):
            _add_number(layer, uses)


def _name_siblings(siblings: list[SpecLayer]) -> None:
    taken: set[str] = set()
    # Heads choose first, since a head's name is its output's key.
    for layer in sorted(siblings, key=lambda layer: layer.key != "head"):
        if layer.name:
            layer.name = legal_name(layer.name, taken)
            taken.add(layer.name)


def _add_number(layer: SpecLayer, uses: Counter[str]) -> None:
    """Renames a layer to the first of `conv1`, `conv2` and so on that is free."""
    stem = layer.name or ("group" if layer.key == "layers" else layer.key)
    if stem[-1].isdigit():
        stem += "_"
    uses[layer.name] -= 1
    layer.name = next(f"{stem}{number}" for number in count(1) if not uses[f"{stem}{number}"])
    uses[layer.name] += 1
