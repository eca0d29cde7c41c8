"""What each op's output depends on, from its `reach`."""

import itertools
import math
from collections.abc import Sequence
from typing import cast

from archspec.analysis.fields import tensors
from archspec.analysis.fields.channels import MAX_CHANNEL_RUNS, MAX_DIFFERENT, from_runs, uniform
from archspec.analysis.fields.dependence import Dependence, merge
from archspec.analysis.fields.moves import Sample, Slide, moves
from archspec.analysis.fields.tensors import LOST, TensorDependence, combined, mixed, shifted
from archspec.ops.attention import Attention
from archspec.ops.base import Op, Shape
from archspec.ops.custom import Custom
from archspec.ops.formula import Formula, terms
from archspec.ops.formula.shapes import padded
from archspec.ops.rearranging import Plan, Rearrange
from archspec.ops.reshaping import Slice


def through(op: Op, inputs: Sequence[TensorDependence], output: Shape) -> TensorDependence:
    first, shapes = inputs[0], [tensor.shape for tensor in inputs]
    match op.reach:
        case "stack":
            return tensors.joined(inputs, output)
        case "point" if len(inputs) > 1:
            return combined(inputs, output)
        case "axes":
            return _rearrange(first, cast(Rearrange, op).plan(*shapes), output)
        case "mix":
            return _attention(cast(Attention, op), inputs, output)
        case "terms":
            return _formula(cast(Formula, op), inputs)
        case "scramble" if first.shape != output:
            whole = first.channels.whole
            return _uniform(
                Dependence({}, whole.pooled, whole.scrambled or bool(whole.local), unknown=whole.unknown), output
            )
    assert len(inputs) == 1 + op.size_inputs, f"no rule says what {op.key} reads of its other inputs"
    first = _across_channels(op, first, output[0])
    space = range(1, len(first.shape))
    if op.reach == "global" or (op.reach == "resize" and op.kind == "pooling" and set(output[1:]) == {1}):
        return _pooled(mixed(first, space, range(len(output)), output))
    if op.reach == "statistics" and space:
        return _pooled(first)
    if op.reach == "declared":
        windows = cast(Custom, op).declared_windows(shapes[0])
        if windows is None:
            return _uniform(Dependence({}, first.channels.whole.pooled, unknown=True, exact=False), output)
        return shifted(first, tuple(map(Slide, windows)), output)
    return shifted(first, moves(op, shapes[0], output), output, op.pads_with_values)


def _uniform(dependence: Dependence, shape: Shape) -> TensorDependence:
    return TensorDependence(uniform(shape[0], dependence), shape)


def _pooled(tensor: TensorDependence) -> TensorDependence:
    return TensorDependence(tensor.channels.mapped(lambda each: each._replace(pooled=True)), tensor.shape)


def _across_channels(op: Op, tensor: TensorDependence, count: int) -> TensorDependence:
    """The channels that `op` makes, before it moves along any spatial axis."""
    read = op.channel_sources(0, tensor.shape)
    if read is None:
        return tensor
    source = tensors.read_across_channels(tensor, read == range(tensor.shape[0]))
    return TensorDependence(source.channels.read_by(op, tensor.shape, count), (count, *tensor.shape[1:]))


def _rearrange(tensor: TensorDependence, plan: Plan, output: Shape) -> TensorDependence:
    """Where it only moves the lowest parts of axes into the channels, each channel is a strided slice of another."""
    sides = list(zip(plan.left[1:], plan.right[1:], strict=False))
    keeps_map = len(plan.left) == len(plan.right) and all(new and old[: len(new)] == new for old, new in sides)
    few = (
        output[0] <= MAX_CHANNEL_RUNS and output[0] // tensor.shape[0] * len(tensor.channels.distinct) <= MAX_DIFFERENT
    )
    if plan.left[0] == plan.right[0] or not (keeps_map and few):
        return tensors.rearranged(tensor, plan, output)
    channels = tensors.read_across_channels(tensor, False).channels
    lowest = [old[len(new) :] for old, new in sides]
    strides = [math.prod(plan.sizes[name] for name in names) for names in lowest]
    found: dict[tuple[int, ...], Dependence] = {}
    runs = []
    for digits in itertools.product(*(range(plan.sizes[name]) for name in plan.right[0])):
        index = dict(zip(plan.right[0], digits, strict=True))
        channel, *offsets = (_position(names, index, plan) for names in (plan.left[0], *lowest))
        read = channels.dependences[channels.run(channel)]
        if (key := (id(read), *offsets)) not in found:
            found[key] = tensors.moved(read, tuple(map(Sample, strides, offsets)), tensor.shape, output)
        runs.append((1, found[key]))
    return TensorDependence(from_runs(runs), output)


