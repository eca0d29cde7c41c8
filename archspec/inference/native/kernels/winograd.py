"""Convolutions of stride 1 by Winograd's algorithm: along an axis, m results of r taps from m + r - 1 products.

    Y = A' [(G g G') * (B' d B)] A

Tiles d of the source are transformed, each of their points is multiplied with its own matrix of weights, and the tiles
are transformed back. Rounding errors spread over a tile, so an outlier or a NaN needs another path.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from numpy.polynomial.polynomial import polyfromroots
from torch import Tensor

from archspec.inference.native.ir import FunctionText, IrValue
from archspec.inference.native.kernels.arithmetic import Arithmetic, Spot
from archspec.inference.native.kernels.kernel import Kernel
from archspec.inference.native.kernels.product import POINT, Product, best_tile, pack_filters, unpack_filters
from archspec.inference.native.steps import Address, KernelCall, Reach, Span, Step
from archspec.inference.native.target import LINE, Target
from archspec.inference.native.views import FLOAT, Box, Buffer, Shape, View, constant, divide_up, pitch_of, round_up
from archspec.ops.windows import Window

# The points are 0, plus and minus each of these, and infinity. 2/3 and 3/2 round less than the usual 1 and 2.
_POINTS = {4: (1.0,), 6: (2 / 3, 3 / 2), 8: (1 / 2, 1.0, 2.0)}
_MOST_POINTS = 36  # In a tile. More would round too much.
_MOST_GROWTH = 4  # Of the weights.
_LEAST_TILES = 14  # In a group.
_TRANSFORM_COST = 10  # For each point and vector, on the way in or out.


class WinogradAxis(NamedTuple):
    """Tiles along one axis. With dilation, that many of them interleave."""

    points: int = 1
    taps: int = 1
    dilation: int = 1

    @property
    def results(self) -> int:
        return self.points - self.taps + 1

    def tiles(self, size: int) -> int:
        whole, rest = divmod(size, self.results * self.dilation)
        return whole * self.dilation + min(self.dilation, rest)

    def filter_transform(self) -> Tensor:
        """G, from the taps to the points."""
        points = [0.0, *(sign * point for point in _POINTS.get(self.points, ()) for sign in (1, -1))]
        powers = range(self.taps)
        rows = [[p**power / math.prod(p - q for q in points if q != p) for power in powers] for p in points]
        rows.append([power == self.taps - 1 for power in powers])
        return torch.tensor(rows[: self.points], dtype=torch.float64, device="cpu")


class Tiling(NamedTuple):
    """A map with one spatial axis counts as a single row."""

    rows: WinogradAxis
    columns: WinogradAxis

    @property
    def points(self) -> int:
        return self.rows.points * self.columns.points

    def filter_transform(self) -> Tensor:
        """G g G' as one matrix."""
        return _filter_transform(self)

    def pack(self, weight: Tensor, lanes: int) -> Tensor:
        """As [point, vector of outputs, input, lane], which is the order of their use."""
        taps = pack_filters(weight.flatten(2), 1, lanes)[0].movedim(2, 0)
        return torch.unflatten(self.filter_transform().float() @ taps.flatten(1), 1, taps.shape[1:])

    def unpack(self, packed: Tensor, outputs: int) -> Tensor:
        """The weight that `pack` was given, but for rounding."""
        taps = (self.filter_transform().pinverse() @ packed.flatten(1).double()).unflatten(1, packed.shape[1:])
        return unpack_filters(taps.movedim(0, 2)[None], outputs)

    def cost(self, target: Target, shape: Shape, inputs: int) -> float:
        tiles = shape[0] * math.prod(map(WinogradAxis.tiles, self, (1, *shape[1:-1])[-2:]))
        vectors, run = divide_up(shape[-1], target.lanes), min(tiles, 56)
        products = best_tile(target.registers, run, vectors)[0] * inputs * tiles / run
        return self.points * (products + _TRANSFORM_COST * tiles * (vectors + divide_up(inputs, target.lanes)))


@functools.lru_cache(64)
def _filter_transform(tiling: Tiling) -> Tensor:
    with torch.inference_mode(False):
        return torch.kron(tiling.rows.filter_transform(), tiling.columns.filter_transform())


