"""Runs a module in float64 on the CPU with other values for its tensors, without copying or changing it."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from archspec.importers.pytorch.modules import drop_chance
from archspec.importers.pytorch.running import borrowed, function_name, named_tensors, replace_tensors
from archspec.importers.trace import Trace, TracedOp
from archspec.ops.weighted import ConvTranspose

# Rounding in float64 stays far below this, and the least change that a spec can make, a BatchNorm's eps, far above.
TOLERANCE = 1e-8

Values = Callable[[Tensor], Tensor]  # The values to use in place of a tensor.

_CASTS = {"to", "float", "type", "type_as", "half", "bfloat16"}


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
            inner.training = inner.training and drop_chance(inner) is None
        copies = [tensor.clone() for tensor in inputs]  # A first layer may work in place.
        with _Float64(values, {id(tensor) for tensor in (*module.parameters(), *module.buffers())}, seen):
            return list(named_tensors(module(*copies)))


class _Float64(TorchFunctionMode):
    def __init__(self, values: Values, stored: set[int], seen: Fingerprints | None) -> None:
        super().__init__()
        self.values, self.stored, self.seen = values, stored, seen

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = function_name(func)
        if name in ("shape", "size", "dim", "ndim", "dtype", "numel"):
            return func(*args, **kwargs or {})
        args, kwargs = replace_tensors((args, kwargs or {}), self._operand)
        if name in _CASTS and args[0].is_floating_point():
            return args[0]
        result = args[0].clone() if "dropout" in name else replace_tensors(func(*args, **kwargs), _widened)
        if self.seen is not None:
            for _, tensor in named_tensors(result):
                if tensor.is_floating_point():
                    self.seen.add(tensor)
        return result

    def _operand(self, tensor: Tensor) -> Tensor:
        return _widened(self.values(tensor) if id(tensor) in self.stored else tensor)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float64) if tensor.is_floating_point() else tensor.cpu()


def random_values(trace: Trace, gain: float) -> Values:
    """Random weights and statistics for a model. Each is made when it is needed, so no second model is ever held.

    A fresh BatchNorm is nearly the identity and some start at zero, which would let a wrong network pass.
    """
    roles = {
        id(tensor): (seed, name, step)
        for seed, (step, name, tensor) in enumerate(
            (step, name, tensor) for step in trace.steps for name, tensor in step.tensors.items()
        )
    }

    def values(tensor: Tensor) -> Tensor:
        if id(tensor) not in roles or not tensor.is_floating_point():
            return tensor
        seed, name, step = roles[id(tensor)]
        return _draw(tensor.shape, name, step, gain, torch.Generator().manual_seed(seed))

    return values


def _draw(shape: torch.Size, name: str, step: TracedOp, gain: float, generator: torch.Generator) -> Tensor:
    uniform = torch.rand(shape, generator=generator, device="cpu", dtype=torch.float32)
    if name == "weight" and step.op is not None and step.op.kind in ("convolution", "linear"):
        fan_in = shape.numel() / (step.shape[0] if isinstance(step.op, ConvTranspose) else shape[0])
        return uniform.sub_(0.5).mul_(math.sqrt(12 * gain / fan_in))
    if name in ("bias", "running_mean"):
        # Mostly small, but now and then large enough to tell relu6 from relu.
        centred = 2 * uniform - 1
        return 0.2 * centred + 7 * centred**41
    return uniform + 0.5
