"""Finds a graph's modules, from the names of its nodes and from its shape, so that the spec has blocks.

    /layer1.0/conv1/Conv, /layer1.0/Relu, /layer1.0/Add   ->   one module, by their names
    a = Conv(x), b = Relu(a), Add(b, x)                   ->   one module, since its branches leave `x` and meet again

Outside all such regions, a chain of layers is a module too if it recurs.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import networkx

from archspec.importers.onnx.constants import FEW_VALUES, learned_scalars
from archspec.importers.onnx.elementwise import ELEMENTWISE
from archspec.importers.onnx.model import LINEAR_LAYERS, OnnxModel, OnnxNode, SourceModule, is_float
from archspec.importers.recovery.names import common_start
from archspec.importers.trace import ModuleCall

_MOVES = ("Reshape", "Transpose", "Gather", "Identity")
_REGION_KINDS = {"Add": "Residual", "Sum": "Residual", "Mul": "Gate", "Concat": "Branches"}
_CAFFE_LAYER = ("Conv", "BatchNormalization", "Mul", "Add", "Relu")
_INPUT = -1  # The place that stands for all the graph's inputs.
_FEW_LAYERS = 12

CallStack = tuple[ModuleCall, ...]


@dataclass(eq=False)
class _Group:
    """Some nodes that are to be one module."""

    places: set[int]
    kind: str = ""  # Groups of one kind and variant become one block. A mere container has no kind.
    variant: int = 0
    name: str = ""


class _Label(NamedTuple):
    """What a node must share with another to play the same part."""

    op: str
    is_pointwise: bool = False
    is_grouped: bool = False


def call_stacks(model: OnnxModel, nodes: list[OnnxNode], weighted: Collection[OnnxNode]) -> dict[OnnxNode, CallStack]:
    """Gives each of the `nodes`, which are those that compute on the batch, its modules from the outside in.

    The last is a layer of the node's own.
    """
    groups = sorted(_find_groups(model, nodes), key=lambda group: len(group.places), reverse=True)
    uses = Counter((group.kind, group.variant) for group in groups if group.kind)
    around: dict[int, list[_Group]] = defaultdict(list)
    for group in groups:
        for place in group.places:
            around[place].append(group)

    names = _layer_names(nodes, weighted)
    name_uses = Counter(names.values())
    paths = _Paths()
    calls: dict[_Group, ModuleCall] = {}
    stacks = {}
    for place, node in enumerate(nodes):
        parent = ""
        for group in around[place]:
            if group not in calls:
                path = paths.add(parent, group.name)
                calls[group] = ModuleCall(path, group.kind or "Sequential", not group.kind, variant=group.variant)
            parent = calls[group].path
        name = names.get(node, "")
        if name_uses[name] == 1 and any(uses[group.kind, group.variant] > 1 for group in around[place]):
            name = ""  # A name that each use of a block has differently would keep the uses apart.
        layer = ModuleCall(paths.add(parent, name), node.op, leaf=True)
        stacks[node] = (*(calls[group] for group in around[place]), layer)
    return stacks


class _Paths:
    """Gives out the paths of modules. One whose name is missing or taken gets a number, as in an `nn.Sequential`."""

    def __init__(self) -> None:
        self.children: dict[str, set[str]] = defaultdict(set)

    def add(self, parent: str, name: str) -> str:
        siblings = self.children[parent]
        name = re.sub(r"\W+", "_", name, flags=re.ASCII)
        if not name[:1].isalpha() or name in siblings:
            name = str(len(siblings))
        siblings.add(name)
        return f"{parent}.{name}" if parent else name


def _layer_names(nodes: list[OnnxNode], weighted: Collection[OnnxNode]) -> dict[OnnxNode, str]:
    """A convolution is named after the outermost module that holds no other, unless that has only a number."""
    linear_layers = [node for node in nodes if node.op in LINEAR_LAYERS]
    held = Counter(path for node in linear_layers for path in _prefixes(node.modules))
    names = {}
    for node in nodes:
        if not node.modules or node not in weighted:
            continue
        module = node.modules[-1]
        if node.op in LINEAR_LAYERS and len(linear_layers) > 1:
            module = next((path[-1] for path in _prefixes(node.modules) if held[path] == 1), module)
        names[node] = "" if module.is_numbered else module.name
    return names


def _prefixes(modules: tuple[SourceModule, ...]) -> list[tuple[SourceModule, ...]]:
    return [modules[:end] for end in range(1, len(modules) + 1)]


def _find_groups(model: OnnxModel, nodes: list[OnnxNode]) -> list[_Group]:
    """Any two of the groups are apart, or one holds the other. Those that the file names come first."""
    graph = _NodeGraph(model, nodes)
    named = list(_named_modules(graph))
    uses = Counter((group.kind, group.variant) for group in named if group.kind)
    blocks = [group for group in named if uses[group.kind, group.variant] > 1]
    regions, residual_bodies = _regions(graph)
    _add_endings(graph, regions)
    free = set(range(len(nodes))).difference(*(group.places for group in (*blocks, *regions)))
    candidates = [*named, *regions, *_residuals_without_shortcut(graph, residual_bodies, free)]
    candidates += [*_recurring_chains(graph, free), *_caffe_layers(graph), *_learned_activations(graph, model)]

    chosen = list(blocks)
    for group in candidates:
        is_in_block = any(group.places <= block.places for block in blocks)  # That needs no further division.
        if not is_in_block and all(_are_nested_or_apart(group.places, other.places) for other in chosen):
            chosen.append(group)
    return chosen


def _are_nested_or_apart(first: set[int], second: set[int]) -> bool:
    return first.isdisjoint(second) or first < second or second < first


class _NodeGraph:
    """The nodes by their places, with `_INPUT` before them all and `end` after them."""

    def __init__(self, model: OnnxModel, nodes: list[OnnxNode]) -> None:
        self.nodes = nodes
        self.end = len(nodes)
        producers = {name: place for place, node in enumerate(nodes) for name in node.outputs}
        self.edges: networkx.DiGraph[int] = networkx.DiGraph()
        for place, node in enumerate(nodes):
            sources = [producers.get(name, _INPUT) for name in node.inputs if name in model.activations]
            self.edges.add_edges_from((source, place) for source in sources)
        self.edges.add_edges_from((producers[name], self.end) for name in model.outputs if name in producers)
        self.weighted = {place for place, node in enumerate(nodes) if _has_weights(node, model)}
        self.labels = [_label(node, model) for node in nodes]

    def ops(self, places: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.nodes[place].op for place in sorted(places))

    def linear_layers(self, places: Iterable[int]) -> list[int]:
        return [place for place in sorted(places) if place in self.weighted and self.nodes[place].op in LINEAR_LAYERS]

    def successor(self, place: int) -> int | None:
        """Gives the node that alone reads this one, and reads nothing else."""
        readers = list(self.edges.succ[place])
        if len(readers) != 1 or readers[0] == self.end or self.edges.in_degree(readers[0]) != 1:
            return None
        return readers[0]

    def chains(self, places: Iterable[int]) -> Iterator[list[int]]:
        """Yields the runs without a fork or a join among some nodes."""
        plain = {place for place in places if self.edges.in_degree(place) == 1}
        for first in sorted(plain - set(map(self.successor, plain))):
            chain = [first]
            while (place := self.successor(chain[-1])) in plain:
                chain.append(place)
            yield chain

    def is_read_only_at_end(self, places: set[int]) -> bool:
        return all(places.issuperset(self.edges.succ[place]) for place in places - {max(places)})

    def is_closed(self, places: set[int]) -> bool:
        """Tells whether some nodes read one tensor, and only the last of them is read from outside."""
        sources = {source for place in places for source in self.edges.pred[place]} - places
        return len(sources) == 1 and self.is_read_only_at_end(places)

    def between(self, start: int, end: int) -> set[int]:
        """Gives the nodes after `start` that lead to `end`, and `end`."""
        later = networkx.subgraph_view(self.edges.reverse(copy=False), filter_node=lambda place: place > start)
        return networkx.descendants(later, end) | {end}

    def is_split(self, place: int) -> bool:
        return place != _INPUT and len(self.nodes[place].outputs) > 1


def _has_weights(node: OnnxNode, model: OnnxModel) -> bool:
    return any(is_float(array) and array.size > FEW_VALUES for array in model.constants_of(node))


def _label(node: OnnxNode, model: OnnxModel) -> _Label:
    if node.op != "Conv" or node.inputs[1] not in model.constants:
        return _Label(node.op)
    kernel = model.constants[node.inputs[1]].shape[2:]
    return _Label(node.op, set(kernel) == {1}, node.attributes.get("group", 1) > 1)


def _module_paths(graph: _NodeGraph) -> list[tuple[SourceModule, ...]]:
    """Gives the modules round each node. An optimiser's nodes have no notes, and take their neighbours'."""
    before: dict[int, tuple[SourceModule, ...]] = {_INPUT: ()}
    after: dict[int, tuple[SourceModule, ...]] = {graph.end: ()}
    for place, node in enumerate(graph.nodes):
        before[place] = node.modules or common_start(before[source] for source in graph.edges.pred[place])
    for place, node in reversed(list(enumerate(graph.nodes))):
        after[place] = node.modules or common_start(after[reader] for reader in graph.edges.succ[place])
    return [
        after[place] if node.op == "Split" else common_start([before[place], after[place]])
        for place, node in enumerate(graph.nodes)
    ]


def _named_modules(graph: _NodeGraph) -> Iterator[_Group]:
    """Yields the file's own modules that hold several layers, and take one tensor and give one."""
    paths = _module_paths(graph)
    members: dict[tuple[SourceModule, ...], set[int]] = defaultdict(set)
    for place, path in enumerate(paths):
        for prefix in _prefixes(path):
            members[prefix].add(place)
    total = len(graph.linear_layers(range(graph.end)))
    seen: set[frozenset[int]] = set()
    guessed: dict[tuple[str, ...], tuple[str, int]] = {}  # Kinds and variants, by the first names inside a module.
    for path, places in members.items():
        layers = graph.linear_layers(places)
        if not 1 < len(layers) < total or frozenset(places) in seen or not graph.is_closed(places):
            continue
        module = path[-1]
        group = _Group(places, name="" if module.is_numbered else module.name)
        children = {place: paths[place][len(path)].name for place in places if len(paths[place]) > len(path)}
        is_container = module.kind == "Sequential" or all(children.get(place, "").isdigit() for place in places)
        if not is_container:
            seen.add(frozenset(places))
            group.kind = module.kind
        if not is_container and not module.kind:
            inner_names = _first_names(children[place] for place in layers if place in children)
            word = "Block" if module.name[-1:].isdigit() else module.name
            group.kind, group.variant = guessed.setdefault(inner_names, (word, len(guessed)))
        yield group


