"""ONNX's convolutions, pools, pads and resizes as torch calls."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.importers.onnx.calls import Call
from archspec.importers.trace import UnsupportedError
from archspec.ops.windows import Window, resolve_windows


def _ranked(name: str, n: Call) -> Callable[..., Tensor]:
    if n.x.dim() not in (3, 4, 5):
        raise UnsupportedError(f"on a tensor of {n.x.dim()} dimensions")
    function: Callable[..., Tensor] = getattr(functional, f"{name}{n.x.dim() - 2}d")
    return function


def _windows(n: Call, kernel: Sequence[int]) -> list[Window]:
    rank, mode = len(kernel), n.get("auto_pad", "NOTSET")
    strides, dilations = (tuple(n.get(name) or [1] * rank) for name in ("strides", "dilations"))
    windows = resolve_windows(tuple(n.x.shape[1:]), tuple(kernel), strides, "same_tf", dilations)
    if mode == "SAME_UPPER":
        return list(windows)
    if mode == "SAME_LOWER":
        return [window._replace(before=window.after, after=window.before) for window in windows]
    pads = (mode != "VALID" and n.get("pads")) or [0] * 2 * rank
    return [window._replace(before=pads[axis], after=pads[rank + axis]) for axis, window in enumerate(windows)]


def _amounts(windows: Sequence[Window]) -> list[int]:
    return [amount for window in reversed(windows) for amount in (window.before, window.after)]


def _pad_first(n: Call, windows: Sequence[Window], fill: float, function: Callable[[Tensor], Tensor]) -> Tensor:
    """A pad within the layer's own module is read as TensorFlow's `same`, if at this size it is that."""
    if n.is_dynamic and n.get("auto_pad") != "SAME_UPPER" and not fill and any(one.stride > 1 for one in windows):
        return n.in_layer(function, functional.pad(n.x, _amounts(windows)))
    return n.in_layer(lambda: function(functional.pad(n.x, _amounts(windows), value=fill)))


def _is_same_tf(n: Call, windows: Sequence[Window]) -> bool:
    """At every size that the file takes."""
    kernel, stride, dilation, _, _ = zip(*windows, strict=True)
    is_here = tuple(windows) == resolve_windows(tuple(n.x.shape[1:]), kernel, stride, "same_tf", dilation)
    return is_here and (not n.is_dynamic or max(stride) == 1 or n.get("auto_pad") == "SAME_UPPER")


def _is_even(n: Call, windows: Sequence[Window]) -> bool:
    follows_size = n.get("auto_pad") == "SAME_UPPER" and any(one.stride > 1 and one.extent > 1 for one in windows)
    return not follows_size and all(window.before == window.after for window in windows)


def conv(n: Call) -> Tensor:
    weight, bias = n.weight(1), n.weight(2, view=torch.flatten)
    windows = _windows(n, weight.shape[2:])
    _, stride, dilation, before, _ = zip(*windows, strict=True)

    def convolve(x: Tensor, padding: Any = 0) -> Tensor:
        return _ranked("conv", n)(x, weight, bias, stride, padding, dilation, n.get("group", 1))

    return n.in_layer(convolve, n.x, before) if _is_even(n, windows) else _pad_first(n, windows, 0.0, convolve)


def conv_transpose(n: Call) -> Tensor:
    weight, sizes, mode = n.weight(1), n.x.shape[2:], n.get("auto_pad", "NOTSET")
    windows = _windows(n, weight.shape[2:])
    extras = n.get("output_padding") or [0] * len(sizes)
    if n.get("output_shape") or mode.startswith("SAME"):
        targets = n.get("output_shape") or [size * window.stride for size, window in zip(sizes, windows, strict=True)]
        for axis, (size, one, target) in enumerate(zip(sizes, windows, targets[-len(sizes) :], strict=True)):
            total = (size - 1) * one.stride + one.extent + extras[axis] - target
            before = max(0, total // 2 if mode == "SAME_UPPER" else total - total // 2)
            windows[axis] = one._replace(before=before, after=total - before)
    _, stride, dilation, before, after = zip(*windows, strict=True)
    # torch cuts both ends alike and may then add to the end. What is still too much there is cropped.
    ends = [extra + low - high for extra, low, high in zip(extras, before, after, strict=True)]
    bias = n.weight(2, view=torch.flatten)
    arguments = n.x, weight, bias, stride, before, [max(0, end) for end in ends], n.get("group", 1), dilation
    result = n.in_layer(_ranked("conv_transpose", n), *arguments)
    return (
        functional.pad(result, [side for end in ends[::-1] for side in (0, min(0, end))]) if min(ends) < 0 else result
    )


def pool(n: Call) -> Tensor:
    windows, is_max = _windows(n, n["kernel_shape"]), n.node.op == "MaxPool"
    kernel, stride, dilation, before, _ = zip(*windows, strict=True)
    if max(dilation) > 1 and not is_max:
        raise UnsupportedError("with dilations")
    counts = bool(n.get("count_include_pad"))
    options: dict[str, Any] = {"dilation": dilation} if is_max else {"count_include_pad": counts}
    function = _ranked("max_pool" if is_max else "avg_pool", n)
    if n.is_first:
        n.state.plan = _rounding(n, windows, counts)
    if isinstance(n.state.plan, bool):
        return n.in_layer(function, n.x, kernel, stride, before, ceil_mode=n.state.plan, **options)
    if not is_max and not counts:
        return _average_inside(n, windows)
    options["ceil_mode"] = bool(n.get("ceil_mode"))
    if is_max and max(dilation) == 1 and not _is_same_tf(n, windows):  # A copy of the edge changes no maximum.
        return n.in_layer(function, functional.pad(n.x, _amounts(windows), "replicate"), kernel, stride, **options)
    return _pad_first(n, windows, -math.inf if is_max else 0.0, lambda x: function(x, kernel, stride, **options))


def _rounding(n: Call, windows: Sequence[Window], counts_padding: bool) -> bool | None:
    """The `ceil_mode` with which torch's pool, padded alike at both ends, has these windows, if there is one."""
    rounds_up = bool(n.get("ceil_mode"))
    if any(window.before > window.kernel // 2 for window in windows):
        return None
    if _is_even(n, windows):
        return rounds_up
    if counts_padding or (n.is_dynamic and n.get("auto_pad") == "SAME_UPPER"):
        return None
    for ceil_mode in (False, True):
        tries = [
            (one, size + more)
            for one, size in zip(windows, n.x.shape[2:], strict=True)
            for more in range(one.stride if n.is_dynamic else 1)
        ]
        if all(
            one._replace(after=one.before).steps(size, ceil_mode) == one.steps(size, rounds_up) for one, size in tries
        ):
            return ceil_mode
    return None


class AvgPool2dSame(nn.Module):
    """A mean that leaves uneven padding out. torch has no function for it, and the importer knows timm's class."""

    count_include_pad = False

    def __init__(self, kernel_size: tuple[int, ...], stride: tuple[int, ...]) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride

    def forward(self, x: Tensor) -> Tensor:
        return _sum_over_count(x, resolve_windows(tuple(x.shape[1:]), self.kernel_size, self.stride, "same_tf", 1))


def _sum_over_count(x: Tensor, windows: Sequence[Window]) -> Tensor:
    kernel, stride, *_ = zip(*windows, strict=True)
    pool = getattr(functional, f"avg_pool{len(windows)}d")
    result: Tensor = pool(functional.pad(x, _amounts(windows)), kernel, stride)
    return result / pool(functional.pad(x * 0 + 1, _amounts(windows)), kernel, stride)  # type: ignore[no-any-return]


def _average_inside(n: Call, windows: Sequence[Window]) -> Tensor:
    kernel, stride, *_ = zip(*windows, strict=True)
    if n.is_first:
        axes = zip(windows, n.x.shape[2:], strict=True)
        if not n.is_dynamic and all(one.steps(size) == 1 and one.kernel >= one.before + size for one, size in axes):
            n.state.plan = "whole"
        elif len(kernel) == 2 and tuple(windows) == resolve_windows(tuple(n.x.shape[1:]), kernel, stride, "same_tf", 1):
            n.state.layer = AvgPool2dSame(kernel, stride)
    if n.state.plan == "whole":
        return n.x.mean(list(range(2, n.x.dim())), keepdim=True)
    return n.state.layer(n.x) if isinstance(n.state.layer, AvgPool2dSame) else _sum_over_count(n.x, windows)


def pad(n: Call) -> Tensor:
    rank, pads = n.x.dim(), n.setting(1, "pads")
    axes = [axis % rank for axis in n.setting(3, default=range(rank))]
    sides = {axis: (pads[place], pads[len(axes) + place]) for place, axis in enumerate(axes)}
    mode = {"edge": "replicate", "wrap": "circular"}.get(n.get("mode", "constant"), n.get("mode", "constant"))
    padded = [axis for axis in sorted(sides) if any(sides[axis])]
    if not padded:
        return n.x
    if mode != "constant":
        spatial = _spatial(n, padded)
        amounts = [amount for axis in spatial[::-1] for amount in sides.get(axis, (0, 0))]
        return _on_last(n.x, spatial, lambda x: functional.pad(x, amounts, mode))
    amounts = [amount for axis in range(rank - 1, padded[0] - 1, -1) for amount in sides.get(axis, (0, 0))]
    fill = n.setting(2, "value", 0.0)
    return n.along(padded, lambda x, _: functional.pad(x, amounts, value=fill[0] if isinstance(fill, list) else fill))


def _spatial(n: Call, changed: Sequence[int]) -> list[int]:
    """The axes of a map, which has its channels first or last, and of which some are `changed`."""
    rank = n.x.dim()
    axes = list(range(1, rank - 1) if 1 in changed else range(2, rank))
    if not set(changed) <= set(axes):
        raise UnsupportedError("on the batch or the channels")
    return axes


def _on_last(x: Tensor, spatial: Sequence[int], function: Callable[[Tensor], Tensor]) -> Tensor:
    return function(x.movedim(-1, 1)).movedim(1, -1) if spatial[0] == 1 else function(x)


def resample(n: Call) -> Tensor:
    """Takes the table of the positions that each result reads, for each spatial axis or for all `at_once`."""
    tables = [n.array(place) for place in range(1, len(n.inputs))]
    if not any(table.ndim for table in tables):  # Single places that follow the size, as in `x[:, :, height // 2]`.
        key: list[slice | int] = [slice(None), slice(None), *map(int, tables)]
        return n.x[tuple(key)]
    sizes = list(tables[0].shape[:-1:2] if n.get("at_once") else map(len, tables))
    return functional.interpolate(n.x, sizes) if n["by"] == "nearest" else _ranked(n["by"], n)(n.x, sizes)


def _from_first_corner(x: Tensor, factors: Sequence[float], mode: str) -> Tensor:
    """How TensorFlow 1 and opsets before 11 interpolate: as `align_corners` does with one more row and column."""
    sizes = [round(size * factor) + 1 for size, factor in zip(x.shape[2:], factors, strict=True)]
    x = functional.interpolate(
        functional.pad(x, [0, 1] * len(sizes), "replicate"), sizes, mode=mode, align_corners=True
    )
    return functional.pad(x, [0, -1] * len(sizes))


def resize(n: Call) -> Tensor:
    shape, is_old = n.shape(n.x), n.node.op == "Upsample" or n.opset < 11
    axes = [axis % len(shape) for axis in n.get("axes", range(len(shape)))]
    scales, sizes = n.setting(1 if is_old else 2, "scales"), n.setting(3)
    if n.get("antialias") or n.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("with antialiasing, or that keeps the aspect ratio")
    given = dict(zip(axes, sizes or scales, strict=True))
    changed = [axis for axis in axes if axis and given[axis] != (shape[axis] if sizes else 1)]
    spatial = _spatial(n, changed)
    if n.is_first and sizes and not n.is_dynamic and not any(given[axis] % shape[axis] for axis in changed):
        n.state.plan = [given.get(axis, shape[axis]) // shape[axis] for axis in spatial]  # The same in every stage.
    options: dict[str, Any] = {"scale_factor": n.state.plan or [given.get(axis, 1) for axis in spatial]}
    if sizes and not n.state.plan:
        options = {"size": [given.get(axis, shape[axis]) for axis in spatial]}
    if (mode := n.get("mode", "nearest")) != "nearest":
        placing = n.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
        mode = "bicubic" if mode == "cubic" else ("linear", "bilinear", "trilinear")[len(spatial) - 1]
        if placing == "asymmetric" and mode != "bicubic":
            factors = [given.get(axis, shape[axis]) / shape[axis] if sizes else given.get(axis, 1) for axis in spatial]
            return _on_last(n.x, spatial, lambda x: _from_first_corner(x, factors, mode))
        if placing not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
            raise UnsupportedError(f"that interpolates at `{placing}` coordinates")
        options |= {"mode": mode, "align_corners": placing == "align_corners"}
    return _on_last(n.x, spatial, lambda x: functional.interpolate(x, **options))
