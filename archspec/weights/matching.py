"""Decides which stored layer each layer of an edited network is, and says so only where the two specs leave no doubt.

A name that the author wrote identifies a layer. The name of an unnamed one is a count (`conv`, `conv_2`), which shifts
when a layer is put in or taken out before it, so unnamed layers are aligned by what they are and where they stand.
"""

import functools
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from archspec.analysis.alignment import best_pairs
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.ops.base import Op
from archspec.weights.file import tensor_shapes

_NUMBERED = ("loop", "dense_block", "split")
MAX_TABLE = 250_000  # Alignment is quadratic. In longer lists that differ, only written names are followed.

Pairs = set[tuple[int, int]]


@dataclass
class LayerPairs:
    pairs: list[tuple[Node, Node]] = field(default_factory=list)  # Stored, then new.
    doubtful: set[int] = field(default_factory=set)  # New nodes that could be more than one stored layer, or none.


class _Child(NamedTuple):
    scope: Scope
    family: str  # Its name without the count.
    form: Hashable  # What is written for it.
    shapes: Hashable  # Those of the tensors in it.
    feeder: Hashable  # For a norm or an activation, the form and shapes of the layer with weights that it follows.


def match_layers(stored: Graph, graph: Graph) -> LayerPairs:
    """A `network` that finds no partner on the other side may be that whole side, as a pretrained encoder is."""
    whole = _match(stored, stored.root, graph, graph.root)
    old_ids, new_ids = ({pair[side].id for pair in whole.pairs} for side in (0, 1))
    nested = [(stored.root, scope) for scope in _networks(graph) if new_ids.isdisjoint(scope.node_ids)]
    nested += [(scope, graph.root) for scope in _networks(stored) if old_ids.isdisjoint(scope.node_ids)]
    for old, new in nested:
        inner = _match(stored, old, graph, new)
        fitting = sum(tensor_shapes(stored, a) == tensor_shapes(graph, b) != {} for a, b in inner.pairs)
        owners = min(_count_owners(stored, old), _count_owners(graph, new))
        claimed = {b.id for _, b in inner.pairs}
        if 2 * fitting > owners and sum(b.id in claimed for _, b in whole.pairs) < fitting:
            whole = _with_nested(whole, inner, new_ids)
    return whole


def _count_owners(graph: Graph, scope: Scope) -> int:
    return sum(bool(tensor_shapes(graph, graph.nodes[id])) for id in scope.node_ids)


def _with_nested(whole: LayerPairs, inner: LayerPairs, matched_by_name: set[int]) -> LayerPairs:
    """Outside the nested network, an equal name is chance. But two nested networks may both take the stored one."""
    used = {old.id for old, _ in inner.pairs}
    claimed = {new.id for _, new in inner.pairs}
    kept = [
        (old, new)
        for old, new in whole.pairs
        if new.id not in claimed and not (old.id in used and new.id in matched_by_name)
    ]
    return LayerPairs(kept + inner.pairs, whole.doubtful | inner.doubtful)


def _networks(graph: Graph) -> list[Scope]:
    return [scope for scope in graph.root.walk() if scope.kind == "network" and scope.parent]


def _match(stored: Graph, old_root: Scope, graph: Graph, new_root: Scope) -> LayerPairs:
    matching = LayerPairs()
    pending = [(old_root, new_root)]
    while pending:
        old, new = pending.pop()
        if old.kind == new.kind == "op" and old.label == new.label and old.node_ids and new.node_ids:
            matching.pairs.append((stored.nodes[old.stop - 1], graph.nodes[new.stop - 1]))
            continue
        left, right = _children(stored, old), _children(graph, new)
        certain, possible = _pair(left, right, numbered=old.kind in _NUMBERED and new.kind in _NUMBERED)
        pending += [(left[i].scope, right[j].scope) for i, j in certain]
        for j in {j for _, j in possible} - {j for _, j in certain}:
            matching.doubtful.update(right[j].scope.node_ids)
    return matching


def _children(graph: Graph, parent: Scope) -> list[_Child]:
    layers = []
    feeder: Hashable = None
    for scope in parent.children.values():
        owned = (tensor_shapes(graph, graph.nodes[id]) for id in scope.node_ids)
        shapes = tuple(shape for tensors in owned for shape in tensors.values())
        family, form = re.sub(r"(^|_)\d+$", "", scope.name), _form(graph, scope)
        follows = isinstance(form, Op) and form.kind in ("normalization", "activation")
        layers.append(_Child(scope, family, form, shapes, feeder if follows else None))
        if shapes and not follows:
            feeder = form, shapes
    return layers


