"""What every op declares: its fields, shape rule, weights, work, and which inputs an output depends on."""

import math
from typing import ClassVar, Literal, TypeVar

from archspec.ops.fields import Fields, show

Shape = tuple[int, ...]  # One sample: channels, then 0 to 3 spatial sizes.
Kind = Literal["convolution", "linear", "pooling", "normalization", "activation", "regularization", "shape", "join"]

# Which input positions an output position depends on.
Reach = Literal[
    "point",  # The same position.
    "window",  # A sliding window: see `Sliding.windows`.
    "spread",  # The transpose of a sliding window.
    "resize",  # A share of the input that follows from the two sizes.
    "shift",  # One position, at an offset.
    "global",  # All positions, and none in particular.
    "statistics",  # The same position, scaled by statistics of all positions.
    "scramble",  # The spatial axes lose their meaning.
]

SPATIAL_RANKS = (1, 2, 3)
Item = TypeVar("Item", int, float)


class OpError(Exception):
    """An op cannot run as written on its input."""

    def __init__(self, message: str, field: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.field = field
        self.hint = hint


class SizeError(OpError):
    """An op cannot run on its input's spatial size, so another input size might work."""


class Op(Fields):
    """One operation. The defaults describe a weightless op that treats each value alone.

    The docstring of a final class is the op's entry in the manual. A bare argument sets its first field.
    """

    key: ClassVar[str]
    kind: ClassVar[Kind]
    ranks: ClassVar[tuple[int, ...]] = (0, 1, 2, 3)  # The numbers of spatial dimensions that it accepts.
    reach: ClassVar[Reach] = "point"

    def infer(self, *inputs: Shape) -> Shape:
        """The output's shape. Raises OpError wherever torch would refuse."""
        rank = len(inputs[0]) - 1
        if rank not in self.ranks:
            if self.ranks == (0,):
                message = f"{self.key} needs a flat input, but gets {show_shape(inputs[0])}"
                raise OpError(message, hint="put `flatten` before it")
            message = f"{self.key} cannot run on {show_shape(inputs[0])}, which has {rank or 'no'} spatial dimensions"
            raise OpError(message, hint=None if rank else "move it before `flatten`, or put `reshape` before it")
        return self.output_shape(*inputs)

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return input

    def weights(self, input: Shape) -> dict[str, Shape]:
        """The trainable tensors, by their names in `state_dict`."""
        return {}

    def buffers(self, input: Shape) -> dict[str, Shape]:
        """The stored tensors that are not trained."""
        return {}

    def parameters(self, input: Shape) -> int:
        return sum(map(math.prod, self.weights(input).values()))

    def macs(self, input: Shape, output: Shape) -> int:
        """Multiplies for one sample. Only convolutions and linear layers count."""
        return 0

    def channel_sources(self, channel: int, input: Shape) -> range | tuple[int, ...] | None:
        """The input channels that an output channel reads. None, for every channel, means just its own."""
        return None

    def sets_size(self) -> bool:
        """Whether the output's spatial size is the same for every input size."""
        return False

    def idle_fields(self) -> dict[str, str]:
        """The fields that other fields rob of their effect, each with the reason."""
        return {}


def show_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def per_axis(value: Item | tuple[Item, ...], input: Shape, field: str) -> tuple[Item, ...]:
    """A field's value for each spatial dimension of `input`."""
    rank = len(input) - 1
    if not isinstance(value, tuple):
        return (value,) * rank
    if len(value) != rank:
        message = f"{field} is {show(value)}, but the input {show_shape(input)} has {rank} spatial dimensions"
        raise OpError(message, field, "give one number, or one for each spatial dimension")
    return value


def channels_per_group(channels: int, groups: int, which: str = "input") -> int:
    if channels % groups:
        message = f"{groups} groups do not divide the {channels} {which} channels"
        raise OpError(message, "groups", "the channels must be a multiple of `groups`")
    return channels // groups


def group_sources(channel: int, inputs: int, outputs: int, groups: int) -> range:
    """The input channels in the same group as an output channel."""
    start = channel // (outputs // groups) * (inputs // groups)
    return range(start, start + inputs // groups)
