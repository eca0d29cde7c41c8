"""The layers that torch.nn lacks. Exported Python holds copies of them, so they may rely on torch alone."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Sizes = tuple[int, ...]
Layer = TypeVar("Layer", bound=nn.Module)


def start_values(tensor: Tensor, init: str | float) -> Tensor:
    """Fill a tensor with a number, or as one of a convolution's `init` words says. A flat one is a single filter."""
    filters = tensor if tensor.dim() > 1 else tensor[None]
    if init == "pytorch":
        nn.init.kaiming_uniform_(filters, a=math.sqrt(5))
    elif init == "he":
        nn.init.kaiming_normal_(filters, nonlinearity="relu")
    elif init == "xavier":
        nn.init.xavier_uniform_(filters)
    elif init == "trunc_normal":
        nn.init.trunc_normal_(filters, std=0.02, a=-0.04, b=0.04)
    else:
        nn.init.constant_(tensor, 0.0 if init in ("zeros", "stored") else float(init))
    return tensor


def initialized(layer: Layer, weight: str | float | None = None, bias: float | None = None) -> Layer:
    """Give a layer another initialisation than PyTorch's."""
    for name, init in (("weight", weight), ("bias", bias)):
        if init is not None:
            start_values(layer.get_parameter(name).data, init)
    return layer


def safe_view(x: Tensor) -> Tensor:
    """A copy on Apple's GPUs, where a convolution misreads a slice of a channels-last tensor (pytorch issue 180984)."""
    return x.contiguous() if isinstance(x, Tensor) and x.device.type == "mps" else x


class WindowPadding(nn.Module):
    """The padding that a sliding window needs, as `functional.pad` takes it. Any odd position goes at the end."""

    mode = "constant"  # For those that were pickled without one.

    def __init__(
        self, padding: str | Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes, mode: str = "constant"
    ) -> None:
        super().__init__()
        self.padding, self.kernel, self.stride, self.dilation, self.mode = padding, kernel, stride, dilation, mode

    def amounts(self, x: Tensor) -> list[int]:
        amounts: list[int] = []
        for axis in reversed(range(len(self.kernel))):
            total = self.dilation[axis] * (self.kernel[axis] - 1)
            if self.padding == "same_tf":
                total = max(0, total - (x.shape[2 + axis] - 1) % self.stride[axis])
            elif not isinstance(self.padding, str):
                total = 2 * self.padding[axis]
            before = total if self.padding == "causal" else total // 2
            amounts += [before, total - before]
        return amounts

    def forward(self, x: Tensor, value: float = 0.0) -> Tensor:
        return functional.pad(x, self.amounts(x), self.mode, value)

    def extra_repr(self) -> str:
        return str(self.padding)


class PadsFirst(nn.Module):
    """Makes a convolution pad with `pad`, for padding that is uneven or depends on the input's size."""

    def __init__(self, *arguments: object, pad: WindowPadding, **options: object) -> None:
        super().__init__(*arguments, **options)
        self.pad = pad

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = super().forward(self.pad(input))
        return output


class PaddedConv1d(PadsFirst, nn.Conv1d):
    pass


class PaddedConv2d(PadsFirst, nn.Conv2d):
    pass


class PaddedConv3d(PadsFirst, nn.Conv3d):
    pass


class PaddedPool(nn.Module):
    """A pool with padding that torch's own cannot express."""

    def __init__(self, pool: nn.Module, pad: WindowPadding, value: float = 0.0, count_pad: bool = True) -> None:
        super().__init__()
        self.pool, self.pad, self.value, self.count_pad = pool, pad, value, count_pad

    def forward(self, x: Tensor) -> Tensor:
        pooled: Tensor = self.pool(self.pad(x, self.value))
        if not self.count_pad:
            pooled = pooled / self.pool(self.pad(torch.ones_like(x[:, :1])))
        return pooled


