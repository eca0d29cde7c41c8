"""Activations and other functions of one value, from the primitives of `terms.py`. A NaN always gives a NaN."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy
from numpy.polynomial import polynomial

from archspec.inference.native.terms import Operand, Term, apply


def _fit(function: Callable[[float], float], low: float, high: float, degree: int, weight: float = 0) -> list[float]:
    """Coefficients, lowest first, by least squares on Chebyshev's points. Errors count by `2 ** (weight * value)`."""
    points = (low + high) / 2 + (high - low) / 2 * numpy.cos((numpy.arange(64) + 0.5) * math.pi / 64)
    values = numpy.array([function(point) for point in points])
    return list(polynomial.polyfit(points, values, degree, w=2 ** (weight * values)))


_POWER = _fit(lambda x: (2**x - 1) / x, -0.5, 0.5, 4)
_ATANH = _fit(lambda square: 2 * math.atanh(square**0.5) / square**0.5, 0, 1 / 9, 4)
_TAIL_END = 6.0  # Beyond it, the normal distribution's tail is under 1e-9.
_LOG_TAIL = _fit(lambda x: math.log2(math.erfc(x / math.sqrt(2)) / 2), 0, _TAIL_END, 6, weight=0.7)
_ERF = _fit(lambda square: math.erf(square**0.5) / square**0.5, 0, 1, 5)
_LOG2_E = math.log2(math.e)
# Adding it rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127


def _horner(coefficients: Sequence[float], x: Term) -> Term:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def if_less(left: Operand, right: Operand, yes: Operand, no: Operand) -> Term:
    return apply("if_less", left, right, yes, no)


def at_least(x: Term, low: Term | float) -> Term:
    return if_less(x, low, low, x)


def at_most(x: Term, high: Term | float) -> Term:
    return if_less(high, x, high, x)


def _power_parts(x: Term, factor: float) -> tuple[Term, Term]:
    """`(whole, rest)` with `2 ** (factor * x) = whole * (1 + rest)`, for exponents from -127 to 128."""
    scaled = x if factor == 1 else x * factor
    rounded = scaled + _ROUNDER
    fraction = scaled - (rounded - _ROUNDER)
    return apply("as_exponent", rounded), _horner(_POWER, fraction) * fraction


def exp(x: Term, factor: float = 1) -> Term:
    """`e ** (factor * x)`."""
    low, high = sorted(exponent / (factor * _LOG2_E) for exponent in (-127, 128))
    whole, rest = _power_parts(at_most(at_least(x, low), high), factor * _LOG2_E)
    return whole * (rest + 1)


def _expm1(x: Term, factor: float, high: float) -> Term:
    """`e ** (factor * min(x, high)) - 1`, with all its digits near 0."""
    whole, rest = _power_parts(at_most(at_least(x, -20), high), factor * _LOG2_E)
    return whole * rest + (whole - 1)


def _log1p(x: Term) -> Term:
    """For x from -1/2 to 1."""
    ratio = x / (x + 2)
    return ratio * _horner(_ATANH, ratio * ratio)


def log(x: Term) -> Term:
    tiny = 2.0**-126  # Smaller numbers have no exponent of their own.
    normal = if_less(x, tiny, x * 2**24, x)
    mantissa = apply("mantissa", normal)
    exponent = apply("exponent", normal) + if_less(x, tiny, -24, 0) + if_less(mantissa, 1.5, 0, 1)
    finite = exponent * math.log(2) + _log1p(if_less(mantissa, 1.5, mantissa, mantissa * 0.5) - 1)
    return if_less(0, x, if_less(x, math.inf, finite, x), apply("sqrt", x) - math.inf)


def power(x: Term, exponent: float) -> Term | None:
    """None for a whole exponent that is too large for products, since a negative x has no logarithm."""
    if exponent % 0.25 or (exponent % 1 and abs(exponent) > 8):
        return exp(log(x), exponent) if math.isfinite(exponent) else None
    if exponent < 0:
        inverse = power(x, -exponent)
        return None if inverse is None else 1 / inverse
    if not 0 < exponent <= 8:
        return None
    root = apply("sqrt", x)
    factors = [x] * int(exponent)
    if exponent % 1 >= 0.5:
        factors.append(root)
    if exponent % 0.5:
        factors.append(apply("sqrt", root))
    return functools.reduce(operator.mul, factors)


def sigmoid(x: Term) -> Term:
    return 1 / (exp(x, -1) + 1)


def tanh(x: Term) -> Term:
    grown = _expm1(x, 2, 20)
    return grown / (grown + 2)


def hardsigmoid(x: Term) -> Term:
    return at_most(at_least(x * (1 / 6) + 0.5, 0), 1)


def leaky_relu(x: Term, negative_slope: Operand = 0.01) -> Term:
    return if_less(x, 0, x * negative_slope, x)


def elu(x: Term, alpha: float = 1) -> Term:
    return if_less(x, 0, _expm1(x, 1, 0) * alpha, x)


def _tail(x: Term) -> Term:
    """Of the normal distribution, for x from 0 to `_TAIL_END`."""
    whole, rest = _power_parts(_horner(_LOG_TAIL, x), 1)
    return whole * rest + whole


def gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        return x / (exp(x * (x * x * 0.044715 + 1), -math.sqrt(8 / math.pi)) + 1)
    size = at_most(apply("abs", x), _TAIL_END)
    return at_least(x, 0) - size * _tail(size)


def normal_cdf(x: Term) -> Term:
    tail = _tail(at_most(apply("abs", x), _TAIL_END))
    return if_less(x, 0, tail, 1 - tail)


def erf(x: Term) -> Term:
    size = apply("abs", x)
    far = 1 - 2 * _tail(at_most(size * math.sqrt(2), _TAIL_END))
    return if_less(size, 1, x * _horner(_ERF, x * x), if_less(x, 0, -far, far))


def mish(x: Term) -> Term:
    grown = exp(at_most(x, 20))
    square = grown * (grown + 2)
    return x * (square / (square + 2))


# By the names of ops and of formulas' functions. An op's fields are its function's keywords.
FUNCTIONS: dict[str, Callable[..., Term]] = {
    "relu": lambda x: at_least(x, 0),
    "relu6": lambda x: at_most(at_least(x, 0), 6),
    "leaky_relu": leaky_relu,
    "elu": elu,
    "gelu": gelu,
    "silu": lambda x: x / (exp(x, -1) + 1),
    "mish": mish,
    "hardswish": lambda x: x * hardsigmoid(x),
    "hardsigmoid": hardsigmoid,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "abs": lambda x: apply("abs", x),
    "erf": erf,
    "exp": exp,
    "log": log,
    "sqrt": lambda x: apply("sqrt", x),
    "softplus": lambda x: at_least(x, 0) + _log1p(exp(apply("abs", x), -1)),
    "minimum": lambda a, b: apply("minimum", a, b),
    "maximum": lambda a, b: apply("maximum", a, b),
    "clamp": lambda x, low, high: apply("minimum", apply("maximum", x, low), high),
    "neg": lambda x: -x,
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
}
