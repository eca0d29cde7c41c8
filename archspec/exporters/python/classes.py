"""The classes of the exported file: which uses share one, in what order they come, and the text of each."""

from collections.abc import Iterator
from itertools import groupby

import networkx

from archspec.exporters.python.constructor import construction
from archspec.exporters.python.forward import Statement
from archspec.exporters.python.layout import WIDTH, Brackets, Line, call, conditional, flat, indented, literal
from archspec.exporters.python.names import Names, is_attribute
from archspec.exporters.python.parameters import FLAG, Signature
from archspec.exporters.python.terms import IDENTITY, Instance, Parameter, merged_order

_MOST_CONDITIONS = 6  # A `forward` with more `if`s reads better as several classes.
_BODY = 8  # The indent of a method's statements.

_Rows = frozenset[int]


def share_classes(instances: list[Instance]) -> Iterator[list[Instance]]:
    """The instances of each class. A class comes after those that it uses."""
    families = list(dict.fromkeys(instance.family for instance in instances))
    numbers = {family: number for number, family in enumerate(families)}
    uses: networkx.DiGraph[int] = networkx.DiGraph()
    uses.add_nodes_from(numbers.values())
    heights: dict[Instance, int] = {}
    for instance in instances:
        heights[instance] = 1 + max((heights[used] for used in instance.uses), default=0)
        uses.add_edges_from((numbers[used.family], numbers[instance.family]) for used in instance.uses)
    circles = networkx.condensation(uses)
    ordered = networkx.lexicographical_topological_sort(circles, lambda circle: min(circles.nodes[circle]["members"]))
    places = {circle: place for place, circle in enumerate(ordered)}

    # A block that calls itself gets a class for each depth, since a class's parameters follow from those it calls.
    groups: dict[tuple[int, int, int], list[Instance]] = {}
    for instance in instances:
        number = numbers[instance.family]
        circle = circles.graph["mapping"][number]
        recurs = len(circles.nodes[circle]["members"]) > 1 or uses.has_edge(number, number)
        groups.setdefault((places[circle], heights[instance] if recurs else 0, number), []).append(instance)
    for key in sorted(groups):
        yield from _variants(groups[key])


def _variants(instances: list[Instance]) -> Iterator[list[Instance]]:
    called_alike: dict[object, list[Instance]] = {}
    for instance in instances:
        forward = instance.forward
        called_alike.setdefault((forward.parameters, forward.annotation, forward.ending), []).append(instance)
    for group in called_alike.values():
        statements = _statements(group)
        members = merged_order(list(instance.members) for instance in group)
        if members is not None and statements is not None and len({*statements.values()}) <= _MOST_CONDITIONS + 1:
            yield group
            continue
        written_alike: dict[object, list[Instance]] = {}
        for instance in group:
            written_alike.setdefault((instance.forward, tuple(instance.members)), []).append(instance)
        yield from written_alike.values()


def _statements(instances: list[Instance]) -> dict[Statement, _Rows] | None:
    """The statements of all the instances in one order, each with the rows in which it has to run."""
    order = merged_order(instance.forward.statements for instance in instances)
    if order is None:
        return None
    rows: dict[Statement, set[int]] = {statement: set() for statement in order}
    for row, instance in enumerate(instances):
        for statement in instance.forward.statements:
            rows[statement].add(row)
    everywhere = frozenset(range(len(instances)))
    found = {}
    for statement, running in rows.items():
        # Where such a layer is missing, the constructor puts an `nn.Identity`.
        is_harmless = statement.lines == (Line("x = ", call(f"self.{statement.path}", "x")),) and not any(
            "." in statement.path or statement.path in instances[row].members for row in everywhere - running
        )
        found[statement] = everywhere if is_harmless else frozenset(running)
    return found


def write_class(name: str, docstring: list[Line], instances: list[Instance]) -> list[Line]:
    """The text of a class. Each instance learns the call that constructs it."""
    # A `ConvBn` that is used once should not hide its sizes either.
    is_lone_layer = len(instances) == 1 and instances[0].family == "conv_bn"
    signature = Signature([instance.hints for instance in instances], shows_sizes=is_lone_layer)
    members = merged_order(list(instance.members) for instance in instances) or []
    setup = [Line("super().__init__()")]
    for member in members:
        terms = {row: instance.members.get(member, IDENTITY) for row, instance in enumerate(instances)}
        code = construction(terms, signature, member)
        if is_attribute(member):
            setup.append(Line(f"self.{member} = ", code))
        else:
            setup.append(Line("", call("self.add_module", literal(member), code)))
    body = _body(instances, signature, setup, Names(members))

    declared, calls = signature.finish(name)
    for instance, made in zip(instances, calls, strict=True):
        instance.call = made
    forward = instances[0].forward
    constructor = [Line("def __init__", Brackets("(", ("self", *declared), ")"), " -> None:")]
    methods = [
        *([*constructor, *indented(setup), Line("")] if setup[1:] else []),
        Line("def forward", Brackets("(", ("self", *forward.parameters), ")"), f" -> {forward.annotation}:"),
        *indented(body),
    ]
    return [
        Line(f"class {name}(nn.Module):"),
        *indented([*docstring, Line("")] if docstring else []),
        *indented(methods),
    ]


def _body(instances: list[Instance], signature: Signature, setup: list[Line], attributes: Names) -> list[Line]:
    """The statements of `forward`. The flags that they test are added to `setup`."""
    everywhere = frozenset(range(len(instances)))
    saved = {instance.forward.saved_input for instance in instances} - {None}
    body = [Line(f"{name} = x") for name in saved]
    flags: dict[_Rows, str] = {}
    before, before_length = everywhere, 0
    for rows, group in groupby((_statements(instances) or {}).items(), key=lambda item: item[1]):
        statements = [statement for statement, _ in group]
        lines = [line for statement in statements for line in statement.lines]
        if rows == everywhere:
            body += lines
        elif rows == everywhere - before:
            body[-before_length - 1 :] = _either(body[-before_length - 1], body[-before_length:], lines)
            rows = everywhere
        else:
            if rows not in flags and everywhere - rows not in flags:
                word = (
                    next((part for part in statements[0].path.split(".")[::-1] if not part[:1].isdigit()), "") or "join"
                )
                column = {row: row in rows for row in range(len(instances))}
                flags[rows] = f"self.{attributes.variable(f'with_{word}')}"
                setup.append(
                    Line(f"{flags[rows]} = ", signature.express(column, Parameter(f"with_{word}", FLAG), word))
                )
            body += [Line("if ", flags.get(rows) or f"not {flags[everywhere - rows]}", ":"), *indented(lines)]
        before, before_length = rows, len(lines)

    *ending, last = instances[0].forward.ending
    if body and not ending and (body[-1].prefix, body[-1].depth) == (f"{flat(last.code)} = ", 0):
        return [*body[:-1], Line("return ", body[-1].code)]
    return [*body, *ending, last]


def _either(test: Line, chosen: list[Line], otherwise: list[Line]) -> list[Line]:
    if len(chosen) == len(otherwise) == 1 and chosen[0].prefix == otherwise[0].prefix:
        code = conditional(chosen[0].code, test.code, otherwise[0].code)
        if _BODY + len(chosen[0].prefix) + len(flat(code)) <= WIDTH:
            return [Line(chosen[0].prefix, code)]
    return [test, *chosen, Line("else:"), *indented(otherwise)]
