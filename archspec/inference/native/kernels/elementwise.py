"""A step that is only its epilogue: arithmetic that no earlier step could take, and copies between layouts."""

import functools
from collections.abc import Iterator, Mapping

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.kernels.arithmetic import Arithmetic, spots_of
from archspec.inference.native.kernels.kernel import Kernel, merged, nests, pieces
from archspec.inference.native.steps import KernelCall, Reach, Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.views import Box, Shape, View

_VECTORS = 4


class Elementwise(Step):
    def sources(self) -> list[tuple[View, Reach | None]]:
        return []

    def kernel_cost(self, shape: Shape) -> float:
        is_gathered = not all(view.has_adjacent_channels or not view.strides[-1] for view in self.epilogue.views)
        return self.vectors(shape) * (2 * self.target.lanes if is_gathered else 1)

    def loop_order(self) -> list[int]:
        """Vectors run along the axis on which the result is contiguous, since a gather is cheaper than a scatter."""
        strides = self.epilogue.stored[0].strides
        return sorted(range(len(strides)), key=lambda axis: -strides[axis])

    def calls(self, box: Box) -> Iterator[KernelCall]:
        order = self.loop_order()
        views = merged([view.crop(box).permute(order) for view in self.epilogue.views], len(box))
        arithmetic = Arithmetic.of(self.epilogue.routine, views, is_one_position=True)
        *outer, inner = map(range, views[0].shape)
        for starts, width in pieces(inner, _VECTORS * self.target.lanes):
            for operands, numbers in nests(views, [*outer, starts]):
                yield KernelCall(_kernel(self.target.lanes, width, arithmetic), operands, numbers)


class Copy(Elementwise):
    """Its loops follow the views' axes as they are given, however those lie in memory."""

    def __init__(self, target: Target, source: View, into: View) -> None:
        super().__init__(target, into.shape)
        self.stores[into] = term_of(source)

    def loop_order(self) -> list[int]:
        return list(range(len(self.shape)))


def assignment(target: Target, stores: Mapping[View, Term]) -> Elementwise:
    """Stores terms in views of one shape. Each term sees the values from before the step."""
    step = Elementwise(target, next(iter(stores)).shape)
    step.stores |= stores
    return step


def clearing(target: Target, view: View) -> Elementwise:
    return assignment(target, {view: term_of(0)})


@functools.lru_cache(1024)
def _kernel(lanes: int, width: int, arithmetic: Arithmetic) -> FunctionText:
    k = Kernel(lanes, len(arithmetic.layouts))
    with k.nest() as pointers:
        arithmetic.apply(k, pointers, spots_of(k, 1, width))
    return k.source()
