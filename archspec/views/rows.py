"""The rows of a table: layers folded to a depth, each with the sums of what is inside it."""

from collections.abc import Iterator
from itertools import accumulate, islice
from typing import NamedTuple

from archspec.analysis import Analysis, Layer
from archspec.graph.scope import Scope

# Unless a depth is given: every op if they fit in a page, else the shallowest depth with enough rows to tell a story.
_ENOUGH_ROWS, _PAGE = 15, 60


class Row(NamedTuple):
    """A layer with all that is inside it."""

    path: str
    label: str
    result: Layer  # The tensor that it gives.
    params: int
    macs: int
    neurons: int
    connections: int


def fold(analysis: Analysis, depth: int | None = None) -> list[Row]:
    """One row for each layer whose path has `depth` parts, or fewer if it is an op. None gives every op."""
    graph = analysis.graph
    layers = [analysis.layer(node.id) for node in graph.nodes]
    totals = [
        list(accumulate((getattr(layer, figure) for layer in layers), initial=0))
        for figure in ("params", "macs", "neurons", "connections")
    ]
    rows = []
    for scope, ids in _pieces(graph.root, depth, len(graph.inputs)):
        sums = [total[ids.stop] - total[ids.start] for total in totals]
        result = layers[scope.output if scope and scope.output in ids else ids[-1]]
        if scope is None:
            rows.append(Row(result.path, result.op, result, *sums))
        else:
            rows.append(Row(scope.path, _label(scope), result, *sums))
    return rows


def _pieces(scope: Scope, depth: int | None, cursor: int) -> Iterator[tuple[Scope | None, range]]:
    """The folded scopes inside `scope` with their nodes, and single ops with no scope, from node `cursor` on."""
    if depth is not None:
        for child in scope.children.values():
            if child.node_ids:
                yield from ((None, range(node, node + 1)) for node in range(cursor, child.start))
                if depth == 1 and child.children:
                    yield child, child.node_ids
                else:
                    yield from _pieces(child, depth - 1, child.start)
                cursor = child.stop
    yield from ((None, range(node, node + 1)) for node in range(cursor, scope.stop))


def _label(scope: Scope) -> str:
    """What a folded layer is, such as `bottleneck x 3`. A mere wrapper is named for what it holds."""
    children = [child for child in scope.children.values() if child.node_ids]
    if scope.kind == "loop":
        labels = set(map(_label, children))
        inner = labels.pop() if len(labels) == 1 else "group"
        return inner if len(children) == 1 else f"{'group' if ' ' in inner else inner} x {len(children)}"
    if scope.kind == "group" and len(children) == 1:
        return _label(children[0])
    return f"{scope.label} x {len(children)}" if scope.kind in ("dense_block", "split") else scope.label


def readable_depth(analysis: Analysis) -> int | None:
    """None if every op fits in a page."""
    graph = analysis.graph
    if len(graph.nodes) - len(graph.inputs) <= _PAGE:
        return None
    depth = 0
    while True:
        depth += 1
        rows = sum(1 for _ in islice(_pieces(graph.root, depth, len(graph.inputs)), _PAGE + 1))
        if rows >= _ENOUGH_ROWS:
            return depth if rows <= _PAGE else max(1, depth - 1)
