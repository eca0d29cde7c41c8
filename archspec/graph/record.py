"""A graph as plain data, which is how a pickled module keeps it."""

from typing import Any

from archspec.diagnostics import ArchspecError, Position, Source
from archspec.graph.graph import Graph, Node, Output
from archspec.graph.scope import Scope
from archspec.ops import find_op, joins
from archspec.ops.base import Op
from archspec.ops.fields import plain

_VERSION = 1
_UNNAMED: dict[str, type[Op]] = {op.key: op for op in (joins.Input, joins.Add, joins.Concat, joins.Multiply)}
_SCOPE_FIELDS = ("reads", "start", "stop", "gives", "kind", "naming", "label")


def to_record(graph: Graph) -> dict[str, Any]:
    """Positions in the spec's text and the arguments of blocks are left out."""
    places = {scope: place for place, scope in enumerate(graph.root.walk())}
    return {
        "version": _VERSION,
        "name": str(graph.name),
        "scopes": [
            (
                str(scope.name),
                scope.parent and places[scope.parent],
                [plain(getattr(scope, name)) for name in _SCOPE_FIELDS],
            )
            for scope in places
        ],
        "nodes": [
            (
                str(node.path),
                node.op.key,
                plain(node.op.model_dump(exclude_unset=True)),
                node.inputs,
                node.shape,
                places[node.scope],
                node.shares,
            )
            for node in graph.nodes
        ],
        "outputs": [plain(vars(output)) for output in graph.outputs],
        "fixed_inputs": sorted(graph.fixed_inputs),
    }


def from_record(record: dict[str, Any]) -> Graph:
    if record["version"] > _VERSION:
        raise ArchspecError("this module was pickled by a newer archspec; upgrade to load it")
    position = Position(Source(record["name"], ""))
    scopes: list[Scope] = []
    for name, place, fields in record["scopes"]:
        parent = None if place is None else scopes[place]
        scopes.append(Scope(name, parent, position, **dict(zip(_SCOPE_FIELDS, fields, strict=True))))
        if parent:
            parent.children[name] = scopes[-1]
    nodes = []
    for id, (path, key, fields, inputs, shape, place, shares) in enumerate(record["nodes"]):
        if (op := _UNNAMED.get(key) or find_op(key)) is None:
            raise ArchspecError(f"this module uses the op `{key}`: import the file that defines it")
        nodes.append(Node(id, path, op.restore(fields), inputs, shape, scopes[place], shares))
    outputs = tuple(Output(**output) for output in record["outputs"])
    return Graph(record["name"], tuple(nodes), outputs, scopes[0], frozenset(record["fixed_inputs"]))
