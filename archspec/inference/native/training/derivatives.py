"""The activations that a group may hold, each as the gradient of its input `x` from that of its result."""

import math
from collections.abc import Callable

from archspec.inference.native.functions import exp, if_less, normal_cdf, sigmoid, tanh
from archspec.inference.native.terms import Term


def _between(x: Term, low: float, high: float, inside: Term) -> Term:
    return if_less(low, x, if_less(x, high, inside, 0), 0)


def _silu(x: Term, gradient: Term) -> Term:
    gate = sigmoid(x)
    return gradient * gate * (x * (1 - gate) + 1)


def _sigmoid(x: Term, gradient: Term) -> Term:
    gate = sigmoid(x)
    return gradient * gate * (1 - gate)


def _tanh(x: Term, gradient: Term) -> Term:
    result = tanh(x)
    return gradient * (1 - result * result)


def _gelu(x: Term, gradient: Term, approximate: str) -> Term:
    if approximate == "tanh":
        factor = math.sqrt(8 / math.pi)
        gate = sigmoid(x * (x * x * 0.044715 + 1) * factor)
        return gradient * gate * (x * (1 - gate) * (x * x * (3 * 0.044715) + 1) * factor + 1)
    density = exp(x * x, -0.5) * (1 / math.sqrt(2 * math.pi))
    return gradient * (normal_cdf(x) + x * density)


def _hardswish(x: Term, gradient: Term) -> Term:
    return if_less(x, 3, if_less(-3, x, gradient * (x * (1 / 3) + 0.5), 0), gradient)


# An op's fields are its function's keywords.
DERIVATIVES: dict[str, Callable[..., Term]] = {
    "relu": lambda x, gradient: if_less(0, x, gradient, 0),
    "relu6": lambda x, gradient: _between(x, 0, 6, gradient),
    "leaky_relu": lambda x, gradient, negative_slope: if_less(0, x, gradient, gradient * negative_slope),
    "hardsigmoid": lambda x, gradient: _between(x, -3, 3, gradient * (1 / 6)),
    "hardswish": _hardswish,
    "silu": _silu,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "gelu": _gelu,
}
