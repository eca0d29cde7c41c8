"""One split as batches: from memory where it fits, else decoded as it is needed."""

import math
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from archspec.data.augmentation import crop_area
from archspec.data.fitting import fit, whole_sample
from archspec.data.images import Preprocessing
from archspec.data.samples import Array, Samples
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape
from archspec.progress import SILENT, Reporter

_MEMORY_BYTES = 2**30  # For each split, once fitted.
_CHECKED_FILES = 50_000  # More would delay the start by many minutes, so a corrupt one is named when it is met.
_STATISTICS_VALUES = 2**24


class Order(NamedTuple):
    """The samples of one batch. With an `area` below 1 they are cropped at random, as `seed` decides."""

    indexes: Array
    area: float = 1.0
    seed: int = 0


class Batches(Dataset[Tensor | ArchspecError]):
    """Gives samples in the input's shape, not yet normalised."""

    def __init__(self, samples: Samples, shape: Shape, geometry: Preprocessing, workers: int = 0) -> None:
        self.samples, self.shape, self.geometry, self.workers = samples, shape, geometry, workers
        self._fitted: Tensor | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def prepare(self, title: str, reporter: Reporter = SILENT) -> None:
        """Fit everything once, which also finds a corrupt image before any time is spent on training."""
        items = self.samples.items
        keep = len(self) * math.prod(self.shape) * (4 if items.dtype == numpy.float32 else 1) <= _MEMORY_BYTES
        if not keep and not (self.samples.are_files and len(self) <= _CHECKED_FILES):
            return
        step = 16 if self.samples.are_files else 2048
        starts = range(0, len(self), step)
        pool = ThreadPoolExecutor(min(8, torch.get_num_threads()) if self.samples.are_files else 1)
        try:
            parts = pool.map(lambda start: fit(items[start : start + step], self.shape, self.geometry), starts)
            kept = [part for part in reporter.track(parts, len(starts), title) if keep]
        finally:
            pool.shutdown(cancel_futures=True)
        self._fitted = torch.cat(kept) if keep else None

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's mean and standard deviation, over samples taken evenly."""
        count = min(len(self), max(16, _STATISTICS_VALUES // math.prod(self.shape)))
        batch, _ = next(self.load([Order(numpy.linspace(0, len(self) - 1, count).astype(numpy.int64))]))
        values = batch.transpose(0, 1).flatten(1).numpy()
        white = 255 if batch.dtype == torch.uint8 else 1
        # numpy's sums, unlike torch's, do not depend on the number of threads.
        means, deviations = values.mean(1, numpy.float64) / white, values.std(1, numpy.float64) / white
        return tuple(means.tolist()), tuple(numpy.where(deviations > 0, deviations, 1).tolist())

    def load(self, orders: Sequence[Order]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each order's samples and labels."""
        slow = self._fitted is None or any(order.area < 1 for order in orders)
        for order, batch in zip(orders, self._loader(orders) if slow else map(self.__getitem__, orders), strict=True):
            if isinstance(batch, ArchspecError):
                raise batch
            yield batch, torch.from_numpy(self.samples.labels[order.indexes])

    def _loader(self, orders: Sequence[Order]) -> DataLoader[Tensor | ArchspecError]:
        context = None
        if self.workers and torch.distributed.is_initialized():  # NCCL can deadlock in a process that forks.
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload([__name__])
        return DataLoader(
            Batches(self.samples, self.shape, self.geometry),  # Workers need no copy of the fitted samples.
            batch_size=None,
            sampler=orders,
            num_workers=self.workers,
            multiprocessing_context=context,
            generator=torch.Generator(),  # Or the loader would draw from the one that dropout uses.
        )

    def in_order(self, batch_size: int, rank: int = 0, processes: int = 1) -> list[Order]:
        """One process's share. Nothing is padded, as DistributedSampler would, so each sample counts once."""
        share = numpy.arange(rank, len(self), processes)
        return [Order(share[start : start + batch_size]) for start in range(0, len(share), batch_size)]

    def __getitem__(self, order: Order) -> Tensor | ArchspecError:
        try:
            if order.area < 1:
                return self._cropped(order)
            if self._fitted is not None:
                return self._fitted.index_select(0, torch.from_numpy(order.indexes))
            return fit(self.samples.items[order.indexes], self.shape, self.geometry)
        except ArchspecError as failure:
            return failure  # Raised in a worker, it would come back with a traceback in its message.

    def _cropped(self, order: Order) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(order.seed)
            images = (whole_sample(self.samples.items, index, self.shape[0]) for index in order.indexes)
            return torch.stack([crop_area(image, self.shape[1:], order.area) for image in images])
