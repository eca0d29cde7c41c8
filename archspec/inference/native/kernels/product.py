"""The register-tiled product behind convolutions, linear layers, Winograd's algorithm and attention.

A tile of positions times a few vectors of output channels stays in registers. For each input channel, the weights are
loaded as vectors, and each position's value is broadcast and multiplied with them.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.kernels.arithmetic import Arithmetic
from archspec.inference.native.kernels.kernel import Kernel, KernelLoop, TileLayout, merged, nests, numbers_of, pieces
from archspec.inference.native.kernels.sliding import SlidingPart, SlidingStep, Tile
from archspec.inference.native.steps import Address, KernelCall, Reach, Span
from archspec.inference.native.target import LINE, Target
from archspec.inference.native.views import BFLOAT, FLOAT, Box, Shape, View, divide_up
from archspec.ops.windows import Window

WIDEST = 7  # The most taps along a tile that are written out. A wider window is a loop, and must not be padded there.
POINT = Window(1, 1, 1, 0, 0)
_ROWS_AHEAD = 4096  # Bytes: a few rows of an image.


def pack_filters(weight: Tensor, groups: int, lanes: int) -> Tensor:
    """As [group, vector of outputs, outer taps..., input, last tap, lane], which serves tiles of any shape.

    In bfloat16, two neighbouring inputs lie in the place of one float, and count as one.
    """
    if weight.dtype == torch.bfloat16:
        weight = (
            weight.movedim(1, -1).flatten().view(torch.int32).view(len(weight), *weight.shape[2:], -1).movedim(-1, 1)
        )
    grouped = weight.movedim(1, -2).unflatten(0, (groups, -1))
    if missing := -grouped.shape[1] % lanes:
        grouped = functional.pad(grouped, (0, 0) * (grouped.ndim - 2) + (0, missing))
    return torch.unflatten(grouped, 1, (-1, lanes)).movedim(2, -1)


def unpack_filters(packed: Tensor, outputs: int) -> Tensor:
    """The weight that `pack_filters` was given, in float32."""
    weight = packed.movedim(-1, 2).flatten(1, 2)[:, : outputs // len(packed)].flatten(0, 1).movedim(-2, -1)
    if weight.dtype == torch.int32:
        weight = weight.reshape(-1).view(torch.bfloat16).view(*weight.shape[:-1], -1)
    return weight.movedim(-1, 1).float().contiguous()


@functools.lru_cache(4096)
def best_tile(registers: int, positions: int, vectors: int) -> tuple[float, int, int]:
    """The cost for each input channel, and the positions and vectors of the tile that has the least."""

    def cost(tile: int, block: int) -> float:
        # A turn is bound by its multiplies, its loads, or the latency of one sum; loads also take issue slots.
        return sum(
            len(rows) * len(columns) * (max(size * count, 1.1 * (size + count), 8) + 0.1 * size + 0.4 * count + 0.5)
            for rows, size in pieces(range(positions), tile)
            for columns, count in pieces(range(vectors), block)
        )

    blocks = range(1, min(vectors, 6) + 1)
    tiles = ((tile, block) for block in blocks for tile in range(1, min(positions, (registers - 1) // block - 1) + 1))
    return min((cost(tile, block), tile, block) for tile, block in tiles)


class Product(SlidingStep):
    """`filters` has the axes of `pack_filters`. Where they differ from place to place, as in attention, `moves` has
    their strides along the result's samples and spatial axes.
    """

    def __init__(
        self,
        target: Target,
        shape: Shape,
        source: View,
        windows: Sequence[Window],
        filters: View,
        bias: View | None = None,
        moves: Shape | None = None,
    ) -> None:
        super().__init__(target, shape, source, windows)
        self.filters, self.bias, self.groups = filters, bias, filters.shape[0]
        self.is_paired = source.buffer.item == BFLOAT
        if self.is_paired:
            self.layout = self.layout._replace(lane=FLOAT, item=FLOAT)
        self.moves = moves or (0,) * len(shape[:-1])
        self.mixes_channels = self.groups == 1
        self.outputs, self.inputs = shape[-1] // self.groups, filters.shape[-3]
        self.depth = self.inputs * math.prod(window.kernel for window in windows)
        self.is_pointwise = all(window.kernel == 1 and not window.before and window.after <= 0 for window in windows)
        self.is_constant = filters.buffer.is_constant
        self.weight_bytes = filters.buffer.size if self.is_constant else 0

    @property
    def channels_at_once(self) -> int:
        return self.outputs if self.groups > 1 else 2 * self.target.lanes

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [*super().sources(), (self.filters, None)]

    def kernel_cost(self, shape: Shape) -> float:
        positions, outputs = math.prod(shape[:-1]), min(shape[-1], self.outputs)
        shared = math.prod(size for size, move in zip(shape, self.moves, strict=False) if not move)
        run = shared if self.is_pointwise and self.windows[-1].stride == 1 else shape[-2]
        cost, _, _ = best_tile(self.target.registers, min(run, 448), divide_up(outputs, self.target.lanes))
        return cost * self.depth * positions / min(run, 448) * shape[-1] / outputs

    @functools.cached_property
    def _views(self) -> list[View]:
        """The operands along the axes of the result, with its channels as two: the group, and those within it."""
        shape = (*self.shape[:-1], self.groups, self.outputs)
        corners = self.corners.strides[:-1]
        group, vector, *_ = self.filters.strides
        strides = (*self.moves, group, vector // self.target.lanes)
        others = [self.bias.expand(self.shape)] if self.bias else []
        return [
            self.corners._replace(shape=shape, strides=(*corners, self.inputs * self.layout.lane, 0)),
            self.filters._replace(shape=shape, strides=strides),
            *(view.split(-1, self.groups) for view in (*others, *self.epilogue.views)),
        ]

    def calls(self, box: Box) -> Iterator[KernelCall]:
        views, (*positions, channels) = self._views, box
        if self.is_pointwise:
            # Positions with the same filters are one run, as far as their strides allow. A tile lies along that.
            whole, rank = (*positions, range(self.groups), range(self.outputs)), len(positions)
            order = [*sorted(range(rank), key=lambda axis: not self.moves[axis]), rank, rank + 1]
            views = merged([view.crop(whole).permute(order) for view in views], rank)
            if views[1].strides[-3]:
                views = [view.split(-3, view.shape[-3]) for view in views]
            positions = list(map(range, views[0].shape[:-2]))
        groups = range(channels.start // self.outputs, divide_up(channels.stop, self.outputs))
        channels = channels if self.groups == 1 else range(self.outputs)
        lanes = self.target.lanes
        _, most, block = best_tile(self.target.registers, len(positions[-1]), divide_up(len(channels), lanes))
        if self.is_pointwise:
            outer = positions[:-1]
            parts = [
                SlidingPart((*outer, starts), (), Tile(size, (range(size),), 1, 1))
                for starts, size in pieces(positions[-1], most)
            ]
        else:
            parts = [part._replace(starts=(box[0], *part.starts)) for part in self.parts(box, most)]
        for some_groups, some_channels in self._chunks(groups, channels, block * lanes):
            weights = self._span(some_groups, some_channels)
            for part in parts:
                for starts, width in pieces(some_channels, block * lanes):
                    yield from self._calls(views, part, some_groups, starts, width, weights)

    def _chunks(self, groups: range, channels: range, width: int) -> Iterator[tuple[range, range]]:
        """Groups and channels whose weights stay in the cache while all positions use them."""
        fitting = self.target.cache // 8 // (self.depth * FLOAT)
        if fitting >= len(channels):
            step = fitting // len(channels)
            yield from ((groups[first : first + step], channels) for first in range(0, len(groups), step))
            return
        step = max(1, fitting // width) * width
        for group in groups:
            yield from (
                (range(group, group + 1), channels[first : first + step]) for first in range(0, len(channels), step)
            )

    def _span(self, groups: range, channels: range) -> Span | None:
        group, vector, *_ = self.filters.strides
        start = groups.start * group + channels.start // self.target.lanes * vector
        stop = groups[-1] * group + divide_up(channels.stop, self.target.lanes) * vector
        return (
            Span(Address(self.filters.buffer, self.filters.offset + start), stop - start) if self.is_constant else None
        )

    def _calls(
        self, views: Sequence[View], part: SlidingPart, groups: range, starts: range, width: int, weights: Span | None
    ) -> Iterator[KernelCall]:
        source, filters, *others = views
        _, vector, *taps, input, tap, _ = self.filters.strides
        tile, vectors = part.tile, divide_up(width, self.target.lanes)
        offsets, loops = self.tap_loops(part, [taps] * vectors)
        unroll = (
            next(
                count
                for count in (4, 2, 1)
                if self.inputs % count == 0 and count * len(tile.taps) * tile.positions * vectors <= 64
            )
            if len(tile.taps) == 1
            else 1
        )
        loops.append(KernelLoop(self.inputs // unroll, (unroll * self.layout.lane, *[unroll * input] * vectors)))
        if len(tile.taps) > WIDEST:
            loops.insert(-1, KernelLoop(len(tile.taps), (tile.dilation * self.layout.position, *[tap] * vectors)))
            tile = tile._replace(taps=tile.taps[:1])
        layouts = tuple(TileLayout(view.strides[-3], TileLayout.of(view).lane, view.buffer.item) for view in others)
        layout = self.layout._replace(position=source.strides[-3]) if self.is_pointwise else self.layout
        has_bias = self.bias is not None
        is_far = any(view.buffer.size > self.target.cache for view in self.epilogue.views)
        # Where one tile is all that uses the weights, they must arrive as fast as it reads them.
        is_alone = any(self.moves) and len(part.starts[-1]) == 1
        prefetches = 0
        if self.is_constant:
            prefetches = vectors if is_alone else 1
        design = ProductDesign(
            tile, width, len(loops), layout, unroll, input, has_bias, prefetches, is_far, self.is_paired
        )
        epilogue_layouts = layouts[1:] if has_bias else layouts
        kernel = product_kernel(self.target.lanes, design, Arithmetic(self.epilogue.routine, epilogue_layouts))
        moving = [source._replace(offset=source.offset + offsets[0])]
        moving += [filters._replace(offset=filters.offset + offsets[1] + index * vector) for index in range(vectors)]
        ranges = [*part.starts, groups, starts]
        turns = math.prod(map(len, ranges)) * math.prod(loop.turns for loop in loops) * unroll * len(tile.taps)
        for operands, numbers in nests([*moving, *others], ranges):
            yield KernelCall(kernel, operands, numbers + numbers_of(loops), weights, turns * prefetches)


def matrix_product(target: Target, rows: View, matrices: View, axes: Sequence[int]) -> Product:
    """Each position's channels times a matrix. The leading axes of `matrices` are these `axes` of the rows."""
    *leading, input, lane = matrices.strides
    lanes, rank, (inputs, outputs) = target.lanes, len(rows.shape) - 2, matrices.shape[-2:]
    shape = (1, divide_up(outputs, lanes), *[1] * (rank - 1), inputs, 1, lanes)
    filters = matrices._replace(shape=shape, strides=(0, lanes * lane, *[0] * (rank - 1), input, 0, lane))
    moves = tuple(dict(zip(axes, leading, strict=True)).get(axis, 0) for axis in range(rank + 1))
    return Product(target, (*rows.shape[:-1], outputs), rows, [POINT] * rank, filters, moves=moves)


