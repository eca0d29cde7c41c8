"""What the units of one channel see of the network's inputs, and how that merges where paths meet."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from archspec.analysis.fields.steps import Step
from archspec.analysis.fields.strand import MAX_RUNS, Rational, Strand, hull, unite

# These keep the work for one node bounded. Past them a view is marked as not exact.
_MAX_STRANDS = 32
_MAX_INPUTS = 16
_MAX_STRIDE = 2**128


class Sight(NamedTuple):
    """One axis of one input."""

    strands: tuple[Strand, ...] = (Strand(),)  # All paths together, with one strand for each stride among them.
    paths: tuple[Strand, ...] = (Strand(),)  # The single paths that are, or may yet become, the narrowest.
    complete: bool = True

    def after(self, step: Step) -> "Sight":
        strands = tuple(map(step, self.strands))
        return Sight(strands, strands if self.paths == self.strands else tuple(map(step, self.paths)), self.complete)

    def widest(self, units: int) -> tuple[int, bool]:
        """The largest extent among the first `units` units, and whether all that is known here is exact."""
        exact = self.complete and all(strand.exact for strand in self.strands + self.paths)
        strands = self.strands
        if len(strands) == 1:
            return strands[0].extent(units), exact
        # Strands of different strides drift apart, so the widest unit is within one common period of an end.
        ends = min(units, math.lcm(*(strand.period for strand in strands)))
        if ends > MAX_RUNS:
            strands, ends, exact = tuple(strand.band() for strand in strands), 1, False
        spans = (hull([strand.at(unit) for strand in strands]) for unit in {*range(ends), *range(units - ends, units)})
        return max((int(span[1] - span[0]) + 1 for span in spans if span), default=0), exact

    def narrowest(self, units: int) -> int:
        return min(filter(None, [path.extent(units) for path in self.paths]), default=0)

    def stride(self) -> Rational:
        """Where paths disagree, as after restoring an odd size, the plainest stride that moves at all."""
        return min((strand.stride for strand in self.strands), key=_plainness)

    def centre(self) -> float:
        """The middle of what the first unit that sees anything sees."""
        first = min(
            next((start for start, span in zip(strand.starts, strand.spans, strict=True) if span), math.inf)
            for strand in self.strands
        )
        span = None if first == math.inf else hull([strand.at(int(first)) for strand in self.strands])
        return float((span[0] + span[1]) / 2) if span else 0.0


def _plainness(stride: Rational) -> tuple[bool, int, Rational]:
    return stride == 0, stride.denominator, stride


class View(NamedTuple):
    sights: Mapping[int, tuple[Sight, ...]]  # For each input that a local path leads from, one per axis.
    pooled: bool = False  # A global pool, or statistics of a whole map, feeds it.
    scrambled: bool = False  # A path leads here on which the spatial axes lost their meaning.
    exact: bool = True

    def after(self, steps: Sequence[Step]) -> "View":
        moved: dict[int, tuple[Sight, ...]] = {}
        for source, sights in self.sights.items():
            axes: list[Sight] = []
            for axis, (sight, step) in enumerate(zip(sights, steps, strict=True)):
                square = axis and sight is sights[axis - 1] and step == steps[axis - 1]
                axes.append(axes[-1] if square else sight.after(step))
            if any(_outgrown(strand) for sight in axes for strand in sight.strands):
                return View({}, self.pooled, self.scrambled, exact=False)
            if all(any(any(strand.spans) for strand in sight.strands) for sight in axes):  # Else only gaps are left.
                moved[source] = tuple(axes)
        return View(moved, self.pooled, self.scrambled, self.exact)


def _outgrown(strand: Strand) -> bool:
    """Halving a 1x1 map thousands of times is legal, but its stride has thousands of digits."""
    return max(strand.period, strand.advance.numerator, strand.advance.denominator) > _MAX_STRIDE


def merge(views: Iterable[View]) -> View:
    """What a unit sees that reads all of `views` at its own position."""
    distinct = list({id(view): view for view in views}.values())
    if len(distinct) == 1:
        return distinct[0]
    sights, pooled, scrambled, exact = zip(*distinct, strict=True)
    by_source: dict[int, list[tuple[Sight, ...]]] = defaultdict(list)
    for seen in sights:
        for source, axes in seen.items():
            by_source[source].append(axes)
    merged: dict[int, tuple[Sight, ...]] = {}
    for source in sorted(by_source)[:_MAX_INPUTS]:
        columns = list(zip(*by_source[source], strict=True))
        result: list[Sight] = []
        for axis, column in enumerate(columns):
            result.append(result[-1] if axis and column == columns[axis - 1] else _merge_sights(column, len(columns)))
        merged[source] = tuple(result)
    return View(merged, any(pooled), any(scrambled), all(exact) and len(merged) == len(by_source))


def _merge_sights(sights: Sequence[Sight], rank: int) -> Sight:
    if len(sights) == 1:
        return sights[0]
    parts = [strand for sight in sights for strand in sight.strands]
    strands = list(map(unite, _by_stride(parts)))
    groups = _by_stride([path for sight in sights for path in sight.paths])
    paths = [path for group in groups for path in _narrowest(group)]
    complete = max(len(strands), len(paths)) <= _MAX_STRANDS and all(sight.complete for sight in sights)
    if rank > 1 and len({(part.period, part.gaps) for part in parts if None in part.spans}) > 1:
        complete = False  # The gaps may keep two branches from ever feeding one unit, which one axis cannot tell.
    if len(strands) > _MAX_STRANDS:
        plainest = min(strands, key=lambda strand: _plainness(strand.stride))
        others = sorted((strand for strand in strands if strand is not plainest), key=_width, reverse=True)
        strands = [plainest, *others[: _MAX_STRANDS - 1]]
    if len(paths) > _MAX_STRANDS:
        paths = sorted(paths, key=_width)[:_MAX_STRANDS]
    return Sight(tuple(strands), tuple(paths), complete)


def _by_stride(strands: Iterable[Strand]) -> Iterable[list[Strand]]:
    groups: dict[Rational, list[Strand]] = defaultdict(list)
    for strand in dict.fromkeys(strands):
        groups[strand.stride].append(strand)
    return groups.values()


def _narrowest(paths: list[Strand]) -> list[Strand]:
    """Of paths with one stride, those that no other fits in. After upsampling, later layers decide between them."""
    kept: list[Strand] = []
    for path in sorted(paths, key=_width) if len(paths) > 1 else paths:
        if path.period == 1 and any(other.period == 1 and other.spans[0] for other in kept):
            continue
        if len(kept) <= _MAX_STRANDS and not any(other.fits_in(path) for other in kept):
            kept.append(path)
    return kept


def _width(strand: Strand) -> Rational:
    if strand.period == 1:
        span = strand.spans[0]
        return span[1] - span[0] + 1 if span else 0
    return strand.extent(strand.period)
