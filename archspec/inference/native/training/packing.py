"""The filters of training, which kernels pack again before each pass, in the layouts that inference has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from archspec.inference.native.kernels.elementwise import Copy, clearing
from archspec.inference.native.kernels.kernel import pieces
from archspec.inference.native.kernels.product import matrix_product
from archspec.inference.native.kernels.winograd import BLOCK, Tiling
from archspec.inference.native.planning.lowering.filters import Filters
from archspec.inference.native.steps import Step
from archspec.inference.native.target import Target
from archspec.inference.native.training.builder import Bindings, Packing, PassBuilder
from archspec.inference.native.views import FLOAT, Shape, View, constant, dense, divide_up

_STREAMS = 8  # Rows of a weight that are read side by side. More would crowd one set of the cache.


@dataclass(frozen=True)
class TrainedFilters(Filters):
    """Those of the convolution at that `place` of the builder's group."""

    builder: PassBuilder
    place: int
    has_bias: bool

    def bias(self) -> View | None:
        if not self.has_bias:
            return None
        return self.builder.per_channel((self.place, "bias"), self.builder.group.shape_at(self.place))

    def for_product(self, is_paired: bool) -> View:
        target = self.builder.target
        groups, outputs, *depth = self._shape

        def fill(bindings: Bindings, packed: View) -> list[Step]:
            return list(_into_lanes(target, self._weight(bindings), packed))

        shape = (groups, divide_up(outputs, target.lanes), *depth, target.lanes)
        return self.builder.packed(("product", self.phase_taps), Packing(shape, fill))

    def for_winograd(self, tiling: Tiling) -> View:
        target, width = self.builder.target, BLOCK * self.builder.target.lanes
        _, outputs, *outer_taps, inputs, last_taps = self._shape
        blocks = divide_up(outputs, width)

        def fill(bindings: Bindings, packed: View) -> list[Step]:
            taps = dense((1, blocks, *outer_taps, last_taps, inputs, width), is_scratch=True)
            rank = len(taps.shape)
            slots = taps.permute([*range(rank - 3), rank - 2, rank - 3, rank - 1])
            matrices = taps.reshaped((blocks, math.prod(outer_taps) * last_taps, inputs * width))
            to_points = transformation(target, constant(tiling.filter_transform().float()), matrices)
            to_points.stores[packed.reshaped(to_points.shape)] = to_points.result
            return [*_into_lanes(target, self._weight(bindings), slots), to_points]

        shape = (blocks, tiling.points, inputs, width)
        return self.builder.packed((tiling, self.phase_taps), Packing(shape, fill))

    def for_depthwise(self) -> View:
        target = self.builder.target
        groups, members, *depth = self._shape
        shape = (divide_up(groups * members, target.lanes), 1 + math.prod(depth), target.lanes)

        def fill(bindings: Bindings, packed: View) -> list[Step]:
            steps = [clearing(target, packed), *_groups_into_lanes(target, self._weight(bindings), packed, first_row=1)]
            if self.has_bias:
                bias = bindings[self.place, "bias"].reshaped((groups, members, 1))
                steps += _groups_into_lanes(target, bias, packed, first_row=0)
            return steps

        return self.builder.packed(("depthwise", self.phase_taps), Packing(shape, fill))

    @property
    def _shape(self) -> Shape:
        stored = self.builder.group.stored_at(self.place)
        return self._weight({(self.place, "weight"): dense(stored["weight"].shape)}).shape

    def _weight(self, bindings: Bindings) -> View:
        """As [group, output, outer taps..., input, last tap]."""
        weight = bindings[self.place, "weight"].split(0, self.groups)
        output, input = (2, 1) if self.phase_taps else (1, 2)
        for axis, taps in enumerate(self.phase_taps, start=3):
            weight = weight.narrow(axis, taps)
        last = len(weight.shape) - 1
        return weight.permute([0, output, *range(3, last), input, last])


def transformation(target: Target, factors: View, matrices: View) -> Step:
    """The same matrix of `factors` times each of the `matrices`. Its result still needs a place."""
    rows = factors.split(0, 1).expand((matrices.shape[0], *factors.shape))
    return matrix_product(target, rows, matrices, axes=[0])


def _into_lanes(target: Target, weight: View, packed: View) -> Iterator[Step]:
    """From [group, output, ..., input, last tap] to [group, vector of outputs, ..., input, last tap, lane]."""
    width, last = packed.shape[-1], len(weight.shape)
    for starts, count in pieces(range(weight.shape[1]), width):
        outputs = weight.narrow(1, range(starts[0], starts[-1] + count)).split(1, len(starts))
        source = outputs.permute([0, 1, *range(3, last + 1), 2])
        vectors = packed.narrow(1, range(starts[0] // width, starts[-1] // width + 1))
        if count < width:
            yield clearing(target, vectors)
        slots = vectors.narrow(-1, range(count))
        if source.strides[-1] == FLOAT:
            source, slots = _along_rows(source), _along_rows(slots)
        yield Copy(target, source, slots)


def _along_rows(view: View) -> View:
    """Where a weight's rows lie along the outputs, the copy walks through a few rows at a time, and not across all."""
    input = len(view.shape) - 3
    blocks = view.split(input, view.shape[input] // math.gcd(view.shape[input], _STREAMS))
    return blocks.permute([0, input, *range(2, input), 1, input + 1, input + 2, input + 3])


def _groups_into_lanes(target: Target, weight: View, packed: View, first_row: int) -> Iterator[Step]:
    """From [group, output, ...] to rows of [vector, row, lane], where a vector holds several whole groups."""
    groups, members, *depth = weight.shape
    per_vector, rows = target.lanes // members, range(first_row, first_row + math.prod(depth))
    for starts, count in pieces(range(groups), per_vector):
        some = weight.narrow(0, range(starts[0], starts[-1] + count)).split(0, len(starts))
        source = some.permute([0, *range(3, len(some.shape)), 1, 2])
        vectors = range(starts[0] // per_vector, starts[-1] // per_vector + 1)
        yield Copy(target, source, packed.crop((vectors, rows, range(count * members))).reshaped(source.shape))
