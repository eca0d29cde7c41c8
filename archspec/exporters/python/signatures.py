"""Finds a constructor's parameters, from the values that differ between the uses of its class.

    out_channels 64 in one use and 128 in another   ->   `width`, a new parameter
    256 and 512, in a later layer                   ->   `4 * width`

A column holds a value for each use, or row, in which it matters. It is written as an expression only if that gives
exactly its value in every such row, so a poor guess here costs readability and never correctness.
"""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple, Protocol

from archspec.exporters.python.columns import Column, common_ratio, is_constant, same
from archspec.exporters.python.names import Names
from archspec.exporters.python.printer import Code, Prefixed, literal
from archspec.exporters.python.submodules import (
    CHANNEL_WORDS,
    CHANNELS,
    IDENTITY,
    REQUIRED,
    Constructor,
    ConstructorCall,
    Factory,
    Parameter,
)

FLAG = "flag"
_FACTOR = "factor"

# A block's argument with one of these names is never taken for a value that only happens to equal it.
_EVIDENT_ROLES = {
    **{name: name for name in ("kernel", "stride", "padding", "dilation", "groups")},
    **dict.fromkeys(["in_channels", "out_channels", "out", "width"], CHANNELS),
}
# A value of the first role often equals one of the second: a depthwise convolution has `groups=channels`.
_RELATED_ROLES = {"groups": CHANNELS, "padding": "dilation", "kernel": "stride"}
_MOST_SEARCHED = 24  # This keeps the search linear in a class with thousands of parameters.


class Variables(Protocol):
    """The variables that an expression can use: a constructor's parameters, and inside a comprehension its index."""

    def express(self, column: Column, wanted: Parameter, member: str) -> Code:
        """Gives an expression for a column, which is the argument `wanted` of the layer called `member`."""

    def can_express(self, flags: Column) -> bool:
        """Tells whether a column of booleans can be expressed without a new parameter."""


@dataclass(eq=False)
class _Variable:
    """A parameter of the class, or a value that may become one."""

    hint: str
    role: str | None
    values: Column
    default: Any = REQUIRED
    name: str = ""  # Empty until it is used.


class _Derivation(NamedTuple):
    """An expression such as `{} // 2`, with the variables that fill it."""

    template: str
    variables: tuple[_Variable, ...]


