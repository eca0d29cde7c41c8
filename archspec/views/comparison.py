"""Several networks side by side, as rows and as a plot."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from archspec.analysis import GraphAnalysis
from archspec.analysis.analysis import MACS_NOTE
from archspec.ops.base import show_shape
from archspec.views.figures import COLORS, caption, figure
from archspec.views.tabular import Cell, Table, show_bytes, show_count


@dataclass(frozen=True, repr=False)
class Comparison(Table):
    """A table of networks or of runs, which can also be plotted."""

    _plot: Callable[..., None] = field(kw_only=True)

    def plot(self, path: str | os.PathLike[str], force: bool = False) -> None:
        """Write the costs, or the runs' scores and curves, as `.png`, `.svg` or `.pdf`."""
        self._plot(Path(path), force=force)


@dataclass(frozen=True)
class Summary:
    """One network's figures. Memory is in bytes, for `batch` samples."""

    name: str
    input: str
    depth: int
    params: int
    inference_params: int
    macs: int
    receptive_field: str | None
    batch: int
    inference_memory: int
    training_memory: int


def summarize(name: str, analysis: GraphAnalysis) -> Summary:
    last = analysis.feature_map
    seen = "x".join(f"{size:.10g}" for size in last.receptive_field) if last and last.receptive_field else None
    return Summary(
        name=name,
        input=" and ".join(map(show_shape, analysis.inputs.values())),
        depth=analysis.graph.depth,
        params=analysis.params,
        inference_params=analysis.inference_params,
        macs=analysis.macs,
        receptive_field=f"{seen} + global" if last and last.is_global else seen,
        batch=analysis.batch,
        inference_memory=analysis.memory.inference,
        training_memory=analysis.memory.training,
    )


def compare_costs(summaries: Sequence[Summary], notes: Sequence[str]) -> Comparison:
    rows, footnotes = list(map(asdict, summaries)), _footnotes(summaries[0].batch)
    return Comparison(rows, _cells(summaries), footnotes, notes, _plot=partial(_plot_costs, summaries))


def _cells(summaries: Sequence[Summary]) -> list[dict[str, Cell]]:
    first = summaries[0]
    return [
        {
            "network": summary.name,
            "input": summary.input,
            "depth": summary.depth,
            "parameters": summary.params,
            "MACs": summary.macs,
            "to first": " / ".join(map(_ratio, (summary.params, summary.macs), (first.params, first.macs))),
            "field": summary.receptive_field,
            "inference": show_bytes(summary.inference_memory),
            "training": show_bytes(summary.training_memory),
        }
        for summary in summaries
    ]


def _ratio(value: int, first: int) -> str:
    return f"{value / first:.2f}" if first else "-"


def _footnotes(batch: int) -> list[str]:
    return [
        f"MACs: {MACS_NOTE}.",
        "Depth: those layers on the longest path. To first: parameters / MACs, as ratios.",
        f"Field: the last map's receptive field. Inference, training: activation memory at batch {batch}.",
    ]


def _plot_costs(summaries: Sequence[Summary], path: Path, force: bool) -> None:
    """A bar for each network, in a panel for each cost."""
    panels = {
        "parameters": ([summary.params for summary in summaries], show_count),
        "MACs for one sample": ([summary.macs for summary in summaries], show_count),
        f"training memory at batch {summaries[0].batch}": ([each.training_memory for each in summaries], show_bytes),
    }
    with figure(path, 10, min(0.3 * len(summaries) + 0.7, 100), force) as canvas:
        row = canvas.subplots(1, len(panels), sharey=True)
        for axes, colour, (title, (values, text)) in zip(row, COLORS, panels.items(), strict=False):
            bars = axes.barh(range(len(values)), list(map(float, values)), height=0.65, color=colour)
            axes.bar_label(bars, list(map(text, values)), padding=3)
            axes.set(xlim=(0, 1.25 * max(*values, 1)), xticks=[])
            axes.set_title(title, loc="left")
            axes.tick_params(left=False)
            axes.spines["bottom"].set_visible(False)
        row[0].set_yticks(range(len(summaries)), [caption(summary.name, 60) for summary in summaries])
        row[0].set_ylim(len(summaries) - 0.5, -0.5)
