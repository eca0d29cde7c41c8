"""An ONNX file as plain data. Tensors are known by their names, as they are in the file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy
import torch
from onnx import TensorProto

from archspec.diagnostics import quoted

Array = numpy.ndarray[Any, Any]

SIZE_READERS = ("Shape", "Size")
LINEAR_LAYERS = ("Conv", "ConvTranspose", "Gemm", "Linear", "MatMul")


class SourceModule(NamedTuple):
    """One of the modules that a node came from, as far as its exporter noted them."""

    name: str  # Within the module round it. An item of a list has both parts, as in `blocks.3`.
    kind: str  # Its class, if the file says.

    @property
    def is_numbered(self) -> bool:
        return self.name.rpartition(".")[2].isdigit()


@dataclass(eq=False)
class OnnxNode:
    op: str  # With its domain, unless that is ONNX's own.
    inputs: list[str]  # An empty name stands for one that is left out.
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    proto: Any = None  # For a node that stands for several of the file's, that of the main one, if any.
    modules: tuple[SourceModule, ...] = ()  # From the outside in.

    def __str__(self) -> str:
        return f"the {self.op} node {quoted((self.proto and self.proto.name) or self.outputs[0])}"


class OnnxPort(NamedTuple):
    """An input or output. Its sizes include the batch's, and are None where the file leaves them open."""

    name: str
    sizes: tuple[int | None, ...]
    dtype: Any = None
    id_count: int | None = None  # For an input of ids, the number of rows in the table that they index.


@dataclass(frozen=True)
class OnnxModel:
    source: Any  # What ONNX Runtime opens: the file's path, or a proto if it had to be converted.
    opset: int
    inputs: list[OnnxPort]
    unread: dict[str, Array]  # Values for the inputs that nothing reads, which ONNX Runtime still asks for.
    output_ports: list[OnnxPort]
    nodes: list[OnnxNode]  # In order, those that the outputs need, apart from those that gave the `constants`.
    constants: dict[str, Array]
    fixed: frozenset[str]  # The constants that are tables, such as a detector's anchors, and not trained weights.
    metadata: dict[str, str]

    @property
    def outputs(self) -> list[str]:
        return [port.name for port in self.output_ports]

    @cached_property
    def producers(self) -> dict[str, OnnxNode]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def activations(self) -> set[str]:
        """The tensors that follow from the inputs' values. The others follow from constants and sizes alone."""
        found = {port.name for port in self.inputs}
        for node in self.nodes:
            if node.op not in SIZE_READERS and not found.isdisjoint(node.inputs):
                found.update(name for name in node.outputs if name)
        return found

    @cached_property
    def precision(self) -> torch.dtype:
        """The coarsest type of float in which the file computes."""
        casts = {node.attributes.get("to") for node in self.nodes if node.op == "Cast"}
        types = {array.dtype.name for array in self.constants.values()}
        if TensorProto.BFLOAT16 in casts or "bfloat16" in types:
            return torch.bfloat16
        return torch.float16 if TensorProto.FLOAT16 in casts or "float16" in types else torch.float32

    def constants_of(self, node: OnnxNode) -> list[Array]:
        return [self.constants[name] for name in node.inputs if name in self.constants]


def is_float(array: Array) -> bool:
    """NumPy does not count bfloat16 among its floats."""
    return "float" in array.dtype.name


def needed_for(nodes: Iterable[OnnxNode], outputs: Sequence[str]) -> list[OnnxNode]:
    wanted = set(outputs)
    kept = []
    for node in reversed(list(nodes)):
        if any(name in wanted for name in node.outputs if name):
            kept.append(node)
            wanted.update(node.inputs)
    return kept[::-1]
