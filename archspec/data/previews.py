"""Samples and masks of any rank as RGB images to look at."""

import colorsys
import re
from collections.abc import Sequence

import numpy
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from archspec.data.arrays import Array, as_floats, to_image

_TINT = 128  # Of 255.
_GOLDEN = 0.618034  # Steps of this much of the circle keep any number of hues apart.
_MOST_TRACES = 6
_INK, _PAPER = "#332288", "#f4f4f4"


def class_colours(classes: Sequence[str]) -> Array:
    """Give the masks' own colours if they had any, and else black for the first class and a hue for each other."""
    if all(re.fullmatch("#[0-9a-f]{6}", name) for name in classes):
        return numpy.array([list(bytes.fromhex(name[1:])) for name in classes], numpy.uint8)
    hues = []
    for index in range(len(classes) - 1):
        brightness = 1 - 0.25 * (index // 8 % 3)
        hues.append(colorsys.hsv_to_rgb(index * _GOLDEN % 1, 0.85, brightness))
    return numpy.array(numpy.rint(numpy.array([(0, 0, 0), *hues]) * 255), numpy.uint8)


def tinted(image: Image.Image, mask: Array, colours: Array) -> Image.Image:
    """Tint each pixel by the colour of its class, unless that is black. Ignored pixels get white stripes."""
    paint = colours[mask.clip(0)]
    share = numpy.where(paint.any(2), _TINT, 0).astype(numpy.uint8)
    ignored = mask < 0
    if ignored.any():
        stripes = numpy.indices(mask.shape).sum(0) % 6 < 2
        paint[ignored], share[ignored] = 255, numpy.where(stripes[ignored], 200, 0)
    return Image.composite(Image.fromarray(paint), image, Image.fromarray(share))


def middle_slice(sample: Tensor) -> Tensor:
    """Make a sample two-dimensional: cut a volume across its shortest axis, and give a signal a height of 1."""
    while sample.dim() > 3:
        axis = 1 + int(numpy.argmin(sample.shape[1:]))
        sample = sample.select(axis, sample.shape[axis] // 2)
    return sample if sample.dim() == 3 else sample[:, None]


def as_rgb(values: Tensor, are_pixels: bool) -> Image.Image:
    """Show the first one or three channels. Values that are not pixels are stretched from black to white."""
    shown = as_floats(values[: 3 if len(values) > 2 else 1]).float()
    if not are_pixels:
        low, high = float(shown.min()), float(shown.max())
        shown = (shown - low) / ((high - low) or 1)
    return to_image(shown).convert("RGB")


def preview(sample: Tensor, size: tuple[int, int], are_pixels: bool) -> Image.Image:
    """Draw a sample at a width and height: an image as it is, a volume's middle slice, and else its traces."""
    if sample.dim() <= 2:
        return _traces(torch.atleast_2d(sample).double().numpy(), size)
    image = as_rgb(middle_slice(sample), are_pixels)
    enlarges = size[0] >= image.width
    return image.resize(size, Image.Resampling.NEAREST if enlarges else Image.Resampling.BILINEAR)


def _traces(signal: Array, size: tuple[int, int]) -> Image.Image:
    """Draw the first few channels below each other, each between its own least and greatest value."""
    image = Image.new("RGB", size, _PAPER)
    channels = signal[:_MOST_TRACES]
    lane = size[1] / len(channels)
    for number, values in enumerate(channels):
        shares = (values - values.min()) / (numpy.ptp(values) or 1)
        across = numpy.linspace(0, size[0] - 1, len(values))
        down = lane * (number + 0.9 - 0.8 * shares)
        ImageDraw.Draw(image).line(numpy.column_stack([across, down]).ravel().tolist(), _INK)
    return image