def tilings(windows: Sequence[Window]) -> Iterator[Tiling]:
    """Those that can compute a convolution with these windows."""
    if len(windows) > 2 or not all(
        window.stride == 1 and window.before >= 0 and max(window.before, window.after) < window.extent
        for window in windows
    ):
        return
    taps = [window.kernel for window in windows]
    for points in _POINTS:
        axes = (
            WinogradAxis(points, each.kernel, each.dilation) if each.kernel > 1 else WinogradAxis()
            for each in (POINT, *windows)
        )
        tiling = Tiling(*list(axes)[-2:])
        if 1 < max(taps) < points and tiling.points <= min(_MOST_POINTS, _MOST_GROWTH * math.prod(taps)):
            yield tiling


def _with_rows(view: View) -> View:
    return view if len(view.shape) == 4 else view.split(1, 1)


class Winograd(Step):
    needs_tame_input = mixes_channels = True

    def __init__(
        self, target: Target, shape: Shape, source: View, windows: Sequence[Window], packed: View, tiling: Tiling
    ) -> None:
        super().__init__(target, shape)
        self.source, self.windows, self.packed, self.tiling = source, windows, packed, tiling
        self.weight_bytes = packed.buffer.size
        self.points, self.inputs = tiling.points, source.shape[-1]
        row = source.shape[-2] * source.strides[-2] // FLOAT + self.inputs
        self.zeros = constant(torch.zeros(row if tiling.rows.taps > 1 else 1, dtype=torch.float32, device="cpu"))
        # The same for all tasks, so that a thread finds them in its cache.
        self._spread, self._products = Buffer(0, is_scratch=True), Buffer(0, is_scratch=True)

    @property
    def channels_at_once(self) -> int:
        return 2 * self.target.lanes

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, Reach.of(self.windows[0]))]

    def kernel_cost(self, shape: Shape) -> float:
        return self.tiling.cost(self.target, shape, self.inputs)

    def calls(self, box: Box) -> Iterator[KernelCall]:
        samples, *spatial, channels = box
        grid = list(map(WinogradAxis.tiles, self.tiling, (1, *map(len, spatial))[-2:]))
        tiles = len(samples) * math.prod(grid)
        group, width = self._at_once(tiles, len(channels))
        spread, products = self._scratch(self._spread, group, self.inputs), self._scratch(self._products, group, width)
        for first in range(0, tiles, group):
            count = min(group, tiles - first)
            yield self._transform_in(box, [count, first, *grid], spread)
            for start in channels[::width]:
                some = range(start, min(start + width, channels.stop))
                yield from self._multiply(spread, products, count, some, is_first=first == 0)
                yield self._transform_out((*box[:-1], some), [count, first, *grid], products)

    @property
    def _weights_stay(self) -> bool:
        return self.weight_bytes < self.target.cache // 2

    def _at_once(self, tiles: int, channels: int) -> tuple[int, int]:
        """How many of the tiles make a group, and for how many of the channels a group's products are held."""
        target, vectors = self.target, divide_up(channels, self.target.lanes)
        # Weights that do not stay in the cache are read again for each group of tiles, which then pays for being large.
        budget = target.cache // (8 if self._weights_stay else 2)
        fitting = max(budget // (self.points * pitch_of(self.inputs)), _LEAST_TILES)
        group = divide_up(tiles, max(1, round(tiles / fitting)))
        _, positions, block = best_tile(target.registers, group, vectors)
        group = min(tiles, round_up(group, positions))
        parts = max(1, round(self.points * group * channels * FLOAT / (target.cache // 6)))
        return group, min(vectors, round_up(divide_up(vectors, parts), block)) * target.lanes

    def _scratch(self, buffer: Buffer, tiles: int, channels: int) -> View:
        """As a map whose samples are the points, and whose positions are the tiles."""
        pitch = pitch_of(round_up(channels, self.target.lanes))
        plane = (divide_up(tiles * pitch, LINE) | 1) * LINE  # An odd number of lines spreads the points over the cache.
        buffer.size = max(buffer.size, self.points * plane)
        return View(buffer, 0, (self.points, tiles, channels), (plane, pitch, FLOAT))

    def _multiply(
        self, spread: View, products: View, tiles: int, channels: range, is_first: bool
    ) -> Iterator[KernelCall]:
        """A product with other filters for each point. A task's first group of tiles finds those in no cache."""
        lanes, (point, vector, input, lane) = self.target.lanes, self.packed.strides
        vectors, offset = divide_up(len(channels), lanes), channels.start // lanes * vector
        filters = View(self.packed.buffer, offset, (1, vectors, self.inputs, 1, lanes), (0, vector, input, input, lane))
        result = products.crop((range(self.points), range(tiles), range(vectors * lanes)))
        step = Product(self.target, result.shape, spread.narrow(1, range(tiles)), [POINT], filters, moves=(point, 0))
        step.stores[result] = step.result
        is_near = self._weights_stay or (not is_first and self.weight_bytes < 2 * self.target.cache)
        if is_near:
            for call in step.calls(tuple(map(range, result.shape))):
                call.weights = Span(Address(filters.buffer, 0), self.weight_bytes)
                yield call
            return
        # Weights from further away come point by point, each with calls that prefetch the next.
        strides = {spread.buffer: spread.strides[0], filters.buffer: point, products.buffer: products.strides[0]}
        calls = list(step.calls((range(1), *map(range, result.shape[1:]))))
        for index, call in itertools.product(range(self.points), calls):
            operands = [Address(buffer, at + index * strides[buffer]) for buffer, at in call.operands]
            assert call.weights is not None
            (buffer, at), size = call.weights
            yield replace(call, operands=operands, weights=Span(Address(buffer, at + index * point), size))

    def _transform_in(self, box: Box, tiles: list[int], spread: View) -> KernelCall:
        starts, inside = [], []
        for window, part, size in zip(self.windows, box[1:-1], self.source.shape[1:-1], strict=True):
            first = part.start - window.before
            inside.append(range(max(0, first), min(size, first + len(part) + window.extent - 1)))
            starts.append(first - inside[-1].start)
        return self._transform(self.source.crop((box[0], *inside, range(self.inputs))), starts, tiles, spread)

    def _transform(
        self, source: View, starts: Sequence[int], tiles: list[int], spread: View, is_gradient: bool = False
    ) -> KernelCall:
        """Tiles begin at `starts`, which is before the source where that is padded."""
        source = _with_rows(source)
        operands = [Address(source.buffer, source.offset), Address(spread.buffer, 0), Address(self.zeros.buffer, 0)]
        numbers = [*tiles, *[0, *starts][-2:], *source.shape[1:3], *source.strides[:3]]
        whole, rest = divmod(source.shape[-1], self.target.lanes)
        kernel = _transform_in(self.target.lanes, self.tiling, whole > 0, rest, is_gradient)
        return KernelCall(kernel, operands, [*numbers, *spread.strides[:2], whole])

    def _transform_out(self, box: Box, tiles: list[int], products: View) -> KernelCall:
        views = [_with_rows(view.crop(box)) for view in self.epilogue.views]
        operands = [Address(view.buffer, view.offset) for view in (products, *views)]
        whole, rest = divmod(len(box[-1]), self.target.lanes)
        numbers = [*tiles, *views[0].shape[1:3], *products.strides[:2], whole]
        numbers += [stride for view in views for stride in view.strides[:3]]
        epilogue = Arithmetic.of(self.epilogue.routine, views, is_one_position=True)
        return KernelCall(_transform_out(self.target.lanes, self.tiling, whole > 0, rest, epilogue), operands, numbers)


def _spread(k: Kernel, d: Sequence[IrValue]) -> list[IrValue]:
    """B' d. Each row holds the polynomial that is zero at all other points."""
    if len(d) == 1:
        return list(d)
    points = _POINTS[len(d)]

    def weighted(roots: Sequence[float], first: int) -> IrValue:
        """With the coefficients of the polynomial that is zero at plus and minus each root, from `d[first]` on."""
        total = d[first + 2 * len(roots)]
        for index, factor in enumerate(polyfromroots([root * root for root in roots])[:-1]):
            total = k.fma(d[first + 2 * index], k.constant(factor), total)
        return total

    middle = []
    for point in points:
        odd, even = (weighted([other for other in points if other != point], first) for first in (1, 2))
        middle += [k.fma(odd, k.constant(sign * point), even) for sign in (1, -1)]
    return [weighted(points, 0), *middle, weighted(points, 1)]


def _collect(k: Kernel, products: Sequence[IrValue], count: int) -> list[IrValue]:
    """A' p. Row i holds the points to the power of i."""
    if len(products) == 1:
        return list(products)
    pairs = list(zip(products[1:-1:2], products[2:-1:2], strict=True))
    halves = [[k.binary(instruction, *pair) for pair in pairs] for instruction in ("fadd", "fsub")]
    results = []
    for power in range(count):
        terms = [
            k.binary("fmul contract", half, k.constant(point**power))
            for half, point in zip(halves[power % 2], _POINTS[len(products)], strict=True)
        ]
        if power == 0:
            terms.insert(0, products[0])
        if power == count - 1:
            terms.insert(0, products[-1])
        results.append(functools.reduce(functools.partial(k.binary, "fadd contract"), terms))
    return results


def _expand(k: Kernel, gradients: Sequence[IrValue], count: int) -> list[IrValue]:
    """A dY, the transpose of `_collect`: the polynomial with these coefficients, at each of `count` points."""
    if count == 1:
        return list(gradients)

    def part(point: float, first: int) -> IrValue:
        """The even or the odd powers."""
        powers = range(first, len(gradients), 2)
        terms = [k.binary("fmul contract", gradients[power], k.constant(point**power)) for power in powers]
        return functools.reduce(functools.partial(k.binary, "fadd contract"), terms)

    middle = []
    for point in _POINTS[count]:
        even, odd = part(point, 0), part(point, 1)
        middle += [k.binary("fadd", even, odd), k.binary("fsub", even, odd)]
    return [gradients[0], *middle, gradients[-1]]


def _corner(
    k: Kernel, index: IrValue, first: IrValue, rows: IrValue, columns: IrValue, tiling: Tiling
) -> list[IrValue]:
    """The sample, row and column at which a tile starts."""
    index, rows, columns = (k.cast("trunc", value, "i32") for value in (k.binary("add", index, first), rows, columns))
    row = k.binary("udiv", index, columns)
    corner = [k.binary("udiv", row, rows)]
    for place, axis in zip((k.binary("urem", row, rows), k.binary("urem", index, columns)), tiling, strict=True):
        skipped = k.binary("mul", k.binary("udiv", place, axis.dilation), (axis.results - 1) * axis.dilation)
        corner.append(k.binary("add", place, skipped))
    return [k.cast("zext", place, "i64") for place in corner]


def _each_vector(k: Kernel, whole: IrValue, has_whole: bool, rest: int) -> Iterator[tuple[IrValue, int]]:
    """The number of a vector of channels and its lanes in use: once inside a loop, and once for the rest."""
    if has_whole:
        with k.loop(whole) as vector:
            yield vector, k.lanes
    if rest:
        yield whole, rest


def _advance(axis: WinogradAxis) -> int:
    """From most tiles to the next."""
    return axis.results if axis.dilation == 1 else 1


@functools.lru_cache(1024)
def _transform_in(lanes: int, tiling: Tiling, has_whole: bool, rest: int, is_gradient: bool) -> FunctionText:
    """Takes tiles of the source to the points, or with `is_gradient`, tiles of the result's gradient."""
    k = Kernel(lanes, 3)

    def to_points(values: Sequence[IrValue], axis: WinogradAxis) -> list[IrValue]:
        return _expand(k, values, axis.points) if is_gradient else _spread(k, values)

    source, spread, zeros = k.pointers
    tiles, first, grid_rows, grid_columns, top, left, height, width = (k.number() for _ in range(8))
    sample_stride, row_stride, column_stride, plane, pitch, whole = (k.number() for _ in range(6))
    with k.loop(tiles) as tile:
        sample, y, x = _corner(k, tile, first, grid_rows, grid_columns, tiling)
        origin, y, x = k.at(source, sample, sample_stride), k.binary("add", y, top), k.binary("add", x, left)
        ys, xs = (
            [
                k.binary("add", start, step * axis.dilation)
                for step in range(axis.results if is_gradient else axis.points)
            ]
            for start, axis in zip((y, x), tiling, strict=True)
        )
        # A row outside the source is read from the zeros. A column outside is read as column 0, and then dropped.
        rows = [k.select(k.compare("icmp ult", row, height), k.at(origin, row, row_stride), zeros) for row in ys]
        inside = [k.compare("icmp ult", column, width) for column in xs]
        columns = [
            k.select(keep, k.binary("mul", column, column_stride), 0) for keep, column in zip(inside, xs, strict=True)
        ]
        masks = [k.splat(k.cast("sext", keep, "i32")) for keep in inside]
        for vector, count in _each_vector(k, whole, has_whole, rest):
            channel, halves = k.binary("mul", vector, lanes * FLOAT), list[list[IrValue]]()
            for column, mask in zip(columns, masks, strict=True):
                offset = k.binary("add", column, channel)
                values = to_points([k.read(k.at(row, offset), count) for row in rows], tiling.rows)
                is_new_in_next_tile = is_gradient or len(halves) >= tiling.columns.taps - 1
                for row in rows if is_new_in_next_tile else ():
                    k.prefetch(k.at(k.at(row, offset), column_stride, _advance(tiling.columns)))
                halves.append(
                    [
                        k.cast("bitcast", k.binary("and", k.cast("bitcast", value, mask.type), mask), k.vector)
                        for value in values
                    ]
                )
            pointer = k.at(k.at(spread, tile, pitch), channel)
            for half in zip(*halves, strict=True):
                for value in to_points(half, tiling.columns):
                    k.store(value, pointer)
                    pointer = k.at(pointer, plane)
    return k.source()


@functools.lru_cache(1024)
def _transform_out(lanes: int, tiling: Tiling, has_whole: bool, rest: int, epilogue: Arithmetic) -> FunctionText:
    k, vector_bytes = Kernel(lanes, 1 + len(epilogue.layouts)), lanes * FLOAT
    (down, across), size = tiling, tiling.columns.points
    products, *operands = k.pointers
    tiles, first, grid_rows, grid_columns, height, width, plane, pitch, whole = (k.number() for _ in range(9))
    strides = [[k.number() for _ in range(3)] for _ in operands]
    held = k.stack(down.results * size * vector_bytes)
    with k.loop(tiles) as tile:
        corner = _corner(k, tile, first, grid_rows, grid_columns, tiling)
        rows, columns = (k.binary("sub", end, start) for end, start in zip((height, width), corner[1:], strict=True))
        rows = k.binary("udiv", k.binary("add", rows, down.dilation - 1), down.dilation)
        rows = k.select(k.compare("icmp slt", rows, down.results), rows, down.results)
        corners = list(operands)
        for axis, place in enumerate(corner):
            corners = [k.at(pointer, place, steps[axis]) for pointer, steps in zip(corners, strides, strict=True)]
        for vector, count in _each_vector(k, whole, has_whole, rest):
            pointer = [k.at(k.at(products, tile, pitch), vector, vector_bytes)]
            with k.loop(size, pointer) as column:
                values = [k.read(k.at(pointer[0], plane, row * size)) for row in range(down.points)]
                for row, value in enumerate(_collect(k, values, down.results)):
                    k.store(value, k.at(k.at(held, column, vector_bytes), row * size * vector_bytes))
                pointer[0] = k.at(pointer[0], plane)
            starts = [
                k.at(at, vector, lanes * layout.lane) for at, layout in zip(corners, epilogue.layouts, strict=True)
            ]
            with k.loop(rows, starts) as turn:
                half = k.at(held, turn, size * vector_bytes)
                values = [k.read(k.at(half, index * vector_bytes)) for index in range(size)]
                for index, value in zip(itertools.count(0, across.dilation), _collect(k, values, across.results)):
                    with k.when(k.compare("icmp sgt", columns, index)):
                        pointers = [k.at(at, steps[2], index) for at, steps in zip(starts, strides, strict=True)]
                        epilogue.apply(k, pointers, [Spot(0, 0, count)], [value])
                        following = [
                            k.at(at, steps[2], _advance(across)) for at, steps in zip(pointers, strides, strict=True)
                        ]
                        epilogue.prefetch(k, following, 1, 1)
                starts[:] = [k.at(at, steps[1], down.dilation) for at, steps in zip(starts, strides, strict=True)]
    return k.source()
