"""Arithmetic on each value alone, as trees of a few primitives over views."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from archspec.inference.native.views import Shape, View


@dataclass(frozen=True, eq=False)
class Term:
    """A leaf is a `load` of a view, a `number`, or the `result` of the step that the term follows.

    The other primitives are listed in `kernels/arithmetic.py`. Sizes of 1 broadcast, and a number has no axes.
    """

    primitive: str
    shape: Shape
    arguments: tuple["Term", ...] = ()
    value: Any = None

    def __add__(self, other: "Operand") -> "Term":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Term":
        return apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Term":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Term":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return apply("divide", other, self)

    def __neg__(self) -> "Term":
        return self * -1

    __radd__, __rmul__ = __add__, __mul__


Operand = Term | View | float


def term_of(operand: Operand) -> Term:
    if isinstance(operand, View):
        return Term("load", operand.shape, value=operand)
    return operand if isinstance(operand, Term) else Term("number", (), value=float(operand))


def apply(primitive: str, *operands: Operand) -> Term:
    arguments = tuple(map(term_of, operands))
    sizes = zip(*(argument.shape for argument in arguments if argument.shape), strict=True)
    return Term(primitive, tuple(map(max, sizes)), arguments)


def walk(roots: Sequence[Term]) -> Iterator[Term]:
    """Each term once, after its arguments."""
    seen: set[Term] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        term, is_ready = stack.pop()
        if is_ready:
            yield term
        elif term not in seen:
            seen.add(term)
            stack += [(term, True), *((argument, False) for argument in reversed(term.arguments))]


def loads(*roots: Term) -> list[View]:
    return [term.value for term in walk(roots) if term.primitive == "load"]


def substituted(root: Term, replacements: Mapping[Term, Term]) -> Term:
    new = dict(replacements)
    for term in walk([root]):
        if term not in new:
            new[term] = Term(term.primitive, term.shape, tuple(new[one] for one in term.arguments), term.value)
            if new[term].arguments == term.arguments:
                new[term] = term
    return new[root]


def permuted(root: Term, axes: Sequence[int]) -> Term:
    new: dict[Term, Term] = {}
    for term in walk([root]):
        if term.primitive == "load":
            new[term] = term_of(term.value.permute(axes))
        else:
            new[term] = apply(term.primitive, *(new[one] for one in term.arguments)) if term.arguments else term
    return new[root]


# A primitive and its operands: the places of earlier instructions, of a view for `load`, or a number.
Instruction = tuple[Any, ...]


class Routine(NamedTuple):
    """Terms as a list of instructions, without their views, so that kernels for different steps can be the same."""

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]


def flattened(roots: Sequence[Term]) -> tuple[Routine, list[View]]:
    """The routine, and the views that it loads."""
    views: dict[View, int] = {}
    instructions: dict[Instruction, int] = {}
    places: dict[Term, int] = {}
    for term in walk(roots):
        operands: Sequence[Any] = [places[argument] for argument in term.arguments]
        if term.primitive == "load":
            operands = [views.setdefault(term.value, len(views))]
        elif term.primitive == "number":
            operands = [term.value.hex()]  # As numbers, 0 and -0 would be one.
        places[term] = instructions.setdefault((term.primitive, *operands), len(instructions))
    return Routine(tuple(instructions), tuple(places[root] for root in roots)), list(views)
