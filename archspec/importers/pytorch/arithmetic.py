"""Translates functions of each value alone: to a join, scale or activation where one says it, and else to a formula."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from archspec.importers.pytorch.aten_graph import Value, find_all, replace_all
from archspec.importers.pytorch.builder import Builder, Tensors, Translation
from archspec.importers.pytorch.elementwise import FUNCTIONS
from archspec.importers.pytorch.parameters import collapsed, initial_value, table_of
from archspec.importers.pytorch.relative_bias import bias_view
from archspec.importers.pytorch.spread_weights import cropped_table
from archspec.importers.pytorch.views import (
    ONE,
    Axis,
    Layout,
    Size,
    TracedView,
    flat,
    group_of,
    nonempty,
    size_of,
    split_by,
    step_sizes,
    tensor_sizes,
    within_rank,
)
from archspec.importers.pytorch.weight_terms import WeightTerms, varying_axes
from archspec.importers.trace import ModelTensor, TracedOp, UnsupportedError
from archspec.ops import OPS
from archspec.ops.base import MAX_RANK, Op
from archspec.ops.formula.terms import Apply, Constant, Name, Term
from archspec.ops.joins import Add, Multiply
from archspec.ops.normalization import Scale

_MOST_CONSTANTS = 16  # A `scale` lists up to this many fixed values; more are a formula's fixed weight.
_FIRST = Name("0")


def elementwise(builder: Builder, function: Callable[..., Term], *arguments: Any) -> TracedView:
    """Applies a function of each value alone. It gets terms in place of the tensors among the arguments."""
    first = next(find_all(arguments, TracedView))
    arguments = replace_all(arguments, Value, lambda value: cropped_table(builder, value, first) or value)
    given = list(dict.fromkeys(find_all(arguments, TracedView)))
    values = list(dict.fromkeys(find_all(arguments, Value)))
    if len(given) == len(values) == 1 and (
        scaled := _as_listed_scale(builder, function, arguments, given[0], values[0])
    ):
        return scaled
    views, dims = _broadcast(builder, given, [*given, *values])
    weights = {each: varying_axes(each, dims) for each in values}
    layout = _common_layout(builder, views, [*(set(view.axes) for view in views), *weights.values()], dims)
    terms = WeightTerms([builder.arrange(view, _own_part(layout, view)) for view in views], builder.steps)

    def operand(each: TracedView | Value | Size) -> Term:
        if isinstance(each, Size):
            return terms.number(each)
        if isinstance(each, Value):
            return terms.laid_out(each, dims, layout, weights[each])
        return Name(str(given.index(each)))

    term = function(*replace_all(arguments, TracedView | Value | Size, operand))
    step = terms.operands[0] if term == _FIRST else _add_step(builder, term, terms.operands, layout, terms.tensors)
    return TracedView(step, views[0].batch, layout, dims)


def per_channel(builder: Builder, function: str, view: TracedView, dim: int, vector: object) -> TracedView:
    """Applies a vector along one dimension, where a layer's own weight or bias cannot stand for it."""
    if vector is None:
        return view
    return elementwise(builder, FUNCTIONS[function], view.transposed(dim, -1), vector).transposed(dim, -1)


def _broadcast(
    builder: Builder, views: list[TracedView], tensors: Sequence[TracedView | Value]
) -> tuple[list[TracedView], Layout]:
    """The views with the same rank and axes, and the dimensions of the result."""
    rank = max(len(each.shape) for each in tensors)
    padded = [replace(view, dims=((),) * (rank - len(view.dims)) + view.dims) for view in views]
    views = builder.aligned(padded, [range(rank)] * len(views))
    sizes = [(ONE,) * (rank - len(each.shape)) + tensor_sizes(each) for each in tensors]
    dims = []
    for dim in range(rank):
        largest = max((own[dim] for own in sizes), key=lambda size: size.first)
        dims.append(max((view.dims[dim] for view in views), key=len) or group_of(largest))
    return views, tuple(dims)


def _own_part(layout: Layout, view: TracedView) -> Layout:
    """With size 1 where the view is broadcast."""
    return tuple(group if set(group) <= set(view.axes) else () for group in layout)


def _common_layout(
    builder: Builder, views: Sequence[TracedView], operands: Sequence[set[Axis]], dims: Layout
) -> Layout:
    """A grouping in which each operand has all of a dimension or nothing of it."""
    # The earliest is mostly the trunk of a residual network, whose grouping should last.
    lead, *others = sorted(views, key=lambda view: (-len(view.axes), -_age(builder, view.step)))
    present = set[Axis]().union(*operands)
    if lead.batch in present:
        raise UnsupportedError("across the samples of a batch")
    layout = lead.stored
    if replace(lead, dims=dims).is_flat and set(dims[1]) == set(lead.axes) and not size_of(dims[1]).varies:
        layout = dims[1:]  # Flattening stays where the model has it.
    for other in others:
        layout = _filled_from(layout, other.stored)
    missing = present - set(flat(layout))
    layout += nonempty(tuple(axis for axis in group if axis in missing) for group in dims)
    layout = split_by(layout, lambda axis: [axis in operand for operand in operands])
    everywhere = set.intersection(*operands)
    return within_rank(layout, MAX_RANK, keep=[group for group in layout if not set(group) <= everywhere])