class ConnectedConv(nn.Module):
    """A convolution in which each output map reads only the input maps listed for it, with one kernel for each."""

    def __init__(self, connections: Sequence[Sequence[int]], pad: WindowPadding, bias: bool = True) -> None:
        super().__init__()
        self.connections, self.pad = connections, pad
        self.sources = [source for row in connections for source in row]
        self.weight = nn.Parameter(torch.empty(len(self.sources), *pad.kernel))
        self.bias = nn.Parameter(torch.empty(len(connections))) if bias else None
        bound = (self.weight.numel() / len(connections)) ** -0.5  # PyTorch's rule, on the mean fan-in.
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)
        width = max(self.sources) + 1
        slots = torch.zeros(len(connections), width, dtype=torch.long)
        targets = [target for target, row in enumerate(connections) for _ in row]
        slots[targets, self.sources] = torch.arange(1, len(targets) + 1)
        self.slots: Tensor
        self.register_buffer("slots", slots, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        # Slot 0 is a kernel of zeros, for the pairs of maps that are not connected.
        weight = torch.cat([torch.zeros_like(self.weight[:1]), self.weight])[self.slots]
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[x.dim() - 3]
        return convolve(self.pad(x[:, : weight.shape[1]]), weight, self.bias, self.pad.stride, 0, self.pad.dilation)


class StochasticPool(nn.Module):
    """Draws a value from each window in proportion to its size. In eval mode, gives the expected value."""

    def __init__(self, pad: WindowPadding, ceil_mode: bool = False) -> None:
        super().__init__()
        self.pad, self.ceil_mode = pad, ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        amounts = self.pad.amounts(x)
        windows = functional.pad(x.relu(), amounts)
        for axis, (kernel, stride) in enumerate(zip(self.pad.kernel, self.pad.stride, strict=True)):
            size = windows.shape[2 + axis]
            missing = -(size - kernel) % stride if self.ceil_mode else 0
            # As in torch's pools, a partial window must start before the padding at the end.
            if missing and size + missing - kernel < size - amounts[-1 - 2 * axis]:
                windows = functional.pad(windows, [0, 0] * (windows.dim() - 3 - axis) + [0, missing])
            windows = windows.unfold(2 + axis, kernel, stride)
        windows = windows.flatten(x.dim())
        if self.training:
            # The largest of value / Exponential(1) is drawn in proportion to value.
            noise = -torch.rand_like(windows, dtype=torch.float32).log()
            return windows.gather(-1, (windows / noise).argmax(-1, keepdim=True)).squeeze(-1)
        total = windows.sum(-1, keepdim=True)
        return (windows * (windows / total.masked_fill(total == 0, 1))).sum(-1)


class ChannelMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1, keepdim=True)


