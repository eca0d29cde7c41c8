"""Arrays as people lay them out, and pixels in any number of channels."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from archspec.ops.base import Shape, show_shape

Array = NDArray[Any]

ANY = 0  # In a shape, a number of channels or a size that is left open.

_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class OnDisk:
    """An array that stays in its file. It is mapped for each read, so it holds no memory and can be sent to workers."""

    path: Path
    offset: int
    shape: Shape
    dtype: numpy.dtype[Any]
    fortran: bool = False

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        mapped = numpy.memmap(self.path, self.dtype, "r", self.offset, self.shape, "F" if self.fortran else "C")
        return numpy.array(mapped[rows])


Stacked = Array | OnDisk  # One sample in each row.


def chunks(array: Stacked) -> Iterator[Array]:
    step = max(1, _CHUNK_VALUES // max(1, math.prod(array.shape[1:])))
    return (array[start : start + step] for start in range(0, len(array), step))


def channels_first(batch: Array, shape: Shape) -> Array:
    """View a batch with the axes of an input of `shape`: 28x28 becomes 1x28x28, and 32x32x3 becomes 3x32x32."""
    sample = batch.shape[1:]
    if batch.dtype.kind not in "biuf" or 0 in sample:
        raise ValueError(f"it must hold numbers, not {batch.dtype} of {list(sample)}")
    channels, is_image = shape[0], len(shape) == 3
    if len(sample) == len(shape) - 1 and (channels in (1, ANY) or is_image):
        return batch[:, None]
    if len(sample) == len(shape):
        if channels == ANY:
            return batch if sample[0] <= sample[-1] else numpy.moveaxis(batch, -1, 1)
        choices: list[Shape] = [(channels,)]
        if is_image and channels in (1, 3):  # An image can be made grey or RGB later.
            choices.append((1, 3, 4))
        for counts in choices:
            if sample[0] in counts:
                return batch
            if sample[-1] in counts:
                return numpy.moveaxis(batch, -1, 1)
    raise ValueError(f"samples of {show_shape(sample) or 'one number'} do not fit {show_shape(shape)}")


def is_whole(array: Array) -> bool:
    return array.dtype.kind in "biu" or bool((array == array.round()).all() and numpy.isfinite(array).all())


def digest(sample: Array) -> int:
    """Give 64 bits that stand for a sample's values. Runs and weights store them, so they must never change.

    An image has the same digest as bytes and as fractions, and a grey one also in RGB.
    """
    if sample.ndim == 3:
        sample = _simplest_form(sample)
    hashed = hashlib.sha256(str(sample.shape).encode())
    hashed.update(numpy.ascontiguousarray(sample).data)
    return int.from_bytes(hashed.digest()[:8], "little")


def _simplest_form(image: Array) -> Array:
    """Each test looks at a few pixels first, which settles it for most images."""
    if image.dtype == numpy.uint16:
        image = image / numpy.float32(65535)
    middle_row = image[0, image.shape[1] // 2]
    if image.dtype.kind == "f" and _were_bytes(middle_row) and _were_bytes(image):
        image = numpy.rint(image * 255).astype(numpy.uint8)
    few_columns = image[:, :, :: max(1, image.shape[2] // 2)]
    if len(image) == 3 and _is_grey(few_columns) and _is_grey(image):
        image = image[:1]
    return image


def _were_bytes(values: Array) -> bool:
    return bool(0 <= values.min() <= values.max() <= 1 and abs(values * 255 - numpy.rint(values * 255)).max() < 1e-3)


def _is_grey(image: Array) -> bool:
    return bool(image[0].tobytes() == image[1].tobytes() == image[2].tobytes())


def to_tensor(image: Image.Image) -> Tensor:
    """Give an image's values in the shape (channels, height, width)."""
    if image.mode == "RGB":  # Pillow writes each band three times as fast as numpy would take them apart.
        planes = bytearray().join(image.tobytes("raw", band) for band in "RGB")
        return torch.from_numpy(numpy.frombuffer(planes, numpy.uint8).reshape(3, image.height, image.width))
    return torch.from_numpy(numpy.ascontiguousarray(numpy.atleast_3d(numpy.array(image)).transpose(2, 0, 1)))


def to_image(pixels: Tensor) -> Image.Image:
    """Make an image of bytes, or of values from 0 to 1, with up to four channels."""
    if pixels.dtype != torch.uint8:
        pixels = (pixels.clamp(0, 1) * 255).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).cpu().numpy())


def as_floats(batch: Tensor) -> Tensor:
    """Scale bytes, which are always pixels, to run from 0 to 1."""
    return batch.float().div_(255) if batch.dtype == torch.uint8 else batch


def with_channels(batch: Tensor, channels: int) -> Tensor:
    """Make images grey or RGB, and put them on white if there is no room for their alpha."""
    own = batch.shape[1]
    if own == channels:
        return batch
    if own == 1 and channels == 3:
        return batch.repeat(1, 3, 1, 1)
    if max(own, channels) > 4:
        raise ValueError(f"it has {own} channels, and the network takes {channels}")
    white = 255 if batch.dtype == torch.uint8 else 1
    has_alpha, keeps_alpha = own in (2, 4), channels in (2, 4)
    colours = batch[:, :-1].float() if has_alpha else batch.float()
    alpha = batch[:, -1:].float() if has_alpha else torch.full_like(colours[:, :1], white)
    if has_alpha and not keeps_alpha:
        colours = white - (white - colours) * alpha / white
    colours = colours.expand(-1, 3, -1, -1) if channels > 2 else luminance(colours)
    if keeps_alpha:
        colours = torch.cat([colours, alpha], 1)
    return colours.round().byte() if batch.dtype == torch.uint8 else colours


def luminance(batch: Tensor) -> Tensor:
    if batch.shape[1] != 3:
        return batch.mean(1, keepdim=True)
    red, green, blue = batch.chunk(3, 1)
    return red.mul(0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)
