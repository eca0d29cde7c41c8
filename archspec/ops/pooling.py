"""Pools over windows, over whole maps and over channels."""

import math
from collections.abc import Sequence

from pydantic import Field

from archspec.ops.base import INDEX, MAX_RANK, SPATIAL_RANKS, Op, OpError, Saved, Shape, per_axis, show_shape
from archspec.ops.fields import Boolean, Padding, Sizes, show
from archspec.ops.reach import Binned, Global, Reach
from archspec.ops.windows import Sliding, Window, resolve_windows


class Pool(Sliding):
    kind = "pooling"

    kernel: Sizes = Field(description="Size of the window.")
    stride: Sizes | None = Field(default=None, description="Step between windows; the kernel's size if not given.")
    padding: Padding = Field(default=0, description="Positions on each side, or `valid`, `same` or `same_tf`.")
    ceil_mode: Boolean = Field(default=False, description="Whether a last, partial window counts.")

    @property
    def pads_to_same(self) -> bool:
        return self.padding in ("same", "same_tf")

    @property
    def rounds_up(self) -> bool:
        """`ceil_mode` where it applies: `same` already says what the size is."""
        return self.ceil_mode and not self.pads_to_same

    def windows(self, input: Shape) -> tuple[Window, ...]:
        return resolve_windows(input, self.kernel, self.stride or self.kernel, self.padding, 1)

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if self.stride is not None:
            per_axis(self.stride, input, "stride")
        elif self.pads_to_same:
            hint = f"add `stride: 1` to keep the size, or `stride: {show(self.kernel)}` for PyTorch's default"
            raise OpError(f"a pool with `padding: {self.padding}` must state its stride", "padding", hint)
        if not self.pads_to_same and any(window.before > window.kernel // 2 for window in self.windows(input)):
            raise OpError(f"padding {show(self.padding)} is more than half of kernel {show(self.kernel)}", "padding")
        return (input[0], *self.sizes(input, self.rounds_up))

    def size_rule(self, inputs: Sequence[Shape], output: Shape) -> Sequence[tuple[int, int]] | None:
        return None if self.rounds_up else super().size_rule(inputs, output)

    def links(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * math.prod(window.kernel for window in self.windows(inputs[0]))

    def idle_fields(self) -> dict[str, str]:
        if self.ceil_mode and self.pads_to_same and self.stride != 1:
            return {"ceil_mode": f"`padding: {self.padding}` already makes the size ceil(size / stride)"}
        return {}


class MaxPool(Pool):
    """Max pooling: the largest value of each window. It pads with minus infinity."""

    key = "max_pool"

    dilation: Sizes = Field(default=1, description="Spacing of the window's elements.")

    def windows(self, input: Shape) -> tuple[Window, ...]:
        return resolve_windows(input, self.kernel, self.stride or self.kernel, self.padding, self.dilation)

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        saved = super().saved(inputs, output)
        return saved._replace(per_sample=saved.per_sample + INDEX * math.prod(output))


class AvgPool(Pool):
    """Average pooling: the mean of each window."""

    key = "avg_pool"

    count_include_pad: Boolean = Field(default=True, description="Whether the padding's zeros count in the mean.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        output = super().output_shape(input)
        too_small = any(size < window.kernel for size, window in zip(input[1:], self.windows(input), strict=True))
        if len(input) == 4 and too_small and not self.pads_to_same:
            message = f"torch's 3-D average pool needs an input as large as its kernel, but gets {show_shape(input)}"
            raise OpError(message, "kernel")
        return output


class StochasticPool(Pool):
    """Draws one value per window in proportion to its size (negatives count as 0); in eval mode, the expected value."""

    key = "stochastic_pool"
    is_random = True

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        saved = super().saved(inputs, output)
        return saved._replace(per_sample=saved.per_sample + 2 * self.links(inputs, output) + INDEX * math.prod(output))


class AdaptivePool(Op):
    kind = "pooling"
    ranks = SPATIAL_RANKS
    keeps_size = False

    size: Sizes = Field(description="Spatial size of the output.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return (input[0], *per_axis(self.size, input, "size"))

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Global() if set(output[1:]) == {1} else Binned()

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return ()

    def links(self, inputs: Sequence[Shape], output: Shape) -> int:
        # Neighbouring windows share a value wherever their border falls inside it.
        sizes = zip(inputs[0][1:], output[1:], strict=True)
        return output[0] * math.prod(size + wanted - math.gcd(size, wanted) for size, wanted in sizes)


class AdaptiveAvgPool(AdaptivePool):
    """Average pool to a given size."""

    key = "adaptive_avg_pool"

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved() if set(output[1:]) == {1} else Saved((0,))


class AdaptiveMaxPool(AdaptivePool):
    """Max pool to a given size."""

    key = "adaptive_max_pool"

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,), per_sample=INDEX * math.prod(output))


class GlobalPool(Op):
    kind = "pooling"
    ranks = tuple(range(1, MAX_RANK + 1))
    keeps_size = False

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Global()

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return (input[0], *[1] * (len(input) - 1))

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return ()

    def links(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(inputs[0])


class GlobalAvgPool(GlobalPool):
    """Global average pooling: the mean of each map. The spatial dimensions stay, with size 1."""

    key = "global_avg_pool"

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved()


class GlobalMaxPool(GlobalPool):
    """The largest value of each map. The spatial dimensions stay, with size 1."""

    key = "global_max_pool"

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,), per_sample=INDEX * math.prod(output))


class ChannelPool(Op):
    kind = "pooling"

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return (1, *input[1:])

    def links(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(inputs[0])

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])


class ChannelMean(ChannelPool):
    """The mean over channels, as one channel."""

    key = "channel_mean"

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved()


class ChannelMax(ChannelPool):
    """The largest value over channels, as one channel."""

    key = "channel_max"

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,), output=True)
