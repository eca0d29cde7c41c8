"""Runs side by side. Those that differ only in their seed are one variant. Nothing here needs torch."""

import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from archspec.analysis import analyze
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.ops.base import show_shape
from archspec.ops.fields import show
from archspec.tasks.metrics import Metric
from archspec.training.plots import Series, plot_comparison
from archspec.training.runs import Run, find_runs, network_key, open_run
from archspec.views.tabular import Cell


@dataclass(frozen=True)
class Comparison:
    split: str  # What the scores were measured on.
    metric: Metric
    variants: list[Series]
    notes: list[str]

    def rows(self) -> list[dict[str, Cell]]:
        """Shares are fractions, and `std` is the sample standard deviation over the seeds."""
        return [
            {
                "name": variant.name,
                "seeds": len(variant.scores),
                "params": variant.params,
                "macs": variant.macs,
                "split": self.split,
                self.metric.key: statistics.mean(variant.scores),
                "std": variant.spread,
                "min": min(variant.scores),
                "max": max(variant.scores),
            }
            for variant in self.variants
        ]

    def cells(self) -> list[dict[str, Cell]]:
        """The rows as people read them."""
        rows, number, title = [], self.metric.number, f"{self.split} {self.metric.heading}"
        for variant in self.variants:
            scores, mean = variant.scores, number(statistics.mean(variant.scores))
            row: dict[str, Cell] = {"run": variant.name, "seeds": len(scores), "parameters": variant.params}
            row |= {"MACs": variant.macs, title: mean}
            if variant.spread is not None:
                row[title] = f"{mean} ± {number(variant.spread)}"
                row["range"] = f"{number(min(scores))} to {number(max(scores))}"
            rows.append(row)
        return rows

    def footnotes(self) -> list[str]:
        return ["± is the standard deviation over seeds."] * any(len(each.scores) > 1 for each in self.variants)

    def plot(self, path: Path) -> None:
        plot_comparison(path, self.variants, self.split, self.metric)


def compare_runs(paths: Sequence[Path]) -> Comparison:
    """Each path is a run folder, or a folder of them."""
    folders = {folder.resolve(): folder for path in paths for folder in find_runs(path) or [path]}
    runs = [open_run(folder) for folder in folders.values()]
    notes = [f"{run.folder} is left out, as no epoch of it has ended" for run in runs if not run.history()]
    if not (runs := [run for run in runs if run.history()]):
        raise ArchspecError("none of these runs has ended an epoch yet")
    if other := next((run for run in runs if run.record.task != runs[0].record.task), None):
        tasks = (f"{run.folder} is for {run.record.task}" for run in (runs[0], other))
        raise ArchspecError(f"{' and '.join(tasks)}; compare runs of one task")
    metric = runs[0].record.metrics[0]
    unfinished = [run for run in runs if run.result() is None]
    for run in unfinished:
        notes.append(f"{run.folder} has ended only {len(run.history())} of {run.record.recipe.epochs} epochs")
    tested = all(getattr(run.result(), f"test_{metric.key}", None) is not None for run in runs)
    split = "test" if tested else "validation"
    if len({_judge(run, split) for run in runs}) > 1:
        notes.append(f"the runs have different {split} samples, so their scores are not comparable")

    groups: dict[Hashable, dict[int, Run]] = {}
    graphs: dict[Hashable, Graph] = {}
    for run in runs:
        graph, record = run.graph(), run.record
        data = (record.data.fingerprints["train"], _judge(run, split))
        recipe = tuple(record.recipe.model_dump(exclude={"seed"}).items())
        length = len(run.history()) if run in unfinished else None  # A run that was cut short drags down no mean.
        key = (network_key(graph), record.name, recipe, data, record.weights, record.partial, length)
        graphs[key] = graph
        twin = groups.setdefault(key, {}).setdefault(record.recipe.seed, run)
        if twin is not run:
            notes.append(f"{run.folder} is left out, as it repeats {twin.folder} with the same seed")
    members = [list(group.values()) for group in groups.values()]
    variants = []
    for name, group, graph in zip(_names(members, list(graphs.values())), members, graphs.values(), strict=True):
        analysis = analyze(graph)
        scores = [_score(run, split) for run in group]
        variants.append(Series(name, analysis.params, analysis.macs, scores, [run.history() for run in group]))
    return Comparison(split, metric, variants, notes)


def _judge(run: Run, split: str) -> Hashable:
    """Equal for runs that were scored on the same samples."""
    data, recipe = run.record.data, run.record.recipe
    if data.split_by == "content":
        return data.scored[split]
    return data.fingerprints.get(split) or (data.fingerprints["train"], recipe.validation, recipe.subset)


def _score(run: Run, split: str) -> float:
    scores = run.result() or run.record.best_epoch(run.history())
    return scores.score(f"{split}_{run.record.metrics[0].key}")


def _names(groups: list[list[Run]], graphs: list[Graph]) -> list[str]:
    """Each spec's name, and the settings in which it differs from the others; failing that, its folder."""
    settings = [_settings(group[0], graph) for group, graph in zip(groups, graphs, strict=True)]
    names = []
    for group, own in zip(groups, settings, strict=True):
        name = group[0].record.name
        differing = [f"{key}={value}" for key, value in own.items() if any(each.get(key) != value for each in settings)]
        names.append(" ".join([name, *differing[:4]]))
    counts = Counter(names)
    return [
        f"{name} ({group[0].folder})" if counts[name] > 1 else name for name, group in zip(names, groups, strict=True)
    ]


def _settings(run: Run, graph: Graph) -> dict[str, str]:
    record = run.record
    settings = {**record.params, "input": show_shape(graph.inputs[0].shape)}
    settings |= {name: show(getattr(record.recipe, name)) for name in record.overrides if name != "seed"}
    if record.weights:
        settings["weights"] = Path(record.weights).name
    if run.result() is None:
        settings["epochs"] = f"{len(run.history())}/{record.recipe.epochs}"
    return settings
