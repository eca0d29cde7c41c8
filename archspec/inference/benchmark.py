"""What `archspec bench` measures: a spec's tuned path beside its plain module."""

import sys
import time
from dataclasses import dataclass

import torch
from torch import Tensor, fx

from archspec.inference.model import optimize
from archspec.inference.timing import Latency, measure_latency
from archspec.verification.agreement import relative_error


@dataclass(frozen=True)
class Benchmark:
    engine: str
    ready_seconds: float
    tuned: Latency
    plain: Latency  # In the model's own precision.
    error: float
    peak_bytes: int | None


@torch.no_grad()
def run_benchmark(
    model: fx.GraphModule, inputs: tuple[Tensor, ...], engine: str | None, dtype: torch.dtype | None, seconds: float
) -> Benchmark:
    """Time a model that is in eval mode, for `seconds` tuned and as long again plain."""
    device = inputs[0].device
    start = time.perf_counter()
    fast = optimize(model, inputs, engine=engine, dtype=dtype)
    ready = time.perf_counter() - start
    tuned = measure_latency(lambda: fast(*inputs), device, seconds=seconds)
    peak = peak_memory(device)  # Before the plain module adds its own.
    plain = measure_latency(lambda: model(*inputs), device, seconds=seconds)
    return Benchmark(fast.engine, ready, tuned, plain, relative_error(fast(*inputs), model(*inputs)), peak)


def peak_memory(device: torch.device) -> int | None:
    """The most bytes held so far: by torch's allocator on CUDA, by the whole process on the CPU; else unknown."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if device.type != "cpu" or sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
