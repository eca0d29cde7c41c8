"""Plots of runs: their curves, their comparison, the confusion matrix, and precision against recall."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy

from archspec.tasks.metrics import Metric
from archspec.training.groups import RunGroup
from archspec.training.runs import Epoch, RunRecord
from archspec.views.figures import COLORS, caption, figure
from archspec.views.tabular import show_count

_MARKERS = "osD^vP"
_WIDEST_LINEAR = 20  # Costs further apart than this factor get a logarithmic axis.
_MOST_NAMED_CLASSES = 40
_MOST_COUNTED_CLASSES = 20
_LINE_STYLES = ("-", "--", ":", "-.")


def plot_curves(path: Path, record: RunRecord, history: list[Epoch]) -> None:
    epochs, best, metric = [row.epoch for row in history], record.best_epoch(history), record.metrics[0]
    with figure(path, 8, 3.2, force=True, receipt=False) as canvas:
        loss, quality = canvas.subplots(1, 2)
        for split, colour in zip(best.splits, COLORS, strict=False):
            style = {"color": colour, "label": split, "marker": "." if len(history) <= 30 else None}
            loss.plot(epochs, [row.score(f"{split}_loss") for row in history], **style)
            if best.has(key := f"{split}_{metric.key}"):
                quality.plot(epochs, [metric.factor * row.score(key) for row in history], **style)
        if "validation" in best.splits:
            score = best.score(f"validation_{metric.key}")
            label = f"best: {metric.show(score)}"
            quality.plot(best.epoch, metric.factor * score, "o", color=COLORS[1], fillstyle="none", ms=9, label=label)
        _over_epochs(loss, "loss")
        _over_epochs(quality, metric.heading)
        (quality if quality.lines else loss).legend()
        canvas.suptitle(caption(record.name))


def plot_scores(path: Path, variants: Sequence[RunGroup], split: str, metric: Metric, force: bool) -> None:
    """Above, each variant's mean curves within the range of its seeds. Below, its score against its cost."""
    with figure(path, 8.5, 6.2 + 0.1 * len(variants), force) as canvas:
        (loss, quality), (by_params, by_macs) = canvas.subplots(2, 2)
        handles = []
        for index, variant in enumerate(variants):
            colour, marker = COLORS[index % len(COLORS)], _MARKERS[index % len(_MARKERS)]
            _band(loss, variant, "train_loss", 1, colour)
            _band(quality, variant, f"validation_{metric.key}", metric.factor, colour)
            mean, spread = metric.factor * variant.mean, metric.factor * (variant.spread or 0)
            scores = metric.factor * numpy.array(variant.scores)
            for axes, cost in ((by_params, variant.params), (by_macs, variant.macs)):
                style = {"color": colour, "marker": marker, "capsize": 3, "fillstyle": "none", "ms": 7}
                handle = axes.errorbar(cost, mean, spread or None, **style)
                axes.plot([cost] * len(scores), scores, ".", color=colour, ms=3)
            handles.append(handle)
        _over_epochs(loss, "train loss")
        _over_epochs(quality, f"validation {metric.heading}")
        for axes, title in ((by_params, "parameters"), (by_macs, "MACs")):
            axes.set(xlabel=title, ylabel=f"{split} {metric.heading}")
            if 0 < _WIDEST_LINEAR * axes.dataLim.xmin < axes.dataLim.xmax:
                axes.set_xscale("log")
            else:
                axes.set_xlim(0, 1.1 * axes.dataLim.xmax or 1)
                axes.locator_params(axis="x", nbins=5)
            axes.xaxis.set_major_formatter(lambda value, _: show_count(value))
        # Given outright, since matplotlib would hide a name that starts with an underscore.
        names = [caption(variant.name, 60) for variant in variants]
        canvas.legend(handles, names, loc="outside upper center", ncols=2)


def _band(axes: Any, variant: RunGroup, metric: str, scale: int, colour: str) -> None:
    if not all(history[0].has(metric) for history in variant.histories):  # Such as runs without validation.
        return
    by_epoch = list(zip(*variant.histories, strict=False))  # Up to the first seed that stopped early.
    values = scale * numpy.array([[row.score(metric) for row in rows] for rows in by_epoch]).T
    epochs = [rows[0].epoch for rows in by_epoch]
    axes.plot(epochs, values.mean(0), color=colour, marker="." if len(epochs) <= 30 else None)
    axes.fill_between(epochs, values.min(0), values.max(0), color=colour, alpha=0.15, linewidth=0)


def _over_epochs(axes: Any, title: str) -> None:
    axes.set(xlabel="epoch", ylabel=title)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def plot_confusion(path: Path, classes: Sequence[str], confusion: Sequence[Sequence[int]], force: bool = False) -> None:
    counts = numpy.array(confusion)
    shares = counts / numpy.maximum(1, counts.sum(1, keepdims=True))
    side = min(10.0, 3 + 0.35 * len(classes))
    with figure(path, side + 1, side, force) as canvas:
        axes = canvas.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        canvas.colorbar(image, shrink=0.7, label="fraction of the true class")
        axes.set(xlabel="predicted", ylabel="true")
        if len(classes) <= _MOST_NAMED_CLASSES:
            names = [caption(name, 24) for name in classes]
            axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), names)
        if len(classes) <= _MOST_COUNTED_CLASSES:
            for true, taken in numpy.argwhere(counts):
                colour = "white" if shares[true, taken] > 0.5 else "black"
                axes.text(taken, true, counts[true, taken], ha="center", va="center", color=colour, size=8)


def plot_precision_recall(path: Path, scores: Mapping[str, Any], force: bool = False) -> None:
    """A detector's curve for each class at an IoU of 0.5, and their mean. Many classes are drawn without names."""
    curves, recalls = scores["precision_recall"], numpy.linspace(0, 1, 101)
    with figure(path, 7, 4.2, force) as canvas:
        axes = canvas.subplots()
        for index, (name, curve) in enumerate(curves.items()):
            if len(curves) > _MOST_COUNTED_CLASSES:
                axes.plot(recalls, curve, color="0.75", linewidth=0.6)
                continue
            style, colour = divmod(index, len(COLORS))
            label = f"{caption(name, 24)} {scores['average_precision50'][name]:.3f}"
            axes.plot(recalls, curve, _LINE_STYLES[style], color=COLORS[colour], linewidth=1, label=label)
        mean = numpy.mean(list(curves.values()) or [0 * recalls], 0)
        axes.plot(recalls, mean, color="black", linewidth=2.2, label=f"all classes {scores['map50']:.3f}")
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.legend(title="AP at an IoU of 0.5", loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize=8)
