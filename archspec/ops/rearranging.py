"""Moving axes."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field, PlainSerializer

from archspec.diagnostics import quoted, suggest
from archspec.ops.base import MAX_RANK, Op, OpError, Shape, SizeError, show_shape
from archspec.ops.fields import count, show
from archspec.ops.reach import Reach, Rearranged

Groups = tuple[tuple[str, ...], ...]  # The named axes that make up each axis of a tensor. An axis of 1 has none.

_MOST_AXES = 24  # torch's kernels take 25, with the batch.
_DOTS = "..."
_NAME = r"(?:[A-Za-z]\w*+|1\b|\.\.\.)"
_SIDE = re.compile(rf"(?:\s*+(?:{_NAME}|\((?:\s*+{_NAME})*+\s*+\)))++\s*+", re.ASCII)
_EXAMPLE = "a pattern names one sample's axes, without the batch: `c h w -> c (h w)`"


class Solved(NamedTuple):
    """A named axis whose size is that of an axis of an input, divided by the sizes of other named axes."""

    name: str
    input: int  # 1 is the tensor that `like` names.
    axis: int
    divisors: tuple[str, ...]


class Plan(NamedTuple):
    """Split the input into the axes of `left`, permute those by `order`, and join them as `right` says."""

    left: Groups
    right: Groups
    sizes: dict[str, int]  # Of all named axes, for the shapes that it was made for.
    solved: tuple[Solved, ...]  # In order, those whose sizes follow from the tensors that run.

    @property
    def order(self) -> tuple[int, ...]:
        names = [name for group in self.left for name in group]
        return tuple(names.index(name) for group in self.right for name in group)


def _sizes(value: object) -> tuple[tuple[str, int], ...]:
    if not isinstance(value, Mapping):
        raise ValueError(f"must map axes to sizes, as in {{p: 2}}, not {show(value)}")
    return tuple(sorted((str(name), count(size)) for name, size in value.items()))


class Rearrange(Op):
    """Splits, moves and joins axes, in einops' notation for one sample."""

    key = "rearrange"
    kind = "shape"
    keeps_size = False
    moves_axes = True

    pattern: str = Field(
        description="Such as `c h w -> c (h w)`. `1` is an axis of size 1, and `...` any number of axes."
    )
    sizes: Annotated[tuple[tuple[str, int], ...], BeforeValidator(_sizes), PlainSerializer(dict)] = Field(
        default=(), description="The sizes of named axes, as in `{p: 2, q: 2}`."
    )
    like: str | None = Field(default=None, description="A reference to the tensor whose spatial size the result has.")

    @property
    def size_inputs(self) -> int:
        return 0 if self.like is None else 1

    @property
    def passes_values(self) -> bool:
        return True

    def plan(self, *inputs: Shape) -> Plan:
        """With `like`, the tensor that it names is the second input."""
        return _plan(self, inputs)

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        plan = self.plan(input, *others)
        return tuple(math.prod(plan.sizes[name] for name in group) for group in plan.right)

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Rearranged(self.plan(*inputs))

    def is_view(self, input: Shape, training: bool) -> bool:
        """Unless it joins axes that were not neighbours."""
        left, right = _parse(self.pattern)
        before = " ".join(["", *(name for group in left for name in group), ""])
        return all(" ".join(["", *group, ""]) in before for group in right if group)

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return sorted({each.input for each in self.plan(*inputs).solved if each.axis})


@lru_cache(maxsize=1024)
def _parse(pattern: str) -> tuple[Groups, Groups]:
    """A `...` in brackets is `(...)`, to tell it from one that stands for axes of their own."""
    if number := re.search(r"\b(?!1\b)\d+\b", pattern):
        hint = f"name the axis, and give `sizes: {{p: {number[0][:20]}}}`"
        raise OpError("an axis of a pattern cannot be a number other than 1", "pattern", hint, number.span())
    sides = pattern.split("->")
    if len(sides) != 2 or not all(map(_SIDE.fullmatch, sides)):
        hint = "name the axis, and give its size in `sizes`" if "$" in pattern else _EXAMPLE
        raise OpError(f"{quoted(pattern)} is not a pattern", "pattern", hint)
    left, right = (tuple(map(_group, re.findall(rf"\(.*?\)|{_NAME}", side, re.DOTALL))) for side in sides)
    before, after = ([name.strip("()") for group in side for name in group] for side in (left, right))
    if max(len(before), len(after)) > _MOST_AXES - MAX_RANK:
        raise OpError(f"a pattern has at most {_MOST_AXES - MAX_RANK} axes on each side", "pattern")
    for name in before + after:
        if before.count(name) != 1 or after.count(name) != 1:
            hint = "rearrange keeps every value; `formula` reduces over axes, and `upsample` repeats values"
            raise OpError(f"the axis {quoted(name)} must be on each side of the pattern once", "pattern", hint)
    return left, right


