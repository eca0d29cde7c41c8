"""Stand-ins for the layers that torch's ONNX exporter refuses or gets wrong. Each computes what its layer does.

They may rely on the spatial size, which an ONNX file fixes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.backend.layers import UpsampleLike

_ADAPTIVE_MAX = (nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d, nn.AdaptiveMaxPool3d)
_ADAPTIVE_AVERAGE = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d)


class _AdaptivePool(nn.Module):
    """ONNX has only windows of one size. `layer` tells the size of the output."""

    def __init__(self, layer: nn.Module, is_max: bool) -> None:
        super().__init__()
        self.layer, self.is_max = layer, is_max

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        sizes, targets = x.shape[2:], self.layer(x, *others).shape[2:]
        if all(target == 1 for target in targets):
            axes = list(range(2, x.dim()))
            return x.amax(axes, keepdim=True) if self.is_max else x.mean(axes, keepdim=True)
        if not any(size % target for size, target in zip(sizes, targets, strict=True)):
            pool = getattr(functional, f"{'max' if self.is_max else 'avg'}_pool{len(sizes)}d")
            pooled: Tensor = pool(x, [size // target for size, target in zip(sizes, targets, strict=True)])
            return pooled
        for axis, (size, target) in enumerate(zip(sizes, targets, strict=True), start=2):
            windows = [range(index * size // target, -(-(index + 1) * size // target)) for index in range(target)]
            width = max(map(len, windows))
            # A short window repeats its last position, which changes no maximum and gets no weight in a mean.
            places = torch.tensor([window[min(place, len(window) - 1)] for window in windows for place in range(width)])
            shares = torch.tensor(
                [[(place < len(window)) / len(window) for place in range(width)] for window in windows]
            )
            gathered = x.movedim(axis, -1).index_select(-1, places).unflatten(-1, (target, width))
            x = (gathered.amax(-1) if self.is_max else (gathered * shares).sum(-1)).movedim(-1, axis)
        return x


def replace_layers(module: nn.Module) -> nn.Module:
    """Change `module` in place. No layer with weights is touched, so its `state_dict` stays the same."""
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            is_area = isinstance(layer, nn.Upsample | UpsampleLike) and layer.mode == "area"
            if is_area or isinstance(layer, _ADAPTIVE_MAX + _ADAPTIVE_AVERAGE):
                parent.add_module(name, _AdaptivePool(layer, isinstance(layer, _ADAPTIVE_MAX)))
    return module
