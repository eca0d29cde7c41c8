"""Ops that move, cut or resample values."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from archspec.ops.base import (
    MAX_RANK,
    SPATIAL_RANKS,
    Op,
    OpError,
    Saved,
    Shape,
    SizeError,
    TooSmallError,
    channels_per_group,
    per_axis,
    show_shape,
)
from archspec.ops.fields import AnyCase, Boolean, Count, Integer, Sizes, each, positive, show, whole
from archspec.ops.reach import Binned, Reach, Same, Sampled, Scrambled
from archspec.ops.windows import check_border


def _sample_shape(value: object) -> Shape:
    shape = tuple(map(whole, value)) if isinstance(value, tuple | list) else (whole(value),)
    if not 1 <= len(shape) <= MAX_RANK + 1 or shape.count(-1) > 1 or any(size < 1 and size != -1 for size in shape):
        raise ValueError(f"must be channels and up to {MAX_RANK} sizes, all positive but for one -1, not {show(value)}")
    return shape


def _amount(value: object) -> int | tuple[tuple[int, ...], ...]:
    if not isinstance(value, tuple | list):
        return whole(value)
    # A bare pair can only be the two ends of a single axis; `margins` refuses it on other inputs.
    pairs = value if any(isinstance(pair, tuple | list) for pair in value) else (value,)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"must be a number, or one [before, after] per spatial dimension, not {show(value)}")
    return tuple(tuple(map(whole, pair)) for pair in pairs)


class Identity(Op):
    """Passes its input on."""

    key = "identity"
    kind = "shape"


class Reshaping(Op):
    """An op that gives the same values in the same order."""

    kind = "shape"
    reshapes = True
    keeps_size = False

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Same() if inputs[0] == output else Scrambled()

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return ()


class Flatten(Reshaping):
    """All values of a sample in one dimension."""

    key = "flatten"

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return (math.prod(input),)


class Reshape(Reshaping):
    """The same values in another shape."""

    key = "reshape"

    shape: Annotated[Shape, BeforeValidator(_sample_shape)] = Field(description="One sample's shape; -1 is the rest.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        rest = math.prod(input) // abs(math.prod(self.shape))
        shape = tuple(rest if size == -1 else size for size in self.shape)
        if math.prod(shape) != math.prod(input):
            message = f"cannot reshape {show_shape(input)} ({math.prod(input)} values) to {show_shape(self.shape)}"
            raise SizeError(message, "shape", "the shape is one sample's, without the batch size")
        return shape


class ChannelShuffle(Op):
    """Interleaves the channels of equal groups."""

    key = "channel_shuffle"
    kind = "shape"

    groups: Count = Field(description="Number of groups.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        channels_per_group(input[0], self.groups)
        return input

    def channel_sources(self, channel: int, input: Shape) -> tuple[int, ...]:
        return (channel % self.groups * (input[0] // self.groups) + channel // self.groups,)


class Shift(Op):
    """An op that cuts positions off the ends of a map, or adds some."""

    kind = "shape"
    keeps_size = False

    @abstractmethod
    def starts(self, input: Shape, output: Shape) -> Shape:
        """Where on the input the output starts, along each spatial axis."""

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        starts = self.starts(inputs[0], output)
        if not any(starts) and inputs[0][1:] == output[1:]:
            return Same()
        return Sampled((1,) * len(starts), starts)


class Slice(Shift):
    """`x[start:stop]` along one dimension, as in Python."""

    key = "slice"

    start: Integer = Field(default=0, description="The first index; a negative one counts from the end.")
    stop: Integer | None = Field(default=None, description="The index after the last; the end if not given.")
    dim: Integer = Field(default=0, description="0 is channels, 1 the first spatial dimension.")

    def starts(self, input: Shape, output: Shape) -> Shape:
        return tuple(self.kept(input).start if axis == self.axis(input) else 0 for axis in range(1, len(input)))

    def axis(self, input: Shape) -> int:
        if not -len(input) <= self.dim < len(input):
            message = f"dim {self.dim} is not a dimension of {show_shape(input)}"
            raise OpError(message, "dim", "0 is channels; the batch is not counted")
        return self.dim % len(input)

    def kept(self, input: Shape) -> range:
        """The indexes that remain along `axis`."""
        return range(input[self.axis(input)])[self.start : self.stop]

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        axis, kept = self.axis(input), self.kept(input)
        if not kept:
            stop = "" if self.stop is None else self.stop
            raise OpError(f"the slice {self.start}:{stop} of dimension {axis} of {show_shape(input)} is empty")
        return (*input[:axis], len(kept), *input[axis + 1 :])

    def channel_sources(self, channel: int, input: Shape) -> tuple[int, ...] | None:
        return (self.kept(input)[channel],) if self.axis(input) == 0 else None

    def size_rule(self, inputs: Sequence[Shape], output: Shape) -> Sequence[tuple[int, int]] | None:
        return None if self.axis(inputs[0]) else [(0, 1)] * (len(output) - 1)

    def is_view(self, input: Shape, training: bool) -> bool:
        return True


class Crop(Shift):
    """Cuts spatial dimensions down to the size that another tensor has along them."""

    key = "crop"
    ranks = tuple(range(1, MAX_RANK + 1))

    like: str = Field(description="A reference to the tensor whose size it takes.")
    keep: Annotated[Literal["center", "first", "last"], AnyCase] = Field(
        default="center", description="The positions that stay. From the center, an odd one is cut at the end."
    )
    dim: Integer | None = Field(default=None, description="1 is the first spatial dimension; all if not given.")

    @property
    def size_inputs(self) -> int:
        return 1

    def axes(self, input: Shape) -> tuple[int, ...]:
        if self.dim is None:
            return tuple(range(1, len(input)))
        if not 0 < abs(self.dim) < len(input):
            raise OpError(f"dim {self.dim} is not a spatial dimension of {show_shape(input)}", "dim", "1 is the first")
        return (self.dim % len(input),)

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        like, axes = others[0], self.axes(input)
        if len(like) != len(input) or any(like[axis] > input[axis] for axis in axes):
            message = f"cannot crop {show_shape(input)} to the size of {show_shape(like)}"
            raise SizeError(message, "like", "`upsample: {like: ...}` resizes to any size")
        return tuple(like[axis] if axis in axes else size for axis, size in enumerate(input))

    def starts(self, input: Shape, output: Shape) -> Shape:
        halves = {"first": 0, "center": 1, "last": 2}[self.keep]
        return tuple((size - kept) * halves // 2 for size, kept in zip(input[1:], output[1:], strict=True))

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return (1,) if self.dim is None else (0, 1)

    def is_view(self, input: Shape, training: bool) -> bool:
        return True


class Pad(Shift):
    """Pads the spatial dimensions. A negative amount crops."""

    key = "pad"
    ranks = SPATIAL_RANKS

    amount: Annotated[int | tuple[tuple[int, ...], ...], BeforeValidator(_amount)] = Field(
        description="A number for all sides, or one `[before, after]` per spatial dimension."
    )
    mode: Annotated[Literal["constant", "reflect", "replicate", "circular"], AnyCase] = Field(
        default="constant", description="What fills the border; `constant` is zeros."
    )

    def starts(self, input: Shape, output: Shape) -> Shape:
        return tuple(-before for before, _ in self.margins(input))

    @property
    def pads_with_values(self) -> bool:
        return self.mode != "constant"

    def margins(self, input: Shape) -> tuple[tuple[int, ...], ...]:
        """`(before, after)` for each spatial axis."""
        rank = len(input) - 1
        if isinstance(self.amount, int):
            return ((self.amount, self.amount),) * rank
        if len(self.amount) != rank:
            message = f"amount needs one [before, after] for each of the {rank} spatial dimensions of the input"
            raise OpError(message, "amount", f"for example {show([[0, 1]] * rank)}")
        return self.amount

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        sizes = []
        for size, margin in zip(input[1:], self.margins(input), strict=True):
            if size + sum(min(0, amount) for amount in margin) < 1:
                raise TooSmallError(
                    f"the map shrinks to nothing: {show(margin)} crops all of {show_shape(input)}", "amount"
                )
            if self.mode != "constant" and min(margin) < 0:
                raise OpError(f"a negative amount crops, which `mode: {self.mode}` cannot do", "amount")
            check_border(self.mode, input, size, max(margin), "amount")
            sizes.append(size + sum(margin))
        return (input[0], *sizes)

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,) if self.mode in ("reflect", "replicate") else ())


_LINEAR_MODES = ("linear", "bilinear", "trilinear")
_RADIUS = {"nearest": 0, "linear": 1, "bilinear": 1, "trilinear": 1, "bicubic": 2}
# The ratios of input to output size for which torch ignores the factor. The linear modes do so for equal sizes.
_BY_SIZE = {"nearest": (1, Fraction(1, 2)), "bicubic": ()}


class Upsample(Op):
    """Resizes the spatial dimensions, by `scale`, to `size`, or to the size of `like`."""

    key = "upsample"
    kind = "shape"
    ranks = SPATIAL_RANKS

    scale: Annotated[float | tuple[float, ...], BeforeValidator(each(positive))] | None = Field(
        default=None, description="The factor; the size is rounded down."
    )
    size: Sizes | None = Field(default=None, description="Spatial size of the output.")
    like: str | None = Field(default=None, description="A reference to the tensor whose spatial size it takes.")
    mode: Annotated[Literal["nearest", "linear", "bilinear", "bicubic", "trilinear", "area"], AnyCase] = Field(
        default="nearest", description="The interpolation."
    )
    align_corners: Boolean = Field(default=False, description="Whether the corner positions stay where they are.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        """With `like`, the tensor that it names is the second input."""
        if sum(value is not None for value in (self.scale, self.size, self.like)) != 1:
            raise OpError("upsample needs exactly one of `scale`, `size` and `like`")
        rank = len(input) - 1
        if self.mode not in ("nearest", "area", _LINEAR_MODES[rank - 1]) and (self.mode, rank) != ("bicubic", 2):
            message = f"mode {self.mode} does not fit the {rank} spatial dimensions of {show_shape(input)}"
            raise OpError(message, "mode", f"use `{_LINEAR_MODES[rank - 1]}`")
        if self.align_corners and self.mode in ("nearest", "area"):
            raise OpError(
                f"mode {self.mode} has no corners to align", "align_corners", "use a linear mode or `bicubic`"
            )
        if self.size is not None:
            return (input[0], *per_axis(self.size, input, "size"))
        if self.scale is None:
            if len(others[0]) != len(input):
                raise OpError(f"cannot resize {show_shape(input)} to the size of {show_shape(others[0])}", "like")
            return (input[0], *others[0][1:])
        factors = per_axis(self.scale, input, "scale")
        sizes = tuple(math.floor(size * factor) for size, factor in zip(input[1:], factors, strict=True))
        if min(sizes) < 1:
            raise TooSmallError(
                f"the map shrinks to nothing: {show_shape(input)} scaled by {show(self.scale)}", "scale"
            )
        return (input[0], *sizes)

    @property
    def size_inputs(self) -> int:
        return 0 if self.like is None else 1

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return super().size_sources(inputs) if self.size is None else ()

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,) if self.mode == "area" else ())

    def size_rule(self, inputs: Sequence[Shape], output: Shape) -> Sequence[tuple[int, int]] | None:
        return super().size_rule(inputs, output) if self.like else None

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        if self.mode == "area":
            return Binned()
        sizes = list(zip(inputs[0][1:], output[1:], strict=True))
        if self.align_corners:
            steps = tuple(Fraction(size - 1, wanted - 1) if wanted > 1 else Fraction(0) for size, wanted in sizes)
            return Sampled(steps, (0,) * len(steps), _RADIUS[self.mode])
        steps = tuple(Fraction(size, wanted) for size, wanted in sizes)
        if self.scale is not None:
            steps = tuple(map(self._step, steps, per_axis(self.scale, inputs[0], "scale")))
        offsets = tuple(0 if self.mode == "nearest" else (step - 1) / 2 for step in steps)
        return Sampled(steps, offsets, _RADIUS[self.mode])

    def _step(self, ratio: Fraction, factor: float) -> Fraction:
        """torch places units by the factor as given, not by the `ratio` of the rounded sizes. 0.1 means a tenth."""
        if ratio in _BY_SIZE.get(self.mode, (1,)):
            return ratio
        return 1 / (Fraction(factor).limit_denominator(10**6) or Fraction(factor))
