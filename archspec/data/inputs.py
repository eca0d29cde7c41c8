"""The samples that `predict` and `explain` are given: files, folders, pictures and arrays."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
from PIL import Image
from torch import Tensor

from archspec.data.arrays import channels_first
from archspec.data.decoding import Item, as_item, in_threads, is_sample, naming, read_array, suffix_of
from archspec.data.listing import files_under
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.ops.base import Shape


@dataclass(frozen=True)
class Given:
    """One sample, with an item for each input of the network."""

    name: str
    items: tuple[Item, ...]


@dataclass(frozen=True)
class Prepared:
    name: str
    inputs: tuple[Tensor, ...]  # Normalised, each a batch of one.
    size: Shape  # The first input's own, without its channels.
    item: Item  # The first input as it was given.


def find_files(path: Path, rank: int) -> list[Path]:
    """The file named, or the samples in the folder named."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return [path]
    with naming(path):
        found = [file for file in files_under(path) if is_sample(file, rank)]
    if not found:
        raise ArchspecError(f"there are no {'pictures' if rank == 2 else 'samples'} in {path}")
    return found


def find_inputs(items: Any, graph: Graph) -> list[Given]:
    """From one item or several. A folder, a stacked array or a file of one counts as all the samples in it.

    For a network with several inputs an item is a tuple, or a mapping by their names.
    """
    names, shapes = [node.path for node in graph.inputs], [node.shape for node in graph.inputs]
    found: list[Given] = []
    for item in [items] if _is_one(items, shapes) else items:
        if isinstance(item, Mapping) and set(item) == set(names):
            item = tuple(item[name] for name in names)
        elif _is_archive(item):
            item = _read_archive(Path(item), names)
        elif len(names) == 1:
            item = (item,)
        if not isinstance(item, tuple | list) or len(item) != len(names):
            raise ArchspecError(
                f"{graph.name} takes {', '.join(names)}: give a tuple or a mapping of them, or an .npz file"
            )
        columns = [_expand(as_item(part), shape) for part, shape in zip(item, shapes, strict=True)]
        if len(set(map(len, columns))) > 1:
            raise ArchspecError(
                f"the inputs {', '.join(names)} hold {' and '.join(str(len(each)) for each in columns)} samples"
            )
        for parts in zip(*columns, strict=True):
            found.append(Given(parts[0][0] or f"sample {len(found)}", tuple(part for _, part in parts)))
    return found


def _is_one(items: Any, shapes: list[Shape]) -> bool:
    if isinstance(items, str | os.PathLike | Mapping | numpy.ndarray | Tensor | Image.Image):
        return True
    if not isinstance(items, tuple | list) or not items:
        return not isinstance(items, Iterable)
    if len(shapes) == 1:
        return isinstance(items[0], int | float)
    return not _is_archive(items[0]) and not isinstance(items[0], tuple | list | Mapping)


def _is_archive(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and suffix_of(Path(item)) == ".npz"


def _read_archive(path: Path, names: list[str]) -> tuple[Any, ...]:
    with naming(path), numpy.load(path, allow_pickle=False) as arrays:
        if len(names) == 1 and names[0] not in arrays:
            names = list(arrays) if len(arrays) == 1 else ["x"]
        if not set(names) <= set(arrays):
            raise ValueError(f"it holds {', '.join(arrays)}, not {' and '.join(names)}")
        return tuple(arrays[name] for name in names)


def _expand(item: Item, shape: Shape) -> list[tuple[str, Item]]:
    """The samples in an item, each with its name if it has one."""
    name = str(item) if isinstance(item, Path) else ""
    if isinstance(item, Path) and (suffix_of(item) != ".npy" or not os.path.isfile(item)):  # noqa: PTH113
        return [(str(file), file) for file in find_files(item, len(shape) - 1)]
    with naming(item):
        array = read_array(item) if isinstance(item, Path) else item
    if not isinstance(array, numpy.ndarray) or not _fits(array, shape):
        return [(name, item)]
    # Three grey samples of the input's very size could pass for one in colour.
    if _fits(array[None], shape) and (len(array) == 1 or (1, *array.shape[1:]) != shape):
        return [(name, item)]
    return [(name and f"{name}[{row}]", sample) for row, sample in enumerate(array)]


def _is_photo(item: Item) -> bool:
    """Whether it can only be a picture. A TIFF may hold a volume."""
    return isinstance(item, Image.Image) or (isinstance(item, Path) and is_sample(item, 2) and not is_sample(item, 3))


def _fits(batch: Any, shape: Shape) -> bool:
    try:
        return channels_first(batch, shape) is not None
    except ValueError:
        return False


def prepare_inputs(
    samples: Sequence[Given], graph: Graph, preprocessing: Preprocessing
) -> Iterator[Prepared | ArchspecError]:
    """In their order. A sample that cannot be read gives its error, so that the others can go on."""
    if len(preprocessing.each) != len(graph.inputs):
        raise ArchspecError(f"the weights do not say how to prepare each of the inputs of {graph.name}")

    for step, items in zip(preprocessing.each, zip(*(sample.items for sample in samples), strict=True), strict=False):
        if not step.size and any(map(_is_photo, items)):
            raise ArchspecError("the weights file does not say how to prepare a picture, only values of another scale")

    def prepare(sample: Given) -> Prepared | ArchspecError:
        steps = list(zip(preprocessing.each, sample.items, graph.inputs, strict=True))
        try:
            for step, item, _ in steps:
                step.check_sampling(item)
            read = [step.read(item, node.shape, preprocessing.tiled, name=sample.name) for step, item, node in steps]
        except ArchspecError as failure:
            return failure
        inputs = tuple(step.normalize(values[None]) for step, (values, _) in zip(preprocessing.each, read, strict=True))
        return Prepared(sample.name, inputs, read[0][1], sample.items[0])

    return in_threads(prepare, samples)
