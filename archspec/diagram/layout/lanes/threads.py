"""Sorting boxes into threads, which run along a lane, and bridges, which lead from one lane into another.

56x56:  conv -- conv ------------------ concat -- conv      a thread
                 |                        |
                pool                   upsample             two bridges
                 |                        |
28x28:          conv ------------------- conv               a thread
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from archspec.diagram.layout.geometry import sign

_LONGEST_BRIDGE = 3


class LaneBox(NamedTuple):
    """A box as this placer sees it. A tall one has several lanes, since it takes or gives several resolutions."""

    lanes: range
    kind: Literal["layer", "block", "terminal", "port"]


class LaneLink(NamedTuple):
    source: int
    target: int
    lane: int
    tensor: int  # Links that carry the same tensor may share a wire.


class Feed(NamedTuple):
    """One input of a box in a thread: the box and lane that it comes from, and the bridge that it passes, if any."""

    source: int
    lane: int
    bridge: list[int]


class LaneGraph:
    def __init__(self, boxes: Sequence[LaneBox], links: Sequence[LaneLink]) -> None:
        self.boxes = boxes
        self.lane = [box.lanes.start for box in boxes]  # Where each stands, which need not be the lane of its result.
        self.inputs: list[list[LaneLink]] = [[] for _ in boxes]
        self.outputs: list[list[LaneLink]] = [[] for _ in boxes]
        for link in links:
            self.inputs[link.target].append(link)
            self.outputs[link.source].append(link)
        self._move_side_branches()

        self.threads: list[list[int]] = []
        self._bridges: dict[int, list[int]] = {}  # By their last boxes.
        for thread in self._chains_in_lanes():
            length = self._bridge_length(thread)
            if length:
                self._bridges[thread[length - 1]] = thread[:length]
            if length < len(thread):
                self.threads.append(thread[length:])
        in_threads = sorted(index for thread in self.threads for index in thread)
        self.feeds = {index: self._feeds(index) for index in in_threads}

    @property
    def lane_count(self) -> int:
        return max(box.lanes.stop for box in self.boxes)

    def is_tall(self, index: int) -> bool:
        return len(self.boxes[index].lanes) > 1

    def is_join(self, index: int) -> bool:
        return len(self.inputs[index]) > 1

    def is_plain(self, index: int) -> bool:
        """Whether one wire enters a box and one leaves it."""
        return len(self.inputs[index]) == len(self.outputs[index]) == 1 and not self.is_tall(index)

    def lanes_of_box(self, index: int) -> range:
        return self.boxes[index].lanes if self.is_tall(index) else range(self.lane[index], self.lane[index] + 1)

    def start_lane(self, link: LaneLink) -> int:
        return link.lane if self.is_tall(link.source) else self.lane[link.source]

    def chain_before(self, link: LaneLink) -> list[int]:
        """The plain boxes that lead to a link."""
        chain = []
        while self.is_plain(link.source):
            chain.append(link.source)
            link = self.inputs[link.source][0]
        return chain[::-1]

    def _branch_before(self, link: LaneLink) -> tuple[LaneLink, list[int]]:
        """The plain boxes that lead to a link, and the link into the first of them.

        Of a chain that first leads away from the lane where it ends, it is only the way back.
        """
        chain = self.chain_before(link)
        first = self.inputs[chain[0]][0] if chain else link
        lanes = [first.lane, *(self.lane[index] for index in chain)]
        distances = [abs(lane - self.lane[link.target]) for lane in lanes]
        if distances[0] == max(distances):
            return first, chain
        turn = len(chain) - distances[::-1].index(max(distances))
        return self.outputs[chain[turn - 1]][0], chain[turn:]

    def _move_side_branches(self) -> None:
        """Put a branch that leads from one lane to a join in another into one of the two as a whole.

        It stays in its own lane if that is free and several such branches crowd the join. Otherwise it moves to the
        join's lane, if it is short and its source has other readers.
        """
        ends = [link for links in self.inputs for link in links if not self.is_plain(link.target)]
        branches = [(link.target, *self._branch_before(link)) for link in ends]
        readers = Counter(first.tensor for _, first, _ in branches)
        continuing = {first.tensor for end, first, _ in branches if first.lane in self.boxes[end].lanes}
        arrivals = Counter((end, sign(first.lane - self.lane[end])) for end, first, _ in branches)
        for end, first, chain in branches:
            if not self._leads_straight_to_join(first.lane, chain, end):
                continue
            is_crowded = arrivals[end, sign(first.lane - self.lane[end])] > 1
            if is_crowded and first.tensor not in continuing:
                self._move(chain, first.lane)
            elif readers[first.tensor] > 1 and len(chain) <= _LONGEST_BRIDGE:
                self._move(chain, self.lane[end])

    def _leads_straight_to_join(self, start_lane: int, chain: list[int], end: int) -> bool:
        low, high = sorted((start_lane, self.lane[end]))
        stays_between = all(low <= self.lane[index] <= high for index in chain)
        return low < high and stays_between and self.is_join(end) and not self.is_tall(end)

    def _move(self, chain: list[int], lane: int) -> None:
        for index in chain:
            self.lane[index] = lane

    def _chains_in_lanes(self) -> list[list[int]]:
        """Each box continues the oldest chain in its lane whose end it reads, or else starts one."""
        chains: list[list[int]] = []
        ending_at: dict[int, list[int]] = {}
        for index, links in enumerate(self.inputs):
            sources = [link.source for link in links if self.start_lane(link) == self.lane[index]]
            open_ends = [source for source in sources if source in ending_at]
            if open_ends and not any(map(self.is_tall, [index, *sources])):
                chain = ending_at.pop(min(open_ends, key=lambda source: ending_at[source][0]))
            else:
                chain = []
                chains.append(chain)
            chain.append(index)
            if not self.is_tall(index):
                ending_at[index] = chain
        return chains

    def _bridge_length(self, chain: list[int]) -> int:
        """How many boxes at the start of a chain only change lanes.

        They are all of a short chain that ends in joins, or else the one layer that starts a longer chain.
        """
        first = chain[0]
        inputs = self.inputs[first]
        if len(inputs) != 1 or self.start_lane(inputs[0]) == self.lane[first] or self.is_tall(first):
            return 0
        if len(chain) <= _LONGEST_BRIDGE and self._only_feeds_joins(chain):
            return len(chain)
        if len(chain) == 1 or not self.is_plain(first) or self.boxes[first].kind != "layer":
            return 0
        second = chain[1]
        return 1 if not self.is_join(second) and self.boxes[second].kind in ("layer", "block") else 0

    def _only_feeds_joins(self, chain: list[int]) -> bool:
        """Whether a chain has no branches, and all its readers are joins in its lane."""
        *others, last = chain
        if self.is_join(last) or not all(map(self.is_plain, others)):
            return False
        own_lane = self.lanes_of_box(last)
        readers = [link.target for link in self.outputs[last]]
        return bool(readers) and all(self.is_join(each) and self.boxes[each].lanes == own_lane for each in readers)

    def _feeds(self, index: int) -> list[Feed]:
        """A bridge with several readers stands by the last of them, and so is a feed of that one only."""
        feeds = []
        for link in self.inputs[index]:
            bridge = self._bridges.get(link.source, [])
            if not bridge:
                feeds.append(Feed(link.source, self.start_lane(link), []))
            elif index == max(other.target for other in self.outputs[link.source]):
                first = self.inputs[bridge[0]][0]
                feeds.append(Feed(first.source, self.start_lane(first), bridge))
        return feeds
