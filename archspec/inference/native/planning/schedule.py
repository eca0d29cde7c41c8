"""Turns stages into the calls of each task, with a place for every buffer that they name."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from archspec.inference.native.planning.memory import Life, lives_of, place
from archspec.inference.native.planning.stages import Stage
from archspec.inference.native.steps import Address, KernelCall, Span, Step
from archspec.inference.native.views import Box, Buffer, View

Task = list[KernelCall]


@dataclass(frozen=True)
class Arena:
    lives: dict[Buffer, Life]
    offsets: dict[Buffer, int]
    size: int


@dataclass(frozen=True)
class Schedule:
    stages: list[list[Task]]
    shared: Arena  # The maps that pass from stage to stage.
    private: Arena  # Each thread has its own: a task's part of the other maps, and the kernels' scratch space.

    def calls(self) -> Iterator[KernelCall]:
        return (call for stage in self.stages for task in stage for call in task)


Uses = list[tuple[Buffer, int]]  # The buffers in use at one time, with the bytes that each then needs.


def schedule(stages: Sequence[Stage], threads: int, cache: int) -> Schedule:
    overwritten = _in_place(stages)
    placed = [_StageCalls(stage, overwritten) for stage in stages]
    tasks = [each.tasks for each in placed]
    for thread in range(threads):
        shares = (stage[len(stage) * thread // threads : len(stage) * (thread + 1) // threads] for stage in tasks)
        _prefetch([call for share in shares for task in share for call in task], cache)
    shared = lives_of(list(each.shared.items()) for each in placed)
    private = lives_of(uses for each in placed for uses in each.private.values())
    return Schedule(tasks, Arena(shared, *place(shared)), Arena(private, *place(private)))


class _StageCalls:
    """A stage's tasks, and the memory that they use: shared for the whole stage, and private for each step."""

    def __init__(self, stage: Stage, overwritten: dict[Buffer, Buffer]) -> None:
        self._local, self._overwritten = stage.local, overwritten
        self.shared: dict[Buffer, int] = {}
        self.private: dict[Step, Uses] = {link.step: [] for link in stage.links}
        self.tasks = [self._task(boxes) for boxes in stage.tasks()]

    def _task(self, boxes: list[tuple[Step, Box]]) -> Task:
        stored = ((view.buffer, step, box) for step, box in boxes for view in step.stores)
        spans = {buffer: _span(buffer, step, box) for buffer, step, box in stored if buffer in self._local}
        task = []
        for step, box in boxes:
            for call in step.calls(box):
                call.operands = [self._address(operand, step, spans) for operand in call.operands]
                task.append(call)
        return task

    def _address(self, operand: Address, step: Step, spans: dict[Buffer, range]) -> Address:
        """A task holds only its own span of a local map, so offsets there count from the span's start."""
        buffer, offset = operand
        if buffer in spans or buffer.is_scratch:
            span = spans.get(buffer, range(buffer.size))
            self.private[step].append((buffer, len(span)))
            return Address(buffer, offset - span.start)
        if not buffer.is_constant and not buffer.is_external:
            buffer = self._overwritten.get(buffer, buffer)
            self.shared[buffer] = buffer.size
        return Address(buffer, offset)


def _span(buffer: Buffer, writer: Step, box: Box) -> range:
    """The bytes of a map that one task writes: whole samples, or some rows of one sample.

    A map that stays within its stage is never stored whole, so the task needs memory for just these.
    """
    assert buffer.whole is not None
    sample, row = buffer.whole.strides[:2]
    if len(box[1]) == writer.shape[1]:
        return range(box[0].start * sample, box[0].stop * sample)
    return range(box[0].start * sample + box[1].start * row, box[0].start * sample + box[1].stop * row)


def _in_place(stages: Sequence[Stage]) -> dict[Buffer, Buffer]:
    """The results that take the place of an operand of their epilogue, such as a residual, which is in the cache."""
    steps = [link.step for stage in stages for link in stage.links]
    last_reader = {view.buffer: step for step in steps for view, _ in step.reads}
    overwritten: dict[Buffer, Buffer] = {}
    for stage in stages:
        read = [view.buffer for link in stage.links for view, _ in link.step.reads]
        for step in (link.step for link in stage.links):
            results = _whole_shared_maps(step.stores, stage)
            for view in _whole_shared_maps(step.epilogue.loaded, stage):
                is_spent = last_reader[view.buffer] is step and read.count(view.buffer) == 1
                if results and is_spent and view.strides == results[0].strides:
                    overwritten[results.pop(0).buffer] = overwritten.get(view.buffer, view.buffer)
    return overwritten


def _whole_shared_maps(views: Iterable[View], stage: Stage) -> list[View]:
    whole = (view for view in views if view == view.buffer.whole)
    return [view for view in whole if view.buffer not in stage.local and not view.buffer.is_external]


def _prefetch(calls: Sequence[KernelCall], cache: int) -> None:
    """Lets the calls that use some weights prefetch, each in proportion to its length, those that come next."""
    weighted = (call for call in calls if call.weights)
    runs = [(weights, list(run)) for weights, run in itertools.groupby(weighted, lambda call: call.weights)]
    for (own, run), (following, _) in zip(runs, runs[1:] + runs[:1], strict=True):
        assert own is not None and following is not None
        (buffer, offset), size = following.address, min(following.size, cache // 8)
        if own.size > cache // 8:  # Too many to hold twice. They are used in order, so it runs ahead of itself.
            (buffer, offset), size = (own.address.buffer, own.address.offset + cache // 16), own.size
        turns = sum(call.prefetches for call in run)
        for call in run if turns else ():
            call.ahead = Span(Address(buffer, offset), size * call.prefetches // turns)
            offset += call.ahead.size
