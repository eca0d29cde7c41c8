"""3x3 convolutions by Winograd's algorithm: m x m results from (m + 2) ** 2 products instead of 9 m m.

    Y = A' [(G g G') * (B' d B)] A

Tiles d of the source are transformed, each of their points is multiplied with its own matrix of weights, and the tiles
are transformed back. Rounding errors spread over a tile, so an outlier or a NaN needs another path.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from archspec.inference.native.ir import Source, Value
from archspec.inference.native.kernels.arithmetic import Arithmetic, Spot
from archspec.inference.native.kernels.kernel import Kernel
from archspec.inference.native.kernels.product import POINT, Product, best_tile, pack_filters, unpack_filters
from archspec.inference.native.steps import Address, Call, Reach, Span, Step
from archspec.inference.native.target import LINE, Target
from archspec.inference.native.views import FLOAT, Box, Buffer, Shape, View, constant, divide_up, pitch_of, round_up

# The points are 0, plus and minus each of these, and infinity. 2/3 and 3/2 round less than the usual 1 and 2.
_POINTS = {2: (1.0,), 4: (2 / 3, 3 / 2)}
_BLOCK = 2  # Vectors of outputs whose weights lie together.
_TRANSFORM_COST = 10  # For each point and vector, on the way in or out.


def _filter_transform(m: int) -> Tensor:
    """G g G' as one matrix, from a filter's nine taps to its points."""
    points = [0.0, *(sign * point for point in _POINTS[m] for sign in (1, -1))]
    rows = [[p**power / math.prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    g = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    return torch.kron(g, g)


def pack_winograd(weight: Tensor, m: int, lanes: int) -> Tensor:
    """As [block of outputs, point, input, output], which is the order of their use."""
    taps = pack_filters(weight.flatten(2), 1, _BLOCK * lanes)[0].movedim(2, 1)
    return torch.unflatten(_filter_transform(m).float() @ taps.flatten(2), 2, taps.shape[2:])


def unpack_winograd(packed: Tensor, outputs: int) -> Tensor:
    """The weight that `pack_winograd` was given, but for rounding."""
    inverse = _filter_transform(math.isqrt(packed.shape[1]) - 2).pinverse()
    taps = (inverse @ packed.flatten(2).double()).unflatten(2, packed.shape[2:])
    return unpack_filters(taps.movedim(1, 2)[None], outputs)


def winograd_cost(target: Target, shape: Shape, inputs: int, m: int) -> float:
    tiles = shape[0] * divide_up(shape[1], m) * divide_up(shape[2], m)
    vectors, run = divide_up(shape[3], target.lanes), min(tiles, 56)
    products = best_tile(target.registers, run, _BLOCK)[0] * vectors / _BLOCK * inputs * tiles / run
    return (m + 2) ** 2 * (products + _TRANSFORM_COST * tiles * (vectors + divide_up(inputs, target.lanes)))


class Winograd(Step):
    needs_tame_input = mixes_channels = True

    def __init__(
        self, target: Target, shape: Shape, source: View, padding: Sequence[int], packed: View, m: int
    ) -> None:
        super().__init__(target, shape)
        self.source, self.padding, self.packed, self.m = source, padding, packed, m
        self.weight_bytes = packed.buffer.size
        self.points, self.inputs = (m + 2) ** 2, source.shape[-1]
        row = source.shape[2] * source.strides[2] // FLOAT + self.inputs
        self.zeros = constant(torch.zeros(row, dtype=torch.float32, device="cpu"))

    @property
    def channels_at_once(self) -> int:
        return _BLOCK * self.target.lanes

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(self.source, Reach(1, self.padding[0], max(0, 2 - self.padding[0])))]

    def kernel_cost(self, shape: Shape) -> float:
        return winograd_cost(self.target, shape, self.inputs, self.m)

    def calls(self, box: Box) -> Iterator[Call]:
        samples, rows, columns, channels = box
        grid = divide_up(len(rows), self.m), divide_up(len(columns), self.m)
        tiles, lanes = len(samples) * math.prod(grid), self.target.lanes
        # Weights that do not stay in the cache are read again for each group of tiles, which then pays for being large.
        budget = self.target.cache // (8 if self.weight_bytes < self.target.cache // 2 else 2)
        fitting = max(budget // (self.points * pitch_of(self.inputs)), 14)
        group = divide_up(tiles, max(1, round(tiles / fitting)))
        group = min(tiles, round_up(group, best_tile(self.target.registers, group, _BLOCK)[1]))
        width = _BLOCK * lanes
        spread, products = self._scratch(group, self.inputs), self._scratch(group, width)
        for first in range(0, tiles, group):
            count = min(group, tiles - first)
            yield self._transform_in(box, [count, first, *grid], spread)
            for start in channels[::width]:
                some = range(start, min(start + width, channels.stop))
                yield from self._multiply(spread, products, count, some)
                yield self._transform_out((*box[:3], some), [count, first, *grid], products)

    def _scratch(self, tiles: int, channels: int) -> View:
        """As a map whose samples are the points, and whose positions are the tiles."""
        pitch = pitch_of(round_up(channels, self.target.lanes))
        plane = (divide_up(tiles * pitch, LINE) | 1) * LINE  # An odd number of lines spreads the points over the cache.
        return View(
            Buffer(self.points * plane, is_scratch=True), 0, (self.points, tiles, channels), (plane, pitch, FLOAT)
        )

    def _multiply(self, spread: View, products: View, tiles: int, channels: range) -> Iterator[Call]:
        """A product with other filters for each point."""
        lanes, (block, point, input, lane) = self.target.lanes, self.packed.strides
        offset = channels.start // (_BLOCK * lanes) * block
        shape = (1, divide_up(len(channels), lanes), self.inputs, 1, lanes)
        filters = View(self.packed.buffer, offset, shape, (0, lanes * lane, input, input, lane))
        result = products.crop((range(self.points), range(tiles), range(round_up(len(channels), lanes))))
        step = Product(self.target, result.shape, spread.narrow(1, range(tiles)), [POINT], filters, moves=(point, 0))
        step.stores[result] = step.result
        for call in step.calls(tuple(map(range, result.shape))):
            call.weights = Span(Address(filters.buffer, offset), block)
            yield call

    def _transform_in(self, box: Box, tiles: list[int], spread: View) -> Call:
        samples, rows, _, _ = box
        source, top = self.source, rows.start - self.padding[0]
        inside = range(max(0, top), min(source.shape[1], top + len(rows) + 2))
        offset = source.offset + samples.start * source.strides[0] + inside.start * source.strides[1]
        operands = [Address(source.buffer, offset), Address(spread.buffer, 0), Address(self.zeros.buffer, 0)]
        numbers = [*tiles, top - inside.start, -self.padding[1], len(inside), source.shape[2], *source.strides[:3]]
        whole, rest = divmod(self.inputs, self.target.lanes)
        kernel = _transform_in(self.target.lanes, self.m, whole > 0, rest)
        return Call(kernel, operands, [*numbers, *spread.strides[:2], whole])

    def _transform_out(self, box: Box, tiles: list[int], products: View) -> Call:
        views = [view.crop(box) for view in self.epilogue.views]
        operands = [Address(view.buffer, view.offset) for view in (products, *views)]
        whole, rest = divmod(len(box[3]), self.target.lanes)
        numbers = [*tiles, len(box[1]), len(box[2]), *products.strides[:2], whole]
        numbers += [stride for view in views for stride in view.strides[:3]]
        epilogue = Arithmetic.of(self.epilogue.routine, views, is_one_position=True)
        return Call(_transform_out(self.target.lanes, self.m, whole > 0, rest, epilogue), operands, numbers)


def _spread(k: Kernel, d: Sequence[Value]) -> list[Value]:
    """B' d. Each row holds the polynomial that is zero at all other points."""

    def plus(a: Value, factor: float, b: Value) -> Value:
        return k.fma(b, k.constant(factor), a)

    if len(d) == 4:
        return [plus(d[2], -1, d[0]), plus(d[2], 1, d[1]), plus(d[2], -1, d[1]), plus(d[3], -1, d[1])]
    a, b = _POINTS[4]
    ends = [plus(k.binary("fadd", d[first], d[first + 4]), -(a * a + b * b), d[first + 2]) for first in (0, 1)]
    middle = []
    for point, other in ((a, b), (b, a)):
        even, odd = plus(d[4], -other * other, d[2]), plus(d[3], -other * other, d[1])
        middle += [plus(even, point, odd), plus(even, -point, odd)]
    return [ends[0], *middle, ends[1]]


