"""Torch's reshapes, permutes, slices, concatenations and pads. Each translation takes its function's arguments."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from archspec.importers.pytorch.aten_graph import COPIES, EXPANDS, RESHAPES, TorchCall, Value, replaced
from archspec.importers.pytorch.builder import LIKE, Builder, Translation
from archspec.importers.pytorch.parameters import WeightTerms, uniform_value
from archspec.importers.pytorch.views import (
    ONE,
    ZERO,
    Group,
    Layout,
    Size,
    View,
    common_axes,
    flat,
    group_of,
    isolated,
    size_of,
    within_rank,
    without,
)
from archspec.importers.trace import TracedOp, UnsupportedError
from archspec.ops.formula import terms
from archspec.ops.joins import Concat
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Crop, Pad, Slice

_MOST_INDEXES = 8


def reshape(builder: Builder, view: View, sizes: Sequence[Size]) -> View:
    view = replace(view, dims=(flat(view.dims),), calls=builder.calls).coalesced()
    dims = tuple(map(group_of, sizes))
    if common_axes([view.dims[0], flat(dims)]) is None:
        # Between two places where both have a border, all axes become one, which can be split in any way.
        borders = set(itertools.accumulate(sizes, operator.mul)) | {view.batch.size}
        start, axes = 0, view.dims[0]
        for stop, end in enumerate(itertools.accumulate((axis.size for axis in axes), operator.mul), start=1):
            if end in borders:
                view, start = builder.merged(view, axes[start:stop]), stop
    old, new = common_axes([view.dims[0], flat(dims)]) or _refuse("across the samples of a batch")
    dims = tuple(flat(new[axis] for axis in group) for group in dims)
    return replace(view.substituted(old), dims=dims, calls=builder.calls)


def _refuse(reason: str) -> Any:
    raise UnsupportedError(reason)


def permutation(call: TorchCall) -> list[int]:
    """For each dimension of a permute's result, which of its input's that is."""
    assert call.function is not None
    marked = torch.empty([dim + 2 for dim in range(len(call.outputs[0].shape))], device="meta")
    args, kwargs = replaced((call.args, call.kwargs), Value, lambda value: marked)
    return [size - 2 for size in call.function(*args, **kwargs).shape]


def _expand(builder: Builder, input: View, *_: object, **__: object) -> View:
    sizes = builder.outputs[0]
    dims = ((),) * (len(sizes) - len(input.dims)) + input.dims
    # A weight that was spread may get its batch only now.
    batch: dict[Size, Group] = {} if input.batch in flat(dims) else {input.batch.size: (input.batch,)}
    pairs = zip(dims, sizes, strict=True)
    return replace(input, dims=tuple(group or batch.pop(size, ()) or group_of(size) for group, size in pairs))


def _narrow(builder: Builder, view: View, dim: int, start: Size, stop: Size, stride: int = 1) -> View:
    if (start, stop, stride) == (ZERO, view.sizes[dim], 1) or (view.sizes[dim] == ONE and start == ZERO):
        return view
    view = view.coalesced()
    inner = size_of(view.dims[dim][1:])
    if stride > 1 or not (inner.divides(start) and inner.divides(stop)):
        view, inner = builder.merged(view, view.dims[dim]), ONE
    axis = view.dims[dim][0]
    if axis is view.batch:
        raise UnsupportedError("on the batch")
    kept = {axis: group_of(((stop - start) // inner + Size.of(stride - 1)) // Size.of(stride))}
    if axis not in view.axes:
        return view.substituted(kept)
    in_front = tuple(tuple(sorted(group, key=lambda other: other is not axis)) for group in view.stored)
    layout = in_front if stride == 1 else isolated(view.stored, (axis,))
    place = next(place for place, group in enumerate(layout) if axis in group)
    source, whole = builder.arrange(view, layout), size_of(layout[place])
    start, stop = (bound // inner * size_of(layout[place][1:]) for bound in (start, stop))
    view = view.holding(source, layout).substituted(kept)
    if place and stride == 1 and (keep := _kept_part(start, stop, whole)):
        op = Crop.model_validate({"like": LIKE, "keep": keep, "dim": place})
        return view.holding(builder.add(op, source, sizes=list(map(size_of, view.stored))))
    low, high = _bound(start, whole), _bound(stop, whole)
    if place and stride == 1 and not whole.varies:  # From the nearer end, so that like slices of other maps are equal.
        low, high = (end - whole.first if end and 2 * end > whole.first else end for end in (low, high))
    if stride == 1:
        return view.holding(builder.add(Slice(start=low or 0, stop=high, dim=place), source))
    cuts = (*[terms.Cut()] * place, terms.Cut(low or None, high, stride))
    return view.holding(builder.formula(terms.Index((terms.Name("0"),), cuts), [source], view.stored))


def _kept_part(start: Size, stop: Size, whole: Size) -> str | None:
    """Where a slice lies if its bounds follow the input's size, so that another tensor must lend its length."""
    if not any(bound.varies and (bound - whole).varies for bound in (start, stop)):
        return None
    centre = (whole - (stop - start)) // Size.of(2)
    return "first" if start == ZERO else "last" if stop == whole else "center" if start == centre else None


