"""Holds Python expressions as small trees, and breaks them into lines that ruff's formatter leaves alone."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

WIDTH = 120
_INDENT = 4


@dataclass(frozen=True, slots=True)
class Brackets:
    """Items between brackets. Broken, it has an item a line and a last comma, which tells ruff to keep it so."""

    opening: str
    items: tuple["Code", ...]
    closing: str


@dataclass(frozen=True, slots=True)
class Clauses:
    """A conditional or, between brackets, a comprehension. Broken, it has a clause a line."""

    clauses: tuple["Code", ...]
    opening: str = ""
    closing: str = ""


@dataclass(frozen=True, slots=True)
class Prefixed:
    """An expression after some text, such as `stride=` or `lambda: `."""

    prefix: str
    code: "Code"


Code = str | Brackets | Clauses | Prefixed


class Line(NamedTuple):
    """A logical line: `x = ` and a call, for example."""

    prefix: str
    code: Code = ""
    suffix: str = ""
    depth: int = 0


def call(function: str, *arguments: Code) -> Brackets:
    return Brackets(f"{function}(", arguments, ")")


def bracketed(items: Iterable[Code]) -> Brackets:
    return Brackets("[", tuple(items), "]")


def conditional(chosen: Code, condition: Code, otherwise: Code) -> Code:
    """Gives `chosen if condition else otherwise`."""
    if chosen == otherwise:
        return chosen
    rest = otherwise.clauses if isinstance(otherwise, Clauses) and not otherwise.opening else (otherwise,)
    return Clauses((_enclosed(chosen), Prefixed("if ", _enclosed(condition)), Prefixed("else ", rest[0]), *rest[1:]))


def operand(code: Code) -> str:
    """Gives the text of an expression, in parentheses unless it is safe beside any operator."""
    text = flat(code)
    return f"({text})" if " " in text and not isinstance(code, Brackets) else text


def followed(code: Code, trailer: str) -> Code:
    """Gives an expression that is called, or indexed, by `trailer`."""
    code = _enclosed(code)
    if isinstance(code, Brackets | Clauses):
        return replace(code, closing=code.closing + trailer)
    return flat(code) + trailer


def literal(value: object) -> Code:
    """Gives the code for a plain value, or for one that is code already and has it as `.code`."""
    if isinstance(value, tuple):
        items = tuple(map(literal, value))
        return Brackets("(", items, ",)" if len(items) == 1 else ")")
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, float) and math.isinf(value):
        return "math.inf" if value > 0 else "-math.inf"
    if isinstance(value, float):
        return repr(value).replace("e+", "e")
    return getattr(value, "code", repr(value))


def flat(code: Code) -> str:
    """Gives an expression on one line."""
    if isinstance(code, str):
        return code
    if isinstance(code, Prefixed):
        return code.prefix + flat(code.code)
    if isinstance(code, Clauses):
        return code.opening + " ".join(map(flat, code.clauses)) + code.closing
    return code.opening + ", ".join(map(flat, code.items)) + code.closing


def indented(lines: Iterable[Line]) -> list[Line]:
    return [line._replace(depth=line.depth + 1) for line in lines]


def render(lines: Iterable[Line]) -> str:
    return "\n".join(text for line in lines for text in _statement(line))


def _statement(line: Line) -> Iterator[str]:
    indent, code = line.depth * _INDENT, line.code
    if indent + len(line.prefix) + len(flat(code)) + len(line.suffix) > WIDTH:
        code = _enclosed(code)
    return _broken(code, indent, line.prefix, line.suffix)


def _broken(code: Code, indent: int, prefix: str, suffix: str) -> Iterator[str]:
    """Yields the lines of an expression, which is broken from the outside in until they fit."""
    if isinstance(code, Prefixed):
        fits = indent + len(prefix) + len(flat(code)) + len(suffix) <= WIDTH
        value = code.code if fits or not isinstance(code.code, Clauses) else _enclosed(code.code)
        yield from _broken(value, indent, prefix + code.prefix, suffix)
        return
    margin, inner = " " * indent, indent + _INDENT
    text = f"{margin}{prefix}{flat(code)}{suffix}"
    if len(text) <= WIDTH or isinstance(code, str) or (isinstance(code, Brackets) and not code.items):
        yield text.rstrip()
    elif isinstance(code, Brackets):
        yield margin + prefix + code.opening
        for item in code.items:
            yield from _broken(item, inner, "", ",")
        yield margin + code.closing.lstrip(",") + suffix
    elif code.opening:
        yield margin + prefix + code.opening
        yield from _broken(Clauses(code.clauses), inner, "", "")
        yield margin + code.closing + suffix
    else:
        for place, clause in enumerate(code.clauses, start=1):
            own_prefix = prefix if place == 1 else ""
            own_suffix = suffix if place == len(code.clauses) else ""
            yield from _broken(clause, indent, own_prefix, own_suffix)


def _enclosed(code: Code) -> Code:
    """Puts a conditional or a lambda in parentheses, which they need inside another conditional."""
    if isinstance(code, Clauses) and not code.opening:
        return Clauses(code.clauses, "(", ")")
    if isinstance(code, Prefixed) and code.prefix.startswith("lambda"):
        return Clauses((code,), "(", ")")
    return code
