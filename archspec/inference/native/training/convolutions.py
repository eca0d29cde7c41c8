"""The gradients of a convolution: its input's by the transposed convolution, and its weights' as totals."""

import functools
import math

from archspec.inference.native.kernels.totals import Total, WeightGradient
from archspec.inference.native.kernels.winograd import Tiling
from archspec.inference.native.kernels.winograd_gradient import WinogradGradient
from archspec.inference.native.planning.lowering.products import choose_tiling, convolution, transposed_convolution
from archspec.inference.native.steps import Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.training.builder import PassBuilder, add_shares
from archspec.inference.native.training.groups import Operation
from archspec.inference.native.training.packing import TrainedFilters, transformation
from archspec.inference.native.views import CACHE_SET_PERIOD, View, new_map
from archspec.ops.weighted import Conv, ConvTranspose
from archspec.ops.windows import Window


def convolution_gradient(
    builder: PassBuilder, number: int, operation: Operation, op: Conv | ConvTranspose, input: Term, gradient: Term
) -> Term:
    """A convolution and its transpose are each other's gradients."""
    windows = op.windows(builder.group.shape_at(operation.inputs[0]))
    flowing = _as_factor(builder, gradient)
    if operation.trains:
        source = _as_factor(builder, input)
        small, large = (flowing, source) if isinstance(op, Conv) else (source, flowing)
        _weight_gradient(builder, number, large, small, windows, op.groups)
        if op.bias:
            sum_gradient(builder, number, "bias", term_of(flowing))
    filters = TrainedFilters(builder, number, has_bias=False, groups=op.groups)
    convolve = transposed_convolution if isinstance(op, Conv) else convolution
    return term_of(convolve(builder, flowing, windows, filters, input.shape))


def sum_gradient(builder: PassBuilder, number: int, name: str, term: Term) -> None:
    """The gradient of the parameter of that name is the term's sum over all positions."""
    sums = builder.sums((number, name, "gradient"), term.shape[-1:])
    builder.accumulate(Total(builder.target, [term], sums.split(0, 1)))


def _as_factor(builder: PassBuilder, term: Term) -> View:
    """A map for a product. One of the caller's is copied only if its positions would share a cache set."""
    view = builder.store(term)
    shares_a_set = view.strides[-2] % CACHE_SET_PERIOD == 0
    return builder.store(view, new_map(view.shape)) if shares_a_set else view


def _weight_gradient(
    builder: PassBuilder, number: int, source: View, gradient: View, windows: tuple[Window, ...], groups: int
) -> None:
    target, outputs, inputs = builder.target, gradient.shape[-1], source.shape[-1] // groups
    name, taps = (number, "weight", "gradient"), tuple(window.kernel for window in windows)
    # By the batch and not by this plan's samples, since all plans add to the same totals.
    all_inputs, all_outputs = ((builder.batch, *view.shape[1:]) for view in (source, gradient))
    tiling = choose_tiling(target, windows, all_inputs, all_outputs)
    if tiling and groups == 1 and not builder.group.is_direct:
        totals = builder.sums(name, (outputs, tiling.points, inputs), functools.partial(_from_points, tiling))
        builder.accumulate(WinogradGradient(target, source, gradient, windows, totals, tiling))
        return
    last = len(taps) + 1
    if inputs >= target.lanes:  # As a weight lies in channels-last.
        totals = builder.sums(name, (outputs, *taps, inputs), functools.partial(_in_order, [0, *range(2, last + 1), 1]))
    else:  # Vectors run along the outputs instead, as for the three channels of an image.
        totals = builder.sums(name, (*taps, inputs, outputs), functools.partial(_in_order, [*range(2, last + 1), 1, 0]))
        totals = totals.permute([last, *range(last)])
    builder.accumulate(WeightGradient(target, source, gradient, windows, totals))


def _in_order(axes: list[int], target: Target, sums: View, of_weight: View) -> list[Step]:
    """For sums that have the weight's `axes` in that order."""
    return add_shares(target, sums, of_weight.permute(axes))


def _from_points(tiling: Tiling, target: Target, sums: View, of_weight: View) -> list[Step]:
    total, (outputs, inputs, *taps) = sums.select(0), of_weight.shape
    by_tap = of_weight.reshaped((outputs, inputs, math.prod(taps))).permute([0, 2, 1])
    return [*add_shares(target, sums, total), transformation(target, tiling.filter_transform().T, total, by_tap)]
