"""The gradients of pools and upsampling. Each position of the input gathers from the windows that it lies in."""

import itertools
from collections.abc import Sequence

from archspec.inference.native.functions import if_less
from archspec.inference.native.kernels.depthwise import Depthwise
from archspec.inference.native.kernels.sliding import all_taps
from archspec.inference.native.planning.fusion import StepBuilder
from archspec.inference.native.planning.lowering.pools import window_shares
from archspec.inference.native.planning.lowering.products import phases_of
from archspec.inference.native.terms import Term, apply, term_of
from archspec.inference.native.views import Shape, View, new_map
from archspec.ops.pooling import AvgPool, MaxPool
from archspec.ops.windows import Window


def pool_gradient(builder: StepBuilder, op: MaxPool | AvgPool, shape: Shape, input: Term, gradient: Term) -> Term:
    """`shape` is one sample's of the input. A maximum's gradient goes to the first of equal values, as in torch."""
    windows = op.windows(shape)
    winners = None
    if isinstance(op, MaxPool):
        winners = _winners(builder, builder.store(input), windows, gradient.shape)
    else:
        gradient = gradient * window_shares(op, shape, gradient.shape)
    flowing, result = builder.store(gradient), new_map(input.shape)
    numbers = {taps: number for number, taps in enumerate(all_taps(windows))}
    for phase in phases_of(windows, flowing.shape, input.shape):
        part = result.crop(phase.box)
        if not all(phase.taps):
            builder.store(term_of(0), part)
            continue
        shares = _taps(builder, flowing, phase.windows, part.shape, "add")
        if winners:
            chosen = _taps(builder, winners, phase.windows, part.shape, "add")
            own = [numbers[taps] for taps in itertools.product(*phase.taps)]
            shares = [_if_equal(*each) for each in zip(chosen, own, shares, strict=True)]
        builder.store(sum(shares[1:], shares[0]), part)
    return term_of(result)


def upsample_gradient(builder: StepBuilder, shape: Shape, gradient: Term) -> Term:
    """Each value of an input view of that `shape` was repeated over a window, so its gradient is that window's sum."""
    factors = [after // before for before, after in zip(shape[1:-1], gradient.shape[1:-1], strict=True)]
    windows = [Window(factor, factor, 1, 0, 0) for factor in factors]
    return term_of(builder.run(Depthwise(builder.target, shape, builder.store(gradient), windows)))


def _if_equal(winner: Term, number: int, share: Term) -> Term:
    return if_less(apply("abs", winner - number), 0.5, share, 0)


def _winners(builder: StepBuilder, source: View, windows: Sequence[Window], shape: Shape) -> View:
    """For each window, the number of the tap that holds its maximum."""
    best, *others = _taps(builder, source, windows, shape, "maximum")
    winner = term_of(0)
    for number, value in enumerate(others, start=1):
        winner = if_less(best, value, number, winner)
        best = if_less(best, value, value, best)
    return builder.store(winner, new_map(shape))


def _taps(builder: StepBuilder, source: View, windows: Sequence[Window], shape: Shape, primitive: str) -> list[Term]:
    """The source as each tap of the windows sees it. The padding is neutral for the `primitive`."""
    spans = [(count - 1) * window.stride + window.extent for window, count in zip(windows, shape[1:], strict=False)]
    margins = [
        Window(1, 1, 1, window.before, span - window.before - size)
        for window, span, size in zip(windows, spans, source.shape[1:], strict=False)
    ]
    if any(margin.before or margin.after > 0 for margin in margins):
        source = builder.run(Depthwise(builder.target, (shape[0], *spans, shape[-1]), source, margins, primitive))
    seen = []
    for taps in all_taps(windows):
        places = (
            range(tap * window.dilation, tap * window.dilation + count * window.stride, window.stride)
            for tap, window, count in zip(taps, windows, shape[1:], strict=False)
        )
        seen.append(term_of(source.crop((range(shape[0]), *places, range(shape[-1])))))
    return seen
