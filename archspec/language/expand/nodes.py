"""The graph while it grows."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from operator import or_

from archspec.graph.graph import Node
from archspec.graph.scope import Scope
from archspec.language.spec import limits
from archspec.ops.base import Op, OpError, Shape
from archspec.ops.joins import Input
from archspec.ops.reshaping import Slice

Sources = tuple[int, ...]  # For each axis of a tensor, a bit for each input whose spatial size decides its length.


class Nodes:
    """Also follows which inputs decide each tensor's shape, to know which sizes the spec relies on."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.sources: list[Sources] = []
        self.fixed = 0
        self.node_budget = limits.Budget(limits.NODES, "nodes")
        self.edge_budget = limits.Budget(limits.EDGES, "edges")

    def shape(self, tensor: int) -> Shape:
        return self.nodes[tensor].shape

    def fixed_inputs(self) -> frozenset[int]:
        return frozenset(index for index in range(self.fixed.bit_length()) if self.fixed >> index & 1)

    def fix_size(self, tensor: int, axes: slice = slice(None)) -> None:
        self.fixed |= _union(self.sources[tensor][axes])

    def add_input(self, name: str, shape: Shape, root: Scope) -> int:
        index = len(self.nodes)
        self.nodes.append(Node(index, name, Input(), (), shape, root))
        self.sources.append((0,) + (1 << index,) * (len(shape) - 1))
        return index

    def add(self, op: Op, inputs: tuple[int, ...], scope: Scope) -> int:
        """Raises OpError if the op cannot run on these tensors."""
        shapes = [self.nodes[tensor].shape for tensor in inputs]
        shape = op.infer(*shapes)
        if math.prod(shape) >= limits.NUMBER:
            raise limits.exceeded(scope.position, "2^63 for a number, here the values in a tensor")
        self.node_budget.spend(scope.position)
        self.edge_budget.spend(scope.position, len(inputs))
        self.sources.append(self._sources(op, inputs, shapes, shape))
        self.nodes.append(Node(len(self.nodes), scope.path, op, inputs, shape, scope))
        return len(self.nodes) - 1

    def _sources(self, op: Op, inputs: tuple[int, ...], shapes: list[Shape], shape: Shape) -> Sources:
        given = [self.sources[tensor] for tensor in inputs]
        if op.reach == "scramble":
            self.fix_size(inputs[0])
        elif op.reach in ("axes", "terms", "declared") or (isinstance(op, Slice) and len(op.kept(shapes[0])) == 1):
            with suppress(OpError):
                return _moved_sources(op, given, shapes, shape)
        deciding = {given[place][1:] for place in op.size_sources(shapes)}
        if {len(spatial) for spatial in deciding} == {len(shape) - 1}:
            return (_union(each[0] for each in given), *map(_union, zip(*deciding, strict=True)))
        bits = _union(map(_union, deciding))
        return (_union(each[0] for each in given), *[bits] * (len(shape) - 1))


def _moved_sources(op: Op, given: list[Sources], shapes: list[Shape], shape: Shape) -> Sources:
    """For an op that can turn positions into channels, or keep only one, see which axes grow when the inputs do."""
    doubled = (
        tuple(2 * size if bits else size for size, bits in zip(*pair, strict=True))
        for pair in zip(shapes, given, strict=True)
    )
    bits = _union(map(_union, given))
    return tuple(bits * (size != other) for size, other in zip(shape, op.infer(*doubled), strict=True))


def _union(bits: Iterable[int]) -> int:
    return reduce(or_, bits, 0)