def _first_names(children: Iterable[str]) -> tuple[str, ...]:
    """Modules of one class start with the same names inside them, such as `conv1` and `conv2`."""
    return tuple(dict.fromkeys(name.partition(".")[0] for name in children))[:2]


def _regions(graph: _NodeGraph) -> tuple[list[_Group], list[tuple[_Label, ...]]]:
    """Finds branches that leave one tensor and meet again. Also gives the bodies of residuals with a bare shortcut."""
    dominators = networkx.immediate_dominators(graph.edges, _INPUT)
    most_layers = max(_FEW_LAYERS, len(graph.linear_layers(range(graph.end))) / 2)  # More is the network itself.
    regions, bodies = [], []
    for end, node in enumerate(graph.nodes):
        if node.op not in _REGION_KINDS or graph.edges.in_degree(end) < 2 or _goes_on(graph, end, dominators):
            continue
        start, kind = dominators[end], _REGION_KINDS[node.op]
        has_bare_branch = graph.edges.has_edge(start, end)
        if kind == "Branches" and has_bare_branch and not graph.is_split(start):
            continue  # It is a dense block or a U-Net's level. Its branch may be a module, but the whole is not.
        inside = graph.between(start, end)
        if not graph.is_read_only_at_end(inside) or not 0 < len(graph.linear_layers(inside)) <= most_layers:
            continue
        if kind == "Residual" and has_bare_branch:
            bodies.append(tuple(graph.labels[place] for place in sorted(inside - {end})))
        variant = graph.edges.in_degree(end) if kind == "Branches" else 0
        regions.append(_Group(inside | {start} if graph.is_split(start) else inside, kind, variant))
    return regions, list(dict.fromkeys(bodies))


