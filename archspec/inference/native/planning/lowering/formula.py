"""The native terms for each call of a lowered formula.

What follows from numbers and positions alone, such as a table of sines, is computed once by torch. A formula that
takes `sin`, `cos`, `floor` or `cumsum` of anything else is left to torch, as is one with a large or variable
power, or with an `einsum` that is no product.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from archspec.backend import formula as in_torch
from archspec.backend.sequences import position
from archspec.inference.native import functions
from archspec.inference.native.functions import if_less
from archspec.inference.native.kernels.shuffle import Reversal
from archspec.inference.native.planning.fusion import StepBuilder, Unsupported
from archspec.inference.native.planning.lowering.einsum import einsum, in_memory_order, inverse
from archspec.inference.native.planning.lowering.table import Use, lower, view_axis, view_shape
from archspec.inference.native.terms import Term, permuted, substituted, term_of, walk
from archspec.inference.native.views import FLOAT, View, constant, new_map
from archspec.ops.formula import Formula, terms
from archspec.ops.formula.lowering import PrimitiveCall

Value = Term | Tensor | float  # The last two are known before the network runs.
_FLOAT = torch.empty((), dtype=torch.float32, device="cpu")


@lower.register
def _formula(op: Formula, use: Use) -> Term:
    tensors: dict[str, Value] = dict(zip(op.operands, map(term_of, use.inputs), strict=True))
    original = use.builder.originals.get(use.inputs[0])
    is_plain = len(use.inputs) == 1 and not use.weights
    stays_in_order = is_plain and _is_elementwise(op.typed(*use.shapes))
    if original and stays_in_order:  # A rearrangement before it then needs no copy, nor one that undoes it.
        tensors[op.operands[0]] = term_of(original)
    for name, weight in use.weights.items():
        tensors[name] = _constant(use.builder, name, weight)
    result = op.lowered(*use.shapes).run(tensors, functools.partial(_apply, use))
    assert isinstance(result, Term)
    return _in_order_of(use.builder, result, original) if original and stays_in_order else result


def _is_elementwise(program: terms.Program) -> bool:
    """Whether all that it computes from the batch has the result's shape, and each value comes from a few alone."""
    return all(
        term.shape == program.result.shape
        and (isinstance(term, terms.Name | terms.Apply) or (isinstance(term, terms.Reduce) and term.function == "flip"))
        for term in program.walk()
        if term.batched
    )


def _memory_order(view: View) -> list[int]:
    """The axes from the widest stride to the narrowest, after the samples."""
    return [0, *sorted(range(1, len(view.shape)), key=lambda axis: -abs(view.strides[axis]))]


