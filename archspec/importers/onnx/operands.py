"""Decides what an operand of arithmetic is, if it is no tensor of the batch: a number, a fixed table or a weight.

A table that the file computes from the input's size is computed here by torch, so that the trace sees how:

    Sin(Cast(Range(0, length, 1)))   ->   torch.arange(length).sin()   ->   sin(position(x, 1))
"""

from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor

from archspec.importers.onnx.calls import NodeCall
from archspec.importers.onnx.elementwise import ELEMENTWISE
from archspec.importers.onnx.model import SIZE_READERS, Array, OnnxModel, OnnxNode, is_float

_POSITION_OPS = ("Range", "Trilu", "CumSum")


def operand(call: NodeCall, place: int, weight_name: str = "") -> Any:
    """Gives an input as torch takes it. `weight_name` is for the case that it is trained."""
    value = call.inputs[place]
    if value is None or isinstance(value, Tensor):
        return value
    if value.size == 1 and not call.state.has_learned_scalar and not call.is_trained(place):
        return call.fixed(value) if value.dtype == bool else call.number(value)
    return tensor_operand(call, place, weight_name)


def tensor_operand(call: NodeCall, place: int, weight_name: str = "") -> Tensor:
    """As `operand`, for a function that takes no plain numbers."""
    value, name = call.inputs[place], call.node.inputs[place]
    if isinstance(value, Tensor):
        return value
    sources = _sources(name, call.run.model)
    if any(isinstance(source, OnnxNode) and source.op in _POSITION_OPS for source in sources):
        return _Table(call).tensor(name)
    if _has_trained(sources, call.run.model) or call.state.has_learned_scalar:
        weight: Tensor = call.weight(place, weight_name or _weight_name(call.node.op, place))
        return weight
    return call.fixed(value)


def _has_trained(sources: set[str | OnnxNode], model: OnnxModel) -> bool:
    return any(isinstance(source, str) and source not in model.fixed for source in sources)


def _weight_name(op: str, place: int) -> str:
    if op in ("Add", "Sub", "Gemm"):
        return "bias"
    return "weight" if place < 2 else f"weight{place}"


def _sources(name: str, model: OnnxModel) -> set[str | OnnxNode]:
    """Finds the constants and nodes that a tensor follows from, as far back as the nodes that read sizes."""
    found: set[str | OnnxNode] = set()
    pending = [name]
    while pending:
        name = pending.pop()
        node = model.producers.get(name)
        if name in model.constants:
            found.add(name)
        elif node is not None and node not in found and node.op not in SIZE_READERS:
            found.add(node)
            pending += node.inputs
    return found


class _Table:
    """Computes one operand from sizes and constants, without a batch."""

    def __init__(self, call: NodeCall) -> None:
        self.call = call
        self.known: dict[str, Tensor] = {}

    def array(self, name: str) -> Array:
        array: Array = self.call.run.get(name)
        return array

    def value(self, name: str) -> Any:
        """Gives a single value as a number, which is how a size reaches a formula."""
        if not name:
            return None
        array = self.array(name)
        return self.call.number(array) if array.size == 1 and array.dtype != bool else self.tensor(name)

    def tensor(self, name: str) -> Tensor:
        if name not in self.known:
            self.known[name] = self._compute(name)
        return self.known[name]

    def _compute(self, name: str) -> Tensor:
        model, array = self.call.run.model, self.array(name)
        node = model.producers.get(name)
        if node is not None and array.size > 1:
            if node.op in ELEMENTWISE and (is_float(array) or node.op != "Div"):  # ONNX's integer Div truncates.
                return ELEMENTWISE[node.op](*map(self.value, node.inputs), **node.attributes).reshape(array.shape)
            if node.op in _TABLE_OPERATORS:
                return _TABLE_OPERATORS[node.op](self, node, array.shape)
        if _has_trained(_sources(name, model), model):  # Such as the rows of a learned table of positions.
            return self.call.parameter(f"weight{len(self.known) or ''}", name, array)
        return self.call.fixed(array)


def _range(table: _Table, node: OnnxNode, shape: tuple[int, ...]) -> Tensor:
    start, stop, step = (table.array(name).item() for name in node.inputs)
    return torch.arange(start, stop, step, device=table.call.device)


def _cast(table: _Table, node: OnnxNode, shape: tuple[int, ...]) -> Tensor:
    x = table.tensor(node.inputs[0])
    if node.attributes["to"] == TensorProto.BOOL:
        return x != 0
    return x.float() if is_float(table.array(node.outputs[0])) else x.long()


def _reshape(table: _Table, node: OnnxNode, shape: tuple[int, ...]) -> Tensor:
    return table.tensor(node.inputs[0]).reshape(shape)


def _concat(table: _Table, node: OnnxNode, shape: tuple[int, ...]) -> Tensor:
    return torch.cat([table.tensor(name) for name in node.inputs], node.attributes["axis"])


def _triangle(table: _Table, node: OnnxNode, shape: tuple[int, ...]) -> Tensor:
    function = torch.triu if node.attributes.get("upper", 1) else torch.tril
    diagonal = int(table.array(node.inputs[1]).item()) if any(node.inputs[1:]) else 0
    return function(table.tensor(node.inputs[0]), diagonal)


_TABLE_OPERATORS: dict[str, Callable[[_Table, OnnxNode, tuple[int, ...]], Tensor]] = {
    **dict.fromkeys(("Reshape", "Unsqueeze", "Squeeze", "Flatten", "Identity"), _reshape),
    "Range": _range,
    "Cast": _cast,
    "Concat": _concat,
    "Trilu": _triangle,
    "Expand": lambda table, node, shape: table.tensor(node.inputs[0]).expand(shape),
    "Transpose": lambda table, node, shape: table.tensor(node.inputs[0]).permute(node.attributes["perm"]),
}
