"""Which stretch of an input each unit along one axis sees.

The map is taken to go on past its borders, so the answer repeats: after `period` units it has moved on by `advance`
input pixels. One period is stored as runs of units that see the same, so upsampling by 2**40 still costs one run.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

# Past this many runs in a period, a pattern is replaced by the straight band that holds it.
MAX_RUNS = 4096

Rational = int | Fraction  # Whole, except in such a band.
Span = tuple[Rational, Rational] | None  # The first and last pixel seen. None: a gap left by a transposed conv.


def hull(spans: Iterable[Span]) -> Span:
    seen = [span for span in spans if span]
    return (min([first for first, _ in seen]), max([last for _, last in seen])) if seen else None


class Pattern(NamedTuple):
    """What the units see by all the paths that have one stride."""

    period: int = 1
    advance: Rational = 1
    starts: tuple[int, ...] = (0,)  # The first unit of each run.
    spans: tuple[Span, ...] = ((0, 0),)
    exact: bool = True

    @property
    def stride(self) -> Rational:
        return self.advance if self.period == 1 else Fraction(self.advance, self.period)

    @property
    def gaps(self) -> tuple[int, ...]:
        """Where the runs of gaps start."""
        return tuple(start for start, span in zip(self.starts, self.spans, strict=True) if not span)

    def at(self, unit: int) -> Span:
        periods, phase = divmod(unit, self.period)
        span = self.spans[bisect_right(self.starts, phase) - 1]
        return span and (span[0] + periods * self.advance, span[1] + periods * self.advance)

    def extent(self, units: int) -> int:
        """The most pixels that one of the first `units` units spans; 0 if all are gaps."""
        spans = self.spans[: bisect_right(self.starts, units - 1)]
        return max([int(span[1] - span[0]) + 1 for span in spans if span], default=0)

    def breaks(self, units: int) -> list[int]:
        """Where runs start among the first `units` units, which are whole periods."""
        return [base + start for base in range(0, units, self.period) for start in self.starts]

    def band(self) -> "Pattern":
        """The narrowest pattern of period 1 that holds this one."""
        if self.period == 1:
            return self
        stride = self.stride
        runs = zip(self.starts, (*self.starts[1:], self.period), self.spans, strict=True)
        bounds = hull(span and (span[0] - stride * (stop - 1), span[1] - stride * start) for start, stop, span in runs)
        return _band(stride, bounds)

    def window(self, taps: int, gap: int = 1, first: int = 0) -> "Pattern":
        """Unit i reads `taps` units that lie `gap` apart, from unit i + `first` on."""
        if self.period == 1:
            span, last = self.spans[0], first + (taps - 1) * gap
            span = span and (span[0] + first * self.advance, span[1] + last * self.advance)
            return Pattern(1, self.advance, (0,), (span,), self.exact)
        # Doubling keeps the cost logarithmic in the kernel's size.
        result, covered = self.sample(1, first), 1
        while covered < taps:
            more = min(covered, taps - covered)
            result, covered = unite([result, result.sample(1, more * gap)]), covered + more
        return result

    def sample(self, step: Rational, offset: Rational = 0, radius: int = 0) -> "Pattern":
        """Unit i reads the unit at `step * i + offset`, rounded down.

        With a `radius`, a position between two units reads that many units on each side, as interpolation does.
        """
        if step == 1 and offset == 0:
            return self
        if step == 0:
            return Pattern(1, 0, (0,), (self.at(math.floor(offset)),), self.exact)
        repeats = step.numerator // math.gcd(step.numerator, self.period)
        period = repeats * self.period * step.denominator // step.numerator
        # Positions are counted in whole fractions of a unit, since Fraction is slow.
        scale = math.lcm(step.denominator, offset.denominator)
        pace, origin = int(step * scale), int(offset * scale)

        def seen(unit: int) -> Span:
            below, remainder = divmod(pace * unit + origin, scale)
            if remainder and radius:
                return hull(map(self.at, range(below - radius + 1, below + radius + 1)))
            return self.at(below)

        changes = repeats * len(self.starts) * (4 * radius + 2 if radius else 1)
        if min(period, changes) > MAX_RUNS:
            return self._sampled_band(step, offset - (radius or Fraction(scale - 1, scale)), offset + radius)
        units: Iterable[int] = range(period)
        if changes < period:
            # What a unit sees changes only where its position reaches or passes a unit near the start of a run.
            marks = (mark + by for mark in self.breaks(repeats * self.period) for by in range(-radius, radius + 1))
            reaching = [-((origin - mark * scale) // pace) for mark in marks]
            units = {(unit + by) % period for unit in reaching for by in range(2 if radius else 1)}
        return _tabulate(period, self.advance * repeats, units, seen, self.exact)

    def _sampled_band(self, step: Rational, lowest: Rational, highest: Rational) -> "Pattern":
        """The band in which unit i reads from `step * i + lowest` to `step * i + highest`."""
        band = self.band()
        span = band.spans[0]
        span = span and (span[0] + lowest * band.advance, span[1] + highest * band.advance)
        return _band(band.advance * step, span)

    def between(self, step: Rational, first: Rational, last: Rational, least: int) -> "Pattern":
        """Unit i reads from `step * i + first` to `step * i + last`, rounded down: `least` units, or one more."""
        stretches = self.window(least)
        return unite([stretches.sample(step, first), stretches.sample(step, last - least + 1)])

    def spread(self, stride: int) -> "Pattern":
        """The units moved `stride` apart, with gaps between them."""
        if stride == 1:
            return self
        source = self if 2 * self.period <= MAX_RUNS else self.band()
        units = [unit * stride + by for unit in range(source.period) for by in (0, 1)]

        def seen(unit: int) -> Span:
            return None if unit % stride else source.at(unit // stride)

        return _tabulate(source.period * stride, source.advance, units, seen, source.exact)

    def fits_in(self, other: "Pattern") -> bool:
        """Whether, moved along the input, this lies within `other` at every unit. The strides must be equal."""
        common = _common_runs([self, other])
        if common is None:
            return False
        least, most = [], []
        for unit in common[1]:
            inner, outer = self.at(unit), other.at(unit)
            if inner and outer:
                least.append(outer[0] - inner[0])
                most.append(outer[1] - inner[1])
            elif inner or outer:
                return False
        return not least or max(least) <= min(most)


def unite(patterns: Sequence[Pattern]) -> Pattern:
    """What units see by any of several patterns of equal stride."""
    if len(patterns) == 1:
        return patterns[0]
    exact = all([pattern.exact for pattern in patterns])  # noqa: C419 (a list is faster, and joins can be huge)
    if max([pattern.period for pattern in patterns]) == 1:
        return Pattern(1, patterns[0].advance, (0,), (hull([pattern.spans[0] for pattern in patterns]),), exact)
    common = _common_runs(patterns)
    if common is None:
        return unite([pattern.band() for pattern in patterns])
    period, units = common
    advance = patterns[0].advance * (period // patterns[0].period)
    return _tabulate(period, advance, units, lambda unit: hull([pattern.at(unit) for pattern in patterns]), exact)


def _common_runs(patterns: Sequence[Pattern]) -> tuple[int, set[int]] | None:
    """The period that patterns share and where their runs start in it, unless those are too many."""
    period = math.lcm(*{pattern.period for pattern in patterns})
    if any(period // pattern.period * len(pattern.starts) > MAX_RUNS for pattern in patterns):
        return None
    units = {unit for pattern in patterns for unit in pattern.breaks(period)}
    return (period, units) if len(units) <= MAX_RUNS else None


def _tabulate(
    period: int, advance: Rational, units: Iterable[int], seen: Callable[[int], Span], exact: bool
) -> Pattern:
    """The pattern in which each unit sees `seen(unit)`, which changes only at `units`."""
    starts, spans = [0], [seen(0)]
    for unit in sorted(units):
        if unit and (span := seen(unit)) != spans[-1]:
            starts.append(unit)
            spans.append(span)
    return Pattern(period, advance, tuple(starts), tuple(spans), exact)


def _band(stride: Rational, span: Span) -> Pattern:
    # Rounded outwards, so that denominators do not pile up from layer to layer.
    span = span and (Fraction(math.floor(span[0] * 256), 256), Fraction(math.ceil(span[1] * 256), 256))
    return Pattern(1, stride, (0,), (span,), exact=False)
