"""Giving the lines of a routed grid their coordinates, as close together as the boxes and labels allow."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from archspec.diagram.graphics.shapes import Point
from archspec.diagram.layout.geometry import PORT, Area, dock, sign
from archspec.diagram.layout.lanes.grid import GridCell, LaneGrid
from archspec.diagram.layout.lanes.maze import DOWN, LEFT, RIGHT, UP, Bearing, Junction, Routes
from archspec.diagram.layout.lanes.threads import LaneLink
from archspec.diagram.style import Spacing

_PITCH = 10.0  # Between parallel wires.
_CLEARANCE = 6.0
_HALF_WITH_PORTS = PORT + _CLEARANCE  # Half the side of a box that has wires beside its middle.


class LinkEnd(NamedTuple):
    """Where a link leaves its source, or else where it enters its target."""

    link: int
    leaves: bool

    def box(self, links: Sequence[LaneLink]) -> int:
        return links[self.link].source if self.leaves else links[self.link].target


class LaneGeometry(NamedTuple):
    width: float
    height: float
    boxes: list[Area]
    wires: list[list[Point]]
    bands: list[tuple[float, float]]  # The top and bottom of each lane.

    def transposed(self) -> "LaneGeometry":
        wires = [[(y, x) for x, y in wire] for wire in self.wires]
        return LaneGeometry(self.height, self.width, [box.transposed() for box in self.boxes], wires, self.bands)


class _Obstacle(NamedTuple):
    """A box or an upright piece of wire that stands on a vertical line."""

    lines: range  # The horizontal lines that it crosses.
    left: float  # The room that it needs on each side.
    right: float


def assign_coordinates(
    grid: LaneGrid,
    links: Sequence[LaneLink],
    routes: Routes,
    sizes: Sequence[Point],
    rooms: dict[LinkEnd, Point],
    spacing: Spacing,
) -> LaneGeometry:
    """`rooms` has the width and height that some links need beside their box, as for a label."""
    return _Spacer(grid, links, routes, sizes, rooms, spacing).geometry()


class _Spacer:
    def __init__(
        self,
        grid: LaneGrid,
        links: Sequence[LaneLink],
        routes: Routes,
        sizes: Sequence[Point],
        rooms: dict[LinkEnd, Point],
        spacing: Spacing,
    ) -> None:
        self._lead, self._stub = spacing.lane_lead, spacing.lane_stub
        self._row_gap, self._margin = spacing.row_gap, spacing.band_margin
        self._grid, self._links, self._ruling, self._corners = grid, links, routes.ruling, routes.corners
        self._pieces = [piece for corners in routes.corners for piece in pairwise(corners)]
        self._sizes = list(sizes)
        for link in range(len(links)):
            self._grow_for_port(LinkEnd(link, leaves=True))
            self._grow_for_port(LinkEnd(link, leaves=False))
        self._rooms: dict[tuple[int, Bearing], Point] = defaultdict(lambda: (0, 0))  # By box and side.
        for end, (width, height) in rooms.items():
            _, side = self._port(end)
            if height or side == RIGHT:  # Mere length is kept only for a wire that leaves to the right.
                self._rooms[end.box(links), side] = max((width, height), self._rooms[end.box(links), side])

    def geometry(self) -> LaneGeometry:
        middle = self._ruling.middle
        halves = self._half_heights()
        ys = self._ys(halves)
        xs, width = self._xs()
        boxes = []
        for cell, (box_width, box_height) in zip(self._grid.cells, self._sizes, strict=True):
            x, top, bottom = xs[middle(cell.column)], ys[middle(cell.rows[0])], ys[middle(cell.rows[-1])]
            beyond = box_height / 2 if len(cell.rows) == 1 else max(_HALF_WITH_PORTS, (box_height - bottom + top) / 2)
            boxes.append(Area(x - box_width / 2, top - beyond, x + box_width / 2, bottom + beyond))
        wires = []
        for link, corners in zip(self._links, self._corners, strict=True):
            points = [(xs[x], ys[y]) for x, y in corners]
            start = dock(boxes[link.source], points[0], points[1])
            stop = dock(boxes[link.target], points[-1], points[-2])
            wires.append([*reversed(start), *points[1:-1], *stop])
        bands = []
        for rows in self._grid.bands:
            first, last = rows[0], rows[-1]
            bands.append(
                (ys[middle(first)] - halves[first] - self._margin, ys[middle(last)] + halves[last] + self._margin)
            )
        height = max(bands[-1][1], *(y + 1 for wire in wires for _, y in wire))
        return LaneGeometry(width, height, boxes, wires, bands)

    def _port(self, end: LinkEnd) -> tuple[Junction, Bearing]:
        """Where a link meets its box, and the side of the box that this is."""
        corners = self._corners[end.link]
        (x, y), (next_x, next_y) = corners[:2] if end.leaves else (corners[-1], corners[-2])
        return (x, y), (sign(next_x - x), sign(next_y - y))

    def _grow_for_port(self, end: LinkEnd) -> None:
        """A box grows to hold a port beside its middle. A circle stays as it is, and the wire turns towards it."""
        (x, y), side = self._port(end)
        box = end.box(self._links)
        width, height = self._sizes[box]
        if self._ruling.offset(x) == 0 or self._ruling.offset(y) == 0 or width == height:
            return
        if side in (LEFT, RIGHT):
            height = max(height, 2 * _HALF_WITH_PORTS)
        self._sizes[box] = max(width, 2 * _HALF_WITH_PORTS), height

    def _half_height(self, box: int, cell: GridCell) -> float:
        """The room that a box needs on each side of its first and of its last row."""
        _, height = self._sizes[box]
        return height / 2 if len(cell.rows) == 1 else max(_HALF_WITH_PORTS, height / 4)

    def _half_heights(self) -> list[float]:
        """Half the height of each row, without labels."""
        ruling = self._ruling
        level_lines = {y for (_, y), (_, to_y) in self._pieces if y == to_y}
        ports = [port for corners in self._corners for port in (corners[0], corners[-1])]
        level_lines |= {y for x, y in ports if ruling.offset(x) != 0}
        halves = []
        for row in range(self._grid.bands[-1].stop):
            has_outer_wires = not level_lines.isdisjoint([ruling.middle(row) - 1, ruling.middle(row) + 1])
            halves.append(PORT if has_outer_wires else self._stub / 2)
        for box, cell in enumerate(self._grid.cells):
            for row in (cell.rows[0], cell.rows[-1]):
                halves[row] = max(halves[row], self._half_height(box, cell))
        return halves

    def _extents(self, halves: list[float], side: Bearing) -> list[float]:
        """How far each row reaches up or down, with its labels."""
        extents = list(halves)
        for box, cell in enumerate(self._grid.cells):
            _, label_height = self._rooms[box, side]
            for row in (cell.rows[0], cell.rows[-1]):
                extents[row] = max(extents[row], self._half_height(box, cell) + label_height)
        return extents

    def _ys(self, halves: list[float]) -> dict[int, float]:
        """The y of each horizontal line that is in use."""
        used = {y for corners in self._corners for _, y in corners}
        above, below = self._extents(halves, UP), self._extents(halves, DOWN)
        # The rows that start a band right below another need room for the margins of both.
        touching = {lower.start for upper, lower in pairwise(self._grid.bands) if upper.stop == lower.start}
        ys: dict[int, float] = {}
        under_labels = under_boxes = self._margin - self._stub  # Where what has been placed so far ends.
        for row in range(len(halves) + 1):
            spare_lines = sorted(used.intersection(self._ruling.spare_lines_before(row)))
            if spare_lines:
                first = max(under_labels + _CLEARANCE / 2, under_boxes + self._stub)
                ys |= {line: first + index * _PITCH for index, line in enumerate(spare_lines)}
                under_labels = under_boxes = ys[spare_lines[-1]]
            if row == len(halves):
                break
            gap = self._stub + _CLEARANCE if row in touching and not spare_lines else self._stub
            y = max(under_labels + self._row_gap + above[row], under_boxes + gap + halves[row])
            ys |= {self._ruling.middle(row) + offset: y + offset * PORT for offset in (-1, 0, 1)}
            under_labels, under_boxes = y + below[row], y + halves[row]
        return ys

    def _obstacles(self) -> dict[int, list[_Obstacle]]:
        """What stands on each vertical line. A wire beside the middle of a column counts for that middle."""
        obstacles: dict[int, list[_Obstacle]] = defaultdict(list)
        for box, cell in enumerate(self._grid.cells):
            width, _ = self._sizes[box]
            half = max(width / 2, PORT - _CLEARANCE / 2) if width else 0
            left, right, up, down = (self._rooms[box, side][0] for side in (LEFT, RIGHT, UP, DOWN))
            lines = self._ruling.lines_through(cell.rows)
            obstacle = _Obstacle(lines, half + max(self._stub, left), max(half + max(self._lead, right), up, down))
            obstacles[self._ruling.middle(cell.column)].append(obstacle)
        for (x, y), (to_x, to_y) in self._pieces:
            if x == to_x:
                offset = self._ruling.offset(x) or 0
                lines = range(min(y, to_y), max(y, to_y) + 1)
                obstacles[x - offset].append(_Obstacle(lines, _PITCH - offset * PORT, offset * PORT))
        return obstacles

    def _xs(self) -> tuple[dict[int, float], float]:
        """The x of each vertical line, and the width. A line clears only what is beside it, so columns interlock."""
        xs: dict[int, float] = {}
        skyline: dict[int, float] = defaultdict(lambda: -_PITCH)  # How far each horizontal line is filled.
        x = 0.0
        for line, obstacles in sorted(self._obstacles().items()):
            x = max(x, *(skyline[y] + obstacle.left for obstacle in obstacles for y in obstacle.lines))
            for obstacle in obstacles:
                for y in obstacle.lines:
                    skyline[y] = max(0, skyline[y], x + obstacle.right)
            xs[line] = x
            if self._ruling.offset(line) == 0:
                xs[line - 1], xs[line + 1] = x - PORT, x + PORT
        return xs, max(skyline.values())
