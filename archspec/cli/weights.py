"""`archspec weights`."""

import ast
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.messages import print_notes
from archspec.cli.options import (
    ForceOption,
    InputOption,
    SetOption,
    SpecArgument,
    WithOption,
    load_network,
    parse_assignments,
)
from archspec.files import default_output

MODEL_HELP = (
    "timm:NAME or torchvision:NAME, where NAME.TAG picks among its weights; hf:NAME, on the Hugging Face hub or a "
    "folder; FILE.onnx; Ultralytics' FILE.yaml or FILE.pt; or FILE.py:CLASS, for which that Python file is run."
)
_WORDS = {"true": True, "false": False, "none": None, "null": None}

ArgumentsOption = Annotated[
    list[str] | None,
    typer.Option("--arg", metavar="NAME=VALUE", help="An argument for CLASS's constructor. Repeat it for several."),
]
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
        typer.Option("--from", metavar="MODEL", help=MODEL_HELP),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The file to write. The default is build/NAME.safetensors."
        ),
    ] = None,
    checkpoint: CheckpointOption = None,
    arguments: ArgumentsOption = None,
    transform_input: TransformOption = True,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    force: ForceOption = False,
) -> None:
    """Convert a model's pretrained weights for a spec, after checking that the two compute the same."""
    values = constructor_arguments(arguments)
    network = load_network(spec, settings, inputs, patches)

    from archspec.importers.sources import ModelSource, write_weights

    model = ModelSource(source, values, checkpoint, transform_input)
    spec_file = Path(spec) if Path(spec).is_file() else None
    check_distinct({"SPEC": spec_file, "--output": output, "--checkpoint": checkpoint, "--from": model.path})
    graph = network.graph
    with default_output(output, graph.name, ".safetensors", force) as path:
        # A default output that is still as we wrote it may be replaced.
        carried = write_weights(network.expansion, model, path, force or output is None)
    print_notes(carried.notes)
    names = f", {len(carried.classes)} class names" if carried.classes else ""
    print(f"Wrote {path}: {sum(map(graph.parameters, graph.nodes)):,} parameters{names}; ", end="")
    print(f"outputs agree with {source.strip()} {closeness(carried.error)}")


def constructor_arguments(assignments: list[str] | None) -> dict[str, object]:
    return {name: _value(text) for name, text in parse_assignments(assignments or [], "--arg", "classes=10").items()}


def _value(text: str) -> object:
    """A Python literal, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _WORDS.get(text.lower(), text)


def check_distinct(files: Mapping[str, Path | None]) -> None:
    """Refuses to write over a file that the same command reads or writes."""
    given = [(option, path.resolve()) for option, path in files.items() if path is not None]
    for (first, path), (second, other) in combinations(given, 2):
        if path == other:
            raise typer.BadParameter(f"{first} and {second} are the same file")


def closeness(error: float | None) -> str:
    return f"within {error:.0e}" if error else "exactly"
