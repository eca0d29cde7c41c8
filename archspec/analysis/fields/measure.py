"""Carries dependences through the graph, and reads each tensor's figures from them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from archspec.analysis.fields.channels import uniform
from archspec.analysis.fields.dependence import AxisField, Dependence
from archspec.analysis.fields.layouts import map_sizes
from archspec.analysis.fields.patterns import Rational
from archspec.analysis.fields.reach import through
from archspec.analysis.fields.tensors import TensorDependence
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Shape


class ReceptiveField(NamedTuple):
    """How a tensor sees one input. Each figure is per axis, in that input's pixels."""

    input: int  # The input's node.
    widest: tuple[int, ...]
    smallest: tuple[int, ...]
    stride: tuple[float, ...]
    offset: tuple[float, ...]


class ReceptiveFields(NamedTuple):
    """How a tensor sees the network's inputs."""

    by_input: tuple[ReceptiveField, ...]  # Only the inputs that a local path leads from.
    is_global: bool
    exact: bool


def measure_fields(graph: Graph) -> list[ReceptiveFields]:
    """The fields of every node, in order."""
    live: dict[int, TensorDependence] = {}
    fields: list[ReceptiveFields] = []
    for node in graph.nodes:
        inputs = [live[source] for source in node.inputs]
        channels, shape = live[node.id] = through(node.op, inputs, node.shape) if inputs else _input(node)
        if inputs and channels is inputs[0].channels and shape[1:] == inputs[0].shape[1:]:
            fields.append(fields[node.inputs[0]])
        elif node.op.reach == "stack" and all(
            layout is None for part in inputs for _, layout in part.channels.whole.local
        ):
            # From the parts' figures, so that a long chain of concats does not measure each channel again.
            fields.append(_read(channels.whole, shape, [fields[source] for source in node.inputs]))
        else:
            parts = [_read(dependence, shape) for dependence in channels.distinct]
            fields.append(parts[0] if len(parts) == 1 else _read(channels.whole, shape, parts))
        for source in node.inputs:
            if graph.last_use[source] == node.id:
                live.pop(source, None)
    return fields


def _input(node: Node) -> TensorDependence:
    axes = (AxisField(),) * (len(node.shape) - 1)
    return TensorDependence(uniform(node.shape[0], Dependence({(node.id, None): axes} if axes else {})), node.shape)


def _read(dependence: Dependence, shape: Shape, parts: Sequence[ReceptiveFields] | None = None) -> ReceptiveFields:
    """Its figures. If it is that of several `parts` together, the widest unit is the widest of theirs."""
    exact = dependence.exact and all([part.exact for part in parts or ()])  # noqa: C419 (faster on huge joins)
    found: dict[int, list[ReceptiveField]] = {}
    for (source, layout), along in () if dependence.unknown else dependence.local.items():
        axes: list[tuple[int, int, float, float]] = []
        sizes = shape[1:] if layout is None else map_sizes(layout, len(along))
        for axis, (field, units) in enumerate(zip(along, sizes, strict=True)):
            if axis and field is along[axis - 1] and units == sizes[axis - 1]:
                axes.append(axes[-1])
                continue
            extent, certain = field.widest(units) if parts is None else (0, True)
            exact = exact and certain
            axes.append((extent, field.narrowest(units), _plain(field.stride()), _plain(field.centre())))
        widest, smallest, stride, offset = zip(*axes, strict=True)
        if parts is not None:
            widest = _widest(field.widest for part in parts for field in part.by_input if field.input == source)
        if widest and all(widest):
            found.setdefault(source, []).append(ReceptiveField(source, widest, smallest, stride, offset))
    is_global = dependence.pooled or (dependence.scrambled and bool(found))
    # Paths in different layouts cannot be laid over one another, so the wider one stands for both.
    exact = (exact and all(len(each) == 1 for each in found.values())) or (
        is_global and not dependence.local and not dependence.unknown
    )
    return ReceptiveFields(tuple(map(widest_of, found.values())), is_global, exact)


def widest_of(fields: Sequence[ReceptiveField]) -> ReceptiveField:
    """Along each axis, the figures of the widest; the smallest field is that of any. The most axes decide."""
    if len(fields) == 1:
        return fields[0]
    axes = range(max(len(field.widest) for field in fields))
    fields = [field for field in fields if len(field.widest) == len(axes)]
    chosen = [max(fields, key=lambda field: field.widest[axis]) for axis in axes]
    return ReceptiveField(
        chosen[0].input,
        tuple(chosen[axis].widest[axis] for axis in axes),
        tuple(min(field.smallest[axis] for field in fields) for axis in axes),
        tuple(chosen[axis].stride[axis] for axis in axes),
        tuple(chosen[axis].offset[axis] for axis in axes),
    )


def _widest(extents: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(map(max, zip(*extents, strict=True)))


def _plain(number: Rational | float) -> float:
    """Whole numbers as integers, so that JSON shows 32 and not 32.0."""
    return int(number) if number == int(number) else float(number)
