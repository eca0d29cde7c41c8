"""The tree that a formula stands for, and its text. Pickled modules hold these classes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from archspec.ops.base import Shape
from archspec.ops.formula.primitives import ATOM, COMPARISONS, PRIMITIVES, names_in

OPERATORS = ("+", "-", "*", "/", "**", *COMPARISONS)  # Those between two arguments. A minus sign is `neg`.
ELEMENTWISE = {name: PRIMITIVES[name].arity for name in names_in("elementwise")}
REDUCTIONS = names_in("reduction", "along", "size")  # The functions that take axes.
ELLIPSIS = "..."
Axes = tuple[int, ...] | Literal["space", "all"]


def bound_hint(function: str) -> str:
    """To follow a hint about a reduction's axes."""
    if function not in ("max", "min"):
        return ""
    return f"; the {function}imum of two values is `{function}imum(a, b)`"


@dataclass(frozen=True, kw_only=True)
class _Term:
    """`shape` and `batched` are set in the terms of `Formula.typed`."""

    shape: Shape = ()  # One sample's. A plain number has none.
    batched: bool = False  # False if only weights, sizes and numbers go into it.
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
    """A function along `axes`. Typed, those are ascending numbers, of which 0 is the channels."""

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
        return self.as_slice()

    def as_slice(self) -> str:
        bounds = (self.start, self.stop) if self.step is None else self
        return ":".join("" if bound is None else str(bound) for bound in bounds)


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

    def uses(self, function: str) -> bool:
        return any(isinstance(term, Apply | Reduce) and term.function == function for term in self.walk())


def walk(term: Term) -> Iterator[Term]:
    """A term and all within it, each after its arguments."""
    for argument in term.arguments:
        yield from walk(argument)
    yield term


def binding(term: Term) -> int:
    """How tightly a term holds together in text, as in Python."""
    if isinstance(term, Constant) and term.value < 0:
        return PRIMITIVES["neg"].binding
    return PRIMITIVES[term.function].binding if isinstance(term, Apply) else ATOM


def least_bindings(operator: str) -> tuple[int, int]:
    """How tightly the left and the right side of an operator must hold together to need no brackets."""
    own = PRIMITIVES[operator].binding
    if operator == "**":
        return ATOM, PRIMITIVES["neg"].binding
    if operator in COMPARISONS:  # Python would read `a < b < c` as a chain.
        return own + 1, own + 1
    return own, own + 1


def text(term: Term) -> str:
    """As a spec would write it."""
    match term:
        case Name():
            return term.name
        case Constant():
            return repr(term.value)
        case Apply("neg", (argument,)):
            return f"-{_bracketed(argument, binding(term) + 1)}"
        case Apply(operator, (left, right)) if operator in OPERATORS:
            least_left, least_right = least_bindings(operator)
            return f"{_bracketed(left, least_left)} {operator} {_bracketed(right, least_right)}"
        case Index((argument,), cuts):
            parts = list(map(str, cuts))
            if term.ellipsis is not None:
                parts.insert(term.ellipsis, ELLIPSIS)
            return f"{_bracketed(argument, ATOM)}[{', '.join(parts)}]"
    return _call_text(term, ", ".join(map(text, term.arguments)))


def _bracketed(term: Term, least: int) -> str:
    return f"({text(term)})" if binding(term) < least else text(term)


def _call_text(term: Apply | Reduce | Einsum | Concat | Index, arguments: str) -> str:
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
