"""Turns functions into machine code in this process."""

import ctypes
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite.utils import get_library_name

from archspec.inference.native.ir import FunctionText, module_text
from archspec.inference.native.target import Target

_LEAST_SHARE = 8  # Functions for one thread. Each module has a fixed cost, about that of compiling one.
_Jobs = Sequence[Callable[[], None]]


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if sys.platform == "win32":  # There a function whose frame fills a page first calls the system's stack probe.
        probe = ctypes.windll.ntdll["__chkstk"]
        llvm.add_symbol("__chkstk", ctypes.cast(probe, ctypes.c_void_p).value)


def target_machine(target: Target, **options: Any) -> Any:
    _initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=1, **options)


@functools.cache
def _finalize_object() -> Any:
    """The C function behind `engine.finalize_object()`, which llvmlite lets only one thread call at a time.

    LLVM allows several, as long as each has a context and a target machine of its own.
    """
    function = ctypes.CDLL(str(Path(llvm.__file__).with_name(get_library_name()))).LLVMPY_FinalizeObject
    function.restype = None
    return function


def _in_turn(jobs: _Jobs) -> None:
    for job in jobs:
        job()


class Library:
    """Compiled functions. Their code lives as long as this object."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.addresses: dict[FunctionText, int] = {}
        self._engines: list[Any] = []
        # This keeps the engines out of any cycle, whose collection could free LLVM's context before its engine.
        weakref.finalize(self, self._engines.clear).atexit = False

    def add(
        self, sources: Iterable[FunctionText], threads: int = 1, run_all: Callable[[_Jobs], None] = _in_turn
    ) -> None:
        """Compile those that are new, in a job for each of the `threads` that `run_all` has."""
        new = [source for source in dict.fromkeys(sources) if source not in self.addresses]
        if not new:
            return
        count = max(1, min(threads, len(new) // _LEAST_SHARE))
        shares = [new[first::count] for first in range(count)]
        engines = [self._engine(share) for share in shares]
        run_all([functools.partial(_finalize_object(), engine) for engine in engines])
        for share, engine in zip(shares, engines, strict=True):
            self.addresses |= {source: engine.get_function_address(f"f{index}") for index, source in enumerate(share)}

    def _engine(self, sources: Sequence[FunctionText]) -> Any:
        module = llvm.parse_assembly(module_text(sources), llvm.create_context())
        self._engines.append(llvm.create_mcjit_compiler(module, target_machine(self.target, jit=True)))
        return self._engines[-1]
