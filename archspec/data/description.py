"""Chooses how samples are brought to the network's input, in the way that `predict` will repeat."""

import itertools
import math
from pathlib import Path

import numpy

from archspec.data.augmentation import check_augmentation
from archspec.data.columns import Column, name_of
from archspec.data.dataset import Dataset, Samples
from archspec.data.decoding import sampling_of
from archspec.data.listing import refuse
from archspec.data.masks import Masks
from archspec.data.preprocessing import Preprocessing
from archspec.data.sampling import Sampler, channel_statistics
from archspec.diagnostics import ArchspecError, argument
from archspec.graph.graph import Graph
from archspec.ops.base import Shape, show_shape
from archspec.recipe import Recipe

# The share of a photo's side that the usual centre crop keeps, which matches what random crops show in training.
_CENTRE_CROP = 0.875


def choose_preprocessing(
    dataset: Dataset, graph: Graph, recipe: Recipe, inherited: Preprocessing | None, train: Samples
) -> tuple[Preprocessing, list[str]]:
    """`inherited` is that of the pretrained weights, whose mean and spread are kept if they are on the same scale."""
    tiled = _is_tiled(dataset, recipe)
    offered = inherited.each if inherited and len(inherited.each) == len(train.inputs) else ()
    # The spread of ordinary photos says nothing about other values, or about deep pictures, whose range can be narrow.
    bases = [
        base if base and (bool(base.size), base.deep) == (_is_scaled(column), column.deep) else None
        for base, column in itertools.zip_longest(offered, train.inputs)
    ]
    each = [
        _geometry(column, dataset, recipe, base).model_copy(
            update={"deep": column.deep, "tiled": tiled, "sampling": _sampling(dataset, at), "others": ()}
        )
        for at, (column, base) in enumerate(zip(train.inputs, bases, strict=True))
    ]
    geometry = each[0].model_copy(update={"others": tuple(each[1:])})
    check_preprocessing(dataset, graph, geometry)
    check_augmentation(recipe, train)
    sampler = Sampler(train, geometry)
    for at in (at for at, base in enumerate(bases) if base is None):
        mean, std, _, _ = channel_statistics(sampler.evenly(at))
        each[at] = each[at].model_copy(update={"mean": mean, "std": std})
    notes = [note for column, own in zip(train.inputs, each, strict=True) if (note := _describe(column, own))]
    return each[0].model_copy(update={"others": tuple(each[1:])}), notes


def _files(column: Column) -> list[Path]:
    return column.items if isinstance(column.items, list) else []


def _sampling(dataset: Dataset, at: int) -> str | None:
    found = {sampling_of(path) for samples in dataset.splits.values() for path in _files(samples.inputs[at])}
    return found.pop() if len(found) == 1 else None


def _is_scaled(column: Column) -> bool:
    return column.pixels or column.pictures


def _is_tiled(dataset: Dataset, recipe: Recipe) -> bool:
    if dataset.task not in ("segmentation", "restoration"):
        if recipe.tiles == "always":
            raise ArchspecError(f"the recipe's `tiles` is for segmentation and restoration, not {dataset.task}")
        return False
    if recipe.tiles != "auto":
        return recipe.tiles == "always"
    first = dataset.splits["train"].inputs[0]
    return dataset.task == "restoration" or len(first.shape) != 3 or bool((first.sizes == first.shape[1:]).all())


def _geometry(column: Column, dataset: Dataset, recipe: Recipe, base: Preprocessing | None) -> Preprocessing:
    shape = column.shape
    size = (shape[1], shape[2]) if _is_scaled(column) else None
    # Photos come in all proportions and are cropped. Arrays were prepared by someone, so nothing is cut from them,
    # and nor is it where the targets may tell of any part of the picture.
    cropped = column.pictures and dataset.task == "classification"
    if size and base and cropped and not base.tiled:
        return base.for_size(size)
    mean, std = (base.mean, base.std) if base else ((0.0,) * shape[0], (1.0,) * shape[0])
    resize = None
    if size and cropped and recipe.crop_area < 1:
        resize = (int(size[0] / _CENTRE_CROP), int(size[1] / _CENTRE_CROP))
    return Preprocessing(mean=mean, std=std, size=size, resize=resize, keep_aspect=cropped)


def _describe(column: Column, preprocessing: Preprocessing) -> str | None:
    shape, same = show_shape(column.shape), (column.sizes == column.shape[1:]).all()
    if preprocessing.tiled and not same:
        return f"training on random patches of {shape}, at the samples' own scale; whole samples are scored, by tiles"
    if column.pictures:
        colours = {1: "grey", 3: "RGB"}.get(column.shape[0], "all bands")
        how = "scaled and cropped at the centre" if preprocessing.keep_aspect else "stretched"
        return f"fitted the images to the input {shape} ({colours}, {how}{', at their full depth' * column.deep})"
    own = column.rows(slice(1)).shape[1:] if column.is_stacked else (column.shape[0], *column.sizes[0].tolist())
    return None if own == column.shape else f"fitted the images from {show_shape(own)} to the input {shape}"


def check_preprocessing(dataset: Dataset, graph: Graph, preprocessing: Preprocessing) -> None:
    """Refuse data that these steps cannot bring to the network, or that is on another scale than they expect."""
    if len(preprocessing.each) != len(graph.inputs):
        raise ArchspecError(f"the weights do not say how to prepare each of the inputs of {graph.name}")
    for split, samples in dataset.splits.items():
        where = f"the {split} split of {dataset.source}"
        for column, own in zip(samples.inputs, preprocessing.each, strict=True):
            _check_scale(column, own, dataset.source)
            _check_shape(column, own, where)
            for path in _files(column) if own.sampling else ():
                own.check_sampling(path)
        output = graph.nodes[graph.outputs[0].node].shape
        if isinstance(samples.target, Masks):
            _check_stride(samples.inputs[0].shape, output)
        elif isinstance(samples.target, Column) and (channels := samples.target.shape[0]) != output[0]:
            raise ArchspecError(
                f"the targets of {dataset.source} have {channels} channel{'s' * (channels > 1)}, "
                f"but {graph.name} gives {show_shape(output)} values"
            )


def _check_scale(column: Column, preprocessing: Preprocessing, source: str) -> None:
    """Pixels and arrays that someone has already normalised look alike to a network, and mean different things."""
    if preprocessing.size and not preprocessing.deep and (not _is_scaled(column) or column.dtype == numpy.uint16):
        raise ArchspecError(f"{source} must hold pixels from 0 to 1, or whole ones to 255, as the weights expect")
    if not preprocessing.size and (column.pictures or column.dtype == numpy.uint8):
        raise ArchspecError(f"{source} holds pixels, but the weights were trained on values of another scale")


def _check_shape(column: Column, preprocessing: Preprocessing, where: str) -> None:
    shape = column.shape
    if column.is_stacked and (own := column.rows(slice(1)).shape[1:])[0] != shape[0] and not preprocessing.size:
        wrong = [f"{where} holds samples of {show_shape(own)}"]
    elif len(shape) == 3 or preprocessing.tiled:
        return
    else:
        rows = numpy.flatnonzero((column.sizes != shape[1:]).any(1))[: 1 if column.is_stacked else None]
        wrong = [
            f"{name_of(column.items, row, where)} is {show_shape((shape[0], *column.sizes[row].tolist()))}"
            for row in rows
        ]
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
