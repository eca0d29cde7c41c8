"""Moves the layers that lead only to one input of a join, or only to a head, into a branch of it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from archspec.importers.recovery.tree import JOINS, SpecLayer
from archspec.importers.trace import TracedOp

_DEEPEST = 5  # Beyond this, references read better than further nesting.


def _area(step: TracedOp) -> int:
    return math.prod(step.shape[1:])


def _enlarges(step: TracedOp) -> bool:
    """Whether it makes a map larger, as a decoder does. To spread one value over a map is not that."""
    resizes = step.op is not None and step.op.key in ("upsample", "conv_transpose")
    return resizes and 1 < _area(step.inputs[0]) < _area(step)


def _shrinks(step: TracedOp) -> bool:
    return step.op is not None and step.op.reach == "window" and 2 * _area(step) < _area(step.inputs[0])


def is_u_shaped(steps: Sequence[TracedOp]) -> bool:
    """Whether maps are enlarged one after another, and never made smaller in between."""
    rises: dict[TracedOp, int] = {}
    for step in steps:
        before = max((rises[source] for source in step.value_inputs), default=0)
        if before and _shrinks(step):
            return False
        rises[step] = before + _enlarges(step)
    return max(rises.values()) > 1 and any(map(_shrinks, steps))


def holds_level(steps: Collection[TracedOp]) -> bool:
    """Whether a module of a U-shaped network goes down and up again."""
    return any(map(_shrinks, steps)) and any(map(_enlarges, steps))


def with_branches(layers: list[SpecLayer], output: TracedOp, u_shaped: bool = False) -> list[SpecLayer]:
    """Layers with weights keep their order. What cannot move into a branch stays before it, to be referred to."""
    uses = Counter([output, *(step for layer in layers for step in layer.reads)])
    sequence: list[SpecLayer] = []
    for layer in layers:
        if layer.key in (*JOINS, "head") and not layer.children:
            sequence = _gather(layer, sequence, uses, u_shaped)
        sequence.append(layer)
    return sequence


def _gather(join: SpecLayer, sequence: list[SpecLayer], uses: Counter[TracedOp], u_shaped: bool) -> list[SpecLayer]:
    """Gives a join its branches, and returns what is left of the layers before it."""
    branches = [SpecLayer("branch", (), step) for step in join.reads]
    wanted = [Counter([step]) for step in join.reads]
    visited: list[int] = []  # The branches that have taken layers with weights, the last to run first.
    # A concatenation of the results along a chain reads best as that chain and then a list of references.
    ordered = join.key in ("concat", "bundle")
    blocked = join.key == "concat" and sum(uses[step] > 1 for step in join.reads) > 2
    # The same goes for the levels of a U-Net, and for modules that hand several tensors on.
    one_by_one = join.key == "bundle" and not join.form
    picked = {step.inputs[0] for step in join.reads if step.op is not None and step.op.key == "pick"}
    skips = u_shaped and join.key != "head" and any(uses[step] > 1 for step in join.reads)
    left = []
    for layer in reversed(sequence):
        place = next((place for place, own in enumerate(wanted) if own[layer.gives] == uses[layer.gives]), None)
        if place is not None and (layer.key == "head" or layer.depth() >= _DEEPEST):
            place = None
        lower = layer.gives.shape[0] and 1 < _area(layer.gives) < max(map(_area, join.reads))
        takes_other = layer.key == "module" and not layer.reads[0].shape[0] and layer.reads[0] not in picked
        if (skips and lower) or (one_by_one and takes_other):
            place = None
        if layer.weights:
            blocked = blocked or place is None or not _in_order(place, visited, ordered)
            visited += [] if place is None else [place]
        if place is None or (layer.weights and blocked):
            left.append(layer)
        else:
            branches[place].children.insert(0, layer)
            wanted[place] += layer.uses()
    for branch in branches:
        branch.weights = sum(layer.weights for layer in branch.children)
        # The identity comes last in a sum and first in a gate.
        orders = [layer.order for layer in branch.children if layer.weights or not branch.weights]
        branch.order = min(orders, default=join.order if join.key == "add" else -1)
    join.children = branches if ordered else sorted(branches, key=lambda branch: branch.order)
    join.weights += sum(branch.weights for branch in branches)
    join.order = min((branch.order for branch in branches if branch.weights), default=join.order)
    return left[::-1]


def _in_order(place: int, visited: list[int], ordered: bool) -> bool:
    if not visited or place == visited[-1]:
        return True
    return place < visited[-1] if ordered else place not in visited
