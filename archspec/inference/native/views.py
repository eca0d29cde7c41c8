"""Buffers, and the strided views through which steps read and write them.

A view's axes are the sample, one or more spatial axes, and the channels. The first spatial axis counts its rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from archspec.inference.native.target import LINE

Shape = tuple[int, ...]
Box = tuple[range, ...]  # The indexes along each axis.
FLOAT, BFLOAT = 4, 2  # Bytes.
CACHE_SET_PERIOD = 512  # Rows that lie a multiple of so many bytes apart crowd into a few sets of the cache.


def divide_up(total: int, size: int) -> int:
    return -(-total // size)


def round_up(total: int, size: int) -> int:
    return divide_up(total, size) * size


def dense_strides(shape: Sequence[int], item: int) -> Shape:
    return tuple(item * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)
class Buffer:
    size: int  # Bytes.
    item: int = FLOAT  # Bytes of one value: a float, or a bfloat16.
    data: Tensor | None = None  # For a constant, unless the caller supplies that, as in training.
    is_constant: bool = False  # Whether it is known before the plan starts, as weights are.
    is_external: bool = False  # The caller's input or result.
    is_scratch: bool = False  # What one step's calls hand to each other.
    whole: "View | None" = None  # For a map: all of it.


class View(NamedTuple):
    """As in numpy, the offset and the strides are in bytes."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    def crop(self, box: Box) -> "View":
        offset = self.offset + sum(part.start * stride for part, stride in zip(box, self.strides, strict=True))
        strides = tuple(part.step * stride for part, stride in zip(box, self.strides, strict=True))
        return View(self.buffer, offset, tuple(map(len, box)), strides)

    def narrow(self, axis: int, part: range) -> "View":
        box = list(map(range, self.shape))
        box[axis] = part
        return self.crop(tuple(box))

    def select(self, index: int) -> "View":
        """One item of the first axis, which is then gone."""
        return View(self.buffer, self.offset + index * self.strides[0], self.shape[1:], self.strides[1:])

    def rows(self) -> list["View"]:
        """Each item of the first axis, which stays with a size of 1."""
        return [self.narrow(0, range(index, index + 1)) for index in range(self.shape[0])]

    def expand(self, shape: Shape) -> "View":
        """Repeats the axes of size 1."""
        strides = tuple(
            stride if size > 1 or to == 1 else 0
            for size, to, stride in zip(self.shape, shape, self.strides, strict=True)
        )
        return self._replace(shape=shape, strides=strides)

    def permute(self, axes: Sequence[int]) -> "View":
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def reshape(self, shape: Shape) -> "View | None":
        """The same values in the same order, if strides can express that."""
        runs = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        strides, left, stride = [], 1, self.buffer.item
        for size in reversed(shape):
            while left % size:
                if not runs or (left > 1 and runs[-1][1] != left * stride):
                    return None
                more, step = runs.pop()
                left, stride = left * more, stride if left > 1 else step
            strides.append(stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def reshaped(self, shape: Shape) -> "View":
        """As `reshape`, where strides are known to express it."""
        view = self.reshape(shape)
        assert view is not None
        return view

    def split(self, axis: int, parts: int) -> "View":
        """One axis as two, of which the first has `parts` items."""
        axis %= len(self.shape)
        size, stride = self.shape[axis] // parts, self.strides[axis]
        shape = (*self.shape[:axis], parts, size, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], size * stride, stride, *self.strides[axis + 1 :])
        return self._replace(shape=shape, strides=strides)

    @property
    def has_adjacent_channels(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == self.buffer.item

    @property
    def keeps_rows(self) -> bool:
        """Whether its samples and rows are those of the map that it lies in."""
        whole = self.buffer.whole
        if whole is None or self.shape[:2] != whole.shape[:2]:
            return False
        return all(self.shape[axis] == 1 or self.strides[axis] == whole.strides[axis] for axis in (0, 1))

    def may_overlap(self, other: "View") -> bool:
        """False only for other buffers, and for different channels of one map."""
        if self.buffer is not other.buffer:
            return False
        mine, theirs = self._channels(), other._channels()
        return mine is None or theirs is None or (mine.start < theirs.stop and theirs.start < mine.stop)

    def _channels(self) -> range | None:
        whole = self.buffer.whole
        if whole is None or (self.shape[:-1], self.strides) != (whole.shape[:-1], whole.strides):
            return None
        return range(self.offset, self.offset + self.shape[-1] * self.buffer.item)


def pitch_of(channels: int, item: int = FLOAT) -> int:
    """Bytes from one position to the next: whole cache lines, and no large power of two, which shares a cache set."""
    size = channels * item
    if size < LINE:
        return size
    pitch = round_up(size, LINE)
    return pitch if pitch % CACHE_SET_PERIOD else pitch + LINE


def new_map(shape: Shape, item: int = FLOAT, pitch: int | None = None) -> View:
    """A channels-last map in a buffer of its own. `pitch` is the bytes from one position to the next."""
    pitch = pitch or pitch_of(shape[-1], item)
    buffer = Buffer(math.prod(shape[:-1]) * pitch, item)
    buffer.whole = View(buffer, 0, shape, (*dense_strides(shape[:-1], pitch), item))
    return buffer.whole


def dense(shape: Shape, *, is_constant: bool = False, is_external: bool = False, is_scratch: bool = False) -> View:
    """Floats without gaps, in a buffer of their own."""
    buffer = Buffer(math.prod(shape) * FLOAT, is_constant=is_constant, is_external=is_external, is_scratch=is_scratch)
    return View(buffer, 0, shape, dense_strides(shape, FLOAT))


def constant(tensor: Tensor) -> View:
    data, item = tensor.contiguous(), tensor.element_size()
    return View(
        Buffer(data.nbytes, item, data, is_constant=True), 0, tuple(data.shape), dense_strides(data.shape, item)
    )
