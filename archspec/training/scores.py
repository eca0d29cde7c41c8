"""From a network's outputs to a loss and to counts of right answers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.data.batches import Batches
from archspec.data.images import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.ops.base import show_shape
from archspec.progress import SILENT, Reporter
from archspec.training.processes import Processes

Outputs = Tensor | Mapping[str, Tensor]


def check_classifier(graph: Graph, classes: int) -> None:
    """Refuse a network unless each output that enters the loss has one score per class."""
    for output in graph.outputs:
        shape = graph.nodes[output.node].shape
        if not output.loss_weight or shape[0] == math.prod(shape) == classes:
            continue
        main = output is graph.outputs[0]
        mend = "`linear: $classes`, with `classes` among the params, which is then set from the data"
        raise ArchspecError(
            f"the data has {classes} classes, but {graph.name if main else f'the head `{output.name}`'} gives "
            f"{show_shape(shape)} values; end it in {'`global_avg_pool`, `flatten` and ' * (math.prod(shape[1:]) > 1)}"
            f"{mend}{'' if main else ', or give it `loss_weight: 0`'}"
        )


def logits(graph: Graph, outputs: Outputs, index: int = 0) -> Tensor:
    """One output as float32 logits. If the network ends in a softmax, that is undone rather than applied twice."""
    output = graph.outputs[index]
    scores = (outputs if isinstance(outputs, Tensor) else outputs[output.name]).flatten(1).float()
    node = graph.nodes[output.node]
    while node.op.key in ("flatten", "reshape"):
        node = graph.nodes[node.inputs[0]]
    return scores.clamp_min(torch.finfo(scores.dtype).tiny).log() if node.op.key == "softmax" else scores


def training_loss(graph: Graph, outputs: Outputs, labels: Tensor, smoothing: float) -> Tensor:
    """The cross-entropy of each output times its `loss_weight`."""
    terms = []
    for index, output in enumerate(graph.outputs):
        scores = logits(graph, outputs, index)
        # Even a head of weight 0 is part of the sum, since DistributedDataParallel waits for every gradient.
        term = (
            functional.cross_entropy(scores, labels, label_smoothing=smoothing) if output.loss_weight else scores.mean()
        )
        terms.append(term if output.loss_weight == 1 else output.loss_weight * term)
    return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class Scores:
    samples: int
    loss: float
    top1: float
    top5: float
    confusion: Tensor | None  # True classes down, predicted ones across.


def measure(
    model: nn.Module,
    graph: Graph,
    batches: Batches,
    preprocessing: Preprocessing,
    processes: Processes,
    batch_size: int,
    reporter: Reporter = SILENT,
    with_confusion: bool = False,
) -> Scores:
    """Score a split in eval mode and float32. Each process takes a share, and all get the total."""
    classes = graph.nodes[graph.outputs[0].node].shape[0]
    totals = torch.zeros(4, dtype=torch.float64)
    confusion = torch.zeros((classes, classes) if with_confusion else (), dtype=torch.int64)
    orders = batches.in_order(batch_size, processes.rank, processes.count)
    model.eval()
    with torch.no_grad():
        for samples, labels in reporter.track(batches.load(orders), len(orders), "evaluating"):
            scores = logits(graph, model(preprocessing.normalize(samples.to(processes.device)))).cpu()
            predicted = scores.argmax(1)
            right = predicted == labels
            among_five = right | (scores.topk(min(5, classes)).indices == labels[:, None]).any(1)
            loss = functional.cross_entropy(scores, labels, reduction="sum")
            totals += torch.tensor([len(labels), loss, right.sum(), among_five.sum()], dtype=torch.float64)
            if with_confusion:
                confusion.index_put_((labels, predicted), torch.ones_like(labels), accumulate=True)
    count, loss_sum, top1, top5 = processes.sum(totals).tolist()
    matrix = processes.sum(confusion) if with_confusion else None
    return Scores(round(count), loss_sum / count, top1 / count, top5 / count, matrix)
