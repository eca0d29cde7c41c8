"""The backward pass of a group: from its result's gradient to those of its operands and weights.

A BatchNorm's input reaches the loss twice: directly, and through the batch's mean and variance. The group that holds
the norm gives the first part, and two sums. From those sums comes the second part, `shift + slope * (z - mean)`, which
the group that made z adds when its own turn comes.
"""

from torch import Tensor

from archspec.inference.native.kernels.totals import Total, WeightGradient
from archspec.inference.native.kernels.winograd_gradient import WinogradGradient
from archspec.inference.native.planning.lowering.products import choose_tiling, convolution, transposed_convolution
from archspec.inference.native.planning.lowering.table import Use
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.training.builder import PassBuilder
from archspec.inference.native.training.derivatives import DERIVATIVES
from archspec.inference.native.training.forward import input_shape, norm_vectors, pointwise_values, product
from archspec.inference.native.training.groups import Operation, is_pointwise
from archspec.inference.native.training.pools import pool_gradient
from archspec.inference.native.views import CACHE_SET_PERIOD, View, new_map
from archspec.ops.joins import Add, Multiply
from archspec.ops.normalization import BatchNorm
from archspec.ops.pooling import AvgPool, MaxPool
from archspec.ops.weighted import Conv, ConvTranspose
from archspec.ops.windows import Window


def lower_backward(builder: PassBuilder) -> None:
    group = builder.group
    values = pointwise_values(builder)
    gradient = term_of(builder.map("gradient", group.result))
    if group.has_statistics:
        mean, shift, slope = (builder.per_channel(name, len(group.result.shape)) for name in ("mean", "shift", "slope"))
        gradient = (term_of(builder.map("result", group.result)) - mean) * slope + shift + gradient

    # By the place of an operand or an operation. What nothing needs is dropped when the builder finishes.
    gradients = {len(group.operands) + len(group.operations) - 1: gradient}
    for place, operation in reversed(list(enumerate(group.operations, start=len(group.operands)))):
        inputs = [values[source] for source in operation.inputs]
        flowing = _through(builder, place, operation, inputs, gradients[place])
        for source, term in zip(operation.inputs, flowing, strict=True):
            gradients[source] = gradients[source] + term if source in gradients else term

    for place, operand in enumerate(group.operands):
        name = "gradient", place
        if operand.gradient == "add":
            builder.store(gradients[place] + builder.map(name, operand), builder.map(name, operand))
        elif operand.gradient == "store":
            builder.store(gradients[place], builder.map(name, operand))


def _through(builder: PassBuilder, place: int, operation: Operation, inputs: list[Term], gradient: Term) -> list[Term]:
    """The gradient of each of an operation's inputs."""
    match op := operation.op:
        case Add():
            return [gradient] * len(inputs)
        case Multiply():
            return [product([gradient, *inputs[:index], *inputs[index + 1 :]]) for index in range(len(inputs))]
        case BatchNorm():
            mean, scale, _ = norm_vectors(builder, place, operation)
            gradient = term_of(builder.store(gradient))
            sums = builder.sums(place, (2, operation.shape[0]))
            builder.accumulate(Total(builder.target, [gradient, gradient * (inputs[0] - mean)], sums))
            return [gradient * scale]
        case Conv() | ConvTranspose():
            return [_through_convolution(builder, operation, op, inputs[0], gradient)]
        case MaxPool() | AvgPool():
            return [pool_gradient(builder, op, input_shape(builder, operation), inputs[0], gradient)]
    assert is_pointwise(op)
    return [DERIVATIVES[op.key](inputs[0], gradient, **op.model_dump())]


def _through_convolution(
    builder: PassBuilder, operation: Operation, op: Conv | ConvTranspose, input: Term, gradient: Term
) -> Term:
    """A convolution and its transpose are each other's gradients."""
    shape = input_shape(builder, operation)
    windows = op.windows(shape)
    flowing = _as_factor(builder, gradient)
    if operation.trains:
        source = _as_factor(builder, input)
        small, large = (flowing, source) if isinstance(op, Conv) else (source, flowing)
        _weight_gradient(builder, large, small, windows, op.groups)
        if op.bias:
            sums = builder.sums("bias", (1, operation.shape[0]), lambda sums: sums[0])
            builder.accumulate(Total(builder.target, [term_of(flowing)], sums))
    use = Use(builder, [flowing], [operation.shape], input.shape, builder.tensors)
    if isinstance(op, Conv):
        return term_of(transposed_convolution(use, windows, op.groups))
    return term_of(convolution(use, flowing, windows, op.groups, input.shape, lambda: builder.tensors["weight"]))


def _as_factor(builder: PassBuilder, term: Term) -> View:
    """A map for a product. One of the caller's is copied only if its positions would share a cache set."""
    view = builder.store(term)
    shares_a_set = view.strides[-2] % CACHE_SET_PERIOD == 0
    return builder.store(view, new_map(view.shape)) if shares_a_set else view


def _weight_gradient(
    builder: PassBuilder, source: View, gradient: View, windows: tuple[Window, ...], groups: int
) -> None:
    target, outputs, inputs = builder.target, gradient.shape[-1], source.shape[-1] // groups
    taps = tuple(window.kernel for window in windows)
    shape = (outputs, *taps, inputs)
    # By the batch and not by this plan's samples, since all plans add to the same totals.
    all_inputs, all_outputs = ((builder.batch, *view.shape[1:]) for view in (source, gradient))
    tiling = choose_tiling(target, windows, all_inputs, all_outputs, is_paired=False)
    if tiling and groups == 1 and not builder.group.is_direct:
        to_taps = tiling.filter_transform().float().T

        def finish(sums: Tensor) -> Tensor:
            return (to_taps @ sums).view(shape).movedim(-1, 1)

        totals = builder.sums("weight", (outputs, tiling.points, inputs), finish)
        builder.accumulate(WinogradGradient(target, source, gradient, windows, totals, tiling))
        return
    if inputs >= target.lanes:  # As a weight lies in channels-last.
        totals = builder.sums("weight", shape, lambda sums: sums.movedim(-1, 1))
    else:  # Vectors run along the outputs instead, as for the three channels of an image.
        last = len(taps) + 1
        totals = builder.sums(
            "weight", (*shape[1:], outputs), lambda sums: sums.permute(last, last - 1, *range(last - 1))
        )
        totals = totals.permute([last, *range(last)])
    builder.accumulate(WeightGradient(target, source, gradient, windows, totals))
