"""`archspec diff`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.messages import print_notes
from archspec.cli.options import InputOption, SetOption, WithOption, complete_spec, overrides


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
) -> None:
    """Show the layers that were added, removed and changed from A to B, once per block, with the change in cost.

    With two specs, --set, --input and --with apply to both. With one, it shows what they change, or else what the spec
    changes in the one that it extends.
    """
    from archspec.api.comparison import diff

    difference = diff(first, second, *overrides(settings, inputs, patches))
    print_notes(difference.notes)
    print(json.dumps(difference.to_dict(), indent=2) if as_json else str(difference).rstrip("\n"))
    if output is not None:
        difference.draw(output)
        typer.echo(f"wrote {output}", err=as_json)
