"""Moves the layers that lead only to one input of a join, or only to a head, into a branch of it.

    [a = conv(x), b = relu(a), add(b, x)]   ->   [add: [[conv, relu], []]]

Layers with weights keep their order. What cannot move into a branch stays before the join, to be referred to.
"""

from collections import Counter

from archspec.importers.recovery.levels import area
from archspec.importers.recovery.tree import BRANCHED, SpecLayer, is_bundle
from archspec.importers.trace import TracedOp

_DEEPEST = 5  # Beyond this many joins within joins, references read better than further nesting.


def with_branches(layers: list[SpecLayer], output: TracedOp, u_shaped: bool = False) -> list[SpecLayer]:
    """`output` is the tensor that leaves the list."""
    read_counts = Counter([output, *(step for layer in layers for step in layer.reads)])
    result: list[SpecLayer] = []
    for layer in layers:
        if layer.key in BRANCHED and not layer.children:
            result = _fill_branches(layer, result, read_counts, u_shaped)
            _settle_order(layer)
        result.append(layer)
    return result


def _fill_branches(
    join: SpecLayer, before: list[SpecLayer], read_counts: Counter[TracedOp], u_shaped: bool
) -> list[SpecLayer]:
    """Goes backwards through the layers `before` a join, and returns those that stay there."""
    join.children = [SpecLayer("branch", (), step) for step in join.reads]
    branch_reads = [Counter([step]) for step in join.reads]
    shared_inputs = [step for step in join.reads if read_counts[step] > 1]
    takes_skip = u_shaped and join.key != "head" and bool(shared_inputs)
    # A concatenation of the results along a chain reads best as that chain and then a list of references.
    weights_may_move = join.key != "concat" or len(shared_inputs) <= 2
    filled: list[int] = []  # The branch that took each layer with weights, from the last layer to the first.
    staying = []
    for layer in reversed(before):
        place = _only_reader(layer.gives, branch_reads, read_counts)
        if place is not None and _reads_better_outside(layer, join, takes_skip):
            place = None
        if layer.weighted_layers:
            weights_may_move = weights_may_move and place is not None and _keeps_order(join, place, filled)
            place = place if weights_may_move else None
        if place is None:
            staying.append(layer)
            continue
        join.children[place].children.insert(0, layer)
        branch_reads[place] += layer.outer_reads()
        if layer.weighted_layers:
            filled.append(place)
    return staying[::-1]


def _only_reader(step: TracedOp, branch_reads: list[Counter[TracedOp]], read_counts: Counter[TracedOp]) -> int | None:
    """Finds the branch, if any, that holds all the readers of a tensor."""
    return next((place for place, reads in enumerate(branch_reads) if reads[step] == read_counts[step]), None)


def _reads_better_outside(layer: SpecLayer, join: SpecLayer, takes_skip: bool) -> bool:
    if layer.key == "head" or layer.join_depth() >= _DEEPEST:
        return True
    if takes_skip and 1 < area(layer.gives) < max(map(area, join.reads)):
        return True  # It is a U-Net's lower level, and the levels stand in one list.
    if join.key == "bundle" and not join.structure and layer.key == "module" and is_bundle(layer.reads[0]):
        # So do cells in a row, unless this bundle hands on a member of the very bundle that the cell reads.
        picked_from = [step.inputs[0] for step in join.reads if step.op is not None and step.op.key == "pick"]
        return layer.reads[0] not in picked_from
    return False


def _has_fixed_order(join: SpecLayer) -> bool:
    """The branches of a sum or a product may change places, and those of a concatenation may not."""
    return join.key in ("concat", "bundle")


def _keeps_order(join: SpecLayer, place: int, filled: list[int]) -> bool:
    """Tells whether a layer with weights still runs before the later ones if it moves into the branch at `place`."""
    if not filled or place == filled[-1]:
        return True
    return place < filled[-1] if _has_fixed_order(join) else place not in filled


def _settle_order(join: SpecLayer) -> None:
    """Sorts the branches as the model runs them. An identity comes last in a sum, and first in a gate."""
    for branch in join.children:
        weighted = [layer for layer in branch.children if layer.weighted_layers]
        branch.weighted_layers = sum(layer.weighted_layers for layer in weighted)
        if branch.children:
            branch.order = min(layer.order for layer in weighted or branch.children)
        else:
            branch.order = join.order if join.key == "add" else -1
    if not _has_fixed_order(join):
        join.children.sort(key=lambda branch: branch.order)
    join.weighted_layers += sum(branch.weighted_layers for branch in join.children)
    join.order = min((branch.order for branch in join.children if branch.weighted_layers), default=join.order)
