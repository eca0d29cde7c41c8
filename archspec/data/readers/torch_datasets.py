"""A torch Dataset of (input, target), which is asked again in every epoch, so that its own transforms stay random."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from archspec.data.decoding import as_item
from archspec.data.readers.layout import Layout, Part, Wanted
from archspec.diagnostics import ArchspecError


class Fetcher:
    """Asks a Dataset once for all the parts of a sample, since a random transform must change them together."""

    def __init__(self, dataset: Any, inputs: Sequence[str]) -> None:
        self.dataset, self.inputs = dataset, inputs
        self.held: list[Any] | None = None
        self.labels: dict[int, Any] = {}  # Of the seeded draws, which saves a second pass.

    def fetch(self, row: int) -> list[Any]:
        given = self.dataset[row]
        if isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], Mapping):
            given = [*(given[0][name] for name in self.inputs if name in given[0]), given[1]]
        elif isinstance(given, tuple | list) and len(given) == 2 and len(self.inputs) > 1:
            given = [*given[0], given[1]] if isinstance(given[0], tuple | list) else given
        if not isinstance(given, tuple | list) or len(given) != len(self.inputs) + 1:
            form = "input" if len(self.inputs) == 1 else f"({', '.join(self.inputs)})"
            raise ArchspecError(f"{type(self.dataset).__name__} must give ({form}, target) for each sample")
        return [
            *map(as_item, given[:-1]),
            numpy.asarray(given[-1]) if isinstance(given[-1], str) else as_item(given[-1]),
        ]

    def is_random(self) -> bool:
        """Whether a sample draws from a global generator."""
        draws = []
        for fetching in (False, True):
            seed_all(0)
            if fetching:
                self.fetch(0)
            draws.append((float(torch.rand(())), numpy.random.rand(), random.random()))
        return draws[0] != draws[1]

    @contextlib.contextmanager
    def holding(self, row: int) -> Iterator[None]:
        """While this lasts, every part is that of one new draw of the sample."""
        self.held = self.fetch(row)
        try:
            yield
        finally:
            self.held = None


class Fetched(Sequence[Any]):
    """One part of every sample. Unless a draw is held, each is drawn under a seed of its own, and so always alike."""

    def __init__(self, fetcher: Fetcher, part: int, one_seed: bool = False) -> None:
        self.fetcher, self.part, self.one_seed = fetcher, part, one_seed

    def __len__(self) -> int:
        return len(self.fetcher.dataset)

    def __getitem__(self, row: Any) -> Any:
        if self.fetcher.held is not None:
            return self.fetcher.held[self.part]
        if row >= len(self):
            raise IndexError(row)
        if self.one_seed:
            seed_all(0)
            return self.fetcher.fetch(int(row))[self.part]
        if self.part == len(self.fetcher.inputs) and row in self.fetcher.labels:
            return self.fetcher.labels[row]
        seed_all(int(row))
        parts = self.fetcher.fetch(int(row))
        if isinstance(parts[-1], numpy.ndarray) and parts[-1].size <= 100:
            self.fetcher.labels[row] = parts[-1].copy()
        return parts[self.part]


def seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    numpy.random.seed(seed)
    random.seed(seed)


@contextlib.contextmanager
def keeping_generators() -> Iterator[None]:
    """Put the global generators back as they were, which `seed_all` and users' transforms change."""
    states = numpy.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        numpy.random.set_state(states[0])
        random.setstate(states[1])


def read_torch(dataset: Any, wanted: Wanted) -> Layout:
    name = f"<{type(dataset).__name__}>"
    if isinstance(dataset, DataLoader | IterableDataset) or not all(
        hasattr(dataset, m) for m in ("__len__", "__getitem__")
    ):
        hint = "; pass its `.dataset`" if isinstance(dataset, DataLoader) else ""
        raise ArchspecError(f"the data must be a path, or a torch Dataset with a length and indexes, not {name}{hint}")
    count = len(wanted.inputs) + 1
    if type(dataset) in (tuple, list, dict) and dataset:
        parts = dataset.values() if isinstance(dataset, dict) else dataset
        if all(isinstance(part, numpy.ndarray | torch.Tensor) for part in parts):
            raise ArchspecError(f"the data is {name} of arrays; pass them as a `torch.utils.data.TensorDataset`")
    columns: list[Any] = [
        Fetched(fetcher, part) for fetcher in [Fetcher(dataset, list(wanted.inputs))] for part in range(count)
    ]
    if type(dataset) is TensorDataset and len(dataset.tensors) == count:
        columns = [as_item(tensor) for tensor in dataset.tensors]
    inner = dataset
    while isinstance(inner, torch.utils.data.Subset):
        inner = inner.dataset
    names = getattr(inner, "classes", None) if getattr(inner, "target_transform", None) is None else None
    part = Part(columns[:-1], columns[-1], [name] * count)
    return Layout({"train": part}, list(map(str, names)) if isinstance(names, list | tuple) else ())
