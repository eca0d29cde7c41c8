"""Several runs that are meant to be compared: the variants of a design, each with the same splits and seeds.

Every variant is rehearsed before the first one trains. The outcome goes to study.json, from which `--resume` finishes
the study without the command that began it.
"""

import shlex
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archspec.data.dataset import Dataset
from archspec.data.reader import read_dataset
from archspec.data.readers.layout import Wanted
from archspec.diagnostics import ArchspecError, SpecError, argument, in_command, quoted, suggest
from archspec.files import is_run, write_text
from archspec.graph.graph import Graph
from archspec.language.expand import Expansion, load_text
from archspec.progress import Reporter
from archspec.recipe import Recipe, TaskName
from archspec.training import trainer
from archspec.training.comparison import RunComparison, compare_runs
from archspec.training.design import Arm, Design, make_arms
from archspec.training.overrides import full_names, override
from archspec.training.processes import join_processes
from archspec.training.request import Request, make_request
from archspec.training.runs import STUDY, Membership, StudyRecord, VariantRecord, network_key, open_study
from archspec.training.setup import Setup, set_up
from archspec.training.writer import check_free
from archspec.variants.budgets import UNITS, Ranges, as_ranges, costs_of, fit_budget
from archspec.variants.variant import INPUT, File, Variant, as_text
from archspec.weights import WeightsFile

# The fields of the recipe that decide the splits and the seeds, which every variant takes from the baseline.
_SHARED_FIELDS = ("seed", "validation", "subset", "copies")


@dataclass(frozen=True)
class Study:
    """The folders of a study's runs. One that diverges is a finding, and does not stop the others."""

    finished: list[Path]
    diverged: list[Path]

    def compare(self, baseline: str | None = None) -> RunComparison:
        return compare_runs(self.finished, baseline)


def run_study(
    bases: Sequence[Variant],
    design: Design,
    data: Any,
    out: File,
    arguments: Mapping[str, Any],
    imported: Mapping[str, WeightsFile],
) -> Study:
    """`arguments` are those of `train`, and `imported` has the weights that some bases bring, by their titles."""
    arms, notes = make_arms(bases, design, full_names(arguments))
    if design.match and len(arms) == 1:
        raise ArchspecError(f"{argument('match')} needs a second variant: another spec, a patch to ablate, or a sweep")
    requests = []
    for position, arm in enumerate(arms):
        expansion = _with_shared_fields(arm.expansion, arms[0].expansion.recipe)
        request = make_request(expansion, data, Path(out, arm.folder), {**arguments, **arm.overrides})
        membership = Membership(study=str(Path(out).expanduser().absolute()), position=position, spec=arm.spec)
        weights = imported.get(arm.variant.title)
        requests.append(replace(request, patches=arm.patches, imported=weights, membership=membership))
        notes += _ignored_fields(arm, request)

    runner = _Runner(Path(out).expanduser(), requests, design.seeds)
    for note in notes:
        runner.reporter.say(note)
    if design.match:
        runner.match(arms, design.match, as_ranges(design.vary))
    return runner.run()


def resume_study(out: File, seeds: int | None, data: Any, arguments: Mapping[str, Any]) -> Study:
    """Finishes the study in a folder. It may get more seeds or epochs."""
    folder = Path(out).expanduser()
    study = join_processes(arguments.get("device")).on_leader(lambda: open_study(folder))
    if any(variant.imported for variant in study.variants):
        raise ArchspecError(f"{out} starts from an imported model; repeat the whole command to resume it")
    requests = []
    for variant in study.variants:
        request = make_request(load_text(variant.spec, stored=True), data, folder / variant.folder, arguments)
        requests.append(request.continuing(variant.run))
    return _Runner(folder, requests, seeds or study.seeds).run()


def _with_shared_fields(expansion: Expansion, baseline: Recipe) -> Expansion:
    changes = {name: getattr(baseline, name) for name in _SHARED_FIELDS}
    if all(getattr(expansion.recipe, name) == value for name, value in changes.items()):
        return expansion
    return replace(expansion, written_recipe=override(expansion.recipe, changes))


def _ignored_fields(arm: Arm, request: Request) -> list[str]:
    own, used = arm.expansion.recipe, request.expansion.recipe
    return [
        f"{arm.folder} takes the baseline's `{name}`, since all variants have the same splits and seeds"
        for name in _SHARED_FIELDS
        if getattr(own, name) != getattr(used, name) and name not in request.overrides
    ]


