"""The `native` engine: generated machine code for what it has kernels for, and torch for the nodes between."""

import functools
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from archspec.collector import collector_paused
from archspec.graph.graph import Output
from archspec.graph.sizes import SizeRefused, resized
from archspec.inference.engines.in_torch import Piece, Sequential, TorchRunner, named, own_copy
from archspec.inference.native import target
from archspec.inference.native.jit import Library
from archspec.inference.native.plan import NativePlan
from archspec.inference.native.planning.fusion import Constants
from archspec.inference.native.planning.lowering import NeedsTorch
from archspec.inference.native.runtime import Executable, openmp_binds_threads, side_by_side
from archspec.inference.native.stability import direct_convolutions
from archspec.inference.native.views import Shape
from archspec.inference.program import Program
from archspec.verification import Runner

_MOST_COMPILED = 8  # Sizes, besides the example's. Each holds memory for its maps.
_MOST_WAITING = 1000
_TEAM = 4  # More threads than this take different passes at once, since planning a pass takes time for each sample.
# Rounding spreads about 5e-8 of an outlier over its tile, which at this ratio is still well under 1e-4.
_OUTLIER = 1024
_LOOKED_AT = 512  # About so many values of a sample tell how many are tiny.
_HUGE = 1e15  # Larger values may overflow, and resizing would spread the result.
_Sizes = tuple[Shape, ...]
_compiling = threading.RLock()
if sys.platform != "win32":  # A child that was forked while another thread compiled would find LLVM's lock held.
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def build_native(program: Program, inputs: tuple[Tensor, ...]) -> Runner:
    graph = resized(program.graph, [x.shape[1:] for x in inputs])
    sized = replace(program, graph=graph, direct=direct_convolutions(graph, program.layers))
    segment = functools.partial(Segment, batch=len(inputs[0]), constants={}, library=Library(target.host()))
    try:
        return named(program, segment(sized))
    except NeedsTorch as failure:
        declined = failure.nodes
    pieces = []
    for in_torch, run in itertools.groupby(range(len(graph.inputs), len(graph.nodes)), declined.__contains__):
        ids = list(run)
        sources = sorted({source for id in ids for source in graph.nodes[id].inputs if source < ids[0]})
        outputs = {output.node for output in graph.outputs}
        results = [id for id in ids if id in outputs or max(graph.readers(id)) > ids[-1]]
        part = sized.part(sources, [Output(str(id), id) for id in results])
        pieces.append(Piece(TorchRunner(part) if in_torch else segment(part, among_torch=True), sources, results))
    return named(program, Sequential(graph, pieces), copies=True)


