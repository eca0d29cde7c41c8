"""What turns a sample into a network's input. Weights files store it."""

from pathlib import Path
from typing import Annotated, Literal, Self

import numpy
import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from archspec.data.arrays import Array, as_floats, is_whole, to_image, to_tensor, with_channels
from archspec.data.decoding import DEEP_WHITE, Decoded, Item, as_shown, decode, naming, sampling_of
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape, show_shape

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
    deep: bool = False  # Whether pictures of over 8 bits keep their depth.
    tiled: bool = False  # Whether samples keep their own size, and the network is run on tiles of them.
    sampling: str | None = None  # The rate of the sounds or the axes of the scans that it is for, if all had the same.
    others: tuple["Preprocessing", ...] = ()  # For the inputs after the first.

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

    @property
    def each(self) -> tuple["Preprocessing", ...]:
        """For each input."""
        return (self, *self.others)

    @property
    def takes_levels(self) -> bool:
        """Whether whole numbers are levels of 16 bits. Deep pictures of floats can have any scale instead."""
        return self.deep and max(map(abs, self.mean)) <= 1

    def for_size(self, size: tuple[int, ...]) -> "Preprocessing":
        """The same steps for another input size, which show the network the same share of the picture."""
        resize = None
        if self.size and self.resize:
            resize = [new * scaled // old for new, scaled, old in zip(size, self.resize, self.size, strict=True)]
        return Preprocessing.model_validate({**self.model_dump(), "size": size, "resize": resize})

    def normalize(self, batch: Tensor) -> Tensor:
        """A batch as the network takes it. Bytes are first scaled to run from 0 to 1."""
        values, shape = as_floats(batch), (-1, *[1] * (batch.dim() - 2))
        mean, std = torch.tensor([self.mean, self.std]).to(values.device, non_blocking=True).unbind()
        return (values - mean.view(shape)).div_(std.view(shape))

    def prepare(self, picture: Path | str | Image.Image) -> Tensor:
        """A picture, or the one in a file, as a batch of one, ready for the network."""
        item = Path(picture) if isinstance(picture, str) else picture
        with naming(item):
            decoded = decode(item, (self.channels, 1, 1), self.deep, self._least)
            return self.normalize(self._fit(decoded, (self.channels, *(self.size or decoded.size)), self.tiled)[None])

    def read(
        self, item: Item, shape: Shape, whole: bool = False, least: Shape | None = None, name: str = "the sample"
    ) -> tuple[Tensor, Shape]:
        """A sample for an input of `shape`, not yet normalised, and its own size.

        If `whole`, it is neither scaled nor cropped, except that a JPEG may be reduced to what still covers `least`.
        """
        with naming(item if isinstance(item, Path) else name):
            decoded = decode(item, shape, self.deep, least if whole else self._least)
            in_bytes = isinstance(decoded.data, numpy.ndarray) and decoded.data.dtype == numpy.uint8 and len(shape) == 3
            if (decoded.is_picture or in_bytes) and not self.size:
                raise ValueError("the weights file does not say how to prepare a picture, only arrays on another scale")
            return self._fit(decoded, shape, whole), decoded.size

    def check_sampling(self, item: object) -> None:
        """Values are read as they are stored, so at another rate or with other axes they mean something else."""
        with naming(item):
            own = sampling_of(item) if self.sampling and isinstance(item, Path) else None
        if own and own != self.sampling:
            raise ArchspecError(f"{item} has {own}, and the weights were trained with {self.sampling}; convert it")

    @property
    def _least(self) -> Shape | None:
        return None if self.tiled or self.interpolation == "nearest" else self.resize or self.size

    def _fit(self, decoded: Decoded, shape: Shape, whole: bool) -> Tensor:
        data = decoded.data
        if isinstance(data, Image.Image):
            shown = as_shown(data, shape[0])
            return to_tensor(shown) if whole else self.fit(shown, decoded.size, decoded.margins)
        if not numpy.isfinite(data).all():
            raise ValueError("it holds NaN or infinity")
        if self.size and not (decoded.is_picture and self.deep):
            data = self._as_pixels(data)
        if decoded.is_picture and (self.channels, self.mean[-1], self.std[-1]) == (4, 1, 1) and not self.deep:
            # The fourth band was constant in training, as it always was before all bands of a TIFF were read.
            data = data[:3]
        return self.fit_batch(data[None], shape, whole)[0]

    def _as_pixels(self, array: Array) -> Array:
        """An array for weights that take pixels, on the scale that it would have had in training."""
        if array.dtype == numpy.uint8:
            return array
        low, high = array.min(), array.max()
        if self.takes_levels and (array.dtype.kind in "iu" or (high > 1 and is_whole(array))):
            return array.astype(numpy.float32) / numpy.float32(DEEP_WHITE)
        if self.deep or -0.5 <= low <= high <= 1.5:  # Noise and resizing overshoot.
            return array.astype(numpy.float32, copy=False)
        if 0 <= low <= high <= 255 and is_whole(array):
            return array.astype(numpy.uint8)
        raise ValueError(f"its values run from {low:g} to {high:g}; pixels run from 0 to 1, or are whole up to 255")

    def fit_batch(self, samples: Array, shape: Shape, whole: bool = False) -> Tensor:
        """Samples of one size with their channels first: as bytes if they are pixels of 8 bits, and else as floats."""
        eight_bits = samples.dtype == numpy.uint8 and self.size
        batch = torch.from_numpy(numpy.require(samples, numpy.uint8 if eight_bits else numpy.float32, ["C", "W"]))
        if self.size:
            batch = with_channels(batch / DEEP_WHITE if samples.dtype == numpy.uint16 else batch, shape[0])
        if batch.shape[1] != shape[0] or (len(shape) != 3 and not whole and batch.shape[1:] != shape):
            raise ValueError(f"it is {show_shape(tuple(batch.shape[1:]))}, and the network takes {show_shape(shape)}")
        if whole or (batch.shape[1:] == shape and not self.resize):
            return batch
        if self.size and (self.resize or self.keep_aspect or self.interpolation != "bilinear"):
            return torch.stack([self._fit_channels(sample) for sample in batch])
        # This is Pillow's filter to within a grey level, and much quicker on many small images.
        return functional.interpolate(batch, shape[1:], mode="bilinear", antialias=True).contiguous()

    def _fit_channels(self, sample: Tensor) -> Tensor:
        if len(sample) in (1, 3) and (sample.dtype == torch.uint8 or not self.deep):
            return self.fit(to_image(sample))
        return torch.cat([self.fit(Image.fromarray(channel.numpy())) for channel in sample])

    def fit(self, image: Image.Image, own: Shape | None = None, margins: tuple[float, ...] = (0, 0, 0, 0)) -> Tensor:
        """A picture, scaled and cropped, of shape (channels, height, width). `own` and `margins` are `Decoded`'s."""
        if self.size is None:
            return to_tensor(image)
        own_height, own_width = own or (image.height, image.width)
        height, width = self.resize or self.size
        if self.keep_aspect and height * own_width >= width * own_height:
            width = height * own_width // own_height
        elif self.keep_aspect:
            height = width * own_height // own_width
        top, left = round((height - self.size[0]) / 2), round((width - self.size[1]) / 2)
        # Only the part that is kept is scaled, so that a long thin picture never becomes a huge one.
        across, down = image.width - margins[0] - margins[2], image.height - margins[1] - margins[3]
        box = (
            margins[0] + left * across / width,
            margins[1] + top * down / height,
            margins[0] + (left + self.size[1]) * across / width,
            margins[1] + (top + self.size[0]) * down / height,
        )
        return to_tensor(image.resize((self.size[1], self.size[0]), Image.Resampling[self.interpolation.upper()], box))
