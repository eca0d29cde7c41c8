"""Finds stochastic depth that is written as a function: one random number for each sample, made into a mask."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from archspec.importers.pytorch.aten_graph import BATCH, COPIES, RESHAPES, TorchCall, Value, replaced
from archspec.ops.activations import DropPath

DRAW = "a random number"
_QUANTILES = 10_000
_DIVIDES = {"div", "truediv", "itruediv"}
_EACH_VALUE = {"add", "radd", "iadd", "floor", "lt", "le", "gt", "ge", *_DIVIDES}


def draw(name: str, args: tuple[Any, ...]) -> tuple[tuple[int, ...], Tensor] | None:
    """For a call that draws one number for each sample, its result's shape and the quantiles of those numbers."""
    if name not in ("rand", "bernoulli") or not args:
        return None
    shape = tuple(getattr(args[0], "shape", args if isinstance(args[0], int) else args[0]))
    if shape[:1] != (BATCH,) or math.prod(shape) != BATCH:
        return None
    uniform = (torch.arange(_QUANTILES, dtype=torch.float64, device="cpu") + 0.5) / _QUANTILES
    if name == "rand":
        return shape, uniform
    return (shape, (uniform < args[1]).double()) if args[1:] and isinstance(args[1], float) else None


def find_drop_paths(calls: Iterable[TorchCall]) -> None:
    """Replaces each product with such a mask, if what it keeps is scaled up to make good what it drops."""
    for call in calls:
        if call.name not in ("mul", "imul") or len(call.inputs) != 2 or call.refusal:
            continue
        mask, kept = sorted(call.inputs, key=lambda value: value.from_input)
        if (len(mask.shape), mask.shape[:1]) != (len(kept.shape), kept.shape[:1]) or (values := _drawn(mask)) is None:
            continue
        scale, before = float(values.max()), kept.call
        divided = before and before.name in _DIVIDES and not (before.kwargs or before.refusal)
        if scale == 1 and before and divided and isinstance(before.args[1], float):
            scale, kept = 1 / before.args[1], before.inputs[0]
        chance = float((values == 0).double().mean())
        if len(values.unique()) == 2 and scale > 1 and abs(chance - (1 - 1 / scale)) <= 1 / _QUANTILES:
            call.name, call.args = "drop_path module", (kept,)
            call.kwargs = {"op": DropPath(p=round(1 - 1 / scale, 12)), "module": None}


def _drawn(value: Value) -> Tensor | None:
    """What the quantiles of a draw have become in a value that is made of nothing else."""
    call = value.call
    if call is None or value.from_input:
        return None
    if call.name == DRAW:
        return call.args[0].clone()  # type: ignore[no-any-return]
    if call.name not in _EACH_VALUE | COPIES | RESHAPES or call.refusal or len(call.inputs) != 1:
        return None
    source = _drawn(call.inputs[0])
    if source is None or call.name not in _EACH_VALUE:
        return source
    if call.function is None or call.kwargs or any(isinstance(each, Tensor) for each in call.args):
        return None
    return call.function(*replaced(call.args, Value, lambda _: source)).double()  # type: ignore[no-any-return]
