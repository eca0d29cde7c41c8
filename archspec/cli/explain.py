"""`archspec explain`."""

import sys
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from archspec.api.loading import holds_runs
from archspec.api.model import Model, trained_networks
from archspec.cli.models import PartialOption, WeightsOption, open_model
from archspec.cli.options import DeviceOption, ForceOption, InputOption, SetOption, WithOption, complete_spec
from archspec.diagnostics import ArchspecError, printable
from archspec.explain.request import PICTURES, arguments_for, choose_pictures
from archspec.files import default_output, is_run
from archspec.training.runs import is_study
from archspec.views.figures import check_picture_path

Picture = StrEnum("Picture", PICTURES)  # type: ignore[misc]

_MOST_MODELS = 16


def command(
    spec: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="A run folder, a study, a weights file, or a spec.", autocompletion=complete_spec
        ),
    ],
    more: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RUN|SAMPLE...",
            help="More runs to show beside it, and images, signals or volumes for Grad-CAM, or folders of them.",
        ),
    ] = None,
    pictures: Annotated[
        list[Picture] | None,
        typer.Option(
            "--picture",
            "-p",
            metavar="NAME",
            case_sensitive=False,
            help="Which picture to write. Repeat it for several.",
        ),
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
    """Visualise what a trained network has learned.

    They are cam (Grad-CAM and guided Grad-CAM), filters (the first layer's), channels (the inputs that maximise them),
    tsne (the features before the classifier, by class) and dense (a dense block's weight from each layer to each).
    Without --picture, it writes those that the other options are for, or else all that apply.
    Several runs are shown side by side on the same samples, and so are the variants of a study.
    """
    sources, images = _sort_arguments(spec, more or [])
    values = {"inputs": images or None, "target": target, "channels": channels, "steps": steps, "samples": samples}
    given = {name: value for name, value in {**values, "data": data, "layer": layer}.items() if value is not None}
    chosen = _choose(pictures or [], given, output, len(sources))
    if len(sources) > 1 and weights:
        raise typer.BadParameter("it is for one spec, and each run has its own", param_hint="--weights")
    models = [open_model(source, weights, partial, settings, inputs, patches, device) for source in sources]
    _write_pictures(models, chosen, given, output, force)


def _sort_arguments(first: str, more: Sequence[Path]) -> tuple[list[str | Path], list[Path]]:
    """The models and the samples."""
    sources, samples = _runs_in(first), []
    for path in more:
        if _is_model(path):
            sources += _runs_in(path)
        else:
            samples.append(path)
    if len(sources) > _MOST_MODELS:
        raise ArchspecError(f"one figure holds at most {_MOST_MODELS} runs, not {len(sources)}")
    return sources, samples


def _is_model(path: Path) -> bool:
    """Whether it is weights, a run or a folder of runs. A folder of samples may hold a run beside its classes."""
    if is_run(path) or is_study(path) or path.suffix.lower() == ".safetensors":
        return True
    return holds_runs(path) and all(holds_runs(inner) for inner in path.iterdir() if inner.is_dir())


def _runs_in(path: str | Path) -> list[str | Path]:
    """One run of each variant for a folder of runs, and else the path itself."""
    if is_run(path) or not holds_runs(path):
        return [path]
    from archspec.training.comparison import one_run_of_each_variant

    return [*one_run_of_each_variant(Path(path))]


def _choose(pictures: Sequence[str], given: Mapping[str, Any], output: Path | None, models: int) -> list[str]:
    """The pictures that the options ask for, if any."""
    try:
        chosen = choose_pictures(pictures, given)
    except ArchspecError as failure:
        raise typer.BadParameter(str(failure)) from None
    if output is not None and models > 1 and not chosen:
        chosen = ["cam"]
    if output is not None and len(chosen) != 1:
        raise typer.BadParameter("-o names one file, so choose one picture with --picture")
    if "layer" in given and not chosen:
        raise typer.BadParameter("--layer needs --picture, or a SAMPLE for Grad-CAM")
    check_picture_path(output or Path("default.png"))
    return chosen


def _write_pictures(
    models: Sequence[Model], chosen: Sequence[str], given: Mapping[str, Any], output: Path | None, force: bool
) -> None:
    """A picture that fails does not stop the others."""
    from archspec.explain.pictures import applicable_pictures

    first, *others = models
    networks = trained_networks(models)
    name = first.run.folder.resolve().name if first.run else first.network.name
    if others:
        name = "-".join(network.name for network in networks)
    failed = False
    for picture in chosen or applicable_pictures(networks):
        options = arguments_for(picture, given)
        try:
            with default_output(output, f"{name[:50]}-{picture}", ".png", force) as path:
                first.explain(picture=picture, beside=others, out=path, force=force, verbose=True, **options)
            print(f"wrote {path}", flush=True)
        except ArchspecError as failure:
            if len(chosen) == 1:
                raise
            print(f"error: no {picture} picture: {printable(str(failure))}", file=sys.stderr)
            failed = True
    if failed:
        raise typer.Exit(1)
