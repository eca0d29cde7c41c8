"""`archspec bench`."""

import json
from typing import Annotated, Literal

import typer

from archspec.cli.options import DeviceOption, InputOption, SetOption, SpecArgument, WithOption, load_network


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

    result = network.bench(batch, engine=engine, dtype=getattr(torch, dtype), seconds=seconds, device=device)
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
