"""Runs a spec's layers on shapes: modifiers, loops, lists and `reuse`. Calls and constructs have their own files."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from archspec.diagnostics import Position, SpecError, error
from archspec.graph.graph import Output
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand import bundles, calls, constructs, subnetworks
from archspec.language.expand.call_trace import with_call_trace
from archspec.language.expand.deferred_edits import DeferredEdits
from archspec.language.expand.frames import UNKNOWN, Binding, Context, DependentError, Frame, Invocation
from archspec.language.expand.nodes import Nodes
from archspec.language.expand.references import References
from archspec.language.expand.runs import Runs, Totals
from archspec.language.expand.values import Values
from archspec.language.spec import limits
from archspec.language.spec.functions import kind_of
from archspec.language.spec.names import Namer
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Body, Call, Construct, Invalid, Layer, Loop, Pick, Reuse, Spec, Subnetwork
from archspec.ops.base import OpError
from archspec.ops.fields import natural


class Content(NamedTuple):
    """What a scope holds, kept so that `reuse` can run it again."""

    layer: Layer
    frame: Frame
    context: Context


class Expander:
    def __init__(self, spec: Spec, report: Report, totals: Totals) -> None:
        self.spec, self.report = spec, report
        self.nodes, self.runs = Nodes(), Runs(totals)
        self.values = Values(self.nodes, report, self.runs)
        self.references = References(self.values)
        self.deferred = DeferredEdits(self)
        self.root = Scope("", None, spec.position, reads=0, start=0, kind="network", label="network")
        self.top = Invocation(spec, spec.params, {}, 0, self.root, None)
        self.context = Context((self.top,))
        self.untils: tuple[subnetworks.Until, ...] = ()
        self.cut_short: set[Scope] = set()  # The lists that an `until` has ended.
        self.heads: dict[str, Output] = {}
        self.networks: list[Invocation] = []  # The top level of each spec that has run.
        self.called: dict[Spec, set[str]] = defaultdict(set)
        self.failed = False
        self.in_training_head = False
        self.training_heads: list[Scope] = []
        self.size_errors: dict[Scope, OpError] = {}  # The mistakes that another input size might fix.
        self.visits = limits.Budget(limits.VISITS, "layer visits")
        self.depth = 0
        self.contents: dict[Scope, Content] = {}
        self.originals: dict[Scope, Scope | None] = {}  # For each scope inside a `reuse`, its first run.
        self.counts: dict[Scope, int] = {}  # Of the passes, slices, copies or branches in a scope.
        self.lists: dict[Scope, tuple[Layer, ...]] = {}  # The layers that are written for a scope.
        self.namers: dict[Scope, Namer] = {}  # For the layers that edits add to it while it runs.

    def open(self, name: str, position: Position, parent: Scope, tensor: Tensors) -> Scope:
        self.visits.spend(position)
        scope = self.runs.layer = parent.children[name] = Scope(name, parent, position, tensor, len(self.nodes.nodes))
        self.references.visit_of[scope] = self.visits.spent
        if parent in self.originals:
            original = self.originals[parent]
            self.originals[scope] = original.children.get(name) if original else None
            self.runs.layer = self.first_run(scope)
        return scope

    def finish(self, scope: Scope, output: Tensors) -> None:
        if scope.stop < 0:  # An edit that adds layers after it has finished it already.
            scope.gives, scope.stop = output, len(self.nodes.nodes)
            scope.label = scope.label or scope.kind

    def close(self, scope: Scope, output: Tensors) -> Tensors:
        self.finish(scope, output)
        if self.untils:
            subnetworks.stop_if_last(self, scope)
        return output

    def first_run(self, scope: Scope) -> Scope:
        while original := self.originals.get(scope):
            scope = original
        return scope

    @contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        outside, self.context = self.context, self.context._replace(**changes)
        try:
            yield
        finally:
            self.context = outside

    def fail(self, failure: SpecError, scope: Scope) -> int:
        """Report a mistake in a scope, whose output is then unknown."""
        diagnostics = [with_call_trace(diagnostic, scope) for diagnostic in failure.diagnostics]
        if isinstance(failure, limits.LimitError):
            raise limits.LimitError(*diagnostics)
        self.report.add(*diagnostics)
        self.failed = True
        return UNKNOWN

    def run_spec(self, top: Invocation) -> Tensors:
        self.networks.append(top)
        self.values.budget.spend(top.scope.position, len(top.declared) + len(top.spec.edits))
        for name in top.declared:
            with self.report.recovering():
                self.values.param(top, name)
        top.scope.params = top.values()
        return self.sequence(top.spec.layers, top.scope, top.frame(), top.input)

    def sequence(self, layers: tuple[Layer, ...], parent: Scope, frame: Frame, tensor: Tensors) -> Tensors:
        if self.depth >= limits.DEPTH:
            raise limits.too_deep(parent.position)
        self.depth += 1
        self.lists.setdefault(parent, layers)
        for layer in layers:
            output = self.layer(layer, parent, frame, tensor)
            tensor = tensor if output is None else output
        self.depth -= 1
        return tensor

    def layer(self, layer: Layer, parent: Scope, frame: Frame, tensor: Tensors) -> Tensors | None:
        """A layer's output, or None if it does not run."""
        if layer.only and not self.deferred.admits(layer, parent, frame):
            return None
        scope = self.open(layer.name, layer.position, parent, tensor)
        scope.naming = "written" if layer.named else "inherited" if layer.inherited else "counted"
        scope.inserted = layer.inserted
        output = self.run(scope, layer, frame, tensor)
        self.close(scope, tensor if output is None else output)
        if not layer.name.isdigit():
            frame.names[0].setdefault(layer.name, []).append(scope)
        return output

    def run(self, scope: Scope, written: Layer, frame: Frame, tensor: Tensors) -> Tensors | None:
        """Apply a layer's edits and modifiers inside its open scope."""
        try:
            layer = self.deferred.edited(written, scope, frame) if written.edits else written
            if layer is None or not (layer.when is None or self.values.holds(layer.when, frame, tensor)):
                return None
            scope.position = layer.position
            if layer.source is not None:
                scope.reads = tensor = self.references.tensor(layer.source, frame, tensor)
        except SpecError as failure:
            frame.invocation.incomplete |= isinstance(written.body, Construct)
            return self.fail(failure, scope)
        return self.fill(scope, layer, frame, tensor)

    def fill(self, scope: Scope, layer: Layer, frame: Frame, tensor: Tensors) -> Tensors:
        """Run a layer's loop and body. Mistakes are reported here, so that later layers are still checked."""
        self.contents.setdefault(scope, Content(layer, frame, self.context))
        try:
            return self.loop(scope, layer, frame, tensor) if layer.loop else self.body(scope, layer.body, frame, tensor)
        except SpecError as failure:
            frame.invocation.incomplete |= isinstance(layer.body, Construct | Invalid) and not scope.children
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
            case Subnetwork():
                return subnetworks.run_subnetwork(self, scope, body, frame, tensor)
            case Invalid():
                raise DependentError
        return tensor

    def loop(self, scope: Scope, layer: Layer, frame: Frame, tensor: Tensors) -> Tensors:
        assert layer.loop is not None
        scope.kind = "loop"
        each = Layer(layer.position, layer.name, layer.body, edits=layer.edits)
        for index, inner in enumerate(self.passes(layer.loop, frame.inside(scope), tensor)):
            one = self.open(str(index), layer.position, scope, tensor)
            output = self.run(one, each, inner, tensor)
            tensor = self.close(one, tensor if output is None else output)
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
        self.counts[frame.enclosing.scope] = count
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
        if (content := self.contents.get(target)) is None:
            return tensor  # It was skipped.
        if self.depth >= limits.DEPTH:
            raise limits.too_deep(scope.position)
        self.depth += 1
        self.originals[scope] = target
        visit_of = self.references.visit_of
        hidden = (*content.frame.hidden, range(visit_of[target], visit_of[scope] + 1))
        frame = content.frame._replace(hidden=hidden, names=({}, *content.frame.names))
        self.runs.layer = self.first_run(scope)
        with self.within(**content.context._asdict()):
            output = self.fill(scope, content.layer, frame, tensor)
        self.depth -= 1
        self.contents[scope] = content
        scope.label, scope.kind, scope.reuses = scope.label or scope.kind, "reuse", target
        return output
