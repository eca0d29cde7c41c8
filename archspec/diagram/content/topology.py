"""Questions about stretches of a graph. Every box stands for a range of node ids, as every scope does."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from archspec.diagram.content.resolutions import levels_of
from archspec.diagram.content.titles import formula_text
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.views.stages import is_activation

DENSE_LAYER = "dense layer"


class Wiring:
    """A graph with its edges as they are drawn."""

    def __init__(self, graph: Graph, drawn: Scope | None = None) -> None:
        """With the scope that is `drawn`, activations that it defines as blocks go by their names."""
        self.graph = graph
        self.activations = _activations(graph, drawn) if drawn else {}
        self.sources: list[tuple[int, ...]] = []
        concats: dict[tuple[int, ...], int] = {}
        for node in graph.nodes:
            sources = node.value_inputs
            if is_dense_concat(node):
                # The concat before and one more layer: the same tensor, with edges that grow linearly.
                concats[sources] = node.id
                if sources[:-1] in concats:
                    sources = (concats[sources[:-1]], sources[-1])
            self.sources.append(sources)

        # Not the graph's own readers: a wire is not drawn for a size, or for each input of a dense concat.
        self._last_use = list(range(len(graph.nodes)))
        self.readers = [0] * len(graph.nodes)
        uses = [(source, reader) for reader, sources in enumerate(self.sources) for source in sources]
        for source, reader in uses + [(output.node, len(graph.nodes)) for output in graph.outputs]:
            self._last_use[source] = reader
            self.readers[source] += 1

        self.reused = {original(scope) for scope in graph.root.walk() if scope.reuses}
        self.borrowers: dict[int, list[int]] = {}  # For a node whose weights are shared, the others that use them.
        for node in graph.nodes:
            if node.shares is not None:
                self.borrowers.setdefault(node.shares, []).append(node.id)
        self._params = [0, *accumulate(map(graph.parameters, graph.nodes))]
        self._macs = [0, *accumulate(map(graph.macs, graph.nodes))]

    def params(self, nodes: range) -> int:
        return self._params[nodes.stop] - self._params[nodes.start]

    def macs(self, nodes: range) -> int:
        return self._macs[nodes.stop] - self._macs[nodes.start]

    def has_weights(self, node: Node) -> bool:
        return any(tensor.trained for tensor in self.graph.stored(node).values())

    @cached_property
    def levels(self) -> list[int]:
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
        return self.readers[source] == 1 and self.sources[reader] == (source,)

    def contents(self, scope: Scope) -> Iterator[Scope | Node]:
        """What a scope directly holds, in execution order: the scopes that made nodes, and its own nodes."""
        id = max(scope.start, len(self.graph.inputs))
        for child in scope.children.values():
            if child.start < id or not child.node_ids:
                continue
            yield from self.graph.nodes[id : child.start]
            if kind_of(scope) == "dense_block":
                yield from self._dense_copy(child)
            else:
                yield child
            id = child.stop
        yield from self.graph.nodes[id : scope.stop]

    def _dense_copy(self, copy: Scope) -> Iterator[Scope | Node]:
        """A copy's concat belongs to the block's wiring; the rest of it is drawn like a block of its own."""
        first = self.graph.nodes[copy.start]
        start = copy.start
        if is_dense_concat(first):
            yield first
            start += 1
        if start < copy.stop:
            yield replace(copy, start=start, kind="block", label=DENSE_LAYER, reuses=None)


def _activations(graph: Graph, drawn: Scope) -> dict[int, Scope]:
    """For each of their nodes, the call of a block that is one such formula, and the same one in several uses."""
    calls: dict[str, dict[int, Scope]] = {}
    for node in (graph.nodes[id] for id in drawn.node_ids if is_activation(graph.nodes[id])):
        call = next((scope for scope in node.scope.lineage() if kind_of(scope) == "block"), None)
        if call and len(call.node_ids) == 1:
            calls.setdefault(original(call).label, {})[node.id] = call
    named: dict[int, Scope] = {}
    for uses in calls.values():
        if len(uses) > 1 and len({formula_text(graph.nodes[id].op) for id in uses}) == 1:
            named |= uses
    return named


def is_dense_concat(node: Node) -> bool:
    return node.op.kind == "join" and (node.scope.name == "input" or kind_of(node.scope) == "dense_block")


def original(scope: Scope) -> Scope:
    """The scope itself, or for a `reuse`, the one that it runs again."""
    while scope.reuses is not None:
        scope = scope.reuses
    return scope


def kind_of(scope: Scope) -> str:
    """A spec that runs as a layer is drawn as any other group."""
    kind = original(scope).kind
    return "group" if kind == "network" and scope.parent else kind


def is_branch(scope: Scope) -> bool:
    return scope.parent is not None and kind_of(scope.parent) in ("concat", "add", "multiply", "bundle")


def is_pass(scope: Scope) -> bool:
    return scope.parent is not None and kind_of(scope.parent) == "loop"


def is_named(scope: Scope) -> bool:
    """Whether the user chose the scope's name, rather than its key or its number."""
    return scope.naming == "written" and not scope.name.isdigit()
