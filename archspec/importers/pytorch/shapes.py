"""Works out the shapes of an operator's results, by running it on meta tensors, which hold no data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archspec.importers.pytorch.aten_graph import find_all, replace_all

META = torch.device("meta")
_MOST_CACHED = 20_000


class _Form(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "_Form":
        return cls(tensor.shape, tensor.stride(), tensor.dtype)


# torch works shapes out slowly, and a model repeats its calls.
_cache: dict[object, _Form] = {}


def without_data(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, device=META, dtype=_narrowed(tensor.dtype))


def run_on_meta(operator: Callable[..., Any], arguments: dict[str, Any], overwrites: bool = False) -> Any:
    """The operator's result, which shares memory with an argument just where a real result would."""
    arguments = replace_all(arguments, torch.dtype, _narrowed)
    if "device" in arguments:
        arguments["device"] = META
    tensors = list(find_all(arguments, Tensor))
    key = operator, repr(replace_all(arguments, Tensor, _Form.of))
    if key in _cache:
        form = _cache[key]
        return torch.empty_strided(form.shape, form.strides, dtype=form.dtype, device=META)
    result = replace_all(operator(**arguments), Tensor, lambda tensor: tensor.to(_narrowed(tensor.dtype)))
    if isinstance(result, Tensor) and len(_cache) < _MOST_CACHED and all(tensor.is_meta for tensor in tensors):
        is_view = any(result.untyped_storage() is tensor.untyped_storage() for tensor in tensors)
        if overwrites or not is_view:
            _cache[key] = _Form.of(result)
    return result


def run_recurrent_on_meta(operator: Callable[..., Any], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
    """torch would work out the shapes of every step, so it gets only the first."""
    sequence, dim = arguments["input"], 1 if arguments["batch_first"] else 0
    first, *states = run_on_meta(operator, arguments | {"input": sequence.narrow(dim, 0, 1)})
    return first.new_empty(*sequence.shape[:2], first.shape[2]), *states


def _narrowed(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.is_floating_point else dtype
