"""From what a user asked for to each picture's data, with the defaults for what was left unsaid."""

import functools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from archspec.data.augmentation import padded
from archspec.data.description import check_preprocessing
from archspec.data.inputs import find_inputs, prepare_inputs
from archspec.data.loader import Batch, Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.data.splits import default_split
from archspec.diagnostics import ArchspecError, argument
from archspec.explain import dense_blocks, embedding, filters, grad_cam, maximization
from archspec.explain.detection import explain_detection
from archspec.explain.grids import Inches
from archspec.explain.request import PICTURES, ExplainOptions, choose_pictures
from archspec.explain.trained_network import TrainedNetwork
from archspec.graph.graph import Node
from archspec.progress import Reporter
from archspec.views.figures import figure

_SHOWN = 6  # Samples or channels in a picture, unless they are named.
_MOST_IN_A_ROW = 3
_BATCH = 16


@dataclass(frozen=True, eq=False)
class Explanation(Sequence[Any]):
    """A picture's data, with an entry for each sample, channel or block. A notebook shows the picture."""

    picture: str
    layer: str | None
    results: Sequence[Any] = field(repr=False)
    draw: Callable[[Any], Inches] = field(repr=False)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: Any) -> Any:
        return self.results[index]

    def save(self, path: str | os.PathLike[str], force: bool = False) -> None:
        """Draw it, as .png, .svg or .pdf."""
        with figure(Path(path), 1, 1, force) as canvas:
            canvas.set_size_inches(self.draw(canvas))

    def _repr_png_(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "picture.png")
            self.save(path)
            return path.read_bytes()


def explain(networks: Sequence[TrainedNetwork], picture: str | None, arguments: Mapping[str, Any]) -> Explanation:
    """Grad-CAM, unless `picture` or the arguments ask for another. Several networks give an entry each."""
    given = {name: value for name, value in arguments.items() if value is not None}
    picture, *others = choose_pictures([picture] if picture else [], given) or ["cam"]
    if others:
        raise ArchspecError(f"these arguments are for two pictures, {picture} and {others[0]}; ask for one at a time")
    options = ExplainOptions(**{"data": _own_data(networks), **given})
    if len(networks) == 1:
        return EXPLAINERS[picture](networks[0], options)
    if picture in ("cam", "tsne"):
        _check_same_samples(networks)
    # The recipe says how the data is read, which decides the samples that are shown.
    networks = [replace(network, recipe=networks[0].recipe) for network in networks]
    parts = [EXPLAINERS[picture](network, options) for network in networks]
    if picture == "cam":
        draw = functools.partial(grad_cam.draw_side_by_side, networks=networks, found=parts)
        return Explanation(picture, options.layer, parts, draw)
    return Explanation(picture, options.layer, parts, functools.partial(_draw_in_a_grid, parts=parts))


def applicable_pictures(networks: Sequence[TrainedNetwork]) -> list[str]:
    """Those that need no argument for any of the networks."""
    has_data = _own_data(networks) is not None
    return [picture for picture in PICTURES if all(_applies(picture, each, has_data) for each in networks)]


def _applies(picture: str, network: TrainedNetwork, has_data: bool) -> bool:
    graph = network.graph
    if picture == "dense":
        return any(scope.kind == "dense_block" for scope in graph.root.walk())
    if picture == "tsne":
        return has_data and network.task.name == "classification"
    if len(graph.inputs[0].shape) == 1:  # The others show positions, which a flat input lacks.
        return False
    has_map = bool(network.feature_maps())
    if picture == "cam":
        return has_map and has_data and network.task.name != "restoration"
    if picture == "filters":
        return any(node.op.kind == "convolution" or node.op.reshapes for node in graph.nodes)
    return has_map and len(graph.inputs) == 1 and not graph.id_counts


def _own_data(networks: Sequence[TrainedNetwork]) -> str | None:
    return next((network.data for network in networks if network.data), None)


def _check_same_samples(networks: Sequence[TrainedNetwork]) -> None:
    first = networks[0]
    for other in networks[1:]:
        if other.task.name != first.task.name:
            raise ArchspecError(
                f"{first.name} is for {first.task.name} and {other.name} is for {other.task.name}; "
                "explain runs of one task together"
            )
        if len(other.graph.inputs[0].shape) != len(first.graph.inputs[0].shape):
            raise ArchspecError(f"{first.name} and {other.name} take different kinds of sample")


def _draw_in_a_grid(canvas: Any, parts: Sequence[Explanation]) -> Inches:
    columns = len(parts) if len(parts) <= _MOST_IN_A_ROW else math.ceil(math.sqrt(len(parts)))
    rows = math.ceil(len(parts) / columns)
    cells = canvas.subfigures(rows, columns, squeeze=False, wspace=0.04).flat
    widths, heights = zip(*(part.draw(cell) for part, cell in zip(parts, cells, strict=False)), strict=True)
    return columns * max(widths), rows * max(heights)