def _bound(bound: Size, whole: Size) -> int | None:
    """A slice's bound that holds at any size: counted from the start, or else from the end."""
    if bound == whole:
        return None
    if bound.varies and (bound - whole).varies:
        raise UnsupportedError("with bounds that it works out from the input's size")
    return (bound - whole if bound.varies else bound).first


def _select(builder: Builder, input: View, dim: int, index: int | Size) -> View:
    start = Size.of(index) + (input.sizes[dim] if Size.of(index).first < 0 else ZERO)
    view = _narrow(builder, input, dim, start, start + ONE)
    return replace(view, dims=view.dims[:dim] + view.dims[dim:][1:])


def _listed(key: Any) -> Any:
    return key.tolist() if isinstance(key, Tensor) and key.dim() == 1 and not key.is_meta else key


def _index_select(builder: Builder, input: View, dim: int, index: Any) -> View:
    return _getitem(builder, input, (*[slice(None)] * (dim % len(input.dims)), index))


def _flip(builder: Builder, input: View, *args: Any, dims: Any = None) -> View:
    """Of a few channels, as from BGR to RGB."""
    dims = dims or (args[0] if isinstance(args[0], Sequence) else args)
    if [dim % len(input.dims) for dim in dims] != [1] or input.shape[1] > _MOST_INDEXES or input.sizes[1].varies:
        raise UnsupportedError
    return _index_select(builder, input, 1, list(reversed(range(input.shape[1]))))


def _getitem(builder: Builder, input: View, key: Any) -> View:
    keys = [_listed(each) for each in (key if isinstance(key, tuple) else [key])]
    lists = [place for place, key in enumerate(keys) if isinstance(key, list) and set(map(type, key)) == {int}]
    if len(lists) == 1 and len(keys[lists[0]]) <= _MOST_INDEXES and int not in map(type, keys):  # As from BGR to RGB.
        [place] = lists
        cuts = [(*keys[:place], slice(at, at + 1 or None), *keys[place + 1 :]) for at in keys[place]]
        dim = place - len(keys) if ... in keys[:place] else place
        return _concat(builder, [_getitem(builder, input, cut) for cut in cuts], dim)
    if not all(key is None or key is ... or type(key) in (int, Size, slice) for key in keys):
        raise UnsupportedError("with indexes")
    view, dim = input, 0
    for key in keys:
        if key is None:
            view = replace(view, dims=(*view.dims[:dim], (), *view.dims[dim:]))
        elif key is ...:
            dim += len(input.dims) - sum(other is not None for other in keys)
        elif isinstance(key, slice):
            first, second = (
                replaced(key, Size, operator.attrgetter(run)).indices(getattr(view.sizes[dim], run))
                for run in ("first", "second")
            )
            view = _narrow(builder, view, dim, Size(first[0], second[0]), Size(first[1], second[1]), first[2])
        else:
            view, dim = _select(builder, view, dim, key), dim - 1
        dim += 1
    return view


