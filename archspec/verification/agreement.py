"""How far one result lies from another, and how far it may."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from archspec.verification.precision import CPU, uses_tf32

Result = Tensor | dict[str, Tensor]
Runner = Callable[..., Result]

_CHUNK = 2**16  # Values compared at a time, so that a large result is not copied several times over.


@dataclass(frozen=True)
class Agreement:
    """How close a result came to the expected one. Both figures are relative to the largest value of an output."""

    error: float
    allowed: float
    doubt: str = ""  # Why the comparison says little, if it does.

    @property
    def holds(self) -> bool:
        return self.error <= self.allowed

    def __str__(self) -> str:
        closeness = f"within {self.error:.0e}" if self.error else "exactly"
        return f"{closeness}, which says little: {self.doubt}" if self.doubt else closeness


def least_favourable(agreements: Iterable[Agreement]) -> Agreement:
    """One that fails, or else the largest error. One in doubt counts only if all are."""
    return max(agreements, key=lambda agreement: (not agreement.holds, not agreement.doubt, agreement.error))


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
    error = largest = 0.0
    for parts in zip(*(x.detach().cpu().flatten().split(_CHUNK) for x in (actual, expected)), strict=True):
        given, wanted = (part.double() for part in parts)
        gaps = (given - wanted).abs_().masked_fill_((given == wanted) | (given.isnan() & wanted.isnan()), 0)
        if len(gaps):
            error = max(error, float(gaps.nan_to_num_(math.inf, math.inf).max()))
            largest = max(largest, float(wanted.nan_to_num(0, 0, 0).abs_().max()))
    return error / largest if largest else error and math.inf


def tolerance(dtype: torch.dtype, device: torch.device = CPU) -> float:
    """The relative error that rounding explains when a network computes in `dtype` on `device`, as torch is set now."""
    if dtype == torch.float64:
        return 1e-9  # The least change that a spec can make, a BatchNorm's eps, lies far above.
    if dtype != torch.float32:
        return 2e-2
    return 1e-2 if uses_tf32(device) else 1e-4


def resizing_error(shapes: Iterable[Sequence[int]]) -> float:
    """What interpolating maps of these shapes adds to `tolerance`: each library rounds a position in its own way."""
    return 2**-21 * max((size for shape in shapes for size in shape[1:]), default=0)
