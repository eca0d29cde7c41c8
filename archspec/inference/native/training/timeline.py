"""The stages of a segment's forward or backward pass, and the places of their buffers in two arenas."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from archspec.inference.native.planning.memory import lives_of, place
from archspec.inference.native.planning.schedule import Arena, Schedule, Task
from archspec.inference.native.steps import Address, KernelCall, Step
from archspec.inference.native.target import LINE
from archspec.inference.native.views import Box, Buffer, round_up

_LEAST_SHARED = 8192  # Values of a step. With fewer, the threads' wait for each other costs what sharing saves.


def calls_of(step: Step) -> Iterator[KernelCall]:
    return step.calls(tuple(map(range, step.shape)))


class Timeline:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.stages: list[list[Task]] = []

    def add_stage(self, tasks: list[Task]) -> None:
        """Work for one thread joins the stage before it, if that is for one thread too."""
        if len(tasks) == 1 and self.stages and len(self.stages[-1]) == 1:
            self.stages[-1][0] += tasks[0]
        else:
            self.stages.append(tasks)

    def add_steps(self, steps: Iterable[Step]) -> None:
        """One after another, each shared among the threads."""
        for step in steps:
            self.add_stage([list(step.calls(box)) for box in self._boxes(step)])

    def _boxes(self, step: Step) -> list[Box]:
        whole = tuple(map(range, step.shape))
        long_axes = [axis for axis, size in enumerate(step.shape[:-1]) if size > 1]
        if math.prod(step.shape) < _LEAST_SHARED or not long_axes:
            return [whole]
        # The first axis that divides about evenly.
        axis = max(long_axes, key=lambda axis: min(step.shape[axis], 4 * self.threads))
        size = step.shape[axis]
        parts = (range(size * each // self.threads, size * (each + 1) // self.threads) for each in range(self.threads))
        return [(*whole[:axis], part, *whole[axis + 1 :]) for part in parts if part]


class Arenas:
    """`kept` holds what the forward pass leaves for the backward pass, and `passing` all that lives within either.

    Scratch space has the start of `passing` to itself, so that each layer finds it in the cache.
    """

    def __init__(self, forward: Timeline, backward: Timeline) -> None:
        lives = lives_of(map(_uses, [*forward.stages, *backward.stages]))
        turn = len(forward.stages)
        kept = {buffer: life for buffer, life in lives.items() if life.first < turn <= life.last}
        scratch = {buffer: life for buffer, life in lives.items() if buffer.is_scratch}
        others = {buffer: life for buffer, life in lives.items() if buffer not in kept and buffer not in scratch}

        self.kept, self.passing = Buffer(0, is_external=True), Buffer(0, is_external=True)
        self._places: dict[Buffer, Address] = {}
        for arena, members in ((self.kept, kept), (self.passing, scratch), (self.passing, others)):
            offsets, size = place(members)
            self._places |= {buffer: Address(arena, arena.size + offset) for buffer, offset in offsets.items()}
            arena.size += round_up(size, LINE)

    def schedule(self, timeline: Timeline) -> Schedule:
        stages = [[list(map(self._placed, task)) for task in stage] for stage in timeline.stages]
        return Schedule(stages, shared=Arena({}, {}, 0), private=Arena({}, {}, 0))

    def _placed(self, call: KernelCall) -> KernelCall:
        operands = []
        for buffer, offset in call.operands:
            arena, start = self._places.get(buffer, (buffer, 0))
            operands.append(Address(arena, start + offset))
        return replace(call, operands=operands)


def _uses(stage: Sequence[Task]) -> list[tuple[Buffer, int]]:
    buffers = dict.fromkeys(buffer for task in stage for call in task for buffer, _ in call.operands)
    return [(buffer, buffer.size) for buffer in buffers if not buffer.is_external and not buffer.is_constant]
