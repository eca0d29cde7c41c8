"""The ops that move values: views where strides can say it, and else copies."""

import itertools
import math
from collections.abc import Sequence

from archspec.inference.native.kernels.shuffle import MOST_GROUPS, Shuffle
from archspec.inference.native.planning.fusion import Unsupported
from archspec.inference.native.planning.lowering.table import Use, lower, view_axis
from archspec.inference.native.views import Shape, View, new_map
from archspec.ops import rearranging, reshaping


def _channels_first(view: View) -> View:
    last = len(view.shape) - 1
    return view.permute([0, last, *range(1, last)])


def _moved(use: Use, sizes: Shape, order: Sequence[int]) -> View:
    """Splits the axes of a sample into these, puts them in that order, and joins them to give the result's."""
    samples, last = use.shape[0], len(use.shape) - 1
    interleaves = list(order) == [1, 0, *range(2, len(sizes))] and sizes[0] * sizes[1] == use.shape[-1]
    if interleaves and use.inputs[0].shape == use.shape and sizes[0] <= MOST_GROUPS:
        return use.builder.run(Shuffle(use.builder.target, use.builder.channels_last(use.inputs[0]), sizes[0]))
    source = _channels_first(use.inputs[0]).reshaped((samples, *sizes))
    source = source.permute([0, *(1 + axis for axis in order)])
    same = source.reshape((samples, use.shape[-1], *use.shape[1:-1]))
    result = new_map(use.shape)
    if same:
        if (view := same.permute([0, *range(2, last + 1), 1])).has_adjacent_channels:
            return view
        use.builder.originals[result] = view
    slots = _channels_first(result).reshaped(source.shape)
    # The longest axes take the places of the rows and the channels, along which the copy is shared among threads.
    ranks = [(size == 1, -stride) for size, stride in zip(slots.shape, slots.strides, strict=True)]
    axes = sorted(range(1, len(sizes) + 1), key=ranks.__getitem__)
    source, slots = (
        view.permute([0, *axes]).split(0, samples) if len(axes) < 2 else view.permute([0, *axes])
        for view in (source, slots)
    )
    use.builder.store(source, slots)
    return result


@lower.register
def _rearrange(op: rearranging.Rearrange, use: Use) -> View:
    plan = op.plan(*use.shapes)
    return _moved(use, tuple(plan.sizes[name] for group in plan.left for name in group) or (1,), plan.order or [0])


@lower.register
def _channel_shuffle(op: reshaping.ChannelShuffle, use: Use) -> View:
    channels, *spatial = use.shapes[0]
    return _moved(use, (op.groups, channels // op.groups, *spatial), [1, 0, *range(2, len(spatial) + 2)])


@lower.register
def _reshape(op: reshaping.Flatten | reshaping.Reshape, use: Use) -> View:
    """Both shapes must be made of the same smaller axes."""
    shapes = use.shapes[0], (use.shape[-1], *use.shape[1:-1])
    ends = sorted({math.prod(shape[:axis]) for shape in shapes for axis in range(len(shape) + 1)})
    if any(end % start for start, end in itertools.pairwise(ends)):
        raise Unsupported
    sizes = tuple(end // start for start, end in itertools.pairwise(ends)) or (1,)
    return _moved(use, sizes, range(len(sizes)))


@lower.register
def _identity(op: reshaping.Identity, use: Use) -> View:
    return use.inputs[0]


@lower.register
def _slice(op: reshaping.Slice, use: Use) -> View:
    return use.inputs[0].narrow(view_axis(op.axis(use.shapes[0]), use.shape), op.kept(use.shapes[0]))


@lower.register
def _crop(op: reshaping.Crop, use: Use) -> View:
    sizes = use.shape[1:-1]
    starts = op.starts(use.shapes[0], (use.shape[-1], *sizes))
    kept = (range(start, start + size) for start, size in zip(starts, sizes, strict=True))
    return use.inputs[0].crop((range(use.shape[0]), *kept, range(use.shape[-1])))
