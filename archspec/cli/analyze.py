"""`archspec analyze`."""

import sys
import textwrap
from typing import Annotated

import typer

from archspec.cli.options import InputOption, SetOption, SpecArgument, load_network


def command(
    spec: SpecArgument,
    settings: SetOption = None,
    inputs: InputOption = None,
    depth: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Fold the table to paths of N parts. The default fits a page."),
    ] = None,
    every_op: Annotated[bool, typer.Option("--all", help="Fold nothing: one row for each op.")] = False,
    wide: Annotated[
        bool, typer.Option("--wide", help="Also show the smallest field, the offset, neurons and connections.")
    ] = False,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="The batch size for the memory figures.")] = 1,
    advice: Annotated[bool, typer.Option("--advice", help="Point at the lines with likely design slips.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every op and every figure.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the table as Markdown.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV with every figure; every op unless --depth.")] = False,
) -> None:
    """Show each layer's shape, parameters, MACs and receptive field, and the memory that the network needs."""
    if as_json + markdown + csv > 1:
        raise typer.BadParameter("give only one of --json, --markdown and --csv")
    if every_op and depth is not None:
        raise typer.BadParameter("give only one of --all and --depth")

    from archspec.analysis import analyze
    from archspec.views import records, table

    analysis = analyze(load_network(spec, settings, inputs).graph, batch)
    if as_json:
        sys.stdout.write(records.analysis_json(analysis, depth, advice))
    elif csv:
        sys.stdout.write(records.analysis_csv(analysis, depth))
    else:
        view = table.analysis_markdown if markdown else table.analysis_text
        sys.stdout.write(view(analysis, sys.maxsize if every_op else depth, wide))
    if advice and not as_json:
        text = "\n\n".join(map(str, analysis.advice)) or "No advice: none of the slips that archspec knows is here."
        if csv:  # It would spoil the file.
            print(text, file=sys.stderr)
        elif markdown:  # Indented, it is code whatever the quoted lines hold.
            print(f"\n#### Advice\n\n{textwrap.indent(text, '    ')}")
        else:
            print(f"\n{text}")
