"""Text to values, expressions and references. Python's parser reads an expression; only a whitelist of it is kept."""

import ast
import re
from collections.abc import Callable
from typing import TypeVar

from archspec.diagnostics import Position, SpecError, closest, error, quoted, suggest
from archspec.language.spec import limits, typos
from archspec.language.spec.functions import ARITHMETIC, FUNCTIONS, ORDERINGS, bounded
from archspec.language.spec.syntax import Constant, Expression, PathPattern, Reference, Word
from archspec.ops.syntax import DECIMAL, InvalidSyntax, LimitExceeded, operator_hint, parse_tree

_WORD = re.compile(r"\w+(\.\w+)*")
_FILE = re.compile(r"(?i)[^$\n]+\.(yaml|yml|json)")
_BOOLEANS = {"true": True, "false": False}
_PATH_PART = re.compile(r"\.(\w+)|\[")

Index = TypeVar("Index")


def parse_value(text: str, position: Position) -> Constant | Expression:
    """A decimal number, a boolean, a single word, a spec file's path, or else an expression."""
    if _FILE.fullmatch(text):
        return Constant(position, Word.at(text, position))
    if typo := typos.foreign_character(text, position):
        raise typo
    text = " ".join(text.split()) if "\n" in text else text.strip()
    if DECIMAL.fullmatch(text):
        # Going through float first keeps a million digits from being parsed as an integer.
        rounded = bounded(float(text) / 2, position) * 2
        is_whole = text.lstrip("+-").replace("_", "").isdigit() and len(text) < 100
        return Constant(position, bounded(int(text) if is_whole else rounded, position))
    if _WORD.fullmatch(text):
        return Constant(position, _BOOLEANS.get(text.lower(), Word.at(text, position)))
    return _parse_expression(text, position)


def parse_reference(text: str, position: Position) -> Reference | Constant | Expression:
    """A path such as `down[-1 - $i].skip`, or else an expression that gives a name."""
    parts = _path(text, position, _parse_expression)
    return Reference(position, text, parts) if parts else parse_value(text, position)


def parse_pattern(text: str, position: Position) -> PathPattern:
    """A path whose brackets may also hold slices."""
    if not (parts := _path(text, position, _index_or_slice)):
        hint = 'write a path as `analyze` shows it, with an index or a slice for a loop: "stage[2:].block[-1]"'
        raise typos.foreign_character(text, position) or error(position, f"{quoted(text)} is not a path", hint)
    return PathPattern(position, text, parts)


def _path(text: str, position: Position, index: Callable[[str, Position], Index]) -> tuple[str | Index, ...]:
    """The parts of a path, or none if the text is something else."""
    first = re.match(r"\w+", text, re.ASCII)
    if first is None:
        return ()
    parts: list[str | Index] = [first[0]]
    offset = first.end()
    while part := _PATH_PART.match(text, offset):
        if len(parts) > 3 * limits.DEPTH:
            raise limits.too_deep(position)
        offset = part.end()
        if part[1]:
            parts.append(part[1])
            continue
        end = _closing_bracket(text, offset, position)
        inner = position._replace(column=position.column + offset, length=end - offset)
        parts.append(index(text[offset:end].strip(), inner if position.length == len(text) else position))
        offset = end + 1
    if text.startswith((".$", ".-"), offset):
        raise error(position, f"{quoted(text)} is not a path", "a computed or negative index is in brackets: stage[$i]")
    return tuple(parts) if offset == len(text) and text.isascii() else ()


def _index_or_slice(text: str, position: Position) -> Expression | tuple[Expression | None, ...]:
    if text in ("", "*"):
        raise error(position, "an index or a slice is needed here", "`[:]` is every pass")
    if not 1 <= text.count(":") <= 2:
        return _parse_expression(text, position)
    return tuple(_parse_expression(bound.strip(), position) if bound.strip() else None for bound in text.split(":"))


def _closing_bracket(text: str, start: int, position: Position) -> int:
    depth = 1
    for offset in range(start, len(text)):
        depth += {"[": 1, "]": -1}.get(text[offset], 0)
        if depth == 0:
            return offset
    raise error(position, f"a `[` in {quoted(text)} is not closed")


def _parse_expression(text: str, position: Position) -> Expression:
    if typo := typos.foreign_character(text, position):
        raise typo
    try:
        tree = parse_tree(text)
    except LimitExceeded as limit:
        raise limits.exceeded(position, str(limit)) from None
    except InvalidSyntax:
        raise error(position, f"{quoted(text)} is not a valid expression", _syntax_hint(text)) from None
    whitelist = _Whitelist(Expression(position, text, tree, 0))
    tree = whitelist.check(tree, 0)
    measured, compared = frozenset(whitelist.only_measured), tuple(whitelist.compared)
    return Expression(position, text, tree, whitelist.steps, "$run" in text, measured, compared)


def _syntax_hint(text: str) -> str | None:
    hints = {
        r"\$[{(]": "a parameter is written `$name`",
        r"&&|\|\||!(?!=)": "write `and`, `or` and `not`",
        r"\?": "a choice is written `x if condition else y`",
        r"\w:\S": "YAML needs a space after a colon",
        r"[^=!<>]=[^=]": "a comparison is `==`, and a field is written `name: value`",
        r"#": "a comment needs a space before its `#`",
        r"\bif\b(?!.*\belse\b)": "`x if condition` needs an `else`",
    }
    return next((hint for pattern, hint in hints.items() if re.search(pattern, text[:200])), None)