class ClassSignature:
    """The parameters of one class. `hints` has, for each row, values that might serve as parameters.

    A value that is the same in every row is written in place, unless the class `shows_sizes` and it is a size.
    """

    def __init__(self, hints: Sequence[Mapping[str, Any]] = (), shows_sizes: bool = False) -> None:
        self.rows = range(len(hints))
        self.names = Names()
        columns: dict[str, dict[int, Any]] = {}
        for row, values in enumerate(hints):
            for name, value in values.items():
                columns.setdefault(name, {})[row] = value
        variables = [_Variable(name, _EVIDENT_ROLES.get(name), column) for name, column in columns.items()]
        self.offered = [variable for variable in variables if not is_constant(variable.values)]
        self.sizes = [variable for variable in variables if variable.role] if shows_sizes else []
        self.used: list[_Variable] = []
        self.totals: dict[str, Column] = {}  # The channels after a loop that widens its input, by their expressions.

    def express(self, column: Column, wanted: Parameter, member: str) -> Code:
        if is_constant(column):
            return self._constant(column, wanted)
        if derivation := self._derivation(column, wanted.role):
            names = [self._use(variable, wanted) for variable in derivation.variables]
            return derivation.template.format(*names)
        name = f"{member}_channels" if wanted.name in CHANNEL_WORDS else wanted.name
        for variable in self.used[:_MOST_SEARCHED]:
            # The stride of a convolution in some uses, and of a pool in the others, is one parameter.
            is_namesake = variable.hint == name and variable.role == wanted.role
            if is_namesake and all(same(variable.values.get(row, value), value) for row, value in column.items()):
                variable.values = {**variable.values, **column}
                return variable.name
        if not self.names.is_free(name):
            name = f"{member}_{wanted.name}"
        return self._use(_Variable(name, wanted.role, column), wanted)

    def can_express(self, flags: Column) -> bool:
        return self._derivation(flags, FLAG) is not None

    def _constant(self, column: Column, wanted: Parameter) -> Code:
        value = next(iter(column.values()))
        # Where a convolution keeps its width, the two sizes are equal, and only the first argument is the input's.
        wants_input = wanted.name == "in_channels"
        for size in sorted(self.sizes, key=lambda size: (size.hint == "in_channels") != wants_input):
            if size.role == wanted.role and same(size.values[0], value):
                return self._use(size, wanted)
            if size.role == "kernel" and wanted.role == "padding" and same(size.values[0] // 2, value):
                return f"{self._use(size, wanted)} // 2"
        return literal(value)

    def _derivation(self, column: Column, role: str) -> _Derivation | None:
        unused = [variable for variable in self.offered[:_MOST_SEARCHED] if not variable.name]
        pool = [*self.used[:_MOST_SEARCHED], *unused]
        known = [variable for variable in pool if column.keys() <= variable.values.keys()]
        return next(_ExpressionSearch(column, known, self.totals).derivations(role), None)

    def _use(self, variable: _Variable, wanted: Parameter) -> str:
        """Makes a variable a parameter, if it is not one yet, and gives its name."""
        if not variable.name:
            variable.name = self.names.variable(variable.hint)
            variable.role = variable.role or wanted.role
            variable.default = self._default(variable, wanted)
            self.used.append(variable)
        return variable.name

    def _default(self, variable: _Variable, wanted: Parameter) -> Any:
        uses = Counter(variable.values.values())
        if variable.role == wanted.role and wanted.default in uses:
            return next(value for value in uses if value == wanted.default)
        if variable.role == "stride" and 1 in uses:
            return 1
        # The usual activation, and not the lack of one, is the default that a reader expects.
        no_layer = Factory(IDENTITY.constructor.name)
        commonest = max(uses, key=lambda value: (value != no_layer, uses[value]))
        if all(isinstance(value, bool) for value in uses):
            return False if variable in self.offered else commonest
        is_class = isinstance(commonest, Factory) and isinstance(commonest.code, str)
        return commonest if is_class or len(variable.values) < len(self.rows) else REQUIRED

    def finish(self, name: str) -> tuple[list[Code], list[ConstructorCall]]:
        """Gives the parameters as they are declared, and for each row the call of the class."""

        def order(variable: _Variable) -> tuple[bool, ...]:
            return variable.default is not REQUIRED, variable.role != CHANNELS, variable.name != "in_channels"

        variables = sorted(self.used, key=order)
        widths = [variable for variable in variables if variable.role == CHANNELS and variable.default is REQUIRED]
        positional = len(widths) if len(widths) <= 2 else 1  # More than two bare numbers would be hard to read.
        parameters = tuple(Parameter(variable.name, variable.role or "", variable.default) for variable in variables)
        constructor = Constructor(name, parameters, positional)
        calls = []
        for row in self.rows:
            values = tuple(variable.values.get(row, variable.default) for variable in variables)
            calls.append(ConstructorCall(constructor, values))
        return [_declaration(variable) for variable in variables], calls


class _ExpressionSearch:
    """Looks for expressions that give one column."""

    def __init__(self, column: Column, variables: list[_Variable], totals: Mapping[str, Column]) -> None:
        self.column = column
        self.totals = totals
        # Our own `out_channels` is the last resort, since `4 * width` needs no further parameter.
        self.last_resort = [variable for variable in variables if variable.hint == "out_channels" and not variable.name]
        self.variables = [variable for variable in variables if variable not in self.last_resort]

    def derivations(self, role: str) -> Iterator[_Derivation]:
        """Yields the plainest first."""
        if role == "padding":
            yield from self._try("{} // 2", lambda kernel: kernel // 2, self._integers("kernel"))
        yield from self._equal([variable for variable in self.variables if variable.role in (role, None)])
        if role in _RELATED_ROLES:
            yield from self._equal([variable for variable in self.variables if variable.role == _RELATED_ROLES[role]])
        if role == FLAG:
            yield from self._try("not {}", operator.not_, self._of_type(bool))
            yield from self._try("{} > 1", lambda stride: stride > 1, self._integers("stride"))
            yield from self._try("{} == 1", lambda stride: stride == 1, self._integers("stride"))
        if role == CHANNELS and all(type(value) is int for value in self.column.values()):
            yield from self._widths()
            yield from self._equal(self.last_resort)

    def _widths(self) -> Iterator[_Derivation]:
        for text, total in self.totals.items():
            if self.column.keys() <= total.keys() and (template := self._proportion(total)):
                yield _Derivation(text if template == "{}" else template.format(f"({text})"), ())
        for factor, width in product(self._integers(None, _FACTOR), self._integers(CHANNELS)):
            if self._gives(operator.mul, factor, width):
                factor.role = _FACTOR
                yield _Derivation("{} * {}", (factor, width))
        # A width that the block was given explains better than the width of its input.
        widths = sorted(self._integers(CHANNELS, None), key=lambda width: width.hint.endswith("_channels"))
        for width in widths:
            if template := self._proportion(width.values):
                yield _Derivation(template, (width,))
        for pair in combinations_with_replacement(widths, 2):
            if self._gives(operator.add, *pair):
                yield _Derivation("{} + {}", pair)

    def _proportion(self, base: Column) -> str | None:
        ratio = common_ratio((value, base[row]) for row, value in self.column.items())
        if ratio is None:
            return None
        times, parts = ratio.as_integer_ratio()
        if parts == 1:
            return "{}" if times == 1 else f"{times} * {{}}"
        if times == 1:
            return f"{{}} // {parts}"
        # Two values are too few to show that an odd ratio is meant.
        is_convincing = len(set(self.column.values())) > 2 and parts <= 64
        return f"{{}} * {times} // {parts}" if is_convincing else None

    def _equal(self, variables: list[_Variable]) -> Iterator[_Derivation]:
        return self._try("{}", lambda value: value, variables)

    def _try(
        self, template: str, function: Callable[[Any], object], variables: list[_Variable]
    ) -> Iterator[_Derivation]:
        return (_Derivation(template, (variable,)) for variable in variables if self._gives(function, variable))

    def _gives(self, function: Callable[..., object], *variables: _Variable) -> bool:
        for row, value in self.column.items():
            if not same(function(*(variable.values[row] for variable in variables)), value):
                return False
        return True

    def _of_type(self, kind: type) -> list[_Variable]:
        return [each for each in self.variables if all(type(each.values[row]) is kind for row in self.column)]

    def _integers(self, *roles: str | None) -> list[_Variable]:
        return [variable for variable in self._of_type(int) if variable.role in roles]


def _declaration(variable: _Variable) -> Code:
    declared = f"{variable.name}: {_annotation(list(variable.values.values()))}"
    return declared if variable.default is REQUIRED else Prefixed(f"{declared} = ", literal(variable.default))


def _annotation(values: Sequence[Hashable]) -> str:
    """Gives a type such as `int | tuple[int, ...] | None` that all the values have."""
    names = set()
    tuples = []
    for value in values:
        if isinstance(value, tuple):
            tuples.append(value)
        elif isinstance(value, Factory):
            names.add("Callable[[], nn.Module]")
        elif value is not None:
            names.add(type(value).__name__)
    if tuples:
        items = [item for value in tuples for item in value]
        names.add(f"tuple[{_annotation(items)}, ...]" if items else "tuple[()]")
    if "float" in names:
        names.discard("int")
    return " | ".join([*sorted(names), "None"] if None in values else sorted(names))
