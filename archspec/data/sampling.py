"""Reads, fits and crops the samples of a batch on the CPU. This is all that a worker process does."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from archspec.data.arrays import Array, as_floats
from archspec.data.augmentation import auto_augment, crop_area, cut, grid, resized
from archspec.data.columns import Column
from archspec.data.dataset import Samples
from archspec.data.decoding import in_threads
from archspec.data.labels import Labels, Values
from archspec.data.masks import Masks
from archspec.data.preprocessing import Preprocessing
from archspec.data.readers.torch_datasets import Fetched, keeping_generators, seed_all
from archspec.data.tiles import padded
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape
from archspec.recipe import Recipe

_STATISTICS_VALUES = 2**24

Statistics = tuple[tuple[float, ...], ...]


class Order(NamedTuple):
    """The samples of one batch. With a `recipe` they are for training, and changed at random, as `seed` decides."""

    indexes: Array
    recipe: Recipe | None = None
    seed: int = 0
    full_size: bool = False  # Whether masks keep their own size.


class Sampler:
    """Gives each input, not yet normalised, and then the targets. Up to `memory` bytes of samples are kept."""

    def __init__(self, samples: Samples, preprocessing: Preprocessing) -> None:
        self.samples, self.memory = samples, 0
        self.steps = list(preprocessing.each)
        self.columns = [
            replace(column, dtype=numpy.uint16) if column.levels and step.takes_levels else column
            for column, step in zip(samples.inputs, self.steps, strict=True)
        ]
        if isinstance(target := samples.target, Column):
            size = target.shape[1:] if target.pixels or target.pictures else None
            plain = {"mean": [0] * target.shape[0], "std": [1] * target.shape[0], "keep_aspect": False}
            self.columns.append(target)
            self.steps.append(Preprocessing.model_validate({**plain, "size": size, "deep": target.deep}))
        self.shapes = [column.shape for column in self.columns]
        if isinstance(target, Masks):
            self.shapes.append((1, *self.shapes[0][1:]))
        self.tiled = preprocessing.tiled and bool((self.columns[0].sizes[samples.rows] != self.shapes[0][1:]).any())
        items = self.columns[0].items
        self.fetcher = items.fetcher if isinstance(items, Fetched) else None
        self._kept: dict[tuple[int, bool, bool], list[Tensor]] = {}

    def size(self) -> int:
        """The bytes that all samples take once they are read."""
        widths = [1 if column.dtype == numpy.uint8 else 4 for column in self.columns] + [2]
        each = sum(math.prod(shape) * width for shape, width in zip(self.shapes, widths, strict=False))
        return math.ceil(each * float(self.areas().sum()))

    def areas(self) -> Array:
        """How many times each sample, as it is read, would fill the input."""
        if not self.tiled:
            return numpy.ones(len(self.samples))
        return numpy.asarray(self.columns[0].sizes[self.samples.rows].prod(1) / math.prod(self.shapes[0][1:]))

    @property
    def is_stacked(self) -> bool:
        return all(column.is_stacked for column in self.columns)

    def is_plain(self, order: Order) -> bool:
        """Whether each sample comes in the network's shapes, and is the same every time."""
        if self.tiled or self.fetcher or order.full_size:
            return False
        return order.recipe is None or (order.recipe.crop_area == 1 and order.recipe.auto_augment == "none")

    def __getitem__(self, order: Order) -> list[Tensor] | ArchspecError:
        try:
            return self.read(order)
        except ArchspecError as failure:
            return failure  # Raised in a worker, it would come back with a traceback in its message.

    def read(self, order: Order) -> list[Tensor]:
        rows, target = self.samples.rows[order.indexes], self.samples.target
        if self.is_stacked and self.is_plain(order):
            steps = zip(self.columns, self.steps, strict=True)
            parts = [step.fit_batch(column.rows(rows), column.shape) for column, step in steps]
            parts += [torch.stack([self._mask(row, False) for row in rows])] if isinstance(target, Masks) else []
        else:
            with keeping_generators() if order.recipe or self.fetcher else contextlib.nullcontext():
                if order.recipe or self.fetcher:
                    seed_all(order.seed)
                in_memory = self.is_stacked or self.columns[0].decoded or len(self._kept) >= len(self.samples)
                each = map if self.fetcher or in_memory else in_threads
                runs = [list(run) for _, run in itertools.groupby(rows.tolist())]  # Patches of one sample.
                read = each(lambda run: (self._sample(run[0], order), run), runs)
                samples = [self._changed(own, order.recipe) for own, run in read for _ in run]
            parts = list(map(torch.stack, zip(*samples, strict=True)))
        if isinstance(target, Labels | Values) and not self.fetcher:
            parts.append(torch.from_numpy(target.table[rows]))
        return parts

    def _sample(self, row: int, order: Order) -> list[Tensor]:
        area = order.recipe.crop_area if order.recipe else 1
        whole = self.tiled or area < 1
        if (key := (row, whole, order.full_size)) in self._kept:
            return self._kept[key]
        target = self.samples.target
        with self.fetcher.holding(row) if self.fetcher else contextlib.nullcontext():
            parts = []
            for column, step in zip(self.columns, self.steps, strict=True):
                least = None if self.tiled else tuple(math.ceil(side / math.sqrt(area)) for side in column.shape[1:])
                values = step.read(column.item(row), column.shape, whole, least)[0]
                parts.append(values if column.dtype == numpy.uint8 else as_floats(values))  # Bytes among deeper ones.
            if isinstance(target, Masks):
                parts.append(self._mask(row, whole or order.full_size))
            elif self.fetcher and not isinstance(target, Column):
                parts.append(torch.from_numpy(target.encode(target.items[row][None]))[0])
        if not self.fetcher and (size := sum(part.nbytes for part in parts)) <= self.memory:
            self._kept[key], self.memory = parts, self.memory - size
        return parts

    def _mask(self, row: int, whole: bool) -> Tensor:
        assert isinstance(self.samples.target, Masks)
        mask = self.samples.target.read(row)
        return mask if whole else resized(mask, self.shapes[-1][1:])

    def _changed(self, sample: list[Tensor], recipe: Recipe | None) -> list[Tensor]:
        if recipe is None:
            return sample
        parts, label = sample[: len(self.shapes)], sample[len(self.shapes) :]
        if self.tiled:
            parts = _patch(parts, self.shapes)
        if recipe.crop_area < 1:
            parts = crop_area(parts, self.shapes, recipe.crop_area)
        if recipe.auto_augment != "none":
            parts = auto_augment(parts, self.pixels, recipe.auto_augment)
        return parts + label

    @property
    def pixels(self) -> list[bool]:
        """For each input, and the mask or picture, whether it runs from 0 to 1."""
        return [column.pixels for column in self.columns] + [False] * (len(self.shapes) - len(self.columns))

    def evenly(self, part: int) -> Iterator[Tensor]:
        """Batches of one input, or of the targets, from samples taken evenly, enough for their statistics."""
        values = math.ceil(self.areas().mean() * math.prod(self.shapes[part]))
        count = min(len(self.samples), max(16, _STATISTICS_VALUES // values))
        indexes = numpy.linspace(0, len(self.samples) - 1, count).astype(numpy.int64)
        step = max(1, count * values // _STATISTICS_VALUES) | 1  # Of very large samples, some values will do.
        for some in numpy.array_split(indexes, count if self.tiled or step > 1 else 1):
            batch = self.read(Order(some))[part]
            yield batch if step == 1 else batch.reshape(*batch.shape[:2], -1)[..., ::step].clone()


def _patch(parts: list[Tensor], shapes: list[Shape]) -> list[Tensor]:
    """The same random part of each, in the network's shapes."""
    tile = grid(shapes)
    cells = [side * count // full for side, count, full in zip(parts[0].shape[1:], tile, shapes[0][1:], strict=True)]
    starts = [int(torch.randint(max(1, count - length + 1), ())) for count, length in zip(cells, tile, strict=True)]
    return [
        padded(part[cut(shape, tile, starts, tile)][None], shape[1:])[0] if len(shape) == len(shapes[0]) else part
        for part, shape in zip(parts, shapes, strict=True)
    ]


def channel_statistics(batches: Iterable[Tensor]) -> Statistics:
    """Each channel's mean, standard deviation, least and greatest value. Bytes count as running from 0 to 1."""
    values = torch.cat([batch.transpose(0, 1).flatten(1) for batch in batches], 1).numpy()
    white, low, high = 255 if values.dtype == numpy.uint8 else 1, values.min(1), values.max(1)
    # numpy's sums, unlike torch's, do not depend on the number of threads.
    mean, std = values.mean(1, numpy.float64) / white, values.std(1, numpy.float64) / white
    return tuple(tuple(each.tolist()) for each in (mean, numpy.where(low < high, std, 1), low / white, high / white))
