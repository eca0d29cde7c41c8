"""Pairs a spec's layers with a model's by their place in the graph.

Only layers that hold tensors are paired, so it does not matter how either side words what lies between them. A layer's
place is the set of such layers that feed it. Twins at one place are told apart by where their results go.

The weights of scales and formulas are paired afterwards and one by one, since either side may group them in any way.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from archspec.graph.graph import Graph, Node
from archspec.importers.blocks import RelativeBias
from archspec.importers.pytorch.fuse_formulas import weight_uses
from archspec.importers.trace import ModelTensor, Trace, TracedOp, needed_for
from archspec.ops.base import Op, Shape
from archspec.ops.formula import Formula
from archspec.ops.joins import Concat, Input
from archspec.ops.normalization import Scale

_FAMILIES = {"linear": "conv"}  # A linear layer and a convolution can be the same weights.
_DEPTHS = (64, 16, 8, 4, 2, 1)  # How many layers ahead twins are compared, the most telling first.

# The layers that feed a tensor, each with the channel at which concatenations have put it.
Feeds = dict[int, int]


@dataclass
class Pairing:
    """Pairing stops at the first layer that has no partner."""

    partners: dict[Node, TracedOp] = field(default_factory=dict)
    tensors: dict[tuple[Node, str], ModelTensor] = field(default_factory=dict)  # By the spec's layer and name for it.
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

    @property
    def uses(self) -> dict[str, str]:
        """For a scale or formula, what each weight does; nothing for a layer."""
        if isinstance(self.op, RelativeBias):
            return dict.fromkeys(self.tensors, "bias")
        uses = weight_uses(self.op) if isinstance(self.op, Formula) else {"weight": "gain", "bias": "bias"}
        return {name: uses[name] for name in self.tensors} if isinstance(self.op, Formula | Scale) else {}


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
            break
        if len(candidates) > 1:
            # The sort is stable, so that execution order settles what nothing else does.
            candidates.sort(key=lambda other: _unlikeness(ours, layer, theirs, other))
        partners[layer] = candidates[0]
        there.remove(candidates[0])
        pairing.partners[graph.nodes[layer]] = trace.steps[candidates[0]]
        for name, tensor in trace.steps[candidates[0]].tensors.items():
            pairing.tensors[graph.nodes[layer], name] = tensor
    free = {(other, name) for other in theirs.arithmetic for name in theirs.items[other].tensors}
    for layer in ours.arithmetic:
        node = graph.nodes[layer]
        if ours.items[layer].training_only and not has_heads:
            pairing.missing.append(node)
        elif pairing.unpaired is None or layer < pairing.unpaired.id:
            for name in ours.items[layer].tensors:
                if (found := _closest(ours, layer, name, theirs, free, partners)) is None:
                    pairing.unpaired, pairing.instead = node, []
                    return pairing
                free.remove(found)
                pairing.partners[node] = trace.steps[found[0]]
                pairing.tensors[node, name] = trace.steps[found[0]].tensors[found[1]]
    if pairing.unpaired is None:
        left = {*(layer for layers in waiting.values() for layer in layers), *(layer for layer, _ in free)}
        pairing.instead = [trace.steps[layer] for layer in sorted(left) if not theirs.items[layer].training_only]
    return pairing


def _closest(
    ours: "_Skeleton", layer: int, name: str, theirs: "_Skeleton", free: set[tuple[int, str]], partners: dict[int, int]
) -> tuple[int, str] | None:
    """The free weight of the same size that is most like one of ours in its place and its use."""
    item, place = ours.items[layer], {partners.get(source, -1) for source in ours.arithmetic[layer]}
    fed = {partners.get(reader, -1) if reader is not None else None for reader in ours.readers_of[layer]}

    def unlikeness(candidate: tuple[int, str]) -> list[int]:
        other, own = theirs.items[candidate[0]], candidate[1]
        there = theirs.arithmetic[candidate[0]]
        same = [max(there) == max(place), there == place, other.uses[own] == item.uses[name]]
        same += [theirs.readers_of[candidate[0]] == fed, own == name, other.tensors[own] == item.tensors[name]]
        return [*(not each for each in same), candidate[0], list(other.tensors).index(own)]

    size = math.prod(item.tensors[name])
    fitting = (each for each in free if math.prod(theirs.items[each[0]].tensors[each[1]]) == size)
    return min(fitting, key=unlikeness, default=None)


def _fits(ours: _Item, theirs: _Item) -> bool:
    if ours.family != theirs.family or ours.tensors.keys() != theirs.tensors.keys():
        return False
    for name, shape in ours.tensors.items():
        other = theirs.tensors[name]
        if [size for size in shape if size > 1] != [size for size in other if size > 1]:
            reshapes = ours.family != "conv" or 2 in (len(shape), len(other))
            if not reshapes or math.prod(shape) != math.prod(other):
                return False
        elif len(shape) == len(other) and shape != other:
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
        self.arithmetic: dict[int, frozenset[int]] = {}  # The same for the scales and formulas that have weights.
        self.readers_of: dict[int, set[int | None]] = defaultdict(set)  # The layers that each of those feeds.
        # The layers that each one feeds (None for an output), and at which of their input channels.
        self.fed: dict[int, list[tuple[int | None, int]]] = defaultdict(list)
        self.next_ops: dict[int, set[str]] = defaultdict(set)
        self.outlooks: dict[tuple[int, int], int] = {}
        feeds: list[Feeds] = []
        for index, item in enumerate(items):
            arriving = self._arriving(item, feeds)
            for source in item.inputs:
                self.next_ops[source].add(item.family)
            if item.uses:
                self.arithmetic[index] = frozenset(arriving)
            elif item.tensors:
                self.places[index] = frozenset(arriving)
                self._note(arriving, index)
            feeds.append({index: 0} if index in self.places or isinstance(item.op, Input) else arriving)
        for output in outputs:
            self._note(feeds[output], None)
            self.readers_of[output].add(None)
        for index in reversed(range(len(items))):
            for source in items[index].inputs:
                self.readers_of[source] |= {index} if index in self.places else self.readers_of[index]

    @classmethod
    def of_graph(cls, graph: Graph) -> "_Skeleton":
        items = []
        for node in graph.nodes:
            shapes = {name: stored.shape for name, stored in graph.stored(node).items()}
            items.append(_Item(node.op, node.value_inputs, node.shape[0], shapes, node.id in graph.training_only))
        return cls(items, [output.node for output in graph.outputs])

    @classmethod
    def of_trace(cls, trace: Trace) -> "_Skeleton":
        numbers = {step: index for index, step in enumerate(trace.steps)}
        live = needed_for(result.step for result in trace.results if not result.training_only)
        items = []
        for step in trace.steps:
            tensors = {name: tuple(tensor.shape) for name, tensor in step.tensors.items()}
            inputs = tuple(numbers[source] for source in step.value_inputs)
            items.append(_Item(step.op, inputs, step.shape[0], tensors, step not in live))
        return cls(items, [numbers[result.step] for result in trace.results])

    def _arriving(self, item: _Item, feeds: Sequence[Feeds]) -> Feeds:
        arriving: Feeds = {}
        offset = 0
        for source in item.inputs:
            for layer, start in feeds[source].items():
                arriving[layer] = min(start + offset, arriving.get(layer, start + offset))
            # Query, key and value are told apart as the parts of a concatenation are.
            offset += self.items[source].channels if isinstance(item.op, Concat) or item.family == "attention" else 0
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
