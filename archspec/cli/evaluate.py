"""`archspec evaluate`: a run's scores."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from archspec.cli.messages import print_notes
from archspec.cli.options import DeviceOption, ForceOption
from archspec.cli.train import DATA_HELP, WorkersOption
from archspec.diagnostics import ArchspecError
from archspec.files import check_replaceable


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder, or a weights file.")],
    data: Annotated[str | None, typer.Option(metavar="PATH", help=f"{DATA_HELP} The default is the run's.")] = None,
    split: Annotated[
        Literal["test", "validation", "train"] | None,
        typer.Option(help="The default is test, or else whatever the run was not trained on."),
    ] = None,
    last: Annotated[bool, typer.Option("--last", help="Use the last epoch's weights instead of the best.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with percentages as fractions.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Draw the confusion matrix, or a detector's precision-recall curves, as .png, .svg or .pdf.",
        ),
    ] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, metavar="N", help="The default suits the network.")] = None,
    device: DeviceOption = None,
    workers: WorkersOption = None,
    target_orientation: Annotated[
        Literal["upright", "stored"] | None,
        typer.Option(help="How masks and boxes fit images with an EXIF orientation, if the run's recipe does not say."),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Score a run by its task's metrics: accuracy with the confusion matrix, mAP, errors, IoU or PSNR."""
    from archspec.api.loading import open_model
    from archspec.training.runs import find_weights
    from archspec.views.figures import check_picture_path

    find_weights(folder)  # A folder that is no run is refused before torch is loaded.
    if output:
        check_picture_path(output)
        if not force:
            check_replaceable(output)

    from archspec.training.plots import plot_confusion, plot_precision_recall
    from archspec.training.processes import join_processes
    from archspec.training.reports import evaluation_text

    processes = join_processes(device)
    model = open_model(folder, last=last, device=processes.device)
    if output and model.task not in ("classification", "detection"):
        raise ArchspecError(f"-o draws a classifier's or a detector's scores, and {folder} is for {model.task}")
    scores = model.evaluate(
        data, split=split, batch_size=batch_size, workers=workers, target_orientation=target_orientation, verbose=True
    )
    if processes.leads:
        print_notes(scores["notes"])
        if output and model.task == "detection":
            plot_precision_recall(output, scores, force)
        elif output:
            plot_confusion(output, scores["classes"], scores["confusion"], force)
        print(json.dumps(scores) if as_json else evaluation_text(scores))
