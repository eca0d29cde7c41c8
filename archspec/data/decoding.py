"""From a file to a picture as a viewer shows it, or to an array with all its bands and bits."""

import contextlib
import io
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy
import torch
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from archspec.data.arrays import Array, channels_first
from archspec.diagnostics import ArchspecError, require
from archspec.ops.base import Shape, show_shape

# Pillow also opens formats that are not photos, some of them by running other programs.
_SUFFIXES = ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .avif .pbm .pgm .ppm"
_FORMATS = {suffix: format for suffix, format in Image.registered_extensions().items() if suffix in _SUFFIXES.split()}
_KINDS = sorted(set(_FORMATS.values()))
_TIFF = (".tif", ".tiff")
_ARRAYS = (".npy", ".nii", ".nii.gz", ".wav")

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
DEEP_WHITE = 65535

# By EXIF orientation: quarter turns to the left, and whether to mirror first.
_UPRIGHT = {2: (0, True), 3: (2, False), 4: (2, True), 5: (1, True), 6: (3, False), 7: (3, True), 8: (1, False)}
# A JPEG of over LARGE pixels is decoded smaller, but at this many times the size that is needed, as `thumbnail` does.
_DRAFT_MARGIN = 2
LARGE = 2 * 10**6

Item = Path | Image.Image | Array
Given = TypeVar("Given")
Result = TypeVar("Result")


class Decoded(NamedTuple):
    """An upright picture of 8 bits in its own mode, or else an array with its channels first."""

    data: Image.Image | Array
    size: Shape  # Its own, which a JPEG may have been decoded below.
    is_picture: bool  # Whether it came from a picture or a picture's file.
    margins: tuple[float, ...] = (0, 0, 0, 0)  # Left, top, right, bottom: what a smaller JPEG was rounded up by.


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


def is_sample(path: Path, rank: int | None = None) -> bool:
    """Whether a file is of a kind that holds a sample with `rank` spatial axes, or with any number."""
    by_rank = {0: (), 1: (".wav",), 2: _FORMATS, 3: (*_TIFF, ".nii", ".nii.gz")}
    return suffix_of(path) in (".npy", *((*_FORMATS, *_ARRAYS) if rank is None else by_rank.get(rank, ())))


