"""Finds what `from`, `reuse` and `like` name."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from archspec.diagnostics import SpecError, error, quoted, suggest
from archspec.graph.scope import Bundle, Scope, Tensors
from archspec.language.expand.bundles import pick
from archspec.language.expand.frames import UNKNOWN, Argument, DependentError, Frame
from archspec.language.expand.values import Values
from archspec.language.spec import limits
from archspec.language.spec.expressions import parse_reference
from archspec.language.spec.functions import kind_of
from archspec.language.spec.syntax import Expression, Reference, Value, Word

_TENSOR_WORDS = ("input", "part", "previous")
Found = TypeVar("Found")


class References:
    def __init__(self, values: Values) -> None:
        self.values = values
        self.visit_of: dict[Scope, int] = {}  # When each scope began.

    def tensor(self, value: Value, frame: Frame, arriving: Tensors) -> Tensors:
        return self.resolve(self.tensor_at, value, frame, arriving)

    def layer(self, value: Value, frame: Frame, arriving: Tensors) -> Scope:
        return self.resolve(self.layer_at, value, frame, arriving)

    def resolve(
        self, find: Callable[[Reference, Frame, Tensors], Found], value: Value, frame: Frame, arriving: Tensors
    ) -> Found:
        """What a reference names, as written or as a parameter holds it."""
        if isinstance(value, Reference):
            return find(value, frame, arriving)
        text = self.values.evaluate(value, frame, arriving)
        if not (isinstance(text, Word) and isinstance(reference := parse_reference(text, text.position), Reference)):
            hint = "to join several tensors, make each a branch: `concat: [from: a, from: b]`"
            message = f"a reference is the name of one earlier layer, not {kind_of(text)}"
            raise error(value.position, message, hint if isinstance(text, tuple) else "give the layer a `name`")
        if not isinstance(text, Argument):
            return find(reference, frame, arriving)
        found, failures = [], []
        for place in (frame, text.frame):
            try:
                found.append(find(reference, place, arriving))
            except (limits.LimitError, DependentError):
                raise
            except SpecError as failure:
                failures.append(failure)
        if not found:
            raise failures[-1]
        if found[0] != found[-1] and not text.position.source.stored:
            message = f"`{text}` names one thing here and another inside `{frame.invocation.scope.label}`"
            raise error(text.position, message, "give the layer that is meant a name that the other place lacks")
        return found[0]

    def tensor_at(self, reference: Reference, frame: Frame, arriving: Tensors) -> Tensors:
        name, inputs = str(reference.parts[0]), frame.invocation.top.inputs
        if len(reference.parts) == 1 and name in _TENSOR_WORDS:
            return self.tensor_word(reference, frame)
        if len(reference.parts) == 2 and name == "input" and isinstance(frame.invocation.input, dict):
            return _Search(self, reference, frame, arriving).member(frame.invocation.input)
        if len(reference.parts) == 1 and name in inputs:
            if not self.written(name, frame):
                return inputs[name]
            if frame.invocation.outer is None:
                raise error(reference.position, f"`{name}` names both an input and a layer", "rename one of them")
        return _Search(self, reference, frame, arriving).tensor()

    def layer_at(self, reference: Reference, frame: Frame, arriving: Tensors) -> Scope:
        name = reference.text
        if name in _TENSOR_WORDS or (name in frame.invocation.top.inputs and not self.written(name, frame)):
            raise error(reference.position, f"`{name}` is a tensor, not a layer", "read it with `from`")
        return _Search(self, reference, frame, arriving).finished()

    def tensor_word(self, reference: Reference, frame: Frame) -> Tensors:
        tensor = {"input": frame.invocation.input, "part": frame.part, "previous": frame.previous}[reference.text]
        if frame.part is None and tensor is None:
            raise error(reference.position, f"`{reference.text}` exists only inside a `split` of the same block")
        if tensor is None:
            raise error(reference.position, "the first slice has no `previous`", "add `when: not $first`")
        return tensor

    def visible(self, scope: Scope, frame: Frame) -> bool:
        return not frame.hidden or not any(self.visit_of.get(scope, 0) in visits for visits in frame.hidden)

    def written(self, name: str, frame: Frame) -> list[Scope]:
        """The first few layers of that name that have begun in this block."""
        found = []
        for scope in (scope for names in frame.names for scope in names.get(name, ())):
            self.values.budget.spend(scope.position)
            if self.visible(scope, frame):
                found.append(scope)
            if len(found) == 4:
                break
        return found


class _Search:
    def __init__(self, references: References, reference: Reference, frame: Frame, arriving: Tensors) -> None:
        self.references, self.reference, self.frame, self.arriving = references, reference, frame, arriving
        self.name = str(reference.parts[0])
        self.enclosing = list(frame.lists())
        references.values.budget.spend(reference.position, len(self.enclosing) + len(reference.parts))

    def tensor(self) -> Tensors:
        """The last part of the path may also name a member of the bundle that a layer gives."""
        try:
            return self.finished().gives
        except SpecError:
            if (bundle := self.holder()) is None:
                raise
        return self.member(bundle)

    def holder(self) -> Bundle | None:
        *path, last = self.reference.parts
        with suppress(SpecError):
            if path:
                outer = replace(self.reference, parts=tuple(path))
                scope = _Search(self.references, outer, self.frame, self.arriving).finished()
                # After a loop's name, a number always means a pass.
                is_pass = scope.kind in ("loop", "reuse") and (isinstance(last, Expression) or last.isdigit())
                return scope.gives if isinstance(scope.gives, dict) and not is_pass else None
        return None

    def member(self, bundle: Bundle) -> int:
        name = self.computed(self.reference.parts[-1])
        return pick(self.references.values.nodes, bundle, name, self.reference.position)

    def finished(self) -> Scope:
        failure = None
        for scope in self.enclosing:
            if (start := self.child(scope, self.name)) is None:
                continue
            try:
                return self.follow(start)
            except SpecError as unfinished:
                # A layer round the reference hides no finished one of the same name further out.
                if not self.is_running(start):
                    raise
                failure = failure or unfinished
        candidates = [scope for scope in self.references.written(self.name, self.frame) if not self.is_running(scope)]
        if len(candidates) == 1 and not (failure and len(self.reference.parts) > 1):
            return self.follow(candidates[0])
        raise failure or self.not_unique(candidates)

    def is_running(self, scope: Scope) -> bool:
        return scope.stop < 0 or scope in self.enclosing

    def child(self, scope: Scope, name: str) -> Scope | None:
        child = scope.children.get(name)
        return child if child is not None and self.references.visible(child, self.frame) else None

    def follow(self, scope: Scope) -> Scope:
        for part in self.reference.parts[1:]:
            scope = self.step(scope, self.computed(part))
        if self.is_running(scope) and scope.kind == "loop":
            scope = self.step(scope, -1)
        if self.is_running(scope):
            hint = "a reference can only name something finished; the block's own input is `input`"
            raise error(self.reference.position, f"`{scope.path}` is still running here", hint)
        return scope

    def computed(self, part: str | Expression) -> str | int:
        return part if isinstance(part, str) else self.references.values.index(part, self.frame, self.arriving)

    def step(self, scope: Scope, part: str | int) -> Scope:
        name = str(part)
        if isinstance(part, int) and part < 0:
            finished = (child for child in self.newest_first(scope) if child.name.isdigit())
            name = next((child.name for place, child in enumerate(finished, 1) if place == -part), name)
        if (child := self.child(scope, name)) is not None:
            return child
        if scope.stop >= 0 and (scope.output == UNKNOWN or self.frame.invocation.incomplete):
            raise DependentError
        names = [child.name for child in self.newest_first(scope)][::-1]
        hint = suggest(name, names, "finished parts of it")
        if names and names[0].isdigit() and not name.lstrip("-").isdigit():
            hint = f"give the pass first, as in `{scope.name}.0.{name}` or `{scope.name}[-1].{name}`"
        raise error(self.reference.position, f"`{scope.path}` has no finished {quoted(name)}", hint)

    def newest_first(self, scope: Scope) -> Iterator[Scope]:
        for child in reversed(scope.children.values()):
            self.references.values.budget.spend(self.reference.position)
            if self.references.visible(child, self.frame) and not self.is_running(child):
                yield child

    def not_unique(self, candidates: list[Scope]) -> SpecError:
        position, invocation = self.reference.position, self.frame.invocation
        if candidates:
            skip = len(invocation.scope.path) + 1 if invocation.outer else 0
            paths = ", ".join(scope.path[skip:] for scope in candidates)
            return error(position, f"`{self.name}` is ambiguous", f"give more of the path, such as {paths}")
        if invocation.incomplete:
            return DependentError()
        known = [*(name for names in self.frame.names for name in names), *invocation.top.inputs, "input"]
        hint = suggest(self.name, dict.fromkeys(known), "earlier names here")
        if self.name in invocation.declared or self.name in self.frame.variables:
            hint = f"a parameter needs its `$`: `${self.name}`"
        elif invocation.outer is not None and self.name in invocation.outer.names:
            hint = (
                "a reference never leaves its block; `input` is what the block was given, and a param can hold a name"
            )
        return error(position, f"no earlier layer here is named {quoted(self.name)}", hint)
