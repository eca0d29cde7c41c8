"""What the commands that run a network are given: a run folder, a weights file, or a spec with weights."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from archspec.api import loading
from archspec.api.model import Model
from archspec.cli.messages import print_notes
from archspec.cli.options import complete_spec, overrides
from archspec.language.spec.limits import PARAMETERS

ModelArgument = Annotated[
    str,
    typer.Argument(metavar="SPEC", help="A run folder, a weights file, or a spec.", autocompletion=complete_spec),
]
WeightsOption = Annotated[
    Path | None,
    typer.Option("--weights", metavar="FILE", help="A weights file, or a run folder for its best one."),
]
PartialOption = Annotated[
    bool, typer.Option("--partial", help="Load the weights that still fit an edited spec, and report on the rest.")
]


def open_model(
    spec: str | Path,
    weights: Path | None,
    partial: bool,
    settings: list[str] | None,
    inputs: list[str] | None,
    patches: list[str] | None = None,
    device: str | None = None,
    max_parameters: int = PARAMETERS,
) -> Model:
    if partial and weights is None:
        raise typer.BadParameter("it needs --weights", param_hint="--partial")
    params, input, patches = overrides(settings, inputs, patches)
    model = loading.open_model(
        spec,
        weights,
        params=params,
        input=input,
        patches=patches,
        partial=partial,
        device=device,
        max_parameters=max_parameters,
    )
    print_notes(model.notes)
    if partial:
        print(model.report, file=sys.stderr)
    return model
