"""Recurrent layers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from archspec.ops.base import MAX_RANK, Op, OpError, Saved, Shape, Stored, show_shape
from archspec.ops.fields import AnyCase, Boolean, Count, Integer
from archspec.ops.reach import Mixed, Reach, Read


class Recurrent(Op):
    """One layer of torch's, with its weights under torch's names."""

    kind = "recurrent"
    ranks = tuple(range(1, MAX_RANK + 1))
    moves_axes = True

    gates: ClassVar[int]  # Each step computes this many vectors of `out` values from the input and the state.

    out: Count = Field(description="Channels of the state, for each direction.")
    bias: Boolean = Field(default=True, description="Whether to add learned biases.")
    bidirectional: Boolean = Field(default=False, description="Whether a second layer runs backwards beside it.")
    over: Integer = Field(default=-1, description="The spatial axis that it runs along; 1 is the first, -1 the last.")
    last: Boolean = Field(default=False, description="Whether to give only each direction's final state.")

    @property
    def directions(self) -> tuple[str, ...]:
        """The endings of each direction's weights."""
        return ("_l0", "_l0_reverse") if self.bidirectional else ("_l0",)

    def axis(self, input: Shape) -> int:
        """The axis that it runs along, of which 1 is the first spatial one."""
        if not 0 < abs(self.over) < len(input):
            message = f"`over` must be a spatial axis of {show_shape(input)}, not {self.over}"
            raise OpError(message, "over", "1 is the first spatial axis, and -1 the last")
        return self.over % len(input)

    def _kept_axes(self, input: Shape) -> list[int]:
        axis = self.axis(input)
        return [other for other in range(1, len(input)) if other != axis or not self.last]

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return (self.out * len(self.directions), *(input[axis] for axis in self._kept_axes(input)))

    def stored(self, input: Shape) -> dict[str, Stored]:
        rows = self.gates * self.out
        tensors = {
            "weight_ih": Stored((rows, input[0]), "kernel", input[0]),
            "weight_hh": Stored((rows, self.out), "kernel", self.out),
        }
        if self.bias:
            tensors |= dict.fromkeys(("bias_ih", "bias_hh"), Stored((rows,), "bias"))
        return {name + direction: tensor for direction in self.directions for name, tensor in tensors.items()}

    def _states(self, input: Shape) -> int:
        """The values of the states of all steps."""
        return math.prod(input[1:]) * len(self.directions) * self.out

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        return self._states(inputs[0]) * self.gates * (inputs[0][0] + self.out)

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        channels, steps = inputs[0][0], math.prod(inputs[0][1:])
        return Saved(per_sample=len(self.directions) * steps * (channels + self.kept_per_step(channels)))

    @abstractmethod
    def kept_per_step(self, channels: int) -> int:
        """The values that autograd keeps of one step on the CPU, beside a copy of its input."""

    def workspace(self, inputs: Sequence[Shape], output: Shape) -> int:
        one_direction = self._states(inputs[0]) // len(self.directions)
        return math.prod(inputs[0]) + self.gates * one_direction + self._states(inputs[0])

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        read = Read(0, (0, self.axis(inputs[0])), (None, *self._kept_axes(inputs[0])))
        # With both directions, half of the channels see each side, but any layer that mixes channels sees both.
        return Mixed((read,), is_bound=not self.last)

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        return (0,) if self._kept_axes(inputs[0]) else ()

    def size_rule(self, inputs: Sequence[Shape], output: Shape) -> Sequence[tuple[int, int]] | None:
        return None if self.last else super().size_rule(inputs, output)


class Lstm(Recurrent):
    """One layer of torch's LSTM. It gives every step along the axis `over`, and other axes are independent."""

    key = "lstm"
    label = "LSTM"
    gates = 4

    def kept_per_step(self, channels: int) -> int:
        return 10 * self.out + 6 * max(channels, self.out)  # oneDNN reserves room for the gradients too.


class Gru(Recurrent):
    """One layer of torch's GRU. It gives every step along the axis `over`, and other axes are independent."""

    key = "gru"
    label = "GRU"
    gates = 3

    def kept_per_step(self, channels: int) -> int:
        return 7 * self.out


class Rnn(Recurrent):
    """One layer of torch's plain RNN. It gives every step along the axis `over`, and other axes are independent."""

    key = "rnn"
    label = "RNN"
    gates = 1

    nonlinearity: Annotated[Literal["tanh", "relu"], AnyCase] = Field(default="tanh", description="Its activation.")

    def kept_per_step(self, channels: int) -> int:
        return self.out
