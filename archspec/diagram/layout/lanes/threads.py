"""A lane for each resolution: which boxes run along one, and which lead from one to another."""

from collections import Counter
from collections.abc import Sequence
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

    def _last_stretch(self, link: Link) -> tuple[Link, list[int]]:
        """Of a chain that first leads away from its end's lane, only the way back."""
        first, chain = self.chain_before(link)
        distances = [abs(lane - self.lane[link.target]) for lane in (first.lane, *(self.lane[it] for it in chain))]
        if distances[0] == max(distances):
            return first, chain
        turn = len(chain) - distances[::-1].index(max(distances))
        return self.outputs[chain[turn - 1]][0], chain[turn:]

    def _assign_side_branches(self) -> None:
        """A branch from one lane to a join in another belongs to one of the two as a whole."""
        ends = [(link.target, *self._last_stretch(link)) for row in self.inputs for link in row]
        ends = [end for end in ends if not self.is_plain(end[0])]
        readers = Counter(first.tensor for _, first, _ in ends)
        staying = {first.tensor for end, first, _ in ends if first.lane in self.units[end].lanes}
        sides = Counter((end, sign(first.lane - self.lane[end])) for end, first, _ in ends)
        for end, first, chain in ends:
            low, high = sorted((first.lane, self.lane[end]))
            is_direct = low < high and all(low <= self.lane[index] <= high for index in chain)
            if not is_direct or len(self.inputs[end]) < 2 or self.is_tall(end):
                continue
            if first.tensor not in staying and sides[end, sign(first.lane - self.lane[end])] > 1:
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
            follows_tall = any(self.is_tall(link.source) and link.lane == self.lane[index] for link in links)
            if near and not self.is_tall(index) and not follows_tall:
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


def sign(value: int) -> int:
    return (value > 0) - (value < 0)
