"""Position embeddings for another input size, resampled as timm does.

A ViT's table of 1 + 14x14 rows becomes one of 1 + 24x24: the class token's row stays, and the grid is resized.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from archspec.graph.graph import Graph, Node
from archspec.ops.base import Shape, show_shape
from archspec.weights.file import tensor_shapes
from archspec.weights.renaming import tensor_names

_MOST_EXTRA_TOKENS = 16  # Class, distillation and register tokens, which come before the patches.


class PositionResampling(NamedTuple):
    before: Shape  # The height and width of the grid.
    after: Shape
    shape: Shape  # Of the new table.

    def apply(self, table: Tensor) -> Tensor:
        rows = table.flatten(1).float()
        extra = rows.shape[1] - math.prod(self.before)
        grid = rows[None, :, extra:].unflatten(2, self.before)
        resized = functional.interpolate(grid, self.after, mode="bicubic", antialias=True)
        return torch.cat([rows[:, :extra], resized[0].flatten(1)], dim=1).reshape(self.shape)

    def __str__(self) -> str:
        return f"{show_shape(self.before)} to {show_shape(self.after)}"


def position_tables(stored: Graph, old: Node, graph: Graph, new: Node) -> dict[str, PositionResampling]:
    """The weights of a formula that lie over a grid of another shape than they were trained on, by their names."""
    if new.op.key != "formula":
        return {}
    grids = grid_of(stored, old), grid_of(graph, new)
    before, after = tensor_shapes(stored, old), tensor_shapes(graph, new)
    names = tensor_names(stored, old, graph, new)
    found = {name: _resampling(*grids, before[source], after[name]) for name, source in names.items()}
    return {name: resampling for name, resampling in found.items() if resampling}


def grid_of(graph: Graph, node: Node) -> Shape | None:
    """The height and width of the last image-like map that leads to a node, such as the patches of its tokens."""
    while node.inputs:
        node = graph.nodes[node.inputs[0]]
        if len(node.shape) == 3:
            return node.shape[1:]
    return None


def _resampling(before: Shape | None, after: Shape | None, stored: Shape, wanted: Shape) -> PositionResampling | None:
    """How a weight of the shape `stored` becomes `wanted`, if both are tables over grids that differ."""
    if before is None or after is None or before == after or stored[0] != wanted[0]:
        return None
    if (stored[1:], wanted[1:]) == (before, after):
        return PositionResampling(before, after, wanted)
    if len(stored) != 2 or len(wanted) != 2:
        return None
    extra = stored[1] - math.prod(before)
    is_table = 0 <= extra <= _MOST_EXTRA_TOKENS and wanted[1] == extra + math.prod(after)
    return PositionResampling(before, after, wanted) if is_table else None
