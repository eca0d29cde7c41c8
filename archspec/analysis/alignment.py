"""Decides which node of one graph is which node of another.

Paths alone cannot: inserting a layer renumbers its unnamed neighbours, and wrapping one moves all that is inside it.
So the two scope trees are aligned level by level, and what is left between two aligned layers is aligned op by op.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.ops.base import Op
from archspec.ops.windows import Sliding

Item = TypeVar("Item")

_NUMBERED = ("loop", "dense_block", "split")
_MAX_TABLE = 250_000


def pair_nodes(before: Graph, after: Graph) -> dict[int, int]:
    """For each node of `before` that `after` still has, its id there."""
    return _Aligner(before, after).pairs()


def written(op: Op, with_defaults: bool = True) -> dict[str, object]:
    """An op's fields, and an entry such as `let.energy` for each item of a field that is a mapping."""
    fields: dict[str, object] = {}
    for name, value in op.model_dump(exclude_defaults=not with_defaults).items():
        if isinstance(value, dict):
            fields |= {f"{name}.{key}": item for key, item in value.items()}
        elif name != "like":  # A reference is an edge of the graph.
            fields[name] = value
    return fields


def settings(graph: Graph, node: Node) -> dict[str, object]:
    """An op's fields in a form that is equal wherever the effect is: `3` and `[3, 3]`, `padding: same` and 1."""
    fields = written(node.op)
    if isinstance(node.op, Sliding):
        windows = node.op.windows(graph.input_shapes(node)[0])
        # With a stride, TensorFlow's padding depends on the size, so it agrees with a number only by chance.
        if fields["padding"] != "same_tf" or all(window.stride == 1 for window in windows):
            fields["padding"] = tuple((window.before, window.after) for window in windows)
        for name in fields.keys() & {"kernel", "stride", "dilation"}:
            fields[name] = tuple(getattr(window, name) for window in windows)
    return {name: _collapse(value) if name not in ("shape", "connections") else value for name, value in fields.items()}


def _collapse(value: object) -> object:
    return value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value


def align(left: Sequence[Item], right: Sequence[Item], score: Callable[[Item, Item], float]) -> list[tuple[int, int]]:
    """The order-keeping pairs of indexes with the highest total score. A score of 0 forbids a pair."""
    if not left or not right:
        return []
    if len(left) * len(right) > _MAX_TABLE:
        # Exact alignment is quadratic. Aligning halves can miss a few pairs at the cut, which then show as changes.
        row, column = len(left) // 2, len(right) // 2
        later = align(left[row:], right[column:], score)
        return align(left[:row], right[:column], score) + [(row + i, column + j) for i, j in later]
    scores = [[score(old, new) for new in right] for old in left]
    best = _totals_after(scores)
    pairs, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if (gain := scores[i][j]) and best[i][j] == best[i + 1][j + 1] + gain:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif best[i][j] == best[i + 1][j]:
            i += 1
        else:
            j += 1
    return pairs


def best_pairs(scores: Sequence[Sequence[float]]) -> tuple[set[tuple[int, int]], set[tuple[int, int]]]:
    """The pairs that are in every order-keeping alignment of the highest score, and those that are in any."""
    after = _totals_after(scores)
    before = [row[::-1] for row in reversed(_totals_after([row[::-1] for row in reversed(scores)]))]
    best = after[0][0]
    certain, possible = set(), set()
    for i, row in enumerate(scores):
        pairs = {(i, j) for j, score in enumerate(row) if score and before[i][j] + score + after[i + 1][j + 1] == best}
        possible |= pairs
        if len(pairs) == 1 and all(before[i][j] + after[i + 1][j] < best for j in range(len(row) + 1)):
            certain |= pairs
    return certain, possible


def _totals_after(scores: Sequence[Sequence[float]]) -> list[list[float]]:
    """At [i][j], the highest score of an alignment of the rows from i on with the columns from j on."""
    totals: list[list[float]] = [[0] * (len(scores[0]) + 1 if scores else 1) for _ in range(len(scores) + 1)]
    for i, row in reversed(list(enumerate(scores))):
        for j in reversed(range(len(row))):
            totals[i][j] = max(totals[i + 1][j], totals[i][j + 1], totals[i + 1][j + 1] + row[j])
    return totals


