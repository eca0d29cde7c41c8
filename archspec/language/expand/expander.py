"""Runs a spec's layers on shapes: modifiers, loops, lists and `reuse`. Calls and constructs have their own files."""

from collections.abc import Iterator
from typing import NamedTuple

from archspec.diagnostics import Position, SpecError, error
from archspec.graph.graph import Output
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand import bundles, calls, constructs
from archspec.language.expand.blame import in_context
from archspec.language.expand.frames import UNKNOWN, Activation, Binding, DependentError, Frame
from archspec.language.expand.nodes import Nodes
from archspec.language.expand.references import References
from archspec.language.expand.values import Values
from archspec.language.spec import limits
from archspec.language.spec.functions import kind_of
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Body, Call, Construct, Invalid, Layer, Loop, Pick, Reuse, Spec
from archspec.ops.base import OpError
from archspec.ops.fields import natural


class Run(NamedTuple):
    """What a scope holds, kept so that `reuse` can run it again."""

    body: Body
    loop: Loop | None
    frame: Frame


class Expander:
    def __init__(self, spec: Spec, report: Report) -> None:
        self.spec, self.report = spec, report
        self.nodes = Nodes()
        self.values = Values(self.nodes, report)
        self.inputs: dict[str, int] = {}
        self.references = References(self.values, self.inputs)
        self.root = Scope("", None, spec.position, reads=0, start=0, kind="network", label="network")
        self.top = Activation(spec.params, {}, 0, self.root, None)
        self.heads: dict[str, Output] = {}
        self.called: set[str] = set()
        self.failed = False
        self.in_training_head = False
        self.training_heads: list[Scope] = []
        self.size_errors: dict[Scope, OpError] = {}  # The mistakes that another input size might mend.
        self.visits = limits.Budget(limits.VISITS, "layer visits")
        self.depth = 0
        self.runs: dict[Scope, Run] = {}
        self.originals: dict[Scope, Scope | None] = {}  # For each scope inside a `reuse`, its first run.

    def open(self, name: str, position: Position, parent: Scope, tensor: Tensors) -> Scope:
        self.visits.spend(position)
        scope = parent.children[name] = Scope(name, parent, position, tensor, len(self.nodes.nodes))
        self.references.visit_of[scope] = self.visits.spent
        if parent in self.originals:
            original = self.originals[parent]
            self.originals[scope] = original.children.get(name) if original else None
        return scope

    def close(self, scope: Scope, output: Tensors) -> Tensors:
        scope.gives, scope.stop = output, len(self.nodes.nodes)
        scope.label = scope.label or scope.kind
        return output

    def fail(self, failure: SpecError, scope: Scope) -> int:
        """Report a mistake in a scope, whose output is then unknown."""
        diagnostics = [in_context(diagnostic, scope) for diagnostic in failure.diagnostics]
        if isinstance(failure, limits.LimitError):
            raise limits.LimitError(*diagnostics)
        self.report.add(*diagnostics)
        self.failed = True
        return UNKNOWN

    def sequence(self, layers: tuple[Layer, ...], parent: Scope, frame: Frame, tensor: Tensors) -> Tensors:
        if self.depth >= limits.DEPTH:
            raise limits.too_deep(parent.position)
        self.depth += 1
        for layer in layers:
            output = self.layer(layer, parent, frame, tensor)
            tensor = tensor if output is None else output
        self.depth -= 1
        return tensor

    def layer(self, layer: Layer, parent: Scope, frame: Frame, tensor: Tensors) -> Tensors | None:
        """A layer's output, or None if its `when` is false."""
        scope = self.open(layer.name, layer.position, parent, tensor)
        scope.naming = "written" if layer.named else "inherited" if layer.inherited else "counted"
        scope.inserted = layer.inserted
        output = None
        try:
            if layer.when is None or self.values.holds(layer.when, frame, tensor):
                if layer.source is not None:
                    scope.reads = self.references.tensor(layer.source, frame, tensor)
                output = self.fill(scope, layer.body, layer.loop, frame, scope.reads)
        except SpecError as failure:
            frame.activation.incomplete |= isinstance(layer.body, Construct)
            output = self.fail(failure, scope)
        self.close(scope, tensor if output is None else output)
        if not layer.name.isdigit():
            frame.names[0].setdefault(layer.name, []).append(scope)
        return output

    def fill(self, scope: Scope, body: Body, loop: Loop | None, frame: Frame, tensor: Tensors) -> Tensors:
        """Run a body inside an open scope. Mistakes are reported here, so that later layers are still checked."""
        self.runs[scope] = Run(body, loop, frame)
        try:
            return self.loop(scope, body, loop, frame, tensor) if loop else self.body(scope, body, frame, tensor)
        except SpecError as failure:
            frame.activation.incomplete |= isinstance(body, Construct | Invalid) and not scope.children
            return self.fail(failure, scope)

    def body(self, scope: Scope, body: Body, frame: Frame, tensor: Tensors) -> Tensors:
        match body:
            case Call():
                return calls.call(self, scope, body, frame, tensor)
            case Construct():
                return constructs.construct(self, scope, body, frame.inside(scope), tensor)
            case Reuse():
                return self.reuse(scope, self.references.layer(body.target, frame, tensor), tensor)
            case Pick():
                scope.kind = "pick"
                return bundles.pick(
                    self.nodes, tensor, self.values.evaluate(body.member, frame, tensor), scope.position
                )
            case Invalid():
                raise DependentError
        return tensor

    def loop(self, scope: Scope, body: Body, loop: Loop, frame: Frame, tensor: Tensors) -> Tensors:
        scope.kind = "loop"
        for index, inner in enumerate(self.passes(loop, frame.inside(scope), tensor)):
            one = self.open(str(index), scope.position, scope, tensor)
            tensor = self.close(one, self.fill(one, body, None, inner, tensor))
        return tensor

    def passes(self, loop: Loop, frame: Frame, tensor: Tensors) -> Iterator[Frame]:
        """The frame of each pass of a `repeat` or `for`."""
        lists: dict[str, tuple[object, ...]] = {}
        for name, entry in loop.lists.items():
            items = self.values.evaluate(entry.value, frame, tensor)
            if not isinstance(items, tuple):
                hint = f"a parameter needs its `$`: `${items}`" if isinstance(items, str) else "to count, use `repeat`"
                raise error(entry.value.position, f"`for` needs a list for `{name}`, not {kind_of(items)}", hint)
            lists[name] = items
        lengths = {len(items) for items in lists.values()}
        if len(lengths) > 1:
            each = ", ".join(f"{name} has {len(items)}" for name, items in list(lists.items())[:8])
            raise error(loop.position, f"the lists of a `for` must have equal length, but {each}")
        count = lengths.pop() if lists else self.count(loop, frame, tensor)
        for index in range(count):
            self.values.budget.spend(loop.position, len(lists) + len(frame.variables) // 8)
            bindings = {name: Binding(items[index], loop.lists[name].value.position) for name, items in lists.items()}
            yield frame.in_pass(index, count, loop.position, bindings)

    def count(self, loop: Loop, frame: Frame, tensor: Tensors) -> int:
        assert loop.count is not None
        value = self.values.evaluate(loop.count, frame, tensor)
        try:
            count = natural(value)
        except ValueError as failure:
            hint = f"a parameter needs its `$`: `${value}`" if isinstance(value, str) else None
            raise error(loop.count.position, f"`repeat` {failure}", hint) from None
        if count > limits.VISITS:
            self.visits.spend(loop.count.position, count)
        return count

    def reuse(self, scope: Scope, target: Scope, tensor: Tensors) -> Tensors:
        """Run the target's text again, rather than copy its nodes: a `from` in it must still read what it names."""
        if target.output == UNKNOWN:
            raise DependentError
        if (run := self.runs.get(target)) is None:
            return tensor  # It was skipped.
        if self.depth >= limits.DEPTH:
            raise limits.too_deep(scope.position)
        self.depth += 1
        self.originals[scope] = target
        visit_of = self.references.visit_of
        hidden = (*run.frame.hidden, range(visit_of[target], visit_of[scope] + 1))
        frame = run.frame._replace(hidden=hidden, names=({}, *run.frame.names))
        output = self.fill(scope, run.body, run.loop, frame, tensor)
        self.depth -= 1
        self.runs[scope] = run
        scope.label, scope.kind, scope.reuses = scope.label or scope.kind, "reuse", target
        return output
