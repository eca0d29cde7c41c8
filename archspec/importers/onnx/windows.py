"""ONNX's convolutions and pools as torch calls. ONNX may pad the two ends of an axis differently, and torch may not."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from archspec.importers.onnx.calls import NodeCall
from archspec.importers.onnx.constants import FEW_VALUES
from archspec.importers.pytorch.recorder import as_op
from archspec.importers.trace import UnsupportedError
from archspec.ops.pooling import AvgPool
from archspec.ops.windows import Window, resolve_windows

_PoolForm = Literal[
    "floor",  # torch's pool, padded alike at both ends.
    "ceil",  # The same with `ceil_mode`.
    "padded",  # A pad, and then torch's pool.
    "global",  # One window covers the whole map.
    "same_tf",  # A mean that leaves TensorFlow's padding out.
    "counted",  # A mean that leaves any other uneven padding out.
]


def ranked(name: str, x: Tensor) -> Callable[..., Tensor]:
    """Gives `functional.conv2d` for the name `conv` and a batch of maps."""
    if x.dim() not in (3, 4, 5):
        raise UnsupportedError(f"on a tensor of {x.dim()} dimensions")
    function: Callable[..., Tensor] = getattr(functional, f"{name}{x.dim() - 2}d")
    return function


def _windows(call: NodeCall, kernel: Sequence[int]) -> list[Window]:
    rank, mode = len(kernel), call.get("auto_pad", "NOTSET")
    strides = tuple(call.get("strides") or [1] * rank)
    dilations = tuple(call.get("dilations") or [1] * rank)
    windows = resolve_windows(tuple(call.x.shape[1:]), tuple(kernel), strides, "same_tf", dilations)
    if mode == "SAME_UPPER":
        return list(windows)
    if mode == "SAME_LOWER":
        return [window._replace(before=window.after, after=window.before) for window in windows]
    pads = call.get("pads")
    if mode == "VALID" or not pads:
        pads = [0] * 2 * rank
    return [window._replace(before=pads[axis], after=pads[rank + axis]) for axis, window in enumerate(windows)]


def _pad_amounts(windows: Sequence[Window]) -> list[int]:
    return [amount for window in reversed(windows) for amount in (window.before, window.after)]


def _is_same_upper(call: NodeCall) -> bool:
    return bool(call.get("auto_pad") == "SAME_UPPER")


def _is_same_tf_here(call: NodeCall, windows: Sequence[Window]) -> bool:
    kernel, stride, dilation, _, _ = zip(*windows, strict=True)
    return tuple(windows) == resolve_windows(tuple(call.x.shape[1:]), kernel, stride, "same_tf", dilation)


def _may_be_same_tf(call: NodeCall, windows: Sequence[Window]) -> bool:
    """TensorFlow's padding follows the size if there is a stride, so fixed amounts are not that at other sizes."""
    return not call.is_dynamic or _is_same_upper(call) or all(window.stride == 1 for window in windows)


def _is_even(call: NodeCall, windows: Sequence[Window]) -> bool:
    """Tells whether both ends get the same padding, at every size."""
    follows_size = _is_same_upper(call) and any(window.stride > 1 and window.extent > 1 for window in windows)
    return not follows_size and all(window.before == window.after for window in windows)


def _after_pad(call: NodeCall, windows: Sequence[Window], fill: float, function: Callable[[Tensor], Tensor]) -> Tensor:
    """The trace reads a pad within the layer's own module as TensorFlow's `same`, if at this size it is that."""
    amounts = _pad_amounts(windows)
    if fill == 0 and not _may_be_same_tf(call, windows):
        return call.in_layer(function, functional.pad(call.x, amounts))
    return call.in_layer(lambda: function(functional.pad(call.x, amounts, value=fill)))


def conv(call: NodeCall) -> Tensor:
    weight = call.fixed(call.array(1)) if _has_fixed_filters(call) else call.weight(1)
    bias = call.weight(2, view=torch.flatten)
    windows = _windows(call, weight.shape[2:])
    _, stride, dilation, before, _ = zip(*windows, strict=True)

    def convolve(x: Tensor, padding: Any = 0) -> Tensor:
        return ranked("conv", x)(x, weight, bias, stride, padding, dilation, call.get("group", 1))

    if _is_even(call, windows):
        return call.in_layer(convolve, call.x, before)
    return _after_pad(call, windows, 0.0, convolve)


def _has_fixed_filters(call: NodeCall) -> bool:
    """A blur, an edge detector or YOLO's box decoding reads one channel or gives one. Binary networks do neither."""
    filters = call.array(1)
    is_table = call.node.inputs[1] in call.run.model.fixed and filters.size > FEW_VALUES
    return is_table and 1 in filters.shape[:2] and not call.has(2)


