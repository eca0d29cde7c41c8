"""What each op does to a pattern along each axis, from the op's `reach`."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Protocol, cast

from archspec.analysis.fields.patterns import MAX_RUNS, Pattern, Rational, Span
from archspec.ops.base import Op, Shape, per_axis
from archspec.ops.reshaping import Shift, Upsample
from archspec.ops.windows import Sliding, Window

_RADIUS = {"linear": 1, "bilinear": 1, "trilinear": 1, "bicubic": 2}
# The ratios of input to output size for which torch ignores the factor. The linear modes do so for equal sizes.
_BY_SIZE = {"nearest": (1, Fraction(1, 2)), "bicubic": ()}


class Move(Protocol):
    """Hashable, so that equal axes are worked out once."""

    def __call__(self, pattern: Pattern, /) -> Pattern: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Sample:
    """See `Pattern.sample`."""

    step: Rational = 1
    offset: Rational = 0
    radius: int = 0

    def __call__(self, pattern: Pattern) -> Pattern:
        return pattern.sample(self.step, self.offset, self.radius)


@dataclass(frozen=True)
class Slide:
    window: Window

    def __call__(self, pattern: Pattern) -> Pattern:
        kernel, stride, dilation, before, _ = self.window
        return pattern.window(kernel, dilation, -before).sample(stride)


@dataclass(frozen=True)
class _Spread:
    """Output o reads every input i for which `stride * i + dilation * tap - before` is o."""

    window: Window

    def __call__(self, pattern: Pattern) -> Pattern:
        kernel, stride, dilation, before, _ = self.window
        if dilation == 1 and kernel >= stride:  # No gaps, so the runs stay few however often this is repeated.
            first, last = Fraction(before - kernel + stride, stride), Fraction(before, stride)
            return pattern.between(Fraction(1, stride), first, last, kernel // stride)
        return pattern.spread(stride).window(kernel, dilation, before - self.window.extent + 1)


@dataclass(frozen=True)
class _Share:
    """Output o reads from floor(o * ratio) to just before ceil((o + 1) * ratio), as in an adaptive pool."""

    ratio: Fraction

    def __call__(self, pattern: Pattern) -> Pattern:
        last = self.ratio - Fraction(1, self.ratio.denominator)
        return pattern.between(self.ratio, 0, last, int(last) + 1)


@lru_cache(maxsize=1024)
def moves(op: Op, input: Shape, output: Shape) -> tuple[Move, ...]:
    """One move per spatial axis, or none if every unit keeps its place."""
    if op.reach in ("window", "spread"):
        windows = cast(Sliding, op).windows(input)
        if all(window == (1, 1, window.dilation, 0, 0) for window in windows):
            return ()
        return tuple(map(Slide if op.reach == "window" else _Spread, windows))
    if op.reach == "resize":
        return _resize(op, input, output)
    if isinstance(op, Shift) and (any(starts := op.starts(input, output)) or input[1:] != output[1:]):
        return tuple(Sample(1, start) for start in starts)
    return ()


@lru_cache(maxsize=1024)
def padding_only_units(move: Move, padding_only: int, size: int, units: int) -> int:
    """After a move along an axis of `size`, a bit for each unit that reads only padding and such units."""
    if max(size, units) > MAX_RUNS:
        return 0
    seeing, pattern = ~padding_only & (1 << size) - 1, move(Pattern())
    gap = move.window.dilation if isinstance(move, Slide) else 1

    def sees(span: Span) -> bool:
        if span is None:
            return False
        first, last = math.floor(span[0]), math.ceil(span[1])
        return any(seeing >> place & 1 for place in range(max(first, first % gap), min(last + 1, size), gap))

    return sum(1 << unit for unit in range(units) if not sees(pattern.at(unit)))


def _resize(op: Op, input: Shape, output: Shape) -> tuple[Move, ...]:
    ratios = [Fraction(size, wanted) for size, wanted in zip(input[1:], output[1:], strict=True)]
    if not isinstance(op, Upsample) or op.mode == "area":
        return tuple(map(_Share, ratios))
    if op.align_corners:
        sizes = zip(input[1:], output[1:], strict=True)
        gaps = (Fraction(size - 1, wanted - 1) if wanted > 1 else Fraction(0) for size, wanted in sizes)
        return tuple(Sample(gap, 0, _RADIUS[op.mode]) for gap in gaps)
    if op.scale is not None:
        # torch places units by the factor as given, not by the rounded size, but for its shortcuts. 0.1 means a tenth.
        factors = per_axis(op.scale, input, "scale")
        given = [1 / (Fraction(factor).limit_denominator(10**6) or Fraction(factor)) for factor in factors]
        ratios = [
            ratio if ratio in _BY_SIZE.get(op.mode, (1,)) else factor
            for ratio, factor in zip(ratios, given, strict=True)
        ]
    if op.mode == "nearest":
        return tuple(map(Sample, ratios))
    return tuple(Sample(ratio, (ratio - 1) / 2, _RADIUS[op.mode]) for ratio in ratios)
