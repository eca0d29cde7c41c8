"""A lane for each resolution: which row and column of a grid each box gets.

Within a lane, boxes follow each other to the right. What leads from one lane to another stands between the lanes,
upright where it can, so that a backbone is a column, a decoder climbs, and an exchange is a crossbar.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count, pairwise
from typing import Literal, NamedTuple

_LONGEST_BRIDGE = 3


class Unit(NamedTuple):
    """A box as the lanes see it."""

    lanes: range  # Several for a block that takes or gives several resolutions.
    kind: Literal["layer", "block", "end", "port"]


class Link(NamedTuple):
    source: int
    target: int
    lane: int
    tensor: int  # Links that carry the same one may share a wire.


class Cell(NamedTuple):
    column: int
    rows: range
    stance: Literal["", "upright", "level"]  # Whether its wires belong at its top and bottom, or only at its sides.


class Placement(NamedTuple):
    cells: list[Cell]
    bands: list[range]  # The rows of each lane.
    rails: list[int]  # The row in each lane where a tall box has its ports.
    heads: list[int]  # The boxes that end each of several outputs alike.


class Feed(NamedTuple):
    """One input of a box in a lane: where it comes from, and the boxes that it passes between the lanes."""

    source: int
    lane: int
    bridge: list[int]


class Lanes:
    """Sorts the boxes into threads, which run along a lane, and bridges, which lead into one."""

    def __init__(self, units: Sequence[Unit], links: Sequence[Link]) -> None:
        self.units = units
        self.lane = [unit.lanes.start for unit in units]
        self.inputs: list[list[Link]] = [[] for _ in units]
        self.outputs: list[list[Link]] = [[] for _ in units]
        for link in links:
            self.inputs[link.target].append(link)
            self.outputs[link.source].append(link)
        self._assign_side_branches()
        self.threads = self._threads()
        bridges = [bridge for thread in self.threads if (bridge := self._take_bridge(thread))]
        self.threads = [thread for thread in self.threads if thread]
        self.bridges = {bridge[-1]: bridge for bridge in bridges}
        members = sorted(index for thread in self.threads for index in thread)
        self.feeds = {index: list(filter(None, map(self._feed, self.inputs[index]))) for index in members}

    def is_tall(self, index: int) -> bool:
        return len(self.units[index].lanes) > 1

    def lane_of(self, link: Link) -> int:
        return link.lane if self.is_tall(link.source) else self.lane[link.source]

    def is_plain(self, index: int) -> bool:
        """Whether one wire enters it and one leaves."""
        return len(self.inputs[index]) == len(self.outputs[index]) == 1 and not self.is_tall(index)

    def chain_before(self, link: Link) -> tuple[Link, list[int]]:
        """The plain boxes that lead to a link, and the link into the first of them."""
        chain = []
        while self.is_plain(link.source):
            chain.append(link.source)
            link = self.inputs[link.source][0]
        return link, chain[::-1]

    def _assign_side_branches(self) -> None:
        """A branch from one lane to a join in another belongs to one of the two as a whole."""
        ends = [(link.target, *self.chain_before(link)) for row in self.inputs for link in row]
        ends = [end for end in ends if not self.is_plain(end[0])]
        readers = Counter(first.tensor for _, first, _ in ends)
        staying = {first.tensor for end, first, _ in ends if first.lane in self.units[end].lanes}
        sides = Counter((end, _sign(first.lane - self.lane[end])) for end, first, _ in ends)
        for end, first, chain in ends:
            low, high = sorted((first.lane, self.lane[end]))
            is_direct = low < high and all(low <= self.lane[index] <= high for index in chain)
            if not is_direct or len(self.inputs[end]) < 2 or self.is_tall(end):
                continue
            if first.tensor not in staying and sides[end, _sign(first.lane - self.lane[end])] > 1:
                lane = first.lane  # Its own lane is free, and the join's is crowded.
            elif readers[first.tensor] > 1 and len(chain) <= _LONGEST_BRIDGE:
                lane = self.lane[end]
            else:
                continue
            for index in chain:
                self.lane[index] = lane

    def _threads(self) -> list[list[int]]:
        """Each box continues the oldest thread in its lane that it reads the end of."""
        threads: list[list[int]] = []
        ending: dict[int, list[int]] = {}
        for index, links in enumerate(self.inputs):
            near = [link.source for link in links if link.source in ending and self.lane_of(link) == self.lane[index]]
            if near and not self.is_tall(index):
                thread = ending.pop(min(near, key=lambda source: ending[source][0]))
            else:
                threads.append(thread := [])
            thread.append(index)
            if not self.is_tall(index):
                ending[index] = thread
        return threads

    def _take_bridge(self, thread: list[int]) -> list[int]:
        """Remove what only changes lanes: a short thread that ends in a join, or the layer that starts a longer one."""
        first, last, lane = thread[0], thread[-1], self.lane[thread[0]]
        if len(self.inputs[first]) != 1 or self.lane_of(self.inputs[first][0]) == lane or self.is_tall(first):
            return []
        readers = [link.target for link in self.outputs[last]]
        joins = all(len(self.inputs[it]) > 1 and self.units[it].lanes == range(lane, lane + 1) for it in readers)
        is_chain = all(map(self.is_plain, thread[:-1])) and len(self.inputs[last]) == 1
        if readers and joins and is_chain and len(thread) <= _LONGEST_BRIDGE:
            length = len(thread)
        elif len(thread) > 1 and self.is_plain(first) and self.units[first].kind == "layer":
            length = len(self.inputs[thread[1]]) == 1 and self.units[thread[1]].kind in ("layer", "block")
        else:
            return []
        bridge, thread[:] = thread[:length], thread[length:]
        return bridge

    def _feed(self, link: Link) -> Feed | None:
        bridge = self.bridges.get(link.source, [])
        if bridge and link.target != max(other.target for other in self.outputs[link.source]):
            return None  # It stands by its last reader.
        first = self.inputs[bridge[0]][0] if bridge else link
        return Feed(first.source, self.lane_of(first), bridge)

    def place(self, is_narrow: bool) -> Placement:
        """A wide placement runs along each lane. A narrow one keeps going up or down for as long as it can."""
        return _Placer(self, is_narrow).placement()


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
        # With one output, the way down steps to the right as the way up does, which makes a U.
        self._is_stepped = not (is_narrow or self._tails or any(map(lanes.is_tall, lanes.feeds)))
        if is_narrow and all(lanes.inputs[1:]) and lanes.units[0].kind == "end":
            self._heading[0] = 1
        self._level = {index for index in lanes.feeds if self._has_level_bridges(index)}
        self._longest = max((len(feed.bridge) for index in self._level for feed in lanes.feeds[index]), default=0)

    def _in_one_thread(self, chain: list[int]) -> list[int]:
        start = len(chain) - 1
        while start and self._before.get(chain[start]) == chain[start - 1]:
            start -= 1
        return chain[start:]

    def _has_level_bridges(self, index: int) -> bool:
        """Whether several lanes feed it from one side, or it is one of the joins of an exchange."""
        feeds, lane = self._lanes.feeds, self._lanes.lane
        sides = Counter(_sign(feed.lane - lane[index]) for feed in feeds[index])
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
            cells.append(
                Cell(
                    self._column[index],
                    span,
                    "upright" if index in self._heading else "level" if index in level else "",
                )
            )
        return Placement(cells, bands, rails, [index for tail in self._tails for index in tail[:-1]])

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
        step = self._is_stepped and len(lanes.inputs[index]) == len(upright) == 1
        for feed in feeds:
            if feed in upright:
                distance = step + (lanes.is_tall(feed.source) or lanes.units[feed.source].kind == "port")
            else:
                distance = 1 + self._longest * (index in self._level and any(each.bridge for each in feeds))
            column = max(column, self._column[feed.source] + distance)
        passed = {zone for feed in upright for zone in range(2 * min(feed.lane, lane) + 1, 2 * max(feed.lane, lane))}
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
        if len(upright) == 1 and not step:
            self._heading[index] = _sign(lane - upright[0].lane)
        for feed in sorted(crossing, key=lambda feed: abs(feed.lane - lane)):
            self._put_bridge(feed, lane, column - step, feed in upright)

    def _stacks_on(self, index: int, before: int) -> bool:
        """Whether a box goes on in the direction of the one before, which pays unless the way then turns back."""
        lanes = self._lanes
        if not self._is_narrow or before not in self._heading or index in self._in_tails:
            return False
        if len(lanes.inputs[index]) > 1 or len(lanes.outputs[before]) > 1 or lanes.units[index].kind == "port":
            return False
        last = index
        while lanes.is_plain(last) and self._before.get(lanes.outputs[last][0].target) == last:
            last = lanes.outputs[last][0].target
            if len(lanes.inputs[last]) > 1:
                return False
        turns = (_sign(lanes.lane[link.target] - lanes.lane[last]) for link in lanes.outputs[last])
        return -self._heading[before] not in turns

    def _put_bridge(self, feed: Feed, lane: int, column: int, is_upright: bool) -> None:
        side = _sign(feed.lane - lane)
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
            shifts = (near + sign * distance for distance in count() for sign in (1, -1))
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


def _sign(value: int) -> int:
    return (value > 0) - (value < 0)
