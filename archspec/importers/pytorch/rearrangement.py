"""The op that turns one grouping of axes into another."""

import itertools
from collections.abc import Iterator

from archspec.importers.pytorch.views import Axis, Group, Layout, flat, size_of
from archspec.ops.base import Op
from archspec.ops.rearranging import Rearrange
from archspec.ops.reshaping import ChannelShuffle, Flatten, Reshape


def rearrangement(before: Layout, after: Layout, like: str | None = None) -> Op | None:
    """None if, without `like`, the sizes could not be told at another input size."""
    before, after = _joined(before, after)
    if flat(before) == flat(after):
        if len(after) == 1 and not size_of(after[0]).varies:  # It fixes the input's size.
            return Flatten()
        if len(before) == 1 and not size_of(before[0]).varies:
            return Reshape(shape=tuple(size_of(group).first for group in after))
    if before[1:] == after[1:] and len(before[0]) == 2 and not size_of(before[0]).varies:
        return ChannelShuffle(groups=before[0][0].size.first)
    if like is None and any(sum(axis.size.varies for axis in group) > 1 for group in before):
        return None
    solved = {axis for place, group in enumerate(before) for axis in _solved(group, place == 0, after)}
    names = dict(_names(before, after))
    sides = (" ".join(_group_text(group, names) for group in side) for side in (before, after))
    sizes = {name: axis.size.first for axis, name in names.items() if axis not in solved}
    return Rearrange.model_validate({"pattern": " -> ".join(sides), "sizes": sizes, "like": like})


def _joined(before: Layout, after: Layout) -> tuple[Layout, Layout]:
    """With one axis for each run of axes that stays together."""
    pairs = ({pair for group in side for pair in itertools.pairwise(group)} for side in (before, after))
    inner = dict(set.intersection(*pairs))
    whole = {}
    for axis in set(flat(before)) - set(inner.values()):
        run = [axis]
        while run[-1] in inner:
            run.append(inner[run[-1]])
        whole[axis] = Axis(size_of(run))
    first, second = (tuple(tuple(whole[a] for a in group if a in whole) for group in side) for side in (before, after))
    return first, second


def _solved(group: Group, channels: bool, after: Layout) -> Group:
    """The axes of a dimension whose size is left to follow from the tensor's."""
    if varying := tuple(axis for axis in group if axis.size.varies):
        return varying
    if not channels:
        return group[:1]
    # A pixel shuffle moves the factors of known size in beside other axes; heads come before their width.
    return tuple(axis for axis in group if axis in after[0] or (axis,) in after)[-1:] or group[:1]


def _names(before: Layout, after: Layout) -> Iterator[tuple[Axis, str]]:
    """`c` for the channels, `g` for groups of them, `h w` or `n` for positions, and `p q` for windows."""
    (few, *_), other = sorted((before, after), key=lambda side: len(side[0]))
    fixed = [axis for axis in other[0] if not axis.size.varies]
    apart = len(few) == 1 and few[0] not in other[0] and not few[0].size.varies
    spatial = [group for group in (*before[1:], *after[1:]) if group]
    alone = [axis for axis in fixed if all(group == (axis,) for group in spatial if axis in group)]
    channels = few if apart else alone[-1:]
    groups = [] if apart else alone[:-1]
    rest = [axis for axis in flat(before) if axis not in (*channels, *groups)]
    positions = [axis for axis in rest if axis.size.varies]
    if not positions:
        # Between a map and its windows, the map is the squarer side.
        sides = [side[1:] for side in (before, after)]
        squarer = min(sides, key=lambda side: max((size_of(group).first for group in side), default=0))
        cut = squarer if len(sides[0]) == len(sides[1]) else spatial
        inner = {axis for group in cut for axis in group[1:]} | set(() if apart else fixed)
        positions = rest if len(rest) < 3 else [axis for axis in rest if axis not in inner]
    usual = iter({1: "n", 2: "hw", 3: "dhw"}.get(len(positions), "ijklmnobtxyz"))
    windows = (f"{letter}{number or ''}" for number in itertools.count() for letter in "pqrsuv")
    parts = (f"g{number or ''}" for number in itertools.count())
    for axis in flat(before):
        yield (
            axis,
            "c" if axis in channels else next(usual if axis in positions else parts if axis in groups else windows),
        )


def _group_text(group: Group, names: dict[Axis, str]) -> str:
    text = " ".join(names[axis] for axis in group)
    return f"({text})" if group[1:] else text or "1"