def _collect(k: Kernel, products: Sequence[Value]) -> list[Value]:
    """A' p. Row i holds the points to the power of i."""
    m = len(products) - 2
    pairs = list(zip(products[1:-1:2], products[2:-1:2], strict=True))
    halves = [[k.binary(instruction, *pair) for pair in pairs] for instruction in ("fadd", "fsub")]
    results = []
    for power in range(m):
        terms = [
            k.binary("fmul contract", half, k.constant(point**power))
            for half, point in zip(halves[power % 2], _POINTS[m], strict=True)
        ]
        ends = [products[0]] * (power == 0) + [products[-1]] * (power == m - 1)
        results.append(functools.reduce(functools.partial(k.binary, "fadd contract"), ends + terms))
    return results


def _corner(k: Kernel, index: Value, first: Value, rows: Value, columns: Value, m: int) -> list[Value]:
    """The sample, row and column at which a tile starts."""
    index, rows, columns = (k.cast("trunc", value, "i32") for value in (k.binary("add", index, first), rows, columns))
    row = k.binary("udiv", index, columns)
    places = k.binary("udiv", row, rows), k.binary("urem", row, rows), k.binary("urem", index, columns)
    return [k.binary("mul", k.cast("zext", place, "i64"), size) for place, size in zip(places, (1, m, m), strict=True)]


