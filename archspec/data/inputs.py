"""The samples that `predict` and `explain` are given: files, folders, tables, images and arrays."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy
from PIL import Image
from torch import Tensor

from archspec.data.arrays import Array, channels_first
from archspec.data.decoding import Item, as_item, read_array
from archspec.data.listing import TABLE_SUFFIXES, files_under, is_sample, suffix_of, without_further_channels
from archspec.data.preprocessing import Preprocessing, ids_of, open_shape, suited_to
from archspec.data.problems import naming
from archspec.data.readers.layout import Wanted
from archspec.data.readers.tables.samples import read_table_inputs
from archspec.data.threads import in_threads
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.ops.base import Shape
from archspec.recipe import Recipe


@dataclass(frozen=True)
class Given:
    """One sample, with an item for each input of the network."""

    name: str
    items: tuple[Item, ...]
    stem: Path  # What the files that are written for it are named after.


@dataclass(frozen=True)
class Prepared:
    name: str
    inputs: tuple[Tensor, ...]  # Each a batch of one.
    size: Shape  # The first input's own, without its channels.
    item: Item  # The first input as it was given.


def find_inputs(
    items: Any, graph: Graph, preprocessing: Preprocessing | None = None, classes: Sequence[str] = ()
) -> list[Given]:
    """List the samples in one item or several. A folder, a table, a stacked array or a file of one holds many.

    For a network with several inputs an item is a tuple, or a mapping by their names. `preprocessing` and `classes` are
    those of the weights, which say how a table is read.
    """
    names = [node.path for node in graph.inputs]
    shapes = [open_shape(node.shape, ids) for node, ids in zip(graph.inputs, ids_of(graph), strict=True)]
    found: list[Given] = []
    for item in [items] if _is_one(items, len(names)) else items:
        if _suffix(item) in TABLE_SUFFIXES:
            found += _rows_of_table(Path(item).expanduser(), graph, preprocessing, classes)
            continue
        parts = [_expand(as_item(part), shape) for part, shape in zip(_parts(item, graph, names), shapes, strict=True)]
        if len(set(map(len, parts))) > 1:
            counts = " and ".join(str(len(each)) for each in parts)
            raise ArchspecError(f"the inputs {', '.join(names)} hold {counts} samples")
        for first, *others in zip(*parts, strict=True):
            name = first.name or f"sample {len(found)}"
            stem = first.stem if first.name else Path(name)
            found.append(Given(name, tuple(each.items[0] for each in (first, *others)), stem))
    return found


def _suffix(item: Any) -> str:
    return suffix_of(Path(item)) if isinstance(item, str | os.PathLike) else ""


def _is_one(items: Any, inputs: int) -> bool:
    """Whether it is one item and not a list of them. A list of numbers is a vector, and a tuple may be the inputs."""
    if isinstance(items, str | os.PathLike | Mapping | numpy.ndarray | Tensor | Image.Image):
        return True
    if not isinstance(items, tuple | list) or not items:
        return not isinstance(items, Iterable)
    if inputs == 1:
        return isinstance(items[0], int | float)
    holds_all_inputs = _suffix(items[0]) in (".npz", *TABLE_SUFFIXES) or isinstance(items[0], tuple | list | Mapping)
    return not holds_all_inputs


def _parts(item: Any, graph: Graph, names: list[str]) -> Sequence[Any]:
    """Give what an item holds for each input."""
    if isinstance(item, Mapping) and set(item) == set(names):
        return [item[name] for name in names]
    if _suffix(item) == ".npz":
        return _read_archive(Path(item), names)
    if len(names) == 1:
        return [item]
    if isinstance(item, tuple | list) and len(item) == len(names):
        return item
    raise ArchspecError(
        f"{graph.name} takes {', '.join(names)}: give a tuple or a mapping of them, a CSV file or an .npz file"
    )


def _read_archive(path: Path, names: list[str]) -> list[Array]:
    with naming(path), numpy.load(path, allow_pickle=False) as arrays:
        if len(names) == 1 and names[0] not in arrays:
            names = list(arrays) if len(arrays) == 1 else ["x"]
        if not set(names) <= set(arrays):
            raise ValueError(f"it holds {', '.join(arrays)}, not {' and '.join(names)}")
        return [arrays[name] for name in names]


def _rows_of_table(
    path: Path, graph: Graph, preprocessing: Preprocessing | None, classes: Sequence[str]
) -> list[Given]:
    """A row is named by its file if it has one, and else by its line."""
    stored = preprocessing.table if preprocessing else None
    wanted = replace(Wanted.of(graph, Recipe()), table=stored, classes=tuple(classes))
    with naming(path):
        sources = read_table_inputs(path, wanted)
    files = next((source for source in sources if source.holds_files), None)
    rows = []
    for row in range(len(sources[0])):
        stem = files[row] if files else path.with_stem(f"{path.stem}-{sources[0].lines[row]}")
        rows.append(Given((files or sources[0]).name(row), tuple(source[row] for source in sources), stem))
    return rows


def _expand(item: Item, shape: Shape) -> list[Given]:
    """List the samples in what was given for one input. Those that are not from a file have no name."""
    path = item if isinstance(item, Path) else None
    if path and (suffix_of(path) != ".npy" or not os.path.isfile(path)):  # noqa: PTH113
        return [Given(str(file), (file,), file) for file in _files(path, shape)]
    with naming(item):
        array = read_array(path) if path else item
    if not isinstance(array, numpy.ndarray) or not _is_batch(array, shape):
        return [Given(str(path or ""), (item,), path or Path())]
    if path is None:
        return [Given("", (sample,), Path()) for sample in array]
    return [
        Given(f"{path}[{row}]", (sample,), path.with_stem(f"{path.stem}-{row}")) for row, sample in enumerate(array)
    ]


def _files(path: Path, shape: Shape) -> list[Path]:
    """Give the file named, or the samples in the folder named."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return [path]
    rank = len(shape) - 1
    with naming(path):
        found = [file for file in files_under(path) if is_sample(file, rank)]
    if not found:
        raise ArchspecError(f"there are no {'images' if rank == 2 else 'samples'} in {path}")
    return list(map(Path, without_further_channels(found, shape[0])))


