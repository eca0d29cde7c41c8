"""Which row and column of a grid each box in lanes gets.

Within a lane, boxes follow each other to the right. What leads from one lane to another stands between the lanes,
upright where it can, so that a backbone is a column, a decoder climbs, and an exchange is a crossbar.
"""

from collections import Counter, defaultdict
from itertools import count, pairwise
from typing import Literal, NamedTuple

from archspec.diagram.layout.lanes.threads import Feed, Lanes, sign

Style = Literal[
    "wide",  # It runs along each lane.
    "narrow",  # It keeps going up or down for as long as it can.
    "file",  # Each lane is one row, with no boxes between them. Turned, it is the narrowest.
]
Stance = Literal[
    "",
    "upright",  # Its wires belong at its top and bottom.
    "level",  # They belong at its sides.
    "stepped",  # The wire from the lane before turns into its side.
]


class Cell(NamedTuple):
    column: int
    rows: range
    stance: Stance


class Placement(NamedTuple):
    cells: list[Cell]
    bands: list[range]  # The rows of each lane.
    rails: list[int]  # The row in each lane where a tall box has its ports.
    heads: list[int]  # The boxes that end each of several outputs alike.


def place(lanes: Lanes, style: Style) -> Placement:
    return _in_file(lanes) if style == "file" else _Placer(lanes, style == "narrow").placement()


def _in_file(lanes: Lanes) -> Placement:
    rows = range(max(unit.lanes.stop for unit in lanes.units))
    free = [0] * len(rows)
    cells: dict[int, Cell] = {}

    def put(index: int) -> None:
        span = lanes.units[index].lanes if lanes.is_tall(index) else range(lanes.lane[index], lanes.lane[index] + 1)
        column = max([*(free[lane] for lane in span), *(cells[link.source].column + 1 for link in lanes.inputs[index])])
        cells[index] = Cell(column, span, "")
        free[span.start : span.stop] = [column + 1] * len(span)

    for index, links in enumerate(lanes.inputs):  # An end stands right by its box.
        outputs = (link.target for link in lanes.outputs[index] if not lanes.outputs[link.target])
        for other in [*(link.source for link in links), index, *outputs] if links or not lanes.outputs[index] else ():
            if other not in cells:
                put(other)
    return Placement([cells[index] for index in sorted(cells)], [range(row, row + 1) for row in rows], list(rows), [])


