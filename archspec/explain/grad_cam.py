"""Grad-CAM and guided Grad-CAM (Selvaraju et al., 2017): where in a sample a class's evidence lies."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from archspec.diagnostics import ArchspecError
from archspec.explain.grids import centred, show_image
from archspec.explain.positions import places
from archspec.explain.trained import TrainedNetwork
from archspec.graph.graph import Graph, Node
from archspec.ops.base import show_shape
from archspec.views.figures import COLORS, caption, figure

# These close a gate or make probabilities. They detect no feature, so the guided rule does not apply to them.
_GATES = ("sigmoid", "hardsigmoid", "softmax", "log_softmax")


@dataclass(frozen=True)
class Evidence:
    """What speaks for one class, or raises one number, in one sample."""

    name: str
    target: int
    label: str
    probability: float | None  # For segmentation, the mean over the class's region.
    value: float | None  # For regression, in the targets' own units.
    heat: torch.Tensor = field(repr=False)  # For each position of the input, from 0 (nothing) to 1 (the most).
    guided: torch.Tensor = field(repr=False)  # The guided gradient with respect to the input.
    pixels: torch.Tensor = field(repr=False)  # The input as the network saw it, for showing.


def default_layer(network: TrainedNetwork) -> Node:
    """The last map. If a class token gathers the evidence, the other tokens matter only up to the last attention."""
    layer, nodes = network.last_map(), network.main_nodes()
    has_class_token = len(places(network.graph, layer).unique()) < math.prod(layer.shape[1:])
    if has_class_token and (attention := [node for node in nodes if node.op.kind == "attention"]):
        norms = (node for node in reversed(nodes) if node.id < attention[-1].id and node.op.kind == "normalization")
        return next(norms, network.graph.nodes[attention[-1].inputs[0]])
    return layer


def grad_cam(
    network: TrainedNetwork, inputs: Sequence[torch.Tensor], layer: Node, target: int | None = None, name: str = ""
) -> Evidence:
    """The evidence at `layer` for `target`, or else the likeliest class. Each input is a normalised batch of one."""
    graph, task = network.graph, network.task
    if layer.id not in graph.needed_for([graph.outputs[0].node]):
        raise ArchspecError(f"`{layer.path}` does not lead to the main output, so it holds no evidence for a class")
    grid, sources = places(graph, layer), graph.needed_for([layer.id])
    source = next((node for node in graph.inputs if node.id in sources and len(node.shape) - 1 == grid.dim()), None)
    if source is None or not 1 <= grid.dim() <= 3 or layer not in network.main_nodes():
        raise ArchspecError(
            f"Grad-CAM needs a layer whose positions are those of the input, "
            f"but `{layer.path}` gives {show_shape(layer.shape)}"
        )
    module = network.module_for(scores=task.node, maps=layer)
    inputs = [part.to(network.device).clone().requires_grad_() for part in inputs]
    sample = inputs[source.id]
    outputs = module(*inputs)
    logits = network.logits(outputs["scores"])[0].reshape(len(task.classes), -1)
    chosen, region = _choose(logits.detach(), target)
    (gradient,) = torch.autograd.grad(logits[chosen, region].mean(), outputs["maps"])
    maps, gradient = (each[0].detach().flatten(1)[:, grid.flatten()] for each in (outputs["maps"], gradient))
    heat = (gradient.mean(1, keepdim=True) * maps).sum(0).relu().view(1, 1, *grid.shape)
    heat = functional.interpolate(heat, sample.shape[2:], mode=("linear", "bilinear", "trilinear")[grid.dim() - 1])
    with _guided(graph, module):
        again = network.logits(module(*inputs)["scores"])[0].reshape(logits.shape)
        (guided,) = torch.autograd.grad(again[chosen, region].mean(), sample)
    scores = task.read(outputs["scores"].detach())
    read = task.probabilities(scores) if task.reads_logits else task.values(scores)  # type: ignore[attr-defined]
    amount = float(read[0].reshape(logits.shape)[chosen, region].mean())
    seen = sample[0].detach().cpu()
    return Evidence(
        name,
        chosen,
        network.label(chosen),
        probability=amount if task.reads_logits else None,
        value=None if task.reads_logits else amount,
        heat=(heat / heat.max().clamp_min(1e-30))[0, 0].cpu(),
        guided=guided[0].cpu(),
        pixels=network.pixels(seen) if source.id == 0 else centred(seen),
    )


def _choose(logits: torch.Tensor, target: int | None) -> tuple[int, torch.Tensor]:
    """From each class's score at each position, the class to explain and the positions that count.

    For a mask these are the class's own (Vinogradova et al., 2020), and the default is the largest after the first.
    """
    winners = logits.argmax(0)
    if target is None:
        areas = winners.bincount(minlength=len(logits))
        target = 1 + int(areas[1:].argmax()) if areas[1:].any() else 0
    region = winners == target
    return target, region if region.any() else ~region


@contextmanager
def _guided(graph: Graph, module: nn.Module) -> Iterator[None]:
    """Let only positive gradients pass back through activations (Springenberg et al., 2015)."""

    def clip(layer: nn.Module, inputs: object, output: torch.Tensor) -> torch.Tensor:
        # On a view, so that the gradient is clipped once even if the next layer is an activation too.
        view = output.view_as(output)
        view.register_hook(torch.relu)
        return view

    paths = {node.path for node in graph.nodes if node.op.kind == "activation" and node.op.key not in _GATES}
    with ExitStack() as hooks:
        for path, layer in module.named_modules():
            if path in paths:
                hooks.enter_context(layer.register_forward_hook(clip))
        yield


def draw_grad_cam(path: Path, network: TrainedNetwork, layer: Node, found: Sequence[Evidence]) -> None:
    """A column for each sample: the sample, its heat map, and the guided gradient within that map."""
    size = found[0].heat.shape
    width, aspect = (4, 0.4) if len(size) == 1 else (2.2, min(1.5, size[-2] / size[-1]))
    with figure(path, width * len(found) + 0.4, 3 * width * aspect + 1) as canvas:
        canvas.suptitle(f"{caption(network.graph.name)}: evidence at {network.name_of(layer)}")
        for (top, middle, bottom), evidence in zip(canvas.subplots(3, len(found), squeeze=False).T, found, strict=True):
            pixels, heat, where = evidence.pixels, evidence.heat, ""
            detail = evidence.guided * heat
            if heat.dim() == 3:
                depth = int(heat.sum((1, 2)).argmax())
                pixels, heat, detail, where = pixels[:, depth], heat[depth], detail[:, depth], f", slice {depth}"
            (_show_signal if heat.dim() == 1 else _show_picture)(top, middle, bottom, pixels, heat, detail)
            amount = f"{evidence.value:.4g}" if evidence.probability is None else f"{evidence.probability:.0%}"
            top.set_title(f"{caption(evidence.name, 30)}\n{caption(evidence.label, 24)}: {amount}")
            middle.set_title(f"Grad-CAM{where}" if heat.any() else "Grad-CAM: no evidence here")
            bottom.set_title("guided Grad-CAM")


def _show_picture(
    top: Any, middle: Any, bottom: Any, pixels: torch.Tensor, heat: torch.Tensor, detail: torch.Tensor
) -> None:
    show_image(top, pixels)
    show_image(middle, pixels.mean(0, keepdim=True))
    middle.imshow(heat.numpy(), cmap="inferno", vmin=0, vmax=1, alpha=0.6)
    limit = 4 * float(detail.std())  # A few outlying pixels would otherwise leave all the rest grey.
    show_image(bottom, centred(detail.clamp(-limit, limit)))


def _show_signal(
    top: Any, middle: Any, bottom: Any, signal: torch.Tensor, heat: torch.Tensor, detail: torch.Tensor
) -> None:
    top.plot(signal.T.numpy(), linewidth=0.8)
    middle.fill_between(range(len(heat)), heat.numpy(), color=COLORS[1], linewidth=0)
    middle.set_ylim(0, 1)
    bottom.plot(detail.T.numpy(), linewidth=0.8)
    for axes in (top, middle, bottom):
        axes.set(xlim=(0, len(heat) - 1), yticks=[])
