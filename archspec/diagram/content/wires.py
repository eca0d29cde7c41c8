"""The wires of a chart: their styles, the words on them, and the lanes that they run in."""

from collections import Counter, defaultdict

from archspec.diagram.content.boxes import Edge, Flow
from archspec.diagram.content.chart import Chart, Vertex, Wire, WireLabel, WireStyle
from archspec.diagram.content.notation import Notation
from archspec.diagram.content.titles import input_names
from archspec.diagram.content.topology import Topology, kind_of
from archspec.diagram.text import either, shorten, times
from archspec.ops.base import Shape

_LEAST_SECTION = 3  # Boxes that earn a heading.
_LEAST_SPANNED = 3  # Lanes that must enter a block for it to reach across them.


def wired_chart(
    topology: Topology, flow: Flow, vertices: list[Vertex], notation: Notation, is_overview: bool, is_framed: bool
) -> Chart:
    lane_sizes = _lane_sizes(topology, flow, notation)
    chart = Chart(vertices, [], list(map(times, lane_sizes)))
    skips = flow.skips()
    for edge in flow.edges:
        source, target = vertices[edge.source], vertices[edge.target]
        is_skip = edge in skips and _is_drawn_as_skip(topology, flow, edge, target)
        style = _style(edge, target, is_skip)
        lane = flow.lanes.get(edge.tensor, 0)
        operand = _operand_name(topology, edge, source, target)
        chart.wires.append(Wire(edge.source, edge.target, style, edge.tensor, lane, operand))
    if flow.lanes:
        _assign_lanes(chart)
    if flow.lanes and is_overview:
        chart.sections = _sections(flow)
        _drop_repeated_captions(topology, vertices)
    _Labeller(topology, chart, notation, lane_sizes).label_all(is_overview, is_framed)
    return chart


def _style(edge: Edge, target: Vertex, is_skip: bool) -> WireStyle:
    if edge.is_arc:
        return "arc"
    if target.training_only:
        return "training"
    return "skip" if is_skip else "plain"


def _is_drawn_as_skip(topology: Topology, flow: Flow, edge: Edge, target: Vertex) -> bool:
    """Whether a reader would call an edge that passes other layers a skip connection.

    In `x * se(x)`, the edge from x is the main path and no skip. Nor is a slice of a `split` that is left as it is.
    In lanes, a skip carries a map to a sum, or past a change of resolution, as in a U-Net.
    """
    if kind_of(target.box.scope) in ("multiply", "split"):
        return False
    if not flow.lanes:
        return True
    is_vector = len(topology.graph.nodes[edge.tensor].shape) == 1
    if is_vector or _gives_several(flow, edge.source) or _gives_several(flow, edge.target):
        return False
    levels = topology.levels
    passed = flow.boxes[edge.source + 1 : edge.target]
    return target.outline == "add" or any(levels[box.nodes[-1]] != levels[edge.tensor] for box in passed)


def _gives_several(flow: Flow, box: int) -> bool:
    return len({edge.tensor for edge in flow.edges if edge.source == box}) > 1


def _operand_name(topology: Topology, edge: Edge, source: Vertex, target: Vertex) -> str:
    """What a layer with several inputs calls this one, unless the box that it comes from has that title."""
    node = topology.graph.nodes[target.box.nodes.start]
    if target.box.kind != "layer" or len(node.value_inputs) < 2:
        return ""
    operands = zip(node.value_inputs, input_names(node.op), strict=False)
    names = [name for tensor, name in operands if tensor == edge.tensor and name != source.title]
    return shorten(", ".join(names), 16)


