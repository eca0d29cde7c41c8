"""A formula's text to terms. Python's parser reads the text, only a whitelist of it is kept, and nothing is run."""

import ast
import re
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import cast

from archspec.diagnostics import closest, quoted, suggest
from archspec.ops.base import OpError
from archspec.ops.fields import boolean, show, whole
from archspec.ops.formula import terms
from archspec.ops.formula.terms import ELEMENTWISE, ELLIPSIS, REDUCTIONS, Cut, Term

# The value of `text[start:end]` in a field, for a piece of it in which no tensor takes part.
Evaluate = Callable[[str, int, int], object]

# As for expressions.
_DEPTH, _CHARACTERS, _NUMBER = 64, 100_000, 2**63

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_FUNCTIONS = (*ELEMENTWISE, *REDUCTIONS, "identity", "einsum", "concat")
_TENSOR_FUNCTIONS = frozenset(_FUNCTIONS) - {"min", "max", "abs", "sum", "sqrt"}  # Those take numbers as well.
_DECIMAL = re.compile(r"(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ALIASES = {"cat": "concat", "clip": "clamp", "amax": "max", "amin": "min", "swish": "silu", "avg": "mean"}
_NO_COMPARISONS = "a formula has no comparisons; it has `minimum`, `maximum` and `clamp`"
_FUNCTION_HINTS = {
    **dict.fromkeys(("matmul", "bmm", "dot"), 'a product of matrices is `einsum("i k, k j -> i j", a, b)`'),
    **dict.fromkeys(("reshape", "view", "permute", "transpose", "flatten"), "`rearrange` is the layer that moves axes"),
    "std": "write `sqrt(var(x, AXES))`",
    "norm": "write `sqrt(sum(x ** 2, AXES))`",
    "sign": "write `x / (abs(x) + 1e-12)`",
    "where": _NO_COMPARISONS,
    "roll": "write `concat([x[:, -2:], x[:, :-2]], 1)`",
    "stack": "`concat` them, and split that axis with `rearrange`",
    "log2": "write `log(x) / log(2)`",
    "rsqrt": "write `x ** -0.5`",
    "square": "write `x ** 2`",
    "pow": "a power is `**`",
    "log_softmax": "put the op `log_softmax` after the formula, or write `log(softmax(x, AXES))`",
}
_HINTS: dict[type, str] = {
    ast.BitXor: "a power is `**`",
    ast.MatMult: _FUNCTION_HINTS["matmul"],
    ast.Attribute: "a formula has functions, not methods: `mean(x, space)`, `sigmoid(x)`",
    ast.Compare: _NO_COMPARISONS,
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
_GENERAL = "a formula holds tensors, numbers, `$params`, `+ - * / **`, slices and a few functions; it is not code"
_AXES = "AXES is `channels`, `space`, a number (0 is channels) or a list of them"
_AXIS_WORDS = {"channels": 0, "space": "space"}


class LimitError(OpError):
    limit = True


def parse(text: str, field: str, names: Collection[str], evaluate: Evaluate | None = None) -> Term:
    """The term for `text`, in which `names` are the tensors. Raises OpError for `field`."""
    if len(text) > _CHARACTERS:
        raise LimitError(f"this exceeds the limit of {_CHARACTERS:,} characters in a formula", field)
    if odd := re.search(r"[^ -~\n\t]|[#\\]|(?<=\w)\$|\$(?![A-Za-z])", text):
        raise OpError(f"{odd[0]!r} cannot stand in a formula", field, _GENERAL, odd.span())
    # Each character keeps its column.
    plain = re.sub(r"\s", " ", text).replace("$", "_")
    parser = _Parser(text, len(plain) - len(plain.lstrip()), field, names, evaluate)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(plain.lstrip(), mode="eval").body
    except (RecursionError, MemoryError):
        raise parser.too_deep() from None
    except (SyntaxError, ValueError):
        hint = "name a step with `let: {name: ...}`" if "=" in text else _GENERAL
        if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
            hint = "a bracket is not closed; inside YAML's `{...}` or `[...]`, put the formula in quotes"
        raise OpError(f"{quoted(text)} is not a valid formula", field, hint) from None
    parser.find_tensors(tree, 0)
    return parser.term(tree)


class _Parser:
    def __init__(self, source: str, indent: int, field: str, names: Collection[str], evaluate: Evaluate | None) -> None:
        self.source, self.indent, self.field, self.names, self.evaluate = source, indent, field, names, evaluate
        self.with_tensors: set[ast.AST] = set()

    def span(self, node: ast.expr) -> tuple[int, int]:
        return self.indent + node.col_offset, self.indent + (node.end_col_offset or 0)

    def text(self, node: ast.expr) -> str:
        return self.source[slice(*self.span(node))]

    def error(self, node: ast.expr, message: str, hint: str | None = None) -> OpError:
        return OpError(message, self.field, hint, self.span(node))

    def too_deep(self) -> OpError:
        return LimitError(f"this exceeds the limit of nesting {_DEPTH} deep", self.field)

    def refusal(self, node: ast.expr) -> OpError:
        hint = _HINTS.get(type(getattr(node, "op", node)), _GENERAL)
        return self.error(node, f"{quoted(self.text(node))} is not allowed in a formula", hint)

    def find_tensors(self, node: ast.AST, depth: int) -> bool:
        """Note the parts that hold a bare word or a function of tensors. The others are the spec's expressions."""
        if depth > _DEPTH + 1:
            raise self.too_deep()
        found = {child for child in ast.iter_child_nodes(node) if self.find_tensors(child, depth + 1)}
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            name = self.text(node.func).lower()
            found = found | {node.func} if name in _TENSOR_FUNCTIONS or name[0] == "$" else found - {node.func}
        elif isinstance(node, ast.IfExp):
            if tensor := next((at for at in ast.walk(node.test) if getattr(at, "id", None) in self.names), None):
                raise self.error(cast(ast.Name, tensor), "a condition cannot read a tensor", _NO_COMPARISONS)
            found.discard(node.test)
        if found or (isinstance(node, ast.Name) and not self.text(node).startswith("$")):
            self.with_tensors.add(node)
        return node in self.with_tensors

    def value(self, node: ast.expr) -> object:
        """Of a part without tensors."""
        match node:
            case ast.Constant(int() | float() as number) if _DECIMAL.fullmatch(self.text(node)):
                if not number < _NUMBER:
                    raise LimitError("this exceeds the limit of 2^63 for a number", self.field, None, self.span(node))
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
        if isinstance(value, bool) or not isinstance(value, int | float):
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
        return replace(self.bare_term(node), span=self.span(node))

    def bare_term(self, node: ast.expr) -> Term:
        is_literal = isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)
        if node not in self.with_tensors and (self.evaluate or is_literal):
            return terms.Constant(self.number(node))
        match node:
            case ast.Name():
                return self.name(node)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return terms.Apply(_OPERATORS[type(operator)], (self.term(left), self.term(right)))
            case ast.UnaryOp(ast.USub(), operand):
                return terms.Apply("neg", (self.term(operand),))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.term(operand)
            case ast.IfExp(test, chosen, other) if self.evaluate:
                try:
                    return self.term(chosen if boolean(self.evaluate(self.field, *self.span(test))) else other)
                except ValueError as failure:
                    raise self.error(test, f"the condition {failure}") from None
            case ast.Subscript():
                return self.index(node)
            case ast.Call(func=ast.Name()):
                return self.call(node)
            case ast.Call():
                raise self.refusal(node.func)
        raise self.refusal(node)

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

    def call(self, node: ast.Call) -> Term:
        name = self.value(node.func) if self.text(node.func).startswith("$") else self.text(node.func)
        if not isinstance(name, str):
            hint = "a formula's functions have no fields; run the param as a layer before or after the formula"
            raise self.error(node.func, f"{quoted(self.text(node.func))} must hold just a function's name", hint)
        if (name := name.lower()) not in _FUNCTIONS:
            hint = f"the functions are {', '.join(_FUNCTIONS)}; an op or block is a layer before or after the formula"
            if match := closest(name, _FUNCTIONS, _ALIASES):
                hint = f"did you mean `{match}`?"
            hint = _FUNCTION_HINTS.get(name, hint)
            raise self.error(node.func, f"unknown function {quoted(name)}", hint)
        advice = f"{_AXES}; reduced axes stay" if name in REDUCTIONS else _FORM_HINTS.get(name)
        forms = {"einsum": '"c i, c j -> i j", a, b', "concat": "[a, b], AXIS", "clamp": "x, low, high"}
        form = forms.get(name, "x, AXES" if name in REDUCTIONS else "a, b" if ELEMENTWISE.get(name) == 2 else "x")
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
