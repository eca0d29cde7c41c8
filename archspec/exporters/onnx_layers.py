"""Stand-ins for the layers that torch's ONNX exporter refuses, gets wrong, or turns into arithmetic on shapes.

Each computes what its layer does in eval mode. They rely on the spatial size, which an ONNX file fixes. A call of the
layer that only tells the size of its output leaves nothing in the file.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.backend import layers

_ADAPTIVE_MAX = (nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d, nn.AdaptiveMaxPool3d)
_ADAPTIVE_AVERAGE = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d)


def replace_layers(module: nn.Module) -> nn.Module:
    """Change `module` in place."""
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if function := _stand_in(layer):
                parent.add_module(name, _StandIn(layer, function))
    return module


class _StandIn(nn.Module):
    def __init__(self, layer: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.layer, self.function = layer, function
        self.eval()

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(self.layer, *inputs)


def _stand_in(layer: nn.Module) -> Callable[..., Tensor] | None:
    if isinstance(layer, _ADAPTIVE_MAX + _ADAPTIVE_AVERAGE) or getattr(layer, "mode", None) == "area":
        return _adaptive_pool
    if isinstance(layer, nn.Upsample) and not all(float(factor).is_integer() for factor in _factors(layer)):
        return _fractional_upsample
    others: dict[type, Callable[..., Tensor]] = {
        layers.StochasticPool: _stochastic_pool,
        layers.ChannelLayerNorm: _layer_norm,
        layers.ChannelShuffle: _channel_shuffle,
        nn.LocalResponseNorm: _local_response_norm,
    }
    return others.get(type(layer), _rounding_pool if getattr(layer, "ceil_mode", False) else None)


def _sizes(x: Tensor) -> list[int]:
    """The spatial sizes, as constants of the trace."""
    return [int(size) for size in x.shape[2:]]


def _cropped(x: Tensor, sizes: list[int]) -> Tensor:
    return x[tuple(slice(size) for size in [None, None, *sizes])]


def _adaptive_pool(layer: nn.Module, x: Tensor, *others: Tensor) -> Tensor:
    """ONNX has only windows of one size."""
    sizes, targets, is_max = _sizes(x), _sizes(layer(x, *others)), isinstance(layer, _ADAPTIVE_MAX)
    if all(target == 1 for target in targets):
        axes = list(range(2, x.dim()))
        return x.amax(axes, keepdim=True) if is_max else x.mean(axes, keepdim=True)
    if not any(size % target for size, target in zip(sizes, targets, strict=True)):
        pool = getattr(functional, f"{'max' if is_max else 'avg'}_pool{len(sizes)}d")
        pooled: Tensor = pool(x, [size // target for size, target in zip(sizes, targets, strict=True)])
        return pooled
    for axis, (size, target) in enumerate(zip(sizes, targets, strict=True), start=2):
        windows = [range(index * size // target, -(-(index + 1) * size // target)) for index in range(target)]
        width = max(map(len, windows))
        # A short window repeats its last position, which changes no maximum and gets no weight in a mean.
        places = torch.tensor([window[min(place, len(window) - 1)] for window in windows for place in range(width)])
        shares = torch.tensor([[(place < len(window)) / len(window) for place in range(width)] for window in windows])
        before, after = _sizes(x)[: axis - 2], sizes[axis - 1 :]
        gathered = x.index_select(axis, places).reshape(-1, int(x.shape[1]), *before, target, width, *after)
        weights = shares.view(target, width, *[1] * len(after))
        x = gathered.amax(axis + 1) if is_max else (gathered * weights).sum(axis + 1)
    return x


def _factors(layer: nn.Upsample) -> tuple[float, ...]:
    return layer.scale_factor if isinstance(layer.scale_factor, tuple) else (layer.scale_factor or 1,)


def _fractional_upsample(layer: nn.Upsample, x: Tensor) -> Tensor:
    """ONNX rounds the scale to float32, which can cost a row, or pick another neighbour."""
    sizes, targets = _sizes(x), _sizes(layer(x))
    if layer.mode == "nearest":
        places = torch.arange(torch.Size(sizes).numel(), dtype=x.dtype).view(1, 1, *sizes)
        picked = layer(places).flatten()
        return x.flatten(2).index_select(2, torch.tensor(picked.long().tolist())).reshape(-1, int(x.shape[1]), *targets)
    axes = zip(sizes, targets, _factors(layer) * (len(sizes) // len(_factors(layer))), strict=True)
    # torch's linear modes copy an axis that keeps its size.
    copies = layer.mode.endswith("linear")
    raised = [1.0 if copies and size == target else factor * (1 + 2**-22) for size, target, factor in axes]
    resized: Tensor = functional.interpolate(x, None, raised, layer.mode, layer.align_corners)
    return _cropped(resized, targets)


def _rounding_pool(layer: Any, x: Tensor) -> Tensor:
    """torch leaves out a last window that starts beyond the input. Runtimes differ on that, so it is cut off."""
    pooled: Tensor = layer(x)
    fields = layer.kernel_size, layer.stride, layer.padding, getattr(layer, "dilation", 1)
    kernel, stride, padding, dilation = (torch.tensor(field) for field in fields)
    covered = (torch.tensor(_sizes(pooled)) - 1) * stride + (kernel - 1) * dilation + 1
    return _cropped(pooled, _sizes(pooled)) if (covered < torch.tensor(_sizes(x)) + 2 * padding).any() else pooled


def _stochastic_pool(layer: layers.StochasticPool, x: Tensor) -> Tensor:
    """The expected draw is the sum of a window's squares over its sum."""
    amounts = [int(amount) for amount in layer.pad.amounts(x)]
    amounts[1::2] = [amount + stride for amount, stride in zip(amounts[1::2], layer.pad.stride[::-1], strict=True)]
    values, pool = functional.pad(x.relu(), amounts), getattr(functional, f"avg_pool{x.dim() - 2}d")
    squares, total = (pool(one, layer.pad.kernel, layer.pad.stride) for one in (values * values, values))
    return _cropped(squares / total.masked_fill(total == 0, 1), _sizes(layer(x)))


def _layer_norm(layer: nn.LayerNorm, x: Tensor) -> Tensor:
    """The exporter writes a negative axis of `movedim` into the file as it is."""
    last = x.dim() - 1
    return nn.LayerNorm.forward(layer, x.movedim(1, last)).movedim(last, 1)


def _channel_shuffle(layer: layers.ChannelShuffle, x: Tensor) -> Tensor:
    channels, sizes = int(x.shape[1]), _sizes(x)
    return x.reshape(-1, layer.groups, channels // layer.groups, *sizes).transpose(1, 2).reshape(-1, channels, *sizes)


def _local_response_norm(layer: nn.LocalResponseNorm, x: Tensor) -> Tensor:
    """torch's own form has an `If` node, which few runtimes optimise."""
    channels, sizes = int(x.shape[1]), _sizes(x)
    squares = (x * x).reshape(-1, 1, channels, torch.Size(sizes).numel())
    padded = functional.pad(squares, [0, 0, layer.size // 2, (layer.size - 1) // 2])
    means = functional.avg_pool2d(padded, (layer.size, 1), stride=1).reshape(-1, channels, *sizes)
    return x / (means * layer.alpha + layer.k).pow(layer.beta)
