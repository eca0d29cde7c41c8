"""Boxes, each of which stands for a range of nodes, and the flows that connect them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from archspec.diagram.content.topology import Topology, is_dense_concat, kind_of
from archspec.graph.graph import Node, Output
from archspec.graph.scope import Scope

BoxKind = Literal[
    "layer",  # One op, with the norms and activations that go with it.
    "join",  # An add, a multiply or a concat.
    "block",  # A closed scope.
    "run",  # `parts` are the same thing `count` times in a row.
    "rest",  # `parts` are the `count` branches, slices or dense layers that are left out.
    "frame",  # An open scope, which holds `parts`.
    "terminal",  # A named tensor that enters or leaves.
    "port",  # Where the one tensor of a scope with one input and one output enters or leaves. It is not drawn.
]

_MOST_BOXES_WITH_ARCS = 10


@dataclass(frozen=True, eq=False)
class Box:
    kind: BoxKind
    nodes: range  # For a terminal or a port, its tensor.
    scope: Scope  # The closed or open scope, or that of the main op.
    cover: Scope | None = None  # The outermost scope that holds this box and nothing else.
    parts: tuple["Box", ...] = ()
    count: int = 1
    output: Output | None = None  # For a terminal that is an output of the network.

    @property
    def outer_scope(self) -> Scope:
        return self.cover or self.scope

    @property
    def period(self) -> tuple["Box", ...]:
        """The parts that a run repeats: a, b for the run a, b, a, b."""
        return self.parts[: len(self.parts) // self.count]

    @property
    def repetitions(self) -> list[tuple["Box", ...]]:
        """The parts of a run, cut into periods. A frame has one."""
        length = len(self.period)
        return [self.parts[start : start + length] for start in range(0, len(self.parts), length)]

    @property
    def is_run_of_one(self) -> bool:
        """Whether it repeats a single box, as `bottleneck x 3` does."""
        return self.kind == "run" and len(self.period) == 1

    @property
    def shown_inside(self) -> tuple["Box", ...]:
        """The boxes that a still picture draws within this one."""
        if self.kind == "frame":
            return self.parts
        if self.kind == "run" and (len(self.period) > 1 or self.parts[0].kind == "frame"):
            return self.period
        return ()

    @property
    def is_end(self) -> bool:
        return self.kind in ("terminal", "port")


class Edge(NamedTuple):
    source: int  # An index into the flow's boxes, as `target` is.
    target: int
    tensor: int
    is_arc: bool = False  # A dense connection, which sweeps past the column.


@dataclass
class Flow:
    """Boxes in execution order, and their edges in the order of each box's inputs."""

    scope: Scope  # Names are relative to it.
    boxes: list[Box]
    edges: list[Edge] = field(default_factory=list)
    lanes: dict[int, int] = field(default_factory=dict)  # The lane of each tensor, if the flow has lanes.

    def skips(self) -> set[Edge]:
        """The edges that reach a join directly from a box which also reaches it by a longer way.

        In `add(x, conv(x))`, that is the edge from x to the add. In lanes, any box with two inputs counts as a join.
        """
        # A set of boxes is a whole number here, with one bit for each box, since a flow may have 10,000.
        ancestors = [0] * len(self.boxes)
        far_ancestors = [0] * len(self.boxes)  # Those that are two or more edges away.
        for edge in self.edges:
            ancestors[edge.target] |= ancestors[edge.source] | (1 << edge.source)
            far_ancestors[edge.target] |= ancestors[edge.source]
        into_joins = [edge for edge in self.edges if self.lanes or self.boxes[edge.target].kind == "join"]
        return {edge for edge in into_joins if far_ancestors[edge.target] & (1 << edge.source)}


def closed(scope: Scope) -> Box:
    return Box("block", scope.node_ids, scope)


def span(boxes: Sequence[Box]) -> range:
    """The nodes of consecutive boxes."""
    return range(boxes[0].nodes.start, boxes[-1].nodes.stop)


def count_drawn(boxes: Sequence[Box]) -> int:
    """How many boxes a still picture shows, counting what a frame holds in place of the frame."""
    return sum(count_drawn(box.shown_inside) if box.shown_inside else 1 for box in boxes)


