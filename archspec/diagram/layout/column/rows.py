"""Putting boxes in rows, in the order written, with a dummy slot in each row that a wire passes.

add(conv(x), x)   ->   row 0:  x
                       row 1:  conv  (dummy of x)
                       row 2:  add
"""

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

_DUMMY_ROOM = 1.0

# Every join takes wires from its sides too.
JoinShape = Literal[
    "round",  # A sum.
    "gate",  # A product. The wire from its first source runs straight.
    "bar",  # Any other box with several inputs. It may widen to meet their wires.
]


@dataclass(frozen=True)
class Footprint:
    """A box as this placer sees it. Wires meet it on its axis."""

    left: float  # From the axis.
    right: float
    height: float
    sources: tuple[int, ...] = ()  # Earlier boxes.
    join: JoinShape | None = None
    label_left: float = 0  # The room that the label on its outgoing wire needs.
    label_right: float = 0
    label_height: float = 0


@dataclass(eq=False)
class RowSlot:
    """A place in a row: a box, or a dummy that carries the box's result past the row."""

    box: int
    row: int
    left: float = _DUMMY_ROOM
    right: float = _DUMMY_ROOM
    is_dummy: bool = True
    above: list["RowSlot"] = field(default_factory=list)
    below: list["RowSlot"] = field(default_factory=list)
    column: int = 0  # Its index in the row.
    x: float = 0

    def overlaps(self, start: float, stop: float) -> bool:
        return self.x + self.right > start and self.x - self.left < stop


WireSegment = tuple[RowSlot, RowSlot]  # The piece of a wire from one row to the next.


@dataclass
class Layering:
    footprints: Sequence[Footprint]
    rows: list[list[RowSlot]]
    slots: list[RowSlot]  # Each box's own.


def make_layering(footprints: Sequence[Footprint], abreast: int) -> Layering:
    """Further outputs go to the right of the first, or to its left if fewer wires cross there."""
    read = {source for footprint in footprints for source in footprint.sources}
    sinks = [index for index in range(len(footprints)) if index not in read]
    rows = _row_of_each(footprints, abreast)
    if len(sinks) == 1:
        return _fill(footprints, rows, sinks)
    first_on_left = _fill(footprints, rows, sinks)
    first_on_right = _fill(footprints, rows, [*sinks[1:], sinks[0]])
    return min(first_on_left, first_on_right, key=_count_crossings)


def _row_of_each(footprints: Sequence[Footprint], abreast: int) -> list[int]:
    """Each box stands as high as it can. But what comes only from further inputs stands just above its reader."""
    rows: list[int] = []
    follows_first_input: list[bool] = []
    filled: Counter[int] = Counter()
    for index, footprint in enumerate(footprints):
        highest = max((rows[source] + 1 for source in footprint.sources), default=0)
        row = next(row for row in count(highest) if filled[row] < abreast)
        rows.append(row)
        filled[row] += 1
        follows_first_input.append(index == 0 or any(follows_first_input[source] for source in footprint.sources))
    lowest: dict[int, int] = {}
    for index in reversed(range(len(footprints))):
        if not follows_first_input[index]:
            rows[index] = lowest.get(index, rows[index])
        for source in footprints[index].sources:
            lowest[source] = min(lowest.get(source, rows[index]), rows[index] - 1)
    return rows


def _fill(footprints: Sequence[Footprint], row_of: list[int], sinks: list[int]) -> Layering:
    rows: list[list[RowSlot]] = [[] for _ in range(max(row_of) + 1)]
    slots = []
    for index, footprint in enumerate(footprints):
        left, right = max(footprint.left, footprint.label_left), max(footprint.right, footprint.label_right)
        slots.append(RowSlot(index, row_of[index], left, right, is_dummy=False))
    trails = [[slot] for slot in slots]  # All the wires from one box share its dummies.

    def add(slot: RowSlot) -> None:
        slot.column = len(rows[slot.row])
        rows[slot.row].append(slot)

    def link(upper: RowSlot, lower: RowSlot) -> None:
        upper.below.append(lower)
        lower.above.append(upper)

    for source, target in _left_to_right(footprints, sinks):
        if source is None:
            add(slots[target])
            continue
        trail = trails[source]
        row_above_target = row_of[target] - 1
        while trail[-1].row < row_above_target:
            dummy = RowSlot(source, trail[-1].row + 1)
            link(trail[-1], dummy)
            add(dummy)
            trail.append(dummy)
        link(trail[row_above_target - row_of[source]], slots[target])
    return Layering(footprints, rows, slots)


def _left_to_right(footprints: Sequence[Footprint], sinks: list[int]) -> Iterator[tuple[int | None, int]]:
    """Wires, and boxes as `(None, box)`, in post-order: all of a join's first branch comes before its second."""
    seen = set(sinks)
    pending = [(sink, 0) for sink in reversed(sinks)]  # Each is a box, and how many of its sources are done.
    while pending:
        target, done = pending.pop()
        sources = footprints[target].sources
        if done == len(sources):
            yield None, target
        elif sources[done] in seen:
            yield sources[done], target
            pending.append((target, done + 1))
        else:
            seen.add(sources[done])
            pending += [(target, done), (sources[done], 0)]


def _count_crossings(layering: Layering) -> int:
    """A segment crosses each one that starts further left and ends further right."""
    crossings = 0
    for row in layering.rows:
        ends: list[int] = []
        for slot in row:
            for column in sorted(lower.column for lower in slot.below):
                crossings += len(ends) - bisect_right(ends, column)
                insort(ends, column)
    return crossings
