"""Matches a spec's layers with a model's by their place in the graph.

Only layers that hold tensors are matched, so it does not matter how either side words what lies between them. A layer's
place is the set of such layers that feed it. Twins at one place are told apart by where their results go.

The weights of scales and formulas are matched afterwards and one by one, since either side may group them in any way.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from archspec.graph.graph import Graph, Node
from archspec.importers.pytorch.skeleton import Item, Skeleton
from archspec.importers.trace import ModelTensor, Trace, TracedOp
from archspec.ops.base import Shape

_DEPTHS = (64, 16, 8, 4, 2, 1)  # How many layers ahead twins are compared, the most telling first.

Weight = tuple[int, str]  # The number of a scale or formula, and its name for a weight.


@dataclass
class Matching:
    """Matching stops at the first layer that has no partner."""

    partners: dict[Node, TracedOp] = field(default_factory=dict)
    tensors: dict[tuple[Node, str], ModelTensor] = field(default_factory=dict)  # By the spec's layer and name for it.
    unmatched: Node | None = None  # The spec's layer at which it stopped.
    instead: list[TracedOp] = field(default_factory=list)  # What the model has there, or has left over at the end.
    missing: list[Node] = field(default_factory=list)  # Training-only layers that the model does not have at all.

    @property
    def complete(self) -> bool:
        return self.unmatched is None and not self.instead


def match_layers(graph: Graph, trace: Trace) -> Matching:
    matcher = _Matcher(graph, trace)
    matcher.match_layers()
    matcher.match_weights()
    if matcher.matching.unmatched is None:
        matcher.matching.instead = matcher.left_over()
    return matcher.matching


class _Matcher:
    def __init__(self, graph: Graph, trace: Trace) -> None:
        self.nodes, self.steps = graph.nodes, trace.steps
        self.ours, self.theirs = Skeleton.of_graph(graph), Skeleton.of_trace(trace)
        self.matching = Matching()
        self.partners = {number: number for number in range(len(graph.inputs))}
        self.has_heads = any(self.theirs.items[layer].training_only for layer in self.theirs.places)
        # What the model has that is not yet matched: layers by their places, and single weights.
        self.free_layers: dict[frozenset[int], list[int]] = defaultdict(list)
        for layer, place in self.theirs.places.items():
            self.free_layers[place].append(layer)
        self.free_weights = {
            (other, name) for other in self.theirs.arithmetic for name in self.theirs.items[other].tensors
        }

    def match_layers(self) -> None:
        for layer, place in self.ours.places.items():
            node, item = self.nodes[layer], self.ours.items[layer]
            if item.training_only and not self.has_heads:
                self.matching.missing.append(node)
                continue
            there = self.free_layers[frozenset(self.partners[source] for source in place)]
            fitting = [other for other in there if _fits(item, self.theirs.items[other])]
            if not fitting:
                self.matching.unmatched, self.matching.instead = node, [self.steps[other] for other in there]
                return
            if len(fitting) > 1:  # The sort is stable, so that execution order settles what nothing else does.
                fitting.sort(key=lambda other: self._layer_differences(layer, other))
            there.remove(fitting[0])
            self.partners[layer] = fitting[0]
            step = self.matching.partners[node] = self.steps[fitting[0]]
            self.matching.tensors |= {(node, name): tensor for name, tensor in step.tensors.items()}

    def match_weights(self) -> None:
        for layer in self.ours.arithmetic:
            node, item = self.nodes[layer], self.ours.items[layer]
            if item.training_only and not self.has_heads:
                self.matching.missing.append(node)
            elif self.matching.unmatched is None or layer < self.matching.unmatched.id:
                for name in item.tensors:
                    self._match_weight(layer, name)

    def _match_weight(self, layer: int, name: str) -> None:
        """Takes the free weight of the same size that is most like ours in its place and its use."""
        node, kind = self.nodes[layer], _kind(self.ours.items[layer], name)
        fitting = [(other, own) for other, own in self.free_weights if _kind(self.theirs.items[other], own) == kind]
        if not fitting:
            self.matching.unmatched, self.matching.instead = node, []
            return
        other, own = min(fitting, key=lambda weight: self._weight_differences((layer, name), weight))
        self.free_weights.remove((other, own))
        self.matching.partners[node] = self.steps[other]
        self.matching.tensors[node, name] = self.steps[other].tensors[own]

    def left_over(self) -> list[TracedOp]:
        """A fixed table may be left, since a spec can say the same by a formula."""
        items = self.theirs.items
        layers = {layer for layers in self.free_layers.values() for layer in layers}
        layers |= {layer for layer, name in self.free_weights if items[layer].roles[name] != "constant"}
        return [self.steps[layer] for layer in sorted(layers) if not items[layer].training_only]

    def _layer_differences(self, layer: int, other: int) -> list[bool]:
        ours, theirs = self.ours, self.theirs
        return [
            *(ours.outlook(layer, depth) != theirs.outlook(other, depth) for depth in _DEPTHS),
            ours.items[layer].training_only != theirs.items[other].training_only,
            ours.next_ops[layer] != theirs.next_ops[other],
            _geometry(ours.items[layer]) != _geometry(theirs.items[other]),
        ]

    def _weight_differences(self, ours: Weight, theirs: Weight) -> list[int]:
        """The weightiest first. Their order in the model settles what nothing else does."""
        (layer, name), (other, other_name) = ours, theirs
        item, other_item = self.ours.items[layer], self.theirs.items[other]
        place = {self.partners.get(source, -1) for source in self.ours.arithmetic[layer]}
        fed = {None if reader is None else self.partners.get(reader, -1) for reader in self.ours.readers_of[layer]}
        other_place = self.theirs.arithmetic[other]
        return [
            max(other_place) != max(place),
            other_place != place,
            other_item.roles[other_name] != item.roles[name],
            self.theirs.readers_of[other] != fed,
            other_name != name,
            other_item.tensors[other_name] != item.tensors[name],
            other,
            list(other_item.tensors).index(other_name),
        ]


def _kind(item: Item, name: str) -> tuple[int, bool]:
    """A weight's size, and whether it is fixed."""
    return math.prod(item.tensors[name]), item.roles[name] == "constant"


def _fits(ours: Item, theirs: Item) -> bool:
    if (ours.family, ours.channels, ours.tensors.keys()) != (theirs.family, theirs.channels, theirs.tensors.keys()):
        return False
    return all(_shapes_fit(shape, theirs.tensors[name], ours.family) for name, shape in ours.tensors.items())


def _shapes_fit(ours: Shape, theirs: Shape, family: str) -> bool:
    """A linear layer's matrix may be a convolution's filters, but a 1x7 kernel is no 7x1 one."""
    if [size for size in ours if size > 1] == [size for size in theirs if size > 1]:
        return ours == theirs or len(ours) != len(theirs)
    may_reshape = family != "conv" or 2 in (len(ours), len(theirs))
    return may_reshape and math.prod(ours) == math.prod(theirs)


def _geometry(item: Item) -> list[object]:
    return [getattr(item.op, name, 1) for name in ("stride", "dilation")]
