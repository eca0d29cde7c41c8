"""Leading wires through a grid of boxes, by A* search for few bends and few crossings.

Three lines run through each row and each column of boxes, so a box has eight ports, and spare lines run between the
rows and columns. No two tensors share a port or a stretch of a line. Lines get their coordinates afterwards, and those
that no wire uses take no room.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from archspec.diagram.layout.geometry import sign
from archspec.diagram.layout.lanes.grid import LaneGrid
from archspec.diagram.layout.lanes.threads import LaneBox, LaneLink

Junction = tuple[int, int]  # The numbers of a vertical and of a horizontal line.
Bearing = tuple[int, int]
_Move = tuple[Junction, Bearing]  # A junction, and the direction in which a wire reaches it.

RIGHT, DOWN, UP, LEFT = _DIRECTIONS = (1, 0), (0, 1), (0, -1), (-1, 0)
_LINES_IN_BOX = 3
_PORTS = 8
_FEW_SPARE_LINES, _MANY_SPARE_LINES = 2, 8
_MOST_MOVES = 150_000  # For all the wires together, which takes about half a second.

# A step along a line costs 1.
_BEND, _CROSSING = 6, 5
_CORNER_PORT, _BACKWARD_PORT = 9, 20
_ASKEW_EXIT, _ASKEW_ENTRY = 1, 5  # For a port on a side that does not suit the box's stance.


class Ruling(NamedTuple):
    """Numbers the lines. Each row or column has `period` of them: first the spare ones, and then three of its own."""

    period: int

    def middle(self, index: int) -> int:
        """The line through the middle of a row or column."""
        return (index + 1) * self.period - 2

    def lines_through(self, indexes: range) -> range:
        """The lines that cross a box which stands in these rows or columns."""
        return range(self.middle(indexes[0]) - 1, self.middle(indexes[-1]) + 2)

    def spare_lines_before(self, index: int) -> range:
        return range(index * self.period, self.middle(index) - 1)

    def offset(self, line: int) -> int | None:
        """For a line through boxes, -1, 0 or 1 from their middle. For a spare line, None."""
        offset = line - self.middle(line // self.period)
        return offset if offset >= -1 else None


class Routes(NamedTuple):
    ruling: Ruling
    corners: list[list[Junction]]  # Of each link, from port to port.


def route(boxes: Sequence[LaneBox], links: Sequence[LaneLink], grid: LaneGrid) -> Routes | None:
    """It is None if a box needs more ports than it has, or the wires are too tangled."""
    input_counts = Counter(link.target for link in links if len(grid.cells[link.target].rows) == 1)
    if max(input_counts.values(), default=0) >= _PORTS:
        return None
    has_crossbar = any(cell.stance == "level" for cell in grid.cells)
    buses = len(grid.bands) if has_crossbar else 0
    for spare_lines in (max(_FEW_SPARE_LINES, buses), _MANY_SPARE_LINES + buses):
        ruling = Ruling(spare_lines + _LINES_IN_BOX)
        corners = _Maze(boxes, links, grid, ruling).route_all()
        if corners is not None:
            return Routes(ruling, corners)
    return None


class _Maze:
    def __init__(self, boxes: Sequence[LaneBox], links: Sequence[LaneLink], grid: LaneGrid, ruling: Ruling) -> None:
        self._boxes, self._links, self._grid, self._ruling = boxes, links, grid, ruling
        self.walls: set[Junction] = set()
        for cell in grid.cells:
            xs, ys = ruling.lines_through(range(cell.column, cell.column + 1)), ruling.lines_through(cell.rows)
            self.walls.update((x, y) for x in xs for y in ys)
        self.width, self.height = (max(lines) + ruling.period - 2 for lines in zip(*self.walls, strict=True))
        self.used: dict[Junction, dict[bool, int]] = {}  # The tensor that passes it, by whether it runs level.
        self.moves_left = _MOST_MOVES
        self._paths_of_tensor: dict[int, list[list[Junction]]] = defaultdict(list)

    def route_all(self) -> list[list[Junction]] | None:
        corners = {}
        for link in sorted(self._links, key=self._turn):
            path = self._find_path(link)
            if path is None:
                return None
            self._paths_of_tensor[link.tensor].append(path)
            for first, second in pairwise(path):
                is_level = first[1] == second[1]
                self.used.setdefault(first, {})[is_level] = link.tensor
                self.used.setdefault(second, {})[is_level] = link.tensor
            corners[link] = _corners(path)
        return [corners[link] for link in self._links]

    def _turn(self, link: LaneLink) -> tuple[int, int]:
        """Straight wires are routed first, and then the long ones, which the shorter ones can branch off."""
        (x, y), (to_x, to_y) = self._centre(link.source, link.lane), self._centre(link.target, link.lane)
        distance = abs(x - to_x) + abs(y - to_y)
        return (0, distance) if x == to_x or y == to_y else (1, -distance)

    def _centre(self, box: int, lane: int) -> Junction:
        cell = self._grid.cells[box]
        row = min(max(self._grid.rails[lane], cell.rows[0]), cell.rows[-1])
        return self._ruling.middle(cell.column), self._ruling.middle(row)

    def _find_path(self, link: LaneLink) -> list[Junction] | None:
        """The wire leaves by a free port, or branches off a wire that already carries its tensor."""
        goals = self._goals(link)
        if not goals:
            return None
        start_x, _ = self._centre(link.source, link.lane)
        target = self._centre(link.target, link.lane)
        leftmost = start_x - 1 if start_x < target[0] else 0  # It goes back only to reach a box that is further back.
        search = _WireSearch(self, goals, target, leftmost)
        for port, direction, cost in self._free_ports(link.source, link.target, link.lane, RIGHT):
            search.push(port, direction, cost, None)
        leads: dict[Junction, list[Junction]] = {}  # For each branch point, the wire that leads to it.
        for path in self._paths_of_tensor[link.tensor]:
            for index in range(1, len(path) - 1):
                junction = path[index]
                if junction not in leads and set(self.used[junction].values()) == {link.tensor}:
                    leads[junction] = path[:index]
                    self._push_branches(search, path[index - 1], junction)
        found = search.run()
        return None if found is None else [*leads.get(found[0], ()), *found]

    def _push_branches(self, search: "_WireSearch", before: Junction, junction: Junction) -> None:
        heading = junction[0] - before[0], junction[1] - before[1]
        discount = 1 if len(self.used[junction]) > 1 else 0  # A branch is neatest at a corner.
        for direction in _DIRECTIONS:
            if direction != _opposite(heading):
                search.push(junction, direction, (0 if direction == heading else _BEND) - discount, None)

    def _goals(self, link: LaneLink) -> dict[_Move, int]:
        """The moves that would end the wire, with their costs."""
        wanted = self._nested_port(link)
        goals = {}
        for port, outward, cost in self._free_ports(link.target, link.source, link.lane, LEFT):
            if wanted is not None:
                cost = 0 if port == wanted and outward in (UP, DOWN) else cost + _BACKWARD_PORT
            goals[port, _opposite(outward)] = cost
        return goals

    def _nested_port(self, link: LaneLink) -> Junction | None:
        """The port that keeps two or three wires from one side from crossing: the nearest source has the leftmost."""
        x, y = self._centre(link.target, link.lane)
        own_x, own_y = self._centre(link.source, link.lane)
        side = sign(own_y - y)
        starts = [self._centre(other.source, other.lane) for other in self._links if other.target == link.target]
        distances = sorted(abs(start_y - y) for start_x, start_y in starts if side * (start_y - y) > 0 and start_x < x)
        if len(distances) not in (2, 3) or own_x >= x:
            return None
        farther = len(distances) - 1 - distances.index(abs(own_y - y))
        return x + 1 - farther, y + side

    def _free_ports(self, box: int, other: int, lane: int, usual: Bearing) -> Iterator[tuple[Junction, Bearing, int]]:
        """Each free port, with the direction out of the box and its cost. Wires `usual`ly use one side."""
        x, y = self._centre(box, lane)
        offsets = (0,) if self._boxes[box].kind == "port" else (0, -1, 1)
        for direction in [usual] if self._has_only_side_ports(box, other, usual) else _DIRECTIONS:
            dx, dy = direction
            cost = _BACKWARD_PORT if direction == _opposite(usual) else 0
            if (self._grid.cells[box].stance == "upright") != (direction in (UP, DOWN)):
                cost += _ASKEW_EXIT if usual == RIGHT else _ASKEW_ENTRY
            for offset in offsets:
                port = x + dx + offset * abs(dy), y + dy + offset * abs(dx)
                if port not in self.used:
                    yield port, direction, cost + _CORNER_PORT * abs(offset)

    def _has_only_side_ports(self, box: int, other: int, usual: Bearing) -> bool:
        cell = self._grid.cells[box]
        if len(cell.rows) > 1 or self._boxes[box].kind == "port":
            return True
        if cell.stance == "level":
            return cell.column != self._grid.cells[other].column
        return cell.stance == "stepped" and usual == LEFT


class _WireSearch:
    """A* for one wire."""

    def __init__(self, maze: _Maze, goals: dict[_Move, int], target: Junction, leftmost: int) -> None:
        self._maze, self._goals, self._target, self._leftmost = maze, goals, target, leftmost
        # Of two moves with the same estimate, the one that has come further is tried first.
        self._queue: list[tuple[int, int, _Move, _Move | None]] = []

    def push(self, start: Junction, direction: Bearing, cost: int, before: _Move | None) -> None:
        """Offer one step from `start`, which it took `cost` to reach."""
        maze = self._maze
        x, y = junction = start[0] + direction[0], start[1] + direction[1]
        move = junction, direction
        cost += 1
        if move in self._goals:
            cost += self._goals[move]
        elif junction in maze.walls or not (self._leftmost <= x < maze.width and 0 <= y < maze.height):
            return
        elif junction in maze.used:
            is_level = direction[1] == 0
            if is_level in maze.used[junction]:
                return
            cost += _CROSSING
        far_x, far_y = abs(x - self._target[0]), abs(y - self._target[1])
        estimate = cost + far_x + far_y
        if far_x > 1 and far_y > 1:
            estimate += _BEND
        heappush(self._queue, (estimate, -cost, move, before))

    def run(self) -> list[Junction] | None:
        maze = self._maze
        came_from: dict[_Move, _Move | None] = {}
        while self._queue and maze.moves_left:
            _, negative_cost, move, before = heappop(self._queue)
            if move in came_from:
                continue
            came_from[move] = before
            maze.moves_left -= 1
            if move in self._goals:
                return _trace_back(move, came_from)
            junction, (dx, dy) = move
            self.push(junction, (dx, dy), -negative_cost, move)
            if junction not in maze.used:  # A wire crosses another straight.
                self.push(junction, (dy, dx), _BEND - negative_cost, move)
                self.push(junction, (-dy, -dx), _BEND - negative_cost, move)
        return None


def _opposite(direction: Bearing) -> Bearing:
    return -direction[0], -direction[1]


def _trace_back(move: _Move, came_from: dict[_Move, _Move | None]) -> list[Junction]:
    path = [move[0]]
    while (before := came_from[move]) is not None:
        move = before
        path.append(move[0])
    (x, y), (dx, dy) = move
    return [(x - dx, y - dy), *reversed(path)]


def _corners(path: list[Junction]) -> list[Junction]:
    """The ends of a path, and the junctions where it turns."""
    triples = zip(path, path[1:], path[2:], strict=False)
    turns = [junction for before, junction, after in triples if before[0] != after[0] and before[1] != after[1]]
    return [path[0], *turns, path[-1]]
