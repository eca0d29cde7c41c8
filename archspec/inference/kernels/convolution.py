"""What every kernel computes, `activation(convolution(x) + residual)`, and the two kernels that any torch has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Convolution:
    """A zero-padded convolution of any rank, and what is fused behind it."""

    weight: Tensor
    bias: Tensor | None
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    activation: nn.Module | None = None
    overwrites_residual: bool = False

    @property
    def is_pointwise(self) -> bool:
        """Whether this is one matrix applied to every position of the input."""
        return self.groups == 1 and {*self.weight.shape[2:], *self.stride} == {1} and not any(self.padding)

    def output_size(self, size: tuple[int, ...]) -> tuple[int, ...]:
        axes = zip(size, self.weight.shape[2:], self.stride, self.padding, self.dilation, strict=True)
        return tuple((n + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for n, kernel, step, pad, gap in axes)


class Kernel(nn.Module, ABC):
    """Computes a `Convolution` at any input size. Its result shares memory with nothing that is still read."""

    def __init__(self, convolution: Convolution) -> None:
        super().__init__()
        self.activation = convolution.activation
        self.geometry = (convolution.stride, convolution.padding, convolution.dilation, convolution.groups)

    @abstractmethod
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor: ...

    def finish(self, y: Tensor, residual: Tensor | None) -> Tensor:
        if residual is not None:
            y = y.add_(residual) if y.shape == residual.shape else y + residual
        activation = self.activation
        return y if activation is None else activation.forward(y)


class PlainKernel(Kernel):
    """torch's own convolution: right on every device, rank and dtype."""

    def __init__(self, convolution: Convolution) -> None:
        super().__init__(convolution)
        self.weight, self.bias = channels_last(convolution.weight), convolution.bias
        self.convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[self.weight.ndim - 3]

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.finish(self.convolve(x, self.weight, self.bias, *self.geometry), residual)


class MatrixKernel(Kernel):
    """A pointwise 2-D convolution as one matrix product, which starts in a tenth of a convolution's time."""

    def __init__(self, convolution: Convolution) -> None:
        super().__init__(convolution)
        self.weight, self.bias = convolution.weight.flatten(1).t().contiguous(), convolution.bias

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        batch, _, height, width = x.shape
        rows = to_rows(x)
        y = torch.mm(rows, self.weight) if self.bias is None else torch.addmm(self.bias, rows, self.weight)
        return self.finish(from_rows(y, batch, height, width), residual)


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def to_rows(x: Tensor) -> Tensor:
    """One row per position; a view if `x` is channels-last."""
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def from_rows(rows: Tensor, batch: int, height: int, width: int) -> Tensor:
    return rows.view(batch, height, width, rows.shape[1]).permute(0, 3, 1, 2)
