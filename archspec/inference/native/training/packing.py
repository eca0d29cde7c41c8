"""The filters of training, which kernels pack again before each pass, in the layouts that inference has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from archspec.inference.native.kernels.elementwise import Copy, clearing
from archspec.inference.native.kernels.kernel import pieces
from archspec.inference.native.kernels.product import matrix_product
from archspec.inference.native.kernels.winograd import Tiling
from archspec.inference.native.planning.lowering.filters import Filters
from archspec.inference.native.steps import Step
from archspec.inference.native.target import Target
from archspec.inference.native.training.builder import Bindings, Packing, PassBuilder
from archspec.inference.native.views import FLOAT, Shape, View, constant, dense, divide_up

_STREAMS = 8  # Rows of a weight that are read side by side. More would crowd one set of the cache.


@dataclass(frozen=True)
class TrainedFilters(Filters):
    """Those of the convolution with that `number` in the builder's group."""

    builder: PassBuilder
    number: int
    has_bias: bool

    def bias(self) -> View | None:
        if not self.has_bias:
            return None
        return self.builder.per_channel((self.number, "bias"), self.builder.group.shape_at(self.number))

    def for_product(self, is_paired: bool) -> View:
        target = self.builder.target
        groups, outputs, *depth = self._shape

        def fill(bindings: Bindings, packed: View) -> list[Step]:
            return list(_into_lanes(target, self._weight(bindings), packed))

        shape = (groups, divide_up(outputs, target.lanes), *depth, target.lanes)
        return self.builder.packed(("product", self.phase_taps), Packing(shape, fill))

    def for_sparse_product(self, width: int) -> View:
        target = self.builder.target
        _, outputs, *outer_taps, inputs, last_taps = self._shape

        def fill(bindings: Bindings, packed: View) -> list[Step]:
            # Each panel counts as a group, so that the axes are those of the dense product's filters.
            vector = len(packed.shape) - 1
            by_vector = packed.split(-1, width // target.lanes).permute([0, vector, *range(1, vector), vector + 1])
            steps: list[Step] = []
            for panels, weight in _in_runs(self._weight(bindings).select(0), 0, width):
                steps += _into_lanes(target, weight, _last_tap_inside(by_vector).narrow(0, panels))
            return steps

        shape = (divide_up(outputs, width), *outer_taps, last_taps, inputs, width)
        return self.builder.packed(("sparse", self.phase_taps), Packing(shape, fill))

    def for_winograd(self, tiling: Tiling) -> View:
        target, lanes = self.builder.target, self.builder.target.lanes
        _, outputs, *outer_taps, inputs, last_taps = self._shape
        vectors = divide_up(outputs, lanes)

        def fill(bindings: Bindings, packed: View) -> list[Step]:
            taps = dense((1, vectors, *outer_taps, last_taps, inputs, lanes), is_scratch=True)
            matrices = taps.reshaped((vectors, math.prod(outer_taps) * last_taps, inputs * lanes))
            points = packed.reshaped((tiling.points, vectors, inputs * lanes)).permute([1, 0, 2])
            to_points = transformation(target, tiling.filter_transform(), matrices, points)
            return [*_into_lanes(target, self._weight(bindings), _last_tap_inside(taps)), to_points]

        return self.builder.packed((tiling, self.phase_taps), Packing((tiling.points, vectors, inputs, lanes), fill))

    def for_depthwise(self) -> View:
        target = self.builder.target
        groups, members, *depth = self._shape
        shape = (divide_up(groups * members, target.lanes), 1 + math.prod(depth), target.lanes)

        def fill(bindings: Bindings, packed: View) -> list[Step]:
            steps = [clearing(target, packed), *_groups_into_lanes(target, self._weight(bindings), packed, first_row=1)]
            if self.has_bias:
                bias = bindings[self.number, "bias"].reshaped((groups, members, 1))
                steps += _groups_into_lanes(target, bias, packed, first_row=0)
            return steps

        return self.builder.packed(("depthwise", self.phase_taps), Packing(shape, fill))

    @property
    def _shape(self) -> Shape:
        stored = self.builder.group.stored_at(self.number)
        return self._weight({(self.number, "weight"): dense(stored["weight"].shape)}).shape

    def _weight(self, bindings: Bindings) -> View:
        """As [group, output, outer taps..., input, last tap]."""
        weight = bindings[self.number, "weight"].split(0, self.groups)
        output, input = (2, 1) if self.phase_taps else (1, 2)
        for axis, taps in enumerate(self.phase_taps, start=3):
            weight = weight.narrow(axis, taps)
        last = len(weight.shape) - 1
        return weight.permute([0, output, *range(3, last), input, last])


def transformation(target: Target, factors: Tensor, matrices: View, into: View) -> Step:
    """The same matrix of `factors` times each of the `matrices`."""
    rows = constant(factors.float()[None]).expand((matrices.shape[0], *factors.shape))
    step = matrix_product(target, rows, matrices, axes=[0])
    step.stores[into] = step.result
    return step


def _in_runs(view: View, axis: int, size: int) -> Iterator[tuple[range, View]]:
    """With the axis split as [run, item]: its whole runs of that size, then the rest; each with its numbers."""
    for starts, count in pieces(range(view.shape[axis]), size):
        part = view.narrow(axis, range(starts[0], starts[-1] + count))
        yield range(starts[0] // size, starts[-1] // size + 1), part.split(axis, len(starts))


def _last_tap_inside(packed: View) -> View:
    """From [..., last tap, input, lane] to [..., input, last tap, lane]."""
    lane = len(packed.shape) - 1
    return packed.permute([*range(lane - 2), lane - 1, lane - 2, lane])


def _into_lanes(target: Target, weight: View, packed: View) -> Iterator[Step]:
    """From [group, output, ..., input, last tap] to [group, vector of outputs, ..., input, last tap, lane]."""
    for vectors, outputs in _in_runs(weight, 1, target.lanes):
        source, slots = outputs.permute([0, 1, *range(3, len(outputs.shape)), 2]), packed.narrow(1, vectors)
        if source.shape[-1] < target.lanes:
            yield clearing(target, slots)
            slots = slots.narrow(-1, range(source.shape[-1]))
        if source.strides[-1] == FLOAT:
            source, slots = _along_rows(source), _along_rows(slots)
        yield Copy(target, source, slots)


def _along_rows(view: View) -> View:
    """Where a weight's rows lie along the outputs, the copy walks through a few rows at a time, and not across all.

    From [group, vector, outer taps..., input, last tap, lane] to
    [group, block of inputs, outer taps..., vector, input of the block, last tap, lane].
    """
    input = len(view.shape) - 3
    blocks = view.split(input, view.shape[input] // math.gcd(view.shape[input], _STREAMS))
    outer_taps, inner_axes = range(2, input), range(input + 1, input + 4)
    return blocks.permute([0, input, *outer_taps, 1, *inner_axes])


def _groups_into_lanes(target: Target, weight: View, packed: View, first_row: int) -> Iterator[Step]:
    """From [group, output, ...] to rows of [vector, row, lane], where a vector holds several whole groups."""
    _, members, *depth = weight.shape
    rows = range(first_row, first_row + math.prod(depth))
    for vectors, groups in _in_runs(weight, 0, target.lanes // members):
        source = groups.permute([0, *range(3, len(groups.shape)), 1, 2])
        slots = packed.crop((vectors, rows, range(groups.shape[1] * members)))
        yield Copy(target, source, slots.reshaped(source.shape))
