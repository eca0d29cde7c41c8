"""What a reader is told of the network, and what it gives back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from archspec.analysis.detector import find_detector
from archspec.data.arrays import Array
from archspec.data.listing import AnyPath
from archspec.data.preprocessing import Preprocessing, ids_of
from archspec.data.problems import examples
from archspec.data.record import Ids, TableFormat
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.ops.base import Shape
from archspec.recipe import Recipe, TaskName


@dataclass(frozen=True)
class Wanted:
    inputs: Mapping[str, Shape]
    output: Shape | None  # None where data is looked at without a network. The inputs' sizes are then `ANY`.
    task: TaskName | None = None
    target_columns: tuple[str, ...] = ()
    ids: Mapping[str, Ids] = field(default_factory=dict)  # For the inputs that an embedding reads.
    ends_in_sigmoid: bool = False
    stored: Preprocessing | None = None  # The description in the weights, if they are to be scored or to predict.
    classes: tuple[str, ...] = ()  # And their classes.
    table: TableFormat | None = None  # The columns of the table that they, or the training split, were read from.

    @classmethod
    def of(cls, graph: Graph, recipe: Recipe, task: TaskName | None = None) -> "Wanted":
        implied: TaskName | None = "detection" if find_detector(graph) else None
        return cls(
            inputs={node.path: node.shape for node in graph.inputs},
            output=graph.nodes[graph.outputs[0].node].shape,
            task=task or (implied if recipe.task == "auto" else recipe.task),
            target_columns=recipe.target_columns,
            ids={node.path: ids for node, ids in zip(graph.inputs, ids_of(graph), strict=True) if ids},
            ends_in_sigmoid=graph.output_kind() == "sigmoid",
        )

    @property
    def first_input(self) -> Shape:
        """The shape of the first input with spatial axes, or else of the first."""
        shapes = list(self.inputs.values())
        return next((shape for shape in shapes if len(shape) > 1), shapes[0])

    @property
    def rank(self) -> int:
        return len(self.first_input) - 1

    @property
    def gives_map(self) -> bool:
        return self.output is not None and math.prod(self.output[1:]) > 1

    @property
    def may_detect(self) -> bool:
        return self.task == "detection" or (self.task is None and self.output is None)

    @property
    def may_give_map(self) -> bool:
        if self.output is None:
            return self.task in (None, "segmentation", "restoration")
        return self.gives_map


@dataclass(frozen=True)
class FoundSplit:
    """One split."""

    inputs: Sequence[SampleSource]
    targets: SampleSource


@dataclass(frozen=True)
class Layout:
    parts: Mapping[str, FoundSplit]
    names: Sequence[str] = ()  # Of the class numbers from 0, or else of the targets' columns.
    task: TaskName | None = None  # If the layout leaves no doubt.
    reason: str = "by the layout of its files"
    notes: tuple[str, ...] = ()
    columns: Sequence[str] = ()  # The names of the targets' columns, in a table.
    table: TableFormat | None = None

    def without(self, samples: set[tuple[SampleSource, int]]) -> "Layout | None":
        """Leave out the samples that have these rows of a source. Give None if a split would be empty."""
        parts = {}
        for split, part in self.parts.items():
            sources = [*part.inputs, part.targets]
            dropped = {row for source, row in samples if source in sources}
            kept = [row for row in range(len(part.targets)) if row not in dropped]
            if not kept:
                return None
            *inputs, targets = (source.take(kept) if dropped else source for source in sources)
            parts[split] = FoundSplit(inputs, targets)
        return replace(self, parts=parts)


def labelled_arrays(place: str, splits: Mapping[str, tuple[Array, Array]], names: Sequence[str], kind: str) -> Layout:
    """Make the layout of a well-known `kind` of data, with an array of images and one of labels for each split."""
    parts = {}
    for split, (images, labels) in splits.items():
        where = f"the {split} split of {place}"
        parts[split] = FoundSplit([SampleSource(images, where)], SampleSource(labels, where))
    return Layout(parts, names, "classification", f"{kind} gives each image a label")


def ignoring(paths: Sequence[AnyPath], root: Path, reason: str) -> tuple[str, ...]:
    if not paths:
        return ()
    shown = [Path(path).relative_to(root) for path in paths[:3]]
    return (f"ignored {examples([*shown, *paths[3:]])}: {reason}",)


def class_names(folder: Path) -> list[str]:
    """Read the lines of a `classes.txt`, which name the numbers from 0."""
    try:
        text = (folder / "classes.txt").read_text("utf-8-sig")
    except FileNotFoundError:
        return []
    except UnicodeDecodeError:
        raise ArchspecError(f"{folder / 'classes.txt'} is not UTF-8 text; save it as that") from None
    return [line.strip() for line in text.splitlines() if line.strip()]
