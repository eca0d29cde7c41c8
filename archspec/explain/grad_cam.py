"""Grad-CAM and guided Grad-CAM (Selvaraju et al., 2017): where in a sample a class's evidence lies."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from archspec.diagnostics import ArchspecError
from archspec.explain.grids import Inches, centred, show_image
from archspec.explain.positions import places
from archspec.explain.trained_network import TrainedNetwork
from archspec.graph.graph import Graph, Node
from archspec.ops.base import show_shape
from archspec.ops.spectrogram import Spectrogram
from archspec.views.figures import COLORS, caption

_MOST_SHOWN = 16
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
    box: tuple[float, ...] | None = None  # For a detection, its x1, y1, x2 and y2 in those pixels.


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
    source, grid = _source_of(network, layer)
    module = network.module_for(scores=task.node, maps=layer)
    inputs = [part.to(network.device).clone().requires_grad_() for part in inputs]
    sample = inputs[source.id]
    outputs = module(*inputs)
    logits = network.logits(outputs["scores"])[0].reshape(len(task.classes), -1)
    chosen, region = _choose(logits.detach(), target)
    (gradient,) = torch.autograd.grad(logits[chosen, region].mean(), outputs["maps"])
    maps, gradient = (each[0].detach().flatten(1)[:, grid.flatten()] for each in (outputs["maps"], gradient))
    weighted = (gradient.mean(1, keepdim=True) * maps).sum(0).view(grid.shape)
    with guided_gradients(graph, module):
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
        heat=heat_map(weighted, sample.shape[2:]),
        guided=guided[0].cpu(),
        pixels=network.pixels(seen) if source.id == 0 else centred(seen),
    )


def heat_map(evidence: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """What is positive of the evidence at each position, enlarged to `size` and scaled to run from 0 to 1."""
    positive = evidence.relu()
    if positive.dim() > len(size):  # The frequencies of a spectrogram are no axis of the signal.
        positive = positive.sum(0)
    heat = functional.interpolate(positive[None, None], size, mode=("linear", "bilinear", "trilinear")[len(size) - 1])
    return (heat / heat.max().clamp_min(1e-30))[0, 0].cpu()


def _source_of(network: TrainedNetwork, layer: Node) -> tuple[Node, torch.Tensor]:
    """The input that a layer's positions lie on, and the grid of those positions."""
    graph = network.graph
    if layer.id not in graph.needed_for([graph.outputs[0].node]):
        raise ArchspecError(f"`{layer.path}` does not lead to the main output, so it holds no evidence for a class")
    grid, upstream = places(graph, layer), graph.needed_for([layer.id])
    axes = grid.dim()
    if axes == 2 and any(isinstance(graph.nodes[id].op, Spectrogram) for id in upstream):
        axes = 1
    signals = [node for node in graph.inputs if node.id in upstream and node.id not in graph.id_counts]
    sources = [node for node in signals if len(node.shape) - 1 == axes]
    if not sources or not 1 <= axes <= 3 or layer not in network.main_nodes():
        raise ArchspecError(
            f"Grad-CAM needs a layer whose positions are those of the input, "
            f"but `{layer.path}` gives {show_shape(layer.shape)}"
        )
    return sources[0], grid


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
def guided_gradients(graph: Graph, module: nn.Module) -> Iterator[None]:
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


def draw_grad_cam(canvas: Any, network: TrainedNetwork, place: str, found: Sequence[Evidence]) -> Inches:
    """A column for each sample: the sample, its heat map, and the guided gradient within that map."""
    canvas.suptitle(f"{network.caption}: evidence at {place}")
    for (top, middle, bottom), whole in zip(_grid(canvas, 3, found).T, found, strict=True):
        depth = _hottest_slice([whole])
        evidence = _sliced(whole, depth)
        _show_sample(top, evidence)
        _show_heat(middle, evidence)
        _show_guided(bottom, evidence)
        top.set_title(f"{caption(evidence.name, 30)}\n{_verdict(evidence)}")
        where = "" if depth is None else f", slice {depth}"
        middle.set_title(f"Grad-CAM{where}" if evidence.heat.any() else "Grad-CAM: no evidence here")
        bottom.set_title("guided Grad-CAM")
    return _size(3, found)


