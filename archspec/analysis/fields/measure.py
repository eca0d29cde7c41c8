"""Carries dependences through the graph, and reads each tensor's figures from them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from archspec.analysis.fields.channels import uniform
from archspec.analysis.fields.dependence import AxisField, Dependence
from archspec.analysis.fields.layouts import Digit, fused, map_sizes
from archspec.analysis.fields.patterns import Rational
from archspec.analysis.fields.reach import through
from archspec.analysis.fields.tensors import TensorDependence
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Shape
from archspec.ops.joins import Concat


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
        tensor = live[node.id] = through(node.op, inputs, node.shape) if inputs else _input(graph, node)
        fields.append(_measure(node, tensor, inputs, [fields[source] for source in node.inputs]))
        for source in node.inputs:
            if graph.last_use[source] == node.id:
                live.pop(source, None)
    return fields


def _input(graph: Graph, node: Node) -> TensorDependence:
    axes = (AxisField(),) * len(graph.spatial_axes(node))
    # The positions of a sequence of ids lie where other tensors have their channels.
    layout = (fused([Digit(node.shape[0], axis=0)]),) if node.id in graph.id_sequences else None
    return TensorDependence(uniform(node.shape[0], Dependence({(node.id, layout): axes} if axes else {})), node.shape)


def _measure(
    node: Node, tensor: TensorDependence, inputs: Sequence[TensorDependence], theirs: Sequence[ReceptiveFields]
) -> ReceptiveFields:
    """A node's figures, from those of its inputs where that saves measuring each channel again."""
    channels, shape = tensor
    if inputs and channels is inputs[0].channels and shape[1:] == inputs[0].shape[1:]:
        return theirs[0]
    if isinstance(node.op, Concat) and all(
        layout is None for part in inputs for _, layout in part.channels.whole.local
    ):
        return _read(channels.whole, shape, theirs)
    parts = [_read(dependence, shape) for dependence in channels.distinct]
    return parts[0] if len(parts) == 1 else _read(channels.whole, shape, parts)


def _read(dependence: Dependence, shape: Shape, parts: Sequence[ReceptiveFields] = ()) -> ReceptiveFields:
    """Its figures. If it is that of several `parts` together, the widest unit is the widest of theirs."""
    if dependence.unknown:
        return ReceptiveFields((), dependence.pooled, exact=False)
    exact = dependence.exact and all([part.exact for part in parts])  # noqa: C419 (faster on huge joins)
    found: dict[int, list[ReceptiveField]] = {}
    for (source, layout), along in dependence.local.items():
        sizes = shape[1:] if layout is None else map_sizes(layout, len(along))
        field, is_certain = _field(source, along, sizes, parts)
        exact = exact and is_certain
        if field.widest and all(field.widest):
            found.setdefault(source, []).append(field)
    # Paths in different layouts cannot be laid over one another, so the wider one stands for both.
    exact = exact and all(len(each) == 1 for each in found.values())
    is_global = dependence.pooled or (dependence.scrambled and bool(found))
    has_no_figures = is_global and not dependence.local
    exact = (exact or has_no_figures) and not dependence.bounded
    return ReceptiveFields(tuple(map(widest_of, found.values())), is_global, exact)


def _field(
    source: int, along: Sequence[AxisField], sizes: Shape, parts: Sequence[ReceptiveFields]
) -> tuple[ReceptiveField, bool]:
    """The figures for one input, and whether they are exact."""
    axes: list[tuple[int, int, float, float]] = []  # The widest and smallest field, the stride and the offset.
    exact = True
    for axis, (field, units) in enumerate(zip(along, sizes, strict=True)):
        if axis and field is along[axis - 1] and units == sizes[axis - 1]:
            axes.append(axes[-1])
            continue
        extent, is_certain = (0, True) if parts else field.widest(units)
        exact = exact and is_certain
        axes.append((extent, field.narrowest(units), _plain(field.stride()), _plain(field.centre())))
    widest, smallest, stride, offset = zip(*axes, strict=True)
    if parts:
        widest = _widest(field.widest for part in parts for field in part.by_input if field.input == source)
    return ReceptiveField(source, widest, smallest, stride, offset), exact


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