def _is_batch(array: Array, shape: Shape) -> bool:
    if not _fits(array, shape):
        return False
    # Three grey samples of the input's very size could pass for one in colour.
    has_grey_samples = len(array) > 1 and (1, *array.shape[1:]) == shape
    return has_grey_samples or not _fits(array[None], shape)


def _fits(batch: Array, shape: Shape) -> bool:
    try:
        channels_first(batch, shape)
    except ValueError:
        return False
    return batch.ndim > 1 or shape == (1,)


def _is_photo(item: Item) -> bool:
    """Whether it can only be an image. A TIFF may hold a volume."""
    return isinstance(item, Image.Image) or (isinstance(item, Path) and is_sample(item, 2) and not is_sample(item, 3))


def prepare_inputs(
    samples: Sequence[Given], graph: Graph, preprocessing: Preprocessing
) -> Iterator[Prepared | ArchspecError]:
    """Give the samples of `read_inputs`, normalised one by one."""
    steps = suited_to(graph, preprocessing)
    for sample in read_inputs(samples, graph, preprocessing):
        if isinstance(sample, Prepared):
            sample = replace(sample, inputs=steps.normalize_each(sample.inputs))
        yield sample


def read_inputs(
    samples: Sequence[Given], graph: Graph, preprocessing: Preprocessing
) -> Iterator[Prepared | ArchspecError]:
    """Read and fit samples in their order. One that cannot be read gives its error, so that the others can go on.

    They are not yet normalised, and pixels of 8 bits are still bytes.
    """
    steps = suited_to(graph, preprocessing).each
    for at, (step, node) in enumerate(zip(steps, graph.inputs, strict=True)):
        if len(node.shape) == 3 and not step.size and any(_is_photo(sample.items[at]) for sample in samples):
            raise ArchspecError("the weights file does not say how to prepare an image, only values of another scale")

    def read(sample: Given) -> Prepared | ArchspecError:
        inputs, sizes = [], []
        for step, item, node in zip(steps, sample.items, graph.inputs, strict=True):
            try:
                values, size = step.read(item, node.shape, preprocessing.tiled, name=sample.name)
            except ArchspecError as failure:
                return failure
            inputs.append(values[None])
            sizes.append(size)
        return Prepared(sample.name, tuple(inputs), sizes[0], sample.items[0])

    return in_threads(read, samples)
