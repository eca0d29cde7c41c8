"""What a window, a shift or a resizing does to the pattern along one axis."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Protocol

from archspec.analysis.fields.patterns import MAX_RUNS, Pattern, Rational, Span
from archspec.ops import reach
from archspec.ops.base import Shape
from archspec.ops.windows import Window


class Move(Protocol):
    """Hashable, so that equal axes are worked out once."""

    def __call__(self, pattern: Pattern, /) -> Pattern: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Subsample:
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


def moves(local: reach.Reach, input: Shape, output: Shape) -> tuple[Move, ...]:
    """One move per spatial axis, or none if every unit keeps its place."""
    match local:
        case reach.Windowed(windows) | reach.Spread(windows) if all(window.is_point for window in windows):
            return ()
        case reach.Windowed(windows):
            return tuple(map(Slide, windows))
        case reach.Spread(windows):
            return tuple(map(_Spread, windows))
        case reach.Binned():
            return tuple(_Share(Fraction(size, wanted)) for size, wanted in zip(input[1:], output[1:], strict=True))
        case reach.Sampled(steps, offsets, radius):
            return tuple(Subsample(step, offset, radius) for step, offset in zip(steps, offsets, strict=True))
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
