"""Everything that is written inside a layer or a value."""

from collections.abc import Iterable, Iterator, Mapping

from archspec.diagnostics import Position
from archspec.language.spec.syntax import (
    Block,
    Body,
    Call,
    Constant,
    Construct,
    Edit,
    Entries,
    Expression,
    Layer,
    ListValue,
    Loop,
    MappingValue,
    PathPattern,
    Pick,
    Reference,
    Reuse,
    Subnetwork,
    Text,
    Value,
)

Part = Value | Body | Loop | PathPattern | Edit


def parts_of(roots: Iterable[Part]) -> Iterator[Part]:
    """The roots and all that they hold, in no particular order."""
    pending = list(roots)
    while pending:
        if (part := pending.pop()) is not None:
            yield part
            pending += _children(part)


def values_of(entries: Entries) -> list[Value]:
    return [entry.value for entry in entries.values()]


def _children(part: Part) -> Iterable[Part]:
    match part:
        case Layer():
            return (part.when, part.reads, part.loop, part.body, *part.edits)
        case Call():
            return (part.first, *values_of(part.arguments))
        case Construct():
            return (part.fan_out, *values_of(part.fields), *part.layers)
        case Loop():
            return (part.count, *values_of(part.lists))
        case Subnetwork():
            return (part.extends, part.until, *values_of(part.params))
        case Edit():
            return (*part.layers, *values_of(part.fields))
        case Reuse(value) | Pick(value):
            return (value,)
        case ListValue():
            return part.items
        case MappingValue():
            return values_of(part.entries)
        case Reference() | PathPattern():
            return _indexes(part)
    return ()


def _indexes(path: Reference | PathPattern) -> Iterator[Expression]:
    if path.stride is not None:
        yield path.stride.value
    for part in path.parts:
        if isinstance(part, Expression):
            yield part
        elif isinstance(part, tuple):
            yield from (bound for bound in part if bound is not None)


def variables_in(*roots: Part) -> list[tuple[str, Position]]:
    """Each `$name`, with its place."""
    found = []
    for part in parts_of(roots):
        if isinstance(part, Expression | Text):
            found += part.variables()
        elif isinstance(part, Layer) and isinstance(part.body, Call) and part.body.key.startswith("$"):
            found.append((part.body.key[1:], part.position))
    return found


def callable_blocks(roots: Iterable[Part], blocks: Mapping[str, Block]) -> list[str]:
    """The blocks that the roots mention, and those that these mention."""
    found: dict[str, None] = {}
    pending = list(roots)
    while pending:
        for part in parts_of([pending.pop()]):
            for name in _words(part):
                if name in blocks and name not in found:
                    found[name] = None
                    pending += (*blocks[name].layers, *values_of(blocks[name].params))
    return list(found)


def _words(part: Part) -> Iterable[str]:
    match part:
        case Expression():
            return part.words()
        case Call():
            return [part.key]
        case Constant(value=str(word)):
            return [word]
    return []
