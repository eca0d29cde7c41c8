"""Where the axes of a map are in a tensor whose axes were split, joined or moved, as for tokens and windows.

Fields stay with the map that the tensor came from. A position along each of the tensor's axes is a number in mixed
radix, and each of its digits is either a digit of a position on that map, or free: it says nothing of the place.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from archspec.ops.base import Shape
from archspec.ops.rearranging import Plan

FREE = -1


class Digit(NamedTuple):
    size: int
    axis: int = FREE  # Of the map, where 0 is the first spatial one.
    place: int = 1


LENGTHENED = Digit(2, -2)  # Marks an axis that has further positions, such as a class token. It cannot be split.

Group = tuple[Digit, ...]  # The most significant first. No digit has size 1.
# A group for each of the tensor's axes, empty if all its digits are free. None: the tensor is the map itself.
Layout = tuple[Group, ...] | None


def spelled(layout: Layout, shape: Shape) -> list[Group]:
    """With every digit written out."""
    if layout is None:
        layout = ((), *(fused([Digit(size, axis)]) for axis, size in enumerate(shape[1:])))
    return [group or fused([Digit(size)]) for group, size in zip(layout, shape, strict=True)]


def fused(digits: Sequence[Digit]) -> Group:
    group: list[Digit] = []
    for digit in digits:
        if (
            group
            and group[-1].axis == digit.axis
            and (digit.axis == FREE or group[-1].place == digit.place * digit.size)
        ):
            group[-1] = digit._replace(size=group[-1].size * digit.size)
        elif digit.size > 1:
            group.append(digit)
    return tuple(group)


def map_sizes(groups: Sequence[Group], rank: int) -> Shape:
    return tuple(
        math.prod(digit.size for group in groups for digit in group if digit.axis == axis) for axis in range(rank)
    )


def rearranged(groups: Sequence[Group], plan: Plan) -> list[Group] | None:
    """None if the pattern splits an axis elsewhere than between or within its digits."""
    if any(LENGTHENED in group for group in groups):
        return None
    named: dict[str, list[Digit]] = {}
    for names, group in zip(plan.left, groups, strict=True):
        digits = list(group)
        for name in reversed(names):
            named[name], rest = [], plan.sizes[name]
            while rest > 1:
                digit = digits.pop()
                if max(rest, digit.size) % (taken := min(rest, digit.size)):
                    return None
                if taken < digit.size:
                    digits.append(Digit(digit.size // taken, digit.axis, digit.place * taken))
                named[name].insert(0, digit._replace(size=taken))
                rest //= taken
    return [fused([digit for name in names for digit in named[name]]) for names in plan.right]


def pooled(groups: Sequence[Group], axes: Collection[int], rank: int) -> tuple[list[Group], list[int], bool]:
    """Mix all positions along some of the tensor's axes, which pools the map in blocks.

    Gives the groups on the pooled map, the size of a block along each of its axes, and whether the blocks hold no more
    than was mixed.
    """
    mixed = [groups[axis] for axis in axes]
    digits = [digit for group in mixed for digit in group]
    blocks = [max([at.place * at.size for at in digits if at.axis == axis], default=1) for axis in range(rank)]

    def after(digit: Digit) -> Digit:
        if digit.axis < 0:
            return digit
        block = blocks[digit.axis]
        return Digit(digit.size) if digit.place < block else digit._replace(place=digit.place // block)

    return [fused(list(map(after, group))) for group in groups], blocks, map_sizes(mixed, rank) == tuple(blocks)
