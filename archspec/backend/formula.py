"""Runs a formula's terms on tensors."""

import math
import string
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.backend.layers import safe_view, start_values
from archspec.ops.base import Shape
from archspec.ops.formula import Formula, terms
from archspec.ops.formula.shapes import ARITHMETIC

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name, None) or getattr(functional, name) for name in terms.ELEMENTWISE},
    **ARITHMETIC,
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
}


class FormulaLayer(nn.Module):
    """Holds a formula's weights under their names. It runs on any sizes with the ranks of `inputs`."""

    def __init__(self, op: Formula, *inputs: Shape) -> None:
        super().__init__()
        self._steps, self._result = op.typed(*inputs)
        self._operands, self._weights = op.operands, tuple(weight.name for weight in op.trained)
        for name, shape, init in op.trained:
            self.register_parameter(name, nn.Parameter(start_values(torch.empty(shape), init)))

    def forward(self, *inputs: Tensor) -> Tensor:
        values = dict(zip(self._operands, inputs, strict=True))
        for name in self._weights:
            values[name] = getattr(self, name)
        for name, term in self._steps:
            values[name] = _run(term, values)
        return safe_view(_run(self._result, values))

    def extra_repr(self) -> str:
        return "; ".join([*(f"{name} = {terms.text(term)}" for name, term in self._steps), terms.text(self._result)])


def _run(term: terms.Term, values: Mapping[str, Any]) -> Any:
    """A tensor or a number. Axes are counted from the end, so that what comes from weights needs no batch axis."""
    if isinstance(term, terms.Name):
        return values[term.name]
    if isinstance(term, terms.Constant):
        return term.value
    arguments = [_run(argument, values) for argument in term.arguments]
    if isinstance(term, terms.Reduce):
        return _reduce(term, arguments[0])
    if isinstance(term, terms.Einsum):
        return _einsum(term, arguments)
    if isinstance(term, terms.Index):
        return arguments[0][(..., *[slice(cut.start, cut.stop, cut.step) for cut in term.cuts])]
    rank = len(term.shape)
    for place, argument in enumerate(term.arguments):
        if 0 < len(argument.shape) < rank:
            arguments[place] = arguments[place][(..., *[None] * (rank - len(argument.shape)))]
    if isinstance(term, terms.Apply):
        return _apply(term, arguments)
    if not term.batched:
        return torch.cat(arguments, term.axis - rank)
    has_batch = [argument.batched for argument in term.arguments]
    batch = arguments[has_batch.index(True)].shape[0]
    parts = [part if own else part.expand(batch, *[-1] * rank) for part, own in zip(arguments, has_batch, strict=True)]
    if (rank, term.axis) == (2, 1):  # Tokens have their channels last in memory, which `cat` keeps only for maps.
        return torch.cat([part.transpose(1, 2) for part in parts], 1).transpose(1, 2)
    return torch.cat(parts, term.axis - rank)


def _apply(term: terms.Apply, arguments: list[Any]) -> Any:
    function = _FUNCTIONS[term.function]
    tensors = [value for value, argument in zip(arguments, term.arguments, strict=True) if argument.shape]
    constants = [isinstance(argument, terms.Constant) for argument in term.arguments]
    if term.function in ARITHMETIC or len(tensors) == len(arguments) or (tensors and constants == [False, True, True]):
        return function(*arguments)
    # These take only tensors. One on the CPU that has no axes goes with tensors of any type, on any device.
    for place, argument in enumerate(term.arguments):
        if tensors and constants[place]:
            arguments[place] = tensors[0].new_full((), arguments[place])
        elif not argument.shape:
            number = torch.ones((), dtype=torch.float64, device="cpu") * arguments[place]
            # A product, since a CUDA graph cannot capture a copy from the CPU.
            arguments[place] = tensors[0].new_ones(()) * number.to(tensors[0].dtype) if tensors else number
    return function(*arguments)


def _reduce(term: terms.Reduce, x: Tensor) -> Any:
    dims = [int(axis) - len(term.arguments[0].shape) for axis in term.axes]
    if term.function == "count":
        return math.prod([x.shape[dim] for dim in dims])
    if term.function == "var":
        return x.var(dims, correction=0, keepdim=True)
    if term.function != "softmax":
        return _FUNCTIONS[term.function](x, dims, keepdim=True)
    if len(dims) == 1:
        return x.softmax(dims[0])
    last = list(range(-len(dims), 0))
    moved = x.movedim(dims, last)
    return moved.flatten(last[0]).softmax(-1).reshape(moved.shape).movedim(last, dims)


def _einsum(term: terms.Einsum, arguments: list[Tensor]) -> Tensor:
    letters: dict[str, str] = {}
    sides = []
    for axes, batched in zip(
        (*term.inputs, term.output), [each.batched for each in (*term.arguments, term)], strict=True
    ):
        sides.append(
            "..." * batched + "".join([letters.setdefault(axis, string.ascii_letters[len(letters)]) for axis in axes])
        )
    result = torch.einsum(f"{','.join(sides[:-1])}->{sides[-1]}", *arguments)
    return result if term.output else result[..., None]