def closed_boxes(boxes: Sequence[Box]) -> list[Box]:
    """Every use of a closed scope, also those that runs and frames hold."""
    found = []
    for box in boxes:
        if box.kind == "block":
            found.append(box)
        found += closed_boxes(box.parts)
    return found


def connect(topology: Topology, scope: Scope, boxes: Sequence[Box], whole: bool = False) -> Flow:
    """Add the ends and the edges to consecutive boxes, which are the `whole` network or a piece of it."""
    entries, exits = _network_ends(topology) if whole else _scope_ends(topology, scope, span(boxes))
    flow = Flow(scope, [*entries, *boxes, *exits])
    entry_of_tensor = {box.nodes.start: index for index, box in enumerate(entries)}
    starts = [box.nodes.start for box in boxes]

    def source_of(tensor: int) -> int:
        if tensor in entry_of_tensor:
            return entry_of_tensor[tensor]
        return len(entries) + bisect_right(starts, tensor) - 1

    with_arcs = not whole and _is_short_dense_block(topology, scope, boxes)
    for target, box in enumerate(boxes, start=len(entries)):
        edges = []
        for tensor in _tensors_read(topology, box, with_arcs):
            source = source_of(tensor)
            is_arc = with_arcs and box.kind == "join" and source < target - 1
            edges.append(Edge(source, target, tensor, is_arc))
        flow.edges += _distinct(flow, edges)
    for target, box in enumerate(exits, start=len(entries) + len(boxes)):
        flow.edges.append(Edge(source_of(box.nodes.start), target, box.nodes.start))
    return flow


def _tensors_read(topology: Topology, box: Box, with_arcs: bool) -> Sequence[int]:
    if box.kind != "join":
        return topology.entries(box.nodes)
    if with_arcs:
        return topology.graph.nodes[box.nodes.start].inputs
    return topology.sources[box.nodes.start]


def _distinct(flow: Flow, edges: list[Edge]) -> list[Edge]:
    """One edge for each tensor, and one for all the branches that a `rest` box stands for."""
    by_origin: dict[Box | int, Edge] = {}
    for edge in edges:
        source = flow.boxes[edge.source]
        by_origin[source if source.kind == "rest" else edge.tensor] = edge
    return list(by_origin.values())


def _network_ends(topology: Topology) -> tuple[list[Box], list[Box]]:
    graph = topology.graph
    entries = [_end("terminal", node) for node in graph.inputs]
    exits = [_end("terminal", graph.nodes[output.node], output) for output in graph.outputs]
    return entries, exits


def _scope_ends(topology: Topology, scope: Scope, nodes: range) -> tuple[list[Box], list[Box]]:
    kind: BoxKind = "port" if topology.is_one_to_one(nodes) else "terminal"

    def ends(tensors: list[int], declared: Sequence[int]) -> list[Box]:
        # What the scope itself reads or gives comes first, and then what passes by `from`.
        if scope.role == "pass" and len(declared) == 1:
            declared = ()
        ordered = dict.fromkeys([*declared, *tensors])
        return [_end(kind, topology.graph.nodes[id]) for id in ordered if id in tensors]

    return ends(topology.entries(nodes), scope.inputs), ends(topology.exits(nodes), scope.outputs)


def _end(kind: BoxKind, node: Node, output: Output | None = None) -> Box:
    return Box(kind, range(node.id, node.id + 1), node.scope, output=output)


def _is_short_dense_block(topology: Topology, scope: Scope, boxes: Sequence[Box]) -> bool:
    """Whether the boxes are a whole dense block, in one short column of a layer, a concat, a layer, and so on."""
    if kind_of(scope) != "dense_block" or len(boxes) > _MOST_BOXES_WITH_ARCS or span(boxes) != scope.node_ids:
        return False
    layers, concats = boxes[::2], boxes[1::2]
    if not all(is_dense_concat(topology.graph.nodes[box.nodes.start]) for box in concats):
        return False
    return all(box.kind != "join" and len(topology.entries(box.nodes)) == 1 for box in layers)
