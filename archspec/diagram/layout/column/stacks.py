"""Giving each slot its x, so that the trunk runs straight and a fan is centred on where it starts and ends.

As in Brandes and Köpf's method, segments that do not cross tie slots into vertical stacks, which then move as one.
A fan is a set of equal branches, such as those of an Inception block, as opposed to a trunk and a shortcut.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

from archspec.diagram.layout.column.rows import Footprint, Layering, RowSlot, WireSegment

_SWEEPS = 6
_LIKE_LENGTHS = 3  # Rows by which the branches of a concat may differ and still count as equal.

# What a segment gains in the contest for being drawn straight.
_ONLY_WIRE_MERIT, _ORPHAN_MERIT, _GATED_MERIT = 2, 3, 10


@dataclass
class _Fans:
    joins: set[RowSlot] = field(default_factory=set)  # Where equal branches meet.
    forks: set[RowSlot] = field(default_factory=set)  # Where they part.
    gated: set[WireSegment] = field(default_factory=set)  # The way of x in `x * gate(x)`, which must run straight.


def place_slots(layering: Layering, gap: float) -> set[RowSlot]:
    """Set `x` throughout, with at least `gap` between neighbours. Returns the joins of fans."""
    fans = _find_fans(layering)
    ties = _tie(layering, fans)
    fans.forks -= {upper for upper, _ in fans.gated}
    # A row with one slot separates the parts above and below it, so each stretch between two is solved alone.
    narrows = [index for index, row in enumerate(layering.rows) if len(row) == 1]
    for first, last in pairwise(sorted({0, *narrows, len(layering.rows) - 1})):
        rows = layering.rows[first : last + 1]
        start = rows[0][0].x
        _Stacks(rows, ties, fans, gap).place()
        shift = start - rows[0][0].x
        for row in rows:
            for slot in row:
                slot.x += shift
    return fans.joins


def _find_fans(layering: Layering) -> _Fans:
    fans = _Fans()
    forks = _dominators(layering)
    for footprint, slot, fork in zip(layering.footprints, layering.slots, forks, strict=True):
        if footprint.join is None or len(footprint.sources) < 2:
            continue
        if footprint.join == "gate" and fork == footprint.sources[0]:
            fans.gated.update(_first_wire_into(slot))
        if len(footprint.sources) > 2 or _has_equal_branches(layering, footprint, slot, fork):
            fans.joins.add(slot)
            if fork >= 0:
                fans.forks.add(layering.slots[fork])
    return fans


def _dominators(layering: Layering) -> list[int]:
    """For each box, the last one that all ways to it pass through, or -1."""
    dominators: list[int] = []
    for footprint in layering.footprints:
        common = footprint.sources[0] if footprint.sources else -1
        for other in footprint.sources[1:]:
            while common != other:
                if common > other:
                    common = dominators[common]
                else:
                    other = dominators[other]
        dominators.append(common)
    return dominators


def _first_wire_into(slot: RowSlot) -> list[WireSegment]:
    segments = [(slot.above[0], slot)]
    while (upper := segments[-1][0]).is_dummy:
        segments.append((upper.above[0], upper))
    return segments


def _has_equal_branches(layering: Layering, join: Footprint, slot: RowSlot, fork: int) -> bool:
    """Whether neither branch is a bare shortcut, and they are about equally long."""
    rows_skipped = slot.row - 1 - min(layering.slots[source].row for source in join.sources)
    return fork not in join.sources and rows_skipped <= (_LIKE_LENGTHS if join.join == "bar" else 0)


def _tie(layering: Layering, fans: _Fans) -> dict[RowSlot, RowSlot]:
    """For each slot that stands straight below another, that other."""
    remaining = _boxes_remaining(layering)

    def priority(segment: WireSegment) -> tuple[int, int]:
        upper, lower = segment
        return _merit(segment, fans), layering.slots[upper.box].row + remaining[lower]

    ties: dict[RowSlot, RowSlot] = {}
    for row in layering.rows:
        segments = [(upper, lower) for upper in row for lower in upper.below if _may_tie(upper, lower, fans)]
        chosen: list[WireSegment] = []
        for upper, lower in sorted(segments, key=priority, reverse=True):
            if all((upper.column - top.column) * (lower.column - bottom.column) > 0 for top, bottom in chosen):
                chosen.append((upper, lower))  # It neither crosses nor touches those before it.
                ties[lower] = upper
    return ties


def _may_tie(upper: RowSlot, lower: RowSlot, fans: _Fans) -> bool:
    """The ends of a fan stand between its branches, and not in line with one of them."""
    return (upper, lower) in fans.gated or (upper not in fans.forks and lower not in fans.joins)


def _boxes_remaining(layering: Layering) -> dict[RowSlot, int]:
    """The number of boxes on the longest way down from each slot. The way to the first output counts as longest."""
    first_sink = next(slot for slot in layering.slots if not slot.below)
    remaining: dict[RowSlot, int] = {}
    for row in reversed(layering.rows):
        for slot in row:
            below = (
                len(layering.slots) if slot is first_sink else max(map(remaining.__getitem__, slot.below), default=0)
            )
            remaining[slot] = below if slot.is_dummy else below + 1
    return remaining


def _merit(segment: WireSegment, fans: _Fans) -> int:
    upper, lower = segment
    merit = _GATED_MERIT if segment in fans.gated else 0
    if len(upper.below) == 1:
        merit += _ONLY_WIRE_MERIT
    if len(lower.above) == 1:
        merit += _ONLY_WIRE_MERIT
    ends_first_wire = upper.is_dummy and not lower.is_dummy and upper is lower.above[0]
    if ends_first_wire and all(len(other.below) > 1 for other in lower.above):
        merit += _ORPHAN_MERIT  # Nothing else would stand above this join.
    return merit


class _Stacks:
    """The stacks of a stretch of rows, and how far apart neighbours must stay. A stack goes by its top slot."""

    def __init__(self, rows: list[list[RowSlot]], ties: dict[RowSlot, RowSlot], fans: _Fans, gap: float) -> None:
        self._fans = fans
        self._stack_of: dict[RowSlot, RowSlot] = {}
        self._bottom: dict[RowSlot, RowSlot] = {}
        for row in rows:
            for slot in row:
                stack = self._stack_of.get(ties.get(slot, slot), slot)
                self._stack_of[slot] = stack
                self._bottom[stack] = slot

        self._lefts: dict[RowSlot, dict[RowSlot, float]] = {stack: {} for stack in self._bottom}
        self._rights: dict[RowSlot, dict[RowSlot, float]] = {stack: {} for stack in self._bottom}
        for row in rows:
            for left_slot, right_slot in pairwise(row):
                left, right = self._stack_of[left_slot], self._stack_of[right_slot]
                distance = max(left_slot.right + gap + right_slot.left, self._lefts[right].get(left, 0))
                self._lefts[right][left] = self._rights[left][right] = distance
        self._x: dict[RowSlot, float] = defaultdict(float)

    def place(self) -> None:
        """Pack the stacks to the left, and then let each move towards those that it is wired to, again and again."""
        order = list(TopologicalSorter(self._lefts).static_order())
        for stack in order:
            self._x[stack] = max(self._left_bounds(stack), default=0)
        anchors = {stack: self._anchors(stack) for stack in order}
        centred = [stack for stack in order if stack in self._fans.joins or self._bottom[stack] in self._fans.forks]
        there_and_back = [*reversed(order), *order]
        for stack in [*centred, *there_and_back * _SWEEPS, *centred]:
            if anchors[stack]:
                self._centre(stack, anchors[stack])
        for slot, stack in self._stack_of.items():
            slot.x = self._x[stack]

    def _anchors(self, stack: RowSlot) -> list[RowSlot]:
        """The stacks between which this one would like to stand. The end of a fan heeds only its branches."""
        bottom = self._bottom[stack]
        above = [self._stack_of[slot] for slot in stack.above if slot in self._stack_of]
        below = [self._stack_of[slot] for slot in bottom.below if slot in self._stack_of]
        if above and stack in self._fans.joins:
            return above
        if below and bottom in self._fans.forks:
            return below
        return above + below

    def _centre(self, stack: RowSlot, anchors: list[RowSlot]) -> None:
        xs = [self._x[anchor] for anchor in anchors]
        right_bounds = [self._x[right] - distance for right, distance in self._rights[stack].items()]
        x = max([(min(xs) + max(xs)) / 2, *self._left_bounds(stack)])
        self._x[stack] = min([x, *right_bounds])

    def _left_bounds(self, stack: RowSlot) -> list[float]:
        return [self._x[left] + distance for left, distance in self._lefts[stack].items()]