def _split(builder: Builder, input: View, parts: object = None, dim: int = 0, **_: object) -> list[View]:
    ends = [ZERO, *itertools.accumulate(sizes[dim] for sizes in builder.outputs)]
    return [_narrow(builder, input, dim, start, stop) for start, stop in itertools.pairwise(ends)]


def _concat(builder: Builder, tensors: Sequence[View | Value | Tensor], dim: int = 0, axis: int | None = None) -> View:
    parts = [part for part in tensors if math.prod(part.shape)]
    rank = len(parts[0].shape)
    dim = (dim if axis is None else axis) % rank
    if any(isinstance(part, Tensor) for part in parts):
        return _concat_zeros(builder, parts, dim)
    views = [part for part in parts if isinstance(part, View)]
    if len(parts) == 1:
        return views[0]
    views = builder.aligned(views, [[(own, at * (own == dim)) for own in range(rank)] for at in range(len(views))])
    lead = max(views, key=lambda view: (len(view.axes) - len(view.dims[dim]), view.shape[dim]))
    layout, place = _concat_layout(lead, dim)
    others = (*layout[:place], layout[place][len(lead.dims[dim]) :], *layout[place + 1 :])

    def with_own(own: Any) -> Layout:
        return (*others[:place], own + others[place], *others[place + 1 :])

    weights, operands, steps = WeightTerms(), list[terms.Term](), list[TracedOp]()
    for part in parts:
        if isinstance(part, Value):
            own = group_of(Size.of(part.shape[dim]))
            dims = (*lead.dims[:dim], own, *lead.dims[dim + 1 :])
            operands.append(weights.whole(part, dims, with_own(own)))
        else:
            view = views[len(steps)]
            operands.append(terms.Name(str(len(steps))))
            steps.append(builder.arrange(view, with_own(view.dims[dim])))
    joined = group_of(
        sum((each.sizes[dim] if isinstance(each, View) else Size.of(each.shape[dim]) for each in parts), ZERO)
    )
    if place == 0 and not weights.tensors:
        step = builder.add(Concat(), *steps)
    else:
        step = builder.formula(terms.Concat(tuple(operands), place), steps, with_own(joined), weights.tensors)
    result = View(step, lead.batch, with_own(joined), (*lead.dims[:dim], joined, *lead.dims[dim + 1 :]))
    if len(views) == len(parts) == result.shape[dim]:
        builder.stacks[result, dim] = views
    return result


def _concat_layout(view: View, dim: int) -> tuple[Layout, int]:
    """A grouping in which one dimension starts with the axes of `dim`, and the place of that dimension."""
    group = view.dims[dim]
    repeated = [own for at, whole in enumerate(view.dims) if at != dim for own in whole if own not in view.axes]
    layout = view.stored
    if set(repeated) - {view.batch} or (not group and layout == view.dims[1:]):
        layout = without(view.dims, [view.batch])
    if not group:
        if layout[dim - 1 : dim] == ((),):
            return layout, dim - 1
        before_channels = view.dims[dim + 1 : dim + 2] == layout[:1]
        return (layout, 0) if before_channels else ((*layout, ()), len(layout))
    if not any(own[: len(group)] == group for own in layout):
        layout = isolated(layout, group)
    return layout, next(place for place, own in enumerate(layout) if own[: len(group)] == group)


def _concat_zeros(builder: Builder, parts: Sequence[View | Value | Tensor], dim: int) -> View:
    views = [part for part in parts if isinstance(part, View)]
    fixed = [part for part in parts if isinstance(part, Tensor)]
    if len(views) > 1 or len(fixed) + 1 < len(parts) or any(uniform_value(part) != 0 for part in fixed):
        raise UnsupportedError("with a table of fixed values")
    place = next(place for place, part in enumerate(parts) if part is views[0])
    sides = [sum(part.shape[dim] for part in side) for side in (parts[:place], parts[place + 1 :])]
    return _pad(builder, views[0], [0, 0] * (len(views[0].dims) - 1 - dim) + sides)


