"""What a place in a spec can see while it runs: variables, enclosing lists, and the block's input."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from archspec.diagnostics import Position, SpecError
from archspec.graph.scope import Scope, Tensors
from archspec.language.spec.functions import DEFAULT
from archspec.language.spec.syntax import Edit, Entries, Layer, Spec, Value, Word

# Tensors are node ids. This one stands for a tensor that an earlier mistake has left unknown.
UNKNOWN = -1


class DependentError(SpecError):
    """Something cannot be evaluated because of a mistake that has been reported already."""


class Binding(NamedTuple):
    value: object
    position: Position  # Where the user wrote it.
    written: Value | None = None  # What they wrote there, and where it was evaluated.
    frame: "Frame | None" = None


@dataclass(eq=False, slots=True)
class Invocation:
    """One call of a block, or the top level of a spec. Declared defaults are evaluated when first used."""

    spec: Spec
    declared: Entries
    bindings: dict[str, Binding | None]  # None is a param whose value has a mistake.
    input: Tensors
    scope: Scope
    outer: "Invocation | None"  # The top level, which every block sees after its own params.
    pending: list[str] = field(default_factory=list)  # The params being evaluated, to catch a cycle.
    names: dict[str, list[Scope]] = field(default_factory=dict)  # The layers that have run in it, by name.
    incomplete: bool = False  # A mistake kept some of its layers from running, so a name may be missing.
    inputs: dict[str, Tensors] = field(default_factory=dict)  # At the top level, the spec's named inputs.

    @property
    def top(self) -> "Invocation":
        return self.outer or self

    def values(self) -> dict[str, object]:
        return {
            name: binding.value for name, binding in self.bindings.items() if binding and binding.value is not DEFAULT
        }

    def frame(self) -> "Frame":
        return Frame(self, {}, Enclosing(self.scope, None), (self.names,))


class Context(NamedTuple):
    """What is running round a layer, which decides the `every` edits that reach it."""

    networks: tuple[Invocation, ...]  # The top levels, from the outside in.
    blocks: tuple[Invocation, ...] = ()
    edits: tuple[Edit, ...] = ()  # Those whose own layers are running.

    def in_edit(self, edit: Edit) -> "Context":
        return self._replace(edits=(*self.edits, edit))


class Enclosing(NamedTuple):
    """The lists round a place in the text. For a layer held in a param, they are not its scope's parents."""

    scope: Scope
    outer: "Enclosing | None"


class Frame(NamedTuple):
    invocation: Invocation
    variables: Mapping[str, Binding]  # Those of the enclosing loops.
    enclosing: Enclosing
    names: tuple[dict[str, list[Scope]], ...]  # The invocation's, after those of any `reuse` that is running.
    part: Tensors | None = None
    previous: Tensors | None = None
    hidden: tuple[range, ...] = ()  # In a `reuse`, the visits since its first run, which that run could not see.

    def inside(self, scope: Scope) -> "Frame":
        enclosing = Enclosing(scope, self.enclosing)
        return Frame(self.invocation, self.variables, enclosing, self.names, self.part, self.previous, self.hidden)

    def in_pass(self, index: int, count: int, position: Position, items: Mapping[str, Binding]) -> "Frame":
        variables = {**self.variables, **items}
        variables["i"] = Binding(index, position)
        variables["first"] = Binding(index == 0, position)
        variables["last"] = Binding(index == count - 1, position)
        return Frame(self.invocation, variables, self.enclosing, self.names, self.part, self.previous, self.hidden)

    def declares(self, name: str) -> bool:
        return name in self.variables or name in self.invocation.declared or name in self.invocation.top.declared

    def lists(self) -> Iterator[Scope]:
        """The enclosing scopes of this block, from the inside out."""
        enclosing: Enclosing | None = self.enclosing
        while enclosing is not None:
            yield enclosing.scope
            enclosing = enclosing.outer


class Argument(Word):
    """A word that was given to a block. As a reference, it may name a layer at the place of that call."""

    frame: Frame


@dataclass(frozen=True, eq=False, slots=True)
class Closure:
    """A layer as a value. It sees the variables of the place where it is written."""

    layer: Layer
    frame: Frame

    def __str__(self) -> str:
        return self.layer.name

    __repr__ = __str__
