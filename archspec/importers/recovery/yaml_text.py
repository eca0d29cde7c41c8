"""Lays YAML out as a person would: a layer on one line where it fits, and branches one under the other.

A list stands for layers, and a tuple for plain values, such as a shape.
"""

import json
import math
import re
from fractions import Fraction
from typing import Any

from archspec.importers.recovery.tree import JOINS

_WIDTH = 120
_LONGEST_FLAT_JOIN = 72  # A join that is longer than this gets a line for each branch.
_LONGEST_DECIMAL = 8
_BROKEN_BY_KEY = (*JOINS, "for", "formula", "let", "weights")  # If too long, these mappings get a line for each key.


def value_text(value: Any) -> str:
    """Gives a value as it stands in an expression."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, float | Fraction):
        return _number_text(value)
    return str(value)


def _number_text(value: float | Fraction) -> str:
    if -1e15 < value < 1e15 and value == int(value):
        return str(int(value))
    rounded = float(f"{float(value):.6g}")  # 1 - 0.99 is meant as 0.01.
    decimal = repr(rounded if math.isclose(rounded, value, rel_tol=1e-14) else float(value))
    decimal = re.sub(r"e(-?)\+?0*", r"e\1", decimal)  # 1e-05 becomes 1e-5.
    if len(decimal) <= _LONGEST_DECIMAL:
        return decimal
    return _fraction_or_root(value) or decimal


def _fraction_or_root(value: float | Fraction) -> str | None:
    """Gives `1 / 3` for 0.333..., and `48 ** -0.5` for the scale of attention with heads of 48 channels."""
    fraction = Fraction(value).limit_denominator(10_000)
    if float(fraction) == float(value):
        return f"{fraction.numerator} / {fraction.denominator}"
    if not 1e-3 < value < 1e3:
        return None
    power = 0.5 if value > 1 else -0.5
    base = round(value ** (1 / power))
    return f"{base} ** {power}" if math.isclose(base**power, value, rel_tol=1e-15) else None


def flow_text(value: Any) -> str:
    """Gives anything on one line."""
    if isinstance(value, dict):
        return f"{{{_pairs(value)}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(flow_text, value))}]"
    if isinstance(value, list):
        # A layer without modifiers needs no braces in a list.
        items = [_pairs(item) if isinstance(item, dict) and len(item) == 1 else flow_text(item) for item in value]
        return f"[{', '.join(items)}]"
    return _quoted_if_needed(value_text(value))


def _pairs(mapping: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {flow_text(value)}" for key, value in mapping.items())


def _quoted_if_needed(text: str) -> str:
    if text.startswith(("{", '"')):  # It is YAML already.
        return text
    if '"' in text:  # It holds an einsum's pattern.
        return f"'{text}'"
    return json.dumps(text) if "," in text or "[" in text else text


def entry_lines(key: str, value: Any, indent: int, spread: bool = False) -> list[str]:
    """Gives `key: value`. With `spread`, its items get a line each even if all would fit on one."""
    start = f"{' ' * indent}{key}:"
    line = f"{start} {flow_text(value)}"
    fits = len(line) <= _WIDTH and not spread and not _has_long_join({key: value})
    if fits or not isinstance(value, dict | list | tuple):
        return [line]
    lines = [start]
    if isinstance(value, list):
        for item in value:
            lines += _item_lines(item, indent + 2)
    elif isinstance(value, dict) and (spread or key in _BROKEN_BY_KEY or "layers" in value or _has_long_join(value)):
        for name, item in value.items():
            lines += entry_lines(name, item, indent + 2)
    else:
        lines = _wrapped(start, flow_text(value), indent + 2)
    return lines


def _item_lines(item: Any, indent: int) -> list[str]:
    """Gives `- item`."""
    start = f"{' ' * indent}- "
    line = start + flow_text(item)
    fits = len(line) <= _WIDTH and not _has_long_join(item)
    lines = []
    if isinstance(item, list) and not fits:
        for inner in item:
            lines += _item_lines(inner, indent + 2)
    elif isinstance(item, dict) and (len(item) == 1 or not fits):
        is_long_group = "name" in item and len(item.get("layers", ())) > 2
        for key, value in item.items():
            lines += entry_lines(key, value, indent + 2, spread=is_long_group and key == "layers")
    else:
        return [line]
    return [start + lines[0].lstrip(" "), *lines[1:]]


def _has_long_join(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_long_join, value))
    if not isinstance(value, dict):
        return False
    for key, item in value.items():
        is_long = len(flow_text(item)) > _LONGEST_FLAT_JOIN if key in JOINS else _has_long_join(item)
        if is_long:
            return True
    return False


def _wrapped(start: str, text: str, indent: int) -> list[str]:
    """Breaks a long list or mapping after commas that are not inside quotes."""
    first, *others = [piece.strip() for piece in re.findall(r"""(?:'[^']*'|"[^"]*"|[^'",])+,?""", text)]
    lines = [f"{start} {first}"]
    for piece in others:
        if len(lines[-1]) + 1 + len(piece) <= _WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(" " * indent + piece)
    return lines
