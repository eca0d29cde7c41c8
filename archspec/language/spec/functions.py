"""The operators and functions of expressions. They raise ValueError for operands that they do not take."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from archspec.diagnostics import Position
from archspec.language.spec import limits
from archspec.ops.fields import show

Real = int | float


class _Default:
    def __repr__(self) -> str:
        return "$default"


DEFAULT = _Default()  # An argument with this value counts as not given.


def bounded(value: Real, position: Position) -> Real:
    if not abs(value) < limits.NUMBER:
        raise limits.exceeded(position, "2^63 for a number")
    return value


def kind_of(value: object) -> str:
    """A value with its type, for a message."""
    if value is DEFAULT:
        return "`$default`"
    kinds = {bool: "the boolean", int: "the number", float: "the number", str: "the text", tuple: "the list"}
    return next((f"{name} {show(value)}" for kind, name in kinds.items() if isinstance(value, kind)), "a layer")


def real(value: object) -> Real:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"a number is needed here, not {kind_of(value)}")
    return value


def integer(value: object) -> int:
    if (number := real(value)) != int(number):
        raise ValueError(f"a whole number is needed here, not {number}")
    return int(number)


def items(value: object) -> tuple[object, ...]:
    if not isinstance(value, tuple):
        raise ValueError(f"a list is needed here, not {kind_of(value)}")
    return value


def _power(base: Real, exponent: Real) -> Real:
    if base < 0 and exponent != int(exponent):
        raise ValueError("a negative number has no fractional power")
    if base != 0 and exponent * math.log2(abs(base)) >= 64:
        return math.inf  # Refused by `bounded`, without being computed.
    result: Real = base**exponent
    return result


def _extreme(choose: Callable[[list[Real]], Real]) -> Callable[..., Real]:
    def function(first: object, *rest: object) -> Real:
        values = first if isinstance(first, tuple) and not rest else (first, *rest)
        if not values:
            raise ValueError("the list is empty")
        return choose([real(value) for value in values])

    return function


def _round(value: object, digits: object = None) -> Real:
    if digits is None:
        return round(real(value))
    # Python would compute 10 ** -digits, though any number below 2^63 is 0 once 20 digits are rounded away.
    return round(real(value), max(integer(digits), -20))


def _range(first: object, *rest: object) -> tuple[int, ...]:
    bounds = [integer(bound) for bound in (first, *rest)]
    if bounds[2:] == [0]:
        raise ValueError("the step of a range cannot be 0")
    return tuple(range(*bounds)[: limits.LIST_ITEMS + 1])  # Enough to be refused.


def _above(least: float, function: Callable[[Real], Real]) -> Callable[[object], Real]:
    def checked(value: object) -> Real:
        if real(value) < least:
            raise ValueError(f"{function.__name__} is not defined for {value}")
        return function(real(value))

    return checked


def _index(values: object, item: object) -> int:
    """The place of the first item that is equal. As in a comparison, the letter case of words does not matter."""
    plain = [each.lower() if isinstance(each, str) else each for each in (*items(values), item)]
    place = plain.index(plain[-1])
    if place == len(items(values)):
        raise ValueError(f"`{show(item)}` is not one of {show(values)[1:-1] or 'an empty list'}")
    return place


def _make_divisible(value: object, divisor: object = 8) -> int:
    """The nearest multiple of `divisor` that is not more than a tenth below `value`."""
    step = integer(divisor)
    if step < 1:
        raise ValueError(f"the divisor must be at least 1, not {step}")
    nearest = max(step, int(real(value) + step / 2) // step * step)
    return nearest + step if nearest < 0.9 * real(value) else nearest


ARITHMETIC: dict[type, Callable[[Real, Real], Real]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
ORDERINGS: dict[type, Callable[[Real, Real], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": _extreme(min),
    "max": _extreme(max),
    "abs": lambda value: abs(real(value)),
    "sum": lambda values: sum(map(real, items(values))),
    "len": lambda values: len(items(values)),
    "index": _index,
    "int": lambda value: int(real(value)),
    "round": _round,
    "ceil": lambda value: math.ceil(real(value)),
    "floor": lambda value: math.floor(real(value)),
    "sqrt": _above(0, math.sqrt),
    "exp": lambda value: math.exp(min(real(value), 64)),  # Far enough to be refused by `bounded`.
    "log": _above(math.ulp(0), math.log),
    "log2": _above(math.ulp(0), math.log2),
    "gcd": lambda first, *rest: math.gcd(*map(integer, (first, *rest))),
    "range": _range,
    "make_divisible": _make_divisible,
}
