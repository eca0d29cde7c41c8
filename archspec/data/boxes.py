"""The targets of detection: one image's boxes, and those of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from archspec.data.preprocessing import ImagePlacement
from archspec.data.previews import class_colours
from archspec.diagnostics import printable


@dataclass(frozen=True)
class Boxes:
    """The objects of an image, in the pixels of that image when it is upright."""

    corners: NDArray[numpy.float64]  # A row of x1, y1, x2, y2 for each.
    labels: NDArray[numpy.int64]
    crowd: NDArray[numpy.bool_]  # Crowds and difficult objects, which count neither for nor against a detector.
    areas: NDArray[numpy.float64]  # These decide whether an object is small, medium or large.
    size: tuple[int, int]  # The image's height and width.

    def __len__(self) -> int:
        return len(self.labels)

    def selected(self, rows: NDArray[Any]) -> "Boxes":
        return Boxes(self.corners[rows], self.labels[rows], self.crowd[rows], self.areas[rows], self.size)

    def moved(self, scale: tuple[float, float], shift: tuple[float, float], size: tuple[int, int]) -> "Boxes":
        """Scaled and then shifted along x and y, into an image of that size."""
        corners = self.corners * (scale * 2) + (shift * 2)
        return replace(self, corners=corners, areas=self.areas * (scale[0] * scale[1]), size=size)

    @staticmethod
    def none(size: tuple[int, int]) -> "Boxes":
        return Boxes(numpy.empty((0, 4)), numpy.empty(0, numpy.int64), numpy.empty(0, bool), numpy.empty(0), size)

    @staticmethod
    def joined(parts: Sequence["Boxes"]) -> "Boxes":
        return Boxes(
            numpy.concatenate([part.corners for part in parts]),
            numpy.concatenate([part.labels for part in parts]),
            numpy.concatenate([part.crowd for part in parts]),
            numpy.concatenate([part.areas for part in parts]),
            parts[0].size,
        )


@dataclass(frozen=True)
class BoxBatch:
    """The tensors have a row for each object of the whole batch, in the pixels of the network's input."""

    samples: Sequence[Boxes]  # The same by image.
    originals: Sequence[Boxes]  # For scoring, as the data has them.
    placements: Sequence[ImagePlacement]  # And where each image lies in the input.
    images: Tensor  # The sample that an object is in.
    corners: Tensor
    labels: Tensor
    crowd: Tensor

    @staticmethod
    def of(
        samples: Sequence[Boxes], originals: Sequence[Boxes] = (), placements: Sequence[ImagePlacement] = ()
    ) -> "BoxBatch":
        images = numpy.repeat(numpy.arange(len(samples)), [len(sample) for sample in samples])
        every = Boxes.joined(samples)
        columns = (images, every.corners.astype(numpy.float32), every.labels, every.crowd)
        return BoxBatch(samples, originals, placements, *map(torch.from_numpy, columns))

    @property
    def size(self) -> tuple[int, int]:
        return self.samples[0].size

    @property
    def has_crowd(self) -> bool:
        return any(sample.crowd.any() for sample in self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Boxes:
        return self.samples[index]

    def to(self, device: torch.device) -> "BoxBatch":
        columns = (each.to(device, non_blocking=True) for each in (self.images, self.corners, self.labels, self.crowd))
        return BoxBatch(self.samples, self.originals, self.placements, *columns)


def draw_boxes(image: Image.Image, corners: Any, labels: Sequence[int], captions: Sequence[str]) -> None:
    """Draw each box in its class's colour, with its caption above it. The first box ends up on top."""
    draw, longest = ImageDraw.Draw(image), max(image.size)
    font, line = ImageFont.load_default(max(9, longest // 50)), max(1, longest // 320)
    colours = class_colours([""] * (max(labels, default=0) + 2))[1:].tolist()
    for (left, top, right, bottom), label, text in reversed(list(zip(corners, labels, captions, strict=True))):
        colour = tuple(colours[label])
        draw.rectangle((left, top, right, bottom), outline=colour, width=line)
        _, _, width, height = draw.textbbox((0, 0), printable(text), font)
        left, top = max(0, min(left, image.width - width - 2)), max(0, top - height - 1)
        draw.rectangle((left, top, left + width + 2, top + height + 1), colour)
        is_light = numpy.dot(colour, (0.3, 0.6, 0.1)) > 128
        draw.text((left + 1, top), printable(text), "black" if is_light else "white", font)
