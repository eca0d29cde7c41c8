"""The U of an encoder and a decoder: down the left, up the right, with each long skip a level rung between them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from archspec.diagram.layout.routing import STUB, Arrangement, Band, Heading, Point, Spot
from archspec.diagram.layout.rows import Item

_CLEARANCE = 5.0
_LEAST_RUNG = 60.0
_LEAST_SPAN = 6  # Trunk items that the outermost skip passes; a shorter one is just a residual.
_LONGEST_SIDE = 4
_LEAST_STEP, _MOST_STEP = 24.0, 70.0
_BEST_ASPECT = 0.8


class Side(NamedTuple):
    """A chain that leaves the trunk: a rung if it comes back, else a head. Its ends are places along the trunk."""

    start: int
    items: list[int]
    stop: int | None


def horseshoe(items: Sequence[Item]) -> Arrangement | None:
    """None unless the items are a trunk with nested skips, and perhaps heads, that are all plain chains."""
    trunk = _trunk(items)
    sides = _sides(items, trunk)
    rungs = [(side.start, side.stop) for side in sides or () if side.stop is not None]
    is_nested = all(outer[0] < inner[0] and inner[1] < outer[1] for outer, inner in pairwise(rungs))
    if sides is None or len(rungs) < 2 or not is_nested or rungs[0][1] - rungs[0][0] <= _LEAST_SPAN:
        return None
    if rungs[-1][1] - rungs[-1][0] < 2:
        return None
    # The first place on the way up: halfway, but before any head at the bottom, which then leaves to the right.
    turn = min([sum(rungs[-1]) // 2 + 1, *(side.start for side in sides if side.start > rungs[-1][0])])
    levels = _levels([items[index] for index in trunk], rungs, turn)
    for side in sides:
        # A box on a side that is taller than its neighbours on the trunk could reach the next side.
        height = max((items[index].height for index in side.items), default=0)
        others = [other for other in sides if other is not side and _zone(other, turn) == _zone(side, turn)]
        if any(abs(levels[other.start] - levels[side.start]) < height + _CLEARANCE for other in others):
            return None

    def room(index: int) -> float:
        """The length of the level wire after an item, with its label on top."""
        return max(items[index].label_right + STUB + _CLEARANCE, 2 * STUB)

    def length(side: Side) -> float:
        return sum(items[index].left + items[index].right + room(index) for index in side.items)

    lefts = [max(items[index].left for index in leg) for leg in (trunk[:turn], trunk[turn:])]
    rights = [
        max(max(items[index].right, items[index].label_right) for index in leg) for leg in (trunk[:turn], trunk[turn:])
    ]
    between = max([_LEAST_RUNG, *(length(side) + 2 * STUB for side in sides if side.stop is not None)])
    # A tall U gets its legs stepped outwards towards the top, which shows the levels and fills a page better.
    width = sum(lefts) + between + sum(rights)
    step = min(_MOST_STEP, (_BEST_ASPECT * (max(levels) - min(levels)) - width) / (2 * len(rungs)))
    step = step if step >= _LEAST_STEP else 0
    inset = step * len(rungs)
    legs = (0.0, rights[0] + between + lefts[1] + 2 * inset)

    spots: dict[int, Spot] = {}
    for place, index in enumerate(trunk):
        is_up = place >= turn
        indent = step * sum(start < place < stop for start, stop in rungs)
        spots[index] = Spot(
            legs[1] - indent if is_up else indent,
            levels[place],
            items[index].left,
            items[index].right,
            "up" if is_up else "down",
        )
    wires = {}
    for side in sides:
        zone = _zone(side, turn)
        heading: Heading = "left" if zone == "left" else "right"
        sign = -1 if zone == "left" else 1
        x = {"left": -lefts[0], "middle": rights[0] + inset, "right": legs[1] + rights[1]}[zone] + sign * 2 * STUB
        for index in side.items:
            half = (items[index].left + items[index].right) / 2
            spots[index] = Spot(x + sign * half, levels[side.start], half, half, heading)
            x += sign * (2 * half + room(index))
        chain = [trunk[side.start], *side.items, *([] if side.stop is None else [trunk[side.stop]])]
        for source, target in pairwise(chain):
            wires[source, target] = [_flank(spots[source], sign), _flank(spots[target], -sign)]

    bottom = max(levels[place] + items[trunk[place]].height / 2 for place in (turn - 1, turn))
    bottom += _gap(items[trunk[turn - 1]]) + _CLEARANCE
    for place, (source, target) in enumerate(pairwise(trunk), start=1):
        start = (spots[source].x, spots[source].y + items[source].height / 2 * (1 if place <= turn else -1))
        end = (spots[target].x, spots[target].y + items[target].height / 2 * (-1 if place < turn else 1))
        level = bottom if place == turn else end[1] + (STUB if place > turn else -STUB)
        wires[source, target] = [start, end] if start[0] == end[0] else [start, (start[0], level), (end[0], level), end]

    placed = [spots[index] for index in range(len(items))]
    bands = [
        Band(spot.y - item.height / 2, spot.y + item.height / 2, spot.x - spot.left, spot.x + spot.right)
        for item, spot in zip(items, placed, strict=True)
    ]
    return Arrangement(placed, wires, [*bands, Band(bottom, bottom, -lefts[0], legs[1] + rights[1])])


def _zone(side: Side, turn: int) -> str:
    return "middle" if side.stop is not None else "left" if side.start < turn else "right"


def _flank(spot: Spot, sign: int) -> Point:
    return spot.x + (spot.right if sign > 0 else -spot.left), spot.y


def _gap(item: Item) -> float:
    """The length of the upright wire after an item."""
    return max(item.label_height, _CLEARANCE) + _CLEARANCE + STUB


def _trunk(items: Sequence[Item]) -> list[int]:
    """The longest way to the first output."""
    depths: list[int] = []
    for item in items:
        depths.append(max((depths[source] + 1 for source in item.sources), default=0))
    read = {source for item in items for source in item.sources}
    trunk = [next(index for index in range(len(items)) if index not in read)]
    while sources := items[trunk[-1]].sources:
        trunk.append(max(sources, key=depths.__getitem__))
    return trunk[::-1]


def _sides(items: Sequence[Item], trunk: list[int]) -> list[Side] | None:
    """The chains that leave the trunk, from the first on; None if anything else is off the trunk."""
    places = {index: place for place, index in enumerate(trunk)}
    readers: list[list[int]] = [[] for _ in items]
    for index, item in enumerate(items):
        for source in item.sources:
            readers[source].append(index)
    sides = []
    for place, index in enumerate(trunk):
        for reader in (reader for reader in readers[index] if places.get(reader) != place + 1):
            chain = [reader]
            while chain[-1] not in places and len(readers[chain[-1]]) == 1:
                chain.append(readers[chain[-1]][0])
            stop = places.get(chain[-1])
            own = chain if stop is None else chain[:-1]
            if len(own) > _LONGEST_SIDE or any(
                len(items[each].sources) > 1 or items[each].left != items[each].right for each in own
            ):
                return None
            sides.append(Side(place, own, stop))
    return sides if len(trunk) + sum(len(side.items) for side in sides) == len(items) else None


def _levels(trunk: list[Item], rungs: list[tuple[int, int]], turn: int) -> list[float]:
    """The y of each place on the trunk. Between two rungs, the leg with less in it spreads out."""

    def steps(places: range) -> list[float]:
        return [(trunk[a].height + trunk[b].height) / 2 + _gap(trunk[min(a, b)]) for a, b in pairwise(places)]

    levels = [0.0] * len(trunk)

    def put(places: range, distances: list[float], start: float) -> None:
        for place, level in zip(places, accumulate(distances, initial=start), strict=True):
            levels[place] = level

    for places in (range(rungs[0][0], -1, -1), range(rungs[0][1], len(trunk))):
        put(places, [-step for step in steps(places)], 0)
    for outer, inner in pairwise(rungs):
        legs = (range(outer[0], inner[0] + 1), range(outer[1], inner[1] - 1, -1))
        height = max(sum(steps(places)) for places in legs)
        for places in legs:
            spare = (height - sum(steps(places))) / (len(places) - 1)
            put(places, [step + spare for step in steps(places)], levels[outer[0]])
    for places in (range(rungs[-1][0], turn), range(rungs[-1][1], turn - 1, -1)):
        put(places, steps(places), levels[rungs[-1][0]])
    return levels
