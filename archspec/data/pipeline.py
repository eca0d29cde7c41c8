"""From rows of a split to a batch: read each `Sample`, transform it, collate them, and finish the batch on the device.

`load` is all that a worker process does. A task whose targets are not one tensor for each sample has a subclass.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from archspec.data import augmentation
from archspec.data.arrays import Array, as_floats
from archspec.data.augmentation import Batch, Kind
from archspec.data.catalogue import Catalogue
from archspec.data.dataset import Split
from archspec.data.fetcher import keeping_generators, seed_all
from archspec.data.jpeg import read_plain_jpeg
from archspec.data.preprocessing import Preprocessing
from archspec.data.targets.base import TensorTargets
from archspec.data.threads import in_threads
from archspec.data.tiles import window
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape, show_shape
from archspec.recipe import Recipe


class Sample(NamedTuple):
    """One sample, or a batch of them. The inputs are not yet normalised, and pixels of 8 bits are still bytes."""

    inputs: tuple[Tensor, ...]
    target: Any


class BatchRequest(NamedTuple):
    """The samples of one batch. With a `recipe` they are for training, and changed at random, as `seed` decides."""

    indexes: Array  # Among the split's rows.
    recipe: Recipe | None = None
    seed: int = 0
    epoch: int = 1
    full_size: bool = False  # Whether masks keep their own size.


class Pipeline:
    """It keeps up to `memory` bytes of what it has read."""

    def __init__(self, split: Split, preprocessing: Preprocessing) -> None:
        self.split, self.preprocessing, self.memory = split, preprocessing, 0
        self.steps = preprocessing.each
        self.shapes = [catalogue.shape for catalogue in split.inputs]
        self.fetcher = split.inputs[0].source.fetcher
        self.tiled = preprocessing.tiled and self._has_other_sizes(split.inputs[0])
        # The inputs that are signals, of which training takes a random window and scoring takes all.
        self.windowed = [
            at
            for at, (own, step) in enumerate(zip(split.inputs, self.steps, strict=True))
            if len(own.shape) == 2 and step.signal_crop == "random" and not (preprocessing.tiled or own.ids)
            if (own.sizes[split.rows] > own.shape[1]).any()
        ]
        self._kept: dict[tuple[Any, ...], tuple[Tensor, ...]] = {}

    def _has_other_sizes(self, catalogue: Catalogue) -> bool:
        return bool((catalogue.sizes[self.split.rows] != catalogue.shape[1:]).any())

    @property
    def _target(self) -> TensorTargets:
        assert isinstance(self.split.target, TensorTargets)
        return self.split.target

    def areas(self) -> Array:
        """Give how many times each sample, as it is read, would fill the input."""
        if not (self.tiled or self.windowed):
            return numpy.ones(len(self.split))
        own = self.split.inputs[self.windowed[0] if self.windowed else 0]
        areas = own.sizes[self.split.rows].prod(1) / math.prod(own.shape[1:])
        return numpy.asarray(areas if self.tiled else areas.clip(min=1))

    def size(self) -> int:
        """Estimate the bytes that all samples take once they are read."""
        each = sum(_bytes_of(own.shape, own.encoding == "8-bit") for own in self.split.inputs)
        target = self.split.target
        if isinstance(target, TensorTargets) and target.kind is Kind.MASK:
            each += 2 * math.prod(target.shape(self.shapes[0]))
        elif isinstance(target, TensorTargets) and target.kind is not Kind.FIXED:
            each += _bytes_of(target.shape(self.shapes[0]), self.split.inputs[0].encoding == "8-bit")
        return math.ceil(each * float(self.areas().sum()))

    def is_repeatable(self, request: BatchRequest) -> bool:
        """Whether `load` gives each sample in the network's shapes and always alike, so that it can be cached."""
        if self.tiled or self.windowed or self.fetcher or request.full_size:
            return False
        recipe = request.recipe
        return recipe is None or (recipe.crop_area == 1 and recipe.auto_augment == "none")

    def scoring_requests(self, indexes: Array, batch_size: int, full_size: bool) -> list[BatchRequest]:
        """Cut samples into batches. Those that keep their own size come in smaller batches of one size."""
        has_masks = isinstance(self.split.target, TensorTargets) and self.split.target.kind is Kind.MASK
        full_size = full_size and has_masks and self._has_other_sizes(self.split.inputs[0])
        requests = []
        for run, area in self._runs_of_one_size(indexes, full_size):
            step = int(numpy.clip(batch_size // area, 1, batch_size))
            for start in range(0, len(run), step):
                requests.append(BatchRequest(run[start : start + step], seed=int(run[start]), full_size=full_size))
        return requests

    def _runs_of_one_size(self, indexes: Array, full_size: bool) -> list[tuple[Array, float]]:
        """Give runs of samples that can be stacked, each with how many times one of them would fill the input."""
        rows, inputs = self.split.rows[indexes], self.split.inputs
        if self.windowed:  # Shorter signals are padded to one length, and sorting brings them together.
            signals = [inputs[at] for at in self.windowed]
            sizes = numpy.hstack([own.sizes[rows].clip(min=own.shape[1]) for own in signals])
            order = numpy.lexsort(sizes.T)
            indexes, sizes, fitted = indexes[order], sizes[order], math.prod(own.shape[1] for own in signals)
        elif self.tiled or full_size:
            sizes, fitted = inputs[0].sizes[rows], math.prod(inputs[0].shape[1:])
        else:
            return [(indexes, 1)]
        starts = 1 + numpy.flatnonzero((sizes[1:] != sizes[:-1]).any(1))
        return list(zip(numpy.split(indexes, starts), sizes[[0, *starts]].prod(1) / fitted, strict=True))

    def load(self, request: BatchRequest) -> Sample:
        """Read, transform and collate a batch on the CPU."""
        rows = self.split.rows[request.indexes]
        is_stacked = all(own.source.stacked is not None for own in self.split.inputs)
        if is_stacked and self.is_repeatable(request):
            return self._read_rows(rows)
        is_random = request.recipe is not None or self.fetcher is not None
        with keeping_generators() if is_random else contextlib.nullcontext():
            if is_random:
                seed_all(request.seed)
            decodes_files = not (self.fetcher or is_stacked or self.split.inputs[0].kept or self._keeps_all)
            runs = [list(run) for _, run in itertools.groupby(rows.tolist())]  # Patches of one sample are read once.
            read = functools.partial(self._read, request)
            firsts = [run[0] for run in runs]
            samples = in_threads(read, firsts) if decodes_files else map(read, firsts)
            repeated = (sample for sample, run in zip(samples, runs, strict=True) for _ in run)
            return self.collate([self._transform(sample, request.recipe) for sample in repeated])

    def collate(self, samples: Sequence[Sample]) -> Sample:
        inputs = tuple(map(torch.stack, zip(*(sample.inputs for sample in samples), strict=True)))
        return Sample(inputs, torch.stack([sample.target for sample in samples]))

    @property
    def _keeps_all(self) -> bool:
        return len(self._kept) >= len(self.split)

    def _read_rows(self, rows: Array) -> Sample:
        """Read many samples of arrays at once, which is much quicker than one by one."""
        inputs = [
            step.fit_batch(own.rows(rows, step.reads_as), own.shape)
            for own, step in zip(self.split.inputs, self.steps, strict=True)
        ]
        return Sample(tuple(inputs), self._target.read_rows(rows, self.shapes[0]))

    def _read(self, request: BatchRequest, row: int) -> Sample:
        area = request.recipe.crop_area if request.recipe else 1
        whole, target = self.tiled or area < 1, self._target

        def read_both() -> tuple[Tensor, ...]:
            least = self._least(target.shape(self.shapes[0]), area)
            inputs = self._decode_inputs(row, whole, area)
            return (*inputs, target.read(row, self.shapes[0], whole or request.full_size, least))

        with self.fetcher.holding(row) if self.fetcher else contextlib.nullcontext():
            *inputs, own = self._remembering((row, whole, request.full_size), read_both)
        return Sample(tuple(inputs), own)

    def _remembering(self, key: tuple[Any, ...], read: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        if key in self._kept:
            return self._kept[key]
        parts = read()
        size = sum(part.nbytes for part in parts)
        if not self.fetcher and size <= self.memory:
            self._kept[key] = parts
            self.memory -= size
        return parts

    def _least(self, shape: Shape, area: float) -> Shape | None:
        """Give the size that a large JPEG must keep, so that a crop of that share of its area still covers `shape`."""
        return None if self.tiled else tuple(math.ceil(side / math.sqrt(area)) for side in shape[1:])

    def _decode_inputs(self, row: int, whole: bool, area: float) -> tuple[Tensor, ...]:
        inputs = []
        for own, step in zip(self.split.inputs, self.steps, strict=True):
            is_whole = whole and len(own.shape) == len(self._lead.shape)
            values = read_plain_jpeg(own, row) if is_whole and area < 1 and step.reads_as != "values" else None
            if values is None:
                item, least = own.item(row, step.reads_as), self._least(own.shape, area)
                values, _ = step.read(item, own.shape, is_whole, least, own.source.name(row))
            inputs.append(values if own.encoding == "8-bit" else as_floats(values))  # Bytes may be among deeper ones.
        return tuple(inputs)

    @functools.cached_property
    def _lead(self) -> Catalogue:
        """The first input with positions. What has the same axes is moved with it."""
        return next((own for own in self.split.inputs if len(own.shape) > 1 and not own.ids), self.split.inputs[0])

    @functools.cached_property
    def _moving(self) -> dict[int, tuple[Kind, Shape]]:
        """The kind and shape of what is moved together, by its place among the inputs and then the target."""
        moving = {}
        for at, own in enumerate(self.split.inputs):
            if len(own.shape) == len(self._lead.shape) > 1 and not own.ids:
                moving[at] = (Kind.PIXELS if own.holds_pixels else Kind.VALUES, own.shape)
        if self._target.kind is not Kind.FIXED:
            moving[len(self.shapes)] = (self._target.kind, self._target.shape(self.shapes[0]))
        return moving

    def _moved(self, sample: Sample, move: Callable[[list[Tensor], list[Kind], list[Shape]], list[Tensor]]) -> Sample:
        parts = [*sample.inputs, sample.target]
        kinds, shapes = map(list, zip(*self._moving.values(), strict=True))
        for at, part in zip(self._moving, move([parts[at] for at in self._moving], kinds, shapes), strict=True):
            parts[at] = part
        return Sample(tuple(parts[:-1]), parts[-1])

    def _transform(self, sample: Sample, recipe: Recipe | None) -> Sample:
        """Do the augmentation that needs a sample at its own size, or that torchvision does one sample at a time."""
        if recipe is None:
            return sample
        if self.windowed:
            place, inputs = float(torch.rand(())), list(sample.inputs)
            for at in self.windowed:
                inputs[at] = window(inputs[at], self.shapes[at][1], place)
            sample = Sample(tuple(inputs), sample.target)
        if self.tiled:
            sample = self._moved(sample, augmentation.random_patch)
        if recipe.crop_area < 1:
            sample = self._moved(sample, functools.partial(augmentation.crop_area, least=recipe.crop_area))
        if recipe.auto_augment != "none":
            policy = recipe.auto_augment
            sample = self._moved(sample, lambda parts, kinds, _: augmentation.auto_augment(parts, kinds, policy))
        return sample

    def finish(self, loaded: Sample, request: BatchRequest, generator: torch.Generator | None = None) -> Batch:
        """Augment and normalise a batch where it is. `generator` is that of the epoch, for a training batch."""
        recipe, deep = request.recipe, self.preprocessing.deep
        if recipe and generator and self._moving:
            loaded = self._moved(
                loaded, lambda parts, kinds, _: augmentation.augment(parts, kinds, recipe, generator, deep)
            )
        batch = Batch(self.preprocessing.normalize_each(loaded.inputs), self._target.for_loss(loaded.target))
        if recipe is None or not (recipe.random_erasing or recipe.mixup or recipe.cutmix):
            return batch
        with torch.random.fork_rng(devices=[]):  # Or these would draw from the generator that dropout uses.
            torch.default_generator.manual_seed(request.seed + 1)
            return self._erase_and_mix(batch, recipe)

    def _erase_and_mix(self, batch: Batch, recipe: Recipe) -> Batch:
        """Work on the normalised batch, as torchvision's recipes do."""
        moving = [batch.inputs[at] for at in self._moving if at < len(batch.inputs)]
        cells = augmentation.grid([shape for _, shape in self._moving.values()]) if moving else (1,)
        augmentation.erase(moving or batch.inputs, cells, recipe.random_erasing)
        kind = self._target.kind
        if recipe.mixup and not (recipe.cutmix and torch.rand(()) < 0.5):
            return augmentation.mixup(batch, recipe.mixup, blends_targets=kind in (Kind.PIXELS, Kind.VALUES))
        if not recipe.cutmix:
            return batch
        if kind is not Kind.FIXED:
            augmentation.cutmix([*moving, batch.targets], cells, recipe.cutmix)
            return batch
        share = augmentation.cutmix(moving, cells, recipe.cutmix)
        return Batch(batch.inputs, batch.targets, batch.targets.roll(1, 0), share)

    def check_recipe(self, recipe: Recipe) -> None:
        """Refuse augmentation that makes no sense for these samples."""
        for field in ("mosaic", "random_scale", "random_shift"):
            if getattr(recipe, field):
                raise ArchspecError(f"the recipe's `{field}` is for detection")
        lead, has_positions = self._lead, bool(self._moving)
        applies = {
            **dict.fromkeys(("crop_padding", "flip", "random_erasing", "cutmix"), has_positions),
            "crop_area": has_positions and len(lead.shape) == 3,
            "color_jitter": lead.holds_pixels,
            "auto_augment": lead.holds_pixels and lead.shape[0] in (1, 3),
        }
        for field, fits in applies.items():
            if not fits and getattr(recipe, field) != Recipe.model_fields[field].default:
                raise ArchspecError(
                    f"the recipe's `{field}` is for images, and these samples of {show_shape(lead.shape)} are not"
                )
        if recipe.mixup and any(own.ids for own in self.split.inputs):
            raise ArchspecError("the recipe's `mixup` blends inputs, which cannot be done with ids")
        if recipe.auto_augment != "none" and self._target.kind in (Kind.PIXELS, Kind.VALUES):
            raise ArchspecError(
                "the recipe's `auto_augment` would change what is to be restored; use `flip` or `color_jitter`"
            )
        if recipe.crop_padding:
            self._check_shift(recipe.crop_padding)

    def _check_shift(self, distance: int) -> None:
        shape = self._lead.shape
        if distance >= min(shape[1:]):
            raise ArchspecError(f"crop_padding {distance} would move samples of {show_shape(shape)} out of view")
        cells = augmentation.grid([own for _, own in self._moving.values()])
        cell = max(side // count for side, count in zip(shape[1:], cells, strict=True))
        if distance < cell:
            raise ArchspecError(f"crop_padding must be at least {cell}, to move all inputs and targets by whole pixels")


def _bytes_of(shape: Shape, as_bytes: bool) -> int:
    return math.prod(shape) if as_bytes else 4 * math.prod(shape)