def as_item(given: Any) -> Item:
    """A path, a picture, or else an array, from anything that holds numbers."""
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if isinstance(given, torch.Tensor):
        return (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    return given if isinstance(given, Image.Image) else numpy.asarray(given)


@contextlib.contextmanager
def naming(item: object) -> Iterator[None]:
    """Turn what a decoder raises on a damaged file, which can be anything, into an error that names the file."""
    try:
        yield
    except ArchspecError:
        raise
    except UnidentifiedImageError:
        reason = f"it is not a picture in one of the formats {', '.join(_KINDS)}"
        raise ArchspecError(f"cannot read {item}: {reason}") from None
    except Exception as failure:
        name = item if isinstance(item, Path | str) else "the sample"
        raise ArchspecError(f"cannot read {name}: {getattr(failure, 'strerror', None) or failure}") from None


def decode(item: Item, shape: Shape, deep: bool = True, least: Shape | None = None) -> Decoded:
    """For an input of `shape`. Unless `deep`, pictures are cut to 8 bits. A JPEG need only cover `least`."""
    if isinstance(item, Path) and suffix_of(item) in _TIFF and (bands := _tiff_bands(item, shape, deep)) is not None:
        return Decoded(bands, bands.shape[1:], len(shape) == 3)
    if isinstance(item, Path) and suffix_of(item) in _ARRAYS:
        item = read_array(item)
    if isinstance(item, numpy.ndarray):
        array = channels_first(item[None], shape)[0]
        return Decoded(array, array.shape[1:], False)
    if len(shape) != 3:
        kind = "a picture" if isinstance(item, Image.Image) or is_sample(item, 2) else "no .npy file"
        raise ValueError(f"it is {kind}, and the network takes {show_shape(shape)} values")
    with open_picture(item) as image:
        if deep and isinstance(item, Path) and (colours := _deep_colours(item, image)) is not None:
            array = _upright_array(numpy.moveaxis(colours, -1, 0), _orientation(image))
            return Decoded(array, array.shape[1:], True)
        if least and isinstance(item, Path) and math.prod(image.size) > LARGE and (smaller := _draft(image, least)):
            return smaller
        shown = upright(image)
    size = shown.height, shown.width
    if shown.mode != "F" and not shown.mode.startswith("I"):
        return Decoded(shown, size, True)
    return Decoded(_unit(numpy.asarray(shown))[None] if deep else _in_eight_bits(shown), size, True)


def _draft(image: Image.Image, least: Shape) -> Decoded | None:
    """A JPEG at a half, a quarter or an eighth of its size."""
    size = image.height, image.width
    if (drafted := image.draft(None, (math.ceil(_DRAFT_MARGIN * max(least)),) * 2)) is None:
        return None
    turns, mirrored = _UPRIGHT.get(_orientation(image), (0, False))
    right, bottom = image.width - drafted[1][2], image.height - drafted[1][3]
    margins = (right, 0, 0, bottom) if mirrored else (0, 0, right, bottom)
    return Decoded(upright(image), size[::-1] if turns % 2 else size, True, margins[turns:] + margins[:turns])


def open_picture(item: Path | Image.Image) -> contextlib.AbstractContextManager[Image.Image]:
    return Image.open(item, formats=_KINDS) if isinstance(item, Path) else contextlib.nullcontext(item)


def read_array(path: Path) -> Array:
    """A file of values, as it is stored."""
    if suffix_of(path) in _TIFF:
        array = require("tifffile", "train").imread(path)
    elif suffix_of(path) == ".npy":
        array = numpy.load(path, allow_pickle=False)
    elif suffix_of(path) == ".wav":
        _, array = require("scipy.io.wavfile", "train").read(path)
        if array.dtype.kind != "f":  # From -1 to 1, whatever the width of the file's integers.
            limits = numpy.iinfo(array.dtype)
            array = (array.astype(numpy.float64) - limits.min) / ((limits.max - limits.min + 1) / 2) - 1
    else:
        array = numpy.asanyarray(require("nibabel", "train").load(path, mmap=False).dataobj)
    return numpy.asarray(array)


def sampling_of(path: Path) -> str | None:
    """A sound's rate, or the directions of a scan's axes unless they were left at the identity."""
    if suffix_of(path) == ".wav":
        return f"{require('scipy.io.wavfile', 'train').read(path)[0]} Hz"
    if not suffix_of(path).startswith(".nii"):
        return None
    affine = (nibabel := require("nibabel", "train")).load(path).affine
    return None if (affine == numpy.eye(4)).all() else f"the axes {''.join(map(str, nibabel.aff2axcodes(affine)))}"


def upright(image: Image.Image) -> Image.Image:
    """Loaded, and turned as its EXIF orientation says. Pillow's `exif_transpose` fails on faults in other tags."""
    image.load()  # Which turns a TIFF, and removes its tag.
    turns, mirrored = _UPRIGHT.get(_orientation(image), (0, False))
    if mirrored:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if turns:
        image = image.transpose(Image.Transpose[f"ROTATE_{90 * turns}"])
    if turns or mirrored:
        image.info = {key: value for key, value in image.info.items() if key in ("icc_profile", "transparency")}
    return image


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return value[0] if isinstance(value, bytes | tuple) else int(value)
    except Exception:  # Like a viewer, show a picture whose EXIF block is damaged.
        return 1


def _upright_array(array: Array, orientation: int) -> Array:
    turns, mirrored = _UPRIGHT.get(orientation, (0, False))
    return _unit(numpy.rot90(array[..., ::-1] if mirrored else array, turns, (1, 2)))


def _unit(array: Array) -> Array:
    """Bytes and floats as they are, and wider integers as shares of 65,535."""
    if array.dtype == numpy.uint8:
        return numpy.ascontiguousarray(array)
    values = numpy.ascontiguousarray(array, numpy.float32)
    return values / numpy.float32(DEEP_WHITE) if array.dtype.kind in "iu" else values


def _deep_colours(path: Path, image: Any) -> Array | None:
    """A PNG or a PPM of over 8 bits with several channels, which Pillow would cut to 8."""
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0][0] == "ppm" and image.tile[0][3][-1] > 255:
        shape, white = (image.height, image.width, 3), image.tile[0][3][-1]
        return numpy.fromfile(path, ">u2", math.prod(shape), offset=image.tile[0][2]).reshape(shape) / float(white)
    if image.format != "PNG" or image.tile[0][3] not in ("RGB;16B", "RGBA;16B", "LA;16B"):
        return None
    colours: Array = require("imagecodecs", "train").png_decode(path.read_bytes())
    return colours


