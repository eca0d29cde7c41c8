"""Arithmetic and reductions on views: a join, scale or pool where one says it, and otherwise a formula."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from archspec.importers.pytorch.aten_graph import BATCH, SPREAD, Value, replaced
from archspec.importers.pytorch.builder import Builder, Translation
from archspec.importers.pytorch.elementwise import FUNCTIONS, REDUCTIONS, apply, reduction
from archspec.importers.pytorch.parameters import WeightTerms, collapsed, fixed_term, uniform_value, varying_axes
from archspec.importers.pytorch.relative_bias import bias_view
from archspec.importers.pytorch.views import (
    Axis,
    Layout,
    Size,
    View,
    flat,
    group_of,
    size_of,
    sizes_of,
    split_by,
    within_rank,
    without,
)
from archspec.importers.trace import ModelTensor, TracedOp, UnsupportedError
from archspec.ops import OPS
from archspec.ops.activations import LogSoftmax
from archspec.ops.base import MAX_RANK, Op
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import Apply, Constant, Cut, Index, Name, Reduce, Term
from archspec.ops.joins import Add, Multiply
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Slice

_MOST_CONSTANTS = 16  # More fixed values than an input has channels are weights in disguise, as in a frozen BatchNorm.
_MOST_SLICES = 4
_FIRST = Name("0")


def elementwise(builder: Builder, function: Callable[..., Term], *args: Any, **kwargs: Any) -> View:
    """Applies a function of each value alone. It gets terms in place of the tensors among the arguments."""
    found: list[Any] = []
    replaced((args, kwargs), View | Value | Tensor, found.append)
    tensors = list({id(each): each for each in found}.values())
    rank = max(len(each.shape) for each in tensors)
    given = [each for each in tensors if isinstance(each, View)]
    views = [replace(view, dims=((),) * (rank - len(view.dims)) + view.dims) for view in given]
    if tables := [each for each in tensors if isinstance(each, Tensor) and uniform_value(each) is None]:
        return _with_constants(builder, function, (args, kwargs), views[0], tables[0] if len(tensors) == 2 else None)
    views = builder.aligned(views, [range(rank)] * len(views))
    sizes = [max((1, *each.shape)[max(dim, -1 - len(each.shape))] for each in tensors) for dim in range(-rank, 0)]
    dims = tuple(
        max((view.dims[dim] for view in views), key=len) or group_of(Size.of(sizes[dim])) for dim in range(rank)
    )
    weights = {each: varying_axes(each, dims) for each in tensors if isinstance(each, Value)}
    layout = _common_layout(builder, views, [*(set(view.axes) for view in views), *weights.values()], dims)
    steps = [
        builder.arrange(view, tuple(own if set(own) <= set(view.axes) else () for own in layout)) for view in views
    ]
    terms = WeightTerms()

    def operand(each: View | Value | Tensor | Size) -> Term:
        if isinstance(each, Size):
            return _count(each, steps)
        if isinstance(each, Value):
            return terms.laid_out(each, dims, layout, weights[each])
        return Name(str(given.index(each))) if isinstance(each, View) else fixed_term(each)

    args, kwargs = replaced((args, kwargs), View | Value | Tensor | Size, operand)
    term = function(*args, **kwargs)
    step = steps[0] if term == _FIRST else _step(builder, term, steps, layout, terms.tensors)
    return View(step, views[0].batch, layout, dims)


def _common_layout(builder: Builder, views: Sequence[View], operands: Sequence[set[Axis]], dims: Layout) -> Layout:
    """A grouping in which each operand has all of a dimension or nothing of it."""
    # The earliest is mostly the trunk of a residual network, whose grouping should last.
    lead, *others = sorted(views, key=lambda view: (-len(view.axes), _place(builder, view.step)))
    layout = lead.stored
    if dims[:-1] == ((lead.batch,),) and set(dims[1]) == set(lead.axes) and not size_of(dims[1]).varies:
        layout = dims[1:]  # Flattening stays where the model has it.
    for other in (other for other in others if len(other.stored) == len(layout)):
        fresh = [own if set(own).isdisjoint(flat(layout)) else () for own in other.stored]
        layout = tuple(group or own for group, own in zip(layout, fresh, strict=True))
    missing = set().union(*operands) - set(flat(layout))
    layout += tuple(filter(None, (tuple(axis for axis in group if axis in missing) for group in dims)))
    if any(lead.batch in operand for operand in operands):
        raise UnsupportedError("across the samples of a batch")
    layout = split_by(layout, lambda axis: [axis in operand for operand in operands])
    return within_rank(layout, MAX_RANK, [group for group in layout if not all(set(group) <= own for own in operands)])


def _place(builder: Builder, step: TracedOp) -> int:
    return next(-place for place, other in enumerate(reversed(builder.steps)) if other is step)


def _step(builder: Builder, term: Term, steps: list[TracedOp], layout: Layout, own: dict[str, ModelTensor]) -> TracedOp:
    op: Op | None = None
    match term:
        case Apply("+" | "*" as sign, (Name(left), Name(right))) if not own:
            inputs = steps[int(left)], steps[int(right)]
            if sign == "*" or (inputs[0].shape, inputs[0].second_shape) == (inputs[1].shape, inputs[1].second_shape):
                return builder.add(Add() if sign == "+" else Multiply(), *inputs)
        case Apply("+" | "*" as sign, (Name("0"), Name(name)) | (Name(name), Name("0"))):
            channels, shape = steps[0].shape[0], own[name].shape
            if shape[0] == math.prod(shape) == own[name].source.numel() and shape[0] in (1, channels):
                start = start_value(own[name].source)
                fields = {"by" if sign == "*" else "shift": int(sign == "*") if start is None else start}
                op = Scale.model_validate(fields | {"learn": True, "shared": shape[0] < channels})
                return builder.add(op, steps[0], tensors={"weight" if sign == "*" else "bias": own[name]})
        case Apply("+" | "*" as sign, (Name("0"), Constant(value)) | (Constant(value), Name("0"))):
            op = Scale(by=value) if sign == "*" else Scale(shift=value)
        case Apply("-" | "/" as sign, (Name("0"), Constant(value))) if value:
            op = Scale(by=1 / value) if sign == "/" else Scale(shift=-value)
        case Apply("-", (Constant(value), Name("0"))):
            op = Scale(by=-1, shift=value)
        case Apply("neg", (Name("0"),)):
            op = Scale(by=-1)
        case Apply("maximum", (Name("0"), Constant(0))) | Apply("clamp", (Name("0"), Constant(0), Constant(6))):
            op = OPS["relu" if term.function == "maximum" else "relu6"]()
        case Apply(key, (Name("0"),)) if key in OPS:
            op = OPS[key]()
    return builder.formula(term, steps, layout, own) if op is None else builder.add(op, steps[0])


def start_value(parameter: Tensor) -> float | None:
    """How a weight starts, if it still has one value throughout, and its source has not marked it as trained."""
    value = None if getattr(parameter, "is_trained", False) else uniform_value(parameter)
    return None if value is None or not math.isfinite(value) else float(f"{value:.6g}")


def _with_constants(builder: Builder, function: Callable[..., Term], arguments: Any, view: View, table: Any) -> View:
    """A few fixed values, one for each channel, as when a model normalises its own input."""
    values = None if table is None or table.is_meta else collapsed(table.detach().cpu().double())
    dims = [] if values is None else [dim for dim in range(-values.dim(), 0) if values.shape[dim] > 1]
    if values is None or values.numel() > _MOST_CONSTANTS or any(view.shape[dim] != values.shape[dim] for dim in dims):
        raise UnsupportedError("with a table of fixed values")
    args, kwargs = replaced(arguments, View | Tensor, lambda each: Name("table") if each is table else _FIRST)
    match function(*args, **kwargs):
        case Apply("+" | "*" as sign, (Name(), Name())):
            field = "by" if sign == "*" else "shift"
        case Apply("-" | "/" as sign, (Name("0"), Name())):
            field, values = ("by", 1 / values) if sign == "/" else ("shift", -values)
        case _:
            raise UnsupportedError("with a table of fixed values")
    together = (
        *(group for dim, group in enumerate(view.dims, -len(view.dims)) if dim not in dims),
        flat(view.dims[dim] for dim in dims),
    )
    view = replace(builder.along(replace(view, dims=together), -1), dims=view.dims)
    return view.holding(builder.add(Scale.model_validate({field: tuple(values.flatten().tolist())}), view.step))


def _count(number: Size, inputs: list[TracedOp]) -> Term:
    """A number that follows the input's size, in terms of a tensor's positions. That tensor joins `inputs`."""
    for step, axes, count in _counts(inputs[0]):
        term: Term = Reduce("count", (Name(str(inputs.index(step) if step in inputs else len(inputs))),), axes)
        found = apply("-", term, (count - number).first) if not (count - number).varies else None
        for power in (1, -1, 0.5, -0.5):
            factor = number.first / count.first**power
            if math.isclose(factor, number.second / count.second**power, rel_tol=1e-12):
                found = apply("*", float(f"{factor:.14g}"), apply("**", term, power))
        if found is not None:
            inputs += [step] * (step not in inputs)
            return found
    raise UnsupportedError("with a number that it works out from the input's size")


def _counts(step: TracedOp, depth: int = 6) -> Iterator[tuple[TracedOp, Any, Size]]:
    sizes = sizes_of(step.shape, step.second_shape)
    yield step, "space", size_of(map(Axis, sizes[1:]))
    yield from ((step, (axis,), size) for axis, size in enumerate(sizes))
    for source in step.inputs[:2] if depth else ():
        yield from _counts(source, depth - 1)


def reduce(builder: Builder, name: str, input: View, *args: Any, **kwargs: Any) -> View:
    if any(isinstance(each, View | Value | Tensor) for each in args):
        return elementwise(builder, FUNCTIONS[f"{name}imum"], input, *args)
    dims, keep, correction = reduction(name, len(input.dims), *args, **kwargs)
    view, function = input.coalesced(), REDUCTIONS[name]
    if function in ("sum", "mean") and not keep and (parts := builder.stacks.get((input, *dims))):
        total = functools.reduce(lambda *pair: elementwise(builder, FUNCTIONS["add"], *pair), parts)
        total = elementwise(builder, FUNCTIONS["div"], total, len(parts)) if function == "mean" else total
        return replace(total, dims=total.dims[: dims[0]] + total.dims[dims[0] + 1 :])
    axes = set(flat(view.dims[dim] for dim in dims))
    if not axes <= set(view.axes):
        raise UnsupportedError("over the batch" if view.batch in axes else "over repeated values")
    left = tuple(() if dim in dims else group for dim, group in enumerate(view.dims) if keep or dim not in dims)
    channels = view.stored[0]
    if function in ("sum", "mean") and channels[1:] and axes == {channels[0]} and size_of(axes).first <= _MOST_SLICES:
        step = _sum_of_slices(builder, view.step, size_of(axes).first, function)
        return View(step, view.batch, (channels[1:], *view.stored[1:]), left)
    layout = view.dims[1:] if view.dims == ((view.batch,), view.stored[0]) else view.stored
    layout = split_by(layout, axes.__contains__)
    layout = within_rank(layout, MAX_RANK, [group for group in layout if axes & set(group)])
    if not axes and function in ("softmax", "var") and () not in layout:
        layout += ((),)  # Over a single value, these two still do something.
    source = builder.arrange(view, layout)
    places = tuple(place for place, group in enumerate(layout) if axes & set(group))
    places = places or (layout.index(()),) * (function in ("softmax", "var")) if () in layout else places
    if function == "softmax":
        return view.holding(_reduction_step(builder, function, source, places, layout), layout)
    stored = tuple(() if place in places else group for place, group in enumerate(layout))
    if not places:
        return View(source, view.batch, stored, left)
    step = _reduction_step(builder, function, source, places, stored)
    if correction:
        count = Reduce("count", (Name("1"),), "space" if places == tuple(range(1, len(layout))) else places)
        unbiased = apply("/", apply("*", _FIRST, count), apply("-", count, correction))
        step = builder.formula(unbiased, [step, source], stored)
    result = View(step, view.batch, stored, left)
    if len(layout) <= len(view.stored):
        return result
    back = tuple(tuple(axis for axis in group if axis not in axes) for group in view.stored)  # As after a pool.
    return result.holding(builder.arrange(result, back), back)


def _reduction_step(builder: Builder, function: str, source: TracedOp, axes: tuple[int, ...], out: Layout) -> TracedOp:
    match source.op:
        case Formula(result=Reduce(inner, (Name("0"),), tuple(before))) if inner == function not in ("var", "softmax"):
            source, axes = source.inputs[0], tuple(sorted({*axes, *before}))
    spatial = axes[0] > 0 and (function == "softmax" or not flat(out[1:]))
    spatial = spatial and all(place in axes or not group for place, group in enumerate(out) if place)
    key = {"mean": "global_avg_pool", "max": "global_max_pool"}.get(function) if spatial else None
    if axes == (0,) and (function == "softmax" or len(out) > 1):
        key = {"mean": "channel_mean", "max": "channel_max", "softmax": "softmax"}.get(function)
    if key and len(out) - 1 in OPS[key].ranks:
        return builder.add(OPS[key](), source)
    return builder.formula(Reduce(function, (_FIRST,), "space" if spatial else axes), [source], out)


def _sum_of_slices(builder: Builder, source: TracedOp, parts: int, function: str) -> TracedOp:
    width = source.shape[0] // parts
    stops = [*range(width, source.shape[0], width), None]
    slices = [builder.add(Slice(start=part * width, stop=stop), source) for part, stop in enumerate(stops)]
    total = builder.add(Add(), *slices)
    return total if function == "sum" else builder.add(Scale(by=1 / parts), total)


def _log_softmax(builder: Builder, input: View, *args: Any, **kwargs: Any) -> View:
    view = builder.along(input, reduction("softmax", len(input.dims), *args, **kwargs).dims[0])
    return view.holding(builder.add(LogSoftmax(), view.step))


def spread(builder: Builder, weight: Value, sizes: Sequence[Size], channels: int) -> View:
    """A weight as a tensor of each sample. A formula needs an operand, so it adds nothing of the latest one."""
    source, dims = builder.steps[-1], tuple(map(group_of, sizes))
    axes = varying_axes(weight, dims)
    own = tuple(group for group in (dims[channels], *without(dims, dims[channels])) if axes & set(group)) or ((),)
    terms, layout = WeightTerms(), own + ((),) * (len(source.shape) - len(own))
    nothing = apply("*", 0, Index((_FIRST,), (Cut(0, 1),) * len(source.shape)))
    term = apply("+", terms.laid_out(weight, dims, own, axes), nothing)
    batch = Axis(Size.of(BATCH))
    batch = next((axis for axis in flat(dims) if axis.size == batch.size and axis not in axes), batch)
    return View(builder.formula(term, [source], layout, terms.tensors), batch, layout, dims)


def _expanded_weight(builder: Builder, input: Value, *_: object, **__: object) -> View:
    """Copies for each sample are tokens, with their channels last; tiles are maps."""
    sizes = builder.outputs[0]
    own = [dim for dim in range(-len(input.shape), 0) if input.shape[dim] > 1] or [-1]
    return spread(builder, input, sizes, own[-1 if Size.of(BATCH) in sizes else 0])


def _add(builder: Builder, input: Any, other: Any, alpha: float = 1) -> View:
    if isinstance(input, View) and isinstance(other, Value):
        other = bias_view(builder, other, input) or other
    return elementwise(builder, FUNCTIONS["add"], input, other, alpha)


def _of_values(function: Callable[..., Term]) -> Translation:
    return lambda builder, *args, **kwargs: elementwise(builder, function, *args, **kwargs)


def _over_axes(name: str) -> Translation:
    return lambda builder, *args, **kwargs: reduce(builder, name, *args, **kwargs)


ARITHMETIC: dict[str, Translation] = {
    **{name: _of_values(function) for name, function in FUNCTIONS.items()},
    **{name: _over_axes(name) for name in REDUCTIONS},
    **dict.fromkeys(("add", "iadd"), _add),
    "log_softmax": _log_softmax,
    SPREAD: _expanded_weight,
}
