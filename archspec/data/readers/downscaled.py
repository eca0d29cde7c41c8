"""A folder of sharp images alone, for a network that enlarges: its inputs are those images, downscaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

from archspec.data.decoding import decode
from archspec.data.encoding import convert, holds_levels
from archspec.data.listing import files_under, is_sample
from archspec.data.names import split_named
from archspec.data.photos import as_shown
from archspec.data.problems import naming
from archspec.data.readers.layout import FoundSplit, Layout, Wanted
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape


@dataclass(frozen=True)
class Downscaled(Sequence[Any]):
    """Images cut to a multiple of `multiple`, and divided by `factor` with the bicubic filter, as is the custom."""

    paths: list[Path]
    shape: Shape
    multiple: int
    factor: int

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: Any) -> Any:
        path = self.paths[row]
        with naming(path):
            decoded = decode(path, self.shape)
            data = decoded.data
            height, width = (side - side % self.multiple for side in decoded.size)
            if isinstance(data, Image.Image):
                return self._reduce(as_shown(data, self.shape[0]), height, width)
            if decoded.is_image and data.dtype != numpy.uint8:
                data = convert(data, "16-bit" if holds_levels(data.dtype) else "values")
            bands = [numpy.asarray(self._reduce(Image.fromarray(band), height, width)) for band in data]
            return numpy.stack(bands).clip(data.min(), data.max())

    def _reduce(self, image: Image.Image, height: int, width: int) -> Image.Image:
        size = width // self.factor, height // self.factor
        return image.crop((0, 0, width, height)).resize(size, Image.Resampling.BICUBIC)


def read_downscaled(root: Path, wanted: Wanted) -> Layout | None:
    shape, output = wanted.first_input, wanted.output
    assert output is not None
    factor = output[-1] // shape[-1]
    if len(wanted.inputs) > 1 or wanted.rank != 2 or factor < 2 or wanted.task not in (None, "restoration"):
        return None
    splits: dict[str, list[Path]] = {}
    for file in map(Path, files_under(root)):
        if is_sample(file, 2):
            named = map(split_named, file.relative_to(root).parts[:-1])
            splits.setdefault(next(filter(None, named), "train"), []).append(file)
    parts = {}
    for split, paths in splits.items():
        _check_unpaired(paths, shape, factor)
        inputs, targets = Downscaled(paths, shape, factor, factor), Downscaled(paths, output, factor, 1)
        parts[split] = FoundSplit([SampleSource(inputs, str(root))], SampleSource(targets, str(root)))
    note = f"the images are the targets, and the inputs are made {factor} times smaller with the bicubic filter"
    return Layout(parts, (), "restoration", "the network enlarges its input", (note,)) if parts else None


def _check_unpaired(paths: list[Path], shape: Shape, factor: int) -> None:
    """Inputs in a folder of an unusual name must not pass for sharp images."""
    for path in paths[:: max(1, len(paths) // 4)]:
        namesakes = [other for other in paths if other.stem == path.stem and other.parent != path.parent]
        for other in namesakes[:4]:
            sides = zip(_size_of(path, shape), _size_of(other, shape), strict=True)
            if all(abs(small * factor - large) < factor for small, large in sides):
                raise ArchspecError(
                    f"{path} looks like the input of {other}; name their folders `inputs` and `targets`, "
                    f"or name {other.parent} as the data"
                )


def _size_of(path: Path, shape: Shape) -> Shape:
    with naming(path):
        return decode(path, shape).size
