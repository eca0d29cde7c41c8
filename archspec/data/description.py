"""Decides once how a data set is encoded and fitted to the network, and holds later data to that decision."""

import itertools
import math
from typing import Any

import numpy

from archspec.analysis.detector import find_detector
from archspec.data.catalogue import Catalogue
from archspec.data.dataset import Dataset, Split
from archspec.data.loader import make_pipeline
from archspec.data.pipeline import Pipeline
from archspec.data.preprocessing import Preprocessing, letterbox, suited_to
from archspec.data.problems import refuse
from archspec.data.statistics import channel_statistics, input_statistics, some_batches
from archspec.data.targets.images import Images
from archspec.data.targets.masks import Masks
from archspec.data.targets.task_choice import DENSE_TASKS
from archspec.diagnostics import ArchspecError, argument
from archspec.graph.graph import Graph
from archspec.ops.base import Shape, show_shape
from archspec.recipe import Recipe

# The share of a photo's side that the usual centre crop keeps, which matches what random crops show in training.
_CENTRE_CROP = 0.875

_SIGNAL_CROPS = {
    "random": "cropped at a random place in training, and scored on all their windows",
    "start": "cropped to their start",
    "centre": "cropped to their centre",
}


def choose_preprocessing(
    dataset: Dataset, graph: Graph, recipe: Recipe, inherited: Preprocessing | None, train: Split, insist: bool = False
) -> tuple[Preprocessing, list[str]]:
    """Give the description that the weights will store, and notes on it.

    `inherited` is that of pretrained weights, whose mean and standard deviation are kept if they are on the same scale.
    With `insist`, as when the user gave it, they are kept on any scale.
    """
    offered = inherited.each if inherited and len(inherited.each) == len(train.inputs) else ()
    bases = [
        base if base and _is_on_scale(base, own) else None for base, own in itertools.zip_longest(offered, train.inputs)
    ]
    shared = {"tiled": _is_tiled(dataset, recipe), "signal_crop": recipe.signal_crop}
    each = []
    for at, (own, base) in enumerate(zip(train.inputs, bases, strict=True)):
        catalogues = [split.inputs[at] for split in dataset.splits.values()]
        each.append(_geometry(own, dataset, graph, recipe, base).model_copy(update=shared | _findings(catalogues)))
    check_preprocessing(dataset, graph, _joined(each, dataset))

    pipeline = make_pipeline(train, _joined(each, dataset))
    pipeline.check_recipe(recipe)
    for at, base in enumerate(bases):
        if insist and offered:
            each[at] = each[at].model_copy(update={"mean": offered[at].mean, "std": offered[at].std})
        is_normalised = base is not None or (insist and bool(offered)) or dataset.task == "detection"
        each[at] = _measured(each[at], pipeline, at, is_normalised)
    notes = [_note_on_fitting(own, step, train) for own, step in zip(train.inputs, each, strict=True)]
    return _joined(each, dataset), list(filter(None, notes))


def _measured(step: Preprocessing, pipeline: Pipeline, at: int, is_normalised: bool) -> Preprocessing:
    """Add the statistics of one input's training samples, and normalise by them unless that is settled."""
    if step.ids:
        return step
    batches, shape = list(some_batches(pipeline, at)), pipeline.shapes[at]
    if not is_normalised:
        mean, std, _, _ = channel_statistics(batches)
        step = step.model_copy(update={"mean": tuple(mean.tolist()), "std": tuple(std.tolist())})
    if len(shape) == 2 and not step.tiled:  # Later signals are compared with their padding.
        batches = [step.fit_batch(batch.numpy(), shape) for batch in batches]
    return step.model_copy(update={"statistics": input_statistics(batches, step)})


def _is_on_scale(base: Preprocessing, own: Catalogue) -> bool:
    """The statistics of ordinary photos say nothing about other values, or about deep images of a narrow range."""
    if own.ids or base.ids or (bool(base.size), base.deep) != (own.is_scaled, own.is_deep):
        return False
    return not own.is_deep or base.reads_as == own.encoding


