"""From a file or an object in memory to an image of 8 bits, or to an array of its values as they are stored."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import tifffile
import torch
from PIL import Image

from archspec.data.arrays import ANY, Array, channels_first
from archspec.data.listing import SCAN_SUFFIXES, TIFF_SUFFIXES, channel_file, channel_of, is_sample, suffix_of
from archspec.data.photos import UPRIGHT, deep_colours, open_image, orientation_of, turns_of, upright, upright_array
from archspec.data.tiff import read_bands
from archspec.diagnostics import require
from archspec.ops.base import Shape, show_shape

# A JPEG of over LARGE pixels is decoded smaller, but at this many times the size that is needed, as `thumbnail` does.
LARGE = 2 * 10**6
_DRAFT_MARGIN = 2

_MILLIMETRES = {"meter": 1000, "micron": 0.001}

Item = Path | Image.Image | Array
Margins = tuple[float, ...]  # Left, top, right, bottom.


class Decoded(NamedTuple):
    data: Image.Image | Array  # An upright image of 8 bits in its own mode, or an array with its channels first.
    size: Shape  # Its own, which a JPEG may have been decoded below.
    is_image: bool = False  # Whether it came from an image or an image's file.
    orientation: int = UPRIGHT  # The EXIF orientation that was applied.
    margins: Margins = (0, 0, 0, 0)  # What a JPEG that was decoded smaller was rounded up by.
    sampling: str = ""  # A sound's rate, or the directions of a scan's axes.
    voxel_size: tuple[float, ...] = ()  # A scan's, in millimetres.


def as_item(given: Any) -> Item:
    """Make a path, an image or else an array of anything that a user may give as a sample."""
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if isinstance(given, torch.Tensor):
        return (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    return given if isinstance(given, Image.Image) else numpy.asarray(given)


def decode(item: Item, shape: Shape, least: Shape | None = None) -> Decoded:
    """Decode a sample for an input of `shape`. A large JPEG need only cover the size `least`."""
    if isinstance(item, numpy.ndarray):
        return _of_array(item, shape)
    suffix = suffix_of(item) if isinstance(item, Path) else ""
    if isinstance(item, Path):
        if suffix == ".wav":
            return _decode_sound(item, shape)
        if suffix in SCAN_SUFFIXES:
            return _decode_scan(item, shape)
        if suffix == ".npy" or (suffix in TIFF_SUFFIXES and len(shape) != 3):
            return _of_array(read_array(item), shape)
        if suffix in TIFF_SUFFIXES and (raster := read_bands(item, shape[0])):
            return Decoded(raster.values, raster.values.shape[1:], True, raster.orientation)
    if len(shape) != 3:
        kind = "an image" if isinstance(item, Image.Image) or is_sample(item, 2) else "no .npy file"
        raise ValueError(f"it is {kind}, and the network takes {show_shape(shape)} values")
    return _decode_image(item, least)


def _of_array(array: Array, shape: Shape) -> Decoded:
    sample = channels_first(array[None], shape)[0]
    return Decoded(sample, sample.shape[1:])


def _decode_image(item: Path | Image.Image, least: Shape | None) -> Decoded:
    with open_image(item) as image:
        if isinstance(item, Path):
            colours = deep_colours(item, image)
            if colours is not None:
                orientation = orientation_of(image)
                array = upright_array(numpy.moveaxis(colours, -1, 0), orientation)
                return Decoded(array, array.shape[1:], True, orientation)
            if least and math.prod(image.size) > LARGE and (smaller := _draft(image, least)):
                return smaller
        orientation = orientation_of(image)
        image.load()
        shown = image if orientation == UPRIGHT else upright(image)
    is_deep_grey = shown.mode == "F" or shown.mode.startswith("I")
    data = numpy.asarray(shown)[None] if is_deep_grey else shown
    return Decoded(data, (shown.height, shown.width), True, orientation)


def _draft(image: Image.Image, least: Shape) -> Decoded | None:
    """Decode a JPEG at a half, a quarter or an eighth of its size. Give None for another format."""
    size = image.height, image.width
    side = math.ceil(_DRAFT_MARGIN * max(least))
    drafted = image.draft(None, (side, side))
    if drafted is None:
        return None
    _, (_, _, exact_width, exact_height) = drafted
    right, bottom = image.width - exact_width, image.height - exact_height
    orientation = orientation_of(image)
    mirrored, turns = turns_of(orientation)
    margins = (right, 0, 0, bottom) if mirrored else (0, 0, right, bottom)
    if turns % 2:
        size = size[::-1]
    return Decoded(upright(image), size, True, orientation, margins[turns:] + margins[:turns])


def open_scan(path: Path) -> Any:
    return require("nibabel", "train").load(path, mmap=False)


def axes_of(scan: Any) -> str:
    return "the axes " + "".join(map(str, require("nibabel", "train").aff2axcodes(scan.affine)))


def _decode_scan(path: Path, shape: Shape) -> Decoded:
    scan = open_scan(path)
    values = numpy.asarray(scan.dataobj)
    if channel_of(path) == 0 and values.ndim == 3 and shape[0] > 1:  # nnU-Net has a file for each channel.
        others = [read_array(channel_file(path, channel)) for channel in range(1, shape[0])]
        values = numpy.stack([values, *others])
    unit, _ = scan.header.get_xyzt_units()
    voxel_size = numpy.linalg.norm(scan.affine[:3, :3], axis=0) * _MILLIMETRES.get(unit, 1)
    return _of_array(values, shape)._replace(sampling=axes_of(scan), voxel_size=tuple(voxel_size.tolist()))


def _decode_sound(path: Path, shape: Shape) -> Decoded:
    rate, sound = _read_sound(path)
    if not len(sound):
        raise ValueError("it holds no sound")
    channels = 1 if sound.ndim == 1 else sound.shape[1]
    if len(shape) == 2 and shape[0] not in (channels, ANY):
        kind = {1: "mono", 2: "stereo"}.get(channels, f"a sound of {channels} channels")
        raise ValueError(f"it is {kind}, and the network takes {show_shape(shape)}; convert it, or change the input")
    return _of_array(sound, shape)._replace(sampling=f"{rate} Hz")


def _read_sound(path: Path) -> tuple[int, Array]:
    """Give the rate, and values from -1 to 1, whatever the width of the file's integers."""
    rate, sound = require("scipy.io.wavfile", "train").read(path)
    if sound.dtype.kind != "f":
        limits = numpy.iinfo(sound.dtype)
        half_range = (limits.max - limits.min + 1) / 2
        sound = (sound.astype(numpy.float64) - limits.min) / half_range - 1
    return rate, sound


def read_array(path: Path) -> Array:
    """Read a file of values, with its axes as they are stored."""
    suffix = suffix_of(path)
    if suffix in TIFF_SUFFIXES:
        return numpy.asarray(tifffile.imread(path))
    if suffix == ".npy":
        return numpy.asarray(numpy.load(path, allow_pickle=False))
    if suffix == ".wav":
        return _read_sound(path)[1]
    return numpy.asarray(open_scan(path).dataobj)
