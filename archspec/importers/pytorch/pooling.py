"""Translates pools and resizes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import LIKE, Builder, Translation
from archspec.importers.pytorch.elementwise import TracedReduction
from archspec.importers.pytorch.matmul import times_table
from archspec.importers.pytorch.reductions import reduce
from archspec.importers.pytorch.spread_weights import RESIZED, spread
from archspec.importers.pytorch.views import ONE, Size, TracedView
from archspec.importers.pytorch.windows import Window, follows_size, on_maps, per_axis, short, slide
from archspec.importers.trace import UnsupportedError
from archspec.ops import OPS
from archspec.ops.pooling import AvgPool, MaxPool
from archspec.ops.reshaping import Upsample

Sizes = Sequence[int]


def _covers_any_map(window: Window, input: TracedView) -> bool:
    """As in `avg_pool2d(x, x.shape[2:])`."""
    kernel = tuple(map(Size.of, per_axis(window["kernel"], len(input.dims) - 2)))
    return follows_size(window["kernel"]) and kernel == input.sizes[2:] and not short(window["padding"])


def _max_pool(
    builder: Builder, input: TracedView, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> TracedView:
    window = {"kernel": kernel, "stride": stride or kernel, "padding": padding, "dilation": dilation}
    if _covers_any_map(window, input):
        return on_maps(builder, OPS["global_max_pool"](), input)
    return slide(builder, MaxPool, {"ceil_mode": ceil_mode}, window, input, fill=-math.inf)


def _avg_pool(
    builder: Builder,
    input: TracedView,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> TracedView:
    if divisor:
        raise UnsupportedError("with divisor_override")
    window = {"kernel": kernel, "stride": stride or kernel, "padding": padding}
    if _covers_any_map(window, input):
        return on_maps(builder, OPS["global_avg_pool"](), input)
    fields = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad or not short(padding)}
    return slide(builder, AvgPool, fields, window, input, fill=0.0)


def _adaptive_pool(which: str, builder: Builder, input: TracedView, output_size: Sizes) -> TracedView:
    sizes = builder.outputs[0][2:]
    if set(sizes) == {ONE} and input.is_batch_first:
        view = builder.along(input, 1)
        if len(view.stored) > 1:
            view = TracedView.of(builder.add(OPS[f"global_{which}_pool"](), view.step))
        return replace(view, dims=(*view.dims[:2], *[()] * len(sizes)))
    pooled = {dim: size for dim, size in enumerate(sizes, start=2) if size != input.sizes[dim]}
    if set(pooled.values()) <= {ONE} and (follows_size(output_size) or ONE in sizes):
        return reduce(builder, input, TracedReduction("mean" if which == "avg" else "max", list(pooled), keepdim=True))
    if not follows_size(output_size):
        return on_maps(builder, OPS[f"adaptive_{which}_pool"].model_validate({"size": short(output_size)}), input)
    if which == "max":
        raise UnsupportedError("to a size that it works out from the input's")
    return _interpolate(builder, input, sizes, mode="area")


def _interpolate(
    builder: Builder,
    input: TracedView,
    size: object = None,
    scale: float | Sequence[float] | None = None,
    mode: Any = "nearest",
    align_corners: bool | None = None,
    recompute_scale: bool | None = None,
    antialias: bool = False,
) -> TracedView:
    sizes = builder.outputs[0][1:]
    if mode == "nearest-exact" and size is None and all(each in range(1, 65) for each in per_axis(scale, 1)):
        mode = "nearest"  # The two differ only where the factor is not whole.
    if antialias or mode == "nearest-exact":
        return _resized_by_tables(builder, input, None if recompute_scale else scale, mode, align_corners, antialias)
    fields = {"mode": mode, "align_corners": bool(align_corners)}
    if size is None and not recompute_scale and not follows_size(scale):
        return on_maps(builder, Upsample(scale=short(scale), **fields), input)
    if builder.two_sizes and not any(each.varies for each in sizes):
        return on_maps(builder, Upsample(size=short([each.first for each in sizes[1:]]), **fields), input)
    return TracedView.of(builder.add(Upsample(like=LIKE, **fields), builder.exactly(input), sizes=sizes))


def _resized_by_tables(
    builder: Builder, input: TracedView, scale: Any, mode: str, align_corners: bool | None, antialias: bool
) -> TracedView:
    """`upsample` lacks these modes. Along each axis a resize is a matrix, which is what it makes of the identity."""
    if any(size.varies for size in (*input.sizes, *builder.outputs[0])):
        raise UnsupportedError("with antialias" if antialias else "with the mode nearest-exact")
    for dim in range(2, len(input.dims)):
        before, after = input.shape[dim], builder.outputs[0][dim].first
        identity = torch.eye(before, dtype=torch.float64, device="cpu")[None, None]
        size, factors = ((after, before), None) if scale is None else (None, (per_axis(scale, dim)[dim - 2], 1))
        matrix = functional.interpolate(identity, size, factors, mode, align_corners, antialias=antialias)
        input = times_table(builder, input, dim, matrix[0, 0])
    return input


def _resized_weight(builder: Builder, input: Value, *options: Any) -> TracedView:
    """A table of positions that is fitted to the input. The model's tensor has one sample, which is broadcast."""
    view = spread(builder, input, list(map(Size.of, input.shape)), channels=1)
    view = _interpolate(builder, replace(view, dims=((view.batch,), *view.dims[1:])), *options)
    return replace(view, dims=((), *view.dims[1:]))


_BY_RANK: dict[str, Translation] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": partial(_adaptive_pool, "avg"),
    "adaptive_max_pool": partial(_adaptive_pool, "max"),
}
POOLS: dict[str, Translation] = {
    **{f"{name}{rank}d": translation for name, translation in _BY_RANK.items() for rank in (1, 2, 3)},
    "interpolate": _interpolate,
    RESIZED: _resized_weight,
}