def _joined(each: list[Preprocessing], dataset: Dataset) -> Preprocessing:
    target = next(iter(dataset.splits.values())).target
    of_targets = {"masks": dataset.masks, "target_encoding": target.encoding if isinstance(target, Images) else None}
    return each[0].model_copy(update={"others": tuple(each[1:]), "table": dataset.table, **of_targets})


def _findings(catalogues: list[Catalogue]) -> dict[str, Any]:
    """Give the fields of a preprocessing that say what one input of all splits was found to be."""
    first = catalogues[0]
    samplings = {sampling for own in catalogues for sampling in numpy.unique(own.facts["sampling"]).tolist()} - {b""}
    voxels = numpy.concatenate([own.facts["voxel_size"][own.facts["voxel_size"].all(1)] for own in catalogues])
    return {
        "encoding": first.encoding,
        "deep": first.is_deep,
        "ids": first.ids,
        "sampling": samplings.pop().decode() if len(samplings) == 1 else None,
        "voxel_sizes": tuple((float(axis.min()), float(axis.max())) for axis in voxels.T if axis.size),
        "statistics": None,
        "others": (),
        "table": None,
        "masks": None,
        "target_encoding": None,
    }


def _is_tiled(dataset: Dataset, recipe: Recipe) -> bool:
    if dataset.task not in DENSE_TASKS:
        if recipe.tiles == "always":
            raise ArchspecError(f"the recipe's `tiles` is for segmentation and restoration, not {dataset.task}")
        return False
    if recipe.tiles != "auto":
        return recipe.tiles == "always"
    first = next(iter(dataset.splits.values())).inputs[0]
    return dataset.task == "restoration" or len(first.shape) != 3 or bool((first.sizes == first.shape[1:]).all())


def _geometry(
    own: Catalogue, dataset: Dataset, graph: Graph, recipe: Recipe, base: Preprocessing | None
) -> Preprocessing:
    """Choose how samples are scaled and cropped. They are not normalised yet, unless as `base` has it."""
    channels = own.shape[0]
    mean, std = (base.mean, base.std) if base else ((0.0,) * channels, (1.0,) * channels)
    if dataset.task == "detection" and (detector := find_detector(graph)):
        return letterbox(detector, mean, std)
    if not own.is_scaled:
        return Preprocessing(mean=mean, std=std, keep_aspect=False)
    size = (own.shape[1], own.shape[2])
    # Photos come in all proportions and are cropped. Arrays were prepared by someone, so nothing is cut from them,
    # and nor is it where the targets may tell of any part of the image.
    if not (own.holds_images and dataset.task == "classification"):
        return Preprocessing(mean=mean, std=std, size=size, keep_aspect=False)
    if base and not base.tiled:
        return base.for_size(size)
    resize = (int(size[0] / _CENTRE_CROP), int(size[1] / _CENTRE_CROP)) if recipe.crop_area < 1 else None
    return Preprocessing(mean=mean, std=std, size=size, resize=resize)


def _note_on_fitting(own: Catalogue, step: Preprocessing, train: Split) -> str | None:
    shape, sizes = show_shape(own.shape), own.sizes[train.rows]
    if own.ids:
        return _note_on_ids(own)
    if step.tiled and (sizes != own.shape[1:]).any():
        return f"training on random patches of {shape}, at the samples' own scale; whole samples are scored, by tiles"
    if len(own.shape) == 2:
        return _note_on_signals(sizes[:, 0], own.shape[1], step)
    if own.holds_images:
        colours = {1: "grey", 3: "RGB"}.get(own.shape[0], "all bands")
        how = "resized and centre-cropped" if step.keep_aspect else "stretched"
        if step.border:
            how = "scaled and padded"
        depth = ", at their full depth" if own.is_deep else ""
        return f"resized the images to the input {shape} ({colours}, {how}{depth})"
    first = (own.shape[0], *sizes[0].tolist()) if own.source.stacked is None else own.rows(slice(1)).shape[1:]
    return None if first == own.shape else f"resized the images from {show_shape(first)} to the input {shape}"


