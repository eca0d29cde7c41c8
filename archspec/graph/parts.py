"""One layer of a graph as a graph of its own."""

import re
from bisect import bisect_left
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
    gives = next(reversed(scope.children.values())).gives if scope.kind == "head" and scope.children else scope.gives
    needed = set(node_ids_of(gives))
    for id in reversed(scope.node_ids):
        needed.update(graph.nodes[id].inputs if id in needed else ())
    inner = [id for id in scope.node_ids if id in needed]
    if not inner:
        raise ArchspecError(f"`{path}` runs no op, so there is nothing to lift out")
    names = _input_names(graph, scope, needed - {*inner})
    ids = {old: new for new, old in enumerate([*names, *inner])}

    def renumbered(tensors: Tensors) -> Tensors:
        return ids.get(tensors, 0) if isinstance(tensors, int) else {key: ids.get(at, 0) for key, at in tensors.items()}

    scopes: dict[Scope | None, Scope] = {}
    for old in scope.walk():
        start, stop = (len(names) + bisect_left(inner, bound) for bound in (old.start, old.stop))
        parent = scopes.get(old.parent)
        new = scopes[old] = replace(
            old, parent=parent, start=start, stop=stop, children={}, reuses=scopes.get(old.reuses)
        )
        new.reads, new.gives = renumbered(old.reads), renumbered(old.gives)
        if parent:
            parent.children[new.name] = new
    root = scopes[scope]
    nodes = [Node(ids[id], name, Input(), (), graph.nodes[id].shape, root) for id, name in names.items()]
    owners: dict[int, int] = {}
    for node in map(graph.nodes.__getitem__, inner):
        first, own = owners.setdefault(graph.owner(node).id, len(nodes)), scopes[node.scope]
        inputs = tuple(ids[source] for source in node.inputs)
        shares = None if first == len(nodes) else first
        nodes.append(Node(len(nodes), own.path or own.name, node.op, inputs, node.shape, own, shares))
    results = {MAIN_OUTPUT: gives} if isinstance(gives, int) else gives
    outputs = tuple(Output(name, ids[id]) for name, id in results.items())
    return Graph(f"{graph.name}.{path}", tuple(nodes), outputs, root), {ids[id]: graph.nodes[id] for id in inner}


def _input_names(graph: Graph, scope: Scope, outer: set[int]) -> dict[int, str]:
    """By node id. The members of a bundle all stay, so that the call does not depend on which are used."""
    if isinstance(scope.reads, int):
        names = {scope.reads: "input"} if scope.reads in outer else {}
    else:
        names = {id: f"input_{name}" if name[0].isdigit() else name for name, id in scope.reads.items()}
    for id in sorted(outer - names.keys()):
        name = "from_" + re.sub(r"\W", "_", graph.nodes[id].path)
        names[id] = name + f"_{id}" * (name in names.values())
    return names
