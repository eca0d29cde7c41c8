"""What every op declares: its fields, shape rule, weights, work, and which inputs an output depends on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from archspec.ops.fields import Fields, show
from archspec.ops.reach import Reach, Same

Shape = tuple[int, ...]  # One sample: channels, then up to MAX_RANK spatial sizes.
Kind = Literal[
    "convolution", "linear", "attention", "pooling", "normalization", "activation", "regularization", "shape", "join",
    "formula", "recurrent", "embedding", "transform", "custom",
]  # fmt: skip

Role = Literal[
    "kernel",  # Each output sums `fan_in` products with it.
    "gain",  # A factor for each channel.
    "bias",  # An offset for each channel.
    "table",  # One vector for each id.
    "free",  # Trained, with no fixed meaning.
    "mean",
    "variance",
    "counter",  # A whole number.
    "constant",  # Stored, and never changed.
]

MAX_RANK = 5
SPATIAL_RANKS: tuple[int, ...] = (1, 2, 3)  # Those of torch's convolutions and pools.
INDEX = 2  # An index takes the room of two values.
Item = TypeVar("Item", int, float)


class Stored(NamedTuple):
    """A tensor in an op's `state_dict`."""

    shape: Shape
    role: Role
    fan_in: int = 1

    @property
    def trained(self) -> bool:
        return self.role in ("kernel", "gain", "bias", "table", "free")


class Saved(NamedTuple):
    """What autograd keeps of one op for the backward pass, apart from weights."""

    inputs: Sequence[int] = ()  # By their places among the op's inputs.
    output: bool = False
    per_sample: int = 0  # The float32 values in its masks, indexes, statistics and partial results.
    per_batch: int = 0  # The same, where the batch's size makes no difference.


class OpError(Exception):
    """An op cannot run as written on its input. `span` is the part of the field's text that is to blame."""

    limit = False  # Whether it exceeds a limit on the work of checking.

    def __init__(
        self, message: str, field: str | None = None, hint: str | None = None, span: tuple[int, int] | None = None
    ) -> None:
        super().__init__(message)
        self.field = field
        self.hint = hint
        self.span = span


class SizeError(OpError):
    """An op cannot run on its input's spatial size, so another input size might work."""


class TooSmallError(SizeError):
    """A map is too small for an op, as it is for any smaller input."""


class Op(Fields):
    """One operation. The defaults describe a weightless op that treats each value alone.

    The docstring of a final class is the op's entry in the manual. A bare argument sets its first field.
    """

    key: ClassVar[str]
    kind: ClassVar[Kind]
    ranks: ClassVar[tuple[int, ...]] = tuple(range(MAX_RANK + 1))  # The numbers of spatial dimensions that it accepts.
    label: ClassVar[str] = ""  # Its name in a picture, where that is not its key.
    reads_bundle: ClassVar[bool] = False  # Whether a bundle's members can be its inputs.
    reshapes: ClassVar[bool] = False  # Whether it gives the same values in the same order.
    keeps_size: ClassVar[bool] = True  # Whether its output has the spatial size of its `size_sources`.
    moves_axes: ClassVar[bool] = False  # Whether positions can become channels, or an axis can come or go.
    needs_equal_shapes: ClassVar[bool] = False  # Whether it refuses inputs that torch would broadcast.
    is_random: ClassVar[bool] = False  # Whether it draws random numbers in training.

    @classmethod
    def restore(cls, fields: Mapping[str, Any]) -> Self:
        """The op that `model_dump` gave these fields for."""
        return cls(**fields)

    @property
    def title(self) -> str:
        """Its name in a picture."""
        return self.label or self.key.replace("_", " ")

    @property
    def passes_values(self) -> bool:
        """Whether in eval mode it gives all the values of its first input, perhaps in other places."""
        return self.reshapes or self.kind == "regularization"

    @property
    def pads_with_values(self) -> bool:
        """Whether what it reads beyond the border comes from the map, and is no constant."""
        return False

    @property
    def final_activation(self) -> str:
        """`softmax`, `log_softmax` or `sigmoid` if it ends in that function, and else nothing."""
        return self.key if self.key in ("softmax", "log_softmax", "sigmoid") else ""

    @property
    def is_activation(self) -> bool:
        """Whether it does nothing else, so that its input is what the function gets."""
        return self.kind == "activation"

    @property
    def size_inputs(self) -> int:
        """How many of its last inputs lend only their size. It reads the values of the others."""
        return 0

    def check_members(self, names: Sequence[str]) -> None:
        """Raises OpError for a bundle whose names show that it is meant otherwise than it would be read."""

    def infer(self, *inputs: Shape) -> Shape:
        """The output's shape. Raises OpError wherever torch would refuse."""
        rank = len(inputs[0]) - 1
        if rank not in self.ranks:
            if self.ranks == (0,):
                message = f"{self.key} needs a flat input, but gets {show_shape(inputs[0])}"
                raise OpError(message, hint=self.flat_hint(inputs[0]))
            message = f"{self.key} cannot run on {show_shape(inputs[0])}, which has {rank or 'no'} spatial dimensions"
            raise OpError(message, hint=self.rank_hint(inputs[0]))
        return self.output_shape(*inputs)

    def flat_hint(self, input: Shape) -> str:
        return "put `flatten` before it"

    def rank_hint(self, input: Shape) -> str | None:
        return None if input[1:] else "move it before `flatten`, or put `reshape` before it"

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return input

    def stored(self, input: Shape) -> dict[str, Stored]:
        """Its weights and buffers, by their names in `state_dict`. `input` is its first input."""
        return {}

    def weights(self, input: Shape) -> dict[str, Shape]:
        """The stored tensors that are trained."""
        return {name: tensor.shape for name, tensor in self.stored(input).items() if tensor.trained}

    def parameters(self, input: Shape) -> int:
        return sum(map(math.prod, self.weights(input).values()))

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        """Multiplies for one sample. Only those that are summed count: convolutions and products of matrices."""
        return 0

    def links(self, inputs: Sequence[Shape], output: Shape) -> int:
        """As LeCun counts them: the values read through a weight or a pool's window, and one for each biased output."""
        is_biased = any(tensor.role == "bias" for tensor in self.stored(inputs[0]).values())
        return self.macs(inputs, output) + (math.prod(output) if is_biased else 0)

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        """What autograd keeps. An op that only moves values needs nothing."""
        return Saved() if self.kind == "shape" else Saved(range(len(inputs)))

    def workspace(self, inputs: Sequence[Shape], output: Shape) -> int:
        """The values of one sample's partial results that are alive beside its output, in eval mode."""
        return 0

    def is_view(self, input: Shape, training: bool) -> bool:
        """Whether its output lies in its first input's memory."""
        return self.reshapes

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        """Which positions of its inputs an output position depends on."""
        return Same()

    def channel_sources(self, channel: int, input: Shape) -> range | tuple[int, ...] | None:
        """The input channels that an output channel reads. None, for every channel, means just its own."""
        return None

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        """The places of the inputs whose spatial size decides the output's size."""
        return range(len(inputs) - self.size_inputs if self.size_inputs else 0, len(inputs))

    def size_rule(self, inputs: Sequence[Shape], output: Shape) -> Sequence[tuple[int, int]] | None:
        """For each spatial axis `(offset, stride)`, if at any size the output's is `(size + offset) // stride`."""
        return [(0, 1)] * (len(output) - 1) if self.keeps_size else None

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