class _Labeller:
    """Writes a shape on a wire where it changes, and the names of operands and of circles, which have no room."""

    def __init__(self, topology: Topology, chart: Chart, notation: Notation, lane_sizes: list[tuple[str, ...]]) -> None:
        self._nodes = topology.graph.nodes
        self._chart = chart
        self._notation = notation
        self._lane_sizes = lane_sizes
        self._wires_into: dict[int, list[Wire]] = defaultdict(list)
        for wire in chart.wires:
            self._wires_into[wire.target].append(wire)

    def label_all(self, is_overview: bool, is_framed: bool) -> None:
        vertices = self._chart.vertices
        wires_of_tensor: dict[int, list[Wire]] = defaultdict(list)
        for wire in self._chart.wires:
            wires_of_tensor[wire.tensor].append(wire)
        for tensor, wires in wires_of_tensor.items():
            source = vertices[wires[0].source]
            # The wires outside a frame say what enters and leaves it.
            only_leaves = all(vertices[wire.target].outline == "port" for wire in wires)
            is_said_outside = is_framed and (source.outline == "port" or only_leaves)
            # In a column, a box has room for the shape of its last tensor only.
            has_room = bool(self._lane_sizes) or tensor == source.box.nodes[-1]
            shape = self._shape_text(wires) if has_room and not is_said_outside else ""
            source.labels[tensor] = self._label(wires, shape, always=is_overview and source.is_block)

    def _shape_text(self, wires: list[Wire]) -> str:
        vertices = self._chart.vertices
        source, last_target = vertices[wires[0].source].box, vertices[wires[-1].target].box
        if source.kind == "rest" and last_target.kind == "join":
            branches = [id for id in self._nodes[last_target.nodes.start].inputs if id in source.nodes]
            return f"{either(times(self._notation.sizes(id)) for id in branches)} each"
        return times(self._notation.sizes(wires[0].tensor))

    def _label(self, wires: list[Wire], shape_text: str, always: bool) -> WireLabel:
        wire, vertices = wires[0], self._chart.vertices
        source = vertices[wire.source]
        shape, before = self._nodes[wire.tensor].shape, self._shape_before(wire)
        title_has_channels = source.op_kind in ("convolution", "linear", "recurrent", "embedding")
        has_new_channels = before[:1] != shape[:1] and not title_has_channels
        is_result = any(vertices[each.target].box.is_end for each in wires)
        full = shape_text if before != shape or is_result or always else ""
        brief = shape_text if has_new_channels or before[1:] != shape[1:] else ""
        in_lane = full
        channels, *size = self._notation.sizes(wire.tensor)
        if self._lane_has_size(wire.lane, tuple(size)) and source.box.kind != "rest":
            in_lane = channels if has_new_channels else ""

        # In lanes, the name of an operand stands where it enters its target, and so is no part of this label.
        name = source.caption if source.is_circle else ""
        names = _joined(", ", *dict.fromkeys([name, *(each.operand for each in wires)]))
        return WireLabel(
            names=names,
            full=_joined(": ", names, full),
            brief=_joined(": ", names, brief),
            in_lane=_joined(": ", name, in_lane),
            off_lane=_joined(": ", name, brief),
        )

    def _lane_has_size(self, lane: int, size: tuple[str, ...]) -> bool:
        return len(self._lane_sizes) > 1 and self._lane_sizes[lane] == size

    def _shape_before(self, wire: Wire) -> Shape:
        """The shape that enters the wire's source: in the same lane if one does, and else by its first input."""
        inputs = self._wires_into[wire.source]
        in_same_lane = [each for each in inputs if each.lane == wire.lane]
        candidates = in_same_lane or inputs
        return self._nodes[candidates[0].tensor].shape if candidates else ()


def _joined(separator: str, *words: str) -> str:
    return separator.join(word for word in words if word)


def _lane_sizes(topology: Topology, flow: Flow, notation: Notation) -> list[tuple[str, ...]]:
    """The spatial size that titles each lane: the most common one among those with the most axes."""
    counters: list[Counter[tuple[str, ...]]] = [Counter() for _ in set(flow.lanes.values())]
    for tensor, lane in flow.lanes.items():
        is_pooled = max(topology.graph.nodes[tensor].shape[1:], default=1) == 1
        if not is_pooled or not counters[lane]:
            counters[lane][tuple(notation.sizes(tensor)[1:])] += 1
    return [max(counts, key=lambda size: (len(size), counts[size])) for counts in counters]


def _assign_lanes(chart: Chart) -> None:
    """A box stands in the lane of its result. One that gives several resolutions, or takes many, spans them."""
    for index, vertex in enumerate(chart.vertices):
        inputs = {wire.lane for wire in chart.wires if wire.target == index}
        outputs = {wire.lane for wire in chart.wires if wire.source == index} or inputs
        spans_lanes = len(outputs) > 1 or (vertex.is_block and len(inputs) >= _LEAST_SPANNED)
        lanes = inputs | outputs if spans_lanes else outputs
        vertex.lanes = range(min(lanes), max(lanes) + 1)


def _drop_repeated_captions(topology: Topology, vertices: list[Vertex]) -> None:
    """Of the boxes with one caption in one lane, only a circle or else the one with the most parameters keeps it.

    A box without parameters also gives up a caption that starts another: `down 1` beside `down 1 skip`.
    """
    of_circles = {vertex.caption for vertex in vertices if vertex.is_circle}
    lanes_of_caption: dict[str, set[range]] = {}
    boxes = [vertex for vertex in vertices if not vertex.is_circle]
    for vertex in sorted(boxes, key=lambda vertex: -topology.graph.costs(vertex.box.nodes).parameters):
        caption, words = vertex.caption, vertex.caption.split()
        starts_another = any(other.split()[: len(words)] == words for other in lanes_of_caption)
        is_implied = starts_another and not topology.graph.costs(vertex.box.nodes).parameters
        if caption in of_circles or vertex.lanes in lanes_of_caption.get(caption, ()) or is_implied:
            vertex.caption = ""
        lanes_of_caption.setdefault(caption, set()).add(vertex.lanes)


def _sections(flow: Flow) -> dict[str, list[int]]:
    """The boxes of each large part that has a name, such as `encoder`."""
    sections = {}
    for scope in flow.scope.layers:
        members = [
            index for index, box in enumerate(flow.boxes) if not box.is_end and box.nodes.start in scope.node_ids
        ]
        if scope.is_named and len(members) >= _LEAST_SECTION:
            sections[shorten(scope.name)] = members
    return sections
