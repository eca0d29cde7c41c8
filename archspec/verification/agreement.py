"""How far a tuned result lies from the plain one, and how far it may."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Result = Tensor | dict[str, Tensor]
Runner = Callable[..., Result]


def map_result(function: Callable[[Tensor], Tensor], result: Result) -> Result:
    if isinstance(result, dict):
        return {name: function(tensor) for name, tensor in result.items()}
    return function(result)


def relative_error(actual: Result, expected: Result) -> float:
    """The largest difference over the largest expected magnitude, for the worst output.

    It is infinite if names or shapes differ, or if a value that should be finite is not.
    """
    if isinstance(expected, dict):
        if not isinstance(actual, dict) or actual.keys() != expected.keys():
            return math.inf
        return max(relative_error(actual[name], expected[name]) for name in expected)
    if isinstance(actual, dict) or actual.shape != expected.shape:
        return math.inf
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    if not differs.any():
        return 0.0
    error = float((actual - expected)[differs].abs().max() / expected.nan_to_num(0, 0, 0).abs().max())
    return math.inf if math.isnan(error) else error


def tolerance(dtype: torch.dtype, device: torch.device) -> float:
    """The relative error that rounding explains when a network computes in `dtype` on `device`."""
    if dtype == torch.float64:
        return 1e-9
    if dtype != torch.float32:
        return 2e-2
    # Unless told otherwise, cuDNN rounds float32 to TF32's ten bits, in the plain model as in ours.
    if device.type == "cuda" and torch.backends.cudnn.conv.fp32_precision == "tf32":  # type: ignore[attr-defined]
        return 1e-2
    return 1e-4
