"""Formulas. One with `sin`, `cos`, a large or variable power, or an `einsum` that is no product, is left to torch."""

import math
from collections.abc import Mapping

from archspec.inference.native import functions
from archspec.inference.native.planning.fusion import Builder, Unsupported
from archspec.inference.native.planning.lowering.einsum import einsum, in_memory_order, inverse
from archspec.inference.native.planning.lowering.table import Use, lower, view_axis, view_shape
from archspec.inference.native.terms import Term, permuted, term_of
from archspec.inference.native.views import new_map
from archspec.ops.formula import Formula, terms
from archspec.ops.formula.shapes import ARITHMETIC


@lower.register
def _formula(op: Formula, use: Use) -> Term:
    program = op.typed(*use.shapes)
    values = dict(zip(op.operands, map(term_of, use.inputs), strict=True))
    for name, weight in use.weights.items():
        shape = view_shape(1, tuple(weight.shape))
        values[name] = term_of(use.builder.constant(name, lambda: weight.float().movedim(0, -1).reshape(shape)))  # noqa: B023
    for name, term in program.steps:
        values[name] = _value(use, term, values)
    return _value(use, program.result, values)


def _value(use: Use, term: terms.Term, values: Mapping[str, Term]) -> Term:
    if isinstance(term, terms.Name):
        return values[term.name]
    if isinstance(term, terms.Constant):
        return term_of(term.value)
    builder, arguments = use.builder, [_value(use, argument, values) for argument in term.arguments]
    if isinstance(term, terms.Einsum):
        return einsum(builder, term, arguments, view_shape(use.shape[0] if term.batched else 1, term.shape))
    if isinstance(term, terms.Reduce):
        x, order = in_memory_order(builder, arguments[0])
        axes = [order.index(view_axis(int(axis), x.shape)) for axis in term.axes]
        return permuted(_reduce(builder, term.function, x, axes), inverse(order))
    if isinstance(term, terms.Index):
        view = builder.store(arguments[0])
        for axis, cut in enumerate(term.cuts):
            view = view.narrow(view_axis(axis, view.shape), cut.kept(term.arguments[0].shape[axis]))
        return term_of(view)
    rank = max(len(argument.shape) for argument in arguments)
    arguments = [_ranked(builder, argument, rank) for argument in arguments]
    if isinstance(term, terms.Apply):
        return _apply(term.function, arguments)
    result, start = new_map(view_shape(use.shape[0] if term.batched else 1, term.shape)), 0
    axis = view_axis(term.axis, result.shape)
    for argument in arguments:
        builder.store(argument, result.narrow(axis, range(start, start + argument.shape[axis])))
        start += argument.shape[axis]
    return term_of(result)


def _ranked(builder: Builder, term: Term, rank: int) -> Term:
    """With further spatial axes of 1 at the end."""
    if len(term.shape) in (0, rank):
        return term
    shape = (*term.shape[:-1], *[1] * (rank - len(term.shape)), term.shape[-1])
    return term_of(builder.reshaped(builder.store(term), shape))


def _apply(function: str, arguments: list[Term]) -> Term:
    if function in ARITHMETIC and all(argument.primitive == "number" for argument in arguments):
        try:
            return term_of(ARITHMETIC[function](*(argument.value for argument in arguments)))
        except (ArithmeticError, TypeError):  # At this size; torch then says why.
            raise Unsupported from None
    if (
        function == "**"
        and arguments[1].primitive == "number"
        and (power := functions.power(arguments[0], arguments[1].value))
    ):
        return power
    if function not in functions.FUNCTIONS:
        raise Unsupported
    return functions.FUNCTIONS[function](*arguments)


def _reduce(builder: Builder, function: str, x: Term, axes: list[int]) -> Term:
    if function == "count":
        return term_of(math.prod(x.shape[axis] for axis in axes))
    if function == "softmax":
        _, powers, total = builder.softmax_parts(x, axes)
        return powers * (1 / total)
    if function == "var":
        centred = x - builder.mean(x, axes)
        return builder.mean(centred * centred, axes)
    if function == "mean":
        return builder.mean(x, axes)
    return builder.reduce({"sum": "add", "max": "maximum", "min": "minimum"}[function], x, axes)