class Segment:
    """Nodes that all have kernels. It is compiled for the example's size at once, and for another once that pays."""

    def __init__(
        self, program: Program, batch: int, constants: Constants, library: Library, among_torch: bool = False
    ) -> None:
        self.program = program
        among_torch = among_torch or openmp_binds_threads()
        self._sized = functools.partial(Sized, constants=constants, library=library, among_torch=among_torch)
        start, self._sizes = time.perf_counter(), tuple(node.shape for node in program.graph.inputs)
        self._example = self._sized(program)
        self._example.prepare(batch)
        self._compile_seconds = time.perf_counter() - start
        self._others: dict[_Sizes, Sized | None] = {}
        self._waited: dict[_Sizes, float] = {}  # Seconds that torch has spent on each size that is not compiled.
        self._in_torch: TorchRunner | None = None

    def _through_torch(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if self._in_torch is None:
            with _planning():
                self._in_torch = self._in_torch or TorchRunner(self.program)
        return [own_copy(result) for result in self._in_torch(*inputs)]

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        # A user's layer can hand on anything, and one input may be broadcast against the others' batch.
        if not all(type(x) is Tensor and x.dtype == torch.float32 and x.is_cpu and x.ndim > 1 for x in inputs):
            return self._through_torch(inputs)
        shapes = [tuple(x.shape) for x in inputs]
        # A trace would record the making of empty results, and nothing of what fills them.
        if not all(0 < shape[0] == shapes[0][0] for shape in shapes) or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            return self._through_torch(inputs)
        sizes = tuple(shape[1:] for shape in shapes)
        if sized := self._example if sizes == self._sizes else self._others.get(sizes):
            return sized(inputs) or self._through_torch(inputs)
        start = time.perf_counter()
        results = self._through_torch(inputs)
        if sizes not in self._others:
            self._note(sizes, len(inputs[0]), time.perf_counter() - start)
        return results

    def _note(self, sizes: _Sizes, batch: int, seconds: float) -> None:
        """Counts the time that torch has spent on a size, and compiles that size once it is half the time to compile.

        However often the size comes again, that costs at most three times as much as the best choice would have.
        """
        if len(self._waited) > _MOST_WAITING:
            self._waited.clear()
        self._waited[sizes] = waited = self._waited.get(sizes, 0) + seconds
        if waited > self._compile_seconds / 2:
            self._waited.pop(sizes, None)
            others = dict(self._others)
            if len(others) == _MOST_COMPILED:
                del others[next(iter(others))]
            self._others = others | {sizes: self._compiled(sizes, batch)}

    def _compiled(self, sizes: _Sizes, batch: int) -> "Sized | None":
        try:
            sized = self._sized(replace(self.program, graph=resized(self.program.graph, sizes)))
            sized.prepare(batch)
        except (SizeRefused, NeedsTorch):
            return None
        return sized


class Wave(NamedTuple):
    """Equal passes over the network."""

    passes: int
    samples: int  # In each.
    teams: int = 1  # Of threads, each of which takes whole passes.


class Sized:
    """The code for one size of sample. A batch runs in passes of a few samples, so that few plans serve all batches."""

    def __init__(self, program: Program, constants: Constants, library: Library, among_torch: bool) -> None:
        self.program, self._constants, self._library, self._among_torch = program, constants, library, among_torch
        self._per_thread = _samples_per_thread(program)
        self._shapes = [program.graph.nodes[output.node].shape for output in program.graph.outputs]
        self._checks_inputs = True
        self._plans: dict[tuple[int, int], Executable] = {}
        self._last: tuple[tuple[int, int], list[tuple[Executable, Wave]], bool] = (0, 0), [], False

    def prepare(self, batch: int) -> None:
        threads = torch.get_num_threads()
        size = min(threads, _TEAM) * self._per_thread
        _, samples, teams = self._waves(batch, threads)[0] if batch >= size else Wave(1, batch)
        self._plan(samples, threads // teams)

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        """Runs a batch, or gives None if it holds a NaN or a huge value that only torch keeps in its place.

        Winograd's algorithm spreads an outlier's rounding error over its neighbours, so it needs *tame* inputs, which
        have none. Others run through a second plan, with direct convolutions.
        """
        batch, threads = inputs[0].shape[0], torch.get_num_threads()
        planned, waves, needs_tame_input = self._last
        if planned != (batch, threads):
            waves = [(self._plan(wave.samples, threads // wave.teams), wave) for wave in self._waves(batch, threads)]
            needs_tame_input = self._checks_inputs and any(plan.needs_tame_input for plan, _ in waves)
            self._last = (batch, threads), waves, needs_tame_input
        inputs = [x.resolve_neg().contiguous() for x in inputs]
        if needs_tame_input and not all(map(_is_tame, inputs)):
            return self._direct(inputs) if all(x.abs().max() < _HUGE for x in inputs) else None
        results = [inputs[0].new_empty((batch, *shape)) for shape in self._shapes]
        tensors, done = (*inputs, *results), 0
        for plan, (passes, samples, teams) in waves:
            firsts = range(done, done + passes * samples, samples)
            done = firsts.stop
            if teams > 1:
                side_by_side([functools.partial(plan, tensors, first) for first in firsts], teams, threads)
            else:
                for first in firsts:
                    plan(tensors, first)
        return results

    @functools.cached_property
    def _direct(self) -> "Sized":
        """The same code without Winograd's algorithm, for inputs with outliers, which are usual in sound."""
        program = replace(self.program, direct=frozenset(node.path for node in self.program.graph.nodes))
        sized = Sized(program, self._constants, self._library, self._among_torch)
        sized._checks_inputs = False
        return sized

    def _waves(self, batch: int, threads: int) -> list[Wave]:
        """Cuts a batch into passes of a few sizes, since each size needs a plan of its own.

        Full passes come first, one for each team at a time. Those left over run on fewer and larger teams. The last
        samples run in powers of two, so 7 run as 1, 2 and 4, unless there is a plan for 7 already.
        """
        size, teams = min(threads, _TEAM) * self._per_thread, 1 if self._among_torch else max(1, threads // _TEAM)
        whole, rest = divmod(batch, size)
        late = whole % teams
        rests = [rest] if (rest, threads) in self._plans else [rest & 1 << bit for bit in range(rest.bit_length())]
        waves = [Wave(whole - late, size, teams), Wave(late, size, late), *(Wave(1, samples) for samples in rests)]
        return [wave for wave in waves if wave.passes and wave.samples]

    def _plan(self, samples: int, threads: int) -> Executable:
        if (samples, threads) not in self._plans:
            with _planning():
                if (samples, threads) not in self._plans:
                    plan = NativePlan(self.program, samples, threads, self._library.target, self._constants)
                    self._plans[samples, threads] = Executable(plan, self._library, self._among_torch)
        return self._plans[samples, threads]


@contextmanager
def _planning() -> Iterator[None]:
    """One thread at a time, and in none of the caller's modes."""
    with (
        _compiling,
        collector_paused(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        yield


def _samples_per_thread(program: Program) -> int:
    """Enough that fetching the weights and starting a pass cost little beside the arithmetic; a power of two."""
    graph = program.graph
    values = sum(math.prod(node.shape) for node in graph.nodes)
    work = sum(map(graph.macs, graph.nodes)) + 8 * values
    wanted = (140 * sum(map(graph.parameters, graph.nodes)) + 20_000_000) / work
    return 1 << min(7, max(0, math.ceil(math.log2(wanted))))


def _is_tame(x: Tensor) -> bool:
    """Whether all values are finite, and in each sample few are tiny beside its largest.

    Zeros count as 1, like the biases, so an image with a black background is tame.
    """
    samples = x.numpy().reshape(len(x), -1)
    largest = numpy.maximum(samples.max(1, keepdims=True), -samples.min(1, keepdims=True))
    if not math.isfinite(largest.max()):
        return False
    odd_step = (samples.shape[1] // _LOOKED_AT) | 1  # An even one could keep to a few columns of an image.
    some = numpy.abs(samples[:, ::odd_step])
    some[some == 0] = 1
    small = (some < largest / _OUTLIER).sum(1)
    return bool(10 * small.max() <= some.shape[1])