def _filled_from(layout: Layout, other: Layout) -> Layout:
    """With another operand's axes where `layout` has size 1: `c 1 w` and `c h 1` give `c h w`."""
    if len(other) != len(layout):
        return layout
    taken = set(flat(layout))
    return tuple(
        own if not group and taken.isdisjoint(own) else group for group, own in zip(layout, other, strict=True)
    )


def _age(builder: Builder, step: TracedOp) -> int:
    return next(age for age, other in enumerate(reversed(builder.steps)) if other is step)


def _add_step(builder: Builder, term: Term, steps: list[TracedOp], layout: Layout, tensors: Tensors) -> TracedOp:
    match term:
        case Apply("+" | "*" as sign, (Name(left), Name(right))) if not tensors:
            first, second = steps[int(left)], steps[int(right)]
            if sign == "*" or step_sizes(first) == step_sizes(second):
                return builder.add(Add() if sign == "+" else Multiply(), first, second)
        case Apply("+" | "*" as sign, (Name("0"), Name(name)) | (Name(name), Name("0"))):
            if scale := _learned_scale(sign, tensors[name], steps[0].shape[0]):
                return builder.add(scale, steps[0], tensors={"weight" if sign == "*" else "bias": tensors[name]})
    if op := _simple_op(term):
        return builder.add(op, steps[0])
    return builder.formula(term, steps, layout, tensors)


def _learned_scale(sign: str, tensor: ModelTensor, channels: int) -> Scale | None:
    """For a product or sum with a whole parameter that has one value, or one for each channel."""
    length = tensor.shape[0]
    is_whole_vector = length == math.prod(tensor.shape) == tensor.source.numel()
    if not tensor.trainable or not is_whole_vector or length not in (1, channels):
        return None
    field, neutral = ("by", 1) if sign == "*" else ("shift", 0)
    start = initial_value(tensor.source)
    return Scale.model_validate(
        {field: neutral if start is None else start, "learn": True, "shared": length < channels}
    )


def _simple_op(term: Term) -> Op | None:
    """The op for a term of the first input and numbers alone."""
    match term:
        case Apply("+" | "*" as sign, (Name("0"), Constant(value)) | (Constant(value), Name("0"))):
            return Scale(by=value) if sign == "*" else Scale(shift=value)
        case Apply("-" | "/" as sign, (Name("0"), Constant(value))) if value:
            return Scale(by=1 / value) if sign == "/" else Scale(shift=-value)
        case Apply("-", (Constant(value), Name("0"))):
            return Scale(by=-1, shift=value)
        case Apply("neg", (Name("0"),)):
            return Scale(by=-1)
        case Apply("maximum", (Name("0"), Constant(0))):
            return OPS["relu"]()
        case Apply("clamp", (Name("0"), Constant(0), Constant(6))):
            return OPS["relu6"]()
        case Apply(key, (Name("0"),)) if key in OPS:
            return OPS[key]()
    return None


def _listed_numbers(view: TracedView, value: Value) -> Tensor | None:
    """A table's values, if it has one for each of the few channels of the view's step."""
    if value.table is None or len(value.shape) > len(view.dims) or view.step.shape[0] > _MOST_CONSTANTS:
        return None
    numbers = collapsed(table_of(value).double())
    axes = flat(view.dims[dim] for dim in range(-numbers.dim(), 0) if numbers.shape[dim] > 1)
    return numbers if axes and axes == view.stored[0] and numbers.numel() == view.step.shape[0] else None


def _as_listed_scale(
    builder: Builder, function: Callable[..., Term], arguments: Sequence[Any], view: TracedView, table: Value
) -> TracedView | None:
    """A `scale` for a few fixed values, one for each channel, as when a model normalises its own input."""
    numbers = _listed_numbers(view, table)
    if numbers is None or any(isinstance(each, Size) for each in arguments):
        return None
    match function(*replace_all(arguments, TracedView | Value, lambda each: _FIRST if each is view else Name("table"))):
        case Apply("+" | "*" as sign, (Name(), Name())):
            field = "by" if sign == "*" else "shift"
        case Apply("-" | "/" as sign, (Name("0"), Name())):
            field, numbers = ("by", 1 / numbers) if sign == "/" else ("shift", -numbers)
        case _:
            return None
    return view.holding(builder.add(Scale.model_validate({field: tuple(numbers.flatten().tolist())}), view.step))


def _add(builder: Builder, input: Any, other: Any, alpha: float) -> TracedView:
    if isinstance(input, TracedView) and isinstance(other, Value):
        other = bias_view(builder, other, input) or other
    return elementwise(builder, FUNCTIONS["add"], input, other, alpha)


def _translation(function: Callable[..., Term]) -> Translation:
    return lambda builder, *arguments: elementwise(builder, function, *arguments)


ARITHMETIC: dict[str, Translation] = {name: _translation(function) for name, function in FUNCTIONS.items()}
ARITHMETIC["add"] = _add
