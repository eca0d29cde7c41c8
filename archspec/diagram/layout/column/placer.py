"""Laying out a chart as one column, which may continue in further ones."""

from archspec.diagram.content.chart import Chart, Vertex, Wire
from archspec.diagram.graphics.shapes import Point, TextShape
from archspec.diagram.graphics.vertices import HEADER, frame_title, measure
from archspec.diagram.layout.chart_layout import ChartLayout, PlacedBox
from archspec.diagram.layout.column.breaks import break_into_columns
from archspec.diagram.layout.column.rows import Footprint, JoinShape
from archspec.diagram.layout.column.wires import Arrangement, Station, arrange
from archspec.diagram.layout.metrics import LABEL_HEIGHT, equalize_widths, label, label_areas, label_width

FRAME_PADDING = 9.0
_BULGE_DOWN, _BULGE_ACROSS = 0.36, 0.14  # How far an arc bulges for each point of its length.
_JOIN_SHAPES: dict[str, JoinShape] = {"add": "round", "multiply": "gate"}
_MOST_GROWTH = 3.2  # A box that is this many times narrower than the widest is still made as wide.
_SHORT_TITLE = 10


class ColumnPlacer:
    """A chart that is arranged once, and can then be cut into any number of columns.

    Sizes within this class are a breadth across the flow and a length along it.
    """

    def __init__(self, chart: Chart, across: bool, is_framed: bool = False, abreast: int | None = None) -> None:
        """With `across`, data flows to the right. Branches are staggered so that only `abreast` boxes share a row."""
        self.chart = chart
        self.across = across
        self._is_framed = is_framed
        self._has_arcs = any(wire.style == "arc" for wire in chart.wires)
        self._frames = {
            vertex: ColumnPlacer(vertex.inside, across, is_framed=True, abreast=abreast).layout()
            for vertex in chart.vertices
            if vertex.inside
        }
        self._sizes = [self._turned(*self._measure(vertex)) for vertex in chart.vertices]
        self._equalize_breadths()
        footprints = [self._footprint(index, sources) for index, sources in enumerate(_sources(chart))]
        self._tall = arrange(footprints, abreast or len(footprints), chart.spacing)
        self.breadth, self.length = self._tall.bounds.width, self._tall.bounds.height

    def layout(self, columns: int = 1) -> ChartLayout:
        arrangement = self._tall
        if columns > 1 and not self._has_arcs:
            arrangement = break_into_columns(arrangement, columns, self.chart.spacing)
        bounds = arrangement.bounds

        def on_page(x: float, y: float) -> Point:
            return self._turned(x - bounds.left, y - bounds.top)

        boxes, labels = [], []
        for index, (vertex, station) in enumerate(zip(self.chart.vertices, arrangement.stations, strict=True)):
            _, length = self._sizes[index]
            corner = on_page(station.x - station.left, station.y - length / 2)
            size = self._turned(station.left + station.right, length)
            boxes.append(PlacedBox(vertex, *corner, *size, self._frames.get(vertex)))
            if vertex.shape_labels:
                labels.append((index, self._label(vertex, on_page(station.x, station.y + length / 2))))

        routes = []
        breadth = bounds.width
        for wire in self.chart.wires:
            points = self._route(wire, arrangement)
            if points:
                routes.append((wire, [on_page(*point) for point in points]))
            if wire.style == "arc":
                breadth = max(breadth, _rightmost_of_arc(points) - bounds.left)
        size = self._turned(breadth, bounds.height)
        axis = arrangement.stations[0].x - bounds.left
        return ChartLayout(*size, self.across, axis, boxes, routes, labels, arrangement.cut_wires)

    def _turned(self, x: float, y: float) -> Point:
        """From the arrangement's coordinates to the page's, and back."""
        return (y, x) if self.across else (x, y)

    def _measure(self, vertex: Vertex) -> Point:
        if vertex not in self._frames:
            return measure(vertex)
        # A frame has no padding where the wires enter and leave it.
        inner, title = self._frames[vertex], frame_title(vertex)
        if self.across:
            return max(inner.width, title.width), HEADER + inner.height + FRAME_PADDING
        return max(inner.width + 2 * FRAME_PADDING, title.width), HEADER + inner.height

    def _equalize_breadths(self) -> None:
        vertices = self.chart.vertices
        if self._has_arcs:
            # Arcs start from one edge, so that they clear every box.
            members = [index for index, vertex in enumerate(vertices) if vertex.outline in ("box", "stack", "concat")]
            equalize_widths(self._sizes, members)
        elif not self.across:
            equalize_widths(self._sizes, self._boxes_of_equal_width(), _MOST_GROWTH)

    def _boxes_of_equal_width(self) -> list[int]:
        """The boxes of the trunk. A formula that is wider than all of them is left out, or it would widen them all."""
        vertices = self.chart.vertices
        members = [index for index, vertex in enumerate(vertices) if _takes_equal_width(vertex)]
        members = [index for index in members if not vertices[index].training_only] or members
        widest = max((self._sizes[index][0] for index in members if not vertices[index].formula), default=0)
        return [index for index in members if self._sizes[index][0] <= widest]

    def _footprint(self, index: int, sources: tuple[int, ...]) -> Footprint:
        vertex = self.chart.vertices[index]
        breadth, length = self._sizes[index]
        left = breadth / 2
        if inner := self._frames.get(vertex):
            margin = HEADER if self.across else (breadth - inner.width) / 2
            left = margin + inner.axis
        is_join = len(sources) > 1 or vertex.box.kind == "join"
        join = _JOIN_SHAPES.get(vertex.outline, "bar") if is_join else None
        width, height = (label_width(_label_text(vertex)), LABEL_HEIGHT + 1) if vertex.shape_labels else (0, 0)
        if self.across:
            return Footprint(left, breadth - left, length, sources, join, label_left=height, label_height=width)
        return Footprint(left, breadth - left, length, sources, join, label_right=width, label_height=height)

    def _label(self, vertex: Vertex, start: Point) -> TextShape:
        """The label takes its first choice by the wire that leaves at `start`, since room was kept for it there."""
        (x, y), (dx, dy) = start, self._turned(0, 1)
        words = _label_text(vertex)
        return label(vertex, words, next(label_areas([start, (x + dx, y + dy)], words)))

    def _route(self, wire: Wire, arrangement: Arrangement) -> list[Point]:
        source, target = arrangement.stations[wire.source], arrangement.stations[wire.target]
        if wire.style == "arc":
            return _arc(source, target, _BULGE_ACROSS if self.across else _BULGE_DOWN)
        if wire.style == "shared":
            return _tie(source, target, arrangement.stations)
        points, axis = arrangement.wires[wire.source, wire.target], arrangement.stations[0].x
        leaves_frame = self._is_framed and self.chart.vertices[wire.target].outline == "port"
        if leaves_frame and abs(target.x - axis) > 0.1:
            # The wires outside a frame expect it to leave in line with where it entered.
            return [*points[:-1], (target.x, target.y - 7), (axis, target.y - 7), (axis, target.y)]
        return points


