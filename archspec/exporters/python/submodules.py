"""Describes how one particular submodule is constructed, with every value known. Equal values give equal modules."""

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
from archspec.exporters.python.printer import Code

REQUIRED: Any = inspect.Parameter.empty
CHANNELS = "channels"
CHANNEL_WORDS = (
    *("in_channels", "out_channels", "num_channels", "channels", "out"),
    *("in_features", "out_features", "num_features", "features", "normalized_shape"),
    *("input_size", "hidden_size", "embedding_dim"),
)
_ROLES = {**dict.fromkeys([*CHANNEL_WORDS, "start", "stop"], CHANNELS), "kernel_size": "kernel"}
Key = TypeVar("Key")


class Parameter(NamedTuple):
    """A parameter of a constructor."""

    name: str
    role: str  # What its values mean. Values are only ever derived from others of their role.
    default: Any = REQUIRED


@dataclass(frozen=True, eq=False)
class Constructor:
    """A class or function that makes a module. The first `positional` arguments are given without their names."""

    name: str
    parameters: tuple[Parameter, ...] = ()
    positional: int = 0


@dataclass(frozen=True, slots=True)
class ConstructorCall:
    constructor: Constructor
    values: tuple[Any, ...] = ()  # One for each parameter: a plain value, a Factory or a further call.


@dataclass(frozen=True, slots=True)
class NamedContainer:
    """A container of layers that each have a name and a text of their own, such as `Add(main=..., shortcut=...)`."""

    container: str
    members: tuple[tuple[str, "Submodule"], ...]

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key, _ in self.members)


@dataclass(frozen=True, slots=True)
class LoopContainer:
    """A container of the runs of one text, such as the `nn.Sequential` for a `repeat`."""

    container: str
    passes: tuple["Submodule", ...]


@dataclass(eq=False)
class Instance:
    """A use of a class that is yet to be written. Once it is, `call` constructs this use."""

    family: object  # The uses of one block, or the passes of one loop, share it.
    title: str
    summary: str
    members: dict[str, "Submodule"]
    forward: Forward
    hints: dict[str, Any]  # Values that might serve as the constructor's parameters, under good names.
    uses: list["Instance"]
    call: ConstructorCall | None = None


@dataclass(frozen=True, slots=True)
class Factory:
    """A function that makes a layer, as an argument. A layer itself would be shared by all who were given it."""

    code: Code


Submodule = ConstructorCall | NamedContainer | LoopContainer | Instance
IDENTITY = ConstructorCall(Constructor("nn.Identity"))


def call_for(construction: Construction) -> ConstructorCall:
    constructor = _constructor(construction.function, len(construction.arguments))
    values = {parameter.name: parameter.default for parameter in constructor.parameters}
    values.update(zip(list(values), construction.arguments, strict=False))
    values.update(construction.options)
    nested = [call_for(value) if isinstance(value, Construction) else value for value in values.values()]
    return ConstructorCall(constructor, tuple(nested))


def plugin_call(layer: type, arguments: Mapping[str, Any]) -> ConstructorCall:
    """Gives the call of a user's own class, by its module's name."""
    constructor = _plugin_constructor(f"{layer.__module__}.{layer.__qualname__}", tuple(arguments))
    return ConstructorCall(constructor, tuple(map(_hashable, arguments.values())))


@dataclass(frozen=True)
class _Unhashable:
    """Stands for a value such as a list, by its code."""

    code: str


def _hashable(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_hashable, value))
    return value if isinstance(value, Hashable) else _Unhashable(repr(value))


def _parameter(name: str, default: Any = REQUIRED) -> Parameter:
    return Parameter(name, _ROLES.get(name, name), default)


@functools.cache
def _plugin_constructor(name: str, parameters: tuple[str, ...]) -> Constructor:
    return Constructor(name, tuple(map(_parameter, parameters)))


@functools.cache
def _constructor(function: Callable[..., nn.Module], positional: int) -> Constructor:
    initializers: list[Callable[..., Any]] = [function]
    if isinstance(function, type):
        initializers = [
            base for base in function.__mro__ if "__init__" in vars(base) and base not in (nn.Module, object)
        ]
    parameters: list[Parameter] = []
    for initializer in initializers:
        declared = inspect.signature(initializer).parameters.values()
        named = [each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        parameters = [_parameter(each.name, each.default) for each in named] + parameters
        # Only a mixin that takes `*arguments` passes them on to the next class, whose parameters come first.
        if len(named) == len(declared):
            break
    name = f"nn.{function.__name__}" if function.__module__.startswith("torch") else function.__name__
    return Constructor(name, tuple(parameters), positional)


def merged_order(sequences: Iterable[Sequence[Key]]) -> list[Key] | None:
    """Gives every key once, in an order that agrees with all the sequences: `abc` for `ab`, `ac` and `bc`."""
    distinct = list(dict.fromkeys(map(tuple, sequences)))
    if len(distinct) == 1:
        return list(distinct[0])
    keys = list(dict.fromkeys(key for sequence in distinct for key in sequence))
    places = {key: place for place, key in enumerate(keys)}
    backwards: networkx.DiGraph[int] = networkx.empty_graph(len(keys), networkx.DiGraph)
    for sequence in distinct:
        backwards.add_edges_from((places[later], places[earlier]) for earlier, later in pairwise(sequence))
    if not networkx.is_directed_acyclic_graph(backwards):
        return None
    # Sorting from the end puts a key that was seen late just before the key that it has to precede.
    from_the_end = networkx.lexicographical_topological_sort(backwards, key=lambda place: -place)
    return [keys[place] for place in from_the_end][::-1]
