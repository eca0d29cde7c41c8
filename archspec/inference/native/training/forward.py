"""The forward pass of a group: its result, and the moments that a BatchNorm needs of it."""

from archspec.inference.native.functions import FUNCTIONS
from archspec.inference.native.kernels.elementwise import assignment
from archspec.inference.native.kernels.moments import GatherMoments, Moments
from archspec.inference.native.planning.lowering.products import convolution, transposed_convolution
from archspec.inference.native.planning.lowering.table import Use, lower, view_shape
from archspec.inference.native.steps import Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.training.builder import PassBuilder
from archspec.inference.native.training.groups import Operation, is_pointwise
from archspec.inference.native.training.packing import TrainedFilters
from archspec.inference.native.views import View
from archspec.ops.joins import Add, Multiply
from archspec.ops.normalization import BatchNorm, LayerNorm
from archspec.ops.weighted import Conv, ConvTranspose


def lower_forward(builder: PassBuilder) -> None:
    group = builder.group
    values, result = pointwise_values(builder), builder.map("result", group.result)
    if group.operations and not is_pointwise(group.operations[-1].op):
        builder.store(_last_operation(builder, values), result)
    elif values:
        builder.store(values[-1], result)
    if group.has_statistics:
        totals = builder.sums("moments", (GatherMoments.ROWS, group.result.shape[0]), _join_shares)
        builder.accumulate(GatherMoments(builder.target, result, totals))


def _last_operation(builder: PassBuilder, values: list[Term]) -> Term | View:
    operation = builder.group.operations[-1]
    op, shape = operation.op, view_shape(builder.samples, operation.shape)
    sources = [builder.store(values[number]) for number in operation.inputs]
    shapes = [builder.group.shape_at(number) for number in operation.inputs]
    if not isinstance(op, Conv | ConvTranspose):
        return lower(op, Use(builder, sources, shapes, shape, {}))
    filters = TrainedFilters(builder, len(values), op.bias, groups=op.groups)
    if isinstance(op, ConvTranspose):
        return transposed_convolution(builder, sources[0], op.windows(shapes[0]), filters, shape)
    return convolution(builder, sources[0], op.windows(shapes[0]), filters, shape, operation.has_zeros)


def _join_shares(target: Target, totals: View, into: View) -> list[Step]:
    first, *others = (Moments.of(totals.select(share)) for share in range(totals.shape[0]))
    joined = [first, *(Moments.of(into).joined(other) for other in others)]
    return [assignment(target, moments.stored_in(into)) for moments in joined]


def pointwise_values(builder: PassBuilder) -> list[Term]:
    """A term for each operand, and then for each operation that is pointwise."""
    operands = builder.group.operands
    values = [term_of(builder.map(("operand", number), operand)) for number, operand in enumerate(operands)]
    for operation in builder.group.operations:
        if is_pointwise(operation.op):
            values.append(_value(builder, len(values), operation, [values[number] for number in operation.inputs]))
    return values


def _value(builder: PassBuilder, number: int, operation: Operation, inputs: list[Term]) -> Term:
    def vector(name: str) -> View:
        return builder.per_channel((number, name), operation.shape)

    match op := operation.op:
        case BatchNorm():
            scaled = (inputs[0] - vector("mean")) * vector("scale")
            return scaled + vector("bias") if op.affine else scaled
        case LayerNorm():
            standard, _ = builder.standardized(inputs[0], op.eps)
            scaled = standard * vector("weight")
            return scaled + vector("bias") if op.bias else scaled
        case Add():
            return sum(inputs[1:], inputs[0])
        case Multiply():
            return product(inputs)
    return FUNCTIONS[op.key](inputs[0], **op.model_dump())


def product(factors: list[Term]) -> Term:
    return factors[0] * product(factors[1:]) if len(factors) > 1 else factors[0]
