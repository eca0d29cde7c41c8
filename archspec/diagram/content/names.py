"""What a box is called: by the names that a person wrote, with the numbers of the passes of their loops."""

from collections.abc import Sequence
from itertools import takewhile

from archspec.diagram.content import titles as wording
from archspec.diagram.content.boxes import Box
from archspec.diagram.content.topology import is_branch, is_named, is_pass, kind_of, original
from archspec.graph.scope import Scope
from archspec.ops.fields import show

_MOST_LISTED = 3


def block_title(scope: Scope) -> str:
    """A block's name; for a scope that calls none, the nearest name that says what it is."""
    scope = original(scope)
    if scope.kind == "block" or (scope.kind == "network" and not is_named(scope)):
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


def place(scope: Scope) -> str:
    """Where a scope is, as in `stage 1 block 0`."""
    return " ".join(_names(list(scope.lineage())[::-1], every_pass=True))


def _names(scopes: Sequence[Scope], every_pass: bool = False) -> list[str]:
    """The names inside a standard block are not the user's, and a branch's name says little of one layer in it."""
    own = list(takewhile(lambda scope: not scope.position.source.standard, scopes))
    names: list[str] = []
    for at, scope in enumerate(own):
        is_filler = bool(names) and scope.kind == "loop" and len(scope.children) == 1
        if is_named(scope) and not is_filler and (not is_branch(scope) or scope.node_ids == own[-1].node_ids):
            names.append(scope.name)
        elif scope.parent and is_pass(scope) and at and is_named(scope.parent) and len(scope.parent.children) > 1:
            names[-1:] = [f"{name} {scope.name}" for name in names[-1:]]
        elif (
            every_pass and scope.parent and is_pass(scope) and scope.kind == "block" and len(scope.parent.children) > 1
        ):
            names.append(f"{scope.parent.name} {scope.name}")
    return names


def caption(box: Box, within: Scope, is_overview: bool) -> str:
    """In an overview, the outermost and innermost names that lead to it; in a panel, just its own."""
    if box.form == "run" and box.cover is None:
        first, last = (caption(part, within, is_overview) for part in (box.parts[0], box.parts[-1]))
        if first == last or not (first and last):
            return first
        return f"{first} – {last.removeprefix(first.rpartition(' ')[0] + ' ')}"
    inner = box.cover if box.cover and (box.form == "run" or box.scope.kind == "loop") else box.scope
    scopes = list(inner.lineage())[::-1][len(list(within.lineage())) :]
    if is_overview:
        names = _names(scopes)
        return " ".join(names if len(names) <= 2 else [names[0], names[-1]])
    own = (scope for scope in reversed(scopes) if scope.start >= box.nodes.start and scope.stop <= box.nodes.stop)
    own = (scope for scope in own if scope.position.source.standard == scopes[0].position.source.standard)
    # The name of a concat's branch is left out, since only the branches of one layer would show theirs.
    named = (
        scope for scope in own if is_named(scope) and scope.parent and scope.parent.kind not in ("concat", "bundle")
    )
    return next((scope.name for scope in named), "")


def port_names(scope: Scope, tensors: Sequence[int], is_input: bool) -> list[str]:
    """What a block calls each tensor that enters or leaves it: a member of a bundle, or a param that holds a `from`."""
    own = scope.reads if is_input else scope.gives
    word = "input" if is_input else "output"
    names = {own: word} if isinstance(own, int) else {id: name for name, id in own.items() if not name.isdigit()}
    if kind_of(scope) != "block" and isinstance(own, int) and len(tensors) > 1:
        names = {}
    unnamed = [tensor for tensor in tensors if tensor not in names]
    layers = [name for name, value in (scope.arguments or {}).items() if not isinstance(value, int | float | tuple)]
    if is_input and isinstance(own, int) and len(layers) == len(unnamed) == 1:
        names[unnamed[0]] = layers[0]
    return [names.get(tensor, f"{word} {at}" if len(tensors) > 1 else word) for at, tensor in enumerate(tensors)]


def telling_arguments(uses: Sequence[Scope], forms: Sequence[Sequence[Scope]]) -> str:
    """The arguments that tell one form of a block from its other `forms`: each has one value in each form."""

    def values(form: Sequence[Scope], name: str) -> set[object]:
        given = ((use.params or {}).get(name) for use in form)
        return {value if isinstance(value, int | float | str) else None for value in given}

    telling = []
    for name, value in (uses[0].params or {}).items():
        by_form = [values(form, name) for form in forms]
        if None not in values(uses, name) and len(set.union(*by_form)) > 1 and max(map(len, by_form)) == 1:
            telling.append(f"{name}: {show(value)}")
    return wording.shorten(", ".join(telling[:_MOST_LISTED]), 44)


def where(having: Sequence[Scope], lacking: Sequence[Scope]) -> str:
    """A short way, if any, to tell some uses of a block from the rest: `in stage 2, 3`, or `with se: true`."""
    ours, others = ([_names(list(use.lineage())[::-1], every_pass=True) for use in uses] for uses in (having, lacking))
    for length in range(1, max(map(len, ours)) + 1):
        places = list(dict.fromkeys(" ".join(names[:length]) for names in sorted(ours)))
        if len(places) <= _MOST_LISTED and not {" ".join(names[:length]) for names in others} & {"", *places}:
            stem = places[0].rpartition(" ")[0] + " "
            listed = f"in {', '.join([places[0], *(each.removeprefix(stem) for each in places[1:])])}"
            if wording.shorten(listed) == listed:
                return listed
    return (arguments := telling_arguments(having, [having, lacking])) and f"with {arguments}"
