"""Decides which instances share a class and in what order the classes come, and writes the text of each.

The uses of a block share one class even if their `forward` methods differ a little:

    x = self.conv(x)          x = self.conv(x)              x = self.conv(x)
    return x + identity       return x               ->     if self.with_join:
                                                                x = x + identity
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

import networkx

from archspec.exporters.python.constructors import construction
from archspec.exporters.python.forward import Statement
from archspec.exporters.python.names import Names, is_attribute
from archspec.exporters.python.printer import WIDTH, Brackets, Line, call, conditional, flat, indented, literal
from archspec.exporters.python.signatures import FLAG, ClassSignature
from archspec.exporters.python.submodules import IDENTITY, Instance, Parameter, merged_order

_MOST_CONDITIONS = 6  # A `forward` with more `if`s reads better as several classes.
_BODY_INDENT = 8

_Rows = frozenset[int]  # Some of the instances of a class, by their places.


def group_into_classes(instances: list[Instance]) -> Iterator[list[Instance]]:
    """Yields the instances of each class. A class comes after those that it uses."""
    numbers: dict[object, int] = {}  # Of the families, in the order of their first use.
    heights: dict[Instance, int] = {}
    uses: networkx.DiGraph[int] = networkx.DiGraph()
    for instance in instances:
        number = numbers.setdefault(instance.family, len(numbers))
        heights[instance] = 1 + max((heights[used] for used in instance.uses), default=0)
        uses.add_node(number)
        uses.add_edges_from((numbers[used.family], number) for used in instance.uses)
    cycles = networkx.condensation(uses)
    ordered = networkx.lexicographical_topological_sort(cycles, lambda cycle: min(cycles.nodes[cycle]["members"]))
    places = {cycle: place for place, cycle in enumerate(ordered)}

    # A block that calls itself gets a class for each depth, since a class's parameters follow from those it calls.
    groups: dict[tuple[int, int, int], list[Instance]] = defaultdict(list)
    for instance in instances:
        number = numbers[instance.family]
        cycle = cycles.graph["mapping"][number]
        is_recursive = len(cycles.nodes[cycle]["members"]) > 1 or uses.has_edge(number, number)
        depth = heights[instance] if is_recursive else 0
        groups[places[cycle], depth, number].append(instance)
    for key in sorted(groups):
        yield from _variants(groups[key])


def _variants(instances: list[Instance]) -> Iterator[list[Instance]]:
    """Divides the instances of one family where one class cannot serve them all."""
    for group in _grouped(
        instances, lambda each: (each.forward.parameters, each.forward.annotation, each.forward.ending)
    ):
        statements = _statements(group)
        members = merged_order(list(instance.members) for instance in group)
        if members is not None and statements is not None and len(set(statements.values())) <= _MOST_CONDITIONS + 1:
            yield group
        else:
            yield from _grouped(group, lambda each: (each.forward, tuple(each.members)))


def _grouped(instances: list[Instance], key: Callable[[Instance], object]) -> list[list[Instance]]:
    groups = defaultdict(list)
    for instance in instances:
        groups[key(instance)].append(instance)
    return list(groups.values())


def _statements(instances: list[Instance]) -> dict[Statement, _Rows] | None:
    """Gives the statements of all the instances in one order, each with the rows in which it has to run."""
    order = merged_order(instance.forward.statements for instance in instances)
    if order is None:
        return None
    running: dict[Statement, set[int]] = {statement: set() for statement in order}
    for row, instance in enumerate(instances):
        for statement in instance.forward.statements:
            running[statement].add(row)
    everywhere = frozenset(range(len(instances)))
    statements = {}
    for statement, rows in running.items():
        is_harmless = all(_changes_nothing(statement, instances[row]) for row in everywhere - rows)
        statements[statement] = everywhere if is_harmless else frozenset(rows)
    return statements


def _changes_nothing(statement: Statement, instance: Instance) -> bool:
    """`x = self.se(x)` does nothing in an instance that lacks `se`, since the constructor puts an identity there."""
    is_plain_call = statement.lines == (Line("x = ", call(f"self.{statement.path}", "x")),)
    return is_plain_call and "." not in statement.path and statement.path not in instance.members


def write_class(name: str, docstring: list[Line], instances: list[Instance]) -> list[Line]:
    """Gives the text of a class, and gives each instance the call that constructs it."""
    # A `ConvBn` that is used once should not hide its sizes either.
    is_lone_layer = len(instances) == 1 and instances[0].family == "conv_bn"
    signature = ClassSignature([instance.hints for instance in instances], shows_sizes=is_lone_layer)
    members = merged_order(list(instance.members) for instance in instances) or []
    setup = [_stored_member(member, instances, signature) for member in members]
    flags = _Flags(signature, Names(members), len(instances))
    body = _forward_body(instances, flags)
    setup += flags.setup

    declared, calls = signature.finish(name)
    for instance, made in zip(instances, calls, strict=True):
        instance.call = made

    forward = instances[0].forward
    lines = [*docstring, Line("")] if docstring else []
    if setup:
        lines.append(Line("def __init__", Brackets("(", ("self", *declared), ")"), " -> None:"))
        lines += [*indented([Line("super().__init__()"), *setup]), Line("")]
    lines.append(Line("def forward", Brackets("(", ("self", *forward.parameters), ")"), f" -> {forward.annotation}:"))
    lines += indented(body)
    return [Line(f"class {name}(nn.Module):"), *indented(lines)]


def _stored_member(member: str, instances: list[Instance], signature: ClassSignature) -> Line:
    submodules = {row: instance.members.get(member, IDENTITY) for row, instance in enumerate(instances)}
    code = construction(submodules, signature, member)
    if is_attribute(member):
        return Line(f"self.{member} = ", code)
    return Line("", call("self.add_module", literal(member), code))


class _Flags:
    """The attributes, such as `self.with_se`, that a `forward` tests."""

    def __init__(self, signature: ClassSignature, attributes: Names, rows: int) -> None:
        self.signature = signature
        self.attributes = attributes
        self.everywhere = frozenset(range(rows))
        self.by_rows: dict[_Rows, str] = {}
        self.setup: list[Line] = []  # The lines of the constructor that set them.

    def condition(self, rows: _Rows, path: str) -> str:
        """Gives a condition that holds in just these rows. A new flag is named after the layer at `path`."""
        if opposite := self.by_rows.get(self.everywhere - rows):
            return f"not {opposite}"
        if rows not in self.by_rows:
            words = [word for word in path.split(".") if word and not word[0].isdigit()]
            word = words[-1] if words else "join"
            self.by_rows[rows] = f"self.{self.attributes.variable(f'with_{word}')}"
            column = {row: row in rows for row in sorted(self.everywhere)}
            value = self.signature.express(column, Parameter(f"with_{word}", FLAG), word)
            self.setup.append(Line(f"{self.by_rows[rows]} = ", value))
        return self.by_rows[rows]


def _forward_body(instances: list[Instance], flags: _Flags) -> list[Line]:
    saved_inputs = {instance.forward.saved_input for instance in instances} - {None}
    body = [*instances[0].forward.input_checks, *(Line(f"{name} = x") for name in saved_inputs)]
    open_if: tuple[_Rows, int] | None = None  # The rows and the first line of an `if` that may still get an `else`.
    for rows, group in groupby((_statements(instances) or {}).items(), key=lambda item: item[1]):
        statements = [statement for statement, _ in group]
        lines = [line for statement in statements for line in statement.lines]
        if rows == flags.everywhere:
            body += lines
            open_if = None
        elif open_if and rows == flags.everywhere - open_if[0]:
            start = open_if[1]
            body[start:] = _with_else(body[start], body[start + 1 :], lines)
            open_if = None
        else:
            open_if = rows, len(body)
            body += [Line("if ", flags.condition(rows, statements[0].path), ":"), *indented(lines)]
    return _with_ending(body, instances[0].forward.ending)


def _with_else(test: Line, chosen: list[Line], otherwise: list[Line]) -> list[Line]:
    """Gives `x = a if test else b` if that fits on a line, and else an `if` with an `else`."""
    if len(chosen) == len(otherwise) == 1 and chosen[0].prefix == otherwise[0].prefix:
        code = conditional(chosen[0].code, test.code, otherwise[0].code)
        if _BODY_INDENT + len(chosen[0].prefix) + len(flat(code)) <= WIDTH:
            return [Line(chosen[0].prefix, code)]
    return [test, *chosen, Line("else:"), *indented(otherwise)]


def _with_ending(body: list[Line], ending: tuple[Line, ...]) -> list[Line]:
    """Gives `return f(x)` in place of `x = f(x)` and `return x`."""
    if body and len(ending) == 1 and body[-1].depth == 0 and body[-1].prefix == f"{flat(ending[0].code)} = ":
        return [*body[:-1], Line("return ", body[-1].code)]
    return [*body, *ending]
