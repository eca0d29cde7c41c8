"""TIFF files with all their bands and bits. Ordinary ones of 8 bits are left to Pillow, which shows them best."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy
import tifffile

from archspec.data.arrays import ANY, Array
from archspec.data.photos import UPRIGHT, upright_array

_GREY = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)
_RGB = tifffile.PHOTOMETRIC.RGB


class Raster(NamedTuple):
    values: Array  # Upright.
    orientation: int
    no_data: float | None = None  # The value that a GeoTIFF's tag gives to pixels without data.


def read_bands(path: Path, channels: int) -> Raster | None:
    """Read a TIFF for an input of so many channels, with its bands first. Give None if it is one for Pillow."""
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page = series.keyframe
        count = series.size // (page.imagelength * page.imagewidth)
        if _is_for_pillow(page, count, channels):
            return None
        array = series.asarray()
        orientation = int(page.tags.valueof("Orientation", UPRIGHT))
    array = numpy.moveaxis(array, [series.axes.rindex("Y"), series.axes.rindex("X")], [-2, -1])
    bands = array.reshape(count, *array.shape[-2:])
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        bands = _inverted(bands, page.bitspersample)
    if channels not in (ANY, count):
        bands = _colour_bands(bands, page, channels)
    return Raster(upright_array(bands, orientation), orientation)


def _is_one_image(page: Any, count: int) -> bool:
    """Whether the bands are the colours of one page, with at most an alpha beside them."""
    extras = page.extrasamples
    return count == page.samplesperpixel and len(extras) <= 1 and all(extras)


def _is_for_pillow(page: Any, count: int, channels: int) -> bool:
    has_bytes = page.bitspersample <= 8 and page.dtype.kind in "bu"
    has_pages = count > page.samplesperpixel
    if page.photometric not in (*_GREY, _RGB):  # Such as a palette, CMYK or YCbCr.
        return not has_pages or count != channels
    if not has_bytes:
        return False
    if page.photometric == _RGB and has_pages:  # Pages in colour are frames, of which the first counts.
        return count != channels
    alpha_is_a_band = bool(page.extrasamples) and count == channels
    return _is_one_image(page, count) and not alpha_is_a_band and (count == 1 or page.photometric == _RGB)


def _inverted(bands: Array, bits: int) -> Array:
    """Make black the least value, in a file where white is."""
    if bands.dtype.kind == "f":
        return 1 - bands
    return 2**bits - 1 - bands if bands.dtype.kind == "u" else ~bands


def _colour_bands(bands: Array, page: Any, channels: int) -> Array:
    """Give the bands that can be made grey or RGB, for an input that does not take them all."""
    alphas = sum(map(bool, page.extrasamples))
    if page.photometric == _RGB and len(bands) == page.samplesperpixel and channels in (1, 3):
        return bands if len(bands) == 4 and alphas else bands[:3]
    if _is_one_image(page, len(bands)) and len(bands) - alphas in (1, 3):
        return bands
    raise ValueError(f"it has {len(bands)} bands, and the network takes {channels}")


def read_grey_mask(path: Path) -> Raster | None:
    """Read the values of a mask as they are stored, however a viewer shows them. Give None for one in colour."""
    with tifffile.TiffFile(path) as file:
        page = file.series[0].keyframe
        no_data = page.tags.valueof("GDAL_NODATA")
        holds_indexes = page.photometric == tifffile.PHOTOMETRIC.PALETTE and no_data is not None
        if not (page.photometric in _GREY or holds_indexes) or page.samplesperpixel > 1:
            return None
        values = page.asarray()
        orientation = int(page.tags.valueof("Orientation", UPRIGHT))
    if values.dtype == bool:  # As Pillow gives a PNG of one bit.
        values = values * numpy.uint8(255)
    return Raster(upright_array(values, orientation), orientation, None if no_data is None else float(no_data))
