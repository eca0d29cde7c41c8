"""A `Program` goes in, and the steps that compute it come out, or `NeedsTorch` with the nodes that have no kernel.

`lower_program` looks each op up in `table.py`. Its entry gives a view, or a term to be stored, from the views of its
inputs. The entries are in a file for each family: `products`, `pools`, `pointwise`, `shape_ops`, `attention`,
`recurrent`, and `formula` with `einsum`.
"""

from collections.abc import Sequence

from archspec.graph.graph import Graph
from archspec.inference.native.planning.concatenations import find_homes, slots
from archspec.inference.native.planning.fusion import StepBuilder, Unsupported
from archspec.inference.native.planning.lowering import (
    attention,
    formula,
    pointwise,
    pools,
    products,
    recurrent,
    shape_ops,
)
from archspec.inference.native.planning.lowering.table import Use, lower, rectified, view_shape
from archspec.inference.native.steps import Step
from archspec.inference.native.terms import Term
from archspec.inference.native.views import View, new_map
from archspec.inference.program import Program
from archspec.ops.joins import Concat

__all__ = ["attention", "formula", "pointwise", "pools", "products", "recurrent", "shape_ops"]  # They fill the table.

_MOST_PLANES = 4  # An input with so few channels is read as it lies; another is first made channels-last.


class NeedsTorch(Exception):
    def __init__(self, nodes: set[int]) -> None:
        self.nodes = nodes


def lower_program(
    builder: StepBuilder, program: Program, inputs: Sequence[View], outputs: Sequence[View]
) -> list[Step]:
    """Raises NeedsTorch with all the nodes that have no kernel."""
    graph, samples = program.graph, inputs[0].shape[0]
    homes, declined = _homes(graph, samples), set(program.layers)
    with_zeros = rectified(graph)
    values: list[View] = []
    for node in graph.nodes:
        builder.node, shape = node.path, view_shape(samples, node.shape)
        sources = [values[source] for source in node.inputs]
        value: Term | View = new_map(shape)
        if not sources:
            value = inputs[node.id] if node.shape[0] <= _MOST_PLANES else builder.channels_last(inputs[node.id])
        elif isinstance(node.op, Concat):
            value = homes[node.id]
            for source, channels in zip(sources, slots(graph, node), strict=True):
                builder.store(source, value.narrow(-1, channels))
        elif node.id not in declined:
            weights, has_zeros = program.weights[node.id], node.inputs[0] in with_zeros
            try:
                value = lower(node.op, Use(builder, sources, graph.input_shapes(node), shape, weights, has_zeros))
            except Unsupported:
                declined.add(node.id)
        values.append(builder.store(value, homes.get(node.id) or (None if value.shape == shape else new_map(shape))))
    if declined:
        raise NeedsTorch(declined)
    for output, view in zip(graph.outputs, outputs, strict=True):
        builder.store(values[output.node], view)
    return builder.finished()


def _homes(graph: Graph, samples: int) -> dict[int, View]:
    homes = find_homes(graph, graph.nodes)
    maps = {home.owner: new_map(view_shape(samples, graph.nodes[home.owner].shape)) for home in homes.values()}
    return {id: maps[owner].narrow(-1, channels) for id, (owner, channels) in homes.items()}
