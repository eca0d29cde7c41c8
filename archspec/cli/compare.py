"""`archspec compare`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import options
from archspec.cli.messages import print_notes
from archspec.cli.sweep import SweepOption, parse_axes
from archspec.views.figures import check_picture_path


def command(
    specs: Annotated[
        list[str],
        typer.Argument(
            metavar="SPEC...",
            help="Spec files and bundled specs' names, or run folders.",
            autocompletion=options.complete_spec,
        ),
    ],
    sweep: SweepOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write a plot: .png, .svg or .pdf.")
    ] = None,
    settings: options.SetOption = None,
    inputs: options.InputOption = None,
    patches: options.WithOption = None,
    batch: options.BatchOption = 1,
    as_json: options.JsonOption = False,
    markdown: options.MarkdownOption = False,
    latex: options.LatexOption = False,
    csv: options.CsvOption = False,
) -> None:
    """Put the costs of several specs in one table, or the scores of several runs, with their spread over seeds.

    --set and --sweep apply to each spec that has the param, so a baseline without it appears once.
    """
    from archspec.api.comparing import compare

    form = options.parse_format(json=as_json, markdown=markdown, latex=latex, csv=csv)
    if output is not None:
        check_picture_path(output)
    comparison = compare(specs, *options.overrides(settings, inputs, patches), sweep=parse_axes(sweep), batch=batch)
    print_notes(comparison.notes)
    sys.stdout.write(comparison.format(form))
    if output is not None:
        comparison.plot(output)
        typer.echo(f"wrote {output}", err=form != "text")
