"""One split as batches on the device: from memory where it fits, and else read as it is needed."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy
import torch
from torch import Tensor

from archspec.data.arrays import Array, as_floats
from archspec.data.augmentation import Batch, augment, erase_and_mix
from archspec.data.columns import Column
from archspec.data.dataset import Samples
from archspec.data.labels import Values
from archspec.data.masks import Masks
from archspec.data.preprocessing import Preprocessing
from archspec.data.sampling import Order, Sampler, Statistics, channel_statistics
from archspec.data.workers import Workers
from archspec.graph.graph import Graph
from archspec.progress import SILENT, Reporter
from archspec.recipe import Recipe

__all__ = ["Batch", "Loader"]

_MEMORY_BYTES = 2**30  # For each split, once fitted.
_DEVICE_BYTES = 2**28  # A GPU's memory is mostly for the network.
_CHUNK_BYTES = 2**23
_EPOCH_PATCHES = 2**15  # The most in an epoch, unless there are more samples.
_PATCHES_PER_READ = 8  # From samples that do not fit in memory.


class Loader:
    """`workers` are processes that decode and crop. They start when first needed, and last until `close`."""

    def __init__(
        self,
        samples: Samples,
        graph: Graph,
        preprocessing: Preprocessing,
        device: torch.device | str = "cpu",
        workers: int = 0,
        reporter: Reporter = SILENT,
    ) -> None:
        self.samples, self.preprocessing, self.device = samples, preprocessing, torch.device(device)
        self.reporter = reporter
        self.sampler = Sampler(samples, preprocessing)
        self._fits = self.sampler.size() <= _MEMORY_BYTES
        # Patches are quicker cut from memory than sent from a worker.
        self.workers = 0 if self.sampler.tiled and self._fits and not self.sampler.fetcher else workers
        self.sampler.memory = _MEMORY_BYTES // max(1, self.workers)
        # An epoch draws about as many patches from a sample as would cover it.
        areas = self.sampler.areas().clip(0, None if self._fits else _PATCHES_PER_READ)
        draws = (areas * min(1, _EPOCH_PATCHES / areas.sum())).round().clip(min=1).astype(numpy.int64)
        self._draws = numpy.arange(len(samples)).repeat(draws)
        self._pinned = self.device.type == "cuda" and torch.cuda.is_available()
        self._cache: list[Tensor] | None = None
        self._pool = Workers(self.sampler.read, self.workers, self._pinned)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def epoch_length(self) -> int:
        """The number of samples, or of patches, that the indexes of `training` range over."""
        return len(self._draws)

    def close(self) -> None:
        self._pool.close()
        self._cache = None

    def training(self, shares: Sequence[Array], recipe: Recipe, seed: int) -> Iterator[Batch]:
        """A batch for each array of indexes. All that is random follows from `seed`, whatever the number of workers."""
        seeds = (int(numpy.random.SeedSequence((seed, step)).generate_state(1)[0]) for step in itertools.count())
        orders = [Order(self._drawn(share), recipe, own) for share, own in zip(shares, seeds, strict=False)]
        generator, count = torch.Generator().manual_seed(seed + 1), len(self.sampler.shapes)
        for order, parts in zip(orders, self._load(orders), strict=True):
            changed = [part if part.dtype == torch.int16 else as_floats(part) for part in parts[:count]]
            changed = augment(changed, self.sampler.pixels, recipe, generator, self.preprocessing.deep)
            batch = self._batch(changed + parts[count:])
            if recipe.random_erasing or recipe.mixup or recipe.cutmix:
                with torch.random.fork_rng(devices=[]):  # Or these would draw from the generator that dropout uses.
                    torch.default_generator.manual_seed(order.seed + 1)
                    batch = erase_and_mix(batch, count == len(parts), recipe)
            yield batch

    def _drawn(self, share: Array) -> Array:
        repeats = 1 if self._fits else round(self.epoch_length / len(self))
        return self._draws[share[::repeats]].repeat(repeats)[: len(share)]

    def in_order(self, batch_size: int, rank: int = 0, processes: int = 1, full_size: bool = False) -> Iterator[Batch]:
        """One process's share. Nothing is padded, as DistributedSampler would, so each sample counts once.

        Samples that keep their own size come in runs of one size, with no more pixels than a batch of inputs has.
        """
        share, first = numpy.arange(rank, len(self), processes), self.samples.inputs[0]
        sizes = first.sizes[self.samples.rows[share]]
        full_size &= isinstance(self.samples.target, Masks) and bool((sizes != first.shape[1:]).any())
        runs = [share]
        if self.sampler.tiled or full_size:
            runs = numpy.split(share, 1 + numpy.flatnonzero((sizes[1:] != sizes[:-1]).any(1)))
        orders = []
        for run in filter(len, runs):
            pixels = first.sizes[self.samples.rows[run[0]]].prod() if self.sampler.tiled or full_size else 1
            step = int(numpy.clip(batch_size * math.prod(first.shape[1:]) // pixels, 1, batch_size))
            orders += [Order(run[at : at + step], None, int(run[at]), full_size) for at in range(0, len(run), step)]
        return map(self._batch, self._load(orders))

    def target_statistics(self) -> Statistics:
        """The mean, standard deviation, least and greatest value of each column of numbers, or each channel."""
        if isinstance(target := self.samples.target, Values):
            return channel_statistics([torch.from_numpy(target.table[self.samples.rows])[..., None]])
        return channel_statistics(self.sampler.evenly(-1))

    def _batch(self, parts: list[Tensor]) -> Batch:
        *inputs, targets = parts
        if isinstance(self.samples.target, Masks):
            targets = targets[:, 0].long()
        elif isinstance(self.samples.target, Column):
            targets = as_floats(targets)
        steps = zip(self.preprocessing.each, inputs, strict=True)
        return Batch(tuple(step.normalize(part) for step, part in steps), targets)

    def _load(self, orders: list[Order]) -> Iterator[list[Tensor]]:
        plain = all(map(self.sampler.is_plain, orders))
        if plain and orders and (cache := self._cached()):
            indexes = torch.from_numpy(numpy.concatenate([order.indexes for order in orders]))
            on_device = indexes.to(cache[0].device, non_blocking=True).split([len(order.indexes) for order in orders])
            batches: Iterable[list[Tensor]] = ([part.index_select(0, some) for part in cache] for some in on_device)
        else:
            batches = self._pool.map(orders)
        for parts in batches:
            pinned = (part.pin_memory() if self._pinned and part.is_cpu else part for part in parts)
            yield [part.to(self.device, non_blocking=True) for part in pinned]

    def _cached(self) -> list[Tensor]:
        """All the samples, fitted, or nothing if they are too many."""
        if self._cache is not None:
            return self._cache
        self._cache = []
        if self._fits:
            size, reader = self.sampler.size(), Sampler(self.samples, self.preprocessing)  # Which keeps no second copy.
            rows = numpy.array_split(numpy.arange(len(self)), min(len(self), 1 + size // _CHUNK_BYTES))
            device, cache = self.device if size <= _DEVICE_BYTES else "cpu", list[Tensor]()
            for some in self.reporter.track(rows, len(rows), "fitting the data"):
                parts = reader.read(Order(some))
                cache = cache or [part.new_empty(len(self), *part.shape[1:]) for part in parts]
                for whole, part in zip(cache, parts, strict=True):
                    whole[some[0] : some[-1] + 1] = part
            self._cache = [whole.to(device) for whole in cache]
        return self._cache
