"""`archspec weights`."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.messages import print_notes
from archspec.cli.options import ForceOption, InputOption, SetOption, SpecArgument, WithOption, load_network
from archspec.files import default_output

CheckpointOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A state dict of that model (.pth or .safetensors), instead of a download."),
]
TransformOption = Annotated[
    bool,
    typer.Option(
        " /--no-transform-input",
        show_default=False,
        help="The checkpoint is of torchvision's googlenet or inception_v3, trained with transform_input=False.",
    ),
]


def command(
    spec: SpecArgument,
    source: Annotated[
        str,
        typer.Option(
            "--from", metavar="MODEL", help="timm:NAME or torchvision:NAME; NAME.TAG picks among its weights."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The file to write. The default is build/NAME.safetensors."
        ),
    ] = None,
    checkpoint: CheckpointOption = None,
    transform_input: TransformOption = True,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    force: ForceOption = False,
) -> None:
    """Carry a library model's weights over to a spec, after checking that the two compute the same."""
    check_distinct(
        {"SPEC": Path(spec) if Path(spec).is_file() else None, "--output": output, "--checkpoint": checkpoint}
    )
    network = load_network(spec, settings, inputs, patches)

    from archspec.importers.transfer import write_weights

    graph = network.graph
    with default_output(output, graph.name, ".safetensors", force) as path:
        # A default output that is still as we wrote it may be replaced.
        carried = write_weights(network.expansion, source, path, checkpoint, transform_input, force or output is None)
    print_notes(carried.notes)
    names = f", {len(carried.classes)} class names" if carried.classes else ""
    print(f"Wrote {path}: {sum(map(graph.parameters, graph.nodes)):,} parameters{names}; ", end="")
    print(f"outputs agree with {source.strip()} {closeness(carried.error)}")


def check_distinct(files: Mapping[str, Path | None]) -> None:
    """Refuses to write over a file that the same command reads or writes."""
    given = [(option, path.resolve()) for option, path in files.items() if path is not None]
    for (first, path), (second, other) in combinations(given, 2):
        if path == other:
            raise typer.BadParameter(f"{first} and {second} are the same file")


def closeness(error: float | None) -> str:
    return f"within {error:.0e}" if error else "exactly"
