"""From what a user asked for to each picture, with the defaults for what was left unsaid."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from archspec.data.evaluation import labelled_batches
from archspec.data.images import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.explain import dense, embedding, filters, grad_cam, maximization
from archspec.explain.subject import Subject
from archspec.graph.graph import Node
from archspec.ops.base import show_shape
from archspec.progress import SILENT, Reporter

_SHOWN = 6  # Images or channels in a picture, unless they are named.
_BATCH = 16


@dataclass(frozen=True)
class Request:
    layer: str | None = None
    images: Sequence[Path] = ()
    target: str | None = None
    channels: Sequence[int] = ()
    steps: int = 100
    data: str | None = None
    samples: int = 2000
    reporter: Reporter = SILENT


def write_cam(subject: Subject, request: Request, path: Path) -> None:
    shape = subject.graph.inputs[0].shape
    if len(shape) != 3:
        raise ArchspecError(f"Grad-CAM is drawn for 2-D inputs, but {subject.graph.name} takes {show_shape(shape)}")
    layer = _layer(subject, request, subject.last_map)
    target = None if request.target is None else subject.class_index(request.target)
    if request.images:
        if _preprocessing(subject).size is None:
            raise ArchspecError("these weights were trained on arrays, not pictures; give samples with --data")
        images = torch.cat([_preprocessing(subject).prepare(image) for image in request.images])
        names = [image.name for image in request.images]
    else:
        images, names = _examples(subject, request)
    grad_cam.draw_grad_cam(path, subject, layer, images, names, grad_cam.grad_cam(subject, images, layer, target))


def write_filters(subject: Subject, request: Request, path: Path) -> None:
    filters.draw_filters(path, subject, filters.filters(subject, filters.filter_layer(subject.graph, request.layer)))


def write_maxima(subject: Subject, request: Request, path: Path) -> None:
    layer = _layer(subject, request, subject.last_map)
    channels = request.channels or range(min(_SHOWN, layer.shape[0]))
    images = maximization.maximize(subject, layer, channels, request.steps, request.reporter)
    maximization.draw_maxima(path, subject, layer, channels, images)


def write_embedding(subject: Subject, request: Request, path: Path) -> None:
    layer = _layer(subject, request, lambda: embedding.feature_layer(subject))
    batches, classes = _batches(subject, request, request.samples)
    tracked = request.reporter.track(batches, math.ceil(request.samples / _BATCH), "features")
    embedding.draw_embedding(path, subject, layer, embedding.embed(subject, layer, tracked), classes)


def write_reliance(subject: Subject, request: Request, path: Path) -> None:
    blocks = dense.dense_blocks(subject.graph, request.layer)
    dense.draw_reliance(path, subject, [dense.reliance(subject, block) for block in blocks])


WRITERS: dict[str, Callable[[Subject, Request, Path], None]] = {
    "cam": write_cam,
    "filters": write_filters,
    "channels": write_maxima,
    "tsne": write_embedding,
    "dense": write_reliance,
}


def _layer(subject: Subject, request: Request, default: Callable[[], Node]) -> Node:
    return default() if request.layer is None else subject.graph.result(request.layer)


def _preprocessing(subject: Subject) -> Preprocessing:
    if subject.preprocessing is None:
        raise ArchspecError(
            "the weights file does not say how to prepare a sample for this network; "
            "save it with `preprocessing=archspec.Preprocessing(mean=..., std=...)`"
        )
    return subject.preprocessing


def _batches(
    subject: Subject, request: Request, limit: int
) -> tuple[Iterator[tuple[torch.Tensor, torch.Tensor]], tuple[str, ...]]:
    if request.data is None:
        raise ArchspecError("this picture needs samples: pass `--data PATH`")
    return labelled_batches(request.data, subject.graph.inputs[0].shape, _preprocessing(subject), limit, _BATCH)


def _examples(subject: Subject, request: Request) -> tuple[torch.Tensor, list[str]]:
    """A few samples of the data, of different classes where it has them, and their labels as titles."""
    batches, classes = _batches(subject, request, 4 * _SHOWN)
    chosen: dict[int, torch.Tensor] = {}
    for images, labels in batches:
        for image, label in zip(images, labels.tolist(), strict=True):
            chosen.setdefault(label, image)
        if len(chosen) >= _SHOWN:
            break
    shown = sorted(chosen)[:_SHOWN]
    return torch.stack([chosen[label] for label in shown]), [f"labelled {classes[label]}" for label in shown]
