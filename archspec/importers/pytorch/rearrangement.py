"""The op that turns one grouping of axes into another, such as `rearrange: c h w -> c (h w)`."""

import itertools
from collections.abc import Iterator

from archspec.importers.pytorch.views import Axis, Group, Layout, flat, nonempty, size_of
from archspec.ops.base import Op
from archspec.ops.rearranging import Rearrange
from archspec.ops.reshaping import ChannelShuffle, Flatten, Reshape

_POSITION_NAMES = {1: "n", 2: "hw", 3: "dhw"}


def rearrangement(before: Layout, after: Layout, like: str | None = None) -> Op | None:
    """None if, without `like`, the sizes could not be told at another input size."""
    before, after = _joined(before, after)
    if simple := _simple_op(before, after):
        return simple
    if like is None and any(sum(axis.size.varies for axis in group) > 1 for group in before):
        return None
    solved = {axis for place, group in enumerate(before) for axis in _solved(group, place == 0, after)}
    names = _names(before, after)
    sides = (" ".join(_group_text(group, names) for group in side) for side in (before, after))
    sizes = {name: axis.size.first for axis, name in names.items() if axis not in solved}
    return Rearrange.model_validate({"pattern": " -> ".join(sides), "sizes": sizes, "like": like})


def _simple_op(before: Layout, after: Layout) -> Op | None:
    if flat(before) == flat(after):
        if len(after) == 1 and not size_of(after[0]).varies:  # It fixes the input's size.
            return Flatten()
        if len(before) == 1 and not size_of(before[0]).varies:
            return Reshape(shape=tuple(size_of(group).first for group in after))
    if before[1:] == after[1:] and len(before[0]) == 2 and not size_of(before[0]).varies:
        return ChannelShuffle(groups=before[0][0].size.first)
    return None


def _joined(before: Layout, after: Layout) -> tuple[Layout, Layout]:
    """With one axis for each run of axes that stays together: `c (h w) -> (h w) c` becomes `c n -> n c`."""
    next_axis = dict(_neighbours(before) & _neighbours(after))
    joined = {}
    for axis in set(flat(before)) - set(next_axis.values()):
        run = [axis]
        while run[-1] in next_axis:
            run.append(next_axis[run[-1]])
        joined[axis] = Axis(size_of(run))

    def with_runs(layout: Layout) -> Layout:
        return tuple(tuple(joined[axis] for axis in group if axis in joined) for group in layout)

    return with_runs(before), with_runs(after)


def _neighbours(layout: Layout) -> set[tuple[Axis, Axis]]:
    return {pair for group in layout for pair in itertools.pairwise(group)}


def _solved(group: Group, is_channels: bool, after: Layout) -> Group:
    """The axes of a dimension whose size is left to follow from the tensor's."""
    if varying := tuple(axis for axis in group if axis.size.varies):
        return varying
    if not is_channels:
        return group[:1]
    # A pixel shuffle moves the factors of known size in beside other axes; heads come before their width.
    return tuple(axis for axis in group if axis in after[0] or (axis,) in after)[-1:] or group[:1]


def _names(before: Layout, after: Layout) -> dict[Axis, str]:
    """`c` for the channels, `g` for groups of them, `h w` or `n` for positions, and `p q` for windows."""
    fewer, more = sorted((before[0], after[0]), key=len)
    fixed = [axis for axis in more if not axis.size.varies]
    spatial = nonempty((*before[1:], *after[1:]))
    if len(fewer) == 1 and fewer[0] not in more and not fewer[0].size.varies:  # The channels trade places.
        channels, groups, in_windows = list(fewer), [], []
    else:
        alone = [axis for axis in fixed if _is_alone(axis, spatial)]
        channels, groups, in_windows = alone[-1:], alone[:-1], fixed
    rest = [axis for axis in flat(before) if axis not in (*channels, *groups)]
    positions = _positions(rest, in_windows, before[1:], after[1:])
    names = dict.fromkeys(channels, "c")
    names |= dict(zip(positions, _POSITION_NAMES.get(len(positions), "ijklmnobtxyz"), strict=False))
    names |= dict(zip([axis for axis in flat(before) if axis in groups], _numbered("g"), strict=False))
    names |= dict(zip([axis for axis in rest if axis not in positions], _numbered("pqrsuv"), strict=False))
    return {axis: names[axis] for axis in flat(before)}


def _is_alone(axis: Axis, layout: Layout) -> bool:
    return all(group == (axis,) for group in layout if axis in group)


def _numbered(letters: str) -> Iterator[str]:
    return (f"{letter}{number or ''}" for number in itertools.count() for letter in letters)


def _positions(axes: list[Axis], in_windows: list[Axis], before: Layout, after: Layout) -> list[Axis]:
    """Which of the axes count positions in the map, and not within a window. The layouts are without channels."""
    if varying := [axis for axis in axes if axis.size.varies]:
        return varying
    if len(axes) < 3:
        return axes
    # Between a map and its windows, the map is the squarer side.
    the_map = min((before, after), key=_longest_side) if len(before) == len(after) else (*before, *after)
    inner = {axis for group in the_map for axis in group[1:]}
    return [axis for axis in axes if axis not in inner and axis not in in_windows]


def _longest_side(layout: Layout) -> int:
    return max((size_of(group).first for group in layout), default=0)


def _group_text(group: Group, names: dict[Axis, str]) -> str:
    text = " ".join(names[axis] for axis in group)
    return f"({text})" if len(group) > 1 else text or "1"
