"""Receptive fields as torch measures them: the input pixels on which a unit's gradient is not zero."""

import functools
import math

import torch

from archspec.backend.lowering import lower

JOINS = {
    "concat": lambda parts: torch.cat(parts, 1),
    "add": lambda parts: functools.reduce(torch.add, parts),
    "multiply": lambda parts: functools.reduce(torch.mul, parts),
}


def dependence(graph, target, source=0, path=None, trials=1):
    """Which pixels of the input `source` each unit of node `target` depends on, as [channel, *unit, *pixel].

    `path` maps joins to the one input that lets gradients through. Max pools need many `trials`.
    """
    torch.manual_seed(0)
    shape = graph.nodes[target].shape
    units = math.prod(shape)
    # Each sample of the batch stands for one unit.
    values = {node.id: 0.5 + torch.rand(trials * units, *node.shape, dtype=torch.float64) for node in graph.inputs}
    leaf = values[source].requires_grad_()
    for node in map(graph.nodes.__getitem__, sorted(graph.needed_for([target]) - set(values))):
        inputs = [values[other] for other in node.inputs]
        if node.op.key in JOINS:
            chosen = (path or {}).get(node.id)
            inputs = [part if chosen in (None, index) else part.detach() for index, part in enumerate(inputs)]
            values[node.id] = JOINS[node.op.key](inputs)
        else:
            layer = lower(node.op, *graph.input_shapes(node)).build().double().eval().requires_grad_(False)
            for weight in layer.parameters():
                weight.uniform_(0.3, 0.7)  # Positive, so that no ReLU is off and nothing cancels.
            values[node.id] = layer(*inputs)
    gradient = torch.zeros_like(leaf)
    if values[target].requires_grad:
        picked = torch.eye(units, dtype=torch.float64).repeat(trials, 1).reshape(-1, *shape)
        gradient = torch.autograd.grad(values[target], leaf, picked)[0].abs()
    # An interpolation's weight of zero can come out as a rounding error.
    seen = gradient > 1e-13 * gradient.flatten(1).amax(1).view(-1, *[1] * (leaf.dim() - 1))
    return seen.any(1).reshape(trials, *shape, *leaf.shape[2:]).any(0)


def bounds(seen, axis):
    """The first and last pixel along `axis` for each unit, and which units see anything."""
    rank = (seen.dim() - 1) // 2
    along = seen.movedim(1 + rank + axis, -1).reshape(*seen.shape[: 1 + rank], -1, seen.shape[1 + rank + axis]).any(-2)
    pixels = torch.arange(along.shape[-1])
    return pixels.where(along, 10**9).amin(-1), pixels.where(along, -1).amax(-1), along.any(-1)


def extents(seen):
    """The widest unit's extent along each axis, or None if no unit sees anything."""
    if not seen.any():
        return None
    return tuple(int((last - first).max()) + 1 for first, last, _ in map(functools.partial(bounds, seen), _axes(seen)))


def _axes(seen):
    return range((seen.dim() - 1) // 2)


def paths(graph, target):
    """Every single path from an input to `target`, as the input that it takes at each join."""
    node = graph.nodes[target]
    if not node.inputs:
        yield {}
    elif node.op.key not in JOINS:
        yield from paths(graph, node.inputs[0])
    else:
        for index, source in enumerate(node.inputs):
            yield from ({target: index, **path} for path in paths(graph, source))


def smallest(graph, target):
    fields = filter(None, (extents(dependence(graph, target, path=path)) for path in paths(graph, target)))
    return tuple(map(min, zip(*fields, strict=True))) or None
