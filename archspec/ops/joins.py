"""The ops that only constructs make: the network's inputs, and the joins of branches."""

import math
from abc import abstractmethod
from collections.abc import Sequence

from archspec.ops.base import Op, OpError, Saved, Shape
from archspec.ops.reach import Reach, Stacked

_SIZE_HINT = "check each branch's strides and padding; after rounding, `upsample: {like: NAME}` restores a size"


class MismatchError(OpError):
    """Two inputs of a join do not fit. The caller knows their names."""

    def __init__(self, need: str, first: int, second: int, hint: str) -> None:
        super().__init__(need, hint=hint)
        self.culprits = (first, second)


class Input(Op):
    """An input of the network."""

    key = "input"
    kind = "shape"


class Join(Op):
    kind = "join"

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        for index, other in enumerate(others, start=1):
            if len(other) != len(input):
                raise MismatchError("the same number of dimensions", 0, index, "`flatten` all branches or none")
        return self.joined((input, *others))

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved()

    @abstractmethod
    def joined(self, inputs: tuple[Shape, ...]) -> Shape:
        """The shape that results from inputs of equal rank."""


class Concat(Join):
    """Joins the branches' channels, in the order written."""

    key = "concat"

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Stacked()

    def joined(self, inputs: tuple[Shape, ...]) -> Shape:
        sizes = inputs[0][1:]
        for index, shape in enumerate(inputs):
            if shape[1:] != sizes:
                raise MismatchError("equal spatial sizes", 0, index, _SIZE_HINT)
        return (sum(shape[0] for shape in inputs), *sizes)


class Add(Join):
    """Adds branches of equal shape."""

    key = "add"
    needs_equal_shapes = True

    def joined(self, inputs: tuple[Shape, ...]) -> Shape:
        for index, shape in enumerate(inputs):
            if shape != inputs[0]:
                hint = _SIZE_HINT if shape[0] == inputs[0][0] else "make the channels equal"
                raise MismatchError("equal shapes", 0, index, hint)
        return inputs[0]


class Multiply(Join):
    """Multiplies branches of equal rank; sizes of 1 are broadcast."""

    key = "multiply"

    def joined(self, inputs: tuple[Shape, ...]) -> Shape:
        for sizes in zip(*inputs, strict=True):
            for index, size in enumerate(sizes):
                if size not in (1, max(sizes)):
                    first, second = sorted((index, sizes.index(max(sizes))))
                    hint = "a gate needs the channels of what it gates (`$in_channels` in a block), or 1"
                    raise MismatchError("sizes that are equal or 1", first, second, hint)
        return tuple(map(max, zip(*inputs, strict=True)))

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved(range(len(inputs)), per_sample=math.prod(output) * (len(inputs) - 2))
