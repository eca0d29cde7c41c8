"""`archspec lsp`."""

from typing import Annotated

import typer


def command(
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,  # Editors pass it to every server.
) -> None:
    """Run the language server on standard input and output. An editor starts it.

    It gives diagnostics with quick fixes, shapes, costs, hovers, completion, definitions and an outline as you type.
    """
    from archspec.editor.server import serve

    serve()
