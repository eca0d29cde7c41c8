"""`archspec import`."""

import ast
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.messages import print_notes
from archspec.cli.options import ForceOption, InputOption, parse_assignments, parse_inputs
from archspec.cli.weights import CheckpointOption, TransformOption, check_distinct, closeness
from archspec.diagnostics import ArchspecError

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="timm:NAME, torchvision:NAME, FILE.onnx, Ultralytics' FILE.yaml or FILE.pt, or FILE.py:CLASS, for "
            "which that Python file is run.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The spec to write. Without it, it is printed."),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the pretrained weights, or the checkpoint's, here.")
    ] = None,
    checkpoint: CheckpointOption = None,
    inputs: InputOption = None,
    arguments: Annotated[
        list[str] | None,
        typer.Option("--arg", metavar="NAME=VALUE", help="An argument for CLASS's constructor. Repeat it for several."),
    ] = None,
    patches: Annotated[
        list[Path] | None,
        typer.Option("--with", metavar="FILE", help="Blocks for the unknown modules of an Ultralytics model."),
    ] = None,
    transform_input: TransformOption = True,
    force: ForceOption = False,
) -> None:
    """Write a PyTorch or ONNX model as a spec, after checking that the two compute the same."""
    read = Path(source) if os.path.isfile(source) else Path(source.rpartition(":")[0])  # noqa: PTH113
    files = {"--output": output, "--weights": weights, "--checkpoint": checkpoint}
    check_distinct(files | {"MODEL": read if read.suffix else None})
    given = parse_inputs(inputs or [])
    shapes = {name: _shape(str(text)) for name, text in given.items()} if isinstance(given, dict) else None
    values = {name: _value(text) for name, text in parse_assignments(arguments or [], "--arg", "classes=10").items()}
    shape = _shape(given) if isinstance(given, str) else None

    from archspec.importers.sources import import_source, refuse_other_work

    for path in () if force else filter(None, (output, weights)):
        refuse_other_work(path, source)
    imported = import_source(
        source, shape or shapes, values, weights is not None, checkpoint, transform_input, patches or ()
    )
    imported.save(output, weights, force=force)
    if output is None:
        sys.stdout.write(imported.text)
    print_notes(imported.notes)
    graph = imported.expansion.graph
    facts = f"{len(imported.text.splitlines())} lines, {sum(map(graph.parameters, graph.nodes)):,} parameters"
    written = " and ".join(str(path) for path in (output, weights) if path)
    summary = f"{f'Wrote {written}' if written else graph.name}: {facts}"
    if imported.error is not None:
        summary += f"; outputs agree {closeness(imported.error)}"
    print(summary, file=sys.stdout if output else sys.stderr)


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.strip("[]() ").split(",")
    if not all(size.strip().isdecimal() and 0 < len(size) < 7 for size in sizes):
        raise ArchspecError("--input is one sample's shape, such as 3,224,224")
    return tuple(map(int, sizes))


def _value(text: str) -> object:
    """A Python literal, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _WORDS.get(text.lower(), text)
