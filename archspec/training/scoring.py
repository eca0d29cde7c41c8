"""From batches to a task's metrics."""

import functools
import itertools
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
from archspec.data.statistics import Drift
from archspec.data.tiles import by_tiles, by_windows
from archspec.graph.graph import Graph
from archspec.graph.sizes import SizeRefused, resized
from archspec.inference import for_samples
from archspec.ops.base import Shape
from archspec.progress import Reporter
from archspec.tasks.base import Scores, Task
from archspec.tasks.losses import Criterion
from archspec.training.processes import Processes
from archspec.verification import random_batch

Runner = Callable[..., Any]  # A module in eval mode, or what `optimize` makes of it.

_LARGEST_BATCH = 256
_CPU_BATCH_VALUES = 2**23
_GPU_BATCH_VALUES = 2**27  # Half a GiB, so that all tensors together fit a card of 8 GiB.
_TILE_PIXELS = 2**18


class Tally:
    """The loss and the task's rows of the samples so far. They stay on the device until they are asked for."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.rows: Tensor | None = None
        self.objects: list[Any] = []  # In place of rows, for a task whose samples' results differ in shape.
        self.count = 0
        self.loss: Tensor | float = 0.0

    def add(self, scores: Tensor, targets: Any, loss: Tensor, brief: bool = False) -> None:
        rows = self.task.tally(scores, targets, brief)
        if isinstance(rows, Tensor):
            self._append(rows)
        else:
            self.objects += rows
        self.count += len(scores)
        self.loss = self.loss + loss * len(scores)

    def _append(self, rows: Tensor) -> None:
        """One tensor doubles, since a small one for each step would split the large blocks that the heap reuses."""
        start, stop = self.count, self.count + len(rows)
        if self.rows is None or stop > len(self.rows):
            earlier, self.rows = self.rows, rows.new_empty(2 * stop, *rows.shape[1:])
            if earlier is not None:
                self.rows[:start] = earlier[:start]
        self.rows[start:stop] = rows

    def is_finite(self) -> bool:
        return math.isfinite(self.loss)

    def scores(self, processes: Processes, details: bool = False) -> Scores:
        """Give the loss and the metrics over the samples of all processes."""
        own = self.objects if self.rows is None else self.rows[: self.count].cpu().numpy()
        parts, counts, losses = zip(*processes.gather((own, self.count, float(self.loss))), strict=True)
        arrays = [part for part in parts if isinstance(part, numpy.ndarray)]
        rows = numpy.concatenate(arrays) if arrays else list(itertools.chain.from_iterable(parts))
        scores = {"samples": sum(counts), "loss": sum(losses) / sum(counts)}
        with numpy.errstate(all="ignore"):  # Values that are not finite show in the loss.
            scores |= {name: float(value) for name, value in self.task.metrics(rows).items()}
            return scores | self.task.details(rows) if details else scores


def inference_batch_size(graph: Graph, device: torch.device) -> int:
    """Give as many samples as keep the largest tensor within a CPU's caches, or give a GPU enough to do.

    It is a power of two, as the native engine's passes are, so that one plan serves the whole batch.
    """
    largest = max(math.prod(node.shape) for node in graph.nodes)
    values = _CPU_BATCH_VALUES if device.type == "cpu" else _GPU_BATCH_VALUES
    fitting = max(1, min(_LARGEST_BATCH, values // largest))
    return 1 << (fitting.bit_length() - 1)


class Tuner:
    """Chooses between a module and its tuned form. It keeps that, and counts the samples, until the weights change."""

    def __init__(self) -> None:
        self._weights: list[tuple[int, int]] = []
        self._samples = 0
        self._tuned: Runner | None = None

    def quickest(self, module: nn.Module, graph: Graph, samples: int, batch_size: int, device: torch.device) -> Runner:
        """Give the tuned module if all samples so far repay its start, and else the plain one."""
        if len(graph.inputs) > 1:
            return module
        tensors = itertools.chain(module.parameters(), module.buffers())
        has_hooks = any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())
        weights = [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
        if weights != self._weights or has_hooks:
            self._weights, self._samples, self._tuned = weights, 0, None
        self._samples += samples
        if self._tuned:
            return self._tuned
        [example] = random_batch(graph, max(1, min(batch_size, samples)), device=device)
        runner = for_samples(module, example, self._samples)
        if runner is not module and not has_hooks:
            self._tuned = runner
        return runner


@functools.lru_cache(maxsize=64)
def tile_size(graph: Graph, size: Shape) -> Shape:
    """Give the input's size, or a larger one with fewer seams if no position's receptive field is larger than that."""
    (channels, *own), output = graph.inputs[0].shape, graph.nodes[graph.outputs[0].node]
    if len(graph.inputs) > 1 or list(size) == own or not _is_local(graph):
        return tuple(own)
    longest = round(_TILE_PIXELS ** (1 / len(own)))
    largest = [max(side, longest // side * side) for side in own]
    whole = tuple(map(min, size, largest))
    in_multiples = tuple(max(side, length // side * side) for length, side in zip(whole, own, strict=True))
    for tile in (whole, in_multiples):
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
    """Give the main output's scores: by tiles where samples keep their own size, and by windows for longer signals."""

    def read(*tensors: Tensor) -> Tensor:
        return task.read(run(*tensors))

    with torch.no_grad():
        if preprocessing.tiled:
            return by_tiles(read, inputs, tile_size(task.network, inputs[0].shape[2:]))
        return by_windows(read, inputs, [node.shape for node in task.network.inputs])


def measure(
    run: Runner,
    task: Task,
    loader: Loader,
    preprocessing: Preprocessing,
    processes: Processes,
    batch_size: int,
    reporter: Reporter,
    criterion: Criterion | None = None,
    drift: Drift | None = None,
) -> Tally:
    """Score a split in float32, with masks at their own size. Each process takes a share of each batch."""
    tally, share = Tally(task), math.ceil(batch_size / processes.count)
    criterion = criterion or Criterion(task.losses[0])
    batches = loader.in_order(share, processes.rank, processes.count, full_size=task.dense)
    for batch in reporter.track(batches, math.ceil(len(loader) / processes.count / share), "evaluating"):
        scores = run_network(run, task, preprocessing, batch.inputs)
        with torch.no_grad():
            tally.add(scores, batch.targets, task.loss(scores, batch.targets, criterion))
        if drift:
            drift.add(batch.inputs)
    return tally
