"""Turns functions into machine code in this process."""

import ctypes
import functools
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from archspec.inference.native.ir import Source, module_text
from archspec.inference.native.target import Target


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


class Library:
    """Compiled functions. Their code lives as long as this object."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.addresses: dict[Source, int] = {}
        self._engines: list[Any] = []
        # This keeps the engines out of any cycle, whose collection could free LLVM's context before its engine.
        weakref.finalize(self, self._engines.clear).atexit = False

    def add(self, sources: Iterable[Source]) -> None:
        """Compile those that are new."""
        if new := [source for source in dict.fromkeys(sources) if source not in self.addresses]:
            module = llvm.parse_assembly(module_text(new), llvm.create_context())
            engine = llvm.create_mcjit_compiler(module, target_machine(self.target, jit=True))
            engine.finalize_object()
            self._engines.append(engine)
            self.addresses |= {source: engine.get_function_address(f"f{index}") for index, source in enumerate(new)}
