"""Laying out and painting one chart."""

from dataclasses import replace
from typing import NamedTuple

from archspec.diagram.content.chart import Chart, Vertex, Wire
from archspec.diagram.layout.horseshoe import horseshoe
from archspec.diagram.layout.routing import Arrangement, Heading, arrange
from archspec.diagram.layout.rows import Item, Join
from archspec.diagram.layout.wrapping import wrap
from archspec.diagram.painting.scene import Dash, Group, Path, Picture, Point, Shape, Text, arrow, line, rounded
from archspec.diagram.painting.vertices import HEADER, frame_title, measure, paint, paint_frame
from archspec.diagram.style import FAINT_INK, SKIP, SMALL, WIRE, text_width

FRAME_PADDING = 9.0
_LABEL_HEIGHT = 12.0
_LABEL_GAP = 4.5
_ARC_BULGE = {False: 0.36, True: 0.14}  # For each point of its length, down and across.
_JOINS: dict[str, Join] = {"concat": "bar", "multiply": "gate"}
_EVEN_WIDTH_RANGE = 3.2  # Boxes that are this many times narrower than the widest are still made as wide.


class Placed(NamedTuple):
    vertex: Vertex
    x: float
    y: float
    width: float
    height: float


class Plan(NamedTuple):
    """A chart's geometry as it appears on the page."""

    width: float
    height: float
    axis: float  # Where the first wire starts, across the flow.
    boxes: list[Placed]
    routes: list[tuple[Wire, list[Point]]]
    labels: list[tuple[int, Text]]  # With the box that each belongs to.
    cut_wires: int


