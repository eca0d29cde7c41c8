"""Leading wires through a grid of boxes, by A* search for few bends and few crossings.

Three lines run through each row and column of boxes, so a box has eight ports, and spare lines run between them. No
two tensors share a port or a stretch of a line. Lines get their coordinates afterwards, and unused ones take no room.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from archspec.diagram.layout.lanes.grid import Placement
from archspec.diagram.layout.lanes.threads import Link, Unit

Node = tuple[int, int]  # A vertical and a horizontal line.
State = tuple[Node, Node]  # A node, and the step that led to it.

_STEPS = ((1, 0), (0, 1), (0, -1), (-1, 0))
_PORTS = 8
_MOST_STATES = 150_000  # For all the wires together, which takes about half a second.
_BEND, _CROSSING = 6, 5
_CORNER, _BACKWARDS, _SIDEWAYS = 9, 20, 2  # For a port at a corner, against the flow, or across it.


class Routes(NamedTuple):
    period: int  # Lines from one row or column to the next.
    corners: list[list[Node]]  # Of each link, from port to port.


def middle(index: int, period: int) -> int:
    """The line through the middle of a row or column."""
    return (index + 1) * period - 2


def route(units: Sequence[Unit], links: Sequence[Link], placement: Placement) -> Routes | None:
    """None if a box needs more ports than it has, or the wires are too tangled."""
    if (
        max(Counter(link.target for link in links if len(placement.cells[link.target].rows) == 1).values(), default=0)
        >= _PORTS
    ):
        return None
    least = len(placement.bands) if any(cell.stance == "level" for cell in placement.cells) else 0
    for spare in (max(2, least), 8 + least):
        if (corners := _Maze(units, placement, spare + 3).route_all(links)) is not None:
            return Routes(spare + 3, corners)
    return None


class _Maze:
    def __init__(self, units: Sequence[Unit], placement: Placement, period: int) -> None:
        self._units, self._placement, self._period = units, placement, period
        self._walls = {
            (middle(cell.column, period) + offset, y)
            for cell in placement.cells
            for offset in (-1, 0, 1)
            for y in range(middle(cell.rows[0], period) - 1, middle(cell.rows[-1], period) + 2)
        }
        self._width, self._height = (max(side) + period - 2 for side in zip(*self._walls, strict=True))
        self._used: dict[Node, dict[bool, int]] = {}  # The tensor that runs through it level, and the upright one.
        self._budget = _MOST_STATES
        self._trees: dict[int, list[list[Node]]] = defaultdict(list)

    def route_all(self, links: Sequence[Link]) -> list[list[Node]] | None:
        """Straight wires first, and then the long ones, which the shorter ones can branch off."""

        def difficulty(index: int) -> tuple[bool, int]:
            link = links[index]
            (x, y), (to_x, to_y) = self._centre(link.source, link.lane), self._centre(link.target, link.lane)
            distance = abs(x - to_x) + abs(y - to_y)
            return (False, distance) if x == to_x or y == to_y else (True, -distance)

        corners: list[list[Node]] = [[] for _ in links]
        for index in sorted(range(len(links)), key=difficulty):
            if (path := self._search(links[index], self._nested(links[index], links))) is None:
                return None
            self._trees[links[index].tensor].append(path)
            for first, second in pairwise(path):
                for node in (first, second):
                    self._used.setdefault(node, {})[first[1] == second[1]] = links[index].tensor
            turns = zip(path, path[1:], path[2:], strict=False)
            corners[index] = [path[0], *(b for a, b, c in turns if a[0] != c[0] and a[1] != c[1]), path[-1]]
        return corners

    def _nested(self, link: Link, links: Sequence[Link]) -> Node | None:
        """The port that keeps two or three wires from one side apart: the nearest source has the first."""
        x, y = self._centre(link.target, link.lane)
        starts = [self._centre(other.source, other.lane) for other in links if other.target == link.target]
        own = self._centre(link.source, link.lane)
        side = (own[1] > y) - (own[1] < y)
        rows = sorted(side * start[1] for start in starts if side * (start[1] - y) > 0 and start[0] < x)
        if not 2 <= len(rows) <= 3 or own[0] >= x:
            return None
        return x + rows.index(side * own[1]) - len(rows) + 2, y + side

    def _centre(self, index: int, lane: int) -> Node:
        cell = self._placement.cells[index]
        row = min(max(self._placement.rails[lane], cell.rows[0]), cell.rows[-1])
        return middle(cell.column, self._period), middle(row, self._period)

    def _ports(self, link: Link, forward: int) -> Iterator[tuple[Node, Node, int]]:
        """Each free port with a step out of the box, and its cost. Wires leave `forward` at 1, and enter at -1."""
        index, other = (link.source, link.target)[::forward]
        cell, (x, y) = self._placement.cells[index], self._centre(index, link.lane)
        is_level = len(cell.rows) > 1 or self._units[index].kind == "port"
        is_level |= cell.stance == "level" and cell.column != self._placement.cells[other].column
        is_level |= cell.stance == "stepped" and forward < 0
        for dx, dy in [(forward, 0)] if is_level else _STEPS:
            for offset in (0,) if self._units[index].kind == "port" else (0, -1, 1):
                port = x + dx + offset * abs(dy), y + dy + offset * abs(dx)
                cost = (
                    _CORNER * abs(offset)
                    + _BACKWARDS * (dx == -forward)
                    + (_SIDEWAYS + (forward < 0) * 2 - forward) * ((cell.stance == "upright") != bool(dy))
                )
                if port not in self._used:
                    yield port, (dx, dy), cost

    def _search(self, link: Link, wanted: Node | None) -> list[Node] | None:
        goals = {(port, (-dx, -dy)): cost for port, (dx, dy), cost in self._ports(link, -1)}
        if wanted:
            goals = {
                goal: 0 if goal[0] == wanted and not goal[1][0] else cost + _BACKWARDS for goal, cost in goals.items()
            }
        goal_x, goal_y = self._centre(link.target, link.lane)
        left = self._centre(link.source, link.lane)[0]  # It goes back only to reach a box that is further back.
        left = left - 1 if left < goal_x else 0
        if not goals:
            return None
        walls, used = self._walls, self._used
        queue: list[tuple[int, int, State, State | None]] = []

        def push(node: Node, step: Node, cost: int, before: State | None) -> None:
            x, y = node = node[0] + step[0], node[1] + step[1]
            if (node, step) in goals:
                cost += goals[node, step]
            elif node in walls or not (left <= x < self._width and 0 <= y < self._height):
                return
            elif node in used:
                if bool(step[0]) in used[node]:
                    return
                cost += _CROSSING
            far_x, far_y = abs(x - goal_x), abs(y - goal_y)
            estimate = far_x + far_y + _BEND * (far_x > 1 and far_y > 1)
            heappush(queue, (cost + 1 + estimate, -cost - 1, (node, step), before))

        # It leaves by a free port, or branches off a wire that already carries the tensor.
        leads: dict[Node, list[Node]] = {}
        for port, step, cost in self._ports(link, 1):
            push(port, step, cost, None)
        for path in self._trees[link.tensor]:
            for at in range(1, len(path) - 1):
                heading = path[at][0] - path[at - 1][0], path[at][1] - path[at - 1][1]
                if path[at] not in leads and set(used[path[at]].values()) == {link.tensor}:
                    leads[path[at]] = path[:at]
                    for step in _STEPS:
                        if step != (-heading[0], -heading[1]):
                            push(path[at], step, _BEND * (step != heading) - len(used[path[at]]) + 1, None)

        came_from: dict[State, State | None] = {}
        while queue and self._budget:
            _, gain, state, before = heappop(queue)
            if state in came_from:
                continue
            came_from[state] = before
            self._budget -= 1
            if state in goals:
                return self._trace(state, came_from, leads)
            node, heading = state
            push(node, heading, -gain, state)
            if node not in used:
                for step in ((heading[1], heading[0]), (-heading[1], -heading[0])):
                    push(node, step, _BEND - gain, state)
        return None

    def _trace(self, state: State, came_from: dict[State, State | None], leads: dict[Node, list[Node]]) -> list[Node]:
        path = [state[0]]
        while (before := came_from[state]) is not None:
            state = before
            path.append(state[0])
        (x, y), (dx, dy) = state
        start = x - dx, y - dy
        return [*leads.get(start, ()), start, *reversed(path)]
