"""Translates what works over axes, such as `mean` and `softmax`: to a pool where one says it, and else to a formula."""

import functools
from dataclasses import replace

from archspec.importers.pytorch.arithmetic import elementwise
from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.elementwise import FUNCTIONS, KEEP_SHAPE, TracedReduction, apply
from archspec.importers.pytorch.views import Axis, Layout, TracedView, flat, isolated, split_by, within_rank
from archspec.importers.trace import TracedOp, UnsupportedError
from archspec.ops import OPS
from archspec.ops.base import MAX_RANK
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import Name, Reduce
from archspec.ops.joins import Add
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Slice

_MOST_SLICES = 4
_FIRST = Name("0")
_OVER_SPACE = {"mean": "global_avg_pool", "max": "global_max_pool"}
_OVER_CHANNELS = {"mean": "channel_mean", "max": "channel_max", "softmax": "softmax"}


def reduce(builder: Builder, input: TracedView, reduction: TracedReduction) -> TracedView:
    function, dims, keepdim, _ = reduction
    is_sum = function in ("sum", "mean")
    if is_sum and not keepdim and len(dims) == 1 and (input, dims[0]) in builder.stacks:
        return _sum_of_parts(builder, builder.stacks[input, dims[0]], dims[0], function)
    view = input.coalesced()
    axes = set(flat(view.dims[dim] for dim in dims))
    if not axes <= set(view.axes):
        raise UnsupportedError("over the batch" if view.batch in axes else "over repeated values")
    if function in KEEP_SHAPE:
        return _along_axes(builder, view, reduction, axes)
    channels = view.stored[0]
    if is_sum and len(channels) > 1 and axes == {channels[0]} and channels[0].size.first <= _MOST_SLICES:
        step = _sum_of_slices(builder, view.step, channels[0].size.first, function)
        result = view.holding(step, (channels[1:], *view.stored[1:]))
    else:
        result = _reduced(builder, view, reduction, axes)
    return replace(result, dims=_remaining(view.dims, dims, keepdim))


def _remaining(layout: Layout, dims: list[int] | tuple[int, ...], keepdim: bool = True) -> Layout:
    return tuple(() if dim in dims else group for dim, group in enumerate(layout) if keepdim or dim not in dims)


def _separated(view: TracedView, axes: set[Axis], function: str) -> tuple[Layout, tuple[int, ...]]:
    """A grouping in which the axes share no dimension with others, and the places of their dimensions."""
    layout = split_by(view.stored, axes.__contains__)
    if view.is_flat and view.dims[1] == view.stored[0]:
        layout = split_by(view.dims[1:], axes.__contains__)
    layout = within_rank(layout, MAX_RANK, keep=[group for group in layout if axes & set(group)])
    if axes or function not in ("softmax", "var"):
        return layout, tuple(place for place, group in enumerate(layout) if axes & set(group))
    if () not in layout:  # Over a single value, these two still do something.
        layout += ((),)
    return layout, (layout.index(()),)


def _along_axes(builder: Builder, view: TracedView, reduction: TracedReduction, axes: set[Axis]) -> TracedView:
    layout, places = _separated(view, axes, reduction.function)
    if reduction.function == "cumsum" and axes:  # It needs its axes as one dimension, in the model's order.
        group = view.dims[reduction.dims[0]]
        layout = isolated(view.stored, group)
        places = (layout.index(group),)
    if not places:
        return view
    return view.holding(_add_step(builder, reduction.function, builder.arrange(view, layout), places, layout), layout)


def _reduced(builder: Builder, view: TracedView, reduction: TracedReduction, axes: set[Axis]) -> TracedView:
    layout, places = _separated(view, axes, reduction.function)
    source = builder.arrange(view, layout)
    stored = _remaining(layout, places)
    if not places:
        return view.holding(source, stored)
    step = _add_step(builder, reduction.function, source, places, stored)
    if reduction.correction:
        count = Reduce("count", (Name("1"),), "space" if places == tuple(range(1, len(layout))) else places)
        unbiased = apply("/", apply("*", _FIRST, count), apply("-", count, reduction.correction))
        step = builder.formula(unbiased, [step, source], stored)
    result = view.holding(step, stored)
    if len(layout) <= len(view.stored):
        return result
    as_before = tuple(tuple(axis for axis in group if axis not in axes) for group in view.stored)  # As after a pool.
    return result.holding(builder.arrange(result, as_before), as_before)


def _add_step(builder: Builder, function: str, source: TracedOp, axes: tuple[int, ...], out: Layout) -> TracedOp:
    match source.op:
        case Formula(result=Reduce("sum" | "mean" | "max" | "min" as inner, (Name("0"),), tuple(before))):
            if inner == function:  # `x.mean(3).mean(2)` is one mean.
                source, axes = source.inputs[0], tuple(sorted({*axes, *before}))
    left_in_space = [group for place, group in enumerate(out) if place and group and place not in axes]
    over_space = axes[0] > 0 and not left_in_space and function not in ("cumsum", "flip")
    key = _OVER_SPACE.get(function) if over_space else None
    if axes == (0,) and (function == "softmax" or len(out) > 1):
        key = _OVER_CHANNELS.get(function)
    if key and len(out) - 1 in OPS[key].ranks:
        return builder.add(OPS[key](), source)
    return builder.formula(Reduce(function, (_FIRST,), "space" if over_space else axes), [source], out)


def _sum_of_parts(builder: Builder, parts: list[TracedView], dim: int, function: str) -> TracedView:
    """`stack([a, b]).sum(0)` is `a + b`."""
    total = functools.reduce(lambda first, second: elementwise(builder, FUNCTIONS["add"], first, second), parts)
    if function == "mean":
        total = elementwise(builder, FUNCTIONS["div"], total, len(parts))
    return replace(total, dims=_remaining(total.dims, [dim], keepdim=False))


def _sum_of_slices(builder: Builder, source: TracedOp, parts: int, function: str) -> TracedOp:
    """A sum over a few groups of channels is an `add` of slices."""
    width = source.shape[0] // parts
    stops = [*range(width, source.shape[0], width), None]
    slices = [builder.add(Slice(start=part * width, stop=stop), source) for part, stop in enumerate(stops)]
    total = builder.add(Add(), *slices)
    return total if function == "sum" else builder.add(Scale(by=1 / parts), total)
