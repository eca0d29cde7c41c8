"""The level of each tensor, which is how often its resolution has been halved.

With an input of 224x224, a map of 56x56 is at level 2. A tensor that is no map, such as a pooled vector or a list of
tokens, stays at the level of the map that it comes from.
"""

import math

from archspec.graph.graph import Graph, Node
from archspec.ops.base import Op, Shape
from archspec.ops.pooling import AdaptivePool
from archspec.ops.reshaping import Upsample
from archspec.ops.weighted import ConvTranspose
from archspec.ops.windows import Sliding


def levels_of(graph: Graph) -> list[int]:
    nodes = graph.nodes
    map_rank = max(len(node.shape) for node in graph.inputs)
    conditions = _conditions(graph, map_rank)
    level_of_size: dict[Shape, int] = {}  # A size that comes back has the same level as before.
    summaries: set[int] = set()  # The few bins of an adaptive pool are no resolution.
    levels: list[int] = []
    for node in nodes:
        sources = [nodes[id] for id in node.value_inputs if id not in conditions]
        source = sources[0] if sources else _first_input(graph, node)
        level = min((levels[each.id] for each in sources), default=0)
        keeps_size = node.shape[1:] == source.shape[1:]
        if node.id in conditions:
            level = 0
        elif is_summary_pool(node.op) or (source.id in summaries and keeps_size):
            summaries.add(node.id)
        elif _is_map(node, source, map_rank):
            level = level_of_size.setdefault(node.shape[1:], _level_of_map(node, source, level, level_of_size))
        elif sources and keeps_size:
            level = levels[source.id]
        levels.append(level)
    _move_conditions_to_readers(graph, conditions, levels)
    return levels


def is_summary_pool(op: Op) -> bool:
    """Whether it is a pool without a sliding window: a global or adaptive one, or one over the channels."""
    return op.kind == "pooling" and not isinstance(op, Sliding)


def _first_input(graph: Graph, node: Node) -> Node:
    """For an input of the network, that is the first of them."""
    return graph.nodes[node.inputs[0] if node.inputs else 0]


def _conditions(graph: Graph, map_rank: int) -> set[int]:
    """The tensors that no map goes into, such as the text or the time step of a diffusion model."""
    conditions: set[int] = set()
    for node in graph.nodes:
        if conditions.issuperset(node.value_inputs) and len(node.shape) < map_rank:
            conditions.add(node.id)
    return conditions


def _move_conditions_to_readers(graph: Graph, conditions: set[int], levels: list[int]) -> None:
    """A condition takes the level of its first reader."""
    for node in reversed(graph.nodes):
        for id in conditions.intersection(node.value_inputs):
            levels[id] = levels[node.id]


def _is_map(node: Node, source: Node, map_rank: int) -> bool:
    """A tensor with a side of 1 is a map only where a stride has just halved a side of 2."""
    if len(node.shape) != map_rank or map_rank == 1:
        return False
    if min(node.shape[1:]) > 1:
        return True
    return _resamples(node) and max(map(abs, _halvings(node, source)), default=0) == 1


def _level_of_map(node: Node, source: Node, source_level: int, level_of_size: dict[Shape, int]) -> int:
    size = node.shape[1:]
    if len(node.shape) == len(source.shape):
        halvings = _halvings(node, source)
        is_pixel_shuffle = len(set(halvings)) == 1 and math.prod(node.shape) == math.prod(source.shape)
        if _resamples(node) or is_pixel_shuffle:
            return source_level + max(halvings, key=abs)
    elif level_of_size:
        # Tokens have become a map again, so its area is compared with that of the first map.
        first_size, first_level = next(iter(level_of_size.items()))
        return first_level + round(math.log2(math.prod(first_size) / math.prod(size)) / len(size))
    return source_level


def _halvings(node: Node, source: Node) -> list[int]:
    """How often each spatial axis is halved from `source` to `node`. Doubling counts as -1."""
    return [round(math.log2(old / new)) for old, new in zip(source.shape[1:], node.shape[1:], strict=False)]


def _resamples(node: Node) -> bool:
    """Whether a change of its size is a change of resolution, as that of a crop or a slice is not."""
    return not node.inputs or isinstance(node.op, Sliding | ConvTranspose | AdaptivePool | Upsample)
