"""The geometry that both placers share: areas, and how a wire meets a box."""

import math
from typing import NamedTuple

from archspec.diagram.graphics.shapes import Point

PORT = 16.0  # From the middle of a box's side to the ports beside it.
_CORNER = 4.0  # No wire meets a box this near to its corner.
_NEAR = 0.01


class Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def meets(self, other: "Area") -> bool:
        shares_x = self.left < other.right and other.left < self.right
        shares_y = self.top < other.bottom and other.top < self.bottom
        return shares_x and shares_y

    def moved(self, x: float, y: float) -> "Area":
        return Area(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def transposed(self) -> "Area":
        return Area(self.top, self.left, self.bottom, self.right)


def sign(value: float) -> int:
    if value == 0:
        return 0
    return 1 if value > 0 else -1


def dock(box: Area, port: Point, outside: Point) -> list[Point]:
    """The last points of a wire that comes from `outside` by way of `port`.

    It runs straight on to the box's side if it can. From a port beside a circle, it turns towards the centre.
    """
    x, y = port
    half_width, half_height = box.width / 2, box.height / 2
    dx, dy = x - box.left - half_width, y - box.top - half_height
    if y == outside[1] and abs(dy) < max(half_height - _CORNER, _NEAR):
        return [(box.left if outside[0] < box.left + half_width else box.right, y)]
    if x == outside[0] and abs(dx) < max(half_width - _CORNER, _NEAR):
        return [(x, box.top if dy < 0 else box.bottom)]
    share_outside = 1 - min(half_width, half_height) / math.hypot(dx, dy)
    return [port, (x - dx * share_outside, y - dy * share_outside)]
