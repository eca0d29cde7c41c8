"""What an op written in Python declares. `archspec.op` makes its class, and finds the answers by running it."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from archspec.ops.base import Op, Shape
from archspec.ops.reach import Reach, Unknown, Windowed
from archspec.ops.windows import Window


class Custom(Op):
    kind = "custom"
    keeps_size = False
    moves_axes = True
    is_random = True

    layer: ClassVar[type[Any]]  # The torch module.

    @abstractmethod
    def arguments(self, input: Shape) -> dict[str, Any]:
        """What `layer` is made with."""

    @abstractmethod
    def declared_windows(self, input: Shape) -> tuple[Window, ...] | None:
        """For each spatial axis, the window that its `receptive_field` amounts to. None if that is unknown."""

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        windows = self.declared_windows(inputs[0])
        return Unknown() if windows is None else Windowed(windows)

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])
