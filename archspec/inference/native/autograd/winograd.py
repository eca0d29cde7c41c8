"""A 3x3 convolution and its gradients with a quarter of the multiplies: F(4x4, 3x3) of Lavin and Gray, 2016.

Tiles of 6x6 inputs and the kernels are each mapped to 36 points, where the convolution is one matrix product a point.
Maps have the axes (sample, row, column, channel) here. Points are a map too, with a sample of 6x6 for each tile.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from archspec.inference.native.autograd.launch import Parallel, launch, readable
from archspec.inference.native.ir import Source, Value
from archspec.inference.native.target import LINE, host
from archspec.inference.native.views import FLOAT, divide_up, round_up

Matrix = tuple[tuple[float, ...], ...]

_POINTS = (0, 2 / 3, -2 / 3, 1.5, -1.5)  # And infinity. These keep the rounding near 4e-6 of the largest value.
_LEAST_CHANNELS = 48  # With fewer, mapping the tiles costs what the products save.
_LEAST_TILES = 32  # And with fewer of these, mapping the kernels does.
_LEAST_MACS = 10**8  # And with fewer of these, the calls from Python do.
_TILES_AT_ONCE = 128  # At least, so that the products are efficient.
_VALUES_AT_ONCE = 2**14  # For each point and thread, so that they stay in the cache.


def _powers(count: int) -> Any:
    return numpy.vstack([numpy.vander(_POINTS, count, increasing=True), numpy.eye(count)[-1]])


def _rows(array: Any) -> Matrix:
    return tuple(map(tuple, array.round(12).tolist()))


# Toom-Cook's matrices: to the points from a tile of inputs, a kernel and a tile of outputs, and back from them.
_INPUT, _KERNEL, _OUTPUT = map(_rows, (numpy.linalg.inv(_powers(6)).T, _powers(3), _powers(4)))
_TURNED_KERNEL, _TO_KERNEL, _TO_OUTPUT = map(_rows, (_powers(3)[:, ::-1], _powers(3).T, _powers(4).T))


def repays(x: Tensor, weight: Tensor) -> bool:
    """Whether it applies and is faster than torch's kernel, for a stride and a padding of 1 in float32."""
    outputs, inputs, *kernel = weight.shape
    if kernel != [3, 3] or inputs % _block()[1] or outputs % _block()[1] or x.numel() * outputs * 9 < _LEAST_MACS:
        return False
    tiles = _count_tiles(x.permute(0, 2, 3, 1))
    filled = x.numel() / (16 * tiles * inputs)  # The rest is padding, on which work is wasted.
    channels = filled * 2 / (1 / inputs + 1 / outputs)
    return readable(x) and tiles >= _LEAST_TILES and filled > 0.4 and channels >= _LEAST_CHANNELS


class Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        # In two copies, since torch's transposes miss the cache at each value.
        blocks = _map(weight).unflatten(0, (-1, 8)).movedim(1, -1).contiguous()
        y = _correlate(_map(x), blocks.permute(3, 1, 2, 0, 4).flatten(3).contiguous(), _KERNEL)
        return y if bias is None else y.add_(bias[:, None, None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        flowing = _map(gradient)
        return (
            _correlate(flowing, _map(weight), _TURNED_KERNEL) if for_x else None,
            _weight_gradient(_map(x), flowing) if for_weight else None,
            gradient.sum((0, 2, 3)) if for_bias else None,
        )


def _correlate(x: Tensor, kernels: Tensor, matrix: Matrix) -> Tensor:
    """`kernels` has a sample for each input channel."""
    y = torch.empty(len(x), kernels.shape[3], *x.shape[1:3], dtype=x.dtype, memory_format=torch.channels_last)
    _transform(matrix, kernels, weights := _points(len(kernels), kernels.shape[3]), len(kernels))
    for first, count, inputs, outputs in _in_parts(x, kernels.shape[3]):
        _transform(_INPUT, x, inputs, count, (first, 0), margin=1)
        _multiply(inputs, weights, outputs, add=False)
        _transform(_TO_OUTPUT, outputs, _map(y), count, (0, first))
    return y


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    total, result = _points(gradient.shape[3], x.shape[3]), x.new_empty(gradient.shape[3], 3, 3, x.shape[3])
    for first, count, inputs, outputs in _in_parts(x, gradient.shape[3]):
        _transform(_INPUT, x, inputs, count, (first, 0), margin=1)
        _transform(_OUTPUT, gradient, outputs, count, (first, 0))
        _multiply(outputs.transpose(0, 3), inputs, total, add=first > 0)
    _transform(_TO_KERNEL, total, result, len(total))
    return result.permute(0, 3, 1, 2)


def _map(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.stride(1) == 1 else tensor.permute(0, 2, 3, 1).contiguous()


def _count_tiles(x: Tensor) -> int:
    return len(x) * divide_up(x.shape[1], 4) * divide_up(x.shape[2], 4)


def _points(tiles: int, channels: int) -> Tensor:
    """Rows and planes of an odd number of cache lines do not evict each other."""
    room = torch.empty(6, 6, tiles + 1, channels + LINE // FLOAT, dtype=torch.float32)
    return room[:, :, :tiles, :channels].permute(2, 0, 1, 3)


def _in_parts(x: Tensor, outputs: int) -> Iterator[tuple[int, int, Tensor, Tensor]]:
    """The first tile and the count of each part, with room for its inputs' and outputs' points."""
    tiles, rows = _count_tiles(x), _block()[0]
    parts = max(1, tiles // max(_TILES_AT_ONCE, _VALUES_AT_ONCE * torch.get_num_threads() // (x.shape[3] + outputs)))
    count = round_up(divide_up(tiles, parts), rows)  # Tiles past the end are read as zeros, and not written.
    room = _points(count, x.shape[3]), _points(count, outputs)
    return ((first, count, *room) for first in range(0, tiles, count))


@functools.cache
def _block() -> tuple[int, int]:
    """The rows and columns of a product that stay in half of the registers."""
    return host().registers // 4, 2 * host().lanes


def _transform(
    matrix: Matrix, source: Tensor, target: Tensor, tiles: int, firsts: Sequence[int] = (0, 0), margin: int = 0
) -> None:
    """Each tile of `target` becomes `matrix @ tile @ matrix.T` of that of `source`, which starts `margin` earlier."""
    arguments, sides = list[Tensor | int](), (len(matrix[0]), len(matrix))
    for tensor, side, first, early, spare in zip(
        (source, target), sides, firsts, (margin, 0), _spare_rows(source.shape[3]), strict=True
    ):
        (samples, height, width, _), strides = tensor.shape, [FLOAT * stride for stride in tensor.stride()[:3]]
        grid = (
            (1, 1) if side == 6 and not early else (divide_up(height, 4), divide_up(width, 4))
        )  # Points are one tile.
        arguments += [tensor, spare, first, early, *grid, samples, height, width, *strides]
    launch(_transform_kernel(matrix), tiles // _block()[0], source.shape[3] // host().lanes, *arguments)


@functools.cache
def _spare_rows(channels: int) -> tuple[Tensor, ...]:
    """The zeros that are read outside a map, and where what falls outside one is written."""
    return torch.zeros(2, channels, dtype=torch.float32).unbind()


class _Tiles:
    """A kernel's view of a map. Cells outside it lie in a spare row."""

    def __init__(self, k: Parallel, side: int) -> None:
        self.k, self.side, self.start, self.outside = k, side, k.argument("ptr"), k.argument("ptr")
        self.first, self.margin, self.rows, self.columns = (k.argument() for _ in range(4))
        self.sizes, self.strides = ([k.argument() for _ in range(3)] for _ in range(2))

    def cells(self, tile: Value) -> list[list[Value]]:
        k, cells = self.k, []
        index = k.binary("add", tile, self.first)
        row = k.binary("udiv", index, self.columns)
        corner = k.binary("urem", row, self.rows), k.binary("urem", index, self.columns)
        top, left = (k.binary("sub", k.binary("mul", place, 4), self.margin) for place in corner)
        places = [[k.binary("add", start, step) for step in range(self.side)] for start in (top, left)]
        for cell in itertools.product([k.binary("udiv", row, self.rows)], *places):
            pointer, inside = self.start, Value("i1", "true")
            for place, size, stride in zip(cell, self.sizes, self.strides, strict=True):
                pointer = k.at(pointer, place, stride)
                inside = k.binary("and", inside, k.compare("icmp ult", place, size))
            cells.append(k.select(inside, pointer, self.outside))
        return [cells[at : at + self.side] for at in range(0, len(cells), self.side)]


@functools.cache
def _transform_kernel(matrix: Matrix) -> Source:
    k = Parallel()
    vectors, sides = k.argument(), (_Tiles(k, len(matrix[0])), _Tiles(k, len(matrix)))

    def mapped(values: Sequence[Value]) -> list[Value]:
        terms = [
            [k.binary("fmul contract", value, k.constant(by)) for by, value in zip(row, values, strict=True) if by]
            for row in matrix
        ]
        return [functools.reduce(functools.partial(k.binary, "fadd contract"), row) for row in terms]

    with k.tasks() as task, k.loop(_block()[0]) as turn:
        tile = k.binary("add", k.binary("mul", task, _block()[0]), turn)
        source, target = (side.cells(tile) for side in sides)
        with k.loop(vectors) as vector:
            offset = k.binary("mul", vector, k.lanes * FLOAT)
            halves = [mapped([k.load(k.vector, k.at(cell, offset)) for cell in row]) for row in source]
            for half, cells in zip(zip(*halves, strict=True), zip(*target, strict=True), strict=True):
                for value, cell in zip(mapped(half), cells, strict=True):
                    k.store(value, k.at(cell, offset))
    return k.source()


def _multiply(left: Tensor, right: Tensor, result: Tensor, add: bool) -> None:
    """At each point, the product of two matrices whose rows are samples and whose columns are channels."""
    (rows, columns), tensors = _block(), (left, right, result)
    strides = [FLOAT * tensor.stride(axis) for tensor in tensors for axis in (2, 0)]
    counts = result.shape[3] // columns, len(result) // rows, len(right)
    launch(_product_kernel(add), 36, *tensors, *strides, FLOAT * left.stride(3), *counts)


@functools.cache
def _product_kernel(add: bool) -> Source:
    k, (rows, columns) = Parallel(), _block()
    starts, strides = [k.argument("ptr") for _ in range(3)], [(k.argument(), k.argument()) for _ in range(3)]
    left_column, panels, blocks, depth = (k.argument() for _ in range(4))
    (left_row, right_row, result_row), offsets = (row for _, row in strides), (0, k.lanes * FLOAT)
    with k.tasks() as point, k.loop(panels) as panel, k.loop(blocks) as block:
        left, right, result = (k.at(start, point, plane) for start, (plane, _) in zip(starts, strides, strict=True))
        top, (right, result) = (
            k.binary("mul", block, rows),
            (k.at(at, panel, columns * FLOAT) for at in (right, result)),
        )
        cells = [
            k.at(k.at(k.at(result, top, result_row), row, result_row), by) for row in range(rows) for by in offsets
        ]
        sums = [k.load(k.vector, cell) if add else k.constant(0) for cell in cells]
        pointers, steps = [k.at(left, top, left_row), right], [k.binary("mul", left_row, row) for row in range(rows)]
        with k.loop(depth, sums, pointers):
            factors = [k.splat(k.load("float", k.at(pointers[0], step))) for step in steps]
            pairs = itertools.product(factors, [k.load(k.vector, k.at(pointers[1], by)) for by in offsets])
            sums[:] = [k.fma(*pair, total) for pair, total in zip(pairs, sums, strict=True)]
            for ahead in range(0, columns * FLOAT, LINE):  # The next panel.
                k.prefetch(k.at(pointers[1], columns * FLOAT + ahead), level=2)
            pointers[:] = k.at(pointers[0], left_column), k.at(pointers[1], right_row)
        for total, cell in zip(sums, cells, strict=True):
            k.store(total, cell)
    return k.source()
