"""ONNX's functions of each value alone, as torch calls. Each takes its node's inputs, and its attributes by name."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NO_BOUND = 1e38  # Exporters write the largest float for a side that is not clipped.
_IN_TORCH = "Relu Sigmoid Tanh Abs Neg Reciprocal Exp Log Sqrt Sin Cos Erf Floor Where"
_IN_FUNCTIONAL = "Softplus Softsign Mish HardSwish Gelu"


def _extreme(function: Callable[..., Tensor], bound: str) -> Callable[..., Tensor]:
    """Gives `Max` or `Min`, which take any number of tensors and numbers."""

    def of_two(left: Any, right: Any) -> Tensor:
        tensor, other = (left, right) if isinstance(left, Tensor) else (right, left)
        return function(tensor, other) if isinstance(other, Tensor) else tensor.clamp(**{bound: other})

    return lambda *operands: functools.reduce(of_two, operands)


def _clip(x: Tensor, low: Any = None, high: Any = None, **attributes: float) -> Tensor:
    bounds = [attributes.get("min", low), attributes.get("max", high)]
    low, high = (None if isinstance(bound, float) and abs(bound) > _NO_BOUND else bound for bound in bounds)
    return x if low is None and high is None else x.clamp(low, high)


def _sum(*operands: Tensor) -> Tensor:
    return functools.reduce(operator.add, operands)


ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in _IN_TORCH.split()},
    **{name: getattr(functional, name.lower()) for name in _IN_FUNCTIONAL.split()},
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Equal": operator.eq,
    "Not": torch.logical_not,
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Ceil": lambda x: -torch.floor(-x),
    "Sum": _sum,
    "Mean": lambda *operands: _sum(*operands) / len(operands),
    "Max": _extreme(torch.maximum, "min"),
    "Min": _extreme(torch.minimum, "max"),
    "Clip": _clip,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * functional.elu(x, alpha),
    "Celu": lambda x, alpha=1.0: alpha * functional.elu(x / alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "Swish": lambda x, alpha=1.0: functional.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x),
    # Only `fusion.py` makes these two.
    "TanhGelu": functools.partial(functional.gelu, approximate="tanh"),
    "TorchHardSigmoid": functional.hardsigmoid,
}
