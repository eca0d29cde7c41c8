"""Many runs from one request: every combination of some values, with several seeds."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from archspec.data.sources import read_dataset
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.language.spec.recipe import Recipe
from archspec.language.spec.sources import is_run
from archspec.progress import Reporter
from archspec.training.overrides import SHORT_NAMES, flag_name, override, parse_value
from archspec.training.plan import Request
from archspec.training.processes import Processes
from archspec.training.trainer import DivergedError, train
from archspec.training.writer import check_free


def expand_sweep(request: Request, combinations: Sequence[Mapping[str, str]], seeds: int | None) -> list[Request]:
    """A request per run, in OUT/NAME=VALUE/seed=N. A name is a param of the spec, or else a field of the recipe."""
    params = request.load().spec.params
    variants: dict[str, tuple[Request, int]] = {}
    for combination in combinations:
        fields = {name: _recipe_field(name, params) for name in combination if name not in params}
        for field in fields.values():
            if field in request.overrides or (field == "seed" and seeds):
                raise ArchspecError(
                    f"--sweep {field} contradicts {flag_name(field if field in request.overrides else 'seeds')}"
                )
        folder = re.sub(r"[^\w.,=+-]+", "_", ",".join(f"{name}={value}" for name, value in combination.items()))[:100]
        while folder.lower() in variants:  # Values can differ only in what a file name cannot hold.
            folder += "_"
        variant = replace(
            request,
            out=request.out / folder,
            params={**request.params, **{name: value for name, value in combination.items() if name not in fields}},
            overrides={
                **request.overrides,
                **{field: parse_value(combination[name]) for name, field in fields.items()},
            },
        )
        # Loading each now finds a mistake in the last before the first has trained for hours.
        variants[folder.lower()] = variant, override(variant.load().recipe, variant.overrides).seed
    if seeds is None:
        return [variant for variant, _ in variants.values()]
    # Seed by seed, so that a sweep that is cut short can still be compared.
    return [
        replace(
            variant, out=variant.out / f"seed={first + offset}", overrides={**variant.overrides, "seed": first + offset}
        )
        for offset in range(seeds)
        for variant, first in variants.values()
    ]


def _recipe_field(name: str, params: Iterable[str]) -> str:
    field = SHORT_NAMES.get(name, name.replace("-", "_"))
    if field not in Recipe.model_fields:
        hint = suggest(name, [*params, *Recipe.model_fields], "names")
        raise ArchspecError(f"--sweep: {quoted(name)} is neither a param of the spec nor a field of the recipe; {hint}")
    return field


def run_sweep(whole: Request, requests: Sequence[Request], processes: Processes, workers: int | None) -> list[Request]:
    """Train each in turn. One that diverges is a finding rather than the end of the sweep: those are returned."""

    def check_folders() -> None:
        if is_run(whole.out):
            raise ArchspecError(f"{whole.out} holds a single run; name another --out for the sweep")
        for request in requests:
            check_free(request.out, request.resume)

    processes.on_leader(check_folders)
    reporter = Reporter(silent=not processes.leads)
    read = functools.lru_cache(maxsize=1)(read_dataset)
    diverged = []
    for number, request in enumerate(requests, start=1):
        gap = "\n" if number > 1 else ""
        reporter.say(f"{gap}run {number} of {len(requests)}: {request.out}")
        try:
            train(request, processes, workers, read)
        except DivergedError as failure:
            reporter.say(str(failure))
            diverged.append(request)
    return diverged
