"""Activations, and the ops that drop values at random."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from archspec.ops.base import Op, OpError, Saved, Shape, Stored
from archspec.ops.fields import AnyCase, Boolean, Count, Number, Probability


class Activation(Op):
    kind = "activation"
    saves_output: ClassVar[bool] = False  # Whether torch finds its gradient from its output, not its input.

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved(output=True) if self.saves_output else Saved((0,))


class Relu(Activation):
    """`max(x, 0)`."""

    key = "relu"
    label = "ReLU"
    saves_output = True


class Relu6(Activation):
    """`min(max(x, 0), 6)`."""

    key = "relu6"
    label = "ReLU6"


class LeakyRelu(Activation):
    """ReLU with a slope below 0."""

    key = "leaky_relu"
    label = "leaky ReLU"

    negative_slope: Number = Field(default=0.01, description="The slope below 0.")


class Prelu(Activation):
    """ReLU with a learned slope below 0."""

    key = "prelu"
    label = "PReLU"

    num_parameters: Count = Field(default=1, description="1 for a shared slope, `$channels` for one each.")
    init: Number = Field(default=0.25, description="The slope's initial value.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if self.num_parameters not in (1, input[0]):
            message = f"num_parameters must be 1 or the {input[0]} channels, not {self.num_parameters}"
            raise OpError(message, "num_parameters", "write `$channels` for one slope per channel")
        return input

    def stored(self, input: Shape) -> dict[str, Stored]:
        return {"weight": Stored((self.num_parameters,), "gain")}


class Elu(Activation):
    """Exponential linear unit."""

    key = "elu"
    label = "ELU"

    alpha: Number = Field(default=1.0, description="It tends to minus this value.")


class Gelu(Activation):
    """Gaussian error linear unit."""

    key = "gelu"
    label = "GELU"

    approximate: Annotated[Literal["none", "tanh"], AnyCase] = Field(default="none", description="The formula.")


class Silu(Activation):
    """`x * sigmoid(x)`, also called swish."""

    key = "silu"
    label = "SiLU"


class Mish(Activation):
    """`x * tanh(softplus(x))`."""

    key = "mish"


class Hardswish(Activation):
    """`x * hardsigmoid(x)`."""

    key = "hardswish"


class Hardsigmoid(Activation):
    """`relu6(x + 3) / 6`."""

    key = "hardsigmoid"


class Sigmoid(Activation):
    """The logistic function."""

    key = "sigmoid"
    saves_output = True


class Tanh(Activation):
    """The hyperbolic tangent."""

    key = "tanh"
    saves_output = True


class Softmax(Activation):
    """Softmax over channels."""

    key = "softmax"
    saves_output = True

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])


class LogSoftmax(Activation):
    """The logarithm of `softmax`."""

    key = "log_softmax"
    saves_output = True

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])


class Abs(Activation):
    """The absolute value."""

    key = "abs"


class Drop(Op):
    kind = "regularization"
    is_random = True

    p: Probability

    def is_view(self, input: Shape, training: bool) -> bool:
        return not training or self.p == 0


class Dropout(Drop):
    """Zeroes single values at random in training, and scales the rest up."""

    key = "dropout"

    p: Probability = Field(default=0.5, description="The probability that a value is dropped.")
    whole_maps: Boolean = Field(default=False, description="Whether to drop whole channels, as `Dropout2d` does.")

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        if self.p == 0:
            return Saved(per_sample=0)
        return Saved(per_sample=output[0] if self.whole_maps else math.prod(output))


class DropPath(Drop):
    """Stochastic depth: zeroes whole samples at random in training, and scales the rest up."""

    key = "drop_path"

    p: Probability = Field(description="The probability that a sample is dropped.")

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved()