def explain_cam(network: TrainedNetwork, options: ExplainOptions) -> Explanation:
    if options.inputs is None and options.data is None:
        raise ArchspecError(f"Grad-CAM needs a sample to explain, or {argument('data')}")
    if network.task.name == "restoration":
        raise ArchspecError("Grad-CAM shows the evidence for a class or a number, and restoration gives neither")
    target = None if options.target is None else network.class_index(str(options.target))
    samples = _examples(network, options) if options.inputs is None else _prepared(network, options.inputs)
    if network.task.name == "detection":
        named = None if options.layer is None else network.graph.result(options.layer)
        place = network.name_of(named) if named else "the levels that detect reads"
        found = [explain_detection(network, inputs, named, target, name) for name, inputs in samples]
    else:
        layer = _layer(network, options, lambda: grad_cam.default_layer(network))
        place = network.name_of(layer)
        found = [grad_cam.grad_cam(network, _one_tile(network, each), layer, target, name) for name, each in samples]
    draw = functools.partial(grad_cam.draw_grad_cam, network=network, place=place, found=found)
    return Explanation("cam", place, found, draw)


def explain_filters(network: TrainedNetwork, options: ExplainOptions) -> Explanation:
    found = filters.filters(network, filters.filter_layer(network.graph, options.layer))
    draw = functools.partial(filters.draw_filters, network=network, found=found)
    return Explanation("filters", found.layer.path, found.tiles, draw)


def explain_channels(network: TrainedNetwork, options: ExplainOptions) -> Explanation:
    layer = _layer(network, options, network.last_map)
    channels = options.channels or range(min(_SHOWN, layer.shape[0]))
    images = maximization.maximize(network, layer, channels, options.steps, _reporter(options))
    draw = functools.partial(maximization.draw_maxima, network=network, layer=layer, channels=channels, images=images)
    return Explanation("channels", network.name_of(layer), list(images), draw)


def explain_tsne(network: TrainedNetwork, options: ExplainOptions) -> Explanation:
    if network.task.name != "classification":
        raise ArchspecError(f"a t-SNE colours the samples by their class, so it is not for {network.task.name}")
    layer = _layer(network, options, lambda: embedding.feature_layer(network))
    batches, classes = _batches(network, options, options.samples)
    tracked = _reporter(options).track(batches, math.ceil(options.samples / _BATCH), "features")
    found = embedding.embed(network, layer, tracked)
    draw = functools.partial(embedding.draw_embedding, network=network, layer=layer, found=found, classes=classes)
    return Explanation("tsne", network.name_of(layer), [found], draw)


def explain_dense(network: TrainedNetwork, options: ExplainOptions) -> Explanation:
    blocks = [
        dense_blocks.reliance(network, block) for block in dense_blocks.dense_blocks(network.graph, options.layer)
    ]
    return Explanation(
        "dense", options.layer, blocks, functools.partial(dense_blocks.draw_reliance, network=network, blocks=blocks)
    )


EXPLAINERS: dict[str, Callable[[TrainedNetwork, ExplainOptions], Explanation]] = {
    "cam": explain_cam,
    "filters": explain_filters,
    "dense": explain_dense,
    "tsne": explain_tsne,
    "channels": explain_channels,
}

Named = tuple[str, Sequence[torch.Tensor]]  # A title, and each input as a batch of one.


def _reporter(options: ExplainOptions) -> Reporter:
    return Reporter(silent=not options.verbose)


def _layer(network: TrainedNetwork, options: ExplainOptions, default: Callable[[], Node]) -> Node:
    return default() if options.layer is None else network.graph.result(options.layer)


def _preprocessing(network: TrainedNetwork) -> Preprocessing:
    if network.preprocessing is None:
        raise ArchspecError(
            "the weights file does not say how to prepare a sample for this network; "
            "save it with `preprocessing=archspec.Preprocessing(mean=..., std=...)`"
        )
    return network.preprocessing


def _prepared(network: TrainedNetwork, inputs: Any) -> Iterator[Named]:
    graph, preprocessing = network.graph, _preprocessing(network)
    for sample in prepare_inputs(find_inputs(inputs, graph, preprocessing), graph, preprocessing):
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


def _batches(network: TrainedNetwork, options: ExplainOptions, limit: int) -> tuple[Iterator[Batch], tuple[str, ...]]:
    if options.data is None:
        raise ArchspecError(f"this picture needs samples: pass {argument('data')}")
    graph, preprocessing = network.graph, _preprocessing(network)
    task, reporter = network.task, _reporter(options)
    dataset = read_dataset(
        options.data, graph, network.recipe, None, reporter, task.name, True, preprocessing, task.classes
    )
    check_preprocessing(dataset, graph, preprocessing)
    samples = dataset.splits[default_split(dataset)].limited(limit)
    if preprocessing.signal_crop == "random":  # A picture shows one window of a longer signal.
        preprocessing = preprocessing.model_copy(update={"signal_crop": "centre"})
    return Loader(samples, graph, preprocessing).in_order(_BATCH), dataset.classes


def _examples(network: TrainedNetwork, options: ExplainOptions) -> list[Named]:
    """A few samples of the data, of different classes where each has one."""
    batches, classes = _batches(network, options, 4 * _SHOWN)
    chosen: dict[int, Named] = {}
    for batch in batches:
        for row in range(len(batch.targets)):
            target = batch.targets[row]
            is_class = isinstance(target, torch.Tensor) and not target.dim()
            key, title = (int(target), f"labelled {classes[target]}") if is_class else (len(chosen), "")
            chosen.setdefault(key, (title, [part[row : row + 1] for part in batch.inputs]))
    return [chosen[key] for key in sorted(chosen)[:_SHOWN]]
