"""Gives each concatenation a map, and its parts their channels in that, so that they are written in place."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from archspec.graph.graph import Graph, Node
from archspec.ops.joins import Concat


class Home(NamedTuple):
    owner: int  # The concatenation that fills the whole map.
    channels: range


def slots(graph: Graph, concat: Node, start: int = 0) -> list[range]:
    """The channels of each part, if those of the first begin at `start`."""
    ranges = []
    for shape in graph.input_shapes(concat):
        ranges.append(range(start, start + shape[0]))
        start += shape[0]
    return ranges


def find_homes(graph: Graph, nodes: Sequence[Node], settled: Collection[int] = ()) -> dict[int, Home]:
    """For the concatenations among the nodes, and for their parts, but for the `settled` ones, which lie elsewhere."""
    homes: dict[int, Home] = {}

    def of_parts(concat: Node, home: Home) -> list[Home]:
        return [Home(home.owner, channels) for channels in slots(graph, concat, home.channels.start)]

    for node in reversed(nodes):
        if not isinstance(node.op, Concat):
            continue
        # In a dense block, a later and longer concatenation has already put the same parts side by side.
        if node.id not in homes and (first := homes.get(node.inputs[0])):
            joined = Home(first.owner, range(first.channels.start, first.channels.start + node.shape[0]))
            if of_parts(node, joined) == [homes.get(part) for part in node.inputs]:
                homes[node.id] = joined
        home = homes.setdefault(node.id, Home(node.id, range(node.shape[0])))
        for part, own in zip(node.inputs, of_parts(node, home), strict=True):
            if part not in settled:
                homes.setdefault(part, own)
    return homes
