"""Moves an average pool in front of the 1x1 convolution that feeds it, which then has fewer positions to compute.

    mean(W x + b)  =  W mean(x) + b

Refused when anything else reads the convolution, when it strides or pads, when the pool shrinks nothing, and when the
pool counts its padding and there is a bias: the border's weights then sum to less than one, and would scale `b`.
"""

import math

from archspec.graph.graph import Node
from archspec.inference.program import Program, Replacement
from archspec.inference.rewrites.weights import weighted_op
from archspec.ops.pooling import AdaptiveAvgPool, AvgPool, GlobalAvgPool
from archspec.ops.weighted import Conv


def pool_first(program: Program, node: Node) -> dict[int, Replacement] | None:
    pool = program.op(node.id)
    if not isinstance(pool, AvgPool | AdaptiveAvgPool | GlobalAvgPool):
        return None
    source = program.graph.nodes[node.inputs[0]]
    conv = weighted_op(program, source.id)
    if not isinstance(conv, Conv) or program.only_reader(source.id) is not node:
        return None
    if any(window.kernel > 1 or window.stride > 1 or window.after for window in conv.windows(source.shape)):
        return None
    if math.prod(node.shape) >= math.prod(source.shape):
        return None
    pads = isinstance(pool, AvgPool) and (
        pool.pads_to_same or any(window.after for window in pool.windows(source.shape))
    )
    if isinstance(pool, AvgPool) and pads and pool.count_include_pad and conv.bias:
        return None
    return {
        source.id: Replacement(pool, source.inputs, {}),
        node.id: Replacement(conv, node.inputs, program.weights[source.id]),
    }
