"""ATen's functions of each value alone, and its reductions, in the terms of a formula."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from archspec.importers.trace import UnsupportedError
from archspec.ops.formula.terms import Apply, Constant, Term

Operand = Term | float

MASKED = 1e9  # It stands for infinity in a mask. Before a softmax the two give the same.
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1, "**": 1}


def apply(function: str, *operands: Operand) -> Term:
    """A term for the function, which leaves out what changes nothing: `1 * x` is `x`."""
    arguments = tuple(map(_as_term, operands))
    if function in _NEUTRAL:
        left, right = arguments
        if right == Constant(_NEUTRAL[function]):
            return left
        if left == Constant(_NEUTRAL[function]) and function in ("+", "*"):
            return right
    return Apply(function, arguments)


def _as_term(operand: Operand) -> Term:
    number = operand.value if isinstance(operand, Constant) else operand
    if not isinstance(number, int | float):
        return number
    if not abs(number) < 2**63:
        raise UnsupportedError(f"with the number {number}")
    return Constant(int(number) if number == int(number) else number)


def truncated(input: Term) -> Term:
    """Rounded towards zero, as by a cast to integers."""
    return apply("where", apply("<", input, 0), FUNCTIONS["ceil"](input), apply("floor", input))


def _clamp(input: Term, low: Operand | None = None, high: Operand | None = None) -> Term:
    if low is not None and high is not None:
        return apply("clamp", input, low, high)
    return apply("minimum", input, high) if high is not None else apply("maximum", input, low or 0)


def _divide(input: Operand, other: Operand, rounding: str | None = None) -> Term:
    quotient = apply("/", input, other)
    if rounding == "trunc":
        return truncated(quotient)
    return apply("floor", quotient) if rounding else quotient


def _softplus(input: Term, beta: float, threshold: float) -> Term:
    if threshold != 20:
        raise UnsupportedError("with a threshold other than 20")
    return apply("/", apply("softplus", apply("*", beta, input)), beta)


def _where(condition: Term, *choices: Operand) -> Term:
    numbers = (choice.value if isinstance(choice, Constant) else choice for choice in choices)
    finite = (min(max(each, -MASKED), MASKED) if isinstance(each, int | float) else each for each in numbers)
    return apply("where", condition, *finite)


def _gelu(input: Term, approximate: str) -> Term:
    if approximate != "none":
        raise UnsupportedError(f"as the {approximate} approximation, on weights")
    return apply("gelu", input)


def _are_both(first: Term, second: Term) -> Term:
    return apply("*", apply("!=", first, 0), apply("!=", second, 0))


def _is_either(first: Term, second: Term) -> Term:
    return apply("maximum", apply("!=", first, 0), apply("!=", second, 0))


_SAME_NAMES = ("neg", "exp", "log", "sqrt", "sin", "cos", "erf", "abs", "floor", "detach", "maximum", "minimum")
_ACTIVATIONS = ("relu", "sigmoid", "tanh", "silu", "mish", "hardswish", "hardsigmoid")
_OPERATORS = {"mul": "*", "pow": "**", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}

# Each takes its operator's arguments in order, with terms in place of tensors.
FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{name: partial(apply, name) for name in (*_SAME_NAMES, *_ACTIVATIONS)},
    **{name: partial(apply, operator) for name, operator in _OPERATORS.items()},
    "add": lambda input, other, alpha=1: apply("+", input, apply("*", alpha, other)),
    "sub": lambda input, other, alpha=1: apply("-", input, apply("*", alpha, other)),
    "rsub": lambda input, other, alpha: apply("-", other, apply("*", alpha, input)),
    "div": _divide,
    "floor_divide": partial(_divide, rounding="floor"),
    "remainder": lambda input, other: apply("-", input, apply("*", other, _divide(input, other, "floor"))),
    **dict.fromkeys(("clamp", "clamp_min", "hardtanh"), _clamp),
    "clamp_max": lambda input, high: _clamp(input, None, high),
    "rsqrt": lambda input: apply("**", input, -0.5),
    "reciprocal": lambda input: apply("/", 1, input),
    "log1p": lambda input: apply("log", apply("+", 1, input)),
    "log2": lambda input: apply("/", apply("log", input), math.log(2)),
    "log10": lambda input: apply("/", apply("log", input), math.log(10)),
    "exp2": lambda input: apply("exp", apply("*", math.log(2), input)),
    "tan": lambda input: apply("/", apply("sin", input), apply("cos", input)),
    "hardshrink": lambda input, limit: _where(apply(">", apply("abs", input), limit), input, 0),
    "softshrink": lambda input, limit: apply("-", input, _clamp(input, -limit, limit)),
    "expm1": lambda input: apply("-", apply("exp", input), 1),
    "ceil": lambda input: apply("neg", apply("floor", apply("neg", input))),
    **dict.fromkeys(("sign", "sgn"), lambda input: apply("-", apply(">", input, 0), apply("<", input, 0))),
    "trunc": truncated,
    "gelu": _gelu,
    "softplus": _softplus,
    "log_sigmoid": lambda input: apply("neg", apply("softplus", apply("neg", input))),
    "where": _where,
    "masked_fill": lambda input, mask, value: _where(mask, value, input),
    "threshold": lambda input, limit, value: _where(apply(">", input, limit), input, value),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda input: apply("==", input, 0)),
    **dict.fromkeys(("logical_and", "bitwise_and"), _are_both),
    **dict.fromkeys(("logical_or", "bitwise_or"), _is_either),
}

# Our function for each of ATen's that works over axes.
REDUCTIONS = {name: name for name in ("sum", "mean", "var", "max", "min", "softmax", "cumsum", "flip")}
REDUCTIONS |= {"amax": "max", "amin": "min"}
KEEP_SHAPE = ("softmax", "cumsum", "flip")


class TracedReduction(NamedTuple):
    function: str
    dims: list[int]
    keepdim: bool
    correction: float = 0  # What a variance takes off the count that it divides by.

    @classmethod
    def of(cls, name: str, rank: int, arguments: Mapping[str, Any]) -> "TracedReduction":
        """From an ATen operator's name and arguments, and the rank of its input."""
        given = arguments.get("dim", arguments.get("dims"))
        dims = [given] if isinstance(given, int) else given or range(rank)
        keepdim = name in KEEP_SHAPE or arguments.get("keepdim", False)
        correction = arguments.get("correction", 0)
        return cls(
            REDUCTIONS[name], sorted(dim % rank for dim in dims), keepdim, 1 if correction is None else correction
        )
