"""The views of all channels of a tensor, as runs of channels that see the same."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from archspec.analysis.fields.view import View, merge
from archspec.ops.base import Op, Shape
from archspec.ops.reshaping import Slice

# Past this many runs, or different views to move, all channels are taken to see what any of them sees.
_MAX_RUNS, _MAX_VIEWS = 4096, 128

Sources = range | tuple[int, ...]


@dataclass(eq=False)
class Channels:
    counts: Sequence[int]
    views: Sequence[View]
    known_whole: View | None = None  # Saves merging again, and stays exact when the runs were too many to keep.

    @cached_property
    def stops(self) -> list[int]:
        return list(accumulate(self.counts))

    @property
    def whole(self) -> View:
        """What the channels see together."""
        if self.known_whole is None:
            self.known_whole = merge(self.views)
        return self.known_whole

    @property
    def distinct(self) -> Sequence[View]:
        return self.views if len(self.views) == 1 else list({id(view): view for view in self.views}.values())

    def run(self, channel: int) -> int:
        return bisect_right(self.stops, channel)

    def mapped(self, change: Callable[[View], View]) -> "Channels":
        distinct = self.distinct
        if len(distinct) > _MAX_VIEWS:
            return _blurred(sum(self.counts), change(self.whole))
        changed = {id(view): change(view) for view in distinct}
        # Every change distributes over merging.
        known = self.known_whole
        whole = known and (changed.get(id(known)) or change(known))
        return Channels(self.counts, [changed[id(view)] for view in self.views], whole)

    def read_by(self, op: Op, input: Shape, outputs: int) -> "Channels":
        """The channels that `op` makes of these, before it moves along any spatial axis."""

        def sources(channel: int) -> Sources:
            found = op.channel_sources(channel, input) or ()
            return range(found[0], found[0] + 1) if isinstance(op, Slice) else found

        first = op.channel_sources(0, input)
        if first is None:
            return self
        if first == range(input[0]) == sources(outputs - 1):
            return uniform(outputs, self.whole)
        if len(self.views) == 1:
            return self if outputs == input[0] else uniform(outputs, self.views[0])
        if not isinstance(op, Slice) and len(self.distinct) > _MAX_VIEWS:
            return _blurred(outputs, self.whole)
        if isinstance(first := sources(0), range) and first.step == 1:
            return self._read_in_order(sources, outputs)
        if outputs > _MAX_RUNS:
            return _blurred(outputs, self.whole)
        merged: dict[frozenset[int], View] = {}
        runs = []
        for channel in range(outputs):
            views = [self.views[self.run(source)] for source in sources(channel)]
            key = frozenset(map(id, views))
            if key not in merged:
                merged[key] = merge(views)
            runs.append((1, merged[key]))
        return _joined(runs)

    def _read_in_order(self, sources: Callable[[int], Sources], outputs: int) -> "Channels":
        """Ranges only move forward, so bisection finds the channels that read the same runs, however many they are."""

        def runs_read(channel: int) -> tuple[int, int]:
            found = sources(channel)
            return self.run(found[0]), self.run(found[-1])

        runs, channel = [], 0
        while channel < outputs:
            first, last = read = runs_read(channel)
            # Galloping first, since after a shuffle most runs are one channel long.
            length = 1
            while channel + length < outputs and runs_read(channel + length) == read:
                length *= 2
            unsure = range(channel + length // 2 + 1, min(channel + length, outputs))
            stop = unsure.start + bisect_left(unsure, True, key=lambda other: runs_read(other) != read)
            runs.append((stop - channel, self.views[first] if first == last else merge(self.views[first : last + 1])))
            channel = stop
        return _joined(runs)


def uniform(count: int, view: View) -> Channels:
    return Channels((count,), (view,), view)


def concatenate(parts: Sequence[Channels]) -> Channels:
    whole = merge([part.whole for part in parts])
    if sum([len(part.counts) for part in parts]) > _MAX_RUNS:
        return _blurred(sum([sum(part.counts) for part in parts]), whole)
    counts: list[int] = []
    views: list[View] = []
    for part in parts:
        counts += part.counts
        views += part.views
    return Channels(counts, views, whole)


def overlay(parts: Sequence[Channels], count: int) -> Channels:
    """The channels of a sum or product. A part with a single channel feeds all `count`."""
    whole = merge([part.whole for part in parts])
    varied = list(dict.fromkeys(part for part in parts if len(part.views) > 1))
    plain = [part.views[0] for part in parts if len(part.views) == 1]
    if not varied:
        return uniform(count, whole) if all(view.exact for view in plain) else _blurred(count, whole)
    stops = sorted({stop for part in varied for stop in part.stops})
    if len(stops) * len(varied) > 4 * _MAX_RUNS or any(len(part.distinct) > _MAX_VIEWS for part in varied):
        return _blurred(count, whole)
    common = [merge(plain)] if plain else []
    merged: dict[tuple[int, ...], View] = {}
    runs = []
    for start, stop in zip([0, *stops], stops, strict=False):
        views = [part.views[part.run(start)] for part in varied]
        key = tuple(map(id, views))
        if key not in merged:
            merged[key] = merge(views + common)
        runs.append((stop - start, merged[key]))
    return _joined(runs, whole)


def _joined(runs: Iterable[tuple[int, View]], whole: View | None = None) -> Channels:
    """Channels from runs, with equal neighbours joined."""
    counts: list[int] = []
    views: list[View] = []
    for count, view in runs:
        if views and view == views[-1]:
            counts[-1] += count
        else:
            counts.append(count)
            views.append(view)
    if len(views) > _MAX_RUNS:
        return _blurred(sum(counts), whole or merge(views))
    return Channels(counts, views, whole)


def _blurred(count: int, whole: View) -> Channels:
    return Channels((count,), (whole._replace(exact=False),), whole)
