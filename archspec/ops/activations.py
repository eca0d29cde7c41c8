"""Activations, and the ops that drop values at random."""

from typing import Annotated, Literal

from pydantic import Field

from archspec.ops.base import Op, OpError, Shape
from archspec.ops.fields import AnyCase, Boolean, Count, Number, Probability


class Activation(Op):
    kind = "activation"


class Relu(Activation):
    """`max(x, 0)`."""

    key = "relu"


class Relu6(Activation):
    """`min(max(x, 0), 6)`."""

    key = "relu6"


class LeakyRelu(Activation):
    """ReLU with a slope below 0."""

    key = "leaky_relu"

    negative_slope: Number = Field(default=0.01, description="The slope below 0.")


class Prelu(Activation):
    """ReLU with a learned slope below 0."""

    key = "prelu"

    num_parameters: Count = Field(default=1, description="1 for a shared slope, `$channels` for one each.")
    init: Number = Field(default=0.25, description="The slope's start value.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if self.num_parameters not in (1, input[0]):
            message = f"num_parameters must be 1 or the {input[0]} channels, not {self.num_parameters}"
            raise OpError(message, "num_parameters", "write `$channels` for one slope per channel")
        return input

    def weights(self, input: Shape) -> dict[str, Shape]:
        return {"weight": (self.num_parameters,)}


class Elu(Activation):
    """Exponential linear unit."""

    key = "elu"

    alpha: Number = Field(default=1.0, description="It tends to minus this value.")


class Gelu(Activation):
    """Gaussian error linear unit."""

    key = "gelu"

    approximate: Annotated[Literal["none", "tanh"], AnyCase] = Field(default="none", description="The formula.")


class Silu(Activation):
    """`x * sigmoid(x)`, also called swish."""

    key = "silu"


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


class Tanh(Activation):
    """The hyperbolic tangent."""

    key = "tanh"


class Softmax(Activation):
    """Softmax over channels."""

    key = "softmax"

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])


class LogSoftmax(Activation):
    """The logarithm of `softmax`."""

    key = "log_softmax"

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])


class Abs(Activation):
    """The absolute value."""

    key = "abs"


class Dropout(Op):
    """Zeroes single values at random in training, and scales the rest up."""

    key = "dropout"
    kind = "regularization"

    p: Probability = Field(default=0.5, description="The chance that a value is dropped.")
    whole_maps: Boolean = Field(default=False, description="Whether to drop whole channels, as `Dropout2d` does.")


class DropPath(Op):
    """Stochastic depth: zeroes whole samples at random in training, and scales the rest up."""

    key = "drop_path"
    kind = "regularization"

    p: Probability = Field(description="The chance that a sample is dropped.")
