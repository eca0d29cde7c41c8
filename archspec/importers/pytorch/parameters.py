"""Follows a tensor that a model makes without its input back to the parameters whose values it holds.

Each value of a tensor is known by its index in the flattened tensor. To learn which of a parameter's values stands
where, each operator that moved them is also applied to their indexes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from archspec.importers.pytorch.aten_graph import (
    COPIES,
    DROPOUTS,
    PERMUTES,
    RESHAPES,
    AtenCall,
    Value,
    replace_all,
)
from archspec.importers.trace import ModelTensor, UnsupportedError
from archspec.ops.base import Shape

COMPUTED = "with weights that are computed or fixed"
_KEEP_ORDER = COPIES | RESHAPES | DROPOUTS  # A formula has no dropout, and the import says so in a note.
_PICKS = {"slice", "select", "unbind", "chunk", "split", "split_with_sizes", "flip", "index", "index_select"}
_MOVES = _KEEP_ORDER | PERMUTES | _PICKS | {"expand", "embedding", "gather"}


def numbering(shape: Shape) -> Tensor:
    """The index of each value of a tensor of this shape."""
    return torch.arange(math.prod(shape), device="cpu").view(shape)


def is_distinct(index: Tensor) -> bool:
    return int(index.flatten().bincount().max()) == 1


def uniform_value(tensor: Tensor | None) -> float | None:
    """The value that a tensor has throughout."""
    if tensor is None or tensor.is_meta or not tensor.numel():
        return None
    first = tensor.detach()[(0,) * tensor.dim()]
    return float(first) if bool((tensor == first).all()) else None


def initial_value(parameter: Tensor) -> float | None:
    """How a weight is initialised, if it still has one value throughout and its source has not marked it as trained."""
    value = None if getattr(parameter, "is_trained", False) else uniform_value(parameter)
    return None if value is None or not math.isfinite(value) else float(f"{value:.6g}")


def is_hann_window(table: Tensor | None) -> bool:
    """To within the rounding of float32, in which a model stores it."""
    if table is None or table.is_meta or table.dim() != 1:
        return False
    exact = torch.hann_window(len(table), dtype=torch.float64, device="cpu")
    return torch.allclose(table.to(exact), exact, 0, 1e-6)


def collapsed(values: Tensor, rounding: float = 0) -> Tensor:
    """With size 1 along the axes where nothing changes, beyond a relative `rounding`."""
    for axis in range(values.dim()):
        first = values.narrow(axis, 0, 1)
        if torch.allclose(values, first, rounding, 0) if rounding else bool((values == first).all()):
            values = first
    return values


def origin(value: Value, index: Tensor) -> tuple[Value, Tensor]:
    """Follows some of a tensor's values back through the operators that only moved them."""
    while (call := value.call) is not None and _only_moves(call):
        source = call.inputs[0]
        if call.name == "expand":
            index = numbering(source.shape).expand(value.shape).flatten()[index]
        elif call.name not in _KEEP_ORDER:
            index = evaluate(value, {source: numbering(source.shape)}).flatten()[index]
        value = source
    return value, index


def _only_moves(call: AtenCall) -> bool:
    """Its first argument is what it moves. Any others must be fixed indexes."""
    if call.name not in _MOVES or call.refusal:
        return False
    cast = call.arguments.get("dtype")
    rounds = cast is not None and not cast.is_floating_point
    return not rounds and all(index.table is not None for index in call.inputs[1:])


def evaluate(value: Value, known: dict[Value, Tensor]) -> Tensor:
    """A tensor's values, from those that are `known`. Other parameters get random ones, which join `known`."""
    if value in known:
        return known[value]
    call = value.call
    if value.table is not None and not (call and call.inputs and call.inputs[0] in known):
        return table_of(value)
    if call is None:
        generator = torch.Generator().manual_seed(len(known))
        known[value] = torch.rand(value.shape, generator=generator, dtype=torch.float64, device="cpu") + 0.1
    elif call.operator is None or call.refusal:
        raise UnsupportedError(COMPUTED)
    elif call.name in _KEEP_ORDER:
        known[value] = evaluate(call.inputs[0], known).reshape(value.shape)
    else:
        arguments = replace_all(call.arguments, Value, lambda source: evaluate(source, known).clone())
        try:
            result = call.operator(**arguments)
        except RuntimeError:  # It needs another type, or other values than random ones.
            raise UnsupportedError(COMPUTED) from None
        known[value] = result if isinstance(result, Tensor) else result[call.outputs.index(value)]
    return known[value]


def table_of(value: Value) -> Tensor:
    """A fixed table's values on the CPU, with floats in float64."""
    assert value.table is not None
    if value.table.is_meta:
        raise UnsupportedError("with a table that has no values")
    table = value.table.detach().cpu()
    return table.double() if table.is_floating_point() else table


def model_tensor(value: object) -> ModelTensor | None:
    """The weight of a layer, if it is a parameter, or a part of one in any order."""
    if not isinstance(value, Value) or value.table is not None:
        return None
    if value.parameter is not None:
        return ModelTensor(value.parameter, name=value.name)
    source, index = origin(value, numbering(value.shape))
    if source.parameter is None or not is_distinct(index):
        return None
    return ModelTensor(source.parameter, index, source.name)


def model_tensors(**values: object) -> dict[str, ModelTensor]:
    """A layer's weights by name, without those that are None. Any that `model_tensor` cannot give is refused."""
    tensors = {}
    for name, value in values.items():
        if tensor := model_tensor(value):
            tensors[name] = tensor
        elif value is not None:
            raise UnsupportedError(COMPUTED)
    return tensors


class Standardized(NamedTuple):
    weight: Value
    eps: float
    gain: Value | None = None  # For each filter, after standardising.


def standardized(filters: Value) -> Standardized | None:
    """What a convolution's filters are made from, if each is given a mean of 0 and a variance of 1."""
    if filters.call is None or filters.table is not None:
        return None
    source, index = origin(filters, numbering(filters.shape))
    if source.call is None or not torch.equal(index, numbering(filters.shape)):
        return None
    if source.call.name == "batch_norm":
        return _standardized_by_batch_norm(source.call, filters.shape)
    known: dict[Value, Tensor] = {}
    result = evaluate(filters, known).flatten(1)
    weight, *others = (each for each in known if each.parameter is not None)
    if others or weight.shape != filters.shape:
        return None
    variance, mean = torch.var_mean(known[weight].flatten(1), 1, correction=0, keepdim=True)
    centred = known[weight].flatten(1) - mean
    measured_eps = (centred[0].norm() / result[0].norm()) ** 2 - variance[0]
    eps = float(f"{float(measured_eps):.3g}")
    fits = eps > 1e-13 and torch.allclose(result, centred / (variance + eps).sqrt(), 0, 1e-11)
    return Standardized(weight, eps) if fits else None


def _standardized_by_batch_norm(call: AtenCall, shape: Shape) -> Standardized | None:
    """timm calls `batch_norm` on the filters, as one sample with a channel for each."""
    rows, gain = call.arguments["input"], call.arguments["weight"]
    if call.arguments["running_mean"] or call.arguments["bias"] or rows.shape[:2] != (1, shape[0]):
        return None
    weight, index = origin(rows, numbering(shape))
    if weight.parameter is None or not torch.equal(index, numbering(shape)):
        return None
    return Standardized(weight, call.arguments["eps"], gain)
