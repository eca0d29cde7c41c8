"""How one particular module is constructed, with every value known. Equal terms give equal modules."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import networkx
from torch import nn

from archspec.backend.lowering import Construction
from archspec.exporters.python.forward import Forward
from archspec.exporters.python.layout import Code

REQUIRED: Any = inspect.Parameter.empty
CHANNELS = "channels"
CHANNEL_WORDS = (
    *("in_channels", "out_channels", "num_channels", "channels", "out"),
    *("in_features", "out_features", "num_features", "features", "normalized_shape"),
)
_ROLES = {**dict.fromkeys([*CHANNEL_WORDS, "start", "stop"], CHANNELS), "kernel_size": "kernel"}
Key = TypeVar("Key")


class Parameter(NamedTuple):
    name: str
    role: str  # What its values mean. Values are only ever derived from others of their role.
    default: Any = REQUIRED


@dataclass(frozen=True, eq=False)
class Callee:
    """A constructor. The first `positional` arguments are given without their names."""

    name: str
    parameters: tuple[Parameter, ...] = ()
    positional: int = 0


@dataclass(frozen=True, slots=True)
class Call:
    callee: Callee
    values: tuple[Any, ...] = ()  # One for each parameter: a plain value, a Factory or a further Call.


@dataclass(frozen=True, slots=True)
class Named:
    """A container of layers that each have a name and a text of their own."""

    container: str
    members: tuple[tuple[str, "Term"], ...]


@dataclass(frozen=True, slots=True)
class Passes:
    """A container of the runs of one text."""

    container: str
    passes: tuple["Term", ...]


@dataclass(eq=False)
class Instance:
    """A use of a class that is yet to be written. Once it is, `call` constructs this use."""

    family: object  # The uses of one block, or the passes of one loop, share it.
    title: str
    summary: str
    members: dict[str, "Term"]
    forward: Forward
    hints: dict[str, Any]  # Values that might serve as the constructor's parameters, under good names.
    uses: list["Instance"]
    call: Call | None = None


@dataclass(frozen=True, slots=True)
class Factory:
    """A function that makes a layer. A layer itself would be shared by all who were given it."""

    code: Code


Term = Call | Named | Passes | Instance
IDENTITY = Call(Callee("nn.Identity"))


def call_for(construction: Construction) -> Call:
    callee = _callee(construction.function, len(construction.arguments))
    values = [parameter.default for parameter in callee.parameters]
    values[: callee.positional] = construction.arguments
    places = {parameter.name: index for index, parameter in enumerate(callee.parameters)}
    for name, value in construction.options.items():
        values[places[name]] = value
    return Call(callee, tuple(call_for(value) if isinstance(value, Construction) else value for value in values))


@dataclass(frozen=True)
class _Written:
    """A value that cannot be hashed, such as a list."""

    code: str


def _hashable(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_hashable, value))
    return value if isinstance(value, Hashable) else _Written(repr(value))


def imported_call(layer: type, arguments: Mapping[str, Any]) -> Call:
    """The call of a user's own class, by its module's name."""
    return Call(
        _imported(f"{layer.__module__}.{layer.__qualname__}", tuple(arguments)),
        tuple(map(_hashable, arguments.values())),
    )


@functools.cache
def _imported(name: str, parameters: tuple[str, ...]) -> Callee:
    return Callee(name, tuple(Parameter(one, _ROLES.get(one, one)) for one in parameters))


@functools.cache
def _callee(function: Callable[..., nn.Module], positional: int) -> Callee:
    found: list[inspect.Parameter] = []
    # A mixin that takes `*arguments` passes them on to the next class, whose parameters come first.
    for source in function.__mro__ if isinstance(function, type) else [function]:
        if isinstance(source, type) and ("__init__" not in vars(source) or source in (nn.Module, object)):
            continue
        parameters = list(inspect.signature(source).parameters.values())
        named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        found = named + found
        if len(named) == len(parameters):
            break
    name = f"nn.{function.__name__}" if function.__module__.startswith("torch") else function.__name__
    return Callee(
        name, tuple(Parameter(one.name, _ROLES.get(one.name, one.name), one.default) for one in found), positional
    )


def merged_order(sequences: Iterable[Sequence[Key]]) -> list[Key] | None:
    """Every key once, in an order that agrees with all the sequences, if there is one."""
    distinct = list(dict.fromkeys(map(tuple, sequences)))
    if len(distinct) == 1:
        return list(distinct[0])
    keys = list(dict.fromkeys(key for sequence in distinct for key in sequence))
    places = {key: index for index, key in enumerate(keys)}
    order: networkx.DiGraph[int] = networkx.DiGraph()
    order.add_nodes_from(range(len(keys)))
    order.add_edges_from((places[second], places[first]) for one in distinct for first, second in pairwise(one))
    if not networkx.is_directed_acyclic_graph(order):
        return None
    # Sorting from the end puts a key that was seen late just before the key that it has to precede.
    return [keys[index] for index in networkx.lexicographical_topological_sort(order, lambda index: -index)][::-1]
