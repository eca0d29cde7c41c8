"""Layers that give torch's values and gradients sooner on a CPU, by other calls of torch."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from archspec.backend import layers, tokens, variants
from archspec.training import small_maps


class Conv2d(nn.Conv2d):
    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        is_plain = self.groups == 1 and self.padding_mode == "zeros" and not isinstance(self.padding, str)
        in_bfloat16 = torch.is_autocast_enabled("cpu") and weight.dtype == torch.float32
        if is_plain and in_bfloat16 and small_maps.repays(self, x):
            window = self.stride, self.padding, self.dilation
            return cast(Tensor, small_maps.SmallMap.apply(x.bfloat16(), weight, bias, *window))
        return cast(Tensor, super()._conv_forward(x, weight, bias))


class PaddedConv2d(layers.PadsFirst, Conv2d):
    pass


class StandardizedConv2d(variants.StandardizedConv, Conv2d):
    pass


class Attention(tokens.Attention):
    """In float32, since torch's backward pass takes several times as long in bfloat16."""

    def forward(self, *inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(*(x.float() for x in inputs)).to(inputs[0].dtype)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    """The gradient of a sum is a view, where that of a mean is a new map that has its channels first."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sum((2, 3), keepdim=True) / math.prod(x.shape[2:]) if self.output_size == 1 else super().forward(x)


class ChannelShuffle(layers.ChannelShuffle):
    """Leaves the channels last in memory, in both directions."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.unflatten(x.movedim(1, -1), -1, (self.groups, -1)).mT.flatten(-2).movedim(-1, 1)


FASTER: dict[type[nn.Module], type[nn.Module]] = {
    nn.Conv2d: Conv2d,
    nn.AdaptiveAvgPool2d: AdaptiveAvgPool2d,
    layers.PaddedConv2d: PaddedConv2d,
    layers.ChannelShuffle: ChannelShuffle,
    tokens.Attention: Attention,
    variants.StandardizedConv2d: StandardizedConv2d,
}
