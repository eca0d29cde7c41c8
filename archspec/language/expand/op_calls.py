"""From the call of an op, with its arguments evaluated, to a node."""

from collections.abc import Container
from dataclasses import replace
from functools import lru_cache

from archspec.diagnostics import Diagnostic, Position, SpecError, error
from archspec.graph.scope import Scope, Tensors, node_ids_of
from archspec.language.expand.bundles import describe, single
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import UNKNOWN, DependentError
from archspec.language.expand.values import Arguments
from archspec.language.spec import limits
from archspec.language.spec.checks import refuse_word
from archspec.language.spec.expressions import parse_value
from archspec.language.spec.names import check_name
from archspec.language.spec.signatures import FormulaFields, written_fields
from archspec.language.spec.syntax import Expression, MappingValue, Text, Value
from archspec.ops import OPS
from archspec.ops.base import Op, OpError, SizeError, show_shape
from archspec.ops.formula import Formula
from archspec.ops.reshaping import Identity

_STEPS_PER_TERM = 30  # A term of a formula takes about as long to check as this many steps of an expression.


def run_op(expander: Expander, scope: Scope, arguments: Arguments, given: Container[str], tensor: Tensors) -> Tensors:
    """`given` are the fields that the call itself sets. Those from `defaults` may be meant for other uses."""
    scope.kind = "op"
    fields = expander.values.validated(written_fields(OPS[scope.label]), arguments, scope.position)
    if type(fields) is Identity:
        return tensor
    try:
        op = fields if isinstance(fields, Op) else _formula(expander, fields, arguments, tensor)
        for name, reason in op.idle_fields().items():
            if name in given and name in arguments.written:
                raise error(_written(arguments, name).position, f"`{name}` has no effect, because {reason}")
        output = expander.nodes.add(op, _inputs(expander, op, arguments, tensor, scope.position), scope)
    except OpError as failure:
        if isinstance(failure, SizeError):
            expander.size_errors[scope] = failure
        raise _located(expander, failure, arguments, scope.position) from None
    if scope in expander.tree.originals:
        _share_weights(expander, scope, op, output)
    return output


def _inputs(expander: Expander, op: Op, arguments: Arguments, tensor: Tensors, position: Position) -> tuple[int, ...]:
    if not op.reads_bundle:
        tensor = single(expander.nodes, tensor, f"{op.key} needs one tensor, but gets", position)
    elif not isinstance(tensor, int):
        op.check_members(tuple(tensor))
    inputs = node_ids_of(tensor)
    if op.size_inputs:
        entry, frame = arguments.written["like"]
        like = expander.references.tensor(entry.value, frame, tensor)
        if not isinstance(like, int):
            hint = f"end the path with a member, such as `.{next(iter(like))}`"
            raise error(entry.value.position, f"`like` names one tensor, not {describe(expander.nodes, like)}", hint)
        inputs += (like,)
    if UNKNOWN in inputs:
        raise DependentError
    return inputs


def _formula(expander: Expander, fields: object, arguments: Arguments, tensor: Tensors) -> Formula:
    assert isinstance(fields, FormulaFields)
    if tensor == UNKNOWN:
        raise DependentError  # So are the names of its operands.

    def evaluate(field: str, start: int, end: int) -> object:
        """The value of a part of the formula's text in which no tensor takes part."""
        text = _written(arguments, field)
        _, frame = arguments.written[field.partition(".")[0]]
        assert isinstance(text, Text)
        try:
            part = _part(text, start, end)
            for word, position in part.compared_words() if isinstance(part, Expression) else ():
                if frame.declares(word):
                    refuse_word(expander.report, word, position)
            return expander.values.evaluate(part, frame, tensor)
        except SpecError as failure:
            notes = expander.values.notes(text, frame)
            raise type(failure)(*(replace(each, notes=notes) for each in failure.diagnostics)) from None

    for name in fields.weights:
        check_name(name, _written(arguments, f"weights.{name}").position)  # It becomes an attribute of a module.
    operands = ("x",) if isinstance(tensor, int) else tuple(tensor)
    formula = Formula.parse(fields.result, fields.let, fields.weights, operands, evaluate)
    expander.values.budget.spend(_written(arguments, "result").position, _STEPS_PER_TERM * formula.size)
    return formula


@lru_cache(maxsize=1024)
def _part(text: Text, start: int, end: int) -> Value:
    return parse_value(text.text[start:end], text.at(start, end))


def _written(arguments: Arguments, field: str) -> Value:
    """A field's value in the text, or for `field.key`, that of one of its entries."""
    name, _, key = field.partition(".")
    value = arguments.written[name][0].value
    return value.entries[key].value if isinstance(value, MappingValue) and key in value.entries else value


def _located(expander: Expander, failure: OpError, arguments: Arguments, position: Position) -> SpecError:
    """An op's complaint, at the field that it blames, or else at `position`."""
    notes: tuple[str, ...] = ()
    if failure.field and (binding := arguments.bindings.get(failure.field.partition(".")[0])):
        written = _written(arguments, failure.field)
        if isinstance(written, Text | MappingValue):
            position = written.at(*failure.span) if isinstance(written, Text) and failure.span else written.position
            notes = expander.values.notes(written, binding.frame)
        else:
            position, notes = binding.position, expander.values.notes(binding.written, binding.frame)
    diagnostic = Diagnostic(position, str(failure), failure.hint, notes=notes)
    return limits.LimitError(diagnostic) if failure.limit else SpecError(diagnostic)


def _share_weights(expander: Expander, scope: Scope, op: Op, output: int) -> None:
    """Tie a node inside a `reuse` to the one that its layer made on the first run."""
    nodes = expander.nodes.nodes
    input = nodes[nodes[output].inputs[0]].shape
    stored = op.stored(input)
    if not stored:
        return
    reuse = [each for each in scope.lineage() if each in expander.tree.originals][-1]
    original = expander.tree.originals[scope]
    if original is None or not original.node_ids or original.label != op.key:
        raise error(reuse.position, f"on this input the reused layer would need a {op.key} that its first run lacks")
    first = nodes[original.output]
    first_input = nodes[first.inputs[0]].shape
    if first.op != op or stored != op.stored(first_input) or len(input) != len(first_input):
        message = f"`{first.path}` was made for {show_shape(first_input)}, and cannot run again on {show_shape(input)}"
        raise error(reuse.position, message, "reused weights need the same channels and the same fields")
    nodes[output] = replace(nodes[output], shares=first.id if first.shares is None else first.shares)
