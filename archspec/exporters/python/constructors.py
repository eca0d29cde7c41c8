"""Writes one expression that constructs the right submodule in every use of a class.

nn.Conv2d(64, 64, 3) in one use, nn.Conv2d(128, 128, 3) in another   ->   nn.Conv2d(width, width, 3)
Projection(...) in one use, nn.Identity() in another                 ->   Projection(...) if stride > 1 else ...
nn.ReLU() in one use, nn.SiLU() in another                           ->   act()
"""

from collections.abc import Mapping
from typing import Any

from archspec.exporters.python.columns import Column, is_constant, same
from archspec.exporters.python.comprehensions import LoopIndex
from archspec.exporters.python.names import is_attribute
from archspec.exporters.python.printer import (
    Brackets,
    Clauses,
    Code,
    Prefixed,
    bracketed,
    call,
    conditional,
    flat,
    followed,
    literal,
)
from archspec.exporters.python.signatures import FLAG, ClassSignature, Variables
from archspec.exporters.python.submodules import (
    CHANNELS,
    IDENTITY,
    ConstructorCall,
    Factory,
    Instance,
    LoopContainer,
    NamedContainer,
    Parameter,
    Submodule,
    merged_order,
)

_MOST_ALTERNATIVES = 3
_MOST_ALTERNATIVES_IN_A_LOOP = 8
_MOST_LISTED = 4  # So few passes read better one a line than as a rule.

Submodules = Mapping[Any, Submodule | None]  # By row. None stands for a branch that is left out of its join.


def construction(submodules: Submodules, variables: Variables, member: str) -> Code:
    """`member` is the name under which the submodule is stored."""
    groups = _alternatives(submodules)
    if len(groups) == 1:
        return _of_one_kind(groups[0], variables, member)
    present = {row: submodule for row, submodule in submodules.items() if submodule is not None}
    chosen = groups[0] if len(present) == len(submodules) else present
    flags = {row: row in chosen for row in submodules}
    if chosen is not present and _is_better_passed_in(groups, variables, flags):
        factories = {submodule: _factory(submodule) for submodule in set(present.values())}
        column = {row: factories[submodule] for row, submodule in present.items()}
        return followed(variables.express(column, Parameter(member, "factory"), member), "()")

    rest = {row: submodule for row, submodule in submodules.items() if row not in chosen}
    condition = variables.express(flags, Parameter(_flag_name(member, chosen, rest), FLAG), member)
    return conditional(construction(chosen, variables, member), condition, construction(rest, variables, member))


def _flag_name(member: str, chosen: Mapping[Any, Any], rest: Submodules) -> str:
    """Gives `with_se` for an optional layer, and `pool_is_MaxPool2d` for a choice."""
    if all(submodule in (None, IDENTITY) for submodule in rest.values()):
        return f"with_{member}"
    sample = next(iter(chosen.values()))
    name = sample.constructor.name if isinstance(sample, ConstructorCall) else sample.container
    return f"{member}_is_{name.removeprefix('nn.')}"


def _alternatives(submodules: Submodules) -> list[dict[Any, Any]]:
    """Groups the rows by what they construct, with those that construct nothing last."""
    groups: dict[object, dict[Any, Any]] = {}
    for row, submodule in submodules.items():
        made = submodule.call if isinstance(submodule, Instance) else submodule
        groups.setdefault(_kind(made), {})[row] = made
    for kind, group in list(groups.items()):
        containers = [made for made in group.values() if isinstance(made, NamedContainer)]
        if containers and merged_order(container.keys for container in containers) is None:
            # They have their members in different orders, so one expression cannot serve them all.
            for row, container in groups.pop(kind).items():
                groups.setdefault((kind, container.keys), {})[row] = container
    return [groups[kind] for kind in sorted(groups, key=lambda kind: (kind is None, kind is IDENTITY.constructor))]


def _kind(made: ConstructorCall | NamedContainer | LoopContainer | None) -> object:
    if made is None:
        return None
    return made.constructor if isinstance(made, ConstructorCall) else (type(made), made.container)


def _is_better_passed_in(groups: list[dict[Any, Any]], variables: Variables, flags: Column) -> bool:
    """An activation is a parameter, and the choice between two larger layers is an `if`."""
    if isinstance(variables, LoopIndex):
        return len(groups) > _MOST_ALTERNATIVES_IN_A_LOOP
    if len(groups) > _MOST_ALTERNATIVES:
        return True
    calls = {made for group in groups for made in group.values()}
    if not all(isinstance(made, ConstructorCall) for made in calls):
        return False
    if len(groups) == 2 and IDENTITY in calls:
        take_no_arguments = all(isinstance(_factory(made).code, str) for made in calls)
        return take_no_arguments and not variables.can_express(flags)
    return not any(map(_takes_channels, calls))


