"""Collects the steps of one pass of a group, whose every operand changes from one training step to the next."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from torch import Tensor

from archspec.inference.native.planning.fusion import StepBuilder
from archspec.inference.native.planning.lowering.table import view_shape
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.training.groups import LayerGroup, Operand
from archspec.inference.native.views import FLOAT, Buffer, Shape, View, dense_strides


class Totals(NamedTuple):
    """Sums over the batch. `finish` turns them into what the caller wants, such as a weight's own layout."""

    shape: Shape
    finish: Callable[[Tensor], Tensor]


class PassBuilder(StepBuilder):
    """Names the buffers that a pass's caller supplies.

    What inference keeps as a constant is a recipe here: the packed weights are made again from `tensors` at each call.
    """

    def __init__(self, target: Target, group: LayerGroup, samples: int, batch: int, tensors: dict[str, Tensor]) -> None:
        super().__init__(target, {}, in_bfloat16=False, direct=frozenset([""] if group.is_direct else []))
        self.group, self.samples, self.batch, self.tensors = group, samples, batch, tensors
        self.names: dict[Buffer, Hashable] = {}
        self.recipes: dict[Hashable, Callable[[], Tensor]] = {}
        self.totals: dict[Hashable, Totals] = {}

    def constant(self, name: Hashable, make: Callable[[], Tensor]) -> View:
        view = super().constant(name, make)
        self.names[view.buffer], self.recipes[name] = name, make
        return view

    def per_channel(self, name: str, rank: int) -> Term:
        """The vector of that name among `tensors`, along the channels of a map."""
        view = self.constant(name, lambda: self.tensors[name])
        return term_of(view._replace(shape=(*[1] * rank, *view.shape), strides=(*[0] * rank, FLOAT)))

    def map(self, name: Hashable, operand: Operand) -> View:
        """A map of the caller's. Each call gives another buffer, so a gradient can be read and then overwritten."""
        shape = view_shape(self.samples, operand.shape)
        strides = (*dense_strides(shape[:-1], operand.pitch * FLOAT), FLOAT)
        buffer = Buffer(shape[0] * strides[0], is_external=True)
        buffer.whole = View(buffer, 0, shape, strides)
        self.names[buffer] = name
        return buffer.whole

    def sums(self, name: Hashable, shape: Shape, finish: Callable[[Tensor], Tensor] = lambda sums: sums) -> View:
        buffer = Buffer(math.prod(shape) * FLOAT, is_external=True)
        self.names[buffer], self.totals[name] = name, Totals(shape, finish)
        return View(buffer, 0, shape, dense_strides(shape, FLOAT))
