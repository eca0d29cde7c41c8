"""What the channels of a tensor depend on, after each of the few things that ops do to axes."""

from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from typing import NamedTuple

from archspec.analysis.fields import layouts
from archspec.analysis.fields.channels import Channels, concatenate, overlay, uniform
from archspec.analysis.fields.dependence import AxisField, Dependence, merge
from archspec.analysis.fields.layouts import FREE, LENGTHENED, Digit, Group
from archspec.analysis.fields.moves import Move, Slide, Subsample
from archspec.analysis.fields.patterns import Pattern
from archspec.ops.base import Shape
from archspec.ops.rearranging import Plan
from archspec.ops.windows import Window

GLOBAL = Dependence({}, pooled=True)
LOST = Dependence({}, scrambled=True, exact=False)

AxisFields = Sequence[AxisField]


class TensorDependence(NamedTuple):
    channels: Channels
    shape: Shape


def moved(
    dependence: Dependence, moves: Sequence[Move], input: Shape, output: Shape, pads_with_values: bool = False
) -> Dependence:
    """After one move along each of the tensor's spatial axes."""
    if all(layout is None for _, layout in dependence.local):
        return dependence.after(moves, list(zip(input[1:], output[1:], strict=True)), pads_with_values)

    def change(source: int, fields: AxisFields, groups: list[Group]) -> Dependence:
        fields, sizes = list(fields), layouts.map_sizes(groups, len(fields))
        for axis, move in enumerate(moves, start=1):
            group = groups[axis]
            if all(digit.axis == FREE for digit in group):
                groups[axis] = layouts.fused([Digit(output[axis])])
            elif len(group) == 1 and group[0].size == sizes[group[0].axis]:
                fields[group[0].axis] = fields[group[0].axis].after(move)
                groups[axis] = layouts.fused([group[0]._replace(size=output[axis])])
            elif move(Pattern()) == Pattern() and input[axis] == output[axis]:
                continue
            elif isinstance(move, Subsample) and move.step == 1 and input[axis] - output[axis] <= move.offset <= 0:
                groups[axis] = group if LENGTHENED in group else (LENGTHENED, *group)
            else:
                return LOST
        return _placed(source, fields, groups)

    return _each(dependence, input, change)


def shifted(
    tensor: TensorDependence, moves: Sequence[Move], output: Shape, pads_with_values: bool = False
) -> TensorDependence:
    """`moved` for all channels."""
    if not moves:
        return TensorDependence(tensor.channels, output)
    return TensorDependence(
        tensor.channels.mapped(lambda each: moved(each, moves, tensor.shape, output, pads_with_values)), output
    )


def mixed(
    tensor: TensorDependence, axes: Collection[int], sources: Sequence[int | None], output: Shape
) -> TensorDependence:
    """Each unit reads all positions along `axes`. Each of the output's axes is one of the tensor's, or a new one."""
    shape = tensor.shape
    covers_space = any(axes) and all(axis in axes or shape[axis] == 1 for axis in range(1, len(shape)))

    def change(source: int, fields: AxisFields, groups: list[Group]) -> Dependence:
        groups, blocks, exact = layouts.pooled(groups, axes, len(fields))
        has_pooled = covers_space or max(blocks) > 1
        if has_pooled and max(layouts.map_sizes(groups, len(fields))) == 1:
            return GLOBAL
        fields = list(map(_pooled_in_blocks, fields, blocks))
        return _placed(source, fields, _continued(groups, shape, sources, output))._replace(exact=exact)

    def mix(dependence: Dependence) -> Dependence:
        if covers_space and (dependence.scrambled or dependence.unknown):
            dependence = Dependence(dependence.local, pooled=True, bounded=dependence.bounded)
        return _each(dependence, shape, change)

    channels = tensor.channels
    if 0 in axes or sources[0] != 0 or shape[0] != output[0]:
        channels = uniform(output[0], channels.whole if 0 in axes else channels.any_one)
    return TensorDependence(channels.mapped(mix), output)


def _pooled_in_blocks(field: AxisField, block: int) -> AxisField:
    return field.after(Slide(Window(block, block, 1, 0, 0)))


