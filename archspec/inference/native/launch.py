"""Runs generated machine code on torch's own threads, since any others would compete with those while they spin."""

import ctypes
import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from archspec.inference.native.ir import FunctionText, IrValue
from archspec.inference.native.jit import Library
from archspec.inference.native.kernels.kernel import WORD, Kernel
from archspec.inference.native.runtime import openmp
from archspec.inference.native.target import host


def readable(x: Tensor) -> bool:
    """Whether a kernel can be run on this map."""
    typed = x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and host().has("avx512bf16"))
    return typed and x.is_cpu and x.dim() == 4 and x.numel() > 0 and openmp() is not None


class Parallel(Kernel):
    """A kernel whose threads take its tasks one by one. It is given the next task, their count, and its arguments."""

    def __init__(self) -> None:
        super().__init__(host().lanes, 0)
        self._places = itertools.count(WORD, WORD)
        self._count = self.argument()

    def argument(self, type: str = "i64") -> IrValue:
        return self.load(type, self.at(self.parameters[0], next(self._places)))

    @contextmanager
    def tasks(self) -> Iterator[IrValue]:
        with self.repeat() as again:
            task = self.emit("i64", f"atomicrmw add {self.parameters[0]}, i64 1 monotonic")
            again.append(self.compare("icmp slt", task, self._count))
            with self.when(again[0]):
                yield task


@functools.cache
def library() -> Library:
    """The kernels of training, which all runs in a process share."""
    return Library(host())


def launch(source: FunctionText, tasks: int, *arguments: Tensor | int) -> None:
    words = [0, tasks, *(each if isinstance(each, int) else each.data_ptr() for each in arguments)]
    library().add([source])
    openmp()(library().addresses[source], (ctypes.c_int64 * len(words))(*words), torch.get_num_threads(), 0)
