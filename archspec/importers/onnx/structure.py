"""Finds a graph's modules, from the names of its nodes and from its shape, so that the spec has blocks.

Without names, a module is a region: branches that leave one tensor and meet again, with nothing else going in or out.
Outside all regions, a run of layers is a module too if it recurs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import TypeVar

import networkx

from archspec.importers.onnx.naming import Origin
from archspec.importers.onnx.operators import EACH_VALUE
from archspec.importers.onnx.reading import Model, Node

KERNELS = ("Conv", "ConvTranspose", "Gemm", "Linear", "MatMul")
_MOVES = ("Reshape", "Transpose", "Gather", "Identity")
_KINDS = {"Add": "Residual", "Sum": "Residual", "Mul": "Gate", "Concat": "Branches"}
_START = -1
_FEW_LAYERS = 12
_MOST_TYPED = 8
Item = TypeVar("Item")


@dataclass(eq=False)
class Scope:
    kind: str  # Scopes of one kind become one block. A mere container has none.
    places: set[int]  # Of all nodes within it.
    name: str = ""


def find_scopes(model: Model) -> tuple[list[Node], list[Scope]]:
    """The nodes that compute values, and modules over them. Two modules are apart, or one holds the other."""
    finder = _Finder(model)
    named = list(finder.named_modules())
    uses = Counter(scope.kind for scope in named)
    blocks = [scope for scope in named if scope.kind and uses[scope.kind] > 1]
    regions = list(finder.regions())
    finder.add_endings(regions)
    found = [*regions, *finder.runs([*blocks, *regions]), *finder.scaled_convolutions()]
    found += finder.learned_activations(learned_numbers(model))
    # What lies within a named block needs no further division.
    laminar = [*blocks]
    for scope in (scope for scope in (*named, *found) if not any(scope.places <= block.places for block in blocks)):
        if all(_are_nested(scope.places, other.places) for other in laminar):
            laminar.append(scope)
    return finder.nodes, laminar


def learned_numbers(model: Model) -> set[Node]:
    """The nodes that scale or shift by one trained number. As constants, those would keep a block's uses apart.

    A file does not mark them. They have an axis, they are many, and unlike typed numbers they differ and are not round.
    """
    numbers = {
        node: array.item()
        for node in model.nodes
        for array in (model.constants[name] for name in node.inputs if name in model.constants)
        if node.op in ("Add", "Mul") and array.ndim and array.size == 1 and array != float(f"{array.item():.4g}")
    }
    return set(numbers) if len(set(numbers.values())) > _MOST_TYPED else set()


def _are_nested(first: set[int], second: set[int]) -> bool:
    return first.isdisjoint(second) or first < second or second < first


def _common_start(rows: Iterable[Sequence[Item]]) -> tuple[Item, ...]:
    return tuple(column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))


def _label(node: Node, model: Model) -> str:
    """The op, and for a convolution whether it is pointwise or grouped."""
    if node.op != "Conv" or (weight := model.constants.get("".join(node.inputs[1:2]))) is None:
        return node.op
    return f"Conv {set(weight.shape[2:]) == {1}} {node.attributes.get('group', 1) > 1}"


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
        self.labels = [_label(node, model) for node in self.nodes]
        # The layers on the way through each residual whose shortcut is empty.
        self.mains: dict[tuple[str, ...], None] = {}

    @staticmethod
    def _has_weights(node: Node, model: Model) -> bool:
        return any(
            model.constants[name].dtype.kind == "f" and model.constants[name].size > 4
            for name in node.inputs
            if name in model.constants
        )

    def ops(self, places: Sequence[int] | set[int]) -> tuple[str, ...]:
        return tuple(self.nodes[place].op for place in sorted(places))

    def kernels(self, places: Iterable[int]) -> int:
        return sum(place in self.weighted and self.nodes[place].op in KERNELS for place in places)

    def after(self, place: int) -> int | None:
        """The node that alone reads this one, and reads nothing else."""
        readers = list(self.graph.succ[place])
        return (
            readers[0]
            if len(readers) == 1 and readers[0] < len(self.nodes) and self.graph.in_degree(readers[0]) == 1
            else None
        )

    def _paths(self) -> dict[int, tuple[Origin, ...]]:
        """The modules round each node. An optimiser's nodes have no notes, and are in those round their neighbours."""
        before: dict[int, tuple[Origin, ...]] = {_START: ()}
        after: dict[int, tuple[Origin, ...]] = {len(self.nodes): ()}
        for place, node in enumerate(self.nodes):
            before[place] = node.modules or _common_start(map(before.__getitem__, self.graph.pred[place]))
        for place, node in reversed(list(enumerate(self.nodes))):
            after[place] = node.modules or _common_start(map(after.__getitem__, self.graph.succ[place]))
        return {
            place: after[place] if node.op == "Split" else _common_start([before[place], after[place]])
            for place, node in enumerate(self.nodes)
        }

    def named_modules(self) -> Iterator[Scope]:
        """The file's own that hold several layers, and take one tensor and give one."""
        paths = self._paths()
        members: dict[tuple[Origin, ...], set[int]] = defaultdict(set)
        for place in range(len(self.nodes)):
            for end in range(1, len(paths[place]) + 1):
                members[paths[place][:end]].add(place)
        total, seen, kinds = self.kernels(range(len(self.nodes))), set(), dict[object, str]()
        for path, places in members.items():
            if not 1 < self.kernels(places) < total or frozenset(places) in seen or not self._is_closed(places):
                continue
            rests = [paths[place][len(path) :] for place in sorted(places)]
            parts = [paths[place][len(path) :][:1] for place in sorted(places) if self.kernels([place])]
            if path[-1].kind == "Sequential" or all(rest and rest[0].name.isdigit() for rest in rests):
                kind = ""
            elif not (kind := path[-1].kind):
                # Modules of one class have the same names inside them.
                start = tuple(dict.fromkeys(part[0].name.partition(".")[0] for part in parts if part))[:2]
                word = "Block" if path[-1].name[-1:].isdigit() else path[-1].name
                kind = kinds.setdefault(start, word + " " * len(kinds))
            if kind:
                seen.add(frozenset(places))
            yield Scope(kind, places, "" if path[-1].is_numbered else path[-1].name)

    def regions(self) -> Iterator[Scope]:
        dominators = networkx.immediate_dominators(self.graph, _START)
        most = max(_FEW_LAYERS, self.kernels(range(len(self.nodes))) / 2)  # More is the network, and no part of it.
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
            if inside is None or goes_on or grows or not 0 < self.kernels(inside) <= most:
                continue
            if _KINDS[node.op] == "Residual" and self.graph.has_edge(start, end):
                self.mains[tuple(self.labels[place] for place in sorted(inside - {end}))] = None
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
        mains = (main for main in self.mains if sum(label.split()[0] in KERNELS for label in main) > 1)
        for main in sorted(mains, key=len, reverse=True):
            for first in sorted(free, reverse=True):
                last = first + len(main) - 1
                is_alike = tuple(self.labels[first : last + 1]) == main and {first, last} <= free
                if is_alike and self._is_closed(places := set(range(first, last + 1))):
                    free -= places
                    yield Scope("Residual", places)
        chains = [chain for chain in self.chains(free) if len(self.weighted.intersection(chain)) > 1]
        counts = Counter(map(self.ops, chains))
        recurring = [ops for ops, count in counts.items() if count > 1]
        for chain in chains:
            if self.ops(chain) in recurring:
                yield Scope("Unit" + " " * recurring.index(self.ops(chain)), set(chain))

    def _is_closed(self, places: set[int]) -> bool:
        """Whether some nodes read one tensor, and only the last of them is read from outside."""
        read = {source for place in places for source in self.graph.pred[place]} - places
        return len(read) == 1 and all(places.issuperset(self.graph.succ[place]) for place in places - {max(places)})

    def scaled_convolutions(self) -> Iterator[Scope]:
        """Caffe's BatchNorm is followed by a scale of its own, which `conv_bn` has no room for."""
        for chain in self.chains(set(range(len(self.nodes)))):
            for first in range(len(chain)):
                ops = self.ops(chain[first : first + 5])
                if ops[:4] == ("Conv", "BatchNormalization", "Mul", "Add") and ops[4:] == ("Relu",):
                    yield Scope("ConvBnScale", set(chain[first : first + 5]))

    def learned_activations(self, learned: set[Node]) -> Iterator[Scope]:
        """Arithmetic round an activation with trained numbers, whose formula is too long to write out each time."""
        runs = defaultdict(list)
        for chain in self.chains(set(range(len(self.nodes)))):
            for _, group in groupby(chain, lambda place: self.nodes[place].op in EACH_VALUE):
                run = set(group)
                if sum(self.nodes[place] in learned for place in run) > 2:
                    runs[self.ops(run)].append(run)
        for number, alike in enumerate(runs.values()):
            yield from (Scope("Activation" + " " * number, places) for places in alike if alike[1:])
