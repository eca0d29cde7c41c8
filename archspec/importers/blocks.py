"""The standard blocks that stand for one traced op, since the model looks up in a table what they build from slices."""

from typing import ClassVar

from archspec.ops.base import Kind, Op, Shape, Stored


class RelativeBias(Op):
    """Gives a value for each head, query and key."""

    key = "relative_bias"
    kind: ClassVar[Kind] = "formula"

    heads: int
    window: tuple[int, int]
    mirrored: bool = False  # Only the distance along each axis counts.
    stride: int = 1  # Between the queries.
    class_token: bool = False

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        height, width = self.window
        queries = len(range(0, height, self.stride)) * len(range(0, width, self.stride))
        class_tokens = 1 if self.class_token else 0
        return self.heads, queries + class_tokens, height * width + class_tokens

    def stored(self, input: Shape) -> dict[str, Stored]:
        sizes = (size if self.mirrored else 2 * size - 1 for size in self.window)
        ends = {"ends": Stored((self.heads, 3), "bias")} if self.class_token else {}
        return {"table": Stored((self.heads, *sizes), "bias")} | ends


class RelativeAttention(RelativeBias):
    """Reads what `attention` does, with the axes channels, windows and positions."""

    key = "relative_attention"
    kind = "attention"
    reads_bundle = True

    shift: int = 0
    rows: int = 1  # Of shifted windows.

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return others[-1][0] if others else input[0] // 3, *input[1:]
