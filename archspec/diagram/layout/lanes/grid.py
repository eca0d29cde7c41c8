"""Which row and column of a grid each box gets.

Within a lane, boxes follow each other to the right. What leads from one lane to another stands between the lanes,
upright where it can, so that a backbone is a column and a decoder climbs. Where many lanes feed each other, as in
HRNet, the bridges lie level and form a crossbar.

A lane has one or more tracks, each of which is a row. A zone is a lane or the gap between two: lane n is zone 2n, and
the gap below it is zone 2n + 1.
"""

from collections import Counter, defaultdict
from itertools import count, pairwise
from typing import Literal, NamedTuple

from archspec.diagram.layout.geometry import sign
from archspec.diagram.layout.lanes.threads import Feed, LaneGraph

GridStyle = Literal[
    "wide",  # Boxes run along each lane.
    "narrow",  # Boxes keep going up or down for as long as they can.
    "stem row",  # As narrow, but after the first lane the boxes start again from the left, as a line of text does.
    "file",  # Each lane is one row, with no boxes between them. Transposed, it is the narrowest.
]
Stance = Literal[
    "free",
    "upright",  # Its wires belong at its top and bottom.
    "level",  # Its wires belong at its sides.
    "stepped",  # The wire from the lane before turns into its side.
]

_DOWN = 1


class GridCell(NamedTuple):
    column: int
    rows: range
    stance: Stance = "free"


class LaneGrid(NamedTuple):
    cells: list[GridCell]  # For each box.
    bands: list[range]  # The rows of each lane.
    rails: list[int]  # The row in each lane where a tall box has its ports.
    heads: list[int]  # The boxes that end each of several outputs alike.


class _BridgePlace(NamedTuple):
    zone: int
    side: int  # -1 if it comes from above the lane that it feeds, and 1 if from below.
    depth: int  # Rows away from that lane.


def place(graph: LaneGraph, style: GridStyle) -> LaneGrid:
    if style == "file":
        return _in_file(graph)
    grid = _GridPlacer(graph, style).grid()
    if style != "stem row":
        return grid
    stem = grid.bands[0]
    indent = max(cell.column for cell in grid.cells if cell.rows.start in stem)
    cells = [cell if cell.rows.start in stem else cell._replace(column=cell.column - indent) for cell in grid.cells]
    return grid._replace(cells=cells)


def _in_file(graph: LaneGraph) -> LaneGrid:
    """Each box takes the first column after its sources that is free in its lanes."""
    next_free = [0] * graph.lane_count
    cells: dict[int, GridCell] = {}
    for index in _with_ends_beside_boxes(graph):
        lanes = graph.lanes_of_box(index)
        after_sources = [cells[link.source].column + 1 for link in graph.inputs[index]]
        column = max([*next_free[lanes.start : lanes.stop], *after_sources])
        cells[index] = GridCell(column, lanes)
        for lane in lanes:
            next_free[lane] = column + 1
    rows = range(graph.lane_count)
    return LaneGrid([cells[index] for index in sorted(cells)], [range(row, row + 1) for row in rows], list(rows), [])


def _with_ends_beside_boxes(graph: LaneGraph) -> list[int]:
    """The boxes in order, but each input just before its first reader, and each output just after its source."""
    order = []
    for index, links in enumerate(graph.inputs):
        if links or not graph.outputs[index]:
            outputs = [link.target for link in graph.outputs[index] if not graph.outputs[link.target]]
            order += [*(link.source for link in links), index, *outputs]
    return list(dict.fromkeys(order))


