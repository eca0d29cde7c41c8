"""What the units of one channel see of the network's inputs, and how that merges where paths meet."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import and_, itemgetter
from typing import NamedTuple

from archspec.analysis.fields.layouts import Layout
from archspec.analysis.fields.moves import Move, padding_only_units
from archspec.analysis.fields.patterns import MAX_RUNS, Pattern, Rational, hull, unite

# These keep the work for one node bounded. Past them a dependence is marked as not exact.
_MAX_PATTERNS = 32
_MAX_INPUTS = 16
_MAX_STRIDE = 2**128


class AxisField(NamedTuple):
    """One axis of one input."""

    patterns: tuple[Pattern, ...] = (Pattern(),)  # All paths together, with one pattern for each stride among them.
    paths: tuple[Pattern, ...] = (Pattern(),)  # The single paths that are, or may yet become, the narrowest.
    complete: bool = True
    padding_only: int = 0  # A bit for each unit that is known to see only padding.

    def after(self, move: Move, padding_only: int = 0) -> "AxisField":
        patterns = tuple(map(move, self.patterns))
        return AxisField(
            patterns,
            patterns if self.paths == self.patterns else tuple(map(move, self.paths)),
            self.complete,
            padding_only,
        )

    def widest(self, units: int) -> tuple[int, bool]:
        """The largest extent among the first `units` units, and whether all that is known here is exact."""
        exact = self.complete and all(pattern.exact for pattern in self.patterns + self.paths)
        patterns = self.patterns
        if len(patterns) == 1:
            return patterns[0].extent(units), exact
        # Patterns of different strides drift apart, so the widest unit is within one common period of an end.
        ends = min(units, math.lcm(*(pattern.period for pattern in patterns)))
        if ends > MAX_RUNS:
            patterns, ends, exact = tuple(pattern.band() for pattern in patterns), 1, False
        spans = (
            hull([pattern.at(unit) for pattern in patterns]) for unit in {*range(ends), *range(units - ends, units)}
        )
        return max((int(span[1] - span[0]) + 1 for span in spans if span), default=0), exact

    def narrowest(self, units: int) -> int:
        return min(filter(None, [path.extent(units) for path in self.paths]), default=0)

    def stride(self) -> Rational:
        """Where paths disagree, as after restoring an odd size, the plainest stride that moves at all."""
        return min((pattern.stride for pattern in self.patterns), key=_plainness)

    def centre(self) -> float:
        """The middle of what the first unit that sees anything sees."""
        first = min(
            next((start for start, span in zip(pattern.starts, pattern.spans, strict=True) if span), math.inf)
            for pattern in self.patterns
        )
        span = None if first == math.inf else hull([pattern.at(int(first)) for pattern in self.patterns])
        return float((span[0] + span[1]) / 2) if span else 0.0


def _plainness(stride: Rational) -> tuple[bool, int, Rational]:
    return stride == 0, stride.denominator, stride


Source = tuple[int, Layout]  # An input's node, and where the axes of the map that it led to now are.


class Dependence(NamedTuple):
    """What the units of one channel depend on."""

    local: Mapping[Source, tuple[AxisField, ...]]  # For each input that a local path leads from, one per axis.
    pooled: bool = False  # A global pool, or statistics of a whole map, feeds it.
    scrambled: bool = False  # A path leads here on which the spatial axes lost their meaning.
    exact: bool = True
    unknown: bool = False  # A path leads here through an op that declares no receptive field.
    bounded: bool = False  # A path leads here through an op whose reach is only an upper bound.

    def after(self, moves: Sequence[Move], sizes: Sequence[tuple[int, int]], pads_with_values: bool) -> "Dependence":
        """`sizes` has each axis's size before and after its move."""
        moved: dict[Source, tuple[AxisField, ...]] = {}
        for source, along in self.local.items():
            axes: list[AxisField] = []
            for axis, (field, move, size) in enumerate(zip(along, moves, sizes, strict=True)):
                if axis and field is along[axis - 1] and (move, size) == (moves[axis - 1], sizes[axis - 1]):
                    axes.append(axes[-1])
                else:
                    axes.append(
                        field.after(
                            move, 0 if pads_with_values else padding_only_units(move, field.padding_only, *size)
                        )
                    )
            if any(field.padding_only.bit_count() == units for field, (_, units) in zip(axes, sizes, strict=True)):
                continue
            if any(_outgrown(pattern) for field in axes for pattern in field.patterns):
                return self._replace(local={}, exact=False)
            if all(any(any(pattern.spans) for pattern in field.patterns) for field in axes):  # Else only gaps are left.
                moved[source] = tuple(axes)
        return Dependence(moved, *self[1:])