def _note_on_ids(own: Catalogue) -> str:
    assert own.ids
    note = f"the input holds ids from 0 to {own.ids.count - 1}, which are not scaled"
    if len(own.shape) == 1:
        note += f"; a sequence is cut to its first {own.shape[0]:,}, or padded at its end with {own.ids.padding}"
    return note


def _note_on_signals(lengths: numpy.ndarray[Any, Any], length: int, step: Preprocessing) -> str | None:
    shorter, longer = int((lengths < length).sum()), int((lengths > length).sum())
    clauses = []
    if shorter:
        clauses.append(f"{shorter:,} shorter ones are padded at their end with the mean")
    if longer:
        clauses.append(f"{longer:,} longer ones are {_SIGNAL_CROPS[step.signal_crop]} (`signal_crop`)")
    return f"the input takes signals of {length:,} steps: {'; '.join(clauses)}" if clauses else None


def check_preprocessing(dataset: Dataset, graph: Graph, preprocessing: Preprocessing) -> None:
    """Refuse data that these steps cannot bring to the network, or that is on another scale than they expect."""
    steps = suited_to(graph, preprocessing).each
    output = graph.nodes[graph.outputs[0].node].shape
    for split in dataset.splits.values():
        for own, step in zip(split.inputs, steps, strict=True):
            if not own.ids:
                _check_scale(own, step, dataset.source)
                _check_shape(own, step, may_crop=dataset.task not in DENSE_TASKS)
        if isinstance(split.target, Masks):
            _check_stride(split.inputs[0].shape, output)
        elif isinstance(split.target, Images) and dataset.channels != output[0]:
            channels = "1 channel" if dataset.channels == 1 else f"{dataset.channels} channels"
            raise ArchspecError(
                f"the targets of {dataset.source} have {channels}, but {graph.name} gives {show_shape(output)} values"
            )


def _check_scale(own: Catalogue, step: Preprocessing, source: str) -> None:
    """Pixels and arrays that someone has already normalised look alike to a network, and mean different things."""
    holds_pixels = own.holds_images or own.encoding in ("8-bit", "fractions")
    if step.size and not step.deep and not holds_pixels:
        raise ArchspecError(f"{source} must hold pixels from 0 to 1, or whole ones to 255, as the weights expect")
    if not step.size and (own.holds_images or own.encoding == "8-bit"):
        raise ArchspecError(f"{source} holds pixels, but the weights were trained on values of another scale")


def _check_shape(own: Catalogue, step: Preprocessing, may_crop: bool) -> None:
    shape, is_stacked = own.shape, own.source.stacked is not None
    first = own.rows(slice(1)).shape[1:] if is_stacked else shape
    can_be_fitted = len(shape) == 3 or step.tiled or (len(shape) == 2 and may_crop)
    wrong = []
    if first[0] != shape[0] and not step.size:
        wrong = [f"{own.source.place} holds samples of {show_shape(first)}"]
    elif not can_be_fitted:
        rows = numpy.flatnonzero((own.sizes != shape[1:]).any(1))
        for row in rows[:1] if is_stacked else rows:
            wrong.append(f"{own.source.name(row)} is {show_shape((shape[0], *own.sizes[row].tolist()))}")
    mend = f"which cannot be fitted to the input {show_shape(shape)}; resize the samples, or pass {argument('input')}"
    refuse([f"{problem}, {mend}" for problem in wrong], "samples do not fit")


def _check_stride(input: Shape, output: Shape) -> None:
    """A coarser map is enlarged to the mask's size, which is right only if it covers the whole input."""
    for own, side in zip(input[1:], output[1:], strict=True):
        stride = max(1, round(own / side))
        if side % own and side not in (own // stride, math.ceil(own / stride)):
            raise ArchspecError(
                f"the output {show_shape(output)} does not cover the input {show_shape(input)} in whole steps, "
                "so it would not line up with the masks; pad the convolutions"
            )
