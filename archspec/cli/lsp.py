"""`archspec lsp`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def command(
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,  # Editors pass it to every server.
) -> None:
    """Run the language server on standard input and output. An editor starts it.

    It gives diagnostics with quick fixes, shapes, costs, hovers, completion, definitions and an outline as you type.
    """
    # `python -m archspec` puts the current folder on the path, and opening a spec must not run the Python beside it.
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != Path.cwd()]
    from archspec.editor.server import serve

    serve()
