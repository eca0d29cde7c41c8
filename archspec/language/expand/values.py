"""Evaluates values where they stand, and validates them as fields."""

import ast
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from archspec.diagnostics import Diagnostic, Position, SpecError, error, needs_dollar, note
from archspec.graph.scope import Tensors
from archspec.language.expand.frames import UNKNOWN, Argument, Binding, Closure, DependentError, Frame, Invocation
from archspec.language.expand.nodes import Nodes
from archspec.language.expand.runs import Counted, Runs
from archspec.language.spec import limits
from archspec.language.spec.checks import refuse_word, unknown_variable
from archspec.language.spec.evaluation import condition, evaluate, measure
from archspec.language.spec.functions import DEFAULT, integer
from archspec.language.spec.keywords import LOOP_VARIABLES, SHAPE_VARIABLES
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import Model, field_problems, model_signature
from archspec.language.spec.symbols import origin_of
from archspec.language.spec.syntax import (
    Constant,
    Entries,
    Entry,
    Expression,
    Layer,
    ListValue,
    MappingValue,
    Reference,
    Text,
    Value,
    Word,
    is_required,
)
from archspec.ops import OPS
from archspec.ops.fields import show

_USE_IN_A_LAYER = "use it in a layer or a block"

Written = dict[str, tuple[Entry, Frame]]  # Arguments, each with the frame that it is evaluated in.


@dataclass(slots=True)
class Arguments:
    """The arguments of one call. One that has a mistake is written, but has no binding."""

    written: Written = field(default_factory=dict)
    bindings: dict[str, Binding] = field(default_factory=dict)
    mistakes: list[Diagnostic] = field(default_factory=list)

    def values(self) -> dict[str, object]:
        return {name: binding.value for name, binding in self.bindings.items()}


