"""Runs torch functions on tensors without data. torch works their shapes out slowly, and a model repeats its calls."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from archspec.importers.pytorch.aten_graph import replaced

_MOST_KEPT = 20_000
# By call, the shape, strides and type of a new result; None where the result is the first argument, overwritten.
_results: dict[object, tuple[torch.Size, tuple[int, ...], torch.dtype] | None] = {}


def without_data(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, device="meta", dtype=torch.float32 if tensor.is_floating_point() else tensor.dtype)


def run(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tensors: list[Tensor] = []

    def described(tensor: Tensor) -> object:
        tensors.append(tensor)
        return tensor.shape, tensor.stride(), tensor.dtype

    key = function, repr(replaced((args, kwargs), Tensor, described))
    if not all(tensor.is_meta for tensor in tensors):
        return function(*args, **kwargs)
    if key in _results:
        if known := _results[key]:
            return torch.empty_strided(known[0], known[1], dtype=known[2], device="meta")
        torch.autograd.graph.increment_version(tensors[0])
        return tensors[0]
    version, before, result = tensors[0]._version, described(tensors[0]), function(*args, **kwargs)
    if isinstance(result, Tensor) and result.is_meta and len(_results) < _MOST_KEPT:
        if result is tensors[0] and result._version != version and described(result) == before:
            _results[key] = None
        elif not any(result.untyped_storage() is tensor.untyped_storage() for tensor in tensors):
            _results[key] = result.shape, result.stride(), result.dtype
    return result
