"""The syntax that a spec's expressions and its formulas share.

Python's parser reads the text, and nothing is ever run. Each of the two then keeps only the nodes that it knows:
`language/spec/expressions.py` those on numbers and lists, and `formula/parser.py` those on tensors.
"""

import ast
import itertools
import re
import warnings

MAX_DEPTH = 64
MAX_CHARACTERS = 100_000
MAX_NUMBER = 2**63

DECIMAL = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")

# The functions of numbers and lists. A formula leaves them to the spec, unless they are given a tensor.
NUMBER_FUNCTIONS = frozenset(
    "min max abs sum len int round ceil floor sqrt exp log log2 gcd range index make_divisible".split()  # noqa: SIM905
)

_STRAY = re.compile(r"[#\\]|(?<=\w)\$|\$(?![A-Za-z])")
_OPERATOR_HINTS = {
    ast.BitXor: "a power is `**`",
    ast.BitAnd: "write `and`",
    ast.BitOr: "write `or`",
    ast.Invert: "write `not`",
    ast.Is: "write `==`",
    ast.IsNot: "write `!=`",
}


class InvalidSyntax(Exception):
    """The text is no expression. `span` holds a character that cannot stand in one, if that is the reason."""

    def __init__(self, span: tuple[int, int] | None = None) -> None:
        self.span = span


class LimitExceeded(Exception):
    """Its message names the limit, as in "nesting 64 deep"."""


def parse_tree(text: str) -> ast.expr:
    """The tree of `text`, whose columns are offsets into `text`. A `$name` is the name `_name`."""
    if len(text) > MAX_CHARACTERS:
        raise LimitExceeded(f"{MAX_CHARACTERS:,} characters in an expression")
    if stray := _STRAY.search(text):
        raise InvalidSyntax(stray.span())
    # `_` has the width of `$`, and with it `$in` stops being a keyword.
    line = re.sub(r"\s", " ", text).replace("$", "_")
    code = line.lstrip()
    too_deep = LimitExceeded(f"nesting {MAX_DEPTH} deep")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code, mode="eval").body
    except (RecursionError, MemoryError):
        raise too_deep from None
    except (SyntaxError, ValueError):
        raise too_deep if _bracket_depth(text) > MAX_DEPTH else InvalidSyntax() from None
    if indent := len(line) - len(code):
        _move_columns(tree, indent)
    return tree


def operator_hint(node: ast.expr) -> str | None:
    """What to write for an operator of Python's that the language lacks."""
    operators = [getattr(node, "op", None), *getattr(node, "ops", ())]
    return next((hint for kind, hint in _OPERATOR_HINTS.items() if kind in map(type, operators)), None)


def _bracket_depth(text: str) -> int:
    steps = (1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", text))
    return max(itertools.accumulate(steps), default=0)


def _move_columns(tree: ast.expr, by: int) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.expr):
            node.col_offset += by
            node.end_col_offset = (node.end_col_offset or 0) + by
