"""Decoding in threads, which works since decoders release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")

_MOST_THREADS = 16


def in_threads(
    function: Callable[[_Argument], _Result], items: Iterable[_Argument], threads: int | None = None
) -> Iterator[_Result]:
    """Do what `map` does, by default on torch's number of threads, and only a few items ahead."""
    threads = min(_MOST_THREADS, threads or torch.get_num_threads())
    if threads == 1:
        yield from map(function, items)
        return
    waiting: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
