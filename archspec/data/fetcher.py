"""Samples of a torch Dataset, which is asked again in every epoch, so that its own transforms stay random."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy
import torch

from archspec.data.decoding import as_item
from archspec.diagnostics import ArchspecError

_LARGEST_LABEL = 100  # In values. Larger targets are fetched again rather than kept.


class Fetcher:
    """Asks a Dataset once for all the parts of a sample, since a random transform must change them together."""

    def __init__(self, dataset: Any, inputs: Sequence[str]) -> None:
        self.dataset, self.inputs = dataset, inputs
        self.held: list[Any] | None = None
        self.labels: dict[int, Any] = {}  # Of the seeded draws, which saves a second pass.

    def fetch(self, row: int) -> list[Any]:
        """Give each input of a sample, and then its target."""
        parts = self._flattened(self.dataset[row])
        if len(parts) != len(self.inputs) + 1:
            form = "input" if len(self.inputs) == 1 else f"({', '.join(self.inputs)})"
            raise ArchspecError(f"{type(self.dataset).__name__} must give ({form}, target) for each sample")
        *inputs, target = parts
        return [*map(as_item, inputs), numpy.asarray(target) if isinstance(target, str) else as_item(target)]

    def _flattened(self, given: Any) -> Sequence[Any]:
        """Turn `((a, b), target)` and `({"a": a, "b": b}, target)` into `(a, b, target)`."""
        if not isinstance(given, tuple | list):
            return ()
        if len(given) != 2:
            return given
        inputs, target = given
        if isinstance(inputs, Mapping):
            return [*(inputs[name] for name in self.inputs if name in inputs), target]
        if isinstance(inputs, tuple | list) and len(self.inputs) > 1:
            return [*inputs, target]
        return given

    def is_random(self) -> bool:
        """Whether fetching a sample draws from a global generator."""
        seed_all(0)
        untouched = _next_draws()
        seed_all(0)
        self.fetch(0)
        return _next_draws() != untouched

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
        fetcher = self.fetcher
        if fetcher.held is not None:
            return fetcher.held[self.part]
        if row >= len(self):
            raise IndexError(row)
        if self.part == len(fetcher.inputs) and row in fetcher.labels:
            return fetcher.labels[row]
        seed_all(0 if self.one_seed else int(row))
        parts = fetcher.fetch(int(row))
        target = parts[-1]
        if isinstance(target, numpy.ndarray) and target.size <= _LARGEST_LABEL and not self.one_seed:
            fetcher.labels[row] = target.copy()
        return parts[self.part]


def _next_draws() -> tuple[float, ...]:
    return float(torch.rand(())), numpy.random.rand(), random.random()


def seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    numpy.random.seed(seed)
    random.seed(seed)


@contextlib.contextmanager
def keeping_generators() -> Iterator[None]:
    """Put the global generators back as they were, which `seed_all` and users' transforms change."""
    numpy_state, python_state = numpy.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        numpy.random.set_state(numpy_state)
        random.setstate(python_state)
