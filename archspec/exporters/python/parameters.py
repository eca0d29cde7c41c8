"""A constructor's parameters, found from the values that differ between the uses of its class.

A column holds a value for each use, or row, in which it matters. It is written as an expression only if that gives
exactly its value in every such row, so a poor guess here costs readability and never correctness.
"""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations_with_replacement, product
from typing import Any, Protocol

from archspec.exporters.python.layout import Code, Prefixed, literal
from archspec.exporters.python.names import Names
from archspec.exporters.python.terms import (
    CHANNEL_WORDS,
    CHANNELS,
    IDENTITY,
    REQUIRED,
    Call,
    Callee,
    Factory,
    Parameter,
)

Column = Mapping[Any, Any]
FLAG, COUNT, FACTORY, _FACTOR = "flag", "count", "factory", "factor"

# A block's argument with one of these names is never taken for a value that only happens to equal it.
_EVIDENT_ROLES = {
    **{name: name for name in ("kernel", "stride", "padding", "dilation", "groups")},
    **dict.fromkeys(["in_channels", "out_channels", "out", "width"], CHANNELS),
}
_MOST_SEARCHED = 24  # Keeps the search linear in a class with thousands of parameters.


class Variables(Protocol):
    def express(self, column: Column, wanted: Parameter, member: str) -> Code:
        """An expression for a column, which is the argument `wanted` of the layer called `member`."""

    def knows(self, flags: Column) -> bool:
        """Whether a column of booleans can be expressed without a new parameter."""


@dataclass(eq=False)
class _Variable:
    hint: str
    role: str | None
    values: Column
    default: Any = REQUIRED
    name: str = ""  # Empty until it is used.


def same(first: object, second: object) -> bool:
    """1, 1.0 and True are equal, but torch does not take one for another."""
    return first == second and type(first) is type(second)


def is_constant(column: Column) -> bool:
    first = next(iter(column.values()))
    return all(same(value, first) for value in column.values())


