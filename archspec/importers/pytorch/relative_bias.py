"""Recognises the tables that models add to attention's scores: relative position biases and Swin's masks."""

import itertools
import math
from dataclasses import replace

import torch
from torch import Tensor

from archspec.importers.blocks import RelativeBias
from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.parameters import is_distinct, numbering, origin
from archspec.importers.pytorch.views import View
from archspec.importers.trace import ModelTensor

_MASKED = -100

Bias = tuple[RelativeBias, dict[str, ModelTensor]]


def bias_view(builder: Builder, value: Value, scores: View) -> View | None:
    """A relative position bias as a tensor of each sample, for scores that are more than plain attention's."""
    if (found := relative_bias(value)) is None:
        return None
    view = View.of(builder.add(found[0], scores.step, tensors=found[1]))
    return replace(view, dims=(*(view.stored[0] if size > 1 else () for size in value.shape[:-2]), *view.stored[1:]))


def _grids(count: int) -> list[tuple[int, int]]:
    """The squarest first."""
    grids = [(rows, count // rows) for rows in range(1, count + 1) if count % rows == 0]
    return sorted(grids, key=max)


def relative_bias(value: Value) -> Bias | None:
    """For a weight whose dimensions are heads, queries and keys, and which has the same value for the same offset."""
    if value.call is None or min((1, 1, *value.shape)[-2:]) < 2 or sum(size > 1 for size in value.shape[:-2]) > 1:
        return None
    source, index = origin(value, numbering(value.shape).view(-1, *value.shape[-2:]))
    if source.parameter is None or is_distinct(index):
        return None
    for extra, (mirrored, stride) in itertools.product((0, 1), ((False, 1), (True, 1), (True, 2))):
        for window in _grids(index.shape[2] - extra):
            fields = {"mirrored": mirrored, "stride": stride, "class_token": bool(extra)}
            op = RelativeBias.model_validate(fields | {"heads": len(index), "window": window})
            if op.output_shape(()) == index.shape and (tables := _tables(op, index)):
                return op, {name: ModelTensor(source.parameter, own, source.name) for name, own in tables.items()}
    return None


def _tables(op: RelativeBias, index: Tensor) -> dict[str, Tensor] | None:
    """Which of the parameter's values stands where in the op's weights, if the op then gives `index`."""
    shapes = {name: stored.shape for name, stored in op.stored(()).items()}
    rows, columns = (
        offset.abs() if op.mirrored else offset + size - 1
        for size in op.window
        for offset in [torch.arange(size, device="cpu") - torch.arange(0, size, op.stride, device="cpu")[:, None]]
    )
    places = (rows[:, None, :, None] * shapes["table"][2] + columns[None, :, None, :]).flatten(2).flatten(0, 1)
    count = math.prod(shapes["table"][1:])
    if op.class_token:
        places = torch.nn.functional.pad(places, (1, 0, 1, 0), value=count + 2)
        places[0], places[0, 0] = count + 1, count
    values = index.new_zeros(op.heads, count + 3 * op.class_token)
    values[:, places.flatten()] = index.flatten(1)
    if not is_distinct(values) or not torch.equal(values[:, places], index):
        return None
    parts = zip(shapes.items(), values.split(count, 1), strict=True)
    return {name: part.reshape(shape).contiguous() for (name, shape), part in parts}


def shift_mask(table: Tensor) -> dict[str, int] | None:
    """The fields for a mask of square windows that are shifted by half their size."""
    window = math.isqrt(table.shape[-1]) if table.dim() else 0
    if table.is_meta or window < 2 or table.shape[-2:] != (window**2,) * 2:
        return None
    mask = table.detach().cpu().reshape(-1, window**2, window**2)
    shift = window // 2
    for rows, columns in _grids(len(mask)):
        region = torch.zeros(rows * window, columns * window, device="cpu")
        region[-shift:] += 1
        region[:, -shift:] += 2
        region = region.view(rows, window, columns, window).transpose(1, 2).reshape(len(mask), -1)
        if bool((mask == _MASKED * (region[:, None] != region[..., None])).all()):
            return {"shift": shift, "rows": rows}
    return None
