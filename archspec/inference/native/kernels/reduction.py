"""The sum, maximum or minimum of a term along one axis."""

import functools
import math
from collections.abc import Iterator

from archspec.inference.native.ir import FunctionText, IrValue
from archspec.inference.native.kernels.arithmetic import PRIMITIVES, Arithmetic, Spot, spots_of
from archspec.inference.native.kernels.kernel import Kernel, KernelLoop, merged, nests, numbers_of, pieces
from archspec.inference.native.steps import KernelCall, Reach, Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, flattened
from archspec.inference.native.views import Box, Shape, View, divide_up

NEUTRAL = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
_CHAINS = 4  # Independent sums, so that none waits for the one before.
_LONGEST = 512  # A longer sum goes in blocks. Equal values, as in silence, all round the same way, and that adds up.


class Reduction(Step):
    def __init__(self, target: Target, primitive: str, term: Term, axis: int) -> None:
        super().__init__(target, (*term.shape[:axis], 1, *term.shape[axis + 1 :]))
        self.primitive, self.axis, self.length = primitive, axis, term.shape[axis]
        self.routine, loaded = flattened([term])
        self.loaded = [view.expand(term.shape) for view in loaded]
        self.is_across_lanes = axis == len(term.shape) - 1

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(view, None if self.axis == 1 else Reach()) for view in self.loaded]

    def kernel_cost(self, shape: Shape) -> float:
        turns = divide_up(self.length, self.target.lanes) + 4 if self.is_across_lanes else self.length
        return self.vectors(shape) * turns * (len(self.routine.instructions) + 1)

    def calls(self, box: Box) -> Iterator[KernelCall]:
        lanes, count = self.target.lanes, len(self.loaded)
        whole = (*box[: self.axis], range(self.length), *box[self.axis + 1 :]) if self.is_across_lanes else box
        views = merged([view.crop(whole) for view in (*self.loaded, *self.epilogue.views)], len(box) - 1)
        *outer, positions, channels = map(range, views[0].shape)
        term, epilogue = (
            Arithmetic.of(routine, part, is_one_position=not self.is_across_lanes)
            for routine, part in ((self.routine, views[:count]), (self.epilogue.routine, views[count:]))
        )
        if self.is_across_lanes:
            for starts, size in pieces(positions, _CHAINS):
                kernel = _across_lanes(lanes, self.primitive, size, self.length, term, epilogue)
                for operands, numbers in nests(views, [*outer, starts, range(1)]):
                    yield KernelCall(kernel, operands, numbers)
            return
        strides, in_blocks = tuple(view.strides[self.axis] for view in self.loaded), self.length > _LONGEST
        along = numbers_of([KernelLoop(self.length, strides)])
        if in_blocks:
            size = math.isqrt(self.length)
            blocks, leaps = (self.length - 1) // size, tuple(size * stride for stride in strides)
            along = numbers_of([KernelLoop(blocks, leaps), KernelLoop(size, strides)]) + [
                blocks * leap for leap in leaps
            ]
            along += numbers_of([KernelLoop(self.length - blocks * size, strides)])
        for starts, width in pieces(channels, _CHAINS * lanes):
            for operands, numbers in nests(views, [*outer, positions, starts]):
                kernel = _along_space(lanes, self.primitive, width, term, epilogue, in_blocks)
                yield KernelCall(kernel, operands, numbers + along)


@functools.lru_cache(1024)
def _along_space(
    lanes: int, primitive: str, width: int, term: Arithmetic, epilogue: Arithmetic, in_blocks: bool
) -> FunctionText:
    k, loads = Kernel(lanes, len(term.layouts) + len(epilogue.layouts)), len(term.layouts)
    neutrals = [k.constant(NEUTRAL[primitive]) for _ in k.counts(width)]
    combine = functools.partial(PRIMITIVES[primitive], k)

    def reduced(starts: list[IrValue]) -> list[IrValue]:
        totals = list(neutrals)
        with k.walk(1, starts, totals) as sources:
            (values,) = term.evaluate(k, sources, spots_of(k, 1, width))
            totals[:] = map(combine, totals, values)
        return totals

    with k.nest() as pointers:
        if in_blocks:
            totals = list(neutrals)
            with k.walk(1, pointers[:loads], totals) as starts:
                totals[:] = map(combine, totals, reduced(starts))
            rest = [k.at(pointer, k.number()) for pointer in pointers[:loads]]
            totals = list(map(combine, totals, reduced(rest)))
        else:
            totals = reduced(pointers[:loads])
        epilogue.finish(k, pointers[loads:], totals, width)
    return k.source()


@functools.lru_cache(1024)
def _across_lanes(
    lanes: int, primitive: str, positions: int, channels: int, term: Arithmetic, epilogue: Arithmetic
) -> FunctionText:
    k, loads = Kernel(lanes, len(term.layouts) + len(epilogue.layouts)), len(term.layouts)
    neutral, combine = k.constant(NEUTRAL[primitive]), PRIMITIVES[primitive]
    whole, rest = divmod(channels, lanes)
    # For SSE2, LLVM takes the unused lanes of 0 / 0 to be zero already, and would drop a select of plain zeros.
    filler = k.constant(-0.0) if primitive == "add" else neutral

    def gather(sources: list[IrValue], channel: int, count: int) -> None:
        (values,) = term.evaluate(k, sources, [Spot(position, channel, count) for position in range(positions)])
        for position, value in enumerate(values):
            value = value if count == lanes else k.select(k.first_lanes(count), value, filler)
            totals[position] = combine(k, totals[position], value)

    with k.nest() as pointers:
        totals = [neutral] * positions
        if whole:
            with k.loop(whole, totals) as turn:
                gather(
                    [k.at(at, turn, lanes * layout.lane) for at, layout in zip(pointers, term.layouts, strict=False)],
                    0,
                    lanes,
                )
        if rest:
            gather(pointers, whole * lanes, rest)
        for level in range(lanes.bit_length() - 1):
            totals = [
                combine(k, total, k.shuffle(total, (lane ^ 1 << level for lane in range(lanes)))) for total in totals
            ]
        epilogue.finish(k, pointers[loads:], totals, 1)
    return k.source()
