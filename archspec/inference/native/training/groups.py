"""Which nodes have kernels for training, and what a group of them is.

In `conv -> batch_norm -> relu -> conv`, the norm and the activation join the second convolution's group. The first
group ends in its convolution, and also sums its result for the norm's statistics.
"""

import math
from typing import Literal, NamedTuple

from archspec.graph.graph import Graph, Node
from archspec.inference.native.training.derivatives import DERIVATIVES
from archspec.ops import activations, joins, normalization, pooling, reshaping, weighted
from archspec.ops.base import Op, Shape

_MOST_POOL_TAPS = 27
_MOST_TAPS = 49
_MOST_PHASES = 16
_LEAST_GROUP = 8  # Channels. Narrower groups leave most of a vector empty, unless they are depthwise.
_LEAST_POSITIONS = 64  # For each thread. With fewer, its own copy of the weights' gradient costs more than the sum.

GradientWrite = Literal["none", "store", "add"]


class Operand(NamedTuple):
    """A map that a group reads, or its result."""

    shape: Shape  # Of one sample, channels first.
    pitch: int  # The channels of the tensor that it lies in.
    gradient: GradientWrite = "none"


class Operation(NamedTuple):
    op: Op
    inputs: tuple[int, ...]  # Places among the group's operands, and then among its operations.
    shape: Shape
    trains: bool = False  # Whether its weights need gradients.


class LayerGroup(NamedTuple):
    """All that its code depends on, so that equal layers share one plan. Without operations it is a copy."""

    operands: tuple[Operand, ...]
    operations: tuple[Operation, ...]  # Only the last may be a convolution or a pool.
    result: Operand
    has_statistics: bool  # Whether a BatchNorm reads its result.
    is_direct: bool  # Whether it must do without Winograd's algorithm.


def is_pointwise(op: Op) -> bool:
    return isinstance(op, normalization.BatchNorm | activations.Activation | joins.Add | joins.Multiply)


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
        case reshaping.Slice():
            return op.axis(shapes[0]) == 0 and op.kept(shapes[0]).step == 1
        case activations.Activation():
            return op.key in DERIVATIVES
        case joins.Add() | joins.Multiply():
            return all(shape == node.shape for shape in shapes)
    return isinstance(op, normalization.BatchNorm | joins.Concat)


def _phases(op: weighted.Conv | weighted.ConvTranspose | pooling.Pool, input: Shape) -> int:
    return math.prod(window.stride for window in op.windows(input))


def _is_plain(op: weighted.Conv | weighted.ConvTranspose, input: Shape, output: Shape) -> bool:
    if isinstance(op, weighted.Conv) and (op.connections or op.standardize or op.padding_mode != "zeros"):
        return False
    is_depthwise = op.groups == input[0] == output[0]
    is_wide = op.groups == 1 or min(input[0], output[0]) >= _LEAST_GROUP * op.groups
    taps = math.prod(window.kernel for window in op.windows(input))
    return (is_depthwise or is_wide) and taps <= _MOST_TAPS and _phases(op, input) <= _MOST_PHASES
