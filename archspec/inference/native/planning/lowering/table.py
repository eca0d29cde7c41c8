"""What the entries of the table are given."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import NamedTuple

from torch import Tensor

from archspec.graph.graph import Graph
from archspec.inference.native.planning.fusion import StepBuilder, Unsupported
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.views import Shape, View
from archspec.inference.program import Weights
from archspec.ops.base import Op
from archspec.ops.joins import Concat
from archspec.ops.reshaping import Identity, Slice


def view_shape(samples: int, shape: Shape) -> Shape:
    """From a sample's shape, which has the channels first. A flat tensor gains one position."""
    return (samples, *(shape[1:] or (1,)), shape[0])


def view_axis(axis: int, shape: Shape) -> int:
    """Where an axis of a sample lies in a view of that shape."""
    return axis or len(shape) - 1


class Use(NamedTuple):
    """One use of an op."""

    builder: StepBuilder
    inputs: Sequence[View]
    shapes: Sequence[Shape]  # Of one sample of each input, as ops take them.
    shape: Shape  # Of the result's view.
    weights: Weights
    has_zeros: bool = False  # Whether many values of its first input are zero.

    @property
    def x(self) -> Term:
        return term_of(self.inputs[0])

    def per_channel(self, name: str, make: Callable[[], Tensor] | None = None) -> View:
        """A constant along the channels: by default the weight of that name."""
        shape = (*(1 for _ in self.shape[1:]), -1)
        key = name, self.shape[-1]  # After a rearrangement, the channels can depend on the image's size.
        return self.builder.constant(key, lambda: (make() if make else self.weights[name]).float().reshape(shape))


def rectified(graph: Graph) -> set[int]:
    """The nodes that are a ReLU, or hold only the results of some."""
    ids: set[int] = set()
    for node in graph.nodes:
        only_moves = isinstance(node.op, Concat | Slice | Identity)
        if node.op.key in ("relu", "relu6") or (only_moves and ids.issuperset(node.inputs)):
            ids.add(node.id)
    return ids


@singledispatch
def lower(op: Op, use: Use) -> Term | View:
    raise Unsupported
