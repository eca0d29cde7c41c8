"""Windows in which channels stay in their lanes: pools, depthwise convolutions, and groups narrower than a vector."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from torch import Tensor
from torch.nn import functional

from archspec.inference.native.ir import FunctionText, IrValue
from archspec.inference.native.kernels.arithmetic import PRIMITIVES, Arithmetic
from archspec.inference.native.kernels.kernel import Kernel, TileLayout, nests, numbers_of, pieces
from archspec.inference.native.kernels.reduction import NEUTRAL
from archspec.inference.native.kernels.sliding import SlidingStep, Tile
from archspec.inference.native.steps import KernelCall
from archspec.inference.native.target import Target
from archspec.inference.native.views import FLOAT, Box, Shape, View, divide_up
from archspec.ops.windows import Window


def pack_depthwise(weight: Tensor, bias: Tensor | float, lanes: int) -> Tensor:
    """For each vector of channels: its bias, and then its weights as [outer taps..., input of the group, last tap]."""
    rows = functional.pad(weight.movedim(1, -2).flatten(1), (1, 0, 0, -len(weight) % lanes))
    rows[: len(weight), 0] = bias
    return rows.reshape(-1, lanes, rows.shape[1]).transpose(1, 2)


class Depthwise(SlidingStep):
    """With `packed` weights a convolution whose groups have `group` channels; else a pool by `primitive`."""

    def __init__(
        self,
        target: Target,
        shape: Shape,
        source: View,
        windows: Sequence[Window],
        primitive: str = "add",
        packed: View | None = None,
        group: int = 1,
    ) -> None:
        super().__init__(target, shape, source, windows)
        self.primitive, self.packed, self.group = primitive, packed, group
        self.weight_bytes = packed.buffer.size if packed else 0

    def kernel_cost(self, shape: Shape) -> float:
        return self.vectors(shape) * (math.prod(window.kernel for window in self.windows) * self.group * 1.5 + 2)

    def calls(self, box: Box) -> Iterator[KernelCall]:
        lanes, kernels = self.target.lanes, [window.kernel for window in self.windows]
        width = len(box[-2])
        most = divide_up(width, divide_up(width, self.target.registers // 2))
        epilogue = Arithmetic.of(self.epilogue.routine, self.epilogue.views)
        weights, tap_strides = [], []
        if self.packed:
            strides = (*(0 for _ in self.shape[:-1]), self.packed.strides[0] // lanes)
            weights = [self.packed._replace(shape=self.shape, strides=strides)] * 2  # The taps, and the bias.
            size = self.group * lanes * FLOAT
            tap_strides = [[size * math.prod(kernels[axis + 1 :]) for axis in range(len(kernels))]]
        for part in self.parts(box, most):
            offsets, loops = self.tap_loops(part, tap_strides)
            views = [self.corners, *weights, *self.epilogue.views]
            for index, offset in enumerate(offsets):
                views[index] = views[index]._replace(offset=views[index].offset + offset + index * lanes * FLOAT)
            for starts, count in pieces(box[-1], lanes):
                group = self.group if self.packed else None
                kernel = _kernel(lanes, count, part.tile, len(loops), self.primitive, group, self.layout, epilogue)
                for operands, numbers in nests(views, [box[0], *part.starts, starts]):
                    yield KernelCall(kernel, operands, numbers + numbers_of(loops))


@functools.lru_cache(1024)
def _kernel(
    lanes: int,
    count: int,
    tile: Tile,
    loops: int,
    primitive: str,
    group: int | None,
    layout: TileLayout,
    epilogue: Arithmetic,
) -> FunctionText:
    moving = 2 if group else 1
    k = Kernel(lanes, (3 if group else 1) + len(epilogue.layouts))

    def accumulate(source: IrValue, weights: Sequence[IrValue], member: int, taps: Sequence[int]) -> None:
        """Each column is loaded once, and used by all of these taps."""
        factors = {
            tap: k.read(k.at(at, (member * len(tile.taps) + tap) * lanes * FLOAT)) for at in weights for tap in taps
        }
        uses = sorted((tile.column(position, tap), position, tap) for tap in taps for position in tile.taps[tap])
        for column, alike in itertools.groupby(uses, lambda use: use[0]):
            value = k.read(k.at(source, column * layout.position), count, layout)
            if group and group > 1:
                value = k.shuffle(value, (lane - lane % group + member for lane in range(lanes)))
            for _, position, tap in alike:
                total = totals[position]
                totals[position] = (
                    k.fma(value, factors[tap], total) if group else PRIMITIVES[primitive](k, total, value)
                )

    with k.nest() as pointers:
        totals = [k.read(pointers[2]) if group else k.constant(NEUTRAL[primitive])] * tile.positions
        if tile.taps:
            with k.walk(loops, pointers[:moving], totals) as (source, *weights):
                # The weights of a few taps fit in the registers that the tile leaves.
                for member, first in itertools.product(range(group or 1), range(0, len(tile.taps), 7)):
                    accumulate(source, weights, member, range(len(tile.taps))[first : first + 7])
        epilogue.finish(k, pointers[-len(epilogue.layouts) :], totals, count)
    return k.source()
