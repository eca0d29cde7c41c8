"""Gives a `from` to each layer that does not read the one before, and names to all that need them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import count

from archspec.importers.recovery.tree import JOINS, SpecLayer, walk
from archspec.importers.trace import TracedOp
from archspec.language.spec.names import RESERVED


def link(layers: list[SpecLayer], current: TracedOp, output: TracedOp, visible: Mapping[TracedOp, SpecLayer]) -> None:
    """`current` arrives at the list, and `output` must leave it. `visible` holds what a reference can reach."""
    visible = dict(visible)
    for layer in layers:
        branched = layer.key in (*JOINS, "head")
        start = _common_start(layer, current) if branched else layer.reads[0]
        if start is not current and layer.key != "head":
            _refer(layer, "from", visible[start])
        if branched:
            for branch in layer.children:
                link(branch.children, current if layer.key == "head" else start, branch.gives, visible)
        elif layer.key == "layers":
            link(layer.children, start, layer.gives, visible)
        elif layer.reads[1:] and layer.key != "reuse":
            _refer(layer, "like", visible[layer.reads[1]])
        if layer.key != "head":
            current, visible[layer.gives] = layer.gives, layer
    if current is not output:
        layers.append(SpecLayer("from", (output,), output))
        _refer(layers[-1], "from", visible[output])


def _refer(layer: SpecLayer, field: str, target: SpecLayer) -> None:
    layer.references[field] = target
    target.referenced = True


def _common_start(join: SpecLayer, current: TracedOp) -> TracedOp:
    starts = {_start(branch, current) for branch in join.children}
    return starts.pop() if len(starts) == 1 else current


def _start(branch: SpecLayer, current: TracedOp) -> TracedOp:
    if not branch.children:
        return branch.gives
    first = branch.children[0]
    return _common_start(first, current) if first.key in JOINS else first.reads[0]


def legal_name(name: str, taken: Collection[str] = ()) -> str:
    """The name, or the nearest one that the language allows and that is free."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:40]
    name = f"{name}_layer" if name in RESERVED else name if re.search("[A-Za-z]", name) else f"layer{name}"
    return next(choice for choice in _numbered(name) if choice not in taken)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in count(2))


def assign_names(layers: list[SpecLayer], reserved: Collection[str]) -> None:
    """Names differ within a list. What is referred to has a name that nothing else in the block could have."""
    everything = list(walk(layers))
    for siblings in (layers, *(layer.children for layer in everything)):
        taken: set[str] = set()
        for layer in sorted(siblings, key=lambda layer: layer.key != "head"):  # A head's name is its output's key.
            if layer.name:
                layer.name = legal_name(layer.name, taken)
                taken.add(layer.name)
    counts = Counter(layer.name for layer in everything)
    heads = Counter(layer.name for layer in everything if layer.key == "head")
    automatic = {"group", "ref", "out", "main", "shortcut", "x", "gate", *reserved, *(each.key for each in everything)}
    for layer in everything:
        clashes = not layer.name or counts[layer.name] > 1 or re.sub(r"_\d+$", "", layer.name) in automatic - {"layers"}
        if layer.key == "head":
            clashes = layer.name in ("out", *reserved) or heads[layer.name] > 1
            heads[layer.name] -= clashes
        if clashes and (layer.referenced or layer.key == "head"):
            base = layer.name or ("group" if layer.key == "layers" else layer.key)
            base += "_" * base[-1].isdigit()
            counts[layer.name] -= 1
            layer.name = next(name for number in count(1) if not counts[name := f"{base}{number}"])
            counts[layer.name] += 1
