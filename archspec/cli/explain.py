"""`archspec explain`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from archspec.api.explaining import USERS, applicable_pictures, choose_pictures
from archspec.cli.models import ModelArgument, PartialOption, WeightsOption, open_model
from archspec.cli.options import DeviceOption, ForceOption, InputOption, SetOption, WithOption
from archspec.diagnostics import ArchspecError, printable
from archspec.files import default_output
from archspec.views.figures import check_picture_path


class Picture(StrEnum):
    CAM = "cam"
    FILTERS = "filters"
    DENSE = "dense"
    TSNE = "tsne"
    CHANNELS = "channels"


def command(
    spec: ModelArgument,
    images: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[SAMPLE...]", help="Pictures, signals or volumes, or folders of them, for Grad-CAM."),
    ] = None,
    pictures: Annotated[
        list[Picture] | None,
        typer.Option("--picture", "-p", case_sensitive=False, help="Which picture to write. Repeat it for several."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .png, .svg or .pdf file. The default is build/NAME-PICTURE.png."
        ),
    ] = None,
    weights: WeightsOption = None,
    partial: PartialOption = False,
    layer: Annotated[
        str | None, typer.Option(metavar="PATH", help="The layer to look at, by the path that `analyze` shows.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option("--class", metavar="CLASS", help="cam: a class's name or number. The default is the likeliest."),
    ] = None,
    channels: Annotated[
        list[int] | None,
        typer.Option("--channel", metavar="N", help="channels: one to maximise. Repeat it; the default is 0 to 5."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="channels: steps of gradient ascent; 100 by default.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="tsne, cam: labelled data, as for `train`. A run's own is the default."),
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=5, metavar="N", help="tsne: the most samples to show; 2000 by default.")
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    device: DeviceOption = None,
    force: ForceOption = False,
) -> None:
    """Write pictures of what a trained network has learned.

    They are cam (Grad-CAM and guided Grad-CAM), filters (the first layer's), channels (the inputs that maximise them),
    tsne (the features before the classifier, by class) and dense (a dense block's weight from each layer to each).
    Without --picture, it writes those that the other options are for, or else all that apply.
    """
    values = dict(zip(USERS, (images, target, channels, steps, samples, data), strict=True))
    given = {name: value for name, value in values.items() if value is not None}
    try:
        chosen = choose_pictures(pictures or [], given)
    except ArchspecError as failure:
        raise typer.BadParameter(str(failure)) from None
    if output is not None and len(chosen) != 1:
        raise typer.BadParameter("-o names one file, so choose one picture with --picture")
    if layer is not None and not chosen:
        raise typer.BadParameter("--layer needs --picture, or a SAMPLE for Grad-CAM")
    check_picture_path(output or Path("default.png"))
    model = open_model(spec, weights, partial, settings, inputs, patches, device)
    name, failed = model.run.folder.resolve().name if model.run else model.network.name, False
    for picture in chosen or applicable_pictures(model):
        own = {key: value for key, value in given.items() if picture in USERS[key][: 1 if images else None]}
        try:
            with default_output(output, f"{name[:50]}-{picture}", ".png", force) as path:
                model.explain(picture=picture, out=path, layer=layer, verbose=True, **own)
            print(f"wrote {path}", flush=True)
        except ArchspecError as failure:
            if len(chosen) == 1:
                raise
            print(f"error: no {picture} picture: {printable(str(failure))}", file=sys.stderr)
            failed = True
    if failed:
        raise typer.Exit(1)
