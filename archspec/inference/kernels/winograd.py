"""Winograd's minimal filtering (Lavin and Gray, 2016) out of public torch ops.

A tile of m outputs of a filter g of r taps is `A' ((G g) * (B' d))`, with m + r - 1 products in place of m * r; in two
dimensions a 4x4 tile of a 3x3 convolution takes 36 products in place of 144. The sum over input channels makes each of
the 36 a matrix product. With one row per position, B' and A' over the whole image, padding and cropping included, are
sparse matrices, and `embedding_bag` is torch's fast product of a sparse matrix with rows.
"""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from archspec.inference.kernels.convolution import Convolution, Kernel, from_rows, to_rows
from archspec.inference.kernels.onednn import OneDnnKernel

# Where the polynomials are evaluated, by the size of an input tile; infinity comes last. Opposite points keep the
# transforms sparse, and 2/3 and 3/2 round about four times less than the customary 1 and 2.
_POINTS: dict[int, list[float]] = {1: [], 4: [0, 1, -1], 5: [0, 1, -1, 2], 6: [0, 2 / 3, -2 / 3, 3 / 2, -3 / 2]}
# A larger input is cut up, which bounds the tables and keeps the transformed tiles in the cache.
_MOST_TILES = 1024


@dataclass(frozen=True)
class Axis:
    """One spatial axis: `tile` outputs at a time of a filter with `taps` weights."""

    tile: int
    taps: int

    @property
    def span(self) -> int:
        return self.tile + self.taps - 1

    def evaluation(self, terms: int) -> Tensor:
        """The matrix that evaluates a polynomial of `terms` coefficients at the points."""
        rows = [[point**power for power in range(terms)] for point in _POINTS[self.span]]
        return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64, device="cpu")

    def input_transform(self) -> Tensor:
        matrix = torch.linalg.inv(self.evaluation(self.span)).T
        return torch.where(matrix.abs() < 1e-12, 0, matrix)

    def output_transform(self) -> Tensor:
        return self.evaluation(self.tile).T

    @functools.cached_property
    def nonzeros(self) -> tuple[int, int]:
        """How many multiplies the input and the output transform of a tile take."""
        return int(self.input_transform().count_nonzero()), int(self.output_transform().count_nonzero())


def tilings(kernel: tuple[int, ...]) -> list[tuple[Axis, Axis]]:
    """The ways to tile a 2-D kernel; none if it is pointwise or too long for float32."""
    if not 1 < max(kernel) <= 5:
        return []
    return [(_axis(kernel[0], span), _axis(kernel[1], span)) for span in _POINTS if span > max(kernel)]


@functools.cache
def _axis(taps: int, span: int) -> Axis:
    return Axis(1 if taps == 1 else span - taps + 1, taps)


class WinogradKernel(Kernel):
    """An ungrouped, undilated float32 convolution of stride 1 on the CPU.

    `packed_for` is a number of tiles: the products then run in oneDNN on packed weights, which pays when tiles are few.
    """

    def __init__(self, convolution: Convolution, axes: tuple[Axis, Axis], packed_for: int | None = None) -> None:
        super().__init__(convolution)
        self.axes, self.padding, self.bias = axes, convolution.padding, convolution.bias
        self.products = axes[0].span * axes[1].span
        self.channels, inputs = convolution.weight.shape[:2]
        transform = torch.kron(*(axis.evaluation(axis.taps) for axis in axes)).float()
        self.packed = None
        if packed_for is None:
            taps = convolution.weight.permute(2, 3, 1, 0).reshape(transform.shape[1], -1)
            self.weight = (transform @ taps).view(self.products, inputs, self.channels)
        else:
            weight = (transform @ convolution.weight.flatten(2).flatten(0, 1).T).view(-1, inputs, 1, 1)
            grouped = Convolution(weight, None, (1, 1), (0, 0), (1, 1), self.products)
            self.packed = OneDnnKernel(grouped, (1, self.products * inputs, 1, packed_for))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.finish(self._convolve(x, self.padding[0], self.padding[0]), residual)

    def _convolve(self, x: Tensor, top: int, bottom: int) -> Tensor:
        batch, inputs, height, width = x.shape
        vertical, horizontal = self.axes
        out_height, out_width = (
            height + top + bottom - vertical.taps + 1,
            width + 2 * self.padding[1] - horizontal.taps + 1,
        )
        if min(out_height, out_width) < 1:
            raise RuntimeError(
                f"an input of {height}x{width} is smaller than a {vertical.taps}x{horizontal.taps} kernel"
            )
        tile_rows = math.ceil(out_height / vertical.tile)
        tiles = batch * tile_rows * math.ceil(out_width / horizontal.tile)
        if tiles > _MOST_TILES and batch > 1:
            return torch.cat([self._convolve(half, top, bottom) for half in x.chunk(2)])
        cut = tile_rows // 2 * vertical.tile - top
        if tiles > _MOST_TILES and 0 < cut <= height - vertical.taps:
            upper, lower = x[:, :, : cut + vertical.taps - 1], x[:, :, cut:]
            return torch.cat([self._convolve(upper, top, 0), self._convolve(lower, 0, bottom)], 2)

        sizes = (height, top, out_height), (width, self.padding[1], out_width)
        spread, gather = _tables(self.axes, batch, sizes, self.packed is None)
        transformed = spread.times(to_rows(x)).view(tiles, self.products, inputs)
        if self.packed is None:
            products = torch.bmm(transformed.transpose(0, 1), self.weight)
        else:
            products = to_rows(self.packed.forward(from_rows(transformed.flatten(1), 1, 1, tiles)))
        y = gather.times(products.view(-1, self.channels))
        return from_rows(y if self.bias is None else y.add_(self.bias), batch, out_height, out_width)


