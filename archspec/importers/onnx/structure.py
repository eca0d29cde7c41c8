"""Finds a graph's modules from its shape, so that the spec has blocks even where the file has no names.

A module is a region: branches that leave one tensor and meet again, with nothing else going in or out. Outside all
regions, a run of layers is a module too if it recurs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

import networkx

from archspec.importers.onnx.operators import EACH_VALUE
from archspec.importers.onnx.reading import Model, Node

_KERNELS = ("Conv", "ConvTranspose", "Gemm", "Linear", "MatMul")
_MOVES = ("Reshape", "Transpose", "Gather", "Identity")
_KINDS = {"Add": "Residual", "Sum": "Residual", "Mul": "Gate", "Concat": "Branches"}
_START = -1
Item = TypeVar("Item")


@dataclass(eq=False)
class Scope:
    kind: str
    places: set[int]  # Of all nodes within it.


def find_scopes(model: Model) -> tuple[list[Node], list[Scope]]:
    """The nodes that compute values, and modules over them. Two modules are apart, or one holds the other."""
    finder = _Finder(model)
    regions = list(finder.regions())
    finder.add_endings(regions)
    scopes = [*regions, *finder.runs(regions), *finder.scaled_convolutions()]
    laminar: list[Scope] = []
    for scope in scopes:
        if all(_are_nested(scope.places, other.places) for other in laminar):
            laminar.append(scope)
            _name(scope, finder.nodes)
    return finder.nodes, laminar


def _are_nested(first: set[int], second: set[int]) -> bool:
    return first.isdisjoint(second) or first < second or second < first


def _common_start(rows: Iterable[Sequence[Item]]) -> tuple[Item, ...]:
    return tuple(column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))


def _name(scope: Scope, nodes: Sequence[Node]) -> None:
    """After the file's own module, if that has the same layers."""
    paths = [nodes[place].modules for place in sorted(scope.places) if nodes[place].op in _KERNELS]
    shared = _common_start(paths)
    inside = sum(node.op in _KERNELS and node.modules[: len(shared)] == shared for node in nodes)
    if shared and inside == len(paths) and shared[-1][1] not in ("", "Sequential"):
        scope.kind = shared[-1][1]


