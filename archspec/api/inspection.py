"""Shows how data will be read, before any training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archspec.api.network import File, Network
from archspec.diagnostics import ArchspecError
from archspec.language.expand import Expansion, load_file, load_text
from archspec.ops.base import show_shape
from archspec.progress import Reporter
from archspec.recipe import AUGMENTATION_FIELDS, Recipe
from archspec.training.overrides import full_names, override

if TYPE_CHECKING:
    from archspec.data.dataset import Dataset, Split
    from archspec.data.loader import Loader
    from archspec.graph.graph import Graph


@dataclass(frozen=True, repr=False, eq=False)
class DataReport:
    """How data is read. It prints as `archspec data` does, and `summary` has the keys of `--json`."""

    summary: dict[str, Any]
    _loader: Loader
    _classes: tuple[str, ...]

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    def __repr__(self) -> str:
        from archspec.data.summary import summary_text

        return summary_text(self.summary)

    def save(self, path: File, force: bool = False) -> None:
        """Draw a sheet of samples with their targets laid over them, as .png, .jpg or .pdf."""
        from archspec.data.sheet import draw_sheet, save_sheet

        save_sheet(Path(path).expanduser(), draw_sheet(self._loader, self._classes), force)


def inspect_data(data: Any, spec: File | Network | None = None, *, verbose: bool = False, **fields: Any) -> DataReport:
    """Read data as `train` would for a spec, or without one for any network that fits it.

    `fields` are those of the recipe, such as `task` or `ignore`. Damaged files are listed and left out.
    """
    from archspec.data.description import choose_preprocessing
    from archspec.data.loader import Loader
    from archspec.data.summary import summarize

    expansion = None
    if spec is not None:
        expansion = spec.expansion if isinstance(spec, Network) else load_file(spec)
    recipe = override(expansion.recipe if expansion else Recipe(), full_names(fields))
    dataset, network, damaged = _read(data, expansion, recipe, Reporter(silent=not verbose))
    graph = _with_classes(network, dataset).graph
    if dataset.task != "classification":  # The sheet shows no augmentation, and `train` may leave it out.
        recipe = recipe.model_copy(update={name: getattr(Recipe(), name) for name in AUGMENTATION_FIELDS})
    splits, notes, problems = _divided(dataset, recipe, graph if expansion else None)
    first = next(iter(splits.values()))
    preprocessing, fitting = choose_preprocessing(dataset, graph, recipe, None, first)
    if expansion is None:
        fitting = [f"without a spec, the input is taken to be {show_shape(graph.inputs[0].shape)}"]
    summary = summarize(dataset, splits, [node.path for node in graph.inputs], preprocessing)
    summary |= {"damaged": damaged, "problems": problems, "notes": [*dataset.notes, *notes, *fitting]}
    return DataReport(summary, Loader(first, graph, preprocessing), dataset.classes)


def _read(
    data: Any, network: Expansion | None, recipe: Recipe, reporter: Reporter
) -> tuple[Dataset, Expansion, list[str]]:
    """Give the data set without its damaged samples, the network that it was read for, and what is wrong with those."""
    from archspec.data.fetcher import keeping_generators
    from archspec.data.index import DamagedSamples
    from archspec.data.reader import read_layout
    from archspec.data.readers.choice import find_layout
    from archspec.data.readers.layout import Wanted
    from archspec.data.stand_in import stand_in_spec, wanted_without_network

    with keeping_generators():
        name, layout = find_layout(
            data, Wanted.of(network.graph, recipe) if network else wanted_without_network(data, recipe)
        )
        network = network or load_text(stand_in_spec(layout))
        damaged: list[str] = []
        while True:
            try:
                return read_layout(name, layout, Wanted.of(network.graph, recipe), recipe, reporter), network, damaged
            except DamagedSamples as failure:
                remaining = layout.without({(source, row) for source, row, _ in failure.samples})
                if remaining is None or not failure.are_files:
                    raise
                layout = remaining
                damaged += [message for _, _, message in failure.samples]


def _with_classes(network: Expansion, dataset: Dataset) -> Expansion:
    if "classes" not in network.params or not dataset.channels:
        return network
    return load_text(network.text(), {"classes": dataset.channels})


def _divided(
    dataset: Dataset, recipe: Recipe, graph: Graph | None
) -> tuple[dict[str, Split], Sequence[str], list[str]]:
    """Give the splits that a run would use and notes on them, or else those that were read and why it would stop."""
    from archspec.data.splits import divide
    from archspec.tasks import open_task
    from archspec.tasks.record import TaskRecord

    try:
        division = divide(dataset, recipe)
        if graph:
            open_task(graph, dataset.classes, TaskRecord(name=dataset.task))
    except ArchspecError as failure:
        return dict(dataset.splits), (), [str(failure)]
    return division.splits, division.notes, []
