"""The wires of a chart, the words on them, and the lanes that they run in."""

from collections import Counter

from archspec.diagram.content import titles as wording
from archspec.diagram.content.boxes import Edge, Flow
from archspec.diagram.content.chart import Chart, Vertex, Wire, WireStyle
from archspec.diagram.content.notation import Notation
from archspec.diagram.content.topology import Wiring, is_named, kind_of

_LEAST_PART = 3  # Boxes that earn a heading.
_LEAST_TALL = 3  # Lanes that enter a box for it to reach across them.


def wire_up(
    wiring: Wiring, flow: Flow, vertices: list[Vertex], notation: Notation, is_overview: bool, is_framed: bool
) -> Chart:
    skips, chart = flow.skips(), Chart(vertices, [], _lane_titles(wiring, flow, notation))
    for edge in flow.edges:
        source, target = vertices[edge.source], vertices[edge.target]
        is_skip = edge in skips and _is_bypass(wiring, flow, edge, target)
        style: WireStyle = "training" if target.training_only else "skip" if is_skip else "plain"
        operand = _operand(wiring, edge, source, target)
        lane = flow.lanes.get(edge.tensor, 0)
        chart.wires.append(Wire(edge.source, edge.target, "arc" if edge.is_arc else style, edge.tensor, lane, operand))
    if flow.lanes:
        _assign_lanes(chart)
        chart.parts = _parts(flow) if is_overview else None
    if flow.lanes and is_overview:
        _thin_captions(wiring, vertices)
    _label_wires(wiring, flow, chart, notation, is_overview, is_framed)
    return chart


def _is_bypass(wiring: Wiring, flow: Flow, edge: Edge, target: Vertex) -> bool:
    """What passes a gate is the trunk, a split's slices are equals, and so are the ports of an exchange."""
    if kind_of(target.box.scope) in ("multiply", "split"):
        return False
    if not flow.lanes:
        return True
    if len(wiring.graph.nodes[edge.tensor].shape) == 1:
        return False
    if any(len({other.tensor for other in flow.edges if other.source == box}) > 1 for box in edge[:2]):
        return False
    passed = flow.boxes[edge.source + 1 : edge.target]
    return target.outline == "add" or any(wiring.levels[box.nodes[-1]] != wiring.levels[edge.tensor] for box in passed)


def _operand(wiring: Wiring, edge: Edge, source: Vertex, target: Vertex) -> str:
    node = wiring.graph.nodes[target.box.nodes.start]
    if target.box.form != "layer" or len(node.value_inputs) < 2:
        return ""
    pairs = zip(node.value_inputs, wording.input_names(node.op), strict=False)
    return wording.shorten(", ".join(name for id, name in pairs if id == edge.tensor and name != source.title), 16)


def _label_wires(
    wiring: Wiring, flow: Flow, chart: Chart, notation: Notation, is_overview: bool, is_framed: bool
) -> None:
    """Write a shape where it changes, and the name of a circle, which has no room for it."""
    nodes, vertices = wiring.graph.nodes, chart.vertices
    inputs = {wire.target: nodes[wire.tensor].shape for wire in reversed(chart.wires)}
    in_lanes = {(wire.target, wire.lane): nodes[wire.tensor].shape for wire in reversed(chart.wires)}
    fans: dict[int, list[Wire]] = {}
    for wire in chart.wires:
        fans.setdefault(wire.tensor, []).append(wire)
    for tensor, wires in fans.items():
        source, targets = vertices[wires[0].source], [vertices[wire.target] for wire in wires]
        shape, sizes = nodes[tensor].shape, notation.sizes(tensor)
        before = in_lanes.get((wires[0].source, wires[0].lane)) or inputs.get(wires[0].source, ())
        whole = wording.times(sizes)
        is_rest = source.box.form == "rest"
        if is_rest and targets[-1].box.form == "join":
            parts = (id for id in nodes[targets[-1].box.nodes.start].inputs if id in source.box.nodes)
            whole = f"{wording.either(wording.times(notation.sizes(id)) for id in parts)} each"
        is_outside = is_framed and (source.outline == "port" or all(each.outline == "port" for each in targets))
        if is_outside or not (flow.lanes or tensor == source.box.nodes[-1]):
            whole = ""  # A frame's own wires say it.

        is_in_title = source.node is not None and nodes[source.node].op.kind in ("convolution", "linear")
        has_new_channels = before[:1] != shape[:1] and not is_in_title
        is_last = any(target.box.is_end for target in targets)
        usual = whole * (before != shape or is_last or (is_overview and source.is_block))
        brief = whole * (has_new_channels or before[1:] != shape[1:])
        in_lane = usual
        if len(chart.lanes) > 1 and chart.lanes[wires[0].lane] == wording.times(sizes[1:]) and not is_rest:
            in_lane = sizes[0] * has_new_channels

        name = source.caption if source.outline in ("add", "multiply") else ""
        names = ", ".join(filter(None, dict.fromkeys([name, *(wire.operand for wire in wires)])))
        for labels, words in (
            (source.labels, [names, usual]),
            (source.brief_labels, [names, brief]),
            (source.lane_labels, [name, in_lane]),  # In lanes, an operand's name stands where it enters.
        ):
            if any(words):
                labels[tensor] = ": ".join(filter(None, words))


def _lane_titles(wiring: Wiring, flow: Flow, notation: Notation) -> list[str]:
    """The most common size in each lane, of maps before tokens."""
    sizes: list[Counter[str]] = [Counter() for _ in set(flow.lanes.values())]
    for tensor, lane in flow.lanes.items():
        if max(wiring.graph.nodes[tensor].shape[1:], default=1) > 1 or not sizes[lane]:
            sizes[lane][wording.times(notation.sizes(tensor)[1:])] += 1
    return [max(counts, key=lambda size: (bool(size), size.count("×"), counts[size])) for counts in sizes]


def _assign_lanes(chart: Chart) -> None:
    """A box stands in the lane of its result. One that gives several resolutions reaches across all of its own."""
    for index, vertex in enumerate(chart.vertices):
        inputs = {wire.lane for wire in chart.wires if wire.target == index}
        outputs = {wire.lane for wire in chart.wires if wire.source == index} or inputs
        lanes = inputs | outputs if len(outputs) > 1 or (vertex.is_block and len(inputs) >= _LEAST_TALL) else outputs
        vertex.lanes = range(min(lanes), max(lanes) + 1)


def _thin_captions(wiring: Wiring, vertices: list[Vertex]) -> None:
    """Of the boxes in one place and lane, a circle or the one with the most parameters says where that is."""
    seen: dict[str, set[range]] = {}
    circles = {vertex.caption for vertex in vertices if vertex.outline in ("add", "multiply")}
    for vertex in sorted(vertices, key=lambda vertex: -wiring.params(vertex.box.nodes)):
        caption = vertex.caption
        if vertex.outline in ("add", "multiply"):
            continue
        is_implied = not wiring.params(vertex.box.nodes) and any(
            f"{other} ".startswith(f"{caption} ") for other in seen
        )
        if caption in circles or vertex.lanes in seen.get(caption, ()) or is_implied:
            vertex.caption = ""
        seen.setdefault(caption, set()).add(vertex.lanes)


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
