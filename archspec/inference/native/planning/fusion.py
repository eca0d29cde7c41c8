"""Collects steps, and moves arithmetic into the step that has its operand in a register."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from torch import Tensor

from archspec.inference.native.functions import exp
from archspec.inference.native.kernels.elementwise import Elementwise
from archspec.inference.native.kernels.reduction import Reduction
from archspec.inference.native.steps import Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, loads, substituted, term_of, walk
from archspec.inference.native.views import BFLOAT, Buffer, Shape, View, constant, new_map

_MOST_TERMS = 100  # In one epilogue.
MOST_ADDED = 8192  # Into one register, one after another. With more, rounding can pass 1e-4.
Constants = dict[Hashable, View]  # Packed weights, which the plans for one program share.


class Unsupported(Exception):
    """There is no kernel for this use of an op."""


class StepBuilder:
    """Every place in a buffer is written once, so a store may move to any step after those that it depends on."""

    def __init__(self, target: Target, constants: Constants, in_bfloat16: bool, direct: frozenset[str]) -> None:
        self.target, self.constants, self.in_bfloat16 = target, constants, in_bfloat16
        self.direct = direct
        self._rounded: dict[View, View] = {}
        self.originals: dict[View, View] = {}  # For a copy that only changes the layout, what it is a copy of.
        self.node = ""  # The path of the node that is being lowered.
        self._steps: list[Step] = []
        self._writes: defaultdict[Buffer, list[tuple[int, View]]] = defaultdict(list)

    def constant(self, name: Hashable, make: Callable[[], Tensor]) -> View:
        """A tensor that all plans for the current node share, whatever their sizes."""
        if (self.node, name) not in self.constants:
            self.constants[self.node, name] = constant(make())
        return self.constants[self.node, name]

    def run(self, step: Step) -> View:
        self._steps.append(step)
        return self._write(len(self._steps) - 1, new_map(step.shape), step.result)

    def accumulate(self, step: Step) -> None:
        self._steps.append(step)

    def store(self, value: Term | View, into: View | None = None) -> View:
        """A view that holds the value. Without `into`, one that already does stays where it is."""
        term = term_of(value)
        if term.primitive == "load" and into in (None, term.value):
            view: View = term.value
            return view
        into = into or new_map(term.shape)
        term = self._without_repeats(term, into.shape)
        read = [
            (view, index, written)
            for view in loads(term)
            for index, written in self._writes[view.buffer]
            if view.may_overlap(written)
        ]
        if read and into.has_adjacent_channels:
            last = max(index for _, index, _ in read)
            step = self._steps[last]
            fits = step.shape == into.shape and all(view == written for view, index, written in read if index == last)
            if fits and step.takes_epilogue and len(list(walk([term, *step.stores.values()]))) <= _MOST_TERMS:
                held = {
                    leaf: step.stores[leaf.value]
                    for leaf in walk([term])
                    if leaf.primitive == "load" and leaf.value in step.stores
                }
                return self._write(last, into, substituted(term, held))
        self._steps.append(Elementwise(self.target, into.shape))
        return self._write(len(self._steps) - 1, into, term)

    def _write(self, index: int, view: View, term: Term) -> View:
        self._steps[index].stores[view] = term
        self._writes[view.buffer].append((index, view))
        return view

    def _without_repeats(self, term: Term, shape: Shape) -> Term:
        """Computes first, at their own size, the parts that would be broadcast."""
        parts = (
            [term]
            if term.shape != shape
            else [part for each in walk([term]) if each.shape == shape for part in each.arguments]
        )
        smaller = (part for part in dict.fromkeys(parts) if part.arguments and part.shape not in ((), shape))
        return substituted(term, {part: term_of(self.store(part)) for part in smaller})

    def channels_last(self, view: View) -> View:
        return view if view.has_adjacent_channels else self.store(view, new_map(view.shape))

    def rounded(self, view: View) -> View:
        """A copy in bfloat16. If nothing else reads the floats, they are never stored."""
        if view not in self._rounded:
            self._rounded[view] = self.store(view, new_map(view.shape, BFLOAT))
        return self._rounded[view]

    def reshaped(self, view: View, shape: Shape) -> View:
        """The same values in the same order, in a shape that only joins or splits spatial axes."""
        return view.reshape(shape) or self.store(view, new_map(view.shape)).reshaped(shape)

    def reduce(self, primitive: str, term: Term, axes: Sequence[int]) -> Term:
        """One axis at a time: rows first on their own, which needs no other thread's results, and channels last."""
        channels = len(term.shape) - 1
        if primitive == "add" and {channels, -1} & set(axes) and term.shape[-1] > MOST_ADDED * self.target.lanes:
            raise Unsupported
        for axis in sorted((axis % len(term.shape) for axis in axes), key=lambda axis: (axis == channels, -axis)):
            if term.shape[axis] > 1:
                step = Reduction(self.target, primitive, self._without_repeats(term, term.shape), axis)
                term = term_of(self.run(step))
        return term

    def mean(self, term: Term, axes: Sequence[int]) -> Term:
        total = self.reduce("add", term, axes)
        return term_of(self.store(total * (1 / math.prod(term.shape[axis] for axis in axes))))

    def softmax_parts(self, term: Term, axes: Sequence[int]) -> tuple[Term, Term, Term]:
        """The values less their maximum, the exponentials of those, and the sum of these."""
        term = term_of(self.store(term))
        shifted = term - self.reduce("maximum", term, axes)
        powers = term_of(self.store(exp(shifted)))
        return shifted, powers, self.reduce("add", powers, axes)

    def finished(self) -> list[Step]:
        """The steps in order, without the stores that nothing reads."""
        read: defaultdict[Buffer, set[View]] = defaultdict(set)
        for step in reversed(self._steps):
            step.stores = {
                view: term
                for view, term in step.stores.items()
                if view.buffer.is_external or any(map(view.may_overlap, read[view.buffer]))
            }
            for view, _ in step.reads if step.stores or step.accumulates else ():
                read[view.buffer].add(view)
        return [step for step in self._steps if step.stores or step.accumulates]
