"""Scores weights on data, and never on what they were trained on unless that is asked for."""

import math
from contextlib import closing
from typing import Any

from torch import nn

from archspec.data.description import check_preprocessing
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.data.record import Seen
from archspec.data.splits import choose_samples
from archspec.data.statistics import Drift
from archspec.diagnostics import ArchspecError, argument
from archspec.progress import Reporter
from archspec.recipe import Recipe
from archspec.tasks.base import Scores, Task
from archspec.training.processes import Processes
from archspec.training.runs import Run
from archspec.training.scoring import Tuner, inference_batch_size, measure


def evaluate(
    module: nn.Module,
    task: Task,
    preprocessing: Preprocessing,
    recipe: Recipe,
    run: Run | None,
    seen: Seen | None,
    data: Any,
    split: str | None,
    processes: Processes,
    batch_size: int | None,
    workers: int | None,
    reporter: Reporter,
) -> Scores:
    """Score `data`, or without it the run's own. `seen` is of the weights, unless they are too old to say."""
    graph, record, validation = task.network, run.record.data if run else None, None
    if data is None:
        if run is None:
            raise ArchspecError(f"these weights are not in a run folder, so name the data with {argument('data')}")
        data, validation = run.record.data_source(), run.record.validation
    scoring = split is None and (run is None or seen is not None)
    dataset = read_dataset(data, graph, recipe, validation, reporter, task.name, scoring, preprocessing, task.classes)
    check_preprocessing(dataset, graph, preprocessing)
    dataset = dataset.with_classes(task.classes, record.numbers if record else None)
    split, samples, notes = choose_samples(dataset, split, record, seen, recipe)
    device, workers = processes.device, processes.workers(workers)
    batch_size = batch_size or inference_batch_size(graph, device) * processes.count
    with closing(Loader(samples, graph, preprocessing, device, workers, reporter)) as loader:
        count = round(loader.pipeline.areas().sum())  # Of tiles, where samples are cut into them.
        runner = Tuner().quickest(module, graph, count // processes.count, batch_size // processes.count, device)
        drift = Drift(loader.preprocessing, [node.path for node in graph.inputs])
        tally = measure(runner, task, loader, preprocessing, processes, batch_size, reporter, drift=drift)
    scores = tally.scores(processes, details=True)
    if not math.isfinite(scores["loss"]):
        raise ArchspecError(f"the network gives NaN or infinity on {dataset.source}")
    if not task.reads_logits:  # That loss is on the network's own scale, which says nothing to a reader.
        del scores["loss"]
    notes = [*dataset.notes, *notes, *drift.notes()]
    return {"task": task.name, "data": dataset.source, "split": split, **scores, "notes": notes}
