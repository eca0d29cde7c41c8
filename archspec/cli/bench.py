"""`archspec bench`."""

import json
from typing import Annotated, Any, Literal

import typer

from archspec.cli.options import DeviceOption, InputOption, SetOption, SpecArgument, WithOption, load_network
from archspec.diagnostics import printable
from archspec.views.tabular import show_bytes, show_count


def command(
    spec: SpecArgument,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Samples in each call.")] = 1,
    engine: Annotated[
        Literal["native", "torch", "onnxruntime", "inductor", "auto"] | None,
        typer.Option(
            help="What runs the tuned graph: native on the CPU and torch elsewhere, if not given. "
            "auto times those that work here, which can take a minute."
        ),
    ] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"], typer.Option(help="The precision of the tuned path.")
    ] = "float32",
    seconds: Annotated[
        float, typer.Option(min=0, max=3600, metavar="S", help="How long to time each of the two paths.")
    ] = 2.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, in seconds and bytes.")] = False,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    device: DeviceOption = None,
) -> None:
    """Measure latency, throughput and memory on the tuned inference path, beside the plain float32 module.

    The weights are random. On the CPU, OMP_NUM_THREADS sets the number of threads.
    """
    network = load_network(spec, settings, inputs, patches)

    # torch is imported only once the spec is known to be right.
    import torch

    from archspec.backend.devices import choose_device
    from archspec.inference.benchmark import run_benchmark
    from archspec.verification import random_batch, random_copy

    chosen = choose_device(device)
    # A fresh network's signal fades into subnormal numbers, which are slow, and would hide an error.
    model = random_copy(network.graph, network.compile("cpu")).to(chosen)
    example = random_batch(network.graph, batch, device=chosen)
    result = run_benchmark(model, example, engine, getattr(torch, dtype), seconds)
    figures = {
        "name": network.name,
        "device": str(chosen),
        "threads": torch.get_num_threads() if chosen.type == "cpu" else None,
        "engine": result.engine,
        "dtype": dtype,
        "batch": batch,
        "ready_seconds": result.ready_seconds,
        "latency_seconds": vars(result.tuned),
        "plain_latency_seconds": vars(result.plain),
        "speedup": result.plain.median / result.tuned.median,
        "samples_per_second": batch / result.tuned.median,
        "macs_per_second": network.analyze().macs * batch / result.tuned.median,
        "relative_error": result.error if result.error < float("inf") else None,
        "peak_memory_bytes": result.peak_bytes,
    }
    print(json.dumps(figures, indent=2) if as_json else _text(figures, str(result.tuned), str(result.plain)))


def _text(figures: dict[str, Any], tuned: str, plain: str) -> str:
    threads, peak, error = figures["threads"], figures["peak_memory_bytes"], figures["relative_error"]
    rates = f"{figures['samples_per_second']:,.1f} samples/s, {show_count(figures['macs_per_second'])} MACs/s"
    holder = "the whole process" if threads else "on the device"
    lines = {
        "device": figures["device"] + (f" ({threads} thread{'s' * (threads > 1)})" if threads else ""),
        "engine": f"{figures['engine']}, {figures['dtype']}, ready in {figures['ready_seconds']:.1f} s",
        "latency": f"{tuned} for a batch of {figures['batch']}",
        "throughput": rates,
        "plain": plain,
        "speedup": f"{figures['speedup']:.2f}",
        "error": "not finite" if error is None else f"{error:.0e} of the largest output",
        "peak memory": "unknown on this device" if peak is None else f"{show_bytes(peak)} ({holder})",
    }
    return "\n".join([printable(figures["name"]), *(f"  {label:<13}{text}" for label, text in lines.items())])
