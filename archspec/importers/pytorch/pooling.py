"""Sliding windows, and PyTorch's pools and resizes as our ops. Each translation takes its function's arguments."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from archspec.importers.pytorch.arithmetic import reduce, spread
from archspec.importers.pytorch.aten_graph import RESIZED, Value
from archspec.importers.pytorch.builder import LIKE, Builder, Translation
from archspec.importers.pytorch.views import Size, View, without
from archspec.importers.trace import ModelTensor, TracedOp, UnsupportedError
from archspec.ops import OPS
from archspec.ops.base import Op
from archspec.ops.pooling import AvgPool, MaxPool
from archspec.ops.reshaping import Pad, Upsample
from archspec.ops.weighted import Conv
from archspec.ops.windows import Sliding

Sizes = int | Sequence[int]


def short(value: object) -> Any:
    """One number where every axis has the same."""
    if isinstance(value, str) or not isinstance(value, Sequence):
        return value
    return value[0] if len(set(value)) == 1 else tuple(value)


def _each(value: Any, rank: int) -> tuple[Any, ...]:
    value = short(value)
    return value if isinstance(value, tuple) else (value,) * rank


def _varies(*values: object) -> bool:
    return any(isinstance(each, Size) for value in values for each in _each(value, 1))


def on_maps(builder: Builder, op: Op, input: View, **tensors: ModelTensor) -> View:
    """Adds an op that takes the model's tensor as it is."""
    return View.of(builder.add(op, builder.exactly(input), tensors=tensors))


def slide(
    builder: Builder,
    kind: type[Sliding],
    fields: Any,
    window: dict[str, Any],
    input: View,
    fill: float,
    **tensors: ModelTensor,
) -> View:
    """Adds a window op. What the model has folded into the batch becomes a first axis, along which nothing slides."""
    if _varies(*window.values()):
        raise UnsupportedError("with a window that it works out from the input's size")
    folded = without(input.dims[:1], [input.batch])
    if folded:
        window = {
            name: own if isinstance(own, str) else (int(name != "padding"), *_each(own, len(input.dims) - 2))
            for name, own in window.items()
        }
    op = kind.model_validate(fields | {name: short(value) for name, value in window.items()})
    source = builder.arrange(input, (input.dims[1], *folded, *input.dims[2:]), for_layer=True)
    op, source = _taking_in_pad(op, source, source.calls == builder.calls, fill)
    view = View.of(builder.add(op, source, tensors=tensors))
    channels, spatial = view.stored[0], view.stored[1 + len(folded) :]
    return replace(
        view, batch=input.batch, stored=(channels, *folded, *spatial), dims=(input.dims[0], channels, *spatial)
    )


def _taking_in_pad(op: Sliding, source: TracedOp, own_pad: bool, fill: float) -> tuple[Sliding, TracedOp]:
    """The op in place of a pad before it, where its own fields can say the same.

    A pad in the op's own module was worked out from the size, as TensorFlow does.
    """
    fields, pad = op.model_dump(), source.op
    if fields["stride"] == 1 and "ceil_mode" in fields:
        fields["ceil_mode"] = False
    if not isinstance(pad, Pad) or fields["padding"] != 0 or fields.get("ceil_mode") or source.fill != fill:
        return op, source
    before = source.inputs[0]
    margins = pad.margins(before.shape)
    if pad.mode != "constant":
        if own_pad and isinstance(op, Conv) and not source.refusal and all(low == high >= 0 for low, high in margins):
            fields |= {"padding": short([low for low, _ in margins]), "padding_mode": pad.mode}
            return Conv(**fields), before
    elif own_pad or fill:
        same = type(op)(**fields | {"padding": "same_tf" if own_pad else "same"})
        if tuple((window.before, window.after) for window in same.windows(before.shape)) == margins:
            return same, before
    return op, source


def is_blur(weight: Tensor) -> bool:
    if weight.is_meta or weight.dim() != 4 or weight.shape[1] != 1:
        return False
    size = weight.shape[-1]
    row = torch.tensor([math.comb(size - 1, tap) / 2 ** (size - 1) for tap in range(size)], device="cpu")
    return size > 1 and weight.shape[-2] == size and bool((weight.cpu() == torch.outer(row, row)).all())


def blur(builder: Builder, input: View, size: int, stride: Any, padding: Any) -> View:
    """A binomial filter, as in anti-aliased networks, is a row of 2x2 means."""
    step = builder.exactly(input)
    if padding:
        amount = padding if isinstance(padding, int) else tuple((side, side) for side in padding)
        step = builder.add(Pad(amount=amount), step)
    for remaining in reversed(range(size - 1)):
        step = builder.add(AvgPool(kernel=2, stride=1 if remaining else stride), step)
    return View.of(step)