def _goes_on(graph: _NodeGraph, join: int, dominators: dict[int, int]) -> bool:
    """Tells whether a join is the first of two, as a sum of three may be written."""
    reader, *others = graph.edges.succ[join]
    if others or reader == graph.end:
        return False
    return graph.nodes[reader].op == graph.nodes[join].op and dominators[reader] == dominators[join]


def _add_endings(graph: _NodeGraph, regions: list[_Group]) -> None:
    """Lets regions take in the activation or shuffle that follows every one of their kind."""
    tails: dict[object, dict[_Group, list[int]]] = defaultdict(dict)
    for region in regions:
        tail = tails[region.kind, region.variant][region] = []
        place = graph.successor(max(region.places))
        while place is not None and place not in graph.weighted and graph.nodes[place].op in (*ELEMENTWISE, *_MOVES):
            tail.append(place)
            place = graph.successor(place)
    for alike in tails.values():
        if len(alike) > 1:
            shared = len(common_start(map(graph.ops, alike.values())))
            for region, tail in alike.items():
                region.places.update(tail[:shared])


def _residuals_without_shortcut(graph: _NodeGraph, bodies: list[tuple[_Label, ...]], free: set[int]) -> list[_Group]:
    """Finds a residual's layers where they have no shortcut, as where a stage starts, and takes them from `free`."""
    groups = []
    for body in sorted(bodies, key=len, reverse=True):
        if len([label for label in body if label.op in LINEAR_LAYERS]) < 2:
            continue
        for first in sorted(free, reverse=True):
            last = first + len(body) - 1
            places = set(range(first, last + 1))
            if {first, last} <= free and tuple(graph.labels[first : last + 1]) == body and graph.is_closed(places):
                free.difference_update(places)
                groups.append(_Group(places, "Residual"))
    return groups


