"""Putting items in rows, in the order written, with a dummy slot in each row that an edge passes."""

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

_DUMMY_ROOM = 1.0

# Every join takes wires from its sides. A bar can also widen, and the first source of a gate is the trunk.
Join = Literal["round", "bar", "gate"]


@dataclass(frozen=True)
class Item:
    """A box as the layout sees it. Wires meet it on its axis."""

    left: float  # From the axis.
    right: float
    height: float
    sources: tuple[int, ...] = ()  # Earlier items.
    join: Join | None = None
    label_left: float = 0  # The room that the label on its outgoing wire needs.
    label_right: float = 0
    label_height: float = 0


@dataclass(eq=False)
class Slot:
    """A place in a row: an item, or a dummy that carries the item's result past the row."""

    item: int
    row: int
    left: float = _DUMMY_ROOM
    right: float = _DUMMY_ROOM
    is_dummy: bool = True
    above: list["Slot"] = field(default_factory=list)
    below: list["Slot"] = field(default_factory=list)
    column: int = 0  # Its index in the row.
    x: float = 0


Link = tuple[Slot, Slot]


@dataclass
class Grid:
    items: Sequence[Item]
    rows: list[list[Slot]]
    slots: list[Slot]  # Each item's own.


def make_grid(items: Sequence[Item], abreast: int) -> Grid:
    """Further outputs go to the right of the first, or to its left if fewer wires cross there."""
    read = {source for item in items for source in item.sources}
    sinks = [index for index in range(len(items)) if index not in read]
    ranks = _ranks(items, abreast)
    if len(sinks) == 1:
        return _fill(items, ranks, sinks)
    return min(_fill(items, ranks, sinks), _fill(items, ranks, [*sinks[1:], sinks[0]]), key=_crossings)


def _ranks(items: Sequence[Item], abreast: int) -> list[int]:
    """Each item as high as it can be, but what comes only from further inputs just above where it is needed."""
    ranks: list[int] = []
    from_first: list[bool] = []
    filled: Counter[int] = Counter()
    for index, item in enumerate(items):
        highest = max((ranks[source] + 1 for source in item.sources), default=0)
        ranks.append(next(rank for rank in count(highest) if filled[rank] < abreast))
        filled[ranks[-1]] += 1
        from_first.append(index == 0 or any(from_first[source] for source in item.sources))
    lowest: dict[int, int] = {}
    for index in reversed(range(len(items))):
        if not from_first[index]:
            ranks[index] = lowest.get(index, ranks[index])
        for source in items[index].sources:
            lowest[source] = min(lowest.get(source, ranks[index]), ranks[index] - 1)
    return ranks


def _fill(items: Sequence[Item], ranks: list[int], sinks: list[int]) -> Grid:
    rows: list[list[Slot]] = [[] for _ in range(max(ranks) + 1)]
    slots = [
        Slot(index, rank, max(item.left, item.label_left), max(item.right, item.label_right), is_dummy=False)
        for index, (item, rank) in enumerate(zip(items, ranks, strict=True))
    ]
    trails = [[slot] for slot in slots]  # All the edges from one item share its dummies.

    def add(slot: Slot) -> None:
        slot.column = len(rows[slot.row])
        rows[slot.row].append(slot)

    def link(upper: Slot, lower: Slot) -> None:
        upper.below.append(lower)
        lower.above.append(upper)

    for source, target in _left_to_right(items, sinks):
        if source is None:
            add(slots[target])
            continue
        trail = trails[source]
        while trail[-1].row < ranks[target] - 1:
            dummy = Slot(source, trail[-1].row + 1)
            link(trail[-1], dummy)
            add(dummy)
            trail.append(dummy)
        link(trail[ranks[target] - 1 - ranks[source]], slots[target])
    return Grid(items, rows, slots)


def _left_to_right(items: Sequence[Item], sinks: list[int]) -> Iterator[tuple[int | None, int]]:
    """Edges, and items as `(None, item)`, in post-order: all of a join's first branch comes before its second."""
    seen = set(sinks)
    pending = [(sink, 0) for sink in reversed(sinks)]
    while pending:
        target, position = pending.pop()
        sources = items[target].sources
        if position == len(sources):
            yield None, target
        elif sources[position] in seen:
            yield sources[position], target
            pending.append((target, position + 1))
        else:
            seen.add(sources[position])
            pending += [(target, position), (sources[position], 0)]


def _crossings(grid: Grid) -> int:
    crossings = 0
    for row in grid.rows:
        ends: list[int] = []
        for slot in row:
            for column in sorted(lower.column for lower in slot.below):
                crossings += len(ends) - bisect_right(ends, column)
                insort(ends, column)
    return crossings
