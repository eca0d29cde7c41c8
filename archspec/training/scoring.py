"""From batches to a task's metrics."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from archspec.analysis import analyze
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.tiles import by_tiles
from archspec.graph.graph import Graph
from archspec.graph.sizes import SizeRefused, resized
from archspec.inference import for_samples
from archspec.ops.base import Shape
from archspec.progress import Reporter
from archspec.tasks.base import Scores, Task
from archspec.tasks.losses import Criterion
from archspec.training.processes import Processes

Runner = Callable[..., Any]  # A module in eval mode, or what `optimize` makes of it.

_LARGEST_BATCH = 256
_BATCH_VALUES = 2**23
_TILE_PIXELS = 2**18


class Tally:
    """The loss and the task's rows of the samples so far. They stay on the device until they are asked for."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.rows: Tensor | None = None
        self.count = 0
        self.loss: Tensor | float = 0.0

    def add(self, scores: Tensor, targets: Tensor, loss: Tensor, brief: bool = False) -> None:
        rows = self.task.tally(scores, targets, brief)
        start, self.count = self.count, self.count + len(rows)
        # One tensor that doubles, since a small one for each step would split the large blocks that the heap reuses.
        if self.rows is None or self.count > len(self.rows):
            earlier, self.rows = self.rows, rows.new_empty(2 * self.count, *rows.shape[1:])
            if earlier is not None:
                self.rows[:start] = earlier[:start]
        self.rows[start : self.count] = rows
        self.loss = self.loss + loss * len(targets)

    def is_finite(self) -> bool:
        return math.isfinite(self.loss)

    def scores(self, processes: Processes, details: bool = False) -> Scores:
        """Over the samples of all processes."""
        own = [] if self.rows is None else [self.rows[: self.count].cpu().numpy()]
        parts = processes.gather((own, float(self.loss)))
        rows = numpy.concatenate([part for arrays, _ in parts for part in arrays])
        scores = {"samples": len(rows), "loss": sum(loss for _, loss in parts) / len(rows)}
        with numpy.errstate(all="ignore"):  # Values that are not finite show in the loss.
            metrics = {name: float(value) for name, value in self.task.metrics(rows).items()}
            return scores | metrics | (self.task.details(rows) if details else {})


def inference_batch_size(graph: Graph) -> int:
    """As many samples as keep the largest tensor small."""
    return max(1, min(_LARGEST_BATCH, _BATCH_VALUES // max(math.prod(node.shape) for node in graph.nodes)))


def quickest(module: nn.Module, graph: Graph, samples: int, batch_size: int, device: torch.device) -> Runner:
    """The tuned engine if that many samples repay its start, and else the module."""
    if len(graph.inputs) > 1:
        return module
    return for_samples(module, torch.zeros(max(1, batch_size), *graph.inputs[0].shape, device=device), samples)


@functools.lru_cache(maxsize=64)
def tile_size(graph: Graph, size: Shape) -> Shape:
    """The input's size, or a larger one with fewer seams where the network sees no more than that at any position."""
    (channels, *own), output = graph.inputs[0].shape, graph.nodes[graph.outputs[0].node]
    if len(graph.inputs) > 1 or list(size) == own or not _is_local(graph):
        return tuple(own)
    longest = round(_TILE_PIXELS ** (1 / len(own)))
    whole = tuple(min(length, max(side, longest // side * side)) for length, side in zip(size, own, strict=True))
    for tile in (whole, tuple(max(side, length // side * side) for length, side in zip(whole, own, strict=True))):
        with suppress(SizeRefused):
            given = resized(graph, [(channels, *tile)]).nodes[output.id].shape
            if numpy.array_equal(numpy.multiply(given[1:], own), numpy.multiply(output.shape[1:], tile)):
                return tile
    return tuple(own)


@functools.lru_cache(maxsize=1)
def _is_local(graph: Graph) -> bool:
    own = graph.inputs[0].shape[1:]
    return all(
        layer.receptive_field and not layer.is_global and all(map(operator.le, layer.receptive_field, own))
        for layer in analyze(graph).layers
        if layer.id == graph.outputs[0].node
    )


def run_network(run: Runner, task: Task, preprocessing: Preprocessing, inputs: Sequence[Tensor]) -> Tensor:
    """The main output's scores, by tiles where samples keep their own size."""

    def read(*tensors: Tensor) -> Tensor:
        return task.read(run(*tensors))

    with torch.no_grad():
        return (
            by_tiles(read, inputs, tile_size(task.network, inputs[0].shape[2:]))
            if preprocessing.tiled
            else read(*inputs)
        )


def measure(
    run: Runner,
    task: Task,
    loader: Loader,
    preprocessing: Preprocessing,
    processes: Processes,
    batch_size: int,
    reporter: Reporter,
    criterion: Criterion | None = None,
) -> Tally:
    """Score a split in float32, with masks at their own size. Each process takes a share of each batch."""
    tally, share = Tally(task), math.ceil(batch_size / processes.count)
    batches = loader.in_order(share, processes.rank, processes.count, full_size=task.dense)
    for batch in reporter.track(batches, math.ceil(len(loader) / processes.count / share), "evaluating"):
        scores = run_network(run, task, preprocessing, batch.inputs)
        with torch.no_grad():
            tally.add(scores, batch.targets, task.loss(scores, batch.targets, criterion or Criterion(task.losses[0])))
    return tally
