"""A step computes one map; it runs as calls of kernels, each over a part of that map."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Routine, Term, flattened
from archspec.inference.native.views import Box, Buffer, Shape, View, divide_up
from archspec.ops.windows import Window


class Address(NamedTuple):
    buffer: Buffer
    offset: int


class Span(NamedTuple):
    address: Address
    size: int


@dataclass(slots=True)
class KernelCall:
    kernel: FunctionText
    operands: Sequence[Address]
    numbers: Sequence[int]
    weights: Span | None = None  # What it reads that will not be in the cache, unless an earlier call prefetches it.
    prefetches: int = 0  # How many lines it can prefetch for a later call,
    ahead: Span | None = None  # and where it does.


class Reach(NamedTuple):
    """Rows `a:b` of a result depend on rows `a * stride - before : b * stride + after` of a source."""

    stride: int = 1
    before: int = 0
    after: int = 0

    @staticmethod
    def of(window: Window) -> "Reach":
        return Reach(window.stride, max(0, window.before), max(0, window.extent - window.before - window.stride))

    def rows(self, rows: range, height: int) -> range:
        return range(max(0, rows.start * self.stride - self.before), min(height, rows.stop * self.stride + self.after))

    def then(self, other: "Reach") -> "Reach":
        """The reach into a source's source."""
        stride = other.stride
        return Reach(self.stride * stride, self.before * stride + other.before, self.after * stride + other.after)


class Epilogue(NamedTuple):
    """What happens to a result while it is in a register."""

    routine: Routine
    loaded: list[View]
    stored: list[View]  # One for each of the routine's results.

    @property
    def views(self) -> list[View]:
        return [*self.loaded, *self.stored]


class Step(ABC):
    """Costs are in vector multiply-adds. The properties may be read only once `stores` is complete."""

    mixes_channels = False  # Whether any part of the result's channels needs all of the source's.
    accumulates = False  # Whether it adds to totals, and so must run though it stores no map.
    takes_epilogue = True  # Whether later arithmetic may move into it.
    weight_bytes = 0
    needs_tame_input = False  # Whether an outlier or a NaN would reach outputs that do not depend on it.

    def __init__(self, target: Target, shape: Shape) -> None:
        self.target, self.shape = target, shape
        self.result = Term("result", shape)
        self.stores: dict[View, Term] = {}

    @abstractmethod
    def sources(self) -> list[tuple[View, Reach | None]]:
        """What the kernel itself reads. Without a reach, any row may depend on all of the same sample."""

    @abstractmethod
    def calls(self, box: Box) -> Iterator[KernelCall]:
        """The calls that compute a part of the result: whole samples or whole rows, and any of the channels."""

    @abstractmethod
    def kernel_cost(self, shape: Shape) -> float:
        """For a part of that shape, without the epilogue."""

    @property
    def channels_at_once(self) -> int:
        """The channels divide among threads in multiples of this."""
        return self.target.lanes

    def vectors(self, shape: Shape) -> int:
        return math.prod(shape[:-1]) * divide_up(shape[-1], self.target.lanes)

    def cost(self, shape: Shape) -> float:
        return self.kernel_cost(shape) + self.vectors(shape) * (len(self.epilogue.routine.instructions) + 1)

    @cached_property
    def epilogue(self) -> Epilogue:
        routine, loaded = flattened(list(self.stores.values()))
        return Epilogue(routine, [view.expand(self.shape) for view in loaded], list(self.stores))

    @cached_property
    def reads(self) -> list[tuple[View, Reach | None]]:
        """All that it reads from maps."""
        reads = [*self.sources(), *((view, Reach()) for view in self.epilogue.loaded)]
        return [(view, reach if view.keeps_rows else None) for view, reach in reads if not view.buffer.is_constant]
