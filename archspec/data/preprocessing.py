"""The stored description of a network's data, and the steps by which it turns a sample into an input."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy
import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional

from archspec.analysis.detector import Detector
from archspec.data.arrays import ANY, Array, as_floats, is_whole, to_image, to_tensor, with_channels
from archspec.data.decoding import Decoded, Item, Margins, decode
from archspec.data.encoding import Encoding, convert
from archspec.data.photos import as_shown
from archspec.data.problems import naming
from archspec.data.record import Ids, InputStatistics, MaskFormat, TableFormat
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.ops.base import Shape, show_shape
from archspec.ops.embedding import Embedding

Size = tuple[PositiveInt, PositiveInt]  # Height, width.

_VOXEL_TOLERANCE = 1.1  # A scan's voxels may be this many times larger or smaller than any in training.


class ImagePlacement(NamedTuple):
    """The size that an image is scaled to, and where its corner lies in the input: outside, if it is cropped."""

    height: int
    width: int
    top: int
    left: int


class Preprocessing(BaseModel):
    """What turns a sample into the network's input: scale to `resize`, cut out `size` at the centre, normalise."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    mean: tuple[FiniteFloat, ...] = Field(min_length=1)  # For each channel, of pixels that run from 0 to 1.
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...]
    size: Size | None = None  # None for samples that are not images.
    resize: Size | None = None  # The same as `size` if None. If it is smaller, the image is padded.
    keep_aspect: bool = True  # Whether the image is scaled to cover `resize`, or stretched to it.
    border: bool = False  # Whether it is scaled to fit inside `resize` instead, and padded.
    fill: Annotated[float, Field(ge=0, le=1)] | None = None  # The padding's grey: by default black, or a border's mean.
    pad_multiple: PositiveInt | None = None  # With `border`, it is padded only to a multiple of this, not to `size`.
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    crop_rounding: Literal["even", "down"] = "even"  # Of half a pixel: as torchvision does, or as transformers does.
    whole_jpegs: bool = False  # Whether even a large JPEG is decoded at its full size.
    deep: bool = False  # Whether images of over 8 bits keep their depth.
    tiled: bool = False  # Whether samples keep their own size, and the network is run on tiles of them.
    signal_crop: Literal["random", "start", "centre"] = "random"  # With random, all windows of a signal are scored.
    others: tuple["Preprocessing", ...] = ()  # For the inputs after the first.

    # What training found out about its data.
    encoding: Encoding | None = None
    ids: Ids | None = None
    sampling: str | None = None  # The rate of the sounds or the axes of the scans, if all had the same.
    voxel_sizes: tuple[tuple[float, float], ...] = ()  # The least and the greatest along each axis, in millimetres.
    statistics: InputStatistics | None = None
    table: TableFormat | None = None  # For all inputs.
    masks: MaskFormat | None = None
    target_encoding: Encoding | None = None  # Of the target images.

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.mean) != len(self.std):
            raise ValueError("mean and std must each have one value for each channel")
        if (self.resize or self.border) and not self.size:
            raise ValueError("resize and border need a size")
        return self

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def each(self) -> tuple["Preprocessing", ...]:
        """One for each input."""
        return (self, *self.others)

    @property
    def reads_as(self) -> Encoding:
        """The encoding, which for weights that were not trained here follows from the other fields."""
        if self.encoding:
            return self.encoding
        if not self.size:
            return "values"
        if not self.deep:
            return "fractions"
        return "16-bit" if max(map(abs, self.mean)) <= 1 else "values"

    def for_size(self, size: tuple[int, ...]) -> "Preprocessing":
        """Give the same steps for another input size, which show the network the same share of the image."""
        resize = None
        if self.size and self.resize:
            resize = [
                max(1, new * scaled // old) for new, scaled, old in zip(size, self.resize, self.size, strict=True)
            ]
        return Preprocessing.model_validate({**self.model_dump(), "size": size, "resize": resize})

    def normalize(self, batch: Tensor) -> Tensor:
        """Give a batch as the network takes it. Bytes are first scaled to run from 0 to 1, and ids stay as they are."""
        if self.ids:
            return batch
        values = as_floats(batch) if batch.dtype == torch.uint8 else batch.clone()
        if values.dtype != torch.float64:
            values = values.float()
        if set(self.mean) == {0} and set(self.std) == {1}:
            return values.float()
        per_channel = (2, -1, *[1] * (batch.dim() - 2))
        both = torch.tensor([self.mean, self.std], dtype=values.dtype).view(per_channel)
        mean, std = both.to(values.device, non_blocking=True).unbind()
        return values.sub_(mean).div_(std).float()

    def normalize_each(self, batches: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Normalise a batch for each input."""
        return tuple(step.normalize(batch) for step, batch in zip(self.each, batches, strict=True))

    def prepare(self, picture: Path | str | Image.Image) -> Tensor:
        """Give an image, or the one in a file, as a batch of one that is ready for the network."""
        item = Path(picture) if isinstance(picture, str) else picture
        with naming(item):
            decoded = decode(item, (self.channels, ANY, ANY), self._least)
            shape = (self.channels, *(self.size or decoded.size))
            return self.normalize(self._fit(decoded, shape, self.tiled)[None])

    def read(
        self, item: Item, shape: Shape, whole: bool = False, least: Shape | None = None, name: str = "the sample"
    ) -> tuple[Tensor, Shape]:
        """Give a sample for an input of `shape`, not yet normalised, and its own size.

        If `whole`, it is neither scaled nor cropped, except that a JPEG may be reduced to what still covers `least`.
        """
        with naming(item if isinstance(item, Path) else name):
            decoded = decode(item, open_shape(shape, self.ids), least if whole else self._least)
            self._check_source(decoded, shape)
            return self._fit(decoded, shape, whole), decoded.size

    @property
    def _least(self) -> Shape | None:
        return None if self.tiled or self.whole_jpegs or self.interpolation == "nearest" else self.resize or self.size

    def _check_source(self, decoded: Decoded, shape: Shape) -> None:
        """Refuse a sample whose values would mean something else than those in training did."""
        data = decoded.data
        in_bytes = isinstance(data, numpy.ndarray) and data.dtype == numpy.uint8 and len(shape) == 3 and not self.ids
        if (decoded.is_image or in_bytes) and not self.size:
            raise ValueError("the weights file does not say how to prepare an image, only arrays on another scale")
        if self.sampling and decoded.sampling and decoded.sampling != self.sampling:
            raise ValueError(
                f"it has {decoded.sampling}, and the weights were trained with {self.sampling}; convert it"
            )
        for own, (least, most) in zip(decoded.voxel_size, self.voxel_sizes, strict=False):
            if not least / _VOXEL_TOLERANCE <= own <= most * _VOXEL_TOLERANCE:
                size = " x ".join(f"{side:.3g}" for side in decoded.voxel_size)
                raise ValueError(
                    f"it has voxels of {size} mm, and the weights were trained on {self.voxel_text()}; resample it"
                )

    def voxel_text(self) -> str:
        """Such as "0.8 to 1 x 0.8 to 1 x 5 mm"."""
        ranges = [dict.fromkeys(f"{side:.3g}" for side in both) for both in self.voxel_sizes]
        return " x ".join(map(" to ".join, ranges)) + " mm"

    def _fit(self, decoded: Decoded, shape: Shape, whole: bool) -> Tensor:
        data = decoded.data
        if isinstance(data, Image.Image):
            shown = as_shown(data, shape[0])
            if self.reads_as != "values" or not self.size:
                return to_tensor(shown) if whole else self.fit(shown, decoded.size, decoded.margins)
            data = to_tensor(shown).numpy()
        if not numpy.isfinite(data).all():
            raise ValueError("it holds NaN or infinity")
        fourth_band_was_constant = self.channels == 4 and self.mean[-1] == self.std[-1] == 1
        if decoded.is_image and fourth_band_was_constant and not self.deep:
            data = data[:3]  # Weights of format 1 were trained on three bands of a TIFF, with an opaque alpha.
        return self.fit_batch(data[None], shape, whole, decoded.is_image)[0]

    def fit_batch(self, samples: Array, shape: Shape, whole: bool = False, are_images: bool = False) -> Tensor:
        """Convert and fit samples of one size with their channels first. Pixels of 8 bits stay bytes."""
        if self.ids:
            return _fit_ids(samples, shape, self.ids)
        # A table's numbers can have more digits than float32 holds, until their mean is taken off.
        values = samples.astype(numpy.float64) if len(shape) == 1 else convert(samples, self.reads_as, are_images)
        batch = torch.from_numpy(numpy.require(values, requirements=["C", "W"]))
        if self.size:
            batch = with_channels(batch, shape[0])
        own = tuple(batch.shape[1:])
        is_volume = len(shape) > 3
        if own[0] != shape[0] or (is_volume and not whole and own != shape):
            raise ValueError(f"it is {show_shape(own)}, and the network takes {show_shape(shape)}")
        if whole or (own == shape and not self.resize):
            return batch
        return self._fit_signals(batch, shape[1]) if len(shape) == 2 else self._fit_images(batch, shape)

    def _fit_images(self, batch: Tensor, shape: Shape) -> Tensor:
        if self.size and (self.resize or self.keep_aspect or self.border or self.interpolation != "bilinear"):
            return torch.stack([self._fit_channels(sample) for sample in batch])
        # This is Pillow's filter to within a grey level, and much quicker on many small images.
        return functional.interpolate(batch, shape[1:], mode="bilinear", antialias=True).contiguous()

    def _fit_signals(self, batch: Tensor, length: int) -> Tensor:
        """Pad shorter signals at their end with the mean, and crop longer ones unless their windows are wanted."""
        excess = batch.shape[2] - length
        if excess < 0:
            padding = torch.tensor(self.mean).view(1, -1, 1).expand(len(batch), -1, -excess)
            return torch.cat([batch, padding], 2)
        if self.signal_crop == "random" and not self.tiled:
            return batch
        return batch.narrow(2, excess // 2 if self.signal_crop == "centre" else 0, length)

    def _fit_channels(self, sample: Tensor) -> Tensor:
        if len(sample) in (1, 3) and (sample.dtype == torch.uint8 or not self.deep):
            return self.fit(to_image(sample))
        bands = [self._scaled(Image.fromarray(band.numpy()), sample.shape[1:]) for band in sample]
        return self._padded(torch.cat(bands), sample.shape[1:])

    def placement(self, own: Shape) -> ImagePlacement:
        """Say where an image of the size `own` ends up in the input, with torchvision's and timm's rounding."""
        assert self.size
        own_height, own_width = own
        height, width = self.resize or self.size
        if self.border:
            reduction = max(own_height / height, own_width / width)
            height, width = max(1, round(own_height / reduction)), max(1, round(own_width / reduction))
        elif self.keep_aspect and height * own_width >= width * own_height:
            width = height * own_width // own_height
        elif self.keep_aspect:
            height = width * own_height // own_width
        room = self._room(height, width)
        return ImagePlacement(height, width, self._centred(height, room[0]), self._centred(width, room[1]))

    def _centred(self, length: int, room: int) -> int:
        if length <= room:
            return (room - length) // 2
        excess = (length - room) / 2
        return -(math.floor(excess) if self.crop_rounding == "down" else round(excess))

    def padded_size(self, own: Shape) -> tuple[int, int]:
        """Give the size of the input that an image of the size `own` becomes."""
        place = self.placement(own)
        return self._room(place.height, place.width)

    def _room(self, height: int, width: int) -> tuple[int, int]:
        assert self.size
        if not (self.border and (step := self.pad_multiple)):
            return self.size
        return min(self.size[0], math.ceil(height / step) * step), min(self.size[1], math.ceil(width / step) * step)

    def fit(self, image: Image.Image, own: Shape | None = None, margins: Margins = (0, 0, 0, 0)) -> Tensor:
        """Scale an image, and crop or pad it. `own` and `margins` are those of a JPEG that was decoded smaller."""
        if self.size is None:
            return to_tensor(image)
        own = own or (image.height, image.width)
        if own == self.size and not self.resize and not any(margins):
            return to_tensor(image)
        return self._padded(self._scaled(image, own, margins), own)

    def _scaled(self, image: Image.Image, own: Shape, margins: Margins = (0, 0, 0, 0)) -> Tensor:
        """Scale only the part that is kept, so that a long thin image never becomes a huge one."""
        assert self.size
        place = self.placement(own)
        height, width = min(place.height, self.size[0]), min(place.width, self.size[1])
        top, left = max(0, -place.top), max(0, -place.left)
        across = image.width - margins[0] - margins[2]
        down = image.height - margins[1] - margins[3]
        box = (
            margins[0] + left * across / place.width,
            margins[1] + top * down / place.height,
            margins[0] + (left + width) * across / place.width,
            margins[1] + (top + height) * down / place.height,
        )
        return to_tensor(image.resize((width, height), Image.Resampling[self.interpolation.upper()], box))

    def _padded(self, scaled: Tensor, own: Shape) -> Tensor:
        size = self.padded_size(own)
        if scaled.shape[1:] == size:
            return scaled
        by_mean = self.border and self.fill is None
        colour = torch.tensor(self.mean if by_mean else [self.fill or 0.0], dtype=torch.float64)
        if scaled.dtype == torch.uint8:
            colour = (colour * 255).round()
        canvas = colour.to(scaled.dtype).view(-1, 1, 1).expand(len(scaled), *size).clone()
        place = self.placement(own)
        top, left = max(0, place.top), max(0, place.left)
        canvas[:, top : top + scaled.shape[1], left : left + scaled.shape[2]] = scaled
        return canvas


def ids_of(graph: Graph) -> list[Ids | None]:
    """Give, for each input that an embedding reads, the ids that it takes."""
    found: list[Ids | None] = []
    for input in graph.inputs:
        count = graph.id_counts.get(input.id)
        readers = [graph.nodes[id].op for id in graph.readers(input.id)]
        paddings = [op.padding for op in readers if isinstance(op, Embedding)]
        padding = next((each for each in paddings if each is not None), 0)
        found.append(Ids(count=count, padding=padding % count) if count else None)
    return found


def suited_to(graph: Graph, preprocessing: Preprocessing) -> Preprocessing:
    """Refuse a preprocessing that lacks an input, and see that it leaves ids alone, whoever wrote it."""
    if len(preprocessing.each) != len(graph.inputs):
        raise ArchspecError(f"the weights do not say how to prepare each of the inputs of {graph.name}")
    pairs = zip(preprocessing.each, ids_of(graph), strict=True)
    first, *others = (step.model_copy(update={"ids": ids}) for step, ids in pairs)
    return first.model_copy(update={"others": tuple(others)})


def letterbox(detector: Detector, mean: Sequence[float] = (), std: Sequence[float] = ()) -> Preprocessing:
    """Give a detector's steps: the whole image on YOLO's grey, and by default pixels from 0 to 1."""
    channels, height, width = detector.graph.inputs[0].shape
    return Preprocessing(
        mean=tuple(mean) or (0,) * channels,
        std=tuple(std) or (1,) * channels,
        size=(height, width),
        border=True,
        fill=114 / 255,
        pad_multiple=detector.size_step,
    )


def open_shape(shape: Shape, ids: Ids | None) -> Shape:
    """Give the shape that samples are decoded for. A sequence of ids may have any length."""
    return (ANY,) if ids and len(shape) == 1 else shape


def check_ids(values: Array, ids: Ids) -> None:
    if not is_whole(values):
        raise ValueError("the embedding takes ids, which are whole numbers")
    wrong = values[(values < 0) | (values >= ids.count)]
    if wrong.size:
        raise ValueError(f"it has the id {int(wrong[0])}, and the embedding takes 0 to {ids.count - 1}")


def _fit_ids(samples: Array, shape: Shape, ids: Ids) -> Tensor:
    """Keep the start of a longer sequence, and pad a shorter one at its end."""
    check_ids(samples, ids)
    batch = torch.from_numpy(samples.astype(numpy.int64))
    if len(shape) == 1:
        return functional.pad(batch, (0, shape[0] - batch.shape[1]), value=ids.padding)
    if batch.shape[1:] != shape:
        raise ValueError(f"it is {show_shape(tuple(batch.shape[1:]))}, and the network takes {show_shape(shape)}")
    return batch
