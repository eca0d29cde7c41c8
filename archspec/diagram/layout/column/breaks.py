"""Continuing a long arrangement in further columns, as text does."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from archspec.diagram.layout.column.wires import STUB, Arrangement, Band
from archspec.diagram.layout.lanes.coordinates import Point

_GUTTER = 16.0
_PITCH = 6.0  # Between wires that change columns together.
_WIRE_COST = 110.0  # Points by which a column may be uneven so that one wire fewer is cut.


def wrap(tall: Arrangement, columns: int) -> Arrangement:
    """Cut it just above some rows, where every wire is vertical, and lead the cut wires up to the next column."""
    levels = [band.top - STUB for band in tall.bands]
    passing: list[set[float]] = [set() for _ in levels]
    for points in tall.wires.values():
        for (x, start), (_, stop) in pairwise(points):
            for row in range(bisect_right(levels, start), bisect_right(levels, stop)):
                passing[row].add(round(x, 2))
    cuts = _choose_cuts(levels, passing, tall.height, columns)
    if not cuts:
        return tall

    shifts: list[Point] = []
    bands: list[Band] = []
    detours: list[dict[float, list[Point]]] = []
    edge = tall.left
    for first, stop in pairwise([0, *cuts, len(levels)]):
        rows = tall.bands[first:stop]
        cut_wires = [*passing[first], *(passing[stop] if stop < len(levels) else ())]
        left = min([band.left for band in rows] + cut_wires)
        right = max([band.right for band in rows] + cut_wires)
        dx, dy = edge - left, -levels[first] + (len(passing[first]) - 1) * _PITCH if first else 0
        shifts.append((dx, dy))
        bands += [Band(band.top + dy, band.bottom + dy, band.left + dx, band.right + dx) for band in rows]
        if first:
            for rank, (x, detour) in enumerate(detours[-1].items()):
                detour += [(detour[-1][0], rank * _PITCH), (x + dx, rank * _PITCH)]
                bands.append(Band(0, 0, x + dx, x + dx))
        if stop < len(levels):
            detours.append({})
            for rank, x in enumerate(sorted(passing[stop], reverse=True)):
                low, gutter = levels[stop] + dy + (rank + 1) * _PITCH, right + dx + _GUTTER + rank * _PITCH
                detours[-1][x] = [(x + dx, low), (gutter, low)]
                bands.append(Band(0, low, x + dx, gutter))
            edge = right + dx + 2 * _GUTTER + (len(passing[stop]) - 1) * _PITCH

    heights = [levels[cut] for cut in cuts]

    def moved(x: float, y: float) -> Point:
        dx, dy = shifts[bisect_right(heights, y)]
        return x + dx, y + dy

    wires = {}
    for key, points in tall.wires.items():
        wires[key] = route = [moved(*points[0])]
        for (x, start), end in pairwise(points):
            for cut in range(bisect_right(heights, start), bisect_right(heights, end[1])):
                route += detours[cut][round(x, 2)]
            route.append(moved(*end))
    spots = [spot._replace(x=x, y=y) for spot in tall.spots for x, y in [moved(spot.x, spot.y)]]
    return Arrangement(spots, wires, bands, sum(map(len, detours)))


def _choose_cuts(levels: list[float], passing: list[set[float]], height: float, columns: int) -> list[int]:
    """The rows that start a column: evenly spaced, where few wires pass, and leaving no end alone."""
    cuts: list[int] = []
    for remaining in range(columns, 1, -1):
        start = levels[cuts[-1]] if cuts else 0
        length = (height - start) / remaining
        first = max(bisect_left(levels, start + length / 2), cuts[-1] + 1 if cuts else 2)
        rows = range(first, min(bisect_right(levels, start + 1.5 * length), len(levels) - 1))
        if rows:
            cuts.append(min(rows, key=lambda row: abs(levels[row] - start - length) + _WIRE_COST * len(passing[row])))
    return cuts
