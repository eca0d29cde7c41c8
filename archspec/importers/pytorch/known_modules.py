"""The few modules that are known as a whole, because the operators that they call do not say what they mean."""

from typing import Any

import torch
from torch import nn

from archspec.backend import sequences
from archspec.ops.activations import DropPath
from archspec.ops.base import Op
from archspec.ops.normalization import BatchNorm
from archspec.ops.pooling import AvgPool
from archspec.ops.spectrogram import Spectrogram

FROZEN_BUFFERS = ("weight", "bias", "running_mean", "running_var")


def known_op(module: Any) -> Op | None:
    """The op that a module stands for, if it is not to be looked into."""
    kind = type(module)
    if kind.__name__ == "AvgPool2dSame" and kind.__module__.startswith("timm."):
        # It divides by a pooled mask to leave the padding out.
        kernel, stride = (size[0] if size[0] == size[1] else size for size in (module.kernel_size, module.stride))
        return AvgPool(kernel=kernel, stride=stride, padding="same_tf", count_include_pad=module.count_include_pad)
    if isinstance(module, sequences.Spectrogram):
        return Spectrogram(size=module.size, hop=module.hop, mels=module.mels, rate=module.rate)
    if is_frozen_norm(module):
        return BatchNorm(eps=getattr(module, "eps", 1e-5))
    chance = drop_chance(module)
    return DropPath(p=chance) if chance is not None and module.training else None


def is_frozen_norm(module: nn.Module) -> bool:
    """A BatchNorm of buffers alone, as in the backbones of detectors. Each library has its own copy of the class."""
    if "FrozenBatchNorm" not in type(module).__name__ or list(module.children()):
        return False
    return set(FROZEN_BUFFERS) <= dict(module.named_buffers()).keys()


def drop_chance(module: nn.Module) -> float | None:
    """The chance with which a stochastic-depth module drops a sample; None for any other module."""
    if not type(module).__name__.endswith(("DropPath", "StochasticDepth")):
        return None
    chance = getattr(module, "drop_prob", getattr(module, "p", None))
    if not isinstance(chance, int | float) or not 0 <= chance < 1:
        return None
    if chance and module.training and not _drops_samples(module, chance):
        return None
    return float(chance)


def _drops_samples(module: nn.Module, chance: float) -> bool:
    """Classes of these names are copied and changed, and no check in eval mode would notice, so try it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        result = module.forward(torch.ones(16384, 2, 1, 2, device="cpu")).flatten(1)
    dropped = (result == 0).all(1)
    scaled = torch.isclose(result[~dropped], torch.tensor(1 / (1 - chance), device="cpu"))
    return bool(scaled.all()) and abs(float(dropped.float().mean()) - chance) < 0.02
