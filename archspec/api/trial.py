"""Checks of a compiled module against the analysis, and of a device and the tuned path against the CPU."""

import warnings
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, fx, nn

from archspec.backend.boundary import CollectOutputs, WhenTraining
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node
from archspec.inference.model import OptimizedModel, optimize
from archspec.inference.timing import Latency, measure_latency
from archspec.ops.base import show_shape
from archspec.ops.joins import Join
from archspec.verification import Agreement, Specimen, full_precision, least_favourable, random_batch, small

_TIMED_SECONDS = 0.2  # Enough for a first figure. `bench` takes longer.


@dataclass(frozen=True)
class Trial:
    """How a device runs a module. Both agreements are with the plain module on the CPU."""

    plain: Agreement | None  # None on the CPU itself.
    tuned: Agreement
    is_tuned: bool  # False if `optimize` rejected its own result, and runs the plain module.
    latency: Latency | None  # None if the result is wrong.

    @property
    def fault(self) -> str | None:
        if self.plain and not self.plain.holds:
            return f"the module's outputs on this device differ from those on the CPU by {self.plain.error:.1e}"
        return None if self.tuned.holds else "the tuned path does not give the plain module's outputs"


@torch.no_grad()
def check_analysis(graph: Graph, model: nn.Module) -> None:
    """Run a sample, training-only heads included. Raises at the first figure that is not as analysed."""
    graph = small(graph)
    analysed, counted = sum(map(graph.parameters, graph.nodes)), sum(one.numel() for one in model.parameters())
    if analysed != counted:
        raise ArchspecError(f"the analysis counts {analysed:,} parameters, but the module has {counted:,}")

    def compare(id: int, tensor: Tensor) -> None:
        node = graph.nodes[id]
        if tensor.shape != (1, *node.shape):
            found = show_shape(tuple(tensor.shape[1:]))
            raise ArchspecError(f"`{node.path}` was analysed as {show_shape(node.shape)}, but gives {found}")

    turns: dict[nn.Module, deque[Node]] = {}  # A reused layer runs once for each of its nodes.
    for node in graph.nodes[len(graph.inputs) :]:
        if not isinstance(node.op, Join):
            owner = node if node.shares is None else graph.nodes[node.shares]
            turns.setdefault(model.get_submodule(owner.path), deque()).append(node)

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        node = turns[layer].popleft()
        for id, tensor in zip((*node.inputs, node.id), (*inputs, output), strict=True):
            compare(id, tensor)

    modes = {layer: layer.training for layer in model.modules()}
    hooks = [layer.register_forward_hook(watch) for layer in turns]
    try:
        for layer in modes:  # Heads run, and statistics stay as they are.
            layer.training = isinstance(layer, WhenTraining | CollectOutputs)
        results = model(*random_batch(graph, 1))
    finally:
        for hook in hooks:
            hook.remove()
        for layer, mode in modes.items():
            layer.training = mode
    for output in graph.outputs:
        compare(output.node, (results if isinstance(results, dict) else {output.name: results})[output.name])


@torch.no_grad()
def try_device(graph: Graph, specimens: Iterable[Specimen], device: torch.device, batch: int) -> Trial:
    """Check each of the modules, and then time the last. They are left on the device."""
    trial, plain, tuned = small(graph), [], []
    for module, reference in specimens:
        if device.type != "cpu":
            plain.append(reference.check(module.to(device), device=device))
        with full_precision(device):
            fast, example = _tuned(trial, module, device, batch)
        tuned.append(reference.check(fast, batch, device))
        if fast.engine == "eager" and reference.is_steady:  # It agrees with itself, and rounding is not the cause.
            tuned.append(Agreement(float("inf"), reference.allowed))
    latency = None
    if all(agreement.holds for agreement in plain + tuned):
        if trial is not graph or device.type == "cuda":  # Timed as it will run: at its own size, and with TF32.
            fast, example = _tuned(graph, module, device, batch)
        latency = measure_latency(lambda: fast(*example), device, seconds=_TIMED_SECONDS)
    return Trial(least_favourable(plain) if plain else None, least_favourable(tuned), fast.engine != "eager", latency)


def _tuned(
    graph: Graph, module: fx.GraphModule, device: torch.device, batch: int
) -> tuple[OptimizedModel, tuple[Tensor, ...]]:
    # Other samples than the reference's, so a result that ignores its input cannot pass.
    example = random_batch(graph, batch, seed=2, device=device)
    with warnings.catch_warnings(action="ignore"):  # The trial reports a fallback.
        return optimize(module, example), example
