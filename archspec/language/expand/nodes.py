"""The graph while it grows."""

import math

from archspec.graph.graph import Node
from archspec.graph.scope import Scope
from archspec.language.spec import limits
from archspec.ops.base import Op, Shape
from archspec.ops.joins import Add, Input
from archspec.ops.reshaping import Upsample


class Nodes:
    """Also follows which inputs decide each tensor's spatial size, to know which sizes the spec relies on."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.sized_by: list[int] = []  # For each node, a bit for each such input.
        self.fixed = 0
        self.node_budget = limits.Budget(limits.NODES, "nodes")
        self.edge_budget = limits.Budget(limits.EDGES, "edges")

    def shape(self, tensor: int) -> Shape:
        return self.nodes[tensor].shape

    def fixed_inputs(self) -> frozenset[int]:
        return frozenset(index for index in range(self.fixed.bit_length()) if self.fixed >> index & 1)

    def fix_size(self, tensor: int) -> None:
        self.fixed |= self.sized_by[tensor]

    def add_input(self, name: str, shape: Shape, root: Scope) -> int:
        index = len(self.nodes)
        self.nodes.append(Node(index, name, Input(), (), shape, root))
        self.sized_by.append(1 << index if len(shape) > 1 else 0)
        return index

    def add(self, op: Op, inputs: tuple[int, ...], scope: Scope) -> int:
        """Raises OpError if the op cannot run on these tensors."""
        shape = op.infer(*[self.nodes[tensor].shape for tensor in inputs])
        if math.prod(shape) >= limits.NUMBER:
            raise limits.exceeded(scope.position, "2^63 for a number, here the values in a tensor")
        self.node_budget.spend(scope.position)
        self.edge_budget.spend(scope.position, len(inputs))
        self.sized_by.append(self._size_sources(op, inputs))
        self.nodes.append(Node(len(self.nodes), scope.path, op, inputs, shape, scope))
        return len(self.nodes) - 1

    def _size_sources(self, op: Op, inputs: tuple[int, ...]) -> int:
        if op.reach == "scramble":
            self.fix_size(inputs[0])
        if op.sets_size():
            return 0
        if len(inputs) == 1 or isinstance(op, Upsample):
            return self.sized_by[inputs[-1]]
        each = {self.sized_by[tensor] for tensor in inputs}
        sources = 0
        for bits in each:
            sources |= bits
        if 0 in each and isinstance(op, Add):
            self.fixed |= sources  # At another size torch might broadcast, where the language refuses.
        return sources
