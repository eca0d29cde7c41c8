"""Pools, padding and resizing."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from archspec.inference.native.kernels.depthwise import Depthwise
from archspec.inference.native.kernels.resampling import Resampling, Taps
from archspec.inference.native.planning.fusion import StepBuilder, Unsupported
from archspec.inference.native.planning.lowering.table import Use, lower
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.views import Shape, View, constant, divide_up
from archspec.ops import pooling, reshaping
from archspec.ops.base import per_axis
from archspec.ops.windows import Window

MOST_TAPS = 64  # That a kernel writes out.


def _pool(use: Use, primitive: str, windows: Sequence[Window]) -> Term:
    if windows[-1].kernel > MOST_TAPS:
        raise Unsupported
    return term_of(use.builder.run(Depthwise(use.builder.target, use.shape, use.inputs[0], windows, primitive)))


@lower.register
def _max_pool(op: pooling.MaxPool, use: Use) -> Term:
    return _pool(use, "maximum", op.windows(use.shapes[0]))


@lower.register
def _avg_pool(op: pooling.AvgPool, use: Use) -> Term:
    return _pool(use, "add", op.windows(use.shapes[0])) * window_shares(op, use.shapes[0], use.shape)


def window_shares(op: pooling.AvgPool, input: Shape, shape: Shape) -> View | float:
    """For each position of a result of that `shape`, one over the number of values that its window averages."""
    counts = torch.ones((), dtype=torch.int64, device="cpu")
    for window, size, steps in zip(op.windows(input), input[1:], shape[1:], strict=False):
        starts = torch.arange(steps, device="cpu") * window.stride - window.before
        low, high = (-window.before, size + window.after) if op.count_include_pad else (0, size)
        counts = counts[..., None] * ((starts + window.kernel).clamp(max=high) - starts.clamp(min=low))
    if counts.min() == counts.max():
        return 1 / int(counts.max())
    return constant(counts.float().reciprocal()[None, ..., None])


@lower.register
def _adaptive_pool(op: pooling.AdaptivePool, use: Use) -> Term | View:
    sizes = list(zip(use.shapes[0][1:], use.shape[1:], strict=False))
    is_max = isinstance(op, pooling.AdaptiveMaxPool)
    if all(count in (1, size) for size, count in sizes):
        axes = [axis for axis, (_, count) in enumerate(sizes, start=1) if count == 1]
        return use.builder.reduce("maximum", use.x, axes) if is_max else use.builder.mean(use.x, axes)
    if all(size % count == 0 for size, count in sizes):
        windows = [Window(size // count, size // count, 1, 0, 0) for size, count in sizes]
        return (
            _pool(use, "maximum", windows)
            if is_max
            else _pool(use, "add", windows) * (1 / math.prod(window.kernel for window in windows))
        )
    if is_max:
        raise Unsupported
    return _area(use)


def _area(use: Use) -> View:
    """One axis at a time, since a window can be large."""
    view = use.inputs[0]
    for axis in reversed(range(1, len(use.shape) - 1)):
        axes = [_taps(lambda x: x, size, 1) for size in view.shape[1:-1]]
        size, count = view.shape[axis], use.shape[axis]
        pool = functools.partial(functional.adaptive_avg_pool1d, output_size=count)
        axes[axis - 1] = _taps(pool, size, divide_up(size, count) + 1)
        view = use.builder.run(Resampling(use.builder.target, view, axes))
    return view


def _taps(resample: Callable[[Tensor], Tensor], size: int, count: int) -> Taps:
    """Asks torch itself, by resampling combs: each result has at most one of any `count` neighbours in each comb."""
    if count > MOST_TAPS:
        raise Unsupported
    places = torch.arange(size, device="cpu")
    combs = (places % count == torch.arange(count, device="cpu")[:, None]).float()
    weights, moments = resample(torch.stack([combs, combs * places])).mT
    indexes = (moments / weights).round()
    heaviest = indexes.gather(1, weights.abs().argmax(1, keepdim=True))
    return Taps(indexes.where(weights != 0, heaviest).long().clamp(0, size - 1), weights)


@lower.register
def _upsample(op: reshaping.Upsample, use: Use) -> View:
    if op.mode == "area":
        return _area(use)
    scales = [None] * len(use.shape) if op.scale is None else per_axis(op.scale, use.shapes[0], "scale")

    def resample(count: int, scale: float | None, x: Tensor) -> Tensor:
        # As a map of one column, since there is no cubic mode for one axis.
        mode = op.mode if op.mode in ("nearest", "bicubic") else "bilinear"
        size, factors = ((count, 1), None) if scale is None else (None, (scale, 1.0))
        resized: Tensor = functional.interpolate(x[..., None], size, factors, mode, op.align_corners or None)
        return resized[..., 0]

    taps = {"nearest": 1, "bicubic": 4}.get(op.mode, 2)
    sizes = zip(use.shapes[0][1:], use.shape[1:], scales, strict=False)
    axes = [_taps(functools.partial(resample, count, scale), size, taps) for size, count, scale in sizes]
    return use.builder.run(Resampling(use.builder.target, use.inputs[0], axes))


def padded(builder: StepBuilder, source: View, margins: Sequence[Sequence[int]], mode: str) -> View:
    sizes = list(zip(source.shape[1:-1], margins, strict=True))
    if mode in ("constant", "zeros"):
        shape = (source.shape[0], *(size + sum(margin) for size, margin in sizes), source.shape[-1])
        return builder.run(Depthwise(builder.target, shape, source, [Window(1, 1, 1, *margin) for margin in margins]))
    axes = [_taps(functools.partial(functional.pad, pad=tuple(margin), mode=mode), size, 1) for size, margin in sizes]
    return builder.run(Resampling(builder.target, source, axes))


@lower.register
def _pad(op: reshaping.Pad, use: Use) -> View:
    return padded(use.builder, use.inputs[0], op.margins(use.shapes[0]), op.mode)
