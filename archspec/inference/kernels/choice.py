"""Chooses a convolution's kernel from a model of its cost.

Timing the candidates would take longer than `optimize` may, would see warm weights that a whole network never has, and
would let the last digits of a result depend on the machine's load.
"""

import math

import torch

from archspec.inference.kernels import onednn
from archspec.inference.kernels.convolution import Convolution, Kernel, MatrixKernel, PlainKernel
from archspec.inference.kernels.cudnn import cudnn_kernel
from archspec.inference.kernels.winograd import Axis, WinogradKernel, tilings

# Per microsecond and thread, fitted on an AMD EPYC with AVX2. AVX-512 is taken to double the first.
_MULTIPLIES = 42_000
_SPARSE_MULTIPLIES = 18_000
_WEIGHTS_FROM_MEMORY = 4_000
_WEIGHTS_REPACKED = 2_500  # A matrix product lays its weights out anew on every call.
# Microseconds that a call takes whatever its size.
_ONEDNN_START = 70
_WINOGRAD_START = 70


def choose_kernel(convolution: Convolution, shape: tuple[int, ...]) -> Kernel:
    """The kernel that should be fastest on a batch of `shape`."""
    weight = convolution.weight
    if weight.ndim == 4 and weight.is_cuda:
        return cudnn_kernel(convolution, shape) or PlainKernel(convolution)
    if weight.ndim != 4 or not weight.is_cpu or not onednn.is_usable(weight.dtype):
        return PlainKernel(convolution)
    capability = torch.backends.cpu.get_cpu_capability()
    if weight.dtype == torch.float32 and capability in ("AVX2", "AVX512"):
        if (
            convolution.is_pointwise
            and _repacking(weight.numel()) < _ONEDNN_START
            and not convolution.overwrites_residual
        ):
            return MatrixKernel(convolution)
        if winograd := _winograd(convolution, shape, _MULTIPLIES * (2 if capability == "AVX512" else 1)):
            return winograd
    return onednn.OneDnnKernel(convolution, shape)


def _repacking(weights: int) -> float:
    return weights / _WEIGHTS_REPACKED / torch.get_num_threads()


def _winograd(convolution: Convolution, shape: tuple[int, ...], rate: float) -> Kernel | None:
    """The best Winograd kernel, if one should beat the direct convolution clearly."""
    weight, size = convolution.weight, convolution.output_size(shape[2:])
    if {convolution.groups, *convolution.stride, *convolution.dilation} != {1}:
        return None
    threads, (outputs, inputs) = torch.get_num_threads(), weight.shape[:2]

    def tile_count(axes: tuple[Axis, Axis]) -> int:
        return shape[0] * math.prod(math.ceil(length / axis.tile) for length, axis in zip(size, axes, strict=True))

    def cost(axes: tuple[Axis, Axis]) -> float:
        weights = axes[0].span * axes[1].span * inputs * outputs
        spread, gather = (axes[0].nonzeros[side] * axes[1].nonzeros[side] for side in (0, 1))
        transforms = (spread * _in_vectors(inputs) + gather * _in_vectors(outputs)) / _SPARSE_MULTIPLIES
        work = tile_count(axes) * (weights / rate + transforms) + weights / _WEIGHTS_FROM_MEMORY
        return _WINOGRAD_START + min(_repacking(weights), _ONEDNN_START) + work / threads

    direct = _ONEDNN_START + shape[0] * math.prod(size) * weight.numel() / rate / threads
    axes = min(tilings(weight.shape[2:]), key=cost, default=None)
    if axes is None or cost(axes) > 0.95 * direct:
        return None
    packs = _repacking(axes[0].span * axes[1].span * inputs * outputs) > 2 * _ONEDNN_START
    return WinogradKernel(convolution, axes, tile_count(axes) if packs else None)


def _in_vectors(channels: int) -> int:
    """What a row costs `embedding_bag`: whole vectors of eight, and one more to find it."""
    return 8 * math.ceil(channels / 8) + 8
