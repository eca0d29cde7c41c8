"""Lays YAML out as a person would: a layer on one line where it fits, and branches one under the other."""

import json
import math
import re
import textwrap
from fractions import Fraction
from typing import Any

from archspec.importers.recovery.tree import JOINS

WIDTH = 120
_SHORT_JOIN = 72  # A join that is longer than this gets a line for each branch.


def value_text(value: Any) -> str:
    """A value as it stands in an expression."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if not isinstance(value, float | Fraction):
        return str(value)
    if value == int(value) and -1e15 < value < 1e15:
        return str(int(value))
    rounded = float(f"{float(value):.6g}")  # 1 - 0.99 is meant as 0.01.
    decimal = repr(rounded if math.isclose(rounded, value, rel_tol=1e-14) else float(value))
    decimal = re.sub(r"e(-?)\+?0*", r"e\1", decimal)
    return decimal if len(decimal) <= 8 else _as_expression(value) or decimal


def _as_expression(value: float | Fraction) -> str | None:
    """A long decimal as the fraction or root that it is, such as attention's scale."""
    simple = Fraction(value).limit_denominator(10_000)
    if float(simple) == float(value):
        return f"{simple.numerator} / {simple.denominator}"
    power = math.copysign(0.5, value - 1)
    base = round(value ** (1 / power)) if 1e-3 < value < 1e3 else 1
    return f"{base} ** {power}" if math.isclose(base**power, value, rel_tol=1e-15) else None


def flow_text(value: Any) -> str:
    """Anything on one line."""
    if isinstance(value, dict):
        return f"{{{_pairs(value)}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(flow_text, value))}]"
    if isinstance(value, list):
        # A layer without modifiers needs no braces in a list.
        items = (_pairs(item) if isinstance(item, dict) and len(item) == 1 else flow_text(item) for item in value)
        return f"[{', '.join(items)}]"
    text = value_text(value)
    if '"' in text and not text.startswith(("{", '"')):  # An einsum's pattern.
        return f"'{text}'"
    return json.dumps(text) if re.search(r"[,\[]", text) and not text.startswith(("{", '"')) else text


def _pairs(mapping: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {flow_text(value)}" for key, value in mapping.items())


def entry_lines(key: str, value: Any, indent: int, spread: bool = False) -> list[str]:
    """`key: value`. With `spread`, its items get a line each even if all would fit on one."""
    start = f"{' ' * indent}{key}:"
    line = f"{start} {flow_text(value)}"
    if not isinstance(value, dict | list | tuple) or (len(line) <= WIDTH and not spread and not _is_tall({key: value})):
        return [line]
    if isinstance(value, list):
        return [start, *(line for item in value for line in _item_lines(item, indent + 2))]
    if isinstance(value, dict) and (
        spread or key in (*JOINS, "for", "formula", "let", "weights") or _is_tall(value) or "layers" in value
    ):
        return [start, *(line for name, item in value.items() for line in entry_lines(name, item, indent + 2))]
    return _wrapped(start, flow_text(value), indent + 2)


def _item_lines(item: Any, indent: int) -> list[str]:
    start = f"{' ' * indent}- "
    if isinstance(item, list) and (len(start + flow_text(item)) > WIDTH or _is_tall(item)):
        lines = [line for inner in item for line in _item_lines(inner, indent + 2)]
    elif isinstance(item, dict) and (len(item) == 1 or len(start + flow_text(item)) > WIDTH or _is_tall(item)):
        spread = "name" in item and len(item.get("layers", ())) > 2
        lines = [
            line
            for key, value in item.items()
            for line in entry_lines(key, value, indent + 2, spread and key == "layers")
        ]
    else:
        return [start + flow_text(item)]
    return [start + lines[0].lstrip(" "), *lines[1:]]


def _is_tall(value: Any) -> bool:
    """Whether it holds a join that reads better with a line for each branch."""
    if isinstance(value, dict):
        return any(
            len(flow_text(item)) > _SHORT_JOIN if key in JOINS else _is_tall(item) for key, item in value.items()
        )
    return isinstance(value, list) and any(map(_is_tall, value))


def _wrapped(start: str, text: str, indent: int) -> list[str]:
    """A long list or mapping, broken after commas that are not inside quotes."""
    pieces = re.findall(r"""(?:'[^']*'|"[^"]*"|[^'",])+,?""", text)
    joined = " ".join(piece.strip().replace(" ", "\0") for piece in pieces)
    lines = textwrap.wrap(
        joined,
        WIDTH,
        initial_indent=f"{start} ",
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]
