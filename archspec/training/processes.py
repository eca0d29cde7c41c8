"""The processes that share one run: several under torchrun, otherwise just this one."""

import atexit
import gc
import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import distributed, nn

from archspec.backend.devices import choose_device
from archspec.diagnostics import ArchspecError, argument
from archspec.progress import Reporter

Result = TypeVar("Result")


@dataclass(frozen=True)
class Processes:
    """Only the leader reads and writes the run folder, so that machines need not share a disk."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def on_leader(self, action: Callable[[], Result]) -> Result:
        """Do something once. Every process gets its result, or raises its error."""
        if self.count == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = action()
            except ArchspecError as failure:
                outcome[1] = str(failure)
        distributed.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise ArchspecError(outcome[1])
        return cast(Result, outcome[0])

    def reporter(self, verbose: bool) -> Reporter:
        return Reporter(silent=not (verbose and self.leads))

    def gather(self, value: Result) -> list[Result]:
        """Every process's value."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def agree(self, value: object) -> bool:
        return all(other == value for other in self.gather(value))

    def workers(self, asked: int | None) -> int:
        """How many processes decode images for this one. On the CPU they would only take cores from the network."""
        if asked is not None or self.device.type == "cpu":
            return asked or 0
        # A job queue or a container often allows only a few of the machine's cores.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))

    def share_buffers(self, model: nn.Module) -> None:
        """Give everyone the leader's BatchNorm statistics, which DistributedDataParallel does only before a step."""
        if self.count > 1:
            for buffer in model.buffers():
                shared = buffer.contiguous()
                distributed.broadcast(shared, 0)
                buffer.copy_(shared)

    def parallel(self, model: nn.Module) -> nn.Module:
        if self.count == 1:
            return model
        return nn.parallel.DistributedDataParallel(model, [self.device] if self.device.type == "cuda" else None)


def join_processes(device_name: str | torch.device | None = None) -> Processes:
    """Take a device and, if torchrun started this process, meet the others. They stay together until they end."""
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        return Processes(device)
    if device.type == "cuda":
        own = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        if device.index not in (None, own.index):
            raise ArchspecError("under torchrun each process takes its own GPU: choose them with CUDA_VISIBLE_DEVICES")
        device = own
        torch.cuda.set_device(device)
    elif device.type != "cpu":
        raise ArchspecError(
            f"several processes cannot share {device}: pass {argument('device', 'cpu')}, or run without torchrun"
        )
    if not distributed.is_initialized():
        # Imported later, by torch itself, this would keep the group in its default arguments. Gloo's threads would
        # then outlive the interpreter, and can abort a process whose run has ended well.
        importlib.import_module("torch.distributed.nn")
        # Windows has no NCCL, and Gloo takes CUDA tensors too.
        distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
        atexit.register(_leave)
    return Processes(device, distributed.get_rank(), distributed.get_world_size())


def _leave() -> None:
    if distributed.is_initialized():
        gc.collect()  # A finished DistributedDataParallel that is not yet collected keeps the group too.
        distributed.destroy_process_group()
