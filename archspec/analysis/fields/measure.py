"""Carries dependences through the graph, and reads each tensor's figures from them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from archspec.analysis.fields.channels import Channels, concatenate, overlay, uniform
from archspec.analysis.fields.dependence import AxisField, Dependence
from archspec.analysis.fields.moves import broadcast, moves
from archspec.analysis.fields.patterns import Rational
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Shape
from archspec.ops.joins import Concat, Join


class Field(NamedTuple):
    """How a tensor sees one input. Each figure is per axis, in that input's pixels."""

    input: int  # The input's node.
    widest: tuple[int, ...]
    smallest: tuple[int, ...]
    stride: tuple[float, ...]
    offset: tuple[float, ...]


class Fields(NamedTuple):
    """How a tensor sees the network's inputs."""

    by_input: tuple[Field, ...]  # Only the inputs that a local path leads from.
    is_global: bool
    exact: bool


def measure_fields(graph: Graph) -> list[Fields]:
    """The fields of every node, in order."""
    live: dict[int, Channels] = {}
    fields: list[Fields] = []
    for node in graph.nodes:
        channels = live[node.id] = _channels(graph, node, [live[source] for source in node.inputs])
        first = node.inputs[0] if node.inputs else None
        if first is not None and channels is live[first] and node.shape[1:] == graph.nodes[first].shape[1:]:
            fields.append(fields[first])
        elif isinstance(node.op, Concat):
            # From the parts' figures, so that a long chain of concats does not measure each channel again.
            fields.append(_read(channels.whole, node.shape, [fields[source] for source in node.inputs]))
        else:
            dependences = channels.distinct
            parts = [_read(dependence, node.shape) for dependence in dependences]
            fields.append(parts[0] if len(dependences) == 1 else _read(channels.whole, node.shape, parts))
        for source in node.inputs:
            if graph.last_use[source] == node.id:
                live.pop(source, None)
    return fields


def _channels(graph: Graph, node: Node, inputs: Sequence[Channels]) -> Channels:
    op, count = node.op, node.shape[0]
    if not inputs:
        return uniform(count, Dependence({node.id: (AxisField(),) * (len(node.shape) - 1)} if node.shape[1:] else {}))
    if isinstance(op, Concat):
        return concatenate(inputs)
    if isinstance(op, Join):
        stretched = zip(inputs, graph.input_shapes(node), strict=True)
        return overlay([_stretched(part, shape, node.shape) for part, shape in stretched], count)
    # Further inputs, as of `upsample: {like: ...}`, give only their size.
    shape = graph.nodes[node.inputs[0]].shape
    if op.reach in ("scramble", "axes", "mix", "terms", "declared"):
        if shape == node.shape:
            return inputs[0]
        whole = inputs[0].whole
        return uniform(count, Dependence({}, whole.pooled, whole.scrambled or bool(whole.local)))
    channels = inputs[0].read_by(op, shape, count)
    if op.reach == "global" or (op.reach == "resize" and op.kind == "pooling" and set(node.shape[1:]) == {1}):
        return uniform(count, Dependence({}, pooled=True))
    if op.reach == "statistics" and len(shape) > 1:
        return channels.mapped(lambda dependence: dependence._replace(pooled=True))
    found = moves(op, shape, node.shape)
    return channels.mapped(lambda dependence: dependence.after(found)) if found else channels


def _stretched(channels: Channels, shape: Shape, output: Shape) -> Channels:
    found = broadcast(shape, output)
    return channels.mapped(lambda dependence: dependence.after(found)) if found else channels


def _read(dependence: Dependence, shape: Shape, parts: Sequence[Fields] | None = None) -> Fields:
    """The figures of a dependence. If it is that of several `parts` together, the widest unit is the widest of theirs."""
    exact = dependence.exact and all([part.exact for part in parts or ()])  # noqa: C419 (faster on huge joins)
    found = []
    for source, along in dependence.local.items():
        axes: list[tuple[int, int, float, float]] = []
        for axis, (field, units) in enumerate(zip(along, shape[1:], strict=True)):
            if axis and field is along[axis - 1] and units == shape[axis]:
                axes.append(axes[-1])
                continue
            extent, certain = field.widest(units) if parts is None else (0, True)
            exact = exact and certain
            axes.append((extent, field.narrowest(units), _plain(field.stride()), _plain(field.centre())))
        widest, smallest, stride, offset = zip(*axes, strict=True)
        if parts is not None:
            widest = _widest(field.widest for part in parts for field in part.by_input if field.input == source)
        if widest and all(widest):
            found.append(Field(source, widest, smallest, stride, offset))
    return Fields(tuple(found), dependence.pooled or (dependence.scrambled and bool(found)), exact)


def _widest(extents: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(map(max, zip(*extents, strict=True)))


def _plain(number: Rational | float) -> float:
    """Whole numbers as integers, so that JSON shows 32 and not 32.0."""
    return int(number) if number == int(number) else float(number)
