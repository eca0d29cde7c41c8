"""Convolutions and fully connected layers."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from archspec.ops.base import (
    MAX_RANK,
    SPATIAL_RANKS,
    Op,
    OpError,
    Saved,
    Shape,
    Stored,
    TooSmallError,
    channels_per_group,
    group_sources,
    per_axis,
    show_shape,
)
from archspec.ops.fields import (
    AnyCase,
    Boolean,
    ConvPadding,
    Count,
    Margins,
    Number,
    Sizes,
    boolean,
    natural,
    positive,
    show,
)
from archspec.ops.reach import Reach, Spread
from archspec.ops.windows import Sliding, Window, check_border, resolve_windows


def _connections(value: object) -> tuple[tuple[int, ...], ...]:
    if not isinstance(value, tuple | list) or not all(isinstance(row, tuple | list) and row for row in value):
        raise ValueError(f"must hold a list of input maps for each output map, not {show(value)}")
    return tuple(tuple(map(natural, row)) for row in value)


def _standardize(value: object) -> bool | float:
    if isinstance(value, bool | str):
        return boolean(value)
    if positive(value) >= 1:
        raise ValueError(f"must be true, false or an `eps` below 1, not {show(value)}")
    return positive(value)


Out = Annotated[Count, Field(description="Output channels.")]
Kernel = Annotated[Sizes, Field(description="Size of the kernel.")]
Stride = Annotated[Sizes, Field(description="Step between positions.")]
Dilation = Annotated[Sizes, Field(description="Spacing of the kernel's elements, for an atrous convolution.")]
Groups = Annotated[Count, Field(description="Groups of a grouped convolution; `$channels` makes it depthwise.")]
Bias = Annotated[Boolean, Field(description="Whether to add a learned bias.")]
BiasInit = Annotated[Number | None, Field(description="The bias's initial value, instead of PyTorch's random one.")]
Init = Annotated[
    Literal["pytorch", "he", "xavier", "trunc_normal", "zeros"],
    AnyCase,
    Field(description="The weights' initialisation."),
]
INITS: tuple[str, ...] = get_args(get_args(Init)[0])
Connections = Annotated[tuple[tuple[int, ...], ...], BeforeValidator(_connections)]

_NO_BIAS = {"bias_init": "`bias` is false"}


def _with_bias(weight: Shape, bias: bool, out: int) -> dict[str, Stored]:
    kernel = {"weight": Stored(weight, "kernel", math.prod(weight) // out)}
    return {**kernel, "bias": Stored((out,), "bias")} if bias else kernel


class Conv(Sliding):
    """Convolution."""

    key = "conv"
    kind = "convolution"
    ranks = tuple(range(1, MAX_RANK + 1))

    out: Out
    kernel: Kernel
    stride: Stride = 1
    padding: ConvPadding = Field(
        default=0,
        description="Zeros on each side, or `valid`, `same`, `same_tf`, or `causal` for all of them in front.",
    )
    dilation: Dilation = 1
    groups: Groups = 1
    bias: Bias = True
    init: Init = "pytorch"
    bias_init: BiasInit = None
    connections: Connections | None = Field(default=None, description="The input maps that each output map reads.")
    padding_mode: Annotated[Literal["zeros", "reflect", "replicate", "circular"], AnyCase] = Field(
        default="zeros", description="What fills the padding."
    )
    standardize: Annotated[bool | float, BeforeValidator(_standardize)] = Field(
        default=False,
        description="Whether each filter is used with mean 0 and variance 1. A number is the `eps`; `true` means 1e-6.",
    )

    @property
    def weight_eps(self) -> float:
        """What standardisation adds to the variance of a filter; 0 if there is none."""
        return 1e-6 if self.standardize is True else float(self.standardize)

    @property
    def pads_with_values(self) -> bool:
        return self.padding_mode != "zeros"

    def windows(self, input: Shape) -> tuple[Window, ...]:
        return resolve_windows(input, self.kernel, self.stride, self.padding, self.dilation)

    def is_pointwise(self, input: Shape) -> bool:
        """Whether it is a plain linear layer on each position."""
        is_plain = self.groups == 1 and not self.connections and not self.standardize
        return is_plain and set(self.windows(input)) == {(1, 1, 1, 0, 0)}

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if len(input) - 1 not in SPATIAL_RANKS and not self.is_pointwise(input):
            message = f"{show_shape(input)} has more than 3 spatial dimensions, so only a pointwise conv can run on it"
            raise OpError(message, hint="join some axes with `rearrange` first")
        channels_per_group(input[0], self.groups)
        channels_per_group(self.out, self.groups, "output")
        if self.connections is not None:
            self._check_connections(self.connections, input[0])
        if self.pads_with_values:
            for size, window in zip(input[1:], self.windows(input), strict=True):
                check_border(self.padding_mode, input, size, max(window.before, window.after), "padding_mode")
        if self.standardize and self.stored(input)["weight"].fan_in == 1:
            raise OpError("each filter holds a single weight, which standardises to 0", "standardize")
        return (self.out, *self.sizes(input))

    def pads_a_copy(self, input: Shape) -> bool:
        return self.pads_with_values or super().pads_a_copy(input)

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        copy = math.prod(self.weights(inputs[0])["weight"]) + 2 * self.out if self.standardize else 0
        saved = super().saved(inputs, output)._replace(per_batch=copy)
        return saved._replace(inputs=(0,)) if self.padding_mode in ("reflect", "replicate") else saved

    def _check_connections(self, connections: Connections, channels: int) -> None:
        if self.groups != 1:
            raise OpError("`connections` and `groups` both say which maps are read; give one of them", "connections")
        if self.standardize:
            raise OpError("`standardize` needs whole filters, which `connections` takes apart", "standardize")
        if len(connections) != self.out:
            raise OpError(f"connections lists {len(connections)} output maps, but `out` is {self.out}", "connections")
        for row in connections:
            if max(row) >= channels or len(set(row)) < len(row):
                raise OpError(f"{show(row)} must name different input maps from 0 to {channels - 1}", "connections")

    def stored(self, input: Shape) -> dict[str, Stored]:
        filters = (sum(map(len, self.connections)),) if self.connections else (self.out, input[0] // self.groups)
        return _with_bias((*filters, *per_axis(self.kernel, input, "kernel")), self.bias, self.out)

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(self.weights(inputs[0])["weight"]) * math.prod(output[1:])

    def channel_sources(self, channel: int, input: Shape) -> range | tuple[int, ...]:
        if self.connections:
            return self.connections[channel]
        return group_sources(channel, input[0], self.out, self.groups)

    def idle_fields(self) -> dict[str, str]:
        unpadded = self.pads_with_values and "padding" not in self.model_fields_set
        return ({} if self.bias else _NO_BIAS) | ({"padding_mode": "there is no `padding`"} if unpadded else {})


class ConvTranspose(Op):
    """Transposed convolution, also called deconvolution."""

    key = "conv_transpose"
    label = "transposed conv"
    kind = "convolution"
    ranks = SPATIAL_RANKS
    keeps_size = False

    out: Out
    kernel: Kernel
    stride: Stride = 1
    padding: Margins = Field(default=0, description="Positions cut from each side of the output.")
    output_padding: Margins = Field(default=0, description="Positions added at the end of the output.")
    dilation: Dilation = 1
    groups: Groups = 1
    bias: Bias = True
    init: Init = "pytorch"

    def windows(self, input: Shape) -> tuple[Window, ...]:
        """The windows of the convolution that this is the transpose of."""
        return resolve_windows(input, self.kernel, self.stride, self.padding, self.dilation)

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Spread(self.windows(inputs[0]))

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        channels_per_group(input[0], self.groups)
        channels_per_group(self.out, self.groups, "output")
        extras = per_axis(self.output_padding, input, "output_padding")
        sizes = []
        for size, window, extra in zip(input[1:], self.windows(input), extras, strict=True):
            if extra >= max(window.stride, window.dilation):
                raise OpError("output_padding must be smaller than the stride or the dilation", "output_padding")
            sizes.append((size - 1) * window.stride + window.extent - window.before - window.after + extra)
        if min(sizes) < 1:
            raise TooSmallError(
                f"the map shrinks to nothing: the padding cuts away all of {show_shape(input)}", "padding"
            )
        return (self.out, *sizes)

    def stored(self, input: Shape) -> dict[str, Stored]:
        weight = (input[0], self.out // self.groups, *per_axis(self.kernel, input, "kernel"))
        return _with_bias(weight, self.bias, self.out)

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(self.weights(inputs[0])["weight"]) * math.prod(inputs[0][1:])

    def channel_sources(self, channel: int, input: Shape) -> range:
        return group_sources(channel, input[0], self.out, self.groups)


class Linear(Op):
    """Fully connected layer. It needs a flat input."""

    key = "linear"
    kind = "linear"
    ranks = (0,)

    out: Count = Field(description="Output features.")
    bias: Bias = True
    init: Init = "pytorch"
    bias_init: BiasInit = None

    def flat_hint(self, input: Shape) -> str:
        return "put `flatten` before it; to act on each position or token instead, use `pointwise`"

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return (self.out,)

    def stored(self, input: Shape) -> dict[str, Stored]:
        return _with_bias((self.out, input[0]), self.bias, self.out)

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        return self.out * inputs[0][0]

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])

    def idle_fields(self) -> dict[str, str]:
        return {} if self.bias else _NO_BIAS


class Rbf(Op):
    """LeNet-5's output layer: minus the squared distance to each centre, a fixed and stored code of 1 and -1."""

    key = "rbf"
    label = "RBF"
    kind = "linear"
    ranks = (0,)

    out: Count = Field(description="Number of centres.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if (self.out - 1).bit_length() > input[0]:
            raise OpError(f"{input[0]} features are too few to give {self.out} different centres", "out")
        return (self.out,)

    def stored(self, input: Shape) -> dict[str, Stored]:
        return {"centres": Stored((self.out, input[0]), "constant")}

    def links(self, inputs: Sequence[Shape], output: Shape) -> int:
        return self.out * inputs[0][0]

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved(per_sample=self.out * inputs[0][0])

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])
