"""What `archspec compile` runs: the module against the analysis, and the tuned path against the module."""

import warnings
from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor, fx, nn

from archspec.backend.boundary import CollectOutputs, WhenTraining
from archspec.diagnostics import ArchspecError
from archspec.exporters.probe import Agreement, Reference, least_favourable, random_batch, random_copy
from archspec.graph.graph import MAIN_OUTPUT, Graph, Node
from archspec.inference.model import OptimizedModel, optimize
from archspec.inference.timing import Latency, measure_latency
from archspec.ops.base import show_shape
from archspec.ops.joins import Join
from archspec.verification.agreement import tolerance


@dataclass(frozen=True)
class Trial:
    agreement: Agreement
    latency: Latency
    is_tuned: bool  # False if `optimize` rejected its own result, and runs the plain module.


@torch.no_grad()
def confirm_analysis(graph: Graph, model: nn.Module, device: torch.device) -> None:
    """Run a sample, training-only heads included. Raises at the first figure that is not as analysed."""
    analysed, counted = sum(map(graph.parameters, graph.nodes)), sum(one.numel() for one in model.parameters())
    if analysed != counted:
        raise ArchspecError(f"the analysis counts {analysed:,} parameters, but the module has {counted:,}")

    def confirm(id: int, tensor: Tensor) -> None:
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
            confirm(id, tensor)

    modes = {layer: layer.training for layer in model.modules()}
    hooks = [layer.register_forward_hook(watch) for layer in turns]
    try:
        for layer in modes:  # Heads run, and statistics stay as they are.
            layer.training = isinstance(layer, WhenTraining | CollectOutputs)
        results = model(*random_batch(graph, 1, device=device))
    finally:
        for hook in hooks:
            hook.remove()
        for layer, mode in modes.items():
            layer.training = mode
    for output in graph.outputs:
        confirm(output.node, (results if isinstance(results, dict) else {MAIN_OUTPUT: results})[output.name])


@torch.no_grad()
def try_tuned(graph: Graph, model: fx.GraphModule, device: torch.device, batch: int, is_trained: bool) -> Trial:
    """Compare on random weights, and on the model's own if it `is_trained`. Fresh ones would hide a mistake."""
    example = random_batch(graph, batch, seed=2, device=device)
    fast, agreement = _compare(graph, random_copy(graph, model).to(device), example)
    if is_trained and agreement.holds:
        fast, own = _compare(graph, model.eval(), example)
        agreement = least_favourable([agreement, own])
    return Trial(agreement, measure_latency(lambda: fast(*example), device), fast.engine != "eager")


def _compare(graph: Graph, module: fx.GraphModule, example: tuple[Tensor, ...]) -> tuple[OptimizedModel, Agreement]:
    device, batch = example[0].device, len(example[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A fallback is reported below.
        fast = optimize(module, example)
    # Other samples than it was tuned on, so a result that ignores its input cannot pass.
    reference = Reference(module, random_batch(graph, max(2, batch), device=device))
    agreement = reference.judge(fast(*(x[:batch] for x in reference.inputs)), samples=batch)
    if fast.engine == "eager" and reference.allowed == tolerance(fast.dtype, device):
        # The plain module would agree with itself, and the network is too steady for rounding to be the cause.
        return fast, Agreement(float("inf"), reference.allowed)
    return fast, agreement
