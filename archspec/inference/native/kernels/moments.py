"""The mean and the variance of each channel, gathered part by part.

A difference of `sum(x * x)` and `sum(x) ** 2` has few digits where the mean is far from 0. So each part is summed round
one of its own values, and the parts are joined by the formula of Chan, Golub and LeVeque.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from archspec.inference.native.functions import at_least, at_most
from archspec.inference.native.kernels.elementwise import assignment
from archspec.inference.native.kernels.totals import summing
from archspec.inference.native.steps import KernelCall, Reach, Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Routine, Term, term_of
from archspec.inference.native.views import Box, Shape, View, constant

_DEVIATIONS = Routine((("load", 0), ("load", 1), ("subtract", 0, 1), ("multiply", 2, 2)), (2, 3))


class Moments(NamedTuple):
    """In a view, these are the first three rows."""

    size: Term  # The number of values.
    mean: Term
    squares: Term  # The sum of the squared deviations from the mean.

    @staticmethod
    def of(view: View) -> "Moments":
        return Moments(*map(term_of, view.rows()[:3]))

    def joined(self, other: "Moments") -> "Moments":
        size, gap = self.size + other.size, other.mean - self.mean
        shift = gap * (other.size / size)
        return Moments(size, self.mean + shift, self.squares + other.squares + shift * self.size * gap)

    def stored_in(self, view: View) -> dict[View, Term]:
        return dict(zip(view.rows(), self, strict=False))


class GatherMoments(Step):
    """`totals` starts at zero. It has the three rows of `Moments`, then the centre and two sums of the part in hand."""

    accumulates = True
    ROWS = 6

    def __init__(self, target: Target, source: View, totals: View) -> None:
        super().__init__(target, source.shape)
        self.source, self.totals = source, totals
        self._sizes: dict[int, View] = {}

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, Reach())]

    def kernel_cost(self, shape: Shape) -> float:
        return self.vectors(shape) * len(_DEVIATIONS.instructions)

    def calls(self, box: Box) -> Iterator[KernelCall]:
        part, totals = self.source.crop(box), self.totals.narrow(1, box[-1])
        *positions, channels = part.shape
        one_row = range(1), range(channels)
        centre, sums = totals.rows()[3], totals.narrow(0, range(4, 6))
        yield from assignment(self.target, {centre: _typical(part)}).calls(one_row)
        centres = centre.reshaped((*[1] * len(positions), channels)).expand(part.shape)
        yield from summing(self.target, _DEVIATIONS, [part, centres], sums)

        size, (deviations, squares) = self._size(math.prod(positions)), map(term_of, sums.rows())
        offset = deviations / size
        own = Moments(term_of(size), offset + centre, at_least(squares - offset * deviations, 0))
        stores = Moments.of(totals).joined(own).stored_in(totals) | dict.fromkeys(sums.rows(), term_of(0))
        yield from assignment(self.target, stores).calls(one_row)

    def _size(self, positions: int) -> View:
        """As an operand and not a number, so that one kernel serves all sizes."""
        if positions not in self._sizes:
            self._sizes[positions] = constant(torch.full((1, 1), positions, dtype=torch.float32, device="cpu"))
        return self._sizes[positions]


def _typical(part: View) -> Term:
    """For each channel, the median of three values along the diagonal. One alone could be a spot on an empty map."""
    *positions, channels = part.shape

    def value_at(quarter: int) -> Term:
        indexes = (size * quarter // 4 for size in positions)
        position = part.crop((*(range(index, index + 1) for index in indexes), range(channels)))
        return term_of(position.reshaped((1, channels)))

    first, second, third = map(value_at, (1, 2, 3))
    low, high = at_most(first, second), at_least(first, second)
    return at_least(at_most(third, high), low)
