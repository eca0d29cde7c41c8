"""The code for terms: a step's epilogue, or what a reduction reads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from archspec.inference.native.ir import Value
from archspec.inference.native.kernels.kernel import Kernel, Layout
from archspec.inference.native.terms import Routine
from archspec.inference.native.views import FLOAT, View

# A longer epilogue loops over a tile's positions, since copies of it would take long to compile and gain nothing.
_MOST_UNROLLED = 12


def _bits(k: Kernel, x: Value, *operations: tuple[str, int]) -> Value:
    bits = k.cast("bitcast", x, f"<{k.lanes} x i32>")
    for instruction, number in operations:
        bits = k.binary(instruction, bits, Value(bits.type, f"splat (i32 {number})"))
    return bits


def _extreme(k: Kernel, beats: str, a: Value, b: Value) -> Value:
    """A NaN on either side stays; LLVM's `maxnum` would drop it."""
    return k.select(k.compare("fcmp ord", b, b), k.select(k.compare(f"fcmp {beats}", b, a), b, a), b)


PRIMITIVES: dict[str, Callable[..., Value]] = {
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


class Arithmetic(NamedTuple):
    """A routine, with the layouts of the views that it loads, and then of those that take its results."""

    routine: Routine
    layouts: tuple[Layout, ...]

    @staticmethod
    def of(routine: Routine, views: Sequence[View], is_one_position: bool = False) -> "Arithmetic":
        return Arithmetic(routine, tuple(Layout.of(view, is_one_position) for view in views))

    def evaluate(
        self, k: Kernel, pointers: Sequence[Value], position: int, channel: int, count: int, result: Value | None = None
    ) -> list[Value]:
        """The routine's results for one vector of a tile."""
        values: list[Value] = []
        for primitive, *operands in self.routine.instructions:
            if primitive == "load":
                layout = self.layouts[operands[0]]
                pointer = k.at(pointers[operands[0]], position * layout.position + channel * layout.lane)
                values.append(k.read(pointer, count, layout))
            elif primitive == "number":
                values.append(k.constant(float.fromhex(operands[0])))
            elif primitive == "result":
                assert result is not None
                values.append(result)
            else:
                values.append(PRIMITIVES[primitive](k, *(values[place] for place in operands)))
        return [values[place] for place in self.routine.results]

    def finish_vector(
        self, k: Kernel, pointers: Sequence[Value], position: int, channel: int, count: int, result: Value | None
    ) -> None:
        """Every load comes before any store, so a result may overwrite an operand."""
        values = self.evaluate(k, pointers, position, channel, count, result)
        for value, pointer, layout in zip(values, pointers[-len(values) :], self.layouts[-len(values) :], strict=True):
            k.write(value, k.at(pointer, position * layout.position + channel * layout.lane), count, layout)

    def finish(self, k: Kernel, pointers: Sequence[Value], results: Sequence[Value], channels: int) -> None:
        """The epilogue for a tile whose `results` are listed position by position."""
        counts, size = k.counts(channels), k.lanes * FLOAT
        positions = len(results) // len(counts)
        if positions == 1 or len(self.routine.instructions) <= _MOST_UNROLLED:
            for index, result in enumerate(results):
                position, vector = divmod(index, len(counts))
                self.finish_vector(k, pointers, position, vector * k.lanes, counts[vector], result)
            return
        held = k.stack(len(results) * size)
        for index, result in enumerate(results):
            k.store(result, k.at(held, index * size))
        with k.loop(positions) as turn:
            row = k.at(held, turn, len(counts) * size)
            moved = [
                k.at(pointer, turn, layout.position) for pointer, layout in zip(pointers, self.layouts, strict=True)
            ]
            for vector, count in enumerate(counts):
                self.finish_vector(k, moved, 0, vector * k.lanes, count, k.read(k.at(row, vector * size)))