def _outcomes(node: ast.expr) -> list[ast.expr]:
    """The items of a list and both sides of a choice."""
    if isinstance(node, ast.IfExp):
        return _outcomes(node.body) + _outcomes(node.orelse)
    return (
        [atom for item in node.elts for atom in _outcomes(item)] if isinstance(node, ast.List | ast.Tuple) else [node]
    )


class _Whitelist:
    """Refuses all that the language lacks, and turns bare words into constants."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.steps = 0
        self.only_measured: list[ast.expr] = []
        self.compared: list[ast.expr] = []

    def check(self, node: ast.expr, depth: int) -> ast.expr:
        self.steps += 1
        if depth > limits.DEPTH:
            raise limits.exceeded(self.expression.position, f"nesting {limits.DEPTH} deep")
        depth += 1
        match node:
            case ast.Name() | ast.Constant():
                return self.atom(node)
            case ast.BinOp(op=operator) if type(operator) in ARITHMETIC:
                node.left, node.right = self.operand(node.left, depth), self.operand(node.right, depth)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Not()):
                node.operand = self.operand(node.operand, depth)
            case ast.BoolOp():
                node.values = [self.operand(value, depth) for value in node.values]
            case ast.Compare() if not operator_hint(node):
                self.comparison(node, depth)
            case ast.IfExp():
                node.test = self.operand(node.test, depth)
                node.body, node.orelse = self.check(node.body, depth), self.check(node.orelse, depth)
            case ast.List() | ast.Tuple():
                node.elts = [self.check(item, depth) for item in node.elts]
            case ast.Subscript():
                node.value, node.slice = self.operand(node.value, depth), self.operand(node.slice, depth)
            case ast.Slice():
                bounds = (node.lower, node.upper, node.step)
                node.lower, node.upper, node.step = (bound and self.operand(bound, depth) for bound in bounds)
            case ast.Call(func=ast.Name()):
                self.call(node, depth)
            case _:
                raise self.refusal(node)
        return node

    def atom(self, node: ast.Name | ast.Constant) -> ast.expr:
        position, text = self.expression.at(node), self.text(node)
        if isinstance(node, ast.Name) and text.startswith("$"):
            node.id = text[1:]
            return node
        if not (DECIMAL.fullmatch(text) or re.fullmatch(r"[A-Za-z_]\w*|(['\"])\w+\1", text)):
            raise self.refusal(node)
        constant = parse_value(text.strip("'\""), position)
        assert isinstance(constant, Constant)
        return ast.copy_location(ast.Constant(constant.value), node)

    def operand(self, node: ast.expr, depth: int) -> ast.expr:
        """A place where text makes no sense, so that a forgotten `$` is caught even where it never runs."""
        node = self.check(node, depth)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.lower() not in ("yes", "no"):
            raise self.forgotten_dollar(node)
        return node

    def comparison(self, node: ast.Compare, depth: int) -> None:
        check = self.operand if any(type(operator) in ORDERINGS for operator in node.ops) else self.check
        node.left, *node.comparators = (check(side, depth) for side in (node.left, *node.comparators))
        self.compared += (atom for side in (node.left, *node.comparators) for atom in _outcomes(side))
        # With no variable on either side, the answer would always be the same.
        if not any(isinstance(inner, ast.Name) for inner in ast.walk(node)):
            for side in (node.left, *node.comparators):
                if isinstance(side, ast.Constant) and isinstance(side.value, str):
                    raise self.forgotten_dollar(side)

    def call(self, node: ast.Call, depth: int) -> None:
        name = self.text(node.func)
        if name not in FUNCTIONS:
            hint = suggest(name, FUNCTIONS, "functions")
            raise error(self.expression.at(node.func), f"unknown function {quoted(name)}", hint)
        if name == "make_divisible" and len(node.args) == 1 and [keyword.arg for keyword in node.keywords] == ["d"]:
            node.args.append(node.keywords.pop().value)
        if node.keywords:
            raise error(self.expression.at(node), f"{name} takes its arguments without names")
        node.func = ast.copy_location(ast.Constant(name), node.func)
        node.args = [self.operand(argument, depth) for argument in node.args]
        if name == "len":
            for argument in node.args:
                self.only_measured += [argument.value if isinstance(argument, ast.Subscript) else argument]

    def forgotten_dollar(self, node: ast.Constant) -> SpecError:
        word = str(node.value)
        meant = closest(word, ("first", "last", "channels", "in_channels")) or word
        return error(self.expression.at(node), f"{quoted(word)} is text here", f"a parameter needs its `$`: `${meant}`")

    def refusal(self, node: ast.expr) -> SpecError:
        general = "an expression holds decimal numbers, `$params`, lists, operators and a few functions; it is not code"
        return error(
            self.expression.at(node), f"{quoted(self.text(node))} is not allowed", operator_hint(node) or general
        )

    def text(self, node: ast.expr) -> str:
        return self.expression.text[node.col_offset : node.end_col_offset]
