"""Cuts a run of nodes into groups, and gives each group's result a place.

A storage is one channels-last tensor, and a place is a range of its channels. A concatenation's parts are written
side by side in its storage, and a slice is a range of its source, so neither copies. Gradients and BatchNorm's
statistics lie in the same way: a dense block sums each new map once, however many norms read it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archspec.graph.graph import Graph, Node
from archspec.inference.native.planning.concatenations import find_homes, slots
from archspec.inference.native.target import LINE
from archspec.inference.native.training.groups import (
    GradientWrite,
    LayerGroup,
    Operand,
    Operation,
    is_pointwise,
    is_view,
)
from archspec.inference.native.views import CACHE_SET_PERIOD
from archspec.ops.base import Shape
from archspec.ops.joins import Concat
from archspec.ops.normalization import BatchNorm
from archspec.ops.reshaping import Slice

_MOST_OPERATIONS = 6  # In a group, so that its arithmetic fits an epilogue.


@dataclass(eq=False)
class Storage:
    shape: Shape
    is_exposed: bool = False  # Whether torch sees it, as an input or an output of the segment.
    starts_at_zero: bool = False  # Whether its gradient must be cleared first, since no one write covers it.

    def pitch(self, item: int) -> int:
        """Bytes from one position to the next. A cache line more keeps the positions out of one set of the cache."""
        size = self.shape[0] * item
        return size + LINE if size % CACHE_SET_PERIOD == 0 and not self.is_exposed else size


class Place(NamedTuple):
    storage: Storage
    channels: range

    @staticmethod
    def whole(storage: Storage) -> "Place":
        return Place(storage, range(storage.shape[0]))

    def overlaps(self, other: "Place") -> bool:
        mine, theirs = self.channels, other.channels
        return self.storage is other.storage and mine.start < theirs.stop and theirs.start < mine.stop

    @property
    def shape(self) -> Shape:
        return (len(self.channels), *self.storage.shape[1:])

    def operand(self, item: int, gradient: GradientWrite = "none") -> Operand:
        return Operand(self.shape, self.storage.pitch(item), item, gradient)


class Site(NamedTuple):
    """One use of a group."""

    group: LayerGroup
    nodes: list[Node]  # Those of its operations.
    operands: list[Place]
    result: Place
    has_backward: bool


@dataclass
class _Draft:
    nodes: list[Node]
    sources: dict[Place, bool]  # With whether each needs a gradient.
    result: Place
    has_statistics: bool
    has_backward: bool
    places: dict[int, Place] = field(default_factory=dict)  # Of the nodes that it reads.
    writes: list[GradientWrite] = field(default_factory=list)


class NodeSets(NamedTuple):
    """What is known of a graph's nodes in one run."""

    trained: set[int]  # Their weights need gradients.
    learning: set[int]  # Their results need gradients.
    direct: set[int]  # They must do without Winograd's algorithm.
    with_zeros: set[int]  # Many values of their results are zero.


