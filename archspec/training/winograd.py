"""A 3x3 convolution and its gradients with a quarter of the multiplies: F(4x4, 3x3) of Lavin and Gray, 2016.

Tiles of 6x6 inputs and the kernels are each mapped to 36 points, where the convolution is one matrix product a point.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_POINTS = (0, 1, -1, 0.5, -2)  # And infinity. These keep the rounding near 4e-6 of the largest value.
_TILES_AT_ONCE = 400  # Enough for the products to be efficient, and few enough for the cache.
_LEAST_CHANNELS = 110  # With fewer, mapping the tiles costs what the products save.
_LEAST_TILES = 32  # And with fewer of these, mapping the kernels does.


def repays(x: Tensor, weight: Tensor) -> bool:
    """Whether it is faster than torch's kernel, for a stride and a padding of 1 in float32."""
    tiles = len(x) * _count_tiles(x)
    filled = x[:, 0].numel() / (16 * tiles)  # The rest is padding, on which work is wasted.
    return weight.shape[2:] == (3, 3) and filled * min(weight.shape[:2]) >= _LEAST_CHANNELS and tiles >= _LEAST_TILES


class Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        of_inputs, of_kernels, of_outputs = _maps()
        kernels = (of_kernels @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])
        ctx.save_for_backward(x, kernels)
        y = torch.empty(len(x), len(weight), *x.shape[2:], memory_format=torch.channels_last)
        for part, result in zip(_parts(x, x), _parts(y, x), strict=True):
            tiles = (of_outputs.T @ (_mapped(part, of_inputs, 6) @ kernels.mT).flatten(1)).view(4, 4, *_grid(part), -1)
            _crop_into(result, tiles.permute(2, 3, 0, 4, 1, 5), 0)
        return y if bias is None else y.add_(bias[:, None, None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, kernels), (of_inputs, of_kernels, of_outputs) = ctx.saved_tensors, _maps()
        for_x, for_weight, for_bias = ctx.needs_input_grad
        of_x, of_points = torch.empty_like(x, memory_format=torch.channels_last), None
        for part, flowing, result in zip(_parts(x, x), _parts(gradient, x), _parts(of_x, x), strict=True):
            points = _mapped(flowing, of_outputs, 4)
            if for_weight:
                factors = points.mT, _mapped(part, of_inputs, 6)
                of_points = torch.bmm(*factors) if of_points is None else of_points.baddbmm_(*factors)
            if for_x:
                tiles = (of_inputs.T @ (points @ kernels).flatten(1)).view(6, 6, *_grid(part), -1)
                _crop_into(result, _overlapped(tiles.permute(2, 3, 0, 4, 1, 5)), 1)
        of_weight = None
        if of_points is not None:
            of_weight = (of_kernels.T @ of_points.flatten(1)).view(3, 3, *kernels.shape[1:]).permute(2, 3, 0, 1)
        return of_x if for_x else None, of_weight, gradient.sum((0, 2, 3)) if for_bias else None


@functools.cache
def _maps() -> tuple[Tensor, Tensor, Tensor]:
    """To the 36 points from a tile of inputs, a kernel, and a tile of outputs: Toom-Cook's matrices for both axes."""

    def powers(count: int) -> Tensor:
        finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
        return torch.cat([finite, torch.eye(count)[-1:]])

    inputs, kernels, outputs = (
        torch.kron(*[each.contiguous()] * 2) for each in (powers(6).inverse().T, powers(3), powers(4))
    )
    return inputs.float(), kernels.float(), outputs.float()


def _grid(x: Tensor) -> tuple[int, int, int]:
    return len(x), -(-x.shape[2] // 4), -(-x.shape[3] // 4)


def _count_tiles(x: Tensor) -> int:
    return _grid(x)[1] * _grid(x)[2]


def _parts(tensor: Tensor, x: Tensor) -> tuple[Tensor, ...]:
    return tensor.split(max(1, _TILES_AT_ONCE // _count_tiles(x)))


def _mapped(x: Tensor, matrix: Tensor, side: int) -> Tensor:
    """The tiles of that side, 4 apart, as (point, tile, channel)."""
    margin = (side - 4) // 2
    padded = functional.pad(
        x.permute(0, 2, 3, 1), (0, 0, margin, margin + -x.shape[3] % 4, margin, margin + -x.shape[2] % 4)
    )
    tiles = padded.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)
    return (matrix @ tiles.reshape(side * side, -1)).view(36, -1, x.shape[1])


def _overlapped(tiles: Tensor) -> Tensor:
    """Tiles of 6x6 as (sample, row, 6, column, 6, channel), added where they overlap into tiles of 4x4."""
    total = functional.pad(tiles[:, :, :4, :, :4], (0, 0, 0, 0, 0, 1, 0, 0, 0, 1))
    total[:, 1:, :2, :-1] += tiles[:, :, 4:, :, :4]
    total[:, :-1, :, 1:, :2] += tiles[:, :, :4, :, 4:]
    total[:, 1:, :2, 1:, :2] += tiles[:, :, 4:, :, 4:]
    return total


def _crop_into(result: Tensor, tiles: Tensor, margin: int) -> None:
    whole = tiles.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
    result.copy_(whole[:, :, margin : margin + result.shape[2], margin : margin + result.shape[3]])
