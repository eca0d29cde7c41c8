"""Collects the steps of a trace, and adds those that give a view the grouping of axes that an op needs."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from torch import nn

from archspec.importers.pytorch.rearrangement import rearrangement
from archspec.importers.pytorch.views import (
    Axis,
    Group,
    Layout,
    Size,
    TracedView,
    as_one_axis,
    common_axes,
    flat,
    isolated,
    layout_sizes,
    nonempty,
    size_of,
    sizes_of,
    step_sizes,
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

# Takes the builder, then an operator's arguments in order, with views for the tensors that come from the input.
Translation = Callable[..., TracedView | list[TracedView]]
Tensors = dict[str, ModelTensor]


@dataclass
class Builder:
    two_sizes: bool  # Whether the model was traced at a second size, so that it is known which sizes are fixed.
    steps: list[TracedOp] = field(default_factory=list)
    stacks: dict[tuple[TracedView, int], list[TracedView]] = field(
        default_factory=dict
    )  # The parts, by result and dimension.
    # Of the call that is being translated: the modules round it, its results' sizes, and which results are read.
    calls: tuple[ModuleCall, ...] = ()
    module: nn.Module | None = None
    outputs: Sequence[tuple[Size, ...]] = ()
    outputs_read: Sequence[bool] = ()
    _rearranged: dict[Hashable, TracedOp] = field(default_factory=dict)
    _origins: dict[TracedOp, tuple[TracedView, Layout]] = field(default_factory=dict)

    def add(self, op: Op, *inputs: TracedOp, sizes: Sequence[Size] = (), tensors: Tensors | None = None) -> TracedOp:
        """Without `sizes`, the op's own rule gives them."""
        if not sizes:
            sizes = sizes_of(op.infer(*(x.shape for x in inputs)), op.infer(*(x.second_shape for x in inputs)))
        shape = tuple(size.first for size in sizes)
        second_shape = tuple(size.second for size in sizes)
        self.steps.append(TracedOp(op, inputs, shape, self.calls, tensors or {}, second_shape))
        return self.steps[-1]

    def formula(
        self, term: Term, inputs: Sequence[TracedOp], layout: Layout, tensors: Tensors | None = None
    ) -> TracedOp:
        """In `term` the inputs are named by their numbers. Neighbouring formulas are joined and finished later."""
        return self.add(Formula.model_construct(result=term), *inputs, sizes=layout_sizes(layout), tensors=tensors)

    def arrange(self, view: TracedView, layout: Layout, for_layer: bool = False) -> TracedOp:
        """A step whose result has the view's values in this grouping."""
        if view.batch in flat(layout):
            raise UnsupportedError("across the samples of a batch")
        if layout == view.stored:
            return view.step
        if repeated := set(flat(layout)) - set(view.axes):
            return self._repeat(view, layout, repeated)
        calls = view.calls or self._home(for_layer)
        if view.step.calls == calls:
            view, layout = self._from_origin(view, layout)
        op = rearrangement(view.stored, layout)
        if op is None:
            # Several axes that follow the input share a dimension, so an earlier tensor must lend their sizes.
            between = self._like_earlier(view, layout)
            if between != layout:
                halfway = view.holding(self.arrange(view, between), between)
                return self.arrange(replace(halfway, calls=calls), layout)
            op = rearrangement(view.stored, layout, LIKE)
        assert op is not None
        return view.step if layout == view.stored else self._add_once(op, view, layout, calls)

    def _home(self, for_layer: bool) -> tuple[ModuleCall, ...]:
        """A rearrangement does not belong inside one of torch's own layers, since several may need the same."""
        return self.calls[:-1] if for_layer and len(self.calls) > 1 and self.calls[-1].leaf else self.calls

    def _add_once(self, op: Op, view: TracedView, layout: Layout, calls: tuple[ModuleCall, ...]) -> TracedOp:
        key = view.step, op.key, str(op.model_dump()), layout_sizes(layout), calls
        if key not in self._rearranged:
            step = self._rearranged[key] = self.add(op, view.step, sizes=layout_sizes(layout))
            step.calls = calls
            if not op.size_inputs:
                self._origins[step] = view, layout
        return self._rearranged[key]

    def _from_origin(self, view: TracedView, layout: Layout) -> tuple[TracedView, Layout]:
        """The same request of the step before, if the view's own step only rearranges that one."""
        if view.step not in self._origins:
            return view, layout
        origin, made = self._origins[view.step]
        before: dict[Axis, Group] = {}
        after: dict[Axis, Group] = {}
        for groups in zip(made, view.stored, strict=True):
            parts = common_axes(groups)
            if parts is None:
                return view, layout
            before |= parts[0]
            after |= parts[1]
        return origin.substituted(before), replace(view, dims=layout).substituted(after).dims

    def _like_earlier(self, view: TracedView, layout: Layout) -> Layout:
        """`layout`, or else another in which the axes that follow the input are those of an earlier tensor."""
        earlier = {step_sizes(step)[1:] for step in self.steps}
        if layout_sizes(layout[1:]) in earlier:
            return layout
        for group in (group for group in view.stored if sum(axis.size.varies for axis in group) > 1):
            for start, middle, stop in itertools.combinations(range(len(group) + 1), 3):
                spatial = group[start:middle], group[middle:stop]
                channels = flat(without(view.stored, flat(spatial)))
                if layout_sizes(spatial) in earlier and not size_of(channels).varies:
                    return channels, *spatial
        raise UnsupportedError("with sizes that it works out from those of the input")

    def _repeat(self, view: TracedView, layout: Layout, repeated: set[Axis]) -> TracedOp:
        """Makes the copies that `expand` stands for: by `upsample` for an inner axis, and by `concat` for an outer."""
        stored = tuple(tuple(axis for axis in group if axis not in repeated) for group in layout)
        step = self.arrange(view, stored)
        pairs = list(zip(layout, stored, strict=True))
        factors = [size_of(group) // size_of(own) for group, own in pairs]
        if stored[0] == layout[0] and all(group[: len(own)] == own for group, own in pairs):
            return self._upsample(step, layout, factors[1:])
        term: Term = Name("0")
        for place, ((group, own), factor) in enumerate(zip(pairs, factors, strict=True)):
            if group[len(group) - len(own) :] != own or factor.varies or factor.first > _MOST_COPIES:
                raise UnsupportedError("on a tensor whose values were repeated")
            if group != own:
                term = Concat((term,) * factor.first, place)
        return self.formula(term, [step], layout)

    def _upsample(self, step: TracedOp, layout: Layout, factors: Sequence[Size]) -> TracedOp:
        may_follow_input = not self.two_sizes and all(size == 1 for size in step.shape[1:])
        if may_follow_input or any(factor.varies for factor in factors):
            return self.add(Upsample(like=LIKE), step, sizes=layout_sizes(layout))
        scale = tuple(factor.first for factor in factors)
        return self.add(Upsample(scale=scale[0] if len(set(scale)) == 1 else scale), step)

    def exactly(self, view: TracedView) -> TracedOp:
        """A step whose result is the model's tensor as it is."""
        if not view.is_batch_first:
            raise UnsupportedError("on a tensor whose first dimension is not the batch")
        return self.arrange(view, view.dims[1:], for_layer=True)

    def along(self, view: TracedView, dim: int, rank: int = MAX_RANK) -> TracedView:
        """The same tensor in a step whose channels are its dimension `dim`, and which has at most `rank` others."""
        channels = view.dims[dim]
        others = view.stored[1:] if view.stored[0] == channels else nonempty(without(view.stored, channels))
        if len(view.dims) == 2 and not flat(others):
            others = ()  # Flattening stays where the model has it.
        layout = within_rank((channels, *others), rank)
        return view.holding(self.arrange(view, layout, for_layer=True), layout)

    def merged(self, view: TracedView, group: Group) -> TracedView:
        """With one axis in place of several that stand side by side in the model's tensor."""
        if len(group) > 1 and set(group) & {view.batch, *view.axes}:
            if set(group).isdisjoint(view.stored[0]):
                layout = isolated(view.stored, group)
            else:
                layout = (group, *without(view.stored, group))
            view = view.holding(self.arrange(view, layout), layout)
        return view.substituted(as_one_axis(group))

    def aligned(self, views: Sequence[TracedView], labels: Sequence[Sequence[Hashable]]) -> list[TracedView]:
        """The views with the same axes in the dimensions that have the same label, and no others in common."""
        views = [view.coalesced() for view in views]
        for label in dict.fromkeys(itertools.chain(*labels)):
            dims = {place: list(own).index(label) for place, own in enumerate(labels) if label in own}
            self._align(views, {place: dim for place, dim in dims.items() if views[place].dims[dim]})
        # A weight that was spread may have no dimension for the batch.
        batch, *others = {view.batch for view in views if view.batch in flat(view.dims)} or {views[0].batch}
        if others:
            raise UnsupportedError("across the samples of a batch")
        return [replace(view, batch=batch) for view in views]

    def _align(self, views: list[TracedView], dims: dict[int, int]) -> None:
        """Gives one dimension of some of the views the same axes. `dims` has it by each view's place in the list."""
        if common_axes([views[place].dims[dim] for place, dim in dims.items()]) is None:
            for place, dim in dims.items():
                views[place] = self.merged(views[place], views[place].dims[dim])
        parts = common_axes([views[place].dims[dim] for place, dim in dims.items()]) or []
        for place, own in zip(dims, parts, strict=True):
            views[place] = views[place].substituted(own)
