"""Turns stages into the calls of each task, with a place for every buffer that they name."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from archspec.inference.native.planning.memory import Life, lives_of, place
from archspec.inference.native.planning.stages import Stage
from archspec.inference.native.steps import Address, Call, Span, Step
from archspec.inference.native.views import Box, Buffer

Task = list[Call]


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

    def calls(self) -> Iterator[Call]:
        return (call for stage in self.stages for task in stage for call in task)


def schedule(stages: Sequence[Stage], threads: int, cache: int) -> Schedule:
    overwritten = _in_place(stages)
    tasks: list[list[Task]] = []
    shared_uses, private_uses = [], list[list[tuple[Buffer, int]]]()
    for stage in stages:
        local = frozenset().union(*(link.local for link in stage.links))
        shared: dict[Buffer, int] = {}
        private: dict[Step, list[tuple[Buffer, int]]] = {link.step: [] for link in stage.links}
        tasks.append([])
        for boxes in stage.tasks():
            spans = {
                view.buffer: _span(view.buffer, step, box)
                for step, box in boxes
                for view in step.stores
                if view.buffer in local
            }
            tasks[-1].append([])
            for step, box in boxes:
                for call in step.calls(box):
                    operands = []
                    for buffer, offset in call.operands:
                        if buffer in spans or buffer.is_scratch:
                            span = spans.get(buffer, range(buffer.size))
                            private[step].append((buffer, len(span)))
                            offset -= span.start
                        elif buffer.data is None and not buffer.is_external:
                            buffer = overwritten.get(buffer, buffer)
                            shared[buffer] = buffer.size
                        operands.append(Address(buffer, offset))
                    call.operands = operands
                    tasks[-1][-1].append(call)
        shared_uses.append(list(shared.items()))
        private_uses += private.values()
    for thread in range(threads):
        shares = (stage[len(stage) * thread // threads : len(stage) * (thread + 1) // threads] for stage in tasks)
        _prefetch([call for share in shares for task in share for call in task], cache)
    shared_arena, private_arena = (Arena(lives, *place(lives)) for lives in map(lives_of, (shared_uses, private_uses)))
    return Schedule(tasks, shared_arena, private_arena)


def _span(buffer: Buffer, writer: Step, box: Box) -> range:
    """The bytes of a map that a box of its writer lies in."""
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
        local = frozenset().union(*(link.local for link in stage.links))
        read = [view.buffer for link in stage.links for view, _ in link.step.reads]
        for step in (link.step for link in stage.links):
            results = [view for view in step.stores if view == view.buffer.whole and view.buffer not in local]
            for view in step.epilogue.loaded:
                buffer = view.buffer
                is_spent = view == buffer.whole and last_reader[buffer] is step and read.count(buffer) == 1
                is_own = buffer not in local and not buffer.is_external
                if results and is_spent and is_own and view.strides == results[0].strides:
                    overwritten[results.pop(0).buffer] = overwritten.get(buffer, buffer)
    return overwritten


def _prefetch(calls: Sequence[Call], cache: int) -> None:
    """Lets the calls that use some weights prefetch, each in proportion to its length, those that come next."""
    weighted = (call for call in calls if call.weights)
    runs = [(weights, list(run)) for weights, run in itertools.groupby(weighted, lambda call: call.weights)]
    for (own, run), (following, _) in zip(runs, runs[1:] + runs[:1], strict=True):
        assert own is not None and following is not None
        (buffer, offset), size = following.address, min(following.size, cache // 8)
        if own.size > cache // 8:  # Too many to hold twice. They are used in order, so it runs ahead of itself.
            (buffer, offset), size = (own.address.buffer, own.address.offset + cache // 32), own.size
        turns = sum(call.prefetches for call in run)
        for call in run if turns else ():
            call.ahead = Span(Address(buffer, offset), size * call.prefetches // turns)
            offset += call.ahead.size
