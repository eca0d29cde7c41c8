"""The gradient of a convolution's weights, by the transpose of Winograd's algorithm.

    dg = G' [sum over tiles of (A dY A') * (B' d B)] G

The step adds up the bracket, one matrix for each point. Its caller applies G once, when the whole batch is in.
"""

import math
from collections.abc import Iterator, Sequence

import torch

from archspec.inference.native.kernels.totals import outer_products
from archspec.inference.native.kernels.winograd import Tiling, Winograd, WinogradAxis
from archspec.inference.native.steps import KernelCall, Reach
from archspec.inference.native.target import Target
from archspec.inference.native.views import FLOAT, Box, View, constant, divide_up
from archspec.ops.windows import Window

_TILES = 112  # In a group. The totals are read and written once for each, so it pays for being large.


class WinogradGradient(Winograd):
    """`totals` has the axes [output, point, input]."""

    accumulates = True

    def __init__(
        self, target: Target, source: View, gradient: View, windows: Sequence[Window], totals: View, tiling: Tiling
    ) -> None:
        super().__init__(target, gradient.shape, source, windows, totals, tiling)
        self.gradient, self.totals = gradient, totals
        self.weight_bytes = 2 * totals.buffer.size
        row = gradient.shape[-2] * gradient.strides[-2] // FLOAT + gradient.shape[-1]
        self.zeros = constant(torch.zeros(max(row, self.zeros.shape[0]), dtype=torch.float32, device="cpu"))

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [*super().sources(), (self.gradient, Reach())]

    def calls(self, box: Box) -> Iterator[KernelCall]:
        samples, *spatial, _ = box
        grid = list(map(WinogradAxis.tiles, self.tiling, (1, *map(len, spatial))[-2:]))
        tiles = len(samples) * math.prod(grid)
        group = divide_up(tiles, max(1, round(tiles / _TILES)))
        inputs = self._scratch(self._spread, group, self.inputs)
        outputs = self._scratch(self._products, group, self.shape[-1])
        for first in range(0, tiles, group):
            count = min(group, tiles - first)
            yield self._transform_in(box, [count, first, *grid], inputs)
            yield self._transform(self.gradient.crop(box), [0, 0], [count, first, *grid], outputs, is_gradient=True)
            for point in (range(index, index + 1) for index in range(self.points)):
                left, right = (view.narrow(0, point).narrow(1, range(count)) for view in (outputs, inputs))
                yield from outer_products(self.target, left, right, self.totals.narrow(1, point).permute([1, 0, 2]))