def _form(graph: Graph, scope: Scope) -> Hashable:
    if scope.kind == "op":
        return graph.nodes[scope.stop - 1].op if scope.node_ids else None
    if scope.arguments is not None:
        # By its arguments, so that a call is still known when its block has been edited.
        plain = {name: value for name, value in scope.arguments.items() if isinstance(value, int | float | str | tuple)}
        return scope.label, repr(sorted(plain.items()))
    return scope.kind, tuple(_form(graph, child) for child in scope.children.values())


def _pair(left: list[_Child], right: list[_Child], numbered: bool) -> tuple[Pairs, Pairs]:
    """The pairs of two lists that are certain, and those that are possible."""
    if _are_in_step(left, right, numbered):
        return {(i, i) for i in range(min(len(left), len(right)))}, set()

    places = {old.scope.name: i for i, old in enumerate(left)}
    namesakes = {(places[new.scope.name], j) for j, new in enumerate(right) if new.scope.name in places}
    written = {(i, j) for i, j in namesakes if _is_written(right[j])}
    if len(left) * len(right) > MAX_TABLE:
        return written, namesakes

    align = functools.partial(_align, left, right, written)
    if _names_stayed(left, right):
        certain, _ = align(_untouched, _unchanged, _same_name)
        return written | (certain & namesakes), certain
    # One difference can be read as layers changed in place or as layers moved along. Both readings must agree.
    last = _same_name if numbered else _fits
    in_place = align(_hold_weights, _unchanged, last)
    moved = align(_unchanged_weights, _hold_weights, _unchanged, last)
    return written | (in_place[0] & moved[0]), in_place[1] | moved[1]


def _are_in_step(left: list[_Child], right: list[_Child], numbered: bool) -> bool:
    """A loop that only runs longer or shorter, or with other values, has the same passes."""
    same_length = len(left) == len(right)
    same_layers = all(_same_name(old, new) and _unchanged(old, new) for old, new in zip(left, right, strict=False))
    return (same_length or same_layers) if numbered else (same_length and same_layers)


def _align(
    left: list[_Child], right: list[_Child], written: Pairs, *criteria: Callable[[_Child, _Child], bool]
) -> tuple[Pairs, Pairs]:
    """Each criterion outweighs all those after it, and written names outweigh them all."""
    base = min(len(left), len(right)) + 1
    claimed = {i for i, _ in written}

    def score(i: int, j: int) -> int:
        old, new = left[i], right[j]
        if (i, j) in written:
            return int(base ** (len(criteria) + 1))
        if i in claimed or _is_written(new) or old.family != new.family:
            return 0
        return 1 + sum(base**rank for rank, holds in enumerate(reversed(criteria), start=1) if holds(old, new))

    return best_pairs([[score(i, j) for j in range(len(right))] for i in range(len(left))])


def _is_written(layer: _Child) -> bool:
    return layer.scope.naming == "written" and not layer.scope.name.isdigit()


def _names_stayed(left: list[_Child], right: list[_Child]) -> bool:
    """Whether the list differs by `edits`, which rename nothing, and not by a change to the file that it is in."""
    names = {old.scope.name for old in left}
    unnamed = [new for new in right if not _is_written(new)]
    known = {(new.family, new.scope.position.source) for new in unnamed if new.scope.name in names}
    added = {(new.family, new.scope.position.source) for new in unnamed if new.scope.name not in names}
    return any(new.scope.naming == "inherited" for new in unnamed) and not known & added


def _same_name(old: _Child, new: _Child) -> bool:
    return old.scope.name == new.scope.name


def _fits(old: _Child, new: _Child) -> bool:
    return (old.shapes, old.feeder) == (new.shapes, new.feeder)


def _unchanged(old: _Child, new: _Child) -> bool:
    return old.form == new.form


def _untouched(old: _Child, new: _Child) -> bool:
    """An inserted layer never is, even where it has taken the name of one that was removed."""
    return new.scope.naming == "inherited" and _same_name(old, new) and _unchanged(old, new)


def _hold_weights(old: _Child, new: _Child) -> bool:
    """A layer that `when` has skipped counts too, since it holds a place in the count."""
    return all(layer.shapes or layer.scope.kind == "empty" for layer in (old, new))


def _unchanged_weights(old: _Child, new: _Child) -> bool:
    return bool(old.shapes) and _unchanged(old, new)
