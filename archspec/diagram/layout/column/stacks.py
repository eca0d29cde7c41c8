"""Giving each slot its x: the trunk runs straight, and a fan is centred on where it starts and ends.

As in Brandes and Köpf's method, links that do not cross tie slots into vertical stacks, which then move as one.
"""

from collections import defaultdict
from graphlib import TopologicalSorter
from itertools import pairwise

from archspec.diagram.layout.column.rows import Grid, Link, Slot

_GAP = 14.0
_SWEEPS = 6
_LIKE_LENGTHS = 3  # Rows by which the branches of a concat may differ and still count as equals.


def place_columns(grid: Grid) -> set[Slot]:
    """Set `x` throughout. Returns the joins whose branches are equals, as opposed to a trunk and a shortcut."""
    joins, forks, gated = _fans(grid)
    ties = _tie(grid, joins, forks, gated)
    forks -= {upper for upper, _ in gated}
    # A row with one slot separates the parts above and below it, so each stretch is solved alone.
    narrows = [index for index, row in enumerate(grid.rows) if len(row) == 1]
    for first, last in pairwise(sorted({0, *narrows, len(grid.rows) - 1})):
        rows = grid.rows[first : last + 1]
        start = rows[0][0].x
        _solve(rows, ties, joins, forks)
        shift = start - rows[0][0].x
        for slot in (slot for row in rows for slot in row):
            slot.x += shift
    return joins


def _fans(grid: Grid) -> tuple[set[Slot], set[Slot], set[Link]]:
    """The joins of equal branches, the slots where those branches part, and the links that a gate acts on."""
    joins, forks = set(), set()
    gated: set[Link] = set()
    dominators: list[int] = []
    for item, slot in zip(grid.items, grid.slots, strict=True):
        fork = item.sources[0] if item.sources else -1
        for other in item.sources[1:]:
            while fork != other:
                fork, other = (dominators[fork], other) if fork > other else (fork, dominators[other])
        dominators.append(fork)
        if item.join is None or len(item.sources) < 2:
            continue
        if item.join == "gate" and fork == item.sources[0]:
            lower = slot
            while lower is slot or lower.is_dummy:
                gated.add((lower.above[0], lower))
                lower = lower.above[0]
        slack = slot.row - 1 - min(grid.slots[source].row for source in item.sources)
        are_equals = fork not in item.sources and slack <= (_LIKE_LENGTHS if item.join == "bar" else 0)
        if len(item.sources) > 2 or are_equals:
            joins.add(slot)
            if fork >= 0:
                forks.add(grid.slots[fork])
    return joins, forks, gated


def _tie(grid: Grid, joins: set[Slot], forks: set[Slot], gated: set[Link]) -> dict[Slot, Slot]:
    """For each slot that stands straight below another, that other."""
    # The number of items on the longest way down from each slot; the way to the first output is the trunk.
    remaining: dict[Slot, int] = {}
    first_sink = next(slot for slot in grid.slots if not slot.below)
    for row in reversed(grid.rows):
        for slot in row:
            rest = max((remaining[lower] for lower in slot.below), default=len(grid.items) * (slot is first_sink))
            remaining[slot] = rest + (not slot.is_dummy)

    def merit(link: Link) -> tuple[int, int]:
        upper, lower = link
        length = grid.slots[upper.item].row + remaining[lower]
        plainness = 2 * (len(upper.below) == 1) + 2 * (len(lower.above) == 1)
        if upper.is_dummy and upper is lower.above[0] and all(len(other.below) > 1 for other in lower.above):
            plainness += 3 * (not lower.is_dummy)  # Nothing else would stand above this join.
        return plainness + 10 * (link in gated), length

    ties: dict[Slot, Slot] = {}
    for row in grid.rows:
        links = [(upper, lower) for upper in row for lower in upper.below]
        links = [link for link in links if link in gated or (link[0] not in forks and link[1] not in joins)]
        chosen: list[tuple[int, int]] = []
        for upper, lower in sorted(links, key=merit, reverse=True):
            if all((upper.column - top) * (lower.column - bottom) > 0 for top, bottom in chosen):
                chosen.append((upper.column, lower.column))
                ties[lower] = upper
    return ties


def _solve(rows: list[list[Slot]], ties: dict[Slot, Slot], joins: set[Slot], forks: set[Slot]) -> None:
    stack_of: dict[Slot, Slot] = {}  # A stack goes by its top slot.
    bottom: dict[Slot, Slot] = {}
    for slot in (slot for row in rows for slot in row):
        stack_of[slot] = stack_of.get(ties.get(slot, slot), slot)
        bottom[stack_of[slot]] = slot

    lefts: dict[Slot, dict[Slot, float]] = {stack: {} for stack in bottom}
    rights: dict[Slot, dict[Slot, float]] = {stack: {} for stack in bottom}
    for left, right in (pair for row in rows for pair in pairwise(row)):
        distance = max(left.right + _GAP + right.left, lefts[stack_of[right]].get(stack_of[left], 0))
        lefts[stack_of[right]][stack_of[left]] = rights[stack_of[left]][stack_of[right]] = distance

    order = list(TopologicalSorter(lefts).static_order())
    x: dict[Slot, float] = defaultdict(float)
    for stack in order:
        x[stack] = max((x[left] + distance for left, distance in lefts[stack].items()), default=0)

    def pulls(top: Slot) -> list[Slot]:
        """The stacks between which this one would like to stand."""
        above = [stack_of[slot] for slot in top.above if slot in stack_of]
        below = [stack_of[slot] for slot in bottom[top].below if slot in stack_of]
        return (above if top in joins else []) or (below if bottom[top] in forks else []) or above + below

    wishes = {stack: pulls(stack) for stack in order}
    centred = [stack for stack in order if stack in joins or bottom[stack] in forks]
    for stack in [*centred, *[*reversed(order), *order] * _SWEEPS, *centred]:
        if targets := [x[other] for other in wishes[stack]]:
            lowest = [x[left] + distance for left, distance in lefts[stack].items()]
            highest = [x[right] - distance for right, distance in rights[stack].items()]
            x[stack] = min([max([(min(targets) + max(targets)) / 2, *lowest]), *highest])
    for slot, stack in stack_of.items():
        slot.x = x[stack]
