"""cuDNN's convolution with the bias, the residual add and ReLU in the same launch.

These ops of torch are undocumented, so each layer uses them only after they have run on its shape and agreed.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from archspec.inference.kernels.convolution import Convolution, Kernel, PlainKernel, channels_last
from archspec.verification.agreement import relative_error, tolerance


class CudnnKernel(PlainKernel):
    """A 2-D convolution followed by ReLU, on CUDA. Other shapes than the one tried take the plain path."""

    def __init__(self, convolution: Convolution, shape: tuple[int, ...]) -> None:
        super().__init__(convolution)
        self.shape = shape
        self.output_shape = (shape[0], len(self.weight), *convolution.output_size(shape[2:]))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if x.shape != self.shape or (residual is not None and residual.shape != self.output_shape):
            return super().forward(x, residual)
        x = channels_last(x)
        if residual is None:
            return torch.cudnn_convolution_relu(x, self.weight, self.bias, *self.geometry)
        return torch.cudnn_convolution_add_relu(x, self.weight, channels_last(residual), 1, self.bias, *self.geometry)


def cudnn_kernel(convolution: Convolution, shape: tuple[int, ...]) -> Kernel | None:
    """The fused kernel for inputs of `shape`, if cuDNN has one that agrees with the plain convolution."""
    weight = convolution.weight
    fits = type(convolution.activation) is nn.ReLU and convolution.groups == 1 and convolution.bias is not None
    if not (fits and torch.backends.cudnn.enabled):
        return None
    fused, plain = CudnnKernel(convolution, shape), PlainKernel(convolution)
    generator = torch.Generator(weight.device).manual_seed(0)
    x, residual = (
        torch.randn(size, generator=generator, device=weight.device, dtype=weight.dtype)
        for size in (shape, fused.output_shape)
    )
    try:
        with timing_algorithms():
            results = fused(x), fused(x, residual)
    except (AttributeError, RuntimeError, TypeError):
        return None
    expected = plain(x[-1:]), plain(x[-1:], residual[-1:])
    error = max(relative_error(ours[-1:], theirs) for ours, theirs in zip(results, expected, strict=True))
    return fused if error <= tolerance(weight.dtype, weight.device) else None


@contextmanager
def timing_algorithms() -> Iterator[None]:
    """Makes cuDNN time its algorithms for each new convolution. torch remembers the best one afterwards."""
    backend = torch.backends.cudnn
    before = backend.benchmark
    backend.benchmark = before or not (backend.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        backend.benchmark = before
