"""`archspec predict`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.messages import print_error, print_notes
from archspec.cli.models import ModelArgument, PartialOption, WeightsOption, open_model
from archspec.cli.options import DeviceOption, InputOption, JsonOption, SetOption, WithOption
from archspec.diagnostics import ArchspecError, printable

_ARRAYS = ("mask", "output")
_MOST_NOTES = 3


def command(
    spec: ModelArgument,
    images: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Images, signals or volumes, folders of them, or CSV files."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "--output", "-o", metavar="DIR", help="Write masks, or images with their boxes, to this folder."
        ),
    ] = None,
    weights: WeightsOption = None,
    partial: PartialOption = False,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many classes to print: 5 by default, or 20 labels.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="The confidence threshold of a detector's boxes: 0.25 by default."),
    ] = None,
    as_json: JsonOption = False,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    device: DeviceOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files in DIR that archspec did not write.")] = False,
) -> None:
    """Give the classes, labels, values, boxes, masks or restored images of new samples, prepared as the weights say.

    An input that cannot be read is reported and skipped, and the command then exits with 1.
    """
    if missing := next((path for path in images if not path.exists()), None):
        raise ArchspecError(f"cannot read {missing}: No such file or directory")
    model = open_model(spec, weights, partial, settings, inputs, patches, device)
    if out is None and model.task == "restoration":
        raise typer.BadParameter("it is missing; restored images and signals need a folder", param_hint="-o")

    from archspec.training.reports import prediction_lines

    results, notes, failed = [], [], False
    for result in model.predictions(images, top=top, threshold=threshold, out=out, force=force):
        if isinstance(result, ArchspecError):
            print_error(result)
            failed = True
            continue
        notes += [f"{result['image']}: {note}" for note in result.get("notes", ())]
        if as_json:
            results.append({key: value for key, value in result.items() if key not in _ARRAYS})
        else:
            print(*map(printable, prediction_lines(result)), sep="\n")
    if as_json:
        print(json.dumps(results, indent=2))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more samples are far from those of training"]
    print_notes(notes)
    if failed:
        raise typer.Exit(1)
