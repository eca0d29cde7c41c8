"""What each op's output depends on, from its `reach` and from what its inputs depend on."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

from archspec.analysis.fields import tensors
from archspec.analysis.fields.channels import MAX_CHANNEL_RUNS, MAX_DIFFERENT, from_runs, uniform
from archspec.analysis.fields.dependence import Dependence, merge
from archspec.analysis.fields.layouts import FREE, Group, Layout, spelled
from archspec.analysis.fields.moves import Slide, Subsample, moves
from archspec.analysis.fields.tensors import LOST, TensorDependence, combined, mixed, shifted
from archspec.ops import reach
from archspec.ops.base import Op, Shape
from archspec.ops.formula import terms
from archspec.ops.formula.shapes import padded
from archspec.ops.rearranging import Plan
from archspec.ops.reshaping import Slice


def through(op: Op, inputs: Sequence[TensorDependence], output: Shape) -> TensorDependence:
    first = inputs[0]
    match how := op.reach([tensor.shape for tensor in inputs], output):
        case reach.Stacked():
            return tensors.joined(inputs, output)
        case reach.Same() if len(inputs) > 1 + op.size_inputs:
            return combined(inputs, output)
        case reach.Rearranged(plan):
            return _rearrange(first, plan, output)
        case reach.Mixed():
            return _mix(how, inputs, output)
        case reach.Terms(program, operands):
            return _formula(program, dict(zip(operands, inputs, strict=True)))
        case reach.Scrambled():
            whole = first.channels.whole
            lost = whole._replace(local={}, scrambled=whole.scrambled or bool(whole.local), exact=True)
            return _uniform(lost, output)
    assert len(inputs) == 1 + op.size_inputs, f"no rule says what {op.key} reads of its other inputs"
    return _along_space(op, how, _across_channels(op, first, output[0]), output)


def _along_space(op: Op, how: reach.Reach, tensor: TensorDependence, output: Shape) -> TensorDependence:
    space = range(1, len(tensor.shape))
    match how:
        case reach.Global():
            return _flagged(mixed(tensor, space, range(len(output)), output), pooled=True)
        case reach.Normalized() if space:
            return _flagged(tensor, pooled=True)
        case reach.Unknown():
            return _uniform(Dependence({}, tensor.channels.whole.pooled, unknown=True, exact=False), output)
        case reach.Framed(window):
            frames = shifted(tensor, [Slide(window)], (output[0], output[2]), op.pads_with_values)
            return mixed(frames, (), (0, None, 1), output)
    return shifted(tensor, moves(how, tensor.shape, output), output, op.pads_with_values)


def _uniform(dependence: Dependence, shape: Shape) -> TensorDependence:
    return TensorDependence(uniform(shape[0], dependence), shape)


def _flagged(tensor: TensorDependence, **flags: Any) -> TensorDependence:
    return TensorDependence(tensor.channels.mapped(lambda each: each._replace(**flags)), tensor.shape)


def _across_channels(op: Op, tensor: TensorDependence, count: int) -> TensorDependence:
    """The channels that `op` makes, before it moves along any spatial axis."""
    read = op.channel_sources(0, tensor.shape)
    if read is None:
        return tensor
    source = tensors.read_across_channels(tensor, read == range(tensor.shape[0]))
    return TensorDependence(source.channels.read_by(op, tensor.shape, count), (count, *tensor.shape[1:]))


def _rearrange(tensor: TensorDependence, plan: Plan, output: Shape) -> TensorDependence:
    sides = zip(plan.left[1:], plan.right[1:], strict=False)
    keeps_map = len(plan.left) == len(plan.right) and all(new and old[: len(new)] == new for old, new in sides)
    kinds_of_channel = output[0] // tensor.shape[0] * len(tensor.channels.distinct)
    is_small = output[0] <= MAX_CHANNEL_RUNS and kinds_of_channel <= MAX_DIFFERENT
    if plan.left[0] != plan.right[0] and keeps_map and is_small:
        return _unshuffle(tensor, plan, output)
    return tensors.rearranged(tensor, plan, output)


def _unshuffle(tensor: TensorDependence, plan: Plan, output: Shape) -> TensorDependence:
    """After `c (h p) -> (c p) h`, each channel is a strided slice of one of the input's."""
    channels = tensors.read_across_channels(tensor, False).channels
    lowest = [old[len(new) :] for old, new in zip(plan.left[1:], plan.right[1:], strict=True)]
    strides = [math.prod(plan.sizes[name] for name in names) for names in lowest]
    found: dict[tuple[int, ...], Dependence] = {}
    runs = []
    for digits in itertools.product(*(range(plan.sizes[name]) for name in plan.right[0])):
        index = dict(zip(plan.right[0], digits, strict=True))
        channel, *offsets = (_position(names, index, plan) for names in (plan.left[0], *lowest))
        read = channels.dependences[channels.run(channel)]
        if (key := (id(read), *offsets)) not in found:
            found[key] = tensors.moved(read, tuple(map(Subsample, strides, offsets)), tensor.shape, output)
        runs.append((1, found[key]))
    return TensorDependence(from_runs(runs), output)


