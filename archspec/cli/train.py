"""`archspec train`: specs and data become a run folder, or a study of several runs."""

import copy
import dataclasses
import inspect
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from archspec.api.model import Model
from archspec.cli.messages import print_notes
from archspec.cli.options import (
    InputOption,
    SetOption,
    WithOption,
    complete_patch,
    complete_spec,
    load_network,
    overrides,
)
from archspec.cli.sweep import parse_axes, parse_ranges
from archspec.diagnostics import ArchspecError
from archspec.ops.fields import show
from archspec.recipe import AUGMENTATION_FIELDS, Recipe
from archspec.training.overrides import SHORT_NAMES, parse_value
from archspec.training.request import Options
from archspec.training.runs import is_study, open_run

if TYPE_CHECKING:
    from archspec.training.study import Study

DATA_HELP = (
    "A folder of images per class, images with masks, boxes or targets, a CSV file, an .npz file, IDX files, "
    "a CIFAR archive, or cifar10, cifar100, mnist or fashion-mnist, which are downloaded."
)
_WORKERS_HELP = "Processes that load the data. By default 0 on the CPU, else one per core."
WorkersOption = Annotated[int | None, typer.Option(min=0, metavar="N", help=_WORKERS_HELP)]

_METAVARS: dict[type, str] = {str: "WORD", tuple: "A,B"}  # By the type of a field's default.

# The panels of the help page, in order, with their options. A field of the recipe that is not listed goes under "Data".
_PANELS = {
    "Options": ("data", "out", "epochs", "batch_size", "learning_rate", "weights", "resume", "device"),
    "The network": ("settings", "inputs", "patches"),
    "Studies": ("ablate", "seeds", "sweep", "match", "vary"),
    "Fine-tuning": ("partial", "pretrained_rate", "preprocessing"),
    "Optimizer": ("optimizer", "momentum", "nesterov", "weight_decay", "decay_norms", "clip_gradients", "ema"),
    "Schedule": ("schedule", "warmup_epochs", "step_epochs", "step_factor", "accumulate", "patience"),
    "Task and loss": ("task", "loss", "class_weights", "label_smoothing", "ignore"),
    "Augmentation": AUGMENTATION_FIELDS,
    "Data": ("validation", "subset", "seed"),
    "Speed and logging": ("workers", "mixed_precision", "compile", "memory_efficient", "tensorboard"),
}


def command(
    specs: Annotated[
        list[str] | None,
        typer.Argument(metavar="SPEC...", help="Spec files or bundled names.", autocompletion=complete_spec),
    ] = None,
    *,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="A folder, a CSV or .npz file, or a name such as cifar10.")
    ] = None,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="A new run folder.")],
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    ablate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATCH",
            help="Train the baseline, each patch alone, and all of them together. Repeat it for each patch.",
            autocompletion=complete_patch,
        ),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=1000, metavar="N", help="Train every variant with the same N seeds.")
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B",
            help="Train with each value of a param, the input or a recipe field: scale=4,6,8, lr=0.01,0.1, depth=2..8. "
            "Repeat it for all combinations.",
        ),
    ] = None,
    match: Annotated[
        Literal["params", "macs"] | None,
        typer.Option(help="First bring each variant to the baseline's parameters or MACs."),
    ] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="PARAM", help="The param that --match changes, as for `fit`.")
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="cpu, cuda or mps; by default the best.")] = None,
    workers: WorkersOption = None,
    **flags: Any,
) -> None:
    """Train a network, or several variants of one to compare.

    Flags override the spec's `train` recipe. The task and the classes come from the data.
    """
    arguments = {name: _parsed(name, value) for name, value in flags.items()}
    arguments |= {"device": device, "workers": workers, "verbose": True}
    design: dict[str, Any] = {"ablate": ablate, "seeds": seeds, "match": match}
    design |= {"sweep": parse_axes(sweep) or None, "vary": parse_ranges(vary or ()) or None}
    if not flags["resume"]:
        _require({"SPEC": specs, "--data": data})
    has_several_runs = len(specs) > 1 if specs else is_study(out)
    if has_several_runs or any(design.values()):
        params, input, patches = overrides(settings, inputs, patches)
        _train_study(specs or None, data, out, params=params, input=input, patches=patches, **design, **arguments)
    else:
        network = load_network(specs[0] if specs else _stored_spec(out), settings, inputs, patches)
        _print_summary(network.train(data, out, **arguments), device)


