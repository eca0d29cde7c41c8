"""Other ways to the same gradients, for the 2-D convolutions whose backward pass torch runs slowly on a CPU."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from archspec.training import winograd

Pair = tuple[int, int]
WeightGradient = Callable[[Tensor, Tensor, Tensor, Pair, Pair], Tensor]

_SMALL_MAP = 64  # Positions. On more, torch's own kernel has enough to do for each weight that it writes.
_LARGE_KERNEL = 2**17  # Weights.


def _by_product(x: Tensor, weight: Tensor, gradient: Tensor, stride: Pair, padding: Pair) -> Tensor:
    """One matrix product of the output's gradient and all windows of the input."""
    padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0]))
    windows = padded.unfold(1, weight.shape[2], stride[0]).unfold(2, weight.shape[3], stride[1]).movedim(3, 5)
    product = gradient.permute(0, 2, 3, 1).flatten(0, 2).T @ windows.flatten(3).flatten(0, 2)
    return product.view(len(weight), *weight.shape[2:], -1).permute(0, 3, 1, 2)


def _by_correlation(x: Tensor, weight: Tensor, gradient: Tensor, stride: Pair, padding: Pair) -> Tensor:
    """For a depthwise layer: a forward convolution of each sample's channel, with its gradient as the kernel."""
    planes = x.permute(2, 3, 0, 1).reshape(1, *x.shape[2:], -1).permute(0, 3, 1, 2)
    each = functional.conv2d(planes, gradient.flatten(0, 1)[:, None], None, 1, padding, stride, planes.shape[1])
    return each[0, :, : weight.shape[2], : weight.shape[3]].unflatten(0, (len(x), -1)).sum(0)[:, None]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.settings = _, stride, padding, groups = settings
        return functional.conv2d(x, weight, bias, stride, padding, 1, groups)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), (way, stride, padding, groups) = ctx.saved_tensors, ctx.settings
        for_x, for_weight, for_bias = ctx.needs_input_grad[:3]
        # Strided depthwise layers have a fast kernel only in float32.
        tensors = [each.float() if groups > 1 and stride != (1, 1) else each for each in (gradient, x, weight)]
        own = [for_x, for_weight and way is None, for_bias]
        of_x, of_weight, of_bias = torch.ops.aten.convolution_backward(
            *tensors, [len(weight)], stride, padding, (1, 1), False, (0, 0), groups, own
        )
        if for_weight and way:
            of_weight = way(x, weight, gradient, stride, padding)
        return of_x, of_weight, of_bias, None, None, None, None


class _ClampInPlace(torch.autograd.Function):
    """torch's own keeps a copy of the input, though the output tells as well where it was clamped."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, low: float, high: float) -> Tensor:
        ctx.mark_dirty(x.clamp_(low, high))
        ctx.save_for_backward(x)
        ctx.bounds = low, high
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.hardtanh_backward(gradient, *ctx.saved_tensors, *ctx.bounds), None, None


class CpuKernels(TorchFunctionMode):
    """Convolutions that run inside this get the faster backward passes."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is functional.conv2d and len(args) == 7 and not isinstance(args[4], str):
            return _convolve(*args)
        if function is functional.hardtanh and kwargs["inplace"]:
            return _ClampInPlace.apply(args[0], kwargs["min_val"], kwargs["max_val"])
        return function(*args, **kwargs or {})


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    half, depthwise = torch.is_autocast_enabled("cpu"), 1 < groups == len(weight) == x.shape[1]
    plain = (groups, *stride, *padding, *dilation) == (1,) * 7 and not half and x.dtype == torch.float32
    if plain and winograd.repays(x, weight):
        return cast(Tensor, winograd.Winograd.apply(x, weight, bias))
    way: WeightGradient | None = None
    if depthwise and weight.shape[3] > 3:
        way = _by_correlation
    elif groups == 1 and weight.numel() >= _LARGE_KERNEL and dilation == (1, 1):
        way = _by_product if math.prod(x.shape[2:]) <= _SMALL_MAP * math.prod(stride) else None
    if dilation != (1, 1) or not (way or (half and depthwise and stride != (1, 1))):
        return functional.conv2d(x, weight, bias, stride, padding, dilation, groups)
    tensors = (each.bfloat16() if half and each is not None else each for each in (x, weight, bias))
    return cast(Tensor, _Convolution.apply(*tensors, way, stride, padding, groups))
