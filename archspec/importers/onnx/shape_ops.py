"""ONNX's operators that only move values, as torch calls."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor

from archspec.importers.onnx.calls import NodeCall
from archspec.importers.onnx.model import Array
from archspec.importers.onnx.operands import tensor_operand
from archspec.importers.trace import UnsupportedError

_MOST_PICKED = 8  # So few places, as from RGB to BGR, are each a slice.
_TO_THE_END = 2**31 - 1  # A slice's stop of at least this means that it has none.


def reshape(call: NodeCall) -> Tensor:
    own = call.shape(call.x)
    shape = [size or own[axis] for axis, size in enumerate(call.setting(1, "shape", []))]
    file_batch = call.file_batch
    if file_batch > 1 and (math.prod(shape) > math.prod(own) or shape[0] == file_batch):
        # The shape is for the file's whole batch, which is taken to lie in the first axis that can hold it.
        axis = next(axis for axis, size in enumerate(shape) if size > 0 and size % file_batch == 0)
        shape[axis] //= file_batch
    rest = math.prod(own) // abs(math.prod(shape))
    return call.reshape(call.x, [rest if size < 0 else size for size in shape])


def flatten(call: NodeCall) -> Tensor:
    shape, axis = call.shape(call.x), call.get("axis", 1)
    if not shape[:axis] and call.run.interface.batch != 1:
        raise UnsupportedError("that joins all the samples of a batch into one row")
    return call.reshape(call.x, [math.prod(shape[:axis]), math.prod(shape[axis:])])


def squeeze(call: NodeCall) -> Tensor:
    shape = call.shape(call.x)
    # Without axes it would also take the batch of one, which is an accident of that size.
    axes = call.setting(1, "axes") or [axis for axis in range(1, len(shape)) if shape[axis] == 1]
    return call.reshape(call.x, _hollow(shape).squeeze(tuple(axes)).shape)


def unsqueeze(call: NodeCall) -> Tensor:
    axes = numpy.ravel(call.setting(1, "axes")).tolist()
    return call.reshape(call.x, numpy.expand_dims(_hollow(call.shape(call.x)), axes).shape)


def _hollow(shape: Sequence[int]) -> Array:
    """Gives an array that takes no memory, on which NumPy can work out a shape."""
    return numpy.broadcast_to(0, shape)


def transpose(call: NodeCall) -> Tensor:
    order = list(call.get("perm") or reversed(range(call.x.dim())))
    if order[0] == 0:
        return call.x.permute(order)
    return call.along(order, lambda x, dims: x.permute(0, *dims))


def expand(call: NodeCall) -> Tensor:
    own, wanted = call.shape(call.x), call.setting(1)
    if len(wanted) == len(own) and wanted[0] == call.file_batch * own[0]:
        wanted[0] = own[0]
    shape = numpy.broadcast_shapes(tuple(own), tuple(wanted))
    return call.unfolded(call.x, len(shape)).expand(call.run.batch, *shape).flatten(0, 1)


def tile(call: NodeCall) -> Tensor:
    return call.unfolded(call.x).repeat(1, *call.setting(1)).flatten(0, 1)


def concat(call: NodeCall) -> Tensor:
    inputs = {place: part for place, part in enumerate(call.inputs) if math.prod(part.shape) > 0}
    dim = call["axis"] % len(call.inputs[0].shape)
    if dim > 0 and all(isinstance(part, Tensor) for part in inputs.values()):
        return torch.cat(list(inputs.values()), dim)
    parts = [call.unfolded(part) if isinstance(part, Tensor) else _token(call, place) for place, part in inputs.items()]
    return torch.cat(parts, dim + 1).flatten(0, 1)


def _token(call: NodeCall, place: int) -> Tensor:
    """Gives a part that is the same for each sample, such as a class token or CoordConv's coordinates."""
    name = f"token{place or ''}"
    rows = len(call.inputs[place])
    if call.file_batch > 1 and rows >= call.file_batch:  # The file has a copy for each of its samples.
        token = call.weight(place, name, lambda values: values[: rows // call.file_batch])
    elif call.inputs[place].size <= _MOST_PICKED and call.inputs[place].any():
        token = call.weight(place, name)
    else:
        token = tensor_operand(call, place, name)
    expanded: Tensor = token.expand(call.run.batch, *token.shape)
    return expanded


def _indexed(x: Tensor, keys: Mapping[int, Any]) -> Tensor:
    """Gives `x[:, :, 1:]` for the keys `{2: slice(1, None)}`."""
    return x[tuple(keys.get(dim, slice(None)) for dim in range(max(keys) + 1))]


def _sliced(call: NodeCall, axis: int, cut: slice) -> Tensor:
    return call.along([axis], lambda x, dims: _indexed(x, {dims[0]: cut}))


def split(call: NodeCall) -> list[Tensor]:
    axis, count = call.get("axis", 0), len(call.node.outputs)
    sizes = call.setting(1, "split") or [math.ceil(call.shape(call.x)[axis] / count)] * count
    borders = [0, *itertools.accumulate(sizes)]
    return [_sliced(call, axis, slice(start, stop)) for start, stop in itertools.pairwise(borders)]


def slice_(call: NodeCall) -> Tensor:
    starts, stops = call.setting(1, "starts"), call.setting(2, "ends")
    axes = call.setting(3, "axes", range(len(starts)))
    steps = call.setting(4, default=[1] * len(starts))
    return call.along(axes, partial(_slice, bounds=list(zip(starts, stops, steps, strict=True))))


def _slice(x: Tensor, dims: list[int], bounds: list[tuple[int, int, int]]) -> Tensor:
    """A slice that runs backwards is a flip and then a slice that runs forwards: `x[-2::-1]` is `x.flip(0)[1:]`."""
    cuts, flipped = {}, []
    for dim, (start, stop, step) in zip(dims, bounds, strict=True):
        if step < 0:
            flipped.append(dim)
            start, stop, step = -1 - start, -1 - stop, -step
        cuts[dim] = slice(start, None if stop >= _TO_THE_END - 1 else stop, step)
    return _indexed(x.flip(flipped) if flipped else x, cuts)


def gather(call: NodeCall) -> Tensor:
    """Takes the tables of indexes that say no more than a slice, a channel shuffle or a few picks do."""
    axis, places = call.get("axis", 0), call.array(1)
    if places.ndim == 0:
        return call.along([axis], lambda x, dims: x.select(dims[0], int(places)))
    if places.ndim > 1:
        return _as_strided(call, places)
    size = call.shape(call.x)[axis]
    order = (places % size).tolist()
    step = order[1] - order[0] if len(order) > 1 else 1
    if step > 0 and order == list(range(order[0], order[-1] + 1, step)):
        return _sliced(call, axis, slice(order[0], order[-1] + 1, step))
    if step > 0 and size % step == 0 and order == numpy.arange(size).reshape(-1, step).T.flatten().tolist():
        return call.along([axis], lambda x, dims: _shuffled(x, dims[0], step))
    if len(order) <= _MOST_PICKED:
        return call.along([axis], lambda x, dims: _picked(x, dims[0], order))
    raise UnsupportedError("with a table of indexes")


def _as_strided(call: NodeCall, places: Array) -> Tensor:
    """torch writes `as_strided` as a table into the flat tensor, also where every value stays in its place."""
    if call.x.dim() > 1 or not numpy.array_equal(places.ravel(), range(call.file_batch * call.shape(call.x)[0])):
        raise UnsupportedError("with a table of indexes")
    return call.reshape(call.x, [len(places) // call.file_batch, *places.shape[1:]])


def _picked(x: Tensor, dim: int, places: Sequence[int]) -> Tensor:
    return torch.cat([_indexed(x, {dim: slice(place, place + 1)}) for place in places], dim)


def _shuffled(x: Tensor, dim: int, width: int) -> Tensor:
    return torch.unflatten(x, dim, (-1, width)).transpose(dim, dim + 1).flatten(dim, dim + 1)


def depth_to_space(call: NodeCall) -> Tensor:
    side = call["blocksize"]
    if call.get("mode", "DCR") == "CRD":
        return torch.pixel_shuffle(call.x, side)
    blocks = torch.unflatten(call.x, 1, (side, side, -1))
    return blocks.permute(0, 3, 4, 1, 5, 2).flatten(4).flatten(2, 3)


def space_to_depth(call: NodeCall) -> Tensor:
    side = call["blocksize"]
    blocks = torch.unflatten(torch.unflatten(call.x, 3, (-1, side)), 2, (-1, side))
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)
