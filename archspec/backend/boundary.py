"""The leaves at a module's entry and exit. They are modules because fx freezes any other test of shape or mode.

Exported Python holds copies of them, so they may rely on torch alone.
"""

import functools

import torch
from torch import Tensor, nn


class CheckInput(nn.Module):
    """Refuses a batch of the wrong rank or channels, or of the wrong size if the network is `fixed` to one.

    A sequence of ids has no channels, and may have `any_length`. Ids that take part in arithmetic go on `as_floats`.
    """

    any_length = as_floats = False  # For those that were pickled without them.
    floats: Tensor

    def __init__(
        self, name: str, shape: tuple[int, ...], fixed: bool = False, any_length: bool = False, as_floats: bool = False
    ) -> None:
        super().__init__()
        self.name, self.shape, self.fixed = name, shape, fixed
        self.any_length, self.as_floats = any_length, as_floats
        if as_floats:
            self.register_buffer("floats", torch.zeros(()), persistent=False)  # It follows the module's type.

    def forward(self, x: Tensor) -> Tensor:
        if self.as_floats:
            x = x.to(torch.promote_types(self.floats.dtype, torch.float32))
        if isinstance(x, torch.fx.Proxy):  # Someone is tracing the module again, without shapes.
            return x
        channels = () if self.any_length else self.shape[:1]
        checked = self.shape if self.fixed else channels
        if x.dim() != len(self.shape) + 1 or tuple(x.shape[1 : 1 + len(checked)]) != checked:
            sizes = [*map(str, checked), *["any"] * (len(self.shape) - len(checked))]
            reason = " (the spec fixes the spatial size)" if len(checked) > 1 else ""
            raise ValueError(f"{self.name} must have shape [batch, {', '.join(sizes)}]{reason}, not {list(x.shape)}")
        return x


class WhenTraining(nn.Module):
    """Runs a layer in training mode, and gives None in eval mode."""

    def forward(self, layer: nn.Module, *inputs: Tensor | None) -> Tensor | None:
        return layer(*inputs) if self.training else None


class Join(nn.Module):
    """A join as a layer, so that `WhenTraining` can run it, and so that `add` can refuse to broadcast."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self.key = key

    def forward(self, *branches: Tensor) -> Tensor:
        if self.key == "concat":
            return torch.cat(branches, 1)
        if self.key == "add" and not isinstance(branches[0], torch.fx.Proxy):
            for branch in branches:
                if branch.shape != branches[0].shape:
                    raise ValueError(f"add needs equal shapes, not {list(branches[0].shape)} and {list(branch.shape)}")
        return functools.reduce(torch.add if self.key == "add" else torch.mul, branches)


class CollectOutputs(nn.Module):
    """Gives the live outputs as a dict, or as a tensor if there is only one."""

    def __init__(self, names: tuple[str, ...], training_only: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.names, self.training_only = names, training_only

    def forward(self, *tensors: Tensor) -> Tensor | dict[str, Tensor]:
        named = zip(self.names, tensors, strict=True)
        live = {name: tensor for name, tensor in named if self.training or name not in self.training_only}
        return live if len(live) > 1 else tensors[0]
