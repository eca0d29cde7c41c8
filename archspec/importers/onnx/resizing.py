"""ONNX's operators that pad, resize or sample a map, as torch calls."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy
from torch import Tensor
from torch.nn import functional

from archspec.importers.onnx.calls import NodeCall
from archspec.importers.onnx.operands import tensor_operand
from archspec.importers.onnx.windows import ranked
from archspec.importers.trace import UnsupportedError

_PAD_MODES = {"edge": "replicate", "wrap": "circular"}
_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}
_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
RESIZE_WITH_SIZES = 11  # From this opset on, `Resize` has the inputs x, roi, scales and sizes.


def pad(call: NodeCall) -> Tensor:
    rank, pads = call.x.dim(), call.setting(1, "pads")
    axes = [axis % rank for axis in call.setting(3, default=range(rank))]
    sides = {axis: (pads[place], pads[len(axes) + place]) for place, axis in enumerate(axes)}
    padded = [axis for axis in sorted(sides) if any(sides[axis])]
    if not padded:
        return call.x

    def amounts(axes: Sequence[int]) -> list[int]:
        return [amount for axis in reversed(axes) for amount in sides.get(axis, (0, 0))]

    mode = call.get("mode", "constant")
    if mode != "constant":
        spatial = _spatial_axes(call, padded)
        return _on_map(call.x, spatial, partial(functional.pad, pad=amounts(spatial), mode=_PAD_MODES.get(mode, mode)))
    fill = numpy.asarray(call.setting(2, "value", 0.0)).item()
    return call.along(padded, lambda x, _: functional.pad(x, amounts(range(padded[0], rank)), value=fill))


def _spatial_axes(call: NodeCall, changed: Sequence[int]) -> list[int]:
    """Gives the axes of a map, which has its channels first or last, and of which some are `changed`."""
    rank = call.x.dim()
    axes = list(range(1, rank - 1) if 1 in changed else range(2, rank))
    if not set(changed) <= set(axes):
        raise UnsupportedError("on the batch or the channels")
    return axes


def _on_map(x: Tensor, spatial: Sequence[int], function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function that takes the channels first."""
    return function(x.movedim(-1, 1)).movedim(1, -1) if spatial[0] == 1 else function(x)


def resample(call: NodeCall) -> Tensor:
    """Runs the resize or adaptive pool that `fusion.py` has found, to the size of its tables of positions."""
    tables = [call.array(place) for place in range(1, len(call.inputs))]
    if all(table.ndim == 0 for table in tables):  # Single places that follow the size, as in `x[:, :, height // 2]`.
        key: list[slice | int] = [slice(None), slice(None), *map(int, tables)]
        return call.x[tuple(key)]
    # One table for all axes is rows x window x columns x window x 2.
    sizes = list(tables[0].shape[:-1:2]) if call.get("one_table") else [len(table) for table in tables]
    function = functional.interpolate if call["by"] == "nearest" else ranked(call["by"], call.x)
    return function(call.x, sizes)


def resize(call: NodeCall) -> Tensor:
    if call.get("antialias") or call.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("with antialiasing, or that keeps the aspect ratio")
    shape = call.shape(call.x)
    axes = [axis % len(shape) for axis in call.get("axes", range(len(shape)))]
    if sizes := call.setting(3):
        targets = dict(enumerate(shape)) | dict(zip(axes, sizes, strict=True))
        scales = {axis: target / shape[axis] for axis, target in targets.items()}
    else:
        given = call.setting(1 if _is_old(call) else 2, "scales")
        scales = dict.fromkeys(range(len(shape)), 1) | dict(zip(axes, given, strict=True))
    spatial = _spatial_axes(call, [axis for axis in axes if axis > 0 and scales[axis] != 1])
    factors = [scales[axis] for axis in spatial]

    options: dict[str, object] = {"scale_factor": factors}
    if sizes and (call.is_dynamic or not all(float(factor).is_integer() for factor in factors)):
        options = {"size": [targets[axis] for axis in spatial]}  # A whole factor is the same in every stage.
    return _on_map(call.x, spatial, _interpolation(call, factors, options))


def _is_old(call: NodeCall) -> bool:
    return call.node.op == "Upsample" or call.run.model.opset < RESIZE_WITH_SIZES


def _interpolation(call: NodeCall, factors: Sequence[float], target: Mapping[str, Any]) -> Callable[[Tensor], Tensor]:
    """`target` has the size or the factors for `interpolate`. The check shows whether nearest rounds as torch does."""
    interpolate: Callable[..., Tensor] = partial(functional.interpolate, **target)
    mode = call.get("mode", "nearest")
    if mode == "nearest":
        return interpolate
    mode = "bicubic" if mode == "cubic" else _LINEAR_MODES[len(factors)]
    placing = call.get("coordinate_transformation_mode", "asymmetric" if _is_old(call) else "half_pixel")
    if placing == "asymmetric" and mode != "bicubic":
        return partial(_from_first_corner, factors=factors, mode=mode)
    if placing not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        raise UnsupportedError(f"that interpolates at `{placing}` coordinates")
    return partial(interpolate, mode=mode, align_corners=placing == "align_corners")


def _from_first_corner(x: Tensor, factors: Sequence[float], mode: str) -> Tensor:
    """TensorFlow 1 and opsets before 11 interpolate as `align_corners` does on a map with one more row and column."""
    sizes = [round(size * factor) + 1 for size, factor in zip(x.shape[2:], factors, strict=True)]
    larger = functional.pad(x, [0, 1] * len(sizes), "replicate")
    resized = functional.interpolate(larger, sizes, mode=mode, align_corners=True)
    return functional.pad(resized, [0, -1] * len(sizes))


def grid_sample(call: NodeCall) -> Tensor:
    x, grid = tensor_operand(call, 0, "map"), tensor_operand(call, 1, "grid")
    count = max(len(value) for value in call.inputs if isinstance(value, Tensor))
    x, grid = (part if len(part) == count else part[:1].expand(count, *part.shape[1:]) for part in (x, grid))
    mode = call.get("mode", "linear")
    padding, align_corners = call.get("padding_mode", "zeros"), bool(call.get("align_corners"))
    return call.in_layer(functional.grid_sample, x, grid, _GRID_MODES.get(mode, mode), padding, align_corners)


def affine_grid(call: NodeCall) -> Tensor:
    size = [len(call.x), *call.setting(1)[1:]]
    return functional.affine_grid(call.x, size, bool(call.get("align_corners")))
