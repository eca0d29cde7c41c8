"""What `Network.bench` and `archspec bench` measure: a spec's tuned path beside its plain module."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch

from archspec.analysis import analyze
from archspec.backend.devices import choose_device
from archspec.diagnostics import ArchspecError, printable
from archspec.graph.graph import Graph
from archspec.inference import optimize
from archspec.inference.timing import Latency, measure_latency, peak_memory
from archspec.verification import full_precision, random_batch, random_copy, relative_error
from archspec.views.tabular import show_bytes, show_count


@dataclass(frozen=True)
class Benchmark:
    """The fields are the keys of `archspec bench --json`, and it prints as that command does."""

    name: str
    device: str
    threads: int | None  # None off the CPU.
    engine: str
    dtype: str
    batch: int
    ready_seconds: float
    latency_seconds: Latency
    plain_latency_seconds: Latency  # In float32.
    speedup: float
    samples_per_second: float
    macs_per_second: float
    relative_error: float | None  # None if it is not finite.
    peak_memory_bytes: int | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        threads, peak, error = self.threads, self.peak_memory_bytes, self.relative_error
        device, holder = self.device, "on the device"
        if threads:
            device += " (1 thread)" if threads == 1 else f" ({threads} threads)"
            holder = "the whole process"
        lines = {
            "device": device,
            "engine": f"{self.engine}, {self.dtype}, ready in {self.ready_seconds:.1f} s",
            "latency": f"{self.latency_seconds} for a batch of {self.batch}",
            "throughput": f"{self.samples_per_second:,.1f} samples/s, {show_count(self.macs_per_second)} MACs/s",
            "plain": str(self.plain_latency_seconds),
            "speedup": f"{self.speedup:.2f}",
            "error": "not finite" if error is None else f"{error:.0e} of the largest output",
            "peak memory": "unknown on this device" if peak is None else f"{show_bytes(peak)} ({holder})",
        }
        return "\n".join([printable(self.name), *(f"  {label:<13}{text}" for label, text in lines.items())])


@torch.no_grad()
def bench(
    graph: Graph,
    build: Callable[[], torch.fx.GraphModule],
    batch: int,
    engine: str | None,
    dtype: torch.dtype | None,
    seconds: float,
    device: str | torch.device | None,
) -> Benchmark:
    if not isinstance(batch, int) or batch < 1:
        raise ArchspecError(f"batch must be a whole number of at least 1, not {batch!r}")
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise ArchspecError(f"seconds must be a finite number of at least 0, not {seconds!r}")
    place = choose_device(device)
    # A fresh network's signal fades into subnormal numbers, which are slow, and would hide an error.
    model = random_copy(graph, build()).to(place)
    inputs = random_batch(graph, batch, device=place)
    start = time.perf_counter()
    fast = optimize(model, inputs, engine=engine, dtype=dtype)
    ready = time.perf_counter() - start
    tuned = measure_latency(lambda: fast(*inputs), place, seconds=seconds)
    peak = peak_memory(place)  # Before the plain module adds its own.
    plain = measure_latency(lambda: model(*inputs), place, seconds=seconds)
    with full_precision(place):
        expected = model(*inputs)
    error = relative_error(fast(*inputs), expected)
    return Benchmark(
        name=graph.name,
        device=str(place),
        threads=torch.get_num_threads() if place.type == "cpu" else None,
        engine=fast.engine,
        dtype=str(fast.dtype).removeprefix("torch."),
        batch=batch,
        ready_seconds=ready,
        latency_seconds=tuned,
        plain_latency_seconds=plain,
        speedup=plain.median / tuned.median,
        samples_per_second=batch / tuned.median,
        macs_per_second=analyze(graph).macs * batch / tuned.median,
        relative_error=error if math.isfinite(error) else None,
        peak_memory_bytes=peak,
    )
