"""A spec's graph or a model's trace, reduced to the layers that hold tensors and to which of them feeds which."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from archspec.graph.graph import Graph
from archspec.importers.blocks import RelativeBias
from archspec.importers.pytorch.formula_names import weight_roles
from archspec.importers.trace import Trace, needed_for
from archspec.ops.base import Op, Shape
from archspec.ops.formula import Formula
from archspec.ops.joins import Concat, Input
from archspec.ops.normalization import Scale

_FAMILIES = {"linear": "conv"}  # A linear layer and a convolution can be the same weights.

# The layers that feed a tensor, each with the channel at which concatenations have put it.
Feeds = dict[int, int]


@dataclass(frozen=True)
class Item:
    """What matching needs to know of a node or a step."""

    op: Op | None
    inputs: tuple[int, ...]
    channels: int
    tensors: dict[str, Shape]
    training_only: bool

    @property
    def family(self) -> str:
        return "" if self.op is None else _FAMILIES.get(self.op.key, self.op.key)

    @cached_property
    def roles(self) -> dict[str, str]:
        """For a scale or formula, what each weight does; nothing for a layer."""
        if isinstance(self.op, RelativeBias):
            return dict.fromkeys(self.tensors, "bias")
        if isinstance(self.op, Scale):
            return {name: "gain" if name == "weight" else "bias" for name in self.tensors}
        if isinstance(self.op, Formula):
            return {name: role for name, role in weight_roles(self.op).items() if name in self.tensors}
        return {}


class Skeleton:
    """Items are known by their numbers. An item's place is the set of layers with tensors that feed it."""

    def __init__(self, items: Sequence[Item], outputs: Sequence[int]) -> None:
        self.items = items
        self.places: dict[int, frozenset[int]] = {}  # Of the layers that hold tensors.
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
            if item.roles:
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
    def of_graph(cls, graph: Graph) -> "Skeleton":
        items = []
        for node in graph.nodes:
            shapes = {name: stored.shape for name, stored in graph.stored(node).items()}
            items.append(Item(node.op, node.value_inputs, node.shape[0], shapes, node.id in graph.training_only))
        return cls(items, [output.node for output in graph.outputs])

    @classmethod
    def of_trace(cls, trace: Trace) -> "Skeleton":
        numbers = {step: index for index, step in enumerate(trace.steps)}
        live = needed_for(result.step for result in trace.results if not result.training_only)
        items = []
        for step in trace.steps:
            tensors = {name: tuple(tensor.shape) for name, tensor in step.tensors.items()}
            inputs = tuple(numbers[source] for source in step.value_inputs)
            items.append(Item(step.op, inputs, step.shape[0], tensors, step not in live))
        return cls(items, [numbers[result.step] for result in trace.results])

    def _arriving(self, item: Item, feeds: Sequence[Feeds]) -> Feeds:
        arriving: Feeds = {}
        offset = 0
        for source in item.inputs:
            for layer, start in feeds[source].items():
                arriving[layer] = min(start + offset, arriving.get(layer, start + offset))
            # Query, key and value are told apart as the parts of a concatenation are.
            if isinstance(item.op, Concat) or item.family == "attention":
                offset += self.items[source].channels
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
