"""The graph's edges as they are drawn, and questions about ranges of nodes.

Every box stands for a range of node ids, as every scope does. So what enters and leaves a box, and what it costs, are
questions about a range.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from archspec.diagram.content.resolutions import levels_of
from archspec.diagram.content.titles import formula_text
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.views.stages import is_activation_formula

DENSE_LAYER = "dense layer"


class Topology:
    def __init__(self, graph: Graph, drawn: Scope | None = None) -> None:
        """Activations that are defined as blocks go by their names within the scope that is `drawn`."""
        self.graph = graph
        self.all_nodes = range(len(graph.nodes))
        self.activations = _named_activations(graph, drawn) if drawn else {}
        self.sources = _drawn_sources(graph)

        # These differ from the graph's own, since no wire is drawn for a size, or for each input of a dense concat.
        self._last_use = list(self.all_nodes)
        self._reader_counts = [0] * len(graph.nodes)
        edges = [(source, reader) for reader, sources in enumerate(self.sources) for source in sources]
        edges += [(output.node, len(graph.nodes)) for output in graph.outputs]
        for source, reader in edges:
            self._last_use[source] = reader
            self._reader_counts[source] += 1

        self.reused = {scope.original for scope in graph.root.walk() if scope.reuses}
        self.borrowers: dict[int, list[int]] = {}  # For a node whose weights are shared, the others that use them.
        for node in graph.nodes:
            if node.shares is not None:
                self.borrowers.setdefault(node.shares, []).append(node.id)

    def has_weights(self, node: Node) -> bool:
        return any(tensor.trained for tensor in self.graph.stored(node).values())

    @cached_property
    def levels(self) -> list[int]:
        """For each tensor, how often its resolution has been halved."""
        return levels_of(self.graph)

    def entries(self, nodes: range) -> list[int]:
        """The tensors from outside that `nodes` read, in the order of first use."""
        return list(dict.fromkeys(source for id in nodes for source in self.sources[id] if source < nodes.start))

    def exits(self, nodes: range) -> list[int]:
        """The tensors among `nodes` that are read later or returned."""
        return [id for id in nodes if self._last_use[id] >= nodes.stop]

    def is_one_to_one(self, nodes: range) -> bool:
        """Whether one tensor goes in and one comes out, so that a closed box hides no connection."""
        return self.exits(nodes) == [nodes[-1]] and len(self.entries(nodes)) == 1

    def feeds_only(self, source: int, reader: int) -> bool:
        """Whether `source` has no other reader, and `reader` no other source."""
        return self._reader_counts[source] == 1 and self.sources[reader] == (source,)

    def contents(self, scope: Scope) -> Iterator[Scope | Node]:
        """What a scope directly holds, in execution order: its layers and its own ops, such as a join."""
        for item in scope.contents():
            if isinstance(item, int):
                if self.graph.nodes[item].inputs:
                    yield self.graph.nodes[item]
            elif item.role == "copy":
                yield from self._split_dense_copy(item)
            elif item.start >= scope.start:  # A dense layer starts after the concat of its copy.
                yield item

    def _split_dense_copy(self, copy: Scope) -> Iterator[Scope | Node]:
        """One copy in a dense block is drawn as its concat, and then the rest as a block called `dense layer`."""
        first = self.graph.nodes[copy.start]
        start = copy.start
        if is_dense_concat(first):
            yield first
            start += 1
        if start < copy.stop:
            yield replace(copy, start=start, kind="block", label=DENSE_LAYER, reuses=None)


def _drawn_sources(graph: Graph) -> list[tuple[int, ...]]:
    """The tensors from which each node gets a wire.

    A dense block is drawn as a chain of concats, which gives the same tensors with far fewer wires:

        c1 = concat(x, a); c2 = concat(x, a, b)   ->   c1 = concat(x, a); c2 = concat(c1, b)
    """
    drawn = []
    concats: dict[tuple[int, ...], int] = {}
    for node in graph.nodes:
        sources = node.value_inputs
        if is_dense_concat(node):
            concats[sources] = node.id
            if sources[:-1] in concats:
                sources = (concats[sources[:-1]], sources[-1])
        drawn.append(sources)
    return drawn


def _named_activations(graph: Graph, drawn: Scope) -> dict[int, Scope]:
    """The calls of users' own activations, by node: blocks of one formula that is the same in several calls."""
    calls_by_block: dict[str, dict[int, Scope]] = defaultdict(dict)
    for node in graph.nodes[drawn.start : drawn.stop]:
        if not is_activation_formula(node):
            continue
        call = next((scope for scope in node.scope.lineage() if kind_of(scope) == "block"), None)
        if call and len(call.node_ids) == 1:
            calls_by_block[call.original.label][node.id] = call
    named: dict[int, Scope] = {}
    for calls in calls_by_block.values():
        formulas = {formula_text(graph.nodes[id].op) for id in calls}
        if len(calls) > 1 and len(formulas) == 1:
            named |= calls
    return named


def is_dense_concat(node: Node) -> bool:
    """Whether a node joins the input of a dense block and the outputs of its layers so far."""
    return node.op.kind == "join" and (node.scope.name == "input" or kind_of(node.scope) == "dense_block")


def is_dense_layer(scope: Scope) -> bool:
    return scope.label == DENSE_LAYER


def kind_of(scope: Scope) -> str:
    """The kind that a scope is drawn as: a `reuse` is what it runs again, and a nested network is a group."""
    kind = scope.construct
    return "group" if kind == "network" and scope.parent else kind


def is_one_of_several_passes(scope: Scope) -> bool:
    return scope.parent is not None and scope.role == "pass" and len(scope.parent.children) > 1
