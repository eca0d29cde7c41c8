"""Runs a module in float64 on the CPU with other values for its tensors, without copying or changing it."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from archspec.importers.pytorch.aten_graph import replaced
from archspec.importers.pytorch.execution import QUESTIONS, borrowed, function_name, in_float64, named_tensors
from archspec.importers.pytorch.fuse_formulas import weight_uses
from archspec.importers.pytorch.known_modules import drop_chance
from archspec.importers.trace import ModelTensor, Trace, TracedOp
from archspec.ops.base import Stored
from archspec.ops.formula import Formula
from archspec.verification import random_like, tolerance

TOLERANCE = tolerance(torch.float64)

Values = Callable[[Tensor], Tensor]  # The values to use in place of a tensor.


class Fingerprint(NamedTuple):
    """What identifies a tensor's values however they are arranged."""

    size: int
    norm: float
    total: float

    @classmethod
    def of(cls, tensor: Tensor) -> "Fingerprint":
        return cls(tensor.numel(), float(torch.linalg.vector_norm(tensor)), float(tensor.sum()))


class Fingerprints:
    """The tensors that a run has made."""

    def __init__(self) -> None:
        self.by_size: dict[int, list[Fingerprint]] = defaultdict(list)

    def add(self, tensor: Tensor) -> None:
        mark = Fingerprint.of(tensor)
        if math.isfinite(mark.norm):  # A max pool's padding is not.
            bisect.insort(self.by_size[mark.size], mark)

    def __contains__(self, mark: Fingerprint) -> bool:
        marks, slack = self.by_size[mark.size], mark.norm * TOLERANCE
        low = bisect.bisect_left(marks, mark.norm - slack, key=lambda other: other.norm)
        high = bisect.bisect_right(marks, mark.norm + slack, key=lambda other: other.norm)
        return any(abs(other.total - mark.total) <= slack * math.sqrt(mark.size) for other in marks[low:high])


def probe(
    module: nn.Module, inputs: Sequence[Tensor], values: Values, training: bool, seen: Fingerprints | None = None
) -> list[tuple[str, Tensor]]:
    """A module's outputs. Training mode runs the heads, but drops nothing and uses the stored statistics."""
    with borrowed(module, training), torch.no_grad():
        for inner in module.modules():
            inner.training = (
                inner.training and drop_chance(inner) is None and not isinstance(inner, nn.MultiheadAttention)
            )
        copies = [tensor.clone() for tensor in inputs]  # A first layer may work in place.
        with _Float64(values, {id(tensor) for tensor in (*module.parameters(), *module.buffers())}, seen):
            return [(name, each[:, None] if each.dim() == 1 else each) for name, each in named_tensors(module(*copies))]


class _Float64(TorchFunctionMode):
    def __init__(self, values: Values, stored: set[int], seen: Fingerprints | None) -> None:
        super().__init__()
        self.values, self.stored, self.seen = values, stored, seen

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = function_name(func)
        if name in QUESTIONS or name == "dtype":
            return func(*args, **kwargs or {})
        args, kwargs = replaced((args, kwargs or {}), Tensor, self._operand)
        if name == "rms_norm" and "eps" in kwargs and kwargs["eps"] is None:  # It would follow the type.
            kwargs["eps"] = torch.finfo(torch.float32).eps
        kwargs |= {"dropout_p": 0.0} if "dropout_p" in kwargs else {}
        result = args[0].clone() if "dropout" in name else replaced(in_float64(func, args, kwargs), Tensor, Tensor.cpu)
        if self.seen is not None:
            for _, tensor in named_tensors(result):
                if tensor.is_floating_point():
                    self.seen.add(tensor)
        return result

    def _operand(self, tensor: Tensor) -> Tensor:
        return (self.values(tensor) if id(tensor) in self.stored else tensor).cpu()


def random_values(trace: Trace, gain: float) -> Values:
    """Random weights and statistics for a model. Each is made when it is needed, so no second model is ever held."""
    kinds = {id(tensor.source): kind for step in trace.steps for tensor, kind in _stored(step)}
    seeds = {key: seed for seed, key in enumerate(kinds)}

    def values(tensor: Tensor) -> Tensor:
        if id(tensor) not in kinds:
            return tensor
        _, role, fan_in = kinds[id(tensor)]
        return random_like(tensor, role, max(1, tensor.numel() // fan_in), seeds[id(tensor)], gain, torch.float64)

    return values


def _stored(step: TracedOp) -> Iterator[tuple[ModelTensor, Stored]]:
    if step.op is not None and step.tensors:
        uses = weight_uses(step.op) if isinstance(step.op, Formula) else {}
        for name, kind in step.op.stored(step.inputs[0].shape).items():
            if name in uses:
                kind = kind._replace(role=uses[name], fan_in=max(kind.shape))
            yield step.tensors[name], kind
