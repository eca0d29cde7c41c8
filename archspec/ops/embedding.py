"""The lookup of ids."""

import math
from collections.abc import Sequence

from pydantic import Field

from archspec.ops.base import INDEX, MAX_RANK, Op, OpError, Saved, Shape, Stored
from archspec.ops.fields import Count, Integer
from archspec.ops.reach import Mixed, Reach, Read

MAX_IDS = 2**24  # float32 holds every whole number up to here.


class Embedding(Op):
    """Looks up a learned vector for each id: a flat tensor of L ids gives `out` x L."""

    key = "embedding"
    kind = "embedding"
    ranks = tuple(range(MAX_RANK))
    keeps_size = False
    moves_axes = True

    count: Count = Field(description="Number of ids, which run from 0 to `count - 1`.")
    out: Count = Field(description="Output channels.")
    padding: Integer | None = Field(default=None, description="An id whose vector starts as zeros and is not trained.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if self.count > MAX_IDS:
            raise OpError(f"an embedding takes at most {MAX_IDS:,} ids, not {self.count:,}", "count")
        if self.padding is not None and not -self.count <= self.padding < self.count:
            raise OpError(f"`padding` must be an id from 0 to {self.count - 1}, not {self.padding}", "padding")
        return (self.out, *input)

    def stored(self, input: Shape) -> dict[str, Stored]:
        return {"weight": Stored((self.count, self.out), "table")}

    def links(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output)

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved(per_sample=INDEX * math.prod(inputs[0]))

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Mixed((Read(0, (), (None, *range(len(inputs[0])))),))
