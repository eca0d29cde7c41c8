"""Folds a BatchNorm or scale into the convolution or linear layer before it.

    s * (W x + b) + t  =  (s W) x + (s b + t)

Refused when anything else reads the unscaled result. A layer that is reused gets folded weights for each use.
"""

from torch import nn

from archspec.inference.program import Program, layer_of, only_reader, source_of
from archspec.inference.rewrites.weights import (
    affine_of,
    bias_of,
    per_group,
    scaled,
    weighted_layer_of,
    with_weights,
)

_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def fold_after(program: Program) -> None:
    for node in program.nodes:
        if (affine := affine_of(node)) is None or only_reader(source := source_of(node)) is not node:
            continue
        if (layer := weighted_layer_of(source)) is not None:
            weight = scaled(layer.weight, affine.scale)
        elif type(layer := layer_of(source)) in _TRANSPOSED:
            weight = scaled(layer.weight, per_group(affine.scale, layer.groups, len(layer.weight)))
        else:
            continue
        bias = affine.scale * bias_of(layer) + affine.shift
        program.replace(node, with_weights(layer, weight, bias), [source_of(source)])
