"""The geometry of detection's augmentation: mosaic (Bochkovskiy et al. 2020), scale, shift and flip.

A mosaic is four images that meet at a random point. Each is first scaled to fit the input, and all are then scaled by
one random factor. No large canvas is made and warped: only the part of each image that shows is resampled, once.
Single coordinates are Python's floats, since a call of numpy takes longer than all the arithmetic of a tile.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy
from torch import Tensor

from archspec.data.arrays import Array
from archspec.data.augmentation import Kind, resized
from archspec.data.boxes import Boxes
from archspec.recipe import Recipe

_QUADRANTS = ((-1, -1), (0, -1), (-1, 0), (0, 0))  # A tile's corner from the meeting point, in its width and height.
_CENTRED = (-0.5, -0.5)
_LEAST_SIDE = 2  # In pixels, of a box that is kept.
_LEAST_VISIBLE = 0.2  # The share of a box's area that must show.


class Scene(NamedTuple):
    image: Tensor  # Channels x height x width. It may have another size than the one that its boxes are for.
    boxes: Boxes


class _Span(NamedTuple):
    """Along one axis, the whole pixels of an image that are resampled, and those of the canvas that they fill."""

    source: slice
    target: slice
    # A coordinate that is a share of the image's side lands at `origin + share * extent`. Mirrored, `extent` is < 0.
    origin: float
    extent: float


class _Tile(NamedTuple):
    scene: Scene
    columns: _Span
    rows: _Span


def paint_scenes(
    canvases: Tensor, groups: Sequence[Sequence[Scene]], recipe: Recipe, random: numpy.random.Generator
) -> list[Boxes]:
    """Paints each group, of one scene or of four, on its canvas, and gives the boxes that show on each."""
    _, _, height, width = canvases.shape
    layouts = [list(_random_tiles(scenes, height, width, recipe, random)) for scenes in groups]
    for canvas, tiles in zip(canvases, layouts, strict=True):
        for tile in tiles:
            _paint(canvas, tile)

    every_tile = [tile for tiles in layouts for tile in tiles]
    boxes, is_visible = _on_canvas(every_tile, height, width)
    counts = [sum(len(tile.scene.boxes) for tile in tiles) for tiles in layouts]
    samples = numpy.arange(len(groups)).repeat(counts)
    return [boxes.selected(is_visible & (samples == sample)) for sample in range(len(groups))]


def _random_tiles(
    scenes: Sequence[Scene], height: int, width: int, recipe: Recipe, random: numpy.random.Generator
) -> Iterator[_Tile]:
    """Gives a tile for each scene that reaches the canvas."""
    zoom = random.uniform(1 - recipe.random_scale, 1 + recipe.random_scale)
    middle_x = width * (0.5 + random.uniform(-recipe.random_shift, recipe.random_shift))
    middle_y = height * (0.5 + random.uniform(-recipe.random_shift, recipe.random_shift))
    anchors: list[tuple[float, float]] = [_CENTRED]
    if len(scenes) > 1:
        middle_x += width * zoom * random.uniform(-0.5, 0.5)
        middle_y += height * zoom * random.uniform(-0.5, 0.5)
        anchors = list(_QUADRANTS)
        random.shuffle(anchors)
    for scene, (anchor_x, anchor_y) in zip(scenes, anchors, strict=True):
        own_height, own_width = scene.boxes.size
        factor = zoom * min(height / own_height, width / own_width)
        across, down = own_width * factor, own_height * factor
        mirrors = recipe.flip and random.random() < 0.5
        _, image_height, image_width = scene.image.shape
        columns = _span(middle_x + across * anchor_x, across, image_width, width, mirrors)
        rows = _span(middle_y + down * anchor_y, down, image_height, height)
        if columns and rows:
            yield _Tile(scene, columns, rows)


def _span(start: float, extent: float, image_length: int, canvas_length: int, mirrors: bool = False) -> _Span | None:
    """Lays an image from `start` to `start + extent`, and cuts it to the canvas. Gives None if nothing is left."""
    first, last = max(0, round(start)), min(canvas_length, round(start + extent))
    step = image_length / extent
    begin, end = max(0, round((first - start) * step)), min(image_length, round((last - start) * step))
    if first >= last or begin >= end:
        return None
    scale = (last - first) / (end - begin)  # Rounding to whole pixels has changed it a little.
    origin, extent = first - begin * scale, image_length * scale
    if mirrors:
        return _Span(slice(image_length - end, image_length - begin), slice(first, last), origin + extent, -extent)
    return _Span(slice(begin, end), slice(first, last), origin, extent)


def _paint(canvas: Tensor, tile: _Tile) -> None:
    window = canvas[:, tile.rows.target, tile.columns.target]
    part = tile.scene.image[:, tile.rows.source, tile.columns.source]
    scaled = resized(part, window.shape[1:], Kind.PIXELS)
    window.copy_(scaled.flip(2) if tile.columns.extent < 0 else scaled)


def _on_canvas(tiles: Sequence[_Tile], height: int, width: int) -> tuple[Boxes, Array]:
    """Gives the tiles' boxes, moved onto a canvas and cut to it, and whether enough is left of each."""
    if not tiles:
        return Boxes.none((height, width)), numpy.empty(0, bool)
    every = Boxes.joined([tile.scene.boxes for tile in tiles])
    counts = [len(tile.scene.boxes) for tile in tiles]
    moves = numpy.array([_move_of(tile) for tile in tiles]).repeat(counts, 0)
    scales, shifts = moves[:, :2], moves[:, 2:]
    one_corner = every.corners[:, :2] * scales + shifts
    other_corner = every.corners[:, 2:] * scales + shifts
    near = numpy.minimum(one_corner, other_corner).clip(min=0)  # Mirroring swaps left and right.
    far = numpy.minimum(numpy.maximum(one_corner, other_corner), (width, height))
    sides = far - near
    whole_areas = abs((other_corner - one_corner).prod(1))
    is_visible = (sides.min(1) >= _LEAST_SIDE) & (sides.prod(1) >= _LEAST_VISIBLE * whole_areas)
    areas = every.areas * abs(scales.prod(1))
    corners = numpy.concatenate([near, far], 1)
    return Boxes(corners, every.labels, every.crowd, areas, (height, width)), is_visible


def _move_of(tile: _Tile) -> tuple[float, float, float, float]:
    """Gives the scales along x and y, and then the shifts, that take a scene's boxes onto the canvas."""
    height, width = tile.scene.boxes.size
    return tile.columns.extent / width, tile.rows.extent / height, tile.columns.origin, tile.rows.origin
