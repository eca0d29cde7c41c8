"""A folder of sharp pictures alone, for a network that enlarges: its inputs are those pictures, reduced."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

from archspec.data.decoding import as_shown, decode, is_sample, naming
from archspec.data.listing import files_under, split_named
from archspec.data.readers.layout import Layout, Part, Wanted
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape


@dataclass(frozen=True)
class Reduced(Sequence[Any]):
    """Pictures cut to a multiple of `multiple`, and divided by `factor` with the bicubic filter, as is the custom."""

    paths: list[Path]
    shape: Shape
    multiple: int
    factor: int

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: Any) -> Any:
        with naming(path := self.paths[row]):
            data, size, *_ = decode(path, self.shape)
            height, width = (side - side % self.multiple for side in size)
            if isinstance(data, Image.Image):
                return self._reduce(as_shown(data, self.shape[0]), height, width)
            bands = [numpy.asarray(self._reduce(Image.fromarray(band), height, width)) for band in data]
            return numpy.stack(bands).clip(data.min(), data.max())

    def _reduce(self, image: Image.Image, height: int, width: int) -> Image.Image:
        size = width // self.factor, height // self.factor
        return image.crop((0, 0, width, height)).resize(size, Image.Resampling.BICUBIC)


def _check_unpaired(paths: list[Path], shape: Shape, factor: int) -> None:
    """Inputs in a folder of an unusual name must not pass for sharp pictures."""
    for path in paths[:: max(1, len(paths) // 4)]:
        for other in [each for each in paths if each.stem == path.stem and each.parent != path.parent][:4]:
            with naming(path):
                own = decode(path, shape).size
            with naming(other):
                size = decode(other, shape).size
            if all(abs(side * factor - large) < factor for side, large in zip(own, size, strict=True)):
                raise ArchspecError(
                    f"{path} looks like the input of {other}; name their folders `inputs` and `targets`, "
                    f"or name {other.parent} as the data"
                )


def read_reduced(root: Path, wanted: Wanted) -> Layout | None:
    shape, *others = wanted.inputs.values()
    factor = wanted.output[-1] // shape[-1]
    if others or wanted.rank != 2 or factor < 2 or wanted.task not in (None, "restoration"):
        return None
    splits: dict[str, list[Path]] = {}
    for file in files_under(root):
        if is_sample(file, 2):
            named = (split_named(folder) for folder in file.relative_to(root).parts[:-1])
            splits.setdefault(next(filter(None, named), "train"), []).append(file)
    for paths in splits.values():
        _check_unpaired(paths, shape, factor)
    parts = {
        split: Part([Reduced(paths, shape, factor, factor)], Reduced(paths, wanted.output, factor, 1), [str(root)] * 2)
        for split, paths in splits.items()
    }
    note = f"the pictures are the targets, and the inputs are made {factor} times smaller with the bicubic filter"
    return Layout(parts, task="restoration", notes=(note,)) if parts else None
