"""A trace: an imported model as a flat list of our ops, with its own module calls and tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from archspec.ops.base import Op, Shape


class UnsupportedError(Exception):
    """The language cannot say this use of a function. The message continues the function's name."""


@dataclass(frozen=True, eq=False)
class ModuleCall:
    """One run of one module."""

    path: str
    kind: str  # The name of its class.
    container: bool = False  # It only runs its children in a row, so its class says nothing about it.
    leaf: bool = False  # It has no children.
    variant: int = 0  # Only calls of the same kind and variant may become one block.

    def __str__(self) -> str:
        return f"`{self.path}` ({self.kind})" if self.path else f"the forward method of {self.kind}"


@dataclass(frozen=True, eq=False)
class ModelTensor:
    """A tensor of the model's `state_dict`, or some of its values in another order, as one of our ops stores them."""

    source: Tensor
    index: Tensor | None = None  # The place in the flattened source of each value; None for the source as it is.
    name: str = ""  # The source's, within its module.
    trainable: bool = True  # False for a fixed table, whose `source` is a copy that was made for the spec.

    @property
    def shape(self) -> Shape:
        return tuple((self.source if self.index is None else self.index).shape)

    @property
    def identity(self) -> object:
        """Equal for two uses of the same values."""
        return id(self.source), None if self.index is None else hash(self.index.numpy().tobytes())

    def transposed(self) -> "ModelTensor":
        index = torch.arange(self.source.numel(), device="cpu").view(self.shape) if self.index is None else self.index
        return replace(self, index=index.T.contiguous())

    def of(self, values: Tensor) -> Tensor:
        """Our tensor, given values for the whole source."""
        return values if self.index is None else values.flatten()[self.index]


@dataclass(eq=False, repr=False)
class TracedOp:
    """One op applied to tensors; it also stands for its result."""

    op: Op | None  # None where the language has no such op; `refusal` then says what the model does.
    inputs: tuple["TracedOp", ...]
    shape: Shape
    calls: tuple[ModuleCall, ...]  # The modules that were running, from the model inwards.
    tensors: dict[str, ModelTensor] = field(default_factory=dict)  # Under our op's names for them.
    second_shape: Shape = ()  # Its shape at the second input size that was traced.
    refusal: str = ""
    fill: float = 0.0  # What a pad fills with. Only a max pool can take in anything but zero.
    visible: bool = False  # Its result is one of the model's own tensors, and not a part of some function's work.

    def __str__(self) -> str:
        return str(self.calls[-1])

    @property
    def value_inputs(self) -> tuple["TracedOp", ...]:
        """Without those that lend only their size."""
        return self.inputs[: len(self.inputs) - (self.op.size_inputs if self.op else 0)] or self.inputs


@dataclass(frozen=True)
class TracedOutput:
    """One of the model's outputs."""

    name: str  # Its key or field, if it has one.
    step: TracedOp
    training_only: bool = False
    squeezed: bool = False  # The model's has only a batch axis, and ours one channel.


@dataclass(frozen=True)
class Trace:
    """Steps in execution order, the inputs first. Every other step reaches a result."""

    inputs: dict[str, TracedOp]
    steps: list[TracedOp]
    results: list[TracedOutput]
    second_inputs: tuple[Shape, ...] = ()  # The first other input sizes at which the model also ran.
    frozen: str = ""  # What it did there that a spec cannot follow, if that is known.
    ports: Mapping[ModuleCall, list[TracedOp]] = field(default_factory=dict)  # What each took and gave, in its order.
    notes: tuple[str, ...] = ()  # What it leaves out.

    @property
    def main_result(self) -> TracedOutput:
        """The one called `out`, or else the first that no other is made from."""
        live = [result for result in self.results if not result.training_only] or self.results
        inner = needed_for(source for result in live for source in result.step.inputs)
        return min(live, key=lambda result: (result.name != "out", result.step in inner))

    @property
    def refused(self) -> list[TracedOp]:
        return [step for step in self.steps if step.refusal]


def needed_for(results: Iterable[TracedOp]) -> set[TracedOp]:
    """The steps that must run to give `results`, those included."""
    needed = set(results)
    pending = list(needed)
    while pending:
        fresh = set(pending.pop().inputs) - needed
        needed |= fresh
        pending += fresh
    return needed


def readers(
    steps: Iterable[TracedOp], results: Iterable[TracedOutput]
) -> dict[TracedOp, list[TracedOp | TracedOutput]]:
    """What reads each step, once for every time that it does."""
    found: dict[TracedOp, list[TracedOp | TracedOutput]] = {}
    for step in steps:
        found[step] = []
        for source in step.inputs:
            found[source].append(step)
    for result in results:
        found[result.step].append(result)
    return found
