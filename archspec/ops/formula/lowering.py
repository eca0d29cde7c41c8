"""Spells a typed formula out as calls that every target runs as they stand.

The language lets a tensor lack axes at its end and lets weights lack the batch; no target does. So, for a map `x` and
a weight `w` with one value for each channel:

    concat([w, mean(x, space) > 0], 2)
    concat(repeat(unsqueeze(w, count=2), x), cast(mean(x, dims=(-2, -1)) > 0, x), dim=-1)

Axes are counted from the end, so that what comes from weights needs no batch axis. A target has one function for each
of `PRIMITIVES`, in which a comparison gives booleans and `where` takes them, and for each of these:

    number(value)              A plain number.
    slice(x, cuts)             One cut for each axis of a sample.
    unsqueeze(x, count)        Further axes of 1 at the end.
    repeat(x, like)            One copy for each sample of `like`.
    cast(x, like)              Booleans or a plain number, in the type of `like`.
    match_precision(x, like)   Back to the type of `like`, since `position` counts in float32 at least.
"""

import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from archspec.ops.formula.primitives import COMPARISONS
from archspec.ops.formula.shapes import padded
from archspec.ops.formula.terms import Apply, Concat, Constant, Einsum, Index, Name, Program, Reduce, Term

Value = TypeVar("Value")


class PrimitiveCall(NamedTuple):
    primitive: str
    arguments: tuple["PrimitiveCall", ...]
    options: Mapping[str, Any]
    term: Term  # The typed term that it gives, for its `shape` and whether it is `batched`.


class Lowered(NamedTuple):
    """A formula's `let`s in order, and its result."""

    steps: tuple[tuple[str, PrimitiveCall], ...]
    result: PrimitiveCall

    def run(self, tensors: Mapping[str, Value], apply: Callable[[PrimitiveCall, list[Value]], Value]) -> Value:
        """The result for `tensors`, the operands and weights by name. `apply` runs one call on its arguments."""
        values = dict(tensors)
        for name, call in self.steps:
            values[name] = evaluate(call, values, apply)
        return evaluate(self.result, values, apply)


def evaluate(
    call: PrimitiveCall, values: Mapping[str, Value], apply: Callable[[PrimitiveCall, list[Value]], Value]
) -> Value:
    if call.primitive == "read":
        return values[call.options["name"]]
    return apply(call, [evaluate(argument, values, apply) for argument in call.arguments])


def lower(program: Program, operands: Sequence[str]) -> Lowered:
    """`program` is typed, and `operands` name its inputs."""
    first = next(term for term in program.walk() if isinstance(term, Name) and term.name == operands[0])
    lowering = _Lowering(first)
    steps = tuple((name, lowering.call(term)) for name, term in program.steps)
    result = lowering.with_batch(lowering.call(program.result))
    if program.uses("position"):
        result = PrimitiveCall("match_precision", (result, lowering.operand), {}, result.term)
    return Lowered(steps, result)


class _Lowering:
    def __init__(self, operand: Name) -> None:
        self.operand = self.call(operand)  # It lends the batch size and the type.

    def call(self, term: Term) -> PrimitiveCall:
        arguments = tuple(map(self.call, term.arguments))
        match term:
            case Name():
                return PrimitiveCall("read", (), {"name": term.name}, term)
            case Constant():
                return PrimitiveCall("number", (), {"value": term.value}, term)
            case Index():
                return PrimitiveCall("slice", arguments, {"cuts": term.cuts}, term)
            case Reduce():
                rank = len(term.arguments[0].shape)
                return PrimitiveCall(
                    term.function, arguments, {"dims": tuple(int(axis) - rank for axis in term.axes)}, term
                )
            case Einsum():
                product = PrimitiveCall("einsum", arguments, {"equation": _equation(term)}, term)
                return product if term.output else PrimitiveCall("unsqueeze", (product,), {"count": 1}, term)
            case Concat():
                return self.concat(term, arguments)
            case Apply("where"):
                return self.where(term, *arguments)
        applied = PrimitiveCall(term.function, _broadcast(arguments, term), {}, term)
        return self.cast(applied) if term.function in COMPARISONS else applied

    def concat(self, term: Concat, arguments: Sequence[PrimitiveCall]) -> PrimitiveCall:
        parts = _broadcast(arguments, term)
        if term.batched:
            parts = tuple(map(self.with_batch, parts))
        return PrimitiveCall("concat", parts, {"dim": term.axis - len(term.shape)}, term)

    def where(
        self, term: Apply, condition: PrimitiveCall, chosen: PrimitiveCall, other: PrimitiveCall
    ) -> PrimitiveCall:
        if condition.primitive == "cast":  # A comparison, whose booleans serve as they are.
            condition = condition.arguments[0]
        else:
            condition = PrimitiveCall("!=", (condition, self.call(Constant(0))), {}, condition.term)
        if not chosen.term.shape and not other.term.shape:
            chosen = self.cast(chosen)
        return PrimitiveCall("where", _broadcast((condition, chosen, other), term), {}, term)

    def cast(self, call: PrimitiveCall) -> PrimitiveCall:
        return PrimitiveCall("cast", (call, self.operand), {}, call.term)

    def with_batch(self, call: PrimitiveCall) -> PrimitiveCall:
        if call.term.batched:
            return call
        return PrimitiveCall("repeat", (call, self.operand), {}, replace(call.term, batched=True))


def _broadcast(arguments: Sequence[PrimitiveCall], term: Term) -> tuple[PrimitiveCall, ...]:
    """The arguments with the rank of `term`. Plain numbers stay as they are."""
    rank = len(term.shape)
    result = []
    for argument in arguments:
        shape = argument.term.shape
        if 0 < len(shape) < rank:
            grown = replace(argument.term, shape=padded(shape, rank))
            argument = PrimitiveCall("unsqueeze", (argument,), {"count": rank - len(shape)}, grown)
        result.append(argument)
    return tuple(result)


def _equation(term: Einsum) -> str:
    """In torch's notation, with `...` for the batch: `c i, c j -> i j` gives `...ci,...cj->...ij`."""
    axes = list(dict.fromkeys(axis for side in term.inputs for axis in side))
    are_letters = all(len(axis) == 1 for axis in axes)
    letters = dict(zip(axes, axes if are_letters else string.ascii_letters, strict=False))

    def spelled(side: Sequence[str], tensor: Term) -> str:
        batch = "..." if tensor.batched else ""
        return batch + "".join(letters[axis] for axis in side)

    return f"{','.join(map(spelled, term.inputs, term.arguments))}->{spelled(term.output, term)}"
