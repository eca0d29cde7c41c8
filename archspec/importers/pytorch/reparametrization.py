"""Weight norm, spectral norm and their kind, which work a layer's weight out from other tensors before each run."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from archspec.importers.pytorch.execution import borrowed

# The older way is a hook, which makes `weight` from tensors that have these endings on its name.
_ENDINGS = ("_g", "_v", "_u", "_orig", "_mask")


@contextmanager
def present_weights(model: nn.Module) -> Iterator[list[str]]:
    """For a while, each such layer is a plain one with the weight that it has now. Gives the paths of those layers."""
    with borrowed(model, training=False), torch.no_grad():  # In training mode, spectral norm would take a step.
        weights = {path: own for path, module in model.named_modules() if (own := _computed_weights(module))}
    with ExitStack() as undo:
        for path, own in weights.items():
            _make_plain(model.get_submodule(path), own, undo)
        yield list(weights)


def _computed_weights(module: Any) -> dict[str, Tensor]:
    names = module.parametrizations if parametrize.is_parametrized(module) else ()
    weights = {name: getattr(module, name) for name in names}
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, WeightNorm):
            weights[hook.name] = hook.compute_weight(module)
        elif isinstance(hook, SpectralNorm):
            weights[hook.name] = hook.compute_weight(module, do_power_iteration=False)
        elif isinstance(hook, BasePruningMethod):
            weights[hook._tensor_name] = hook.apply_mask(module)
    return weights


def _make_plain(module: nn.Module, weights: dict[str, Tensor], undo: ExitStack) -> None:
    """torch's own functions for this would change the layer for good, and a copy of it shares its class."""
    undo.callback(object.__setattr__, module, "__dict__", vars(module))
    undo.callback(object.__setattr__, module, "__class__", type(module))
    plain_class = parametrize.type_before_parametrizations(module)
    sources = {name + ending for name in weights for ending in _ENDINGS}
    hooks = module._forward_pre_hooks.items()
    attributes = {name: value for name, value in vars(module).items() if name not in weights}
    attributes |= {
        "_parameters": {name: tensor for name, tensor in module._parameters.items() if name not in sources},
        "_buffers": {name: tensor for name, tensor in module._buffers.items() if name not in sources},
        "_modules": {name: child for name, child in module._modules.items() if name != "parametrizations"},
        "_forward_pre_hooks": OrderedDict(
            (key, hook) for key, hook in hooks if not isinstance(hook, WeightNorm | SpectralNorm | BasePruningMethod)
        ),
    }
    attributes["_parameters"] |= {name: nn.Parameter(weight.detach().clone()) for name, weight in weights.items()}
    object.__setattr__(module, "__dict__", attributes)
    object.__setattr__(module, "__class__", plain_class)