class _Finder:
    def __init__(self, model: Model) -> None:
        values = model.values()
        self.nodes = [node for node in model.nodes if node.outputs[0] in values]
        makers = {name: place for place, node in enumerate(self.nodes) for name in node.outputs}
        self.graph: networkx.DiGraph[int] = networkx.DiGraph()
        for place, node in enumerate(self.nodes):
            self.graph.add_edges_from((makers.get(name, _START), place) for name in node.inputs if name in values)
        self.graph.add_edges_from((makers[name], len(self.nodes)) for name in model.outputs if name in makers)
        self.weighted = {place for place, node in enumerate(self.nodes) if self._has_weights(node, model)}
        self.mains: dict[
            tuple[str, ...], None
        ] = {}  # The ops on the way through each residual whose shortcut is empty.

    @staticmethod
    def _has_weights(node: Node, model: Model) -> bool:
        return any(
            model.constants[name].dtype.kind == "f" and model.constants[name].size > 4
            for name in node.inputs
            if name in model.constants
        )

    def ops(self, places: Sequence[int] | set[int]) -> tuple[str, ...]:
        return tuple(self.nodes[place].op for place in sorted(places))

    def kernels(self, places: Sequence[int] | set[int]) -> int:
        return sum(place in self.weighted and self.nodes[place].op in _KERNELS for place in places)

    def after(self, place: int) -> int | None:
        """The node that alone reads this one, and reads nothing else."""
        readers = list(self.graph.succ[place])
        return (
            readers[0]
            if len(readers) == 1 and readers[0] < len(self.nodes) and self.graph.in_degree(readers[0]) == 1
            else None
        )

    def regions(self) -> Iterator[Scope]:
        dominators = networkx.immediate_dominators(self.graph, _START)
        for end, node in enumerate(self.nodes):
            if self.graph.in_degree(end) < 2 or node.op not in _KINDS:
                continue
            start, readers = dominators[end], list(self.graph.succ[end])
            inside = self._between(start, end)
            # A sum of three may be written as two sums.
            goes_on = (
                len(readers) == 1
                and self.ops(set(readers) - {len(self.nodes)}) == (node.op,)
                and dominators[readers[0]] == start
            )
            # A dense block or a U-Net's level. Its branch may be a module, but the whole is not.
            grows = node.op == "Concat" and self.graph.has_edge(start, end) and len(self.nodes[start].outputs) == 1
            if inside is None or goes_on or grows or not self.kernels(inside):
                continue
            if _KINDS[node.op] == "Residual" and self.graph.has_edge(start, end):
                self.mains[self.ops(inside - {end})] = None
            is_cut = start != _START and len(self.nodes[start].outputs) > 1
            kind = _KINDS[node.op] + " " * self.graph.in_degree(end) * (node.op == "Concat")
            yield Scope(kind, inside | {start} if is_cut else inside)

    def _between(self, start: int, end: int) -> set[int] | None:
        """The nodes on the way, and `end`. None if another node reads any of those on the way."""
        way = networkx.subgraph_view(self.graph.reverse(copy=False), filter_node=lambda place: place > start)
        inside = networkx.descendants(way, end) | {end}
        return inside if all(inside.issuperset(self.graph.succ[place]) for place in inside - {end}) else None

    def add_endings(self, regions: list[Scope]) -> None:
        """Takes in the activation or shuffle that follows every region of a kind."""
        tails: dict[str, dict[Scope, list[int]]] = defaultdict(dict)
        for region in regions:
            tail = tails[region.kind][region] = []
            place = self.after(max(region.places))
            while place is not None and place not in self.weighted and self.nodes[place].op in (*EACH_VALUE, *_MOVES):
                tail.append(place)
                place = self.after(place)
        for alike in tails.values():
            shared = _common_start(map(self.ops, alike.values()))
            for region, tail in alike.items():
                region.places.update(tail[: len(shared) * (len(alike) > 1)])

    def chains(self, places: set[int]) -> Iterator[list[int]]:
        """The runs without a fork or a join among some nodes."""
        plain = {place for place in places if self.graph.in_degree(place) == 1}
        for first in sorted(plain - set(map(self.after, plain))):
            chain = [first]
            while (place := self.after(chain[-1])) in plain:
                chain.append(place)
            yield chain

    def runs(self, regions: list[Scope]) -> Iterator[Scope]:
        """A residual's layers without its shortcut, as where a stage starts, and other runs that recur."""
        free = set(range(len(self.nodes))).difference(*(region.places for region in regions))
        ops = self.ops(set(range(len(self.nodes))))
        for main in sorted(
            (main for main in self.mains if sum(op in _KERNELS for op in main) > 1), key=len, reverse=True
        ):
            for first in sorted(free, reverse=True):
                last = first + len(main) - 1
                if ops[first : last + 1] == main and last in free and first in free and self._is_closed(first, last):
                    free -= set(range(first, last + 1))
                    yield Scope("Residual", set(range(first, last + 1)))
        chains = [chain for chain in self.chains(free) if len(self.weighted.intersection(chain)) > 1]
        counts = Counter(map(self.ops, chains))
        recurring = [ops for ops, count in counts.items() if count > 1]
        for chain in chains:
            if self.ops(chain) in recurring:
                yield Scope("Unit" + " " * recurring.index(self.ops(chain)), set(chain))

    def _is_closed(self, first: int, last: int) -> bool:
        """Whether a range of nodes reads one tensor, and only its last node is read from outside."""
        read = {source for place in range(first, last + 1) for source in self.graph.pred[place] if source < first}
        return len(read) == 1 and all(
            reader <= last for place in range(first, last) for reader in self.graph.succ[place]
        )

    def scaled_convolutions(self) -> Iterator[Scope]:
        """Caffe's BatchNorm is followed by a scale of its own, which `conv_bn` has no room for."""
        for chain in self.chains(set(range(len(self.nodes)))):
            for first in range(len(chain)):
                ops = self.ops(chain[first : first + 5])
                if ops[:4] == ("Conv", "BatchNormalization", "Mul", "Add") and ops[4:] == ("Relu",):
                    yield Scope("ConvBnScale", set(chain[first : first + 5]))
