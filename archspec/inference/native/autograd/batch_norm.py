"""BatchNorm in training with the ReLU after it, in 8 passes over the memory where torch's two layers take 14.

A channels-last map is a matrix here, with a row for each position. Each direction first sums over the rows, and then
writes its result. The backward pass finds again where the ReLU was flat, so the output need not be kept.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from archspec.inference.native.ir import FunctionText, IrValue
from archspec.inference.native.kernels.kernel import TileLayout
from archspec.inference.native.launch import Parallel, launch, readable
from archspec.inference.native.target import host
from archspec.inference.native.views import FLOAT, divide_up, round_up

# From a vector of each map and of each list of factors, and a ReLU's ceiling: one vector to write, or two to sum.
Formula = Callable[[Parallel, Sequence[IrValue], Sequence[IrValue], float | None], list[IrValue]]

_LEAST_VALUES = 2**19  # With fewer, the calls from Python cost what the passes save.
_TASK_VALUES, _TASK_ROWS = 2**17, 1024  # At most, so that threads share evenly and sums in float32 keep their digits.
_AHEAD = 2048  # Bytes that are prefetched.


def repays(x: Tensor) -> bool:
    laid_out = x.is_contiguous(memory_format=torch.channels_last) and x.shape[1] > 1
    rows = x.numel() // x.shape[1]  # torch takes as long for a narrow row as for one of about 64 values.
    return readable(x) and laid_out and rows > 1 and rows * max(64, x.shape[1]) >= _LEAST_VALUES


def normalize(layer: nn.BatchNorm2d, x: Tensor, ceiling: float | None) -> Tensor:
    """As `layer(x)`, which also updates its statistics."""
    assert layer.running_mean is not None and layer.running_var is not None and layer.num_batches_tracked is not None
    rows = _rows(x.detach())
    # Sums of squares round a value near the mean keep their digits, however far that is from 0.
    centre = rows[:: len(rows) // 16 + 1].mean(0, dtype=torch.float32)
    offset, squares = _sums(_moments, [rows], [centre], None).div_(len(rows))
    mean, variance = centre + offset, squares.addcmul_(offset, offset, value=-1).clamp_min_(0)
    layer.num_batches_tracked.add_(1)
    share = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
    layer.running_mean.lerp_(mean, share)
    layer.running_var.lerp_(variance * (len(rows) / (len(rows) - 1)), share)
    return cast(Tensor, _Normalize.apply(x, layer.weight, layer.bias, mean, variance.add_(layer.eps).rsqrt_(), ceiling))


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse: Tensor, ceiling: Any) -> Any:
        factors, ctx.ceiling = [mean, weight * inverse, bias], ceiling
        ctx.save_for_backward(x, inverse, *factors)
        return _written(_output, [x], factors, ceiling)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, inverse, *factors = ctx.saved_tensors
        maps = [_rows(x), _rows(gradient)]
        of_bias, of_weight = _sums(_gradient_moments, maps, factors, ctx.ceiling)
        of_weight, gain = of_weight * inverse, factors[1] / -len(maps[0])
        through_statistics = [gain * inverse * of_weight, gain * of_bias]
        of_x = _written(_input_gradient, [x, gradient], factors + through_statistics, ctx.ceiling)
        return of_x, of_weight, of_bias, None, None, None


def _moments(k: Parallel, maps: Sequence[IrValue], factors: Sequence[IrValue], ceiling: float | None) -> list[IrValue]:
    deviation = k.binary("fsub", maps[0], factors[0])
    return [deviation, k.binary("fmul contract", deviation, deviation)]


def _output(k: Parallel, maps: Sequence[IrValue], factors: Sequence[IrValue], ceiling: float | None) -> list[IrValue]:
    y = k.fma(k.binary("fsub", maps[0], factors[0]), *factors[1:3])
    for comparison, bound in _bounds(k, ceiling):
        y = k.select(k.compare(comparison, y, bound), bound, y)
    return [y]


def _flowing(k: Parallel, maps: Sequence[IrValue], factors: Sequence[IrValue], ceiling: float | None) -> list[IrValue]:
    """The gradient before the ReLU, and the input's deviation from the mean."""
    [y], gradient = _output(k, maps, factors, None), maps[1]
    for comparison, bound in _bounds(k, ceiling):
        gradient = k.select(k.compare(comparison, y, bound), k.constant(0), gradient)
    return [gradient, k.binary("fsub", maps[0], factors[0])]