def _pad(builder: Builder, input: View, pad: Sequence[Any], mode: Any = "constant", value: float | None = None) -> View:
    sides = [(Size.of(before), Size.of(after)) for before, after in zip(pad[::2], pad[1::2], strict=True)]
    padded = {len(input.dims) - 1 - place: pair for place, pair in enumerate(sides) if pair != (ZERO, ZERO)}
    if mode == "constant" and math.isfinite(value or 0) and (filled := _filled(builder, input, padded, value or 0)):
        return filled
    if input.dims[1:] == input.stored and min(padded, default=2) >= 2 and 1 < len(input.stored) <= 4:
        layout, places = input.stored, {dim - 1: dim for dim in padded}  # Also by nothing, as `same_tf` may.
    elif not padded:
        return input
    else:
        layout, places = _pad_layout(input, list(padded))
    sizes, stored, dims = builder.outputs[0], list(layout), list(input.dims)
    for place, dim in places.items():
        stored[place] = dims[dim] = group_of(sizes[dim])
    pairs = [padded[places[place]] if place in places else (ZERO, ZERO) for place in range(1, len(layout))]
    amounts = tuple((before.first, after.first) for before, after in pairs)
    op = Pad(amount=amounts[0][0] if len(set(itertools.chain(*amounts))) == 1 else amounts, mode=mode)
    step = builder.add(op, builder.arrange(input, layout), sizes=list(map(size_of, stored)))
    step.fill = value or 0.0
    if any(side.varies for pair in pairs for side in pair):
        step.refusal = "pad by an amount that it works out from the input's size"
    return View(step, input.batch, tuple(stored), tuple(dims))


def _filled(builder: Builder, view: View, padded: dict[int, tuple[Size, Size]], value: float) -> View | None:
    """What `pad` cannot do, more channels or a value other than 0, as a concatenation with slices set to that value."""
    if not padded or not (value or any(set(view.dims[dim]) & set(view.stored[0]) for dim in padded)):
        return None
    if any(side.varies or not 0 <= side.first <= view.shape[dim] for dim, sides in padded.items() for side in sides):
        return None
    for dim, sides in padded.items():
        ends: dict[Size, list[View]] = {ZERO: []}
        for side in set(sides) - {ZERO}:
            part = _narrow(builder, view, dim, ZERO, side)
            ends[side] = [part.holding(builder.add(Scale(by=0, shift=value or None), part.step))]
        view = _concat(builder, [*ends[sides[0]], view, *ends[sides[1]]], dim)
    return view


def _pad_layout(view: View, dims: list[int]) -> tuple[Layout, dict[int, int]]:
    """A grouping in which each of `dims` is a spatial dimension, and which one."""
    groups = [view.dims[dim] for dim in dims]
    layout = view.stored
    for group in filter(None, groups):
        layout = isolated(layout, group)
    layout = layout[:1] + tuple(filter(None, layout[1:]))
    ones = groups.count(())
    layout = within_rank(((), *layout) if layout[0] in groups and layout[0] else layout, 3 - ones, groups)
    spare = itertools.count(len(layout))
    places = {layout.index(group) if group else next(spare): dim for group, dim in zip(groups, dims, strict=True)}
    return layout + ((),) * ones, places


def _from_sizes(function: Callable[[Builder, View, Sequence[Size]], View]) -> Translation:
    return lambda builder, input, *args, **kwargs: function(builder, input, builder.outputs[0])


MOVEMENTS: dict[str, Translation] = {
    **dict.fromkeys(COPIES, lambda builder, input, *args, **kwargs: input),
    **dict.fromkeys(RESHAPES, _from_sizes(reshape)),
    **dict.fromkeys(EXPANDS, _expand),
    **dict.fromkeys(("split", "split_with_sizes", "tensor_split", "chunk"), _split),
    **dict.fromkeys(("cat", "concat", "concatenate"), _concat),
    "getitem": _getitem,
    "index_select": _index_select,
    "flip": _flip,
    "select": _select,
    "narrow": lambda builder, input, dim, start, length: _getitem(
        builder,
        _getitem(builder, input, (*[slice(None)] * (dim % len(input.dims)), slice(start, None))),
        (*[slice(None)] * (dim % len(input.dims)), slice(length)),
    ),
    "unbind": lambda builder, input, dim=0: [_select(builder, input, dim, at) for at in range(input.shape[dim])],
    "pad": _pad,
}
