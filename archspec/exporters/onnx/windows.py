"""Convolutions and pools. ONNX lists the padding before every axis, and then that after every axis."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from archspec.exporters.onnx.writer import Writer
from archspec.ops.base import per_axis
from archspec.ops.pooling import AvgPool, MaxPool, Pool, StochasticPool
from archspec.ops.weighted import Conv, ConvTranspose
from archspec.ops.windows import Window


def conv(w: Writer, op: Conv, x: str) -> str:
    weight = w.values("weight")
    if op.standardize:
        weight = torch.layer_norm(weight, weight.shape[1:], eps=op.weight_eps)
    if op.connections:  # The kernels of the maps that are not connected are zeros.
        kernels, weight = weight, torch.zeros(op.out, w.shapes[0][0], *weight.shape[1:])
        targets = [target for target, row in enumerate(op.connections) for _ in row]
        weight[targets, [source for row in op.connections for source in row]] = kernels
    windows = op.windows(w.shapes[0])
    if op.padding_mode == "zeros":
        x, padding = _padded(w, x, op.padding, windows)
    else:
        x, padding = _pad_first(w, x, op.padding, windows, 0.0, op.padding_mode), {}
    return w(
        "Conv", x, w.weight("weight", weight), w.optional("bias"), group=op.groups, **_geometry(windows), **padding
    )


def conv_transpose(w: Writer, op: ConvTranspose, x: str) -> str:
    windows, extras = op.windows(w.shapes[0]), per_axis(op.output_padding, w.shapes[0], "output_padding")
    options = {"group": op.groups, **_geometry(windows)}
    if all(extra < window.stride for extra, window in zip(extras, windows, strict=True)):
        options |= {"pads": _pads(windows), "output_padding": extras}
        return w("ConvTranspose", x, w.weight("weight"), w.optional("bias"), **options)
    # ONNX Runtime refuses an `output_padding` that only the dilation allows.
    margins = [-window.before for window in windows] + [
        extra - one.after for extra, one in zip(extras, windows, strict=True)
    ]
    x = pad_spatial(w, w("ConvTranspose", x, w.weight("weight"), **options), margins)
    return w("Add", x, w.per_channel("bias")) if op.bias else x


def max_pool(w: Writer, op: MaxPool, x: str) -> str:
    windows, rounding = _rounded(op, op.windows(w.shapes[0]))
    if any(max(window.before, window.after) >= window.kernel for window in windows):  # ONNX Runtime's limit.
        x, padding = _pad_first(w, x, op.padding, windows, -math.inf), dict[str, Any]()
    else:
        x, padding = _padded(w, x, op.padding, windows, -math.inf)
    return w("MaxPool", x, **_geometry(windows), **padding, **rounding)


def avg_pool(w: Writer, op: AvgPool, x: str) -> str:
    return _average(w, op, x, op.count_include_pad)


def stochastic_pool(w: Writer, op: StochasticPool, x: str) -> str:
    """The expected draw is the sum of a window's squares over its sum."""
    values = w("Relu", x)
    squares, total = (_average(w, op, one, True) for one in (w("Mul", values, values), values))
    return w("Div", squares, w("Max", total, 1e-30))  # Below that, the squares are zero.


def _average(w: Writer, op: Pool, x: str, counts_padding: bool) -> str:
    plain = op.windows(w.shapes[0])
    windows, rounding = _rounded(op, plain)
    if counts_padding and op.rounds_up:  # The padding counts, and what a last window has beyond it does not.
        x = pad_spatial(w, x, _pads(plain))
        windows = [one._replace(before=0, after=one.after - own.after) for one, own in zip(windows, plain, strict=True)]
        counts_padding = False
    padded, padding = _padded(w, x, op.padding, windows)
    options = {**_geometry(windows), **padding, **rounding, "count_include_pad": int(counts_padding)}
    pooled = w("AveragePool", padded, **options)
    if padded == x or counts_padding:
        return pooled
    ones = w("Expand", 1.0, w("Shape", x))
    return w("Div", pooled, w("AveragePool", _pad_first(w, ones, op.padding, windows, 0.0), **options))


def _rounded(op: Pool, windows: Sequence[Window]) -> tuple[Sequence[Window], dict[str, int]]:
    """Says `ceil_mode` by itself, or as further padding where runtimes differ on a window that starts past the end."""
    if not op.rounds_up:
        return windows, {}
    if all(window.after + window.stride <= window.extent for window in windows):
        return windows, {"ceil_mode": 1}
    return [one._replace(after=min(one.after + one.stride, one.extent) - 1) for one in windows], {}


def _geometry(windows: Sequence[Window]) -> dict[str, Any]:
    kernel, stride, dilation, _, _ = zip(*windows, strict=True)
    return {"kernel_shape": kernel, "strides": stride} | ({"dilations": dilation} if max(dilation) > 1 else {})


def _pads(windows: Sequence[Window]) -> list[int]:
    return [window.before for window in windows] + [window.after for window in windows]


def _follows_size(w: Writer, padding: object, windows: Sequence[Window]) -> bool:
    return bool(w.variants) and padding == "same_tf" and any(one.stride > 1 and one.extent > 1 for one in windows)


def _padded(
    w: Writer, x: str, padding: object, windows: Sequence[Window], fill: float = 0.0
) -> tuple[str, dict[str, Any]]:
    """The tensor to slide over, and the attributes that pad it."""
    if not _follows_size(w, padding, windows):
        return x, {"pads": _pads(windows)}
    if all(window.dilation == 1 and window.kernel >= window.stride for window in windows):
        return x, {"auto_pad": "SAME_UPPER"}
    return _pad_first(w, x, padding, windows, fill), {}


def _pad_first(
    w: Writer, x: str, padding: object, windows: Sequence[Window], fill: float, mode: str = "constant"
) -> str:
    if not _follows_size(w, padding, windows):
        return pad_spatial(w, x, _pads(windows), mode, fill)
    rest = w("Mod", w("Sub", w.sizes(x, w.shapes[0]), 1), [window.stride for window in windows])
    total = w("Max", w("Sub", [window.extent - 1 for window in windows], rest), 0)
    before = w("Div", total, 2)
    return _pad(w, x, w("Concat", [0, 0], before, [0, 0], w("Sub", total, before), axis=0), mode, fill)


def pad_spatial(w: Writer, x: str, pads: Sequence[int], mode: str = "constant", fill: float = 0.0) -> str:
    return _pad(w, x, [0, 0, *pads[: w.rank], 0, 0, *pads[w.rank :]], mode, fill) if any(pads) else x


def _pad(w: Writer, x: str, pads: Any, mode: str, fill: float) -> str:
    if mode == "circular":
        w.opset = max(w.opset, 19)
    # Older ONNX Runtimes merge zeros into a pool's own padding, which means something else. They leave -0.0 alone.
    is_pooled = any(isinstance(node.op, Pool) for node in (w.node, *w.graph.value_readers[w.node.id]))
    value = fill or (-0.0 if is_pooled and mode == "constant" else None)
    return w("Pad", x, pads, value, mode={"replicate": "edge", "circular": "wrap"}.get(mode, mode))
