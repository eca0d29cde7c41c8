"""The level of each tensor: how often its resolution has been halved."""

import math

from archspec.graph.graph import Graph, Node
from archspec.ops.base import Shape
from archspec.ops.pooling import AdaptivePool
from archspec.ops.reshaping import Upsample
from archspec.ops.weighted import ConvTranspose
from archspec.ops.windows import Sliding


def levels_of(graph: Graph) -> list[int]:
    """What is no map has the level of the map that it comes from. A condition, such as a text, has its reader's."""
    nodes, rank = graph.nodes, max(len(node.shape) for node in graph.inputs)
    known: dict[Shape, int] = {}  # So that a size which comes back has the same level.
    levels: list[int] = []
    pooled: set[int] = set()  # A summary in a few bins is no resolution.
    conditions: set[int] = set()
    for node in nodes:
        sources = [nodes[id] for id in node.value_inputs if id not in conditions]
        size = node.shape[1:]
        level = min((levels[source.id] for source in sources), default=0)
        source = sources[0] if sources else nodes[node.inputs[0] if node.inputs else 0]
        before = source.shape[1:]
        steps = [round(math.log2(old / new)) for old, new in zip(before, size, strict=False)]
        resamples = not node.inputs or isinstance(node.op, Sliding | Upsample | AdaptivePool | ConvTranspose)
        if not sources and len(node.shape) < rank:
            conditions.add(node.id)
        elif (node.op.kind == "pooling" and not isinstance(node.op, Sliding)) or (
            source.id in pooled and size == before
        ):
            pooled.add(node.id)
        elif len(node.shape) == rank > 1 and (min(size) > 1 or (resamples and max(map(abs, steps), default=0) == 1)):
            if len(before) == len(size) and (resamples or (len(set(steps)) == 1 and _keeps_count(node, source))):
                level += max(steps, key=abs)
            elif len(before) != len(size) and known:  # Tokens that are a map again.
                first = next(iter(known))
                level = known[first] + round(math.log2(math.prod(first) / math.prod(size)) / len(size))
            level = known.setdefault(size, level)
        elif sources and size == before:
            level = levels[source.id]
        levels.append(level)
    for node in reversed(nodes):
        for id in conditions.intersection(node.value_inputs):
            levels[id] = levels[node.id]
    return levels


def _keeps_count(node: Node, source: Node) -> bool:
    """Whether it only moves values, as a pixel shuffle does, and crops or multiplies none."""
    return math.prod(node.shape) == math.prod(source.shape)