class _Placer:
    """A zone is a lane, numbered twice its number, or the gap between two."""

    def __init__(self, lanes: Lanes, is_narrow: bool) -> None:
        self._lanes, self._is_narrow = lanes, is_narrow
        self._column: dict[int, int] = {}
        self._track: dict[int, int] = defaultdict(int)  # Its row within the lane.
        self._heading: dict[int, int] = {}  # 1 if the wire into it runs down, and -1 if up.
        self._between: dict[int, tuple[int, int, int]] = {}  # A bridge's zone, side, and distance from its lane.
        self._taken: set[tuple[int, int]] = set()  # By zone and column.
        self._closed: set[tuple[int, int]] = set()  # Where a wire or a tall box passes through.
        self._before = {second: first for thread in lanes.threads for first, second in pairwise(thread)}
        self._ends = [index for index, links in enumerate(lanes.outputs) if not links]
        tails = [lanes.chain_before(lanes.inputs[end][0])[1] + [end] for end in self._ends if lanes.inputs[end]]
        tails = [self._in_one_thread(tail) for tail in tails]
        self._tails = [tail[-min(map(len, tails)) :] for tail in tails] if len(tails) > 1 else []
        self._in_tails = {index for tail in self._tails for index in tail}
        if is_narrow and all(lanes.inputs[1:]) and lanes.units[0].kind == "end":
            self._heading[0] = 1
        self._level = {index for index in lanes.feeds if self._has_level_bridges(index)}
        self._steps: set[int] = set()
        self._is_stepped = not is_narrow and self._is_u()
        self._longest = max((len(feed.bridge) for index in self._level for feed in lanes.feeds[index]), default=0)

    def _is_u(self) -> bool:
        """Whether the way up steps to the right, so that the way down should too. A column of sums does not."""
        lanes = self._lanes
        if self._tails or any(map(lanes.is_tall, lanes.feeds)):
            return False
        climbs = {
            index: feed.source
            for index, feeds in lanes.feeds.items()
            for feed in feeds
            if len(lanes.inputs[index]) > 1 and feed.lane > lanes.lane[index] and index not in self._level
        }
        return len(climbs) > 1 and not any(it in climbs and lanes.units[it].kind != "block" for it in climbs.values())

    def _in_one_thread(self, chain: list[int]) -> list[int]:
        start = len(chain) - 1
        while start and self._before.get(chain[start]) == chain[start - 1]:
            start -= 1
        return chain[start:]

    def _has_level_bridges(self, index: int) -> bool:
        """Whether several lanes feed it from one side, or it is one of the joins of an exchange."""
        feeds, lane = self._lanes.feeds, self._lanes.lane
        sides = Counter(sign(feed.lane - lane[index]) for feed in feeds[index])
        if max(sides[1], sides[-1]) > 1:
            return True
        sources = {feed.source for feed in feeds[index]}
        peers = (other for other in feeds if lane[other] != lane[index] and len(feeds[other]) > 1)
        return len(sources) > 1 and any(len(sources & {feed.source for feed in feeds[other]}) > 1 for other in peers)

    def placement(self) -> Placement:
        lanes = self._lanes
        for index in lanes.feeds:
            if index not in self._in_tails:
                self._put(index, 0)
        start = max(self._column.values()) + 1
        for tail in self._tails:
            for offset, index in enumerate(tail):
                self._put(index, start + offset)
        for index, before in self._before.items():
            if len(lanes.feeds[before]) < len(lanes.inputs[before]):  # It also reads a bridge that stands further on.
                self._column[before] = max(self._column[before], self._column[index] - 1)
        self._align_branches()
        self._assign_tracks()
        bands, rails, rows = self._rows()
        # What feeds a crossbar does so from its side, so that each tensor runs down one bus.
        level = {feed.source for index in self._level for feed in lanes.feeds[index] if feed.bridge}
        level |= self._between.keys() - self._heading.keys()
        cells = []
        for index, unit in enumerate(lanes.units):
            if lanes.is_tall(index):
                span = range(rails[unit.lanes[0]], rails[unit.lanes[-1]] + 1)
            else:
                span = range(rows[index], rows[index] + 1)
            stance: Stance = "stepped" if index in self._steps else "level" if index in level else ""
            cells.append(Cell(self._column[index], span, "upright" if index in self._heading else stance))
        return Placement(cells, bands, rails, [index for tail in self._tails for index in tail[:-1]])

    def _align_branches(self) -> None:
        """The branches that lead from several lanes to outputs, or to one join, end side by side."""
        lanes, column = self._lanes, self._column
        ends = {tail[0] for tail in self._tails} | self._level
        for link in (link for end in ends for link in lanes.inputs[end]):
            at = column[link.target]
            for index in reversed(lanes.chain_before(link)[1]):
                at -= 1
                is_free = index in lanes.feeds and index not in self._heading.keys() | self._steps
                if not is_free or at < column[index] or (2 * lanes.lane[index], at) in self._closed:
                    break
                column[index] = at

    def _put(self, index: int, column: int) -> None:
        lanes = self._lanes
        lane, span, feeds = lanes.lane[index], lanes.units[index].lanes, lanes.feeds[index]
        own = range(2 * span[0], 2 * span[-1] + 1) if lanes.is_tall(index) else range(2 * lane, 2 * lane + 1)
        before = self._before.get(index)
        if before is not None:
            self._track[index] = self._track[before]
            if self._stacks_on(index, before):
                self._column[index], self._heading[index] = self._column[before], self._heading[before]
                self._track[index] += self._heading[index]
                return
        crossing = [feed for feed in feeds if 2 * feed.lane not in own]
        upright = [] if index in self._level or lanes.is_tall(index) else crossing
        is_lone = len(lanes.inputs[index]) == len(upright) == 1
        forks = is_lone and self._is_stepped and len(lanes.outputs[upright[0].source]) > 1
        step = int(forks or (is_lone and index in self._in_tails))
        for feed in feeds:
            if feed in upright:
                climbs = self._is_stepped and lanes.units[index].kind == "block" and not (is_lone or feed.bridge)
                climbs &= len(lanes.outputs[feed.source]) == 1
                distance = step + (climbs or lanes.is_tall(feed.source) or lanes.units[feed.source].kind == "port")
            else:
                distance = 1 + self._longest * (index in self._level and any(each.bridge for each in feeds))
            column = max(column, self._column[feed.source] + distance)
        passed = {zone for feed in upright for zone in range(2 * min(feed.lane, lane) + 1, 2 * max(feed.lane, lane))}
        if step and index in self._in_tails and (2 * lane, self._column[upright[0].source]) not in self._taken:
            step = column - self._column[upright[0].source]  # It goes on down from its source.
            passed = {zone for zone in passed if (zone, column - step) not in self._taken}
        wanted = {(zone, -step) for zone in passed} | {(zone, 0) for zone in own if len(own) > 1}
        column = next(
            first
            for first in count(column)
            if not any((zone, first + offset) in self._taken for zone, offset in wanted)
            and (2 * lane, first) not in self._closed
        )
        self._column[index] = column
        self._closed |= {(zone, column + offset) for zone, offset in wanted}
        self._taken |= {(zone, column + offset) for zone, offset in wanted} | {(2 * lane, column)}
        if step:
            self._steps.add(index)
        elif len(upright) == 1:
            self._heading[index] = sign(lane - upright[0].lane)
        for feed in sorted(crossing, key=lambda feed: abs(feed.lane - lane)):
            self._put_bridge(feed, lane, column - step, feed in upright)

    def _stacks_on(self, index: int, before: int) -> bool:
        """Whether a box goes on in the direction of the one before, which pays unless the way then turns back."""
        lanes = self._lanes
        if not self._is_narrow or before not in self._heading or index in self._in_tails:
            return False
        if len(lanes.inputs[index]) > 1 or len(lanes.outputs[before]) > 1 or lanes.units[index].kind == "port":
            return False
        last, length = index, 1
        while lanes.is_plain(last) and self._before.get(lanes.outputs[last][0].target) == last:
            last, length = lanes.outputs[last][0].target, length + 1
            if len(lanes.inputs[last]) > 1:
                return False
        if lanes.is_plain(last) and (join := lanes.outputs[last][0].target) in self._level:
            # Only as much of it is a branch as the join's other branches are long.
            return all(length > len(lanes.chain_before(it)[1]) for it in lanes.inputs[join] if it.source != last)
        turns = (sign(lanes.lane[link.target] - lanes.lane[last]) for link in lanes.outputs[last])
        return -self._heading[before] not in turns

    def _put_bridge(self, feed: Feed, lane: int, column: int, is_upright: bool) -> None:
        side = sign(feed.lane - lane)
        zone, length = 2 * lane + side, len(feed.bridge)
        places = [(column, length - 1 - at) if is_upright else (column - self._longest + at, 0) for at in range(length)]
        used = {(self._column[index], place[2]) for index, place in self._between.items() if place[:2] == (zone, side)}
        shift = next(shift for shift in count() if not any((x, depth + shift) in used for x, depth in places))
        for index, (x, depth) in zip(feed.bridge, places, strict=True):
            self._column[index], self._between[index] = x, (zone, side, depth + shift)
            self._taken.add((zone, x))
            if is_upright:
                self._heading[index] = -side

    def _assign_tracks(self) -> None:
        """Each thread takes the nearest row of its lane that is free from where it forks to where it joins."""
        lanes, column = self._lanes, self._column
        used: set[tuple[int, int, int]] = set()
        for thread in (thread for thread in lanes.threads if not lanes.is_tall(thread[0])):
            first, last, lane = thread[0], thread[-1], lanes.lane[thread[0]]
            forks = [feed.source for feed in lanes.feeds[first] if feed.lane == lane]
            joins = [link.target for link in lanes.outputs[last] if link.target in lanes.feeds]
            start = min([column[first], *(column[fork] + 1 for fork in forks)])
            stop = max([column[last] + 1, *(column[join] for join in joins if lanes.lane[join] == lane)])
            stops = [*(column[index] for index in thread[1:]), stop]
            places = {(0, x) for x in range(start, column[first])}
            for index, end in zip(thread, stops, strict=True):
                places |= {(self._track[index], x) for x in range(column[index], max(end, column[index] + 1))}
            near = self._track[forks[0]] if forks else 0
            shifts = (near + side * distance for distance in count() for side in (1, -1))
            shift = next(shift for shift in shifts if not any((lane, y + shift, x) in used for y, x in places))
            used |= {(lane, y + shift, x) for y, x in places}
            for index in thread:
                self._track[index] += shift

    def _rows(self) -> tuple[list[range], list[int], dict[int, int]]:
        """The rows of each lane, its rail, and the row of each box. A gap is filled from both its sides."""
        lanes = self._lanes
        bands, rails, row = [], [], 0
        rows: dict[int, int] = {}
        for lane in range(max(unit.lanes.stop for unit in lanes.units)):
            members = [index for index in lanes.feeds if lanes.lane[index] == lane and not lanes.is_tall(index)]
            tracks = [0, *(self._track[index] for index in members)]
            bands.append(range(row, row + max(tracks) - min(tracks) + 1))
            rails.append(row - min(tracks))
            rows |= {index: rails[-1] + self._track[index] for index in members}
            row = bands[-1].stop
            gap = {index: place[1:] for index, place in self._between.items() if place[0] == 2 * lane + 1}
            depths: Counter[tuple[int, int]] = Counter()
            for index, (side, depth) in gap.items():
                depths[self._column[index], side] = max(depths[self._column[index], side], depth + 1)
            height = max((depths[x, 1] + depths[x, -1] for x, _ in depths), default=0)
            rows |= {index: row + (depth if side > 0 else height - 1 - depth) for index, (side, depth) in gap.items()}
            row += height
        return bands, rails, rows
