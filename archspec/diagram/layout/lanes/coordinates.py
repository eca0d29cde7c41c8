"""Giving the lines of a routed grid their coordinates, as close together as the boxes and labels allow."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from archspec.diagram.layout.lanes.grid import Placement
from archspec.diagram.layout.lanes.maze import Node, Routes, middle
from archspec.diagram.layout.lanes.threads import Link

Point = tuple[float, float]

PORT = 16.0  # From the middle of a box to the ports beside it.
_PITCH = 10.0
_STUB = 13.0
_CLEARANCE = 6.0
_BAND = 7.0  # How far a lane's band reaches beyond its boxes.


class Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def meets(self, other: "Area") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )


class End(NamedTuple):
    """Where a link leaves its source, or else enters its target."""

    link: int
    leaves: bool


class Spaced(NamedTuple):
    width: float
    height: float
    boxes: list[Area]
    wires: list[list[Point]]
    bands: list[tuple[float, float]]  # The top and bottom of each lane.

    def turned(self) -> "Spaced":
        """With x and y exchanged."""
        boxes = [Area(box.top, box.left, box.bottom, box.right) for box in self.boxes]
        return Spaced(self.height, self.width, boxes, [[(y, x) for x, y in wire] for wire in self.wires], self.bands)


def space(
    placement: Placement, links: Sequence[Link], routes: Routes, sizes: Sequence[Point], labels: dict[End, Point]
) -> Spaced:
    """`labels` has the room that some links need beside their box."""
    period = routes.period
    sizes = list(sizes)
    for link, corners in zip(links, routes.corners, strict=True):
        for index, (x, y) in ((link.source, corners[0]), (link.target, corners[-1])):
            if (x + 2) % period and (y + 2) % period and sizes[index][0] != sizes[index][1]:
                # A box grows to hold a port off its middle. A circle stays, and the wire turns towards it.
                is_level = (corners[1] if index == link.source else corners[-2])[1] == y
                least = 2 * (PORT + _CLEARANCE)
                sizes[index] = max(sizes[index][0], least), max(sizes[index][1], least * is_level)
    rooms: dict[tuple[int, Node], Point] = {}  # By box and side.
    for end, size in labels.items():
        (x, y), (to_x, to_y) = routes.corners[end.link][:: 1 if end.leaves else -1][:2]
        box = links[end.link].source if end.leaves else links[end.link].target
        side = (to_x > x) - (to_x < x), (to_y > y) - (to_y < y)
        if size[1] or side == (1, 0):
            rooms[box, side] = max(size, rooms.get((box, side), size))
    ys, halves = _ys(placement, routes, sizes, rooms)
    xs, width = _xs(placement, routes, sizes, rooms)

    boxes = []
    for cell, (breadth, height) in zip(placement.cells, sizes, strict=True):
        centre, top, bottom = xs[middle(cell.column, period)], *(ys[middle(cell.rows[end], period)] for end in (0, -1))
        half = height / 2 if len(cell.rows) == 1 else max(PORT + _CLEARANCE, (height - bottom + top) / 2)
        boxes.append(Area(centre - breadth / 2, top - half, centre + breadth / 2, bottom + half))
    wires = []
    for link, corners in zip(links, routes.corners, strict=True):
        points = [(xs[x], ys[y]) for x, y in corners]
        start, stop = dock(boxes[link.source], *points[:2]), dock(boxes[link.target], points[-1], points[-2])
        wires.append([*reversed(start), *points[1:-1], *stop])
    bands = [
        (ys[middle(rows[0], period)] - halves[rows[0]] - _BAND, ys[middle(rows[-1], period)] + halves[rows[-1]] + _BAND)
        for rows in placement.bands
    ]
    return Spaced(width, max(bands[-1][1], *(y + 1 for wire in wires for _, y in wire)), boxes, wires, bands)


def dock(box: Area, port: Point, outside: Point) -> list[Point]:
    """The last points of a wire that comes from `outside`. From a port beside a circle, it turns towards it."""
    x, y = port
    half_width, half_height = (box.right - box.left) / 2, (box.bottom - box.top) / 2
    dx, dy = x - box.left - half_width, y - box.top - half_height
    if y == outside[1] and abs(dy) < max(half_height - 4, 0.01):
        return [(box.left if outside[0] < box.left + half_width else box.right, y)]
    if x == outside[0] and abs(dx) < max(half_width - 4, 0.01):
        return [(x, box.top if dy < 0 else box.bottom)]
    share = 1 - min(half_width, half_height) / math.hypot(dx, dy)
    return [port, (x - dx * share, y - dy * share)]


def _ys(
    placement: Placement, routes: Routes, sizes: Sequence[Point], rooms: dict[tuple[int, Node], Point]
) -> tuple[dict[int, float], list[float]]:
    """The y of each line, and half the height of each row."""
    period, rows = routes.period, placement.bands[-1].stop
    used = {y for corners in routes.corners for _, y in corners}
    level = {a[1] for corners in routes.corners for a, b in pairwise(corners) if a[1] == b[1]}
    level |= {y for corners in routes.corners for x, y in (corners[0], corners[-1]) if (x + 2) % period}
    halves = [PORT if {middle(row, period) - 1, middle(row, period) + 1} & level else _STUB / 2 for row in range(rows)]
    above, below = [0.0] * rows, [0.0] * rows
    for index, cell in enumerate(placement.cells):
        for row in cell.rows[:: max(1, len(cell.rows) - 1)]:
            half = sizes[index][1] / 2 if len(cell.rows) == 1 else max(PORT + _CLEARANCE, sizes[index][1] / 4)
            halves[row] = max(halves[row], half)
            above[row] = max(above[row], half + rooms.get((index, (0, -1)), (0, 0))[1])
            below[row] = max(below[row], half + rooms.get((index, (0, 1)), (0, 0))[1])
    ys: dict[int, float] = {}
    y = solid = _BAND - _STUB  # Below the labels of the last row, and below its boxes.
    for row in range(rows + 1):
        spare = sorted(used & set(range(row * period, middle(row, period) - 1)))
        y = max(y + _CLEARANCE / 2, solid + _STUB) if spare else y
        for line in spare:
            ys[line] = solid = y
            y += _PITCH * (line != spare[-1])
        if row < rows:
            gap = _STUB + _CLEARANCE * (row > 0 and not spare)
            y = max(y + _STUB - 3 + max(halves[row], above[row]), solid + gap + halves[row])
            ys |= {middle(row, period) + offset: y + offset * PORT for offset in (-1, 0, 1)}
            y, solid = y + max(halves[row], below[row]), y + halves[row]
    return ys, halves


def _xs(
    placement: Placement, routes: Routes, sizes: Sequence[Point], rooms: dict[tuple[int, Node], Point]
) -> tuple[dict[int, float], float]:
    """The x of each line, and the width. A line need only clear what stands beside it, so columns may interlock."""
    period = routes.period
    things: dict[int, list[tuple[range, float, float]]] = defaultdict(list)  # Its lines, and its room on each side.
    for index, cell in enumerate(placement.cells):
        half = max(sizes[index][0] / 2, PORT - _CLEARANCE / 2) if sizes[index][0] else 0
        after = max([half + _CLEARANCE, half + rooms.get((index, (1, 0)), (0, 0))[0]])
        after = max([after, *(rooms.get((index, (0, side)), (0, 0))[0] for side in (1, -1))])
        lines = range(middle(cell.rows[0], period) - 1, middle(cell.rows[-1], period) + 2)
        things[middle(cell.column, period)].append(
            (lines, half + max(_STUB, rooms.get((index, (-1, 0)), (0, 0))[0]), after)
        )
    for (x, y), (to_x, to_y) in (pair for corners in routes.corners for pair in pairwise(corners)):
        if x == to_x:
            offset = (x + 3) % period - 1 if (x + 3) % period < 3 else 0
            lines = range(min(y, to_y), max(y, to_y) + 1)
            things[x - offset].append((lines, _PITCH - offset * PORT, offset * PORT))
    xs: dict[int, float] = {}
    skyline: dict[int, float] = {}
    at = 0.0
    for line, row in sorted(things.items()):
        at = max(at, *(skyline.get(y, -_PITCH) + before for lines, before, _ in row for y in lines))
        for lines, _, after in row:
            skyline |= {y: max(skyline.get(y, 0), at + after) for y in lines}
        xs |= {line + offset: at + offset * PORT for offset in ((-1, 0, 1) if (line + 2) % period == 0 else (0,))}
    return xs, max(skyline.values())
