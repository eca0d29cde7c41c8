"""Finds simple rules in a column of values: one value for each use of a block, or for each pass of a loop.

Both the Python exporter and the recovery of imported specs use them, to write `4 * width` in place of a parameter.
"""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

Column = Mapping[Any, Any]


def same(first: object, second: object) -> bool:
    """1, 1.0 and True are equal, but torch does not take one for another."""
    return first == second and type(first) is type(second)


def is_constant(column: Column) -> bool:
    first = next(iter(column.values()))
    return all(same(value, first) for value in column.values())


def common_ratio(pairs: Iterable[tuple[object, object]]) -> Fraction | None:
    """Gives 4 for the pairs (256, 64) and (512, 128), and None unless all are positive integers in one ratio."""
    ratios = set()
    for value, base in pairs:
        if type(value) is not int or type(base) is not int or min(value, base) <= 0:
            return None
        ratios.add(Fraction(value, base))
    return ratios.pop() if len(ratios) == 1 else None


def progression(values: Mapping[int, int | Fraction]) -> tuple[Fraction, Fraction] | None:
    """Gives the start and step of two or more values that lie on a line: (10, 5) for {1: 15, 2: 20, 4: 30}."""
    first, last = min(values), max(values)
    step = Fraction(values[last] - values[first], last - first)
    start = values[first] - step * first
    is_line = all(value == start + step * index for index, value in values.items())
    return (start, step) if is_line else None
