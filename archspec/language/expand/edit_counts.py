"""The places that each edit reached."""

from functools import partial
from typing import NamedTuple

from archspec.diagnostics import Position
from archspec.graph.scope import Scope
from archspec.language.expand.expander import Expander
from archspec.language.spec.syntax import Edit, Spec
from archspec.language.spec.writer import edit_text


class EditCount(NamedTuple):
    edit: Edit
    scopes: tuple[Scope, ...]  # The layers that it changed, or the runs of the list that it changed.

    @property
    def places(self) -> int:
        return len(self.scopes)

    @property
    def position(self) -> Position:
        return self.edit.position

    @property
    def text(self) -> str:
        return edit_text(self.edit)


def count_places(expander: Expander) -> tuple[EditCount, ...]:
    """For the spec's edits and those of the specs inside it."""
    places: dict[Edit, list[Scope]] = {}
    for top in expander.networks:
        owners = block_calls(top.scope) if top.spec.edits else {}
        for edit in top.spec.edits:
            places.setdefault(edit, list(expander.edits.reached.get(edit, ())))
            if not edit.is_deferred:
                places[edit] += _runs_of_list(expander, edit, owners.get(edit.block, []))
    return tuple(EditCount(edit, tuple(scopes)) for edit, scopes in places.items())


def check_edits_have_effect(expander: Expander, counts: tuple[EditCount, ...]) -> None:
    idle = {count.edit for count in counts if not count.places}
    ended_early = {top.spec for top in expander.networks if top.scope in expander.tree.cut_short}
    for spec in dict.fromkeys(top.spec for top in expander.networks):
        written_out = set(spec.replay.edits)
        for edit in spec.edits:
            # An inherited edit may lose its places, which matters only if `text()` writes it out as an edit.
            if edit in idle and (edit.is_own or edit in written_out):
                _refuse_idle(expander, spec, edit, spec in ended_early)


def _refuse_idle(expander: Expander, spec: Spec, edit: Edit, ended_early: bool) -> None:
    refuse = partial(expander.report.refuse, is_inherited=not edit.is_own)
    if edit.block and edit.block not in expander.called[spec]:
        refuse(edit.block.position, f"the block `{edit.block}` is never called, so this edit has no effect")
    elif edit.is_deferred:
        position = edit.at.position if edit.at and edit in expander.edits.missed else edit.position
        refuse(position, "this edit reaches nothing", expander.edits.why_nothing(edit))
    elif ended_early:
        refuse(edit.position, "this edit reaches nothing", "`until` ends the network before it")


def block_calls(root: Scope) -> dict[str | None, list[Scope]]:
    """The calls of each of a spec's blocks in the order in which they ran, and under None the spec itself."""
    owners: dict[str | None, list[Scope]] = {None: [root]}
    pending = list(reversed(root.children.values()))
    while pending:
        scope = pending.pop()
        if scope.kind == "block":
            owners.setdefault(scope.label, []).append(scope)
        if scope.kind not in ("network", "reuse"):
            pending += reversed(scope.children.values())
    return owners


def _runs_of_list(expander: Expander, edit: Edit, scopes: list[Scope]) -> list[Scope]:
    """An edit of the text changes one list, and so has a place in each run of that list."""
    for name in edit.path[:-1]:
        scopes = [run for scope in scopes if name in scope.children for run in _passes(scope.children[name])]
        expander.values.budget.spend(edit.position, len(scopes))
    return [scope for scope in scopes if not _is_cut_off(expander, edit, scope)]


def _is_cut_off(expander: Expander, edit: Edit, scope: Scope) -> bool:
    """Whether an `until` ended this run of the list before the layers that the edit put into it."""
    if scope not in expander.tree.cut_short:
        return False
    written = {layer.position for layer in edit.layers}
    names = [layer.name for layer in expander.tree.lists.get(scope, ()) if layer.position in written]
    return bool(names) and scope.children.keys().isdisjoint(names)


def _passes(scope: Scope) -> list[Scope]:
    """The runs of the list in a layer: one for each pass, or the layer itself. A numbered branch is no pass."""
    numbered = [child for name, child in scope.children.items() if name.isdigit() and child.naming != "written"]
    if numbered or scope.kind in ("loop", "empty"):
        return [run for child in numbered for run in _passes(child)]
    return [scope]
