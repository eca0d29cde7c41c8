"""`archspec import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.messages import print_notes
from archspec.cli.options import ForceOption, InputOption, parse_inputs
from archspec.cli.weights import (
    MODEL_HELP,
    ArgumentsOption,
    CheckpointOption,
    TransformOption,
    check_distinct,
    closeness,
    constructor_arguments,
)
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape


def command(
    source: Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The spec to write. Without it, it is printed."),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the pretrained weights, or the checkpoint's, here.")
    ] = None,
    checkpoint: CheckpointOption = None,
    inputs: InputOption = None,
    arguments: ArgumentsOption = None,
    patches: Annotated[
        list[Path] | None,
        typer.Option("--with", metavar="FILE", help="Blocks for the unknown modules of an Ultralytics model."),
    ] = None,
    transform_input: TransformOption = True,
    force: ForceOption = False,
) -> None:
    """Write a PyTorch or ONNX model as a spec, after checking that the two compute the same."""
    shapes, values = _shapes(inputs or []), constructor_arguments(arguments)

    from archspec.importers.sources import ModelSource, import_source, refuse_other_work

    model = ModelSource(source, values, checkpoint, transform_input, patches or ())
    check_distinct({"--output": output, "--weights": weights, "--checkpoint": checkpoint, "MODEL": model.path})
    written = [path for path in (output, weights) if path]
    if not force:
        for path in written:
            refuse_other_work(path, model)
    imported = import_source(model, shapes, pretrained=weights is not None)
    imported.save(output, weights, force=force)
    if output is None:
        sys.stdout.write(imported.text)
    print_notes(imported.notes)
    graph = imported.expansion.graph
    subject = f"Wrote {' and '.join(map(str, written))}" if written else graph.name
    facts = f"{len(imported.text.splitlines())} lines, {sum(map(graph.parameters, graph.nodes)):,} parameters"
    if imported.error is not None:
        facts += f"; outputs agree {closeness(imported.error)}"
    print(f"{subject}: {facts}", file=sys.stdout if output else sys.stderr)


def _shapes(inputs: list[str]) -> Shape | dict[str, Shape] | None:
    given = parse_inputs(inputs)
    if isinstance(given, dict):
        return {name: _shape(str(text)) for name, text in given.items()}
    return _shape(given) if isinstance(given, str) else None


def _shape(text: str) -> Shape:
    sizes = text.strip("[]() ").split(",")
    if not all(size.strip().isdecimal() and 0 < len(size) < 7 for size in sizes):
        raise ArchspecError("--input is one sample's shape, such as 3,224,224")
    return tuple(map(int, sizes))
