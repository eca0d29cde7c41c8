"""Weights on which a mistake shows.

A fresh BatchNorm is nearly the identity, and a fresh deep network gives little but its last bias, so a wrong
translation of it can pass any comparison.
"""

import copy
import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from archspec.graph.graph import Graph
from archspec.ops.base import Op, Role, Stored
from archspec.verification.inputs import random_batch
from archspec.verification.precision import CPU
from archspec.verification.sizes import small

Module = TypeVar("Module", bound=nn.Module)

# For `random_like`. The first keeps the signal's size through ReLUs; the others are for networks that then overflow.
GAINS = (2.0, 0.5, 0.05)
_RECURRENT_GAIN = 0.25  # With more, a state can grow or turn chaotic from step to step.
_LINEAR_IN_WEIGHTS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def random_like(
    tensor: Tensor, role: Role, channels: int, seed: int, gain: float = GAINS[0], dtype: torch.dtype = torch.float32
) -> Tensor:
    """Values for a stored tensor of a layer that gives `channels`, for a check in `dtype`. They follow from `seed`."""
    if role in ("constant", "counter") or not tensor.is_floating_point():
        return tensor
    centred = torch.empty(tensor.shape, dtype=torch.float32, device=CPU)
    centred.uniform_(-1, 1, generator=torch.Generator().manual_seed(seed))
    if role == "kernel":
        return centred.mul_(math.sqrt(3 * gain * channels / tensor.numel())).to(dtype)
    if role == "table":
        return centred.mul_(math.sqrt(3)).to(dtype)
    if role not in ("bias", "mean"):
        return (2**centred).to(dtype)
    # Now and then large, to tell relu6 from relu. That drowns the input's share, which only float64 has digits for.
    return (0.2 * centred + (7 * centred**41 if dtype == torch.float64 else 0)).to(dtype)


def random_weights(
    uses: Iterable[tuple[Tensor, Op, Stored]], gain: float = GAINS[0], dtype: torch.dtype = torch.float32
) -> Callable[[Tensor], Tensor]:
    """Gives random values in place of each of these tensors, by its op and its role there, and any other as it is.

    The values are made when they are asked for, and always the same, so no second model is ever held.
    """
    known = {id(tensor): (seed, op, stored) for seed, (tensor, op, stored) in enumerate(uses)}

    def values(tensor: Tensor) -> Tensor:
        if id(tensor) not in known:
            return tensor
        seed, op, stored = known[id(tensor)]
        own_gain = min(gain, _RECURRENT_GAIN) if op.kind == "recurrent" else gain
        return random_like(tensor, stored.role, max(1, tensor.numel() // stored.fan_in), seed, own_gain, dtype)

    return values


def plain_copy(model: Module) -> Module:
    """In float32 on the CPU, in eval mode."""
    return copy.deepcopy(model).to(CPU, torch.float32).eval()


def random_copy(graph: Graph, model: Module) -> Module:
    return randomise(graph, plain_copy(model))


@torch.no_grad()
def randomise(graph: Graph, module: Module) -> Module:
    """Give a plain module random weights and statistics, scaled so that the signal neither fades nor overflows."""
    hooks: dict[nn.Module, RemovableHandle] = {}

    def rescale(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        hooks.pop(layer).remove()  # A reused layer is fitted to its first use.
        size = float(output.square().mean().sqrt())
        if not 0 < size < math.inf:
            return output
        for parameter in layer.parameters():
            parameter.div_(size)
        if type(layer) in _LINEAR_IN_WEIGHTS:
            return output / size
        again: Tensor = layer(*inputs)
        return again

    state = module.state_dict()
    uses = []
    for node in (node for node in graph.nodes if node.shares is None and graph.stored(node)):
        uses += [(state[f"{node.path}.{name}"], node.op, stored) for name, stored in graph.stored(node).items()]
        if node.op.kind != "recurrent" and node.op.macs(graph.input_shapes(node), node.shape):
            layer = module.get_submodule(node.path)
            hooks[layer] = layer.register_forward_hook(rescale)
    values = random_weights(uses)
    for tensor, _, _ in uses:
        tensor.copy_(values(tensor))
    module(*random_batch(small(graph), 1, seed=1))
    for hook in hooks.values():  # Those of training-only heads.
        hook.remove()
    return module
