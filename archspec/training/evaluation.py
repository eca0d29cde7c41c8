"""Scores a run's weights on data, and never on what it was trained on unless that is asked for."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy

from archspec.backend.module import build_module
from archspec.data.batches import Batches
from archspec.data.evaluation import check_scale, default_split
from archspec.data.fitting import check_fit
from archspec.data.samples import Dataset, Samples
from archspec.data.sources import read_dataset
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.progress import Reporter
from archspec.training.plan import divide
from archspec.training.processes import Processes
from archspec.training.runs import Run, RunRecord, same_place
from archspec.training.scores import measure
from archspec.views.figures import caption
from archspec.views.tabular import Cell, text_table
from archspec.weights import load_weights, open_weights

_WIDEST_MATRIX = 20


@dataclass(frozen=True)
class Evaluation:
    """Accuracies are fractions. The confusion matrix has true classes down and predicted ones across."""

    run: str
    checkpoint: str
    data: str
    split: str
    samples: int
    top1: float
    top5: float
    loss: float
    classes: tuple[str, ...]
    confusion: list[list[int]]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        summary = (
            f"{self.run}, {self.checkpoint} weights, on {self.samples:,} samples ({self.split})\n"
            f"top-1  {self.top1:.2%}\ntop-5  {self.top5:.2%}\nloss   {self.loss:.4f}\n\n"
        )
        if len(self.classes) <= _WIDEST_MATRIX:
            return f"{summary}Confusion matrix: true classes down, predicted ones across\n{self._matrix()}"
        return f"{summary}The most frequent confusions; --json and -o give the whole matrix\n{self._worst()}"

    def _matrix(self) -> str:
        rows: list[dict[str, Cell]] = []
        numbered = self.classes == tuple(map(str, range(len(self.classes))))
        for index, (name, counts) in enumerate(zip(self.classes, self.confusion, strict=True)):
            title = name if numbered else f"{index} {caption(name, 24)}"
            recall = f"{counts[index] / sum(counts):7.1%}" if sum(counts) else None
            rows.append(
                {"class": title, **{str(column): count for column, count in enumerate(counts)}, "right": recall}
            )
        return text_table(rows)

    def _worst(self) -> str:
        wrong = numpy.array(self.confusion)
        numpy.fill_diagonal(wrong, 0)
        cells = (divmod(int(cell), len(wrong)) for cell in numpy.argsort(-wrong, axis=None, kind="stable")[:15])
        rows: list[dict[str, Cell]] = [
            {"class": caption(self.classes[true]), "taken for": caption(self.classes[taken]), "samples": count}
            for true, taken in cells
            if (count := self.confusion[true][taken]) and true != taken
        ]
        return text_table(rows) or "none\n"


def evaluate(
    run: Run,
    processes: Processes,
    source: str | None = None,
    split: str | None = None,
    checkpoint: Literal["best", "last"] = "best",
    batch_size: int | None = None,
    workers: int | None = None,
) -> Evaluation:
    """Without a `source`, on the data that the run was trained on."""
    reporter = Reporter(silent=not processes.leads)
    weights, graph = open_weights(run.weights_path(checkpoint)), run.graph()
    model = build_module(graph, processes.device)
    if (preprocessing := load_weights(model, graph, weights).preprocessing) is None:
        raise ArchspecError(f"{weights.path} does not say how to prepare samples, so this run did not write it")
    shape = graph.inputs[0].shape
    dataset = read_dataset(source or run.record.data.source, shape)
    for note in dataset.notes:
        reporter.say(note)
    check_fit(dataset, shape)
    split, samples = _choose_samples(run.record, dataset, split, reporter)
    check_scale(dataset, samples, preprocessing)
    samples = _relabelled(run.record, dataset, samples, reporter)
    batches = Batches(samples, shape, preprocessing, processes.workers(workers))
    batch_size = math.ceil((batch_size or run.record.recipe.batch_size) / processes.count)
    scores = measure(model, graph, batches, preprocessing, processes, batch_size, reporter, with_confusion=True)
    if not math.isfinite(scores.loss):
        raise ArchspecError(f"the network gives NaN or infinity on {dataset.source}")
    assert scores.confusion is not None
    return Evaluation(
        run=str(run.folder),
        checkpoint=checkpoint,
        data=dataset.source,
        split=split,
        samples=scores.samples,
        top1=scores.top1,
        top5=scores.top5,
        loss=scores.loss,
        classes=run.classes,
        confusion=scores.confusion.tolist(),
    )


def _choose_samples(record: RunRecord, dataset: Dataset, split: str | None, reporter: Reporter) -> tuple[str, Samples]:
    trained = record.data.fingerprints
    own = "train" in dataset.splits and dataset.splits["train"].fingerprint() == trained["train"]
    splits = dict(dataset.splits)
    if own and "validation" not in trained:
        splits = divide(dataset, record.recipe)
    if split is None:
        split = "validation" if default_split(dataset) == "train" and "validation" in splits else default_split(dataset)
        if split == "train" and (own or same_place(dataset.source, record.data.source)):
            what = "holds only the samples" if own else "has changed, but still holds samples"
            raise ArchspecError(
                f"{dataset.source} {what} that the run was trained on; name other data, or pass `--split train`"
            )
        if split == "train":
            return "all", splits["train"]
        if split == "validation" and (own or splits[split].fingerprint() == trained.get(split)):
            reporter.say("the data has no test split: these are the validation samples, which chose the best epoch")
    if split not in splits:
        raise ArchspecError(f"{dataset.source} has no {split} split, only {' and '.join(splits)}")
    return split, splits[split]


def _relabelled(record: RunRecord, dataset: Dataset, samples: Samples, reporter: Reporter) -> Samples:
    """With the run's class indexes, since other data may have fewer classes or another order."""
    known = {name: index for index, name in enumerate(record.data.classes)}
    names = dataset.classes
    present = numpy.unique(samples.labels).tolist()
    if not all(names[label] in known for label in present):
        # Where one side has names and the other only numbers, the numbers decide.
        if record.data.numbers and all(map(str.isdecimal, names)):
            known = {str(number): index for index, number in enumerate(record.data.numbers)}
            reporter.say("the data does not name its classes, so they are matched by number")
        elif dataset.numbers and all(map(str.isdecimal, known)):
            names = tuple(map(str, dataset.numbers))
            reporter.say("the run does not name its classes, so they are matched by number")
    for label in present:
        if names[label] not in known:
            hint = suggest(names[label], known, "classes of the run")
            raise ArchspecError(f"{dataset.source} has the class {quoted(names[label])}, which the run lacks; {hint}")
    return Samples(samples.items, numpy.array([known.get(name, -1) for name in names], numpy.int64)[samples.labels])
