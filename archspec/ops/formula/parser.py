"""From a formula's text to its terms. The parts that hold no tensor are left to the spec's expressions."""

import ast
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from archspec.diagnostics import closest, quoted, suggest
from archspec.ops import syntax
from archspec.ops.base import OpError
from archspec.ops.fields import boolean, show, whole
from archspec.ops.formula import terms
from archspec.ops.formula.primitives import PRIMITIVES, names_in
from archspec.ops.formula.terms import ELEMENTWISE, ELLIPSIS, REDUCTIONS, Cut, Term

# The value of `text[start:end]` in a field, for a piece of it in which no tensor takes part.
Evaluate = Callable[[str, int, int], object]

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_FUNCTIONS = names_in("elementwise", "reduction", "along", "size", "other")
_TENSOR_FUNCTIONS = frozenset(_FUNCTIONS) - syntax.NUMBER_FUNCTIONS
# Of plain numbers too, these stay terms wherever they can, since `log(0)` is a mask's value and an expression's error.
_UNBOUNDED_FUNCTIONS = ("exp", "log")
_ALIASES = {"cat": "concat", "clip": "clamp", "amax": "max", "amin": "min", "swish": "silu", "avg": "mean"}
_LOGIC = "a comparison gives 1 or 0, so `a * b` is and, `maximum(a, b)` is or, and `1 - a` is not"
_FUNCTION_HINTS = {
    **dict.fromkeys(("matmul", "bmm", "dot"), 'a product of matrices is `einsum("i k, k j -> i j", a, b)`'),
    **dict.fromkeys(("reshape", "view", "permute", "transpose", "flatten"), "`rearrange` is the layer that moves axes"),
    "std": "write `sqrt(var(x, AXES))`",
    "norm": "write `sqrt(sum(x ** 2, AXES))`",
    "sign": "write `(x > 0) - (x < 0)`",
    "arange": "`position(x, AXIS)` counts along an axis of `x`",
    "roll": "write `concat([x[:, -2:], x[:, :-2]], 1)`",
    "stack": "`concat` them, and split that axis with `rearrange`",
    "log2": "write `log(x) / log(2)`",
    "rsqrt": "write `x ** -0.5`",
    "square": "write `x ** 2`",
    "pow": "a power is `**`",
    "log_softmax": "put the op `log_softmax` after the formula, or write `log(softmax(x, AXES))`",
}
_HINTS: dict[type, str] = {
    **dict.fromkeys((ast.And, ast.Or, ast.Not, ast.BitAnd, ast.BitOr, ast.Invert), _LOGIC),
    **dict.fromkeys((ast.FloorDiv, ast.Mod), "`a // b` is `floor(a / b)`, and `a % b` is `a - b * floor(a / b)`"),
    ast.MatMult: _FUNCTION_HINTS["matmul"],
    ast.Attribute: "a formula has functions, not methods: `mean(x, space)`, `sigmoid(x)`",
    ast.Compare: "compare two things at a time: `(0 < x) * (x < 1)`",
    ast.List: "for a constant in each channel, use the op `scale`",
}
_FORM_HINTS = {
    "clamp": "for one bound, write `maximum(x, low)` or `minimum(x, high)`",
    "leaky_relu": "for another slope, write `maximum(x, 0.2 * x)`",
}
_NAME_HINTS = {
    "pi": "write 3.141592653589793",
    "input": "a formula reads only what arrives; put `bundle: {x: identity, skip: {from: input}}` before it",
}
_GENERAL = "a formula holds tensors, numbers, `$params`, operators, slices and a few functions; it is not code"
_AXES = "AXES is `channels`, `space`, a number (0 is channels) or a list of them"
_AXIS_WORDS = {"channels": 0, "space": "space"}


class FormulaLimitError(OpError):
    limit = True


