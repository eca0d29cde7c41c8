"""Where in the input the positions of a layer lie, also when they are tokens, windows or patches."""

import math

import torch
from torch import Tensor

from archspec.backend.lowering import lower
from archspec.graph.graph import Graph, Node


def places(graph: Graph, layer: Node) -> Tensor:
    """A grid laid over the input, each cell of which holds the index of a position of `layer`.

    The positions' numbers are carried back through each layer that only moves them. A class token has no cell.
    """
    numbers = torch.arange(math.prod(layer.shape[1:])).view(layer.shape[1:])
    node = layer
    while node.inputs and numbers.dim():
        sources = [graph.nodes[id] for id in sorted(node.value_inputs)]
        if _may_move_positions(node, sources):
            if (carried := _carried_back(graph, node, numbers)) is None:
                break
            node, numbers = sources[0], carried
        elif same := [source for source in sources if source.shape[1:] == node.shape[1:]]:
            node = same[0]  # The earliest is the shortcut of a residual block.
        else:
            break
    return numbers


def _may_move_positions(node: Node, sources: list[Node]) -> bool:
    """A roll or a reshape does. So may a formula that changes the shape, such as one that drops a class token."""
    if node.op.passes_values and not node.op.is_random:
        return True
    changes_shape = len(sources) == 1 and sources[0].shape != node.shape
    return changes_shape and (node.op.passes_values or node.op.kind == "formula")


def _carried_back(graph: Graph, node: Node, numbers: Tensor) -> Tensor | None:
    """The number of the position that each position of the node's input goes to, if each goes to just one."""
    shapes = graph.input_shapes(node)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        source, *others = (torch.ones(1, *shape, dtype=torch.float64, requires_grad=True) for shape in shapes)
        output = lower(node.op, *shapes).build().double().eval()(source, *others)
        shares, sums = (
            torch.autograd.grad(output, source, weights.expand_as(output), retain_graph=True)[0][0]
            for weights in (output.new_ones(()), numbers.double())
        )
    carried = sums / shares
    return carried[0].round().long() if ((carried - carried[0].round()).abs() < 1e-6).all() else None
