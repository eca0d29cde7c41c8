"""Removes what a `network` that ends at a stride has computed only for its later layers.

HRNet keeps four resolutions side by side, and then merges them from the finest down. With `until: "@16"` the merging
stops after the third, so nothing reads the last layers of the fourth, and they are no part of the graph.
"""

from collections.abc import Container
from dataclasses import replace
from itertools import accumulate

from archspec.graph.graph import Graph
from archspec.graph.scope import Scope, Tensors


def without_stranded_nodes(graph: Graph, networks: list[Scope]) -> Graph:
    """The graph without the nodes inside `networks` that nothing needs. Its scopes are changed in place."""
    kept = _needed(graph, networks)
    if len(kept) == len(graph.nodes):
        return graph
    # For each old id, the number of kept nodes before it, which is the new id of one that is kept.
    ids = list(accumulate((1 if node.id in kept else 0 for node in graph.nodes), initial=0))
    for scope in graph.root.walk():
        _prune(scope, graph, kept)
    for scope in graph.root.walk():
        scope.reads, scope.gives = _renumbered(scope.reads, ids), _renumbered(scope.gives, ids)
        scope.start, scope.stop = ids[scope.start], ids[scope.stop]
    nodes = []
    for node in graph.nodes:
        if node.id in kept:
            inputs = tuple(ids[source] for source in node.inputs)
            shares = None if node.shares is None else ids[node.shares]
            nodes.append(replace(node, id=ids[node.id], inputs=inputs, shares=shares))
    outputs = tuple(replace(output, node=ids[output.node]) for output in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=outputs)


def _needed(graph: Graph, networks: list[Scope]) -> set[int]:
    """A network's own end counts as needed, so that it is still a mistake if nothing reads that."""
    needed = set(range(len(graph.nodes))).difference(*(network.node_ids for network in networks))
    needed.update(output.node for output in graph.outputs)
    needed.update(*(network.outputs for network in networks))
    for node in reversed(graph.nodes):
        if node.id in needed:
            needed.update(node.inputs)
            if node.shares is not None:
                needed.add(node.shares)
    return needed


def _prune(scope: Scope, graph: Graph, kept: Container[int]) -> None:
    """Drop the children that are left with nothing, and the members of its bundles that are gone."""
    scope.children = {name: child for name, child in scope.children.items() if _remains(child, kept)}
    own = [id for id in scope.node_ids if id in kept]
    gives = _kept_part(scope.gives, kept)
    scope.gives = own[-1] if gives is None else gives
    reads = _kept_part(scope.reads, kept)
    if reads is None:
        reads = graph.nodes[own[0]].inputs[0] if own else scope.gives
    scope.reads = reads


def _remains(scope: Scope, kept: Container[int]) -> bool:
    return any(id in kept for id in (*scope.outputs, *scope.node_ids))


def _kept_part(tensors: Tensors, kept: Container[int]) -> Tensors | None:
    if isinstance(tensors, int):
        return tensors if tensors in kept else None
    return {name: id for name, id in tensors.items() if id in kept} or None


def _renumbered(tensors: Tensors, ids: list[int]) -> Tensors:
    return ids[tensors] if isinstance(tensors, int) else {name: ids[id] for name, id in tensors.items()}
