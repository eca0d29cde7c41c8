"""`archspec weights`."""

import sys
from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.options import InputOption, SetOption, SpecArgument, load_network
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
) -> None:
    """Carry a library model's weights over to a spec, after checking that the two compute the same."""
    check_distinct(
        {"SPEC": Path(spec) if Path(spec).is_file() else None, "--output": output, "--checkpoint": checkpoint}
    )
    network = load_network(spec, settings, inputs)

    from archspec.importers.pytorch.libraries import library_model
    from archspec.importers.transfer import carry_checked, complete_state
    from archspec.weights import save_weights

    graph = network.graph
    with default_output(output, graph.name, ".safetensors") as path:
        library = library_model(source, True, checkpoint, transform_input)
        carried = carry_checked(library.model, graph, own_weights=True)
        state = complete_state(carried, graph)
        save_weights(path, state, network.expansion, library.preprocessing_for(graph), library.classes)
    print_notes((*library.notes, *carried.notes))
    names = f", {len(library.classes)} class names" if library.classes else ""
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


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
