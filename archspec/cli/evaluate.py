"""`archspec evaluate`: a run's accuracy and confusion matrix."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from archspec.cli.options import DeviceOption
from archspec.cli.train import DATA_HELP, WorkersOption


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    data: Annotated[str | None, typer.Option(metavar="PATH", help=f"{DATA_HELP} The default is the run's.")] = None,
    split: Annotated[
        Literal["test", "validation", "train"] | None,
        typer.Option(help="The default is test, or else whatever the run was not trained on."),
    ] = None,
    last: Annotated[bool, typer.Option("--last", help="Use the last epoch's weights instead of the best.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the accuracies as fractions.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Draw the matrix as .png, .svg or .pdf.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, metavar="N", help="The default is the recipe's.")] = None,
    device: DeviceOption = None,
    workers: WorkersOption = None,
) -> None:
    """Give a run's top-1 and top-5 accuracy and its confusion matrix."""
    from archspec.training.runs import open_run
    from archspec.views.figures import check_picture_path

    run = open_run(folder)
    if output:
        check_picture_path(output)

    from archspec.training.evaluation import evaluate
    from archspec.training.plots import plot_confusion
    from archspec.training.processes import join_processes

    with join_processes(device) as processes:
        evaluation = evaluate(run, processes, data, split, "last" if last else "best", batch_size, workers)
    if processes.leads:
        if output:
            plot_confusion(output, evaluation.classes, evaluation.confusion)
        print(json.dumps(evaluation.to_dict()) if as_json else str(evaluation).rstrip())
