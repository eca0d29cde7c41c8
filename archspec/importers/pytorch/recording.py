"""The torch functions that one run of a model calls, as a graph."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from archspec.importers.trace import ModuleCall
from archspec.ops.base import Shape

BATCH = 2  # More than one sample, so that mixing samples shows; and prime, so that no reshape can split it.

# The functions that only move values.
RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel"}
COPIES = {"contiguous", "clone", "to", "float", "double", "type", "type_as", "cpu"}
PERMUTES = {"permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "T", "mT"}
EXPANDS = {"expand", "expand_as", "broadcast_to"}


@dataclass(eq=False, repr=False)
class Value:
    """A tensor that comes from the model's input or from its weights. Other tensors are fixed, and stay as they are."""

    shape: Shape
    from_input: bool
    call: "TorchCall | None" = None
    parameter: Tensor | None = None
    name: str = ""  # An input's, or a parameter's within its module.


@dataclass(eq=False, repr=False)
class TorchCall:
    name: str
    function: Callable[..., Any] | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    calls: tuple[ModuleCall, ...]
    refusal: str = ""  # What is wrong with it whatever its arguments are.
    decomposed: bool = False  # It stands for a part of the function that the model called.
    outputs: list[Value] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        return list(_values((self.args, self.kwargs)))

    def argument(self, place: int, name: str, default: Any = None) -> Any:
        return self.args[place] if place < len(self.args) else self.kwargs.get(name, default)


@dataclass(frozen=True)
class Recording:
    inputs: list[Value]
    calls: list[TorchCall]  # In the order of the run. Each leads to a result.
    results: list[tuple[str, Value]]  # Each with its key or field, if it has one.
    model: ModuleCall
    ports: dict[ModuleCall, list[Value]]  # The tensors that each module took and gave, in its own order.


def leading_to(values: Iterable[Value]) -> set[TorchCall]:
    """The calls that must run to give `values`."""
    found: set[TorchCall] = set()
    pending = list(values)
    while pending:
        call = pending.pop().call
        if call is not None and call not in found:
            found.add(call)
            pending += call.inputs
    return found


def replaced(value: Any, kind: Any, change: Callable[[Any], object]) -> Any:
    """A function's arguments with each item of a kind changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: replaced(item, kind, change) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*replaced([value.start, value.stop, value.step], kind, change))
    if type(value) in (tuple, list):
        return type(value)(replaced(item, kind, change) for item in value)
    return value


def _values(value: Any) -> Iterator[Value]:
    if isinstance(value, Value):
        yield value
    elif isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
