"""Moves the layers that lead only to one input of a join, or only to a head, into a branch of it."""

from collections import Counter

from archspec.importers.recovery.tree import JOINS, SpecLayer
from archspec.importers.trace import TracedOp

_DEEPEST = 5  # Beyond this, references read better than further nesting.


def with_branches(layers: list[SpecLayer], output: TracedOp) -> list[SpecLayer]:
    """Layers with weights keep their order. What cannot move into a branch stays before it, to be referred to."""
    uses = Counter([output, *(step for layer in layers for step in layer.reads)])
    sequence: list[SpecLayer] = []
    for layer in layers:
        if layer.key in (*JOINS, "head") and not layer.children:
            sequence = _gather(layer, sequence, uses)
        sequence.append(layer)
    return sequence


def _gather(join: SpecLayer, sequence: list[SpecLayer], uses: Counter[TracedOp]) -> list[SpecLayer]:
    """Gives a join its branches, and returns what is left of the layers before it."""
    branches = [SpecLayer("branch", (), step) for step in join.reads]
    wanted = [Counter([step]) for step in join.reads]
    visited: list[int] = []  # The branches that have taken layers with weights, the last to run first.
    # A concatenation of the results along a chain reads best as that chain and then a list of references.
    blocked = join.key == "concat" and sum(uses[step] > 1 for step in join.reads) > 2
    left = []
    for layer in reversed(sequence):
        place = next((place for place, own in enumerate(wanted) if own[layer.gives] == uses[layer.gives]), None)
        if place is not None and (layer.key == "head" or layer.depth() >= _DEEPEST):
            place = None
        if layer.weights:
            blocked = blocked or place is None or not _in_order(place, visited, join.key == "concat")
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
    join.children = branches if join.key == "concat" else sorted(branches, key=lambda branch: branch.order)
    join.weights += sum(branch.weights for branch in branches)
    join.order = min((branch.order for branch in branches if branch.weights), default=join.order)
    return left[::-1]


def _in_order(place: int, visited: list[int], ordered: bool) -> bool:
    if not visited or place == visited[-1]:
        return True
    return place < visited[-1] if ordered else place not in visited
