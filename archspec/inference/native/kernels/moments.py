"""The mean and the variance of each channel, gathered part by part.

A difference of `sum(x * x)` and `sum(x) ** 2` has few digits where the mean is far from 0. So each part is summed round
one of its own values, and the parts are joined by the formula of Chan, Golub and LeVeque.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from archspec.inference.native.functions import at_least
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
    """`totals` starts at zero. It has the three rows of `Moments`, and two for the sums of the part in hand."""

    accumulates = True
    ROWS = 5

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
        # A corner would be less typical, because of the padding.
        middle = part.crop((*(range(size // 2, size // 2 + 1) for size in positions), range(channels)))
        sums = totals.narrow(0, range(3, 5))
        yield from summing(self.target, _DEVIATIONS, [part, middle.expand(part.shape)], sums)

        size, (deviations, squares) = self._size(math.prod(positions)), map(term_of, sums.rows())
        centre = middle._replace(shape=(1, channels), strides=middle.strides[-2:])
        offset = deviations / size
        own = Moments(term_of(size), offset + centre, at_least(squares - offset * deviations, 0))
        stores = Moments.of(totals).joined(own).stored_in(totals) | dict.fromkeys(sums.rows(), term_of(0))
        yield from assignment(self.target, stores).calls((range(1), range(channels)))

    def _size(self, positions: int) -> View:
        """As an operand and not a number, so that one kernel serves all sizes."""
        if positions not in self._sizes:
            self._sizes[positions] = constant(torch.full((1, 1), positions, dtype=torch.float32, device="cpu"))
        return self._sizes[positions]
