"""Runs a call with the edits that are aimed at it."""

from collections.abc import Callable

from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.deferred_edits import MatchedEdit
from archspec.language.expand.expander import Expander
from archspec.language.expand.values import Written
from archspec.language.spec.syntax import Block

Run = Callable[[Scope, Written, Tensors], Tensors]  # The call itself, in a scope and with some fields changed.


def run_edited(
    expander: Expander, scope: Scope, key: str, block: Block | None, edits: list[MatchedEdit], run: Run, tensor: Tensors
) -> Tensors:
    changes: Written = {}
    before: list[MatchedEdit] = []
    after: list[MatchedEdit] = []
    for matched in edits:
        edit = matched.edit
        expander.edits.count(edit, scope)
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
        expander.tree.lists[scope] = block.layers
        tensor = _insert(expander, before, scope, tensor)
        tensor = run(scope, changes, tensor)
        return _insert(expander, after, scope, tensor)
    scope.kind, scope.label = "group", ""
    inner = expander.tree.open(key, scope.position, scope, tensor)
    return _beside(expander, inner, before, after, lambda tensor: run(inner, changes, tensor), tensor)


def _instead(expander: Expander, matched: MatchedEdit) -> Run:
    """What runs in the place of a call that is replaced or removed."""

    def run(scope: Scope, _: Written, tensor: Tensors) -> Tensors:
        output = None
        for layer in matched.edit.layers:  # None, for `remove`.
            scope.position = layer.position
            with expander.within(expander.context.in_edit(matched.edit)):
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
    parent.children[scope.name] = parent.children.pop(scope.name)  # It goes after those that ran before it.
    tensor = expander.tree.close(scope, run(tensor))
    return _insert(expander, after, parent, tensor)


def _insert(expander: Expander, edits: list[MatchedEdit], parent: Scope, tensor: Tensors) -> Tensors:
    namer = expander.edits.namer(parent)
    for edit, frame in edits:
        layers = tuple(map(namer.name, edit.layers))
        with expander.within(expander.context.in_edit(edit)):
            tensor = expander.sequence(layers, parent, frame, tensor)
    return tensor