def _in_order_of(builder: StepBuilder, term: Term, view: View) -> Term:
    """Computes the term with its axes, and those of its constants, as they lie in the view."""
    order = _memory_order(view)
    term = permuted(term, order)
    laid_out = {}
    for leaf in walk([term]):
        if leaf.primitive == "load" and (data := leaf.value.buffer.data) is not None:
            strides = [stride // FLOAT for stride in leaf.value.strides]
            laid_out[leaf] = term_of(constant(data.as_strided(leaf.shape, strides, data.storage_offset())))
    return term_of(builder.store(substituted(term, laid_out)).permute(inverse(order)))


def _flip(builder: StepBuilder, x: Term, axes: Sequence[int]) -> Term:
    """A view that steps backwards. Along the axis that vectors lie on, a short flip is a shuffle instead."""
    view = builder.store(x)
    order = _memory_order(view)
    ordered = view.permute(order)
    size = ordered.shape[-1]
    if list(axes) == order[-1:] and len(order) > 3 and builder.target.lanes % size == 0:
        runs = ordered.reshape((*ordered.shape[:-2], ordered.shape[-2] * size))
        if runs and runs.has_adjacent_channels:
            reversed_runs = builder.run(Reversal(builder.target, runs, size))
            return term_of(reversed_runs.split(-1, ordered.shape[-2]).permute(inverse(order)))
    for axis in axes:
        view = view.narrow(axis, range(view.shape[axis])[::-1])
    return term_of(builder.store(view, new_map(view.shape)) if 1 in axes else view)


def _constant(builder: StepBuilder, key: object, tensor: Tensor) -> Term:
    shape = view_shape(1, tuple(tensor.shape))
    return term_of(builder.constant(key, lambda: tensor.float().movedim(0, -1).reshape(shape)))


def _apply(use: Use, call: PrimitiveCall, arguments: list[Value]) -> Value:
    if call.primitive in ("cast", "repeat", "match_precision"):  # All terms are floats, and all broadcast.
        return _as_term(use, arguments[0]) if call.primitive == "repeat" else _as_float(arguments[0])
    if call.primitive in ("count", "position"):
        shape, dims = call.arguments[0].term.shape, call.options["dims"]
        if call.primitive == "count":
            return math.prod(shape[dim] for dim in dims)
        return position(_FLOAT.expand(shape), dims[0], len(shape))
    if not any(isinstance(argument, Term) for argument in arguments):
        return _computed(call, arguments)
    return _on_terms(use, call, [_as_term(use, argument) for argument in arguments])


def _as_float(value: Value) -> Value:
    return value.float() if isinstance(value, Tensor) else value


def _computed(call: PrimitiveCall, arguments: list[Value]) -> Value:
    if call.primitive == "where":
        arguments = [torch.as_tensor(arguments[0]) != 0, *arguments[1:]]
    try:
        value: Any = in_torch.apply(call, arguments)
        return value if call.term.shape else float(value)
    except (ArithmeticError, TypeError):  # At this size; torch then says why.
        raise Unsupported from None


def _as_term(use: Use, value: Value) -> Term:
    if not isinstance(value, Tensor):
        return term_of(value)
    values = value.float().contiguous()
    return _constant(use.builder, (values.shape, hash(values.numpy().tobytes())), values)


def _on_terms(use: Use, call: PrimitiveCall, arguments: list[Term]) -> Term:
    builder, term = use.builder, call.term
    shape = view_shape(use.shape[0] if term.batched else 1, term.shape or (1,))
    if call.primitive in _FUNCTIONS:
        return _FUNCTIONS[call.primitive](*arguments)
    if call.primitive == "unsqueeze":
        old = arguments[0].shape
        new = (*old[:-1], *[1] * (len(shape) - len(old)), old[-1])
        return arguments[0] if new == old else term_of(builder.reshaped(builder.store(arguments[0]), new))
    match term:
        case terms.Einsum():
            return einsum(builder, term, arguments, shape)
        case terms.Reduce("flip"):
            return _flip(builder, arguments[0], [view_axis(int(axis), shape) for axis in term.axes])
        case terms.Reduce():
            x, order = in_memory_order(builder, arguments[0])
            axes = [order.index(view_axis(int(axis), x.shape)) for axis in term.axes]
            return permuted(_reduce(builder, term.function, x, axes), inverse(order))
        case terms.Index():
            view = builder.store(arguments[0])
            for axis, cut in enumerate(term.cuts):
                view = view.narrow(view_axis(axis, view.shape), cut.kept(term.arguments[0].shape[axis]))
            return term_of(view)
        case terms.Concat():
            sizes = [part.term.shape[term.axis] for part in call.arguments]
            return _concat(builder, arguments, sizes, view_axis(term.axis, shape), shape)
    raise Unsupported


def _concat(
    builder: StepBuilder, parts: Sequence[Term], sizes: Sequence[int], axis: int, shape: tuple[int, ...]
) -> Term:
    result, start = new_map(shape), 0
    for part, size in zip(parts, sizes, strict=True):
        builder.store(part, result.narrow(axis, range(start, start + size)))
        start += size
    return term_of(result)


def _reduce(builder: StepBuilder, function: str, x: Term, axes: list[int]) -> Term:
    if function == "softmax":
        _, powers, total = builder.softmax_parts(x, axes)
        return powers * (1 / total)
    if function == "var":
        centred = x - builder.mean(x, axes)
        return builder.mean(centred * centred, axes)
    if function == "mean":
        return builder.mean(x, axes)
    if function not in _REDUCTIONS:
        raise Unsupported
    return builder.reduce(_REDUCTIONS[function], x, axes)


def _power(base: Term, exponent: Term) -> Term:
    power = functions.power(base, exponent.value) if exponent.primitive == "number" else None
    if power is None:
        raise Unsupported
    return power


def _is_number(x: Term) -> Term:
    """0 for a NaN, which is neither below infinity nor above 0."""
    return if_less(x, math.inf, 1, if_less(0, x, 1, 0))


def _at_most(a: Term, b: Term) -> Term:
    return if_less(b, a, 0, _is_number(a) * _is_number(b))


def _equal(a: Term, b: Term) -> Term:
    return if_less(a, b, 0, _at_most(a, b))


_REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **functions.FUNCTIONS,
    "**": _power,
    "<": lambda a, b: if_less(a, b, 1, 0),
    ">": lambda a, b: if_less(b, a, 1, 0),
    "<=": _at_most,
    ">=": lambda a, b: _at_most(b, a),
    "==": _equal,
    "!=": lambda a, b: 1 - _equal(a, b),
    "where": lambda condition, a, b: if_less(0, condition, a, b),
    "detach": lambda x: x,
}
