"""Finds the places that edits with `at`, `every` or `change` reach, while the spec runs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from archspec.diagnostics import Position, suggest
from archspec.graph.scope import Scope
from archspec.language.expand.frames import Frame, Invocation
from archspec.language.expand.patterns import Step, evaluate_pattern, place_of, starts_with
from archspec.language.spec.edits import INSERTS, no_fields, referenced_names, replacement
from archspec.language.spec.names import name_layers
from archspec.language.spec.parts import parts_of
from archspec.language.spec.signatures import CONSTRUCT_FIELDS
from archspec.language.spec.syntax import BRANCHING, Call, Constant, Construct, Edit, Expression, Layer, Spec, Word

if TYPE_CHECKING:
    from archspec.language.expand.expander import Expander


class MatchedEdit(NamedTuple):
    edit: Edit
    frame: Frame  # Where its layers and fields are evaluated.


class _EveryEdits:
    """A spec's `every` edits by key. One reaches nothing that it, or a later edit, has written."""

    def __init__(self, spec: Spec) -> None:
        self.by_key: dict[tuple[str, bool], list[Edit]] = {}
        self.written_by: dict[Position, int] = {}
        for edit in spec.edits:
            if edit.every:
                self.by_key.setdefault((edit.target, edit.is_op), []).append(edit)
            for part in parts_of([edit]) if self.by_key else ():
                words = part.words() if isinstance(part, Expression) else []
                positions = [each.position for each in (part, *words) if isinstance(each, Word | Layer | Constant)]
                self.written_by |= dict.fromkeys(positions, edit.number)


class DeferredEdits:
    def __init__(self, expander: Expander) -> None:
        self.expander = expander
        self.reached: dict[Edit, set[Scope]] = {}
        self.missed: dict[Edit, str] = {}  # For each edit, one place that only its `at` kept it from.
        self.keys: set[str] = set()  # The ops and blocks that have been called.
        self.steps: dict[tuple[Edit, Invocation], tuple[Step, ...]] = {}
        self.every: dict[Spec, _EveryEdits] = {}

    def reaches(self, edit: Edit, parent: Scope, name: str, top: Invocation) -> bool:
        """A layer in a `reuse` is edited as its first run was."""
        expander = self.expander
        if edit.at is None:
            return True
        if (edit, top) not in self.steps:
            self.steps[edit, top] = evaluate_pattern(edit.at, expander.values, top.frame())
        place = place_of(expander.first_run(parent), name, expander.first_run(top.scope))
        expander.values.budget.spend(edit.position, len(place))
        if not (found := starts_with(place, self.steps[edit, top], expander.counts)):
            self.missed[edit] = ".".join(name for _, name in place)
        return found

    def admits(self, layer: Layer, parent: Scope, frame: Frame) -> bool:
        """Whether a layer that was inserted with `at` is in one of its places."""
        if not all(self.reaches(edit, parent, name, frame.invocation.top) for edit, name in layer.only):
            return False
        for edit, _ in layer.only:
            self.count(edit, parent)
        return True

    def count(self, edit: Edit, place: Scope) -> None:
        self.reached.setdefault(edit, set()).add(self.expander.first_run(place))

    def edited(self, layer: Layer, scope: Scope, frame: Frame) -> Layer | None:
        """A layer or pass as its edits leave it here, or None if it is removed. It keeps those meant for its passes."""
        assert scope.parent is not None
        edits, layer = layer.edits, replace(layer, edits=())
        for edit in edits:
            self.expander.values.budget.spend(edit.position)
            here = self.reaches(edit, scope.parent, scope.name, frame.invocation.top)
            if layer.loop and (not here or edit.action == "change"):
                layer = replace(layer, edits=(*layer.edits, edit))
            elif here:
                self.count(edit, scope.parent if edit.action in INSERTS and scope.parent.kind != "loop" else scope)
                if edit.action == "remove":
                    return None
                layer = self.changed(layer, edit, scope.parent)
        return layer

    def changed(self, layer: Layer, edit: Edit, parent: Scope) -> Layer:
        body, report = layer.body, self.expander.report
        if edit.action == "replace":
            return replacement(layer, edit, parent.kind in BRANCHING, report)
        if edit.action in INSERTS and parent.kind != "loop":
            return layer  # The new layers stand beside it in its list.
        if isinstance(body, Call):
            return replace(layer, body=replace(body, edits=(*body.edits, edit)))
        if edit.action == "change":
            if not (isinstance(body, Construct) and body.key in CONSTRUCT_FIELDS):
                raise no_fields(layer, edit)
            return replace(layer, body=replace(body, fields={**body.fields, **edit.fields}))
        # A pass has no list round it, so the new layers go inside it.
        is_group = isinstance(body, Construct) and body.key == "layers"
        old = body.layers if isinstance(body, Construct) and is_group else (Layer(layer.position, layer.name, body),)
        new = name_layers(edit.layers, report, old, referenced_names(old))
        return replace(layer, body=Construct("layers", (*old, *new) if edit.action == "after" else (*new, *old)))

    def of_call(
        self, call: Call, key: str, is_op: bool, named_at: Position, scope: Scope, frame: Frame
    ) -> list[MatchedEdit]:
        """The edits for one call, in order: an inner network's before those of the spec round it."""
        self.keys.add(key)
        matched = [MatchedEdit(edit, frame) for edit in call.edits]
        context, first_run = self.expander.context, self.expander.first_run(scope)
        for top in context.networks:
            every = self.every.get(top.spec) or self.every.setdefault(top.spec, _EveryEdits(top.spec))
            for edit in every.by_key.get((key, is_op), ()):
                self.expander.values.budget.spend(edit.position, 1 + len(context.blocks))
                written_by = max(every.written_by.get(position, 0) for position in (scope.position, named_at))
                blocks = (
                    each for each in reversed(context.blocks) if each.top is top and each.scope.label == edit.block
                )
                home = next(blocks, None) if edit.block else top
                if home and edit.number > written_by and edit not in context.edits:
                    assert first_run.parent is not None and scope.parent is not None
                    if self.reaches(edit, first_run.parent, first_run.name, top):
                        place = home.frame().inside(scope.parent)
                        matched.append(MatchedEdit(edit, place._replace(names=({}, home.names), hidden=frame.hidden)))
        if len(matched) > 1:
            matched.sort(key=lambda each: (-len(each.frame.invocation.spec.enclosing), each.edit.number))
        return matched

    def why_nothing(self, edit: Edit) -> str:
        if edit in self.missed:
            return f"`at` is the start of a path as `analyze` shows it; without it, one place is `{self.missed[edit]}`"
        if edit.every and edit.target not in self.keys:
            return suggest(edit.target, sorted(self.keys), "ops and blocks that run")
        return "its target never runs there, or an earlier edit has taken it away"
