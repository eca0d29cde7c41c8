"""The neutral graph that a trace gives: our ops, with the model's own module calls and tensors."""

from collections.abc import Iterable
from dataclasses import dataclass, field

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

    def __str__(self) -> str:
        return f"`{self.path}` ({self.kind})" if self.path else f"the forward method of {self.kind}"


@dataclass(eq=False, repr=False)
class TracedOp:
    """One op applied to tensors; it also stands for its result."""

    op: Op | None  # None where the language has no such op; `refusal` then says what the model does.
    inputs: tuple["TracedOp", ...]
    shape: Shape
    calls: tuple[ModuleCall, ...]  # The modules that were running, from the model inwards.
    tensors: dict[str, Tensor] = field(default_factory=dict)  # The model's own, under our op's names for them.
    refusal: str = ""
    fill: float = 0.0  # What a pad fills with. Only a max pool can take in anything but zero.

    def __str__(self) -> str:
        return str(self.calls[-1])


@dataclass(frozen=True)
class Result:
    """One of the model's outputs."""

    name: str  # Its key or field, if it has one.
    step: TracedOp
    training_only: bool = False


@dataclass(frozen=True)
class Trace:
    """Steps in execution order, the inputs first. Every other step reaches a result."""

    inputs: dict[str, TracedOp]
    steps: list[TracedOp]
    results: list[Result]


def needed_for(results: Iterable[TracedOp]) -> set[TracedOp]:
    """The steps that must run to give `results`, those included."""
    needed = set(results)
    pending = list(needed)
    while pending:
        fresh = set(pending.pop().inputs) - needed
        needed |= fresh
        pending += fresh
    return needed


def readers(steps: Iterable[TracedOp], results: Iterable[Result]) -> dict[TracedOp, list[TracedOp | Result]]:
    """What reads each step, once for every time that it does."""
    found: dict[TracedOp, list[TracedOp | Result]] = {}
    for step in steps:
        found[step] = []
        for source in step.inputs:
            found[source].append(step)
    for result in results:
        found[result.step].append(result)
    return found
