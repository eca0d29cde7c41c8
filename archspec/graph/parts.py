"""One layer of a graph as a graph of its own."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from archspec.diagnostics import ArchspecError
from archspec.graph.graph import MAIN_OUTPUT, Graph, Node, Output
from archspec.graph.scope import Scope, Tensors, node_ids_of
from archspec.ops.joins import Input


def part_of(graph: Graph, path: str) -> tuple[Graph, dict[int, Node]]:
    """The layer at `path` with paths that start inside it, and for each of its ops the node that it was.

    Its inputs are what the layer reads, then whatever it takes from elsewhere. Heads inside it are left out.
    """
    scope = graph.scope(path)
    gives = scope.results
    needed = set(node_ids_of(gives))
    for id in reversed(scope.node_ids):
        if id in needed:
            needed.update(graph.nodes[id].inputs)
    inner = [id for id in scope.node_ids if id in needed]
    if not inner:
        raise ArchspecError(f"`{path}` runs no op, so there is nothing to lift out")
    names = _input_names(graph, scope, needed.difference(inner))
    ids = {old: new for new, old in enumerate([*names, *inner])}
    scopes = _copy_scopes(scope, ids, inner)

    inputs = [Node(ids[id], name, Input(), (), graph.nodes[id].shape, scopes[scope]) for id, name in names.items()]
    nodes = (*inputs, *_copy_nodes(graph, inner, ids, scopes))
    results = {MAIN_OUTPUT: gives} if isinstance(gives, int) else gives
    outputs = tuple(Output(name, ids[id]) for name, id in results.items())
    return Graph(f"{graph.name}.{path}", nodes, outputs, scopes[scope]), {ids[id]: graph.nodes[id] for id in inner}


def _copy_scopes(top: Scope, ids: Mapping[int, int], inner: Sequence[int]) -> dict[Scope | None, Scope]:
    """For `top` and each scope in it, a copy that has the new node `ids`. Only the `inner` nodes are kept."""

    def renumbered(tensors: Tensors) -> Tensors:
        return ids.get(tensors, 0) if isinstance(tensors, int) else {key: ids.get(at, 0) for key, at in tensors.items()}

    first = ids[inner[0]]
    copies: dict[Scope | None, Scope] = {}
    for old in top.walk():
        copy = copies[old] = replace(
            old,
            parent=copies.get(old.parent),
            reuses=copies.get(old.reuses),
            reads=renumbered(old.reads),
            gives=renumbered(old.gives),
            start=first + bisect_left(inner, old.start),
            stop=first + bisect_left(inner, old.stop),
            children={},
        )
        if copy.parent:
            copy.parent.children[copy.name] = copy
    return copies


def _copy_nodes(
    graph: Graph, inner: Sequence[int], ids: Mapping[int, int], scopes: Mapping[Scope | None, Scope]
) -> Iterator[Node]:
    """Of the nodes that share weights, the first one inside the part becomes their owner."""
    owners: dict[int, int] = {}
    for old in inner:
        node, id = graph.nodes[old], ids[old]
        owner = owners.setdefault(graph.owner(node).id, id)
        scope = scopes[node.scope]
        inputs = tuple(ids[source] for source in node.inputs)
        yield Node(id, scope.path or scope.name, node.op, inputs, node.shape, scope, None if owner == id else owner)


def _input_names(graph: Graph, scope: Scope, outer: set[int]) -> dict[int, str]:
    """By node id. The members of a bundle all stay, so that the call does not depend on which are used."""
    if isinstance(scope.reads, int):
        names = {scope.reads: "input"} if scope.reads in outer else {}
    else:
        names = {id: f"input_{name}" if name[0].isdigit() else name for name, id in scope.reads.items()}
    for id in sorted(outer - names.keys()):
        name = "from_" + re.sub(r"\W", "_", graph.nodes[id].path)
        names[id] = f"{name}_{id}" if name in names.values() else name
    return names