class ChannelMax(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.amax(1, keepdim=True)


class ChannelLayerNorm(nn.LayerNorm):
    """Layer normalisation over the channels at each position."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class Abs(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.abs()


class DropPath(nn.Module):
    """Stochastic depth: in training, zeroes each sample with chance `p` and scales the others up."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        return x * functional.dropout(x.new_ones([x.shape[0]] + [1] * (x.dim() - 1)), self.p)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class WithConstants(nn.Module):
    """A layer with tensors that follow from its arguments. They move with it, and stay out of its `state_dict`."""

    def constants(self) -> dict[str, Tensor]:
        """By name, in float64."""
        raise NotImplementedError

    def register_constants(self) -> None:
        for name, values in self.constants().items():
            self.register_buffer(name, values.to(torch.get_default_dtype()), persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """After `to` or `double`, the values are written again, so that they have all the digits of their type."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, values in self.constants().items():
            setattr(self, name, values.to(getattr(self, name)))
        return self


class Scale(WithConstants):
    """`x * by + shift` with constants, each a number or one per channel."""

    factors: Tensor
    offsets: Tensor

    def __init__(self, by: float | tuple[float, ...] = 1.0, shift: float | tuple[float, ...] = 0.0) -> None:
        super().__init__()
        self.by, self.shift = by, shift
        self.register_constants()

    def constants(self) -> dict[str, Tensor]:
        given = (("factors", self.by), ("offsets", self.shift))
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in given if isinstance(value, tuple)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if not self._buffers:  # Pickles of format 2 have none.
            self.register_constants()

    def forward(self, x: Tensor) -> Tensor:
        by = self.per_channel(self.factors, x) if isinstance(self.by, tuple) else self.by
        shift = self.per_channel(self.offsets, x) if isinstance(self.shift, tuple) else self.shift
        return x * by if self.shift == 0 else x * by + shift

    @staticmethod
    def per_channel(values: Tensor, x: Tensor) -> Tensor:
        return values.to(x.device, x.dtype).view([-1] + [1] * (x.dim() - 2))

    def extra_repr(self) -> str:
        return f"by={self.by}, shift={self.shift}"


class LearnedScale(nn.Module):
    """`x * weight + bias` per channel. Each exists only if its initial value is given."""

    def __init__(
        self, channels: int, by: float | tuple[float, ...] | None = None, shift: float | tuple[float, ...] | None = None
    ) -> None:
        super().__init__()
        self.weight = None if by is None else nn.Parameter(torch.ones(channels) * torch.tensor(by))
        self.bias = None if shift is None else nn.Parameter(torch.ones(channels) * torch.tensor(shift))

    def forward(self, x: Tensor) -> Tensor:
        shape = [-1] + [1] * (x.dim() - 2)
        if self.weight is not None:
            x = x * self.weight.view(shape)
        return x if self.bias is None else x + self.bias.view(shape)


class Reshape(nn.Module):
    def __init__(self, shape: Sizes) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], *self.shape)

    def extra_repr(self) -> str:
        return str(self.shape)


class ChannelShuffle(nn.Module):
    """Unlike torch's, it also takes flat inputs and exports to ONNX."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, 1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)

    def extra_repr(self) -> str:
        return f"groups={self.groups}"


class Slice(nn.Module):
    """A view of `start:stop` along `dim`, where 1 is the channels."""

    def __init__(self, start: int, stop: int | None, dim: int = 1) -> None:
        super().__init__()
        self.start, self.stop, self.dim = start, stop, dim

    def forward(self, x: Tensor) -> Tensor:
        return safe_view(x[(slice(None),) * self.dim + (slice(self.start, self.stop),)])

    def extra_repr(self) -> str:
        return f"{self.start}:{self.stop}, dim={self.dim}"


class Crop(nn.Module):
    """A view of its first input with the size of its second along `dims`, where 2 is the first spatial one."""

    def __init__(self, dims: Sizes, keep: str = "center") -> None:
        super().__init__()
        self.dims, self.keep = dims, keep

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        halves = {"first": 0, "center": 1, "last": 2}[self.keep]
        for dim in self.dims:
            x = x.narrow(dim, (x.shape[dim] - like.shape[dim]) * halves // 2, like.shape[dim])
        return safe_view(x)


class UpsampleLike(nn.Module):
    """Resizes its first input to the spatial size of its second."""

    def __init__(self, mode: str = "nearest", align_corners: bool | None = None) -> None:
        super().__init__()
        self.mode, self.align_corners = mode, align_corners

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        resized: Tensor = functional.interpolate(x, like.shape[2:], mode=self.mode, align_corners=self.align_corners)
        return resized


class GridSample(nn.Module):
    """Reads a map at the positions of a grid whose channels are x and y."""

    def __init__(self, mode: str = "bilinear", padding: str = "zeros", align_corners: bool = False) -> None:
        super().__init__()
        self.mode, self.padding, self.align_corners = mode, padding, align_corners

    def forward(self, x: Tensor, grid: Tensor) -> Tensor:
        return functional.grid_sample(x, grid.movedim(1, -1), self.mode, self.padding, self.align_corners)


class Rbf(nn.Module):
    """Minus the squared distance to each of `out` fixed centres of 1 and -1."""

    def __init__(self, features: int, out: int) -> None:
        super().__init__()
        bits = torch.randint(2, (out, features), generator=torch.Generator().manual_seed(0), device="cpu")
        # The first columns count in binary, so that no two centres are equal.
        digits = math.ceil(math.log2(out))
        bits[:, :digits] = torch.arange(out, device="cpu")[:, None] >> torch.arange(digits, device="cpu") & 1
        self.centres: Tensor
        self.register_buffer("centres", 2.0 * bits - 1)

    def forward(self, x: Tensor) -> Tensor:
        return -(x[:, None] - self.centres).square().sum(-1)
