"""One expression that constructs the right module in every use of a class, from each use's own term."""

from collections.abc import Mapping
from typing import Any

from archspec.exporters.python.indexes import Index
from archspec.exporters.python.layout import (
    Brackets,
    Clauses,
    Code,
    Prefixed,
    call,
    conditional,
    flat,
    followed,
    literal,
)
from archspec.exporters.python.names import is_attribute
from archspec.exporters.python.parameters import (
    COUNT,
    FACTORY,
    FLAG,
    Column,
    Signature,
    Variables,
    is_constant,
    same,
)
from archspec.exporters.python.terms import (
    CHANNELS,
    IDENTITY,
    Call,
    Factory,
    Instance,
    Named,
    Parameter,
    Passes,
    Term,
    merged_order,
)

_MOST_ALTERNATIVES = 3
_MOST_ALTERNATIVES_IN_A_LOOP = 8
_MOST_LISTED = 4  # So few passes read better one a line than as a rule.

Terms = Mapping[Any, Term | None]


def construction(terms: Terms, variables: Variables, member: str) -> Code:
    """`terms` has a term for each row, or None where the branch called `member` is left out of its join."""
    groups = _alternatives(terms)
    first, *others = groups
    if not others:
        return _alike(first, variables, member)
    flags = {row: row in first for row in terms}
    if None not in terms.values() and _is_better_passed_in(groups, variables, flags):
        factories = {term: _factory(term) for term in set(terms.values()) if term}
        column = {row: factories[term] for row, term in terms.items() if term}
        return followed(variables.express(column, Parameter(member, FACTORY), member), "()")
    if None in terms.values():
        first = {row: term for row, term in terms.items() if term}
        flags = {row: row in first for row in terms}
    rest = {row: term for row, term in terms.items() if row not in first}
    is_optional = all(term in (None, IDENTITY) for term in rest.values())
    name = f"with_{member}" if is_optional else f"{member}_is_{_title(next(iter(first.values())))}"
    condition = variables.express(flags, Parameter(name, FLAG), member)
    return conditional(construction(first, variables, member), condition, construction(rest, variables, member))


def _alternatives(terms: Terms) -> list[dict[Any, Any]]:
    """The rows by what they construct, with those that construct nothing last."""
    groups: dict[object, dict[Any, Any]] = {}
    for row, term in terms.items():
        made = term.call if isinstance(term, Instance) else term
        head: object = made.callee if isinstance(made, Call) else made and (type(made), made.container)
        groups.setdefault(head, {})[row] = made
    for head, group in list(groups.items()):
        if isinstance(next(iter(group.values())), Named) and merged_order(map(_keys, group.values())) is None:
            for row, made in groups.pop(head).items():
                groups.setdefault((head, _keys(made)), {})[row] = made
    return [groups[head] for head in sorted(groups, key=lambda head: (head is None, head is IDENTITY.callee))]


def _is_better_passed_in(groups: list[dict[Any, Any]], variables: Variables, flags: Column) -> bool:
    """An activation is a parameter; the choice between two larger layers is an `if`."""
    if isinstance(variables, Index):
        return len(groups) > _MOST_ALTERNATIVES_IN_A_LOOP
    if len(groups) > _MOST_ALTERNATIVES:
        return True
    terms = {term for group in groups for term in group.values()}
    if not all(isinstance(term, Call) for term in terms):
        return False
    if len(groups) == 2 and IDENTITY in terms:
        return all(isinstance(_factory(term).code, str) for term in terms) and not variables.knows(flags)
    return not any(_has_channels(term) for term in terms)


def _has_channels(term: Call) -> bool:
    inner = [value for value in term.values if isinstance(value, Call)]
    return any(one.role == CHANNELS for one in term.callee.parameters) or any(map(_has_channels, inner))


def _factory(term: Term) -> Factory:
    code = construction({0: term}, Signature(), "")
    return Factory(code.opening[:-1] if isinstance(code, Brackets) and not code.items else Prefixed("lambda: ", code))


def _alike(terms: Mapping[Any, Any], variables: Variables, member: str) -> Code:
    sample = next(iter(terms.values()))
    if isinstance(sample, Call):
        return _call(terms, variables, member)
    if isinstance(sample, Named):
        return _named(terms, variables, member)
    return _passes(terms, variables, member) if isinstance(sample, Passes) else "None"


