"""The code for terms: a step's epilogue, or what a reduction reads."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from archspec.inference.native.ir import Integer, IrValue
from archspec.inference.native.kernels.kernel import Kernel, TileLayout
from archspec.inference.native.target import LINE
from archspec.inference.native.terms import Routine
from archspec.inference.native.views import FLOAT, View, divide_up

# A longer epilogue loops over a tile's positions, since copies of it would take long to compile and gain nothing.
_MOST_UNROLLED = 12
_TOGETHER = 7  # Vectors in each turn of that loop.


def _bits(k: Kernel, x: IrValue, *operations: tuple[str, int]) -> IrValue:
    bits = k.cast("bitcast", x, f"<{k.lanes} x i32>")
    for instruction, number in operations:
        bits = k.binary(instruction, bits, IrValue(bits.type, f"splat (i32 {number})"))
    return bits


def _extreme(k: Kernel, beats: str, a: IrValue, b: IrValue) -> IrValue:
    """A NaN on either side stays; LLVM's `maxnum` would drop it."""
    return k.select(k.compare("fcmp ord", b, b), k.select(k.compare(f"fcmp {beats}", b, a), b, a), b)


PRIMITIVES: dict[str, Callable[..., IrValue]] = {
    "add": lambda k, a, b: k.binary("fadd contract", a, b),
    "subtract": lambda k, a, b: k.binary("fsub contract", a, b),
    "multiply": lambda k, a, b: k.binary("fmul contract", a, b),
    "divide": lambda k, a, b: k.binary("fdiv", a, b),
    "maximum": lambda k, a, b: _extreme(k, "ogt", a, b),
    "minimum": lambda k, a, b: _extreme(k, "olt", a, b),
    "if_less": lambda k, a, b, yes, no: k.select(k.compare("fcmp olt", a, b), yes, no),
    "abs": lambda k, x: k.intrinsic(k.vector, f"fabs.v{k.lanes}f32", x),
    "sqrt": lambda k, x: k.intrinsic(k.vector, f"sqrt.v{k.lanes}f32", x),
    # The float whose biased exponent is the lowest bits of x.
    "as_exponent": lambda k, x: k.cast("bitcast", _bits(k, x, ("shl", 23)), k.vector),
    # Of a positive, normal x = mantissa * 2 ** exponent.
    "exponent": lambda k, x: k.cast("sitofp", _bits(k, x, ("lshr", 23), ("sub", 127)), k.vector),
    "mantissa": lambda k, x: k.cast("bitcast", _bits(k, x, ("and", 2**23 - 1), ("or", 127 << 23)), k.vector),
}


class Spot(NamedTuple):
    """One vector of a tile."""

    position: int
    channel: int
    lanes: int  # Those in use.

    def at(self, k: Kernel, tile: IrValue, layout: TileLayout) -> IrValue:
        return k.at(tile, self.position * layout.position + self.channel * layout.lane)


def spots_of(k: Kernel, positions: int, channels: int) -> list[Spot]:
    firsts = range(0, channels, k.lanes)
    return [Spot(position, first, min(k.lanes, channels - first)) for position in range(positions) for first in firsts]


class Arithmetic(NamedTuple):
    """A routine, with the layouts of the views that it loads, and then of those that take its results."""

    routine: Routine
    layouts: tuple[TileLayout, ...]

    @staticmethod
    def of(routine: Routine, views: Sequence[View], is_one_position: bool = False) -> "Arithmetic":
        return Arithmetic(routine, tuple(TileLayout.of(view, is_one_position) for view in views))

    def evaluate(
        self, k: Kernel, pointers: Sequence[IrValue], spots: Sequence[Spot], results: Sequence[IrValue] = ()
    ) -> list[Sequence[IrValue]]:
        """Each of the routine's results at each spot. The spots take turns, so that none waits for its last value."""
        values: list[Sequence[IrValue]] = []
        for primitive, *operands in self.routine.instructions:
            if primitive == "load":
                pointer, layout = pointers[operands[0]], self.layouts[operands[0]]
                values.append([k.read(spot.at(k, pointer, layout), spot.lanes, layout) for spot in spots])
            elif primitive == "number":
                values.append([k.constant(float.fromhex(operands[0]))] * len(spots))
            elif primitive == "result":
                values.append(results)
            else:
                columns = zip(*(values[place] for place in operands), strict=True)
                values.append([PRIMITIVES[primitive](k, *arguments) for arguments in columns])
        return [values[place] for place in self.routine.results]

    def apply(
        self, k: Kernel, pointers: Sequence[IrValue], spots: Sequence[Spot], results: Sequence[IrValue] = ()
    ) -> None:
        """Every load comes before any store, so a result may overwrite an operand."""
        values = self.evaluate(k, pointers, spots, results)
        for column, pointer, layout in zip(values, pointers[-len(values) :], self.layouts[-len(values) :], strict=True):
            for value, spot in zip(column, spots, strict=True):
                k.write(value, spot.at(k, pointer, layout), spot.lanes, layout)

    def prefetch(self, k: Kernel, pointers: Sequence[IrValue], positions: int, channels: int) -> None:
        """Ask for the lines of a tile that `finish` will need."""
        for place, (pointer, layout) in enumerate(zip(pointers, self.layouts, strict=True)):
            if (layout.position or positions == 1) and layout.lane == layout.item:
                for position, offset in itertools.product(range(positions), range(0, channels * layout.item, LINE)):
                    is_stored = place >= len(pointers) - len(self.routine.results)
                    k.prefetch(k.at(pointer, position * layout.position + offset), write=is_stored)

    def finish(self, k: Kernel, pointers: Sequence[IrValue], results: Sequence[IrValue], channels: int) -> None:
        """The epilogue for a tile whose `results` are listed position by position."""
        vectors, size = divide_up(channels, k.lanes), k.lanes * FLOAT
        positions = len(results) // vectors
        if len(self.routine.instructions) <= _MOST_UNROLLED:
            for spot, result in zip(spots_of(k, positions, channels), results, strict=True):
                self.apply(k, pointers, [spot], [result])
            return
        together = min(positions, max(1, _TOGETHER // vectors))
        turns, rest = divmod(positions, together)
        held = k.stack(len(results) * size)
        for index, result in enumerate(results):
            k.store(result, k.at(held, index * size))

        def apply_from(first: Integer, count: int) -> None:
            row = k.at(held, first, vectors * size)
            moved = [k.at(at, first, layout.position) for at, layout in zip(pointers, self.layouts, strict=True)]
            values = [k.read(k.at(row, index * size)) for index in range(count * vectors)]
            self.apply(k, moved, spots_of(k, count, channels), values)

        with k.loop(turns) as turn:
            apply_from(k.binary("mul", turn, together), together)
        if rest:
            apply_from(turns * together, rest)
