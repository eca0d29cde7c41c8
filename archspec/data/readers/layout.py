"""What a reader is told of the network, and what it gives back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archspec.data.arrays import Array
from archspec.data.columns import Items
from archspec.data.listing import examples
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape
from archspec.recipe import TaskName


@dataclass(frozen=True)
class Wanted:
    inputs: Mapping[str, Shape]
    output: Shape
    task: TaskName | None = None
    columns: tuple[str, ...] = ()  # A table's target columns.

    @property
    def rank(self) -> int:
        """The number of spatial axes of the first input."""
        return len(next(iter(self.inputs.values()))) - 1

    @property
    def gives_map(self) -> bool:
        return math.prod(self.output[1:]) > 1


@dataclass(frozen=True)
class Part:
    """One split. `places` name each input and then the targets in messages."""

    inputs: Sequence[Items]
    targets: Items
    places: Sequence[str]


@dataclass(frozen=True)
class Layout:
    parts: Mapping[str, Part]
    names: Sequence[str] = ()  # Of the class numbers from 0, or else of the targets' columns.
    task: TaskName | None = None  # If the layout leaves no doubt.
    notes: tuple[str, ...] = ()
    columns: Sequence[str] = ()  # The names of the targets' columns, in a table.
    features: Sequence[str] = ()  # Those of the columns that make a vector input.


def gather(source: str, splits: Mapping[str, tuple[Items, Array]], names: Sequence[str] = ()) -> Layout:
    """For samples with one input and one label."""
    parts = {
        split: Part([items], labels, [f"the {split} split of {source}"] * 2)
        for split, (items, labels) in splits.items()
    }
    return Layout(parts, names)


def ignoring(paths: Sequence[Path], root: Path, reason: str) -> tuple[str, ...]:
    return (f"ignored {examples([path.relative_to(root) for path in paths])}: {reason}",) if paths else ()


def class_names(folder: Path) -> list[str]:
    """The lines of a `classes.txt`, which name the numbers from 0."""
    try:
        text = (folder / "classes.txt").read_text("utf-8-sig")
    except FileNotFoundError:
        return []
    except UnicodeDecodeError:
        raise ArchspecError(f"{folder / 'classes.txt'} is not UTF-8 text; save it as that") from None
    return [line.strip() for line in text.splitlines() if line.strip()]
