"""Giving each row its y, and leading the wires between the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from archspec.diagram.layout.column.rows import Grid, Item, Link, Slot, make_grid
from archspec.diagram.layout.column.stacks import place_columns
from archspec.diagram.layout.lanes.coordinates import PORT, Area, Point, dock

STUB = 11.0  # The straight end of a wire, which holds the arrowhead.
_CLEARANCE = 5.0
_TURN = 5.0
_SLOPE = 26.0
_OVERHANG = 18.0
_NEAR = 0.01


class Spot(NamedTuple):
    """Where an item stands."""

    x: float  # Its axis.
    y: float  # Its middle.
    left: float  # From the axis; more than the item asked for if it is a bar.
    right: float


class Band(NamedTuple):
    """The room that a row takes."""

    top: float
    bottom: float
    left: float
    right: float


@dataclass
class Arrangement:
    spots: list[Spot]
    wires: dict[tuple[int, int], list[Point]]  # By source and target.
    bands: list[Band]
    cut_wires: int = 0  # How many have to change columns.

    @property
    def left(self) -> float:
        return min(band.left for band in self.bands)

    @property
    def width(self) -> float:
        return max(band.right for band in self.bands) - self.left

    @property
    def top(self) -> float:
        return min(band.top for band in self.bands)

    @property
    def height(self) -> float:
        return max(band.bottom for band in self.bands) - self.top


def arrange(items: Sequence[Item], abreast: int) -> Arrangement:
    """Lay out items that are in execution order, with at most `abreast` in a row."""
    grid = make_grid(items, abreast)
    fans = place_columns(grid)
    bars = {slot for slot in fans if items[slot.item].join == "bar" and _widen(slot, grid.rows[slot.row])}

    bands: list[Band] = []
    bends: dict[Link, list[Point]] = {}
    sideways: set[Link] = set()
    landings: dict[Link, float] = {}
    top = 0.0
    for row, following in zip(grid.rows, [*grid.rows[1:], []], strict=True):
        boxes = [items[slot.item] for slot in row if not slot.is_dummy]
        bottom = top + max((item.height for item in boxes), default=0)
        bands.append(Band(top, bottom, row[0].x - row[0].left, row[-1].x + row[-1].right))

        links = [(upper, lower) for upper in row for lower in upper.below if lower not in bars]
        sideways |= _enter_sideways(grid, links, following)
        for lower in (lower for lower in following if lower not in bars):
            uppers = sorted((upper for upper in lower.above if (upper, lower) not in sideways), key=lambda slot: slot.x)
            landings |= zip(((upper, lower) for upper in uppers), _spread(grid, lower, uppers), strict=True)
        links = [link for link in links if link in landings and abs(link[0].x - landings[link]) > _NEAR]
        labels_end = [(top + bottom + item.height) / 2 + item.label_height for item in boxes]
        level = max([bottom + _CLEARANCE, *labels_end]) + (_TURN if links else 0)
        # Level wires that touch would read as connected, so those cross on a slope.
        drop = _SLOPE if _touch({link: landings[link] for link in links}) else 0
        bends |= {link: [(link[0].x, level), (landings[link], level + drop)] for link in links}
        top = level + drop + STUB + (2 if links else 0)

    spots = []
    for item, slot in zip(items, grid.slots, strict=True):
        middle = (bands[slot.row].top + bands[slot.row].bottom) / 2
        spots.append(Spot(slot.x, middle, *(_reach(slot) if slot in bars else (item.left, item.right))))

    wires = {}
    for lower in grid.slots:
        spot = spots[lower.item]
        for upper in lower.above:
            if (upper, lower) in sideways:
                points = [(spot.x - spot.left if upper.x < spot.x else spot.x + spot.right, spot.y), (upper.x, spot.y)]
            else:
                x, half = landings.get((upper, lower), upper.x), items[lower.item].height / 2
                points = [(x, spot.y - half)]
                if abs(x - spot.x) > _NEAR and items[lower.item].join != "bar":
                    box = Area(spot.x - spot.left, spot.y - half, spot.x + spot.right, spot.y + half)
                    points = dock(box, (x, spot.y - PORT), (x, box.top - STUB))[::-1]
                points += reversed(bends.get((upper, lower), []))
            slot = upper
            while slot.is_dummy:
                points += reversed(bends.get((slot.above[0], slot), []))
                slot = slot.above[0]
            points.append((slot.x, spots[slot.item].y + items[slot.item].height / 2))
            wires[upper.item, lower.item] = points[::-1]
    return Arrangement(spots, wires, bands)


def _spread(grid: Grid, lower: Slot, uppers: list[Slot]) -> list[float]:
    """Where each wire meets the top of a box. They stay apart, or three terms would look like two."""
    if len(uppers) < 2:
        return [lower.x] * len(uppers)
    item = grid.items[lower.item]
    reach = min(item.left, item.right) - _CLEARANCE - 1 if item.join == "bar" else PORT * max(1, len(uppers) // 2)
    pitch = min(PORT, 2 * reach / (len(uppers) - 1))
    xs: list[float] = []
    for later, upper in zip(reversed(range(len(uppers))), uppers, strict=True):
        least = xs[-1] + pitch if xs else lower.x - reach
        xs.append(min(max(upper.x, least), lower.x + reach - later * pitch))
    return xs


def _reach(bar: Slot) -> tuple[float, float]:
    """How far to each side a bar must reach for all its wires to drop straight into it."""
    sources = [upper.x for upper in bar.above]
    half = min(bar.left, bar.right)
    return max(half, bar.x - min(sources) + _OVERHANG), max(half, max(sources) - bar.x + _OVERHANG)


def _widen(bar: Slot, row: list[Slot]) -> bool:
    left, right = _reach(bar)
    start, stop = bar.x - left - _CLEARANCE, bar.x + right + _CLEARANCE
    if any(other is not bar and other.x + other.right > start and other.x - other.left < stop for other in row):
        return False
    bar.left, bar.right = max(left, bar.left), max(right, bar.right)
    return True


def _enter_sideways(grid: Grid, links: list[Link], row: list[Slot]) -> set[Link]:
    """The links that can run down into the row of their join and turn into its side, as a shortcut does."""
    taken: list[tuple[float, float]] = []
    found = set()
    for upper, lower in sorted(links, key=lambda link: -abs(link[0].x - link[1].x)):
        item = grid.items[lower.item]
        if lower.is_dummy or item.join is None or abs(upper.x - lower.x) < item.left + STUB:
            continue
        start, stop = min(upper.x, lower.x) - _CLEARANCE, max(upper.x, lower.x) + _CLEARANCE
        in_the_way = any(
            abs(other.x - upper.x) < _CLEARANCE and other.item != upper.item
            if other.is_dummy
            else other is not lower and other.x + other.right > start and other.x - other.left < stop
            for other in row
        )
        # Two wires may leave one source to opposite sides, but otherwise must not share a line.
        overlaps = any(min(stop, end) - max(start, begin) > 2 * _CLEARANCE + _NEAR for begin, end in taken)
        if not in_the_way and not overlaps:
            taken.append((start, stop))
            found.add((upper, lower))
    return found


def _touch(landings: dict[Link, float]) -> bool:
    """Whether level wires would meet others than those from the same source."""
    nets: dict[Slot, list[float]] = {}
    for (upper, _), x in landings.items():
        nets.setdefault(upper, [upper.x]).append(x)
    spans = sorted((min(ends), max(ends)) for ends in nets.values())
    return any(second[0] < first[1] + _CLEARANCE for first, second in pairwise(spans))
