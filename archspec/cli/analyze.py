"""`archspec analyze`."""

import sys
import textwrap
from typing import Annotated

import typer

from archspec.cli.options import (
    BatchOption,
    InputOption,
    LatexOption,
    MarkdownOption,
    SetOption,
    SpecArgument,
    WithOption,
    load_network,
    parse_format,
)


def command(
    spec: SpecArgument,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    depth: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Fold the table to paths of N parts. The default fits a page."),
    ] = None,
    every_op: Annotated[bool, typer.Option("--all", help="Fold nothing: one row for each op.")] = False,
    wide: Annotated[
        bool,
        typer.Option("--wide", help="Also show the smallest receptive field, the offset, neurons and connections."),
    ] = False,
    batch: BatchOption = 1,
    advice: Annotated[bool, typer.Option("--advice", help="Point at the lines with likely design mistakes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every op and every figure.")] = False,
    markdown: MarkdownOption = False,
    latex: LatexOption = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV with every figure; every op unless --depth.")] = False,
) -> None:
    """Show each layer's shape, parameters, MACs (FLOPs) and receptive field, and the network's memory."""
    form = parse_format(json=as_json, markdown=markdown, latex=latex, csv=csv)
    if every_op and depth is not None:
        raise typer.BadParameter("give only one of --all and --depth")

    from archspec.views import records, summary

    analysis = load_network(spec, settings, inputs, patches).analyze(batch)
    if as_json:
        sys.stdout.write(records.analysis_json(analysis, depth, advice))
    elif csv:
        sys.stdout.write(records.analysis_csv(analysis, depth))
    else:
        view = {"text": summary.analysis_text, "markdown": summary.analysis_markdown, "latex": summary.analysis_latex}[
            form
        ]
        sys.stdout.write(view(analysis, sys.maxsize if every_op else depth, wide))
    if advice and not as_json:
        text = "\n\n".join(map(str, analysis.advice)) or "No advice: none of the mistakes that archspec knows is here."
        if csv or latex:  # It would spoil the file.
            print(text, file=sys.stderr)
        elif markdown:  # Indented, it is code whatever the quoted lines hold.
            print(f"\n#### Advice\n\n{textwrap.indent(text, '    ')}")
        else:
            print(f"\n{text}")
