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


Stacked = Array | OnDisk  # One sample per row.


def chunks(array: Stacked) -> Iterator[Array]:
    step = max(1, _CHUNK_VALUES // max(1, math.prod(array.shape[1:])))
    return (array[start : start + step] for start in range(0, len(array), step))


def channels_first(batch: Array, shape: Shape) -> Array:
    """A view of samples with the axes of an input of `shape`, whose channels decide which axis holds them."""
    sample = batch.shape[1:]
    if batch.dtype.kind not in "biuf" or 0 in sample:
        raise ValueError(f"it must hold numbers, not {batch.dtype} of {list(sample)}")
    if len(sample) == len(shape) - 1 and (shape[0] == 1 or len(shape) == 3):
        return batch[:, None]
    if len(sample) == len(shape):
        # Pictures can be turned grey or coloured later; anything else must have the network's channels.
        for channels in [shape[:1], (1, 3, 4) if len(shape) == 3 and shape[0] in (1, 3) else ()]:
            if sample[0] in channels:
                return batch
            if sample[-1] in channels:
                return numpy.moveaxis(batch, -1, 1)
    raise ValueError(f"samples of {show_shape(sample) or 'one number'} do not fit {show_shape(shape)}")


def is_whole(array: Array) -> bool:
    return array.dtype.kind in "biu" or bool((array == array.round()).all() and numpy.isfinite(array).all())


def digest(sample: Array) -> int:
    """64 bits that stand for a sample's values. A picture has the same ones on any scale, and if grey, also in RGB."""
    if sample.ndim == 3 and sample.dtype == numpy.uint16:
        sample = sample / numpy.float32(65535)
    if sample.ndim == 3 and sample.dtype.kind == "f" and _were_bytes(sample[0, len(sample[0]) // 2]):
        sample = numpy.rint(sample * 255).astype(numpy.uint8) if _were_bytes(sample) else sample
    if sample.ndim == 3 and len(sample) == 3 and _is_grey(sample[:, :, :: max(1, sample.shape[2] // 2)]):
        sample = sample[:1] if _is_grey(sample) else sample
    hashed = hashlib.sha256(str(sample.shape).encode())
    hashed.update(numpy.ascontiguousarray(sample).data)
    return int.from_bytes(hashed.digest()[:8], "little")


def _were_bytes(values: Array) -> bool:
    return bool(0 <= values.min() <= values.max() <= 1 and abs(values * 255 - numpy.rint(values * 255)).max() < 1e-3)


def _is_grey(sample: Array) -> bool:
    return bool(sample[0].tobytes() == sample[1].tobytes() == sample[2].tobytes())


def to_tensor(image: Image.Image) -> Tensor:
    """A picture's bytes, of shape (channels, height, width)."""
    return torch.from_numpy(numpy.ascontiguousarray(numpy.atleast_3d(numpy.array(image)).transpose(2, 0, 1)))


def to_image(pixels: Tensor) -> Image.Image:
    """A picture of bytes, or of values from 0 to 1, with up to four channels."""
    pixels = pixels if pixels.dtype == torch.uint8 else (pixels.clamp(0, 1) * 255).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).cpu().numpy())


def as_floats(batch: Tensor) -> Tensor:
    """Bytes are pixels, and come to run from 0 to 1."""
    return batch / 255 if batch.dtype == torch.uint8 else batch.float()


def with_channels(batch: Tensor, channels: int) -> Tensor:
    """Pictures in grey or colour, and on white if there is no room for their alpha, as their files would be read."""
    own = batch.shape[1]
    if own == channels:
        return batch
    if own == 1 and channels == 3:
        return batch.repeat(1, 3, 1, 1)
    if max(own, channels) > 4:
        raise ValueError(f"it has {own} channels, and the network takes {channels}")
    white = 255 if batch.dtype == torch.uint8 else 1
    colours = batch[:, : 3 if own > 2 else 1].float()
    alpha = batch[:, -1:].float() if own in (2, 4) else torch.full_like(colours[:, :1], white)
    if own in (2, 4) and channels in (1, 3):
        colours = white - (white - colours) * alpha / white
    colours = colours.expand(-1, 3, -1, -1) if channels > 2 else luminance(colours)
    colours = torch.cat([colours, alpha], 1) if channels in (2, 4) else colours
    return colours.round().byte() if batch.dtype == torch.uint8 else colours


def luminance(batch: Tensor) -> Tensor:
    if batch.shape[1] != 3:
        return batch.mean(1, keepdim=True)
    return 0.299 * batch[:, :1] + 0.587 * batch[:, 1:2] + 0.114 * batch[:, 2:]
