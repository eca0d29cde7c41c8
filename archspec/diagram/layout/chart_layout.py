"""A chart with every box and wire in its place, which is what both placers give, and its picture."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from archspec.diagram.content.chart import Vertex, Wire
from archspec.diagram.graphics.shapes import (
    Curve,
    Dash,
    Graphic,
    GraphicGroup,
    Picture,
    Point,
    Rect,
    TextShape,
    arrow,
    line,
    rounded,
)
from archspec.diagram.graphics.vertices import HEADER, frame_title, paint, paint_frame
from archspec.diagram.style import QUIET_WIRE, SKIP, WIRE


class PlacedBox(NamedTuple):
    vertex: Vertex
    x: float
    y: float
    width: float
    height: float
    inside: "ChartLayout | None" = None


class Backdrop(NamedTuple):
    """What stands behind a chart in lanes."""

    bands: Sequence[Rect] = ()
    lane_titles: Sequence[TextShape] = ()
    headings: Sequence[TextShape | Curve] = ()
    sections: Mapping[str, list[int]] = {}  # The boxes below each heading.


class ChartLayout(NamedTuple):
    width: float
    height: float
    across: bool  # Data flows to the right, and not down.
    axis: float  # Where the first wire starts, across the flow.
    boxes: list[PlacedBox]
    routes: list[tuple[Wire, list[Point]]]
    labels: list[tuple[int, TextShape]]  # Each with the index of the box that it belongs to.
    cut_wires: int = 0  # How many wires change columns.
    backdrop: Backdrop = Backdrop()

    def is_quiet(self, wire: Wire) -> bool:
        return self.boxes[wire.source].vertex.is_quiet and self.boxes[wire.target].vertex.is_quiet

    def upside_down(self) -> "ChartLayout":
        """A column without frames, mirrored so that its data flows up."""
        boxes = [box._replace(y=self.height - box.y - box.height) for box in self.boxes]
        routes = [(wire, [(x, self.height - y) for x, y in points]) for wire, points in self.routes]
        labels = [(box, text._replace(y=self.height - text.y)) for box, text in self.labels]
        return self._replace(boxes=boxes, routes=routes, labels=labels)

    def picture(self, is_framed: bool = False) -> Picture:
        graphics: list[Graphic] = [*self.backdrop.bands, *self.backdrop.lane_titles, *self.backdrop.headings]
        # Where wires share a stretch, the plain one is on top.
        routes = sorted(self.routes, key=lambda route: (not self.is_quiet(route[0]), route[0].style == "plain"))
        for wire, points in routes:
            graphics += self._paint_wire(wire, points, is_framed)
        for box in self.boxes:
            if box.vertex.outline != "port":
                graphics.append(GraphicGroup(_paint_box(box), box.x, box.y, {"path": box.vertex.path}))
        graphics += [text for _, text in self.labels]
        return Picture(self.width, self.height, graphics)

    def _paint_wire(self, wire: Wire, points: list[Point], is_framed: bool) -> list[Graphic]:
        color = SKIP if wire.style in ("skip", "arc") else WIRE
        if self.is_quiet(wire):
            color = QUIET_WIRE
        if wire.style == "arc":
            start, lead, *curve = points
            return arrow([[start], [lead], curve], color)
        if wire.style == "shared":
            return [line(*points, stroke=color, thickness=1.6, dash="dotted")]
        dash: Dash = "dashed" if wire.style == "training" else "solid"
        target = self.boxes[wire.target]
        leaves_frame = is_framed and target.vertex.outline == "port"
        if leaves_frame or _wire_runs_into(target):
            return [Curve(rounded(points), color, dash=dash)]  # The arrowhead comes where the wire ends.
        return arrow(rounded(points), color, dash)


def _wire_runs_into(box: PlacedBox) -> bool:
    """Whether the wire to a frame can go on to the first box inside, between the title and the caption."""
    if box.inside is None:
        return False
    if box.inside.across:
        return True
    axis = (box.width - box.inside.width) / 2 + box.inside.axis
    title_fits_left = frame_title(replace(box.vertex, caption="")).width < axis
    return title_fits_left and frame_title(box.vertex, axis).width <= box.width


def _paint_box(box: PlacedBox) -> list[Graphic]:
    inside = box.inside
    if inside is None:
        return paint(box.vertex, box.width, box.height)
    margin = (box.width - inside.width) / 2
    color = QUIET_WIRE if box.vertex.is_quiet else WIRE
    indent = 0.0
    leads = []  # The pieces of wire between the frame's border and its contents.
    if inside.across and margin:
        y = HEADER + inside.axis
        leads = [line((start, y), (start + margin, y), stroke=color) for start in (0, margin + inside.width)]
    elif not inside.across and _wire_runs_into(box):
        indent = margin + inside.axis
        leads = [line((indent, 0), (indent, HEADER), stroke=color)]
    frame = paint_frame(box.vertex, box.width, box.height, indent)
    return [*frame, inside.picture(is_framed=True).at(margin, HEADER), *leads]
