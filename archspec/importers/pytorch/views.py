"""A model's tensor as an arrangement of one step's result, so that its views and permutes need no layer each.

As in einops, every dimension is a product of elementary axes. A view says how the same axes are grouped in the step's
result and in the model's tensor. After `x.flatten(2).transpose(1, 2)` the step still stores `c, h, w`, and the view's
dimensions are `batch, (h w), c`. A layer appears only when an op needs a grouping that is not the step's own.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from archspec.importers.pytorch.aten_graph import BATCH, Value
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


def step_sizes(step: TracedOp) -> tuple[Size, ...]:
    return sizes_of(step.shape, step.second_shape)


def layout_sizes(layout: Layout) -> tuple[Size, ...]:
    return tuple(map(size_of, layout))


def size_of(axes: Iterable[Axis]) -> Size:
    return math.prod((axis.size for axis in axes), start=ONE)


def group_of(size: Size) -> Group:
    return () if size == ONE else (Axis(size),)


def flat(layout: Iterable[Group]) -> Group:
    return tuple(axis for group in layout for axis in group)


def with_group(layout: Layout, place: int, group: Group) -> Layout:
    """With `group` instead of the one at `place`."""
    groups = list(layout)
    groups[place] = group
    return tuple(groups)


def without(layout: Iterable[Group], axes: Iterable[Axis]) -> Layout:
    """The other axes. A group that had only these is dropped."""
    gone = set(axes)
    remaining = (group for group in layout if not group or set(group) - gone)
    return tuple(tuple(axis for axis in group if axis not in gone) for group in remaining)


def nonempty(layout: Iterable[Group]) -> Layout:
    """Without the dimensions of size 1."""
    return tuple(group for group in layout if group)


def split_by(layout: Iterable[Group], key: Callable[[Axis], object]) -> Layout:
    """With each group cut into the runs of axes that have equal keys."""
    groups: list[Group] = []
    for group in layout:
        runs = [tuple(run) for _, run in itertools.groupby(group, key)]
        groups += runs or [()]
    return tuple(groups)


def isolated(layout: Layout, group: Group) -> Layout:
    """With `group` as a dimension of its own, where its first axis was."""
    if group in layout:
        return layout
    place = next((place for place, own in enumerate(layout) if group and group[0] in own), len(layout))
    if place < len(layout) and layout[place][0] not in group:
        place += 1
    return (*without(layout[:place], group), group, *without(layout[place:], group))


def within_rank(layout: Layout, rank: int, keep: Iterable[Group] = ()) -> Layout:
    """With spatial dimensions merged until there are at most `rank`. Those of fixed size are easiest to part again."""
    kept = set(keep)
    while len(layout) > rank + 1:
        free = [place for place in range(1, len(layout)) if layout[place] not in kept]
        if len(free) < 2:
            raise UnsupportedError("on a tensor with too many dimensions")
        free.sort(key=lambda place: (bool(layout[place]), size_of(layout[place]).varies))
        first, second = sorted(free[:2])
        layout = (*layout[:first], layout[first] + layout[second], *layout[first + 1 : second], *layout[second + 1 :])
    return layout


@dataclass(frozen=True, eq=False)
class TracedView:
    step: TracedOp
    batch: Axis
    stored: Layout  # One sample of the step's result.
    dims: Layout  # The model's tensor. Along axes that are not stored, its values repeat.
    calls: tuple[ModuleCall, ...] = ()  # Where it was last rearranged, unless an op has run since.

    @classmethod
    def of(cls, step: TracedOp) -> "TracedView":
        """The step's result as it is."""
        batch = Axis(Size.of(BATCH))
        stored = tuple(map(group_of, step_sizes(step)))
        return cls(step, batch, stored, ((batch,), *stored))

    @property
    def sizes(self) -> tuple[Size, ...]:
        return layout_sizes(self.dims)

    @property
    def shape(self) -> Shape:
        return tuple(size.first for size in self.sizes)

    @property
    def axes(self) -> Group:
        """Those of one sample along which the values differ."""
        return flat(self.stored)

    @property
    def is_batch_first(self) -> bool:
        return self.dims[:1] == ((self.batch,),)

    @property
    def is_flat(self) -> bool:
        """Whether the model's tensor is a batch of vectors."""
        return self.is_batch_first and len(self.dims) == 2

    @property
    def has_repeats(self) -> bool:
        """Whether the model has expanded it."""
        return not set(flat(self.dims)) <= {self.batch, *self.axes}

    def holding(self, step: TracedOp, stored: Layout | None = None) -> "TracedView":
        """The same tensor of the model, or one of its shape, in another step."""
        return TracedView(step, self.batch, self.stored if stored is None else stored, self.dims)

    def transposed(self, first: int, second: int) -> "TracedView":
        dims = with_group(with_group(self.dims, first, self.dims[second]), second, self.dims[first])
        return replace(self, dims=dims)

    def substituted(self, parts: Mapping[Axis, Group]) -> "TracedView":
        """With each of these axes replaced by its parts."""

        def swap(layout: Layout) -> Layout:
            return tuple(flat(parts.get(axis, (axis,)) for axis in group) for group in layout)

        batch, *others = parts.get(self.batch, (self.batch,))
        if others:
            raise UnsupportedError("across the samples of a batch")
        return replace(self, batch=batch, stored=swap(self.stored), dims=swap(self.dims))

    def coalesced(self) -> "TracedView":
        """With one axis for each run of axes that both groupings have side by side."""
        next_stored = {outer: axis for group in self.stored for outer, axis in itertools.pairwise(group)}
        real = {self.batch, *self.axes}
        runs: list[list[Axis]] = []
        for group in nonempty(self.dims):
            runs.append([group[0]])
            for outer, axis in itertools.pairwise(group):
                if next_stored.get(outer) is axis or real.isdisjoint((outer, axis)):
                    runs[-1].append(axis)
                else:
                    runs.append([axis])
        parts = {axis: own for run in runs if len(run) > 1 for axis, own in as_one_axis(run).items()}
        return self.substituted(parts) if parts else self


def tensor_sizes(tensor: TracedView | Value) -> tuple[Size, ...]:
    if isinstance(tensor, TracedView):
        return tensor.sizes
    twin = tensor.twin if tensor.twin and len(tensor.twin.shape) == len(tensor.shape) else tensor
    return sizes_of(tensor.shape, twin.shape)


def as_one_axis(axes: Sequence[Axis]) -> dict[Axis, Group]:
    """For `TracedView.substituted`: one new axis in place of neighbouring ones."""
    return dict.fromkeys(axes, ()) | {axes[0]: (Axis(size_of(axes)),)}


def common_axes(groups: Sequence[Group]) -> list[dict[Axis, Group]] | None:
    """Splits groups of one size into the same new axes: (2 12) and (6 4) both become (2 3 4).

    It gives the parts of each group's axes, or None if their borders cross, as those of (4 6) and (6 4) do.
    """
    borders = [list(itertools.accumulate((axis.size for axis in group), operator.mul)) for group in groups]
    cuts = [ONE, *sorted({border for own in borders for border in own}, key=lambda cut: cut.first * cut.second)]
    if not all(outer.divides(inner) for outer, inner in itertools.pairwise(cuts)):
        return None
    axes = [Axis(inner // outer) for outer, inner in itertools.pairwise(cuts)]
    parts = []
    for group, own in zip(groups, borders, strict=True):
        spans = itertools.pairwise([0, *map(cuts.index, own)])
        parts.append({axis: tuple(axes[start:stop]) for axis, (start, stop) in zip(group, spans, strict=True)})
    return parts
