"""Training a network once, or in a sweep over params, fields of the recipe and seeds."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from archspec.api.comparing import Comparison, compare
from archspec.api.model import Model, fill_model
from archspec.api.network import File, ImportedNetwork, Network, loads
from archspec.api.sweeps import INPUT, Sweep, Variant, as_text, sweep_axes
from archspec.data.dataset import Dataset
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.diagnostics import ArchspecError, argument, quoted, suggest
from archspec.files import is_run
from archspec.progress import Reporter
from archspec.recipe import Recipe
from archspec.training import trainer
from archspec.training.overrides import SHORT_NAMES, full_names, override, parse_value
from archspec.training.plan import Request
from archspec.training.processes import Processes, join_processes
from archspec.training.runs import open_run
from archspec.training.writer import check_free
from archspec.weights import WeightsFile, open_weights

Device = str | torch.device | None


def train(
    network: Network, data: Any, out: File, *, device: Device = None, verbose: bool = False, **options: Any
) -> Model:
    """Train into the run folder `out`, and give its best weights. The options are those of `make_request`."""
    request = make_request(network, data, out, **options)
    processes, reporter = _join(device, verbose)
    with torch.random.fork_rng(devices=[]):  # The caller's random numbers go on as if nothing had happened.
        trainer.train(request, processes, reporter)
    run = processes.on_leader(lambda: open_run(request.out))
    file = processes.on_leader(lambda: open_weights(run.weights_path()))
    return fill_model(loads(file.spec), file, run, processes.device)


def make_request(
    network: Network,
    data: Any,
    out: File,
    *,
    validation: Any = None,
    weights: File | None = None,
    partial: bool = False,
    preprocessing: Preprocessing | None = None,
    resume: bool = False,
    workers: int | None = None,
    tensorboard: bool = False,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
    **recipe: Any,
) -> Request:
    """`validation` is data, or the share to hold out. `loss` may be a function of the output and the target."""
    overrides, loss = full_names(recipe), None
    if isinstance(kind := overrides.get("loss"), type):
        raise ArchspecError(f"{argument('loss')} is a class; pass an instance, such as `{kind.__name__}()`")
    if callable(kind):
        loss, overrides["loss"] = kind, "custom"
    if isinstance(validation, Real):
        validation, overrides["validation"] = None, float(validation)
    if data is None and not (resume and is_run(Path(out).expanduser())):
        raise ArchspecError(f"{argument('data')} is missing; only a run that is resumed does without")
    if workers is not None and workers < 0:
        raise ArchspecError(f"{argument('workers')} must be at least 0, not {workers}")
    imported = None
    if isinstance(network, ImportedNetwork):
        state, text = network.state_dict(), network.expansion.text()
        imported = WeightsFile(Path(network.name), state, text, network.imported.preprocessing, None)
    return Request(
        expansion=network.expansion,
        data=data,
        out=Path(out).expanduser(),
        validation=validation,
        params=network.spec.overrides,
        overrides=overrides,
        weights=None if weights is None else Path(weights).expanduser(),
        imported=imported,
        partial=partial,
        preprocessing=preprocessing,
        loss=loss,
        resume=resume,
        workers=workers,
        tensorboard=tensorboard,
        on_epoch=on_epoch,
    )


def _join(device: Device, verbose: bool) -> tuple[Processes, Reporter]:
    processes = join_processes(device)
    return processes, Reporter(silent=not (verbose and processes.leads))


@dataclass(frozen=True)
class SweepResult:
    """A run that diverges is a finding rather than the end of the sweep."""

    finished: list[Path]
    diverged: list[Path]

    def compare(self) -> Comparison:
        return compare(self.finished)


def sweep(
    network: Network,
    data: Any,
    out: File,
    values: Sweep | None = None,
    seeds: int | None = None,
    *,
    device: Device = None,
    verbose: bool = False,
    **options: Any,
) -> SweepResult:
    """Train each combination of `values` with each seed, in OUT/NAME=VALUE/seed=N. The options are `train`'s."""
    whole = make_request(network, data, out, **options)
    requests = _expand(network, whole, sweep_axes(values or {}), seeds)
    processes, reporter = _join(device, verbose)

    def check_folders() -> None:
        if is_run(whole.out):
            raise ArchspecError(f"{out} holds a single run; name another {argument('out')} for the sweep")
        for request in requests:
            check_free(request.out, request.resume)

    processes.on_leader(check_folders)
    result, read = SweepResult([], []), _reading_once()
    for number, request in enumerate(requests, start=1):
        gap = "\n" if number > 1 else ""
        reporter.say(f"{gap}run {number} of {len(requests)}: {request.out}")
        try:
            with torch.random.fork_rng(devices=[]):
                trainer.train(request, processes, reporter, read)
            result.finished.append(request.out)
        except trainer.DivergedError as failure:
            reporter.say(str(failure))
            result.diverged.append(request.out)
    return result