class _Aligner:
    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.old_codes, self.new_codes = (
            [(node.op.key, settings(graph, node)) for node in graph.nodes] for graph in (before, after)
        )
        self.found: dict[int, int] = {}

    def pairs(self) -> dict[int, int]:
        if self.old_codes == self.new_codes:
            return {id: id for id in range(len(self.old_codes))}
        for i, j in align(self.before.inputs, self.after.inputs, lambda old, new: 2 if old.path == new.path else 1):
            self.found[i] = j
        self.pair_inside(self.before.root, self.after.root)
        # Equal ops between the same two pairs have only been grouped otherwise.
        posts = [*sorted(self.found.items()), (len(self.old_codes), len(self.new_codes))]
        for (old, new), (old_stop, new_stop) in itertools.pairwise(posts):
            if self.old_codes[old + 1 : old_stop] == self.new_codes[new + 1 : new_stop]:
                self.found.update(zip(range(old + 1, old_stop), range(new + 1, new_stop), strict=True))
        return self.found

    def pair_inside(self, old: Scope, new: Scope) -> None:
        left, right = old.layers, new.layers
        if (old.kind in _NUMBERED and new.kind in _NUMBERED) or _outline(left) == _outline(right):
            pairs = [(i, i) for i, both in enumerate(zip(left, right, strict=False)) if self.layer_score(*both)]
        else:
            pairs = align(left, right, self.layer_score)
        row = column = 0
        for i, j in pairs:
            self.pair_gap(left[row:i], right[column:j])
            self.pair_inside(left[i], right[j])
            row, column = i + 1, j + 1
        self.pair_gap(left[row:], right[column:], _own_nodes(self.before, old), _own_nodes(self.after, new))

    def pair_gap(
        self, left: list[Scope], right: list[Scope], old_own: Sequence[Node] = (), new_own: Sequence[Node] = ()
    ) -> None:
        """Pair the ops of layers that found no partner, and those that the enclosing layers hold themselves."""
        if left and right and all(scope.kind == "block" for scope in (*left, *right)):
            left = right = []  # One block took another's place; that both hold a conv is chance.
        old = [*(self.before.nodes[id] for scope in left for id in scope.node_ids), *old_own]
        new = [*(self.after.nodes[id] for scope in right for id in scope.node_ids), *new_own]
        self.found.update((old[i].id, new[j].id) for i, j in align(old, new, self.node_score))

    def layer_score(self, old: Scope, new: Scope) -> float:
        are_equal = len(old.node_ids) == len(new.node_ids) and (
            self.old_codes[old.start : old.stop] == self.new_codes[new.start : new.stop]
        )
        if not are_equal and _are_unrelated_blocks(old, new):
            return 0
        score = 0
        if old.name == new.name:  # A name that the author chose says more than one that was counted out.
            score += 4 if old.naming == new.naming == "written" else 1
        if old.label == new.label:
            score += 2
        if are_equal:
            score += 3
        # Weighted by size, or an equal activation would be kept at the price of a whole residual that moved past it.
        size = min(len(old.node_ids), len(new.node_ids))
        return score * size.bit_length()

    def node_score(self, old: Node, new: Node) -> float:
        if old.op.key != new.op.key:
            return 1 if old.op.kind == new.op.kind != "shape" else 0
        score = 4 if self.old_codes[old.id] == self.new_codes[new.id] else 2
        return score + 1 if old.scope.name == new.scope.name else score


def _are_unrelated_blocks(old: Scope, new: Scope) -> bool:
    """Whether they call different blocks, which share the names of under half their layers."""
    if old.kind != "block" or new.kind != "block" or old.label == new.label:
        return False
    shared = old.children.keys() & new.children.keys()
    return 2 * len(shared) < min(len(old.children), len(new.children))


def _outline(scopes: list[Scope]) -> list[tuple[str, str]]:
    return [(scope.name, scope.label) for scope in scopes]


def _own_nodes(graph: Graph, scope: Scope) -> list[Node]:
    """An op's node or a construct's join, either of which is the last node of its scope."""
    last = graph.nodes[scope.stop - 1]
    return [last] if scope.node_ids and last.scope is scope and last.inputs else []
