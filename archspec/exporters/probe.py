"""A copy of a module with weights on which a mistake shows.

A fresh BatchNorm is nearly the identity, and a fresh deep network gives little but its last bias, so a wrong
translation of it can pass any comparison.
"""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from archspec.graph.graph import Graph
from archspec.verification.agreement import Result, map_result, relative_error, tolerance

CPU = torch.device("cpu")
Module = TypeVar("Module", bound=nn.Module)

_NUDGE = 1e-5  # Well above the rounding of any one layer in float32.
_MARGIN = 10  # Two samples' results must lie this many times further apart than rounding may take one.


@dataclass(frozen=True)
class Agreement:
    """How close a translation came to a module. Both figures are relative to the largest value of an output."""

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


class Reference:
    """A module in eval mode, a batch, its result, and the error that rounding explains."""

    def __init__(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.module, self.inputs = module, inputs
        with torch.no_grad():
            self.expected: Result = module(*inputs)
            # Some networks magnify every small change, rounding included.
            drift = relative_error(module(*(x * (1 + _NUDGE * x.mul(1e3).sin()) for x in inputs)), self.expected)
        self.allowed = max(tolerance(inputs[0].dtype, inputs[0].device), drift)
        self.doubt = ""
        tensors = self.expected.values() if isinstance(self.expected, dict) else [self.expected]
        if not all(tensor.isfinite().all() for tensor in tensors):
            self.allowed, self.doubt = math.inf, "the network's output is not finite"
        elif min(relative_error(tensor[:1], tensor[-1:]) for tensor in tensors) < _MARGIN * self.allowed:
            is_unsteady = self.allowed == drift
            self.doubt = "the network magnifies rounding" if is_unsteady else "an output hardly depends on the input"

    def judge(self, actual: Result, samples: int | None = None) -> Agreement:
        """Compare a result for the whole batch, or for its first `samples`."""
        error = relative_error(actual, map_result(lambda tensor: tensor[:samples], self.expected))
        return Agreement(error, self.allowed, self.doubt)


def random_batch(graph: Graph, size: int, seed: int = 0, device: torch.device = CPU) -> tuple[Tensor, ...]:
    """One tensor for each input. Each sample has its own channel means, since pooling would average noise away."""
    generator = torch.Generator().manual_seed(seed)

    def noise(*shape: int) -> Tensor:
        return torch.randn(size, *shape, generator=generator, dtype=torch.float32, device=CPU).to(device)

    return tuple(noise(*node.shape) + noise(node.shape[0], *[1] * (len(node.shape) - 1)) for node in graph.inputs)


def plain_copy(model: Module) -> Module:
    """In float32 on the CPU, in eval mode."""
    return copy.deepcopy(model).to(CPU, torch.float32).eval()


@torch.no_grad()
def random_copy(graph: Graph, model: Module) -> Module:
    """A plain copy with random weights and statistics, scaled so that the signal neither fades nor overflows."""
    module, generator = plain_copy(model), torch.Generator().manual_seed(0)
    hooks: dict[nn.Module, RemovableHandle] = {}

    def rescale(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        hooks.pop(layer).remove()  # A reused layer is fitted to its first use.
        size = float(output.square().mean().sqrt())
        if not 0 < size < math.inf:
            return output
        for parameter in layer.parameters():
            parameter.div_(size)
        return output / size

    for layer in module.modules():
        for name, tensor in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
            if name == "weight" and tensor.dim() > 1:
                bound = math.sqrt(3 / tensor[0].numel())
                tensor.uniform_(-bound, bound, generator=generator)
                hooks[layer] = layer.register_forward_hook(rescale)
            elif name in ("bias", "running_mean"):
                tensor.uniform_(-0.2, 0.2, generator=generator)
            elif name in ("weight", "running_var") and not isinstance(layer, nn.PReLU):
                tensor.uniform_(0.5, 2, generator=generator)
    module(*random_batch(graph, 1, seed=1))
    for hook in hooks.values():  # Those of training-only heads.
        hook.remove()
    return module