def _outgrown(pattern: Pattern) -> bool:
    """Halving a 1x1 map thousands of times is legal, but its stride has thousands of digits."""
    return max(pattern.period, pattern.advance.numerator, pattern.advance.denominator) > _MAX_STRIDE


def merge(dependences: Iterable[Dependence]) -> Dependence:
    """What a unit sees that reads all of `dependences` at its own position."""
    distinct = list({id(dependence): dependence for dependence in dependences}.values())
    if len(distinct) == 1:
        return distinct[0]
    local, pooled, scrambled, exact, unknown, bounded = zip(*distinct, strict=True)
    by_source: dict[Source, list[tuple[AxisField, ...]]] = defaultdict(list)
    for seen in local:
        for source, axes in seen.items():
            by_source[source].append(axes)
    merged: dict[Source, tuple[AxisField, ...]] = {}
    for source in sorted(by_source, key=itemgetter(0))[:_MAX_INPUTS]:
        columns = list(zip(*by_source[source], strict=True))
        result: list[AxisField] = []
        for axis, column in enumerate(columns):
            result.append(result[-1] if axis and column == columns[axis - 1] else _merge_axis(column, len(columns)))
        merged[source] = tuple(result)
    is_exact = all(exact) and len(merged) == len(by_source)
    return Dependence(merged, any(pooled), any(scrambled), is_exact, any(unknown), any(bounded))


def _merge_axis(along: Sequence[AxisField], rank: int) -> AxisField:
    if len(along) == 1:
        return along[0]
    parts = [pattern for field in along for pattern in field.patterns]
    patterns = list(map(unite, _by_stride(parts)))
    groups = _by_stride([path for field in along for path in field.paths])
    paths = [path for group in groups for path in _narrowest(group)]
    complete = max(len(patterns), len(paths)) <= _MAX_PATTERNS and all(field.complete for field in along)
    if rank > 1 and _have_different_gaps(parts):
        complete = False  # The gaps may keep two branches from ever feeding one unit, which one axis cannot tell.
    if len(paths) > _MAX_PATTERNS:
        paths = sorted(paths, key=_width)[:_MAX_PATTERNS]
    padding_only = reduce(and_, [field.padding_only for field in along])
    return AxisField(_most_telling(patterns), tuple(paths), complete, padding_only)


def _have_different_gaps(patterns: Iterable[Pattern]) -> bool:
    return len({(pattern.period, pattern.gaps) for pattern in patterns if None in pattern.spans}) > 1


def _most_telling(patterns: Sequence[Pattern]) -> tuple[Pattern, ...]:
    """Of too many patterns, the one with the plainest stride and the widest of the others."""
    if len(patterns) <= _MAX_PATTERNS:
        return tuple(patterns)
    plainest = min(patterns, key=lambda pattern: _plainness(pattern.stride))
    others = sorted((pattern for pattern in patterns if pattern is not plainest), key=_width, reverse=True)
    return plainest, *others[: _MAX_PATTERNS - 1]


def _by_stride(patterns: Iterable[Pattern]) -> Iterable[list[Pattern]]:
    groups: dict[Rational, list[Pattern]] = defaultdict(list)
    for pattern in dict.fromkeys(patterns):
        groups[pattern.stride].append(pattern)
    return groups.values()


def _narrowest(paths: list[Pattern]) -> list[Pattern]:
    """Of paths with one stride, those that no other fits in. After upsampling, later layers decide between them."""
    kept: list[Pattern] = []
    for path in sorted(paths, key=_width) if len(paths) > 1 else paths:
        if path.period == 1 and any(other.period == 1 and other.spans[0] for other in kept):
            continue
        if len(kept) <= _MAX_PATTERNS and not any(other.fits_in(path) for other in kept):
            kept.append(path)
    return kept


def _width(pattern: Pattern) -> Rational:
    if pattern.period == 1:
        span = pattern.spans[0]
        return span[1] - span[0] + 1 if span else 0
    return pattern.extent(pattern.period)
