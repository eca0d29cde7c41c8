"""Which inputs hold ids: those whose values reach an embedding unchanged, perhaps cut, joined or rearranged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from archspec.ops.base import Op, OpError, SizeError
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


def check_ids(nodes: Sequence[Node], op: Embedding, tensor: int) -> list[Node]:
    """Raises OpError unless `tensor` holds an input's ids, or positions that the embedding has vectors for.

    Gives the formulas whose values it cannot foresee, which therefore hold only at their present size.
    """
    unforeseen = []
    for source in _computing_nodes(nodes, tensor):
        result = _table(source, nodes)
        if result is None:
            hint = "ids come from an input, perhaps sliced or rearranged, or from `formula: position(x, AXIS)`"
            raise OpError(f"embedding reads ids, but gets values that `{source.path}` computes", hint=hint)
        largest = _largest(result)
        if largest is None:
            unforeseen.append(source)
        elif largest >= op.count:
            message = f"`{source.path}` counts up to {largest}, but the embedding takes ids up to {op.count - 1}"
            raise SizeError(message, "count")
    return unforeseen


def _computing_nodes(nodes: Sequence[Node], tensor: int) -> Iterator[Node]:
    """The nodes that compute a tensor's values, which all those after them only move."""
    pending, seen = [tensor], set()
    while pending:
        node = nodes[pending.pop()]
        if node.inputs and node.id not in seen:
            seen.add(node.id)
            if _moves_values(node.op):
                pending += node.value_inputs
            else:
                yield node


def _moves_values(op: Op) -> bool:
    if isinstance(op, Formula):
        moving = (
            isinstance(term, terms.Name | terms.Index | terms.Concat) or _flips(term) for term in op.program.walk()
        )
        return not op.own_weights and all(moving)
    return isinstance(op, Shift | Concat) or (op.passes_values and not op.is_random)


def _flips(term: terms.Term) -> bool:
    return isinstance(term, terms.Reduce) and term.function == "flip"


def _table(node: Node, nodes: Sequence[Node]) -> terms.Term | None:
    """The typed result of a formula that reads only the sizes of its inputs."""
    if not isinstance(node.op, Formula) or node.op.trained:
        return None
    result = node.op.typed(*(nodes[source].shape for source in node.inputs)).result
    return None if result.batched else result


def _largest(term: terms.Term) -> float | None:
    """The largest value of a sum of positions and numbers."""
    match term:
        case terms.Constant(value):
            return value
        case terms.Reduce("position"):
            return max(term.shape) - 1
        case terms.Apply("+", (left, right)):
            first, second = _largest(left), _largest(right)
            return None if first is None or second is None else first + second
    return None
