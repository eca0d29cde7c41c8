"""A convolution in bfloat16 whose weights' gradient is one matrix product over the whole batch.

On maps of a few positions, oneDNN's own kernel takes up to three times as long for that gradient as for the output.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Pair = tuple[int, ...]

_MOST_POSITIONS = 64  # In the output. With more, copying the windows costs what the product saves.
_LEAST_WEIGHTS = 2**16  # And with fewer of these, the calls from Python do.


def repays(layer: nn.Conv2d, x: Tensor) -> bool:
    is_small = math.prod(x.shape[2:]) <= _MOST_POSITIONS * math.prod(layer.stride)
    return is_small and layer.weight.numel() >= _LEAST_WEIGHTS and layer.dilation == (1, 1)


class SmallMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *window: Pair) -> Tensor:
        weight = weight.to(x.dtype)
        ctx.save_for_backward(x, weight)
        ctx.window = stride, padding, _ = window
        return functional.conv2d(x, weight, None if bias is None else bias.to(x.dtype), stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), (stride, (rows, columns), _) = ctx.saved_tensors, ctx.window
        (for_x, for_weight, for_bias), of_x, of_weight = ctx.needs_input_grad[:3], None, None
        flowing = gradient.permute(0, 2, 3, 1).flatten(0, 2)
        if for_x:
            rest = False, (0, 0), 1, (True, False, False)  # As `conv2d_input` calls it, but with the layout of x.
            of_x = torch.ops.aten.convolution_backward(gradient, x, weight, None, *ctx.window, *rest)[0]
        if for_weight:
            windows = x.permute(0, 2, 3, 1)
            windows = functional.pad(windows, (0, 0, columns, columns, rows, rows)) if rows or columns else windows
            windows = windows.unfold(1, weight.shape[2], stride[0]).unfold(2, weight.shape[3], stride[1])
            product = flowing.T @ windows.movedim(3, -1).reshape(len(flowing), -1)
            of_weight = product.unflatten(1, (*weight.shape[2:], -1)).movedim(-1, 1)
        return of_x, of_weight, flowing.sum(0, dtype=torch.float32) if for_bias else None, None, None, None
