"""The few shapes that every picture is made of. Units are points, and y grows downwards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from archspec.diagram.style import INK, SMALL, WIRE
from archspec.diagram.text import text_width

Point = tuple[float, float]
Dash = Literal["solid", "dashed", "dotted"]

_CORNER = 5.0
_CONTROL = 0.45  # Control points at this share of the radius make a cubic curve a quarter circle.
ARROW_LENGTH, _ARROW_HALF_WIDTH = 6.0, 2.6


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str
    stroke: str | None = None
    radius: float = 4
    thickness: float = 0.8
    dash: Dash = "solid"


class Curve(NamedTuple):
    """A start, and then steps of one point (a line) or three (a cubic curve). With `fill`, it is a polygon."""

    steps: Sequence[Sequence[Point]]
    stroke: str | None = WIRE
    fill: str | None = None
    thickness: float = 0.9
    dash: Dash = "solid"


class TextShape(NamedTuple):
    x: float
    y: float  # The middle of the line.
    text: str
    size: float = SMALL
    color: str = INK
    bold: bool = False
    anchor: Literal["start", "middle"] = "middle"
    font: Literal["text", "math", "variable"] = "text"

    @property
    def width(self) -> float:
        return text_width(self.text, self.size, self.bold)

    @property
    def baseline(self) -> float:
        return self.y + 0.35 * self.size


@dataclass
class GraphicGroup:
    shapes: list["Graphic"]
    x: float = 0
    y: float = 0
    data: dict[str, str] = field(default_factory=dict)  # For scripts and tooltips, where the format has them.


Graphic = Rect | Curve | TextShape | GraphicGroup


class Picture(NamedTuple):
    """Shapes within (0, 0) and (width, height)."""

    width: float
    height: float
    shapes: list[Graphic]
    scale: float = 1  # A whole figure is printed at this scale.

    def at(self, x: float, y: float) -> GraphicGroup:
        return GraphicGroup(self.shapes, x, y)


def flatten(shapes: list[Graphic], x: float = 0, y: float = 0) -> Iterator[Rect | Curve | TextShape]:
    """The shapes in painting order, with the offsets of their groups applied."""
    for shape in shapes:
        if isinstance(shape, GraphicGroup):
            yield from flatten(shape.shapes, x + shape.x, y + shape.y)
        elif isinstance(shape, Curve):
            yield shape._replace(steps=[[(x + px, y + py) for px, py in step] for step in shape.steps])
        else:
            yield shape._replace(x=x + shape.x, y=y + shape.y)


def line(*points: Point, stroke: str = WIRE, thickness: float = 0.9, dash: Dash = "solid") -> Curve:
    return Curve([[point] for point in points], stroke, None, thickness, dash)


def rounded(points: Sequence[Point]) -> list[list[Point]]:
    """The steps of a line through `points`, with its corners rounded."""
    steps = [[points[0]]]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        radius = min(_CORNER, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
        start, stop = towards(corner, before, radius), towards(corner, after, radius)
        controls = [towards(corner, end, radius * _CONTROL) for end in (before, after)]
        steps += [[start], [*controls, stop]]
    return [*steps, [points[-1]]]


def arrow(steps: list[list[Point]], color: str = WIRE, dash: Dash = "solid") -> list[Graphic]:
    """A curve that ends in an arrowhead."""
    *_, before, tip = (point for step in steps for point in step)
    length = math.dist(before, tip)
    dx, dy = (tip[0] - before[0]) / length, (tip[1] - before[1]) / length
    x, y = tip[0] - dx * ARROW_LENGTH, tip[1] - dy * ARROW_LENGTH
    wings = [[(x + side * dy, y - side * dx)] for side in (_ARROW_HALF_WIDTH, -_ARROW_HALF_WIDTH)]
    # The shaft ends within the head, or it would blunt the tip.
    shaft_end = towards(tip, before, min(length, ARROW_LENGTH - 1))
    shaft = [*steps[:-1], [*steps[-1][:-1], shaft_end]]
    return [Curve(shaft, color, dash=dash), Curve([[tip], *wings], stroke=None, fill=color)]


def towards(start: Point, end: Point, distance: float) -> Point:
    """The point at a distance from `start`, on the way to `end`."""
    share = distance / (math.dist(start, end) or 1)
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share
