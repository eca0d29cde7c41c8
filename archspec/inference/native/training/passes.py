"""Runs one pass of a group over a batch.

Each thread takes a fixed share of the samples, a few at a time, through a plan that was made for one thread. So a
plan is small, and sums are added in the same order at every run.
"""

import functools
import math
from collections.abc import Callable, Hashable, Mapping

import numpy
import torch
from torch import Tensor

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.kernels.kernel import WORD
from archspec.inference.native.launch import Parallel, launch, library
from archspec.inference.native.plan import record
from archspec.inference.native.planning.memory import allocate
from archspec.inference.native.planning.schedule import schedule
from archspec.inference.native.planning.stages import plan_stages
from archspec.inference.native.target import LINE, host
from archspec.inference.native.training.builder import PassBuilder
from archspec.inference.native.training.groups import LayerGroup
from archspec.inference.native.views import FLOAT, divide_up, round_up

_POSITIONS = 800  # In a chunk of small maps, so that fetching the weights costs little beside using them.
_WINOGRAD_POSITIONS = 1600

Lowering = Callable[[PassBuilder], None]


class ChunkPlan:
    """The calls for a few samples, and what each of their buffers is."""

    def __init__(self, builder: PassBuilder) -> None:
        self.builder = builder
        self.steps = builder.finished()
        planned = schedule(plan_stages(self.steps, threads=1), 1, builder.target.cache)
        calls = list(planned.calls())
        library().add(call.kernel for call in calls)
        self.buffers = list(dict.fromkeys(operand.buffer for call in calls for operand in call.operands))
        numbers = {buffer: number for number, buffer in enumerate(self.buffers)}
        words = [word for call in calls for word in record(call, numbers, library().addresses)]
        self.table = numpy.array(words, numpy.int64)
        shared = round_up(planned.shared.size, LINE)
        self.scratch_size = shared + round_up(planned.private.size, LINE)
        self.scratch = planned.shared.offsets | {each: shared + at for each, at in planned.private.offsets.items()}
        for buffer, name in builder.names.items():
            if name in builder.recipes:
                buffer.data = None  # Each call packs the weights anew.


class Scratch:
    """The memory for the maps within a chunk. One pass runs at a time, so all of a network's passes share it."""

    def __init__(self) -> None:
        self._memory = allocate(0)

    def of_size(self, size: int) -> Tensor:
        if len(self._memory) < size:
            self._memory = allocate(size)
        return self._memory


class TrainingPass:
    def __init__(self, group: LayerGroup, lowering: Lowering, batch: int, threads: int, scratch: Scratch) -> None:
        self.group, self.lowering, self.scratch = group, lowering, scratch
        self.batch, self.shares = batch, min(threads, batch)
        self.tensors: dict[str, Tensor] = {}  # The weights and vectors of the call in progress, which recipes read.
        self.plans: dict[int, ChunkPlan] = {}

    def __call__(self, maps: Mapping[Hashable, Tensor], tensors: Mapping[str, Tensor]) -> dict[Hashable, Tensor]:
        """Fills the maps that the pass writes, and gives its totals."""
        self.tensors.update(tensors)
        if not self.plans:
            self._plan()
        scratch = self.scratch.of_size(self.shares * self._scratch_size)
        packed = {name: make().contiguous() for name, make in self._recipes.items()}
        sums = {name: torch.zeros(self.shares, *each.shape, dtype=torch.float32) for name, each in self._totals.items()}
        self.tensors.clear()

        given = {"scratch": scratch, **packed, **sums, **maps}
        bases = numpy.array([0, *(given[name].data_ptr() for name in self._names)])
        rows = self._offsets + bases[self._bases]
        launch(_chunk_runner(), self.shares, rows.ctypes.data, rows.strides[0], self._firsts.ctypes.data)
        return {name: self._totals[name].finish(_added(each)) for name, each in sums.items()}

    def _plan(self) -> None:
        """Each chunk gets a row: its table's start and end, and its buffers' addresses as a base and an offset."""
        chunks = [self._chunks(share) for share in range(self.shares)]
        for size in {len(chunk) for share in chunks for chunk in share}:
            builder = PassBuilder(host(), self.group, size, self.batch, self.tensors)
            self.lowering(builder)
            self.plans[size] = ChunkPlan(builder)
        plans = self.plans.values()
        used = [plan.builder.names[each] for plan in plans for each in plan.buffers if each in plan.builder.names]
        self._names: list[Hashable] = list(dict.fromkeys(["scratch", *used]))
        self._recipes = {name: make for plan in plans for name, make in plan.builder.recipes.items() if name in used}
        self._totals = next(iter(plans)).builder.totals
        self._scratch_size = max(plan.scratch_size for plan in plans)
        self._firsts = numpy.cumsum([0, *map(len, chunks)], dtype=numpy.int64)
        rows = [self._row(share, chunk) for share in range(self.shares) for chunk in chunks[share]]
        width = max(map(len, rows))
        table = numpy.array([row + [(0, 0)] * (width - len(row)) for row in rows], numpy.int64)
        self._bases, self._offsets = table[..., 0].copy(), table[..., 1].copy()

    def _chunks(self, share: int) -> list[range]:
        samples = range(self.batch * share // self.shares, self.batch * (share + 1) // self.shares)
        wanted = _POSITIONS if self.group.is_direct else _WINOGRAD_POSITIONS
        count = max(1, round(len(samples) * math.prod(self.group.result.shape[1:]) / wanted))
        size = divide_up(len(samples), count)
        return [samples[start : start + size] for start in range(0, len(samples), size)]

    def _row(self, share: int, chunk: range) -> list[tuple[int, int]]:
        plan = self.plans[len(chunk)]
        start = plan.table.ctypes.data
        row = [(0, start), (0, start + plan.table.nbytes)]
        for buffer in plan.buffers:
            name = plan.builder.names.get(buffer, "scratch")
            if buffer.data is not None:  # A true constant, such as a row of zeros.
                row.append((0, buffer.data.data_ptr()))
                continue
            offset = 0
            if name == "scratch":
                offset = share * self._scratch_size + plan.scratch[buffer]
            elif name in self._totals:
                offset = share * math.prod(self._totals[name].shape) * FLOAT
            elif buffer.whole:
                offset = chunk.start * buffer.whole.strides[0]
            row.append((1 + self._names.index(name), offset))
        return row


def _added(sums: Tensor) -> Tensor:
    """The threads' totals in one."""
    if len(sums) == 1:
        return sums[0]
    return functools.reduce(Tensor.add_, sums[2:], sums[0] + sums[1])


@functools.cache
def _chunk_runner() -> FunctionText:
    """Each task is a share: it runs the records of each of its rows."""
    k = Parallel()
    rows, row_size, firsts = k.argument("ptr"), k.argument(), k.argument("ptr")
    with k.tasks() as share:
        first, end = (k.load("i64", k.at(firsts, k.binary("add", share, step), WORD)) for step in (0, 1))
        with k.loop(k.binary("sub", end, first)) as turn:
            row = k.at(rows, k.binary("add", first, turn), row_size)
            call, last = [k.load("ptr", row)], k.load("ptr", k.at(row, WORD))
            buffers = k.at(row, 2 * WORD)
            with k.repeat(call) as again:
                k.emit("void", f"call void {k.load('ptr', call[0]).name}({call[0]}, {buffers})")
                call[0] = k.at(call[0], k.load("i64", k.at(call[0], WORD)), WORD)
                again.append(k.compare("icmp ult", call[0], last))
    return k.source()
