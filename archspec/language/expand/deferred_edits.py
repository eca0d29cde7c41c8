"""Finds the places that edits with `at`, `every` or `change` reach, while the spec runs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from archspec.diagnostics import Position, suggest
from archspec.graph.scope import Scope
from archspec.language.expand.frames import Context, Frame, Invocation
from archspec.language.expand.patterns import Step, evaluate_path, place_of, starts_with
from archspec.language.expand.tree import ScopeTree
from archspec.language.expand.values import Values
from archspec.language.spec.edits import INSERTS, beside, no_fields, referenced_names, replacement
from archspec.language.spec.keywords import CONSTRUCTS
from archspec.language.spec.names import Namer, name_layers
from archspec.language.spec.parts import parts_of
from archspec.language.spec.syntax import Call, Constant, Construct, Edit, Expression, Layer, Spec


class MatchedEdit(NamedTuple):
    edit: Edit
    frame: Frame  # Where its layers and fields are evaluated.


class _EveryEdits:
    """A spec's `every` edits by key. One reaches nothing that it, or a later edit, has written."""

    def __init__(self, spec: Spec) -> None:
        self.by_key: dict[tuple[str, bool], list[Edit]] = {}
        self.written_by: dict[Position, int] = {}  # The number of the edit that wrote each layer and word.
        for edit in spec.edits:
            if edit.every:
                self.by_key.setdefault((edit.target, edit.is_op), []).append(edit)
            if self.by_key:
                self.written_by |= dict.fromkeys(_written_calls(edit), edit.number)


def _written_calls(edit: Edit) -> Iterator[Position]:
    """The places in an edit that may name an op or a block."""
    for part in parts_of([edit]):
        if isinstance(part, Layer | Constant):
            yield part.position
        elif isinstance(part, Expression):
            yield from (word.position for word in part.words())


