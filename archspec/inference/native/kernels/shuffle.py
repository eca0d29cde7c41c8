"""Moves channels with shuffles of registers instead of gathers: ShuffleNet's interleaving, and short reversals."""

import functools
from collections.abc import Iterator

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.kernels.arithmetic import Arithmetic
from archspec.inference.native.kernels.kernel import Kernel, nests, pieces
from archspec.inference.native.steps import KernelCall, Reach, Step
from archspec.inference.native.target import Target
from archspec.inference.native.views import FLOAT, Box, Shape, View

MOST_GROUPS = 8  # Each costs a shuffle for every vector.


class Shuffle(Step):
    mixes_channels = True

    def __init__(self, target: Target, source: View, groups: int) -> None:
        super().__init__(target, source.shape)
        self.source, self.groups = source, groups

    @property
    def channels_at_once(self) -> int:
        return self.groups * self.target.lanes

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, Reach())]

    def kernel_cost(self, shape: Shape) -> float:
        return self.vectors(shape) * (self.groups + 1)

    def calls(self, box: Box) -> Iterator[KernelCall]:
        lanes, groups, (*positions, channels) = self.target.lanes, self.groups, box
        # The last axis counts the channels of one group.
        views = [self.source, *(view.narrow(-1, range(0, self.shape[-1], groups)) for view in self.epilogue.views)]
        epilogue = Arithmetic.of(self.epilogue.routine, self.epilogue.views, is_one_position=True)
        for starts, count in pieces(range(channels.start // groups, channels.stop // groups), lanes):
            for operands, numbers in nests(views, [*positions, starts]):
                yield KernelCall(
                    _kernel(lanes, groups, count, epilogue), operands, [self.shape[-1] // groups, *numbers]
                )


@functools.lru_cache(1024)
def _kernel(lanes: int, groups: int, count: int, epilogue: Arithmetic) -> FunctionText:
    k = Kernel(lanes, 1 + len(epilogue.layouts))
    apart = k.number()
    with k.nest() as (source, *pointers):
        vectors = [k.read(k.at(source, apart, group * FLOAT), count) for group in range(groups)]
        results = []
        for first in range(0, count * groups, lanes):
            result, places = vectors[0], [divmod(first + lane, groups) for lane in range(lanes)]
            for group, vector in enumerate(vectors):
                picks = (lanes + item if owner == group else lane for lane, (item, owner) in enumerate(places))
                result = k.shuffle(result, picks, vector)
            results.append(result)
        epilogue.finish(k, pointers, results, count * groups)
    return k.source()


class Reversal(Step):
    """Reverses each run of `size` channels, which divides a vector. Rotary positions swap pairs in this way."""

    def __init__(self, target: Target, source: View, size: int) -> None:
        super().__init__(target, source.shape)
        self.source, self.size = source, size

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, Reach())]

    def kernel_cost(self, shape: Shape) -> float:
        return 2 * self.vectors(shape)

    def calls(self, box: Box) -> Iterator[KernelCall]:
        epilogue = Arithmetic.of(self.epilogue.routine, self.epilogue.views, is_one_position=True)
        for starts, width in pieces(box[-1], 4 * self.target.lanes):
            for operands, numbers in nests([self.source, *self.epilogue.views], [*box[:-1], starts]):
                yield KernelCall(_reversing_kernel(self.target.lanes, self.size, width, epilogue), operands, numbers)


@functools.lru_cache(1024)
def _reversing_kernel(lanes: int, size: int, width: int, epilogue: Arithmetic) -> FunctionText:
    k = Kernel(lanes, 1 + len(epilogue.layouts))
    mirrored = [lane ^ (size - 1) for lane in range(lanes)]
    with k.nest() as (source, *pointers):
        vectors = [k.read(k.at(source, index * lanes * FLOAT), count) for index, count in enumerate(k.counts(width))]
        epilogue.finish(k, pointers, [k.shuffle(vector, mirrored) for vector in vectors], width)
    return k.source()
