"""Boxes, and the flows that connect them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from archspec.diagram.content.topology import Wiring, is_dense_concat, is_pass, kind_of
from archspec.graph.graph import Node, Output
from archspec.graph.scope import Scope

Form = Literal[
    "layer",  # One op, with the norms and activations that go with it.
    "join",
    "block",  # A closed scope.
    "run",  # `parts` are the same thing `count` times in a row.
    "rest",  # `parts` are the `count` branches, slices or dense layers that are left out.
    "frame",  # An open scope, holding `parts`.
    "terminal",  # A named tensor that enters or leaves.
    "port",  # Where the one tensor of a scope with one input and one output enters or leaves; it is not drawn.
]

_MOST_DENSE_BOXES = 10


@dataclass(frozen=True, eq=False)
class Box:
    form: Form
    nodes: range  # For a terminal or a port, its tensor.
    scope: Scope  # The closed or open scope, or that of the main op.
    cover: Scope | None = None  # The outermost scope that holds this and nothing else.
    parts: tuple["Box", ...] = ()
    count: int = 1
    output: Output | None = None

    @property
    def period(self) -> tuple["Box", ...]:
        """The parts that a run repeats."""
        return self.parts[: len(self.parts) // self.count]

    @property
    def turns(self) -> list[tuple["Box", ...]]:
        """The parts of each time that a run repeats; a frame has one."""
        length = len(self.period)
        return [self.parts[start : start + length] for start in range(0, len(self.parts), length)]

    @property
    def shown_inside(self) -> tuple["Box", ...]:
        """The boxes that a still picture draws within this one."""
        if self.form == "run" and (len(self.period) > 1 or self.parts[0].form == "frame"):
            return self.period
        return self.parts if self.form == "frame" else ()

    @property
    def is_end(self) -> bool:
        return self.form in ("terminal", "port")


class Edge(NamedTuple):
    source: int  # Indexes into the flow's boxes.
    target: int
    tensor: int
    is_arc: bool = False  # A dense connection, which sweeps past the column.


@dataclass
class Flow:
    """Boxes in execution order, and their edges in the order of each box's inputs."""

    scope: Scope  # Names are relative to it.
    boxes: list[Box]
    edges: list[Edge] = field(default_factory=list)
    lanes: dict[int, int] = field(default_factory=dict)  # Of each tensor, if each resolution has one.

    def skips(self) -> set[Edge]:
        """The edges into a join from a box that another of its inputs is computed from."""
        earlier = [0] * len(self.boxes)  # For each box, a bit for every box that leads to it.
        indirect = [0] * len(self.boxes)  # The same, without the edges that end at it.
        for source, target, *_ in self.edges:
            earlier[target] |= earlier[source] | 1 << source
            indirect[target] |= earlier[source]
        joins = (edge for edge in self.edges if self.lanes or self.boxes[edge.target].form == "join")
        return {edge for edge in joins if indirect[edge.target] >> edge.source & 1}


def span(boxes: Sequence[Box]) -> range:
    return range(boxes[0].nodes.start, boxes[-1].nodes.stop)


def count_drawn(boxes: Sequence[Box]) -> int:
    return sum(count_drawn(box.shown_inside) or 1 for box in boxes)


def connect(wiring: Wiring, scope: Scope, boxes: Sequence[Box], whole: bool = False) -> Flow:
    """Add the ends and the edges to consecutive boxes, which are the `whole` network or a piece of it."""
    graph = wiring.graph
    if whole:
        entries = [_end("terminal", node) for node in graph.inputs]
        exits = [_end("terminal", graph.nodes[output.node], output) for output in graph.outputs]
    else:
        nodes = span(boxes)
        form: Form = "port" if wiring.is_one_to_one(nodes) else "terminal"
        entries = [
            _end(form, graph.nodes[id])
            for id in _in_order(
                wiring.entries(nodes), () if is_pass(scope) and len(scope.inputs) == 1 else scope.inputs
            )
        ]
        exits = [
            _end(form, graph.nodes[id])
            for id in _in_order(
                wiring.exits(nodes), () if is_pass(scope) and len(scope.outputs) == 1 else scope.outputs
            )
        ]
    flow = Flow(scope, [*entries, *boxes, *exits])
    outside = {box.nodes.start: index for index, box in enumerate(entries)}
    starts = [box.nodes.start for box in boxes]

    def holder(tensor: int) -> int:
        return outside[tensor] if tensor in outside else len(entries) + bisect_right(starts, tensor) - 1

    with_arcs = not whole and _is_short_dense_block(wiring, scope, boxes)
    for target, box in enumerate(boxes, start=len(entries)):
        node = graph.nodes[box.nodes.start]
        if box.form != "join":
            edges = [Edge(holder(tensor), target, tensor) for tensor in wiring.entries(box.nodes)]
        elif with_arcs:
            edges = [Edge(holder(tensor), target, tensor, holder(tensor) < target - 1) for tensor in node.inputs]
        else:
            edges = [Edge(holder(tensor), target, tensor) for tensor in wiring.sources[node.id]]
        # One wire stands for all the branches that are left out.
        keys = (edge.source if flow.boxes[edge.source].form == "rest" else ~edge.tensor for edge in edges)
        flow.edges += dict(zip(keys, edges, strict=True)).values()
    for target, box in enumerate(exits, start=len(entries) + len(boxes)):
        flow.edges.append(Edge(holder(box.nodes.start), target, box.nodes.start))
    return flow


def _in_order(tensors: list[int], own: Sequence[int]) -> list[int]:
    """What the scope itself reads or gives, and then what passes by `from`."""
    return [id for id in dict.fromkeys([*own, *tensors]) if id in tensors]


def _end(form: Form, node: Node, output: Output | None = None) -> Box:
    return Box(form, range(node.id, node.id + 1), node.scope, output=output)


def _is_short_dense_block(wiring: Wiring, scope: Scope, boxes: Sequence[Box]) -> bool:
    """Whether the boxes are one short column in which layers and concats take turns."""
    if kind_of(scope) != "dense_block" or len(boxes) > _MOST_DENSE_BOXES or span(boxes) != scope.node_ids:
        return False
    concats_alternate = all(is_dense_concat(wiring.graph.nodes[box.nodes.start]) for box in boxes[1::2])
    return concats_alternate and all(box.form != "join" and len(wiring.entries(box.nodes)) == 1 for box in boxes[::2])
