"""Folds a BatchNorm or scale into the convolution or linear layer after it.

    W (s * x + t) + b  =  (W s) x + (W t + b)

Refused when anything else reads the scaled tensor, and when the convolution pads and `t` is not zero: the border would
then hold zeros on the left side and `t` on the right.
"""

from typing import Any

from torch import nn

from archspec.inference.program import Program, only_reader, source_of
from archspec.inference.rewrites.weights import (
    Affine,
    affine_of,
    bias_of,
    exact,
    per_group,
    scaled,
    weighted_layer_of,
    with_weights,
)


def fold_before(program: Program) -> None:
    for node in reversed(program.nodes):
        if (affine := affine_of(node)) is None or (reader := only_reader(node)) is None:
            continue
        if (folded := absorbing(weighted_layer_of(reader), affine)) is not None:
            program.replace(reader, folded, [source_of(node)])


def absorbing(layer: Any, affine: Affine) -> nn.Module | None:
    """A layer that computes `layer(affine(x))`, if there is one."""
    if layer is None or (any(getattr(layer, "padding", ())) and affine.shift.any()):
        return None
    outputs, inputs = layer.weight.shape[:2]
    groups = getattr(layer, "groups", 1)
    totals = exact(layer.weight).reshape(outputs, inputs, -1).sum(2)
    bias = bias_of(layer) + (totals * per_group(affine.shift, groups, outputs)).sum(1)
    return with_weights(layer, scaled(layer.weight, per_group(affine.scale, groups, outputs)), bias)
