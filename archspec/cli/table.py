"""`archspec table`."""

import sys

from archspec.cli import options
from archspec.cli.messages import print_notes
from archspec.cli.sweep import SweepOption, parse_axes


def command(
    specs: options.SpecsArgument,
    sweep: SweepOption = None,
    settings: options.SetOption = None,
    inputs: options.InputOption = None,
    patches: options.WithOption = None,
    as_json: options.JsonOption = False,
    markdown: options.MarkdownOption = False,
    latex: options.LatexOption = False,
    csv: options.CsvOption = False,
) -> None:
    """Write the architecture table of papers: a row for each stage, and a column for each network."""
    from archspec.api.comparison import table

    form = options.parse_format(json=as_json, markdown=markdown, latex=latex, csv=csv)
    stages = table(specs, *options.overrides(settings, inputs, patches), sweep=parse_axes(sweep))
    print_notes(stages.notes)
    sys.stdout.write(stages.format(form))
