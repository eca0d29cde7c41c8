"""Parses paths: the references of `from`, `reuse` and `like`, and the patterns of `at` and `until`."""

import re
from itertools import pairwise

from archspec.diagnostics import Position, error, quoted
from archspec.language.spec import limits, typos
from archspec.language.spec.expressions import parse_expression, parse_value
from archspec.language.spec.syntax import Constant, Expression, PathPart, PathPattern, Reference, Stride, Text

_NAME = re.compile(r"\w+", re.ASCII)
_NEXT_PART = re.compile(r"\.(\w+)|\[")


def parse_reference(text: str, position: Position) -> Reference | Constant | Expression:
    """A path such as `down[-1 - $i].skip`, `pool[:]` or `backbone@16`, or else an expression that gives one."""
    written = Text(position, text)
    path, at_sign, _ = text.partition("@")
    if at_sign and not path:
        raise error(position, "`@` needs the name of a layer before it", f"as in `backbone{text[:20]}`")
    parts = _parts(written, len(path))
    if not parts:
        return parse_value(text, position)
    return Reference(position, text, parts, _stride(written, len(path)) if at_sign else None)


def parse_pattern(text: str, position: Position) -> PathPattern:
    parts = _parts(Text(position, text), len(text))
    if not parts:
        hint = 'write a path as `analyze` shows it, with an index or a slice for a loop: "stage[2:].block[-1]"'
        raise typos.foreign_character(text, position) or error(position, f"{quoted(text)} is not a path", hint)
    return PathPattern(position, text, parts)


def parse_until(text: str, position: Position) -> PathPattern:
    """The path of one layer, or a stride such as `@32`."""
    if text.startswith("@"):
        return PathPattern(position, text, (), _stride(Text(position, text), 0))
    return parse_pattern(text, position)


def _stride(written: Text, at_sign: int) -> Stride:
    nearest = written.text.startswith("@~", at_sign)
    start = at_sign + len("@~" if nearest else "@")
    position = written.at(at_sign, len(written.text))
    if not written.text[start:].strip():
        raise error(position, "a stride is needed after `@`", "as in `@16`")
    return Stride(position, _expression(written, start, len(written.text)), nearest)


def _parts(written: Text, end: int) -> tuple[PathPart, ...]:
    """The parts of the path that fills the text up to `end`, or none if that is something else."""
    text = written.text[:end]
    first = _NAME.match(text)
    if first is None or not text.isascii():
        return ()
    parts: list[PathPart] = [first[0]]
    offset = first.end()
    while part := _NEXT_PART.match(text, offset):
        if len(parts) > 3 * limits.DEPTH:
            raise limits.too_deep(written.position)
        if part[1]:
            parts.append(part[1])
            offset = part.end()
        else:
            closing = _closing_bracket(written, part.end())
            parts.append(_index_or_slice(written, part.end(), closing))
            offset = closing + 1
    if text.startswith((".$", ".-"), offset):
        hint = "a computed or negative index is in brackets: stage[$i]"
        raise error(written.position, f"{quoted(text)} is not a path", hint)
    return tuple(parts) if offset == end else ()


def _index_or_slice(written: Text, start: int, end: int) -> PathPart:
    text = written.text[start:end]
    if text.strip() in ("", "*"):
        raise error(written.at(start, end), "an index or a slice is needed here", "`[:]` is every pass")
    colons = _outer_colons(written, start, end)
    if not 1 <= len(colons) <= 2:
        return _expression(written, start, end)
    bounds = [(before + 1, after) for before, after in pairwise([start - 1, *colons, end])]
    return tuple(_expression(written, *bound) if written.text[slice(*bound)].strip() else None for bound in bounds)


def _outer_colons(written: Text, start: int, end: int) -> list[int]:
    """A colon inside further brackets slices a list, as in `stage[$picks[1:][0]]`."""
    colons = []
    while start < end:
        if written.text[start] == "[":
            start = _closing_bracket(written, start + 1)
        elif written.text[start] == ":":
            colons.append(start)
        start += 1
    return colons


def _expression(written: Text, start: int, end: int) -> Expression:
    text = written.text[start:end]
    start += len(text) - len(text.lstrip())
    return parse_expression(text.strip(), written.at(start, start + len(text.strip())))


def _closing_bracket(written: Text, start: int) -> int:
    depth = 1
    for offset in range(start, len(written.text)):
        depth += {"[": 1, "]": -1}.get(written.text[offset], 0)
        if depth == 0:
            return offset
    raise error(written.position, f"a `[` in {quoted(written.text)} is not closed")
