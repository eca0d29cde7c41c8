"""Which nodes have kernels for training, and what a group of them is.

In `conv -> batch_norm -> relu -> conv`, the norm and the activation join the second convolution's group. The first
group ends in its convolution, and also sums its result for the norm's statistics.
"""

import math
from typing import Literal, NamedTuple

from archspec.graph.graph import Graph, Node
from archspec.inference.native.planning.fusion import MOST_ADDED
from archspec.inference.native.planning.lowering.table import view_shape
from archspec.inference.native.training.derivatives import DERIVATIVES
from archspec.inference.native.views import View, new_map
from archspec.ops import activations, joins, normalization, pooling, reshaping, weighted
from archspec.ops.attention import Attention
from archspec.ops.base import Op, Shape, Stored, per_axis

_MOST_POOL_TAPS = 27
_MOST_TAPS = 49
_MOST_PHASES = 16
_LEAST_GROUP = 8  # Channels. Narrower groups leave most of a vector empty, unless they are depthwise.
_LEAST_POSITIONS = 64  # For each thread. With fewer, its own copy of the weights' gradient costs more than the sum.

GradientWrite = Literal["none", "store", "add"]


class Operand(NamedTuple):
    """A map that a group reads, or its result."""

    shape: Shape  # Of one sample, channels first.
    pitch: int  # Bytes from one position to the next.
    item: int  # Bytes of one value.
    gradient: GradientWrite = "none"

    def new_map(self, samples: int) -> View:
        return new_map(view_shape(samples, self.shape), self.item, self.pitch)


class Operation(NamedTuple):
    op: Op
    inputs: tuple[int, ...]  # Numbers, which count the group's operands and then its operations.
    shape: Shape
    trains: bool = False  # Whether its weights need gradients.
    has_zeros: bool = False  # Whether many values of its first input are zero.


class LayerGroup(NamedTuple):
    """All that its code depends on, so that equal layers share one plan.

    Without operations it is a copy. Without operands too, it only takes the statistics of a map that it is given.
    """

    operands: tuple[Operand, ...]
    operations: tuple[Operation, ...]  # All but the last are pointwise.
    result: Operand
    has_statistics: bool  # Whether a BatchNorm reads its result.
    is_direct: bool  # Whether it must do without Winograd's algorithm.

    def shape_at(self, number: int) -> Shape:
        shapes = [operand.shape for operand in self.operands] + [operation.shape for operation in self.operations]
        return shapes[number]

    def stored_at(self, number: int) -> dict[str, Stored]:
        operation = self.operations[number - len(self.operands)]
        return operation.op.stored(self.shape_at(operation.inputs[0]))


def is_pointwise(op: Op) -> bool:
    """Whether each position of its result depends on that position alone, once a BatchNorm has its statistics."""
    is_norm = isinstance(op, normalization.BatchNorm | normalization.LayerNorm)
    return is_norm or isinstance(op, activations.Activation | joins.Add | joins.Multiply)


def is_view(op: Op) -> bool:
    return isinstance(op, joins.Concat | reshaping.Slice)


def has_kernels(graph: Graph, node: Node, samples_per_thread: int) -> bool:
    op, shapes = node.op, graph.input_shapes(node)
    if not 2 <= len(node.shape) <= 4 or any(len(shape) != len(node.shape) for shape in shapes):
        return False
    positions = samples_per_thread * math.prod(node.shape[1:])
    if positions < _LEAST_POSITIONS and math.prod(node.shape[1:]) == 1:
        return False  # A gate's few values are not worth a call.
    match op:
        case weighted.Conv() | weighted.ConvTranspose():
            return positions >= _LEAST_POSITIONS and _is_plain(op, shapes[0], node.shape)
        case pooling.MaxPool() | pooling.AvgPool():
            windows = op.windows(shapes[0])
            return max(math.prod(window.kernel for window in windows), _phases(op, shapes[0])) <= _MOST_POOL_TAPS
        case reshaping.Upsample():
            return _repeats_values(op, shapes[0], node.shape)
        case Attention():
            return not op.dropout and not op.layout(*shapes).apart
        case normalization.LayerNorm():
            return node.shape[0] <= MOST_ADDED
        case reshaping.Slice():
            return op.axis(shapes[0]) == 0 and op.kept(shapes[0]).step == 1
        case activations.Activation():
            return op.key in DERIVATIVES
        case joins.Add() | joins.Multiply():
            return all(shape == node.shape for shape in shapes)
    return isinstance(op, normalization.BatchNorm | joins.Concat)


def has_kernels_in_bfloat16(graph: Graph, node: Node) -> bool:
    """Of the nodes that have kernels. Products go to torch, which multiplies in bfloat16."""
    if isinstance(node.op, weighted.Conv | weighted.ConvTranspose):
        return 1 < node.op.groups == graph.input_shapes(node)[0][0] == node.shape[0]
    return not isinstance(node.op, Attention)


def _repeats_values(op: reshaping.Upsample, input: Shape, output: Shape) -> bool:
    """With other factors than these, torch's rounding can repeat one value more often than the next."""
    factors = [after / before for before, after in zip(input[1:], output[1:], strict=True)]
    is_exact = op.scale is None or list(per_axis(op.scale, input, "scale")) == factors
    return op.mode == "nearest" and op.like is None and is_exact and all(factor in (1, 2, 4, 8) for factor in factors)


def _phases(op: weighted.Conv | weighted.ConvTranspose | pooling.Pool, input: Shape) -> int:
    return math.prod(window.stride for window in op.windows(input))


def _is_plain(op: weighted.Conv | weighted.ConvTranspose, input: Shape, output: Shape) -> bool:
    if isinstance(op, weighted.Conv) and (op.connections or op.standardize or op.padding_mode != "zeros"):
        return False
    is_depthwise = op.groups == input[0] == output[0]
    is_wide = op.groups == 1 or min(input[0], output[0]) >= _LEAST_GROUP * op.groups
    taps = math.prod(window.kernel for window in op.windows(input))
    return (is_depthwise or is_wide) and taps <= _MOST_TAPS and _phases(op, input) <= _MOST_PHASES