class ChartPainter:
    """A chart laid out once, which can then be painted in any number of columns."""

    def __init__(self, chart: Chart, across: bool, is_framed: bool = False, may_bend: bool = False) -> None:
        """With `across`, it flows to the right. If it `may_bend`, an encoder and a decoder form a U."""
        self.chart, self._across, self._is_framed = chart, across, is_framed
        self._inside = {
            vertex: ChartPainter(vertex.inside, across, is_framed=True) for vertex in chart.vertices if vertex.inside
        }
        self._inner_plans = {vertex: painter.plan() for vertex, painter in self._inside.items()}
        self._has_arcs = any(wire.style == "arc" for wire in chart.wires)
        self._sizes = self._even_sizes([self._measure(vertex) for vertex in chart.vertices])
        sources: list[list[int]] = [[] for _ in chart.vertices]
        for wire in chart.wires:
            if wire.style not in ("arc", "shared"):
                sources[wire.target].append(wire.source)
        items = [self._item(index, tuple(row)) for index, row in enumerate(sources)]
        bent = horseshoe(items) if may_bend and not across else None
        self._tall = bent or arrange(items)
        self._may_wrap = not bent and not self._has_arcs
        self.length = self._tall.height
        self.breadth = self._tall.width

    def _turned(self, x: float, y: float) -> Point:
        """From the layout's coordinates to the page's, and back."""
        return (y, x) if self._across else (x, y)

    def _measure(self, vertex: Vertex) -> Point:
        if vertex not in self._inner_plans:
            return measure(vertex)
        inner = self._inner_plans[vertex]
        if self._across:
            return max(inner.width, frame_title(vertex).width), HEADER + inner.height + FRAME_PADDING
        return max(inner.width + 2 * FRAME_PADDING, frame_title(vertex).width), HEADER + inner.height

    def _even_sizes(self, sizes: list[Point]) -> list[Point]:
        """Equal widths make a column look drawn rather than generated. Arcs need them, to clear every box."""
        outlines = ("box", "stack", "concat") if self._has_arcs else ("box", "stack")
        if self._across and not self._has_arcs:
            return sizes
        vertices = self.chart.vertices
        members = [index for index, vertex in enumerate(vertices) if vertex.outline in outlines]
        if not self._has_arcs:
            members = [index for index in members if not _is_one_word(vertices[index])]
        if not all(vertices[index].training_only for index in members):
            members = [index for index in members if not vertices[index].training_only]
        widest = float("inf")
        for index in sorted(members, key=lambda index: -self._turned(*sizes[index])[0]):
            breadth, length = self._turned(*sizes[index])
            if widest == float("inf") or (breadth * _EVEN_WIDTH_RANGE < widest and not self._has_arcs):
                widest = breadth
            sizes[index] = self._turned(widest, length)
        return sizes

    def _inner_origin(self, vertex: Vertex, width: float) -> Point:
        return (width - self._inner_plans[vertex].width) / 2, HEADER

    def _item(self, index: int, sources: tuple[int, ...]) -> Item:
        vertex, size = self.chart.vertices[index], self._sizes[index]
        breadth, length = self._turned(*size)
        left = breadth / 2
        if vertex.inside:
            left = self._turned(*self._inner_origin(vertex, size[0]))[0] + self._inner_plans[vertex].axis
        join = _JOINS.get(vertex.title, "round") if vertex.box.form == "join" else None
        width = text_width(vertex.label, SMALL) + _LABEL_GAP if vertex.label else 0
        height = _LABEL_HEIGHT + 1 if vertex.label else 0
        room = (height, 0.0, width) if self._across else (0.0, width, height)
        return Item(left, breadth - left, length, sources, join, *room)

    def plan(self, columns: int = 1) -> Plan:
        layout = wrap(self._tall, columns) if columns > 1 and self._may_wrap else self._tall
        left, top = layout.left, layout.top

        def on_page(x: float, y: float) -> Point:
            return self._turned(x - left, y - top)

        boxes, labels = [], []
        for index, (vertex, spot) in enumerate(zip(self.chart.vertices, layout.spots, strict=True)):
            length = self._turned(*self._sizes[index])[1]
            corner = on_page(spot.x - spot.left, spot.y - length / 2)
            boxes.append(Placed(vertex, *corner, *self._turned(spot.left + spot.right, length)))
            if vertex.label:
                labels.append(
                    (index, _label(boxes[-1], on_page(spot.x, spot.y), "right" if self._across else spot.heading))
                )

        # In painting order: where wires share a stretch, the plain one is on top.
        wires = sorted(self.chart.wires, key=lambda wire: wire.style == "plain")
        routes = [(wire, self._route(wire, layout)) for wire in wires]
        # A cubic reaches three quarters of the way to its control points.
        reaches = [points[1][0] / 4 + points[2][0] * 3 / 4 + 1 for wire, points in routes if wire.style == "arc"]
        size = self._turned(max([layout.width, *(reach - left for reach in reaches)]), layout.height)
        on_sheet = [(wire, [on_page(*point) for point in points]) for wire, points in routes if points]
        return Plan(*size, layout.spots[0].x - left, boxes, on_sheet, labels, layout.cut_wires)

    def _route(self, wire: Wire, layout: Arrangement) -> list[Point]:
        source, target = layout.spots[wire.source], layout.spots[wire.target]
        if wire.style == "arc":
            # A straight lead, which only the block's input needs, and then a cubic curve.
            edge, bulge = target.x + target.right, _ARC_BULGE[self._across] * (target.y - source.y) + 8
            curve = [(edge + bulge, source.y), (edge + bulge, target.y), (edge, target.y)]
            return [(source.x + source.right, source.y), (edge, source.y), *curve]
        if wire.style == "shared":
            # Only neighbours in a row can be tied by a line; their notes tell of the others.
            first, second = sorted((source, target))
            between = (spot for spot in layout.spots if spot.y == first.y and first.x < spot.x < second.x)
            if first.y != second.y or any(between):
                return []
            ends = [(first.x + first.right, first.y), (second.x - second.left, first.y)]
            return ends if first is source else ends[::-1]
        points, axis = layout.wires[wire.source, wire.target], layout.spots[0].x
        if self._is_framed and self.chart.vertices[wire.target].outline == "port" and abs(target.x - axis) > 0.1:
            # The wires outside a frame expect it to leave where it entered.
            return [*points[:-1], (target.x, target.y - 7), (axis, target.y - 7), (axis, target.y)]
        return points

    def picture(self, columns: int = 1) -> Picture:
        plan = self.plan(columns)
        shapes: list[Shape] = []
        for wire, points in plan.routes:
            target = self.chart.vertices[wire.target]
            dash: Dash = "dashed" if wire.style == "training" else "solid"
            if wire.style == "arc":
                shapes += arrow([points[:1], points[1:2], points[2:]], SKIP)
            elif wire.style == "shared":
                shapes.append(line(*points, thickness=1.6, dash="dotted"))
            elif (self._is_framed and target.outline == "port") or self._runs_into(plan.boxes[wire.target]):
                shapes.append(Path(rounded(points), dash=dash))
            else:
                shapes += arrow(rounded(points), SKIP if wire.style == "skip" else WIRE, dash)
        for box in plan.boxes:
            if box.vertex.outline != "port":
                shapes.append(Group(self._paint(box), box.x, box.y, {"path": box.vertex.path}))
        return Picture(plan.width, plan.height, shapes + [text for _, text in plan.labels])

    def _runs_into(self, box: Placed) -> bool:
        """Whether the wire to a frame can go on to the first box inside, past the title."""
        if box.vertex not in self._inside:
            return False
        axis = self._inner_origin(box.vertex, box.width)[0] + self._inner_plans[box.vertex].axis
        fits_left = frame_title(replace(box.vertex, caption="")).width < axis
        return self._across or (fits_left and frame_title(box.vertex, axis).width <= box.width)

    def _paint(self, box: Placed) -> list[Shape]:
        if box.vertex not in self._inside:
            return paint(box.vertex, box.width, box.height)
        inner = self._inside[box.vertex].picture()
        x, y = self._inner_origin(box.vertex, box.width)
        axis = x + self._inner_plans[box.vertex].axis if self._runs_into(box) and not self._across else 0
        shapes = [*paint_frame(box.vertex, box.width, box.height, axis), inner.at(x, y)]
        if self._across and x:  # The title is wider than the contents, whose wire must still reach the sides.
            level = y + self._inner_plans[box.vertex].axis
            shapes += [line((0, level), (x, level)), line((x + inner.width, level), (box.width, level))]
        elif axis:
            shapes.append(line((axis, 0), (axis, y)))
        return shapes


def _is_one_word(vertex: Vertex) -> bool:
    """Whether a box is one word, such as ReLU, which would draw the eye if it were as wide as the layers."""
    return vertex.outline == "box" and not (vertex.is_block or vertex.notes or vertex.after) and len(vertex.title) < 10


def _label(box: Placed, centre: Point, heading: Heading) -> Text:
    """The words on what leaves a box: to the right of an upright wire, or on top of a level one."""
    half, width = _LABEL_HEIGHT / 2 + 1.5, text_width(box.vertex.label, SMALL)
    x, y = {
        "down": (centre[0], box.y + box.height + half),
        "up": (centre[0], box.y - half),
        "right": (box.x + box.width, centre[1] - half),
        "left": (box.x - width - 2 * _LABEL_GAP, centre[1] - half),
    }[heading]
    return Text(x + _LABEL_GAP, y, box.vertex.label, color=FAINT_INK, anchor="start")
