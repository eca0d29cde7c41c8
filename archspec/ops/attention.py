"""Attention."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from archspec.ops.base import MAX_RANK, Op, OpError, Saved, Shape, SizeError, show_shape
from archspec.ops.fields import Boolean, Count, Number, Probability, each, show, whole
from archspec.ops.reach import Mixed, Reach, Read


class Operands(NamedTuple):
    """The query, key and value of one sample. Each has its channels head by head."""

    query: Shape
    key: Shape
    value: Shape
    over: tuple[int, ...]  # The query's axes that it attends along, ascending.
    scale: float

    @property
    def apart(self) -> tuple[int, ...]:
        """The spatial axes along which positions do not meet. With any, all three have the same rank."""
        return tuple(axis for axis in range(1, len(self.query)) if axis not in self.over)

    @property
    def pairs(self) -> int:
        """How often a query meets a key, in one head."""
        keys = math.prod(self.key[1:]) // math.prod(self.key[axis] for axis in self.apart)
        return math.prod(self.query[1:]) * keys


class Attention(Op):
    """Scaled dot-product attention, without weights. It reads a bundle of query, key and value, or one tensor whose
    channels are those three in thirds. The result has the query's positions and the value's channels.
    """

    key = "attention"
    kind = "attention"
    ranks = tuple(range(1, MAX_RANK + 1))
    reads_bundle = True
    is_random = True

    heads: Count = Field(default=1, description="Number of heads. Channels are laid out head by head.")
    scale: Number | None = Field(default=None, description="Factor on the scores; else 1 / sqrt(a head's width).")
    dropout: Probability = Field(default=0.0, description="The probability that a weight is dropped in training.")
    over: Annotated[int | tuple[int, ...], BeforeValidator(each(whole))] | None = Field(
        default=None, description="The spatial axes to attend along, of which 1 is the first; all if not given."
    )
    causal: Boolean = Field(default=False, description="Whether each position attends only to itself and earlier ones.")

    def check_members(self, names: Sequence[str]) -> None:
        for roles in (["query", "key", "value"], ["queries", "keys", "values"], ["q", "k", "v"]):
            if sorted(names) == sorted(roles) and list(names) != roles:
                message = f"attention reads its bundle by position, but the members are {', '.join(names)}"
                raise OpError(message, hint=f"write them in the order {', '.join(roles)}")

    def layout(self, *inputs: Shape) -> Operands:
        if len(inputs) == 1:
            if inputs[0][0] % 3:
                hint = "put `pointwise: 3 * $channels` before it, or give it a bundle of the three"
                raise OpError(f"{inputs[0][0]} channels cannot be query, key and value in thirds", hint=hint)
            inputs = ((inputs[0][0] // 3, *inputs[0][1:]),) * 3
        if len(inputs) != 3:
            raise OpError(f"attention needs a bundle of query, key and value, but this one has {len(inputs)} members")
        query, key, value = inputs
        for name, channels in (("query", query[0]), ("value", value[0])):
            if channels % self.heads:
                raise OpError(f"{self.heads} heads do not divide the {channels} channels of the {name}", "heads")
        scale = (query[0] // self.heads) ** -0.5 if self.scale is None else self.scale
        return Operands(query, key, value, self._axes(query), scale)

    def _axes(self, query: Shape) -> tuple[int, ...]:
        spatial = range(1, len(query))
        if self.over is None:
            return tuple(spatial)
        written = self.over if isinstance(self.over, tuple) else (self.over,)
        axes = {axis + len(query) if axis < 0 else axis for axis in written}
        if not axes or len(axes) < len(written) or not axes <= set(spatial):
            message = f"`over` must list different spatial axes of {show_shape(query)}, not {show(self.over)}"
            raise OpError(message, "over", "1 is the first spatial axis, and -1 the last")
        return tuple(sorted(axes))

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        layout = self.layout(input, *others)
        query, key, value = layout[:3]
        shapes = f"the query is {show_shape(query)}, the key {show_shape(key)} and the value {show_shape(value)}"
        order = "the bundle's members are query, key and value, in that order"
        if query[0] != key[0]:
            raise OpError(f"query and key need equal channels, but {shapes}", hint=order)
        if key[1:] != value[1:] or len(key) == 1:
            raise SizeError(f"key and value need the same positions, but {shapes}", hint=order)
        if self.over is not None and (len(key) != len(query) or any(key[at] != query[at] for at in layout.apart)):
            raise SizeError(f"the axes that it does not attend along need equal sizes, but {shapes}", "over")
        return (value[0], *query[1:])

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return (0,)

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        apart = self.layout(*inputs).apart
        axes = range(len(output))
        reads = [Read(0, (0,), tuple(axes))]
        for place in range(len(inputs))[-2:]:  # The key and the value.
            mixed = tuple(axis for axis in range(len(inputs[place])) if axis not in apart)
            reads.append(Read(place, mixed, tuple(axis if axis in apart else None for axis in axes)))
        return Mixed(tuple(reads), is_bound=self.causal)

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        layout = self.layout(*inputs)
        return layout.pairs * (layout.key[0] + layout.value[0])

    def _scores(self, layout: Operands, dropout: float) -> int:
        """The weights that torch holds for one sample: none where its fused kernel runs on the CPU."""
        return self.heads * layout.pairs if dropout or layout.key[0] != layout.value[0] else 0

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        layout = self.layout(*inputs)
        if scores := self._scores(layout, self.dropout):
            return Saved(per_sample=sum(map(math.prod, layout[:3])) + scores * (3 if self.dropout else 1))
        return Saved(range(len(inputs)), True, self.heads * math.prod(output[1:]))

    def workspace(self, inputs: Sequence[Shape], output: Shape) -> int:
        # A map is copied to put its channels last, where tokens already have them.
        return sum(math.prod(shape) for shape in inputs if len(shape) > 2) + 2 * self._scores(self.layout(*inputs), 0)