def _group(written: str) -> tuple[str, ...]:
    names = (name for name in re.findall(_NAME, written) if name != "1")
    return tuple(f"({name})" if name == _DOTS and written != _DOTS else name for name in names)


def _spelled(side: Groups, dots: Sequence[str]) -> Groups:
    groups: list[tuple[str, ...]] = []
    for group in side:
        if group == (_DOTS,):
            groups += [(name,) for name in dots]
        else:
            groups.append(tuple(each for name in group for each in (dots if name == f"({_DOTS})" else [name])))
    return tuple(groups)


def _sides(pattern: str, input: Shape, like: Shape | None) -> tuple[Groups, Groups]:
    """Both sides, with a name for each axis that `...` stands for. In brackets, only `like` tells their number."""
    left, right = _parse(pattern)
    length = len(like) - len(right) + 1 if like and (_DOTS,) not in left else len(input) - len(left) + 1
    dots = [f"_{place}" for place in range(length)]
    left, right = _spelled(left, dots), _spelled(right, dots)
    if len(left) != len(input):
        message = f"the pattern reads {len(left)} axes, but the input {show_shape(input)} has {len(input)}"
        raise OpError(message, "pattern", _EXAMPLE)
    if not 1 <= len(right) <= MAX_RANK + 1:
        raise OpError(f"a tensor has channels and at most {MAX_RANK} more axes, but this has {len(right)}", "pattern")
    if like and len(like) != len(right):
        raise OpError(f"the result has {len(right)} axes, so it cannot have the size of {show_shape(like)}", "like")
    return left, right


@lru_cache(maxsize=1024)
def _plan(op: Rearrange, inputs: tuple[Shape, ...]) -> Plan:
    like = inputs[1] if inputs[1:] else None
    left, right = _sides(op.pattern, inputs[0], like)
    names = [name for group in left for name in group]
    sizes = dict(op.sizes)
    for name in sizes.keys() - names:
        raise OpError(f"the pattern has no axis {quoted(name)}", "sizes", suggest(name, names, "axes"))
    products = [_Product(group, 0, axis) for axis, group in enumerate(left)]
    if like:
        products += [_Product(group, 1, axis) for axis, group in enumerate(right) if axis]
    solved = _solve(products, sizes, inputs)
    return Plan(left, right, sizes, solved)


class _Product(NamedTuple):
    """The sizes of the axes in `group` multiply to the size of one axis of an input."""

    group: tuple[str, ...]
    input: int
    axis: int

    def unknown(self, sizes: Mapping[str, int]) -> list[str]:
        return [name for name in self.group if name not in sizes]


def _solve(products: list[_Product], sizes: dict[str, int], inputs: Sequence[Shape]) -> tuple[Solved, ...]:
    """Fills in `sizes`, one unknown at a time: with `p: 2`, `(h p)` on an axis of 8 gives `h: 4`."""
    solved = []
    while products:
        product = min(products, key=lambda each: len(each.unknown(sizes)))
        products.remove(product)
        group, source, axis = product
        unknown = product.unknown(sizes)
        if len(unknown) > 1:
            hint = f"give `sizes: {{{unknown[-1]}: ...}}`, or `like` for the result's spatial size"
            raise OpError(f"the sizes in ({' '.join(group)}) cannot be told from their product", "pattern", hint)
        size = inputs[source][axis]
        known = math.prod(sizes.get(name, 1) for name in group)
        fits = size % known == 0 if unknown else size == known
        if not fits:
            need = f"a multiple of {known}" if unknown else known
            message = f"({' '.join(group) or 1}) must be {need}, but is {size} in {show_shape(inputs[source])}"
            raise (SizeError if axis else OpError)(message, "like" if source else "pattern")
        for name in unknown:
            sizes[name] = size // known
            solved.append(Solved(name, source, axis, tuple(other for other in group if other != name)))
    return tuple(solved)
