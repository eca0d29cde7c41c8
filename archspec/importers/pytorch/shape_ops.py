"""Translates the operators that only move values: reshapes, slices, concatenations and pads."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional

from archspec.importers.pytorch.aten_graph import COPIES, RESHAPES, Value
from archspec.importers.pytorch.builder import LIKE, Builder, Translation
from archspec.importers.pytorch.elementwise import TracedReduction, apply, truncated
from archspec.importers.pytorch.matmul import times_table
from archspec.importers.pytorch.parameters import uniform_value
from archspec.importers.pytorch.reductions import reduce
from archspec.importers.pytorch.views import (
    ONE,
    ZERO,
    Axis,
    Group,
    Layout,
    Size,
    TracedView,
    common_axes,
    flat,
    group_of,
    isolated,
    layout_sizes,
    nonempty,
    size_of,
    tensor_sizes,
    with_group,
    within_rank,
    without,
)
from archspec.importers.pytorch.weight_terms import LARGEST_LOOKUP, WeightTerms, varying_axes
from archspec.importers.trace import UnsupportedError
from archspec.ops.formula import terms
from archspec.ops.formula.terms import Cut, Index, Name, Term
from archspec.ops.joins import Concat
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Crop, Pad, Slice

_MOST_INDEXES = 8
_FAR_END = 2**62  # torch writes the end of an open slice as the largest integer.

Bound = int | Size | None
Sides = tuple[Size, Size]  # The padding before and after.


def _reshape(builder: Builder, input: TracedView, *_: object) -> TracedView:
    sizes = builder.outputs[0]
    view = replace(input, dims=(flat(input.dims),), calls=builder.calls).coalesced()
    dims = tuple(map(group_of, sizes))
    if common_axes([view.dims[0], flat(dims)]) is None:
        view = _merged_between_borders(builder, view, sizes)
    parts = common_axes([view.dims[0], flat(dims)])
    if parts is None:
        raise UnsupportedError("across the samples of a batch")
    old, new = parts
    dims = tuple(flat(new[axis] for axis in group) for group in dims)
    return replace(view.substituted(old), dims=dims, calls=builder.calls)


def _merged_between_borders(builder: Builder, view: TracedView, sizes: Sequence[Size]) -> TracedView:
    """Between two places where both shapes have a border, all axes become one, which can be split in any way."""
    borders = {*itertools.accumulate(sizes, operator.mul), view.batch.size}
    axes, start = view.dims[0], 0
    for stop in range(1, len(axes) + 1):
        if size_of(axes[:stop]) in borders:
            view, start = builder.merged(view, axes[start:stop]), stop
    return view


def _expand(builder: Builder, input: TracedView, *_: object) -> TracedView:
    sizes = builder.outputs[0]
    dims = [*[()] * (len(sizes) - len(input.dims)), *input.dims]
    for dim, size in enumerate(sizes):
        if not dims[dim]:
            # A weight that was spread may get its batch only now.
            is_batch = size == input.batch.size and input.batch not in flat(dims)
            dims[dim] = (input.batch,) if is_batch else group_of(size)
    return replace(input, dims=tuple(dims))


def _cast(builder: Builder, input: TracedView, dtype: torch.dtype | None, *_: object) -> TracedView:
    if dtype is None or dtype.is_floating_point:
        return input
    return input.holding(builder.formula(truncated(Name("0")), [input.step], input.stored))


def _slice(builder: Builder, input: TracedView, dim: int, start: Bound, stop: Bound, step: int | Size) -> TracedView:
    if isinstance(step, Size):
        raise UnsupportedError("with a step that it works out from the input's size")
    size = input.sizes[dim]
    if isinstance(stop, int) and stop >= _FAR_END:
        stop = None
    low = ZERO if start is None else Size.of(start)
    high = size if stop is None else Size.of(stop)
    first = range(size.first)[low.first : high.first]
    second = range(size.second)[low.second : high.second]
    bounds = Size(first.start, second.start), Size(first.stop, second.stop)
    if size.varies and not isinstance(start, Size) and not isinstance(stop, Size):
        return narrow(builder, input, dim, *bounds, step, written=Cut(start or None, stop))
    return narrow(builder, input, dim, *bounds, step)


def narrow(
    builder: Builder, view: TracedView, dim: int, start: Size, stop: Size, step: int = 1, written: Cut | None = None
) -> TracedView:
    """`view[start:stop:step]` along a dimension.

    `written` has the model's own bounds, if they are plain numbers. They hold at any size, also where they reach
    beyond the sizes that were traced.
    """
    keeps_all = (start, stop, step) == (ZERO, view.sizes[dim], 1) and written in (None, Cut())
    if keeps_all or (view.sizes[dim] == ONE and start == ZERO):
        return view
    view = view.coalesced()
    inner = size_of(view.dims[dim][1:])
    needs_own_dimension = step > 1 or written is not None
    if needs_own_dimension or not (inner.divides(start) and inner.divides(stop)):
        view, inner = builder.merged(view, view.dims[dim]), ONE
    axis = view.dims[dim][0]
    if axis is view.batch:
        raise UnsupportedError("on the batch")
    length = ((stop - start) // inner + Size.of(step - 1)) // Size.of(step)
    if axis not in view.axes:
        return view.substituted({axis: group_of(length)})
    layout = isolated(view.stored, (axis,)) if needs_own_dimension else _outermost(view.stored, axis)
    place = next(place for place, group in enumerate(layout) if axis in group)
    result = view.holding(builder.arrange(view, layout), layout).substituted({axis: group_of(length)})
    start, stop = (bound // inner * size_of(layout[place][1:]) for bound in (start, stop))
    return _cut_step(builder, result, place, written or _cut(start, stop, size_of(layout[place]), place), step)


def _outermost(layout: Layout, axis: Axis) -> Layout:
    """With the axis first in its dimension, where a slice of it is a slice of that dimension."""
    return tuple(tuple(sorted(group, key=lambda other: other is not axis)) for group in layout)


def _cut(start: Size, stop: Size, whole: Size, place: int) -> Cut | Crop:
    """Bounds that hold at any size, each counted from the start or from the end. Failing that, a `crop`."""
    if any(bound.varies and (bound - whole).varies for bound in (start, stop)):
        centre = (whole - (stop - start)) // Size.of(2)
        keep = "first" if start == ZERO else "last" if stop == whole else "center" if start == centre else None
        if not place or not keep:
            raise UnsupportedError("with bounds that it works out from the input's size")
        return Crop.model_validate({"like": LIKE, "keep": keep, "dim": place})

    def written(bound: Size) -> int | None:
        # A bound in the far half of a map counts from the end, so that like slices of other maps are equal.
        in_far_half = place > 0 and not whole.varies and 2 * bound.first > whole.first
        from_end = bound.varies or in_far_half or bound == whole
        return ((bound - whole) if from_end else bound).first or None

    return Cut(written(start), written(stop))


def _cut_step(builder: Builder, view: TracedView, place: int, cut: Cut | Crop, step: int) -> TracedView:
    """`view` has the groups of the result, and still the step that is to be cut."""
    if isinstance(cut, Crop):
        if step > 1:
            raise UnsupportedError("with bounds that it works out from the input's size")
        return view.holding(builder.add(cut, view.step, sizes=layout_sizes(view.stored)))
    if step == 1:
        return view.holding(builder.add(Slice(start=cut.start or 0, stop=cut.stop, dim=place), view.step))
    cuts = (*[Cut()] * place, cut._replace(step=step))
    return view.holding(builder.formula(Index((Name("0"),), cuts), [view.step], view.stored))


def select(builder: Builder, input: TracedView, dim: int, index: int | Size) -> TracedView:
    dim %= len(input.dims)
    start = Size.of(index)
    if start.first < 0:
        start += input.sizes[dim]
    parts = builder.stacks.get((input, dim))
    view = parts[start.first] if parts else narrow(builder, input, dim, start, start + ONE)
    return replace(view, dims=view.dims[:dim] + view.dims[dim + 1 :])


def _split(builder: Builder, input: TracedView, parts: object, dim: int) -> list[TracedView]:
    ends = [ZERO, *itertools.accumulate(sizes[dim] for sizes in builder.outputs)]
    return [narrow(builder, input, dim, start, stop) for start, stop in itertools.pairwise(ends)]


def _picked(builder: Builder, input: TracedView, dim: int, indexes: Sequence[int]) -> TracedView:
    """A few places along a dimension in any order, as from BGR to RGB."""
    return concat(builder, [_slice(builder, input, dim, index, index + 1 or None, 1) for index in indexes], dim)


def _index_select(builder: Builder, input: TracedView, dim: int, index: object) -> TracedView:
    table = index.table if isinstance(index, Value) else None
    if table is None or table.dtype == torch.bool or table.numel() * input.shape[dim] > LARGEST_LOOKUP:
        raise UnsupportedError("with indexes")
    if table.dim() == 1 and len(table) <= _MOST_INDEXES:
        return _picked(builder, input, dim, table.tolist())
    one_hot = functional.one_hot(table.cpu().long() % input.shape[dim], input.shape[dim])
    return times_table(builder, input, dim, one_hot)


def _index(builder: Builder, input: TracedView, indexes: Sequence[object]) -> TracedView:
    dim, *others = (dim for dim, index in enumerate(indexes) if index is not None)
    return _index_select(builder, input, dim, None if others else indexes[dim])


def _flip(builder: Builder, input: TracedView, dims: Sequence[int]) -> TracedView:
    flip = TracedReduction.of("flip", len(input.dims), {"dims": dims})
    if flip.dims == [1] and input.shape[1] <= _MOST_INDEXES and not input.sizes[1].varies:
        return _picked(builder, input, 1, range(input.shape[1])[::-1])
    return reduce(builder, input, flip)


def concat(builder: Builder, tensors: Sequence[TracedView | Value], dim: int) -> TracedView:
    parts = [part for part in tensors if math.prod(part.shape)]
    rank = len(parts[0].shape)
    dim %= rank
    views = [part for part in parts if isinstance(part, TracedView)]
    if len(views) == 1 and all(isinstance(part, TracedView) or uniform_value(part.table) == 0 for part in parts):
        return _between_zeros(builder, parts, views[0], dim)
    # Each part has a label of its own for the dimension that is joined.
    labels = [[(own, place if own == dim else None) for own in range(rank)] for place in range(len(views))]
    views = builder.aligned(views, labels)
    aligned = iter(views)
    result = _joined(builder, [next(aligned) if isinstance(part, TracedView) else part for part in parts], dim)
    if len(views) == len(parts) == result.shape[dim]:
        builder.stacks[result, dim] = views
    return result


def _joined(builder: Builder, parts: Sequence[TracedView | Value], dim: int) -> TracedView:
    views = [part for part in parts if isinstance(part, TracedView)]
    lead = max(views, key=lambda view: (len(view.axes) - len(view.dims[dim]), view.shape[dim]))
    layout, place = _concat_layout(lead, dim)

    def layout_with(own: Group) -> Layout:
        return with_group(layout, place, own + layout[place][len(lead.dims[dim]) :])

    steps = [builder.arrange(view, layout_with(view.dims[dim])) for view in views]
    weights = WeightTerms(list(steps), builder.steps)
    names = (Name(str(number)) for number in itertools.count())
    operands: list[Term] = []
    for part in parts:
        if isinstance(part, TracedView):
            operands.append(next(names))
        else:
            own = group_of(tensor_sizes(part)[dim])
            operands.append(_whole_weight(weights, part, with_group(lead.dims, dim, own), layout_with(own), place))
    joined = group_of(sum((tensor_sizes(part)[dim] for part in parts), ZERO))
    if place == 0 and len(views) == len(parts):
        step = builder.add(Concat(), *steps)
    else:
        term = terms.Concat(tuple(operands), place)
        step = builder.formula(term, weights.operands, layout_with(joined), weights.tensors)
    return TracedView(step, lead.batch, layout_with(joined), with_group(lead.dims, dim, joined))


def _whole_weight(weights: WeightTerms, value: Value, dims: Layout, layout: Layout, place: int) -> Term:
    """`concat` does not broadcast, so a weight whose values repeat is added to zeros of the full shape."""
    axes = varying_axes(value, dims)
    if not axes <= set(flat(layout)):
        raise UnsupportedError("across the samples of a batch")
    is_split = any(axes.intersection(group) and not axes.issuperset(group) for group in layout)
    if is_split or size_of(layout[place]).varies:
        raise UnsupportedError("with a weight whose values were repeated")
    term = weights.laid_out(value, dims, layout, axes)
    if axes == set(flat(layout)) and not isinstance(term, terms.Constant):
        return term
    length = 1 if axes.issuperset(layout[place]) else size_of(layout[place]).first
    if length <= weights.operands[0].shape[place]:
        return apply("+", term, apply("*", 0, Index((Name("0"),), (*[Cut()] * place, Cut(0, length)))))
    row = apply("+", term, apply("*", 0, Index((Name("0"),), (*[Cut()] * place, Cut(0, 1)))))
    return terms.Concat((row,) * length, place)


def _concat_layout(view: TracedView, dim: int) -> tuple[Layout, int]:
    """A grouping in which one dimension starts with the axes of `dim`, and the place of that dimension."""
    group = view.dims[dim]
    repeated = set(flat(with_group(view.dims, dim, ()))) - {view.batch, *view.axes}
    layout = view.stored
    if repeated or (not group and layout == view.dims[1:]):
        layout = without(view.dims, [view.batch])
    if not group:
        if layout[dim - 1 : dim] == ((),):
            return layout, dim - 1
        is_before_channels = view.dims[dim + 1 : dim + 2] == layout[:1]
        return (layout, 0) if is_before_channels else ((*layout, ()), len(layout))
    if not any(own[: len(group)] == group for own in layout):
        layout = isolated(layout, group)
    return layout, next(place for place, own in enumerate(layout) if own[: len(group)] == group)


def _between_zeros(builder: Builder, parts: Sequence[TracedView | Value], view: TracedView, dim: int) -> TracedView:
    """A concatenation with zeros is a pad."""
    place = parts.index(view)
    before, after = (
        sum((tensor_sizes(part)[dim] for part in side), ZERO) for side in (parts[:place], parts[place + 1 :])
    )
    return view if len(parts) == 1 else _padded(builder, view, {dim: (before, after)}, "constant", 0.0)


def _pad(
    builder: Builder, input: TracedView, amounts: Sequence[int | Size], mode: str, value: float | None
) -> TracedView:
    """torch lists the amounts from the last dimension backwards."""
    pairs = zip(map(Size.of, amounts[::2]), map(Size.of, amounts[1::2]), strict=True)
    sides = {len(input.dims) - 1 - place: pair for place, pair in enumerate(pairs) if pair != (ZERO, ZERO)}
    return _padded(builder, input, sides, mode, value or 0.0)


def _padded(builder: Builder, input: TracedView, sides: dict[int, Sides], mode: Any, value: float) -> TracedView:
    if mode == "constant" and math.isfinite(value) and _needs_concat(input, sides, value):
        return _padded_by_concat(builder, input, sides, value)
    if input.dims[1:] == input.stored and min(sides, default=2) >= 2 and 1 < len(input.stored) <= 4:
        layout, places = input.stored, {dim - 1: dim for dim in sides}  # Also by nothing, as `same_tf` may.
    elif not sides:
        return input
    else:
        layout, places = _pad_layout(input, list(sides))
    stored, dims = list(layout), list(input.dims)
    margins = [(ZERO, ZERO)] * len(layout)
    for place, dim in places.items():
        margins[place] = sides[dim]
        stored[place] = dims[dim] = group_of(sum(sides[dim], input.sizes[dim]))
    op = Pad(amount=_amount(margins[1:]), mode=mode)
    step = builder.add(op, builder.arrange(input, layout), sizes=layout_sizes(tuple(stored)))
    step.fill = value
    if any(side.varies for side in itertools.chain(*margins)):
        step.refusal = "pad by an amount that it works out from the input's size"
    return TracedView(step, input.batch, tuple(stored), tuple(dims))


def _amount(margins: Sequence[Sides]) -> int | tuple[tuple[int, int], ...]:
    amounts = tuple((before.first, after.first) for before, after in margins)
    return amounts[0][0] if len(set(itertools.chain(*amounts))) == 1 else amounts


def _needs_concat(view: TracedView, sides: dict[int, Sides], value: float) -> bool:
    """`pad` can neither add channels nor fill with anything but 0. Slices can, if the tensor is long enough."""
    adds_channels = any(set(view.dims[dim]) & set(view.stored[0]) for dim in sides)
    fits = all(not side.varies and 0 <= side.first <= view.shape[dim] for dim in sides for side in sides[dim])
    return bool(sides) and fits and (adds_channels or value != 0)


def _padded_by_concat(builder: Builder, view: TracedView, sides: dict[int, Sides], value: float) -> TracedView:
    for dim, (before, after) in sides.items():
        fillers: dict[Size, list[TracedView]] = {ZERO: []}
        for side in {before, after} - {ZERO}:
            part = narrow(builder, view, dim, ZERO, side)
            fillers[side] = [part.holding(builder.add(Scale(by=0, shift=value or None), part.step))]
        view = concat(builder, [*fillers[before], view, *fillers[after]], dim)
    return view


def _pad_layout(view: TracedView, dims: list[int]) -> tuple[Layout, dict[int, int]]:
    """A grouping in which each of `dims` is a spatial dimension, and which of `dims` stands at each such place."""
    if view.is_batch_first and len(view.dims) == 5 and sorted(dims) == [2, 3, 4]:  # No other grouping has room.
        return view.dims[1:], {dim - 1: dim for dim in dims}
    groups = [view.dims[dim] for dim in dims]
    layout = view.stored
    for group in nonempty(groups):
        layout = isolated(layout, group)
    layout = (layout[0], *nonempty(layout[1:]))
    if layout[0] and layout[0] in groups:
        layout = ((), *layout)
    ones = groups.count(())
    layout = within_rank(layout, 3 - ones, keep=groups)
    spare = itertools.count(len(layout))
    places = {layout.index(group) if group else next(spare): dim for group, dim in zip(groups, dims, strict=True)}
    return layout + ((),) * ones, places


SHAPE_OPS: dict[str, Translation] = {
    **dict.fromkeys(COPIES, lambda builder, input, *_: input),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split", "chunk"), _split),
    "to_copy": _cast,
    "expand": _expand,
    "slice": _slice,
    "select": select,
    "unbind": lambda builder, input, dim: [select(builder, input, dim, index) for index in range(input.shape[dim])],
    "index": _index,
    "index_select": _index_select,
    "flip": _flip,
    "cat": concat,
    "pad": _pad,
}