def _pool(builder: Builder, which: str, fields: dict[str, Any], window: dict[str, Any], input: View) -> View:
    kernel = tuple(map(Size.of, _each(window["kernel"], len(input.dims) - 2)))
    if _varies(window["kernel"]) and kernel == input.sizes[2:] and not short(window["padding"]):
        return on_maps(builder, OPS[f"global_{which}_pool"](), input)
    kind, fill = (MaxPool, -math.inf) if which == "max" else (AvgPool, 0.0)
    return slide(builder, kind, fields, window, input, fill)


def _max_pool(
    builder: Builder,
    input: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> View:
    if return_indices:
        raise UnsupportedError("with return_indices")
    window = {"kernel": kernel_size, "stride": stride or kernel_size, "padding": padding, "dilation": dilation}
    return _pool(builder, "max", {"ceil_mode": bool(ceil_mode)}, window, input)


def _avg_pool(
    builder: Builder,
    input: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> View:
    if divisor_override:
        raise UnsupportedError("with divisor_override")
    fields = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad) or not short(padding)}
    return _pool(
        builder, "avg", fields, {"kernel": kernel_size, "stride": stride or kernel_size, "padding": padding}, input
    )


def _adaptive_pool(which: str) -> Translation:
    def translate(builder: Builder, input: View, output_size: object, return_indices: bool = False) -> View:
        if return_indices:
            raise UnsupportedError("with return_indices")
        sizes, before = builder.outputs[0][2:], input.sizes[2:]
        pooled = [dim for dim, (size, own) in enumerate(zip(sizes, before, strict=True), start=2) if size != own]
        if set(sizes) == {Size.of(1)} and input.dims[0] == (input.batch,):
            view = builder.along(input, 1)
            result = View.of(builder.add(OPS[f"global_{which}_pool"](), view.step)) if view.stored[1:] else view
            return replace(result, dims=(*result.dims[:2], *[()] * len(sizes)))
        if all(builder.outputs[0][dim] == Size.of(1) for dim in pooled) and (
            None in _each(output_size, 1) or _varies(output_size) or 1 in _each(output_size, 1)
        ):
            return reduce(builder, "mean" if which == "avg" else "amax", input, pooled, True)
        if not any(size.varies for size in sizes):
            op = OPS[f"adaptive_{which}_pool"].model_validate({"size": short([size.first for size in sizes])})
            return on_maps(builder, op, input)
        if which == "max":
            raise UnsupportedError("to a size that it works out from the input's")
        return _interpolate(builder, input, sizes, mode="area")

    return translate


def _interpolate(
    builder: Builder,
    input: View,
    size: object = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Any = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> View:
    if mode == "nearest-exact" and size is None and all(each in range(1, 65) for each in _each(scale_factor, 1)):
        mode = "nearest"  # The two differ only where the factor is not whole.
    if antialias or mode == "nearest-exact":
        raise UnsupportedError("with antialias" if antialias else "with the mode nearest-exact")
    fields, sizes = {"mode": mode, "align_corners": bool(align_corners)}, builder.outputs[0][1:]
    if size is None and not recompute_scale_factor and not _varies(scale_factor):
        return on_maps(builder, Upsample(scale=short(scale_factor), **fields), input)
    if builder.two_sizes and not any(each.varies for each in sizes):
        return on_maps(builder, Upsample(size=short([each.first for each in sizes[1:]]), **fields), input)
    return View.of(builder.add(Upsample(like=LIKE, **fields), builder.exactly(input), sizes=sizes))


def _resized_weight(builder: Builder, input: Value, *args: Any, **kwargs: Any) -> View:
    """A table of positions that is fitted to the input. The model's tensor has one sample, which is broadcast."""
    view = spread(builder, input, list(map(Size.of, input.shape)), 1)
    view = _interpolate(builder, replace(view, dims=((view.batch,), *view.dims[1:])), *args, **kwargs)
    return replace(view, dims=((), *view.dims[1:]))


_BY_RANK: dict[str, Translation] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": _adaptive_pool("avg"),
    "adaptive_max_pool": _adaptive_pool("max"),
}
RESAMPLINGS: dict[str, Translation] = {
    **{f"{name}{rank}d": translation for name, translation in _BY_RANK.items() for rank in (1, 2, 3)},
    "avg_pool module": lambda builder, input, op, module: on_maps(builder, op, input),
    "interpolate": _interpolate,
    RESIZED: _resized_weight,
}
