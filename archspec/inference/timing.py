"""Latency and memory, measured the same way wherever archspec reports or compares them."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from archspec.graph.graph import Graph


@dataclass(frozen=True)
class Latency:
    """Seconds per call: the median and the quartiles on either side of it."""

    median: float
    low: float
    high: float
    runs: int

    def __str__(self) -> str:
        return f"{self.median * 1e3:.2f} ms (quartiles {self.low * 1e3:.2f} to {self.high * 1e3:.2f}, {self.runs} runs)"


def measure_latency(
    call: Callable[[], object], device: torch.device, *, seconds: float = 1.0, least: int = 3
) -> Latency:
    """Time `call` for about `seconds`, and at least `least` times, after one call to warm up."""
    time_call(call, device)
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < least or time.perf_counter() < deadline:
        samples.append(time_call(call, device))
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Latency(median, low, high, len(samples))


def fastest(calls: Mapping[str, Callable[[], object]], device: torch.device) -> str:
    """The name of the quickest call. They take turns, so that a busy moment slows all of them."""
    if len(calls) == 1:
        return next(iter(calls))
    rounds = [
        {name: measure_latency(call, device, seconds=0.1).median for name, call in calls.items()} for _ in range(5)
    ]
    return min(calls, key=lambda name: statistics.median(times[name] / min(times.values()) for times in rounds))


def time_call(call: Callable[[], object], device: torch.device) -> float:
    """Seconds until `call` has returned and the device has finished the work that it queued."""
    _finish(device)
    start = time.perf_counter()
    call()
    _finish(device)
    return time.perf_counter() - start


def peak_memory(device: torch.device) -> int | None:
    """The most bytes held so far: by torch's allocator on CUDA, by the whole process on the CPU; else unknown."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if device.type != "cpu" or sys.platform == "win32":
        return None
    if sys.platform == "linux":  # There `ru_maxrss` starts from that of the parent process.
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return 1024 * int(status["VmHWM"].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _finish(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def plain_work(graph: Graph) -> int:
    """What the plain module spends on a sample, in multiply-adds. Each value that it writes costs about 40."""
    return sum(graph.macs(node) + 40 * math.prod(node.shape) for node in graph.nodes)
