"""Evaluations and predictions as text. Nothing here needs torch."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from archspec.data.record import show_number
from archspec.tasks.metrics import TASK_METRICS, Metric
from archspec.views.figures import caption
from archspec.views.tabular import Cell, text_table

_WIDEST_MATRIX = 20
_BY_CLASS = {"iou": "IoU (%)", "average_precision": "average precision (%)"}


def evaluation_text(scores: Mapping[str, Any]) -> str:
    metrics = TASK_METRICS[scores["task"]]
    if scores["task"] == "classification" and len(scores["classes"]) <= 5:  # The five likeliest are then all of them.
        metrics = tuple(metric for metric in metrics if metric.key != "top5")
    shown = {metric.title: metric.show(scores[metric.key]) for metric in metrics}
    for size in ("small", "medium", "large"):
        if (value := scores.get(f"map_{size}")) is not None:
            shown[f"mAP, {size} objects"] = metrics[0].show(value)
    if "loss" in scores:
        shown["loss"] = f"{scores['loss']:.4f}"
    weights = f", {scores['checkpoint']} weights" if scores["checkpoint"] else ""
    samples = "1 sample" if scores["samples"] == 1 else f"{scores['samples']:,} samples"
    width = max(map(len, shown))
    lines = [f"{scores['run']}{weights}, on {samples} ({scores['split']})"]
    lines += [f"{title:<{width}}  {value}" for title, value in shown.items()]
    return "\n".join([*lines, "", _details(scores, metrics)]).rstrip()


def _details(scores: Mapping[str, Any], metrics: Sequence[Metric]) -> str:
    """Give the table of each class's or each target's scores."""
    if "confusion" in scores and len(scores["classes"]) <= _WIDEST_MATRIX:
        table = text_table(_matrix(scores["classes"], scores["confusion"]))
        return f"Confusion matrix: true classes down, predicted ones across\n{table}"
    if "confusion" in scores:
        table = text_table(_worst(scores["classes"], scores["confusion"]))
        return f"The most frequent confusions; --json and -o give the whole matrix\n{table}"
    rows: list[dict[str, Cell]] = []
    for key, title in _BY_CLASS.items():
        for name, value in scores.get(key, {}).items():
            rows.append({"class": caption(name), title: "absent" if value is None else metrics[0].number(value)})
    if len(scores.get("targets", ())) > 1:
        for name, values in scores["targets"].items():
            rows.append({"target": caption(name), **{each.title: each.number(values[each.key]) for each in metrics}})
    return text_table(rows)


def prediction_lines(result: Mapping[str, Any]) -> list[str]:
    lines = [f"{row['probability']:6.1%}  {row['name']}" for row in result.get("classes", ())]
    lines += [f"{show_number(value)}  {name}" for name, value in result.get("values", {}).items()]
    lines += [f"{share:6.1%}  {name}" for name, share in result.get("shares", {}).items() if share]
    for row in result.get("boxes", ()):
        lines.append("{:6.1%}  {}  ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(row["score"], row["name"], *row["box"]))
    if result.get("boxes") == []:
        lines.append("no objects")
    lines += [f"wrote {path}" for path in result.get("files", ())]
    return [result["image"], *(f"  {line}" for line in lines)]


def _matrix(classes: Sequence[str], confusion: list[list[int]]) -> list[dict[str, Cell]]:
    rows: list[dict[str, Cell]] = []
    numbered = list(classes) == list(map(str, range(len(classes))))
    for index, (name, counts) in enumerate(zip(classes, confusion, strict=True)):
        title = name if numbered else f"{index} {caption(name, 24)}"
        recall = f"{counts[index] / sum(counts):7.1%}" if sum(counts) else None
        rows.append({"class": title, **{str(column): count for column, count in enumerate(counts)}, "right": recall})
    return rows


def _worst(classes: Sequence[str], confusion: list[list[int]]) -> list[dict[str, Cell]]:
    mistakes = (
        (count, true, taken)
        for true, row in enumerate(confusion)
        for taken, count in enumerate(row)
        if count and taken != true
    )
    return [
        {"class": caption(classes[true]), "taken for": caption(classes[taken]), "samples": count}
        for count, true, taken in heapq.nlargest(15, mistakes, key=lambda mistake: mistake[0])
    ]
