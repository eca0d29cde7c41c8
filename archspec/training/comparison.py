"""Runs side by side, each variant with its difference from the baseline. Nothing here needs torch."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from archspec.diagnostics import ArchspecError, argument, quoted, require, suggest
from archspec.tasks.metrics import Metric
from archspec.training.groups import RunGroup, group_runs, scored_samples
from archspec.training.plots import plot_scores
from archspec.training.runs import Run, find_runs, open_run
from archspec.views.ablation import AblationRow, AblationTable
from archspec.views.comparison import Comparison
from archspec.views.tabular import Cell, Format, csv_table

Interval = tuple[float, float]

_MOST_PAIRED = 8  # With more rows than this, only their differences from the baseline are judged.


@dataclass(frozen=True, repr=False)
class RunComparison(Comparison):
    """Its Markdown and LaTeX are a paper's ablation table."""

    ablation: AblationTable = field(kw_only=True)

    def format(self, form: Format = "text") -> str:
        if form == "latex":
            return self.ablation.latex(self.footnotes)
        if form == "markdown":
            return self.ablation.markdown(self.footnotes)
        if form == "csv":
            return csv_table([_flattened(dict(row)) for row in self.rows])
        return super().format(form)


def compare_runs(paths: Sequence[Path], baseline: str | None = None) -> RunComparison:
    """Each path is a run folder, or a folder of them. `baseline` is a row's name, or a folder of its runs."""
    notes: list[str] = []
    runs = _comparable(_open_runs(paths), notes)
    metric = runs[0].record.metrics[0]
    split = _common_split(runs, metric)
    if len({scored_samples(run, split) for run in runs}) > 1:
        notes.append(f"the runs have different {split} samples, so their scores are not comparable")
    groups = group_runs(runs, split, notes)
    if baseline is not None:
        groups.insert(0, groups.pop(_find_baseline(groups, baseline)))
    return RunComparison(
        rows=[_row(group, groups[0], split, metric) for group in groups],
        cells=[_cells(group, groups, split, metric) for group in groups],
        footnotes=_footnotes(groups),
        notes=notes,
        ablation=_ablation_table(groups, split, metric),
        _plot=partial(plot_scores, variants=groups, split=split, metric=metric),
    )


def one_run_of_each_variant(folder: Path) -> list[Path]:
    """For a folder of runs, the first seed of each row that `compare` gives."""
    runs = _comparable(_open_runs([folder]), [])
    groups = group_runs(runs, _common_split(runs, runs[0].record.metrics[0]), [])
    return [group.runs[0].folder for group in groups]


def welch_interval(scores: Sequence[float], others: Sequence[float]) -> Interval | None:
    """The 95% confidence interval of the difference of two means, whose variances need not be equal."""
    if min(len(scores), len(others)) < 2:
        return None
    difference = statistics.mean(scores) - statistics.mean(others)
    first, second = (statistics.variance(each) / len(each) for each in (scores, others))
    if first + second == 0:
        return difference, difference
    freedom = (first + second) ** 2 / (first**2 / (len(scores) - 1) + second**2 / (len(others) - 1))
    quantile = float(require("scipy.special", "train").stdtrit(freedom, 0.975))
    margin = quantile * math.sqrt(first + second)
    return difference - margin, difference + margin


def _open_runs(paths: Sequence[Path]) -> list[Run]:
    """In the order of the paths, but a study's runs in the study's, so that its baseline comes first."""
    runs: dict[Path, Run] = {}
    for path in paths:
        found = [open_run(folder) for folder in find_runs(path) or [path]]
        for run in sorted(found, key=lambda run: len(run.record.patches) + len(run.record.params)):
            runs.setdefault(run.folder.resolve(), run)
    studies: dict[object, list[Run]] = {}
    for folder, run in runs.items():
        membership = run.record.membership
        studies.setdefault(membership.study if membership else folder, []).append(run)
    return [run for members in studies.values() for run in sorted(members, key=_position)]


def _position(run: Run) -> tuple[int, int]:
    """An ablation that was resumed with one more patch keeps the positions that its runs began with."""
    membership = run.record.membership
    return membership.position if membership else 0, len(run.record.patches)


