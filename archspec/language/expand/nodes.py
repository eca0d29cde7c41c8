"""The graph while it grows."""

import math

from archspec.graph.graph import Graph, Node
from archspec.graph.ids import check_ids
from archspec.graph.scope import Scope
from archspec.graph.sizes import fixed_inputs
from archspec.language.spec import limits
from archspec.ops.base import Op, Shape
from archspec.ops.embedding import Embedding
from archspec.ops.joins import Input


class Nodes:
    """Also notes the sizes that the spec's expressions read, since the graph then holds for no others."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.relied_on: list[tuple[int, slice]] = []
        self.node_budget = limits.Budget(limits.NODES, "nodes")
        self.edge_budget = limits.Budget(limits.EDGES, "edges")

    def shape(self, tensor: int) -> Shape:
        return self.nodes[tensor].shape

    def fixed_inputs(self) -> frozenset[int]:
        graph = Graph("", tuple(self.nodes), (), self.nodes[0].scope)
        return fixed_inputs(graph, self.relied_on)

    def fix_size(self, tensor: int, axes: slice) -> None:
        self.relied_on.append((tensor, axes))

    def add_input(self, name: str, shape: Shape, root: Scope) -> int:
        self.nodes.append(Node(len(self.nodes), name, Input(), (), shape, root))
        return len(self.nodes) - 1

    def add(self, op: Op, inputs: tuple[int, ...], scope: Scope) -> int:
        """Raises OpError if the op cannot run on these tensors."""
        shape = op.infer(*map(self.shape, inputs))
        if math.prod(shape) >= limits.NUMBER:
            raise limits.exceeded(scope.position, "2^63 for a number, here the values in a tensor")
        if isinstance(op, Embedding):
            for formula in check_ids(self.nodes, op, inputs[0]):
                self.relied_on += [(source, slice(None)) for source in formula.inputs]
        self.node_budget.spend(scope.position)
        self.edge_budget.spend(scope.position, len(inputs))
        self.nodes.append(Node(len(self.nodes), scope.path, op, inputs, shape, scope))
        return len(self.nodes) - 1
