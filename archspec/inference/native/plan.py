"""All that is decided for one size of input, one number of samples and one number of threads."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy
from numpy.typing import NDArray

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.kernels.driver import driver
from archspec.inference.native.kernels.kernel import HEADER
from archspec.inference.native.planning.fusion import Constants, StepBuilder
from archspec.inference.native.planning.lowering import lower_program
from archspec.inference.native.planning.lowering.table import view_shape
from archspec.inference.native.planning.schedule import Schedule, schedule
from archspec.inference.native.planning.stages import plan_stages
from archspec.inference.native.steps import KernelCall
from archspec.inference.native.target import LINE, Target
from archspec.inference.native.views import FLOAT, Buffer, Shape, View, dense_strides
from archspec.inference.program import Program


class CallTable:
    """A schedule as the driver runs it. The caller gives the addresses of the `external` buffers at each run."""

    needs_tame_input = False

    def __init__(self, schedule: Schedule, external: Sequence[Buffer], threads: int, target: Target) -> None:
        self.schedule, self.external = schedule, external
        self.tasks = sum(map(len, schedule.stages))
        self.threads = min(threads, max(map(len, schedule.stages)))
        self.driver = driver(target.architecture)
        named = (operand.buffer for call in schedule.calls() for operand in call.operands)
        # A buffer's place among these is its number in the table.
        self.buffers = list(dict.fromkeys(itertools.chain(external, named)))

    def sources(self) -> list[FunctionText]:
        return list(dict.fromkeys([self.driver, *(call.kernel for call in self.schedule.calls())]))

    def table(self, addresses: Mapping[FunctionText, int]) -> NDArray[numpy.int64]:
        """As the driver reads it."""
        stages, numbers = self.schedule.stages, {buffer: number for number, buffer in enumerate(self.buffers)}
        tasks = [
            [word for call in task for word in record(call, numbers, addresses)] for stage in stages for task in stage
        ]
        firsts = [0, *itertools.accumulate(map(len, stages))]
        places = itertools.accumulate(map(len, tasks), initial=2 + len(firsts) + len(tasks) + 1)
        return numpy.fromiter(itertools.chain([len(stages), len(tasks)], firsts, places, *tasks), numpy.int64)


class NativePlan(CallTable):
    def __init__(self, program: Program, samples: int, threads: int, target: Target, constants: Constants) -> None:
        graph = program.graph
        inputs = [_contiguous(samples, node.shape) for node in graph.inputs]
        outputs = [_contiguous(samples, graph.nodes[output.node].shape) for output in graph.outputs]
        builder = StepBuilder(target, constants, program.in_bfloat16 and target.multiplies_bfloat16, program.direct)
        steps = lower_program(builder, program, inputs, outputs)
        self.needs_tame_input = any(step.needs_tame_input for step in steps)
        self.stages = plan_stages(steps, threads)
        external = [view.buffer for view in (*inputs, *outputs)]
        super().__init__(schedule(self.stages, threads, target.cache), external, threads, target)


def record(call: KernelCall, numbers: Mapping[Buffer, int], addresses: Mapping[FunctionText, int]) -> list[int]:
    """A call as its kernel reads it, given each buffer's number and each kernel's address."""
    ahead = [0, 0, 0]
    if call.ahead and call.prefetches:
        (buffer, offset), size = call.ahead
        ahead = [numbers[buffer], offset, min(LINE, math.ceil(size / call.prefetches))]
    words = [word for buffer, offset in call.operands for word in (numbers[buffer], offset)]
    return [addresses[call.kernel], HEADER + len(words) + len(call.numbers), *ahead, *words, *call.numbers]


def _contiguous(samples: int, shape: Shape) -> View:
    """A tensor as torch lays it out by default."""
    sample, channel, *spatial = dense_strides((samples, *shape), FLOAT)
    buffer = Buffer(samples * sample, is_external=True)
    return View(buffer, 0, view_shape(samples, shape), (sample, *(spatial or [channel]), channel))
