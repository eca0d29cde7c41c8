"""Recognises the tables that models add to attention's scores: relative position biases, and masks."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from archspec.importers.blocks import RelativeBias
from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder, Tensors
from archspec.importers.pytorch.parameters import is_distinct, numbering, origin, table_of, uniform_value
from archspec.importers.pytorch.views import TracedView
from archspec.importers.trace import ModelTensor

_SWIN_MASKED = -100
_MASKED = -1e4  # A score this low gets no share at all.
# Swin's and BEiT's, and LeViT's two.
_FORMS: tuple[dict[str, int], ...] = ({}, {"mirrored": True}, {"mirrored": True, "stride": 2})


class Bias(NamedTuple):
    op: RelativeBias
    tensors: Tensors


def bias_view(builder: Builder, value: Value, scores: TracedView) -> TracedView | None:
    """A relative position bias as a tensor of each sample, for scores that are more than plain attention's."""
    bias = relative_bias(value)
    if bias is None:
        return None
    view = TracedView.of(builder.add(bias.op, scores.step, tensors=bias.tensors))
    heads, *positions = view.stored
    return replace(view, dims=(*(heads if size > 1 else () for size in value.shape[:-2]), *positions))


def relative_bias(value: Value) -> Bias | None:
    """For a weight whose dimensions are heads, queries and keys, and which has the same value for the same offset."""
    if value.call is None or value.table is not None or len(value.shape) < 2 or min(value.shape[-2:]) < 2:
        return None
    if sum(size > 1 for size in value.shape[:-2]) > 1:
        return None
    source, index = origin(value, numbering(value.shape).view(-1, *value.shape[-2:]))
    if source.parameter is None or is_distinct(index):
        return None
    for op in _candidates(*index.shape):
        if indexes := _weight_indexes(op, index):
            return Bias(op, {name: ModelTensor(source.parameter, own, source.name) for name, own in indexes.items()})
    return None


def _candidates(heads: int, queries: int, keys: int) -> list[RelativeBias]:
    ops = [
        RelativeBias.model_validate({"heads": heads, "window": window, "class_token": class_token, **form})
        for class_token, form in itertools.product((False, True), _FORMS)
        for window in _grids(keys - 1 if class_token else keys)
    ]
    return [op for op in ops if op.output_shape(()) == (heads, queries, keys)]


def _grids(count: int) -> list[tuple[int, int]]:
    """The rows and columns that make `count`, the squarest first."""
    return sorted(((rows, count // rows) for rows in range(1, count + 1) if count % rows == 0), key=max)


def _offsets(op: RelativeBias, size: int) -> Tensor:
    """For each query and key along one axis, its entry in the op's table."""
    offsets = torch.arange(size, device="cpu") - torch.arange(0, size, op.stride, device="cpu")[:, None]
    return offsets.abs() if op.mirrored else offsets + size - 1


def _weight_indexes(op: RelativeBias, index: Tensor) -> dict[str, Tensor] | None:
    """Which of the parameter's values stands where in the op's weights, if the op then gives `index`."""
    shapes = {name: stored.shape for name, stored in op.stored(()).items()}
    _, height, width = shapes["table"]
    rows, columns = (_offsets(op, size) for size in op.window)
    entries = (rows[:, None, :, None] * width + columns[None, :, None, :]).flatten(2).flatten(0, 1)
    count = height * width
    if op.class_token:  # Three more entries: the token with itself, as the query, and as the key.
        entries = torch.nn.functional.pad(entries, (1, 0, 1, 0), value=count + 2)
        entries[0] = count + 1
        entries[0, 0] = count
    values = index.new_zeros(op.heads, count + 3 if op.class_token else count)
    values[:, entries.flatten()] = index.flatten(1)
    if not is_distinct(values) or not torch.equal(values[:, entries], index):
        return None
    parts = zip(shapes.items(), values.split(count, 1), strict=True)
    return {name: part.reshape(shape).contiguous() for (name, shape), part in parts}


def shift_mask(table: Tensor) -> dict[str, int]:
    """The fields for Swin's mask of square windows that are shifted by half their size. Any other table has none."""
    window = math.isqrt(table.shape[-1]) if table.dim() else 0
    if table.is_meta or window < 2 or table.shape[-2:] != (window**2, window**2):
        return {}
    mask = table.detach().cpu().reshape(-1, window**2, window**2)
    shift = window // 2
    for rows, columns in _grids(len(mask)):
        region = torch.zeros(rows * window, columns * window, device="cpu")
        region[-shift:] += 1
        region[:, -shift:] += 2
        region = region.view(rows, window, columns, window).transpose(1, 2).reshape(len(mask), -1)
        if bool((mask == _SWIN_MASKED * (region[:, None] != region[..., None])).all()):
            return {"shift": shift, "rows": rows}
    return {}


def is_causal_mask(mask: object, fill: object = None) -> bool:
    """Whether a table hides each later key, and does nothing else. It is added, or else says where `fill` goes."""
    if not isinstance(mask, Value) or mask.table is None or len(mask.shape) < 2 or mask.shape[-1] != mask.shape[-2]:
        return False
    table = table_of(mask)
    if fill is not None:
        number = uniform_value(fill.table) if isinstance(fill, Value) else fill
        if not isinstance(number, int | float):
            return False
        table = torch.where(table, number, 0)
    later = torch.ones(mask.shape[-2:], dtype=torch.bool, device="cpu").triu(1)
    return bool(torch.where(later, table <= _MASKED, table == 0).all())
