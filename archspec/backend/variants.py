"""Variants of torch's layers. Exported Python holds copies of them, so they may rely on torch alone."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional


class TokenConv(nn.Conv1d):
    """A convolution with a kernel of 1 as a product of matrices, which leaves each token's channels side by side."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)


class TokenConvNd(TokenConv):
    """For more axes than torch has a class for."""

    def __init__(self, in_channels: int, out_channels: int, rank: int, bias: bool = True) -> None:
        super().__init__(in_channels, out_channels, 1, bias=bias)
        self.weight.data = self.weight.data.view(out_channels, in_channels, *[1] * rank)


class StandardizedConv(nn.Module):
    """Makes a convolution use each filter with mean 0 and variance 1. `pad` is as in `PadsFirst`."""

    def __init__(self, *arguments: object, eps: float, pad: nn.Module | None = None, **options: object) -> None:
        super().__init__(*arguments, **options)
        self.eps, self.pad = eps, pad

    def forward(self: Any, input: Tensor) -> Tensor:
        weight = functional.layer_norm(self.weight, self.weight.shape[1:], eps=self.eps)
        output: Tensor = self._conv_forward(input if self.pad is None else self.pad(input), weight, self.bias)
        return output


class StandardizedConv1d(StandardizedConv, nn.Conv1d):
    pass


class StandardizedConv2d(StandardizedConv, nn.Conv2d):
    pass


class StandardizedConv3d(StandardizedConv, nn.Conv3d):
    pass


class BatchNormNd(nn.BatchNorm1d):
    """For more axes than torch has a class for."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(2)).reshape(input.shape)


class DropoutNd(nn.Dropout1d):
    """Drops whole maps with more axes than torch has a class for."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(2)).reshape(input.shape)


class GlobalPoolNd(nn.Module):
    """Runs a pool to one position on more axes than torch has a class for."""

    def __init__(self, pool: nn.Module) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        pooled: Tensor = self.pool(x.flatten(2))
        return pooled.reshape(*x.shape[:2], *[1] * (x.dim() - 2))


class PortablePool(nn.Module):
    """Runs an adaptive pool on the CPU where Apple's GPUs lack it or get it wrong: in 3-D, and with uneven windows."""

    def __init__(self, pool: nn.Module, size: tuple[int, ...]) -> None:
        super().__init__()
        self.pool, self.size = pool, size

    def forward(self, x: Tensor) -> Tensor:
        on_mps = isinstance(x, Tensor) and x.device.type == "mps"
        avoided = on_mps and (x.dim() > 4 or any(x.shape[2 + axis] % size for axis, size in enumerate(self.size)))
        pooled: Tensor = self.pool(x.cpu()).to(x.device) if avoided else self.pool(x)
        return pooled
