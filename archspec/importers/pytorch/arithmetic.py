"""Sums, products, concatenations and means of tensors as our joins, scales and pools."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from archspec.importers.pytorch.activations import pointwise
from archspec.importers.pytorch.views import BATCH, Builder, Translation, View, coordinates, numbering
from archspec.importers.trace import TracedOp, UnsupportedError
from archspec.ops import OPS
from archspec.ops.joins import Add, Concat, Join, Multiply
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Slice

_MOST_CONSTANTS = 16  # More fixed values than an input has channels are weights in disguise, as in a frozen BatchNorm.


@dataclass(frozen=True)
class Learned:
    """A parameter, perhaps given further axes of size 1 so that it broadcasts."""

    parameter: Tensor
    shape: tuple[int, ...]


Operand = View | Learned | Tensor | float


def _as_seen_by(view: View, values: Tensor) -> Tensor:
    """Values that broadcast against a view, arranged as its step is, with size 1 along axes where they are constant."""
    if torch.broadcast_shapes(values.shape, view.shape) != view.shape:
        raise UnsupportedError("to broadcast a tensor to a larger shape")
    if view.order is None:
        arranged = values[(None,) * (len(view.shape) - values.dim())]
    elif view.order.numel() == BATCH * math.prod(view.step.shape):
        arranged = values.new_empty(view.order.numel())
        arranged[view.order] = values.expand(view.shape)
        arranged = arranged.view(BATCH, *view.step.shape)
    else:
        raise UnsupportedError("on a tensor whose values were repeated")
    for axis in range(arranged.dim()):
        if bool((arranged == arranged.narrow(axis, 0, 1)).all()):
            arranged = arranged.narrow(axis, 0, 1)
    return arranged


def _join(builder: Builder, op: Join, left: View, right: View) -> View:
    views = [builder.elementwise(left), builder.elementwise(right)]
    size = math.prod(torch.broadcast_shapes(left.shape, right.shape))
    whole = [view for view in views if math.prod(view.shape) == BATCH * math.prod(view.step.shape) == size]
    if not whole or all(view.order is None for view in views):
        return View(builder.add(op, *map(builder.materialize, views)))
    lead = min(whole, key=lambda view: view.order is not None)
    steps = [
        view.step if view is lead else builder.materialize(builder.view(view.step, _as_seen_by(lead, view.numbers)))
        for view in views
    ]
    return View(builder.add(op, *steps), lead.order, lead.calls)


def _scale(builder: Builder, view: View, field: str, operand: Learned | Tensor | float) -> View:
    neutral = 1.0 if field == "by" else 0.0
    view = builder.elementwise(view)
    if isinstance(operand, Learned):
        count = operand.parameter.numel()
        channels = _as_seen_by(view, torch.arange(count).view(operand.shape)).flatten(1).squeeze(0)
        own = _as_seen_by(view, view.numbers // math.prod(view.step.shape[1:]) % view.step.shape[0]).flatten()
        if count > 1 and (count != view.step.shape[0] or not torch.equal(channels, own)):
            raise UnsupportedError("with a weight that is not one value per channel")
        values = operand.parameter.detach().flatten()
        uniform = not values.is_meta and bool((values == values[0]).all())
        start = float(f"{float(values[0]):.6g}") if uniform else neutral
        op = Scale.model_validate({field: start, "learn": True, "shared": count < view.step.shape[0]})
        return pointwise(builder, op, view, **{"weight" if field == "by" else "bias": operand.parameter})
    value: Any = operand
    if isinstance(operand, Tensor):
        if operand.is_meta:
            raise UnsupportedError("with a tensor that it makes itself")
        fixed = _as_seen_by(view, operand.detach().cpu().double())
        if fixed.numel() != fixed.shape[1] or fixed.numel() > _MOST_CONSTANTS:
            raise UnsupportedError("with a table of fixed values")
        value = fixed.item() if fixed.numel() == 1 else tuple(fixed.flatten().tolist())
    return view if value == neutral else pointwise(builder, Scale.model_validate({field: value}), view)


def _combine(builder: Builder, op: Join, field: str, left: Operand, right: Operand) -> View:
    if isinstance(left, View) and isinstance(right, View):
        return _join(builder, op, left, right)
    view, other = (left, right) if isinstance(left, View) else (right, left)
    assert isinstance(view, View) and not isinstance(other, View)
    return _scale(builder, view, field, other)


def _times(builder: Builder, operand: Operand, factor: float) -> Operand:
    if factor == 1:
        return operand
    if isinstance(operand, Learned):
        raise UnsupportedError("with a weight that it scales or negates")
    return _scale(builder, operand, "by", factor) if isinstance(operand, View) else operand * factor


def _add(builder: Builder, input: Operand, other: Operand, alpha: float = 1) -> View:
    return _combine(builder, Add(), "shift", input, _times(builder, other, alpha))


def _subtract(builder: Builder, input: Operand, other: Operand, alpha: float = 1) -> View:
    return _add(builder, input, other, -alpha)


def _multiply(builder: Builder, input: Operand, other: Operand) -> View:
    return _combine(builder, Multiply(), "by", input, other)


def _divide(builder: Builder, input: View, other: Operand) -> View:
    if isinstance(other, View | Learned):
        raise UnsupportedError("to divide by a tensor")
    return _scale(builder, input, "by", 1 / (other.double() if isinstance(other, Tensor) else other))


def _power(builder: Builder, input: View, exponent: object = 2) -> View:
    if not isinstance(exponent, int | float) or exponent != 2:
        raise UnsupportedError("with an exponent other than 2")
    return _join(builder, Multiply(), input, input)


def _views(tensors: Sequence[object]) -> list[View]:
    views = [tensor for tensor in tensors if isinstance(tensor, View)]
    if len(views) < len(tensors):
        raise UnsupportedError("with a tensor that does not come from the input")
    return views


def _concat(builder: Builder, tensors: Sequence[object], dim: int = 0) -> View:
    views = _views(tensors)
    if len(views) == 1:
        return views[0]
    step = builder.add(Concat(), *(builder.channels_at(view, dim) for view in views))
    return builder.channels_back(step, views[0], dim)


def _stack(builder: Builder, tensors: Sequence[object], dim: int = 0) -> View:
    views = _views(tensors)
    step = builder.materialize(_concat(builder, views, 1))
    return builder.view(step, numbering(step.shape).unflatten(1, (len(views), -1)).movedim(1, dim))


def _reduce(builder: Builder, view: View, dim: int | Sequence[int] | None, keepdim: bool, how: str) -> View:
    """`how` is `avg`, `max` or `sum`."""
    if dim is None or isinstance(dim, View | Tensor):
        raise UnsupportedError("over the batch, or of two tensors")
    axes = sorted(axis % len(view.shape) for axis in ([dim] if isinstance(dim, int) else dim))
    shape = [1 if axis in axes else size for axis, size in enumerate(view.shape) if keepdim or axis not in axes]
    count = math.prod(view.shape[axis] for axis in axes)
    # Each row holds the numbers of the values that one result is made from.
    rows = view.numbers.movedim(axes, list(range(-len(axes), 0))).reshape(-1, count)
    source, whole = view.step, (BATCH, *view.step.shape)
    spans = [int(places.unique().numel()) for places in coordinates(rows[0], whole)]
    if spans[0] > 1 or rows.numel() != math.prod(whole):
        raise UnsupportedError("over the batch or over repeated values")
    if all(span in (1, size) for span, size in zip(spans, whole, strict=True)) and math.prod(spans) == count:
        step = _pool(builder, source, spans[1:], "max" if how == "max" else "avg")
        factor = count if how == "sum" else 1.0
    elif how != "max" and rows[0].tolist() == [part * math.prod(source.shape) // count for part in range(count)]:
        step = _sum_of_slices(builder, source, count)
        factor = 1 if how == "sum" else 1 / count
    else:
        raise UnsupportedError("over a part of an axis")
    # A row's first value lies where its result does.
    first = coordinates(rows[:, 0], whole)
    order = numbering(step.shape)[tuple(first)].view(shape)
    return _scale(builder, builder.view(step, order), "by", factor)


def _pool(builder: Builder, source: TracedOp, spans: Sequence[int], which: str) -> TracedOp:
    channels, *sizes = spans
    if channels == 1 and tuple(sizes) == source.shape[1:] and sizes:
        return builder.add(OPS[f"global_{which}_pool"](), source)
    if math.prod(sizes) > 1:
        kept = tuple(size // span for size, span in zip(source.shape[1:], sizes, strict=True))
        source = builder.add(OPS[f"adaptive_{which}_pool"].model_validate({"size": kept}), source)
    return builder.add(OPS["channel_max" if which == "max" else "channel_mean"](), source) if channels > 1 else source


def _sum_of_slices(builder: Builder, source: TracedOp, parts: int) -> TracedOp:
    width, left_over = divmod(source.shape[0], parts)
    if left_over:
        raise UnsupportedError("over a part of an axis")
    stops = [*range(width, source.shape[0], width), None]
    slices = [builder.add(Slice(start=part * width, stop=stop), source) for part, stop in enumerate(stops)]
    return builder.add(Add(), *slices)


def _reduction(how: str) -> Translation:
    def translate(builder: Builder, input: View, dim: Any = None, keepdim: bool = False, **numpy: Any) -> View:
        if numpy.keys() - {"axis", "keepdims"}:
            raise UnsupportedError(f"with {', '.join(numpy)}")
        return _reduce(builder, input, numpy.get("axis", dim), numpy.get("keepdims", keepdim), how)

    return translate


ARITHMETIC: dict[str, Translation] = {
    **dict.fromkeys(("add", "radd", "iadd"), _add),
    **dict.fromkeys(("sub", "subtract", "isub"), _subtract),
    **dict.fromkeys(("mul", "multiply", "rmul", "imul"), _multiply),
    **dict.fromkeys(("div", "divide", "true_divide", "truediv", "itruediv", "idiv"), _divide),
    **dict.fromkeys(("pow", "square"), _power),
    **dict.fromkeys(("cat", "concat", "concatenate"), _concat),
    **dict.fromkeys(("max", "amax"), _reduction("max")),
    "rsub": lambda builder, input, other: _subtract(builder, other, input),
    "neg": lambda builder, input: _multiply(builder, input, -1),
    "stack": _stack,
    "mean": _reduction("avg"),
    "sum": _reduction("sum"),
}
