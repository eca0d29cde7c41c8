"""The wires of a chart, the words on them, and the lanes that they run in."""

from collections import Counter

from archspec.diagram.content import wording
from archspec.diagram.content.boxes import Flow
from archspec.diagram.content.chart import Chart, Vertex, Wire, WireStyle
from archspec.diagram.content.notation import Notation
from archspec.diagram.content.wiring import Wiring, is_named, kind_of

_LEAST_PART = 3  # Boxes that earn a heading.
_LEAST_TALL = 3  # Lanes that enter a box for it to reach across them.


def wire_up(
    wiring: Wiring, flow: Flow, vertices: list[Vertex], notation: Notation, is_overview: bool, is_framed: bool
) -> Chart:
    nodes, skips = wiring.graph.nodes, flow.skips()
    chart = Chart(vertices, [], _lane_titles(wiring, flow, notation))
    inputs = {edge.target: edge.tensor for edge in reversed(flow.edges)}
    for edge in flow.edges:
        source, target = vertices[edge.source], vertices[edge.target]
        # What passes a gate is the trunk, and a split's slices are equals.
        is_skip = edge in skips and kind_of(target.box.scope) not in ("multiply", "split")
        if flow.lanes and target.outline != "add":  # A detour within the lane is not what a reader calls a skip.
            passed = flow.boxes[edge.source + 1 : edge.target]
            is_skip = is_skip and any(wiring.levels[box.nodes[-1]] != wiring.levels[edge.tensor] for box in passed)
        style: WireStyle = "training" if target.training_only else "skip" if is_skip else "plain"
        lane = flow.lanes.get(edge.tensor, 0)
        chart.wires.append(Wire(edge.source, edge.target, "arc" if edge.is_arc else style, edge.tensor, lane))

        shape, sizes = nodes[edge.tensor].shape, notation.sizes(edge.tensor)
        before = nodes[inputs[edge.source]].shape if edge.source in inputs else ()
        is_wanted = before != shape or target.box.is_end or (is_overview and source.is_block)
        if flow.lanes and chart.lanes[lane] == wording.times(sizes[1:]):
            # The lane says the size, and a convolution's title the channels.
            is_said = source.node is not None and nodes[source.node].op.kind == "convolution"
            is_wanted, sizes = source.is_block or (before[:1] != shape[:1] and not is_said), sizes[:1]
        is_outside = is_framed and "port" in (source.outline, target.outline)  # The frame's own wires say it.
        if is_wanted and not is_outside and (flow.lanes or edge.tensor == source.box.nodes[-1]):
            source.labels[edge.tensor] = wording.times(sizes)
        if source.box.form == "rest" and source.labels and target.box.form == "join":
            parts = (id for id in nodes[target.box.nodes.start].inputs if id in source.box.nodes)
            source.labels = {edge.tensor: f"{wording.either(wording.times(notation.sizes(id)) for id in parts)} each"}

    for vertex in vertices:
        if vertex.outline in ("add", "multiply") and vertex.caption:  # A circle has no room for its name.
            _prefix(vertex, vertex.box.nodes[-1], vertex.caption)
            vertex.caption = ""
    for tensor, names in _input_names(wiring, flow).items():
        _prefix(next(vertices[edge.source] for edge in flow.edges if edge.tensor == tensor), tensor, ", ".join(names))
    if flow.lanes:
        _assign_lanes(chart)
        _thin_captions(wiring, vertices)
        chart.parts = _parts(flow) if is_overview else None
    return chart


def _input_names(wiring: Wiring, flow: Flow) -> dict[int, list[str]]:
    """What the layers that tell their inputs apart call each tensor."""
    names: dict[int, dict[str, None]] = {}
    for node in (wiring.graph.nodes[box.nodes.start] for box in flow.boxes if box.form == "layer"):
        if len(node.value_inputs) > 1:
            for tensor, name in zip(node.value_inputs, wording.input_names(node.op), strict=False):
                names.setdefault(tensor, {})[wording.shorten(name, 16)] = None
    return {tensor: list(each) for tensor, each in names.items() if any(edge.tensor == tensor for edge in flow.edges)}


def _prefix(vertex: Vertex, tensor: int, name: str) -> None:
    vertex.labels[tensor] = ": ".join(filter(None, [name, vertex.labels.get(tensor)]))


def _lane_titles(wiring: Wiring, flow: Flow, notation: Notation) -> list[str]:
    """The most common size in each lane."""
    sizes: list[Counter[str]] = [Counter() for _ in set(flow.lanes.values())]
    for tensor, lane in flow.lanes.items():
        if max(wiring.graph.nodes[tensor].shape[1:], default=1) > 1 or not sizes[lane]:
            sizes[lane][wording.times(notation.sizes(tensor)[1:])] += 1
    return [max(counts, key=lambda size: (bool(size), counts[size])) for counts in sizes]


def _assign_lanes(chart: Chart) -> None:
    """A box stands in the lane of its result. One that gives several resolutions reaches across all of its own."""
    for index, vertex in enumerate(chart.vertices):
        inputs = {wire.lane for wire in chart.wires if wire.target == index}
        outputs = {wire.lane for wire in chart.wires if wire.source == index} or inputs
        lanes = inputs | outputs if len(outputs) > 1 or (vertex.is_block and len(inputs) >= _LEAST_TALL) else outputs
        vertex.lanes = range(min(lanes), max(lanes) + 1)


def _thin_captions(wiring: Wiring, vertices: list[Vertex]) -> None:
    """Of the boxes in one place, the one with the most parameters says where that is."""
    seen: set[str] = set()
    for vertex in sorted(vertices, key=lambda vertex: -wiring.params(vertex.box.nodes)):
        words = vertex.caption.split()
        if vertex.caption in seen:
            vertex.caption = ""
        seen |= {" ".join(words[:length]) for length in range(1, len(words) + 1)}


def _parts(flow: Flow) -> dict[str, list[int]]:
    """The boxes of each large part that has a name."""
    parts = {
        wording.shorten(scope.name): [
            index for index, box in enumerate(flow.boxes) if not box.is_end and box.nodes.start in scope.node_ids
        ]
        for scope in flow.scope.children.values()
        if is_named(scope)
    }
    return {name: members for name, members in parts.items() if len(members) >= _LEAST_PART}
