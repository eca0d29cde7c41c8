"""Finds what `from`, `reuse` and `like` name."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from archspec.diagnostics import Position, SpecError, error, needs_dollar, quoted, suggest
from archspec.graph.scope import Bundle, Scope, Tensors
from archspec.language.expand.bundles import numbered, pick, single
from archspec.language.expand.frames import UNKNOWN, Argument, DependentError, Frame
from archspec.language.expand.patterns import Step, evaluate_path, wanted_stride
from archspec.language.expand.strides import Strides, choose
from archspec.language.expand.tree import ScopeTree
from archspec.language.expand.values import Values
from archspec.language.spec import limits
from archspec.language.spec.functions import kind_of
from archspec.language.spec.paths import parse_reference
from archspec.language.spec.syntax import Reference, Value, Word

_TENSOR_WORDS = ("input", "part", "previous")
_MOST_CANDIDATES = 4  # Enough to say that a name is ambiguous, and to give examples.
Found = TypeVar("Found")


class References:
    def __init__(self, values: Values, tree: ScopeTree, strides: Strides) -> None:
        self.values, self.tree, self.strides = values, tree, strides
        self.targets: dict[Position, Position] = {}  # For each reference, where what it first named is written.

    def tensor(self, value: Value, frame: Frame, arriving: Tensors) -> Tensors:
        return self.resolve(_ReferenceSearch.tensor, value, frame, arriving)

    def layer(self, value: Value, frame: Frame, arriving: Tensors) -> Scope:
        return self.resolve(_ReferenceSearch.layer, value, frame, arriving)

    def resolve(
        self, find: Callable[["_ReferenceSearch"], Found], value: Value, frame: Frame, arriving: Tensors
    ) -> Found:
        """What a reference names, as it is written or as a parameter holds it."""
        if isinstance(value, Reference):
            return find(_ReferenceSearch(self, value, frame, arriving))
        text = self.values.evaluate(value, frame, arriving)
        reference = parse_reference(text, text.position) if isinstance(text, Word) else None
        if not isinstance(reference, Reference):
            hint = "give the layer a `name`"
            if isinstance(text, tuple):
                hint = "to join several tensors, make each a branch: `concat: [from: a, from: b]`"
            raise error(value.position, f"a reference is the name of one earlier layer, not {kind_of(text)}", hint)
        if isinstance(text, Argument):
            return self.in_block_or_at_call(
                lambda place: find(_ReferenceSearch(self, reference, place, arriving)), text, frame
            )
        return find(_ReferenceSearch(self, reference, frame, arriving))

    def in_block_or_at_call(self, find: Callable[[Frame], Found], text: Argument, frame: Frame) -> Found:
        """A path that was given to a block may name a layer at either place, but not one at each."""
        found, failures = [], []
        for place in (frame, text.frame):
            try:
                found.append(find(place))
            except (limits.LimitError, DependentError):
                raise
            except SpecError as failure:
                failures.append(failure)
        if not found:
            raise failures[-1]
        if found[0] != found[-1]:
            message = f"`{text}` names one thing here and another inside `{frame.invocation.scope.label}`"
            hint = "give the layer that is meant a name that the other place lacks"
            self.values.report.refuse(text.position, message, hint)
        return found[0]


class _ReferenceSearch:
    """Looks for one reference, from one place."""

    def __init__(self, references: References, reference: Reference, frame: Frame, arriving: Tensors) -> None:
        self.references, self.reference, self.frame, self.arriving = references, reference, frame, arriving
        self.values, self.position = references.values, reference.position
        self.name = str(reference.parts[0])
        self.enclosing = list(frame.lists())
        self.values.budget.spend(self.position, len(self.enclosing) + len(reference.parts))

    def tensor(self) -> Tensors:
        parts, invocation = self.reference.parts, self.frame.invocation
        if self.reference.stride is not None:
            return self.feature_map()
        if len(parts) == 1 and self.name in _TENSOR_WORDS:
            return self.tensor_word()
        if len(parts) == 2 and self.name == "input" and isinstance(invocation.input, dict):
            return self.members(invocation.input, self.steps()[-1])
        if len(parts) == 1 and self.name in invocation.top.inputs:
            if not self.namesakes():
                self.references.targets.setdefault(self.position, invocation.spec.inputs[self.name].position)
                return invocation.top.inputs[self.name]
            if invocation.outer is None:
                raise error(self.position, f"`{self.name}` names both an input and a layer", "rename one of them")
        outputs = self.outputs(self.steps())
        if len(outputs) == 1 and not self.reference.has_slice:
            return outputs[0]
        if UNKNOWN in outputs:
            raise DependentError
        need = "bundles do not nest, and a pass in this slice gives"
        return numbered(single(self.values.nodes, output, need, self.position) for output in outputs)

    def layer(self) -> Scope:
        name = self.reference.text
        if name in _TENSOR_WORDS or (name in self.frame.invocation.top.inputs and not self.namesakes()):
            raise error(self.position, f"`{name}` is a tensor, not a layer", "read it with `from`")
        if self.reference.has_slice or self.reference.stride is not None:
            raise error(self.position, f"{quoted(name)} names tensors, not one layer", "read it with `from`")
        return self.finished(self.steps())[0]

    def steps(self) -> tuple[Step, ...]:
        return evaluate_path(self.reference, self.values, self.frame, self.arriving)

    def tensor_word(self) -> Tensors:
        frame = self.frame
        tensor = {"input": frame.invocation.input, "part": frame.part, "previous": frame.previous}[self.name]
        if tensor is not None:
            return tensor
        if frame.part is None:
            raise error(self.position, f"`{self.name}` exists only inside a `split` of the same block")
        raise error(self.position, "the first slice has no `previous`", "add `when: not $first`")

    def feature_map(self) -> int:
        """What `backbone@16` names."""
        assert self.reference.stride is not None
        wanted = wanted_stride(self.reference.stride, self.values, self.frame, self.arriving)
        if self.reference.has_slice:
            raise error(self.position, "`@` looks inside one layer, so its path takes no slice")
        scope = self.finished(self.steps())[0]
        if scope.gives == UNKNOWN:
            raise DependentError
        features = self.references.strides.features(scope, self.frame.invocation.top.input)
        feature = choose(features, wanted, f"`{scope.path}`")
        self.references.targets[self.position] = feature.scope.position
        return feature.node

    def outputs(self, steps: tuple[Step, ...]) -> list[Tensors]:
        """The last part of the path may also name a member of the bundle that a layer gives."""
        try:
            return [scope.gives for scope in self.finished(steps)]
        except SpecError:
            bundles = self.holders(steps)
            if not bundles:
                raise
        if len(bundles) == 1 and isinstance(steps[-1], slice):
            return list(self.member_slice(bundles[0], steps[-1]).values())
        return [self.members(bundle, steps[-1]) for bundle in bundles]

    def holders(self, steps: tuple[Step, ...]) -> list[Bundle]:
        """The bundles that the path gives without its last part, if that part can be a member of each."""
        *path, last = steps
        try:
            scopes = self.finished(tuple(path)) if path else []
        except SpecError:
            return []
        is_number = not isinstance(last, str) or last.isdigit()
        if is_number and any(scope.kind in ("loop", "reuse") for scope in scopes):
            return []  # After a loop's name, a number always means a pass.
        bundles = [scope.gives for scope in scopes if isinstance(scope.gives, dict)]
        return bundles if len(bundles) == len(scopes) else []

    def members(self, bundle: Bundle, step: Step) -> Tensors:
        if isinstance(step, slice):
            return self.member_slice(bundle, step)
        return pick(self.values.nodes, bundle, step, self.position)

    def member_slice(self, bundle: Bundle, step: slice) -> Bundle:
        members = list(bundle.values())[step]
        if not members:
            raise error(self.position, f"this slice holds none of the bundle's {len(bundle)} members")
        return numbered(members)

    def finished(self, steps: tuple[Step, ...]) -> list[Scope]:
        """The layers at a path: one, unless it has a slice. Its first name is looked for from the inside out."""
        failure = None
        for scope in self.enclosing:
            start = self.child(scope, self.name)
            if start is None:
                continue
            try:
                return self.follow(start, steps)
            except SpecError as unfinished:
                # A layer round the reference hides no finished one of the same name further out.
                if not self.is_running(start):
                    raise
                failure = failure or unfinished
        candidates = [scope for scope in self.namesakes() if not self.is_running(scope)]
        if len(candidates) == 1 and (failure is None or len(steps) == 1):
            return self.follow(candidates[0], steps)
        raise failure or self.not_unique(candidates)

    def follow(self, start: Scope, steps: tuple[Step, ...]) -> list[Scope]:
        scopes = [start]
        for step in steps[1:]:
            if isinstance(step, slice):
                scopes = [each for scope in scopes for each in self.passes(scope, step)]
            else:
                scopes = [self.step(scope, step) for scope in scopes]
        scopes = [self.last_finished(scope) for scope in scopes]
        self.references.targets.setdefault(self.position, scopes[0].position)
        return scopes

    def last_finished(self, scope: Scope) -> Scope:
        """A running loop's name means its last finished pass."""
        if self.is_running(scope) and scope.kind == "loop":
            scope = self.step(scope, -1)
        if self.is_running(scope):
            hint = "a reference can only name something finished; the block's own input is `input`"
            raise error(self.position, f"`{scope.path}` is still running here", hint)
        return scope

    def step(self, scope: Scope, step: str | int) -> Scope:
        name = str(step)
        if isinstance(step, int) and step < 0:
            passes = (child.name for child in self.newest_first(scope) if child.name.isdigit())
            name = next(islice(passes, -step - 1, None), name)
        child = self.child(scope, name)
        if child is not None:
            return child
        self.skip_if_broken(scope)
        names = [child.name for child in self.newest_first(scope)][::-1]
        hint = suggest(name, names, "finished parts of it")
        if names and names[0].isdigit() and not name.lstrip("-").isdigit():
            hint = f"give the pass first, as in `{scope.name}.0.{name}` or `{scope.name}[-1].{name}`"
        raise error(self.position, f"`{scope.path}` has no finished {quoted(name)}", hint)

    def passes(self, scope: Scope, step: slice) -> list[Scope]:
        """A slice of the finished passes, which a negative bound counts from the last."""
        finished = [child for child in self.newest_first(scope) if child.name.isdigit()][::-1]
        if finished[step]:
            return finished[step]
        self.skip_if_broken(scope)
        if not finished and scope not in self.references.tree.counts:
            raise error(self.position, f"`{scope.path}` is no loop, so it has no passes to slice")
        hint = "add `when: not $first`" if self.is_running(scope) and not finished else None
        raise error(self.position, f"this slice holds none of the {len(finished)} finished passes", hint)

    def skip_if_broken(self, scope: Scope) -> None:
        """A part of a finished scope may be missing just because of an earlier mistake."""
        if scope.stop >= 0 and (scope.output == UNKNOWN or self.frame.invocation.incomplete):
            raise DependentError

    def is_running(self, scope: Scope) -> bool:
        return scope.stop < 0 or scope in self.enclosing

    def is_visible(self, scope: Scope) -> bool:
        visit = self.references.tree.visit_of.get(scope, 0)
        return not any(visit in visits for visits in self.frame.hidden)

    def child(self, scope: Scope, name: str) -> Scope | None:
        child = scope.children.get(name)
        return child if child is not None and self.is_visible(child) else None

    def newest_first(self, scope: Scope) -> Iterator[Scope]:
        for child in reversed(scope.children.values()):
            self.values.budget.spend(self.position)
            if self.is_visible(child) and not self.is_running(child):
                yield child

    def namesakes(self) -> list[Scope]:
        """The first few layers with the path's first name that have begun anywhere in this block."""
        found = []
        for scope in (scope for names in self.frame.names for scope in names.get(self.name, ())):
            self.values.budget.spend(scope.position)
            if self.is_visible(scope):
                found.append(scope)
            if len(found) == _MOST_CANDIDATES:
                break
        return found

    def not_unique(self, candidates: list[Scope]) -> SpecError:
        invocation = self.frame.invocation
        if candidates:
            prefix = f"{invocation.scope.path}." if invocation.outer else ""
            paths = ", ".join(scope.path.removeprefix(prefix) for scope in candidates)
            return error(self.position, f"`{self.name}` is ambiguous", f"give more of the path, such as {paths}")
        if invocation.incomplete:
            return DependentError()
        known = [*(name for names in self.frame.names for name in names), *invocation.top.inputs, "input"]
        hint = suggest(self.name, dict.fromkeys(known), "earlier names here")
        if self.name in invocation.declared or self.name in self.frame.variables:
            hint = needs_dollar(self.name)
        elif invocation.outer is not None and self.name in invocation.outer.names:
            hint = "a reference never leaves its block; `input` is what the block gets, and a param can hold a name"
        return error(self.position, f"no earlier layer here is named {quoted(self.name)}", hint)
