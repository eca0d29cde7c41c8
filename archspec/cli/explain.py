"""`archspec explain`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archspec.api.model import Model
from archspec.cli.models import ModelArgument, PartialOption, WeightsOption, open_model
from archspec.cli.options import DeviceOption, InputOption, SetOption
from archspec.diagnostics import ArchspecError, printable
from archspec.files import default_output
from archspec.views.figures import check_picture_path

if TYPE_CHECKING:
    from archspec.explain.subject import Subject

_MAX_IMAGES = 16
_MAX_CHANNELS = 64


class Picture(StrEnum):
    CAM = "cam"
    FILTERS = "filters"
    DENSE = "dense"
    TSNE = "tsne"
    CHANNELS = "channels"


# The pictures that each option has an effect on. Without --picture, an option asks for the first.
_USERS = {
    "IMAGE": [Picture.CAM],
    "--class": [Picture.CAM],
    "--channel": [Picture.CHANNELS],
    "--steps": [Picture.CHANNELS],
    "--samples": [Picture.TSNE],
    "--data": [Picture.TSNE, Picture.CAM],
}


def command(
    spec: ModelArgument,
    images: Annotated[
        list[Path] | None, typer.Argument(metavar="[IMAGE...]", help="Images, or folders of them, for Grad-CAM.")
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
    device: DeviceOption = None,
) -> None:
    """Write pictures of what a trained network has learned.

    They are cam (Grad-CAM and guided Grad-CAM), filters (the first layer's), channels (the inputs that maximise them),
    tsne (the features before the classifier, by class) and dense (a dense block's weight from each layer to each).
    Without --picture, it writes those that the other options are for, or else all that apply.
    """
    values = (images, target, channels, steps, samples, data)
    chosen = _choose(
        pictures or [], [option for option, value in zip(_USERS, values, strict=True) if value is not None]
    )
    if output is not None and len(chosen) != 1:
        raise typer.BadParameter("-o names one file, so choose one picture with --picture")
    if layer is not None and not chosen:
        raise typer.BadParameter("--layer needs --picture, or an IMAGE for Grad-CAM")
    if images and any(path.is_dir() for path in images):
        from archspec.data.images import find_pictures

        images = find_pictures(images)
    if len(images or ()) > _MAX_IMAGES or len(channels or ()) > _MAX_CHANNELS:
        raise typer.BadParameter(f"one picture holds at most {_MAX_IMAGES} images or {_MAX_CHANNELS} channels")
    if output is not None and output.resolve() in [image.resolve() for image in images or ()]:
        raise typer.BadParameter(f"-o would replace the image {output}")
    check_picture_path(output or Path("default.png"))
    opened = open_model(spec, weights, partial, settings, inputs, None, device)
    subject, name, own_data = _load(opened)
    if Picture.CAM in chosen and not (images or data or own_data):
        raise typer.BadParameter("Grad-CAM needs an IMAGE, or --data")

    from archspec.explain.pictures import WRITERS, Request
    from archspec.progress import Reporter

    data, steps, samples = data or own_data, steps or Request.steps, samples or Request.samples
    request = Request(layer, images or (), target, channels or (), steps, data, samples, Reporter())
    applicable = {
        Picture.CAM: data is not None and len(subject.graph.inputs[0].shape) == 3,
        Picture.TSNE: data is not None,
        Picture.DENSE: any(scope.kind == "dense_block" for scope in subject.graph.root.walk()),
    }
    failed = False
    for picture in chosen or [picture for picture in Picture if applicable.get(picture, True)]:
        try:
            with default_output(output, f"{name[:50]}-{picture}", ".png") as path:
                WRITERS[picture](subject, request, path)
            print(f"wrote {path}", flush=True)
        except ArchspecError as failure:
            if len(chosen) == 1:
                raise
            print(f"error: no {picture} picture: {printable(str(failure))}", file=sys.stderr)
            failed = True
    if failed:
        raise typer.Exit(1)


def _choose(pictures: list[Picture], options: list[str]) -> list[Picture]:
    """The pictures that were named or that the options ask for. An option that would have no effect is refused."""
    chosen = list(dict.fromkeys(pictures))
    for option in options:
        users = [
            picture for picture in _USERS[option] if (option, picture) != ("--data", "cam") or "IMAGE" not in options
        ]
        if not set(users) & set(chosen):
            if pictures:
                raise typer.BadParameter(f"{option} is for `--picture {users[0]}`, and has no effect here")
            chosen.append(users[0])
    return chosen


def _load(opened: Model) -> tuple["Subject", str, str | None]:
    """The trained network, the name for its pictures, and the data that it was trained on if that is known."""
    network, run, state = opened.network, opened.run, opened.module.state_dict()

    from archspec.explain.subject import Subject

    subject = Subject(network.graph, state, opened.preprocessing, opened.classes or (), opened.device)
    return (subject, run.folder.resolve().name, run.record.data.source) if run else (subject, network.name, None)