def draw_side_by_side(canvas: Any, networks: Sequence[TrainedNetwork], found: Sequence[Sequence[Evidence]]) -> Inches:
    """A column for each sample: the sample, and below it each network's heat map."""
    canvas.suptitle("Grad-CAM")
    grid = _grid(canvas, 1 + len(networks), found[0])
    for (top, *below), column in zip(grid.T, zip(*found, strict=True), strict=True):
        depth = _hottest_slice(column)
        _show_sample(top, _sliced(column[0], depth))
        top.set_title(caption(column[0].name, 30) + ("" if depth is None else f", slice {depth}"))
        for axes, network, evidence in zip(below, networks, column, strict=True):
            own_depth = None if depth is None else depth * len(evidence.heat) // len(column[0].heat)
            _show_heat(axes, _sliced(evidence, own_depth))
            axes.set_title(f"{network.caption}\n{_verdict(evidence)}")
    return _size(len(grid), found[0])


def _grid(canvas: Any, rows: int, found: Sequence[Evidence]) -> Any:
    if len(found) > _MOST_SHOWN:
        raise ArchspecError(f"one figure holds at most {_MOST_SHOWN} samples, not {len(found)}")
    return canvas.subplots(rows, len(found), squeeze=False)


def _size(rows: int, found: Sequence[Evidence]) -> Inches:
    sides = found[0].heat.shape
    width, aspect = (4, 0.4) if len(sides) == 1 else (2.2, min(1.5, sides[-2] / sides[-1]))
    return width * len(found) + 0.4, rows * (width * aspect + 0.25) + 0.3


def _verdict(evidence: Evidence) -> str:
    amount = f"{evidence.value:.4g}" if evidence.probability is None else f"{evidence.probability:.0%}"
    return f"{caption(evidence.label, 24)}: {amount}"


def _hottest_slice(found: Sequence[Evidence]) -> int | None:
    """For a volume, the place along its first axis with the most heat, in all maps of the first one's size together."""
    if found[0].heat.dim() < 3:
        return None
    maps = [each.heat for each in found if each.heat.shape == found[0].heat.shape]
    return int(torch.stack(maps).sum((0, 2, 3)).argmax())


def _sliced(evidence: Evidence, depth: int | None) -> Evidence:
    if depth is None:
        return evidence
    heat, guided, pixels = evidence.heat[depth], evidence.guided[:, depth], evidence.pixels[:, depth]
    return replace(evidence, heat=heat, guided=guided, pixels=pixels)


def _show_sample(axes: Any, evidence: Evidence) -> None:
    if evidence.heat.dim() == 1:
        _show_curves(axes, evidence.pixels)
    else:
        show_image(axes, evidence.pixels)


def _show_heat(axes: Any, evidence: Evidence) -> None:
    heat = evidence.heat.numpy()
    if heat.ndim == 1:
        axes.fill_between(range(len(heat)), heat, color=COLORS[1], linewidth=0)
        axes.set(xlim=(0, len(heat) - 1), ylim=(0, 1), yticks=[])
    else:
        show_image(axes, evidence.pixels.mean(0, keepdim=True))
        axes.imshow(heat, cmap="inferno", vmin=0, vmax=1, alpha=0.6)
    if evidence.box:
        left, top, right, bottom = evidence.box
        corners = [left, right, right, left, left], [top, top, bottom, bottom, top]
        axes.plot(*corners, color="cyan", linewidth=1, scalex=False, scaley=False)


def _show_guided(axes: Any, evidence: Evidence) -> None:
    detail = evidence.guided * evidence.heat
    if evidence.heat.dim() == 1:
        _show_curves(axes, detail)
    else:
        limit = 4 * float(detail.std())  # A few outlying pixels would otherwise leave all the rest grey.
        show_image(axes, centred(detail.clamp(-limit, limit)))


def _show_curves(axes: Any, signal: torch.Tensor) -> None:
    axes.plot(signal.T.numpy(), linewidth=0.8)
    axes.set(xlim=(0, signal.shape[1] - 1), yticks=[])
