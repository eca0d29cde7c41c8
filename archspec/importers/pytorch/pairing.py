"""Pairs a spec's layers with a model's by their place in the graph.

Only layers that hold tensors are paired, so it does not matter how either side words what lies between them. A layer's
place is the set of such layers that feed it. Twins at one place are told apart by where their results go.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from archspec.graph.graph import Graph, Node
from archspec.importers.trace import Trace, TracedOp, needed_for
from archspec.ops.base import Op, Shape
from archspec.ops.joins import Concat, Input

_FAMILIES = {"linear": "conv"}  # A linear layer and a convolution can be the same weights.
_DEPTHS = (64, 16, 8, 4, 2, 1)  # How many layers ahead twins are compared, the most telling first.

# The layers that feed a tensor, each with the channel at which concatenations have put it.
Feeds = dict[int, int]


@dataclass
class Pairing:
    """Pairing stops at the first layer that has no partner."""

    partners: dict[Node, TracedOp] = field(default_factory=dict)
    unpaired: Node | None = None  # The spec's layer at which it stopped.
    instead: list[TracedOp] = field(default_factory=list)  # What the model has there, or has left over at the end.
    missing: list[Node] = field(default_factory=list)  # Training-only layers that the model does not have at all.

    @property
    def complete(self) -> bool:
        return self.unpaired is None and not self.instead


@dataclass(frozen=True)
class _Item:
    """What pairing needs to know of a node or a step."""

    op: Op | None
    inputs: tuple[int, ...]
    channels: int
    tensors: dict[str, Shape]
    training_only: bool

    @property
    def family(self) -> str:
        return "" if self.op is None else _FAMILIES.get(self.op.key, self.op.key)


def stored_shapes(graph: Graph, node: Node) -> dict[str, Shape]:
    """The tensors that a node runs with, by their names in `state_dict`."""
    if not node.inputs:
        return {}
    shape = graph.nodes[node.inputs[0]].shape
    return node.op.weights(shape) | node.op.buffers(shape)


def pair(graph: Graph, trace: Trace) -> Pairing:
    ours, theirs = _Skeleton.of_graph(graph), _Skeleton.of_trace(trace)
    waiting: dict[frozenset[int], list[int]] = defaultdict(list)
    for layer, place in theirs.places.items():
        waiting[place].append(layer)
    partners = {index: index for index in range(len(graph.inputs))}
    pairing = Pairing()
    has_heads = any(theirs.items[layer].training_only for layer in theirs.places)
    for layer, place in ours.places.items():
        item = ours.items[layer]
        if item.training_only and not has_heads:
            pairing.missing.append(graph.nodes[layer])
            continue
        there = waiting[frozenset(partners[source] for source in place)]
        candidates = [other for other in there if _fits(item, theirs.items[other])]
        if not candidates:
            pairing.unpaired, pairing.instead = graph.nodes[layer], [trace.steps[other] for other in there]
            return pairing
        if len(candidates) > 1:
            # The sort is stable, so that execution order settles what nothing else does.
            candidates.sort(key=lambda other: _unlikeness(ours, layer, theirs, other))
        partners[layer] = candidates[0]
        there.remove(candidates[0])
        pairing.partners[graph.nodes[layer]] = trace.steps[candidates[0]]
    left = sorted(layer for layers in waiting.values() for layer in layers if not theirs.items[layer].training_only)
    pairing.instead = [trace.steps[layer] for layer in left]
    return pairing


def _fits(ours: _Item, theirs: _Item) -> bool:
    if ours.family != theirs.family or ours.tensors.keys() != theirs.tensors.keys():
        return False
    for name, shape in ours.tensors.items():
        other = theirs.tensors[name]
        reshapes = ours.family != "conv" or 2 in (len(shape), len(other))
        if shape != other and not (reshapes and math.prod(shape) == math.prod(other)):
            return False
    return ours.channels == theirs.channels


def _unlikeness(ours: "_Skeleton", layer: int, theirs: "_Skeleton", other: int) -> list[bool]:
    return [
        *(ours.outlook(layer, depth) != theirs.outlook(other, depth) for depth in _DEPTHS),
        ours.items[layer].training_only != theirs.items[other].training_only,
        ours.next_ops[layer] != theirs.next_ops[other],
        _geometry(ours.items[layer]) != _geometry(theirs.items[other]),
    ]


def _geometry(item: _Item) -> list[object]:
    return [getattr(item.op, name, 1) for name in ("stride", "dilation")]


class _Skeleton:
    """A graph reduced to the layers that hold tensors."""

    def __init__(self, items: Sequence[_Item], outputs: Sequence[int]) -> None:
        self.items = items
        self.places: dict[int, frozenset[int]] = {}
        # The layers that each one feeds (None for an output), and at which of their input channels.
        self.fed: dict[int, list[tuple[int | None, int]]] = defaultdict(list)
        self.next_ops: dict[int, set[str]] = defaultdict(set)
        self.outlooks: dict[tuple[int, int], int] = {}
        feeds: list[Feeds] = []
        for index, item in enumerate(items):
            arriving = self._arriving(item, feeds)
            for source in item.inputs:
                self.next_ops[source].add(item.family)
            if item.tensors:
                self.places[index] = frozenset(arriving)
                self._note(arriving, index)
            whole = item.tensors or isinstance(item.op, Input)
            feeds.append({index: 0} if whole else arriving)
        for output in outputs:
            self._note(feeds[output], None)

    @classmethod
    def of_graph(cls, graph: Graph) -> "_Skeleton":
        items = []
        for node in graph.nodes:
            read = node.inputs[:1] if getattr(node.op, "like", None) else node.inputs  # `like` lends only its size.
            items.append(
                _Item(node.op, read, node.shape[0], stored_shapes(graph, node), node.id in graph.training_only)
            )
        return cls(items, [output.node for output in graph.outputs])

    @classmethod
    def of_trace(cls, trace: Trace) -> "_Skeleton":
        numbers = {step: index for index, step in enumerate(trace.steps)}
        live = needed_for(result.step for result in trace.results if not result.training_only)
        items = []
        for step in trace.steps:
            tensors = {name: tuple(tensor.shape) for name, tensor in step.tensors.items()}
            inputs = tuple(numbers[source] for source in step.inputs)
            items.append(_Item(step.op, inputs, step.shape[0], tensors, step not in live))
        return cls(items, [numbers[result.step] for result in trace.results])

    def _arriving(self, item: _Item, feeds: Sequence[Feeds]) -> Feeds:
        arriving: Feeds = {}
        offset = 0
        for source in item.inputs:
            for layer, start in feeds[source].items():
                arriving[layer] = min(start + offset, arriving.get(layer, start + offset))
            offset += self.items[source].channels if isinstance(item.op, Concat) else 0
        return arriving

    def _note(self, arriving: Feeds, reader: int | None) -> None:
        for layer, start in arriving.items():
            self.fed[layer].append((reader, start))

    def outlook(self, layer: int | None, depth: int) -> int:
        """A hash of a layer and of all that follows it within `depth` layers."""
        if layer is None:
            return 0
        if (layer, depth) not in self.outlooks:
            item = self.items[layer]
            own: Hashable = (item.family, item.channels, sum(map(math.prod, item.tensors.values())))
            ahead = frozenset((self.outlook(reader, depth - 1), start) for reader, start in self.fed[layer] if depth)
            self.outlooks[layer, depth] = hash((own, ahead))
        return self.outlooks[layer, depth]
