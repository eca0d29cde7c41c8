"""Grad-CAM and guided Grad-CAM (Selvaraju et al., 2017): where in an image a class's evidence lies."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from archspec.diagnostics import ArchspecError
from archspec.explain.subject import Subject
from archspec.explain.tiles import centred, show_image
from archspec.graph.graph import Graph, Node
from archspec.ops.base import show_shape
from archspec.views.figures import caption, figure

# These close a gate or make probabilities. They detect no feature, so the guided rule does not apply to them.
_GATES = ("sigmoid", "hardsigmoid", "softmax")


@dataclass(frozen=True)
class Evidence:
    """What speaks for one class in one image."""

    target: int
    probability: float
    heat: torch.Tensor  # Height x width of the input, from 0 (nothing) to 1 (the most).
    guided: torch.Tensor  # The guided gradient with respect to the input.


def grad_cam(subject: Subject, images: torch.Tensor, layer: Node, target: int | None = None) -> list[Evidence]:
    """The evidence at `layer` for `target`, or else for each normalised image's most likely class."""
    scores = subject.scores()
    if len(layer.shape) != 3:
        raise ArchspecError(f"Grad-CAM needs a layer with 2-D maps, but `{layer.path}` gives {show_shape(layer.shape)}")
    if layer.id not in subject.graph.needed_for([scores.id]):
        raise ArchspecError(f"`{layer.path}` does not lead to the main output, so it holds no evidence for a class")
    probe = subject.probe(scores=scores, maps=layer)
    found = []
    for image in images.to(subject.device):
        image = image[None].requires_grad_()
        outputs = probe(image)
        logits = _mean_over_positions(outputs["scores"])[0]
        chosen = int(logits.argmax()) if target is None else target
        (gradient,) = torch.autograd.grad(logits[chosen], outputs["maps"])
        heat = (gradient.mean((2, 3), keepdim=True) * outputs["maps"].detach()).sum(1, keepdim=True).relu()
        heat = functional.interpolate(heat, image.shape[2:], mode="bilinear")[0, 0]
        with _guided(subject.graph, probe):
            (guided,) = torch.autograd.grad(_mean_over_positions(probe(image)["scores"])[0, chosen], image)
        probability = logits.detach().sigmoid() if len(logits) == 1 else logits.detach().softmax(0)
        heat = heat / heat.max().clamp_min(1e-30)
        found.append(Evidence(chosen, float(probability[chosen]), heat.cpu(), guided[0].cpu()))
    return found


def _mean_over_positions(scores: torch.Tensor) -> torch.Tensor:
    """A network that scores every position is asked about the whole image."""
    return scores.reshape(*scores.shape[:2], -1).mean(2)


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


def draw_grad_cam(
    path: Path, subject: Subject, layer: Node, images: torch.Tensor, names: Sequence[str], found: Sequence[Evidence]
) -> None:
    """A column for each image: the image, its heat map, and the guided gradient within that map."""
    with figure(path, 2.2 * len(found) + 0.4, 3 * 2.2 * min(1.5, images.shape[2] / images.shape[3]) + 1) as canvas:
        canvas.suptitle(f"{caption(subject.graph.name)}: evidence at {subject.name_of(layer)}")
        columns = canvas.subplots(3, len(found), squeeze=False).T
        for (top, middle, bottom), image, name, evidence in zip(columns, images, names, found, strict=True):
            pixels = subject.pixels(image)
            show_image(top, pixels)
            top.set_title(
                f"{caption(name, 30)}\n{caption(subject.label(evidence.target), 24)}: {evidence.probability:.0%}"
            )
            show_image(middle, pixels.mean(0, keepdim=True))
            middle.imshow(evidence.heat.numpy(), cmap="inferno", vmin=0, vmax=1, alpha=0.6)
            middle.set_title("Grad-CAM" if evidence.heat.any() else "Grad-CAM: no evidence here")
            detail = evidence.guided * evidence.heat
            # A few outlying pixels would otherwise leave all the rest grey.
            limit = 4 * float(detail.std())
            show_image(bottom, centred(detail.clamp(-limit, limit)))
            bottom.set_title("guided Grad-CAM")
