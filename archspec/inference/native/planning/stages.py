"""Groups steps into stages, and cuts each stage into tasks that do not depend on each other.

A task takes a band of rows, or some whole samples, through all the steps of its stage, so that what passes between them
stays in one core's cache. Rows that two bands need are computed by both. Threads wait only at the end of a stage.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from archspec.inference.native.steps import Reach, Step
from archspec.inference.native.target import LINE
from archspec.inference.native.views import Box, Buffer, View, divide_up, round_up

# Rough costs in vector multiply-adds, which only rank ways of cutting the same work.
_NEAR, _FAR, _FURTHEST = 4, 12, 28  # A line of a map in some core's cache, in the shared cache, or in main memory.
_SHARED = 8  # The shared cache holds about so many times a core's own for each thread.
_WEIGHT = 32  # A line of weights, which come from furthest away.
_DOUBLING = 4  # A line of a map or band, for each doubling of its size beyond the shared cache.
_CALL, _WAIT = 300, 4000
_LONGEST = 8  # Steps in a stage.


def with_weights(cost: float, weight_bytes: float) -> float:
    """Weights are prefetched, so that fetching mostly overlaps with computing."""
    fetching = weight_bytes / LINE * _WEIGHT
    return max(cost, fetching) + min(cost, fetching) / 4


def _memory_cost(size: float, cache: int) -> float:
    """For each line. Where nothing fits a cache, as with attention's scores, a thin band at least saves memory."""
    return _DOUBLING * math.log2(max(1, size / (_SHARED * cache)))


class TaskShare(NamedTuple):
    """The part of a stage's last step that a task computes."""

    samples: int
    rows: int
    channels: int


class Link(NamedTuple):
    step: Step
    reach: Reach | None  # Its rows for a band of the stage's last step. None if the stage needs whole samples.
    local: frozenset[Buffer]  # What it writes that only this stage reads.
    handed: list[tuple["Link", View, Reach | None]]  # The reads of its results within the stage.

    def rows(self, band: range, height: int) -> range:
        whole = self.step.shape[1]
        return range(whole) if len(band) == height or self.reach is None else self.reach.rows(band, whole)


class Stage(NamedTuple):
    links: list[Link]
    cut: TaskShare

    @property
    def local(self) -> frozenset[Buffer]:
        return frozenset().union(*(link.local for link in self.links))

    def tasks(self) -> Iterator[list[tuple[Step, Box]]]:
        shape = self.links[-1].step.shape
        sizes = shape[0], shape[1], shape[-1]
        parts = (
            [range(size)[start : start + most] for start in range(0, size, most)]
            for size, most in zip(sizes, self.cut, strict=True)
        )
        samples, rows, channels = parts
        for some, group, band in itertools.product(channels, samples, rows):
            boxes = []
            for link in self.links:
                *inner, last = map(range, link.step.shape[2:])
                boxes.append(
                    (link.step, (group, link.rows(band, shape[1]), *inner, some if len(channels) > 1 else last))
                )
            yield [(step, box) for step, box in boxes if box[1]]


def plan_stages(steps: Sequence[Step], threads: int) -> list[Stage]:
    """The cheapest division, by dynamic programming over the step at which each stage ends."""
    planner = _Planner(steps, threads)
    best: list[tuple[float, Stage | None]] = [(0, None)]
    for end in range(len(steps)):
        options = ((best[end + 1 - len(stage.links)][0] + cost, stage) for cost, stage in planner.stages_ending(end))
        best.append(min(options, key=lambda option: option[0]))
    stages, end = [], len(steps)
    while stage := best[end][1]:
        stages.append(stage)
        end -= len(stage.links)
    return stages[::-1]


