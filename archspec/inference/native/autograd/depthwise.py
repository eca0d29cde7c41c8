"""Depthwise convolutions, for many of whose gradients oneDNN has only its slow reference code.

The output and both gradients are alike: each of their positions sums products of two positions, channel by channel.
So one kernel serves all three, with a table of which positions those are.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor, nn

from archspec.inference.native.ir import FunctionText, IrValue
from archspec.inference.native.kernels.kernel import TileLayout
from archspec.inference.native.launch import Parallel, launch, readable
from archspec.inference.native.target import host
from archspec.inference.native.views import divide_up

Pair = tuple[int, ...]

_MOST_PRODUCTS = 2**21  # In a table.
_TASK_PRODUCTS = 2**11
_BAND = 256  # The outputs that one sum of the weights' gradient covers, so that they are in the cache for the next.
_VECTORS = 4  # The sums that are kept in registers.


class _ProductTable(NamedTuple):
    sums: Tensor  # For each: its position in the result, its first product, and their count.
    products: Tensor  # For each: the positions of its two factors.
    positions: int


def repays(layer: nn.Conv2d, x: Tensor) -> bool:
    is_depthwise = host().lanes // 2 <= layer.groups == layer.in_channels == layer.out_channels
    products = math.prod((*x.shape[2:], *layer.kernel_size)) // math.prod(layer.stride)
    # For the plain 3x3, oneDNN is as fast.
    is_slow = max(*layer.kernel_size) > 3 or layer.dilation != (1, 1) or (layer.stride != (1, 1) and x.itemsize == 2)
    return is_depthwise and is_slow and readable(x) and products <= _MOST_PRODUCTS


class DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *window: Pair) -> Tensor:
        size, (table, *ctx.tables) = _tables(tuple(x.shape[2:]), tuple(weight.shape[2:]), *window)
        taps = weight.flatten(1).T.contiguous().expand(len(x), -1, -1)
        positions = _positions(x)
        ctx.save_for_backward(positions, taps)
        ctx.sizes = x.shape[2:], weight.shape
        y = _as_map(table, positions, taps, size)
        return y if bias is None else y.add_(bias.to(y.dtype)[:, None, None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, taps = ctx.saved_tensors
        size, shape = ctx.sizes
        for_x, for_weight, for_bias = ctx.needs_input_grad[:3]
        flowing = _positions(gradient)
        of_weight = None
        if for_weight:
            sums = taps.new_empty(len(x), ctx.tables[1].positions, shape[0])
            _sum_products(ctx.tables[1], x, flowing, sums)
            of_weight = sums.view(-1, *taps.shape[1:]).sum(0).T.reshape(shape)
        of_x = _as_map(ctx.tables[0], flowing, taps, size) if for_x else None
        return of_x, of_weight, flowing.sum((0, 1), dtype=torch.float32) if for_bias else None, None, None, None


def _positions(tensor: Tensor) -> Tensor:
    """As (sample, position, channel)."""
    return tensor.permute(0, 2, 3, 1).contiguous().flatten(1, 2)


def _as_map(table: _ProductTable, first: Tensor, second: Tensor, size: Pair) -> Tensor:
    result = torch.empty(len(first), first.shape[2], *size, dtype=first.dtype, memory_format=torch.channels_last)
    _sum_products(table, first, second, _positions(result))
    return result


@functools.lru_cache(maxsize=128)
def _tables(size: Pair, kernel: Pair, stride: Pair, padding: Pair, dilation: Pair) -> tuple[Pair, list[_ProductTable]]:
    """The output's size, and the tables for the output, the input's gradient and the weights' gradient."""
    rows, columns = (
        numpy.arange(-pad, length + pad - gap * (taps - 1), step)[:, None] + gap * numpy.arange(taps)
        for length, taps, step, pad, gap in zip(size, kernel, stride, padding, dilation, strict=True)
    )
    row, column = rows[:, None, :, None], columns[None, :, None, :]
    inside = (row >= 0) & (row < size[0]) & (column >= 0) & (column < size[1])
    source, count, outputs = (row * size[1] + column)[inside], math.prod(kernel), len(rows) * len(columns)
    output, tap = numpy.divmod(numpy.flatnonzero(inside), count)

    def table(targets: Any, positions: int, *factors: Any) -> _ProductTable:
        order = targets.argsort(kind="stable")
        sums = numpy.stack(numpy.unique(targets[order], return_index=True, return_counts=True), 1)
        return _ProductTable(
            torch.from_numpy(sums).int(), torch.from_numpy(numpy.stack(factors, 1)[order]).int(), positions
        )

    return (len(rows), len(columns)), [
        table(output, outputs, source, tap),
        table(source, math.prod(size), output, tap),
        table(output // _BAND * count + tap, divide_up(outputs, _BAND) * count, source, output),
    ]


def _sum_products(table: _ProductTable, *tensors: Tensor) -> None:
    """Fill the last of three tensors from the first two."""
    (samples, positions, channels), sums = tensors[2].shape, len(table.sums)
    if sums < positions:
        tensors[2].zero_()
    if not sums:  # Every window sees only padding.
        return
    whole, rest = divmod(channels, _VECTORS * host().lanes)
    together = divide_up(_TASK_PRODUCTS * sums, len(table.products))
    kernel, parts = _kernel(tuple(each.element_size() for each in tensors), rest), divide_up(sums, together)
    strides = [each.element_size() * stride for each in tensors for stride in (each.stride(0), channels)]
    launch(kernel, samples * parts, *tensors, *table[:2], *strides, sums, together, parts, whole)


@functools.cache
def _kernel(items: tuple[int, ...], rest: int) -> FunctionText:
    k, layouts = Parallel(), [TileLayout(0, item, item) for item in items]
    *starts, sums, products = (k.argument("ptr") for _ in range(5))
    strides = [(k.argument(), k.argument()) for _ in items]
    count, together, parts, whole = (k.argument() for _ in range(4))

    def entries(pointer: IrValue, count: int) -> list[IrValue]:
        return [k.cast("zext", k.load("i32", k.at(pointer, 4 * index)), "i64") for index in range(count)]

    def vectors(sample: IrValue, index: IrValue, block: IrValue, channels: int) -> None:
        (position, first, length), counts = entries(k.at(sums, index, 12), 3), k.counts(channels)
        bases = [
            k.at(k.at(start, sample, stride), block, _VECTORS * k.lanes * item)
            for start, (stride, _), item in zip(starts, strides, items, strict=True)
        ]

        def cells(which: int, position: IrValue) -> list[tuple[IrValue, int, TileLayout]]:
            row = k.at(bases[which], position, strides[which][1])
            return [(k.at(row, at * k.lanes * items[which]), used, layouts[which]) for at, used in enumerate(counts)]

        totals, pointer = [k.constant(0)] * len(counts), [k.at(products, first, 8)]
        with k.loop(length, totals, pointer):
            factors = ([k.read(*cell) for cell in cells(*each)] for each in enumerate(entries(pointer[0], 2)))
            totals[:] = map(k.fma, *factors, list(totals))
            pointer[0] = k.at(pointer[0], 8)
        for total, cell in zip(totals, cells(2, position), strict=True):
            k.write(total, *cell)

    with k.tasks() as task, k.loop(together) as turn:
        sample, part = k.binary("udiv", task, parts), k.binary("urem", task, parts)
        index = k.binary("add", k.binary("mul", part, together), turn)
        with k.when(k.compare("icmp slt", index, count)):
            with k.when(k.compare("icmp sgt", whole, 0)), k.loop(whole) as block:
                vectors(sample, index, block, _VECTORS * k.lanes)
            if rest:
                vectors(sample, index, whole, rest)
    return k.source()
