"""The torch functions that one run of a model calls, as a graph."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from archspec.importers.trace import ModuleCall
from archspec.ops.base import Shape

# Prime, so that no reshape can split it; rare among a model's own sizes, and small, as tables have data.
BATCH = 5

# The functions that only move values.
RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel"}
COPIES = {"contiguous", "clone", "to", "float", "double", "type", "type_as", "cpu"}
PERMUTES = {"permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "T", "mT"}
EXPANDS = {"expand", "expand_as", "broadcast_to"}
SPREAD, RESIZED = "expand on weights", "interpolate on weights"  # These make a weight a tensor of each sample.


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


def spread_weights(calls: list[TorchCall]) -> None:
    """A weight that is resized, tiled, or copied for each sample counts as coming from the input from there on.

    That is not needed where one sum or concatenation takes the copies in, as a class token's mostly does.
    """
    readers = defaultdict(list)
    for call in calls:
        for value in call.inputs:
            readers[value].append(call)

    def uses(value: Value) -> list[str]:
        moves = (call.name in RESHAPES | COPIES and uses(call.outputs[0]) for call in readers[value])
        return [name for call, later in zip(readers[value], moves, strict=True) for name in later or [call.name]]

    for call in calls:
        result, from_input = call.outputs[0], any(source.from_input for source in call.inputs)
        if call.name in EXPANDS and not from_input:
            before = ((1,) * len(result.shape) + call.inputs[0].shape)[-len(result.shape) :]
            copies = {size: place for place, size in enumerate(result.shape) if size > before[place]}
            # `repeat` gives each dimension an outer one for its copies.
            tiled = call.decomposed and any(before[place + 1 :][:1] > (1,) for place in copies.values())
            if uses(result) not in (["cat"], ["add"]) if BATCH in copies else tiled and uses(result) == ["add"]:
                call.name = SPREAD
        elif call.name == "interpolate" and not from_input and result.shape[0] == 1:
            call.name = RESIZED
        for value in call.outputs:
            value.from_input = from_input or call.name in (SPREAD, RESIZED)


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
