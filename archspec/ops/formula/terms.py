"""The tree that a formula stands for, and its text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from archspec.ops.base import Shape

OPERATORS = ("+", "-", "*", "/", "**")
# Functions of each value alone, with their numbers of arguments. A minus sign is `neg`.
ELEMENTWISE = {
    **dict.fromkeys(("relu", "relu6", "silu", "mish", "hardswish", "hardsigmoid", "sigmoid", "tanh", "gelu", "elu"), 1),
    **dict.fromkeys(("leaky_relu", "exp", "log", "sqrt", "abs", "sin", "cos", "erf", "softplus"), 1),
    **{"minimum": 2, "maximum": 2, "clamp": 3},
}
REDUCTIONS = ("sum", "mean", "var", "max", "min", "softmax", "count")
ELLIPSIS = "..."
Axes = tuple[int, ...] | Literal["space", "all"]


def bound_hint(function: str) -> str:
    """To follow a hint about a reduction's axes."""
    return f"; the {function}imum of two values is `{function}imum(a, b)`" * (function in ("max", "min"))


@dataclass(frozen=True, kw_only=True)
class _Term:
    """`shape` and `batched` are set in the terms of `Formula.typed`."""

    shape: Shape = ()  # One sample's. A plain number has none.
    batched: bool = False  # False if only weights and numbers go into it.
    span: tuple[int, int] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Name(_Term):
    """An operand, a weight or a `let`."""

    name: str
    arguments: ClassVar[tuple["Term", ...]] = ()


@dataclass(frozen=True)
class Constant(_Term):
    value: int | float
    arguments: ClassVar[tuple["Term", ...]] = ()


@dataclass(frozen=True)
class Apply(_Term):
    """An operator or a function of each value alone. An argument of lower rank gains axes of 1 at its end."""

    function: str
    arguments: tuple["Term", ...]


@dataclass(frozen=True)
class Reduce(_Term):
    """Typed, `axes` are ascending numbers, of which 0 is the channels. `count` gives a plain number."""

    function: str
    arguments: tuple["Term", ...]
    axes: Axes


@dataclass(frozen=True)
class Einsum(_Term):
    """Sizes of 1 broadcast. With no axis in `output`, the shape is one channel."""

    inputs: tuple[tuple[str, ...], ...]
    output: tuple[str, ...]
    arguments: tuple["Term", ...]

    @property
    def pattern(self) -> str:
        return f"{', '.join(map(' '.join, self.inputs))} -> {' '.join(self.output)}".rstrip()


@dataclass(frozen=True)
class Concat(_Term):
    """An argument of lower rank gains axes of 1 at its end, and one without a batch serves each sample."""

    arguments: tuple["Term", ...]
    axis: int


class Cut(NamedTuple):
    """A slice of one axis, as in Python. An index is the slice that holds just that position."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None

    def kept(self, size: int) -> range:
        return range(size)[self.start : self.stop : self.step]

    @property
    def is_index(self) -> bool:
        return self.start is not None and self.step is None and self.stop == (self.start + 1 or None)

    def __str__(self) -> str:
        if self.is_index:
            return str(self.start)
        return ":".join("" if bound is None else str(bound) for bound in self[: 2 + (self.step is not None)])


@dataclass(frozen=True)
class Index(_Term):
    """Typed, it has one cut for each axis."""

    arguments: tuple["Term", ...]
    cuts: tuple[Cut, ...]
    ellipsis: int | None = None  # The number of cuts before a `...`.


Term = Name | Constant | Apply | Reduce | Einsum | Concat | Index


class Program(NamedTuple):
    """A formula's `let`s in order, and its result."""

    steps: tuple[tuple[str, Term], ...]
    result: Term

    def walk(self) -> Iterator[Term]:
        for term in (*(term for _, term in self.steps), self.result):
            yield from walk(term)


def walk(term: Term) -> Iterator[Term]:
    """A term and all within it, each after its arguments."""
    for argument in term.arguments:
        yield from walk(argument)
    yield term


_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "neg": 3, "**": 4}
_ATOM = 5


def binding(term: Term) -> int:
    """How tightly a term holds together in text, as in Python."""
    if isinstance(term, Constant) and term.value < 0:
        return _BINDING["neg"]
    return _BINDING.get(term.function, _ATOM) if isinstance(term, Apply) else _ATOM


def text(term: Term) -> str:
    """As a spec would write it."""

    def inner(argument: Term, least: int) -> str:
        return f"({text(argument)})" if binding(argument) < least else text(argument)

    own = binding(term)
    match term:
        case Name():
            return term.name
        case Constant():
            return repr(term.value)
        case Apply("neg", (argument,)):
            return f"-{inner(argument, own + 1)}"
        case Apply("**", (left, right)):
            return f"{inner(left, _ATOM)} ** {inner(right, own - 1)}"
        case Apply(function, (left, right)) if function in OPERATORS:
            return f"{inner(left, own)} {function} {inner(right, own + 1)}"
        case Index((argument,), cuts):
            parts = list(map(str, cuts))
            if term.ellipsis is not None:
                parts.insert(term.ellipsis, ELLIPSIS)
            return f"{inner(argument, _ATOM)}[{', '.join(parts)}]"
    arguments = ", ".join(map(text, term.arguments))
    match term:
        case Reduce(function, _, axes):
            words = {"space": "space", "all": "[channels, space]", (0,): "channels"}
            return f"{function}({arguments}, {words.get(axes) or (axes[0] if len(axes) == 1 else list(axes))})"
        case Einsum():
            return f'einsum("{term.pattern}", {arguments})'
        case Concat():
            return f"concat([{arguments}], {term.axis or 'channels'})"
    assert isinstance(term, Apply)
    return f"{term.function}({arguments})"
