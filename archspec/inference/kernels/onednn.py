"""oneDNN's convolution with weights packed once, and the add and the activation done while the result is in registers.

These are private ops of torch, so they are used only where `is_usable` finds that they exist and agree.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from archspec.inference.kernels.convolution import Convolution, Kernel, PlainKernel, channels_last
from archspec.verification.agreement import relative_error, tolerance

_NO_ACTIVATION: tuple[str, list[float], str] = ("none", [], "")
_ACTIVATIONS: dict[type[nn.Module], tuple[str, list[float], str]] = {
    nn.ReLU: ("relu", [], ""),
    nn.ReLU6: ("hardtanh", [0.0, 6.0], ""),
    nn.SiLU: ("swish", [], ""),
    nn.Hardswish: ("hardswish", [], ""),
}


class OneDnnKernel(Kernel):
    """A 2-D convolution on the CPU. The weights are laid out for inputs of `shape`, and serve any other."""

    def __init__(self, convolution: Convolution, shape: tuple[int, ...]) -> None:
        super().__init__(convolution)
        operators: Any = torch.ops.mkldnn
        geometry = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        packed = operators._reorder_convolution_weight(convolution.weight.contiguous(), *geometry, shape)
        self.arguments = (packed, convolution.bias, *geometry)
        self.convolve = operators._convolution_pointwise.default
        self.accumulate = operators._convolution_pointwise_.binary
        self.fused = _ACTIVATIONS.get(type(convolution.activation), _NO_ACTIVATION)  # type: ignore[arg-type]
        self.is_whole = convolution.activation is None or self.fused is not _NO_ACTIVATION
        # After an add, torch lets oneDNN apply only ReLU.
        self.adds = self.is_whole and self.fused[0] in ("none", "relu") and convolution.overwrites_residual
        self.shapes = (shape, (shape[0], len(convolution.weight), *convolution.output_size(shape[2:])))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = channels_last(x)
        y: Tensor
        if residual is None and self.is_whole:
            y = self.convolve(x, *self.arguments, *self.fused)
        elif residual is not None and self.adds and (x.shape, residual.shape) == self.shapes:
            activation = "relu" if self.fused[0] == "relu" else None
            y = self.accumulate(channels_last(residual), x, *self.arguments, "add", None, activation, [], None)
        else:
            y = self.finish(self.convolve(x, *self.arguments, *_NO_ACTIVATION), residual)
        return y


def is_usable(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled) and _agrees(dtype)


@functools.cache
def _agrees(dtype: torch.dtype) -> bool:
    """Try every form that `OneDnnKernel` uses against torch's public convolution."""
    generator = torch.Generator().manual_seed(0)
    x, residual, weight, bias = (
        torch.randn(shape, generator=generator, device="cpu").to(dtype)
        for shape in [(2, 16, 7, 6), (2, 16, 4, 6), (16, 8, 3, 1), (16,)]
    )
    try:
        for activation in [None, *(kind() for kind in _ACTIVATIONS)]:
            convolution = Convolution(weight, bias, (2, 1), (1, 0), (1, 1), 2, activation, overwrites_residual=True)
            ours, plain = OneDnnKernel(convolution, x.shape), PlainKernel(convolution)
            errors = relative_error(ours(x), plain(x)), relative_error(ours(x, residual.clone()), plain(x, residual))
            if max(errors) > tolerance(dtype, x.device):
                return False
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True
