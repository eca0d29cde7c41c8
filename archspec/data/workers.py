"""Processes that read batches ahead of the network.

They are torch's DataLoader workers, with two differences. Where processes are spawned, they do not run the user's
script again, so it needs no `__main__` guard. And where shared memory is short, as in Docker's 64 MB, batches come
through a pipe.
"""

import multiprocessing
import pickle
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from archspec.diagnostics import ArchspecError

Order = TypeVar("Order")
Result = TypeVar("Result")

_SHARED_MEMORY = Path("/dev/shm")
_SPARE_BYTES = 2**27  # Of shared memory, left to NCCL and to other programs.


class Workers(Generic[Order, Result]):
    """Calls `read` in up to `count` processes, which start when first needed and last until `close`."""

    def __init__(self, read: Callable[[Order], Result], count: int, pin_memory: bool = False) -> None:
        self.read, self.count, self.pin_memory = read, count, pin_memory
        self._orders: list[Order] = []
        self._loader: DataLoader[Any] | None = None

    def map(self, orders: Sequence[Order]) -> Iterator[Result]:
        """The result of each order, in turn."""
        self._orders[:] = orders  # The DataLoader reads this list anew for each epoch.
        answers = iter(self._loader) if self._loader is not None else self._start()
        if answers is None:
            yield from map(self.read, orders)
            return
        for answer in answers:
            if isinstance(answer, ArchspecError):
                raise answer
            yield pickle.loads(answer) if isinstance(answer, bytes) else answer

    def close(self) -> None:
        self._loader = None  # torch ends the workers with their loader.

    def _start(self) -> Iterator[Any] | None:
        """The answers to the first orders, or None if this process must read them itself."""
        count = min(self.count, len(self._orders))
        if not count:
            return None
        context, read = _context(), self.read
        forks = context.get_start_method() == "fork"
        if not forks:
            try:
                read = _ByValue(read)
            except (TypeError, pickle.PicklingError) as failure:
                warnings.warn(f"loading without workers, since the data cannot be sent to one: {failure}", stacklevel=2)
                self.count = 0
                return None
        self._loader = DataLoader(
            _Job(read, count),  # type: ignore[arg-type]
            batch_size=None,
            sampler=self._orders,
            collate_fn=_unchanged,
            num_workers=count,
            pin_memory=self.pin_memory,
            persistent_workers=True,
            multiprocessing_context=context,
            generator=torch.Generator(),  # Or the loader would draw from the one that dropout uses.
        )
        with nullcontext() if forks else _hiding_the_script():
            return iter(self._loader)


@dataclass(frozen=True)
class _Job:
    """What each worker does with an order, in the form of a Dataset."""

    read: Callable[[Any], Any]
    workers: int

    def __getitem__(self, order: object) -> object:
        try:
            result = self.read(order)
        except ArchspecError as failure:
            return failure  # Raised in a worker, it would come back with a traceback in its message.
        size = sum(leaf.nbytes for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        # All workers may look at the free space at once. torch puts tensors in shared memory, but not plain bytes.
        return result if _fits_shared_memory(size * self.workers) else pickle.dumps(result)


def _unchanged(answer: object) -> object:
    return answer


def _fits_shared_memory(size: int) -> bool:
    if not _SHARED_MEMORY.is_dir():  # Only Linux gives it a limit of its own.
        return True
    return shutil.disk_usage(_SHARED_MEMORY).free >= size + _SPARE_BYTES


class _ByValue:
    """A function that takes the classes of the user's script or notebook along to a spawned process."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        import cloudpickle

        self._pickled = cloudpickle.dumps(function)
        self._function: Callable[[Any], Any] | None = None

    def __call__(self, order: object) -> Any:
        if self._function is None:
            self._function, self._pickled = pickle.loads(self._pickled), b""
        return self._function(order)


@contextmanager
def _hiding_the_script() -> Iterator[None]:
    """A spawned process first runs the file that `__main__` names, and an empty module names none."""
    script = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def _context() -> BaseContext:
    """The platform's own way to start processes, but under torchrun, since NCCL can deadlock in one that forks."""
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return multiprocessing.get_context()
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["archspec.data.loader"])
    return context
