"""The forward pass of a group: its result, and the sums that a BatchNorm needs of it."""

from archspec.inference.native.functions import FUNCTIONS
from archspec.inference.native.kernels.totals import Total
from archspec.inference.native.planning.lowering.table import Use, lower, view_shape
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.training.builder import PassBuilder
from archspec.inference.native.training.groups import Operation, is_pointwise
from archspec.ops.base import Shape
from archspec.ops.joins import Add, Multiply
from archspec.ops.normalization import BatchNorm


def lower_forward(builder: PassBuilder) -> None:
    group = builder.group
    values = pointwise_values(builder)
    value = values[-1]
    if group.operations and not is_pointwise((last := group.operations[-1]).op):
        source = builder.store(values[last.inputs[0]])
        shape = view_shape(builder.samples, last.shape)
        lowered = lower(last.op, Use(builder, [source], [input_shape(builder, last)], shape, builder.tensors))
        value = term_of(lowered)
    result = term_of(builder.store(value, builder.map("result", group.result)))
    if group.has_statistics:
        sums = builder.sums("statistics", (2, group.result.shape[0]))
        builder.accumulate(Total(builder.target, [result, result * result], sums))


def input_shape(builder: PassBuilder, operation: Operation) -> Shape:
    shapes = [each.shape for each in builder.group.operands] + [each.shape for each in builder.group.operations]
    return shapes[operation.inputs[0]]


def pointwise_values(builder: PassBuilder) -> list[Term]:
    """A term for each operand, and then for each operation up to a convolution or a pool."""
    operands = builder.group.operands
    values = [term_of(builder.map(("operand", place), operand)) for place, operand in enumerate(operands)]
    for operation in builder.group.operations:
        op, inputs = operation.op, [values[place] for place in operation.inputs]
        if isinstance(op, BatchNorm):
            mean, scale, bias = norm_vectors(builder, len(values), operation)
            values.append((inputs[0] - mean) * scale + bias)
        elif isinstance(op, Add):
            values.append(sum(inputs[1:], inputs[0]))
        elif isinstance(op, Multiply):
            values.append(product(inputs))
        elif is_pointwise(op):
            values.append(FUNCTIONS[op.key](inputs[0], **op.model_dump()))
    return values


def norm_vectors(builder: PassBuilder, place: int, operation: Operation) -> list[Term]:
    """The mean, the scale and the bias of the BatchNorm at this place of the group."""
    return [builder.per_channel(f"{place}.{name}", len(operation.shape)) for name in ("mean", "scale", "bias")]


def product(factors: list[Term]) -> Term:
    return factors[0] * product(factors[1:]) if len(factors) > 1 else factors[0]