class _Runner:
    """Holds a request for each variant, whose `out` is the folder of all its seeds."""

    def __init__(self, folder: Path, requests: Sequence[Request], seeds: int | None) -> None:
        self.folder, self.requests, self.seeds = folder, list(requests), seeds
        self.processes = join_processes(requests[0].device)
        self.reporter = self.processes.reporter(requests[0].verbose)
        self._kept: tuple[object, Dataset] | None = None
        self.processes.on_leader(self.check_folders)

    def seeded(self, request: Request, offset: int) -> Request:
        """The request for one of a variant's seeds."""
        if self.seeds is None:
            return request
        if offset == 0 and is_run(request.out):  # The study began without seeds, and that run is its first.
            return request
        seed = override(request.expansion.recipe, request.overrides).seed + offset
        return replace(request, out=request.out / f"seed={seed}", overrides={**request.overrides, "seed": seed})

    def runs(self) -> list[Request]:
        """Seed by seed, so that a study that is cut short can still be compared."""
        return [self.seeded(request, offset) for offset in range(self.seeds or 1) for request in self.requests]

    def check_folders(self) -> None:
        if is_run(self.folder):
            raise ArchspecError(f"{self.folder} holds a single run; name another {argument('out')} for the study")
        if (self.folder / STUDY).exists():
            open_study(self.folder)  # A file of that name which is not ours must not be replaced.
        for request in self.runs():
            check_free(request.out, request.resume)

    def read(
        self, source: Any, graph: Graph, recipe: Recipe, validation: Any, reporter: Reporter, task: TaskName | None
    ) -> Dataset:
        """`read_dataset`, which reads again only when something changes that decides how the data is read."""
        key = (Wanted.of(graph, recipe, task), recipe.ignore, recipe.target_orientation)
        if self._kept is None or self._kept[0] != key:
            self._kept = None  # So that the two are not in memory at once.
            self._kept = key, read_dataset(source, graph, recipe, validation, reporter, task)
        return self._kept[1]

    def rehearse(self, request: Request) -> Setup:
        with self.naming(request):
            return trainer.rehearse(self.seeded(request, 0), self.read)

    @contextmanager
    def naming(self, request: Request) -> Iterator[None]:
        """Says which variant a refusal is about."""
        try:
            yield
        except ArchspecError as failure:
            if isinstance(failure, SpecError) or len(self.requests) == 1:
                raise
            raise ArchspecError(f"{request.out.name}: {failure}") from None

    def match(self, arms: Sequence[Arm], kind: str, ranges: Ranges) -> None:
        """Brings each variant as near to the baseline's cost as it gets without passing it."""
        for name in ranges:
            if any(name in arm.variant.swept for arm in arms):
                raise ArchspecError(f"{quoted(name)} is given by both {argument('sweep')} and {argument('vary')}")
            known = {INPUT}.union(*(arm.expansion.params for arm in arms))
            if name not in known:
                hint = suggest(name, sorted(known), "params")
                raise ArchspecError(f"{argument('vary')}: no variant has a param {quoted(name)}; {hint}")
        budget = costs_of(self.rehearse(self.requests[0]).expansion.graph)[kind]
        for index, arm in enumerate(arms[1:], start=1):
            self.requests[index] = self.matched(self.requests[index], arm.variant, kind, budget, ranges)

    def matched(self, request: Request, variant: Variant, kind: str, budget: int, ranges: Ranges) -> Request:
        # Costs count with the data's classes, as the network is trained. No run has this request yet to be resumed.
        with self.naming(request):
            trained = set_up(request, None, self.processes, self.reporter, self.read).expansion
            if costs_of(trained.graph)[kind] == budget:
                return request
            if trained.params.get("classes") != request.expansion.params.get("classes"):
                variant = variant.with_values({"classes": trained.params["classes"]})
            own = {name: values for name, values in ranges.items() if name == INPUT or name in trained.params}
            values = fit_budget(variant, own or ranges, {kind: budget})
        fitted = variant.with_values(values).load()
        cost, settings = costs_of(fitted.graph)[kind], " ".join(f"{name}={as_text(values[name])}" for name in values)
        self.reporter.say(
            f"{request.out.name}: {settings} gives {cost:,} {UNITS[kind]}, {cost / budget:.1%} of the baseline's"
        )
        assert request.membership is not None
        return replace(
            request,
            expansion=replace(fitted, written_recipe=request.expansion.written_recipe),
            params={**request.params, **{name: as_text(values[name]) for name in values if name != INPUT}},
            membership=request.membership.model_copy(update={"matched": tuple(values)}),
        )

    def rehearse_all(self) -> list[VariantRecord]:
        variants: list[VariantRecord] = []
        firsts: dict[Hashable, str] = {}
        for request in self.requests:
            setup, folder = self.rehearse(request), request.out.relative_to(self.folder).as_posix()
            record, baseline = setup.record, variants[0].run if variants else setup.record
            if record.task != baseline.task:
                raise ArchspecError(
                    f"the baseline would be trained for {baseline.task}, but {folder} for {record.task}; "
                    f"name one with {argument('task')}"
                )
            # As when a flag overrides the one field of the recipe that a patch sets.
            twin = firsts.setdefault((network_key(setup.expansion.graph), record.recipe.model_dump_json()), folder)
            if twin != folder:
                self.reporter.say(f"note: {folder} has the same network and recipe as {twin}")
            is_imported = request.imported is not None and request.weights is None
            variants.append(VariantRecord(folder=folder, spec=setup.expansion.text(), run=record, imported=is_imported))
        return variants

    def run(self) -> Study:
        variants = self.rehearse_all()
        text = StudyRecord(seeds=self.seeds, variants=variants).model_dump_json(indent=2) + "\n"
        self.processes.on_leader(lambda: write_text(self.folder / STUDY, text, force=True, receipt=False))
        try:
            return self.train_all()
        except KeyboardInterrupt:
            if in_command.get():
                self.reporter.say(f"to continue: archspec train --out {shlex.quote(str(self.folder))} --resume")
            raise

    def train_all(self) -> Study:
        study, requests = Study([], []), self.runs()
        for number, request in enumerate(requests, start=1):
            gap = "\n" if number > 1 else ""
            self.reporter.say(f"{gap}run {number} of {len(requests)}: {request.out}")
            try:
                trainer.train(request, self.read)
                study.finished.append(request.out)
            except trainer.DivergedError as failure:
                self.reporter.say(str(failure))
                study.diverged.append(request.out)
        return study
