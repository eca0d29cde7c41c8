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
    skips, chart = flow.skips(), Chart(vertices, [], _lane_titles(wiring, flow, notation))
    for edge in flow.edges:
        target = vertices[edge.target]
        # What passes a gate is the trunk, and a split's slices are equals.
        is_skip = edge in skips and kind_of(target.box.scope) not in ("multiply", "split")
        if flow.lanes and target.outline != "add":  # A detour within the lane is not what a reader calls a skip.
            passed = flow.boxes[edge.source + 1 : edge.target]
            is_skip = is_skip and any(wiring.levels[box.nodes[-1]] != wiring.levels[edge.tensor] for box in passed)
        style: WireStyle = "training" if target.training_only else "skip" if is_skip else "plain"
        lane = flow.lanes.get(edge.tensor, 0)
        chart.wires.append(Wire(edge.source, edge.target, "arc" if edge.is_arc else style, edge.tensor, lane))

    names = _tensor_names(wiring, flow, vertices)
    for lanes in ([], chart.lanes) if flow.lanes else ([],):
        shapes = _shapes(wiring, flow, vertices, notation, lanes, is_overview, is_framed)
        for edge in flow.edges:
            if text := ": ".join(filter(None, [names.get(edge.tensor), shapes.get(edge.tensor)])):
                source = vertices[edge.source]
                (source.lane_labels if lanes else source.labels)[edge.tensor] = text
    if flow.lanes:
        _assign_lanes(chart)
        _thin_captions(wiring, vertices)
        chart.parts = _parts(flow) if is_overview else None
    return chart


def _shapes(
    wiring: Wiring,
    flow: Flow,
    vertices: list[Vertex],
    notation: Notation,
    lanes: list[str],
    is_overview: bool,
    is_framed: bool,
) -> dict[int, str]:
    """The shapes worth writing, by tensor. They leave out what the titles of the `lanes` say."""
    nodes, shapes = wiring.graph.nodes, {}
    inputs = {edge.target: edge.tensor for edge in reversed(flow.edges)}
    for edge in flow.edges:
        source, target = vertices[edge.source], vertices[edge.target]
        shape, sizes = nodes[edge.tensor].shape, notation.sizes(edge.tensor)
        before = nodes[inputs[edge.source]].shape if edge.source in inputs else ()
        is_wanted = before != shape or target.box.is_end or (is_overview and source.is_block)
        if lanes and lanes[flow.lanes[edge.tensor]] == wording.times(sizes[1:]):
            is_in_title = source.node is not None and nodes[source.node].op.kind == "convolution"
            is_wanted, sizes = source.is_block or (before[:1] != shape[:1] and not is_in_title), sizes[:1]
        is_outside = is_framed and "port" in (source.outline, target.outline)  # The frame's own wires say it.
        if is_wanted and not is_outside and (flow.lanes or edge.tensor == source.box.nodes[-1]):
            shapes[edge.tensor] = wording.times(sizes)
        if source.box.form == "rest" and edge.tensor in shapes and target.box.form == "join":
            parts = (id for id in nodes[target.box.nodes.start].inputs if id in source.box.nodes)
            shapes[edge.tensor] = f"{wording.either(wording.times(notation.sizes(id)) for id in parts)} each"
    return shapes


def _tensor_names(wiring: Wiring, flow: Flow, vertices: list[Vertex]) -> dict[int, str]:
    """The name of a circle, which has no room for it, and what a layer that tells its inputs apart calls each."""
    names: dict[int, dict[str, None]] = {}
    for vertex in vertices:
        if vertex.outline in ("add", "multiply") and vertex.caption:
            names[vertex.box.nodes[-1]], vertex.caption = {vertex.caption: None}, ""
    said = {edge.tensor: vertices[edge.source].title for edge in flow.edges}
    for node in (wiring.graph.nodes[box.nodes.start] for box in flow.boxes if box.form == "layer"):
        for tensor, name in zip(node.value_inputs, wording.input_names(node.op), strict=False):
            if len(node.value_inputs) > 1 and name != said.get(tensor):
                names.setdefault(tensor, {})[wording.shorten(name, 16)] = None
    return {tensor: ", ".join(each) for tensor, each in names.items()}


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
        caption = vertex.caption
        is_implied = not wiring.params(vertex.box.nodes) and any(other.startswith(f"{caption} ") for other in seen)
        if caption in seen or is_implied:
            vertex.caption = ""
        seen.add(caption)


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
