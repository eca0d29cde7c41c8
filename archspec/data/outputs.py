"""Predicted masks, overlays, images and signals as files."""

import gzip
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy
import tifffile
import torch
from PIL import Image

from archspec.data.arrays import ANY, Array, channels_first, to_image
from archspec.data.decoding import Item, decode, open_scan
from archspec.data.encoding import WHITE_16
from archspec.data.listing import SCAN_SUFFIXES, suffix_of
from archspec.data.photos import as_shown
from archspec.data.previews import as_rgb, class_colours, tinted
from archspec.data.problems import naming
from archspec.data.record import MaskFormat
from archspec.data.targets.mask_files import COLOUR, colour_of
from archspec.diagnostics import require
from archspec.files import replacing


@dataclass(frozen=True)
class SampleFiles:
    """The files of one sample's prediction, such as `out/1-mask.png` for the stem `out/1`."""

    stem: Path
    source: Item | None = None  # The sample that it is of.
    force: bool = False

    def write(self, ending: str, save: Callable[[Path], object]) -> Path:
        path = self.stem.with_name(self.stem.name + ending)
        with replacing(path, self.force) as temporary:
            save(temporary)
        return path

    def image(self, role: str, image: Image.Image) -> Path:
        return self.write(f"-{role}.png", lambda path: image.save(path, compress_level=1))

    def source_with(self, *suffixes: str) -> Path | None:
        return self.source if isinstance(self.source, Path) and suffix_of(self.source) in suffixes else None


def _stored_values(classes: Sequence[str], described: MaskFormat | None) -> tuple[Array, Array]:
    """Give the value and the colour that each class is written with: those of the training masks, where known."""
    colours = class_colours(classes)
    codes = list(described.codes) if described and len(described.codes) == len(classes) else None
    if codes is None:
        codes = list(map(int, classes)) if all(map(str.isdecimal, classes)) else list(range(len(classes)))
    elif described and described.palette:
        own = dict(described.palette)
        for index, code in enumerate(codes):
            if code in own:
                colours[index] = list(colour_of(own[code]))
    elif max(codes) >= COLOUR:
        colours, codes = numpy.array([list(colour_of(code)) for code in codes], numpy.uint8), list(range(len(codes)))
    values = numpy.array(codes)
    return values.astype(
        numpy.result_type(numpy.min_scalar_type(values.min()), numpy.min_scalar_type(values.max()))
    ), colours


def write_mask(files: SampleFiles, indexes: Array, classes: Sequence[str], described: MaskFormat | None = None) -> Path:
    """Write a PNG with a palette, so that it can be both read and looked at. Other ranks go as their source came."""
    values, colours = _stored_values(classes, described)
    mask = values[indexes]
    if mask.ndim != 2 or mask.dtype not in (numpy.uint8, numpy.uint16):
        return _write_scan(files, "mask", mask) or _write_array(files, "mask", mask)
    image = Image.fromarray(mask)
    if mask.dtype == numpy.uint8 and values.tolist() != [0, 255]:
        palette = numpy.zeros((256, 3), numpy.uint8)
        palette[values] = colours
        image.putpalette(palette.tobytes())
    return files.image("mask", image)


def shown(item: Item, size: Sequence[int]) -> Image.Image:
    """Give any image of `size` in RGB. Values that are not bytes are stretched from black to white."""
    with naming(item):
        array = numpy.load(item) if isinstance(item, Path) and suffix_of(item) == ".npy" else item
        if isinstance(array, numpy.ndarray):
            data = channels_first(array[None], (array.size // (size[0] * size[1]), *size))[0]
        else:
            data = decode(item, (ANY, *size)).data
        if isinstance(data, Image.Image):
            return as_shown(data, 3)
    are_bytes = data.dtype == numpy.uint8
    return as_rgb(torch.from_numpy(data.astype(numpy.uint8 if are_bytes else numpy.float32)), are_bytes)


def write_overlay(files: SampleFiles, indexes: Array, classes: Sequence[str]) -> Path:
    assert files.source is not None
    return files.image("overlay", tinted(shown(files.source, indexes.shape), indexes, class_colours(classes)))


def write_restored(files: SampleFiles, values: Array, are_pixels: bool, deep: bool = False) -> Path:
    """Write a PNG, of 16 bits if `deep`, or a TIFF if it is neither grey nor RGB. Other values go as they came."""
    if not are_pixels or values.ndim != 3:
        scan = _write_scan(files, "restored", values[0]) if len(values) == 1 else None
        return scan or _write_sound(files, values) or _write_array(files, "restored", values)
    fits_png = len(values) in (1, 3)
    if fits_png and not deep:
        return files.image("restored", to_image(torch.from_numpy(values)))
    white, dtype = (WHITE_16, numpy.uint16) if deep else (255, numpy.uint8)
    levels = numpy.moveaxis((values.clip(0, 1) * white).round(), 0, -1).astype(dtype, order="C")
    if fits_png:
        encoded = require("imagecodecs", "train").png_encode(levels.squeeze(2) if len(values) == 1 else levels)
        return files.write("-restored.png", lambda path: path.write_bytes(encoded))
    return files.write(
        "-restored.tif", lambda path: tifffile.imwrite(path, levels, photometric="minisblack", planarconfig="contig")
    )


def _write_sound(files: SampleFiles, signal: Array) -> Path | None:
    """Make it last as long as its source, and write floats, so that nothing is clipped."""
    source = files.source_with(".wav")
    if source is None:
        return None
    wavfile = require("scipy.io.wavfile", "train")
    rate, given = wavfile.read(source)
    own_rate = round(rate * signal.shape[1] / len(given))
    return files.write("-restored.wav", lambda path: wavfile.write(path, own_rate, signal.T))


def _write_scan(files: SampleFiles, role: str, volume: Array) -> Path | None:
    """Put it in its source's place in space, if it has the same voxels."""
    source = files.source_with(*SCAN_SUFFIXES)
    scan = open_scan(source) if source else None
    if scan is None or volume.shape != scan.shape[:3]:
        return None
    data = require("nibabel", "train").Nifti1Image(volume, scan.affine).to_bytes()
    return files.write(f"-{role}.nii.gz", lambda path: path.write_bytes(gzip.compress(data, 1, mtime=0)))


def _write_array(files: SampleFiles, role: str, array: Array) -> Path:
    return files.write(f"-{role}.npy", lambda path: numpy.save(path, array))
