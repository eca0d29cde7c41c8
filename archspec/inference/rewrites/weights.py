"""Reading and remaking the layers that are linear in their input."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from archspec.backend.layers import LearnedScale, Scale
from archspec.inference.program import layer_of, shape_of

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass(frozen=True)
class Affine:
    """`x * scale + shift` per channel, in float64 on the CPU whatever the model uses."""

    scale: Tensor
    shift: Tensor


def exact(values: Any) -> Tensor:
    return torch.as_tensor(values.cpu() if isinstance(values, Tensor) else values, dtype=torch.float64, device="cpu")


def affine_of(node: fx.Node) -> Affine | None:
    """What a BatchNorm with stored statistics or a scale computes; None for any other node."""
    layer = layer_of(node)
    if type(layer) is Scale:
        scale, shift = exact(layer.by), exact(layer.shift)
    elif type(layer) is LearnedScale or (type(layer) in _BATCH_NORMS and layer.running_var is not None):
        scale, shift = exact(1 if layer.weight is None else layer.weight), bias_of(layer)
        if type(layer) is not LearnedScale:
            scale = scale / (exact(layer.running_var) + layer.eps).sqrt()
            shift = shift - exact(layer.running_mean) * scale
    else:
        return None
    return Affine(scale.expand(shape_of(node)[0]), shift.expand(shape_of(node)[0]))


def bias_of(layer: nn.Module) -> Tensor:
    return exact(0 if layer.bias is None else layer.bias)


def convolution_of(node: fx.Node) -> Any:
    """The node's layer if it is a convolution that pads with a fixed number of zeros; else None."""
    layer = layer_of(node)
    is_plain = type(layer) in CONVOLUTIONS and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return layer if is_plain else None


def weighted_layer_of(node: fx.Node) -> Any:
    """The same, or a linear layer on a flat input. Both hold their weight as [outputs, inputs, ...]."""
    layer = layer_of(node)
    return layer if type(layer) is nn.Linear and len(shape_of(node)) == 1 else convolution_of(node)


def scaled(weight: Tensor, factors: Tensor) -> Tensor:
    """`weight` times `factors`, which run along its leading dimensions, rounded once."""
    dtype = torch.promote_types(weight.dtype, torch.float32)
    factors = factors.to(dtype).to(weight.device).reshape(*factors.shape, *[1] * (weight.ndim - factors.ndim))
    return (weight * factors).to(weight.dtype)


def per_group(values: Tensor, groups: int, rows: int) -> Tensor:
    """Values per channel, laid out like the first two dimensions of a weight whose rows each see one group of them."""
    return values.reshape(groups, -1).repeat_interleave(rows // groups, 0)


def with_weights(layer: nn.Module, weight: Tensor, bias: Tensor | None, kind: type | None = None) -> nn.Module:
    """A layer of the same geometry with other weights. No constructor runs, so no random number is drawn."""
    remade: nn.Module = object.__new__(kind or type(layer))
    vars(remade).update(vars(layer))
    nn.Module.__init__(remade)
    remade.weight = nn.Parameter(weight, requires_grad=False)
    remade.register_parameter(
        "bias", None if bias is None else nn.Parameter(bias.to(weight.dtype).to(weight.device), requires_grad=False)
    )
    return remade


def plain_convolution(layer: Any) -> nn.Module:
    """A padded convolution without its padding."""
    return with_weights(layer, layer.weight, layer.bias, CONVOLUTIONS[layer.weight.ndim - 3])