def _continued(groups: Sequence[Group], shape: Shape, sources: Sequence[int | None], output: Shape) -> list[Group]:
    """For each of the output's axes, the digits of the axis that it continues at the same size, or else free ones."""
    return [
        groups[axis] if axis is not None and shape[axis] == size else layouts.fused([Digit(size)])
        for axis, size in zip(sources, output, strict=True)
    ]


def stretched(tensor: TensorDependence, output: Shape) -> Channels:
    """As an operand of arithmetic: its axes of size 1, and those that it lacks at its end, broadcast."""
    if tensor.shape[1:] == output[1:]:
        return tensor.channels
    return mixed(
        tensor, (), [axis if axis < len(tensor.shape) else None for axis in range(len(output))], output
    ).channels


def combined(tensors: Sequence[TensorDependence], output: Shape) -> TensorDependence:
    """Each unit reads its own position in all the tensors."""
    return TensorDependence(overlay([stretched(tensor, output) for tensor in tensors], output[0]), output)


def read_across_channels(tensor: TensorDependence, reads_all: bool) -> TensorDependence:
    """For an op that mixes or moves channels, where those may stand for positions."""
    if not any(layout and layout[0] for _, layout in tensor.channels.whole.local):
        return tensor
    result = mixed(tensor, (0,), range(len(tensor.shape)), tensor.shape)
    return (
        result
        if reads_all
        else TensorDependence(uniform(tensor.shape[0], result.channels.whole._replace(exact=False)), tensor.shape)
    )


def joined(tensors: Sequence[TensorDependence], output: Shape) -> TensorDependence:
    """One after another along the channels."""
    parts = (read_across_channels(tensor, False) for tensor in tensors)
    return TensorDependence(concatenate([stretched(part, (part.shape[0], *output[1:])) for part in parts]), output)


def rearranged(tensor: TensorDependence, plan: Plan, output: Shape) -> TensorDependence:
    def change(source: int, fields: AxisFields, groups: list[Group]) -> Dependence:
        found = layouts.rearranged(groups, plan)
        return LOST if found is None else _placed(source, fields, found)

    channels = tensor.channels if plan.left[0] == plan.right[0] else uniform(output[0], tensor.channels.any_one)
    return TensorDependence(channels.mapped(lambda each: _each(each, tensor.shape, change)), output)


def _each(
    dependence: Dependence, shape: Shape, change: Callable[[int, AxisFields, list[Group]], Dependence]
) -> Dependence:
    local = dependence.local.items()
    changed = [change(source, fields, layouts.spelled(layout, shape)) for (source, layout), fields in local]
    return merge([dependence._replace(local={}), *changed]) if changed else dependence


def _placed(source: int, fields: AxisFields, groups: Sequence[Group]) -> Dependence:
    """In the plainest layout: where the tensor's axes are the map's again, that is none."""
    fields, groups, sizes = list(fields), list(groups), layouts.map_sizes(groups, len(fields))
    for axis, group in enumerate(groups[1:], start=1):
        # Free digits below a whole axis of the map repeat its units, as upsampling does.
        if len(group) == 2 and group[0].axis >= 0 and group[1].axis == FREE and group[0].size == sizes[group[0].axis]:
            fields[group[0].axis] = fields[group[0].axis].after(Subsample(Fraction(1, group[1].size)))
            groups[axis] = (group[0]._replace(size=group[0].size * group[1].size),)
    layout = tuple(group if any(digit.axis != FREE for digit in group) else () for group in groups)
    own = [
        (),
        *(layouts.fused([Digit(size, axis)]) for axis, size in enumerate(layouts.map_sizes(layout, len(fields)))),
    ]
    if list(layout) != own:
        return Dependence({(source, layout): tuple(fields)})
    repeated = [bool(group) and not kept for group, kept in zip(groups[1:], layout[1:], strict=True)]
    fields = [field.after(Subsample(0)) if same else field for field, same in zip(fields, repeated, strict=True)]
    return Dependence({(source, None): tuple(fields)})
