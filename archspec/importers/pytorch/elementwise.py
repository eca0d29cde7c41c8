"""Torch's functions of each value alone, and its reductions, in the terms of a formula."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from archspec.importers.trace import UnsupportedError
from archspec.ops.formula.terms import Apply, Constant, Term

Operand = Term | float


def apply(function: str, *operands: Operand) -> Term:
    """Leaves out what changes nothing."""
    arguments = tuple(Constant(_plain(each)) if isinstance(each, int | float) else each for each in operands)
    if function in ("+", "-", "*", "/", "**"):
        neutral = Constant(0 if function in "+-" else 1)
        if arguments[1] == neutral or (arguments[0] == neutral and function in ("+", "*")):
            return arguments[arguments[1] != neutral]
    return Apply(function, arguments)


def _plain(number: float) -> float:
    if not abs(number) < 2**63:
        raise UnsupportedError(f"with the number {number}")
    return int(number) if number == int(number) else number


def _clamp(input: Term, min: Operand | None = None, max: Operand | None = None) -> Term:
    if min is None or max is None:
        return apply("minimum", input, max) if max is not None else apply("maximum", input, min or 0)
    return apply("clamp", input, min, max)


def _divide(input: Operand, other: Operand, rounding_mode: str | None = None) -> Term:
    if rounding_mode:
        raise UnsupportedError("with rounding")
    return apply("/", input, other)


def _softplus(input: Term, beta: float = 1, threshold: float = 20) -> Term:
    if threshold != 20:
        raise UnsupportedError("with a threshold other than 20")
    return apply("/", apply("softplus", apply("*", beta, input)), beta)


def _named(function: str) -> Callable[..., Term]:
    return lambda input, inplace=False: apply(function, input)


def _each(names: str, function: Callable[..., Term]) -> dict[str, Callable[..., Term]]:
    return dict.fromkeys(names.split(), function)


# Each takes its function's arguments, with terms in place of tensors.
FUNCTIONS: dict[str, Callable[..., Term]] = {
    **_each("add radd iadd", lambda input, other, alpha=1: apply("+", input, apply("*", alpha, other))),
    **_each("sub subtract isub", lambda input, other, alpha=1: apply("-", input, apply("*", alpha, other))),
    **_each("mul multiply rmul imul", lambda input, other: apply("*", input, other)),
    **_each("div divide true_divide truediv itruediv idiv", _divide),
    **_each("rdiv rtruediv", lambda input, other: apply("/", other, input)),
    **_each("pow ipow", lambda input, exponent: apply("**", input, exponent)),
    **_each("clamp clip clamp_min", _clamp),
    **_each("neg negative", _named("neg")),
    **{name: _named(name) for name in ("exp", "log", "sqrt", "sin", "cos", "erf", "abs", "relu", "sigmoid")},
    **{name: _named(name) for name in ("tanh", "relu6", "silu", "mish", "hardswish", "hardsigmoid")},
    "rsub": lambda input, other: apply("-", other, input),
    "rpow": lambda input, other: apply("**", other, input),
    "square": lambda input: apply("**", input, 2),
    "rsqrt": lambda input: apply("**", input, -0.5),
    "reciprocal": lambda input: apply("/", 1, input),
    "log1p": lambda input: apply("log", apply("+", 1, input)),
    "log2": lambda input: apply("/", apply("log", input), math.log(2)),
    "log10": lambda input: apply("/", apply("log", input), math.log(10)),
    "expm1": lambda input: apply("-", apply("exp", input), 1),
    "maximum": lambda input, other: apply("maximum", input, other),
    "minimum": lambda input, other: apply("minimum", input, other),
    "clamp_max": lambda input, max: _clamp(input, None, max),
    "hardtanh": lambda input, min_val=-1, max_val=1, inplace=False: _clamp(input, min_val, max_val),
    "softplus": _softplus,
    "softsign": lambda input: apply("/", input, apply("+", 1, apply("abs", input))),
    "log_sigmoid": lambda input: apply("neg", apply("softplus", apply("neg", input))),
}
REDUCTIONS = {name: name for name in ("sum", "mean", "var", "max", "min", "softmax")} | {"amax": "max", "amin": "min"}


class Reduction(NamedTuple):
    dims: list[int]
    keep: bool
    correction: int = 0  # What a variance takes off the count that it divides by.


def reduction(name: str, rank: int, *args: Any, **named: Any) -> Reduction:
    """What a reduction's arguments after the tensor say."""
    order = {"var": ("dim", "unbiased", "keepdim"), "softmax": ("dim", "_stacklevel", "dtype")}
    named |= dict(zip(order.get(name, ("dim", "keepdim")), args, strict=False))
    if unknown := named.keys() - {"dim", "axis", "keepdim", "keepdims", "correction", *order["var"], *order["softmax"]}:
        raise UnsupportedError(f"with {', '.join(unknown)}")
    dim: int | Sequence[int] | None = named.get("dim", named.get("axis"))
    if dim is None and name == "softmax":
        dim = 0 if rank in (1, 3) else 1  # What torch still assumes.
    dims = range(rank) if dim is None else sorted(each % rank for each in ([dim] if isinstance(dim, int) else dim))
    keep = name == "softmax" or named.get("keepdim", named.get("keepdims", False))
    return Reduction(list(dims), keep, int(named.get("correction", named.get("unbiased", name == "var"))))
