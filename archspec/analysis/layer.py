"""The figures of one op."""

import math
from dataclasses import dataclass
from typing import Any

from archspec.analysis.fields.measure import ReceptiveField, ReceptiveFields, widest_of
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Shape


@dataclass(frozen=True, slots=True)
class LayerAnalysis:
    """The spatial figures are per axis, in input pixels, and None where no local path leads from an input."""

    id: int
    path: str
    op: str
    shape: Shape
    params: int
    macs: int
    neurons: int
    connections: int
    training_only: bool
    receptive_field: tuple[int, ...] | None  # The extent that the widest-seeing unit depends on.
    smallest_field: tuple[int, ...] | None  # The same by the narrowest single path.
    stride: tuple[float, ...] | None
    offset: tuple[float, ...] | None  # The centre of the first unit's field; the first pixel is at 0.
    is_global: bool
    exact: bool  # False if a limit on the analysis's work made the spatial figures estimates.
    by_input: tuple[ReceptiveField, ...]

    def to_dict(self, graph: Graph) -> dict[str, Any]:
        entry: dict[str, Any] = {
            "path": self.path,
            "op": self.op,
            "shape": list(self.shape),
            "params": self.params,
            "macs": self.macs,
            "neurons": self.neurons,
            "connections": self.connections,
            **_spatial(self.receptive_field, self.smallest_field, self.stride, self.offset),
            "global": self.is_global,
            "exact": self.exact,
            "training_only": self.training_only,
        }
        if len(graph.inputs) > 1:
            entry["by_input"] = {graph.nodes[field.input].path: _spatial(*field[1:]) for field in self.by_input}
        return entry


def _spatial(*figures: tuple[float, ...] | None) -> dict[str, list[float] | None]:
    names = ("receptive_field", "smallest_field", "stride", "offset")
    return {name: None if values is None else list(values) for name, values in zip(names, figures, strict=True)}


def describe(graph: Graph, node: Node, fields: ReceptiveFields) -> LayerAnalysis:
    widest, smallest, stride, offset = widest_of(fields.by_input)[1:] if fields.by_input else (None,) * 4
    return LayerAnalysis(
        node.id,
        node.path,
        node.op.key,
        node.shape,
        graph.parameters(node),
        graph.macs(node),
        math.prod(node.shape),
        node.op.links(graph.input_shapes(node), node.shape) if node.inputs else 0,
        node.id in graph.training_only,
        widest,
        smallest,
        stride,
        offset,
        fields.is_global,
        fields.exact,
        fields.by_input,
    )
