"""The targets of detection: one image's boxes, and those of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor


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

    def mirrored(self) -> "Boxes":
        """From left to right."""
        width = self.size[1]
        return replace(self, corners=self.corners[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0))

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
    images: Tensor  # The sample that an object is in.
    corners: Tensor
    labels: Tensor
    crowd: Tensor

    @staticmethod
    def of(samples: Sequence[Boxes], originals: Sequence[Boxes] = ()) -> "BoxBatch":
        images = numpy.repeat(numpy.arange(len(samples)), [len(sample) for sample in samples])
        every = Boxes.joined(samples)
        columns = (images, every.corners.astype(numpy.float32), every.labels, every.crowd)
        return BoxBatch(samples, originals, *map(torch.from_numpy, columns))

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

    def to(self, device: torch.device, non_blocking: bool = False) -> "BoxBatch":
        columns = (self.images, self.corners, self.labels, self.crowd)
        return BoxBatch(self.samples, self.originals, *(each.to(device, non_blocking=non_blocking) for each in columns))
