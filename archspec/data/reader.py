"""From what `--data` names to a `Dataset` whose every sample has been read once and fits the network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy

from archspec.data.catalogue import Catalogue, read_catalogues
from archspec.data.dataset import Dataset, Split
from archspec.data.fetcher import Fetched, keeping_generators
from archspec.data.names import SPLITS
from archspec.data.preprocessing import Preprocessing
from archspec.data.problems import refuse
from archspec.data.readers.choice import find_layout
from archspec.data.readers.layout import FoundSplit, Layout, Wanted
from archspec.data.source import SampleSource
from archspec.data.targets import alignment
from archspec.data.targets.base import TargetJob
from archspec.data.targets.images import Images
from archspec.data.targets.registry import READERS
from archspec.data.targets.task_choice import choose_task
from archspec.graph.graph import Graph
from archspec.progress import SILENT, Reporter
from archspec.recipe import Recipe, TaskName

_MOST_COPIES = 5  # Of each sample of a Dataset, on average.


def read_dataset(
    source: Any,
    graph: Graph,
    recipe: Recipe | None = None,
    validation: Any = None,
    reporter: Reporter = SILENT,
    task: TaskName | None = None,
    scoring: bool = False,
    stored: Preprocessing | None = None,
    classes: Sequence[str] = (),
) -> Dataset:
    """Read the data at a path, the data set of that name, or a torch Dataset. `validation` is another such source.

    For `scoring`, training files are left unread if there is another split. `stored` and `classes` are those of the
    weights that will be scored, whose encoding then holds for this data.
    """
    recipe = recipe or Recipe()
    wanted = Wanted.of(graph, recipe, task)
    if stored:
        wanted = replace(wanted, stored=stored, classes=tuple(classes), table=stored.table)
    with keeping_generators():
        name, layout = find_layout(source, wanted, validation)
        if scoring and _can_skip_training_split(layout, wanted):
            layout = replace(layout, parts={split: part for split, part in layout.parts.items() if split != "train"})
        return read_layout(name, layout, wanted, recipe, reporter)


def _can_skip_training_split(layout: Layout, wanted: Wanted) -> bool:
    """The scale of arrays and the classes of masks follow from all their values, unless the weights store those."""
    if list(layout.parts) == ["train"]:
        return False
    if wanted.task == "segmentation" and not (wanted.stored and wanted.stored.masks):
        return False
    inputs = next(iter(layout.parts.values())).inputs
    return all(source.holds_files and not source.paths[0].lower().endswith(".npy") for source in inputs)


def read_layout(name: str, layout: Layout, wanted: Wanted, recipe: Recipe, reporter: Reporter) -> Dataset:
    """Read every input and target that a reader has found."""
    parts = {split: layout.parts[split] for split in SPLITS if split in layout.parts}
    inputs = _read_inputs(list(parts.values()), wanted, reporter)
    alignment.check_scans([[*part.inputs, part.targets] for part in parts.values()])
    sources = [part.targets for part in parts.values()]
    task, reason = choose_task(name, sources, layout, wanted)
    targets = READERS[task](TargetJob(sources, inputs, layout, wanted, recipe, reporter))
    _check_rates([own.catalogue for own in targets.splits if isinstance(own, Images)])
    splits = {
        split: Split(own_inputs, own_targets, numpy.arange(len(own_targets.source)), len(targets.classes))
        for split, own_inputs, own_targets in zip(parts, inputs, targets.splits, strict=True)
    }
    return Dataset(
        source=name,
        task=task,
        reason=reason,
        classes=targets.classes,
        splits=splits,
        numbers=targets.numbers,
        notes=(*layout.notes, *targets.notes),
        table=layout.table,
        masks=targets.masks,
        lists_labels=layout.task == "multilabel",
    )


def _read_inputs(parts: Sequence[FoundSplit], wanted: Wanted, reporter: Reporter) -> list[tuple[Catalogue, ...]]:
    """Give each split's catalogues."""
    by_input = []
    for at, (name, shape) in enumerate(wanted.inputs.items()):
        steps = wanted.stored.each[at : at + 1] if wanted.stored else ()
        encoding = steps[0].reads_as if steps else None
        catalogues = read_catalogues(
            [part.inputs[at] for part in parts], shape, reporter, wanted.ids.get(name), encoding
        )
        _check_rates(catalogues)
        by_input.append([_known_by_source(own, reporter) for own in catalogues])
    return list(zip(*by_input, strict=True))


def _known_by_source(own: Catalogue, reporter: Reporter) -> Catalogue:
    """Take a Dataset's digests under one seed, so that its random transforms change copies alike."""
    items = own.source.items
    if not (isinstance(items, Fetched) and items.fetcher.is_random()):
        return own
    one_seed = SampleSource(Fetched(items.fetcher, items.part, one_seed=True), own.source.place)
    [alike] = read_catalogues([one_seed], own.shape, reporter, own.ids)
    if len(numpy.unique(alike.digests)) * _MOST_COPIES < len(items):  # It makes its samples up from random numbers.
        return own
    facts = own.facts.copy()
    facts["digest"] = alike.digests
    return replace(own, facts=facts)


def _check_rates(catalogues: Sequence[Catalogue]) -> None:
    """Sounds are read as they are stored, so those of one input need one rate."""
    sounds = [
        (own.source.name(row), own.facts["sampling"][row].decode())
        for own in catalogues
        if len(own.shape) == 2
        for row in numpy.flatnonzero(own.facts["sampling"] != b"")
    ]
    problems = [
        f"{path} has {rate}, and {sounds[0][0]} has {sounds[0][1]}; convert one"
        for path, rate in sounds
        if rate != sounds[0][1]
    ]
    refuse(problems, "sounds have another sampling rate")
