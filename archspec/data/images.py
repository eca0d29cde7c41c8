"""Reads a photo as a viewer shows it, and prepares it as the network's weights expect."""

import io
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy
import torch
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator
from torch import Tensor

from archspec.diagnostics import ArchspecError

# Pillow also opens formats that are not photos, some of them by running other programs.
_SUFFIXES = ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .avif .pbm .pgm .ppm"
_FORMATS = {suffix: format for suffix, format in Image.registered_extensions().items() if suffix in _SUFFIXES.split()}
IMAGE_SUFFIXES = frozenset(_FORMATS)

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

Size = tuple[PositiveInt, PositiveInt]  # Height, width.


class Preprocessing(BaseModel):
    """What turns a sample into the network's input: scale to `resize`, cut out `size` at the centre, normalise."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    mean: tuple[FiniteFloat, ...] = Field(min_length=1)  # For each channel, of pixels that run from 0 to 1.
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...]
    size: Size | None = None  # None for samples that are not scaled, such as arrays.
    resize: Size | None = None  # The same as `size` if None.
    keep_aspect: bool = True  # Whether the picture is scaled to cover `resize`, or stretched to it.
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.mean) != len(self.std):
            raise ValueError("mean and std must each have one value for each channel")
        if self.resize and not (self.size and self.resize[0] >= self.size[0] and self.resize[1] >= self.size[1]):
            raise ValueError("resize must be at least as large as size")
        return self

    @property
    def channels(self) -> int:
        return len(self.mean)

    def for_size(self, size: tuple[int, ...]) -> "Preprocessing":
        """The same steps for another input size, which show the network the same share of the picture."""
        resize = None
        if self.size and self.resize:
            resize = [new * scaled // old for new, scaled, old in zip(size, self.resize, self.size, strict=True)]
        return Preprocessing.model_validate({**self.model_dump(), "size": size, "resize": resize})

    def fit(self, image: Image.Image) -> Tensor:
        """A picture, scaled and cropped, as bytes of shape (channels, height, width)."""
        if self.size is None:
            return to_tensor(image)
        height, width = self.resize or self.size
        if self.keep_aspect and height * image.width >= width * image.height:
            width = height * image.width // image.height
        elif self.keep_aspect:
            height = width * image.height // image.width
        top, left = round((height - self.size[0]) / 2), round((width - self.size[1]) / 2)
        # Only the part that is kept is scaled, so that a long thin picture never becomes a huge one.
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + self.size[1]) * image.width / width,
            (top + self.size[0]) * image.height / height,
        )
        return to_tensor(image.resize((self.size[1], self.size[0]), Image.Resampling[self.interpolation.upper()], box))

    def normalize(self, batch: Tensor) -> Tensor:
        """A batch as the network takes it. Bytes are first scaled to run from 0 to 1."""
        values = batch / 255 if batch.dtype == torch.uint8 else batch.float()
        shape = (-1, *[1] * (batch.dim() - 2))
        return (values - values.new_tensor(self.mean).view(shape)) / values.new_tensor(self.std).view(shape)

    def prepare(self, picture: Path | str | Image.Image) -> Tensor:
        """A picture, or the one in a file, as a batch of one, ready for the network."""
        return self.normalize(self.fit(read_image(picture, self.channels))[None])


def find_pictures(paths: list[Path]) -> list[Path]:
    """The files named, and the pictures in the folders named."""
    pictures = []
    for path in paths:
        if not path.is_dir():
            pictures.append(path)
            continue
        files = (file for file in path.rglob("*") if file.is_file())
        visible = (file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts))
        if not (found := sorted(file for file in visible if file.suffix.lower() in IMAGE_SUFFIXES)):
            raise ArchspecError(f"there are no pictures in {path}")
        pictures += found
    return pictures


def to_tensor(image: Image.Image) -> Tensor:
    """A picture's bytes, of shape (channels, height, width)."""
    return torch.from_numpy(numpy.atleast_3d(numpy.array(image))).permute(2, 0, 1).contiguous()


def read_image(path: Path | str | Image.Image, channels: int = 3) -> Image.Image:
    """A picture upright, in 8-bit sRGB or grey, and on white unless `channels` leaves room for alpha."""
    if channels not in _MODES:
        raise ArchspecError(f"cannot read {path} for a network with {channels} input channels: a picture has 1 to 4")
    try:
        if isinstance(path, Image.Image):
            return _as_shown(ImageOps.exif_transpose(path), _MODES[channels])
        with Image.open(path, formats=sorted(set(_FORMATS.values()))) as file:
            return _as_shown(ImageOps.exif_transpose(file), _MODES[channels])
    except UnidentifiedImageError:
        kinds = ", ".join(sorted(set(_FORMATS.values())))
        raise ArchspecError(f"cannot read {path}: it is not a picture in one of the formats {kinds}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as failure:
        raise ArchspecError(f"cannot read {path}: {getattr(failure, 'strerror', None) or failure}") from None


def _as_shown(image: Image.Image, mode: str) -> Image.Image:
    image = _in_eight_bits(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = _in_srgb(image if alpha is None else image.convert("RGBA").convert("RGB"))
    if alpha is not None and mode.endswith("A"):
        colours.putalpha(alpha)
    elif alpha is not None:
        colours = Image.composite(colours, Image.new("RGB", image.size, "white"), alpha)
    return colours.convert(mode)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deeper greys at 255, which leaves them nearly all white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    white = 1 if image.mode == "F" else 65535
    values = numpy.asarray(image, dtype=numpy.float32)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values run from {values.min():g} to {values.max():g}, not within 0 to {white}")
    return Image.fromarray((values * (255 / white)).round().astype(numpy.uint8))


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
