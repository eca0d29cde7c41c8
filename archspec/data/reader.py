"""From what `--data` names to a data set whose every sample has been read once and fits the network."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy

from archspec.data.arrays import Array, OnDisk
from archspec.data.columns import Column, Items, name_of, read_columns, survey
from archspec.data.dataset import Dataset, Samples, Target
from archspec.data.decoding import sampling_of, suffix_of
from archspec.data.inferring import infer_task, target_shape
from archspec.data.labels import read_labels, read_values
from archspec.data.listing import SPLITS, refuse
from archspec.data.masks import Masks, read_masks
from archspec.data.readers.downloads import DOWNLOADS, download, find_download
from archspec.data.readers.finding import read_path
from archspec.data.readers.layout import Layout, Part, Wanted
from archspec.data.readers.torch_datasets import Fetched, keeping_generators, read_torch
from archspec.diagnostics import ArchspecError, argument
from archspec.graph.graph import Graph
from archspec.ops.base import show_shape
from archspec.progress import SILENT, Reporter
from archspec.recipe import Recipe, TaskName

_DENSE = ("segmentation", "restoration")
_MOST_COPIES = 5  # Of each sample of a Dataset, on average.


def read_dataset(
    source: Any,
    graph: Graph,
    recipe: Recipe | None = None,
    validation: Any = None,
    reporter: Reporter = SILENT,
    task: TaskName | None = None,
    scoring: bool = False,
) -> Dataset:
    """The data at a path, the data set of that name, or a torch Dataset. `validation` is another such source.

    For `scoring`, training files are left unread if there is another split.
    """
    recipe = recipe or Recipe()
    task = task or (None if recipe.task == "auto" else recipe.task)
    inputs, output = {node.path: node.shape for node in graph.inputs}, graph.nodes[graph.outputs[0].node].shape
    wanted = Wanted(inputs, output, task, recipe.target_columns)
    with keeping_generators():
        name, layout = _find(source, wanted)
        if validation is not None:
            layout = _with_validation(name, layout, *_find(validation, wanted))
        _check_lengths(name, layout)
        splits = [split for split in SPLITS if split in layout.parts]
        # Masks and arrays need all splits, since their classes and scale follow from all their values.
        if scoring and splits[1:] and task != "segmentation" and _are_pictures(layout.parts[splits[0]].inputs):
            splits = [split for split in splits if split != "train"]
        parts = [layout.parts[split] for split in splits]
        columns = [
            read_columns([part.inputs[at] for part in parts], [part.places[at] for part in parts], shape, reporter)
            for at, shape in enumerate(inputs.values())
        ]
        columns = [[_known_by_source(column, name, reporter) for column in each] for each in columns]
        items, places = [part.targets for part in parts], [part.places[-1] for part in parts]
        given = _flat_targets(items, places, wanted, reporter)
        task = task or layout.task or infer_task(items[0], given, places[0], graph, wanted, layout)
        if (task in _DENSE) != (given is None):
            kind = "a mask or a picture" if given is None else "a label or numbers"
            raise ArchspecError(f"{name} gives {kind} for each sample, which is not what {task} needs")
        targets: Sequence[Target]
        classes, numbers, notes = tuple[str, ...](), None, list[str]()
        if task == "segmentation":
            targets, classes, numbers, notes = read_masks(
                items, places, wanted.rank, recipe.ignore, layout.names, reporter
            )
        elif given is None:
            targets = read_columns(items, places, target_shape(items[0], output), reporter)
        elif task == "classification":
            names = layout.columns if len(layout.columns) > 1 else layout.names
            targets, classes, numbers = read_labels(items, given, places, names)
        else:
            targets, classes = read_values(items, given, places, layout.columns or layout.names, task == "multilabel")
    samples = {
        split: Samples(tuple(each[at] for each in columns), targets[at], numpy.arange(len(items[at])), len(classes))
        for at, split in enumerate(splits)
    }
    _check_sizes(list(samples.values()), places, wanted)
    _check_sampling(parts)
    more: dict[str, Any] = {"features": tuple(layout.features), "tagged": layout.task == "multilabel"}
    return Dataset(name, task, classes, samples, numbers, (*layout.notes, *notes), **more)


def _known_by_source(column: Column, name: str, reporter: Reporter) -> Column:
    """Under one seed, a Dataset's random transforms change copies alike, wherever they stand in it."""
    items = column.items
    if not (isinstance(items, Fetched) and items.fetcher.is_random()):
        return column
    [alike] = read_columns([Fetched(items.fetcher, items.part, one_seed=True)], [name], column.shape, reporter)
    made_up = len(numpy.unique(alike.digests)) * _MOST_COPIES < len(items)  # From random numbers, not from sources.
    return column if made_up else replace(column, digests=alike.digests)


def _are_pictures(inputs: Sequence[Items]) -> bool:
    return all(isinstance(items, list) and suffix_of(items[0]) != ".npy" for items in inputs)


