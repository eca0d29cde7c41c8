"""ONNX's operators that only move values, as torch calls."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from archspec.importers.onnx.calls import Call
from archspec.importers.onnx.reading import Array
from archspec.importers.trace import UnsupportedError

_MOST_PICKED = 8  # So few places, as from RGB to BGR, are each a slice.


def reshape(n: Call) -> Tensor:
    own = n.shape(n.x)
    shape = [size or own[place] for place, size in enumerate(n.setting(1, "shape", []))]
    if n.file_batch > 1 and (math.prod(shape) > math.prod(own) or shape[0] == n.file_batch):
        place = next(place for place, size in enumerate(shape) if size > 0 and size % n.file_batch == 0)
        shape[place] //= n.file_batch
    rest = math.prod(own) // abs(math.prod(shape))
    return n.reshape(n.x, [rest if size < 0 else size for size in shape])


def flatten(n: Call) -> Tensor:
    shape, axis = n.shape(n.x), n.get("axis", 1)
    return n.reshape(n.x, [math.prod(shape[:axis]), math.prod(shape[axis:])])


def squeeze(n: Call) -> Tensor:
    shape = n.shape(n.x)
    # Without axes it would also take the batch of one, which is an accident of that size.
    axes = n.setting(1, "axes") or [axis for axis, size in enumerate(shape) if axis and size == 1]
    return n.reshape(n.x, numpy.broadcast_to(0, shape).squeeze(tuple(axes)).shape)


def unsqueeze(n: Call) -> Tensor:
    axes = numpy.ravel(n.setting(1, "axes")).tolist()
    return n.reshape(n.x, numpy.expand_dims(numpy.broadcast_to(0, n.shape(n.x)), axes).shape)


def transpose(n: Call) -> Tensor:
    order = list(n.get("perm") or range(n.x.dim())[::-1])
    return n.along(order, lambda x, dims: x.permute(0, *dims)) if order[0] else n.x.permute(order)


def expand(n: Call) -> Tensor:
    own, wanted = n.shape(n.x), n.setting(1)
    if len(wanted) == len(own) and wanted[0] == n.file_batch * own[0]:
        wanted[0] = own[0]
    shape = numpy.broadcast_shapes(tuple(own), tuple(wanted))
    return n.unfolded(n.x, len(shape)).expand(n.batch, *shape).flatten(0, 1)


def tile(n: Call) -> Tensor:
    counts = n.setting(1)
    return n.unfolded(n.x).repeat(1, *counts).flatten(0, 1)


def concat(n: Call) -> Tensor:
    parts = {place: part for place, part in enumerate(n.inputs) if math.prod(part.shape)}
    dim = n["axis"] % len(n.inputs[0].shape)
    if dim and all(isinstance(part, Tensor) for part in parts.values()):
        return torch.cat(list(parts.values()), dim)
    for place, part in parts.items():
        if isinstance(part, Tensor):
            parts[place] = n.unfolded(part)
        else:  # Such as a class token.
            weight = n.weight(place, f"token{place or ''}", lambda values: values[: len(values) // n.file_batch or 1])
            parts[place] = weight.expand(n.batch, *weight.shape)
    return torch.cat(list(parts.values()), dim + 1).flatten(0, 1)


def _cut(x: Tensor, keys: dict[int, Any]) -> Tensor:
    return x[tuple(keys.get(dim, slice(None)) for dim in range(max(keys) + 1))]


def split(n: Call) -> list[Tensor]:
    axis, count = n.get("axis", 0), len(n.node.outputs)
    sizes = n.setting(1, "split") or [-(-n.shape(n.x)[axis] // count)] * count
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [n.along([axis], lambda x, dims, part=slice(*pair): _cut(x, {dims[0]: part})) for pair in ends]  # type: ignore[misc]


def slice_(n: Call) -> Tensor:
    starts, stops = n.setting(1, "starts"), n.setting(2, "ends")
    axes, steps = n.setting(3, "axes", range(len(starts))), n.setting(4, default=[1] * len(starts))
    cuts = [
        slice(start, None if stop >= 2**31 - 1 else stop, step)
        for start, stop, step in zip(starts, stops, steps, strict=True)
    ]
    if min(steps) > 0:
        return n.along(axes, lambda x, dims: _cut(x, dict(zip(dims, cuts, strict=True))))
    if cuts[1:] or len(order := range(n.shape(n.x)[axes[0]])[cuts[0]]) > _MOST_PICKED:
        raise UnsupportedError("that runs backwards")
    return _picked(n, axes[0], order)


def gather(n: Call) -> Tensor:
    axis, places = n.get("axis", 0), n.array(1)
    size = n.shape(n.x)[axis]
    if not places.ndim:
        return n.along([axis], lambda x, dims: x.select(dims[0], int(places)))
    if places.ndim > 1:
        return _restrided(n, places)
    order = (places % size).tolist()
    step = order[1] - order[0] if order[1:] else 1
    if step > 0:
        if order == list(range(order[0], order[-1] + 1, step)):
            return n.along([axis], lambda x, dims: _cut(x, {dims[0]: slice(order[0], order[-1] + 1, step)}))
        if size % step == 0 and order == numpy.arange(size).reshape(-1, step).T.flatten().tolist():  # A shuffle.
            return n.along([axis], lambda x, dims: _shuffled(x, dims[0], step))
    if len(order) <= _MOST_PICKED:
        return _picked(n, axis, order)
    raise UnsupportedError("with a table of indexes")


def _restrided(n: Call, places: Array) -> Tensor:
    """torch writes `as_strided` as a table into the flat tensor, also where every value stays in its place."""
    if n.x.dim() > 1 or not numpy.array_equal(places.ravel(), range(n.file_batch * n.shape(n.x)[0])):
        raise UnsupportedError("with a table of indexes")
    return n.reshape(n.x, [len(places) // n.file_batch, *places.shape[1:]])


def _picked(n: Call, axis: int, order: Sequence[int]) -> Tensor:
    return n.along([axis], lambda x, dims: torch.cat([_cut(x, {dims[0]: slice(at, at + 1)}) for at in order], dims[0]))


def _shuffled(x: Tensor, dim: int, width: int) -> Tensor:
    return torch.unflatten(x, dim, (-1, width)).transpose(dim, dim + 1).flatten(dim, dim + 1)


def depth_to_space(n: Call) -> Tensor:
    side = n["blocksize"]
    if n.get("mode", "DCR") == "CRD":
        return torch.pixel_shuffle(n.x, side)
    return torch.unflatten(n.x, 1, (side, side, -1)).permute(0, 3, 4, 1, 5, 2).flatten(4).flatten(2, 3)


def space_to_depth(n: Call) -> Tensor:
    side = n["blocksize"]
    return torch.unflatten(n.x.unflatten(3, (-1, side)), 2, (-1, side)).permute(0, 3, 5, 1, 2, 4).flatten(1, 3)
