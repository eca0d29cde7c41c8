"""Finds stochastic depth that is written as a function, with one random number for each sample.

`x / 0.8 * floor(0.8 + rand(batch, 1, 1, 1))` becomes `drop_path: 0.2`. To learn what a mask's arithmetic does, it is
run on evenly spaced quantiles in place of the random numbers.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from archspec.importers.pytorch.aten_graph import BATCH, COPIES, RESHAPES, AtenCall, Value, replace_all
from archspec.ops.activations import DropPath

KNOWN_DROP_PATH = f"known {DropPath.key}"
_QUANTILES = 10_000
_ELEMENTWISE = {"add", "div", "floor", "lt", "le", "gt", "ge", "detach"}


def find_drop_paths(calls: Iterable[AtenCall]) -> None:
    """Replaces each product with such a mask, if what it keeps is scaled up to make good what it drops."""
    for call in calls:
        if call.name == "mul" and len(call.inputs) == 2 and not call.refusal:
            mask, kept = sorted(call.inputs, key=lambda value: value.from_input)
            if len(mask.shape) == len(kept.shape) and mask.shape[:1] == kept.shape[:1]:
                _replace_product(call, mask, kept)


def _replace_product(call: AtenCall, mask: Value, kept: Value) -> None:
    outcomes = _outcomes(mask)
    if outcomes is None or len(outcomes.unique()) != 2:
        return
    scale = float(outcomes.max())
    if scale == 1 and kept.call and (divisor := _divisor(kept.call)):
        scale, kept = 1 / divisor, kept.call.inputs[0]
    chance = float((outcomes == 0).double().mean())
    if scale > 1 and abs(chance - (1 - 1 / scale)) <= 1 / _QUANTILES:
        call.name = KNOWN_DROP_PATH
        call.arguments = {"self": kept, "op": DropPath(p=round(1 - 1 / scale, 12))}


def _divisor(call: AtenCall) -> float | None:
    if call.name != "div" or call.refusal or call.arguments.get("rounding_mode"):
        return None
    divisor = call.arguments["other"]
    return divisor if isinstance(divisor, float) else None


def _outcomes(value: Value) -> Tensor | None:
    """What the quantiles of a draw have become in a value that is made of nothing else."""
    call = value.call
    if call is None or call.operator is None or call.refusal or value.from_input or math.prod(value.shape) != BATCH:
        return None
    if call.is_random:
        return _drawn(call)
    if len(call.inputs) != 1 or call.name not in _ELEMENTWISE | COPIES | RESHAPES:
        return None
    source = _outcomes(call.inputs[0])
    if source is None or call.name not in _ELEMENTWISE:
        return source
    result: Tensor = call.operator(**replace_all(call.arguments, Value, lambda _: source))
    return result.double()


def _drawn(call: AtenCall) -> Tensor | None:
    uniform = (torch.arange(_QUANTILES, dtype=torch.float64, device="cpu") + 0.5) / _QUANTILES
    if call.name == "rand":
        return uniform
    chance = call.arguments.get("p")
    return (uniform < chance).double() if call.name == "bernoulli" and isinstance(chance, float) else None
