"""Pictures of runs: their curves, their comparison, and the confusion matrix."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

from archspec.training.runs import Epoch, best_epoch
from archspec.views.figures import COLORS, caption, figure
from archspec.views.tabular import show_count

_MARKERS = "osD^vP"
_WIDEST_LINEAR = 20  # Costs further apart than this factor get a logarithmic axis.
_MOST_NAMED_CLASSES = 40
_MOST_COUNTED_CLASSES = 20


@dataclass(frozen=True)
class Series:
    """One variant, with a score and a history for each seed."""

    name: str
    params: int
    macs: int
    scores: list[float]
    histories: list[list[Epoch]]

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None


def plot_curves(path: Path, name: str, history: list[Epoch]) -> None:
    epochs, best = [row.epoch for row in history], best_epoch(history)
    with figure(path, 8, 3.2) as canvas:
        loss, accuracy = canvas.subplots(1, 2)
        for split, colour in zip(("train", "validation"), COLORS, strict=False):
            style = {"color": colour, "label": split, "marker": "." if len(history) <= 30 else None}
            loss.plot(epochs, [getattr(row, f"{split}_loss") for row in history], **style)
            accuracy.plot(epochs, [100 * getattr(row, f"{split}_top1") for row in history], **style)
        label = f"best: {best.validation_top1:.2%}"
        accuracy.plot(best.epoch, 100 * best.validation_top1, "o", color=COLORS[1], fillstyle="none", ms=9, label=label)
        _over_epochs(loss, "loss")
        _over_epochs(accuracy, "top-1 (%)")
        accuracy.legend()
        canvas.suptitle(caption(name))


def plot_comparison(path: Path, variants: Sequence[Series], split: str) -> None:
    """Above, each variant's mean curves within the range of its seeds. Below, its accuracy against its cost."""
    with figure(path, 8.5, 6.2 + 0.1 * len(variants)) as canvas:
        (loss, accuracy), (by_params, by_macs) = canvas.subplots(2, 2)
        handles = []
        for index, variant in enumerate(variants):
            colour, marker = COLORS[index % len(COLORS)], _MARKERS[index % len(_MARKERS)]
            _band(loss, variant, "train_loss", 1, colour)
            _band(accuracy, variant, "validation_top1", 100, colour)
            mean, spread = 100 * statistics.mean(variant.scores), variant.spread and 100 * variant.spread
            for axes, cost in ((by_params, variant.params), (by_macs, variant.macs)):
                style = {"color": colour, "marker": marker, "capsize": 3, "fillstyle": "none", "ms": 7}
                handle = axes.errorbar(cost, mean, spread, **style)
                axes.plot([cost] * len(variant.scores), 100 * numpy.array(variant.scores), ".", color=colour, ms=3)
            handles.append(handle)
        _over_epochs(loss, "train loss")
        _over_epochs(accuracy, "validation top-1 (%)")
        for axes, title in ((by_params, "parameters"), (by_macs, "MACs")):
            axes.set(xlabel=title, ylabel=f"{split} top-1 (%)")
            if 0 < _WIDEST_LINEAR * axes.dataLim.xmin < axes.dataLim.xmax:
                axes.set_xscale("log")
            else:
                axes.set_xlim(0, 1.1 * axes.dataLim.xmax or 1)
                axes.locator_params(axis="x", nbins=5)
            axes.xaxis.set_major_formatter(lambda value, _: show_count(value))
        # Given outright, since matplotlib would hide a name that starts with an underscore.
        names = [caption(variant.name, 60) for variant in variants]
        canvas.legend(handles, names, loc="outside upper center", ncols=2)


def _band(axes: Any, variant: Series, metric: str, scale: int, colour: str) -> None:
    values = scale * numpy.array([[getattr(row, metric) for row in history] for history in variant.histories])
    epochs = [row.epoch for row in variant.histories[0]]
    axes.plot(epochs, values.mean(0), color=colour, marker="." if len(epochs) <= 30 else None)
    axes.fill_between(epochs, values.min(0), values.max(0), color=colour, alpha=0.15, linewidth=0)


def _over_epochs(axes: Any, title: str) -> None:
    axes.set(xlabel="epoch", ylabel=title)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def plot_confusion(path: Path, classes: Sequence[str], confusion: Sequence[Sequence[int]]) -> None:
    counts = numpy.array(confusion)
    shares = counts / numpy.maximum(1, counts.sum(1, keepdims=True))
    side = min(10.0, 3 + 0.35 * len(classes))
    with figure(path, side + 1, side) as canvas:
        axes = canvas.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        canvas.colorbar(image, shrink=0.7, label="share of the true class")
        axes.set(xlabel="predicted", ylabel="true")
        if len(classes) <= _MOST_NAMED_CLASSES:
            names = [caption(name, 24) for name in classes]
            axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), names)
        if len(classes) <= _MOST_COUNTED_CLASSES:
            for true, taken in numpy.argwhere(counts):
                colour = "white" if shares[true, taken] > 0.5 else "black"
                axes.text(taken, true, counts[true, taken], ha="center", va="center", color=colour, size=8)
