"""Runs a call with the edits that are aimed at it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.deferred_edits import MatchedEdit
from archspec.language.expand.values import Written
from archspec.language.spec.edits import referenced_names
from archspec.language.spec.names import Namer
from archspec.language.spec.syntax import Block, Layer

if TYPE_CHECKING:
    from archspec.language.expand.expander import Expander

Run = Callable[[Scope, Written, Tensors], Tensors]  # The call itself, in a scope and with some fields changed.


def run_edited(
    expander: Expander, scope: Scope, key: str, block: Block | None, edits: list[MatchedEdit], run: Run, tensor: Tensors
) -> Tensors:
    changes: Written = {}
    before: list[MatchedEdit] = []
    after: list[MatchedEdit] = []
    for matched in edits:
        edit = matched.edit
        expander.deferred.count(edit, scope)
        changes |= {name: (entry, matched.frame) for name, entry in edit.fields.items()}
        if edit.action == "before":
            before.append(matched)
        elif edit.action == "after":
            after.insert(0, matched)
        elif edit.action != "change":
            run, block = _instead(expander, matched), None
            break
    if not before and not after:
        return run(scope, changes, tensor)
    assert scope.parent is not None
    if scope.parent.kind != "loop":
        return _beside(expander, scope, before, after, lambda tensor: run(scope, changes, tensor), tensor)
    # A pass has no list round it, so the new layers go inside it. A block's own layers keep their paths.
    if block is not None:
        expander.lists[scope] = block.layers
        return _insert(expander, after, scope, run(scope, changes, _insert(expander, before, scope, tensor)))
    scope.kind, scope.label = "group", ""
    inner = expander.open(key, scope.position, scope, tensor)
    return _beside(expander, inner, before, after, lambda tensor: run(inner, changes, tensor), tensor)


def _instead(expander: Expander, matched: MatchedEdit) -> Run:
    def run(scope: Scope, _: Written, tensor: Tensors) -> Tensors:
        output = None
        for layer in matched.edit.layers:  # None, for `remove`.
            scope.position = layer.position
            with expander.within(edits=(*expander.context.edits, matched.edit)):
                output = expander.run(scope, layer, matched.frame, tensor)
        return tensor if output is None else output

    return run


def _beside(
    expander: Expander,
    scope: Scope,
    before: list[MatchedEdit],
    after: list[MatchedEdit],
    run: Callable[[Tensors], Tensors],
    tensor: Tensors,
) -> Tensors:
    parent = scope.parent
    assert parent is not None
    scope.reads = tensor = _insert(expander, before, parent, tensor)
    scope.start = len(expander.nodes.nodes)
    parent.children[scope.name] = parent.children.pop(scope.name)
    return _insert(expander, after, parent, expander.close(scope, run(tensor)))


def _insert(expander: Expander, edits: list[MatchedEdit], parent: Scope, tensor: Tensors) -> Tensors:
    if parent not in expander.namers:
        written: tuple[Layer, ...] = expander.lists.get(parent, ())
        taken = {*parent.children, *(layer.name for layer in written)}
        expander.namers[parent] = Namer(taken, referenced_names(written))
    for edit, frame in edits:
        layers = tuple(map(expander.namers[parent].name, edit.layers))
        with expander.within(edits=(*expander.context.edits, edit)):
            tensor = expander.sequence(layers, parent, frame, tensor)
    return tensor
