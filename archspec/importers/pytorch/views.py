"""A model's tensor as an arrangement of one step's result, so that its views and permutes need no layer each.

As in einops, every dimension is a product of elementary axes. A view says how the same axes are grouped in the step's
result and in the model's tensor. A layer appears only when an op needs a grouping that is not the step's own.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from archspec.importers.pytorch.aten_graph import BATCH
from archspec.importers.trace import ModuleCall, TracedOp, UnsupportedError
from archspec.ops.base import Shape


@dataclass(frozen=True)
class Size:
    """A number at each of the two input sizes that are traced. It follows the input if the two differ."""

    first: int
    second: int

    @classmethod
    def of(cls, number: "int | Size") -> "Size":
        return number if isinstance(number, Size) else cls(number, number)

    @property
    def varies(self) -> bool:
        return self.first != self.second

    def __add__(self, other: "Size") -> "Size":
        return Size(self.first + other.first, self.second + other.second)

    def __sub__(self, other: "Size") -> "Size":
        return Size(self.first - other.first, self.second - other.second)

    def __mul__(self, other: "Size") -> "Size":
        return Size(self.first * other.first, self.second * other.second)

    def __floordiv__(self, other: "Size") -> "Size":
        return Size(self.first // other.first, self.second // other.second)

    def divides(self, other: "Size") -> bool:
        return not (other.first % self.first or other.second % self.second)


ZERO, ONE = Size(0, 0), Size(1, 1)


@dataclass(frozen=True, eq=False)
class Axis:
    size: Size  # Never 1: a dimension of that size is a group without axes.


Group = tuple[Axis, ...]  # One dimension, the outermost axis first.
Layout = tuple[Group, ...]


def sizes_of(first: Shape, second: Shape) -> tuple[Size, ...]:
    return tuple(itertools.starmap(Size, zip(first, second, strict=True)))


def size_of(axes: Iterable[Axis]) -> Size:
    return math.prod((axis.size for axis in axes), start=ONE)


def group_of(size: Size) -> Group:
    return () if size == ONE else (Axis(size),)


def flat(layout: Iterable[Group]) -> Group:
    return tuple(axis for group in layout for axis in group)


def without(layout: Iterable[Group], axes: Iterable[Axis]) -> Layout:
    """The other axes. A group that had only these is dropped."""
    gone = set(axes)
    return tuple(
        tuple(axis for axis in group if axis not in gone) for group in layout if not group or set(group) - gone
    )


def split_by(layout: Iterable[Group], key: Callable[[Axis], object]) -> Layout:
    """With each group cut into the runs of axes that have equal keys."""
    return tuple(run for group in layout for run in [tuple(run) for _, run in itertools.groupby(group, key)] or [()])


def isolated(layout: Layout, group: Group) -> Layout:
    """With `group` as a dimension of its own, where its first axis was."""
    if group in layout:
        return layout
    place = next((place for place, own in enumerate(layout) if group and group[0] in own), len(layout))
    place += place < len(layout) and layout[place][0] not in group
    return (*without(layout[:place], group), group, *without(layout[place:], group))


def within_rank(layout: Layout, rank: int, keep: Iterable[Group] = ()) -> Layout:
    """With spatial dimensions merged until there are at most `rank`. Those of fixed size are easiest to part again."""
    kept = set(keep)
    while len(layout) > rank + 1:
        free = [place for place in range(1, len(layout)) if layout[place] not in kept]
        if len(free) < 2:
            raise UnsupportedError("on a tensor with too many dimensions")
        first, second = sorted(sorted(free, key=lambda place: (bool(layout[place]), size_of(layout[place]).varies))[:2])
        layout = (*layout[:first], layout[first] + layout[second], *layout[first + 1 : second], *layout[second + 1 :])
    return layout


@dataclass(frozen=True, eq=False)
class View:
    step: TracedOp
    batch: Axis
    stored: Layout  # One sample of the step's result.
    dims: Layout  # The model's tensor. Along axes that are not stored, its values repeat.
    calls: tuple[ModuleCall, ...] = ()  # Where it was last rearranged, unless an op has run since.

    @classmethod
    def of(cls, step: TracedOp) -> "View":
        """The step's result as it is."""
        batch, stored = Axis(Size.of(BATCH)), tuple(map(group_of, sizes_of(step.shape, step.second_shape)))
        return cls(step, batch, stored, ((batch,), *stored))

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(map(size_of, self.dims))

    @property
    def shape(self) -> Shape:
        return tuple(size.first for size in self.sizes)

    @property
    def axes(self) -> Group:
        """Those of one sample along which the values differ."""
        return flat(self.stored)

    def holding(self, step: TracedOp, stored: Layout | None = None) -> "View":
        """The same tensor of the model, or one of its shape, in another step."""
        return View(step, self.batch, self.stored if stored is None else stored, self.dims)

    def substituted(self, parts: Mapping[Axis, Group]) -> "View":
        def swap(layout: Layout) -> Layout:
            return tuple(flat(parts.get(axis, (axis,)) for axis in group) for group in layout)

        batch, *others = parts.get(self.batch, (self.batch,))
        if others:
            raise UnsupportedError("across the samples of a batch")
        return replace(self, batch=batch, stored=swap(self.stored), dims=swap(self.dims))

    def coalesced(self) -> "View":
        """With one axis for each run of axes that both groupings have side by side."""
        inner = {outer: axis for group in self.stored for outer, axis in itertools.pairwise(group)}
        stored = {self.batch, *self.axes}
        parts: dict[Axis, Group] = {}
        for group in self.dims:
            runs: list[list[Axis]] = []
            for axis in group:
                if runs and (inner.get(runs[-1][-1]) is axis or not {axis, runs[-1][-1]} & stored):
                    runs[-1].append(axis)
                else:
                    runs.append([axis])
            for run in (run for run in runs if run[1:]):
                parts |= dict.fromkeys(run, ()) | {run[0]: (Axis(size_of(run)),)}
        return self.substituted(parts) if parts else self


def common_axes(groups: Sequence[Group]) -> list[dict[Axis, Group]] | None:
    """Splits groups of one size into the same new axes. None if they cross, as 4 times 6 and 6 times 4 do."""
    ends = [list(itertools.accumulate((axis.size for axis in group), operator.mul)) for group in groups]
    cuts = [ONE, *sorted({end for own in ends for end in own}, key=lambda end: end.first * end.second)]
    if not all(outer.divides(inner) for outer, inner in itertools.pairwise(cuts)):
        return None
    axes = [Axis(inner // outer) for outer, inner in itertools.pairwise(cuts)]
    spans = (itertools.pairwise([0, *map(cuts.index, own)]) for own in ends)
    return [
        {axis: tuple(axes[start:stop]) for axis, (start, stop) in zip(group, own, strict=True)}
        for group, own in zip(groups, spans, strict=True)
    ]
