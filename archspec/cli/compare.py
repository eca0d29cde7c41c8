"""`archspec compare`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli import options
from archspec.cli.messages import print_notes
from archspec.cli.sweep import SweepOption, parse_axes
from archspec.files import check_replaceable
from archspec.views.figures import check_picture_path


def command(
    specs: Annotated[
        list[str],
        typer.Argument(
            metavar="SPEC...",
            help="Spec files and bundled specs' names, or the folders of runs and studies.",
            autocompletion=options.complete_spec,
        ),
    ],
    sweep: SweepOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write a plot: .png, .svg or .pdf.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The row or run folder to measure from. The default is a study's, or the first."
        ),
    ] = None,
    settings: options.SetOption = None,
    inputs: options.InputOption = None,
    patches: options.WithOption = None,
    batch: options.BatchOption = 1,
    as_json: options.JsonOption = False,
    markdown: options.MarkdownOption = False,
    latex: options.LatexOption = False,
    csv: options.CsvOption = False,
    force: options.ForceOption = False,
) -> None:
    """Put the costs of several specs in one table, or the scores of several runs.

    Runs that differ only in their seed make one row, with its difference from the baseline and Welch's 95% confidence
    interval. --latex and --markdown then give a paper's ablation table.
    --set and --sweep apply to each spec that has the param, so a baseline without it appears once.
    """
    from archspec.api.comparison import compare

    form = options.parse_format(json=as_json, markdown=markdown, latex=latex, csv=csv)
    if output is not None:
        check_picture_path(output)
        if not force:
            check_replaceable(output)
    overrides = options.overrides(settings, inputs, patches)
    comparison = compare(specs, *overrides, sweep=parse_axes(sweep), batch=batch, baseline=baseline)
    print_notes(comparison.notes)
    sys.stdout.write(comparison.format(form))
    if output is not None:
        comparison.plot(output, force)
        typer.echo(f"wrote {output}", err=form != "text")
