"""Sorts runs into groups that differ only in their seed, and names each group. Nothing here needs torch."""

import statistics
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from archspec.data import format1
from archspec.graph.graph import Graph
from archspec.ops.base import show_shape
from archspec.ops.fields import show
from archspec.training.runs import Epoch, Run, network_key

_MOST_SETTINGS_NAMED = 4


@dataclass(frozen=True)
class RunGroup:
    """The runs of one variant, with a score for each. `patches` and `settings` tell it from the other groups."""

    name: str  # Such as `resnet20 + se width=8`.
    title: str  # The name without the settings.
    patches: tuple[str, ...]
    settings: Mapping[str, str]
    runs: Sequence[Run]
    scores: Sequence[float]
    params: int
    macs: int

    @property
    def mean(self) -> float:
        return statistics.mean(self.scores)

    @property
    def spread(self) -> float | None:
        """The sample standard deviation, which one seed does not give."""
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None

    @property
    def matched(self) -> tuple[str, ...]:
        """The settings that only bring it to the baseline's budget."""
        membership = self.runs[0].record.membership
        return membership.matched if membership else ()

    @cached_property
    def histories(self) -> list[list[Epoch]]:
        return [run.history() for run in self.runs]


def scored_samples(run: Run, split: str) -> Hashable:
    """Equal for runs that were scored on the same samples."""
    data = run.record.data
    return format1.scored_samples(data, run.record.recipe, split) if data.is_format1 else data.scored[split]


def group_runs(runs: Sequence[Run], split: str, notes: list[str]) -> list[RunGroup]:
    """In the order of their first runs. A run that is left out gets a note."""
    seeds: dict[Hashable, dict[int, Run]] = {}
    graphs: dict[Hashable, Graph] = {}
    for run in runs:
        graph = run.graph()
        key = _variant_key(run, graph, split)
        graphs[key] = graph
        twin = seeds.setdefault(key, {}).setdefault(run.record.recipe.seed, run)
        if twin is not run:
            notes.append(f"{run.folder} is left out, as it repeats {twin.folder} with the same seed")
    members = [list(each.values()) for each in seeds.values()]
    firsts = [each[0] for each in members]
    patches = _distinct_patches(firsts)
    settings = _distinct_settings(firsts, list(graphs.values()))
    names = _names(firsts, patches, settings)

    groups = []
    for index, graph in enumerate(graphs.values()):
        scores = [_score(run, split) for run in members[index]]
        costs = graph.costs(range(len(graph.nodes)))
        groups.append(RunGroup(*names[index], patches[index], settings[index], members[index], scores, *costs))
    return groups


def _variant_key(run: Run, graph: Graph, split: str) -> Hashable:
    record = run.record
    network = (network_key(graph), _spec_name(run), record.patches)
    recipe = tuple(record.recipe.model_dump(exclude={"seed"}).items())
    data = (record.data.fingerprints["train"], scored_samples(run, split))
    start = (record.weights, record.partial, record.preprocessing)
    length = None if run.result() else len(run.history())  # So that a run that was cut short drags down no mean.
    return network, recipe, data, start, length


def _score(run: Run, split: str) -> float:
    scores = run.result() or run.record.best_epoch(run.history())
    return scores.score(f"{split}_{run.record.metrics[0].key}")


def _spec_name(run: Run) -> str:
    membership = run.record.membership
    return membership.spec if membership else run.record.name


def _distinct_patches(runs: Sequence[Run]) -> list[tuple[str, ...]]:
    """Each run's patches, but for those that all have."""
    common = set.intersection(*(set(run.record.patches) for run in runs))
    return [tuple(patch for patch in run.record.patches if patch not in common) for run in runs]


def _distinct_settings(runs: Sequence[Run], graphs: Sequence[Graph]) -> list[dict[str, str]]:
    """What was set for any of the runs, with each run's value where they differ."""
    params = dict.fromkeys(name for run in runs for name in run.record.params)
    fields = dict.fromkeys(name for run in runs for name in run.record.overrides if name != "seed")
    settings = [_settings(run, graph, list(params), list(fields)) for run, graph in zip(runs, graphs, strict=True)]
    return [
        {name: value for name, value in own.items() if any(other.get(name) != value for other in settings)}
        for own in settings
    ]


def _settings(run: Run, graph: Graph, params: Sequence[str], fields: Sequence[str]) -> dict[str, str]:
    record, values = run.record, graph.root.params or {}
    settings = {name: record.params.get(name) or show(values[name]) for name in params if name in values}
    settings["input"] = show_shape(graph.inputs[0].shape)
    settings |= {name: show(getattr(record.recipe, name)) for name in fields}
    if record.weights:
        settings["weights"] = Path(record.weights).name
    if run.result() is None:
        settings["epochs"] = f"{len(run.history())}/{record.recipe.epochs}"
    return settings


def _names(
    runs: Sequence[Run], patches: Sequence[tuple[str, ...]], settings: Sequence[Mapping[str, str]]
) -> list[tuple[str, str]]:
    """Each group's name and title. Where two would have the same name, both get their folder."""
    matched = {name for run in runs if run.record.membership for name in run.record.membership.matched}
    titles, names = [], []
    for run, own_patches, own_settings in zip(runs, patches, settings, strict=True):
        words = [f"{name}={value}" for name, value in own_settings.items() if name not in matched]
        titles.append(" + ".join([_spec_name(run), *own_patches]))
        names.append(" ".join([titles[-1], *words[:_MOST_SETTINGS_NAMED]]))
    uses = Counter(names)
    return [
        (f"{name} ({run.folder})", f"{title} ({run.folder})") if uses[name] > 1 else (name, title)
        for run, name, title in zip(runs, names, titles, strict=True)
    ]
