"""Steps that add to running totals over all positions: BatchNorm's sums, and the gradients of weights.

They store no map. Each thread has totals of its own, which outlive the plan and are added up by its caller.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.kernels.arithmetic import Arithmetic, spots_of
from archspec.inference.native.kernels.kernel import (
    Kernel,
    KernelLoop,
    TileLayout,
    nests,
    numbers_of,
    pieces,
    position_loops,
)
from archspec.inference.native.kernels.product import ProductDesign, best_tile, product_kernel
from archspec.inference.native.kernels.sliding import Tile, all_taps, cut_positions, tap_boxes
from archspec.inference.native.steps import KernelCall, Reach, Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Routine, Term, flattened
from archspec.inference.native.views import FLOAT, Box, Shape, View, divide_up
from archspec.ops.windows import Window

_VECTORS = 4  # Of channels, whose sums stay in registers.
_DEPTH = 224  # Positions in one product, so that a column of either factor stays in the first cache.
_ROWS = 96  # Of the totals at a time, so that their part of the left factor stays in the second cache.
_UNROLL = 4
_FETCH = 12  # Reading and writing the totals costs as much as using them at so many positions.
_PRODUCT = Routine((("load", 0), ("load", 1), ("multiply", 0, 1)), (2,))
_ADD_TO_TOTAL = Routine((("result",), ("load", 0), ("add", 0, 1)), (2,))


class Total(Step):
    """`totals[i] += the sum of terms[i]`, for each channel."""

    accumulates = True

    def __init__(self, target: Target, terms: Sequence[Term], totals: View) -> None:
        super().__init__(target, terms[0].shape)
        self.routine, loaded = flattened(terms)
        self.loaded = [view.expand(self.shape) for view in loaded]
        self.totals = totals

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(view, Reach()) for view in self.loaded]

    def kernel_cost(self, shape: Shape) -> float:
        return self.vectors(shape) * len(self.routine.instructions)

    def calls(self, box: Box) -> Iterator[KernelCall]:
        return summing(self.target, self.routine, [view.crop(box) for view in self.loaded], self.totals)


class WeightGradient(Step):
    """`totals[output, taps..., input] += gradient[position, output] * source[position + taps, input]`, summed."""

    accumulates = mixes_channels = True

    def __init__(self, target: Target, source: View, gradient: View, windows: Sequence[Window], totals: View) -> None:
        super().__init__(target, gradient.shape)
        self.source, self.gradient, self.windows, self.totals = source, gradient, windows, totals
        self.groups = source.shape[-1] // totals.shape[-1]
        self.weight_bytes = 2 * totals.buffer.size  # They are read and written.

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, Reach.of(self.windows[0])), (self.gradient, Reach())]

    def kernel_cost(self, shape: Shape) -> float:
        depth = min(math.prod(shape[:-1]), _DEPTH)
        return 1.1 * self.vectors(shape) * math.prod(self.totals.shape[1:]) * (1 + _FETCH / depth)

    def calls(self, box: Box) -> Iterator[KernelCall]:
        is_depthwise = self.groups == self.shape[-1] == self.source.shape[-1]
        for part in cut_positions(box, _DEPTH):
            for taps in all_taps(self.windows):
                if not (boxes := tap_boxes(self.windows, self.source.shape, part, taps)):
                    continue
                (*positions, _), read = boxes
                gradient = self.gradient.crop((*positions, range(self.shape[-1])))
                source = self.source.crop(read)
                offset = sum(tap * stride for tap, stride in zip(taps, self.totals.strides[1:], strict=False))
                shape, strides = self.totals.shape, self.totals.strides
                of_tap = View(self.totals.buffer, offset, (shape[0], shape[-1]), (strides[0], strides[-1]))
                if is_depthwise:
                    yield from summing(self.target, _PRODUCT, [gradient, source], of_tap.permute([1, 0]))
                else:
                    yield from outer_products(self.target, gradient, source, of_tap.split(0, self.groups))


def outer_products(target: Target, left: View, right: View, totals: View) -> Iterator[KernelCall]:
    """`totals[group, i, j] += left[position, group's i] * right[position, group's j]`, summed over the positions.

    It is the convolutions' own kernel with other roles: a tile lies along i, and the sum runs over positions.
    """
    if totals.strides[2] != FLOAT:  # The vectors lie along the axis on which the totals are contiguous.
        left, right, totals = right, left, totals.permute([0, 2, 1])
    groups, rows, columns = totals.shape
    *outer, inner = position_loops([left, right])
    unroll = math.gcd(inner.turns, _UNROLL) if inner.turns >= 8 * _UNROLL else 1
    loops = [*outer, KernelLoop(inner.turns // unroll, tuple(unroll * stride for stride in inner.strides))]
    left_step, right_step = inner.strides if unroll > 1 else (0, 0)  # Without them, more layers share a kernel.
    # The axes are now the group, the column and the row.
    left = left._replace(strides=(rows * FLOAT, 0, FLOAT))
    right = right._replace(strides=(columns * FLOAT, FLOAT, 0))
    totals = totals.permute([0, 2, 1])

    lanes = target.lanes
    _, most, block = best_tile(target.registers, min(rows, _ROWS), divide_up(columns, lanes))
    epilogue = Arithmetic(_ADD_TO_TOTAL, (TileLayout(totals.strides[2], FLOAT, FLOAT),) * 2)
    for first in range(0, rows, _ROWS):
        tiles = itertools.product(pieces(range(columns), block * lanes), pieces(range(rows)[first:][:_ROWS], most))
        for (column_starts, width), (row_starts, height) in tiles:
            vectors = [right._replace(offset=right.offset + start * FLOAT) for start in range(0, width, lanes)]
            steps = [KernelLoop(turns, (strides[0], *[strides[1]] * len(vectors))) for turns, strides in loops]
            tile, layout = Tile(height, (range(height),), 1, 1), TileLayout(FLOAT, left_step, FLOAT)
            design = ProductDesign(tile, width, len(loops), layout, unroll, right_step, is_far=True)
            kernel = product_kernel(lanes, design, epilogue)
            ranges = [range(groups), column_starts, row_starts]
            for operands, numbers in nests([left, *vectors, totals, totals], ranges):
                yield KernelCall(kernel, operands, numbers + numbers_of(steps))


def summing(target: Target, routine: Routine, views: Sequence[View], totals: View) -> Iterator[KernelCall]:
    """Row i of `totals` gains the sum of the routine's result i over the positions of the views."""
    loops = position_loops(views)
    arithmetic = Arithmetic.of(routine, views, is_one_position=True)
    along = [view._replace(strides=view.strides[-1:]) for view in (*views, *totals.rows())]
    for starts, width in pieces(range(views[0].shape[-1]), _VECTORS * target.lanes):
        kernel = _sum_kernel(target.lanes, width, len(loops), arithmetic)
        for operands, numbers in nests(along, [starts]):
            yield KernelCall(kernel, operands, numbers + numbers_of(loops))


@functools.lru_cache(1024)
def _sum_kernel(lanes: int, width: int, loops: int, arithmetic: Arithmetic) -> FunctionText:
    loads, results = len(arithmetic.layouts), len(arithmetic.routine.results)
    k = Kernel(lanes, loads + results)
    spots = spots_of(k, 1, width)
    with k.nest() as pointers:
        sums = [k.constant(0)] * (results * len(spots))
        with k.walk(loops, pointers[:loads], sums) as sources:
            values = itertools.chain(*arithmetic.evaluate(k, sources, spots))
            sums[:] = [k.binary("fadd contract", total, value) for total, value in zip(sums, values, strict=True)]
        for (row, spot), value in zip(itertools.product(pointers[loads:], spots), sums, strict=True):
            place = k.at(row, spot.channel * FLOAT)
            k.write(k.binary("fadd", k.read(place, spot.lanes), value), place, spot.lanes)
    return k.source()
