"""Layers that give torch's values and gradients sooner on a CPU, and hand over to torch where they would not.

They serve the runs that `native.training` does not take: those in bfloat16, and those too short to repay its planning.
`batch_norm.py`, `depthwise.py` and `small_maps.py` each hold one such computation, and `repays` says when it runs.
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.backend import layers, tokens, variants
from archspec.inference.native.autograd import batch_norm, depthwise, small_maps


def _in_bfloat16() -> bool:
    return torch.is_autocast_enabled("cpu")


class Conv2d(nn.Conv2d):
    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros" and not isinstance(self.padding, str) and weight.dtype == torch.float32:
            window = self.stride, self.padding, self.dilation
            if self.groups > 1 and _in_bfloat16():
                x = x.bfloat16()
            if self.groups > 1 and depthwise.repays(self, x):
                return cast(Tensor, depthwise.DepthwiseFunction.apply(x, weight, bias, *window))
            if self.groups == 1 and _in_bfloat16() and small_maps.repays(self, x):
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


class BatchNorm2d(nn.BatchNorm2d):
    """With `ceiling`, it is also the ReLU or the ReLU6 that follows it."""

    ceiling: float | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.affine and self.track_running_stats and batch_norm.repays(x):
            return batch_norm.normalize(self, x, self.ceiling)
        y: Tensor = super().forward(x)
        if self.ceiling is None:
            return y
        return y.relu_() if self.ceiling == math.inf else functional.relu6(y)


FASTER: dict[type[nn.Module], type[nn.Module]] = {
    nn.Conv2d: Conv2d,
    nn.BatchNorm2d: BatchNorm2d,
    nn.AdaptiveAvgPool2d: AdaptiveAvgPool2d,
    layers.PaddedConv2d: PaddedConv2d,
    layers.ChannelShuffle: ChannelShuffle,
    tokens.Attention: Attention,
    variants.StandardizedConv2d: StandardizedConv2d,
}
