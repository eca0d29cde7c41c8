"""Runs a formula on torch's tensors."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.backend.layers import safe_view, start_values
from archspec.backend.sequences import match_precision, position
from archspec.ops.base import Shape
from archspec.ops.formula import Formula, terms
from archspec.ops.formula.lowering import PrimitiveCall, lower
from archspec.ops.formula.primitives import names_in
from archspec.ops.formula.shapes import ARITHMETIC

Dims = tuple[int, ...]


class FormulaLayer(nn.Module):
    """Holds a formula's weights under their names. It runs on any sizes with the ranks of `inputs`."""

    def __init__(self, op: Formula, *inputs: Shape) -> None:
        super().__init__()
        self._steps, self._result = op.typed(*inputs)
        self._operands = op.operands
        self._weights = tuple(weight.name for weight in op.own_weights)
        self._lowered = op.lowered(*inputs)
        for weight in op.trained:
            self.register_parameter(weight.name, nn.Parameter(start_values(torch.empty(weight.shape), weight.init)))
        for weight in op.fixed:
            self.register_buffer(weight.name, start_values(torch.empty(weight.shape), weight.init))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds only the terms, which are a stored format."""
        return {name: value for name, value in vars(self).items() if name != "_lowered"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._lowered = lower(terms.Program(self._steps, self._result), self._operands)

    def forward(self, *inputs: Tensor) -> Tensor:
        tensors = dict(zip(self._operands, inputs, strict=True))
        for name in self._weights:
            tensors[name] = getattr(self, name)
        return safe_view(self._lowered.run(tensors, apply))

    def extra_repr(self) -> str:
        return "; ".join([*(f"{name} = {terms.text(term)}" for name, term in self._steps), terms.text(self._result)])


def apply(call: PrimitiveCall, arguments: list[Any]) -> Any:
    """Runs one call. Values are tensors or plain numbers."""
    if call.primitive in _ON_TENSORS:
        return _ON_TENSORS[call.primitive](*_as_tensors(call, arguments))
    if call.primitive == "concat":
        return _concat(arguments, call)
    if call.primitive == "repeat":
        return arguments[0].repeat(arguments[1].shape[0], *[1] * len(call.term.shape))
    if call.primitive == "position":
        return position(arguments[0], call.options["dims"][0], len(call.term.shape))
    return _OTHERS[call.primitive](*arguments, **call.options)


def _as_tensors(call: PrimitiveCall, arguments: list[Any]) -> list[Any]:
    """The arguments with their plain numbers as tensors, since most of torch's functions take nothing else."""
    pairs = list(zip(call.arguments, arguments, strict=True))
    tensors = [value for argument, value in pairs if argument.term.shape]
    has_constant_bounds = call.primitive == "clamp" and all(each.primitive == "number" for each in call.arguments[1:])
    if len(tensors) == len(arguments) or (tensors and has_constant_bounds):
        return arguments
    converted = []
    for argument, value in pairs:
        if not argument.term.shape:
            value = _cast(value, tensors[0]) if tensors else _scalar(value)
        converted.append(value)
    return converted


def _scalar(number: Any) -> Tensor:
    """A tensor on the CPU that has no axes goes with tensors of any type, on any device."""
    scalar: Tensor = torch.ones((), dtype=torch.float64, device="cpu") * number
    return scalar


def _cast(value: Any, like: Tensor) -> Tensor:
    if isinstance(value, int | float):
        return like.new_full((), value)
    if isinstance(value, Tensor) and value.dim() > 0:
        return value.to(like.dtype)
    # A product, since a CUDA graph cannot capture a copy from the CPU.
    cast: Tensor = like.new_ones(()) * value
    return cast.to(like.dtype)


def _softmax(x: Tensor, dims: Dims) -> Tensor:
    if len(dims) == 1:
        return x.softmax(dims[0])
    last = tuple(range(-len(dims), 0))
    moved = x.movedim(dims, last)
    return moved.flatten(last[0]).softmax(-1).reshape(moved.shape).movedim(last, dims)


def _concat(parts: Sequence[Tensor], call: PrimitiveCall) -> Tensor:
    dim = call.options["dim"]
    joins_tokens = call.term.batched and len(call.term.shape) == 2 and dim == -1
    if joins_tokens:  # They have their channels last in memory, which `cat` keeps only for maps.
        return torch.cat([part.transpose(1, 2) for part in parts], 1).transpose(1, 2)
    return torch.cat(list(parts), dim)


_ON_TENSORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name, None) or getattr(functional, name) for name in names_in("elementwise")},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne},
}
del _ON_TENSORS["where"]  # It takes plain numbers.

_OTHERS: dict[str, Callable[..., Any]] = {
    **ARITHMETIC,
    "where": torch.where,
    "sum": lambda x, dims: x.sum(dims, keepdim=True),
    "mean": lambda x, dims: x.mean(dims, keepdim=True),
    "var": lambda x, dims: x.var(dims, correction=0, keepdim=True),
    "max": lambda x, dims: x.amax(dims, keepdim=True),
    "min": lambda x, dims: x.amin(dims, keepdim=True),
    "softmax": _softmax,
    "cumsum": lambda x, dims: x.cumsum(dims[0]),
    "flip": lambda x, dims: x.flip(dims),
    "count": lambda x, dims: math.prod([x.shape[dim] for dim in dims]),
    "einsum": lambda *tensors, equation: torch.einsum(equation, *tensors),
    "number": lambda value: value,
    "slice": lambda x, cuts: x[(..., *[slice(cut.start, cut.stop, cut.step) for cut in cuts])],
    "unsqueeze": lambda x, count: x[(..., *[None] * count)],
    "cast": _cast,
    "match_precision": match_precision,
}
