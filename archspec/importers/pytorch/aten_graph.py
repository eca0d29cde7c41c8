"""One run of a model as a graph of calls to ATen, the library of operators under PyTorch's Python functions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from archspec.importers.trace import ModuleCall
from archspec.ops.base import Shape

# The batch size of a recording. It is prime, so that no reshape can split it, and rare among a model's own sizes.
BATCH = 5

# The operators that only move values.
COPIES = {"alias", "clone", "contiguous", "lift_fresh", "to_copy"}
RESHAPES = {"reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
PERMUTES = {"permute", "transpose"}

RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
DROPOUTS = {"dropout", "feature_dropout"}


@dataclass(eq=False, repr=False)
class Value:
    """A tensor of the run. It comes from the model's input, or else from its weights, or else it is a fixed table."""

    shape: Shape
    call: "AtenCall | None" = None  # The call that made it, if the run did.
    from_input: bool = False
    parameter: Tensor | None = None  # The model's parameter, if it is one.
    table: Tensor | None = None  # Its values, if they depend on neither the input nor the weights.
    name: str = ""  # Of an input, or of a parameter or buffer within its module.
    twin: "Value | None" = None  # The same tensor in the run at a second input size.


@dataclass(eq=False, repr=False)
class AtenCall:
    """One call of one operator. A call that works in place is recorded as if it gave a new tensor."""

    name: str  # `add` for `aten.add_.Tensor`.
    arguments: dict[str, Any]  # All that the operator's schema names, in its order, with values in place of tensors.
    calls: tuple[ModuleCall, ...]  # The modules that were running, from the model inwards.
    operator: Callable[..., Any] | None = None  # It takes `arguments` as keywords.
    module: nn.Module | None = None  # The innermost module that was running.
    part_of: str = ""  # The operator that the model called, if that was decomposed into this call and others.
    refusal: str = ""  # What is wrong with the call whatever its arguments are.
    is_random: bool = False
    outputs: list[Value] = field(default_factory=list)

    @property
    def title(self) -> str:
        """Its name in a message."""
        return self.part_of or self.name

    @property
    def inputs(self) -> list[Value]:
        return list(find_all(self.arguments, Value))

    @property
    def from_input(self) -> bool:
        return self.outputs[0].from_input


@dataclass(frozen=True)
class Recording:
    inputs: list[Value]
    calls: list[AtenCall]  # In the order of the run. Each leads to a result.
    results: list[tuple[str, Value]]  # Each with its key or field, if it has one.
    model: ModuleCall
    ports: dict[ModuleCall, list[Value]]  # The tensors that each module took and gave, in its own order.

    @property
    def calls_on_input(self) -> list[AtenCall]:
        return [call for call in self.calls if call.from_input]


def leading_to(values: Iterable[Value]) -> set[AtenCall]:
    """The calls that must run to give `values`."""
    found: set[AtenCall] = set()
    pending = list(values)
    while pending:
        call = pending.pop().call
        if call is not None and call not in found:
            found.add(call)
            pending += call.inputs
    return found


def permutation(call: AtenCall) -> list[int]:
    """For each dimension of the result of a `permute` or `transpose`, which dimension of its input that is."""
    rank = len(call.outputs[0].shape)
    if call.name == "permute":
        return [dim % rank for dim in call.arguments["dims"]]
    order = list(range(rank))
    first, second = call.arguments["dim0"], call.arguments["dim1"]
    order[first], order[second] = order[second], order[first]
    return order


def replace_all(nested: Any, kind: Any, change: Callable[[Any], object]) -> Any:
    """A copy of nested lists, tuples and dicts, with `change` applied to each item of a kind."""
    if isinstance(nested, kind):
        return change(nested)
    if isinstance(nested, dict):
        return {key: replace_all(item, kind, change) for key, item in nested.items()}
    if type(nested) in (tuple, list):
        return type(nested)(replace_all(item, kind, change) for item in nested)
    return nested


def find_all(nested: Any, kind: Any) -> Iterator[Any]:
    """The items of a kind in nested lists, tuples and dicts."""
    if isinstance(nested, kind):
        yield nested
    elif isinstance(nested, dict):
        yield from find_all(list(nested.values()), kind)
    elif isinstance(nested, tuple | list):
        for item in nested:
            yield from find_all(item, kind)
