"""What a box is called."""

from itertools import takewhile

from archspec.diagram.content import wording
from archspec.diagram.content.boxes import Box
from archspec.diagram.content.wiring import is_named, original
from archspec.graph.scope import Scope


def block_title(scope: Scope) -> str:
    """A block's name; for a scope that calls none, the nearest name that says what it is."""
    scope = original(scope)
    if scope.kind == "block":
        return wording.shorten(scope.label)
    if scope.kind == "dense_block":
        return "dense block"
    if scope.kind == "loop":
        labels = {child.label for child in scope.children.values() if child.node_ids}
        if len(labels) == 1 and labels != {"group"}:
            return wording.shorten(labels.pop())
    named = scope.parent if scope.name.isdigit() and scope.parent else scope
    if is_named(named):
        return wording.shorten(named.name)
    return {"add": "residual", "multiply": "gate", "concat": "branches", "split": "split"}.get(scope.kind, "block")


def caption(box: Box, within: Scope, is_overview: bool) -> str:
    """In an overview, the path up to the last name that the user chose; in a panel, just that name."""
    if box.form == "run" and box.cover is None:
        first, last = (caption(part, within, is_overview) for part in (box.parts[0], box.parts[-1]))
        if first == last or not (first and last):
            return first
        return f"{first} – {last.removeprefix(first.rpartition('.')[0] + '.')}"
    inner = box.cover if box.cover and (box.form == "run" or box.scope.kind == "loop") else box.scope
    depth = len(list(within.lineage()))
    scopes = list(inner.lineage())[::-1][depth:]
    if not is_overview:
        own = (scope for scope in reversed(scopes) if scope.start >= box.nodes.start and scope.stop <= box.nodes.stop)
        # The name of a concat's branch is left out, since only the branches of one layer would show theirs.
        return next((scope.name for scope in own if is_named(scope) and not _is_branch(scope)), "")
    # The names inside a standard block, such as conv_bn, are not the user's.
    scopes = list(takewhile(lambda scope: not scope.position.source.standard, scopes))
    while scopes and not _identifies(scopes[-1]):
        scopes.pop()
    return ".".join(scope.name for scope in scopes)


def _is_branch(scope: Scope) -> bool:
    return scope.parent is not None and scope.parent.kind == "concat"


def _identifies(scope: Scope) -> bool:
    is_pass = scope.parent is not None and scope.parent.kind == "loop"
    return is_named(scope) or is_pass or scope.kind == "dense_block"
