"""Planning a chart as one column, which may continue in further ones."""

from archspec.diagram.content.chart import Chart, Vertex, Wire
from archspec.diagram.graphics.shapes import Point, Text
from archspec.diagram.graphics.vertices import HEADER, frame_title, is_one_word, measure
from archspec.diagram.layout.chart_layout import LABEL_GAP, LABEL_HEIGHT, Placed, Plan, label
from archspec.diagram.layout.column.breaks import wrap
from archspec.diagram.layout.column.rows import Item, Join
from archspec.diagram.layout.column.wires import Arrangement, arrange
from archspec.diagram.style import SMALL, text_width

FRAME_PADDING = 9.0
_ARC_BULGE = {False: 0.36, True: 0.14}  # For each point of its length, down and across.
_JOINS: dict[str, Join] = {"add": "round", "multiply": "gate"}
_EVEN_WIDTH_RANGE = 3.2  # Boxes that are this many times narrower than the widest are still made as wide.


class Column:
    """A chart laid out once, which can then be cut into any number of columns."""

    def __init__(self, chart: Chart, across: bool, is_framed: bool = False, abreast: int | None = None) -> None:
        """With `across`, it flows to the right. Branches are staggered so that only `abreast` boxes share a row."""
        self.chart, self.across, self._is_framed = chart, across, is_framed
        self._inner_plans = {
            vertex: Column(vertex.inside, across, True, abreast).plan() for vertex in chart.vertices if vertex.inside
        }
        self._has_arcs = any(wire.style == "arc" for wire in chart.wires)
        self._sizes = self._even_sizes([self._measure(vertex) for vertex in chart.vertices])
        sources: list[list[int]] = [[] for _ in chart.vertices]
        for wire in chart.wires:
            if wire.style not in ("arc", "shared") and wire.source not in sources[wire.target]:
                sources[wire.target].append(wire.source)
        items = [self._item(index, tuple(row)) for index, row in enumerate(sources)]
        self._tall = arrange(items, abreast or len(items))
        self.length = self._tall.height
        self.breadth = self._tall.width

    def _turned(self, x: float, y: float) -> Point:
        """From the layout's coordinates to the page's, and back."""
        return (y, x) if self.across else (x, y)

    def _measure(self, vertex: Vertex) -> Point:
        if vertex not in self._inner_plans:
            return measure(vertex)
        inner = self._inner_plans[vertex]
        if self.across:
            return max(inner.width, frame_title(vertex).width), HEADER + inner.height + FRAME_PADDING
        return max(inner.width + 2 * FRAME_PADDING, frame_title(vertex).width), HEADER + inner.height

    def _even_sizes(self, sizes: list[Point]) -> list[Point]:
        """Equal widths make a column look drawn rather than generated. Arcs need them, to clear every box."""
        outlines = ("box", "stack", "concat") if self._has_arcs else ("box", "stack")
        if self.across and not self._has_arcs:
            return sizes
        vertices = self.chart.vertices
        members = [index for index, vertex in enumerate(vertices) if vertex.outline in outlines]
        if not self._has_arcs:
            members = [index for index in members if not is_one_word(vertices[index])]
        if not all(vertices[index].training_only for index in members):
            members = [index for index in members if not vertices[index].training_only]
        widest = float("inf")
        for index in sorted(members, key=lambda index: -self._turned(*sizes[index])[0]):
            breadth, length = self._turned(*sizes[index])
            if vertices[index].formula and widest == float("inf"):
                continue  # A long one would make all the layers as wide.
            if widest == float("inf") or (breadth * _EVEN_WIDTH_RANGE < widest and not self._has_arcs):
                widest = breadth
            sizes[index] = self._turned(widest, length)
        return sizes

    def _item(self, index: int, sources: tuple[int, ...]) -> Item:
        vertex, size = self.chart.vertices[index], self._sizes[index]
        breadth, length = self._turned(*size)
        left = breadth / 2
        if inner := self._inner_plans.get(vertex):
            left = (HEADER if self.across else (size[0] - inner.width) / 2) + inner.axis
        join = _JOINS.get(vertex.outline, "bar") if len(sources) > 1 or vertex.box.form == "join" else None
        width = text_width(_words(vertex), SMALL) + LABEL_GAP if vertex.labels else 0
        height = LABEL_HEIGHT + 1 if vertex.labels else 0
        room = (height, 0.0, width) if self.across else (0.0, width, height)
        return Item(left, breadth - left, length, sources, join, *room)

    def plan(self, columns: int = 1) -> Plan:
        layout = wrap(self._tall, columns) if columns > 1 and not self._has_arcs else self._tall
        left, top = layout.left, layout.top

        def on_page(x: float, y: float) -> Point:
            return self._turned(x - left, y - top)

        boxes, labels = [], []
        for index, (vertex, spot) in enumerate(zip(self.chart.vertices, layout.spots, strict=True)):
            length = self._turned(*self._sizes[index])[1]
            corner = on_page(spot.x - spot.left, spot.y - length / 2)
            size = self._turned(spot.left + spot.right, length)
            boxes.append(Placed(vertex, *corner, *size, self._inner_plans.get(vertex)))
            if vertex.labels:
                labels.append((index, self._label(boxes[-1], on_page(spot.x, spot.y))))

        routes = [(wire, self._route(wire, layout)) for wire in self.chart.wires]
        # A cubic reaches three quarters of the way to its control points.
        reaches = [points[1][0] / 4 + points[2][0] * 3 / 4 + 1 for wire, points in routes if wire.style == "arc"]
        size = self._turned(max([layout.width, *(reach - left for reach in reaches)]), layout.height)
        on_sheet = [(wire, [on_page(*point) for point in points]) for wire, points in routes if points]
        return Plan(*size, self.across, layout.spots[0].x - left, boxes, on_sheet, labels, [], layout.cut_wires)

    def _route(self, wire: Wire, layout: Arrangement) -> list[Point]:
        source, target = layout.spots[wire.source], layout.spots[wire.target]
        if wire.style == "arc":
            # A straight lead, which only the block's input needs, and then a cubic curve.
            edge, bulge = target.x + target.right, _ARC_BULGE[self.across] * (target.y - source.y) + 8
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

    def _label(self, box: Placed, centre: Point) -> Text:
        """The words on what leaves a box: to the right of an upright wire, or on top of a level one."""
        half = LABEL_HEIGHT / 2 + 1.5
        x, y = (box.x + box.width, centre[1] - half) if self.across else (centre[0], box.y + box.height + half)
        return label(box.vertex, _words(box.vertex), x + LABEL_GAP, y)


def _words(vertex: Vertex) -> str:
    return "; ".join(vertex.labels.values())