def _find(source: Any, wanted: Wanted) -> tuple[str, Layout]:
    if not isinstance(source, str | os.PathLike):
        return f"<{type(source).__name__}>", read_torch(source, wanted)
    path = Path(source).expanduser()
    try:
        if source and path.exists():
            return str(path.absolute()), read_path(path, wanted)
    except OSError as failure:
        raise ArchspecError(f"cannot read {failure.filename or path}: {failure.strerror or failure}") from None
    if name := find_download(str(source)):
        return name, download(name)
    raise ArchspecError(
        f"no data at `{source}`: give {argument('data')} a folder or a file, or one of {', '.join(DOWNLOADS)}"
    )


def _with_validation(name: str, layout: Layout, other_name: str, other: Layout) -> Layout:
    if "validation" in layout.parts:
        raise ArchspecError(f"{name} has a validation split of its own")
    if len(other.parts) > 1 and "validation" not in other.parts:
        raise ArchspecError(f"{other_name} has several splits, and none is for validation")
    if (layout.names and other.names and layout.names != other.names) or (
        (layout.columns, layout.features) != (other.columns, other.features)
    ):
        raise ArchspecError(f"{name} and {other_name} must name the same classes or columns, in one order")
    parts = {**layout.parts, "validation": other.parts.get("validation") or next(iter(other.parts.values()))}
    return replace(layout, parts=parts, notes=(*layout.notes, *other.notes))


def _check_lengths(name: str, layout: Layout) -> None:
    if not layout.parts:
        raise ArchspecError(f"{name} holds no samples with targets")
    for split, part in layout.parts.items():
        for items in part.inputs:
            if len(items) != len(part.targets):
                raise ArchspecError(
                    f"{name}: the {split} split has {len(items):,} samples but {len(part.targets):,} labels"
                )
        if not len(part.targets):
            raise ArchspecError(f"{name}: the {split} split is empty")


def _flat_targets(items: list[Items], places: list[str], wanted: Wanted, reporter: Reporter) -> list[Array] | None:
    """Each split's labels or numbers, or None if the targets are masks, pictures or signals."""
    first = numpy.asarray(items[0][0]) if isinstance(items[0][0], numpy.ndarray | numpy.generic) else None
    if first is None or (first.size > 1 and (wanted.task in _DENSE if wanted.task else wanted.gives_map)):
        return None
    if first.squeeze().ndim > 1 and not wanted.task:
        raise ArchspecError(
            f"{places[0]} has targets of {show_shape(first.shape)}, and the network gives {show_shape(wanted.output)}"
        )

    def look(item: Any) -> Array:
        if numpy.shape(item) != first.shape:
            raise ValueError(
                f"its target has the shape {list(numpy.shape(item))}, and the first has {list(first.shape)}"
            )
        return numpy.asarray(item)

    return [
        each[:] if isinstance(each, numpy.ndarray | OnDisk) else numpy.stack(survey([each], [where], look, reporter)[0])
        for each, where in zip(items, places, strict=True)
    ]


def _check_sizes(splits: Sequence[Samples], places: Sequence[str], wanted: Wanted) -> None:
    """A mask has its input's size, and a picture is as much larger as the network's output is."""
    problems = []
    for samples, where in zip(splits, places, strict=True):
        first, target = samples.inputs[0], samples.target
        if not isinstance(target, Masks | Column):
            continue
        if len(wanted.output) != len(first.shape):
            raise ArchspecError(
                f"{where} needs an output with the axes of the input {show_shape(first.shape)}, "
                f"and the network gives {show_shape(wanted.output)}"
            )
        expected = (
            first.sizes * (wanted.output[1:] if isinstance(target, Column) else first.shape[1:]) / first.shape[1:]
        )
        wrong = numpy.flatnonzero((target.sizes != expected).any(1))
        for row in wrong[: None if isinstance(target.items, list) else 1]:
            own, input = (show_shape(tuple(column.sizes[row].tolist())) for column in (target, first))
            problem = f"{name_of(target.items, row, where)} is {own}, but its input is {input}"
            if isinstance(target, Column):
                problem += f", from which the network makes {'x'.join(f'{side:g}' for side in expected[row])}"
            problems.append(problem)
    refuse(problems, "targets have the wrong size")


def _check_sampling(parts: Sequence[Part]) -> None:
    """Values are read as they are stored, so all sounds need one rate, and a scan needs its mask's axes."""
    firsts: dict[object, tuple[Path, str]] = {}
    problems = []
    for at, part in enumerate(parts):
        for items in (*part.inputs, part.targets):
            for row, path in enumerate(items if isinstance(items, list) else ()):
                if own := sampling_of(path):
                    # Restoration may raise the rate, so the targets have one of their own.
                    group = items is part.targets if suffix_of(path) == ".wav" else (at, row)
                    other, theirs = firsts.setdefault(group, (path, own))
                    problems += [f"{path} has {own}, and {other} has {theirs}; convert one"] * (own != theirs)
    refuse(problems, "files are sampled in another way")