def _recurring(graph: _NodeGraph, runs: list[list[int]], kind: str) -> Iterator[_Group]:
    """Yields the runs whose ops are those of another run too."""
    by_ops = defaultdict(list)
    for run in runs:
        by_ops[graph.ops(run)].append(run)
    for variant, alike in enumerate(by_ops.values()):
        if len(alike) > 1:
            yield from (_Group(set(run), kind, variant) for run in alike)


def _recurring_chains(graph: _NodeGraph, free: set[int]) -> Iterator[_Group]:
    chains = [chain for chain in graph.chains(free) if len(graph.weighted.intersection(chain)) > 1]
    return _recurring(graph, chains, "Unit")


def _caffe_layers(graph: _NodeGraph) -> Iterator[_Group]:
    """Caffe's BatchNorm is followed by a scale of its own, which `conv_bn` has no room for."""
    for chain in graph.chains(range(graph.end)):
        for first in range(len(chain)):
            run = chain[first : first + len(_CAFFE_LAYER)]
            if graph.ops(run) == _CAFFE_LAYER:
                yield _Group(set(run), "ConvBnScale")


def _learned_activations(graph: _NodeGraph, model: OnnxModel) -> Iterator[_Group]:
    """Finds arithmetic round an activation with trained numbers, whose formula is too long to write out each time."""
    learned = learned_scalars(model)
    runs = []
    for chain in graph.chains(range(graph.end)):
        for _, group in groupby(chain, lambda place: graph.nodes[place].op in ELEMENTWISE):
            run = list(group)
            if len([place for place in run if graph.nodes[place] in learned]) > 2:
                runs.append(run)
    return _recurring(graph, runs, "Activation")
