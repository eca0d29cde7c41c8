"""What makes a step faster without changing what it computes, but for rounding."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from archspec.backend.layout import may_see_only_padding
from archspec.graph.graph import Graph, Node
from archspec.inference.native.training import NativeTraining, repays
from archspec.recipe import Recipe
from archspec.training.faster_layers import FASTER
from archspec.training.processes import Processes

_LEAST_MACS = 10**7  # For one sample. In a smaller network, converting to bfloat16 costs about what it saves.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # From glibc's malloc.h.


def choose_layout(model: nn.Module, graph: Graph, device: torch.device) -> torch.memory_format | None:
    """Put the kernels in channels-last where that is faster, which it is on CPUs as on GPUs."""
    has_user_ops = any(node.op.kind == "custom" for node in graph.nodes)  # They may call `view`.
    if device.type not in ("cuda", "cpu") or has_user_ops or any(map(may_see_only_padding, model.modules())):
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


def accelerated(model: nn.Module, graph: Graph, recipe: Recipe, processes: Processes, samples: int) -> nn.Module:
    """What runs the model's training steps over a run of that many `samples`. It shares the model's weights."""
    device = processes.device
    if recipe.compile:
        return model
    use_faster_layers(model, device)
    batch_size = recipe.batch_size // processes.count
    # The engine's maps have their channels last, in which torch's kernels can crash on a window of only padding.
    is_possible = device.type == "cpu" and not any(map(may_see_only_padding, model.modules()))
    if is_possible and not recipe.memory_efficient and repays(graph, batch_size, samples):
        return NativeTraining(model)
    activate_in_place(model, graph)
    return model


def use_faster_layers(model: nn.Module, device: torch.device) -> None:
    """Change the classes of the module's layers in place. Its keys stay the same."""
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        for layer in model.modules():
            layer.__class__ = FASTER.get(type(layer), type(layer))


def activate_in_place(model: nn.Module, graph: Graph) -> None:
    """A ReLU overwrites its input if nothing needs that again."""
    for source, node in _sole_activations(graph):
        layer = model.get_submodule(node.path)
        is_new_map = source.op.kind in ("normalization", "convolution") or source.op.needs_equal_shapes
        if isinstance(layer, nn.ReLU) and is_new_map:
            layer.inplace = not source.op.saved(graph.input_shapes(source), source.shape).output


def _sole_activations(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each node that nothing but an activation reads, with that activation. Neither is used a second time."""
    outputs = {output.node for output in graph.outputs}
    reused = {node.shares for node in graph.nodes}
    for node in graph.nodes:
        if node.op.kind != "activation":
            continue
        source = graph.nodes[node.inputs[0]]
        is_sole_reader = graph.readers(source.id) == [node.id] and source.id not in outputs
        is_reused = any(each.shares is not None or each.id in reused for each in (source, node))
        if is_sole_reader and not is_reused:
            yield source, node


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
