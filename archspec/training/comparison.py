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
from archspec.training.plots import Series, plot_comparison
from archspec.training.runs import Run, best_epoch, find_runs, network_key, open_run
from archspec.views.tabular import Cell, text_table


@dataclass(frozen=True)
class Comparison:
    split: str  # What the accuracies were measured on.
    variants: list[Series]
    notes: list[str]

    def rows(self) -> list[dict[str, Cell]]:
        """Accuracies are fractions, and `std` is the sample standard deviation over the seeds."""
        return [
            {
                "name": variant.name,
                "seeds": len(variant.scores),
                "params": variant.params,
                "macs": variant.macs,
                "split": self.split,
                "top1": statistics.mean(variant.scores),
                "std": variant.spread,
                "min": min(variant.scores),
                "max": max(variant.scores),
            }
            for variant in self.variants
        ]

    def table(self) -> str:
        rows: list[dict[str, Cell]] = [
            {
                "run": variant.name,
                "seeds": len(variant.scores),
                "parameters": variant.params,
                "MACs": variant.macs,
                f"{self.split} top-1 (%)": f"{100 * statistics.mean(variant.scores):.2f}"
                + ("" if variant.spread is None else f" ± {100 * variant.spread:.2f}"),
                "range": f"{100 * min(variant.scores):.2f} to {100 * max(variant.scores):.2f}"
                if len(variant.scores) > 1
                else None,
            }
            for variant in self.variants
        ]
        if all(variant.spread is None for variant in self.variants):
            return text_table([{title: cell for title, cell in row.items() if title != "range"} for row in rows])
        return text_table(rows) + "± is the standard deviation over seeds.\n"

    def plot(self, path: Path) -> None:
        plot_comparison(path, self.variants, self.split)


def compare_runs(paths: Sequence[Path]) -> Comparison:
    """Each path is a run folder, or a folder of them."""
    folders = {folder.resolve(): folder for path in paths for folder in find_runs(path) or [path]}
    runs = [open_run(folder) for folder in folders.values()]
    notes = [f"{run.folder} is left out, as no epoch of it has ended" for run in runs if not run.history()]
    if not (runs := [run for run in runs if run.history()]):
        raise ArchspecError("none of these runs has ended an epoch yet")
    unfinished = [run for run in runs if run.result() is None]
    for run in unfinished:
        notes.append(f"{run.folder} has ended only {len(run.history())} of {run.record.recipe.epochs} epochs")
    tested = all((result := run.result()) and result.test_top1 is not None for run in runs)
    split = "test" if tested else "validation"
    if len({_judge(run, split) for run in runs}) > 1:
        notes.append(f"the runs have different {split} samples, so their accuracies are not comparable")

    groups: dict[Hashable, dict[int, Run]] = {}
    graphs: dict[Hashable, Graph] = {}
    for run in runs:
        graph, record = run.graph(), run.record
        data = (record.data.fingerprints["train"], _judge(run, split))
        recipe = tuple(record.recipe.model_dump(exclude={"seed"}).items())
        # Its own length is part of the key, so that a run that was cut short never drags down a mean.
        key = (network_key(graph), record.name, recipe, data, record.weights, record.partial, len(run.history()))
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
    return Comparison(split, variants, notes)


def _judge(run: Run, split: str) -> Hashable:
    """Equal for runs that were scored on the same samples."""
    fingerprints, recipe = run.record.data.fingerprints, run.record.recipe
    return fingerprints.get(split) or (fingerprints["train"], recipe.validation, recipe.subset)


def _score(run: Run, split: str) -> float:
    result = run.result()
    if split == "test" and result and result.test_top1 is not None:
        return result.test_top1
    return best_epoch(run.history()).validation_top1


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
    if len(run.history()) < record.recipe.epochs:
        settings["epochs"] = f"{len(run.history())}/{record.recipe.epochs}"
    return settings