def parse(text: str, field: str, names: Collection[str], evaluate: Evaluate | None = None) -> Term:
    """The term for `text`, in which `names` are the tensors. Raises OpError for `field`."""
    try:
        if foreign := re.search(r"[^ -~\n\t]", text):
            raise syntax.InvalidSyntax(foreign.span())
        tree = syntax.parse_tree(text)
        parser = _Parser(text, field, names, evaluate)
        parser.classify(tree, 0)
    except syntax.LimitExceeded as limit:
        raise FormulaLimitError(f"this exceeds the limit of {limit}", field) from None
    except syntax.InvalidSyntax as failure:
        raise _invalid(text, field, failure.span) from None
    return parser.term(tree)


def _invalid(text: str, field: str, span: tuple[int, int] | None) -> OpError:
    if span:
        return OpError(f"{text[span[0]]!r} cannot stand in a formula", field, _GENERAL, span)
    hint = "name a step with `let: {name: ...}`; a comparison is `==`" if "=" in text else _GENERAL
    if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
        hint = "a bracket is not closed; inside YAML's `{...}` or `[...]`, put the formula in quotes"
    return OpError(f"{quoted(text)} is not a valid formula", field, hint)


class _Parser:
    def __init__(self, source: str, field: str, names: Collection[str], evaluate: Evaluate | None) -> None:
        self.source, self.field, self.names, self.evaluate = source, field, names, evaluate
        self.with_tensors: set[ast.AST] = set()
        self.unbounded: set[ast.AST] = set()  # The arithmetic that holds one of `_UNBOUNDED_FUNCTIONS`.

    def span(self, node: ast.expr) -> tuple[int, int]:
        return node.col_offset, node.end_col_offset or 0

    def text(self, node: ast.expr) -> str:
        return self.source[slice(*self.span(node))]

    def error(self, node: ast.expr, message: str, hint: str | None = None) -> OpError:
        return OpError(message, self.field, hint, self.span(node))

    def refusal(self, node: ast.expr) -> OpError:
        hint = _HINTS.get(type(getattr(node, "op", node))) or syntax.operator_hint(node) or _GENERAL
        return self.error(node, f"{quoted(self.text(node))} is not allowed in a formula", hint)

    def classify(self, node: ast.AST, depth: int) -> None:
        """Note the parts that hold a bare word or a function of tensors. The others are the spec's expressions."""
        if depth > syntax.MAX_DEPTH + 1:
            raise syntax.LimitExceeded(f"nesting {syntax.MAX_DEPTH} deep")
        parts = list(ast.iter_child_nodes(node))
        for part in parts:
            self.classify(part, depth + 1)
        function = ""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            function = self.text(node.func).lower()
            self.with_tensors.discard(node.func)
        elif isinstance(node, ast.IfExp):
            self.check_condition(node.test)
            parts.remove(node.test)
        is_bare_word = isinstance(node, ast.Name) and not self.text(node).startswith("$")
        needs_tensors = function in _TENSOR_FUNCTIONS or function.startswith("$")
        if is_bare_word or needs_tensors or not self.with_tensors.isdisjoint(parts):
            self.with_tensors.add(node)
        if function in _UNBOUNDED_FUNCTIONS or (
            _is_arithmetic(node, function) and not self.unbounded.isdisjoint(parts)
        ):
            self.unbounded.add(node)

    def check_condition(self, test: ast.expr) -> None:
        for node in ast.walk(test):
            if isinstance(node, ast.Name) and node.id in self.names:
                hint = "`where(condition, a, b)` chooses value by value"
                raise self.error(node, "a condition cannot read a tensor", hint)

    def value(self, node: ast.expr) -> object:
        """Of a part without tensors."""
        match node:
            case ast.Constant(int() | float() as number) if syntax.DECIMAL.fullmatch(self.text(node)):
                if not number < syntax.MAX_NUMBER:
                    raise FormulaLimitError(
                        "this exceeds the limit of 2^63 for a number", self.field, None, self.span(node)
                    )
                return number
            case ast.UnaryOp(ast.USub(), ast.Constant()):
                return -self.number(node.operand)
            case ast.List(items) | ast.Tuple(items):
                return tuple(map(self.value, items))
        if self.evaluate is None or node in self.with_tensors or isinstance(node, ast.Constant):
            raise self.refusal(node)
        return self.evaluate(self.field, *self.span(node))

    def number(self, node: ast.expr) -> int | float:
        value = self.value(node)
        if isinstance(value, bool):
            return int(value)  # As a comparison of tensors gives.
        if not isinstance(value, int | float):
            hint = _HINTS[ast.List] if isinstance(value, tuple) else None
            raise self.error(node, f"a number or a tensor is needed here, not {show(value)}", hint)
        return value

    def integer(self, node: ast.expr) -> int:
        if node in self.with_tensors:
            hint = f"a parameter needs its `$`: `${node.id}`" if isinstance(node, ast.Name) else None
            raise self.error(node, f"a whole number is needed here, not {quoted(self.text(node))}", hint)
        try:
            return whole(self.value(node))
        except ValueError as failure:
            raise self.error(node, f"an index {failure}", "use `//` to divide") from None

    def term(self, node: ast.expr) -> Term:
        is_literal = isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)
        is_number = node not in self.with_tensors and node not in self.unbounded
        if is_number and (self.evaluate or is_literal):
            return terms.Constant(self.number(node), span=self.span(node))
        return replace(self.composed(node), span=self.span(node))

    def composed(self, node: ast.expr) -> Term:
        match node:
            case ast.Name():
                return self.name(node)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return terms.Apply(_OPERATORS[type(operator)], (self.term(left), self.term(right)))
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
                return terms.Apply(_COMPARISONS[type(comparison)], (self.term(left), self.term(right)))
            case ast.UnaryOp(ast.USub(), operand):
                return terms.Apply("neg", (self.term(operand),))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.term(operand)
            case ast.IfExp(test, chosen, other) if self.evaluate:
                return self.term(chosen if self.holds(test, self.evaluate) else other)
            case ast.Subscript():
                return self.index(node)
            case ast.Call(func=ast.Name()):
                return self.call(node)
            case ast.Call():
                raise self.refusal(node.func)
        raise self.refusal(node)

    def holds(self, test: ast.expr, evaluate: Evaluate) -> bool:
        try:
            return boolean(evaluate(self.field, *self.span(test)))
        except ValueError as failure:
            raise self.error(test, f"the condition {failure}") from None

    def name(self, node: ast.Name) -> Term:
        name = self.text(node)
        if name in self.names:
            return terms.Name(name)
        if name in _FUNCTIONS:
            raise self.error(node, f"`{name}` is a function", f"give it an argument: `{name}(x)`")
        hint = f"{suggest(name, self.names, 'tensors here')} (a parameter needs its `$`: `${name[:40]}`)"
        hint = _NAME_HINTS.get(name, hint)
        if any(known.isdigit() for known in self.names):
            hint = "a formula reads a bundle's members by name, so name them: `bundle: {a: ..., b: ...}`"
        raise self.error(node, f"unknown tensor {quoted(name)}", hint)

    def index(self, node: ast.Subscript) -> Term:
        cuts: list[Cut] = []
        ellipsis = None
        for item in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
            if self.text(item) == ELLIPSIS and ellipsis is None:
                ellipsis = len(cuts)
            elif self.text(item) == "None":
                raise self.error(item, "a slice cannot add an axis", "axes that a tensor lacks at its end count as 1")
            elif isinstance(item, ast.Slice):
                cut = Cut(
                    *(None if bound is None else self.integer(bound) for bound in (item.lower, item.upper, item.step))
                )
                if cut.step is not None and cut.step < 1:
                    raise self.error(item, f"the step of a slice must be at least 1, not {cut.step}")
                cuts.append(cut)
            else:
                position = self.integer(item)
                cuts.append(Cut(position, position + 1 or None))
        return terms.Index((self.term(node.value),), tuple(cuts), ellipsis if cuts else 0)

    def function(self, node: ast.expr) -> str:
        name = self.value(node) if self.text(node).startswith("$") else self.text(node)
        if not isinstance(name, str):
            hint = "a formula's functions have no fields; run the param as a layer before or after the formula"
            raise self.error(node, f"{quoted(self.text(node))} must hold just a function's name", hint)
        name = name.lower()
        if name in _FUNCTIONS:
            return name
        hint = f"the functions are {', '.join(_FUNCTIONS)}; an op or block is a layer before or after the formula"
        if match := closest(name, _FUNCTIONS, _ALIASES):
            hint = f"did you mean `{match}`?"
        raise self.error(node, f"unknown function {quoted(name)}", _FUNCTION_HINTS.get(name, hint))

    def call(self, node: ast.Call) -> Term:
        name = self.function(node.func)
        form = PRIMITIVES[name].form
        advice = _AXES if name in REDUCTIONS else _FORM_HINTS.get(name)
        if PRIMITIVES[name].family == "reduction":
            advice = f"{_AXES}; reduced axes stay"
        if node.keywords:
            raise self.error(node, f"{name} takes its arguments without names: `{name}({form})`", advice)
        match name, node.args:
            case "einsum", [ast.Constant(str()) as pattern, _, *_]:
                return self.einsum(pattern, tuple(map(self.term, node.args[1:])))
            case "concat", [ast.List(parts) | ast.Tuple(parts), axis] if parts:
                axes = self.axes(axis)
                if isinstance(axes, str) or len(axes) > 1:
                    raise self.error(axis, "concat joins along one axis", "0 is channels, 1 the first spatial axis")
                return terms.Concat(tuple(map(self.term, parts)), axes[0])
            case "identity", [argument]:
                return self.term(argument)
            case "softmax", [argument]:  # As the op of that name.
                return terms.Reduce(name, (self.term(argument),), (0,))
            case _, [argument, axis] if name in REDUCTIONS:
                return terms.Reduce(name, (self.term(argument),), self.axes(axis, name))
            case _, arguments if len(arguments) == ELEMENTWISE.get(name):
                return terms.Apply(name, tuple(map(self.term, arguments)))
        raise self.error(node, f"{name} is written `{name}({form})`", advice)

    def axes(self, node: ast.expr, function: str = "") -> terms.Axes:
        items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
        values = [_AXIS_WORDS.get(self.text(item)) if item in self.with_tensors else self.value(item) for item in items]
        if values == ["space"]:
            return "space"
        if values in ([0, "space"], ["space", 0]):
            return "all"
        listed = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
        # Whoever writes `max(x, 0.0)` means a bound.
        is_bound = isinstance(node, ast.Constant) and isinstance(node.value, float)
        with suppress(ValueError):
            if listed and not is_bound:
                return tuple(map(whole, listed))
        raise self.error(node, f"{quoted(self.text(node))} names no axes", _AXES + terms.bound_hint(function))

    def einsum(self, pattern: ast.Constant, arguments: tuple[Term, ...]) -> Term:
        left, arrow, right = str(pattern.value).partition("->")
        inputs, output = tuple(tuple(part.split()) for part in left.split(",")), tuple(right.split())
        known = {axis for axes in inputs for axis in axes}
        hint = 'axes are words between spaces, with none for the batch: `einsum("c i, c j -> i j", a, b)`'
        if not arrow or not all(axis == ELLIPSIS or re.fullmatch(r"[A-Za-z]\w*", axis) for axis in {*known, *output}):
            raise self.error(pattern, f"{quoted(str(pattern.value))} is not a pattern of einsum", hint)
        if len(inputs) != len(arguments):
            raise self.error(pattern, f"the pattern is for {len(inputs)} tensors, but einsum gets {len(arguments)}")
        for axis in output:
            if axis not in known:
                raise self.error(pattern, f"the result's axis {quoted(axis)} is in none of the tensors", hint)
            if output.count(axis) > 1:
                raise self.error(pattern, f"the result has the axis {quoted(axis)} twice")
        return terms.Einsum(inputs, output, arguments)


def _is_arithmetic(node: ast.AST, function: str) -> bool:
    """Whether a term can stand for this node, as one cannot for `a // b` or `round(a)`."""
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATORS
    return isinstance(node, ast.UnaryOp | ast.IfExp) or function in ("sqrt", "abs")
