"""`archspec import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.options import InputOption
from archspec.cli.weights import CheckpointOption, TransformOption, check_distinct, closeness, print_notes
from archspec.diagnostics import ArchspecError


def command(
    source: Annotated[str, typer.Argument(metavar="MODEL", help="timm:NAME or torchvision:NAME.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The spec to write. Without it, it is printed."),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the pretrained weights, or the checkpoint's, here.")
    ] = None,
    checkpoint: CheckpointOption = None,
    inputs: InputOption = None,
    transform_input: TransformOption = True,
) -> None:
    """Write a timm or torchvision model as a spec, after checking that the two compute the same."""
    check_distinct({"--output": output, "--weights": weights, "--checkpoint": checkpoint})
    shape = _shape(inputs) if inputs else None

    from archspec.importers.importing import import_module
    from archspec.importers.pytorch.libraries import library_model

    library = library_model(source, weights is not None, checkpoint, transform_input)
    imported = import_module(library.model, shape or library.input, library.name, source.strip())
    graph = imported.expansion.graph
    imported.save(output, weights, library.preprocessing_for(graph), library.classes)
    if output is None:
        sys.stdout.write(imported.text)
    if weights is not None:
        print_notes(library.notes)
    facts = f"{len(imported.text.splitlines())} lines, {sum(map(graph.parameters, graph.nodes)):,} parameters"
    files = " and ".join(str(path) for path in (output, weights) if path)
    summary = f"{f'Wrote {files}' if files else library.name}: {facts}; outputs agree {closeness(imported.error)}"
    print(summary, file=sys.stdout if output else sys.stderr)


def _shape(inputs: list[str]) -> tuple[int, ...]:
    sizes = inputs[0].strip("[]() ").replace("x", ",").split(",")
    if len(inputs) > 1 or not all(size.strip().isdecimal() and 0 < len(size) < 7 for size in sizes):
        raise ArchspecError("--input is one sample's shape, such as 3,224,224")
    return tuple(map(int, sizes))
