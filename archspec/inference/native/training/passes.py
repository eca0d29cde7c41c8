"""One pass of a group over a batch.

Each thread takes a fixed share of the samples, a few at a time, through a plan that was made for one thread. So a
plan is small, equal layers have the same one, and sums are added in the same order at every run.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterator

import numpy
from numpy.typing import NDArray

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.jit import Library
from archspec.inference.native.kernels.driver import subroutine
from archspec.inference.native.kernels.elementwise import clearing
from archspec.inference.native.plan import record
from archspec.inference.native.planning.schedule import schedule
from archspec.inference.native.planning.stages import plan_stages
from archspec.inference.native.steps import Address, KernelCall
from archspec.inference.native.target import LINE, host
from archspec.inference.native.training.builder import Bindings, PassBuilder
from archspec.inference.native.training.groups import LayerGroup
from archspec.inference.native.training.timeline import Timeline, calls_of
from archspec.inference.native.views import FLOAT, Buffer, Shape, View, dense, dense_strides, divide_up, round_up

_POSITIONS = 800  # In a chunk of small maps, so that fetching the weights costs little beside using them.
_WINOGRAD_POSITIONS = 1600

Lowering = Callable[[PassBuilder], None]


@functools.cache
def library() -> Library:
    """The kernels of training, which all runs in a process share."""
    return Library(host())


class ChunkPlan:
    """The calls for a few samples, as a subroutine whose operands are its buffers."""

    def __init__(self, builder: PassBuilder) -> None:
        self.builder = builder
        self.steps = builder.finished()
        planned = schedule(plan_stages(self.steps, threads=1), 1, builder.target.cache)
        self._calls = list(planned.calls())
        self.kernels = {call.kernel for call in self._calls}
        self.buffers = list(dict.fromkeys(operand.buffer for call in self._calls for operand in call.operands))
        shared = round_up(planned.shared.size, LINE)
        self.scratch_size = shared + planned.private.size
        self._scratch = planned.shared.offsets | {each: shared + at for each, at in planned.private.offsets.items()}

    @functools.cached_property
    def _table(self) -> NDArray[numpy.int64]:
        numbers = {buffer: number for number, buffer in enumerate(self.buffers)}
        calls, self._calls = self._calls, []  # They take far more memory than their table.
        return numpy.array([word for call in calls for word in record(call, numbers, library().addresses)], numpy.int64)

    def call(self, bindings: Bindings, scratch: Buffer, first_sample: int) -> KernelCall:
        """Its kernels must have been compiled."""
        operands = []
        for buffer in self.buffers:
            if buffer in self._scratch:
                operands.append(Address(scratch, self._scratch[buffer]))
            elif buffer in self.builder.names:
                view = bindings[self.builder.names[buffer]]
                skipped = first_sample * view.strides[0] if buffer.whole else 0
                operands.append(Address(view.buffer, view.offset + skipped))
            else:  # A true constant, such as a row of zeros.
                operands.append(Address(buffer, 0))
        start = self._table.ctypes.data
        return KernelCall(subroutine(len(operands)), operands, [start, start + self._table.nbytes])


class ChunkPlans(dict[tuple[LayerGroup, Lowering, int], ChunkPlan]):
    """The plan for a pass of a group and a number of samples, made when it is first asked for."""

    def __init__(self, usual_batch: int) -> None:
        self.usual_batch = usual_batch

    def __missing__(self, key: tuple[LayerGroup, Lowering, int]) -> ChunkPlan:
        group, lowering, samples = key
        builder = PassBuilder(host(), group, samples, self.usual_batch)
        lowering(builder)
        self[key] = ChunkPlan(builder)
        return self[key]


class TrainingPass:
    def __init__(self, group: LayerGroup, lowering: Lowering, batch: int, threads: int, known: ChunkPlans) -> None:
        count = min(threads, batch)
        shares = [range(batch * share // count, batch * (share + 1) // count) for share in range(count)]
        self._chunks = [_chunks(group, samples) for samples in shares]
        self.plans = {len(chunk): known[group, lowering, len(chunk)] for chunks in self._chunks for chunk in chunks}
        plans = self.plans.values()
        used = {plan.builder.names.get(buffer) for plan in plans for buffer in plan.buffers}
        self._packings = {name: each for plan in plans for name, each in plan.builder.packings.items() if name in used}
        self._totals = next(iter(plans)).builder.totals

    def kernels(self) -> Iterator[FunctionText]:
        return (kernel for plan in self.plans.values() for kernel in plan.kernels)

    def add_to(self, timeline: Timeline, bindings: Bindings) -> None:
        """Packs the weights, runs the chunks, and adds up the threads' totals."""
        packed: dict[Hashable, View] = {}
        for name, packing in self._packings.items():
            packed[name] = dense(packing.shape, is_scratch=True)
            timeline.add_steps(packing.fill(bindings, packed[name]))

        sums = {name: _for_each_share(len(self._chunks), totals.shape) for name, totals in self._totals.items()}
        tasks = []
        for share, chunks in enumerate(self._chunks):
            own_sums = {name: view.select(share) for name, view in sums.items()}
            task = [call for view in own_sums.values() for call in calls_of(clearing(host(), view.split(0, 1)))]
            scratch = Buffer(max(plan.scratch_size for plan in self.plans.values()), is_scratch=True)
            own_bindings = {**bindings, **packed, **own_sums}
            task += [self.plans[len(chunk)].call(own_bindings, scratch, chunk.start) for chunk in chunks]
            tasks.append(task)
        timeline.add_stage(tasks)

        for name, totals in self._totals.items():
            timeline.add_steps(totals.finish(host(), sums[name], bindings[name]))


def _chunks(group: LayerGroup, samples: range) -> list[range]:
    wanted = _POSITIONS if group.is_direct else _WINOGRAD_POSITIONS
    count = max(1, round(len(samples) * math.prod(group.result.shape[1:]) / wanted))
    size = divide_up(len(samples), count)
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def _for_each_share(shares: int, shape: Shape) -> View:
    """Each starts a cache line, so that no two threads write to the same."""
    size = round_up(math.prod(shape) * FLOAT, LINE)
    return View(Buffer(shares * size, is_scratch=True), 0, (shares, *shape), (size, *dense_strides(shape, FLOAT)))
