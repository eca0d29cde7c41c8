"""Setting a formula as mathematics, with fractions, roots, powers and subscripts."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from archspec.diagram.content.titles import shorten, symbol
from archspec.diagram.graphics.shapes import Group, Picture, Shape, Text, line
from archspec.diagram.style import SMALL, text_width
from archspec.ops import OPS
from archspec.ops.formula.terms import (
    Apply,
    Concat,
    Constant,
    Einsum,
    Index,
    Name,
    Program,
    Reduce,
    Term,
    binding,
    text,
)

_SIZE = 11.0
_WIDTH = 210.0  # A longer sum continues on the next line.
_WIDEST = 380.0
_MOST_LINES = 8
_MOST_TERMS = 120
_SIGNS = {"+": "+", "-": "−", "*": "·"}
_FUNCTIONS = {"minimum": "min", "maximum": "max", "sum": "Σ"}
_ATOM = 5


class Piece(NamedTuple):
    """Set type, with y = 0 at the height of a minus sign."""

    width: float
    above: float
    below: float
    shapes: list[Shape]

    def at(self, x: float, y: float = 0) -> Group:
        return Group(self.shapes, x, y)


@lru_cache(maxsize=256)
def typeset(program: Program, ink: str, room: float) -> list[Picture]:
    """A line for each step. What is too large to set is given as text, shortened."""
    names = {term.name for term in program.walk() if isinstance(term, Name)}
    steps = [*program.steps, ("y" if program.steps and "y" not in names else "", program.result)]
    if len(steps) > _MOST_LINES:
        steps = [*steps[: _MOST_LINES - 2], ("", Name("…")), steps[-1]]
    setter = _Setter(ink, _SIZE)
    lines = [piece for name, term in steps for piece in setter.equation(name, term, min(_WIDTH, 2 * room))]
    width = max(piece.width for piece in lines)
    return [Picture(width, piece.above + piece.below + 2, [piece.at(0, piece.above + 1)]) for piece in lines]


def _row(*pieces: Piece) -> Piece:
    shapes: list[Shape] = []
    x = 0.0
    for piece in pieces:
        shapes.append(piece.at(x))
        x += piece.width
    return Piece(x, max(piece.above for piece in pieces), max(piece.below for piece in pieces), shapes)


def _gap(width: float) -> Piece:
    return Piece(width, 0, 0, [])


def _axes(axes: str | tuple[int, ...]) -> str:
    if isinstance(axes, str):
        return axes
    return "channels" if axes == (0,) else f"{'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"


class _Setter(NamedTuple):
    ink: str
    size: float

    def word(self, word: str, italic: bool = False) -> Piece:
        shape = Text(0, 0, word, self.size, self.ink, anchor="start", font="variable" if italic else "math")
        return Piece(text_width(word, self.size), 0.56 * self.size, 0.6 * self.size, [shape])

    def name(self, name: str) -> Piece:
        return self.word(symbol(name), italic=True)

    def sign(self, sign: str) -> Piece:
        return _row(_gap(2), self.word(sign), _gap(2))

    def script(self, base: Piece, script: Piece, is_raised: bool = False) -> Piece:
        y = -(base.above + script.below - 8) if is_raised else 3.5
        above, below = max(base.above, script.above - y), max(base.below, script.below + y)
        return Piece(base.width + script.width + 0.5, above, below, [base.at(0), script.at(base.width, y)])

    def indexed(self, base: Piece, words: Iterable[str], italic: bool = True) -> Piece:
        names = list(words)
        subscript = shorten(("" if all(len(name) == 1 for name in names) and italic else ",").join(names), 24)
        return self.script(base, self._replace(size=SMALL).word(subscript, italic)) if names else base

    def fenced(self, inner: Piece, fences: str = "()") -> Piece:
        """Round a fraction, the fences are drawn, since a larger letter would also be bolder."""
        if inner.above + inner.below < 2 * self.size:
            return _row(self.word(fences[0]), inner, self.word(fences[1]))
        top, bottom, bulge = -inner.above, inner.below, 2.5 * (fences != "||")

        def fence(tip: float, back: float) -> Piece:
            path = line((tip, top), stroke=self.ink, thickness=0.7)
            curve = [(back, top + 5), (back, bottom - 5), (tip, bottom)]
            return Piece(6, inner.above, inner.below, [path._replace(steps=[*path.steps, curve])])

        return _row(fence(3 + bulge / 2, 3 - bulge), inner, fence(3 - bulge / 2, 3 + bulge))

    def listed(self, terms: Iterable[Term]) -> Piece:
        pieces = [piece for term in terms for piece in (self.word(","), _gap(3), self.term(term))]
        return _row(*pieces[2:])

    def factor(self, term: Term, least: int) -> Piece:
        """A fraction needs parentheses only under a power, and a sum over indexes wherever a sum would."""
        own = binding(term)
        if isinstance(term, Einsum):
            own = 2
        elif isinstance(term, Apply) and term.function == "/" and self.size == _SIZE:
            own = _ATOM - 1
        return self.fenced(self.term(term)) if own < least else self.term(term)

    def equation(self, name: str, term: Term, room: float) -> list[Piece]:
        start = _gap(0)
        if name:
            start = _row(self.indexed(self.name(name), term.output if isinstance(term, Einsum) else ()), self.sign("="))
        written = text(term)
        if written.count(" ") < _MOST_TERMS:
            summands: list[Piece] = []
            while isinstance(term, Apply) and term.function in ("+", "-"):
                summands.insert(0, _row(self.sign(_SIGNS[term.function]), self.factor(term.arguments[1], 2)))
                term = term.arguments[0]
            lines = [_row(start, self.term(term))]
            for summand in summands:
                fits = lines[-1].width + summand.width <= room or min(lines[-1].width, summand.width) < room / 5
                lines.append(_row(lines.pop() if fits else _gap(12), summand))
            if len(lines) <= _MOST_LINES and all(piece.width <= _WIDEST for piece in lines):
                return lines
        return [_row(start, self.word(shorten(written, 48)))]

    def term(self, term: Term) -> Piece:
        match term:
            case Name():
                return self.name(term.name)
            case Constant():
                return self._number(term.value)
            case Apply():
                return self._apply(term)
            case Reduce(function, arguments, axes):
                head = self.indexed(self.word(_FUNCTIONS.get(function, function)), [_axes(axes)], italic=False)
                return _row(head, self.fenced(self.listed(arguments)))
            case Einsum(inputs, output, arguments):
                summed = dict.fromkeys(axis for axes in inputs for axis in axes if axis not in output)
                factors = map(self.indexed, (self.factor(argument, _ATOM) for argument in arguments), inputs)
                head = self.indexed(self.word("Σ"), summed) if summed else _gap(0)
                return _row(head, *(piece for factor in factors for piece in (_gap(2.5), factor)))
            case Concat(arguments, axis):
                head = self.indexed(self.word("concat"), [_axes((axis,))] * bool(axis), italic=False)
                return _row(head, self.fenced(self.listed(arguments)))
        assert isinstance(term, Index)
        if term.ellipsis is None and all(cut.is_index for cut in term.cuts):
            return self.indexed(self.factor(term.arguments[0], _ATOM), map(str, term.cuts), italic=False)
        cuts = "[" + text(term).rpartition("[")[2]
        return _row(self.factor(term.arguments[0], _ATOM), self.word(cuts))

    def _number(self, value: float) -> Piece:
        digits, _, exponent = format(value, ".3e" if 0 < abs(value) < 1e-3 else ".4g").replace("-", "−").partition("e")
        digits = digits.rstrip("0").rstrip(".") if exponent and "." in digits else digits
        if not exponent or isinstance(value, int):
            return self.word(str(value).replace("-", "−") if isinstance(value, int) else digits)
        power = self._replace(size=SMALL).word(f"{int(exponent.replace('−', '-'))}".replace("-", "−"))
        return self.script(self.word("10" if digits == "1" else f"{digits}×10"), power, is_raised=True)

    def _apply(self, term: Apply) -> Piece:
        own = binding(term)
        match term.function, term.arguments:
            case "neg", (argument,):
                return _row(self.word("−"), self.factor(argument, own + 1))
            case "/", (top, bottom) if self.size == _SIZE:
                return self._fraction(self.term(top), self.term(bottom))
            case "**", (base, power):
                return self.script(self.factor(base, _ATOM), self._replace(size=SMALL).term(power), is_raised=True)
            case "+" | "-" | "*" | "/", (left, right):
                sign = self.sign(_SIGNS.get(term.function, "/"))
                first = self.factor(left, own + (isinstance(left, Einsum) and own > 1))
                return _row(first, sign, self.factor(right, own + (term.function in "-/")))
            case "sqrt", (argument,):
                return self._root(self.term(argument))
            case "abs", (argument,):
                return self.fenced(self.term(argument), "||")
        label = OPS[term.function].label if term.function in OPS else ""
        return _row(
            self.word(label or _FUNCTIONS.get(term.function, term.function)), self.fenced(self.listed(term.arguments))
        )

    def _fraction(self, top: Piece, bottom: Piece) -> Piece:
        width = max(top.width, bottom.width) + 4
        shapes: list[Shape] = [
            top.at((width - top.width) / 2, -top.below - 1),
            line((1, 0.5), (width - 1, 0.5), stroke=self.ink, thickness=0.6),
            bottom.at((width - bottom.width) / 2, bottom.above + 2),
        ]
        return Piece(width, top.above + top.below + 1, bottom.above + bottom.below + 2, shapes)

    def _root(self, inner: Piece) -> Piece:
        top, bottom, width = -inner.above - 1, inner.below - 1, inner.width + 10
        points = (0.5, bottom - 4), (2, bottom - 5), (4, bottom), (7.5, top), (width, top)
        return Piece(
            width + 1, inner.above + 2, inner.below, [line(*points, stroke=self.ink, thickness=0.7), inner.at(9)]
        )