def _takes_channels(made: ConstructorCall) -> bool:
    if any(parameter.role == CHANNELS for parameter in made.constructor.parameters):
        return True
    return any(_takes_channels(value) for value in made.values if isinstance(value, ConstructorCall))


def _factory(submodule: Submodule) -> Factory:
    """Gives `nn.ReLU` for `nn.ReLU()`, and `lambda: nn.ELU(0.5)` for a call with arguments."""
    code = construction({0: submodule}, ClassSignature(), "")
    if isinstance(code, Brackets) and not code.items:
        return Factory(code.opening.removesuffix("("))
    return Factory(Prefixed("lambda: ", code))


def _of_one_kind(submodules: Mapping[Any, Any], variables: Variables, member: str) -> Code:
    match next(iter(submodules.values())):
        case ConstructorCall():
            return _call(submodules, variables, member)
        case NamedContainer():
            return _named_container(submodules, variables, member)
        case LoopContainer():
            return _loop_container(submodules, variables, member)
    return "None"


def _call(calls: Mapping[Any, ConstructorCall], variables: Variables, member: str) -> Code:
    constructor = next(iter(calls.values())).constructor
    arguments: dict[int, Code] = {}
    # The input's channels are expressed last, since they usually follow from another argument.
    for place, parameter in sorted(enumerate(constructor.parameters), key=lambda item: item[1].name == "in_channels"):
        column = {row: made.values[place] for row, made in calls.items()}
        if place < constructor.positional:
            arguments[place] = _argument(column, parameter, variables, member)
        elif not all(same(value, parameter.default) for value in column.values()):
            arguments[place] = Prefixed(f"{parameter.name}=", _argument(column, parameter, variables, member))
    return call(constructor.name, *(arguments[place] for place in sorted(arguments)))


def _argument(column: Column, parameter: Parameter, variables: Variables, member: str) -> Code:
    if any(isinstance(value, ConstructorCall) for value in column.values()):
        return construction(column, variables, member)
    rank = _square_rank(column)
    if rank is None or is_constant(column):
        return variables.express(column, parameter, member)
    side = variables.express({row: value[0] for row, value in column.items()}, parameter, member)
    return Brackets("(", (side,) * rank, ")")


def _square_rank(column: Column) -> int | None:
    """Gives 2 if every value is like (3, 3). The padded layers take such a kernel where torch's take 3."""
    ranks = set()
    for value in column.values():
        if not isinstance(value, tuple) or len(set(value)) != 1 or type(value[0]) is not int:
            return None
        ranks.add(len(value))
    return ranks.pop() if ranks in ({2}, {3}) else None


def _named_container(containers: Mapping[Any, NamedContainer], variables: Variables, member: str) -> Code:
    name = next(iter(containers.values())).container
    keys = merged_order(container.keys for container in containers.values()) or []
    members = {row: dict(container.members) for row, container in containers.items()}
    missing = IDENTITY if name in ("Chain", "Layers") else None
    codes = {}
    for key in keys:
        submodules = {row: own.get(key, missing) for row, own in members.items()}
        codes[key] = construction(submodules, variables, f"{member}_{key}" if key.isdigit() else key)
    if keys == [str(index) for index in range(len(keys))]:
        return call(name, *codes.values())
    if all(map(is_attribute, keys)):
        return call(name, *(Prefixed(f"{key}=", code) for key, code in codes.items()))
    entries = tuple(Prefixed(f"{literal(key)}: ", code) for key, code in codes.items())
    return call(name, Brackets("**{", entries, "}"))


def _loop_container(loops: Mapping[Any, LoopContainer], variables: Variables, member: str) -> Code:
    """Gives a comprehension, or lists the passes if they are few or follow no rule."""
    sample = next(iter(loops.values()))
    takes_list = sample.container == "nn.ModuleList"
    counts = {row: len(loop.passes) for row, loop in loops.items()}
    passes = {(row, index): made for row, loop in loops.items() for index, made in enumerate(loop.passes)}
    are_copies = all(len(set(loop.passes)) == 1 for loop in loops.values())
    if is_constant(counts) and not _follows_a_rule(passes, counts, are_copies):
        listed = []
        for place in range(len(sample.passes)):
            listed.append(construction({row: passes[row, place] for row in loops}, variables, member))
        return call(sample.container, bracketed(listed)) if takes_list else call(sample.container, *listed)

    count = variables.express(counts, Parameter("count", "count"), member)
    index = LoopIndex(variables, counts, count)
    clauses = construction(passes, index, member), f"for {'_' if are_copies else index.name} in range({flat(count)})"
    return call(sample.container, Clauses(clauses, "[" if takes_list else "*[", "]"))


def _follows_a_rule(passes: Submodules, counts: Column, are_copies: bool) -> bool:
    count = next(iter(counts.values()))
    if count > 1 and are_copies:
        return True
    if count <= _MOST_LISTED:
        return False
    trial = LoopIndex(ClassSignature(), counts, str(count))
    construction(passes, trial, "")
    return not trial.needs_table
