"""Runs a plan's machine code: the memory for a run, and the threads that help the caller."""

import ctypes
import functools
import itertools
import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from archspec.inference.native.ir import FunctionText
from archspec.inference.native.jit import Library
from archspec.inference.native.kernels.driver import CLAIMS, team_member
from archspec.inference.native.kernels.kernel import WORD
from archspec.inference.native.plan import CallTable
from archspec.inference.native.planning.memory import allocate
from archspec.inference.native.planning.schedule import Arena
from archspec.inference.native.target import LINE
from archspec.inference.native.views import Buffer

_Driver = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)  # ctypes releases the GIL for the call.


@functools.cache
def _give_way() -> int:
    """The address of the system's function that offers the core to another thread."""
    function = ctypes.windll.kernel32.SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined,unused-ignore]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_current_core = functools.cache(lambda: ctypes.PyDLL(None).sched_getcpu)
_IMPORTER = os.getpid()  # In a child of `fork`, OpenMP would wait for ever for the parent's threads.


@functools.cache
def openmp() -> Any:
    """OpenMP's call that runs a function in every thread, or None where torch's library lacks it, as on Windows."""
    if parallel := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
        parallel.argtypes, parallel.restype = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
    return parallel


@functools.cache
def openmp_binds_threads() -> bool:
    """Whether OpenMP ties each thread to a core, as under OMP_PROC_BIND. A new thread would share its parent's core."""
    return openmp() is not None and bool(ctypes.CDLL(torch._C.__file__).omp_get_proc_bind())


class _Helpers:
    """Daemon threads for the whole process. A child of `fork` has none of its parent's, and starts its own."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.ids, self.lock = set[int](), threading.Lock()
        self._avoided: tuple[int, int] | None = None

    def prepare(self, count: int) -> None:
        while len(self.ids) < count:
            thread = threading.Thread(target=self._serve, name="archspec", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # At exit, or at the system's limit. The caller then does the work itself.
                break
            self.ids.add(thread.native_id or 0)
        if sys.platform == "linux" and count and threading.current_thread().native_id not in self.ids:
            self._avoid(_current_core()())

    def _avoid(self, core: int) -> None:
        """Linux tends to wake a thread on its waker's core, and can leave the two there for many runs."""
        if sys.platform == "linux" and self._avoided != (core, len(self.ids)):
            self._avoided, allowed = (core, len(self.ids)), os.sched_getaffinity(0)
            with suppress(OSError):  # A sandbox may forbid it.
                for id in self.ids:
                    os.sched_setaffinity(id, allowed - {core} or allowed)

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


_helpers = functools.cache(lambda process: _Helpers())


def side_by_side(passes: Sequence[Callable[[], None]], teams: int, threads: int) -> None:
    """Runs `teams` passes at a time. The caller takes any that no helper has come for."""
    waiting, ends = deque(passes), queue.SimpleQueue[BaseException | None]()

    def lead() -> None:
        while True:
            try:
                run = waiting.popleft()
            except IndexError:
                return
            try:
                run()
                del run  # The caller then frees the pass's tensors, which is safe even as Python exits.
                ends.put(None)
            except Exception as failure:  # The caller raises it.
                ends.put(failure)

    helpers = _helpers(os.getpid())
    with helpers.lock:
        helpers.prepare(threads - 1)
    for _ in range(min(teams - 1, len(helpers.ids))):
        helpers.jobs.put(lead)
    lead()
    for _ in passes:
        if failure := ends.get():
            raise failure


def compile_all(library: Library, sources: Iterable[FunctionText], threads: int) -> None:
    library.add(sources, threads, lambda jobs: side_by_side(jobs, len(jobs), len(jobs)))


