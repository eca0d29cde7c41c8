"""Masks, overlays, pictures and signals as files."""

import colorsys
import gzip
import re
from collections.abc import Sequence
from pathlib import Path

import numpy
import torch
from PIL import Image
from torch import Tensor

from archspec.data.arrays import Array, as_floats, channels_first, to_image
from archspec.data.decoding import DEEP_WHITE, Item, as_shown, decode, naming, suffix_of
from archspec.diagnostics import require
from archspec.files import replacing

_OVERLAY_SHARE = 0.5
_GOLDEN = 0.618034  # Steps of this much of the circle keep any number of hues apart.


def class_colours(classes: Sequence[str]) -> Array:
    """The masks' own colours if they had any, and else black for the first class and a hue for each other."""
    if all(re.fullmatch("#[0-9a-f]{6}", name) for name in classes):
        return numpy.array([list(bytes.fromhex(name[1:])) for name in classes], numpy.uint8)
    hues = [
        colorsys.hsv_to_rgb(index * _GOLDEN % 1, 0.85, 1 - 0.25 * (index // 8 % 3)) for index in range(len(classes) - 1)
    ]
    return numpy.array(numpy.rint(numpy.array([(0, 0, 0), *hues]) * 255), numpy.uint8)


def mask_values(indexes: Tensor | Array, classes: Sequence[str]) -> Array:
    """Class indexes as the values that the training masks had, where those are the classes' names."""
    values = numpy.array(list(map(int, classes))) if all(map(str.isdecimal, classes)) else numpy.arange(len(classes))
    return numpy.take(values.astype(numpy.min_scalar_type(values.max())), torch.as_tensor(indexes).cpu().numpy())


def write_mask(stem: Path, indexes: Tensor | Array, classes: Sequence[str], source: Item | None = None) -> Path:
    """A PNG with a palette, so that it can be both read and looked at. `source` is the sample that it is of."""
    mask = mask_values(indexes, classes)
    if mask.ndim != 2 or mask.itemsize > 2:
        return _write_scan(stem, mask, source) or _write_array(stem, mask)
    image = Image.fromarray(mask)
    if mask.dtype == numpy.uint8 and tuple(classes) != ("0", "255"):
        palette = numpy.zeros((256, 3), numpy.uint8)
        palette[mask_values(numpy.arange(len(classes)), classes)] = class_colours(classes)
        image.putpalette(palette.tobytes())
    return _write_image(stem.with_name(f"{stem.name}.png"), image)


def shown(item: Item, size: Sequence[int]) -> Image.Image:
    """Any picture of `size` in RGB. Values that are not bytes are stretched from black to white."""
    with naming(item):
        array = numpy.load(item) if isinstance(item, Path) and item.suffix.lower() == ".npy" else item
        if isinstance(array, numpy.ndarray):
            data = channels_first(array[None], (array.size // (size[0] * size[1]), *size))[0]
        else:
            data = decode(item, (0, *size)).data
        if isinstance(data, Image.Image):
            return as_shown(data, 3)
    values = data[: 3 if len(data) > 2 else 1].astype(numpy.float32)
    low, high = (0, 255) if data.dtype == numpy.uint8 else (values.min(), values.max())
    return to_image(torch.from_numpy((values - low) / ((high - low) or 1))).convert("RGB")


def write_overlay(path: Path, item: Item, indexes: Tensor | Array, classes: Sequence[str]) -> Path:
    """The picture, tinted by the colour of each pixel's class, unless that is black."""
    mask, colours = numpy.asarray(torch.as_tensor(indexes).cpu()), class_colours(classes)
    share = numpy.where(colours.any(1), round(255 * _OVERLAY_SHARE), 0).astype(numpy.uint8)
    tint = Image.fromarray(colours[mask])
    return _write_image(path, Image.composite(tint, shown(item, mask.shape), Image.fromarray(share[mask])))


def write_picture(stem: Path, values: Tensor, pixels: bool, deep: bool = False, source: Item | None = None) -> Path:
    """A PNG, of 16 bits if `deep`, or a TIFF if it has other bands than grey or RGB. Other values go as they came."""
    values = as_floats(values).cpu()
    if not pixels or values.dim() != 3:
        array = values.numpy()
        scan = _write_scan(stem, array[0], source) if len(array) == 1 else None
        return scan or _write_sound(stem, array, source) or _write_array(stem, array)
    if not deep and len(values) in (1, 3):
        return _write_image(stem.with_name(f"{stem.name}.png"), to_image(values))
    levels = (values.clamp(0, 1) * (DEEP_WHITE if deep else 255)).round().permute(1, 2, 0).squeeze(2).contiguous()
    array = levels.numpy().astype(numpy.uint16 if deep else numpy.uint8)
    path = stem.with_name(f"{stem.name}.{'png' if len(values) in (1, 3) else 'tif'}")
    with replacing(path) as temporary:
        if path.suffix == ".png":
            temporary.write_bytes(require("imagecodecs", "train").png_encode(array))
        else:
            require("tifffile", "train").imwrite(temporary, array, photometric="minisblack", planarconfig="contig")
    return path


def _write_image(path: Path, image: Image.Image) -> Path:
    with replacing(path) as temporary:
        image.save(temporary, compress_level=1)
    return path


def _write_sound(stem: Path, signal: Array, source: Item | None) -> Path | None:
    """As long as its source lasts, and in floats, so that nothing is clipped."""
    if not isinstance(source, Path) or suffix_of(source) != ".wav":
        return None
    wavfile = require("scipy.io.wavfile", "train")
    rate, given = wavfile.read(source)
    with replacing(path := stem.with_name(f"{stem.name}.wav")) as temporary:
        wavfile.write(temporary, round(rate * signal.shape[1] / len(given)), signal.T)
    return path


def _write_scan(stem: Path, volume: Array, source: Item | None) -> Path | None:
    """In its source's place in space, if it has the same voxels."""
    if not isinstance(source, Path) or not suffix_of(source).startswith(".nii"):
        return None
    scan = (nibabel := require("nibabel", "train")).load(source)
    if volume.shape != scan.shape[:3]:
        return None
    with replacing(path := stem.with_name(f"{stem.name}.nii.gz")) as temporary:
        temporary.write_bytes(gzip.compress(nibabel.Nifti1Image(volume, scan.affine).to_bytes(), 1, mtime=0))
    return path


def _write_array(stem: Path, array: Array) -> Path:
    with replacing(path := stem.with_name(f"{stem.name}.npy")) as temporary:
        numpy.save(temporary, array)
    return path
