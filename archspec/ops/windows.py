"""The arithmetic of sliding windows, shared by convolutions and pools."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from archspec.ops.base import SPATIAL_RANKS, Op, Saved, Shape, TooSmallError, per_axis, show_shape
from archspec.ops.fields import ConvPadding, Sizes
from archspec.ops.reach import Reach, Windowed


class Window(NamedTuple):
    """A sliding window along one axis, with the padding at each end."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def is_point(self) -> bool:
        """Whether each output reads just its own position."""
        return (self.kernel, self.stride, self.before, self.after) == (1, 1, 0, 0)

    def steps(self, size: int, ceil_mode: bool = False) -> int:
        """How many positions the window takes along an axis of `size`."""
        room = size + self.before + self.after - self.extent
        if not ceil_mode:
            return room // self.stride + 1
        steps = -(-room // self.stride) + 1
        # torch drops a last window that would start beyond the input.
        return steps - 1 if (steps - 1) * self.stride >= size + self.before else steps


class Sliding(Op):
    """An op that slides a window over the spatial axes."""

    ranks = SPATIAL_RANKS

    @abstractmethod
    def windows(self, input: Shape) -> tuple[Window, ...]:
        """The window along each spatial axis."""

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Windowed(self.windows(inputs[0]))

    def size_rule(self, inputs: Sequence[Shape], output: Shape) -> Sequence[tuple[int, int]] | None:
        # Both kinds of `same` give ceil(size / stride), though `same_tf` pads differently at each size.
        same = getattr(self, "padding", None) in ("same", "same_tf")
        return [
            (at.stride + (-1 if same else at.before + at.after - at.extent), at.stride)
            for at in self.windows(inputs[0])
        ]

    def pads_a_copy(self, input: Shape) -> bool:
        """Whether torch cannot pad for it, so that it runs on a padded copy of its input."""
        return any(window.before != window.after for window in self.windows(input))

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        input = inputs[0]
        if not self.pads_a_copy(input):
            return Saved((0,))
        sizes = (size + at.before + at.after for size, at in zip(input[1:], self.windows(input), strict=True))
        return Saved(per_sample=input[0] * math.prod(sizes))

    def sizes(self, input: Shape, ceil_mode: bool = False) -> Shape:
        windows = self.windows(input)
        sizes = tuple(window.steps(size, ceil_mode) for window, size in zip(windows, input[1:], strict=True))
        if min(sizes) < 1:
            extent = show_shape(tuple(window.extent for window in windows))
            message = f"the map shrinks to nothing: {self.key} has a window of {extent}, but gets {show_shape(input)}"
            raise TooSmallError(message, hint="use a larger input, some padding, or fewer strides before this layer")
        return sizes


def check_border(mode: str, input: Shape, size: int, amount: int, field: str) -> None:
    """Refuse more padding than an axis of `size` has values for."""
    most = {"reflect": size - 1, "circular": size}.get(mode, math.inf)
    if amount > most:
        raise TooSmallError(f"{mode} can pad {show_shape(input)} by {most} at most, not {amount}", field)


def resolve_windows(
    input: Shape, kernel: Sizes, stride: Sizes, padding: ConvPadding, dilation: Sizes
) -> tuple[Window, ...]:
    """Turn fields as written into one window per spatial axis."""
    margins = per_axis(0 if isinstance(padding, str) else padding, input, "padding")
    fields = per_axis(kernel, input, "kernel"), per_axis(stride, input, "stride"), per_axis(dilation, input, "dilation")
    windows = []
    for size, margin, taps, step, gap in zip(input[1:], margins, *fields, strict=True):
        total = 2 * margin
        if padding in ("same", "causal"):
            total = gap * (taps - 1)
        elif padding == "same_tf":
            total = max(0, gap * (taps - 1) - (size - 1) % step)
        before = total if padding == "causal" else total // 2
        windows.append(Window(taps, step, gap, before, total - before))
    return tuple(windows)