def _require(arguments: dict[str, object]) -> None:
    for name, value in arguments.items():
        if not value:
            raise typer.BadParameter("it is missing; only --resume does without", param_hint=name)


def _parsed(name: str, value: object) -> object:
    return parse_value(value) if name in Recipe.model_fields and isinstance(value, str) else value


def _stored_spec(out: Path) -> Path:
    path = open_run(out).spec_path
    if not path.is_file():
        raise ArchspecError(f"{out} was stopped before it held its spec; repeat the whole command with --resume")
    return path


def _print_summary(model: Model, device: str | None) -> None:
    from archspec.training.log import summary
    from archspec.training.processes import join_processes

    if join_processes(device).leads and model.run and (result := model.run.result()):
        print(f"{model.run.folder}: {summary(model.run.record, result)}")


def _train_study(specs: list[str] | None, data: str | None, out: Path, **options: Any) -> None:
    from archspec.api.studies import study
    from archspec.training.processes import join_processes

    runs = study(specs, data, out, **options)
    if join_processes(options["device"]).leads and runs.finished:
        _print_comparison(runs, out)
    if runs.diverged:
        raise ArchspecError(f"these runs diverged: {', '.join(map(str, runs.diverged))}")


def _print_comparison(runs: "Study", out: Path) -> None:
    try:
        comparison = runs.compare()
    except ArchspecError as failure:  # The runs are whole, though nothing was held out to score them on.
        print_notes([f"there is no table, since {failure}"])
        return
    print(f"\n`archspec compare {shlex.quote(str(out))}` gives this table, also with --latex:", file=sys.stderr)
    print_notes(comparison.notes)
    sys.stdout.write(comparison.format())


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parameter(name: str, kind: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def _option_flag(field: dataclasses.Field[Any]) -> inspect.Parameter:
    kind = str | None if field.metadata["metavar"] else bool | None
    return _parameter(field.name, kind, typer.Option(_flag(field.name), **field.metadata))


def _recipe_flag(name: str) -> inspect.Parameter:
    field, flag = Recipe.model_fields[name], _flag(name)
    shown: dict[str, Any] = {"help": field.description, "show_default": show(field.default)}
    if field.annotation is bool:
        return _parameter(name, bool | None, typer.Option(f"{flag}/--no-{flag[2:]}", **shown))
    aliases = [_flag(short) for short, full in SHORT_NAMES.items() if full == name]
    metavar = _METAVARS.get(type(field.default), "N")
    return _parameter(name, str | None, typer.Option(flag, *aliases, metavar=metavar, **shown))


def _signature() -> inspect.Signature:
    """typer reads a signature. So each option of `train` and each field of the recipe is a flag, with its own help."""
    specs, *own, _ = inspect.signature(command).parameters.values()
    own += [_option_flag(field) for field in dataclasses.fields(Options) if field.metadata]
    own += map(_recipe_flag, Recipe.model_fields)
    panels: dict[str, list[inspect.Parameter]] = {panel: [] for panel in _PANELS}
    by_name = {parameter.name: parameter for parameter in own}
    for panel, names in _PANELS.items():
        panels[panel] += [by_name.pop(name) for name in names]
    panels["Data"] += by_name.values()
    return inspect.Signature([specs, *(_in_panel(each, panel) for panel, some in panels.items() for each in some)])


def _in_panel(parameter: inspect.Parameter, panel: str) -> inspect.Parameter:
    kind, shared = get_args(parameter.annotation)
    option = copy.copy(shared)
    option.rich_help_panel = panel
    return parameter.replace(annotation=Annotated[kind, option])


command.__signature__ = _signature()  # type: ignore[attr-defined]
command.__annotations__ = {name: each.annotation for name, each in inspect.signature(command).parameters.items()}
