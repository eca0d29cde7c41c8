"""Continuing a long arrangement in further columns, as text does.

It is cut just above some rows, where every wire is vertical. Each cut wire takes a detour: out to the right below its
column, up the gutter, and in at the top of the next column.
"""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from archspec.diagram.graphics.shapes import Point
from archspec.diagram.layout.column.wires import Arrangement
from archspec.diagram.layout.geometry import Area
from archspec.diagram.style import Spacing

_GUTTER = 16.0
_PITCH = 6.0  # Between wires that change columns together.
_WIRE_COST = 110.0  # Points by which a column may be uneven so that one wire fewer is cut.


def break_into_columns(tall: Arrangement, columns: int, spacing: Spacing) -> Arrangement:
    levels = [area.top - spacing.stub for area in tall.areas]  # Where a cut above each row would be.
    passing = _passing_wires(tall, levels)
    cuts = _choose_cuts(levels, passing, tall.bounds.height, columns)
    if not cuts:
        return tall
    sheet = _Sheet(tall.bounds.left)
    for first, stop in pairwise([0, *cuts]):
        sheet.add_column(tall.areas[first:stop], levels[first], passing[stop])
        sheet.lead_out(levels[stop], passing[stop])
    sheet.add_column(tall.areas[cuts[-1] :], levels[cuts[-1]], set())

    wires = {key: sheet.moved_wire(points) for key, points in tall.wires.items()}
    stations = []
    for station in tall.stations:
        x, y = sheet.moved(station.x, station.y)
        stations.append(station._replace(x=x, y=y))
    return Arrangement(stations, wires, sheet.areas, cut_wires=sum(len(passing[cut]) for cut in cuts))


def _wire_key(x: float) -> float:
    """A wire at a cut is known by its x."""
    return round(x, 2)


def _passing_wires(tall: Arrangement, levels: list[float]) -> list[set[float]]:
    passing: list[set[float]] = [set() for _ in levels]
    for points in tall.wires.values():
        for (x, start), (_, stop) in pairwise(points):
            for row in range(bisect_right(levels, start), bisect_right(levels, stop)):
                passing[row].add(_wire_key(x))
    return passing


def _choose_cuts(levels: list[float], passing: list[set[float]], height: float, columns: int) -> list[int]:
    """The rows that start a column. They are about evenly spaced, where few wires pass, and leave no end alone."""
    cuts: list[int] = []
    start, earliest = 0.0, 2
    for remaining in range(columns, 1, -1):
        length = (height - start) / remaining
        first = max(bisect_left(levels, start + length / 2), earliest)
        stop = min(bisect_right(levels, start + 1.5 * length), len(levels) - 1)
        costs = {row: abs(levels[row] - start - length) + _WIRE_COST * len(passing[row]) for row in range(first, stop)}
        if costs:
            cuts.append(min(costs, key=costs.__getitem__))
            start, earliest = levels[cuts[-1]], cuts[-1] + 1
    return cuts


class _Sheet:
    """The columns so far, from left to right."""

    def __init__(self, left: float) -> None:
        self.areas: list[Area] = []
        self._shifts: list[Point] = []  # By which each column has moved.
        self._cut_levels: list[float] = []
        self._detours: list[dict[float, list[Point]]] = []  # At each cut, for each wire.
        self._edge = left  # Where the next column starts, or while its wires are led out, where the last one ends.

    def add_column(self, rows: list[Area], level: float, leaving: set[float]) -> None:
        entering = self._detours[-1] if self._detours else {}
        left = min([*(row.left for row in rows), *entering, *leaving])
        right = max([*(row.right for row in rows), *entering, *leaving])
        dx = self._edge - left
        dy = -level + (len(entering) - 1) * _PITCH if self._shifts else 0
        self._shifts.append((dx, dy))
        self.areas += [row.moved(dx, dy) for row in rows]
        self._edge = right + dx
        for rank, (x, detour) in enumerate(entering.items()):
            gutter, top = detour[-1][0], rank * _PITCH
            detour += [(gutter, top), (x + dx, top)]
            self.areas.append(Area(x + dx, 0, x + dx, 0))

    def lead_out(self, level: float, leaving: set[float]) -> None:
        """The wire furthest to the right takes the innermost detour, so that none cross."""
        dx, dy = self._shifts[-1]
        detours = {}
        for rank, x in enumerate(sorted(leaving, reverse=True)):
            bottom, gutter = level + dy + (rank + 1) * _PITCH, self._edge + _GUTTER + rank * _PITCH
            detours[x] = [(x + dx, bottom), (gutter, bottom)]
            self.areas.append(Area(x + dx, 0, gutter, bottom))
        self._detours.append(detours)
        self._cut_levels.append(level)
        self._edge += 2 * _GUTTER + (len(leaving) - 1) * _PITCH

    def moved(self, x: float, y: float) -> Point:
        dx, dy = self._shifts[bisect_right(self._cut_levels, y)]
        return x + dx, y + dy

    def moved_wire(self, points: list[Point]) -> list[Point]:
        moved = [self.moved(*points[0])]
        for (x, y), (to_x, to_y) in pairwise(points):
            for cut in range(bisect_right(self._cut_levels, y), bisect_right(self._cut_levels, to_y)):
                moved += self._detours[cut][_wire_key(x)]
            moved.append(self.moved(to_x, to_y))
        return moved
