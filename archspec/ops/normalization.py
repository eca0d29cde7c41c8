"""Normalisations, and the affine scale."""

import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from archspec.ops.base import SPATIAL_RANKS, Op, OpError, Saved, Shape, Stored, channels_per_group, group_sources
from archspec.ops.fields import Boolean, Count, NonNegative, Number, Probability, each, number, positive, show
from archspec.ops.reach import Normalized, Reach


def _eps(value: object) -> float:
    # `batch_norm: 64`, from PyTorch's habit, would set this field.
    if positive(value) >= 1:
        raise ValueError(f"must be less than 1, not {show(value)}; the channels are inferred, so leave them out")
    return positive(value)


Eps = Annotated[float, BeforeValidator(_eps), Field(description="Added to the variance.")]
PerChannel = Annotated[float | tuple[float, ...], BeforeValidator(each(number))]

_START_WORDS = {"zeros": 0, "pytorch": 1}  # So that the `init` words of convolutions mean the same here.
Start = Annotated[Number, BeforeValidator(lambda value: _START_WORDS.get(str(value).lower(), value))]


def _affine(input: Shape) -> dict[str, Stored]:
    return {"weight": Stored(input[:1], "gain"), "bias": Stored(input[:1], "bias")}


class BatchNorm(Op):
    """Batch normalisation."""

    key = "batch_norm"
    label = "BN"
    kind = "normalization"

    eps: Eps = 1e-5
    momentum: Probability = Field(default=0.1, description="Weight of each batch in the running statistics.")
    affine: Boolean = Field(default=True, description="Whether to learn a weight and a bias.")
    init: Start = Field(default=1.0, description="The weight's initial value.")

    def stored(self, input: Shape) -> dict[str, Stored]:
        return (_affine(input) if self.affine else {}) | {
            "running_mean": Stored(input[:1], "mean"),
            "running_var": Stored(input[:1], "variance"),
            "num_batches_tracked": Stored((), "counter"),
        }

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,), per_batch=2 * output[0])

    def idle_fields(self) -> dict[str, str]:
        return {} if self.affine else {"init": "`affine` is false"}


class LayerNorm(Op):
    """Layer normalisation, over the channels at each position."""

    key = "layer_norm"
    kind = "normalization"

    eps: Eps = 1e-5
    bias: Boolean = Field(default=True, description="Whether to learn a bias beside the weight.")

    def stored(self, input: Shape) -> dict[str, Stored]:
        return _affine(input) if self.bias else {"weight": Stored(input[:1], "gain")}

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,), per_sample=2 * math.prod(output[1:]))

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(input[0])


class GroupNorm(Op):
    """Group normalisation: each group of channels, over all its positions."""

    key = "group_norm"
    kind = "normalization"

    groups: Count = Field(description="Number of groups; `$channels` makes it instance normalisation.")
    eps: Eps = 1e-5
    affine: Boolean = Field(default=True, description="Whether to learn a weight and a bias.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        # torch refuses this for one sample, and for more gives its bias whatever the input.
        if channels_per_group(input[0], self.groups) * math.prod(input[1:]) == 1:
            raise OpError("each group holds a single value, which normalises to 0", "groups", "use fewer groups")
        return input

    def stored(self, input: Shape) -> dict[str, Stored]:
        return _affine(input) if self.affine else {}

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,), per_sample=2 * self.groups)

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Normalized()

    def channel_sources(self, channel: int, input: Shape) -> range:
        return group_sources(channel, input[0], input[0], self.groups)


class Lrn(Op):
    """Local response normalisation across channels."""

    key = "lrn"
    label = "LRN"
    kind = "normalization"
    ranks = SPATIAL_RANKS

    size: Count = Field(description="Number of neighbouring channels.")
    alpha: NonNegative = Field(default=1e-4, description="Factor on the mean of their squares.")
    beta: Number = Field(default=0.75, description="Exponent.")
    k: NonNegative = Field(default=1.0, description="Added before the exponent.")

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,), per_sample=(3 * output[0] + self.size - 1) * math.prod(output[1:]))

    def workspace(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * math.prod(output)  # torch composes it from several ops.

    def channel_sources(self, channel: int, input: Shape) -> range:
        return range(max(0, channel - self.size // 2), min(input[0], channel + (self.size + 1) // 2))


class Scale(Op):
    """`x * by + shift`."""

    key = "scale"
    kind = "normalization"

    by: PerChannel | None = Field(default=None, description="The factor, or one for each channel.")
    shift: PerChannel | None = Field(default=None, description="The offset, or one for each channel.")
    learn: Boolean = Field(default=False, description="Whether each that is given becomes a weight per channel.")
    shared: Boolean = Field(default=False, description="Whether to learn one value for all channels instead.")

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if self.by is None and self.shift is None:
            raise OpError(
                "scale needs `by`, `shift` or both", hint="for a learned factor, write `{by: 1, learn: true}`"
            )
        for field, value in (("by", self.by), ("shift", self.shift)):
            if isinstance(value, tuple) and self.shared:
                raise OpError(f"{field} has a value for each channel, but `shared` is true", field)
            if isinstance(value, tuple) and len(value) != input[0]:
                raise OpError(f"{field} has {len(value)} values, but the input has {input[0]} channels", field)
        return input

    def stored(self, input: Shape) -> dict[str, Stored]:
        given = {"weight": self.by, "bias": self.shift}
        tensors = _affine((1,) if self.shared else input)
        return {name: tensor for name, tensor in tensors.items() if self.learn and given[name] is not None}

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return Saved((0,) if self.learn and self.by is not None else ())

    def idle_fields(self) -> dict[str, str]:
        return {} if self.learn else {"shared": "`learn` is false"}
