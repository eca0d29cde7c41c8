"""One split as batches on the device: from memory where it fits, and else read as it is needed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from archspec.data.arrays import Array
from archspec.data.augmentation import Batch
from archspec.data.box_pipeline import BoxPipeline
from archspec.data.dataset import Split
from archspec.data.pipeline import BatchRequest, Pipeline, Sample
from archspec.data.preprocessing import Preprocessing, suited_to
from archspec.data.statistics import ChannelStatistics, channel_statistics, some_batches
from archspec.data.targets.base import Targets
from archspec.data.targets.boxes import BoxTargets
from archspec.data.targets.labels import Numbers
from archspec.data.workers import Workers
from archspec.graph.graph import Graph
from archspec.progress import SILENT, Reporter
from archspec.recipe import Recipe

__all__ = ["Batch", "Loader", "make_pipeline"]

# The kinds of targets that have a pipeline of their own.
PIPELINES: dict[type[Targets], type[Pipeline]] = {BoxTargets: BoxPipeline}

_MEMORY_BYTES = 2**30  # For each split, once fitted.
_DEVICE_BYTES = 2**28  # A GPU's memory is mostly for the network.
_CHUNK_BYTES = 2**23
_EPOCH_PATCHES = 2**15  # The most in an epoch, unless there are more samples.
_PATCHES_PER_READ = 8  # From samples that do not fit in memory.


def make_pipeline(split: Split, preprocessing: Preprocessing) -> Pipeline:
    return PIPELINES.get(type(split.target), Pipeline)(split, preprocessing)


class Loader:
    """`workers` are processes that decode and crop. They start when first needed, and last until `close`."""

    def __init__(
        self,
        split: Split,
        graph: Graph,
        preprocessing: Preprocessing,
        device: torch.device | str = "cpu",
        workers: int = 0,
        reporter: Reporter = SILENT,
    ) -> None:
        self.split, self.device, self.reporter = split, torch.device(device), reporter
        self.preprocessing = suited_to(graph, preprocessing)
        self.pipeline = make_pipeline(split, self.preprocessing)
        self._fits = self.pipeline.size() <= _MEMORY_BYTES
        # Patches and windows are quicker cut from memory than sent from a worker.
        cuts_from_memory = (self.pipeline.tiled or self.pipeline.windowed) and self._fits and not self.pipeline.fetcher
        self.workers = 0 if cuts_from_memory else workers
        self.pipeline.memory = _MEMORY_BYTES // max(1, self.workers)
        self._draws = numpy.arange(len(split)).repeat(self._count_patches())
        self._pinned = self.device.type == "cuda" and torch.cuda.is_available()
        self._cache: Sample | None = None
        self._pool = Workers(self.pipeline.load, self.workers, self._pinned)

    def _count_patches(self) -> Array | int:
        """An epoch draws about as many patches from a sample as would cover it."""
        if not self.pipeline.tiled:
            return 1
        areas = self.pipeline.areas().clip(0, None if self._fits else _PATCHES_PER_READ)
        share = min(1, _EPOCH_PATCHES / areas.sum())
        return numpy.asarray((areas * share).round().clip(min=1), numpy.int64)

    def __len__(self) -> int:
        return len(self.split)

    @property
    def epoch_length(self) -> int:
        """The number of samples, or of patches, that the indexes of `training` range over."""
        return len(self._draws)

    def close(self) -> None:
        self._pool.close()
        self._cache = None

    def training(self, shares: Sequence[Array], recipe: Recipe, seed: int, epoch: int = 1) -> Iterator[Batch]:
        """Give a batch for each array of indexes. All that is random follows from `seed`, whatever the workers."""
        requests = []
        for step, share in enumerate(shares):
            own_seed = int(numpy.random.SeedSequence((seed, step)).generate_state(1)[0])
            requests.append(BatchRequest(self._drawn(share), recipe, own_seed, epoch))
        generator = torch.Generator().manual_seed(seed + 1)
        for request, loaded in zip(requests, self._load(requests), strict=True):
            yield self.pipeline.finish(loaded, request, generator)

    def _drawn(self, share: Array) -> Array:
        """Give the sample of each draw. One that is not in memory gives several patches each time that it is read."""
        repeats = 1 if self._fits else round(self.epoch_length / len(self))
        return self._draws[share[::repeats]].repeat(repeats)[: len(share)]

    def in_order(self, batch_size: int, rank: int = 0, processes: int = 1, full_size: bool = False) -> Iterator[Batch]:
        """Give one process's share. Nothing is padded, as DistributedSampler would, so each sample counts once."""
        share = numpy.arange(rank, len(self), processes)
        requests = self.pipeline.scoring_requests(share, batch_size, full_size) if len(share) else []
        return map(self.pipeline.finish, self._load(requests), requests)

    def target_statistics(self) -> ChannelStatistics:
        """Give those of each column of numbers, or of each channel of the target images."""
        if isinstance(target := self.split.target, Numbers):
            return channel_statistics([torch.from_numpy(target.table[self.split.rows])])
        return channel_statistics(some_batches(self.pipeline, None))

    def _load(self, requests: list[BatchRequest]) -> Iterator[Sample]:
        loaded: Iterable[Sample]
        if requests and self._fits and all(map(self.pipeline.is_repeatable, requests)):
            loaded = self._from_cache(requests)
        else:
            loaded = self._pool.map(requests)
        for inputs, target in loaded:
            yield Sample(tuple(map(self._on_device, inputs)), self._on_device(target))

    def _on_device(self, part: Any) -> Any:
        if not isinstance(part, Tensor):
            return part.to(self.device)
        if self._pinned and part.is_cpu:
            part = part.pin_memory()
        return _to(part, self.device)

    def _from_cache(self, requests: list[BatchRequest]) -> Iterator[Sample]:
        self._cache = self._cache or self._read_all()
        inputs, targets = self._cache
        indexes = torch.from_numpy(numpy.concatenate([request.indexes for request in requests]))
        for some in indexes.to(targets.device, non_blocking=True).split([len(each.indexes) for each in requests]):
            yield Sample(tuple(part.index_select(0, some) for part in inputs), targets.index_select(0, some))

    def _read_all(self) -> Sample:
        size = self.pipeline.size()
        reader = make_pipeline(self.split, self.preprocessing)  # It has no memory, so it keeps no second copy.
        chunks = numpy.array_split(numpy.arange(len(self)), min(len(self), 1 + size // _CHUNK_BYTES))
        wholes: list[Tensor] = []
        for some in self.reporter.track(chunks, len(chunks), "fitting the data"):
            inputs, targets = reader.load(BatchRequest(some))
            parts = [*inputs, targets]
            wholes = wholes or [part.new_empty(len(self), *part.shape[1:]) for part in parts]
            for whole, part in zip(wholes, parts, strict=True):
                whole[some[0] : some[-1] + 1] = part
        if size <= _DEVICE_BYTES:
            wholes = [_to(whole, self.device) for whole in wholes]
        return Sample(tuple(wholes[:-1]), wholes[-1])


def _to(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type == "mps" and tensor.dtype == torch.float64:  # Apple's GPUs have no float64.
        tensor = tensor.float()
    return tensor.to(device, non_blocking=True)
