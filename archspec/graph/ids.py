"""Which inputs hold ids: those whose values reach an embedding unchanged, perhaps cut, joined or rearranged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from archspec.ops.base import Op
from archspec.ops.embedding import Embedding
from archspec.ops.formula import Formula, terms
from archspec.ops.joins import Concat
from archspec.ops.reshaping import Shift

if TYPE_CHECKING:
    from archspec.graph.graph import Graph, Node


def id_counts(nodes: Sequence[Node]) -> dict[int, int]:
    """For each input that holds ids, how many of them all its embeddings take."""
    counts: dict[int, int] = {}
    for node in reversed(nodes):
        count = node.op.count if isinstance(node.op, Embedding) else counts.get(node.id)
        if count and (isinstance(node.op, Embedding) or _moves_values(node.op)):
            for source in node.value_inputs:
                counts[source] = min(count, counts.get(source, count))
    return {id: counts[id] for id in sorted(counts) if not nodes[id].inputs}


def ids_become_floats(graph: Graph, input: Node) -> bool:
    """Whether an input holds ids that other ops than embeddings read, which all compute in floats."""
    return input.id in graph.id_counts and not all(
        isinstance(node.op, Embedding) for node in graph.value_readers[input.id]
    )


def computed_source(nodes: Sequence[Node], tensor: int) -> Node | None:
    """The node, if there is one, that computes values of this tensor, which are then neither ids nor positions."""
    pending, seen = [tensor], set()
    while pending:
        node = nodes[pending.pop()]
        if node.id in seen or not node.inputs:
            continue
        seen.add(node.id)
        if _moves_values(node.op):
            pending += node.value_inputs
        elif not _counts_positions(node, nodes):
            return node
    return None


def _moves_values(op: Op) -> bool:
    if isinstance(op, Formula):
        moving = (
            isinstance(term, terms.Name | terms.Index | terms.Concat) or _flips(term) for term in op.program.walk()
        )
        return not op.own_weights and all(moving)
    return isinstance(op, Shift | Concat) or (op.passes_values and not op.is_random)


def _flips(term: terms.Term) -> bool:
    return isinstance(term, terms.Reduce) and term.function == "flip"


def _counts_positions(node: Node, nodes: Sequence[Node]) -> bool:
    """Whether it is a formula that reads only the sizes of its inputs."""
    if not isinstance(node.op, Formula) or node.op.trained:
        return False
    return not node.op.typed(*(nodes[source].shape for source in node.inputs)).result.batched
