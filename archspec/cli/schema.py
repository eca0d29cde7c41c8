"""`archspec schema`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.options import ForceOption
from archspec.files import write_text


def command(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it to a file instead.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Print the JSON Schema of a spec, which gives completion, hover text and checks in an editor."""
    from archspec.views.schema import spec_schema

    if output is not None and output.suffix.lower() in (".yaml", ".yml"):
        raise typer.BadParameter("the schema is JSON, so end the name in .json", param_hint="--output")
    text = json.dumps(spec_schema(), indent=2) + "\n"
    if output is None:
        print(text, end="")
    else:
        write_text(output, text, force)
        print(f"wrote {output}\nto use it, start a spec with: # yaml-language-server: $schema={output.as_posix()}")
