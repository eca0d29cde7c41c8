"""What scopes are called in a diagram: by the names that the user wrote, with the numbers of their passes.

The scope at `stage.1.block.0.add.main.first` is in `stage 1 block 0`, and its caption in a panel is `first`.
"""

from collections.abc import Sequence
from itertools import takewhile

from archspec.diagram.content.boxes import Box
from archspec.diagram.content.topology import is_one_of_several_passes, kind_of
from archspec.diagram.text import shorten, without_stem
from archspec.graph.scope import Scope
from archspec.ops.fields import show

_MOST_LISTED = 3
_CONSTRUCT_TITLES = {"add": "residual", "multiply": "gate", "concat": "branches", "split": "split"}


def block_title(scope: Scope) -> str:
    """A block's name. For a scope that calls no block, it is the nearest name that says what the scope is."""
    scope = scope.original
    if scope.kind == "block" or (scope.kind == "network" and not scope.is_named):
        return shorten(scope.label)
    if scope.kind == "dense_block":
        return "dense block"
    if scope.kind == "loop":
        labels = {child.label for child in scope.layers}
        if len(labels) == 1 and labels != {"group"}:
            return shorten(labels.pop())
    named = scope.parent if scope.index is not None and scope.parent else scope
    if named.is_named:
        return shorten(named.name)
    return _CONSTRUCT_TITLES.get(scope.kind, "block")


def location(scope: Scope) -> str:
    """Where a scope is, as in `stage 1 block 0`."""
    return " ".join(_location_names(scope))


def _location_names(scope: Scope) -> list[str]:
    return _names(_from_outside(scope), number_blocks=True)


def _from_outside(scope: Scope) -> list[Scope]:
    """The scopes on the way from the root to this one."""
    return list(scope.lineage())[::-1]


def _names(scopes: Sequence[Scope], number_blocks: bool = False) -> list[str]:
    """The names that the user wrote along a path, such as `stage 1` and `block 0`.

    With `number_blocks`, a pass of an unnamed loop over a block counts too, as `bottleneck 2`.
    """
    written = list(takewhile(lambda scope: not scope.position.source.standard, scopes))
    names: list[str] = []
    for index, scope in enumerate(written):
        is_single_pass = bool(names) and scope.kind == "loop" and len(scope.children) == 1
        # A branch's name says little of one layer in it.
        is_wider_branch = scope.role == "branch" and scope.node_ids != written[-1].node_ids
        if scope.is_named and not is_single_pass and not is_wider_branch:
            names.append(scope.name)
        elif scope.parent and is_one_of_several_passes(scope):
            if index > 0 and scope.parent.is_named:
                names[-1:] = [f"{name} {scope.name}" for name in names[-1:]]
            elif number_blocks and scope.kind == "block":
                names.append(f"{scope.parent.name} {scope.name}")
    return names


def caption(box: Box, within: Scope, is_overview: bool) -> str:
    """In an overview, the outermost and innermost names that lead to a box. In a panel, just its own name."""
    if box.kind == "run" and box.cover is None:
        first = caption(box.parts[0], within, is_overview)
        last = caption(box.parts[-1], within, is_overview)
        if first and last and first != last:
            return f"{first} – {without_stem(last, first)}"
        return first
    scope = box.outer_scope if box.kind == "run" or box.scope.kind == "loop" else box.scope
    scopes = _from_outside(scope)[len(_from_outside(within)) :]
    if not is_overview:
        return _own_name(box, scopes)
    names = _names(scopes)
    if len(names) > 2:
        names = [names[0], names[-1]]
    return " ".join(names)


def _own_name(box: Box, scopes: list[Scope]) -> str:
    """The innermost written name of a scope that holds no more than the box."""
    for scope in reversed(scopes):
        is_within_box = box.nodes.start <= scope.start and scope.stop <= box.nodes.stop
        is_same_library = scope.position.source.standard == scopes[0].position.source.standard
        # The branches of a concat go unnamed, since only those of a single layer would show their names.
        is_concat_branch = scope.parent is None or scope.parent.kind in ("concat", "bundle")
        if is_within_box and is_same_library and scope.is_named and not is_concat_branch:
            return scope.name
    return ""


def terminal_names(scope: Scope, tensors: Sequence[int], is_input: bool) -> list[str]:
    """What a block calls each tensor that enters or leaves it, or else `input 0`, `input 1` and so on."""
    word = "input" if is_input else "output"
    declared = scope.reads if is_input else scope.gives
    if not isinstance(declared, int):
        names = {id: member for member, id in declared.items() if not member.isdigit()}
    elif kind_of(scope) == "block" or len(tensors) == 1:
        names = {declared: word}
    else:
        names = {}
    if is_input and isinstance(declared, int):
        names |= _name_from_param(scope, [tensor for tensor in tensors if tensor not in names])
    if len(tensors) == 1:
        return [names.get(tensors[0], word)]
    return [names.get(tensor, f"{word} {index}") for index, tensor in enumerate(tensors)]


def _name_from_param(scope: Scope, unnamed: list[int]) -> dict[int, str]:
    """A block's one further input takes the name of its one param that can hold a `from`, such as `skip`."""
    arguments = scope.arguments or {}
    params = [name for name, value in arguments.items() if not isinstance(value, int | float | tuple)]
    if len(params) == len(unnamed) == 1:
        return {unnamed[0]: params[0]}
    return {}


def telling_arguments(uses: Sequence[Scope], forms: Sequence[Sequence[Scope]]) -> str:
    """The arguments that tell one form of a block from its other `forms`, such as `entry: true`.

    Such an argument has one value throughout each form, and not the same in all.
    """

    def values(form: Sequence[Scope], name: str) -> set[object]:
        given = ((use.params or {}).get(name) for use in form)
        return {value if isinstance(value, int | float | str) else None for value in given}

    telling = []
    for name, value in (uses[0].params or {}).items():
        values_by_form = [values(form, name) for form in forms]
        is_constant_in_each = all(len(each) == 1 for each in values_by_form)
        differs = len(set.union(*values_by_form)) > 1
        if is_constant_in_each and differs and None not in values(uses, name):
            telling.append(f"{name}: {show(value)}")
    return shorten(", ".join(telling[:_MOST_LISTED]), 44)


def distinction(having: Sequence[Scope], lacking: Sequence[Scope]) -> str:
    """A short way, if there is one, to tell some uses of a block from the rest: `in stage 2, 3`, or `with se: true`."""
    ours = sorted(map(_location_names, having))
    theirs = list(map(_location_names, lacking))
    for length in range(1, max(map(len, ours)) + 1):
        first, *further = dict.fromkeys(" ".join(names[:length]) for names in ours)
        their_locations = {" ".join(names[:length]) for names in theirs}
        if len(further) < _MOST_LISTED and their_locations.isdisjoint(["", first, *further]):
            listed = ", ".join([f"in {first}", *(without_stem(each, first) for each in further)])
            if shorten(listed) == listed:
                return listed
    arguments = telling_arguments(having, [having, lacking])
    return f"with {arguments}" if arguments else ""
