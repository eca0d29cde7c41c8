"""Finds the values that come nearest to a budget without passing it, where the cost only rises or falls with each."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

Values = Mapping[str, object]
Cost = Callable[[Values], int | None]  # None for values that make no network.

_MOST = 1_000_000  # Steps of a value that has no range of its own.
_MULTIPLES = (*range(1, 65), 100, 125, 128, 250, 256, 500, 1000)  # Of a step, that a value may have to be.


@dataclass(frozen=True)
class Candidates:
    """The values of one param in order, by their number from 1 to `count`."""

    value: Callable[[int], object]
    count: int
    start: int
    is_given: bool = False

    @staticmethod
    def given(values: Sequence[object]) -> "Candidates":
        return Candidates(lambda number: values[number - 1], len(values), (len(values) + 1) // 2, True)

    @staticmethod
    def around(value: object) -> "Candidates | None":
        """Whole numbers stay whole, others get three digits, and a list of whole numbers grows in proportion."""
        if type(value) is int and value > 0:
            return Candidates(int, max(_MOST, value), value)
        if type(value) is float and value > 0:
            digits = 3 - math.floor(math.log10(value * 3))
            return Candidates(lambda number: round(number / 10**digits, digits), _MOST, round(value * 10**digits))
        if isinstance(value, tuple) and value and all(type(item) is int and item > 0 for item in value):
            items, most = value, max(value)
            return Candidates(lambda number: [max(1, round(item * number / most)) for item in items], _MOST, most)
        return None


def nearest(params: Mapping[str, Candidates], cost: Cost, budget: int) -> Values | None:
    """Every combination of the given ranges is tried; params without one grow together, and then each by itself."""
    free = [name for name, candidates in params.items() if not candidates.is_given]
    searched = free or [max(params, key=lambda name: params[name].count)]
    others = {name: candidates for name, candidates in params.items() if name not in searched}
    found = []
    for numbers in itertools.product(*(range(1, candidates.count + 1) for candidates in others.values())):
        fixed = {
            name: candidates.value(number) for (name, candidates), number in zip(others.items(), numbers, strict=True)
        }
        if values := _together({name: params[name] for name in searched}, fixed, cost, budget):
            found.append({name: values[name] for name in params})
    return max(found, key=lambda values: cost(values) or 0, default=None)


def _together(params: Mapping[str, Candidates], fixed: Values, cost: Cost, budget: int) -> Values | None:
    def values(numbers: Mapping[str, int]) -> Values:
        return {**fixed, **{name: params[name].value(number) for name, number in numbers.items()}}

    def search(
        numbers: Callable[[int], Mapping[str, int]], candidates: Candidates, start: int
    ) -> Mapping[str, int] | None:
        best = _search(lambda number: cost(values(numbers(number))), candidates.count, start, budget)
        return None if best is None else numbers(best)

    # The param with the finest steps leads, and is the last to take up what is left of the budget.
    names = sorted(params, key=lambda name: params[name].start)
    lead = params[names[-1]]

    def in_proportion(number: int) -> dict[str, int]:
        return {name: max(1, candidates.start * number // lead.start) for name, candidates in params.items()}

    best = search(in_proportion, lead, lead.start)
    if best is None:
        return None

    def refined(numbers: Mapping[str, int], name: str) -> Mapping[str, int]:
        return search(lambda number: {**numbers, name: number}, params[name], numbers[name]) or numbers

    return values(functools.reduce(refined, reversed(names), best) if len(names) > 1 else best)


def _search(cost: Callable[[int], int | None], count: int, start: int, budget: int) -> int | None:
    """The number from 1 to `count` whose cost is the highest within the budget."""
    known: dict[int, int] = {}

    def probe(aim: int, low: int, high: int) -> int | None:
        """A number near `aim`, between `low` and `high`, that makes a network."""
        for number in _near(min(max(aim, low + 1), high - 1), low, high, math.gcd(*known)):
            if (spent := cost(number)) is not None:
                known[number] = spent
                return number
        return None

    first = probe(start, 0, count + 1)
    if first is None:
        return None
    second = probe(first * 2, first, count + 1) or probe(first // 2, 0, first)
    rises = second is None or (known[second] - known[first]) * (second - first) >= 0
    for turn in itertools.count():
        low, high = _bracket(known, budget, rises, count)
        # Halving on every third turn bounds the tries where the cost is no power of the value.
        aim = _aim(known, low, high, budget, halves=turn % 3 == 2)
        if high - low < 2 or probe(aim, low, high) is None:
            break
    best = low if rises else high
    return _roundest(best, known[best], cost) if best in known else None


def _bracket(known: Mapping[int, int], budget: int, rises: bool, count: int) -> tuple[int, int]:
    """The two numbers between which the cost crosses the budget. 0 and `count + 1` stand for the ends."""
    low = max((number for number in known if (known[number] <= budget) == rises), default=0)
    high = min((number for number in known if number > low), default=count + 1)
    return low, high


def _aim(known: Mapping[int, int], low: int, high: int, budget: int, halves: bool) -> int:
    """The number to try next, taking the cost to be a power of it."""
    if low not in known:
        return high // 2
    if high not in known:
        return low * 2
    share = math.log((budget + 1) / (known[low] + 1)) / math.log((known[high] + 1) / (known[low] + 1))
    return round(low * math.pow(high / low, 0.5 if halves else share))


def _roundest(number: int, spent: int, cost: Callable[[int], int | None]) -> int:
    """Widths are often rounded, so a rounder value may give the same network."""
    for unit in (100, 10):
        rounder = number - number % unit
        if rounder and cost(rounder) == spent:
            return rounder
    return number


def _near(aim: int, low: int, high: int, factor: int) -> Iterator[int]:
    """`aim`, then the numbers round it that groups or heads may ask for, with those like the ones that worked first."""
    multiples = (1, max(factor, 1), *_MULTIPLES)
    numbers = (aim // multiple * multiple + step for multiple in multiples for step in (0, multiple))
    return iter(dict.fromkeys(number for number in numbers if low < number < high))
