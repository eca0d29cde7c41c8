"""A chart with every box and wire in its place, and painting it."""

from dataclasses import replace
from typing import NamedTuple

from archspec.diagram.content.chart import Vertex, Wire
from archspec.diagram.graphics.shapes import Dash, Group, Path, Picture, Point, Shape, Text, arrow, line, rounded
from archspec.diagram.graphics.vertices import HEADER, frame_title, paint, paint_frame
from archspec.diagram.style import FAINT_INK, QUIET_INK, QUIET_WIRE, SKIP, WIRE

LABEL_HEIGHT = 12.0
LABEL_GAP = 4.5


class Placed(NamedTuple):
    vertex: Vertex
    x: float
    y: float
    width: float
    height: float
    inside: "Plan | None" = None


class Plan(NamedTuple):
    """A chart's geometry as it appears on the page."""

    width: float
    height: float
    across: bool
    axis: float  # Where the first wire starts, across the flow.
    boxes: list[Placed]
    routes: list[tuple[Wire, list[Point]]]
    labels: list[tuple[int, Text]]  # With the box that each belongs to.
    backdrop: list[Shape]  # The lanes and their headings.
    cut_wires: int = 0  # How many change columns.


def label(vertex: Vertex, text: str, x: float, y: float) -> Text:
    return Text(x, y, text, color=QUIET_INK if vertex.emphasis == "quiet" else FAINT_INK, anchor="start")


def is_quiet(plan: Plan, wire: Wire) -> bool:
    return plan.boxes[wire.source].vertex.emphasis == plan.boxes[wire.target].vertex.emphasis == "quiet"


def picture(plan: Plan, is_framed: bool = False) -> Picture:
    shapes = list(plan.backdrop)
    # Where wires share a stretch, the plain one is on top.
    for wire, points in sorted(
        plan.routes, key=lambda route: (not is_quiet(plan, route[0]), route[0].style == "plain")
    ):
        target = plan.boxes[wire.target]
        dash: Dash = "dashed" if wire.style == "training" else "solid"
        color = QUIET_WIRE if is_quiet(plan, wire) else SKIP if wire.style in ("skip", "arc") else WIRE
        if wire.style == "arc":
            shapes += arrow([points[:1], points[1:2], points[2:]], color)
        elif wire.style == "shared":
            shapes.append(line(*points, stroke=color, thickness=1.6, dash="dotted"))
        elif (is_framed and target.vertex.outline == "port") or _runs_into(target):
            shapes.append(Path(rounded(points), color, dash=dash))
        else:
            shapes += arrow(rounded(points), color, dash)
    for box in plan.boxes:
        if box.vertex.outline != "port":
            shapes.append(Group(_paint(box), box.x, box.y, {"path": box.vertex.path}))
    return Picture(plan.width, plan.height, shapes + [text for _, text in plan.labels])


def _runs_into(box: Placed) -> bool:
    """Whether the wire to a frame can go on to the first box inside, past the title."""
    if box.inside is None:
        return False
    axis = (box.width - box.inside.width) / 2 + box.inside.axis
    fits_left = frame_title(replace(box.vertex, caption="")).width < axis
    return box.inside.across or (fits_left and frame_title(box.vertex, axis).width <= box.width)


def _paint(box: Placed) -> list[Shape]:
    if (inside := box.inside) is None:
        return paint(box.vertex, box.width, box.height)
    x, color = (box.width - inside.width) / 2, QUIET_WIRE if box.vertex.emphasis == "quiet" else WIRE
    axis = x + inside.axis if _runs_into(box) and not inside.across else 0
    shapes = [*paint_frame(box.vertex, box.width, box.height, axis), picture(inside, is_framed=True).at(x, HEADER)]
    if inside.across and x:  # The title is wider than the contents, whose wire must still reach the sides.
        level = HEADER + inside.axis
        shapes += [line((start, level), (start + x, level), stroke=color) for start in (0, x + inside.width)]
    elif axis:
        shapes.append(line((axis, 0), (axis, HEADER), stroke=color))
    return shapes