def _call(calls: Mapping[Any, Call], variables: Variables, member: str) -> Code:
    callee = next(iter(calls.values())).callee
    arguments: dict[int, Code] = {}
    # The input's channels come last, since they usually follow from another argument.
    for place, parameter in sorted(enumerate(callee.parameters), key=lambda entry: entry[1].name == "in_channels"):
        column = {row: one.values[place] for row, one in calls.items()}
        values = column.values()
        if place >= callee.positional and all(same(value, parameter.default) for value in values):
            continue
        if any(isinstance(value, Call) for value in values):
            code = construction(column, variables, member)
        elif not is_constant(column) and _are_squares(column):
            side = variables.express({row: value[0] for row, value in column.items()}, parameter, member)
            code = Brackets("(", (side,) * len(next(iter(values))), ")")
        else:
            code = variables.express(column, parameter, member)
        arguments[place] = code if place < callee.positional else Prefixed(f"{parameter.name}=", code)
    return call(callee.name, *(arguments[place] for place in sorted(arguments)))


def _are_squares(column: Column) -> bool:
    """Whether every value is like (3, 3), as the padded layers take a kernel that torch's take as 3."""
    values = column.values()
    if not all(isinstance(value, tuple) and len(value) in (2, 3) and len(set(value)) == 1 for value in values):
        return False
    return len(set(map(len, values))) == 1 and all(type(value[0]) is int for value in values)


def _named(containers: Mapping[Any, Named], variables: Variables, member: str) -> Code:
    container = next(iter(containers.values())).container
    keys = merged_order(map(_keys, containers.values())) or []
    members = {row: dict(one.members) for row, one in containers.items()}
    missing = IDENTITY if container in ("Chain", "Layers") else None
    codes = {}
    for key in keys:
        terms = {row: one.get(key, missing) for row, one in members.items()}
        codes[key] = construction(terms, variables, f"{member}_{key}" if key.isdigit() else key)
    if keys == [str(index) for index in range(len(keys))]:
        return call(container, *codes.values())
    if all(map(is_attribute, keys)):
        return call(container, *(Prefixed(f"{key}=", code) for key, code in codes.items()))
    entries = tuple(Prefixed(f"{literal(key)}: ", code) for key, code in codes.items())
    return call(container, Brackets("**{", entries, "}"))


def _passes(loops: Mapping[Any, Passes], variables: Variables, member: str) -> Code:
    sample = next(iter(loops.values()))
    counts = {row: len(loop.passes) for row, loop in loops.items()}
    terms = {(row, index): term for row, loop in loops.items() for index, term in enumerate(loop.passes)}
    takes_list = sample.container == "nn.ModuleList"
    if is_constant(counts) and not _follows_a_rule(loops, terms, counts):
        listed = tuple(
            construction({row: loop.passes[index] for row, loop in loops.items()}, variables, member)
            for index in range(len(sample.passes))
        )
        return call(sample.container, Brackets("[", listed, "]")) if takes_list else call(sample.container, *listed)
    count = variables.express(counts, Parameter("count", COUNT), member)
    index = Index(variables, counts, count)
    code = construction(terms, index, member)
    name = "_" if all(len(set(loop.passes)) == 1 for loop in loops.values()) else index.name
    clauses = (code, f"for {name} in range({flat(count)})")
    return call(sample.container, Clauses(clauses, "[" if takes_list else "*[", "]"))


def _follows_a_rule(loops: Mapping[Any, Passes], terms: Terms, counts: Column) -> bool:
    count = next(iter(counts.values()))
    if count > 1 and all(len(set(loop.passes)) == 1 for loop in loops.values()):
        return True
    if count <= _MOST_LISTED:
        return False
    trial = Index(Signature(), counts, str(count))
    construction(terms, trial, "")
    return not trial.tables


def _keys(term: Named) -> tuple[str, ...]:
    return tuple(key for key, _ in term.members)


def _title(term: Call | Named | Passes) -> str:
    return (term.callee.name if isinstance(term, Call) else term.container).removeprefix("nn.")
