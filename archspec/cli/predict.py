"""`archspec predict`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from archspec.cli.messages import print_error
from archspec.cli.models import ModelArgument, PartialOption, WeightsOption, open_model
from archspec.cli.options import DeviceOption, InputOption, JsonOption, SetOption, WithOption
from archspec.diagnostics import ArchspecError, printable

_ARRAYS = ("mask", "output")


def command(
    spec: ModelArgument,
    images: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Pictures, signals or volumes, or folders of them.")
    ],
    out: Annotated[
        Path | None,
        typer.Option("--out", "--output", "-o", metavar="DIR", help="Write masks and pictures to this folder."),
    ] = None,
    weights: WeightsOption = None,
    partial: PartialOption = False,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many classes to print: 5 by default, or 20 labels.")
    ] = None,
    as_json: JsonOption = False,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    device: DeviceOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files in DIR that are not predictions.")] = False,
) -> None:
    """Give the classes, labels, values, masks or restored pictures of new samples, prepared as the weights say.

    An input that cannot be read is reported and skipped, and the command then exits with 1.
    """
    if missing := next((path for path in images if not path.exists()), None):
        raise ArchspecError(f"cannot read {missing}: No such file or directory")
    model = open_model(spec, weights, partial, settings, inputs, patches, device)
    if out is None and model.task == "restoration":
        raise typer.BadParameter("it is missing; restored pictures and signals need a folder", param_hint="-o")
    results, failed = [], False
    for result in model.predictions(images, top=top, out=out, force=force):
        if isinstance(result, ArchspecError):
            print_error(result)
            failed = True
        elif as_json:
            results.append({key: value for key, value in result.items() if key not in _ARRAYS})
        else:
            print(*map(printable, _lines(result)), sep="\n")
    if as_json:
        print(json.dumps(results, indent=2))
    if failed:
        raise typer.Exit(1)


def _lines(result: Mapping[str, Any]) -> Iterator[str]:
    yield result["image"]
    yield from (f"  {row['probability']:6.1%}  {row['name']}" for row in result.get("classes", ()))
    yield from (f"  {value:.6g}  {name}" for name, value in result.get("values", {}).items())
    yield from (f"  {share:6.1%}  {name}" for name, share in result.get("shares", {}).items() if share)
    yield from (f"  wrote {path}" for path in result.get("files", ()))
