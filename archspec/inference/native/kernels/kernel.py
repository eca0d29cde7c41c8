"""What all kernels share: their arguments, their loops, and loads and stores of part of a vector.

A kernel is `void(ptr record, ptr buffers)`. The record holds a call's arguments as 64-bit integers, and `buffers` the
address of each buffer. Only a tile's shape is compiled in, so that one kernel serves many layers, sizes and batches.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from archspec.inference.native.ir import Function, IrValue
from archspec.inference.native.steps import Address
from archspec.inference.native.views import FLOAT, View

# A record starts with the kernel's address, its own length, and the buffer, offset and stride for prefetching.
HEADER = 5
WORD = 8
NEST = 4  # The loops round a tile.


class TileLayout(NamedTuple):
    """How a tile lies in a view, in bytes."""

    position: int
    lane: int
    item: int

    @staticmethod
    def of(view: View, is_one_position: bool = False) -> "TileLayout":
        lane = view.strides[-1] if view.shape[-1] > 1 else view.buffer.item
        return TileLayout(0 if is_one_position else view.strides[-2], lane, view.buffer.item)


FLOATS = TileLayout(0, FLOAT, FLOAT)


class KernelLoop(NamedTuple):
    turns: int
    strides: tuple[int, ...]  # One for each operand.


def numbers_of(loops: Sequence[KernelLoop]) -> list[int]:
    return [number for loop in loops for number in (loop.turns, *loop.strides)]


def nests(views: Sequence[View], ranges: Sequence[range]) -> Iterator[tuple[list[Address], list[int]]]:
    """The operands and numbers for `Kernel.nest` to visit these indexes of the views, the first axis outermost."""
    offsets, loops = [view.offset for view in views], []
    for indexes, strides in zip(ranges, zip(*(view.strides for view in views), strict=True), strict=True):
        if indexes.start:
            offsets = [offset + indexes.start * stride for offset, stride in zip(offsets, strides, strict=True)]
        if len(indexes) > 1:
            loops.append(KernelLoop(len(indexes), tuple(stride * indexes.step for stride in strides)))
    # Loops that do not fit become further calls, so the shortest are taken out.
    outside = [loops.pop(loops.index(min(loops))) for _ in range(len(loops) - NEST)]
    numbers = numbers_of([KernelLoop(1, (0,) * len(views))] * (NEST - len(loops)) + loops)
    for turns in itertools.product(*(range(loop.turns) for loop in outside)):
        moved = offsets
        for turn, loop in zip(turns, outside, strict=True):
            moved = [offset + turn * stride for offset, stride in zip(moved, loop.strides, strict=True)]
        yield [Address(view.buffer, offset) for view, offset in zip(views, moved, strict=True)], numbers


def pieces(indexes: range, size: int) -> Iterator[tuple[range, int]]:
    """The starts of the whole pieces of `size`, then of the rest; each with the size of its pieces."""
    end = indexes.stop - len(indexes) % size
    if end > indexes.start:
        yield range(indexes.start, end, size), size
    if end < indexes.stop:
        yield range(end, end + 1), indexes.stop - end


def merged(views: Sequence[View], axes: int) -> list[View]:
    """Views of one shape, in which the first `axes` axes are as few as all their strides allow, and at least one."""
    shape, strides = views[0].shape, list(zip(*(view.strides for view in views), strict=True))
    loops: list[KernelLoop] = []
    for size, steps in zip(shape[:axes], strides, strict=False):
        if loops and loops[-1].strides == tuple(size * step for step in steps):
            loops[-1] = KernelLoop(loops[-1].turns * size, steps)
        elif size > 1:
            loops.append(KernelLoop(size, steps))
    loops = loops or [KernelLoop(1, strides[axes - 1])]
    shape = (*(loop.turns for loop in loops), *shape[axes:])
    columns = zip(*(loop.strides for loop in loops), *strides[axes:], strict=True)
    return [View(view.buffer, view.offset, shape, steps) for view, steps in zip(views, columns, strict=True)]


def position_loops(views: Sequence[View]) -> list[KernelLoop]:
    """The fewest loops over the positions of views whose last axes may differ."""
    joined = merged([view.narrow(-1, range(1)) for view in views], len(views[0].shape) - 1)
    strides = zip(*(view.strides[:-1] for view in joined), strict=True)
    return [KernelLoop(turns, steps) for turns, steps in zip(joined[0].shape, strides, strict=False)]


class Kernel(Function):
    """Arguments are taken in the order in which the call gives them: all operands, then the numbers."""

    def __init__(self, lanes: int, operands: int) -> None:
        super().__init__(lanes, "ptr", "ptr")
        self.pointers = [self.address(HEADER + 2 * index) for index in range(operands)]
        self._next = itertools.count(HEADER + 2 * operands)

    def word(self, index: int) -> IrValue:
        return self.load("i64", self.at(self.parameters[0], index * WORD))

    def address(self, index: int) -> IrValue:
        return self.at(self.load("ptr", self.at(self.parameters[1], self.word(index), WORD)), self.word(index + 1))

    def number(self) -> IrValue:
        return self.word(next(self._next))

    @contextmanager
    def walk(self, depth: int, pointers: Sequence[IrValue], *carried: list[IrValue]) -> Iterator[list[IrValue]]:
        """Nested loops that move the pointers along, each described by the next `KernelLoop` among the numbers."""
        with ExitStack() as stack:
            for _ in range(depth):
                pointers = stack.enter_context(self._walk_once(list(pointers), carried))
            yield list(pointers)

    @contextmanager
    def _walk_once(self, pointers: list[IrValue], carried: Sequence[list[IrValue]]) -> Iterator[list[IrValue]]:
        turns, strides = self.number(), [self.number() for _ in pointers]
        with self.loop(turns, pointers, *carried):
            yield pointers
            pointers[:] = map(self.at, pointers, strides)

    @contextmanager
    def nest(self, *carried: list[IrValue]) -> Iterator[list[IrValue]]:
        """The loops that `nests` describes. It gives each operand's pointer at a tile."""
        with self.walk(NEST, self.pointers, *carried) as pointers:
            yield pointers

    def counts(self, channels: int) -> list[int]:
        """The lanes in use in each vector of a block of channels."""
        return [min(self.lanes, channels - first) for first in range(0, channels, self.lanes)]

    def read(self, pointer: IrValue, count: int | None = None, layout: TileLayout = FLOATS) -> IrValue:
        """A vector of floats. No memory beyond the first `count` lanes is touched."""
        count = count or self.lanes
        scalar, code = ("float", "f32") if layout.item == FLOAT else ("i16", "i16")
        type = f"<{self.lanes} x {scalar}>"
        rest = IrValue("i32", "1"), self.first_lanes(count), IrValue(type, "zeroinitializer")
        if layout.lane == 0 or count == 1:
            vector = self.splat(self.load(scalar, pointer))
        elif layout.lane != layout.item:
            name = f"masked.gather.v{self.lanes}{code}.v{self.lanes}p0"
            vector = self.intrinsic(type, name, self._spread(pointer, layout.lane), *rest)
        elif count < self.lanes:
            vector = self.intrinsic(type, f"masked.load.v{self.lanes}{code}.p0", pointer, *rest)
        else:
            vector = self.load(type, pointer)
        if layout.item == FLOAT:
            return vector
        wide = self.cast("zext", vector, f"<{self.lanes} x i32>")
        return self.cast("bitcast", self.binary("shl", wide, IrValue(wide.type, "splat (i32 16)")), self.vector)

    def write(self, vector: IrValue, pointer: IrValue, count: int | None = None, layout: TileLayout = FLOATS) -> None:
        count = count or self.lanes
        scalar, code = ("float", "f32") if layout.item == FLOAT else ("i16", "i16")
        if layout.item != FLOAT:
            vector = self._as_bfloat16(vector)
        rest = IrValue("i32", "1"), self.first_lanes(count)
        if count == 1:
            self.store(self.emit(scalar, f"extractelement {vector}, i64 0"), pointer)
        elif layout.lane != layout.item:
            name = f"masked.scatter.v{self.lanes}{code}.v{self.lanes}p0"
            self.intrinsic("void", name, vector, self._spread(pointer, layout.lane), *rest)
        elif count < self.lanes < 16:  # Before AVX-512, a masked store costs several plain ones.
            picks = self.listed("i32", range(count))
            self.store(self.emit(f"<{count} x {scalar}>", f"shufflevector {vector}, {vector}, {picks}"), pointer)
        elif count < self.lanes:
            self.intrinsic("void", f"masked.store.v{self.lanes}{code}.p0", vector, pointer, *rest)
        else:
            self.store(vector, pointer)

    def _as_bfloat16(self, vector: IrValue) -> IrValue:
        """The upper half of each float's bits, rounded to the nearest, with ties to even."""
        halves = f"<{self.lanes} x i16>"
        if self.lanes == 16:
            rounded = self.intrinsic("<16 x bfloat>", "x86.avx512bf16.cvtneps2bf16.512", vector)
            return self.cast("bitcast", rounded, halves)
        bits = self.cast("bitcast", vector, f"<{self.lanes} x i32>")
        one, half, almost_tie, nan = (IrValue(bits.type, f"splat (i32 {each})") for each in (1, 16, 0x7FFF, 0x7FC0))
        is_odd = self.binary("and", self.binary("lshr", bits, half), one)
        upper = self.binary("lshr", self.binary("add", self.binary("add", bits, almost_tie), is_odd), half)
        return self.cast("trunc", self.select(self.compare("fcmp ord", vector, vector), upper, nan), halves)

    def _spread(self, pointer: IrValue, stride: int) -> IrValue:
        offsets = self.listed("i64", (lane * stride for lane in range(self.lanes)))
        return self.emit(f"<{self.lanes} x ptr>", f"getelementptr i8, {pointer}, {offsets}")
