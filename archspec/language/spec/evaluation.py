"""Computes an expression. Values are numbers, booleans, words, tuples, and layers, which are opaque here."""

import ast
from collections.abc import Callable
from contextlib import suppress

from archspec.diagnostics import Position, error
from archspec.language.spec import limits
from archspec.language.spec.functions import (
    ARITHMETIC,
    DEFAULT,
    FUNCTIONS,
    ORDERINGS,
    bounded,
    integer,
    items,
    kind_of,
    real,
)
from archspec.language.spec.syntax import Expression
from archspec.ops.fields import boolean, show

Lookup = Callable[[str, Expression, ast.Name], object]


def evaluate(expression: Expression, lookup: Lookup, budget: limits.Budget) -> object:
    budget.spend(expression.position, expression.steps)
    if isinstance(expression.tree, ast.Name):  # By far the most common expression.
        return lookup(expression.tree.id, expression, expression.tree)
    return _Evaluation(expression, lookup, budget).value(expression.tree)


def condition(value: object) -> bool:
    try:
        return boolean(value)
    except ValueError:
        raise ValueError(f"a condition must be true or false, not {kind_of(value)}") from None


def measure(value: object, position: Position, budget: limits.Budget) -> None:
    """Charge for a pass over a list. Inner lists count towards its limit, or sharing could make it huge."""
    level, total = [value], 0
    for _ in range(limits.DEPTH + 1):
        lists = [inner for inner in level if isinstance(inner, tuple)]
        if not lists:
            budget.spend(position, total)
            return
        total += sum(map(len, lists))
        if total > limits.LIST_ITEMS:
            raise limits.too_long(position)
        level = [item for inner in lists for item in inner]
    raise limits.exceeded(position, f"nesting {limits.DEPTH} deep")


def _equal(left: object, right: object) -> bool:
    """Raises ValueError for values of different kinds, since one of them has probably lost its `$`."""
    if left is DEFAULT or right is DEFAULT:
        return left is right
    match left, right:
        case tuple(left_items), tuple(right_items):
            return len(left_items) == len(right_items) and all(map(_equal, left_items, right_items))
        case str(left_word), str(right_word):
            return left_word.lower() == right_word.lower()  # `ReLU` and `relu` are the same op.
        case (tuple(many), int(one) | float(one)) | (int(one) | float(one), tuple(many)) if set(many) == {one}:
            # Python says no, but a stride of [1, 1] is a stride of 1.
            raise ValueError(f"{show(many)} is a list, so it never equals {show(one)}: compare its `max` or an item")
        case (bool(), _) | (_, bool()):
            with suppress(ValueError):
                return boolean(left) == boolean(right)
        case (int() | float() | tuple(), int() | float() | tuple()):
            return left == right
    raise _incomparable(left, right)


def _incomparable(left: object, right: object) -> ValueError:
    words = [side for side in (left, right) if isinstance(side, str)]
    reminder = f" (a parameter is written `${words[0]}`)" if words else ""
    return ValueError(f"cannot compare {kind_of(left)} with {kind_of(right)}{reminder}")


class _Evaluation:
    def __init__(self, expression: Expression, lookup: Lookup, budget: limits.Budget) -> None:
        self.expression, self.lookup, self.budget = expression, lookup, budget

    def value(self, node: ast.expr) -> object:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self.lookup(node.id, self.expression, node)
        try:
            result = self.compute(node)
        except ZeroDivisionError:
            raise error(self.expression.at(node), "division by zero") from None
        except OverflowError:
            result = limits.NUMBER
        except ValueError as failure:
            raise error(self.expression.at(node), str(failure)) from None
        return bounded(result, self.expression.position) if isinstance(result, int | float) else self.measured(result)

    def compute(self, node: ast.expr) -> object:
        match node:
            case ast.BinOp():
                return ARITHMETIC[type(node.op)](real(self.value(node.left)), real(self.value(node.right)))
            case ast.UnaryOp(op=ast.Not()):
                return not condition(self.value(node.operand))
            case ast.UnaryOp():
                operand = real(self.value(node.operand))
                return -operand if isinstance(node.op, ast.USub) else operand
            case ast.BoolOp():
                combine = all if isinstance(node.op, ast.And) else any
                return combine(condition(self.value(value)) for value in node.values)
            case ast.Compare():
                return self.compare(node)
            case ast.IfExp():
                return self.value(node.body if condition(self.value(node.test)) else node.orelse)
            case ast.List() | ast.Tuple():
                return tuple(map(self.value, node.elts))
            case ast.Subscript():
                return self.subscript(items(self.value(node.value)), node.slice)
            case ast.Call(func=ast.Constant(value=str(name))):
                return self.call(name, node.args)
        raise ValueError("a slice can only index a list")

    def call(self, name: str, written: list[ast.expr]) -> object:
        arguments = [self.measured(self.value(argument)) for argument in written]
        try:
            return FUNCTIONS[name](*arguments)
        except TypeError:
            raise ValueError(f"{name} does not take {len(arguments)} arguments") from None

    def compare(self, node: ast.Compare) -> bool:
        left = self.measured(self.value(node.left))
        for operator, side in zip(node.ops, node.comparators, strict=True):
            right = self.measured(self.value(side))
            if type(operator) in ORDERINGS:
                holds = ORDERINGS[type(operator)](real(left), real(right))
            elif isinstance(operator, ast.In | ast.NotIn):
                holds = any(_equal(left, item) for item in items(right)) == isinstance(operator, ast.In)
            else:
                holds = _equal(left, right) == isinstance(operator, ast.Eq)
            if not holds:
                return False
            left = right
        return True

    def subscript(self, values: tuple[object, ...], index: ast.expr) -> object:
        if isinstance(index, ast.Slice):
            bounds = (index.lower, index.upper, index.step)
            start, stop, step = (None if bound is None else integer(self.value(bound)) for bound in bounds)
            return values[start:stop:step]
        place = integer(self.value(index))
        if not -len(values) <= place < len(values):
            raise ValueError(f"index {place} is outside a list of {len(values)} items")
        return values[place]

    def measured(self, value: object) -> object:
        if isinstance(value, tuple):
            measure(value, self.expression.position, self.budget)
        return value
