"""Giving each row its y, and leading the wires between the rows.

A wire drops from its box, runs level in the gap below the row if it must, and drops again. It enters a join from the
top, or from the side as a shortcut does.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from archspec.diagram.graphics.shapes import Point
from archspec.diagram.layout.column.rows import Footprint, Layering, RowSlot, WireSegment, make_layering
from archspec.diagram.layout.column.stacks import place_slots
from archspec.diagram.layout.geometry import PORT, Area, dock
from archspec.diagram.style import Spacing

_CLEARANCE = 5.0
_SLOPE = 26.0
_OVERHANG = 18.0
_NEAR = 0.01


class Station(NamedTuple):
    """Where a box stands."""

    x: float  # Its axis.
    y: float  # Its middle.
    left: float  # From the axis. A bar may have more than it asked for.
    right: float


@dataclass
class Arrangement:
    stations: list[Station]
    wires: dict[tuple[int, int], list[Point]]  # By source and target.
    areas: list[Area]  # The room that each row takes, and then that of the wires which change columns.
    cut_wires: int = 0  # How many wires change columns.

    @property
    def bounds(self) -> Area:
        lefts, tops, rights, bottoms = zip(*self.areas, strict=True)
        return Area(min(lefts), min(tops), max(rights), max(bottoms))


def arrange(footprints: Sequence[Footprint], abreast: int, spacing: Spacing) -> Arrangement:
    """Lay out boxes that are in execution order, with at most `abreast` in a row."""
    layering = make_layering(footprints, abreast)
    return _Router(layering, place_slots(layering, spacing.branch_gap), spacing).arrangement()


class _Router:
    def __init__(self, layering: Layering, fan_joins: set[RowSlot], spacing: Spacing) -> None:
        self._spacing = spacing
        self._layering = layering
        self._footprints = layering.footprints
        self._bars: set[RowSlot] = set()  # The joins that have widened to meet their wires.
        for slot in sorted(fan_joins, key=lambda slot: slot.box):
            if self._footprints[slot.box].join == "bar" and _widen(slot, layering.rows[slot.row]):
                self._bars.add(slot)
        self._sideways: set[WireSegment] = set()  # The segments that enter a join from its side.
        self._landings: dict[WireSegment, float] = {}  # The x at which each other one meets its lower end.
        self._bends: dict[WireSegment, list[Point]] = {}

    def arrangement(self) -> Arrangement:
        rows = self._layering.rows
        areas: list[Area] = []
        top = 0.0
        for row, following in zip(rows, [*rows[1:], []], strict=True):
            height = max((self._footprints[slot.box].height for slot in row if not slot.is_dummy), default=0)
            areas.append(Area(row[0].x - row[0].left, top, row[-1].x + row[-1].right, top + height))
            top = self._route_gap(row, following, areas[-1])
        stations = [self._station(slot, areas[slot.row]) for slot in self._layering.slots]
        wires = {}
        for lower in self._layering.slots:
            for upper in lower.above:
                wires[upper.box, lower.box] = self._wire(upper, lower, stations)
        return Arrangement(stations, wires, areas)

    def _route_gap(self, row: list[RowSlot], following: list[RowSlot], area: Area) -> float:
        """Lead the wires from one row to the next. Returns the top of the next."""
        turning = self._land(row, following)
        boxes = [self._footprints[slot.box] for slot in row if not slot.is_dummy]
        label_bottoms = [(area.top + area.bottom + box.height) / 2 + box.label_height for box in boxes]
        level = max([area.bottom + self._spacing.lead, *label_bottoms])
        if not turning:
            return level + self._spacing.stub
        level += self._spacing.turn
        # Level wires that touch would read as connected, so those cross on a slope.
        drop = _SLOPE if _would_touch(turning) else 0
        for (upper, lower), x in turning.items():
            self._bends[upper, lower] = [(upper.x, level), (x, level + drop)]
        return level + drop + self._spacing.stub + 2

    def _land(self, row: list[RowSlot], following: list[RowSlot]) -> dict[WireSegment, float]:
        """Decide where each segment from a row ends. Returns those that must turn, with the x of their ends."""
        segments = [(upper, lower) for upper in row for lower in upper.below if lower not in self._bars]
        self._sideways |= self._enter_sideways(segments, following)
        landings: dict[WireSegment, float] = {}
        for lower in following:
            if lower not in self._bars:
                uppers = [upper for upper in lower.above if (upper, lower) not in self._sideways]
                landings |= self._spread(sorted(uppers, key=lambda slot: slot.x), lower)
        self._landings |= landings
        return {(upper, lower): x for (upper, lower), x in landings.items() if abs(upper.x - x) > _NEAR}

    def _spread(self, uppers: list[RowSlot], lower: RowSlot) -> dict[WireSegment, float]:
        """Where each wire meets the top of a box. They stay apart, or three terms would look like two."""
        if len(uppers) < 2:
            return {(upper, lower): lower.x for upper in uppers}
        box = self._footprints[lower.box]
        reach = min(box.left, box.right) - _CLEARANCE - 1 if box.join == "bar" else PORT * (len(uppers) // 2)
        pitch = min(PORT, 2 * reach / (len(uppers) - 1))
        landings = {}
        least = lower.x - reach
        for index, upper in enumerate(uppers):
            most = lower.x + reach - (len(uppers) - 1 - index) * pitch
            landings[upper, lower] = min(max(upper.x, least), most)
            least = landings[upper, lower] + pitch
        return landings

    def _enter_sideways(self, segments: list[WireSegment], row: list[RowSlot]) -> set[WireSegment]:
        """The segments that can run down into the row of their join and turn into its side."""
        taken: list[tuple[float, float]] = []
        found = set()
        for upper, lower in sorted(segments, key=lambda segment: -abs(segment[0].x - segment[1].x)):
            box = self._footprints[lower.box]
            if lower.is_dummy or box.join is None or abs(upper.x - lower.x) < box.left + self._spacing.stub:
                continue
            start, stop = min(upper.x, lower.x) - _CLEARANCE, max(upper.x, lower.x) + _CLEARANCE
            boxes_in_way = [other for other in row if not other.is_dummy and other.overlaps(start, stop)]
            wires_in_way = [other for other in row if other.is_dummy and abs(other.x - upper.x) < _CLEARANCE]
            is_clear = boxes_in_way == [lower] and all(other.box == upper.box for other in wires_in_way)
            if is_clear and not _shares_line(start, stop, taken):
                taken.append((start, stop))
                found.add((upper, lower))
        return found

    def _station(self, slot: RowSlot, row: Area) -> Station:
        box = self._footprints[slot.box]
        left, right = _bar_reach(slot) if slot in self._bars else (box.left, box.right)
        return Station(slot.x, (row.top + row.bottom) / 2, left, right)

    def _wire(self, upper: RowSlot, lower: RowSlot, stations: list[Station]) -> list[Point]:
        """The points of the wire whose last segment is given, from its source to its target."""
        points = self._last_points(upper, lower, stations[lower.box])
        slot = upper
        while slot.is_dummy:
            points[:0] = self._bends.get((slot.above[0], slot), [])
            slot = slot.above[0]
        start = slot.x, stations[slot.box].y + self._footprints[slot.box].height / 2
        return [start, *points]

    def _last_points(self, upper: RowSlot, lower: RowSlot, target: Station) -> list[Point]:
        half_height = self._footprints[lower.box].height / 2
        box = Area(target.x - target.left, target.y - half_height, target.x + target.right, target.y + half_height)
        if (upper, lower) in self._sideways:
            return [(upper.x, target.y), (box.left if upper.x < target.x else box.right, target.y)]
        bends = self._bends.get((upper, lower), [])
        x = self._landings.get((upper, lower), upper.x)
        if abs(x - target.x) > _NEAR and self._footprints[lower.box].join != "bar":
            return [*bends, *dock(box, (x, target.y - PORT), (x, box.top - self._spacing.stub))]
        return [*bends, (x, box.top)]


def _bar_reach(bar: RowSlot) -> tuple[float, float]:
    """How far to each side a bar must reach for all its wires to drop straight into it."""
    sources = [upper.x for upper in bar.above]
    half = min(bar.left, bar.right)
    return max(half, bar.x - min(sources) + _OVERHANG), max(half, max(sources) - bar.x + _OVERHANG)


def _widen(bar: RowSlot, row: list[RowSlot]) -> bool:
    """Widen a bar to its reach, unless something in its row is in the way."""
    left, right = _bar_reach(bar)
    start, stop = bar.x - left - _CLEARANCE, bar.x + right + _CLEARANCE
    if any(other is not bar and other.overlaps(start, stop) for other in row):
        return False
    bar.left, bar.right = max(left, bar.left), max(right, bar.right)
    return True


def _shares_line(start: float, stop: float, taken: list[tuple[float, float]]) -> bool:
    """Two wires may leave one source to opposite sides, so an overlap of just their clearances does not count."""
    return any(min(stop, end) - max(start, begin) > 2 * _CLEARANCE + _NEAR for begin, end in taken)


def _would_touch(landings: dict[WireSegment, float]) -> bool:
    """Whether level wires would meet others than those from the same source."""
    xs_by_source: dict[RowSlot, list[float]] = defaultdict(list)
    for (upper, _), x in landings.items():
        xs_by_source[upper] += [upper.x, x]
    spans = sorted((min(xs), max(xs)) for xs in xs_by_source.values())
    return any(start < stop + _CLEARANCE for (_, stop), (start, _) in pairwise(spans))
