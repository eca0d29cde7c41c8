"""A product that skips the zeros of its source, which after a ReLU are about half of all values.

One position times a *panel* of many output channels stays in registers. The inputs come in *blocks*, each with a word
whose bits mark those that are not zero, and the kernel visits only these. Each weight is then loaded for a single use,
so a block of a panel is kept small enough for the first cache, and all positions use it in turn.

The sums are those of the dense product, unless a weight is not finite. Without any zeros it is about a tenth slower.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from archspec.inference.native.ir import FunctionText, IrValue
from archspec.inference.native.kernels.arithmetic import Arithmetic
from archspec.inference.native.kernels.kernel import WORD, Kernel, nests, pieces, position_loops
from archspec.inference.native.kernels.product import pack_filters, unpack_filters
from archspec.inference.native.kernels.sliding import all_taps, cut_positions, tap_boxes, taps_inside
from archspec.inference.native.steps import Address, KernelCall, Reach, Span, Step
from archspec.inference.native.target import LINE, Target
from archspec.inference.native.terms import Routine
from archspec.inference.native.views import FLOAT, Box, Buffer, Shape, View, dense_strides, divide_up, round_up
from archspec.ops.windows import Window

COST = 0.7  # Of the dense product's, where a little over half of the values are not zero.
_LEAST_VECTORS, _MOST_VECTORS = 6, 13  # In a panel. With fewer, each sum would wait for its own last value.
_BLOCK_BYTES = 20 << 10
_WORD_BITS = 64
_LEAST_POSITIONS = 16  # In a sample. Fetching a block's weights costs as much as using them at `_FETCH` positions.
_FETCH = 5
_POSITIONS = 150  # That share the weights' way into the cache.
_AHEAD = 2  # Positions whose source is prefetched.
_PREFETCHES = 8  # Lines of weights at each position.
_STORE = Routine((("result",),), (0,))


def panel_width(target: Target, outputs: int) -> int:
    """Several panels are an even number, so that two threads can share them."""
    vectors = divide_up(outputs, target.lanes)
    panels = 1 if vectors <= _MOST_VECTORS else 2 * divide_up(vectors, 2 * _MOST_VECTORS)
    return divide_up(vectors, panels) * target.lanes


def pack_panels(weight: Tensor, width: int) -> Tensor:
    """As [panel, taps..., input, output]."""
    return pack_filters(weight[..., None], 1, width)[0].squeeze(-2)


def unpack_panels(packed: Tensor, outputs: int) -> Tensor:
    return unpack_filters(packed.unsqueeze(-2)[None], outputs)[..., 0]


def can_skip_zeros(target: Target, source: Shape, windows: Sequence[Window], shape: Shape) -> bool:
    """It needs a processor that loads vectors as fast as it multiplies them, and sizes that repay it."""
    if target.lanes < 8 or shape[-1] < _LEAST_VECTORS * target.lanes or math.prod(shape[1:-1]) < _LEAST_POSITIONS:
        return False
    # One tap both starts and ends each sum, so with other taps between, it needs two blocks.
    least_inputs = _WORD_BITS if all(window.kernel == 1 for window in windows) else _WORD_BITS + 1
    return source[-1] >= least_inputs and _whole_tap(source, windows, shape) is not None


def _whole_tap(source: Shape, windows: Sequence[Window], shape: Shape) -> tuple[int, ...] | None:
    """A tap that is in the padding at no position."""
    whole = tuple(map(range, shape))
    for taps in all_taps(windows):
        if (boxes := tap_boxes(windows, source, whole, taps)) and boxes[0] == whole:
            return taps
    return None


class _Tap(NamedTuple):
    """A tap's operands, at those positions of a part for which it is not in the padding."""

    places: Box  # Those positions, counted from the part's first.
    source: View
    marks: View  # With a word for each block in place of the channels.
    offset: int  # Of its weights in a panel.