class Values:
    """`tensor` is always what arrives at the layer, for `$channels` and `$size`; None where no layer is."""

    def __init__(self, nodes: Nodes, report: Report, runs: Runs) -> None:
        self.nodes, self.report, self.runs = nodes, report, runs
        self.budget = limits.Budget(limits.STEPS, "steps in expressions")

    def evaluate(self, value: Value, frame: Frame, tensor: Tensors | None) -> object:
        if isinstance(value, Expression):
            return self.expression(value, frame, tensor)
        self.budget.spend(value.position)
        match value:
            case Constant():
                return value.value
            case ListValue():
                items = tuple(self.evaluate(item, frame, tensor) for item in value.items)
                measure(items, value.position, self.budget)
                return items
            case MappingValue():
                entries = ((name, self.evaluate(entry.value, frame, tensor)) for name, entry in value.entries.items())
                return {name: item for name, item in entries if item is not DEFAULT}
            case Text():
                self.budget.spend(value.position, len(value.text))
                return value.text
            case Layer():
                return Closure(value, frame)
            case Reference():
                return Word.at(value.text, value.position)
        raise DependentError

    def expression(self, expression: Expression, frame: Frame, tensor: Tensors | None) -> object:
        counted = None
        if expression.counts_runs:
            counted = Counted(frame.invocation.top.scope.path, expression.position, expression.text)
            self.runs.run(counted)  # Each run counts, also one that takes the other side of an `if`.

        def lookup(name: str, expression: Expression, node: ast.Name) -> object:
            if counted and name in ("run", "runs") and tensor is not None and not frame.declares(name):
                return self.runs.run(counted) if name == "run" else self.runs.total(counted)
            if name == "size" and node in expression.only_measured:
                return self.shape_variable(name, expression.at(node), tensor, relied_on=False)
            binding = frame.variables.get(name) or frame.invocation.bindings.get(name)
            value = (binding or self.variable(name, expression.at(node), frame, tensor)).value
            if isinstance(value, Argument) and node in expression.compared:
                self.check_compared(value)
            return value

        return evaluate(expression, lookup, self.budget)

    def check_compared(self, word: Argument) -> None:
        """The argument in `unit: {mode: mode}`, where the caller's `mode` holds text too, has lost its `$`."""
        meant = word.frame.declares(word) and self.variable(word, word.position, word.frame, None).value
        if isinstance(meant, str) and meant != word and word.lower() not in OPS:
            refuse_word(self.report, word, word.position)

    def index(self, expression: Expression, frame: Frame, tensor: Tensors | None) -> int:
        try:
            return integer(self.evaluate(expression, frame, tensor))
        except ValueError as failure:
            raise error(expression.position, str(failure)) from None

    def bind(self, value: Value, frame: Frame, tensor: Tensors | None) -> Binding:
        is_standard = value.position.source.standard
        if is_standard and isinstance(value, Expression) and isinstance(value.tree, ast.Name) and not value.counts_runs:
            # A standard block only hands the user's argument on, so that stays the place that errors point to.
            return self.variable(value.tree.id, value.position, frame, tensor)
        return Binding(self.evaluate(value, frame, tensor), value.position, value, frame)

    def holds(self, when: Value, frame: Frame, tensor: Tensors) -> bool:
        value = self.evaluate(when, frame, tensor)
        try:
            return condition(value)
        except ValueError as failure:
            forgotten = isinstance(when, Constant) and isinstance(value, str)
            hint = needs_dollar(str(value)) if forgotten else "compare it, as in `$stride > 1`"
            raise SpecError(Diagnostic(when.position, str(failure), hint, notes=self.notes(when, frame))) from None

    def variable(self, name: str, position: Position, frame: Frame, tensor: Tensors | None) -> Binding:
        own = frame.invocation
        block = own.declared if own.outer else None
        own_default = own.pending[-1] if own.pending else ""
        match origin_of(name, position, frame.variables, block, own.top.declared, own_default):
            case "loop":
                return frame.variables[name]
            case "block":
                return self.param(own, name)
            case "spec":
                return self.param(own.top, name)
            case "built in":
                return Binding(self.built_in(name, position, own, tensor), position)
        raise unknown_variable(name, position, [*frame.variables, *own.declared, *own.top.declared])

    def built_in(self, name: str, position: Position, invocation: Invocation, tensor: Tensors | None) -> object:
        if name == "default":
            return DEFAULT
        if name in SHAPE_VARIABLES:
            return self.shape_variable(name, position, invocation.input if name == "in_channels" else tensor)
        raise error(position, f"`${name}` has no value here, since no layer runs", _USE_IN_A_LAYER)

    def shape_variable(self, name: str, position: Position, tensor: Tensors | None, relied_on: bool = True) -> object:
        if tensor is None:
            raise error(position, f"`${name}` has no value here, since no tensor arrives", _USE_IN_A_LAYER)
        if tensor == UNKNOWN:
            raise DependentError
        if not isinstance(tensor, int):
            return tuple(self.shape_variable(name, position, member, relied_on) for member in tensor.values())
        if relied_on:
            self.nodes.fix_size(tensor, slice(1, None) if name == "size" else slice(1))
        shape = self.nodes.shape(tensor)
        return shape[1:] if name == "size" else shape[0]

    def param(self, invocation: Invocation, name: str) -> Binding:
        """A param that was not given gets its declared value when it is first used."""
        if name not in invocation.bindings:
            invocation.bindings[name] = self.declared_value(invocation, name)
        binding = invocation.bindings[name]
        if binding is None:
            raise DependentError
        return binding

    def declared_value(self, invocation: Invocation, name: str) -> Binding | None:
        entry = invocation.declared[name]
        if isinstance(entry.value, Constant) and not is_required(entry.value):
            return Binding(entry.value.value, entry.value.position)
        if name in invocation.pending:
            cycle = [*invocation.pending[invocation.pending.index(name) :], name]
            raise error(entry.value.position, f"`${name}` is defined by itself", " uses ".join(cycle))
        if len(invocation.pending) >= limits.DEPTH:
            raise limits.exceeded(entry.position, f"nesting {limits.DEPTH} deep, here of params that use each other")
        invocation.pending.append(name)
        try:
            if is_required(entry.value):
                raise error(entry.position, f"the param `{name}` is required", f"give it with `--set {name}=...`")
            return self.bind(entry.value, invocation.frame(), invocation.input if invocation.outer else None)
        except SpecError as failure:
            if invocation.outer is not None:
                raise
            # The mistake is the param's own, not that of the layer that happens to need it first.
            self.report.recover(failure)
            return None
        finally:
            invocation.pending.pop()

    def bind_all(self, written: Written, tensor: Tensors | None, arguments: Arguments) -> Arguments:
        """Add to `arguments` those that it lacks."""
        for name, (entry, frame) in written.items():
            if name in arguments.written:
                continue
            try:
                if (binding := self.bind(entry.value, frame, tensor)).value is DEFAULT:
                    continue
                arguments.bindings[name] = binding
            except limits.LimitError:
                raise
            except SpecError as failure:
                notes = self.notes(entry.value, frame)
                arguments.mistakes += (replace(each, notes=each.notes or notes) for each in failure.diagnostics)
            arguments.written[name] = (entry, frame)
        return arguments

    def fields(
        self, key: str, model: type[Model], entries: Entries, frame: Frame, tensor: Tensors | None, position: Position
    ) -> Model:
        """The fields of a construct or a recipe."""
        arguments = self.bind_all({name: (entry, frame) for name, entry in entries.items()}, tensor, Arguments())
        model_signature(key, model).check_complete(arguments.written, position)
        return self.validated(model, arguments, position)

    def validated(self, model: type[Model], arguments: Arguments, position: Position) -> Model:
        """Raises the mistakes of all fields together."""
        bindings, mistakes = arguments.bindings, arguments.mistakes
        for binding in bindings.values():
            if isinstance(binding.value, tuple):
                measure(binding.value, binding.position, self.budget)
        values = arguments.values()
        if len(bindings) == len(arguments.written):
            with suppress(ValidationError):
                return model.model_validate(values)
        for name, problem in field_problems(model, values).items():
            binding = bindings.get(name, Binding(None, position))
            notes = self.notes(binding.written, binding.frame)
            mistakes.append(Diagnostic(binding.position, problem.message, problem.hint, notes=notes))
        raise SpecError(*mistakes)

    def notes(self, value: Value | None, frame: Frame | None) -> tuple[str, ...]:
        """Where the params in an expression got their values, since that is often the place to fix."""
        if not isinstance(value, Expression | Text) or frame is None or value.position.source.standard:
            return ()
        invocation = frame.invocation
        visible = {**invocation.top.bindings, **invocation.bindings, **frame.variables}
        names = dict.fromkeys(name for name, _ in value.variables() if name not in LOOP_VARIABLES)
        known = ((name, binding) for name in list(names)[:4] if (binding := visible.get(name)))
        return tuple(note(f"${name} is {show(binding.value)}, from", binding.position) for name, binding in known)