def _each_vector(k: Kernel, whole: Value, has_whole: bool, rest: int) -> Iterator[tuple[Value, int]]:
    """The number of a vector of channels and its lanes in use: once inside a loop, and once for the rest."""
    if has_whole:
        with k.loop(whole) as vector:
            yield vector, k.lanes
    if rest:
        yield whole, rest


@functools.cache
def _transform_in(lanes: int, m: int, has_whole: bool, rest: int) -> Source:
    k, size = Kernel(lanes, 3), m + 2
    source, spread, zeros = k.pointers
    tiles, first, grid_rows, grid_columns, top, left, height, width = (k.number() for _ in range(8))
    sample_stride, row_stride, column_stride, plane, pitch, whole = (k.number() for _ in range(6))
    with k.loop(tiles) as tile:
        sample, y, x = _corner(k, tile, first, grid_rows, grid_columns, m)
        origin, y, x = k.at(source, sample, sample_stride), k.binary("add", y, top), k.binary("add", x, left)
        ys, xs = ([k.binary("add", start, step) for step in range(size)] for start in (y, x))
        # A row outside the source is read from the zeros. A column outside is read as column 0, and then dropped.
        rows = [k.select(k.compare("icmp ult", row, height), k.at(origin, row, row_stride), zeros) for row in ys]
        inside = [k.compare("icmp ult", column, width) for column in xs]
        columns = [
            k.select(keep, k.binary("mul", column, column_stride), 0) for keep, column in zip(inside, xs, strict=True)
        ]
        masks = [k.splat(k.cast("sext", keep, "i32")) for keep in inside]
        for vector, count in _each_vector(k, whole, has_whole, rest):
            channel, halves = k.binary("mul", vector, lanes * FLOAT), list[list[Value]]()
            for column, mask in zip(columns, masks, strict=True):
                offset = k.binary("add", column, channel)
                values = _spread(k, [k.read(k.at(row, offset), count) for row in rows])
                for row in rows if len(halves) >= 2 else ():  # The columns that the next tile adds.
                    k.prefetch(k.at(k.at(row, offset), column_stride, m))
                halves.append(
                    [
                        k.cast("bitcast", k.binary("and", k.cast("bitcast", value, mask.type), mask), k.vector)
                        for value in values
                    ]
                )
            pointer = k.at(k.at(spread, tile, pitch), channel)
            for half in zip(*halves, strict=True):
                for value in _spread(k, half):
                    k.store(value, pointer)
                    pointer = k.at(pointer, plane)
    return k.source()


@functools.lru_cache(1024)
def _transform_out(lanes: int, m: int, has_whole: bool, rest: int, epilogue: Arithmetic) -> Source:
    k, size, vector_bytes = Kernel(lanes, 1 + len(epilogue.layouts)), m + 2, lanes * FLOAT
    products, *operands = k.pointers
    tiles, first, grid_rows, grid_columns, height, width, plane, pitch, whole = (k.number() for _ in range(9))
    strides = [[k.number() for _ in range(3)] for _ in operands]
    held = k.stack(m * size * vector_bytes)
    with k.loop(tiles) as tile:
        corner = _corner(k, tile, first, grid_rows, grid_columns, m)
        rows, columns = (k.binary("sub", end, start) for end, start in zip((height, width), corner[1:], strict=True))
        rows = k.select(k.compare("icmp slt", rows, m), rows, m)
        corners = list(operands)
        for axis, place in enumerate(corner):
            corners = [k.at(pointer, place, steps[axis]) for pointer, steps in zip(corners, strides, strict=True)]
        for vector, count in _each_vector(k, whole, has_whole, rest):
            pointer = [k.at(k.at(products, tile, pitch), vector, vector_bytes)]
            with k.loop(size, pointer) as column:
                values = _collect(k, [k.read(k.at(pointer[0], plane, row * size)) for row in range(size)])
                for row, value in enumerate(values):
                    k.store(value, k.at(k.at(held, column, vector_bytes), row * size * vector_bytes))
                pointer[0] = k.at(pointer[0], plane)
            starts = [
                k.at(at, vector, lanes * layout.lane) for at, layout in zip(corners, epilogue.layouts, strict=True)
            ]
            with k.loop(rows, starts) as turn:
                half = k.at(held, turn, size * vector_bytes)
                values = _collect(k, [k.read(k.at(half, index * vector_bytes)) for index in range(size)])
                for index, value in enumerate(values):
                    with k.when(k.compare("icmp sgt", columns, index)):
                        pointers = [k.at(at, steps[2], index) for at, steps in zip(starts, strides, strict=True)]
                        epilogue.apply(k, pointers, [Spot(0, 0, count)], [value])
                        following = [k.at(at, steps[2], m) for at, steps in zip(pointers, strides, strict=True)]
                        epilogue.prefetch(k, following, 1, 1)
                starts[:] = [k.at(at, steps[1]) for at, steps in zip(starts, strides, strict=True)]
    return k.source()
