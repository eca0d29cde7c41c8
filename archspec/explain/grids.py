"""Lays out small images in a titled grid."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from archspec.views.figures import caption

Inches = tuple[float, float]  # Each `draw_` function fills a Matplotlib figure, and gives the size that it needs.


def show_image(axes: Any, pixels: torch.Tensor) -> None:
    """Show channels x height x width values from 0 to 1: in colour if there are three channels, else their mean."""
    pixels = pixels.detach().cpu().clamp(0, 1)
    if len(pixels) == 3:
        axes.imshow(pixels.permute(1, 2, 0).numpy(), interpolation="nearest")
    else:
        axes.imshow(pixels.mean(0).numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_axis_off()


def centred(values: torch.Tensor) -> torch.Tensor:
    """Signed values as pixels, with 0 as middle grey."""
    return 0.5 + values / (2 * values.abs().max().clamp_min(1e-30))


def draw_tiles(canvas: Any, title: str, tiles: Sequence[torch.Tensor], labels: Sequence[str], inches: float) -> Inches:
    """Tiles with two spatial dimensions are images; those with one are curves, a line for each channel."""
    columns = len(tiles) if len(tiles) * inches <= 8 else math.ceil(math.sqrt(len(tiles)))
    rows = math.ceil(len(tiles) / columns)
    canvas.suptitle(title)
    for index, (tile, label) in enumerate(zip(tiles, labels, strict=True)):
        axes = canvas.add_subplot(rows, columns, index + 1)
        if tile.dim() == 2:
            axes.plot(tile.T.cpu().numpy(), linewidth=1)
            axes.set_axis_off()
        else:
            show_image(axes, tile)
        axes.set_title(caption(label, round(16 * inches)), fontsize=8, pad=2)
    return max(columns * inches, 4), rows * (inches + 0.15) + 0.4
