"""Errors and warnings on standard error, in colour where the terminal allows."""

import sys
from collections.abc import Iterable

from archspec.diagnostics import ArchspecError, Diagnostic, SpecError, printable


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for index, diagnostic in enumerate(diagnostics):
        _print([("\n" if index else "", ""), *diagnostic.spans()])


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)


def print_error(failure: ArchspecError) -> None:
    if isinstance(failure, SpecError):
        print_diagnostics(failure.diagnostics)
    else:
        _print([("error: ", "bold red"), ("\n".join(map(printable, str(failure).splitlines())), "")])


def _print(spans: list[tuple[str, str]]) -> None:
    from rich.console import Console
    from rich.text import Text

    Console(file=sys.stderr, soft_wrap=True).print(Text.assemble(*spans))
