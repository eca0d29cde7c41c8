"""Gives buffers their places: maps take turns in one arena."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from archspec.inference.native.target import LINE
from archspec.inference.native.views import Buffer, round_up


def allocate(size: int) -> NDArray[numpy.uint8]:
    """Bytes that start on a cache line. numpy asks for huge pages where the system has them; torch does not.

    A tensor would also be unsafe: if a helper thread frees one while Python exits, the process aborts.
    """
    memory = numpy.empty(size + LINE, numpy.uint8)
    return memory[-memory.ctypes.data % LINE :][:size]


class Life(NamedTuple):
    size: int
    first: int
    last: int


def place(lives: Mapping[Buffer, Life]) -> tuple[dict[Buffer, int], int]:
    """Offsets at which no two buffers that live at the same time meet, and the size of all."""
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # Start, end and last use.
    total = 0
    for buffer, (size, first, last) in sorted(lives.items(), key=lambda item: (item[1].first, -item[1].size)):
        live, offset = [taken for taken in live if taken[2] >= first], 0
        for start, end, _ in sorted(live):
            if offset + size <= start:
                break
            offset = max(offset, end)
        live.append((offset, offset + round_up(size, LINE), last))
        offsets[buffer], total = offset, max(total, offset + size)
    return offsets, total


def lives_of(uses: Iterable[Sequence[tuple[Buffer, int]]]) -> dict[Buffer, Life]:
    """From the buffers that are in use at each time, with the bytes that each then needs."""
    lives: dict[Buffer, Life] = {}
    for time, buffers in enumerate(uses):
        for buffer, size in buffers:
            earlier = lives.get(buffer, Life(size, time, time))
            lives[buffer] = Life(max(size, earlier.size), earlier.first, time)
    return lives
