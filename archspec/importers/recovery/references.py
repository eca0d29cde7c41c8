"""Gives a `from` to each layer that does not read the one before it, and a `like` to each that borrows a size.

[a = conv(x), b = relu(a), c = pool(a)]   ->   [a: conv, relu, {from: a, pool}]
"""

from collections.abc import Mapping

from archspec.importers.recovery.tree import JOINS, SpecLayer
from archspec.importers.trace import TracedOp


def add_references(
    layers: list[SpecLayer], current: TracedOp, output: TracedOp, visible: Mapping[TracedOp, SpecLayer]
) -> None:
    """`current` arrives at the list, and `output` must leave it. `visible` holds what a reference can reach."""
    visible = dict(visible)
    for layer in layers:
        if layer.key == "head":  # It passes on what arrives.
            [branch] = layer.children
            add_references(branch.children, current, branch.gives, visible)
            continue
        source = _first_read(layer, current)
        if source is not current:
            _refer(layer, "from", visible[source])
        if layer.key in JOINS:
            for branch in layer.children:
                add_references(branch.children, source, branch.gives, visible)
        elif layer.key == "layers":
            add_references(layer.children, source, layer.gives, visible)
        elif len(layer.reads) > 1 and layer.key != "reuse":
            _refer(layer, "like", visible[layer.reads[1]])
        current = layer.gives
        visible[current] = layer
    if current is not output:
        ending = SpecLayer("from", (output,), output)
        _refer(ending, "from", visible[output])
        layers.append(ending)


def _refer(layer: SpecLayer, field: str, target: SpecLayer) -> None:
    layer.references[field] = target
    target.referenced = True


def _first_read(layer: SpecLayer, current: TracedOp) -> TracedOp:
    """Gives what a layer starts from. A join whose branches start from different tensors takes the `current` one."""
    if layer.key not in JOINS:
        return layer.reads[0]
    starts = {
        _first_read(branch.children[0], current) if branch.children else branch.gives for branch in layer.children
    }
    return starts.pop() if len(starts) == 1 else current