class DeferredEdits:
    def __init__(self, values: Values, tree: ScopeTree) -> None:
        self.values, self.tree = values, tree
        self.reached: dict[Edit, dict[Scope, None]] = {}  # Each edit's places, in order.
        self.missed: dict[Edit, str] = {}  # For each edit, one place that only its `at` kept it from.
        self.keys: set[str] = set()  # The ops and blocks that have been called.
        self.steps: dict[tuple[Edit, Invocation], tuple[Step, ...]] = {}
        self.every: dict[Spec, _EveryEdits] = {}
        self.namers: dict[Scope, Namer] = {}

    def reaches(self, edit: Edit, parent: Scope, name: str, top: Invocation) -> bool:
        """Whether an edit's `at` lets it reach the layer `name` in `parent`. A `reuse` counts as its first run."""
        if edit.at is None:
            return True
        if (edit, top) not in self.steps:
            self.steps[edit, top] = evaluate_path(edit.at, self.values, top.frame())
        place = place_of(self.tree.first_run(parent), name, self.tree.first_run(top.scope))
        self.values.budget.spend(edit.position, len(place))
        if starts_with(place, self.steps[edit, top], self.tree.counts):
            return True
        self.missed[edit] = ".".join(name for _, name in place)
        return False

    def namer(self, parent: Scope) -> Namer:
        """Names the layers that edits add to a list while it runs."""
        if parent not in self.namers:
            written = self.tree.lists.get(parent, ())
            taken = {*parent.children, *(layer.name for layer in written)}
            self.namers[parent] = Namer(taken, referenced_names(written))
        return self.namers[parent]

    def admits(self, layer: Layer, parent: Scope, frame: Frame) -> bool:
        """Whether a layer that was inserted with `at` is in one of its places."""
        if not all(self.reaches(edit, parent, name, frame.invocation.top) for edit, name in layer.only_at):
            return False
        for edit, _ in layer.only_at:
            self.count(edit, parent)
        return True

    def count(self, edit: Edit, place: Scope) -> None:
        self.reached.setdefault(edit, {})[self.tree.first_run(place)] = None

    def edited(self, layer: Layer, scope: Scope, frame: Frame) -> Layer | None:
        """A layer or pass as its edits leave it here, or None if it is removed. It keeps those meant for its passes."""
        assert scope.parent is not None
        edits, layer = layer.edits, replace(layer, edits=())
        for edit in edits:
            self.values.budget.spend(edit.position)
            here = self.reaches(edit, scope.parent, scope.name, frame.invocation.top)
            if layer.loop and (not here or edit.action == "change"):
                layer = replace(layer, edits=(*layer.edits, edit))
            elif here:
                is_in_list = edit.action in INSERTS and scope.parent.kind != "loop"
                self.count(edit, scope.parent if is_in_list else scope)  # As `admits` counts the layers that it adds.
                if edit.action == "remove":
                    return None
                layer = self.changed(layer, edit, scope.parent)
        return layer

    def changed(self, layer: Layer, edit: Edit, parent: Scope) -> Layer:
        body, report = layer.body, self.values.report
        if edit.action == "replace":
            is_branch = parent.kind in CONSTRUCTS and CONSTRUCTS[parent.kind].form == "branches"
            return replacement(layer, edit, is_branch, report)
        if edit.action in INSERTS and parent.kind != "loop":
            return layer  # The new layers stand beside it in its list.
        if isinstance(body, Call):
            return replace(layer, body=replace(body, edits=(*body.edits, edit)))
        if edit.action == "change":
            if not (isinstance(body, Construct) and body.type.fields):
                raise no_fields(layer, edit)
            return replace(layer, body=replace(body, fields={**body.fields, **edit.fields}))
        # A pass has no list round it, so the new layers go inside it.
        old: tuple[Layer, ...] = (Layer(layer.position, layer.name, body),)
        if isinstance(body, Construct) and body.key == "layers":
            old = body.layers
        new = name_layers(edit.layers, report, old, referenced_names(old))
        return replace(layer, body=Construct("layers", beside(old, new, edit)))

    def of_call(
        self, call: Call, key: str, is_op: bool, named_at: Position, scope: Scope, frame: Frame, context: Context
    ) -> list[MatchedEdit]:
        """The edits for one call, in order: an inner network's before those of the spec round it."""
        self.keys.add(key)
        matched = [MatchedEdit(edit, frame) for edit in call.edits]
        for top in context.networks:
            if top.spec not in self.every:
                self.every[top.spec] = _EveryEdits(top.spec)
            every = self.every[top.spec]
            for edit in every.by_key.get((key, is_op), ()):
                self.values.budget.spend(edit.position, 1 + len(context.blocks))
                written_by = max(every.written_by.get(scope.position, 0), every.written_by.get(named_at, 0))
                if edit.number > written_by and (edit_frame := self.frame_of_every(edit, top, scope, context)):
                    matched.append(MatchedEdit(edit, edit_frame._replace(hidden=frame.hidden)))
        if len(matched) > 1:
            matched.sort(key=lambda each: (-len(each.frame.invocation.spec.enclosing), each.edit.number))
        return matched

    def frame_of_every(self, edit: Edit, top: Invocation, scope: Scope, context: Context) -> Frame | None:
        """What the layers of an `every` edit see at a call, or None if its `in` or `at` keeps it from there."""
        home: Invocation | None = top
        if edit.block:
            blocks = (each for each in reversed(context.blocks) if each.top is top and each.scope.label == edit.block)
            home = next(blocks, None)
        if home is None or edit in context.edits:
            return None
        first_run = self.tree.first_run(scope)
        assert first_run.parent is not None and scope.parent is not None
        if not self.reaches(edit, first_run.parent, first_run.name, top):
            return None
        return home.frame().inside(scope.parent)._replace(names=({}, home.names))

    def why_nothing(self, edit: Edit) -> str:
        if edit in self.missed:
            return f"`at` is the start of a path as `analyze` shows it; without it, one place is `{self.missed[edit]}`"
        if edit.every and edit.target not in self.keys:
            return suggest(edit.target, sorted(self.keys), "ops and blocks that run")
        return "its target never runs there, or an earlier edit has taken it away"
