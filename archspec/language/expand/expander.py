"""Runs lists of layers on shapes, with their modifiers and loops."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from archspec.diagnostics import SpecError, error, needs_dollar
from archspec.graph.graph import Output
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.call_trace import with_call_trace
from archspec.language.expand.deferred_edits import DeferredEdits
from archspec.language.expand.frames import UNKNOWN, Binding, Context, Frame, Invocation
from archspec.language.expand.nodes import Nodes
from archspec.language.expand.references import References
from archspec.language.expand.runs import Runs, Totals
from archspec.language.expand.strides import Ends, Strides
from archspec.language.expand.tree import Content, ScopeTree
from archspec.language.expand.values import Values
from archspec.language.spec import limits
from archspec.language.spec.functions import kind_of
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Body, Construct, Invalid, Layer, Loop, Spec, Value
from archspec.ops.base import OpError
from archspec.ops.fields import natural

# Bodies hold layers, so they call the expander, which calls them in turn through a function of this type.
RunBody = Callable[["Expander", Scope, Body, Frame, Tensors], Tensors]


class Head(NamedTuple):
    scope: Scope
    output: Output


class Expander:
    """One run of a spec. `totals` and `ends` are what an earlier run of it has found out."""

    def __init__(self, spec: Spec, report: Report, run_body: RunBody, totals: Totals, ends: Ends) -> None:
        self.report, self.run_body = report, run_body
        self.nodes = Nodes()
        self.values = Values(self.nodes, report, Runs(totals))
        self.tree = ScopeTree(spec.position, self.nodes, self.values.runs)
        self.references = References(self.values, self.tree, Strides(self.nodes.nodes, ends))
        self.edits = DeferredEdits(self.values, self.tree)
        self.top = Invocation(spec, spec.params, {}, 0, self.tree.root, None)
        self.context = Context((self.top,))
        self.heads: dict[str, Head] = {}
        self.networks: list[Invocation] = []  # The top level of each spec that has run.
        self.called: dict[Spec, set[str]] = defaultdict(set)  # The blocks of each spec that have run.
        self.size_errors: dict[Scope, OpError] = {}  # The mistakes that another input size might fix.
        self.failed = False

    @property
    def is_complete(self) -> bool:
        """Whether every layer has run without a mistake."""
        return not self.failed and UNKNOWN not in (self.tree.root.gives, *self.top.inputs.values())

    @contextmanager
    def within(self, context: Context) -> Iterator[None]:
        outside, self.context = self.context, context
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
        """Run layers one after another, each on the output of the one before."""
        self.tree.descend(parent.position)
        self.tree.lists.setdefault(parent, layers)
        for layer in layers:
            output = self.layer(layer, parent, frame, tensor)
            if output is not None:
                tensor = output
        self.tree.ascend()
        return tensor

    def layer(self, layer: Layer, parent: Scope, frame: Frame, tensor: Tensors) -> Tensors | None:
        """Run a layer in a scope of its own. Gives its output, or None if it does not run."""
        if layer.only_at and not self.edits.admits(layer, parent, frame):
            return None
        scope = self.tree.open(layer.name, layer.position, parent, tensor)
        scope.inserted = layer.inserted
        if layer.named:
            scope.naming = "written"
        elif layer.inherited:
            scope.naming = "inherited"
        output = self.run(scope, layer, frame, tensor)
        self.tree.close(scope, tensor if output is None else output)
        if not layer.name.isdigit():
            frame.names[0].setdefault(layer.name, []).append(scope)
        return output

    def run(self, scope: Scope, written: Layer, frame: Frame, tensor: Tensors) -> Tensors | None:
        """Apply a layer's edits, its `when` and its `from` inside its open scope, and then fill that."""
        try:
            layer = self.edits.edited(written, scope, frame) if written.edits else written
            if layer is None:
                return None
            if layer.when is not None and not self.values.holds(layer.when, frame, tensor):
                return None
            scope.position = layer.position
            if layer.reads is not None:
                tensor = scope.reads = self.references.tensor(layer.reads, frame, tensor)
        except SpecError as failure:
            if isinstance(written.body, Construct):
                frame.invocation.incomplete = True
            return self.fail(failure, scope)
        return self.fill(scope, layer, frame, tensor)

    def fill(self, scope: Scope, layer: Layer, frame: Frame, tensor: Tensors) -> Tensors:
        """Run a layer's loop and body. Mistakes are reported here, so that later layers are still checked."""
        self.tree.contents.setdefault(scope, Content(layer, frame, self.context))
        try:
            if layer.loop is not None:
                return self.loop(scope, layer, frame, tensor)
            return self.run_body(self, scope, layer.body, frame, tensor)
        except SpecError as failure:
            if isinstance(layer.body, Construct | Invalid) and not scope.children:
                frame.invocation.incomplete = True
            return self.fail(failure, scope)

    def loop(self, scope: Scope, layer: Layer, frame: Frame, tensor: Tensors) -> Tensors:
        assert layer.loop is not None
        scope.kind = "loop"
        one_pass = Layer(layer.position, layer.name, layer.body, edits=layer.edits)
        for index, pass_frame in enumerate(self.passes(layer.loop, frame.inside(scope), tensor)):
            pass_scope = self.tree.open(str(index), layer.position, scope, tensor)
            output = self.run(pass_scope, one_pass, pass_frame, tensor)
            tensor = self.tree.close(pass_scope, tensor if output is None else output)
        return tensor

    def passes(self, loop: Loop, frame: Frame, tensor: Tensors) -> Iterator[Frame]:
        """The frame of each pass of a `repeat` or `for`."""
        lists = self.loop_lists(loop, frame, tensor)
        count = len(next(iter(lists.values()))) if loop.count is None else self.repeats(loop.count, frame, tensor)
        self.tree.counts[frame.enclosing.scope] = count
        for index in range(count):
            self.values.budget.spend(loop.position, len(lists) + len(frame.variables) // 8)
            bindings = {name: Binding(items[index], loop.lists[name].value.position) for name, items in lists.items()}
            yield frame.in_pass(index, count, loop.position, bindings)

    def loop_lists(self, loop: Loop, frame: Frame, tensor: Tensors) -> dict[str, tuple[object, ...]]:
        lists: dict[str, tuple[object, ...]] = {}
        for name, entry in loop.lists.items():
            items = self.values.evaluate(entry.value, frame, tensor)
            if not isinstance(items, tuple):
                hint = needs_dollar(items) if isinstance(items, str) else "to count, use `repeat`"
                raise error(entry.value.position, f"`for` needs a list for `{name}`, not {kind_of(items)}", hint)
            lists[name] = items
        if len({len(items) for items in lists.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(items)}" for name, items in list(lists.items())[:8])
            raise error(loop.position, f"the lists of a `for` must have equal length, but {lengths}")
        return lists

    def repeats(self, written: Value, frame: Frame, tensor: Tensors) -> int:
        value = self.values.evaluate(written, frame, tensor)
        try:
            count = natural(value)
        except ValueError as failure:
            hint = needs_dollar(value) if isinstance(value, str) else None
            raise error(written.position, f"`repeat` {failure}", hint) from None
        if count > limits.VISITS:
            self.tree.visits.spend(written.position, count)  # Refused now, and not after so many passes.
        return count
