"""The optimizer, its schedule, and the moving average of the weights."""

import copy
import math
from collections.abc import Collection
from typing import Any

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.recipe import Recipe


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    warmup = round(recipe.warmup_epochs * steps_per_epoch)
    factor = min(1.0, (step + 1) / warmup) if warmup else 1.0
    if recipe.schedule == "cosine" and step >= warmup:
        factor = (1 + math.cos(math.pi * (step - warmup) / (recipe.epochs * steps_per_epoch - warmup))) / 2
    elif recipe.schedule == "step":
        done, drops = step // steps_per_epoch, recipe.step_epochs
        dropped = done // drops if isinstance(drops, int) else len([epoch for epoch in drops if epoch <= done])
        factor *= recipe.step_factor**dropped
    return recipe.learning_rate * factor


def make_optimizer(
    model: nn.Module, graph: Graph, recipe: Recipe, pretrained: Collection[str]
) -> torch.optim.Optimizer:
    groups = _parameter_groups(model, graph, recipe, pretrained)
    if not groups:
        reason = "all were loaded, and `pretrained_rate: 0` freezes them" if pretrained else "it has none"
        raise ArchspecError(f"the network has no weights to train: {reason}")
    fused = groups[0]["params"][0].device.type in ("cpu", "cuda")
    if recipe.optimizer == "sgd":
        nesterov = recipe.nesterov and recipe.momentum > 0
        optimizer = torch.optim.SGD(groups, recipe.learning_rate, recipe.momentum, nesterov=nesterov, fused=fused)
        _zero_momentum(optimizer)
        return optimizer
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, recipe.learning_rate, betas=(recipe.momentum, 0.999), fused=fused)


def _parameter_groups(
    model: nn.Module, graph: Graph, recipe: Recipe, pretrained: Collection[str]
) -> list[dict[str, Any]]:
    """Each group has its `share` of the learning rate. A parameter whose share is 0 is frozen, and in none."""
    roles = {f"{node.path}.{name}": each.role for node in graph.nodes for name, each in graph.stored(node).items()}
    groups: dict[tuple[float, bool], dict[str, Any]] = {}
    for key, parameter in model.named_parameters():
        share = recipe.pretrained_rate if key in pretrained else 1.0
        if share == 0:
            parameter.requires_grad_(False)
            continue
        is_norm_or_bias = roles.get(key) in ("bias", "gain") or parameter.dim() <= 1
        decays = recipe.decay_norms or not is_norm_or_bias
        new = {"params": [], "share": share, "weight_decay": recipe.weight_decay if decays else 0.0}
        groups.setdefault((share, decays), new)["params"].append(parameter)
    return list(groups.values())


def _zero_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Give SGD the momentum buffers that it lacks, as zeros, which changes no step.

    Fused SGD allocates them uninitialised for its first step to fill, and a float16 loss scaler often skips that step.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"] if group.get("momentum") else ():
            if optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def restore_optimizer(optimizer: torch.optim.Optimizer, stored: dict[str, Any]) -> None:
    optimizer.load_state_dict(stored)
    _zero_momentum(optimizer)
    # A fused step walks a weight and its moments as flat memory, and on another device the weight's layout can differ.
    for parameter, state in optimizer.state.items():
        for name in state.keys() - {"step"}:
            if state[name] is not None:
                state[name] = torch.empty_like(parameter).copy_(state[name])


class MovingAverage:
    """The exponential moving average of a model's weights and BatchNorm statistics, as a model of its own."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay, self.updates = copy.deepcopy(model).requires_grad_(False), decay, 0
        self._own, self._followed = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (self.model, model)
        )

    def update(self) -> None:
        self.updates += 1
        # The decay starts low, or a short run would end with little but its random initial weights.
        get_ema_multi_avg_fn(min(self.decay, self.updates / (self.updates + 9)))(self._own, self._followed, None)
