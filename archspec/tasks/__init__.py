"""What a network is trained for: how its output is read, and the loss, the metrics and the prediction that follow.

`open_task` gives the `Task` of a graph. `base.py` has what all tasks share, `classification.py`, `regression.py` and
`detection/` the tasks, and `losses.py` and `metrics.py` their losses and their metrics' names. Each task's targets are
in `data/targets/`. Importing this package needs no torch, since runs are compared without it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from archspec.analysis.detector import find_detector
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.ops.base import show_shape
from archspec.recipe import Recipe, TaskName
from archspec.tasks.record import TaskRecord

if TYPE_CHECKING:
    from archspec.tasks.base import Task


def task_class(name: TaskName) -> type[Task]:
    if name == "detection":  # By itself, since it imports torchvision, which takes a second.
        from archspec.tasks.detection.task import Detection

        return Detection

    from archspec.tasks.classification import Classification, Multilabel, Segmentation
    from archspec.tasks.regression import Regression, Restoration

    return {task.name: task for task in (Classification, Multilabel, Regression, Segmentation, Restoration)}[name]


def open_task(
    graph: Graph, classes: Sequence[str] | None = None, record: TaskRecord | None = None, recipe: Recipe | None = None
) -> Task:
    """Give the task of stored weights. Where they name none, it is the spec's, or else what the output implies."""
    shape = graph.nodes[graph.outputs[0].node].shape
    gives_map = math.prod(shape[1:]) > 1
    if record is None and recipe and recipe.task != "auto":
        record = TaskRecord(name=recipe.task)
    if record is None and find_detector(graph):
        record = TaskRecord(name="detection")
    if record is None and gives_map and not classes:
        raise ArchspecError(
            f"{graph.name} gives {show_shape(shape)}, and its weights do not say what for; "
            "write `train: {task: segmentation}` or `train: {task: restoration}` in the spec"
        )
    record = record or TaskRecord(name="segmentation" if gives_map else "classification")
    return task_class(record.name)(graph, classes or (), record)
