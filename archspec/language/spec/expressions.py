"""Text to values and expressions. Python's parser reads an expression; only a whitelist of it is kept."""

import ast
import re

from archspec.diagnostics import Position, SpecError, closest, correction, error, quoted, suggest
from archspec.language.spec import limits, typos
from archspec.language.spec.functions import ARITHMETIC, FUNCTIONS, ORDERINGS, bounded
from archspec.language.spec.syntax import Constant, Expression, Word
from archspec.ops.syntax import DECIMAL, InvalidSyntax, LimitExceeded, operator_hint, parse_tree

_WORD = re.compile(r"\w+(\.\w+)*(@~?\d+)?|@~?\d+")  # A path too, such as `body.stem` or `body@16`.
_FILE = re.compile(r"(?i)[^$\n]+\.(yaml|yml|json)")
_BOOLEANS = {"true": True, "false": False}


def parse_value(text: str, position: Position) -> Constant | Expression:
    """A decimal number, a boolean, a single word, a spec file's path, or else an expression."""
    if _FILE.fullmatch(text):
        return Constant(position, Word.at(text, position))
    if typo := typos.foreign_character(text, position):
        raise typo
    text = " ".join(text.split()) if "\n" in text else text.strip()
    if DECIMAL.fullmatch(text):
        return Constant(position, _number(text, position))
    if _WORD.fullmatch(text):
        return Constant(position, _BOOLEANS.get(text.lower(), Word.at(text, position)))
    return parse_expression(text, position)


def _number(text: str, position: Position) -> int | float:
    digits = text.lstrip("+-").replace("_", "")
    is_whole = digits.isdigit() and len(digits) < 100  # A million digits would take long to read as an integer.
    return bounded(int(text) if is_whole else float(text), position)


def parse_expression(text: str, position: Position) -> Expression:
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
    if isinstance(node, ast.List | ast.Tuple):
        return [atom for item in node.elts for atom in _outcomes(item)]
    return [node]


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
        check = self.check if name == "index" else self.operand  # Only `index` takes a word.
        node.args = [check(argument, depth) for argument in node.args]
        if name == "len":
            for argument in node.args:
                self.only_measured += [argument.value if isinstance(argument, ast.Subscript) else argument]

    def forgotten_dollar(self, node: ast.Constant) -> SpecError:
        word = str(node.value)
        meant = closest(word, ("first", "last", "channels", "in_channels")) or word
        hint = correction(word, f"${meant}", f"a parameter needs its `$`: `${meant}`")
        return error(self.expression.at(node), f"{quoted(word)} is text here", hint)

    def refusal(self, node: ast.expr) -> SpecError:
        general = "an expression holds decimal numbers, `$params`, lists, operators and a few functions; it is not code"
        hint = operator_hint(node) or general
        return error(self.expression.at(node), f"{quoted(self.text(node))} is not allowed", hint)

    def text(self, node: ast.expr) -> str:
        return self.expression.text[node.col_offset : node.end_col_offset]
