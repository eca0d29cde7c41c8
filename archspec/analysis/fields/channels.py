"""The dependences of all channels of a tensor, as runs of channels that see the same."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from archspec.analysis.fields.dependence import Dependence, merge
from archspec.ops.base import Op, Shape
from archspec.ops.reshaping import Slice

# Past this many runs, or different dependences to move, all channels are taken to see what any of them sees.
MAX_CHANNEL_RUNS, MAX_DIFFERENT = 4096, 128

Sources = range | tuple[int, ...]


@dataclass(eq=False)
class Channels:
    counts: Sequence[int]
    dependences: Sequence[Dependence]
    known_whole: Dependence | None = None  # Saves merging again, and stays exact when the runs were too many to keep.

    @cached_property
    def stops(self) -> list[int]:
        return list(accumulate(self.counts))

    @property
    def whole(self) -> Dependence:
        """What the channels see together."""
        if self.known_whole is None:
            self.known_whole = merge(self.dependences)
        return self.known_whole

    @property
    def any_one(self) -> Dependence:
        """For a channel that is one of these, where it is not followed which."""
        return self.dependences[0] if len(self.dependences) == 1 else self.whole._replace(exact=False)

    @property
    def distinct(self) -> Sequence[Dependence]:
        return (
            self.dependences
            if len(self.dependences) == 1
            else list({id(dependence): dependence for dependence in self.dependences}.values())
        )

    def run(self, channel: int) -> int:
        return bisect_right(self.stops, channel)

    def every(self, step: int) -> "Channels":
        """Every `step`-th channel, from the first."""
        stops = [-(-stop // step) for stop in self.stops]
        runs = zip([0, *stops], stops, self.dependences, strict=False)
        return from_runs((stop - start, each) for start, stop, each in runs if stop > start)

    def mapped(self, change: Callable[[Dependence], Dependence]) -> "Channels":
        distinct = self.distinct
        if len(distinct) > MAX_DIFFERENT:
            return _estimated(sum(self.counts), change(self.whole))
        changed = {id(dependence): change(dependence) for dependence in distinct}
        # Every change distributes over merging.
        known = self.known_whole
        whole = known and (changed.get(id(known)) or change(known))
        return Channels(self.counts, [changed[id(dependence)] for dependence in self.dependences], whole)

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
        if len(self.dependences) == 1:
            return self if outputs == input[0] else uniform(outputs, self.dependences[0])
        if not isinstance(op, Slice) and len(self.distinct) > MAX_DIFFERENT:
            return _estimated(outputs, self.whole)
        if isinstance(first := sources(0), range) and first.step == 1:
            return self._read_in_order(sources, outputs)
        if outputs > MAX_CHANNEL_RUNS:
            return _estimated(outputs, self.whole)
        merged: dict[frozenset[int], Dependence] = {}
        runs = []
        for channel in range(outputs):
            dependences = [self.dependences[self.run(source)] for source in sources(channel)]
            key = frozenset(map(id, dependences))
            if key not in merged:
                merged[key] = merge(dependences)
            runs.append((1, merged[key]))
        return from_runs(runs)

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
            runs.append(
                (
                    stop - channel,
                    self.dependences[first] if first == last else merge(self.dependences[first : last + 1]),
                )
            )
            channel = stop
        return from_runs(runs)


def uniform(count: int, dependence: Dependence) -> Channels:
    return Channels((count,), (dependence,), dependence)


def concatenate(parts: Sequence[Channels]) -> Channels:
    whole = merge([part.whole for part in parts])
    if sum([len(part.counts) for part in parts]) > MAX_CHANNEL_RUNS:
        return _estimated(sum([sum(part.counts) for part in parts]), whole)
    counts: list[int] = []
    dependences: list[Dependence] = []
    for part in parts:
        counts += part.counts
        dependences += part.dependences
    return Channels(counts, dependences, whole)


def overlay(parts: Sequence[Channels], count: int) -> Channels:
    """The channels of a sum or product. A part with a single channel feeds all `count`."""
    whole = merge([part.whole for part in parts])
    varied = list(dict.fromkeys(part for part in parts if len(part.dependences) > 1))
    plain = [part.dependences[0] for part in parts if len(part.dependences) == 1]
    if not varied:
        return uniform(count, whole) if all(dependence.exact for dependence in plain) else _estimated(count, whole)
    stops = sorted({stop for part in varied for stop in part.stops})
    if len(stops) * len(varied) > 4 * MAX_CHANNEL_RUNS or any(len(part.distinct) > MAX_DIFFERENT for part in varied):
        return _estimated(count, whole)
    return from_runs(_overlaid_runs(varied, stops, [merge(plain)] if plain else []), whole)


def _overlaid_runs(
    parts: Sequence[Channels], stops: Sequence[int], common: list[Dependence]
) -> Iterator[tuple[int, Dependence]]:
    """Each run, up to one of `stops`, sees what the `parts` see there, and what is `common` to all channels."""
    merged: dict[tuple[int, ...], Dependence] = {}
    for start, stop in zip([0, *stops], stops, strict=False):
        dependences = [part.dependences[part.run(start)] for part in parts]
        key = tuple(map(id, dependences))
        if key not in merged:
            merged[key] = merge(dependences + common)
        yield stop - start, merged[key]


def from_runs(runs: Iterable[tuple[int, Dependence]], whole: Dependence | None = None) -> Channels:
    """Channels from runs, with equal neighbours joined."""
    counts: list[int] = []
    dependences: list[Dependence] = []
    for count, dependence in runs:
        if dependences and dependence == dependences[-1]:
            counts[-1] += count
        else:
            counts.append(count)
            dependences.append(dependence)
    if len(dependences) > MAX_CHANNEL_RUNS:
        return _estimated(sum(counts), whole or merge(dependences))
    return Channels(counts, dependences, whole)


def _estimated(count: int, whole: Dependence) -> Channels:
    return Channels((count,), (whole._replace(exact=False),), whole)