class ProductDesign(NamedTuple):
    tile: Tile
    width: int  # Output channels.
    loops: int  # Over taps, and last over input channels.
    source: TileLayout
    unroll: int = 1  # Input channels in each turn.
    input_stride: int = 0  # Of the filters.
    has_bias: bool = False
    prefetches: int = 0  # Lines for each tap and input. Only weights have any; they fill their last vector.
    is_far: bool = False  # Whether the epilogue's maps are too large for the cache.
    is_paired: bool = False  # Whether each input is two bfloat16s.


@functools.lru_cache(1024)
def product_kernel(lanes: int, design: ProductDesign, epilogue: Arithmetic) -> FunctionText:
    tile, layout, vectors = design.tile, design.source, divide_up(design.width, lanes)
    biases = 1 if design.has_bias else 0
    k = Kernel(lanes, 1 + vectors + biases + len(epilogue.layouts))
    counts, ahead, step = k.counts(design.width), [k.address(2)], k.word(4)
    multiply = k.dot_pairs if design.is_paired else k.fma
    with k.nest(ahead) as pointers:
        starts = [
            k.read(k.at(pointers[1 + vectors], vector * lanes * FLOAT), count) if design.has_bias else k.constant(0)
            for vector, count in enumerate(counts)
        ]
        totals = starts * tile.positions
        if design.is_far:
            epilogue.prefetch(k, pointers[-len(epilogue.layouts) :], tile.positions, design.width)
        if tile.taps:
            with k.walk(design.loops, pointers[: 1 + vectors], totals, ahead) as (source, *filters):
                for input in range(design.unroll):
                    if (
                        design.prefetches and layout.lane > layout.position
                    ):  # The caller's planes, which are in no cache yet.
                        for offset in range(0, tile.positions * min(LINE, tile.stride * layout.position), LINE):
                            k.prefetch(k.at(source, input * layout.lane + offset + _ROWS_AHEAD), level=2)
                    for tap, positions in enumerate(tile.taps):
                        for _ in range(design.prefetches):
                            k.prefetch(ahead[0], level=2)
                            ahead[0] = k.at(ahead[0], step)
                        offset = input * design.input_stride + tap * lanes * FLOAT
                        weights = [
                            k.read(k.at(pointer, offset), lanes if design.prefetches else count)
                            for pointer, count in zip(filters, counts, strict=True)
                        ]
                        for position in positions:
                            at = k.at(source, tile.column(position, tap) * layout.position + input * layout.lane)
                            value = k.read(at, 1, layout)
                            for index, weight in enumerate(weights, start=position * vectors):
                                totals[index] = multiply(value, weight, totals[index])
        epilogue.finish(k, pointers[-len(epilogue.layouts) :], totals, design.width)
    return k.source()
