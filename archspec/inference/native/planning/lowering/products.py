"""Convolutions and linear layers, and the choice of a kernel for each."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archspec.inference.native.kernels import sparse
from archspec.inference.native.kernels.depthwise import Depthwise
from archspec.inference.native.kernels.product import POINT, WIDEST, Product
from archspec.inference.native.kernels.sliding import taps_inside
from archspec.inference.native.kernels.winograd import Tiling, Winograd, tilings
from archspec.inference.native.planning.fusion import StepBuilder, Unsupported
from archspec.inference.native.planning.lowering.filters import Filters, FixedFilters
from archspec.inference.native.planning.lowering.pools import MOST_TAPS, padded
from archspec.inference.native.planning.lowering.table import Use, lower
from archspec.inference.native.planning.stages import with_weights
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.views import FLOAT, Box, Shape, View, divide_up, new_map
from archspec.ops import weighted
from archspec.ops.windows import Window


@lower.register
def _linear(op: weighted.Linear, use: Use) -> Term | View:
    return convolution(use.builder, use.inputs[0], [POINT], FixedFilters(use), use.shape)


@lower.register
def _conv(op: weighted.Conv, use: Use) -> Term | View:
    if op.connections or op.standardize:
        raise Unsupported
    source, windows = use.inputs[0], op.windows(use.shapes[0])
    if op.padding_mode != "zeros":
        source, windows = _padded_first(use.builder, source, windows, op.padding_mode)
    return convolution(use.builder, source, windows, FixedFilters(use, groups=op.groups), use.shape, use.has_zeros)


def _padded_first(
    builder: StepBuilder, source: View, windows: Sequence[Window], mode: str
) -> tuple[View, tuple[Window, ...]]:
    if any(window.before or window.after for window in windows):
        source = padded(builder, source, [(window.before, window.after) for window in windows], mode)
    return source, tuple(window._replace(before=0, after=0) for window in windows)


@lower.register
def _conv_transpose(op: weighted.ConvTranspose, use: Use) -> View:
    filters = FixedFilters(use, groups=op.groups)
    return transposed_convolution(use.builder, use.inputs[0], op.windows(use.shapes[0]), filters, use.shape)


def transposed_convolution(
    builder: StepBuilder, source: View, windows: Sequence[Window], filters: Filters, shape: Shape
) -> View:
    """The positions of each phase of the stride are a plain convolution with some of the taps.

    With a convolution's own windows and filters, it also gives the gradient of that convolution's input.
    """
    result = new_map(shape)
    for phase in phases_of(windows, source.shape, shape):
        part = result.crop(phase.box)
        if all(phase.taps):
            value = convolution(builder, source, phase.windows, filters.transposed(phase.taps), part.shape)
        else:
            value = filters.bias() or term_of(0)
        builder.store(value, part)
    return result


class Phase(NamedTuple):
    """The positions of a transposed window's result that have one remainder by the stride."""

    box: Box
    taps: tuple[range, ...]  # Those that reach these positions along each axis, from the last.
    windows: tuple[Window, ...]  # Where these taps lie in the source.


def phases_of(windows: Sequence[Window], source: Shape, result: Shape) -> Iterator[Phase]:
    if math.prod(window.stride for window in windows) > MOST_TAPS:
        raise Unsupported
    axes = list(zip(windows, source[1:], result[1:], strict=False))
    for starts in itertools.product(*(range(min(window.stride, count)) for window, _, count in axes)):
        places = [range(start, count, window.stride) for start, (window, _, count) in zip(starts, axes, strict=True)]
        found = [_phase(window, size, each) for (window, size, _), each in zip(axes, places, strict=True)]
        yield Phase((range(result[0]), *places, range(result[-1])), *zip(*found, strict=True))


def _phase(window: Window, size: int, places: range) -> tuple[range, Window]:
    """The taps that reach these places of a transposed convolution's result, and their window over its input."""
    shifts = {tap: places.start + window.before - tap * window.dilation for tap in reversed(range(window.kernel))}
    taps = [tap for tap, shift in shifts.items() if shift % window.stride == 0]
    first, last = (shifts[tap] // window.stride for tap in (taps[0], taps[-1])) if taps else (0, 0)
    dilation = window.dilation // math.gcd(window.dilation, window.stride)
    step = window.stride // math.gcd(window.dilation, window.stride)
    return range(taps[0], taps[-1] - 1, -step) if taps else range(0), Window(
        len(taps), 1, dilation, -first, len(places) + last - size
    )


def convolution(
    builder: StepBuilder,
    source: View,
    windows: Sequence[Window],
    filters: Filters,
    shape: Shape,
    has_zeros: bool = False,
) -> Term | View:
    """`has_zeros` says that many of the source's values are zero."""
    target, groups = builder.target, filters.groups
    lanes, inputs, outputs = target.lanes, source.shape[-1] // groups, shape[-1] // groups
    if groups > 1 and inputs == outputs < lanes and lanes % inputs == 0 and windows[-1].kernel * inputs <= MOST_TAPS:
        return builder.run(Depthwise(target, shape, source, windows, packed=filters.for_depthwise(), group=inputs))
    bias = filters.bias()
    is_paired = builder.in_bfloat16 and inputs % 2 == 0
    is_sparse = (
        has_zeros and groups == 1 and not is_paired and sparse.can_skip_zeros(target, source.shape, windows, shape)
    )
    may_tile = groups == 1 and builder.node not in builder.direct
    if may_tile and (tiling := choose_tiling(target, windows, source.shape, shape, is_paired, is_sparse)):
        packed = filters.for_winograd(tiling)
        result = term_of(builder.run(Winograd(target, shape, builder.channels_last(source), windows, packed, tiling)))
        return result + bias if bias else result
    if is_sparse:
        packed = filters.for_sparse_product(sparse.panel_width(target, outputs))
        return builder.run(sparse.SparseProduct(target, shape, builder.channels_last(source), windows, packed, bias))
    if windows[-1].kernel > WIDEST:
        source, windows = _padded_first(builder, source, windows, "zeros")
    if is_paired:
        source = builder.rounded(source)
    return builder.run(Product(target, shape, source, windows, filters.for_product(is_paired), bias))


def choose_tiling(
    target: Target,
    windows: Sequence[Window],
    source: Shape,
    shape: Shape,
    is_paired: bool = False,
    is_sparse: bool = False,
) -> Tiling | None:
    """The one that costs least, or None for the direct product. A larger tile has more weights to fetch."""
    inputs, vectors = source[-1], divide_up(shape[-1], target.lanes)
    size = inputs * vectors * target.lanes * FLOAT
    costs: dict[Tiling | None, float] = {
        tiling: with_weights(tiling.cost(target, shape, inputs), tiling.points * size) for tiling in tilings(windows)
    }
    if not costs or inputs < 8:
        return None
    # As in `best_tile`, loads add about a tenth to the multiplies.
    work = 1.1 * shape[0] * math.prod(map(taps_inside, windows, source[1:], shape[1:])) * inputs * vectors
    if is_sparse:
        work *= sparse.COST
    # Pairs halve the direct product, and its maps too, while Winograd's stay floats.
    costs[None] = with_weights(work, math.prod(window.kernel for window in windows) * size) / (3 if is_paired else 1)
    return min(costs, key=costs.__getitem__)
