"""Collects the steps of a trace, and makes those that give a view the grouping that an op needs."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from archspec.importers.pytorch.rearrangement import rearrangement
from archspec.importers.pytorch.views import (
    Axis,
    Group,
    Layout,
    Size,
    View,
    common_axes,
    flat,
    isolated,
    size_of,
    sizes_of,
    within_rank,
    without,
)
from archspec.importers.trace import ModelTensor, ModuleCall, TracedOp, UnsupportedError
from archspec.ops.base import MAX_RANK, Op
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import Concat, Name, Term
from archspec.ops.reshaping import Upsample

LIKE = "pending"  # The `like` of an op, until the trace is whole and the best tensor for it can be chosen.
_MOST_COPIES = 16

# Takes the builder, then a torch function's arguments with views in place of tensors that come from the input.
Translation = Callable[..., View | list[View]]
Tensors = dict[str, ModelTensor]


@dataclass
class Builder:
    two_sizes: bool  # Whether the model was traced at a second size, so that it is known which sizes are fixed.
    steps: list[TracedOp] = field(default_factory=list)
    calls: tuple[ModuleCall, ...] = ()
    outputs: Sequence[tuple[Size, ...]] = ()  # The sizes of what the torch function at hand gives.
    stacks: dict[tuple[View | int, ...], list[View]] = field(default_factory=dict)  # Parts, by result and dimension.
    _rearranged: dict[Hashable, TracedOp] = field(default_factory=dict)
    _origins: dict[TracedOp, tuple[View, Layout]] = field(default_factory=dict)

    def add(self, op: Op, *inputs: TracedOp, sizes: Sequence[Size] = (), tensors: Tensors | None = None) -> TracedOp:
        """Without `sizes`, the op's own rule gives them."""
        sizes = sizes or sizes_of(
            op.infer(*(each.shape for each in inputs)), op.infer(*(each.second_shape for each in inputs))
        )
        first, second = tuple(size.first for size in sizes), tuple(size.second for size in sizes)
        self.steps.append(TracedOp(op, inputs, first, self.calls, tensors or {}, second))
        return self.steps[-1]

    def formula(
        self, term: Term, inputs: Sequence[TracedOp], layout: Layout, tensors: Tensors | None = None
    ) -> TracedOp:
        """In `term` the inputs are named by their numbers. Neighbouring formulas are joined and finished later."""
        return self.add(
            Formula.model_construct(result=term), *inputs, sizes=list(map(size_of, layout)), tensors=tensors
        )

    def arrange(self, view: View, layout: Layout, for_layer: bool = False) -> TracedOp:
        """A step whose result has the view's values in this grouping."""
        if view.batch in flat(layout):
            raise UnsupportedError("across the samples of a batch")
        if layout == view.stored:
            return view.step
        if repeated := set(flat(layout)) - set(view.axes):
            return self._repeat(view, layout, repeated)
        # One of torch's own layers is no place for it, since several may need the same.
        calls = view.calls or (self.calls[:-1] if for_layer and self.calls[1:] and self.calls[-1].leaf else self.calls)
        if view.step.calls == calls:
            view, layout = self._from_origin(view, layout)
        op = rearrangement(view.stored, layout)
        if op is None:
            # Several axes that follow the input share a dimension, so an earlier tensor must lend their sizes.
            between = self._like_earlier(view, layout)
            if between != layout:
                return self.arrange(replace(view.holding(self.arrange(view, between), between), calls=calls), layout)
            op = rearrangement(view.stored, layout, LIKE)
        if layout == view.stored:
            return view.step
        assert op is not None
        key = view.step, op.key, str(op.model_dump()), tuple(map(size_of, layout)), calls
        if key not in self._rearranged:
            step = self._rearranged[key] = self.add(op, view.step, sizes=list(map(size_of, layout)))
            step.calls = calls
            if not op.size_inputs:
                self._origins[step] = view, layout
        return self._rearranged[key]

    def _from_origin(self, view: View, layout: Layout) -> tuple[View, Layout]:
        """The same request of the step before, if the view's own step only rearranges that one."""
        if view.step not in self._origins:
            return view, layout
        origin, made = self._origins[view.step]
        parts = [common_axes(pair) for pair in zip(made, view.stored, strict=True)]
        if not all(parts):
            return view, layout
        before, after = ({key: own for each in parts if each for key, own in each[side].items()} for side in (0, 1))
        return origin.substituted(before), replace(view, dims=layout).substituted(after).dims

    def _like_earlier(self, view: View, layout: Layout) -> Layout:
        """`layout`, or else another in which the axes that follow the input are those of an earlier tensor."""
        earlier = dict.fromkeys(sizes_of(step.shape, step.second_shape)[1:] for step in reversed(self.steps))
        if tuple(map(size_of, layout[1:])) in earlier:
            return layout
        for group in (group for group in view.stored if sum(axis.size.varies for axis in group) > 1):
            for start, middle, stop in itertools.combinations(range(len(group) + 1), 3):
                spatial = group[start:middle], group[middle:stop]
                if tuple(map(size_of, spatial)) in earlier:
                    channels = flat(without(view.stored, flat(spatial)))
                    if not size_of(channels).varies:
                        return channels, *spatial
        raise UnsupportedError("with sizes that it works out from those of the input")

    def _repeat(self, view: View, layout: Layout, repeated: set[Axis]) -> TracedOp:
        stored = tuple(tuple(axis for axis in group if axis not in repeated) for group in layout)
        step = self.arrange(view, stored)
        factors = [size_of(group) // size_of(own) for group, own in zip(layout, stored, strict=True)]
        if stored[0] == layout[0] and all(group[: len(own)] == own for group, own in zip(layout, stored, strict=True)):
            if any(factor.varies for factor in factors) or not (self.two_sizes or any(stored[1:])):
                return self.add(Upsample(like=LIKE), step, sizes=list(map(size_of, layout)))
            scale = tuple(factor.first for factor in factors[1:])
            return self.add(Upsample(scale=scale[0] if len(set(scale)) == 1 else scale), step)
        term: Term = Name("0")
        for place, (group, own, factor) in enumerate(zip(layout, stored, factors, strict=True)):
            if group[len(group) - len(own) :] != own or factor.varies or factor.first > _MOST_COPIES:
                raise UnsupportedError("on a tensor whose values were repeated")
            term = term if group == own else Concat((term,) * factor.first, place)
        return self.formula(term, [step], layout)

    def exactly(self, view: View) -> TracedOp:
        """A step whose result is the model's tensor as it is."""
        if view.dims[:1] != ((view.batch,),):
            raise UnsupportedError("on a tensor whose first dimension is not the batch")
        return self.arrange(view, view.dims[1:], for_layer=True)

    def along(self, view: View, dim: int, rank: int = MAX_RANK) -> View:
        """The same tensor in a step whose channels are its dimension `dim`, and which has at most `rank` others."""
        channels = view.dims[dim]
        others = view.stored[1:] if view.stored[0] == channels else tuple(filter(None, without(view.stored, channels)))
        if len(view.dims) == 2 and not flat(others):
            others = ()  # Flattening stays where the model has it.
        layout = within_rank((channels, *others), rank)
        return view.holding(self.arrange(view, layout, for_layer=True), layout)

    def merged(self, view: View, group: Group) -> View:
        """With one axis in place of several that stand side by side in the model's tensor."""
        if group[1:] and set(group) & {view.batch, *view.axes}:
            layout = isolated(view.stored, group)
            if not set(group).isdisjoint(view.stored[0]):
                layout = (group, *without(view.stored, group))
            view = view.holding(self.arrange(view, layout), layout)
        return view.substituted(dict.fromkeys(group, ()) | {group[0]: (Axis(size_of(group)),)})

    def aligned(self, views: Sequence[View], labels: Sequence[Sequence[Hashable]]) -> list[View]:
        """The views with the same axes in the dimensions that have the same label, and no others in common."""
        views = [view.coalesced() for view in views]
        for label in dict.fromkeys(itertools.chain(*labels)):
            places = [(at, list(own).index(label)) for at, own in enumerate(labels) if label in own]
            places = [(at, dim) for at, dim in places if views[at].dims[dim]]
            if common_axes([views[at].dims[dim] for at, dim in places]) is None:
                for at, dim in places:
                    views[at] = self.merged(views[at], views[at].dims[dim])
            parts = common_axes([views[at].dims[dim] for at, dim in places]) or []
            for (at, _), own in zip(places, parts, strict=True):
                views[at] = views[at].substituted(own)
        # A weight that was spread may have no dimension for the batch.
        batch, *others = {view.batch for view in views if view.batch in flat(view.dims)} or {views[0].batch}
        if others:
            raise UnsupportedError("across the samples of a batch")
        return [replace(view, batch=batch) for view in views]
