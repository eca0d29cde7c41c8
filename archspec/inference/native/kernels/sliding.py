"""The geometry that convolutions and pools share.

Maps have no border. Instead a box is cut into parts whose windows lose the same taps to the padding. Along the last
spatial axis, on which tiles lie, the missing taps are left out of the kernel's code; along the others, out of its
loops.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archspec.inference.native.kernels.kernel import KernelLoop, TileLayout, pieces
from archspec.inference.native.steps import Reach, Step
from archspec.inference.native.target import Target
from archspec.inference.native.views import Box, Shape, View, divide_up
from archspec.ops.windows import Window


class Tile(NamedTuple):
    """Neighbouring positions that a kernel computes together."""

    positions: int
    taps: tuple[range, ...]  # For each tap along the tile, the positions at which it is inside the source.
    stride: int
    dilation: int

    def column(self, position: int, tap: int) -> int:
        return position * self.stride + tap * self.dilation


class SlidingPart(NamedTuple):
    starts: tuple[range, ...]  # Along each spatial axis.
    taps: tuple[range, ...]  # Those inside the source, along each spatial axis but the last.
    tile: Tile


def inside(first: int, step: int, count: int, size: int) -> range:
    """The i below `count` for which `first + i * step` is an index below `size`."""
    return range(max(0, divide_up(-first, step)), min(count, divide_up(size - first, step))) or range(0)


def taps_inside(window: Window, size: int, count: int) -> int:
    """Over `count` windows along an axis."""
    firsts = (tap * window.dilation - window.before for tap in range(window.kernel))
    return sum(len(inside(first, window.stride, count, size)) for first in firsts)


def all_taps(windows: Sequence[Window]) -> Iterator[tuple[int, ...]]:
    """Each tap as its index along each axis, in the order in which a weight lists them."""
    return itertools.product(*(range(window.kernel) for window in windows))


def tap_boxes(windows: Sequence[Window], source: Shape, box: Box, taps: Sequence[int]) -> tuple[Box, Box] | None:
    """The part of a result's box for which a tap is not in the padding, and what the tap reads of the source there."""
    outputs, inputs = [], []
    for window, part, tap, size in zip(windows, box[1:-1], taps, source[1:-1], strict=True):
        first = part.start * window.stride - window.before + tap * window.dilation
        kept = inside(first, window.stride, len(part), size)
        if not kept:
            return None
        outputs.append(part[kept.start : kept.stop])
        inputs.append(range(first + kept.start * window.stride, first + kept.stop * window.stride, window.stride))
    return (box[0], *outputs, box[-1]), (box[0], *inputs, range(source[-1]))


def cut_positions(box: Box, positions: int) -> Iterator[Box]:
    """Equal runs of whole samples, or else of whole rows, with about so many positions each."""
    samples, rows, *rest = box
    per_sample = math.prod(map(len, box[1:-1]))
    if per_sample <= positions:
        yield from ((some, rows, *rest) for some in _runs(samples, round(len(samples) * per_sample / positions)))
        return
    for sample in samples:
        yield from ((range(sample, sample + 1), some, *rest) for some in _runs(rows, round(per_sample / positions)))


def _runs(indexes: range, count: int) -> list[range]:
    size = divide_up(len(indexes), max(1, count))
    return [indexes[start : start + size] for start in range(0, len(indexes), size)]


@functools.lru_cache(4096)
def _rows(window: Window, size: int, indexes: range) -> list[tuple[range, range]]:
    def taps(index: int) -> range:
        return inside(index * window.stride - window.before, window.dilation, window.kernel, size)

    runs = [(list(run), kept) for kept, run in itertools.groupby(indexes, taps)]
    return [(range(run[0], run[-1] + 1), kept) for run, kept in runs]


@functools.lru_cache(4096)
def _tiles(window: Window, size: int, indexes: range, most: int) -> list[tuple[range, Tile]]:
    def tile(positions: int, start: int) -> Tile:
        firsts = (start * window.stride - window.before + tap * window.dilation for tap in range(window.kernel))
        taps = tuple(inside(first, window.stride, positions, size) for first in firsts)
        return Tile(positions, taps, window.stride, window.dilation)

    groups = (itertools.groupby(starts, functools.partial(tile, count)) for starts, count in pieces(indexes, most))
    runs = [(list(run), alike) for group in groups for alike, run in group]
    return [(range(run[0], run[-1] + 1, most), alike) for run, alike in runs]


class SlidingStep(Step):
    def __init__(self, target: Target, shape: Shape, source: View, windows: Sequence[Window]) -> None:
        super().__init__(target, shape)
        self.source, self.windows = source, tuple(windows)
        self.layout = TileLayout.of(source)
        # At each position of the result, the corner of its window, which may lie outside the source.
        spatial = list(zip(windows, source.strides[1:-1], strict=True))
        offset = source.offset - sum(window.before * stride for window, stride in spatial)
        strides = (source.strides[0], *(window.stride * stride for window, stride in spatial), source.strides[-1])
        self.corners = View(source.buffer, offset, shape, strides)

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, Reach.of(self.windows[0]))]

    def parts(self, box: Box, most: int) -> Iterator[SlidingPart]:
        """Tiles have up to `most` positions."""
        *outer, last = zip(self.windows, self.source.shape[1:-1], box[1:-1], strict=True)
        for rows in itertools.product(*(_rows(*axis) for axis in outer)):
            taps = tuple(kept for _, kept in rows)
            for starts, tile in _tiles(*last, most):
                yield SlidingPart(
                    (*(run for run, _ in rows), starts), taps, tile if all(taps) else tile._replace(taps=())
                )

    def tap_loops(
        self, part: SlidingPart, weight_strides: Sequence[Sequence[int]]
    ) -> tuple[list[int], list[KernelLoop]]:
        """The loops over a part's outer taps, for the source and for operands with these strides from tap to tap.

        They come after each operand's offset at the first of those taps.
        """
        source = [
            window.dilation * stride for window, stride in zip(self.windows, self.source.strides[1:], strict=False)
        ]
        steps = list(zip(source, *weight_strides, strict=False))[: len(part.taps)]
        offsets = [
            sum(taps.start * step[index] for taps, step in zip(part.taps, steps, strict=True))
            for index in range(1 + len(weight_strides))
        ]
        return offsets, [KernelLoop(len(taps), step) for taps, step in zip(part.taps, steps, strict=True)]