class SparseProduct(Step):
    """`filters` has the axes of `pack_panels`."""

    mixes_channels = True

    def __init__(
        self, target: Target, shape: Shape, source: View, windows: Sequence[Window], filters: View, bias: View | None
    ) -> None:
        super().__init__(target, shape)
        self.source, self.windows, self.filters, self.bias = source, windows, filters, bias
        self.weight_bytes, self.inputs = filters.buffer.size, source.shape[-1]
        fitting = min(_WORD_BITS, _BLOCK_BYTES // filters.strides[-2] // 8 * 8)
        self.block_size = round_up(divide_up(self.inputs, divide_up(self.inputs, fitting)), 8)
        self.blocks = divide_up(self.inputs, self.block_size)
        whole = _whole_tap(source.shape, windows, shape)
        self._taps = sorted(all_taps(windows), key=lambda taps: taps != whole)
        self._marks, self._sums = Buffer(0, WORD, is_scratch=True), Buffer(0, is_scratch=True)

    @property
    def channels_at_once(self) -> int:
        return self.filters.shape[-1]

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, Reach.of(self.windows[0]))]

    def kernel_cost(self, shape: Shape) -> float:
        inside = math.prod(map(taps_inside, self.windows, self.source.shape[1:], self.shape[1:]))
        taps = inside / math.prod(self.shape[1:-1])
        fetching = 1 + _FETCH / min(_POSITIONS, math.prod(shape[:-1]))
        return COST * self.vectors(shape) * taps * self.inputs * fetching

    def calls(self, box: Box) -> Iterator[KernelCall]:
        for *positions, channels in cut_positions(box, _POSITIONS):
            taps = list(self._taps_of((*positions, channels)))
            for tap in taps:
                yield from self._marking(tap)
            turns = self._turns(taps)
            for start in channels[:: self.channels_at_once]:
                panel = (*positions, range(start, min(start + self.channels_at_once, channels.stop)))
                for index, (tap, blocks) in enumerate(turns):
                    yield from self._products(panel, tap, blocks, is_first=index == 0, is_last=index == len(turns) - 1)

    def _taps_of(self, part: Box) -> Iterator[_Tap]:
        marks = _scratch(self._marks, (len(self._taps), self.blocks, *map(len, part[:-1])))
        for number, taps in enumerate(self._taps):
            if not (boxes := tap_boxes(self.windows, self.source.shape, part, taps)):
                continue
            pairs = zip(boxes[0][:-1], part, strict=False)
            places = tuple(range(own.start - whole.start, own.stop - whole.start) for own, whole in pairs)
            by_position = marks.select(number).permute([*range(1, len(part)), 0])
            offset = sum(tap * stride for tap, stride in zip(taps, self.filters.strides[1:], strict=False))
            yield _Tap(places, self.source.crop(boxes[1]), by_position.crop((*places, range(self.blocks))), offset)

    def _turns(self, taps: list[_Tap]) -> list[tuple[_Tap, range]]:
        """The first tap reaches all positions, so its first block starts the sums, and its last one ends them."""
        whole, *others = taps
        blocks = range(self.blocks)
        turns = [
            (whole, blocks[:1]),
            (whole, blocks[1:-1]),
            *((tap, blocks) for tap in others),
            (whole, blocks[1:][-1:]),
        ]
        return [(tap, some) for tap, some in turns if some]

    def _marking(self, tap: _Tap) -> Iterator[KernelCall]:
        leaps = [self.block_size * FLOAT, tap.marks.strides[-1]]
        views, positions = _along_blocks([tap.source, tap.marks], leaps)
        views = [view.permute([*range(1, len(view.shape)), 0]) for view in views]
        for starts, count in pieces(range(self.inputs), self.block_size):
            blocks = range(starts[0] // self.block_size, starts[-1] // self.block_size + 1)
            for operands, numbers in nests(views, [*positions, blocks]):
                yield KernelCall(_marking_kernel(self.target.lanes, count), operands, numbers)

    def _products(self, panel: Box, tap: _Tap, blocks: range, is_first: bool, is_last: bool) -> Iterator[KernelCall]:
        width, row = len(panel[-1]), self.filters.strides[-2]
        sums = _scratch(self._sums, (*map(len, panel[:-1]), self.channels_at_once)).crop((*tap.places, range(width)))
        starts = [sums]
        if is_first:
            starts = [self.bias.expand(self.shape).crop(panel)] if self.bias else []
        routine, results = _STORE, [sums]
        if is_last:
            routine, results = self.epilogue.routine, [view.crop(panel) for view in self.epilogue.views]

        offset = panel[-1].start // self.channels_at_once * self.filters.strides[0] + tap.offset
        weights = View(self.filters.buffer, offset, sums.shape, (0,) * len(sums.shape))
        block_bytes = self.block_size * row
        leaps = [block_bytes, self.block_size * FLOAT, tap.marks.strides[-1], *[0] * len(starts + results)]
        views, positions = _along_blocks([weights, tap.source, tap.marks, *starts, *results], leaps)

        design = _Design(width, self.block_size, row, views[1].strides[-1], has_starts=bool(starts))
        kernel = _kernel(self.target.lanes, design, Arithmetic.of(routine, results, is_one_position=True))
        span = Span(Address(weights.buffer, offset + blocks.start * block_bytes), len(blocks) * block_bytes)
        calls = list(nests(views, [blocks, *positions]))
        prefetches = _PREFETCHES * len(blocks) * math.prod(map(len, positions)) // len(calls)
        return (KernelCall(kernel, operands, numbers, span, prefetches) for operands, numbers in calls)


def _scratch(buffer: Buffer, shape: Shape) -> View:
    buffer.size = max(buffer.size, math.prod(shape) * buffer.item)
    return View(buffer, 0, shape, dense_strides(shape, buffer.item))


def _along_blocks(views: Sequence[View], leaps: Sequence[int]) -> tuple[list[View], list[range]]:
    """The views as [block, positions...], given their strides from block to block; and those positions."""
    loops = position_loops(views)
    shape = (1, *(loop.turns for loop in loops))
    strides = zip(leaps, *(loop.strides for loop in loops), strict=True)
    moved = [View(view.buffer, view.offset, shape, own) for view, own in zip(views, strides, strict=True)]
    return moved, list(map(range, shape[1:]))


class _Design(NamedTuple):
    width: int  # Output channels.
    block_size: int
    row: int  # Bytes from one input's weights to the next's.
    position: int  # Bytes from one position of the source to the next.
    has_starts: bool  # Whether the sums start from an operand, and not from zero.


@functools.lru_cache(1024)
def _kernel(lanes: int, design: _Design, epilogue: Arithmetic) -> FunctionText:
    k = Kernel(lanes, (4 if design.has_starts else 3) + len(epilogue.layouts))
    ahead, step, counts = [k.address(2)], k.word(4), k.counts(design.width)
    with k.nest(ahead) as (weights, source, marks, *others):
        results = others[-len(epilogue.layouts) :]
        for offset in range(0, design.block_size * FLOAT, LINE):
            k.prefetch(k.at(source, _AHEAD * design.position + offset))
        for _ in range(_PREFETCHES):
            k.prefetch(ahead[0], level=2)
            ahead[0] = k.at(ahead[0], step)
        if epilogue.routine != _STORE:
            epilogue.prefetch(k, results, 1, design.width)

        totals = [k.constant(0)] * len(counts)
        if design.has_starts:
            totals = [k.read(k.at(others[0], vector * lanes * FLOAT), count) for vector, count in enumerate(counts)]
        word = k.load("i64", marks)
        left = [k.select(k.compare("icmp eq", word, 0), 1, word)]  # The loop runs at least once, if only on a zero.
        with k.repeat(totals, left) as again:
            input = k.intrinsic("i64", "cttz.i64", left[0], IrValue("i1", "true"))
            value, factors = k.read(k.at(source, input, FLOAT), 1), k.at(weights, input, design.row)
            for vector, total in enumerate(totals):
                totals[vector] = k.fma(value, k.read(k.at(factors, vector * lanes * FLOAT)), total)
            left[0] = k.binary("and", left[0], k.binary("sub", left[0], 1))
            again.append(k.compare("icmp ne", left[0], 0))
        epilogue.finish(k, results, totals, design.width)
    return k.source()


@functools.lru_cache(128)
def _marking_kernel(lanes: int, inputs: int) -> FunctionText:
    """A NaN counts as not zero, and so reaches the result."""
    k = Kernel(lanes, 2)
    with k.nest() as (source, marks):
        word = IrValue("i64", "0")
        for vector, count in enumerate(k.counts(inputs)):
            is_set = k.compare("fcmp une", k.read(k.at(source, vector * lanes * FLOAT), count), k.constant(0))
            bits = k.cast("bitcast", k.binary("and", is_set, k.first_lanes(count)), f"i{lanes}")
            word = k.binary("or", word, k.binary("shl", k.cast("zext", bits, "i64"), vector * lanes))
        k.store(word, marks)
    return k.source()
