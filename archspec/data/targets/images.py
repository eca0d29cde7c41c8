"""Targets that are images, signals or volumes, for restoration."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy
import torch
from PIL import Image
from torch import Tensor

from archspec.data.arrays import ANY, Array, as_floats
from archspec.data.augmentation import Kind
from archspec.data.catalogue import Catalogue, read_catalogues
from archspec.data.decoding import Item, decode, read_array
from archspec.data.encoding import Encoding
from archspec.data.listing import is_sample, suffix_of
from archspec.data.photos import UPRIGHT, upright_array
from archspec.data.preprocessing import Preprocessing
from archspec.data.previews import preview
from archspec.data.problems import naming, refuse
from archspec.data.source import SampleSource
from archspec.data.targets import alignment
from archspec.data.targets.base import ReadTargets, TargetJob, TensorTargets
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape


@dataclass(frozen=True, eq=False)
class Images(TensorTargets):
    catalogue: Catalogue
    encoding: Encoding  # The catalogue's, or that of the targets which the weights were trained on.
    orientations: Array  # By which each must still be turned.

    @property
    def kind(self) -> Kind:
        return Kind.PIXELS if self.catalogue.holds_pixels else Kind.VALUES

    @functools.cached_property
    def _steps(self) -> Preprocessing:
        """Targets are converted and stretched as inputs are, but not normalised."""
        own, (channels, *size) = self.catalogue, self.catalogue.shape
        plain = {"mean": [0] * channels, "std": [1] * channels, "keep_aspect": False}
        is_scaled = own.is_scaled or self.encoding != "values"
        described = {"size": size if is_scaled else None, "deep": own.is_deep, "encoding": self.encoding}
        return Preprocessing.model_validate(plain | described)

    def shape(self, input: Shape) -> Shape:
        return self.catalogue.shape

    def fingerprint_values(self, rows: Array) -> Array:
        return self.catalogue.digests[rows]

    def read(self, row: int, input: Shape, whole: bool = False, least: Shape | None = None) -> Tensor:
        own = self.catalogue
        item = own.item(row, self.encoding)
        if self.orientations[row] != UPRIGHT:
            stored, _ = self._steps.read(item, own.shape, whole=True)
            item = upright_array(stored.numpy(), self.orientations[row])
        values, _ = self._steps.read(item, own.shape, whole, least)
        return values if own.encoding == "8-bit" else as_floats(values)

    def read_rows(self, rows: Array, input: Shape) -> Tensor:
        if self.source.stacked is None:
            return torch.stack([self.read(row, input) for row in rows])
        return self._steps.fit_batch(self.catalogue.rows(rows, self.encoding), self.catalogue.shape)

    def for_loss(self, batch: Tensor) -> Tensor:
        return as_floats(batch)

    def draw(self, tile: Image.Image, target: Tensor, classes: Sequence[str], scale: float) -> str:
        shown = preview(target, tile.size, self.catalogue.holds_pixels)
        right_half = (tile.width // 2, 0, tile.width, tile.height)
        tile.paste(shown.crop(right_half), right_half)
        tile.paste("white", (tile.width // 2, 0, tile.width // 2 + 1, tile.height))
        return "input | target"


def read_images(job: TargetJob) -> ReadTargets:
    output = job.wanted.output
    assert output is not None
    catalogues = read_catalogues(job.sources, _target_shape(job.sources[0], output), job.reporter)
    stored = job.wanted.stored.target_encoding if job.wanted.stored else None
    splits, problems = [], []
    for own, (first, *_) in zip(catalogues, job.inputs, strict=True):
        alignment.check_output_axes(own.source.place, first.shape, output)
        orientations = alignment.orientations_to_apply(first, own.source, own.sizes, own.orientations, job.recipe)
        problems += alignment.wrong_sizes(first, own.source, alignment.turned_sizes(own.sizes, orientations), output)
        splits.append(Images(own.source, own, stored or own.encoding, orientations))
    refuse(problems, "targets have the wrong size")
    return ReadTargets(splits)


def _target_shape(source: SampleSource, output: Shape) -> Shape:
    """Give the output's shape, but with the targets' own channels unless they can be made grey or RGB to fit it."""
    if len(output) == 3 and output[0] in (1, 3):
        return output
    found = set()
    for row in source.some_rows(32):
        with suppress(ArchspecError), naming(row):  # What is damaged is named when all are read.
            found.add(count_channels(source[row], output))
        if output[0] in found:
            return output
    return (max(found, default=output[0]), *output[1:])


def count_channels(item: Item, shape: Shape) -> int:
    """Count the channels of a sample with the axes of `shape`, whose own count is taken if it fits."""
    if isinstance(item, Path) and (len(shape) != 3 or suffix_of(item) == ".npy" or not is_sample(item, 2)):
        item = read_array(item)
    if isinstance(item, numpy.ndarray):
        ends = (item.shape[0], item.shape[-1]) if item.ndim == len(shape) else (1,)
        return shape[0] if shape[0] in ends else int(min(ends))
    data = decode(item, (ANY, *shape[1:])).data
    if not isinstance(data, Image.Image):
        return len(data)
    colours = 1 if Image.getmodebase(data.mode) == "L" and data.mode != "P" else 3
    return colours + 1 if data.has_transparency_data else colours