class _Planner:
    def __init__(self, steps: Sequence[Step], threads: int) -> None:
        self.steps, self.threads = steps, threads
        self.last_read = {view.buffer: index for index, step in enumerate(steps) for view, _ in step.reads}
        self.writers: defaultdict[Buffer, set[Step]] = defaultdict(set)
        for step in steps:
            for view in step.stores:
                self.writers[view.buffer].add(step)

    def stages_ending(self, end: int) -> Iterator[tuple[float, Stage]]:
        """Each length of stage with each cut, and its cost."""
        links, last = self._links(end), self.steps[end]
        for cut in self._cuts(last):
            usable = links[:1] if cut.channels < last.shape[-1] else links
            if cut.rows < last.shape[1]:
                usable = list(itertools.takewhile(lambda link: link.reach is not None, usable))
            for length, cost in enumerate(self._costs(usable, cut), start=1):
                yield cost, Stage(links[length - 1 :: -1], cut)

    def _links(self, end: int) -> list[Link]:
        """The steps that can share a stage with this one, from the last."""
        last, links = self.steps[end], list[Link]()
        for step in self.steps[max(0, end + 1 - _LONGEST) : end + 1][::-1]:
            if step.shape[0] != last.shape[0]:
                break
            buffers = {view.buffer for view in step.stores}
            local = frozenset(buffer for buffer in buffers if self._ends_by(buffer, end))
            handed = [
                (link, view, reach)
                for link in links
                for view, reach in link.step.reads
                if any(map(view.may_overlap, step.stores))
            ]
            links.append(Link(step, _band_reach(step, last, handed, local == buffers), local, handed))
        return links

    def _ends_by(self, buffer: Buffer, end: int) -> bool:
        """Whether one step writes the map, and none after the step `end` reads it."""
        return not buffer.is_external and len(self.writers[buffer]) == 1 and self.last_read[buffer] <= end

    def _cuts(self, step: Step) -> list[TaskShare]:
        samples, height, *_, channels = step.shape
        size = sum(view.buffer.size for view in (*step.stores, *(view for view, _ in step.reads)))
        cuts = [TaskShare(samples, height, channels)]
        tasks = self.threads
        while tasks <= 2 * samples * height and (len(cuts) < 3 or 128 * size / tasks > step.target.cache):
            rows = divide_up(height, divide_up(tasks, samples))
            cuts += [
                TaskShare(divide_up(samples, tasks), min(height, round_up(rows, multiple)), channels)
                for multiple in (1, 4)
            ]
            tasks *= 2
        for parts in (count for count in range(2, self.threads + 1) if self.threads % count == 0):
            others, width = self.threads // parts, round_up(divide_up(channels, parts), step.channels_at_once)
            cuts.append(
                TaskShare(
                    divide_up(samples, others), divide_up(height, divide_up(others, samples)), min(width, channels)
                )
            )
        return list(dict.fromkeys(cuts))

    def _costs(self, links: Sequence[Link], cut: TaskShare) -> Iterator[float]:
        """Of the stages that have the first one, two and more of these links."""
        last = links[0].step
        samples, height, *_, channels = last.shape
        tasks = math.prod(map(divide_up, (samples, height, channels), cut))
        rounds, cache, share = divide_up(tasks, self.threads), last.target.cache, cut.channels / channels
        start = divide_up(height, cut.rows) // 2 * cut.rows if height >= 3 * cut.rows else 0
        band = range(start, start + cut.rows)

        def lines(link: Link, view: View, reach: Reach | None) -> float:
            rows = link.rows(band, height)
            part = len(reach.rows(rows, view.shape[1])) / view.shape[1] if reach else len(rows) / link.step.shape[1]
            values = math.prod(size for size, stride in zip(view.shape[1:], view.strides[1:], strict=True) if stride)
            return cut.samples * part * values * view.buffer.item / LINE

        def fetching(size: float) -> int:
            share = size / self.threads / cache
            if share < 1 / 2:
                return _NEAR
            return _FAR if share < _SHARED else _FURTHEST

        work = traffic = saved = passed = footprint = weights = 0.0
        for link in links:
            step = link.step
            rows = max(1, len(link.rows(band, height)))
            work += step.cost((cut.samples, rows, *step.shape[2:-1], round(step.shape[-1] * share))) + _CALL
            weights += step.weight_bytes * share
            reads, writes = _lines_moved(step, functools.partial(lines, link), share)
            for view, count in writes:
                held = count * LINE if view.buffer in link.local else view.buffer.size
                work += count * _memory_cost(held, cache)
            traffic += sum(count * fetching(view.buffer.size) for view, count in reads + writes)
            footprint = max(footprint, LINE * sum(count for _, count in reads + writes))

            # What passes within the stage costs no traffic, unless the band overflows the cache.
            within = [(view, count) for view, count in writes if view.buffer in link.local]
            within += [(view, lines(reader, view, reach)) for reader, view, reach in link.handed]
            saved += sum(count * fetching(view.buffer.size) for view, count in within)
            passed += sum(count for _, count in within)
            overflow = min(1.0, max(0.0, 2 * footprint / cache - 0.5))
            spilled = min(saved, passed * max(_FAR, fetching(self.threads * footprint))) + footprint / LINE * _NEAR
            cost = rounds * (work + traffic - saved + overflow * spilled)

            fetches = rounds if weights + footprint > cache * 3 / 4 else 1
            waiting = _WAIT if min(tasks, self.threads) > 1 else 0
            yield with_weights(cost, weights * fetches) + waiting


def _lines_moved(
    step: Step, lines: Callable[[View, Reach | None], float], share: float
) -> tuple[list[tuple[View, float]], list[tuple[View, float]]]:
    """The cache lines that a task reads and writes of each view, when it computes this share of the channels."""
    reads, writes = [], []
    for view, reach in step.reads:
        needs_all_channels = step.mixes_channels and view not in step.epilogue.loaded
        reads.append((view, lines(view, reach) * (1 if needs_all_channels else share)))
    for view in step.stores:
        writes.append((view, lines(view, Reach() if view.shape[1] == step.shape[1] else None) * share))
    return reads, writes


def _band_reach(
    step: Step, last: Step, handed: Sequence[tuple[Link, View, Reach | None]], is_local: bool
) -> Reach | None:
    """The step's rows for a band of the stage's last step, or None if it needs whole samples."""
    if not handed:
        return Reach(divide_up(step.shape[1], last.shape[1]))
    reach = _covering([link.reach.then(reach) if link.reach and reach else None for link, _, reach in handed])
    if reach is None or not all(view.keeps_rows for view in step.stores):
        return None
    # What outlives the stage must be written once, and all of it.
    is_partition = not reach.before and not reach.after and reach.stride * last.shape[1] >= step.shape[1]
    return reach if is_local or is_partition else None


def _covering(reaches: Sequence[Reach | None]) -> Reach | None:
    known = [reach for reach in reaches if reach]
    if len(known) < len(reaches) or len({reach.stride for reach in known}) > 1:
        return None
    return Reach(*map(max, zip(*known, strict=True)))