class Executable:
    """Each call takes a workspace that no other is using.

    After an op, torch's threads spin for milliseconds, so code that runs `among_torch` borrows those. Other code has
    helpers of its own, since OpenMP waits for each of its threads, even one that has no core. Where OpenMP binds
    threads to cores, all code borrows them.
    """

    def __init__(self, plan: CallTable, library: Library, among_torch: bool = False) -> None:
        borrows = among_torch and plan.threads > 1 and openmp() is not None
        sources = [*plan.sources(), team_member()] if borrows else plan.sources()
        compile_all(library, sources, plan.threads)
        self.team_member = library.addresses[team_member()] if borrows else None
        self.library, self.table = library, plan.table(library.addresses)
        self.driver = _Driver(library.addresses[plan.driver])
        self.threads, self.tasks, self.buffers = plan.threads, plan.tasks, plan.buffers
        self.shared, self.private = plan.schedule.shared, plan.schedule.private
        self.needs_tame_input = plan.needs_tame_input
        self._idle: list[Workspace] = []

    def __call__(self, tensors: Sequence[Tensor], first: int) -> None:
        """Computes its samples from the `first` on. The tensors are contiguous: the inputs, and then the results."""
        self.run([tensor.data_ptr() + first * tensor.nbytes // tensor.shape[0] for tensor in tensors])

    def run(self, addresses: Sequence[int]) -> None:
        """With these addresses for the plan's external buffers."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self)
        workspace.run(addresses)
        self._idle.append(workspace)


class Workspace:
    """A helper may still be in the driver when a run has ended, so it holds on to all that the driver reads."""

    def __init__(self, executable: Executable) -> None:
        self._code, self._table, self._driver = executable.library, executable.table, executable.driver
        self._memory: list[NDArray[numpy.uint8]] = []
        self._state = allocate((CLAIMS + executable.tasks) * LINE)
        self._state.fill(0)
        shared = self._addresses(executable.shared)
        shared |= {buffer: buffer.data.data_ptr() for buffer in executable.buffers if buffer.data is not None}
        threads = [shared | self._addresses(executable.private) for _ in range(executable.threads)]
        self._buffers = numpy.array(
            [[each.get(buffer, 0) for buffer in executable.buffers] for each in threads], numpy.int64
        )
        fixed = self._table.ctypes.data, self._state.ctypes.data
        self._arguments = [
            (*fixed, row.ctypes.data, thread, len(threads), _give_way()) for thread, row in enumerate(self._buffers)
        ]
        self._team_member = executable.team_member
        self._team = numpy.array(
            [ctypes.cast(self._driver, ctypes.c_void_p).value, *itertools.chain(*self._arguments)], numpy.int64
        )
        self._runs, self._present = 0, set[tuple[_Helpers, int]]()

    def _addresses(self, arena: Arena) -> dict[Buffer, int]:
        self._memory.append(allocate(arena.size))
        return {buffer: self._memory[-1].ctypes.data + offset for buffer, offset in arena.offsets.items()}

    def run(self, addresses: Sequence[int]) -> None:
        self._buffers[:, : len(addresses)] = addresses
        if self._team_member:
            self._state[WORD:LINE] = 0
            if os.getpid() == _IMPORTER:
                # All of torch's threads, even if some find no work: OpenMP would end those left out.
                openmp()(self._team_member, self._team.ctypes.data, torch.get_num_threads(), 0)
                return
        helpers = _helpers(os.getpid())
        with helpers.lock:
            self._runs += 1
            helpers.prepare(len(self._arguments) - 1)
            for thread in range(1, min(len(self._arguments), len(helpers.ids) + 1)):
                if (helpers, thread) not in self._present:
                    self._present.add((helpers, thread))
                    helpers.jobs.put(functools.partial(self._help, helpers, thread))
        self._driver(*self._arguments[0])

    def _help(self, helpers: _Helpers, thread: int) -> None:
        while True:
            runs = self._runs
            self._driver(*self._arguments[thread])
            with helpers.lock:
                if self._runs == runs:  # Else a run may have started that counts on this helper.
                    self._present.remove((helpers, thread))
                    return
