"""Typesetting a formula as mathematics, with fractions, roots, powers and subscripts.

As in TeX, each term becomes a piece with a width, a height above its axis and a depth below it, and pieces are joined
into rows.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from archspec.diagram.graphics.shapes import Curve, Graphic, GraphicGroup, Picture, TextShape, line
from archspec.diagram.style import SMALL
from archspec.diagram.text import number_parts, shorten, symbol, text_width
from archspec.ops import OPS
from archspec.ops.formula.primitives import ATOM, COMPARISONS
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
    walk,
)

_SIZE = 11.0
_LINE_WIDTH = 210.0  # A longer sum continues on the next line.
_WIDEST = 380.0
_INDENT = 12.0
_MOST_LINES = 8
_MOST_TERMS = 120
_SIGNS = {"+": "+", "-": "−", "*": "·", "/": "/", "<": "<", "<=": "≤", ">": ">", ">=": "≥", "==": "=", "!=": "≠"}
_FUNCTIONS = {"minimum": "min", "maximum": "max", "sum": "Σ"}
_FENCES = {"abs": "||", "floor": "⌊⌋"}

# How tightly terms hold together. One that binds less tightly than its place needs gets parentheses.
_PRODUCT, _POWER = binding(Apply("*", ())), binding(Apply("**", ()))


class _Piece(NamedTuple):
    """Set type, with y = 0 at the height of a minus sign."""

    width: float
    above: float
    below: float
    graphics: list[Graphic]

    def at(self, x: float, y: float = 0) -> GraphicGroup:
        return GraphicGroup(self.graphics, x, y)


@lru_cache(maxsize=256)
def typeset(program: Program, ink: str, room: float) -> list[Picture]:
    """A line or more for each step. What is too large to set is given as text, shortened."""
    names = {term.name for term in program.walk() if isinstance(term, Name)}
    result_name = "y" if program.steps and "y" not in names else ""
    steps = [*program.steps, (result_name, program.result)]
    if len(steps) > _MOST_LINES:
        steps = [*steps[: _MOST_LINES - 2], ("", Name("…")), steps[-1]]
    setter = _Typesetter(ink, _SIZE)
    lines = [piece for name, term in steps for piece in setter.equation(name, term, min(_LINE_WIDTH, 2 * room))]
    width = max(piece.width for piece in lines)
    return [Picture(width, piece.above + piece.below + 2, [piece.at(0, piece.above + 1)]) for piece in lines]


def _row(*pieces: _Piece) -> _Piece:
    graphics: list[Graphic] = []
    x = 0.0
    for piece in pieces:
        graphics.append(piece.at(x))
        x += piece.width
    return _Piece(x, max(piece.above for piece in pieces), max(piece.below for piece in pieces), graphics)


def _gap(width: float) -> _Piece:
    return _Piece(width, 0, 0, [])


def _axes_text(axes: str | tuple[int, ...]) -> str:
    if isinstance(axes, str):
        return axes
    if axes == (0,):
        return "channels"
    numbers = ", ".join(map(str, axes)).replace("-", "−")
    return f"axis {numbers}" if len(axes) == 1 else f"axes {numbers}"


class _Typesetter(NamedTuple):
    ink: str
    size: float

    @property
    def small(self) -> "_Typesetter":
        """The typesetter of subscripts and exponents."""
        return self._replace(size=SMALL)

    @property
    def stacks_fractions(self) -> bool:
        return self.size == _SIZE

    def equation(self, name: str, term: Term, room: float) -> list[_Piece]:
        """`name = term`, with a long sum broken into lines of about the width of `room`."""
        start = _gap(0)
        if name:
            indexes = term.output if isinstance(term, Einsum) else ()
            start = _row(self.subscripted(self.name(name), indexes), self.sign("="))
        if len(list(walk(term))) <= _MOST_TERMS:
            lines = self._chain_lines(start, term, room)
            if len(lines) <= _MOST_LINES and all(piece.width <= _WIDEST for piece in lines):
                return lines
        return [_row(start, self.word(shorten(text(term), 48)))]

    def _chain_lines(self, start: _Piece, term: Term, room: float) -> list[_Piece]:
        """A sum or a product, broken before the signs of its outermost terms."""
        is_product = isinstance(term, Apply) and term.function == "*"
        signs = ("*",) if is_product else ("+", "-")
        rest: list[_Piece] = []
        least_binding = 0
        while isinstance(term, Apply) and term.function in signs:
            left, right = term.arguments
            rest.insert(0, _row(self.sign(_SIGNS[term.function]), self.operand(right, _PRODUCT)))
            least_binding = _left_binding(term)
            term = left
        lines = [_row(start, self.operand(term, least_binding))]
        for piece in rest:
            fits = lines[-1].width + piece.width <= (_WIDEST if is_product else room)
            would_be_stub = min(lines[-1].width, piece.width) < room / 5
            if fits or would_be_stub:
                lines[-1] = _row(lines[-1], piece)
            else:
                lines.append(_row(_gap(_INDENT), piece))
        return lines

    def term(self, term: Term) -> _Piece:
        match term:
            case Name():
                return self.name(term.name)
            case Constant():
                return self._number(term.value)
            case Apply():
                return self._apply(term)
            case Reduce():
                return self._call(_FUNCTIONS.get(term.function, term.function), term.arguments, _axes_text(term.axes))
            case Concat():
                return self._call("concat", term.arguments, _axes_text((term.axis,)) if term.axis else "")
            case Einsum():
                return self._einsum(term)
            case Index():
                return self._index(term)

    def operand(self, term: Term, least_binding: int) -> _Piece:
        """A term, in parentheses if it binds less tightly than its place needs."""
        own = binding(term)
        if isinstance(term, Einsum):
            own = _PRODUCT
        elif isinstance(term, Apply) and term.function == "/" and self.stacks_fractions:
            own = _POWER  # A stacked fraction needs parentheses only under a power.
        return self.fenced(self.term(term)) if own < least_binding else self.term(term)

    def _apply(self, term: Apply) -> _Piece:
        function = term.function
        match function, term.arguments:
            case "neg", (argument,):
                return _row(self.word("−"), self.operand(argument, binding(term) + 1))
            case "/", (top, bottom) if self.stacks_fractions:
                return self._fraction(self.term(top), self.term(bottom))
            case "**", (base, exponent):
                return self.raised(self.operand(base, ATOM), self.small.term(exponent))
            case "where", _ if self.stacks_fractions:
                return self._cases(term)
            case "sqrt", (argument,):
                return self._root(self.term(argument))
            case _, (argument,) if function in _FENCES:
                return self.fenced(self.term(argument), _FENCES[function])
            case _, (left, right) if function in _SIGNS:
                return self._infix(term, left, right)
        label = OPS[function].label if function in OPS else ""
        return self._call(label or _FUNCTIONS.get(function, function), term.arguments)

    def _infix(self, term: Apply, left: Term, right: Term) -> _Piece:
        right_binding = binding(term) if term.function in ("+", "*") else binding(term) + 1  # As in a - (b - c).
        sign = self.sign(_SIGNS[term.function])
        return _row(self.operand(left, _left_binding(term)), sign, self.operand(right, right_binding))

    def _cases(self, term: Term) -> _Piece:
        """`where(c, a, b)` as a brace with `a if c` above `b otherwise`. A `where` in place of b adds a line."""
        values, conditions = [], []
        while isinstance(term, Apply) and term.function == "where":
            condition, value, term = term.arguments
            values.append(self.term(value))
            conditions.append(_row(self.word("if"), _gap(4), self.term(condition)))
        values.append(self.term(term))
        conditions.append(self.word("otherwise"))
        column = max(value.width for value in values) + 10
        rows = [_row(value, _gap(column - value.width), when) for value, when in zip(values, conditions, strict=True)]
        half = sum(row.above + row.below + 1 for row in rows) / 2
        graphics: list[Graphic] = [_brace(half, self.ink)]
        y = -half
        for row in rows:
            graphics.append(row.at(10, y + row.above))
            y += row.above + row.below + 1
        return _Piece(10 + max(row.width for row in rows), half, half, graphics)

    def _call(self, function: str, arguments: Iterable[Term], axes: str = "") -> _Piece:
        head = self.subscripted(self.word(function), [axes] if axes else [], italic=False)
        pieces: list[_Piece] = []
        for argument in arguments:
            if pieces:
                pieces += [self.word(","), _gap(3)]
            pieces.append(self.term(argument))
        return _row(head, self.fenced(_row(*pieces)))

    def _einsum(self, term: Einsum) -> _Piece:
        """A sum sign with the summed indexes below it, and then each factor with its own."""
        summed = list(dict.fromkeys(axis for axes in term.inputs for axis in axes if axis not in term.output))
        pieces = [self.subscripted(self.word("Σ"), summed) if summed else _gap(0)]
        for argument, axes in zip(term.arguments, term.inputs, strict=True):
            pieces += [_gap(2.5), self.subscripted(self.operand(argument, ATOM), axes)]
        return _row(*pieces)

    def _index(self, term: Index) -> _Piece:
        base = self.operand(term.arguments[0], ATOM)
        cuts = list(map(str, term.cuts))
        if term.ellipsis is not None:
            cuts.insert(term.ellipsis, "...")
        elif all(cut.is_index for cut in term.cuts):
            return self.subscripted(base, cuts, italic=False)
        return _row(base, self.word(f"[{', '.join(cuts)}]"))

    def _number(self, value: float) -> _Piece:
        digits, exponent = number_parts(value)
        if not exponent:
            return self.word(digits)
        return self.raised(self.word("10" if digits == "1" else f"{digits}×10"), self.small._number(exponent))

    def word(self, word: str, italic: bool = False) -> _Piece:
        glyphs = TextShape(0, 0, word, self.size, self.ink, anchor="start", font="variable" if italic else "math")
        return _Piece(text_width(word, self.size), 0.56 * self.size, 0.6 * self.size, [glyphs])

    def name(self, name: str) -> _Piece:
        return self.word(symbol(name), italic=True)

    def sign(self, sign: str) -> _Piece:
        return _row(_gap(2), self.word(sign), _gap(2))

    def raised(self, base: _Piece, exponent: _Piece) -> _Piece:
        return _with_script(base, exponent, y=-(base.above + exponent.below - 8))

    def subscripted(self, base: _Piece, indexes: Sequence[str], italic: bool = True) -> _Piece:
        """Indexes of one letter follow each other without commas."""
        if not indexes:
            return base
        are_letters = italic and all(len(index) == 1 for index in indexes)
        subscript = shorten("".join(indexes) if are_letters else ",".join(indexes), 24)
        return _with_script(base, self.small.word(subscript, italic), y=3.5)

    def fenced(self, inner: _Piece, fences: str = "()") -> _Piece:
        """Tall parentheses and bars are drawn as curves, since a larger letter would also be bolder."""
        if inner.above + inner.below < 2 * self.size:
            return _row(self.word(fences[0]), inner, self.word(fences[1]))
        return _row(self._tall_fence(inner, fences, side=1), inner, self._tall_fence(inner, fences, side=-1))

    def _tall_fence(self, inner: _Piece, fences: str, side: int) -> _Piece:
        """`side` is 1 for the fence on the left, and -1 for its mirror image."""
        top, bottom, middle = -inner.above, inner.below, 3.0
        bulge = 2.5 * side if fences == "()" else 0
        tip, back = middle + bulge / 2, middle - bulge
        steps = [[(tip, top)], [(back, top + 5), (back, bottom - 5), (tip, bottom)]]
        if fences == _FENCES["floor"]:
            steps.append([(tip + 3 * side, bottom)])
        return _Piece(2 * middle, inner.above, inner.below, [Curve(steps, self.ink, thickness=0.7)])

    def _fraction(self, top: _Piece, bottom: _Piece) -> _Piece:
        width = max(top.width, bottom.width) + 4
        graphics: list[Graphic] = [
            top.at((width - top.width) / 2, -top.below - 1),
            line((1, 0.5), (width - 1, 0.5), stroke=self.ink, thickness=0.6),
            bottom.at((width - bottom.width) / 2, bottom.above + 2),
        ]
        return _Piece(width, top.above + top.below + 1, bottom.above + bottom.below + 2, graphics)

    def _root(self, inner: _Piece) -> _Piece:
        top, bottom, width = -inner.above - 1, inner.below - 1, inner.width + 10
        points = (0.5, bottom - 4), (2, bottom - 5), (4, bottom), (7.5, top), (width, top)
        radical = line(*points, stroke=self.ink, thickness=0.7)
        return _Piece(width + 1, inner.above + 2, inner.below, [radical, inner.at(9)])


def _left_binding(term: Apply) -> int:
    """How tightly the left operand must bind. A sum sign would seem to reach over a factor that follows it."""
    is_after_sum_sign = isinstance(term.arguments[0], Einsum) and binding(term) == _PRODUCT
    return binding(term) + 1 if is_after_sum_sign or term.function in COMPARISONS else binding(term)


def _brace(half_height: float, ink: str) -> Curve:
    top, bottom = 1 - half_height, half_height - 1
    return Curve([[(7, top)], [(1, top), (7, 0), (1, 0)], [(7, 0), (1, bottom), (7, bottom)]], ink, thickness=0.7)


def _with_script(base: _Piece, script: _Piece, y: float) -> _Piece:
    above, below = max(base.above, script.above - y), max(base.below, script.below + y)
    return _Piece(base.width + script.width + 0.5, above, below, [base.at(0), script.at(base.width, y)])
