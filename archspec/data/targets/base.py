"""What the targets of every task have in common, and what the function that reads them is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy
from PIL import Image
from torch import Tensor

from archspec.data.arrays import Array
from archspec.data.augmentation import Kind
from archspec.data.catalogue import Catalogue
from archspec.data.readers.layout import Layout, Wanted
from archspec.data.record import MaskFormat
from archspec.data.source import SampleSource
from archspec.ops.base import Shape
from archspec.progress import Reporter
from archspec.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Targets(ABC):
    """The targets of all samples of a split. They need not have one shape."""

    source: SampleSource

    @abstractmethod
    def fingerprint_values(self, rows: Array) -> Array:
        """Give an array that changes whenever one of these targets does."""

    def groups(self, rows: Array) -> Array:
        """Give each sample's class, if it has just one, so that splits keep the classes in their proportions."""
        return numpy.zeros_like(rows)

    def counts(self, rows: Array, classes: int) -> Array:
        """Count each class's samples, pixels or objects. Targets without classes give an empty array."""
        return numpy.zeros(0, numpy.int64)

    def files_with(self, index: int) -> list[str]:
        """List the files that hold a class, if the targets are files."""
        return []

    def relabelled(self, indexes: Array, classes: int) -> "Targets":
        """Give the same targets with class i as `indexes[i]`, among so many classes."""
        return self

    @abstractmethod
    def draw(self, tile: Image.Image, target: Any, classes: Sequence[str], scale: float) -> str:
        """Lay one sample's target, as a batch has it, over its input, which is enlarged by `scale`. Give a caption."""


class TensorTargets(Targets):
    """Targets that are one tensor for each sample, which the usual `Pipeline` transforms and stacks."""

    @property
    def kind(self) -> Kind:
        return Kind.FIXED

    def shape(self, input: Shape) -> Shape:
        """Give the shape of a target with positions, for an input of this shape."""
        return ()

    @abstractmethod
    def read(self, row: int, input: Shape, whole: bool = False, least: Shape | None = None) -> Tensor:
        """Give one target, fitted to an input of this shape unless `whole`."""

    @abstractmethod
    def read_rows(self, rows: Array, input: Shape) -> Tensor:
        """Give many targets at once, fitted."""

    def for_loss(self, batch: Tensor) -> Tensor:
        """Give a transformed batch in the form that the task's loss takes."""
        return batch


class TargetJob(NamedTuple):
    """All that is known when the targets are read. Each sequence has an entry for each split."""

    sources: Sequence[SampleSource]
    inputs: Sequence[Sequence[Catalogue]]
    layout: Layout
    wanted: Wanted
    recipe: Recipe
    reporter: Reporter


class ReadTargets(NamedTuple):
    splits: Sequence[Targets]
    classes: tuple[str, ...] = ()  # The names of the classes, the labels, or the columns of numbers.
    numbers: tuple[int, ...] | None = None  # Each class's label in the files, where labels are numbers.
    notes: tuple[str, ...] = ()
    masks: MaskFormat | None = None
