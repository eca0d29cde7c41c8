"""The input that excites a channel most, by gradient ascent (Olah et al., "Feature Visualization", 2017).

Plain ascent finds noise. So the image is held as a spectrum that favours coarse structure, and shifted at each step.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from archspec.diagnostics import ArchspecError
from archspec.explain.grids import Inches, draw_tiles
from archspec.explain.trained_network import TrainedNetwork
from archspec.graph.graph import Graph, Node
from archspec.progress import SILENT, Reporter

_LEARNING_RATE = 0.08
_COLOUR = 0.35  # In photographs the channels mostly move together.


def maximize(
    network: TrainedNetwork, layer: Node, channels: Sequence[int], steps: int, reporter: Reporter = SILENT
) -> torch.Tensor:
    """For each channel, pixels from 0 to 1 that make its mean over all positions large."""
    for channel in channels:
        if not 0 <= channel < layer.shape[0]:
            raise ArchspecError(f"`{network.name_of(layer)}` has the channels 0 to {layer.shape[0] - 1}, not {channel}")
    while _is_passed_over(network.graph, layer):
        layer = network.graph.nodes[layer.inputs[0]]
    if len(network.graph.inputs) > 1:
        raise ArchspecError(f"{network.graph.name} has several inputs, so no one image excites a channel")
    if network.graph.id_counts:
        raise ArchspecError(f"{network.graph.name} takes ids, which gradient ascent cannot change")
    if len(network.graph.inputs[0].shape) == 1:
        raise ArchspecError(f"{network.graph.name} takes a flat input, which makes no image")
    module = network.module_for(maps=layer)
    images = []
    for channel in channels:
        images.append(_ascend(network, module, channel, reporter.track(range(steps), steps, f"channel {channel}")))
    return torch.stack(images)


def _is_passed_over(graph: Graph, layer: Node) -> bool:
    """Whether to raise the layer's input in its place.

    An activation that is off passes no gradient, and a softmax is raised by lowering the other classes. A flatten of
    single positions can stand between the output and one of those.
    """
    if layer.op.kind in ("activation", "regularization"):
        return layer.op.key != "abs"
    channels = layer.shape[0]
    return layer.op.passes_values and math.prod(layer.shape) == channels == graph.input_shapes(layer)[0][0]


def _ascend(network: TrainedNetwork, module: torch.nn.Module, channel: int, steps: Iterable[int]) -> torch.Tensor:
    shape = network.graph.inputs[0].shape
    sizes, axes = shape[1:], tuple(range(1, len(shape)))
    random = torch.Generator().manual_seed(channel)
    gain = _gain(sizes).to(network.device)
    spectrum = (0.01 * torch.randn(shape[0], *gain.shape, 2, generator=random)).to(network.device).requires_grad_()

    def pixels() -> torch.Tensor:
        field = torch.fft.irfftn(torch.view_as_complex(spectrum) * gain, sizes, axes, norm="ortho")
        return torch.sigmoid(torch.lerp(field.mean(0, keepdim=True), field, _COLOUR) if shape[0] == 3 else field)

    optimizer = torch.optim.Adam([spectrum], _LEARNING_RATE, maximize=True)
    for _ in steps:
        shifts = [int(torch.randint(-(size // 24), size // 24 + 1, (), generator=random)) for size in sizes]
        optimizer.zero_grad()
        module(network.normalized(pixels().roll(shifts, axes))[None])[0, channel].mean().backward()
        optimizer.step()
    return pixels().detach().cpu()


def _gain(sizes: Sequence[int]) -> torch.Tensor:
    """One over the frequency, as in the spectra of photographs, scaled so that any size moves equally fast."""
    axes = [*map(torch.fft.fftfreq, sizes[:-1]), torch.fft.rfftfreq(sizes[-1])]
    frequency = torch.stack(torch.meshgrid(axes, indexing="ij")).norm(dim=0)
    gain: torch.Tensor = 1 / frequency.clamp_min(1 / max(sizes))
    return gain / gain.square().mean().sqrt() / 2


def draw_maxima(
    canvas: Any, network: TrainedNetwork, layer: Node, channels: Sequence[int], images: torch.Tensor
) -> Inches:
    last = network.main_nodes()[-1]
    is_scores = layer.id >= last.id and math.prod(layer.shape) == last.shape[0] > 1
    labels = [network.label(channel) if is_scores else f"channel {channel}" for channel in channels]
    tiles = [image[:, image.shape[1] // 2] if image.dim() == 4 else image for image in images]  # A volume's middle.
    title = f"{network.caption}: inputs that maximise {network.name_of(layer)}"
    return draw_tiles(canvas, title, tiles, labels, inches=2)
