"""Moves an average pool in front of the 1x1 convolution that feeds it, which then has fewer positions to compute.

    mean(W x + b)  =  W mean(x) + b

Refused when anything else reads the convolution, when it strides or pads, when the pool shrinks nothing, and when the
pool counts its padding and there is a bias: the border's weights then sum to less than one, and would scale `b`.
"""

import math
from typing import Any

from torch import nn

from archspec.inference.program import Program, layer_of, only_reader, shape_of, source_of
from archspec.inference.rewrites.weights import convolution_of

_SLIDING = (nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d)
_ADAPTIVE = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d)


def pool_first(program: Program) -> None:
    for node in program.nodes:
        convolution, reader = convolution_of(node), only_reader(node)
        if convolution is None or reader is None or math.prod(shape_of(reader)) >= math.prod(shape_of(node)):
            continue
        if _commute(convolution, pool := layer_of(reader)):
            source = source_of(node)
            pooled = program.insert(reader, pool, [source], shape_of(source)[:1] + shape_of(reader)[1:])
            program.replace(reader, convolution, [pooled])


def _commute(convolution: Any, pool: Any) -> bool:
    if {*convolution.kernel_size, *convolution.stride} != {1} or any(convolution.padding):
        return False
    if type(pool) not in _SLIDING:
        return type(pool) in _ADAPTIVE
    pads = any(pool.padding) if isinstance(pool.padding, tuple) else pool.padding > 0
    is_mean = not (pads and pool.count_include_pad) and getattr(pool, "divisor_override", None) is None
    return is_mean or convolution.bias is None