class Signature:
    """The parameters of one class. `hints` has, for each row, values that might serve as parameters.

    A value that is the same in every row is written in place, unless the class `shows_sizes` and it is a size.
    """

    def __init__(self, hints: Sequence[Mapping[str, Any]] = (), shows_sizes: bool = False) -> None:
        self.rows, self.names = range(len(hints)), Names()
        offered: dict[str, dict[int, Any]] = {}
        for row, values in enumerate(hints):
            for name, value in values.items():
                offered.setdefault(name, {})[row] = value
        varied = {name: values for name, values in offered.items() if not is_constant(values)}
        self.offered = [_Variable(name, _EVIDENT_ROLES.get(name), values) for name, values in varied.items()]
        steady = offered.items() if shows_sizes else ()
        self.sizes = [
            _Variable(name, _EVIDENT_ROLES[name], values) for name, values in steady if name in _EVIDENT_ROLES
        ]
        self.used: list[_Variable] = []
        self.totals: dict[str, Column] = {}  # Channels after a loop that widens its input, by their expressions.

    def express(self, column: Column, wanted: Parameter, member: str) -> Code:
        if is_constant(column):
            return self._constant(column, wanted)
        if found := next(self._explanations(column, wanted.role), None):
            template, variables = found
            return template.format(*(self._use(variable, wanted) for variable in variables))
        name = f"{member}_channels" if wanted.name in CHANNEL_WORDS else wanted.name
        for one in self.used[:_MOST_SEARCHED]:
            # The stride of a conv in some uses, and of a pool in the others, is one parameter.
            agree = (same(one.values.get(row, value), value) for row, value in column.items())
            if (one.hint, one.role) == (name, wanted.role) and all(agree):
                one.values = {**one.values, **column}
                return one.name
        name = name if self.names.is_free(name) else f"{member}_{wanted.name}"
        return self._use(_Variable(name, wanted.role, column), wanted)

    def knows(self, flags: Column) -> bool:
        return any(self._explanations(flags, FLAG))

    def _constant(self, column: Column, wanted: Parameter) -> Code:
        value = next(iter(column.values()))
        # Where a conv keeps its width, the two sizes are equal, and only the first argument is the input's.
        for one in sorted(self.sizes, key=lambda one: (one.hint == "in_channels") != (wanted.name == "in_channels")):
            if one.role == wanted.role and same(one.values[0], value):
                return self._use(one, wanted)
            if (one.role, wanted.role) == ("kernel", "padding") and same(one.values[0] // 2, value):
                return f"{self._use(one, wanted)} // 2"
        return literal(value)

    def _explanations(self, column: Column, role: str) -> Iterator[tuple[str, list[_Variable]]]:
        """Templates that give the column, each with the variables to fill it, the plainest first."""
        pool = [*self.used[:_MOST_SEARCHED], *(one for one in self.offered[:_MOST_SEARCHED] if not one.name)]
        pool = [one for one in pool if all(row in one.values for row in column)]
        # Our own `out_channels` is the last resort, since `4 * width` needs no further parameter.
        last = [one for one in pool if one.hint == "out_channels" and not one.name]
        pool = [one for one in pool if one not in last]

        def gives(function: Callable[..., object], *variables: _Variable) -> bool:
            return all(same(function(*(one.values[row] for one in variables)), value) for row, value in column.items())

        def integers(*roles: str | None) -> list[_Variable]:
            return [one for one in pool if one.role in roles and all(type(one.values[row]) is int for row in column)]

        if role == "padding":
            yield from (("{} // 2", [one]) for one in integers("kernel") if gives(lambda size: size // 2, one))
        kindred = {"groups": CHANNELS, "padding": "dilation", "kernel": "stride"}.get(role)
        for roles in ((role, None), (kindred,) if kindred else ()):
            yield from (("{}", [one]) for one in pool if one.role in roles and gives(lambda value: value, one))
        if role == FLAG:
            flags = [one for one in pool if all(isinstance(one.values[row], bool) for row in column)]
            yield from (("not {}", [one]) for one in flags if gives(lambda flag: not flag, one))
            yield from (("{} > 1", [one]) for one in integers("stride") if gives(lambda stride: stride > 1, one))
            yield from (("{} == 1", [one]) for one in integers("stride") if gives(lambda stride: stride == 1, one))
        if role == CHANNELS and all(type(value) is int for value in column.values()):
            for text, total in self.totals.items():
                if column.keys() <= total.keys() and (template := _proportion(column, total)):
                    yield (text if template == "1 * {}" else template.format(f"({text})")), []
            # A width that the block was given explains better than the width of its input.
            widths = sorted(integers(CHANNELS, None), key=lambda one: one.hint.endswith("_channels"))
            for factor, width in product(integers(None, _FACTOR), integers(CHANNELS)):
                if gives(operator.mul, factor, width):
                    factor.role = _FACTOR
                    yield "{} * {}", [factor, width]
            yield from ((template, [one]) for one in widths if (template := _proportion(column, one.values)))
            for pair in combinations_with_replacement(widths, 2):
                if gives(operator.add, *pair):
                    yield "{} + {}", list(pair)
            yield from (("{}", [one]) for one in last if gives(lambda value: value, one))

    def _use(self, variable: _Variable, wanted: Parameter) -> str:
        if not variable.name:
            variable.name = self.names.variable(variable.hint)
            variable.role = variable.role or wanted.role
            values = Counter(variable.values.values())
            # The usual activation, and not the lack of one, is the default that a reader expects.
            commonest = max(values, key=lambda value: (value != Factory(IDENTITY.callee.name), values[value]))
            if variable.role == wanted.role and wanted.default in values:
                variable.default = next(value for value in values if value == wanted.default)
            elif variable.role == "stride" and 1 in values:
                variable.default = 1
            elif all(isinstance(value, bool) for value in values):
                variable.default = commonest and variable not in self.offered
            elif len(variable.values) < len(self.rows) or _is_class(commonest):
                variable.default = commonest
            self.used.append(variable)
        return variable.name

    def finish(self, name: str) -> tuple[list[Code], list[Call]]:
        """The parameters as they are declared, and for each row the call of the class."""
        ordered = sorted(
            self.used, key=lambda one: (one.default is not REQUIRED, one.role != CHANNELS, one.name != "in_channels")
        )
        widths = sum(one.role == CHANNELS and one.default is REQUIRED for one in ordered)
        parameters = tuple(Parameter(one.name, one.role or "", one.default) for one in ordered)
        callee = Callee(name, parameters, widths if widths <= 2 else 1)
        calls = [Call(callee, tuple(one.values.get(row, one.default) for one in ordered)) for row in self.rows]
        return [_declaration(one) for one in ordered], calls


def _proportion(column: Column, base: Column) -> str | None:
    row = next(iter(column))
    if base[row] <= 0 or column[row] <= 0:
        return None
    times, over = Fraction(column[row], base[row]).as_integer_ratio()
    if not all(value * over == base[row] * times for row, value in column.items()):
        return None
    if times == 1 or over == 1:
        return f"{times} * {{}}" if over == 1 else f"{{}} // {over}"
    return f"{{}} * {times} // {over}" if len(set(column.values())) > 2 and over <= 64 else None


def _is_class(value: object) -> bool:
    return isinstance(value, Factory) and isinstance(value.code, str)


def _declaration(variable: _Variable) -> Code:
    declared = f"{variable.name}: {_annotation(list(variable.values.values()))}"
    return declared if variable.default is REQUIRED else Prefixed(f"{declared} = ", literal(variable.default))


def _annotation(values: Sequence[Hashable]) -> str:
    names = {"Callable[[], nn.Module]" if isinstance(value, Factory) else type(value).__name__ for value in values}
    if "tuple" in names:
        items = [item for value in values if isinstance(value, tuple) for item in value]
        names = names - {"tuple"} | {f"tuple[{_annotation(items)}, ...]" if items else "tuple[()]"}
    ordered = sorted(names - ({"int"} if "float" in names else set()), key=lambda name: (name == "NoneType", name))
    return " | ".join(ordered).replace("NoneType", "None")