def conv_transpose(call: NodeCall) -> Tensor:
    weight, bias = call.weight(1), call.weight(2, view=torch.flatten)
    output_padding = call.get("output_padding") or [0] * (call.x.dim() - 2)
    windows = _transposed_windows(call, weight.shape[2:], output_padding)
    _, stride, dilation, before, _ = zip(*windows, strict=True)
    # torch cuts both ends alike and may then add to the end. What is still too much there is cropped.
    ends = [extra + window.before - window.after for extra, window in zip(output_padding, windows, strict=True)]
    added = [max(0, end) for end in ends]
    function = ranked("conv_transpose", call.x)
    result = call.in_layer(function, call.x, weight, bias, stride, before, added, call.get("group", 1), dilation)
    if min(ends) >= 0:
        return result
    return functional.pad(result, [amount for end in reversed(ends) for amount in (0, min(0, end))])


def _transposed_windows(call: NodeCall, kernel: Sequence[int], output_padding: Sequence[int]) -> list[Window]:
    """Works out the padding where the node gives the size of its result instead."""
    windows, sizes = _windows(call, kernel), call.x.shape[2:]
    targets = call.get("output_shape")
    if not targets and call.get("auto_pad", "").startswith("SAME"):
        targets = [size * window.stride for size, window in zip(sizes, windows, strict=True)]
    for axis, target in enumerate(targets[-len(sizes) :] if targets else ()):
        window = windows[axis]
        total = (sizes[axis] - 1) * window.stride + window.extent + output_padding[axis] - target
        before = max(0, total // 2 if _is_same_upper(call) else total - total // 2)
        windows[axis] = window._replace(before=before, after=total - before)
    return windows


def pool(call: NodeCall) -> Tensor:
    x, windows = call.x, _windows(call, call["kernel_shape"])
    kernel, stride, dilation, before, _ = zip(*windows, strict=True)
    is_max = call.node.op == "MaxPool"
    if is_max:
        function = partial(ranked("max_pool", x), dilation=dilation)
    elif max(dilation) == 1:
        function = partial(ranked("avg_pool", x), count_include_pad=bool(call.get("count_include_pad")))
    else:
        raise UnsupportedError("with dilations")
    function = partial(function, kernel_size=kernel, stride=stride)

    form = call.decided_once(lambda: _pool_form(call, windows))
    if form in ("floor", "ceil"):
        return call.in_layer(function, x, padding=before, ceil_mode=form == "ceil")
    if form == "global":
        return x.mean(list(range(2, x.dim())), keepdim=True)
    if form == "counted":
        return _mean_without_padding(x, windows)
    if form == "same_tf":
        op = AvgPool(kernel=_short(kernel), stride=_short(stride), padding="same_tf", count_include_pad=False)
        same_tf = resolve_windows(tuple(x.shape[1:]), kernel, stride, "same_tf", 1)
        return call.in_layer(as_op, op, partial(_mean_without_padding, windows=same_tf), x)

    function = partial(function, ceil_mode=bool(call.get("ceil_mode")))
    is_same_tf = _is_same_tf_here(call, windows) and _may_be_same_tf(call, windows)
    if is_max and max(dilation) == 1 and not is_same_tf:  # A copy of the edge changes no maximum.
        return call.in_layer(function, functional.pad(x, _pad_amounts(windows), "replicate"))
    return _after_pad(call, windows, -math.inf if is_max else 0.0, function)


def _short(sizes: tuple[int, ...]) -> int | tuple[int, ...]:
    return sizes[0] if len(set(sizes)) == 1 else sizes


def _pool_form(call: NodeCall, windows: Sequence[Window]) -> _PoolForm:
    ceil_mode = _equal_ceil_mode(call, windows)
    if ceil_mode is not None:
        return "ceil" if ceil_mode else "floor"
    if call.node.op == "MaxPool" or call.get("count_include_pad"):
        return "padded"
    axes = zip(windows, call.x.shape[2:], strict=True)
    if not call.is_dynamic and all(each.steps(size) == 1 and each.kernel >= each.before + size for each, size in axes):
        return "global"
    return "same_tf" if len(windows) == 2 and _is_same_tf_here(call, windows) else "counted"


def _equal_ceil_mode(call: NodeCall, windows: Sequence[Window]) -> bool | None:
    """Finds the `ceil_mode`, if any, with which torch's pool has these windows though it pads both ends alike."""
    rounds_up = bool(call.get("ceil_mode"))
    if any(window.before > window.kernel // 2 for window in windows):
        return None
    if _is_even(call, windows):
        return rounds_up
    if call.get("count_include_pad") or (call.is_dynamic and _is_same_upper(call)):
        return None
    # The number of steps repeats with the stride, so these sizes stand for all.
    trials = []
    for window, size in zip(windows, call.x.shape[2:], strict=True):
        trials += [(window, other) for other in (range(size, size + window.stride) if call.is_dynamic else [size])]
    for ceil_mode in (False, True):
        if all(
            each._replace(after=each.before).steps(size, ceil_mode) == each.steps(size, rounds_up)
            for each, size in trials
        ):
            return ceil_mode
    return None


def _mean_without_padding(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Divides the padded mean by the share of each window that lies inside the map."""
    kernel, stride, *_ = zip(*windows, strict=True)
    average, amounts = ranked("avg_pool", x), _pad_amounts(windows)
    mean = average(functional.pad(x, amounts), kernel, stride)
    share = average(functional.pad(x * 0 + 1, amounts), kernel, stride)
    return mean / share
