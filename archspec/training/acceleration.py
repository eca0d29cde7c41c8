"""What makes a step faster without changing what it computes, but for rounding."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from archspec.backend.layout import may_see_only_padding
from archspec.graph.graph import Graph
from archspec.inference.native import autograd
from archspec.inference.native.stability import direct_convolutions
from archspec.recipe import Recipe

_LEAST_MACS = 10**7  # For one sample. In a smaller network, converting to bfloat16 costs about what it saves.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # From glibc's malloc.h.


def choose_layout(model: nn.Module, graph: Graph, device: torch.device) -> torch.memory_format | None:
    """Put the kernels in channels-last where that is faster, which it is on CPUs as on GPUs."""
    if device.type not in ("cuda", "cpu") or any(map(may_see_only_padding, model.modules())):
        return None
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)
    return torch.channels_last


def in_layout(batch: Tensor, layout: torch.memory_format | None) -> Tensor:
    return batch.to(memory_format=layout) if layout and batch.dim() == 4 else batch


def choose_precision(graph: Graph, recipe: Recipe, device: torch.device) -> torch.dtype | None:
    """The type for autocast, or None for float32."""
    if not recipe.mixed_precision:
        return None
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    pays = device.type == "cpu" and sum(map(graph.macs, graph.nodes)) >= _LEAST_MACS
    return torch.bfloat16 if pays and cpu_has_bfloat16() else None


def cpu_has_bfloat16() -> bool:
    """oneDNN also says yes where it only emulates it, and no where its environment variable rules it out."""
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def use_faster_layers(model: nn.Module, graph: Graph, device: torch.device) -> None:
    """Change the module's layers in place. Its keys stay the same."""
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        for layer in model.modules():
            layer.__class__ = autograd.FASTER.get(type(layer), type(layer))
        direct = direct_convolutions(graph)
        for node in (node for node in graph.nodes if node.path in direct):
            model.get_submodule(graph.owner(node).path).is_direct = True  # type: ignore[assignment]
    outputs, reused = {output.node for output in graph.outputs}, {node.shares for node in graph.nodes}
    for node in graph.nodes[len(graph.inputs) :]:
        source = graph.nodes[node.inputs[0]]
        alone = node.op.kind == "activation" and graph.readers(source.id) == [node.id] and source.id not in outputs
        if not alone or any(each.shares is not None or each.id in reused for each in (source, node)):
            continue
        layer = model.get_submodule(node.path)
        norm = model.get_submodule(source.path) if source.op.kind == "normalization" else None
        if isinstance(norm, autograd.BatchNorm2d) and isinstance(layer, nn.ReLU | nn.ReLU6):
            norm.ceiling = 6 if isinstance(layer, nn.ReLU6) else math.inf
            model.set_submodule(node.path, nn.Identity())
        elif isinstance(layer, nn.ReLU) and (norm or source.op.kind == "convolution" or source.op.needs_equal_shapes):
            layer.inplace = not source.op.saved(graph.input_shapes(source), source.shape).output


@contextmanager
def tuned_process(device: torch.device) -> Iterator[None]:
    """The settings of the whole process that suit training, until it ends."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = True
        elif device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            stack.enter_context(_keeping_freed_memory())
        yield


@contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    """glibc hands each step's tensors back to the system, which must then map and clear every page for the next."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:  # To where glibc's own thresholds end up in a program that frees large blocks.
        for option, value in ((_M_MMAP_MAX, 2**16), (_M_MMAP_THRESHOLD, 2**25), (_M_TRIM_THRESHOLD, 2**26)):
            libc.mallopt(option, value)
        libc.malloc_trim(0)
