"""From what a user asked for to each picture's data, with the defaults for what was left unsaid."""

import functools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from archspec.data.description import check_preprocessing
from archspec.data.inputs import Given, prepare_inputs
from archspec.data.loader import Batch, Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.data.splits import default_split
from archspec.data.tiles import padded
from archspec.diagnostics import ArchspecError, argument
from archspec.explain import dense, embedding, filters, grad_cam, maximization
from archspec.explain.trained import TrainedNetwork
from archspec.graph.graph import Node
from archspec.progress import SILENT, Reporter
from archspec.recipe import Recipe

_SHOWN = 6  # Samples or channels in a picture, unless they are named.
_MOST_SHOWN = 16
_BATCH = 16


@dataclass(frozen=True)
class Options:
    layer: str | None = None
    inputs: Sequence[Given] = ()
    target: str | None = None
    channels: Sequence[int] = ()
    steps: int = 100
    data: Any = None
    samples: int = 2000
    recipe: Recipe | None = None  # Which says how to read the data.
    reporter: Reporter = SILENT


@dataclass(frozen=True, eq=False)
class Explanation(Sequence[Any]):
    """A picture's data, with an entry for each sample, channel or block. A notebook shows the picture."""

    picture: str
    layer: str | None
    results: Sequence[Any] = field(repr=False)
    draw: Callable[[Path], None] = field(repr=False)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: Any) -> Any:
        return self.results[index]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Draw it, as .png, .svg or .pdf."""
        self.draw(Path(path))

    def _repr_png_(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "picture.png"))
            return path.read_bytes()


def explain_cam(network: TrainedNetwork, options: Options) -> Explanation:
    if network.task.name == "restoration":
        raise ArchspecError("Grad-CAM shows the evidence for a class or a number, and restoration gives neither")
    layer = _layer(network, options, lambda: grad_cam.default_layer(network))
    target = None if options.target is None else network.class_index(options.target)
    samples = _prepared(network, options.inputs) if options.inputs else _examples(network, options)
    found = [grad_cam.grad_cam(network, _one_tile(network, inputs), layer, target, name) for name, inputs in samples]

    def draw(path: Path) -> None:
        if len(found) > _MOST_SHOWN:
            raise ArchspecError(f"one picture holds at most {_MOST_SHOWN} samples, not {len(found)}")
        grad_cam.draw_grad_cam(path, network, layer, found)

    return Explanation("cam", network.name_of(layer), found, draw)


def explain_filters(network: TrainedNetwork, options: Options) -> Explanation:
    found = filters.filters(network, filters.filter_layer(network.graph, options.layer))
    draw = functools.partial(filters.draw_filters, network=network, found=found)
    return Explanation("filters", found.layer.path, found.tiles, draw)


def explain_channels(network: TrainedNetwork, options: Options) -> Explanation:
    layer = _layer(network, options, network.last_map)
    channels = options.channels or range(min(_SHOWN, layer.shape[0]))
    images = maximization.maximize(network, layer, channels, options.steps, options.reporter)
    draw = functools.partial(maximization.draw_maxima, network=network, layer=layer, channels=channels, images=images)
    return Explanation("channels", network.name_of(layer), list(images), draw)


def explain_tsne(network: TrainedNetwork, options: Options) -> Explanation:
    if network.task.name != "classification":
        raise ArchspecError(f"a t-SNE colours the samples by their class, so it is not for {network.task.name}")
    layer = _layer(network, options, lambda: embedding.feature_layer(network))
    batches, classes = _batches(network, options, options.samples)
    tracked = options.reporter.track(batches, math.ceil(options.samples / _BATCH), "features")
    found = embedding.embed(network, layer, tracked)
    draw = functools.partial(embedding.draw_embedding, network=network, layer=layer, found=found, classes=classes)
    return Explanation("tsne", network.name_of(layer), [found], draw)


def explain_dense(network: TrainedNetwork, options: Options) -> Explanation:
    blocks = [dense.reliance(network, block) for block in dense.dense_blocks(network.graph, options.layer)]
    return Explanation(
        "dense", options.layer, blocks, functools.partial(dense.draw_reliance, network=network, blocks=blocks)
    )


EXPLAINERS: dict[str, Callable[[TrainedNetwork, Options], Explanation]] = {
    "cam": explain_cam,
    "filters": explain_filters,
    "dense": explain_dense,
    "tsne": explain_tsne,
    "channels": explain_channels,
}

Named = tuple[str, Sequence[torch.Tensor]]  # A title, and each input as a batch of one.


def _layer(network: TrainedNetwork, options: Options, default: Callable[[], Node]) -> Node:
    return default() if options.layer is None else network.graph.result(options.layer)


def _preprocessing(network: TrainedNetwork) -> Preprocessing:
    if network.preprocessing is None:
        raise ArchspecError(
            "the weights file does not say how to prepare a sample for this network; "
            "save it with `preprocessing=archspec.Preprocessing(mean=..., std=...)`"
        )
    return network.preprocessing


def _prepared(network: TrainedNetwork, inputs: Sequence[Given]) -> Iterator[Named]:
    for sample in prepare_inputs(inputs, network.graph, _preprocessing(network)):
        if isinstance(sample, ArchspecError):
            raise sample
        yield Path(sample.name).name, sample.inputs


def _one_tile(network: TrainedNetwork, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Of a sample that keeps its own size, the middle."""
    tiles = []
    for tensor, node in zip(inputs, network.graph.inputs, strict=True):
        tensor = padded(tensor, node.shape[1:])
        for axis, side in enumerate(node.shape[1:], start=2):
            tensor = tensor.narrow(axis, (tensor.shape[axis] - side) // 2, side)
        tiles.append(tensor)
    return tiles


def _batches(network: TrainedNetwork, options: Options, limit: int) -> tuple[Iterator[Batch], tuple[str, ...]]:
    if options.data is None:
        raise ArchspecError(f"this picture needs samples: pass {argument('data')}")
    graph, preprocessing = network.graph, _preprocessing(network)
    dataset = read_dataset(options.data, graph, options.recipe, None, options.reporter, network.task.name, scoring=True)
    check_preprocessing(dataset, graph, preprocessing)
    samples = dataset.splits[default_split(dataset)].limited(limit)
    return Loader(samples, graph, preprocessing).in_order(_BATCH), dataset.classes


def _examples(network: TrainedNetwork, options: Options) -> list[Named]:
    """A few samples of the data, of different classes where each has one."""
    batches, classes = _batches(network, options, 4 * _SHOWN)
    chosen: dict[int, Named] = {}
    for batch in batches:
        for row, target in enumerate(batch.targets):
            key, title = (len(chosen), "") if target.dim() else (int(target), f"labelled {classes[target]}")
            chosen.setdefault(key, (title, [part[row : row + 1] for part in batch.inputs]))
    return [chosen[key] for key in sorted(chosen)[:_SHOWN]]
