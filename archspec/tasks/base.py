"""What every task has, and the one reading of a network's output that training, scoring and predicting share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from archspec.data.outputs import SampleFiles
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node, Output
from archspec.ops.base import Shape, show_shape
from archspec.recipe import LossName, TaskName
from archspec.tasks.losses import Criterion
from archspec.tasks.outputs import output_kind
from archspec.tasks.record import TaskRecord

Outputs = Tensor | Mapping[str, Tensor]
Rows = NDArray[Any]
State = Mapping[str, Tensor]
Scores = dict[str, Any]
CustomLoss = Callable[[Tensor, Tensor], Tensor]


class PredictionOptions(NamedTuple):
    preprocessing: Preprocessing
    top: int | None = None  # How many classes to give.
    threshold: float | None = None  # The least score of a detection.


class Task(ABC):
    """`graph` is the network with the outputs that `read` needs, so build the module from that.

    What `read` gives is called scores here: logits for classes, and values on the network's scale otherwise.
    """

    name: ClassVar[TaskName]
    losses: ClassVar[tuple[LossName, ...]]  # The first is the default.
    dense: ClassVar[bool] = False  # Whether there is a target at every position.
    reads_logits: ClassVar[bool] = False
    writes_files: ClassVar[bool] = False  # Whether `predict` has anything to write to a folder.
    noun: ClassVar[str] = "classes"

    def __init__(self, graph: Graph, classes: Sequence[str], record: TaskRecord) -> None:
        self.network, self.record = graph, record
        self.shape = graph.nodes[graph.outputs[0].node].shape
        self.classes = tuple(classes) or tuple(map(str, range(self.count_classes(self.shape[0]))))
        self.kinds = [output_kind(graph, index) for index in range(len(graph.outputs))]
        nodes = list(graph.nodes)
        self.sources = [self._source(index, nodes) for index in range(len(graph.outputs))]
        self.graph = graph
        if added := [output for output in self.sources if output not in graph.outputs]:
            self.graph = replace(graph, nodes=tuple(nodes), outputs=(*graph.outputs, *added))
        self.check_output(0)

    def _source(self, index: int, nodes: list[Node]) -> Output:
        """Give an output without its final softmax or sigmoid, which loses the digits that gradients need.

        Reshapes that follow the activation are repeated on the logits, as further `nodes`.
        """
        output, activation = self.network.outputs[index], self.network.output_activation(index)
        if not (activation and self.reads_logits):
            return output
        after, last = [nodes[output.node]], activation.inputs[0]
        while after[-1] is not activation:
            after.append(nodes[after[-1].inputs[0]])
        for node in reversed(after[:-1]):
            if not node.op.is_random:
                path = f"_logits_{len(nodes)}"
                nodes.append(replace(node, id=len(nodes), path=path, inputs=(last, *node.inputs[1:])))
                last = nodes[-1].id
        return replace(output, name=f"{output.name} (logits)", node=last)

    @property
    def node(self) -> Node:
        """The node of `graph` that gives the main output's scores."""
        return self.graph.nodes[self.sources[0].node]

    def count_classes(self, channels: int) -> int:
        return channels

    def check_output(self, index: int) -> None:
        """Refuse an output unless it has a channel for each class, and positions just where the targets do."""
        graph, output = self.network, self.network.outputs[index]
        shape, count = graph.nodes[output.node].shape, len(self.classes)
        positions = math.prod(shape[1:]) > 1
        if count in (shape[0], self.count_classes(shape[0])) and positions == self.dense:
            return
        if self.dense:
            where, layers = " at each position", "`conv: {out: $classes, kernel: 1}`"
        elif positions:
            where, layers = "", "`global_avg_pool`, `flatten` and `linear: $classes`"
        else:
            where, layers = "", "`linear: $classes`"
        name, otherwise = (f"the head `{output.name}`", ", or give it `loss_weight: 0`") if index else (graph.name, "")
        raise ArchspecError(
            f"the data has {count} {self.noun}{where} for {self.name}, but {name} gives {show_shape(shape)} values; "
            f"end it in {layers}, with `classes` among the params, which is then set from the data{otherwise}"
        )

    def read(self, outputs: Outputs, index: int = 0) -> Tensor:
        """Give one output's scores in float32."""
        tensor = outputs if isinstance(outputs, Tensor) else outputs[self.sources[index].name]
        kind = self.kinds[index]
        if not self.dense:
            tensor = tensor.flatten(1)
        scores = tensor.to(torch.float32, memory_format=torch.contiguous_format)  # As the losses want them.
        if self.reads_logits and kind in ("softmax", "sigmoid") and not self.network.output_activation(index):
            # Probabilities that were pooled or resized have no logits in the network.
            return scores.clamp_min(1e-30).log() if kind == "softmax" else scores.logit(1e-7)
        return scores

    def training_loss(self, outputs: Outputs, targets: Tensor, criterion: Criterion) -> Tensor:
        """Sum the loss of each output times its `loss_weight`."""
        terms = []
        for index, output in enumerate(self.network.outputs):
            # Even a head of weight 0 is part of the sum, since DistributedDataParallel waits for every gradient.
            if output.loss_weight:
                term = self.loss(self.read(outputs, index), targets, criterion, index)
            else:
                term = (outputs if isinstance(outputs, Tensor) else outputs[output.name]).float().mean()
            terms.append(term if output.loss_weight == 1 else output.loss_weight * term)
        return sum(terms[1:], terms[0])

    def balanced_weights(self, counts: Rows, samples: int) -> Rows:
        """Give the weights under which each class has the same share of the loss."""
        return numpy.asarray(counts.sum() / (numpy.count_nonzero(counts) * numpy.maximum(counts, 1)))

    def as_stored(self, state: State) -> tuple[State, TaskRecord]:
        """Give the weights and the record that a weights file gets."""
        return state, self.record

    @abstractmethod
    def loss(self, scores: Tensor, targets: Tensor, criterion: Criterion, index: int = 0) -> Tensor:
        """Give the mean loss of a batch, for the output of that index."""

    @abstractmethod
    def tally(self, scores: Tensor, targets: Tensor, brief: bool = False) -> Tensor | list[Any]:
        """Give what the metrics need of each sample, or if `brief`, what the first one does, and make no GPU wait.

        That is a row of one shape for each, or else a list with any object for each, which `metrics` then gets.
        """

    @abstractmethod
    def metrics(self, rows: Any) -> Scores:
        """Give the metrics that `TASK_METRICS` lists."""

    def details(self, rows: Any) -> Scores:
        """Give what `evaluate` reports beside the metrics."""
        return {}

    @abstractmethod
    def prediction(self, scores: Tensor, size: Shape, options: PredictionOptions) -> Scores:
        """Give the result of `predict` for one sample, whose scores are a batch of one and whose own size is `size`."""

    def write_prediction(self, files: SampleFiles, result: Scores, preprocessing: Preprocessing) -> list[Path]:
        """Write the files of `predict -o` for one sample, if the task `writes_files`."""
        return []
