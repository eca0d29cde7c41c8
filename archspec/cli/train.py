"""`archspec train`: a spec and data become a run folder."""

import inspect
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from archspec.cli.messages import print_notes
from archspec.cli.options import DeviceOption, InputOption, SetOption, WithOption, complete_spec, load_network
from archspec.cli.sweep import SweepOption, parse_axes
from archspec.diagnostics import ArchspecError
from archspec.ops.fields import show
from archspec.recipe import Recipe
from archspec.training.overrides import SHORT_NAMES, parse_value

DATA_HELP = (
    "A folder of images per class, images beside masks or targets, a CSV file, an .npz file, IDX files, "
    "a CIFAR archive, or cifar10, cifar100, mnist or fashion-mnist, which are downloaded."
)
WorkersOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Processes that decode images. By default 0 on the CPU, else one per core."),
]


def command(
    *,
    spec: Annotated[
        str | None,
        typer.Argument(
            metavar="SPEC",
            help="A spec file, or a bundled spec's name. It can be left out when one run is resumed.",
            autocompletion=complete_spec,
        ),
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help=DATA_HELP)] = None,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The run folder: a new or an empty one.")],
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="Start from this weights file or run.")] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Load just the layers that fit, as when the classes are new.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with what is in --out, from the last epoch that ended.")
    ] = False,
    sweep: SweepOption = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=1000, metavar="N", help="Train with this many seeds, from the recipe's up.")
    ] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Also log the metrics for TensorBoard, in the run folder.")
    ] = False,
    device: DeviceOption = None,
    workers: WorkersOption = None,
    **recipe: bool | str | None,
) -> None:
    """Train a network by its spec's recipe, and keep the weights, metrics and curves in a run folder.

    The task is inferred, samples are fitted to the spec's input, and `classes` is set from the data.
    The best epoch is chosen on a validation split.
    --sweep takes the spec's params and the recipe's fields.
    For several GPUs, run the same command under torchrun.
    """
    from archspec.training.lines import summary
    from archspec.training.runs import open_run

    if not (spec and data) and (not resume or sweep or seeds):
        missing = "--data" if spec else "SPEC"
        raise typer.BadParameter("it is missing; only --resume of a single run does without", param_hint=missing)
    if not (spec or open_run(out).spec_path.is_file()):
        raise ArchspecError(f"{out} was stopped before it held its spec; repeat the whole command with --resume")
    network, axes = load_network(spec or open_run(out).spec_path, settings, inputs, patches), parse_axes(sweep)
    options: dict[str, Any] = {
        name: parse_value(each) if isinstance(each, str) else each for name, each in recipe.items()
    }
    options |= {"weights": weights, "partial": partial, "resume": resume, "tensorboard": tensorboard}
    options |= {"device": device, "workers": workers, "verbose": True}

    from archspec.api import training
    from archspec.training.processes import join_processes

    if not (sweep or seeds):
        run = training.train(network, data, out, **options).run
        if join_processes(device).leads and run and (result := run.result()):
            print(f"{out}: {summary(run.record, result)}")
        return
    swept = training.sweep(network, data, out, axes, seeds, **options)
    if join_processes(device).leads and swept.finished:
        comparison = swept.compare()
        print(f"\n`archspec compare {out} -o FILE.png` gives this table and a picture:", file=sys.stderr)
        print_notes(comparison.notes)
        print(str(comparison).rstrip())
    if swept.diverged:
        raise ArchspecError(f"these runs diverged: {', '.join(map(str, swept.diverged))}")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _recipe_flag(name: str) -> inspect.Parameter:
    field, flag = Recipe.model_fields[name], _flag(name)
    kind: Any = bool | None if field.annotation is bool else str | None
    metavar = {"str": "WORD", "tuple": "A,B"}.get(type(field.default).__name__, "N")
    option = typer.Option(
        f"{flag}/--no-{flag[2:]}" if field.annotation is bool else flag,
        *(_flag(short) for short, full in SHORT_NAMES.items() if full == name),
        metavar=None if field.annotation is bool else metavar,
        help=field.description,
        show_default=f"the spec's, or {show(field.default)}",
        rich_help_panel="Recipe",
    )
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


# typer reads the signature, so every field of the recipe is a flag, with the recipe's own words as its help.
*_OWN, _ = inspect.signature(command).parameters.values()
command.__signature__ = inspect.Signature([*_OWN, *map(_recipe_flag, Recipe.model_fields)])  # type: ignore[attr-defined]
