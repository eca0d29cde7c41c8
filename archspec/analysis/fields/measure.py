"""Carries views through the graph, and reads each tensor's figures from them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from archspec.analysis.fields.channels import Channels, concatenate, overlay, uniform
from archspec.analysis.fields.steps import broadcast, steps
from archspec.analysis.fields.strand import Rational
from archspec.analysis.fields.view import Sight, View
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
            views = channels.distinct
            parts = [_read(view, node.shape) for view in views]
            fields.append(parts[0] if len(views) == 1 else _read(channels.whole, node.shape, parts))
        for source in node.inputs:
            if graph.last_use[source] == node.id:
                live.pop(source, None)
    return fields


def _channels(graph: Graph, node: Node, inputs: Sequence[Channels]) -> Channels:
    op, count = node.op, node.shape[0]
    if not inputs:
        return uniform(count, View({node.id: (Sight(),) * (len(node.shape) - 1)} if node.shape[1:] else {}))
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
        return uniform(count, View({}, whole.pooled, whole.scrambled or bool(whole.sights)))
    channels = inputs[0].read_by(op, shape, count)
    if op.reach == "global" or (op.reach == "resize" and op.kind == "pooling" and set(node.shape[1:]) == {1}):
        return uniform(count, View({}, pooled=True))
    if op.reach == "statistics" and len(shape) > 1:
        return channels.mapped(lambda view: view._replace(pooled=True))
    moves = steps(op, shape, node.shape)
    return channels.mapped(lambda view: view.after(moves)) if moves else channels


def _stretched(channels: Channels, shape: Shape, output: Shape) -> Channels:
    moves = broadcast(shape, output)
    return channels.mapped(lambda view: view.after(moves)) if moves else channels


def _read(view: View, shape: Shape, parts: Sequence[Fields] | None = None) -> Fields:
    """The figures of a view. If it is that of several `parts` together, the widest unit is the widest of theirs."""
    exact = view.exact and all([part.exact for part in parts or ()])  # noqa: C419 (faster on huge joins)
    found = []
    for source, sights in view.sights.items():
        axes: list[tuple[int, int, float, float]] = []
        for axis, (sight, units) in enumerate(zip(sights, shape[1:], strict=True)):
            if axis and sight is sights[axis - 1] and units == shape[axis]:
                axes.append(axes[-1])
                continue
            extent, certain = sight.widest(units) if parts is None else (0, True)
            exact = exact and certain
            axes.append((extent, sight.narrowest(units), _plain(sight.stride()), _plain(sight.centre())))
        widest, smallest, stride, offset = zip(*axes, strict=True)
        if parts is not None:
            widest = _widest(field.widest for part in parts for field in part.by_input if field.input == source)
        if widest and all(widest):
            found.append(Field(source, widest, smallest, stride, offset))
    return Fields(tuple(found), view.pooled or (view.scrambled and bool(found)), exact)


def _widest(extents: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(map(max, zip(*extents, strict=True)))


def _plain(number: Rational | float) -> float:
    """Whole numbers as integers, so that JSON shows 32 and not 32.0."""
    return int(number) if number == int(number) else float(number)