class Placement:
    """For the nodes `ids`, which are consecutive. Each value of a map has `item` bytes."""

    def __init__(self, graph: Graph, ids: Sequence[int], sets: NodeSets, item: int) -> None:
        self.graph, self.ids, self.item = graph, range(ids[0], ids[-1] + 1), item
        self.trained, self.learning, self._direct, self._with_zeros = sets
        self.input_ids = sorted({source for id in ids for source in graph.nodes[id].inputs if source < ids[0]})
        outputs = {output.node for output in graph.outputs}
        self.output_ids = [id for id in ids if id in outputs or max(graph.readers(id)) > ids[-1]]
        self.inputs = [_new_place(graph.nodes[id].shape) for id in self.input_ids]
        self.places = self._homes()
        self._drafts: list[_Draft] = []
        self._place_nodes()
        self.outputs = [self.places[id] for id in self.output_ids]
        self.learning_inputs = [
            place for id, place in zip(self.input_ids, self.inputs, strict=True) if id in self.learning
        ]
        self.exposed = list(dict.fromkeys(place.storage for place in (*self.inputs, *self.outputs)))
        for storage in self.exposed:
            storage.is_exposed = True
        self.output_writes = self._plan_gradients()
        self.sites = [self._site(draft) for draft in self._drafts]

    def is_unshared(self, output: Place) -> bool:
        """Whether nothing else adds to an output's gradient, so that the one from autograd needs no copy."""
        places = [*self.inputs, *self.outputs, *(place for site in self.sites for place in site.operands)]
        sharing = [place for place in places if place.storage is output.storage]
        return sharing == [Place.whole(output.storage)]

    def _homes(self) -> dict[int, Place]:
        nodes = [self.graph.nodes[id] for id in self.ids]
        homes = find_homes(self.graph, nodes, settled={node.id for node in nodes if isinstance(node.op, Slice)})
        storages = {home.owner: Storage(self.graph.nodes[home.owner].shape) for home in homes.values()}
        return {id: Place(storages[owner], channels) for id, (owner, channels) in homes.items()}

    def _place_nodes(self) -> None:
        for id, given in zip(self.input_ids, self.inputs, strict=True):
            if id in self.places:
                self._copy(id, given, self.places[id], id)
                continue
            self.places[id] = given
            if self._feeds_a_norm(id):
                self._drafts.append(_Draft([], {}, given, has_statistics=True, has_backward=id in self.learning))
        waiting: dict[int, list[Node]] = {}  # For each node that joins its reader's group, all that it brings along.
        for node in (self.graph.nodes[id] for id in self.ids):
            if isinstance(node.op, Slice):
                storage, channels = self.places[node.inputs[0]]
                kept = node.op.kept(self.graph.input_shapes(node)[0])
                self.places[node.id] = Place(storage, channels[kept.start : kept.stop])
            elif isinstance(node.op, Concat):
                storage, channels = self.places[node.id]
                for part, own in zip(node.inputs, slots(self.graph, node, channels.start), strict=True):
                    if self.places[part] != (slot := Place(storage, own)):
                        self._copy(part, self.places[part], slot, node.id)
            else:
                nodes = [*(each for source in node.inputs for each in waiting.pop(source, [])), node]
                if self._joins_its_reader(node) and len(nodes) < _MOST_OPERATIONS:
                    waiting[node.id] = nodes
                else:
                    self._group(nodes)

    def _joins_its_reader(self, node: Node) -> bool:
        readers = self.graph.readers(node.id)
        if not is_pointwise(node.op) or len(readers) != 1 or node.id in self.output_ids:
            return False
        reader = self.graph.nodes[readers[0]].op
        return not is_view(reader) and not isinstance(reader, BatchNorm)

    def _feeds_a_norm(self, id: int) -> bool:
        readers = (self.graph.nodes[reader] for reader in self.graph.readers(id) if reader in self.ids)
        return any(
            isinstance(node.op, BatchNorm) or (is_view(node.op) and self._feeds_a_norm(node.id)) for node in readers
        )

    def _copy(self, id: int, source: Place, target: Place, becomes: int) -> None:
        learns = id in self.learning
        self._drafts.append(_Draft([], {source: learns}, target, self._feeds_a_norm(becomes), learns))

    def _group(self, nodes: list[Node]) -> None:
        own = {node.id for node in nodes}
        places: dict[int, Place] = {}
        sources: dict[Place, bool] = {}
        for id in dict.fromkeys(id for node in nodes for id in node.inputs if id not in own):
            place = self.places[id]
            # Two gradients for the same channels in one pass would overwrite each other.
            if place not in sources and any(place.overlaps(other) for other in sources):
                copy = _new_place(self.graph.nodes[id].shape)
                self._copy(id, place, copy, id)
                place = copy
            places[id], sources[place] = place, id in self.learning
        last = nodes[-1]
        result = self.places.setdefault(last.id, _new_place(last.shape))
        draft = _Draft(nodes, sources, result, self._feeds_a_norm(last.id), last.id in self.learning, places)
        self._drafts.append(draft)

    def _plan_gradients(self) -> list[GradientWrite]:
        """The first write to some channels stores, and later ones add. Where that is not clear, all add to zeros."""
        written: dict[Storage, set[int]] = {}

        def write(place: Place) -> GradientWrite:
            channels = written.setdefault(place.storage, set())
            is_first = channels.isdisjoint(place.channels)
            if not is_first and not channels.issuperset(place.channels):
                place.storage.starts_at_zero = True
            channels.update(place.channels)
            return "store" if is_first else "add"

        def read(place: Place) -> None:
            if not written.get(place.storage, set()).issuperset(place.channels):
                place.storage.starts_at_zero = True

        pairs = zip(self.output_ids, self.outputs, strict=True)
        of_outputs: list[GradientWrite] = [write(place) if id in self.learning else "none" for id, place in pairs]
        for draft in reversed(self._drafts):
            if draft.has_backward:
                read(draft.result)
            draft.writes = [write(place) if learns else "none" for place, learns in draft.sources.items()]
        for place in self.learning_inputs:
            read(place)
        return of_outputs

    def _site(self, draft: _Draft) -> Site:
        sources = list(draft.sources)
        numbers = {id: sources.index(place) for id, place in draft.places.items()}
        operations = []
        for number, node in enumerate(draft.nodes, start=len(sources)):
            numbers[node.id] = number
            inputs, has_zeros = tuple(numbers[id] for id in node.inputs), node.inputs[0] in self._with_zeros
            operations.append(Operation(node.op, inputs, node.shape, node.id in self.trained, has_zeros))
        operands = tuple(place.operand(self.item, write) for place, write in zip(sources, draft.writes, strict=True))
        is_direct = not draft.nodes or draft.nodes[-1].id in self._direct
        group = LayerGroup(
            operands, tuple(operations), draft.result.operand(self.item), draft.has_statistics, is_direct
        )
        return Site(group, draft.nodes, sources, draft.result, draft.has_backward)


def _new_place(shape: Shape) -> Place:
    return Place.whole(Storage(shape))
