"""An evaluation as text. Nothing here needs torch."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from archspec.tasks.metrics import TASK_METRICS
from archspec.views.figures import caption
from archspec.views.tabular import Cell, text_table

_WIDEST_MATRIX = 20


def evaluation_text(scores: Mapping[str, Any]) -> str:
    metrics = TASK_METRICS[scores["task"]]
    shown = {metric.title: metric.show(scores[metric.key]) for metric in metrics}
    shown |= {"loss": f"{scores['loss']:.4f}"} if "loss" in scores else {}
    weights = f", {scores['checkpoint']} weights" if scores["checkpoint"] else ""
    lines = [
        f"{scores['run']}{weights}, on {scores['samples']:,} sample{'s' * (scores['samples'] != 1)} ({scores['split']})"
    ]
    lines += [*(f"{title:<{max(map(len, shown))}}  {value}" for title, value in shown.items()), ""]
    rows: list[dict[str, Cell]] = []
    if "confusion" in scores and len(scores["classes"]) <= _WIDEST_MATRIX:
        lines.append("Confusion matrix: true classes down, predicted ones across")
        rows = _matrix(scores["classes"], scores["confusion"])
    elif "confusion" in scores:
        lines.append("The most frequent confusions; --json and -o give the whole matrix")
        rows = _worst(scores["classes"], scores["confusion"])
    for key, title in (("iou", "IoU (%)"), ("average_precision", "average precision (%)")):
        for name, value in scores.get(key, {}).items():
            rows.append({"class": caption(name), title: "absent" if value is None else metrics[0].number(value)})
    if len(scores.get("targets", ())) > 1:
        for name, values in scores["targets"].items():
            rows.append({"target": caption(name), **{each.title: each.number(values[each.key]) for each in metrics}})
    return "\n".join([*lines, text_table(rows)]).rstrip()


def _matrix(classes: Sequence[str], confusion: list[list[int]]) -> list[dict[str, Cell]]:
    rows: list[dict[str, Cell]] = []
    numbered = list(classes) == list(map(str, range(len(classes))))
    for index, (name, counts) in enumerate(zip(classes, confusion, strict=True)):
        title = name if numbered else f"{index} {caption(name, 24)}"
        recall = f"{counts[index] / sum(counts):7.1%}" if sum(counts) else None
        rows.append({"class": title, **{str(column): count for column, count in enumerate(counts)}, "right": recall})
    return rows


def _worst(classes: Sequence[str], confusion: list[list[int]]) -> list[dict[str, Cell]]:
    cells = ((-count, true, taken) for true, row in enumerate(confusion) for taken, count in enumerate(row) if count)
    return [
        {"class": caption(classes[true]), "taken for": caption(classes[taken]), "samples": -count}
        for count, true, taken in heapq.nsmallest(15, (cell for cell in cells if cell[1] != cell[2]))
    ]
