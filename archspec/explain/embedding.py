"""A t-SNE of the features that the classifier reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from archspec.data.loader import Batch
from archspec.diagnostics import ArchspecError, argument, require
from archspec.explain.grids import Inches
from archspec.explain.trained_network import TrainedNetwork
from archspec.graph.graph import Node
from archspec.views.figures import COLORS, caption

_MIN_SAMPLES = 5
_MAX_NAMED = 40


@dataclass(frozen=True)
class TsneMap:
    points: torch.Tensor  # Samples x 2.
    labels: torch.Tensor
    predictions: torch.Tensor  # Indexes of the network's classes, which need not be the data's.


def feature_layer(network: TrainedNetwork) -> Node:
    """The input of the last layer with weights on the way to the main output."""
    if (classifier := network.classifier()) is None:
        raise ArchspecError(f"{network.graph.name} has no classifier; name the features with {argument('layer')}")
    return network.graph.nodes[classifier.inputs[0]]


def embed(network: TrainedNetwork, layer: Node, batches: Iterable[Batch]) -> TsneMap:
    """Place the samples in a plane by their features at `layer`. A map counts by its mean."""
    manifold = require("sklearn.manifold", "plots")
    module = network.module_for(features=layer, scores=network.task.node)
    features, labels, predictions = [], [], []
    with torch.no_grad():
        for batch in batches:
            outputs = module(*(part.to(network.device) for part in batch.inputs))
            features.append(outputs["features"].reshape(len(batch.targets), layer.shape[0], -1).mean(2).cpu())
            predictions.append(network.logits(outputs["scores"]).argmax(1).cpu())
            labels.append(batch.targets)
    if (count := sum(map(len, labels))) < _MIN_SAMPLES:
        raise ArchspecError(f"a t-SNE needs at least {_MIN_SAMPLES} samples, but the data gave {count}")
    table = torch.cat(features)
    if not table.isfinite().all() or (table == table[0]).all():
        raise ArchspecError(f"the features at `{network.name_of(layer)}` are not finite, or the same for every sample")
    start = "pca" if table.shape[1] > 1 else "random"
    method = manifold.TSNE(perplexity=min(30, (count - 1) / 3), init=start, random_state=0)
    return TsneMap(torch.from_numpy(method.fit_transform(table.numpy())), torch.cat(labels), torch.cat(predictions))


def disagreements(network: TrainedNetwork, found: TsneMap, classes: Sequence[str]) -> torch.Tensor | None:
    """Which samples the network puts in another class than their label, if it knows the data's classes."""
    if not set(classes) <= set(network.task.classes):
        return None
    indexes = {name: index for index, name in enumerate(network.task.classes)}
    return torch.tensor([indexes[name] for name in classes])[found.labels] != found.predictions


def draw_embedding(canvas: Any, network: TrainedNetwork, layer: Node, found: TsneMap, classes: Sequence[str]) -> Inches:
    present = found.labels.unique().tolist()
    wrong = disagreements(network, found, classes)
    size = min(40, max(6, 20_000 / len(found.points)))
    axes = canvas.subplots()
    rainbow = require("matplotlib", "plots").colormaps["turbo"]
    handles, names = [], []
    for rank, label in enumerate(present):
        colour = COLORS[rank] if len(present) <= len(COLORS) else rainbow(rank / (len(present) - 1))
        points = found.points[found.labels == label]
        handle = axes.scatter(*points.T.numpy(), s=size, color=colour, linewidths=0, alpha=0.85)
        if len(present) <= _MAX_NAMED:
            handles.append(handle)
            names.append(caption(classes[label], 24))
            box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colour, "alpha": 0.85}
            axes.text(*_medoid(points).tolist(), names[-1], ha="center", va="center", bbox=box)
    if wrong is not None and wrong.any():
        ring = {"facecolors": "none", "edgecolors": "black", "linewidths": 0.4}
        handles.append(axes.scatter(*found.points[wrong].T.numpy(), s=size * 2.5, **ring))
        names.append(f"predicted otherwise ({int(wrong.sum())})")
    if handles:
        # Given outright, since matplotlib would hide a label that starts with an underscore.
        canvas.legend(handles, names, loc="outside right center", markerscale=1.5)
    name = network.caption
    axes.set_title(f"{name}: t-SNE of {len(found.points):,} samples at {network.name_of(layer)}")
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    return 8, 6.5


def _medoid(points: torch.Tensor) -> torch.Tensor:
    """The point nearest to the others, which lies in a cluster even if the class has two."""
    return points[torch.cdist(points, points[:500]).sum(1).argmin()]
