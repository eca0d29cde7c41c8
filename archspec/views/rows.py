"""The rows of a table: layers folded to a depth, each with the sums of what is inside it."""

from collections.abc import Iterator
from itertools import accumulate, islice
from typing import NamedTuple

from archspec.analysis import GraphAnalysis, LayerAnalysis
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope

_ENOUGH_ROWS, _PAGE = 15, 60


class FoldedLayer(NamedTuple):
    """A layer with all that is inside it."""

    path: str
    label: str
    result: LayerAnalysis  # The tensor that it gives.
    params: int
    macs: int
    neurons: int
    connections: int


def fold(analysis: GraphAnalysis, depth: int | None = None) -> list[FoldedLayer]:
    """One row for each layer whose path has `depth` parts, or fewer if it is an op. No depth gives every op."""
    graph = analysis.graph
    layers = [analysis.layer(node.id) for node in graph.nodes]
    running_totals = [
        list(accumulate((getattr(layer, figure) for layer in layers), initial=0))
        for figure in ("params", "macs", "neurons", "connections")
    ]
    rows = []
    for piece in _pieces(graph, depth):
        if isinstance(piece, int):
            layer = layers[piece]
            rows.append(
                FoldedLayer(layer.path, layer.op, layer, layer.params, layer.macs, layer.neurons, layer.connections)
            )
        else:
            result = layers[piece.output if piece.output in piece.node_ids else piece.stop - 1]
            sums = [totals[piece.stop] - totals[piece.start] for totals in running_totals]
            rows.append(FoldedLayer(piece.path, _label(piece), result, *sums))
    return rows


def readable_depth(analysis: GraphAnalysis) -> int | None:
    """The shallowest depth that has enough rows to tell a story and fits a page. It is None if every op fits."""
    graph = analysis.graph
    if len(graph.nodes) - len(graph.inputs) <= _PAGE:
        return None
    depth = 0
    rows = 0
    while rows < _ENOUGH_ROWS:
        depth += 1
        rows = len(list(islice(_pieces(graph, depth), _PAGE + 1)))
    return depth if rows <= _PAGE else max(1, depth - 1)


def _pieces(graph: Graph, depth: int | None) -> Iterator[Scope | int]:
    """What gets a row: folded scopes, and the ids of single ops."""
    pieces = range(len(graph.nodes)) if depth is None else _contents_to_depth(graph.root, depth)
    return (piece for piece in pieces if isinstance(piece, Scope) or graph.nodes[piece].inputs)


def _contents_to_depth(scope: Scope, depth: int) -> Iterator[Scope | int]:
    for item in scope.contents():
        if isinstance(item, int) or (depth == 1 and item.children):
            yield item
        else:
            yield from _contents_to_depth(item, depth - 1)


def _label(scope: Scope) -> str:
    """What a folded layer is, such as `bottleneck x 3`."""
    label, count = _label_and_count(scope)
    return label if count is None else f"{label} x {count}"


def _label_and_count(scope: Scope) -> tuple[str, int | None]:
    """A mere wrapper is named for what it holds, and a loop of loops or of unlike passes is a `group`."""
    layers = scope.layers
    if scope.kind in ("group", "loop") and len(layers) == 1:
        return _label_and_count(layers[0])
    if scope.kind == "loop":
        (label, count), *others = set(map(_label_and_count, layers))
        return "group" if others or count is not None else label, len(layers)
    return scope.label, len(layers) if scope.kind in ("dense_block", "split") else None
