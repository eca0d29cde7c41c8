"""Writes the values that differ between the passes of a loop as expressions of its index.

2, 1, 1, 1         ->   2 if i == 0 else 1
64, 96, 128, 160   ->   64 + 32 * i
3, 7, 5, 3, 9      ->   (3, 7, 5, 3, 9)[i]
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from archspec.exporters.python.columns import Column, is_constant, progression, same
from archspec.exporters.python.printer import Clauses, Code, conditional, flat, followed, operand
from archspec.exporters.python.signatures import ClassSignature, Variables
from archspec.exporters.python.submodules import CHANNELS, Parameter

_MOST_CONDITIONS = 2
_INDEX_NAMES = "ijk"

# It writes nothing, and so makes no parameter, until it is called.
_Deferred = Callable[[], Code]
_Series = dict[int, Any]  # The values of one use of the class, by the index of their pass.


class _Condition(NamedTuple):
    holds: Callable[[Any, int], bool]  # For a row of the class and an index.
    text: str
    negation: str


class LoopIndex:
    """The variables inside a comprehension. Its rows are pairs of an outer row and an index."""

    def __init__(self, outer: Variables, counts: Column, count: Code) -> None:
        """`counts` has the number of passes in each outer row, and `count` is the expression for that."""
        self.outer = outer
        self.counts = counts
        self.count = count
        self.depth: int = outer.depth + 1 if isinstance(outer, LoopIndex) else 0
        self.name = _INDEX_NAMES[self.depth] if self.depth < len(_INDEX_NAMES) else f"_i{self.depth}"
        self.needs_table = False  # Whether some column followed no rule, and had to be looked up.

    def express(self, column: Column, wanted: Parameter, member: str) -> Code:
        for conditions in range(_MOST_CONDITIONS + 1):
            if write := self._rule(column, wanted, member, conditions):
                return write()
        self.needs_table = True
        tables = {}
        for row, series in _by_row(column).items():
            filler = next(iter(series.values()))
            tables[row] = tuple(series.get(index, filler) for index in range(self.counts[row]))
        table = Parameter(f"{wanted.name}_per_pass", f"{wanted.role} per pass")
        return followed(self.outer.express(tables, table, member), f"[{self.name}]")

    def can_express(self, flags: Column) -> bool:
        return True

    def _rule(self, column: Column, wanted: Parameter, member: str, conditions: int) -> _Deferred | None:
        """Finds a constant, a progression, or a choice between such rules by at most so many nested conditions."""
        rows = _by_row(column)
        if all(map(is_constant, rows.values())):
            steady = {row: next(iter(series.values())) for row, series in rows.items()}
            return lambda: self.outer.express(steady, wanted, member)
        if line := _starts_and_steps(rows):
            return lambda: self._progression(*line, wanted, member)
        if conditions == 0:
            return None
        for condition in self._conditions(rows):
            holding = {key: value for key, value in column.items() if condition.holds(*key)}
            others = {key: value for key, value in column.items() if key not in holding}
            if not holding or not others:
                continue
            chosen = self._rule(holding, wanted, member, conditions - 1)
            otherwise = self._rule(others, wanted, member, conditions - 1)
            if chosen and otherwise:
                return _choice(condition, chosen, otherwise, column)
        return None

    def _conditions(self, rows: dict[Any, _Series]) -> Iterator[_Condition]:
        i, count = self.name, flat(self.count)
        last = int(count) - 1 if count.isdigit() else f"{operand(self.count)} - 1"
        yield _Condition(lambda _, index: index == 0, f"{i} == 0", f"{i} > 0")
        yield _Condition(lambda row, index: index == self.counts[row] - 1, f"{i} == {last}", f"{i} < {last}")
        yield _Condition(lambda _, index: index % 2 == 0, f"{i} % 2 == 0", f"{i} % 2 == 1")

        series = next(series for series in rows.values() if not is_constant(series))
        first = next(iter(series.values()))
        turn, *later = (index for index, value in series.items() if not same(value, first))
        yield _Condition(lambda _, index: index < turn, f"{i} < {turn}", f"{i} >= {turn}")
        if later and (period := later[0] - turn) > 2:
            phase, remainder = turn % period, f"{i} % {period}"
            yield _Condition(
                lambda _, index: index % period == phase, f"{remainder} == {phase}", f"{remainder} != {phase}"
            )

    def _progression(self, starts: Column, steps: Column, wanted: Parameter, member: str) -> Code:
        falls = all(step < 0 for step in steps.values())
        if falls:
            steps = {row: -step for row, step in steps.items()}
        start = self.outer.express(starts, wanted, member)
        step = operand(self.outer.express(steps, Parameter("growth", wanted.role), "growth"))
        change = self.name if step == "1" else f"{step} * {self.name}"
        if falls:
            return f"{_summand(start)} - {change}"
        if wanted.role == CHANNELS and isinstance(self.outer, ClassSignature):
            total = {row: starts[row] + steps[row] * self.counts[row] for row in starts}
            self.outer.totals[f"{_summand(start)} + {step} * {operand(self.count)}"] = total
        return change if start == "0" else f"{_summand(start)} + {change}"


def _summand(code: Code) -> str:
    return operand(code) if isinstance(code, Clauses) else flat(code)


def _by_row(column: Column) -> dict[Any, _Series]:
    rows: dict[Any, _Series] = {}
    for (row, index), value in column.items():
        rows.setdefault(row, {})[index] = value
    return rows


def _starts_and_steps(rows: dict[Any, _Series]) -> tuple[Column, Column] | None:
    """Gives each row's start and step, if its values are integers on a line. Some row needs three to show that."""
    are_integers = all(type(value) is int for series in rows.values() for value in series.values())
    if not are_integers or max(map(len, rows.values())) < 3:
        return None
    known_steps = {}
    for row, series in rows.items():
        if len(series) > 1:
            line = progression(series)
            if line is None or line[1].denominator != 1:
                return None
            known_steps[row] = int(line[1])
    [(usual_step, _)] = Counter(known_steps.values()).most_common(1)
    starts, steps = {}, {}
    for row, series in rows.items():
        index, value = next(iter(series.items()))
        steps[row] = known_steps.get(row, usual_step)
        starts[row] = value - steps[row] * index
    return starts, steps


def _choice(condition: _Condition, chosen: _Deferred, otherwise: _Deferred, column: Column) -> _Deferred:
    if all(isinstance(value, bool) for value in column.values()):
        return lambda: _logical_choice(condition, chosen(), otherwise())
    return lambda: conditional(chosen(), condition.text, otherwise())


def _logical_choice(condition: _Condition, chosen: Code, otherwise: Code) -> Code:
    """Gives `i == 0 and flag` in place of `flag if i == 0 else False`."""
    match chosen, otherwise:
        case "True", "False":
            return condition.text
        case "False", "True":
            return condition.negation
        case "False", rest:
            return f"{condition.negation} and {_beside(rest, 'or')}"
        case rest, "False":
            return f"{condition.text} and {_beside(rest, 'or')}"
        case "True", rest:
            return f"{condition.text} or {_beside(rest, 'and')}"
        case rest, "True":
            return f"{condition.negation} or {_beside(rest, 'and')}"
    return conditional(chosen, condition.text, otherwise)


def _beside(code: Code, other_operator: str) -> str:
    """Gives an operand of `and` or `or`, in parentheses if it holds the other of the two."""
    return operand(code) if f" {other_operator} " in flat(code) else _summand(code)
