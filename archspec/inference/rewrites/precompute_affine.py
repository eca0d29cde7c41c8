"""Computes a BatchNorm or scale that folded nowhere as one `x * s + t`, with `s` and `t` ready on the device.

That is quicker than BatchNorm, reads a slice of a dense block's buffer without copying it, and copies nothing from the
host, which a CUDA graph forbids. Refused below float32, where BatchNorm's own kernel rounds less.
"""

import torch
from torch import Tensor, nn

from archspec.backend.layers import Scale
from archspec.inference.program import Program, layer_of, shape_of, source_of
from archspec.inference.rewrites.weights import affine_of


class MultiplyAdd(nn.Module):
    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)


def precompute_affine(program: Program, example: Tensor) -> None:
    for node in program.nodes:
        if (affine := affine_of(node)) is None or (example.element_size() < 4 and type(layer_of(node)) is not Scale):
            continue
        shape = [-1] + [1] * len(shape_of(node)[1:])
        terms = (term.reshape(shape).to(example.dtype).to(example.device) for term in (affine.scale, affine.shift))
        program.replace(node, MultiplyAdd(*terms), [source_of(node)])