def _position(names: Sequence[str], index: dict[str, int], plan: Plan) -> int:
    position = 0
    for name in names:
        position = position * plan.sizes[name] + index[name]
    return position


def _attention(op: Attention, inputs: Sequence[TensorDependence], output: Shape) -> TensorDependence:
    apart = op.layout(*(tensor.shape for tensor in inputs)).apart
    parts = [mixed(inputs[0], (0,), range(len(output)), output)]
    for tensor in inputs[-2:]:
        axes = [axis for axis in range(len(tensor.shape)) if axis not in apart]
        parts.append(mixed(tensor, axes, [axis if axis in apart else None for axis in range(len(output))], output))
    whole = combined(parts, output).channels.whole
    # A head reads only its own channels, which is taken to make no difference.
    alike = all(len(tensor.channels.dependences) == 1 for tensor in inputs)
    return _uniform(whole if alike else whole._replace(exact=False), output)


def _formula(op: Formula, inputs: Sequence[TensorDependence]) -> TensorDependence:
    known = dict(zip(op.operands, inputs, strict=True))

    def follow(term: terms.Term) -> TensorDependence:
        if not term.batched:
            return _uniform(Dependence({}), term.shape or (1,))
        if isinstance(term, terms.Name):
            return known[term.name]
        parts = list(map(follow, term.arguments))
        match term:
            case terms.Reduce():
                return mixed(parts[0], cast(Shape, term.axes), range(len(term.shape)), term.shape)
            case terms.Einsum():
                parts = [_contracted(part, axes, term) for part, axes in zip(parts, term.inputs, strict=True)]
            case terms.Index():
                return _index(parts[0], term)
            case terms.Concat():
                return _concat(parts, term)
        return combined(parts, term.shape)

    program = op.typed(*(tensor.shape for tensor in inputs))
    for name, term in program.steps:
        known[name] = follow(term)
    return follow(program.result)


def _contracted(tensor: TensorDependence, axes: tuple[str, ...], term: terms.Einsum) -> TensorDependence:
    if len(set(axes)) < len(axes):
        return _lost([tensor], term.shape)
    summed = [place for place, axis in enumerate(axes) if axis not in term.output]
    return mixed(
        tensor, summed, [axes.index(axis) if axis in axes else None for axis in term.output] or [None], term.shape
    )


def _index(tensor: TensorDependence, term: terms.Index) -> TensorDependence:
    kept, *space = (cut.kept(size) for cut, size in zip(term.cuts, tensor.shape, strict=True))
    if len(kept) < tensor.shape[0]:
        tensor = _across_channels(Slice(start=kept.start, stop=kept.stop), tensor, kept.stop - kept.start)
        tensor = TensorDependence(tensor.channels.every(kept.step), (len(kept), *tensor.shape[1:]))
    return shifted(tensor, [Sample(axis.step, axis.start) for axis in space], term.shape)


def _concat(parts: Sequence[TensorDependence], term: terms.Concat) -> TensorDependence:
    if term.axis == 0:
        return tensors.joined(parts, term.shape)
    places = [place for place, argument in enumerate(term.arguments) if argument.batched]
    if len(places) > 1:  # What a unit sees would depend on the part that it is in.
        return _lost(parts, term.shape)
    shapes = [padded(part.shape, len(term.shape)) for part in parts]
    before, shape = sum(shape[term.axis] for shape in shapes[: places[0]]), shapes[places[0]]
    offsets = [Sample(1, -before * (axis == term.axis)) for axis in range(1, len(shape))]
    return shifted(TensorDependence(tensors.stretched(parts[places[0]], shape), shape), offsets, term.shape)


def _lost(parts: Sequence[TensorDependence], output: Shape) -> TensorDependence:
    wholes = [part.channels.whole for part in parts]
    return _uniform(
        merge([each._replace(local={}) for each in wholes] + [LOST] * any(each.local for each in wholes)), output
    )
