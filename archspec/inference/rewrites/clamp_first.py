"""Turns the BatchNorm and ReLU in front of a convolution, two passes over the tensor, into one clamp.

    relu(s * x + t)  =  s * max(x, -t / s) + t      for s > 0, and with min for s < 0

The scale and shift then fold into the convolution. Refused where `fold_before` refuses, when anything else reads the
BatchNorm or the ReLU, and below float32, where the cancelling of `s * (-t / s) + t` would show.
"""

import math

import torch
from torch import Tensor, nn

from archspec.inference.program import Program, layer_of, only_reader, shape_of, source_of
from archspec.inference.rewrites.fold_before import absorbing
from archspec.inference.rewrites.weights import Affine, affine_of, convolution_of

# A bound beyond this comes from a scale that training has decayed to nothing: the channel is a constant.
_LARGEST_BOUND = 1e30


class Clamp(nn.Module):
    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.low, self.high = low, high

    def forward(self, x: Tensor) -> Tensor:
        return torch.clamp(x, self.low, self.high)


def clamp_first(program: Program) -> None:
    for node in program.nodes:
        activation = only_reader(node)
        if activation is None or type(layer_of(activation)) is not nn.ReLU or (affine := affine_of(node)) is None:
            continue
        if (reader := only_reader(activation)) is None or (convolution := convolution_of(reader)) is None:
            continue
        bound = -affine.shift / affine.scale
        varies = bound.abs() < _LARGEST_BOUND
        rest = Affine(affine.scale * varies, torch.where(varies, affine.shift, affine.shift.relu()))
        if convolution.weight.element_size() < 4 or (folded := absorbing(convolution, rest)) is None:
            continue
        bounds = torch.where(rest.scale > 0, bound, -math.inf), torch.where(rest.scale < 0, bound, math.inf)
        shape = shape_of(node)
        clamp = Clamp(*(side.view(-1, *[1] * len(shape[1:])).to(convolution.weight) for side in bounds))
        program.replace(reader, folded, [program.insert(node, clamp, [source_of(node)], shape)])
