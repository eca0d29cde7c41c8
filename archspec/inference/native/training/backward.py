"""The backward pass of a group: from its result's gradient to those of its operands and weights.

A BatchNorm's input reaches the loss twice: directly, and through the batch's mean and variance. The group that holds
the norm gives the first part, and two sums. From those sums comes the second part, `shift + slope * (z - mean)`, which
the group that made z adds when its own turn comes.
"""

from archspec.inference.native.kernels.totals import Total
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.training.attention import attention_gradients
from archspec.inference.native.training.builder import PassBuilder
from archspec.inference.native.training.convolutions import convolution_gradient, sum_gradient
from archspec.inference.native.training.derivatives import DERIVATIVES
from archspec.inference.native.training.forward import pointwise_values, product
from archspec.inference.native.training.groups import Operation
from archspec.inference.native.training.pools import pool_gradient, upsample_gradient
from archspec.ops.attention import Attention
from archspec.ops.joins import Add, Multiply
from archspec.ops.normalization import BatchNorm, LayerNorm
from archspec.ops.pooling import AvgPool, MaxPool
from archspec.ops.reshaping import Upsample
from archspec.ops.weighted import Conv, ConvTranspose


def lower_backward(builder: PassBuilder) -> None:
    group = builder.group
    values = pointwise_values(builder)
    gradient = term_of(builder.map("gradient", group.result))
    if group.has_statistics:
        mean, shift, slope = (builder.per_channel(name, group.result.shape) for name in ("mean", "shift", "slope"))
        gradient = (term_of(builder.map("result", group.result)) - mean) * slope + shift + gradient
    if not group.operands:
        builder.store(gradient, builder.map("gradient", group.result))
        return

    # By the number of an operand or an operation. What nothing needs is dropped when the builder finishes.
    gradients = {len(group.operands) + len(group.operations) - 1: gradient}
    for number, operation in reversed(list(enumerate(group.operations, start=len(group.operands)))):
        inputs = [values[source] for source in operation.inputs]
        flowing = _through(builder, number, operation, inputs, gradients[number])
        for source, term in zip(operation.inputs, flowing, strict=True):
            gradients[source] = gradients[source] + term if source in gradients else term

    for number, operand in enumerate(group.operands):
        name = "gradient", number
        if operand.gradient == "add":
            builder.store(gradients[number] + builder.map(name, operand), builder.map(name, operand))
        elif operand.gradient == "store":
            builder.store(gradients[number], builder.map(name, operand))


def _through(builder: PassBuilder, number: int, operation: Operation, inputs: list[Term], gradient: Term) -> list[Term]:
    """The gradient of each of an operation's inputs."""
    shapes = [builder.group.shape_at(source) for source in operation.inputs]
    match op := operation.op:
        case Add():
            return [gradient] * len(inputs)
        case Multiply():
            return [product([gradient, *inputs[:index], *inputs[index + 1 :]]) for index in range(len(inputs))]
        case BatchNorm():
            return [_through_batch_norm(builder, number, operation, inputs[0], gradient)]
        case LayerNorm():
            return [_through_layer_norm(builder, number, operation, op, inputs[0], gradient)]
        case Conv() | ConvTranspose():
            return [convolution_gradient(builder, number, operation, op, inputs[0], gradient)]
        case MaxPool() | AvgPool():
            return [pool_gradient(builder, op, shapes[0], inputs[0], gradient)]
        case Upsample():
            return [upsample_gradient(builder, inputs[0].shape, gradient)]
        case Attention():
            return attention_gradients(builder, op, shapes, inputs, gradient)
    return [DERIVATIVES[op.key](inputs[0], gradient, **op.model_dump())]


def _through_batch_norm(builder: PassBuilder, number: int, operation: Operation, x: Term, gradient: Term) -> Term:
    mean, scale = (builder.per_channel((number, name), operation.shape) for name in ("mean", "scale"))
    gradient = term_of(builder.store(gradient))
    sums = builder.sums((number, "sums"), (2, operation.shape[0]))
    builder.accumulate(Total(builder.target, [gradient, gradient * (x - mean)], sums))
    return gradient * scale


def _through_layer_norm(
    builder: PassBuilder, number: int, operation: Operation, op: LayerNorm, x: Term, gradient: Term
) -> Term:
    standard, inverse = builder.standardized(x, op.eps)
    gradient = term_of(builder.store(gradient))
    if operation.trains:
        sum_gradient(builder, number, "weight", gradient * standard)
        if op.bias:
            sum_gradient(builder, number, "bias", gradient)
    scaled = gradient * builder.per_channel((number, "weight"), operation.shape)
    through_mean = builder.mean(scaled, [-1])
    through_deviation = builder.mean(scaled * standard, [-1]) * standard
    return (scaled - through_mean - through_deviation) * inverse