def _sources(chart: Chart) -> list[tuple[int, ...]]:
    """For each box, the boxes that stand above it because a wire comes from them. An arc has no part in that."""
    sources: list[list[int]] = [[] for _ in chart.vertices]
    for wire in chart.data_wires:
        if wire.style != "arc":
            sources[wire.target].append(wire.source)
    return [tuple(dict.fromkeys(each)) for each in sources]


def _takes_equal_width(vertex: Vertex) -> bool:
    """A box of one short word, as for a ReLU, would draw the eye if it were as wide as the layers."""
    if vertex.outline != "box":
        return vertex.outline == "stack"
    return vertex.is_block or bool(vertex.notes or vertex.after or vertex.stripes) or len(vertex.title) >= _SHORT_TITLE


def _label_text(vertex: Vertex) -> str:
    return "; ".join(vertex.shape_labels)


def _arc(source: Station, target: Station, bulge_per_point: float) -> list[Point]:
    """A straight lead to the column's edge, which only the block's input needs, and then a cubic curve."""
    edge = target.x + target.right
    bulge = edge + (bulge_per_point * (target.y - source.y) + 8)
    lead = [(source.x + source.right, source.y), (edge, source.y)]
    return [*lead, (bulge, source.y), (bulge, target.y), (edge, target.y)]


def _rightmost_of_arc(points: list[Point]) -> float:
    """A cubic curve reaches three quarters of the way to its control points."""
    (edge, _), (control, _) = points[1:3]
    return edge / 4 + control * 3 / 4 + 1


def _tie(source: Station, target: Station, stations: list[Station]) -> list[Point]:
    """The line between two boxes that share weights. Only neighbours in a row get one, and notes tell of the others."""
    left, right = sorted((source, target))
    if left.y != right.y or any(other.y == left.y and left.x < other.x < right.x for other in stations):
        return []
    ends = [(left.x + left.right, left.y), (right.x - right.left, left.y)]
    return ends if left is source else ends[::-1]