def _gradient_moments(
    k: Parallel, maps: Sequence[IrValue], factors: Sequence[IrValue], ceiling: float | None
) -> list[IrValue]:
    gradient, deviation = _flowing(k, maps, factors, ceiling)
    return [gradient, k.binary("fmul contract", gradient, deviation)]


def _input_gradient(
    k: Parallel, maps: Sequence[IrValue], factors: Sequence[IrValue], ceiling: float | None
) -> list[IrValue]:
    gradient, deviation = _flowing(k, maps, factors, ceiling)
    return [k.fma(gradient, factors[1], k.fma(deviation, *factors[3:]))]


def _bounds(k: Parallel, ceiling: float | None) -> list[tuple[str, IrValue]]:
    """These comparisons are false for NaN, which so stays."""
    bounds = [] if ceiling is None else [("fcmp ole", 0), ("fcmp oge", ceiling)]
    return [(comparison, k.constant(bound)) for comparison, bound in bounds if math.isfinite(bound)]


def _rows(tensor: Tensor) -> Tensor:
    """The gradient of a concatenation's part is a slice of longer rows, and needs no copy either."""
    rows = tensor.permute(0, 2, 3, 1).flatten(0, 2)
    return rows if rows.stride(1) == 1 else rows.contiguous()


def _sums(formula: Formula, maps: list[Tensor], factors: list[Tensor], ceiling: float | None) -> Tensor:
    rows, channels = maps[0].shape
    # In whole vectors, since a load must wait for a masked store to reach the cache.
    sums = factors[0].new_zeros(divide_up(rows, _task_rows(channels)), 2, round_up(channels, host().lanes))
    _run(formula, maps, factors, ceiling, sums, sums.shape[2])
    return sums.sum(0)[:, :channels]


def _written(formula: Formula, maps: list[Tensor], factors: list[Tensor], ceiling: float | None) -> Tensor:
    result = torch.empty_like(maps[0])
    _run(formula, list(map(_rows, maps)), factors, ceiling, result, result.shape[1])
    return result


def _task_rows(channels: int) -> int:
    return min(_TASK_ROWS, divide_up(_TASK_VALUES, channels))


def _run(
    formula: Formula, maps: list[Tensor], factors: list[Tensor], ceiling: float | None, result: Tensor, width: int
) -> None:
    (rows, channels), item = maps[0].shape, maps[0].element_size()
    (whole, rest), together = divmod(channels, host().lanes), _task_rows(channels)
    kernel = _kernel(formula, len(maps), len(factors), ceiling, item, rest)
    pitches = [item * each.stride(0) for each in maps]
    launch(kernel, divide_up(rows, together), *maps, *factors, result, *pitches, rows, together, width, whole)


@functools.cache
def _kernel(formula: Formula, maps: int, factors: int, ceiling: float | None, item: int, rest: int) -> FunctionText:
    k, layout = Parallel(), TileLayout(0, item, item)
    starts, lists, [result] = ([k.argument("ptr") for _ in range(count)] for count in (maps, factors, 1))
    *pitches, rows, together, width, whole = (k.argument() for _ in range(maps + 4))

    def work(task: IrValue, row: IrValue, vector: IrValue, count: int) -> None:
        channel = k.binary("mul", vector, k.lanes)
        cells = [k.at(k.at(start, row, pitch), channel, item) for start, pitch in zip(starts, pitches, strict=True)]
        for cell in cells:
            k.prefetch(k.at(cell, _AHEAD))
        given = [k.read(cell, count, layout) for cell in cells]
        values = formula(k, given, [k.read(k.at(each, channel, FLOAT), count) for each in lists], ceiling)
        if len(values) == 1:
            place = k.binary("add", k.binary("mul", row, width), channel)
            return k.write(values[0], k.at(result, place, item), count, layout)
        for index, value in enumerate(values):
            line = k.binary("mul", k.binary("add", k.binary("mul", task, 2), index), width)
            total = k.at(result, k.binary("add", line, channel), FLOAT)
            k.write(k.binary("fadd contract", k.read(total), value), total)
        return None

    with k.tasks() as task, k.loop(together) as turn:
        row = k.binary("add", k.binary("mul", task, together), turn)
        with k.when(k.compare("icmp slt", row, rows)):
            with k.when(k.compare("icmp sgt", whole, 0)), k.loop(whole) as vector:
                work(task, row, vector, k.lanes)
            if rest:
                work(task, row, whole, rest)
    return k.source()