@dataclass(frozen=True)
class _SparseMatrix:
    columns: Tensor
    offsets: Tensor
    values: Tensor

    def times(self, rows: Tensor) -> Tensor:
        return torch.embedding_bag(rows, self.columns, self.offsets, False, 0, False, self.values, True)[0]


def _sparse(rows: Tensor, columns: Tensor, values: Tensor, row_count: int) -> _SparseMatrix:
    rows, columns, values = (part.flatten() for part in torch.broadcast_tensors(rows, columns, values.float()))
    rows, order = rows.int().sort(stable=True)
    offsets = torch.searchsorted(rows, torch.arange(row_count + 1, dtype=torch.int32, device="cpu"), out_int32=True)
    return _SparseMatrix(columns.int()[order], offsets, values[order])


def _entries(transform: Tensor, axis: Axis, tiles: int, start: int, size: int) -> list[Tensor]:
    """Each nonzero weight between a product and a position along one axis, as tile, product, position, weight."""
    tile, product, offset = transform.expand(tiles, -1, -1).nonzero().T
    position = tile * axis.tile + offset - start
    inside = (position >= 0) & (position < size)
    return [part[inside] for part in (tile, product, position, transform[product, offset])]


@functools.lru_cache(maxsize=32)
def _tables(
    axes: tuple[Axis, Axis], batch: int, sizes: tuple[tuple[int, int, int], ...], by_product: bool
) -> tuple[_SparseMatrix, _SparseMatrix]:
    """The matrix from positions to the products of each tile, and the one from the products back to positions.

    `sizes` has each axis's input size, leading padding and output size. The first matrix orders its result by tile; the
    second reads one that is ordered by product if `by_product`.
    """
    counts = [math.ceil(out / axis.tile) for axis, (_, _, out) in zip(axes, sizes, strict=True)]
    tiles, products = batch * math.prod(counts), axes[0].span * axes[1].span
    sample = torch.arange(batch, device="cpu").view(-1, 1, 1)

    def cross(transforms: list[Tensor], starts: list[int], lengths: list[int]) -> tuple[Tensor, ...]:
        down = [part[:, None] for part in _entries(transforms[0], axes[0], counts[0], starts[0], lengths[0])]
        across = _entries(transforms[1], axes[1], counts[1], starts[1], lengths[1])
        tile = (sample * counts[0] + down[0]) * counts[1] + across[0]
        position = (sample * lengths[0] + down[2]) * lengths[1] + across[2]
        return tile, down[1] * axes[1].span + across[1], position, down[3] * across[3]

    inputs, starts, outputs = (list(values) for values in zip(*sizes, strict=True))
    tile, product, position, weight = cross([axis.input_transform() for axis in axes], starts, inputs)
    spread = _sparse(tile * products + product, position, weight, tiles * products)
    tile, product, position, weight = cross([axis.output_transform().T for axis in axes], [0, 0], outputs)
    source = product * tiles + tile if by_product else tile * products + product
    return spread, _sparse(position, source, weight, batch * math.prod(outputs))
