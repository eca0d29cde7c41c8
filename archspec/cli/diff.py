"""`archspec diff`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from archspec.cli import draw
from archspec.cli.messages import print_notes
from archspec.cli.options import ForceOption, InputOption, SetOption, WithOption, complete_spec, overrides
from archspec.diagnostics import ArchspecError, argument


def command(
    first: Annotated[
        str, typer.Argument(metavar="A", help="A spec file, or a bundled spec's name.", autocompletion=complete_spec)
    ],
    second: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The spec to compare it with.", autocompletion=complete_spec)
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also draw B with the changes marked, as `draw` would."),
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the path of every change.")] = False,
    depth: draw.DepthOption = None,
    every_op: draw.AllOption = False,
    block: draw.BlockOption = None,
    direction: draw.DirectionOption = draw.FlowDirection.DOWN,
    bare: draw.BareOption = False,
    highlight: draw.HighlightOption = None,
    symbolic: draw.SymbolicOption = False,
    width: draw.WidthOption = None,
    force: ForceOption = False,
) -> None:
    """Show the layers that were added, removed and changed from A to B, once per block, with the change in cost.

    With two specs, --set, --input and --with apply to both. With one, it shows what they change, or else what the spec
    changes in the one that it extends. The diagram of -o takes the options of `draw`.
    """
    from archspec.api.comparison import diff

    options: dict[str, Any] = {"depth": depth, "all": every_op, "block": block}
    options |= {"bare": bare, "highlight": highlight, "symbolic": symbolic, "width": width}
    if direction != draw.FlowDirection.DOWN:
        options["direction"] = direction
    given = [name for name, value in options.items() if value]
    if given and output is None:
        raise ArchspecError(f"{argument(given[0])} is for the diagram, so name its file with `-o`")

    difference = diff(first, second, *overrides(settings, inputs, patches))
    print_notes(difference.notes)
    print(json.dumps(difference.to_dict(), indent=2) if as_json else str(difference).rstrip("\n"))
    if output is not None:
        difference.draw(output, force=force, **options)
        typer.echo(f"wrote {output}", err=as_json)
