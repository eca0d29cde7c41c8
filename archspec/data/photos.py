"""Image files as a viewer shows them: upright, in sRGB, and on white."""

import contextlib
import io
import math
import re
from pathlib import Path

import numpy
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from archspec.data.arrays import Array
from archspec.data.listing import IMAGE_SUFFIXES
from archspec.diagnostics import require

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
UPRIGHT = 1  # The EXIF orientation of an image that needs no turning.

# Pillow also opens formats that are not photos, some of them by running other programs.
_FORMATS = sorted({format for suffix, format in Image.registered_extensions().items() if suffix in IMAGE_SUFFIXES})
# By EXIF orientation: whether to mirror, and then the quarter turns to the left.
_TURNS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
_PPM_HEADER = re.compile(rb"P6(?:(?:\s|#.*\n)+(\d+)){3}\s")


def open_image(item: Path | Image.Image) -> contextlib.AbstractContextManager[Image.Image]:
    if isinstance(item, Image.Image):
        return contextlib.nullcontext(item)
    try:
        return Image.open(item, formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"it is not an image in one of the formats {', '.join(_FORMATS)}") from None


def orientation_of(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
        orientation = value[0] if isinstance(value, bytes | tuple) else int(value)
    except Exception:  # Like a viewer, show an image whose EXIF block is damaged.
        return UPRIGHT
    return orientation if orientation in _TURNS else UPRIGHT


def turns_of(orientation: int) -> tuple[bool, int]:
    """Give whether to mirror an image, and the quarter turns to the left that then make it upright."""
    return _TURNS.get(orientation, (False, 0))


def upright(image: Image.Image) -> Image.Image:
    """Load an image, and turn it as its EXIF orientation says."""
    image.load()  # This turns a TIFF, and removes its tag.
    orientation = orientation_of(image)
    if orientation == UPRIGHT:
        return image
    # Pillow writes all other tags anew and fails on a faulty one, so it gets a copy without them.
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key in ("icc_profile", "transparency")}
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def upright_array(array: Array, orientation: int) -> Array:
    """Turn the last two axes of an array as an EXIF orientation says."""
    if orientation == UPRIGHT:
        return array
    mirrored, turns = turns_of(orientation)
    return numpy.rot90(array[..., ::-1] if mirrored else array, turns, (-2, -1))


def deep_colours(path: Path, image: Image.Image) -> Array | None:
    """Read a PNG or PPM with several channels of over 8 bits, which Pillow would cut to 8. Channels come last."""
    if image.format not in ("PNG", "PPM") or image.mode not in ("RGB", "RGBA"):
        return None
    with path.open("rb") as stream:
        start = stream.read(1024)
    if image.format == "PNG":
        bit_depth = start[24]  # It follows the width and height in the first chunk.
        if bit_depth < 16:
            return None
        colours: Array = require("imagecodecs", "train").png_decode(path.read_bytes())
        return colours
    header = _PPM_HEADER.match(start)  # Its last number is the value of white.
    if header is None or int(header[1]) <= 255:
        return None
    shape = (image.height, image.width, 3)
    levels = numpy.fromfile(path, ">u2", math.prod(shape), offset=header.end()).reshape(shape)
    return numpy.asarray(levels / float(header[1]))


def as_shown(image: Image.Image, channels: int) -> Image.Image:
    """Bring an image to sRGB or grey, and put it on white unless `channels` leaves room for alpha."""
    if channels not in MODES:
        raise ValueError(f"the network takes {channels} channels, and an image has 1 to 4")
    mode = MODES[channels]
    if not image.has_transparency_data:
        shown = _in_srgb(image)
    else:
        translucent = image.convert("RGBA")
        shown, alpha = _in_srgb(translucent.convert("RGB")), translucent.getchannel("A")
        if mode.endswith("A"):
            shown.putalpha(alpha)
        else:
            shown = Image.composite(shown, Image.new("RGB", image.size, "white"), alpha)
    return shown if shown.mode == mode else shown.convert(mode)


def is_shown_as_stored(image: Image.Image) -> bool:
    return image.mode in ("L", "RGB") and _in_srgb(image) is image


def _in_srgb(image: Image.Image) -> Image.Image:
    """Apply the embedded colour profile. Like a viewer, ignore one that does not fit."""
    if image.mode not in ("RGB", "CMYK") or not image.info.get("icc_profile"):
        return image
    try:
        profile = ImageCms.getOpenProfile(io.BytesIO(image.info["icc_profile"]))
        if "sRGB" in ImageCms.getProfileDescription(profile):
            return image
        return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image
