"""Runs native code with each buffer between two pages that fault, and full of NaN until it is written."""

import ctypes
import dataclasses
import functools
import mmap
import os
import signal

import numpy
import torch

from archspec.inference.native.jit import Library
from archspec.inference.native.kernels.driver import CLAIMS
from archspec.inference.native.plan import NativePlan
from archspec.inference.native.target import LINE, Target, host
from archspec.inference.program import program_of
from archspec.inference.rewrites import rewritten

PAGE = mmap.PAGESIZE
# The planner needs no processor, so its tests plan for all of these on every machine.
PLANNED = {
    "avx512": Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx2,+fma,+avx512f"),
    "avx2": Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma"),
    "sse2": Target("x86_64-unknown-linux-gnu", "x86-64", ""),
    "arm": Target("aarch64-unknown-linux-gnu", "neoverse-n1", ""),
}
# This processor, and the narrower ones whose code it can run.
TARGETS = {"host": host()}
if host().has("avx512f"):
    TARGETS["avx2"] = Target(host().triple, "haswell", "+avx,+avx2,+fma")
if host().architecture == "x86_64":
    TARGETS["sse2"] = Target(host().triple, "x86-64", "")
library = functools.cache(Library)


def plan_for(model, inputs, target, threads=3, cache=None, in_bfloat16=False):
    """A small `cache` makes small maps run in bands, as large ones do."""
    target = dataclasses.replace(target, cache=cache or target.cache)
    program = dataclasses.replace(rewritten(program_of(model)), in_bfloat16=in_bfloat16)
    shapes = [(len(inputs[0]), *program.graph.nodes[output.node].shape) for output in program.graph.outputs]
    return NativePlan(program, len(inputs[0]), threads, target, {}), shapes


def contents(plan, inputs, shapes):
    """The bytes that each of the plan's buffers starts with."""
    lives = plan.schedule.shared.lives | plan.schedule.private.lives
    given = dict(zip(plan.external, [*inputs, *(torch.full(shape, torch.nan) for shape in shapes)], strict=True))
    tensors = (given.get(buffer, buffer.data) for buffer in plan.buffers)
    return [
        b"\xff" * lives[buffer].size if tensor is None else tensor.detach().numpy().tobytes()
        for buffer, tensor in zip(plan.buffers, tensors, strict=True)
    ]


def _between_guards(data, at_end, is_writable):
    size = -(-len(data) // PAGE) * PAGE
    memory = numpy.frombuffer(mmap.mmap(-1, size + 2 * PAGE), numpy.uint8)  # Shared with a child.
    memory[:] = 0xFF
    used = memory[PAGE + at_end * (size - len(data)) :][: len(data)]
    used[:] = numpy.frombuffer(data, numpy.uint8)
    protect = ctypes.CDLL(None).mprotect
    inside = mmap.PROT_READ | mmap.PROT_WRITE * is_writable
    for offset, length, access in ((0, size + 2 * PAGE, 0), (PAGE, size, inside)):
        assert protect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(length), access) == 0
    return used


def run_guarded(plan, inputs, shapes, target):
    """The results with buffers that touch the page before them, and with those that touch the page after."""
    code = library(target)
    code.add(plan.sources())
    table, start = plan.table(code.addresses), contents(plan, inputs, shapes)
    driver = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(code.addresses[plan.driver])
    fixed = [index < len(inputs) or buffer.data is not None for index, buffer in enumerate(plan.buffers)]
    for at_end in (False, True):
        buffers = [_between_guards(data, at_end, not is_fixed) for data, is_fixed in zip(start, fixed, strict=True)]
        addresses = numpy.array([buffer.ctypes.data for buffer in buffers])
        own = [(table.tobytes(), False), (bytes((CLAIMS + plan.tasks) * LINE), True), (addresses.tobytes(), False)]
        own = [_between_guards(data, at_end, is_writable) for data, is_writable in own]
        if (child := os.fork()) == 0:  # So that a fault ends only the child. One thread takes over every task.
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # Else pytest prints a traceback.
            driver(*(each.ctypes.data for each in own), 0, plan.threads, 0)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, "the code touched memory that is not its own"
        results = buffers[len(inputs) : len(inputs) + len(shapes)]
        yield [
            torch.from_numpy(data.view(numpy.float32).copy()).view(shape)
            for data, shape in zip(results, shapes, strict=True)
        ]
