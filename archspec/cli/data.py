"""`archspec data`: how data will be read."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from archspec.cli.messages import print_error
from archspec.cli.options import (
    ForceOption,
    InputOption,
    JsonOption,
    SetOption,
    WithOption,
    complete_spec,
    load_network,
)
from archspec.cli.train import DATA_HELP
from archspec.diagnostics import ArchspecError
from archspec.files import check_replaceable
from archspec.recipe import Recipe, TaskName
from archspec.training.overrides import parse_value

_SPEC_HELP = "The network to read it for. Without one, any that fits the data is assumed."


def _help(field: str) -> str | None:
    return Recipe.model_fields[field].description


def command(
    path: Annotated[str, typer.Argument(metavar="PATH", help=DATA_HELP)],
    spec: Annotated[str | None, typer.Argument(metavar="[SPEC]", help=_SPEC_HELP, autocompletion=complete_spec)] = None,
    named_spec: Annotated[str | None, typer.Option("--spec", metavar="SPEC", help="The same as the argument.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Draw samples with their targets, as .png, .jpg or .pdf."),
    ] = None,
    as_json: JsonOption = False,
    task: Annotated[TaskName | None, typer.Option(help="The task, where the data could be for two.")] = None,
    target_columns: Annotated[str | None, typer.Option(metavar="NAMES", help=_help("target_columns"))] = None,
    ignore: Annotated[str | None, typer.Option(metavar="VALUE", help=_help("ignore"))] = None,
    target_orientation: Annotated[
        Literal["upright", "stored"] | None, typer.Option(help=_help("target_orientation"))
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    force: ForceOption = False,
) -> None:
    """Show how data will be read: the task and why, splits, classes, sizes, value ranges, copies and damaged files.

    It exits with 1 if `train` would refuse the data.
    """
    spec = spec or named_spec
    if spec is None and (settings or inputs or patches):
        raise typer.BadParameter("--set, --input and --with change a spec, so name one", param_hint="SPEC")
    network = load_network(spec, settings, inputs, patches) if spec else None

    from archspec.api.inspection import inspect_data
    from archspec.data.sheet import check_sheet_path

    if output:
        check_sheet_path(output)
        if not force:
            check_replaceable(output)
    given = {
        "task": task,
        "target_columns": target_columns,
        "ignore": ignore and parse_value(ignore),
        "target_orientation": target_orientation,
    }
    report = inspect_data(
        path, network, verbose=True, **{name: value for name, value in given.items() if value is not None}
    )
    print(json.dumps(report.summary, indent=2) if as_json else report)
    if output:
        report.save(output, force)
    for problem in report["problems"]:
        print_error(ArchspecError(problem))
    if report["problems"] or report["damaged"]:
        raise typer.Exit(1)
