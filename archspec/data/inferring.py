"""Which task the targets and the network's output leave no doubt about, and how many channels a target has."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy
from PIL import Image

from archspec.data.arrays import Array, is_whole
from archspec.data.columns import Items
from archspec.data.decoding import Item, decode, is_sample, naming, read_array, suffix_of
from archspec.data.labels import are_flags, is_one_hot
from archspec.data.listing import words
from archspec.data.masks import read_codes
from archspec.data.readers.layout import Layout, Wanted
from archspec.data.readers.tables import TARGET_WORDS
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.ops.base import Shape
from archspec.recipe import TaskName

_SAY_WHICH = "set the recipe's `task`"
_FEW_CLASSES = 20


def infer_task(
    items: Items, given: list[Array] | None, where: str, graph: Graph, wanted: Wanted, layout: Layout
) -> TaskName:
    """`given` is each split's labels or numbers, or None if `items` are masks or pictures."""
    if given is None:
        return _infer_dense(items, where, wanted)
    if given[0].dtype.kind not in "biuf":
        return "classification"
    if not all(map(is_whole, given)):
        return "regression"
    if given[0][0].size > 1:
        if not all(map(are_flags, given)):
            return "regression"
        one_hot = all(is_one_hot(each.reshape(len(each), -1)) for each in given)
        return "classification" if one_hot and graph.output_kind() != "sigmoid" else "multilabel"
    values, outputs = numpy.unique(numpy.concatenate([each.ravel() for each in given])), math.prod(wanted.output)
    distinct = len(values)
    if outputs == 1 and distinct > 2:
        return "regression"
    doubtful = distinct != outputs and not layout.names and _like_amounts(values, layout.columns)
    if doubtful or distinct > max(outputs, _FEW_CLASSES, sum(map(len, given)) // 3):
        raise ArchspecError(f"{where} has {distinct:,} whole numbers, which could be classes or amounts; {_SAY_WHICH}")
    return "classification"


def _like_amounts(values: Array, titles: Sequence[str]) -> bool:
    """By two of three signs: there are many, they do not count from 0 or 1, and their title is none of a class."""
    counting = values[0] in (0, 1) and values[-1] <= 1.25 * len(values)
    titled = any(not set(words(title)) & {*TARGET_WORDS, "id", "y", "column"} for title in titles)
    return sum((len(values) > _FEW_CLASSES, not counting, titled)) > 1


def _infer_dense(items: Items, where: str, wanted: Wanted) -> TaskName:
    """Masks have few values, and pictures many."""
    codes: set[int] = set()
    for row in range(0, len(items), max(1, len(items) // 32)):
        try:
            with naming(where):
                codes.update(numpy.unique(read_codes(items[row], wanted.rank)).tolist())
        except ArchspecError:  # If it is no picture either, reading it as one will say so.
            if (
                isinstance(item := items[row], numpy.ndarray)
                and 1 < len(numpy.unique(item)) <= wanted.output[0] + 1 > 2
            ):
                fault = "a few fractions, as masks do after `ToTensor`; give whole numbers"
                if is_whole(item):
                    fault = "masks in several channels that are not one-hot; give each position one class"
                raise ArchspecError(f"{where} holds {fault}, or {_SAY_WHICH}") from None
            return "restoration"
    channels, shape = wanted.output[0], next(iter(wanted.inputs.values()))
    if len(codes) > max(64, channels + 1) or wanted.output[-1] > shape[-1]:
        return "restoration"
    if len(codes - {255}) <= max(2, channels):
        return "segmentation"
    try:
        with naming(where):
            fits = channels in (1, 3) and decode(items[0], wanted.output)
    except ArchspecError:
        fits = False
    if fits:
        raise ArchspecError(f"{where} has {len(codes)} values, and could hold masks or pictures; {_SAY_WHICH}")
    return "segmentation"


def target_shape(items: Items, output: Shape) -> Shape:
    """The output's, but with the targets' own channels unless pictures can be turned grey or coloured to fit it."""
    if len(output) == 3 and output[0] in (1, 3):
        return output
    found = set()
    for row in range(0, len(items), max(1, len(items) // 32)):
        with suppress(ArchspecError), naming(row):  # What is damaged is named when all are read.
            found.add(_channels(items[row], output))
        if output[0] in found:
            return output
    return (max(found, default=output[0]), *output[1:])


def _channels(item: Item, output: Shape) -> int:
    if isinstance(item, Path) and (len(output) != 3 or suffix_of(item) == ".npy" or not is_sample(item, 2)):
        item = read_array(item)
    if isinstance(item, numpy.ndarray):
        ends = (item.shape[0], item.shape[-1]) if item.ndim == len(output) else (1,)
        return output[0] if output[0] in ends else int(min(ends))
    data = decode(item, (0, *output[1:])).data
    if isinstance(data, Image.Image):
        return (1 if Image.getmodebase(data.mode) == "L" else 3) + data.has_transparency_data
    return len(data)