def _comparable(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """The runs that have ended an epoch, which must be of one task."""
    notes += [f"{run.folder} is left out, as it has not completed an epoch" for run in runs if not run.history()]
    begun = [run for run in runs if run.history()]
    if not begun:
        raise ArchspecError("none of these runs has completed an epoch yet")
    first = begun[0]
    for run in begun:
        if run.record.task != first.record.task:
            raise ArchspecError(
                f"{first.folder} is for {first.record.task} and {run.folder} is for {run.record.task}; "
                "compare runs of one task"
            )
        if run.result() is None:
            notes.append(f"{run.folder} has completed only {len(run.history())} of {run.record.recipe.epochs} epochs")
    return begun


def _common_split(runs: Sequence[Run], metric: Metric) -> str:
    results = [run.result() for run in runs]
    if all(result and result.has(f"test_{metric.key}") for result in results):
        return "test"
    for run in runs:
        if "validation" not in run.record.data.samples:
            raise ArchspecError(f"{run.folder} has no validation scores, and not all these runs have a test score")
    return "validation"


def _find_baseline(groups: Sequence[RunGroup], baseline: str) -> int:
    names = [group.name for group in groups]
    if baseline in names:
        return names.index(baseline)
    folders = {folder.resolve() for folder in find_runs(Path(baseline))}
    found = [index for index, group in enumerate(groups) if any(run.folder.resolve() in folders for run in group.runs)]
    if len(found) != 1:
        hint = suggest(baseline, names, "rows")
        raise ArchspecError(f"{argument('baseline')}: {quoted(baseline)} is not one row's name or folder; {hint}")
    return found[0]


def _interval(group: RunGroup, baseline: RunGroup) -> Interval | None:
    return None if group is baseline else welch_interval(group.scores, baseline.scores)


def _holds_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] <= 0 <= interval[1]


def _row(group: RunGroup, baseline: RunGroup, split: str, metric: Metric) -> dict[str, Any]:
    """Shares are fractions, and `std` is the sample standard deviation over the seeds."""
    interval = _interval(group, baseline)
    return {
        "name": group.name,
        "seeds": len(group.scores),
        "params": group.params,
        "macs": group.macs,
        "split": split,
        metric.key: group.mean,
        "std": group.spread,
        "min": min(group.scores),
        "max": max(group.scores),
        "difference": group.mean - baseline.mean,
        "interval": list(interval) if interval else None,
        "distinguishable": not _holds_zero(interval) if interval else None,
        "patches": list(group.patches),
        "settings": dict(group.settings),
        "scores": list(group.scores),
    }


def _flattened(row: dict[str, Any]) -> dict[str, Cell]:
    """A row with one value in each cell."""
    low, high = row.pop("interval") or (None, None)
    del row["scores"]
    row["patches"] = " ".join(row["patches"])
    row["settings"] = " ".join(f"{name}={value}" for name, value in row["settings"].items())
    return {**row, "interval_low": low, "interval_high": high}


def _signed(value: float, metric: Metric) -> str:
    text = metric.number(value)
    return text if text.startswith("-") else f"+{text}"


def _cells(group: RunGroup, groups: Sequence[RunGroup], split: str, metric: Metric) -> dict[str, Cell]:
    """A row as people read it."""
    cells: dict[str, Cell] = {"run": group.name}
    for name in (name for each in groups for name in each.matched):
        cells[name] = group.settings.get(name)
    cells |= {"seeds": len(group.scores), "parameters": group.params, "MACs": group.macs}
    heading = f"{split} {metric.heading}"
    cells[heading] = metric.number(group.mean)
    if group.spread is not None:
        cells[heading] = f"{metric.number(group.mean)} ± {metric.number(group.spread)}"
        cells["range"] = f"{metric.number(min(group.scores))} to {metric.number(max(group.scores))}"
    if group is not groups[0]:
        cells["difference"] = _signed(group.mean - groups[0].mean, metric)
    if interval := _interval(group, groups[0]):
        cells["95% interval"] = " to ".join(_signed(end, metric) for end in interval)
    return cells


def _ablation_table(groups: Sequence[RunGroup], split: str, metric: Metric) -> AblationTable:
    means = [group.mean for group in groups]
    best = min(means) if metric.lower_is_better else max(means)
    rows = []
    for group in groups:
        interval = _interval(group, groups[0])
        row = AblationRow(
            name=group.title,
            patches=group.patches,
            settings=group.settings,
            params=group.params,
            macs=group.macs,
            score=metric.number(group.mean),
            spread=None if group.spread is None else metric.number(group.spread),
            is_best=math.isclose(group.mean, best, rel_tol=1e-12),
            difference=None if group is groups[0] else _signed(group.mean - groups[0].mean, metric),
            interval=(_signed(interval[0], metric), _signed(interval[1], metric)) if interval else None,
        )
        rows.append(row)
    return AblationTable(f"{split.capitalize()} {metric.heading}", rows)


def _footnotes(groups: Sequence[RunGroup]) -> list[str]:
    lines, baseline = [], groups[0]
    if any(group.spread is not None for group in groups):
        lines.append("± is the standard deviation over seeds.")
    if any(_interval(group, baseline) for group in groups):
        lines.append(f"The difference is from {baseline.name}, with Welch's 95% confidence interval.")
    if len(groups) > 1 and any(group.spread is None for group in groups):
        lines.append("A single seed gives no interval, so it cannot tell two rows apart.")
    for index, group in enumerate(groups[1:], start=1):
        rivals = groups[:index] if len(groups) <= _MOST_PAIRED else [baseline]
        if alike := [rival.name for rival in rivals if _holds_zero(_interval(group, rival))]:
            lines.append(f"The seeds cannot tell {group.name} apart from {' or '.join(alike)}.")
    return lines