def _position(names: Sequence[str], index: dict[str, int], plan: Plan) -> int:
    position = 0
    for name in names:
        position = position * plan.sizes[name] + index[name]
    return position


def _mix(how: reach.Mixed, inputs: Sequence[TensorDependence], output: Shape) -> TensorDependence:
    parts = [mixed(inputs[read.input], read.mixed, read.kept, output) for read in how.reads]
    whole = combined(parts, output).channels.whole
    # A head of attention reads only its own channels, which is taken to make no difference.
    are_alike = all(len(tensor.channels.dependences) == 1 for tensor in inputs)
    whole = whole._replace(exact=whole.exact and are_alike, bounded=whole.bounded or how.is_bound)
    return _uniform(whole, output)


def _formula(program: terms.Program, known: dict[str, TensorDependence]) -> TensorDependence:
    def follow(term: terms.Term) -> TensorDependence:
        if not term.batched:
            return _uniform(Dependence({}), term.shape or (1,))
        if isinstance(term, terms.Name):
            return known[term.name]
        parts = list(map(follow, term.arguments))
        match term:
            case terms.Reduce():
                return _along_axes(parts[0], term)
            case terms.Einsum():
                parts = [_contracted(part, axes, term) for part, axes in zip(parts, term.inputs, strict=True)]
            case terms.Index():
                return _index(parts[0], term)
            case terms.Concat():
                return _concat(parts, term)
        return combined(parts, term.shape)

    for name, term in program.steps:
        known[name] = follow(term)
    return follow(program.result)


def _along_axes(tensor: TensorDependence, term: terms.Reduce) -> TensorDependence:
    axes = cast(Shape, term.axes)
    result = mixed(tensor, axes, range(len(term.shape)), term.shape)
    if term.function not in ("cumsum", "flip"):
        return result
    # Each value reads only some of those along the axes, which matters unless they all see the same.
    groups = (group for _, layout in tensor.channels.whole.local for group in _groups(layout, tensor.shape, axes))
    differ = any(digit.axis != FREE for group in groups for digit in group)
    return _flagged(result, bounded=True) if differ or len(tensor.channels.dependences) > 1 else result


def _groups(layout: Layout, shape: Shape, axes: Sequence[int]) -> list[Group]:
    groups = spelled(layout, shape)
    return [groups[axis] for axis in axes]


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
    return shifted(tensor, [Subsample(axis.step, axis.start) for axis in space], term.shape)


def _concat(parts: Sequence[TensorDependence], term: terms.Concat) -> TensorDependence:
    if term.axis == 0:
        return tensors.joined(parts, term.shape)
    places = [place for place, argument in enumerate(term.arguments) if argument.batched]
    if len(places) > 1:  # What a unit sees would depend on the part that it is in.
        return _lost(parts, term.shape)
    shapes = [padded(part.shape, len(term.shape)) for part in parts]
    before, shape = sum(shape[term.axis] for shape in shapes[: places[0]]), shapes[places[0]]
    offsets = [Subsample(1, -before if axis == term.axis else 0) for axis in range(1, len(shape))]
    return shifted(TensorDependence(tensors.stretched(parts[places[0]], shape), shape), offsets, term.shape)


def _lost(parts: Sequence[TensorDependence], output: Shape) -> TensorDependence:
    wholes = [part.channels.whole for part in parts]
    flags = [whole._replace(local={}) for whole in wholes]
    if any(whole.local for whole in wholes):
        flags.append(LOST)
    return _uniform(merge(flags), output)