class _GridPlacer:
    def __init__(self, graph: LaneGraph, style: GridStyle) -> None:
        self._graph = graph
        self._is_narrow = style != "wide"
        self._previous = {second: first for thread in graph.threads for first, second in pairwise(thread)}
        self._tails = self._find_tails()
        self._in_tails = {index for tail in self._tails for index in tail}
        self._crossbar = {index for index in graph.feeds if self._is_crossbar_join(index)}
        self._crossbar_width = max(
            (len(feed.bridge) for index in self._crossbar for feed in graph.feeds[index]), default=0
        )
        self._is_staircase = not self._is_narrow and self._climbs_in_steps()

        self._column: dict[int, int] = {}
        self._track: dict[int, int] = defaultdict(int)
        self._heading: dict[int, int] = {}  # For an upright box, 1 if the wire into it runs down, and -1 if up.
        self._stepped: set[int] = set()
        self._bridges: dict[int, _BridgePlace] = {}
        self._taken: set[tuple[int, int]] = set()  # The zones and columns that hold a box or a wire.
        self._crossed: set[tuple[int, int]] = set()  # Those of them that a wire or a tall box passes through.
        has_one_input = graph.boxes[0].kind == "terminal" and all(graph.inputs[1:])
        if style == "narrow" and has_one_input:
            self._heading[0] = _DOWN

    def grid(self) -> LaneGrid:
        graph = self._graph
        for index in graph.feeds:
            if index not in self._in_tails:
                self._put(index, 0)
        start = max(self._column.values()) + 1
        for tail in self._tails:
            for offset, index in enumerate(tail):
                self._put(index, start + offset)
        for index, previous in self._previous.items():
            reads_later_bridge = len(graph.feeds[previous]) < len(graph.inputs[previous])
            if reads_later_bridge:
                self._column[previous] = max(self._column[previous], self._column[index] - 1)
        self._align_branches()
        self._assign_tracks()
        bands, rails, rows = self._assign_rows()
        heads = [index for tail in self._tails for index in tail[:-1]]
        return LaneGrid(self._cells(rails, rows), bands, rails, heads)

    def _find_tails(self) -> list[list[int]]:
        """The last boxes before each of several outputs, equally many for each. They stand side by side."""
        graph = self._graph
        tails = []
        for end, links in enumerate(graph.inputs):
            if links and not graph.outputs[end]:
                chain, tail = graph.chain_before(links[0]), [end]
                while chain and self._previous.get(tail[0]) == chain[-1]:
                    tail.insert(0, chain.pop())
                tails.append(tail)
        if len(tails) < 2:
            return []
        length = min(map(len, tails))
        return [tail[-length:] for tail in tails]

    def _is_crossbar_join(self, index: int) -> bool:
        """Whether several lanes feed a box from one side, or a join in another lane reads two of its sources too."""
        feeds, lane = self._graph.feeds, self._graph.lane
        sides = Counter(sign(feed.lane - lane[index]) for feed in feeds[index])
        if sides[1] > 1 or sides[-1] > 1:
            return True
        sources = {feed.source for feed in feeds[index]}
        if len(sources) < 2:
            return False
        peers = [other for other in feeds if lane[other] != lane[index]]
        return any(len(sources.intersection(feed.source for feed in feeds[peer])) > 1 for peer in peers)

    def _climbs_in_steps(self) -> bool:
        """Whether the way up steps to the right, so that the way down should too. A column of sums does not."""
        graph = self._graph
        if self._tails or any(map(graph.is_tall, graph.feeds)):
            return False
        fed_from_below = {}
        for index in graph.feeds.keys() - self._crossbar:
            for feed in graph.feeds[index]:
                if graph.is_join(index) and feed.lane > graph.lane[index]:
                    fed_from_below[index] = feed.source
        joins_feeding_joins = fed_from_below.keys() & fed_from_below.values()
        return len(fed_from_below) > 1 and all(graph.boxes[index].kind == "block" for index in joins_feeding_joins)

    def _put(self, index: int, least_column: int) -> None:
        """Give a column to a box of a thread, and to the bridges that feed it."""
        graph, lane = self._graph, self._graph.lane[index]
        previous = self._previous.get(index)
        if previous is not None:
            self._track[index] = self._track[previous]
            if self._stacks_on(index, previous):
                self._column[index] = self._column[previous]
                self._heading[index] = self._heading[previous]
                self._track[index] += self._heading[index]
                return

        from_other_lanes = [feed for feed in graph.feeds[index] if feed.lane not in graph.lanes_of_box(index)]
        upright = [] if index in self._crossbar or graph.is_tall(index) else from_other_lanes
        # The wires from other lanes run this many columns to the left of the box, and then turn into its side.
        step = 1 if self._takes_step(index, upright) else 0
        column = least_column
        for feed in graph.feeds[index]:
            column = max(column, self._column[feed.source] + self._distance(index, feed, upright, step))
        step, passed = self._zones_passed(index, upright, column, step)
        column = self._claim_column(index, column, step, passed)
        if step:
            self._stepped.add(index)
        elif len(upright) == 1:
            self._heading[index] = sign(lane - upright[0].lane)
        for feed in sorted(from_other_lanes, key=lambda feed: abs(feed.lane - lane)):
            self._put_bridge(feed, lane, column - step, is_upright=feed in upright)

    def _takes_step(self, index: int, upright: list[Feed]) -> bool:
        """Whether a box with one input stands to the right of the wire that comes from another lane."""
        if len(upright) != 1 or self._graph.is_join(index):
            return False
        source_forks = len(self._graph.outputs[upright[0].source]) > 1
        return index in self._in_tails or (self._is_staircase and source_forks)

    def _distance(self, index: int, feed: Feed, upright: list[Feed], step: int) -> int:
        """The least number of columns from a feed's source to its box."""
        graph = self._graph
        if feed not in upright:
            has_bridges = index in self._crossbar and any(each.bridge for each in graph.feeds[index])
            return 1 + self._crossbar_width if has_bridges else 1
        has_one_input = len(graph.inputs[index]) == len(upright) == 1
        is_decoder_block = self._is_staircase and graph.boxes[index].kind == "block" and not has_one_input
        climbs = is_decoder_block and not feed.bridge and len(graph.outputs[feed.source]) == 1
        leaves_by_side = climbs or graph.is_tall(feed.source) or graph.boxes[feed.source].kind == "port"
        return step + 1 if leaves_by_side else step

    def _zones_passed(self, index: int, upright: list[Feed], column: int, step: int) -> tuple[int, set[int]]:
        """The step, which grows if a tail's wire can go on down from its source, and the zones that wires pass."""
        lane = self._graph.lane[index]
        passed: set[int] = set()
        for feed in upright:
            passed.update(range(2 * min(feed.lane, lane) + 1, 2 * max(feed.lane, lane)))
        if step and index in self._in_tails:
            source_column = self._column[upright[0].source]
            if (2 * lane, source_column) not in self._taken:
                return column - source_column, {zone for zone in passed if (zone, source_column) not in self._taken}
        return step, passed

    def _claim_column(self, index: int, least_column: int, step: int, passed: set[int]) -> int:
        """Take the first column in which no wire crosses the box's lane, and all that it must cross is free."""
        lanes = self._graph.lanes_of_box(index)
        spanned = range(2 * lanes[0], 2 * lanes[-1] + 1) if len(lanes) > 1 else ()
        for column in count(least_column):
            crossed = {(zone, column - step) for zone in passed} | {(zone, column) for zone in spanned}
            own = (2 * self._graph.lane[index], column)
            if self._taken.isdisjoint(crossed) and own not in self._crossed:
                break
        self._column[index] = column
        self._crossed |= crossed
        self._taken |= {*crossed, own}
        return column

    def _stacks_on(self, index: int, previous: int) -> bool:
        """Whether a box goes on up or down from the one before it, which pays unless the way then turns back."""
        graph = self._graph
        if not self._is_narrow or previous not in self._heading or index in self._in_tails:
            return False
        if graph.is_join(index) or len(graph.outputs[previous]) > 1 or graph.boxes[index].kind == "port":
            return False
        chain = self._plain_chain_from(index)
        last = chain[-1]
        if graph.is_join(last):
            return False
        readers = [link.target for link in graph.outputs[last]]
        if graph.is_plain(last) and readers[0] in self._crossbar:
            # It lies level for as many boxes as the join's other branches have.
            other_branches = [graph.chain_before(link) for link in graph.inputs[readers[0]] if link.source != last]
            return len(chain) > max(map(len, other_branches), default=0)
        turns = {sign(graph.lane[reader] - graph.lane[last]) for reader in readers}
        return -self._heading[previous] not in turns

    def _plain_chain_from(self, index: int) -> list[int]:
        """A box and those that follow it in its thread, up to the first that forks or joins."""
        graph, chain = self._graph, [index]
        while graph.is_plain(chain[-1]):
            reader = graph.outputs[chain[-1]][0].target
            if self._previous.get(reader) != chain[-1]:
                break
            chain.append(reader)
        return chain

    def _put_bridge(self, feed: Feed, lane: int, column: int, is_upright: bool) -> None:
        """A bridge stands in the gap beside the lane that it feeds, as near to that as there is room."""
        side = sign(feed.lane - lane)
        zone, length = 2 * lane + side, len(feed.bridge)
        if is_upright:
            spots = [(column, depth) for depth in reversed(range(length))]
        else:
            spots = [(column - self._crossbar_width + offset, 0) for offset in range(length)]
        neighbours = {
            index: place for index, place in self._bridges.items() if (place.zone, place.side) == (zone, side)
        }
        used = {(self._column[index], place.depth) for index, place in neighbours.items()}
        shift = 0
        while any((x, depth + shift) in used for x, depth in spots):
            shift += 1
        for index, (x, depth) in zip(feed.bridge, spots, strict=True):
            self._column[index] = x
            self._bridges[index] = _BridgePlace(zone, side, depth + shift)
            self._taken.add((zone, x))
            if is_upright:
                self._heading[index] = -side

    def _align_branches(self) -> None:
        """The branches that lead from several lanes to the tails, or to one join, move right to end side by side."""
        graph = self._graph
        ends = {tail[0] for tail in self._tails} | self._crossbar
        for link in (link for end in ends for link in graph.inputs[end]):
            column = self._column[link.target]
            for index in reversed(graph.chain_before(link)):
                column -= 1
                can_move = index in graph.feeds and index not in self._heading and index not in self._stepped
                if not can_move or column < self._column[index] or (2 * graph.lane[index], column) in self._crossed:
                    break
                self._column[index] = column

    def _assign_tracks(self) -> None:
        """Each thread takes the track nearest to its source that is free from where it forks to where it joins."""
        graph = self._graph
        used: dict[int, set[tuple[int, int]]] = defaultdict(set)  # The tracks and columns in each lane.
        for thread in graph.threads:
            first, lane = thread[0], graph.lane[thread[0]]
            if graph.is_tall(first):
                continue
            forks = [feed.source for feed in graph.feeds[first] if feed.lane == lane]
            spots = self._spots_of(thread, forks)
            nearest = self._track[forks[0]] if forks else 0
            for shift in (nearest + side * distance for distance in count() for side in (1, -1)):
                shifted = {(track + shift, column) for track, column in spots}
                if used[lane].isdisjoint(shifted):
                    break
            used[lane] |= shifted
            for index in thread:
                self._track[index] += shift

    def _spots_of(self, thread: list[int], forks: list[int]) -> set[tuple[int, int]]:
        """The tracks and columns that a thread's boxes and wires take."""
        graph, column = self._graph, self._column
        first, last = thread[0], thread[-1]
        readers = [link.target for link in graph.outputs[last] if link.target in graph.feeds]
        joins = [reader for reader in readers if graph.lane[reader] == graph.lane[first]]
        start = min((column[fork] + 1 for fork in forks), default=column[first])
        stop = max((column[join] for join in joins), default=0)
        spots = {(0, x) for x in range(start, column[first])}
        next_columns = [*(column[index] for index in thread[1:]), stop]
        for index, next_column in zip(thread, next_columns, strict=True):
            spots |= {(self._track[index], x) for x in range(column[index], max(next_column, column[index] + 1))}
        return spots

    def _assign_rows(self) -> tuple[list[range], list[int], dict[int, int]]:
        """The rows of each lane, its rail, and the row of each box that is not tall."""
        graph = self._graph
        bands, rails = [], []
        rows: dict[int, int] = {}
        top = 0
        for lane in range(graph.lane_count):
            members = [index for index in graph.feeds if graph.lane[index] == lane and not graph.is_tall(index)]
            tracks = [0, *(self._track[index] for index in members)]
            band = range(top, top + max(tracks) - min(tracks) + 1)
            rail = top - min(tracks)
            rows |= {index: rail + self._track[index] for index in members}
            bands.append(band)
            rails.append(rail)
            top = self._fill_gap(2 * lane + 1, band.stop, rows)
        return bands, rails, rows

    def _fill_gap(self, zone: int, top: int, rows: dict[int, int]) -> int:
        """Give rows to the bridges in a gap, which is filled from both its sides. Returns the row below the gap."""
        bridges = {index: place for index, place in self._bridges.items() if place.zone == zone}
        depths: Counter[tuple[int, int]] = Counter()  # By column and side.
        for index, place in bridges.items():
            key = self._column[index], place.side
            depths[key] = max(depths[key], place.depth + 1)
        bottom = top + max((depths[column, 1] + depths[column, -1] for column, _ in depths), default=0)
        for index, place in bridges.items():
            rows[index] = top + place.depth if place.side > 0 else bottom - 1 - place.depth
        return bottom

    def _cells(self, rails: list[int], rows: dict[int, int]) -> list[GridCell]:
        graph = self._graph
        # What feeds a crossbar does so from its side, so that each tensor runs down one bus.
        level = {feed.source for index in self._crossbar for feed in graph.feeds[index] if feed.bridge}
        stances: dict[int, Stance] = {}
        stances.update(dict.fromkeys([*level, *self._bridges], "level"))
        stances.update(dict.fromkeys(self._stepped, "stepped"))
        stances.update(dict.fromkeys(self._heading, "upright"))
        cells = []
        for index, box in enumerate(graph.boxes):
            if graph.is_tall(index):
                first, last = rails[box.lanes[0]], rails[box.lanes[-1]]
            else:
                first = last = rows[index]
            cells.append(GridCell(self._column[index], range(first, last + 1), stances.get(index, "free")))
        return cells