def _reading_once() -> Callable[..., Dataset]:
    """`read_dataset` for one source, which reads again only when something changes that decides how it is read."""
    kept: dict[object, Dataset] = {}

    def read(source: Any, graph: Any, recipe: Recipe, *more: Any) -> Dataset:
        shapes = [node.shape for node in (*graph.inputs, graph.nodes[graph.outputs[0].node])]
        key = (*shapes, recipe.task, recipe.ignore, recipe.target_columns)
        if key not in kept:
            kept.clear()
            kept[key] = read_dataset(source, graph, recipe, *more)
        return kept[key]

    return read


def _expand(network: Network, whole: Request, axes: Mapping[str, list[object]], seeds: int | None) -> list[Request]:
    """A name is a param of the spec or its input, or else a field of the recipe."""
    if seeds is not None and seeds < 1:
        raise ArchspecError(f"{argument('seeds')} must be at least 1, not {seeds}")
    own = [*network.spec.params, INPUT]
    fields = {name: _recipe_field(name, own) for name in axes if name not in own}
    for name in axes:
        other = "params" if name in whole.params else fields.get(name)
        if name in whole.params or other in whole.overrides or (other == "seed" and seeds):
            given = "seeds" if other == "seed" and seeds else str(other)
            raise ArchspecError(f"{quoted(name)} is given by both {argument(given)} and {argument('sweep')}")
    variants: dict[str, tuple[Request, int]] = {}
    for combination in (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())):
        label = ",".join(f"{name}={as_text(value)}" for name, value in combination.items())
        folder = re.sub(r"[^\w.,=+-]+", "_", label)[:100]
        while folder.lower() in variants:  # Values can differ only in what a file name cannot hold.
            folder += "_"
        # Loading each now finds a mistake in the last before the first has trained for hours.
        loaded = Variant(network).with_values({name: combination[name] for name in axes if name in own}).load()
        swept = {field: combination[name] for name, field in fields.items()}
        swept = full_names({name: parse_value(each) if isinstance(each, str) else each for name, each in swept.items()})
        variant = replace(
            whole,
            expansion=loaded.expansion,
            out=whole.out / folder,
            params={**whole.params, **loaded.spec.overrides},
            overrides={**whole.overrides, **swept},
        )
        variants[folder.lower()] = variant, override(loaded.expansion.recipe, variant.overrides).seed
    if seeds is None:
        return [variant for variant, _ in variants.values()]
    # Seed by seed, so that a sweep that is cut short can still be compared.
    return [
        replace(each, out=each.out / f"seed={first + offset}", overrides={**each.overrides, "seed": first + offset})
        for offset in range(seeds)
        for each, first in variants.values()
    ]


def _recipe_field(name: str, params: Iterable[str]) -> str:
    field = SHORT_NAMES.get(name, name.replace("-", "_"))
    if field not in Recipe.model_fields:
        hint = suggest(name, [*params, *Recipe.model_fields], "names")
        raise ArchspecError(
            f"{argument('sweep')}: {quoted(name)} is neither a param of the spec nor a field of the recipe; {hint}"
        )
    return field
