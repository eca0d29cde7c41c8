"""Values that differ between the passes of a loop, as expressions of its index."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from archspec.exporters.python.layout import Clauses, Code, conditional, flat, followed, operand
from archspec.exporters.python.parameters import Column, Signature, Variables, is_constant, same
from archspec.exporters.python.terms import CHANNELS, Parameter

_MOST_CONDITIONS = 2

# A plan writes nothing, and so makes no parameter, until it is called.
_Plan = Callable[[], Code]


class _Condition(NamedTuple):
    holds: Callable[[Any, int], bool]  # For a row of the class and an index.
    text: str
    opposite: str


class Index:
    """The variables inside a comprehension. Its rows are pairs of an outer row and an index."""

    def __init__(self, outer: Variables, counts: Column, count: Code) -> None:
        self.outer, self.counts, self.count = outer, counts, count
        self.depth: int = outer.depth + 1 if isinstance(outer, Index) else 0
        self.name = "ijk"[self.depth] if self.depth < 3 else f"_i{self.depth}"
        self.tables = 0  # How many columns followed no rule, and had to be looked up.

    def express(self, column: Column, wanted: Parameter, member: str) -> Code:
        for conditions in range(_MOST_CONDITIONS + 1):
            if plan := self._plan(column, wanted, member, conditions):
                return plan()
        self.tables += 1
        tables = {}
        for row, values in _by_row(column).items():
            filler = next(iter(values.values()))
            tables[row] = tuple(values.get(index, filler) for index in range(self.counts[row]))
        listed = Parameter(f"{wanted.name}_per_pass", f"{wanted.role} per pass")
        return followed(self.outer.express(tables, listed, member), f"[{self.name}]")

    def knows(self, flags: Column) -> bool:
        return True

    def _plan(self, column: Column, wanted: Parameter, member: str, conditions: int) -> _Plan | None:
        rows = _by_row(column)
        if all(map(is_constant, rows.values())):
            steady = {row: next(iter(values.values())) for row, values in rows.items()}
            return lambda: self.outer.express(steady, wanted, member)
        if line := _line(rows):
            return lambda: self._progression(*line, wanted, member)
        for condition in self._conditions(rows) if conditions else ():
            sides: dict[bool, dict[Any, Any]] = {True: {}, False: {}}
            for key, value in column.items():
                sides[condition.holds(*key)][key] = value
            plans = [self._plan(side, wanted, member, conditions - 1) for side in sides.values() if side]
            if len(plans) == 2 and plans[0] and plans[1]:
                return _choice(condition, plans[0], plans[1], wanted.role != CHANNELS and _are_flags(column))
        return None

    def _conditions(self, rows: dict[Any, dict[int, Any]]) -> Iterator[_Condition]:
        i, count = self.name, flat(self.count)
        last = int(count) - 1 if count.isdigit() else f"{operand(self.count)} - 1"
        yield _Condition(lambda _, index: index == 0, f"{i} == 0", f"{i} > 0")
        yield _Condition(lambda row, index: index == self.counts[row] - 1, f"{i} == {last}", f"{i} < {last}")
        yield _Condition(lambda _, index: index % 2 == 0, f"{i} % 2 == 0", f"{i} % 2 == 1")
        values = next(values for values in rows.values() if not is_constant(values))
        first = next(iter(values.values()))
        turn, *others = (index for index, value in values.items() if not same(value, first))
        yield _Condition(lambda _, index: index < turn, f"{i} < {turn}", f"{i} >= {turn}")
        if others and (period := others[0] - turn) > 2:
            rest = turn % period
            text = f"{i} % {period} {{}} {rest}"
            yield _Condition(lambda _, index: index % period == rest, text.format("=="), text.format("!="))

    def _progression(self, starts: Column, steps: Column, wanted: Parameter, member: str) -> Code:
        falls = all(step < 0 for step in steps.values())
        steps = {row: -step for row, step in steps.items()} if falls else steps
        start = self.outer.express(starts, wanted, member)
        step = operand(self.outer.express(steps, Parameter("growth", wanted.role), "growth"))
        change = self.name if step == "1" else f"{step} * {self.name}"
        if wanted.role == CHANNELS and not falls and isinstance(self.outer, Signature):
            total = {row: starts[row] + steps[row] * self.counts[row] for row in starts}
            self.outer.totals[f"{flat(start)} + {step} * {operand(self.count)}"] = total
        if start == "0" and not falls:
            return change
        return f"{operand(start) if isinstance(start, Clauses) else flat(start)} {'-' if falls else '+'} {change}"


def _by_row(column: Column) -> dict[Any, dict[int, Any]]:
    rows: dict[Any, dict[int, Any]] = {}
    for (row, index), value in column.items():
        rows.setdefault(row, {})[index] = value
    return rows


def _are_flags(column: Column) -> bool:
    return all(isinstance(value, bool) for value in column.values())


def _line(rows: dict[Any, dict[int, Any]]) -> tuple[Column, Column] | None:
    """Each row's start and step, if its values are whole numbers on a line. Any two values would be."""
    if max(map(len, rows.values())) < 3 or any(type(one) is not int for row in rows.values() for one in row.values()):
        return None
    steps = {}
    for row, values in rows.items():
        if len(values) > 1:
            low, high = min(values), max(values)
            steps[row] = (values[high] - values[low]) // (high - low)
    commonest = Counter(steps.values()).most_common(1)[0][0]
    steps = {row: steps.get(row, commonest) for row in rows}
    starts = {row: {value - steps[row] * index for index, value in values.items()} for row, values in rows.items()}
    return ({row: min(start) for row, start in starts.items()}, steps) if max(map(len, starts.values())) == 1 else None


def _choice(condition: _Condition, first: _Plan, second: _Plan, is_flag: bool) -> _Plan:
    def write() -> Code:
        chosen, otherwise = first(), second()
        if is_flag and (chosen, otherwise) in (("True", "False"), ("False", "True")):
            return condition.text if chosen == "True" else condition.opposite
        if is_flag and "False" in (chosen, otherwise):
            test, rest = (condition.opposite, otherwise) if chosen == "False" else (condition.text, chosen)
            return f"{test} and {operand(rest) if isinstance(rest, Clauses) or ' or ' in flat(rest) else flat(rest)}"
        if is_flag and "True" in (chosen, otherwise):
            test, rest = (condition.text, otherwise) if chosen == "True" else (condition.opposite, chosen)
            return f"{test} or {operand(rest) if isinstance(rest, Clauses) or ' and ' in flat(rest) else flat(rest)}"
        return conditional(chosen, condition.text, otherwise)

    return write
