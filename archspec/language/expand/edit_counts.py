"""How many places each edit reached."""

from collections import Counter
from typing import NamedTuple

from archspec.diagnostics import Position
from archspec.graph.scope import Scope
from archspec.language.expand.expander import Expander
from archspec.language.spec.syntax import Edit, Layer
from archspec.language.spec.writer import edit_text


class EditCount(NamedTuple):
    edit: Edit
    places: int

    @property
    def position(self) -> Position:
        return self.edit.position

    @property
    def text(self) -> str:
        return edit_text(self.edit)


def count_places(expander: Expander) -> tuple[EditCount, ...]:
    """For the spec's edits and those of the specs inside it. Reports any of their own that reaches nothing."""
    places: Counter[Edit] = Counter()
    for top in expander.networks:
        owners = block_calls(top.scope) if top.spec.edits else {}
        for edit in top.spec.edits:
            places[edit] += 0 if edit.is_deferred else _runs_of_list(expander, edit, owners.get(edit.block, []))
    ended_early = {top.spec for top in expander.networks if top.scope in expander.cut_short}
    for spec in dict.fromkeys(top.spec for top in expander.networks):
        for edit in spec.edits:
            places[edit] += len(expander.deferred.reached.get(edit, ()))
            if edit.is_own and edit.block and edit.block not in expander.called[spec]:
                message = f"the block `{edit.block}` is never called, so this edit has no effect"
                expander.report.refuse(edit.block.position, message)
            elif edit.is_own and edit.is_deferred and not places[edit]:
                position = edit.at.position if edit.at and edit in expander.deferred.missed else edit.position
                expander.report.refuse(position, "this edit reaches nothing", expander.deferred.why_nothing(edit))
            elif edit.is_own and spec in ended_early and not places[edit]:
                expander.report.refuse(edit.position, "this edit reaches nothing", "`until` ends the network before it")
    return tuple(EditCount(edit, count) for edit, count in places.items())


def block_calls(root: Scope) -> dict[str | None, list[Scope]]:
    """The calls of each of a spec's blocks, and under None the spec itself."""
    owners: dict[str | None, list[Scope]] = {None: [root]}
    pending = list(root.children.values())
    while pending:
        scope = pending.pop()
        if scope.kind == "block":
            owners.setdefault(scope.label, []).append(scope)
        if scope.kind not in ("network", "reuse"):
            pending += scope.children.values()
    return owners


def _runs_of_list(expander: Expander, edit: Edit, scopes: list[Scope]) -> int:
    """An edit of the text changes one list, and so has a place in each run of that list."""
    for name in edit.path[:-1]:
        scopes = [run for scope in scopes if name in scope.children for run in _passes(scope.children[name])]
        expander.values.budget.spend(edit.position, len(scopes))
    return sum(
        scope not in expander.cut_short or not _is_cut_off(edit, expander.lists.get(scope, ()), scope)
        for scope in scopes
    )


def _is_cut_off(edit: Edit, layers: tuple[Layer, ...], scope: Scope) -> bool:
    written = {layer.position for layer in edit.layers}
    own = [layer.name in scope.children for layer in layers if layer.position in written]
    return bool(own) and not any(own)


def _passes(scope: Scope) -> list[Scope]:
    """A branch's number counts as written, and a pass's does not."""
    numbered = [child for name, child in scope.children.items() if name.isdigit() and child.naming != "written"]
    if numbered or scope.kind in ("loop", "empty"):
        return [run for child in numbered for run in _passes(child)]
    return [scope]
