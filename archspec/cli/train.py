"""`archspec train`: a spec and data become a run folder."""

import inspect
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from archspec.cli.options import DeviceOption, InputOption, SetOption, complete_spec, parse_assignments, parse_inputs
from archspec.cli.sweep import SweepOption, parse_sweep
from archspec.diagnostics import ArchspecError
from archspec.language.spec.recipe import Recipe
from archspec.ops.fields import show
from archspec.training.overrides import SHORT_NAMES, flag_name, parse_value

if TYPE_CHECKING:
    from archspec.training.runs import Result

DATA_HELP = (
    "A folder of images per class, IDX files, a CIFAR archive, an .npz file, "
    "or cifar10, cifar100, mnist or fashion-mnist, which are downloaded."
)
WorkersOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Processes that decode images. The default is 0 on the CPU, else up to 8."),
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
    device: DeviceOption = None,
    workers: WorkersOption = None,
    **recipe: bool | str | None,
) -> None:
    """Train a network by its spec's recipe, and keep the weights, metrics and curves in a run folder.

    Images are fitted to the spec's input, and `classes` is set from the data.
    The best epoch is chosen on a validation split.
    --sweep takes the spec's params and the recipe's fields.
    For several GPUs, run the same command under torchrun.
    """
    from archspec.training.runs import find_runs, open_run

    if not (spec and data):
        if not resume or sweep or seeds:
            missing = "--data" if spec else "SPEC"
            raise typer.BadParameter("it is missing; only --resume of a single run does without", param_hint=missing)
        run = open_run(out)
        if not (spec or run.spec_path.is_file()):
            raise ArchspecError(f"{out} was stopped before it held its spec; repeat the whole command with --resume")
        spec, data = spec or str(run.spec_path), data or run.record.data.source
    combinations = [parse_assignments(each, "--sweep", "scale=4,6,8") for each in parse_sweep(sweep, settings)]
    given = {name: value for name, value in recipe.items() if value is not None}

    from archspec.training.comparison import compare_runs
    from archspec.training.plan import Request
    from archspec.training.processes import join_processes
    from archspec.training.sweeps import expand_sweep, run_sweep
    from archspec.training.trainer import train

    request = Request(
        spec=spec,
        data=data,
        out=out,
        params=parse_assignments(settings or [], "--set", "scale=4"),
        input=parse_inputs(inputs or []),
        overrides={name: parse_value(value) if isinstance(value, str) else value for name, value in given.items()},
        weights=open_run(weights).weights_path() if weights and find_runs(weights) else weights,
        partial=partial,
        resume=resume,
    )
    with join_processes(device) as processes:
        if not (sweep or seeds):
            result = train(request, processes, workers)
            if processes.leads:
                print(f"{out}: {_summary(result)}")
            return
        requests = expand_sweep(request, combinations, seeds)
        diverged = run_sweep(request, requests, processes, workers)
    if processes.leads and len(diverged) < len(requests):
        comparison = compare_runs([each.out for each in requests if each not in diverged])
        print(
            f"\n`archspec compare {out} -o FILE.png` gives this table and a picture:",
            *comparison.notes,
            sep="\n",
            file=sys.stderr,
        )
        print(comparison.table(), end="")
    if diverged:
        raise ArchspecError(f"these runs diverged: {', '.join(str(each.out) for each in diverged)}")


def _summary(result: "Result") -> str:
    test = "" if result.test_top1 is None else f", test top-1 {result.test_top1:.2%}"
    return f"the best epoch is {result.best_epoch}, with validation top-1 {result.validation_top1:.2%}{test}"


def _recipe_flag(name: str) -> inspect.Parameter:
    field, flag = Recipe.model_fields[name], flag_name(name)
    kind: Any = bool | None if field.annotation is bool else str | None
    option = typer.Option(
        f"{flag}/--no-{flag[2:]}" if field.annotation is bool else flag,
        *(flag_name(short) for short, full in SHORT_NAMES.items() if full == name),
        metavar=None if field.annotation is bool else "WORD" if isinstance(field.default, str) else "N",
        help=field.description,
        show_default=f"the spec's, or {show(field.default)}",
        rich_help_panel="Recipe",
    )
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


# typer reads the signature, so every field of the recipe is a flag, with the recipe's own words as its help.
*_OWN, _ = inspect.signature(command).parameters.values()
command.__signature__ = inspect.Signature([*_OWN, *map(_recipe_flag, Recipe.model_fields)])  # type: ignore[attr-defined]
