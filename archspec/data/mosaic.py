"""The geometry of detection's augmentation: mosaic (Bochkovskiy et al. 2020), scale, shift and flip.

A mosaic is four images that meet at a random point. Each is first scaled to fit the input, and all are then scaled by
one random factor. No large canvas is made and warped: only the part of each image that shows is resampled, once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy
from torch import Tensor
from torch.nn import functional

from archspec.data.boxes import Boxes
from archspec.recipe import Recipe

Scene = tuple[Tensor, Boxes]  # An image of any size, channels first, and its boxes.

_QUADRANTS = ((-1, -1), (0, -1), (-1, 0), (0, 0))  # A tile's corner from the meeting point, in its width and height.
_LEAST_SIDE = 2  # In pixels, of a box that is kept.
_LEAST_VISIBLE = 0.2  # The share of a box's area that must show.


def augmented_scene(canvas: Tensor, scenes: Sequence[Scene], recipe: Recipe, random: numpy.random.Generator) -> Boxes:
    """Paints one scene, or a mosaic of four, on the canvas, and gives the boxes that show."""
    height, width = canvas.shape[1:]
    sides = numpy.array([width, height])
    zoom = random.uniform(1 - recipe.random_scale, 1 + recipe.random_scale)
    middle = sides * (0.5 + random.uniform(-recipe.random_shift, recipe.random_shift, 2))
    anchors = numpy.array([(-0.5, -0.5)])
    if len(scenes) > 1:
        middle += sides * zoom * random.uniform(-0.5, 0.5, 2)
        anchors = random.permutation(_QUADRANTS)
    parts = []
    for (image, boxes), anchor in zip(scenes, anchors, strict=True):
        factor = zoom * min(height / boxes.size[0], width / boxes.size[1])
        extent = numpy.array(boxes.size[::-1]) * factor
        mirrors = recipe.flip and random.random() < 0.5
        parts.append(_paste(canvas, image, boxes, (middle + extent * anchor).tolist(), extent.tolist(), mirrors))
    return _visible(Boxes.joined(parts))


def _paste(
    canvas: Tensor, image: Tensor, boxes: Boxes, corner: Sequence[float], extent: Sequence[float], mirrors: bool
) -> Boxes:
    """Paints the image with its top left at `corner` and its width and height `extent`, as far as the canvas goes."""
    size = (canvas.shape[1], canvas.shape[2])
    columns = _Span.of(corner[0], extent[0], image.shape[2], size[1])
    rows = _Span.of(corner[1], extent[1], image.shape[1], size[0])
    if columns is None or rows is None:
        return replace(boxes.selected(numpy.arange(0)), size=size)
    part = image[None, :, rows.source, columns.source]
    if mirrors:  # Only the part that shows is copied.
        width = image.shape[2]
        part = image[None, :, rows.source, width - columns.source.stop : width - columns.source.start].flip(3)
        boxes = boxes.mirrored()
    window = canvas[:, rows.target, columns.target]
    window.copy_(functional.interpolate(part, window.shape[1:], mode="bilinear", antialias=True)[0])
    # The image may have been stored at another size than the one that its boxes are for.
    scale = (columns.scale * image.shape[2] / boxes.size[1], rows.scale * image.shape[1] / boxes.size[0])
    return boxes.moved(scale, (columns.shift, rows.shift), size)


@dataclass(frozen=True)
class _Span:
    """Along one axis, the whole pixels of an image that are resampled, and those of the canvas that they fill."""

    source: slice
    target: slice

    @staticmethod
    def of(start: float, extent: float, image_length: int, canvas_length: int) -> "_Span | None":
        first, last = max(0, round(start)), min(canvas_length, round(start + extent))
        step = image_length / extent
        source = slice(max(0, round((first - start) * step)), min(image_length, round((last - start) * step)))
        return _Span(source, slice(first, last)) if first < last and source.start < source.stop else None

    @property
    def scale(self) -> float:
        return float((self.target.stop - self.target.start) / (self.source.stop - self.source.start))

    @property
    def shift(self) -> float:
        return float(self.target.start - self.source.start * self.scale)


def _visible(boxes: Boxes) -> Boxes:
    """Cut to the canvas, without those of which too little is left."""
    height, width = boxes.size
    cut = boxes.corners.clip(0, (width, height, width, height))
    sides, whole = cut[:, 2:] - cut[:, :2], boxes.corners[:, 2:] - boxes.corners[:, :2]
    is_kept = (sides.min(1) >= _LEAST_SIDE) & (sides.prod(1) >= _LEAST_VISIBLE * whole.prod(1))
    return replace(boxes, corners=cut).selected(is_kept)
