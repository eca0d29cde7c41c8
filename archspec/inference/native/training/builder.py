"""Collects the steps of one pass of a group, whose every operand changes from one training step to the next.

So a pass knows its buffers only by these names, which `plan.py` binds at each site. `n` is a number in the group.

    "result", "gradient"                       The group's result, and its gradient.
    ("operand", n), ("gradient", n)            An operand, and its gradient.
    (n, "weight"), (n, "weight", "gradient")   A parameter of an operation, and its gradient.
    (n, "mean"), (n, "scale"), (n, "sums")     What a BatchNorm reads and adds up.
    "moments"; "mean", "shift", "slope"        The result's statistics, and the gradient that flows through them.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from archspec.inference.native.kernels.reduction import Reduction
from archspec.inference.native.planning.fusion import StepBuilder
from archspec.inference.native.steps import Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, apply, term_of
from archspec.inference.native.training.groups import LayerGroup, Operand
from archspec.inference.native.views import Buffer, Shape, View, dense

Bindings = Mapping[Hashable, View]  # What each name of a pass stands for at one of its sites.
Finish = Callable[[Target, View, View], list[Step]]


class Packing(NamedTuple):
    """Weights in a kernel's layout. Before each pass, `fill` makes them anew from the layer's own."""

    shape: Shape
    fill: Callable[[Bindings, View], list[Step]]


class Totals(NamedTuple):
    """Sums over the batch. After each pass, `finish` takes them from [share, ...] to the view of the same name."""

    shape: Shape
    finish: Finish


def add_shares(target: Target, sums: View, into: View) -> list[Step]:
    step = Reduction(target, "add", term_of(sums), axis=0)
    step.stores[into.split(0, 1)] = step.result
    return [step]


class PassBuilder(StepBuilder):
    """Names the buffers that a pass's caller supplies."""

    def __init__(self, target: Target, group: LayerGroup, samples: int, batch: int) -> None:
        super().__init__(target, {}, in_bfloat16=False, direct=frozenset([""] if group.is_direct else []))
        self.group, self.samples, self.batch = group, samples, batch
        self.names: dict[Buffer, Hashable] = {}
        self.packings: dict[Hashable, Packing] = {}
        self.totals: dict[Hashable, Totals] = {}
        self._given: dict[Hashable, View] = {}
        self._standardized: dict[tuple[Term, float], tuple[Term, Term]] = {}

    def given(self, name: Hashable, shape: Shape) -> View:
        """Values that are the same for all samples."""
        if name not in self._given:
            self._given[name] = dense(shape, is_constant=True)
            self.names[self._given[name].buffer] = name
        return self._given[name]

    def per_channel(self, name: Hashable, shape: Shape) -> View:
        """A vector along the channels of maps whose samples have that shape."""
        return self.given(name, (*[1] * len(shape), shape[0]))

    def packed(self, name: Hashable, packing: Packing) -> View:
        self.packings[name] = packing
        return self.given(name, packing.shape)

    def map(self, name: Hashable, operand: Operand) -> View:
        """A map of the caller's. Each call gives another buffer, so a gradient can be read and then overwritten."""
        view = operand.new_map(self.samples)
        view.buffer.is_external = True
        self.names[view.buffer] = name
        return view

    def sums(self, name: Hashable, shape: Shape, finish: Finish = add_shares) -> View:
        view = dense(shape, is_external=True)
        self.names[view.buffer], self.totals[name] = name, Totals(shape, finish)
        return view

    def standardized(self, x: Term, eps: float) -> tuple[Term, Term]:
        """`(x - mean) / deviation` over each position's channels, and one over that deviation."""
        if (x, eps) not in self._standardized:
            stored = term_of(self.store(x))
            centred = stored - self.mean(stored, [-1])
            inverse = term_of(self.store(1 / apply("sqrt", self.mean(centred * centred, [-1]) + eps)))
            self._standardized[x, eps] = centred * inverse, inverse
        return self._standardized[x, eps]
