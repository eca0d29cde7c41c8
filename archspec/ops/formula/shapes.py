"""Gives each term its shape, and refuses what torch would."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from archspec.diagnostics import quoted
from archspec.ops.base import MAX_RANK, OpError, Shape, SizeError, show_shape
from archspec.ops.formula.primitives import PRIMITIVES
from archspec.ops.formula.terms import (
    ELLIPSIS,
    Apply,
    Concat,
    Constant,
    Cut,
    Einsum,
    Index,
    Name,
    Reduce,
    Term,
    bound_hint,
    text,
)

ARITHMETIC: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "neg": operator.neg,
}
_EINSUM_AXES = 51  # torch names axes by letters, and one is the batch's.


def padded(shape: Shape, rank: int) -> Shape:
    return shape + (1,) * (rank - len(shape))


def einsum_sizes(term: Einsum) -> dict[str, int]:
    """The size of each axis of a typed term."""
    sizes: dict[str, int] = {}
    for axes, argument in zip(term.inputs, term.arguments, strict=True):
        for axis, size in zip(axes, argument.shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 1))
    return sizes


class Typer:
    """`known` holds a typed term for each name."""

    def __init__(self, known: Mapping[str, Term]) -> None:
        self.known = dict(known)
        self.field = ""
        self.numbers: dict[int, float] = {}  # By `id`, the values of the terms that are plain arithmetic.

    def define(self, name: str, term: Term, field: str) -> Term:
        self.field = field
        self.known[name] = self.typed(term)
        return self.known[name]

    def error(self, term: Term, message: str, hint: str | None = None, kind: type[OpError] = OpError) -> OpError:
        return kind(message, self.field, hint, term.span)

    def typed(self, term: Term) -> Term:
        if isinstance(term, Constant):
            self.numbers[id(term)] = float(term.value)
            return term
        if isinstance(term, Name):
            meant = self.known[term.name]
            term = replace(term, shape=meant.shape, batched=meant.batched)
            if id(meant) in self.numbers:
                self.numbers[id(term)] = self.numbers[id(meant)]
            return term
        arguments = tuple(map(self.typed, term.arguments))
        term = replace(term, arguments=arguments, batched=any(argument.batched for argument in arguments))
        term = self.apply(term) if isinstance(term, Apply) else self.on_tensors(term)
        if len(term.shape) > MAX_RANK + 1 or math.prod(term.shape) >= 2**63:
            raise self.error(term, f"a tensor has at most {MAX_RANK} axes after its first, and under 2^63 values")
        return term

    def on_tensors(self, term: Reduce | Einsum | Concat | Index) -> Term:
        for argument in term.arguments:
            if not argument.shape:
                raise self.error(argument, f"a tensor is needed here, but {quoted(text(argument))} is a number")
        match term:
            case Reduce():
                return self.reduce(term)
            case Einsum():
                return self.einsum(term)
            case Concat():
                return self.concat(term)
            case Index():
                return self.index(term)

    def mismatch(self, term: Term, first: Term, second: Term, need: str, hint: str | None) -> OpError:
        shapes = " and ".join(f"{quoted(text(each))} is {show_shape(each.shape)}" for each in (first, second))
        return self.error(
            term, f"{need}, but {shapes}", hint, SizeError if first.shape[0] == second.shape[0] else OpError
        )

    def apply(self, term: Apply) -> Term:
        rank = max(len(argument.shape) for argument in term.arguments)
        shapes = [padded(argument.shape, rank) for argument in term.arguments]
        for sizes in zip(*shapes, strict=True):
            for index, size in enumerate(sizes):
                if size not in (1, max(sizes)):
                    first, second = (term.arguments[each] for each in sorted((index, sizes.index(max(sizes)))))
                    need = f"`{term.function}` needs sizes that are equal or 1"
                    hint = "axes pair up from the first, the channels; those that a tensor lacks at its end count as 1"
                    if any(each.shape[0] == 1 and not each.batched for each in (first, second)):
                        hint += ", and a weight has no batch axis"
                    raise self.mismatch(term, first, second, need, hint)
        term = replace(term, shape=tuple(map(max, zip(*shapes, strict=True))))
        if term.function in ARITHMETIC and all(id(argument) in self.numbers for argument in term.arguments):
            self.calculate(term)
        return term

    def calculate(self, term: Apply) -> None:
        """Python works these out at run time, so what it would raise for is refused here."""
        try:
            value = ARITHMETIC[term.function](*(self.numbers[id(argument)] for argument in term.arguments))
        except ArithmeticError:
            value = math.inf
        if isinstance(value, complex) or not abs(value) < 2**63:
            raise self.error(term, f"{quoted(text(term))} is not a real number below 2^63 here", kind=SizeError)
        self.numbers[id(term)] = value

    def axis(self, term: Term, axis: int, shape: Shape) -> int:
        if not -len(shape) <= axis < len(shape):
            message = f"{axis} is not an axis of {show_shape(shape)}"
            other = bound_hint(term.function) if isinstance(term, Reduce) else ""
            raise self.error(term, message, f"0 is channels; the batch is not counted{other}")
        return axis % len(shape)

    def axes(self, term: Reduce) -> tuple[int, ...]:
        shape = term.arguments[0].shape
        words = {"space": range(1, len(shape)), "all": range(len(shape))}
        written = words[term.axes] if isinstance(term.axes, str) else term.axes
        axes = [self.axis(term, each, shape) for each in written]
        if not axes:
            message = f"{quoted(text(term.arguments[0]))} is flat, so it has no `space`"
            raise self.error(term, message, "its one axis is `channels`")
        if len(set(axes)) < len(axes):
            raise self.error(term, f"{term.function} gets one axis of {show_shape(shape)} twice")
        if len(axes) > 1 and term.function in ("position", "cumsum"):
            message = f"{term.function} takes one axis of {show_shape(shape)}, not {len(axes)}"
            raise self.error(term, message, "0 is channels, 1 the first spatial axis, and -1 the last")
        return tuple(sorted(axes))

    def reduce(self, term: Reduce) -> Term:
        shape, axes = term.arguments[0].shape, self.axes(term)
        if term.function == "count":
            term = replace(term, axes=axes, batched=False)
            self.numbers[id(term)] = float(math.prod(shape[axis] for axis in axes))
            return term
        if term.function == "position":
            shape = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
            return replace(term, axes=axes, shape=shape, batched=False)
        if PRIMITIVES[term.function].family == "reduction":
            shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        return replace(term, axes=axes, shape=shape)

    def dots_length(self, term: Einsum, axes: Sequence[str], argument: Term) -> int:
        """How many of an argument's axes the `...` in its part of the pattern stands for."""
        dots = axes.count(ELLIPSIS)
        unnamed = len(argument.shape) - (len(axes) - dots)
        if dots > 1 or unnamed < 0 or (unnamed and not dots):
            message = f"{quoted(' '.join(axes))} does not fit {quoted(text(argument))}"
            hint = "give each axis a word, between spaces, and none for the batch"
            raise self.error(term, f"{message}, which is {show_shape(argument.shape)}", hint)
        return unnamed

    def einsum(self, term: Einsum) -> Term:
        lengths = [self.dots_length(term, *pair) for pair in zip(term.inputs, term.arguments, strict=True)]
        inputs = tuple(map(_spelled, term.inputs, lengths))
        term = replace(term, inputs=inputs, output=_spelled(term.output, max(lengths)))
        sizes = einsum_sizes(term)
        if len(sizes) > _EINSUM_AXES:
            raise self.error(term, f"einsum takes at most {_EINSUM_AXES} different axes")
        for axes, argument in zip(inputs, term.arguments, strict=True):
            for axis, size in zip(axes, argument.shape, strict=True):
                if size not in (1, sizes[axis]) or size != argument.shape[axes.index(axis)]:
                    shapes = ", ".join(show_shape(each.shape) for each in term.arguments[:6])
                    message = f"the axis {quoted(axis)} has the sizes {size} and {sizes[axis]}: einsum gets {shapes}"
                    raise self.error(term, message, kind=SizeError)
        return replace(term, shape=tuple(sizes[axis] for axis in term.output) or (1,))

    def concat(self, term: Concat) -> Term:
        rank = max(len(argument.shape) for argument in term.arguments)
        shapes = [padded(argument.shape, rank) for argument in term.arguments]
        first, axis = shapes[0], self.axis(term, term.axis, shapes[0])
        for argument, shape in zip(term.arguments, shapes, strict=True):
            if (shape[:axis], shape[axis + 1 :]) != (first[:axis], first[axis + 1 :]):
                need = f"concat needs equal sizes along all axes but {axis}"
                raise self.mismatch(term, term.arguments[0], argument, need, None)
        return replace(term, axis=axis, shape=(*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :]))

    def index(self, term: Index) -> Term:
        shape = term.arguments[0].shape
        if len(term.cuts) > len(shape):
            message = f"{len(term.cuts)} axes are sliced, but {quoted(text(term.arguments[0]))} is {show_shape(shape)}"
            raise self.error(term, message, "the first is channels; the batch is not counted")
        gap = len(term.cuts) if term.ellipsis is None else term.ellipsis
        cuts = (*term.cuts[:gap], *[Cut()] * (len(shape) - len(term.cuts)), *term.cuts[gap:])
        sizes = tuple(len(cut.kept(size)) for cut, size in zip(cuts, shape, strict=True))
        if 0 in sizes:
            message = f"{quoted(text(term))} holds nothing of {show_shape(shape)}"
            raise self.error(term, message, kind=SizeError if sizes[0] else OpError)
        return replace(term, cuts=cuts, ellipsis=None, shape=sizes)


def _spelled(axes: Sequence[str], length: int) -> tuple[str, ...]:
    """With names for the axes that `...` stands for. As in torch, those pair up from the last."""
    dots = [f"_{place}" for place in range(length, 0, -1)]
    return tuple(name for axis in axes for name in (dots if axis == ELLIPSIS else [axis]))
