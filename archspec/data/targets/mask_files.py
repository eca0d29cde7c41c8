"""From a mask as people save it to the code of each pixel.

A pixel's code is its index or its grey level. Other colours have codes of their own, from `COLOUR` up.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy
from PIL import Image

from archspec.data.arrays import Array, is_whole
from archspec.data.decoding import Item, read_array
from archspec.data.listing import TIFF_SUFFIXES, is_sample, suffix_of
from archspec.data.photos import UPRIGHT, open_image, orientation_of, upright
from archspec.data.tiff import read_grey_mask
from archspec.ops.base import show_shape

COLOUR = 2**24
NO_DATA = -1  # The code of pixels that a GeoTIFF marks as having no data. Negative codes are ignored.


class MaskReading(NamedTuple):
    """How all masks of a data set are decoded."""

    rank: int
    by_colour: bool = False  # Whether a palette's colours count, not its indexes.
    uses_no_data: bool = True  # Whether a GeoTIFF's tag for pixels without data counts.


class Mask(NamedTuple):
    codes: Array
    palette: Array | None = None  # The code of each index's colour, if the codes are a palette's indexes.
    orientation: int = UPRIGHT  # The EXIF orientation that was applied.


def decode_mask(item: Item, reading: MaskReading) -> Mask:
    if isinstance(item, Path) and (reading.rank != 2 or suffix_of(item) == ".npy" or not is_sample(item, 2)):
        item = read_array(item)
    if isinstance(item, numpy.ndarray):
        return Mask(_array_codes(item, reading.rank))
    if isinstance(item, Path) and suffix_of(item) in TIFF_SUFFIXES and (raster := read_grey_mask(item)):
        values = raster.values
        if raster.no_data is not None and reading.uses_no_data:
            values = values.astype(numpy.float64)
            values[numpy.isclose(values, raster.no_data, rtol=1e-6, atol=0, equal_nan=True)] = NO_DATA
        return Mask(_array_codes(values, 2), orientation=raster.orientation)

    with open_image(item) as file:
        orientation = orientation_of(file)
        image = upright(file)
    if image.mode == "P" and not reading.by_colour:
        colours = numpy.array(image.getpalette() or [], numpy.uint8).reshape(-1, 3)
        return Mask(numpy.asarray(image), colour_codes(numpy.resize(colours, (256, 3)).T), orientation)
    if image.mode in ("L", "F") or image.mode.startswith("I"):
        return Mask(_array_codes(numpy.asarray(image), 2), orientation=orientation)
    return Mask(_painted_codes(image), orientation=orientation)


def _painted_codes(image: Image.Image) -> Array:
    """What is transparent is background. Paint may be translucent, so its edge is where half of its alpha is left."""
    *colours, alpha = numpy.asarray(image.convert("RGBA")).transpose(2, 0, 1)
    codes = colour_codes(numpy.stack(colours))
    if alpha.min() == 255:
        return codes
    if not codes.any():  # Black paint shows only in the alpha.
        return numpy.asarray(alpha)
    paints, paint_of_pixel = numpy.unique(codes.ravel(), return_inverse=True)
    full_alpha = numpy.ones(len(paints), numpy.uint8)
    numpy.maximum.at(full_alpha, paint_of_pixel, alpha.ravel())
    is_painted = alpha >= full_alpha[paint_of_pixel].reshape(alpha.shape) / 2
    return numpy.where(is_painted, codes, 0)


def _array_codes(array: Array, rank: int) -> Array:
    if array.dtype.kind not in "biuf" or not is_whole(array):
        raise ValueError("a mask must hold whole numbers")
    if array.ndim == rank + 1:
        if array.shape[0] > array.shape[-1]:
            array = numpy.moveaxis(array, -1, 0)
        if len(array) == 1:
            array = array[0]
        elif array.min() >= 0 and array.max() == 1 and (array.sum(0) == 1).all():
            return numpy.asarray(array.argmax(0))
        elif len(array) == 3 and array.dtype == numpy.uint8 and array.max() != 1:
            return colour_codes(array)
    if array.ndim != rank:
        raise ValueError(f"a mask of {show_shape(array.shape)} is not indexes, colours or one-hot in {rank}-D")
    return array if array.dtype == numpy.uint8 else array.astype(numpy.int64)


def colour_codes(channels: Array) -> Array:
    red, green, blue = channels[:3].astype(numpy.int32)
    is_grey = (red == green) & (green == blue)
    return numpy.asarray(numpy.where(is_grey, red, COLOUR | red << 16 | green << 8 | blue))


def colour_of(code: int) -> bytes:
    """Give the red, green and blue of a colour's code or a grey level."""
    return (code - COLOUR).to_bytes(3) if code >= COLOUR else bytes([code] * 3)


def code_names(codes: Sequence[int] | Array) -> tuple[str, ...]:
    """Name codes by their numbers, or if any is a colour, like #ff0000."""
    if max(codes, default=0) < COLOUR:
        return tuple(map(str, codes))
    return tuple(f"#{colour_of(int(code)).hex()}" if code >= COLOUR or 0 <= code < 256 else str(code) for code in codes)