def _tiff_bands(path: Path, shape: Shape, deep: bool) -> Array | None:
    """All of a TIFF's bands, unless it is an ordinary picture, which Pillow shows best."""
    if len(shape) != 3:
        return numpy.asarray(channels_first(read_array(path)[None], shape)[0])
    tifffile = require("tifffile", "train")
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page, kinds = series.keyframe, tifffile.PHOTOMETRIC
        count = series.size // (page.imagelength * page.imagewidth)
        alpha = sum(map(bool, page.extrasamples))
        colours = count == page.samplesperpixel and len(page.extrasamples) == alpha <= 1
        ordinary = colours and not (page.extrasamples and count == shape[0])
        if page.photometric not in (kinds.MINISBLACK, kinds.RGB):
            if count == page.samplesperpixel or count != shape[0]:
                return None
        elif page.photometric == kinds.RGB and page.bitspersample == 8 and page.samplesperpixel < count != shape[0]:
            return None  # Pages in colour are frames, of which the first counts. Grey ones could be bands.
        if ordinary and (page.bitspersample <= 8 or not deep) and (count == 1 or page.photometric == kinds.RGB):
            return None
        array = series.asarray()
        orientation = int(page.tags.valueof("Orientation", 1))
    array = numpy.moveaxis(array, [series.axes.rindex("Y"), series.axes.rindex("X")], [-2, -1])
    array = array.reshape(count, *array.shape[-2:])
    if not shape[0]:  # Any number will do.
        return _upright_array(array, orientation)
    if count != shape[0] and page.photometric == kinds.RGB and count == page.samplesperpixel and shape[0] in (1, 3):
        array = array[: 3 + (count == 4 and alpha)]
    elif count != shape[0] and not (ordinary and count - alpha in (1, 3)):
        raise ValueError(f"it has {count} bands, and the network takes {shape[0]}")
    return _upright_array(array, orientation)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deeper greys at 255, which leaves them nearly all white."""
    white = 1 if image.mode == "F" else DEEP_WHITE
    values = numpy.asarray(image, dtype=numpy.float32)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values run from {values.min():g} to {values.max():g}, not within 0 to {white}")
    return Image.fromarray((values * (255 / white)).round().astype(numpy.uint8))


def as_shown(image: Image.Image, channels: int) -> Image.Image:
    """In sRGB or grey, and on white unless `channels` leaves room for alpha."""
    if channels not in MODES:
        raise ValueError(f"the network takes {channels} channels, and a picture has 1 to 4")
    mode = MODES[channels]
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = _in_srgb(image if alpha is None else image.convert("RGBA").convert("RGB"))
    if alpha is not None and mode.endswith("A"):
        colours.putalpha(alpha)
    elif alpha is not None:
        colours = Image.composite(colours, Image.new("RGB", image.size, "white"), alpha)
    return colours if colours.mode == mode else colours.convert(mode)


def _in_srgb(image: Image.Image) -> Image.Image:
    """The colours as the embedded profile defines them. Like a viewer, it ignores a profile that does not fit."""
    if image.mode not in ("RGB", "CMYK") or not image.info.get("icc_profile"):
        return image
    try:
        profile = ImageCms.getOpenProfile(io.BytesIO(image.info["icc_profile"]))
        if "sRGB" in ImageCms.getProfileDescription(profile):
            return image
        return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image


def in_threads(
    function: Callable[[Given], Result], items: Iterable[Given], threads: int | None = None
) -> Iterator[Result]:
    """`map` on torch's number of threads, since decoders release the GIL. It runs only a few items ahead."""
    threads = min(16, threads or torch.get_num_threads())
    if threads == 1:
        yield from map(function, items)
        return
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
