"""Each result is a weighted sum of a few positions that tables give, axis by axis: resizing, and padding by copies."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from archspec.inference.native.ir import FunctionText, IrValue
from archspec.inference.native.kernels.arithmetic import Arithmetic
from archspec.inference.native.kernels.kernel import WORD, Kernel, TileLayout, nests, pieces
from archspec.inference.native.steps import KernelCall, Reach, Step
from archspec.inference.native.target import Target
from archspec.inference.native.views import FLOAT, Box, Shape, View, constant

_VECTORS = 4


class Taps(NamedTuple):
    """For each position of the result along one axis, as many source positions, and their weights."""

    indexes: Tensor
    weights: Tensor


class Resampling(Step):
    def __init__(self, target: Target, source: View, axes: Sequence[Taps]) -> None:
        super().__init__(target, (source.shape[0], *(len(taps.indexes) for taps in axes), source.shape[-1]))
        self.source, self.taps = source, tuple(taps.indexes.shape[1] for taps in axes)
        self.needs_tame_input = max(self.taps) > 1  # A tap of weight 0 still passes a NaN on.
        self.tables = []
        for axis, taps in enumerate(axes, start=1):
            for table in map(constant, (taps.indexes * source.strides[axis], taps.weights)):
                strides = tuple(table.strides[0] if other == axis else 0 for other in range(len(self.shape)))
                self.tables.append(table._replace(shape=self.shape, strides=strides))

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, None)]

    def kernel_cost(self, shape: Shape) -> float:
        return self.vectors(shape) * math.prod(self.taps) * 2

    def calls(self, box: Box) -> Iterator[KernelCall]:
        first, *spatial, last = self.source.strides
        views = [self.source._replace(strides=(first, *(0 for _ in spatial), last)), *self.tables, *self.epilogue.views]
        epilogue = Arithmetic.of(self.epilogue.routine, self.epilogue.views, is_one_position=True)
        for starts, width in pieces(box[-1], _VECTORS * self.target.lanes):
            kernel = _kernel(self.target.lanes, width, self.taps, TileLayout.of(self.source, True), epilogue)
            for operands, numbers in nests(views, [*box[:-1], starts]):
                yield KernelCall(kernel, operands, numbers)


@functools.lru_cache(1024)
def _kernel(lanes: int, width: int, taps: tuple[int, ...], layout: TileLayout, epilogue: Arithmetic) -> FunctionText:
    k = Kernel(lanes, 1 + 2 * len(taps) + len(epilogue.layouts))
    with k.nest() as (source, *pointers):
        axes = [
            [
                (k.load("i64", k.at(offsets, tap * WORD)), k.load("float", k.at(weights, tap * FLOAT)))
                for tap in range(count)
            ]
            for count, offsets, weights in zip(taps, pointers[::2], pointers[1::2], strict=False)
        ]
        totals: list[IrValue] = [k.constant(0) for _ in k.counts(width)]
        for corner in itertools.product(*axes):
            offsets, weights = zip(*corner, strict=True)
            pointer = functools.reduce(k.at, offsets, source)
            weight = k.splat(functools.reduce(functools.partial(k.binary, "fmul"), weights))
            for vector, count in enumerate(k.counts(width)):
                value = k.read(k.at(pointer, vector * lanes * layout.lane), count, layout)
                totals[vector] = k.fma(value, weight, totals[vector]) if max(taps) > 1 else value
        epilogue.finish(k, pointers[2 * len(taps) :], totals, width)
    return k.source()
