"""Tells what part of the language stands at a place in a spec's YAML tree."""

from dataclasses import dataclass, replace
from typing import Literal

from archspec.diagnostics import Point, Position
from archspec.language.spec.keywords import CONSTRUCTS, MODIFIERS, PAYLOAD_KEYS
from archspec.language.spec.reader import Element, Items, Scalar, YamlMapping

Role = Literal[
    "file",
    "network",  # What follows `network:`.
    "params",  # A mapping that declares variables, or a network's that sets them.
    "blocks",
    "block",
    "defaults",
    "edit",
    "target",  # The path of an edit, or `{every: KEY}`.
    "layer",
    "branches",
    "call",  # What follows the key of an op, a block or a construct with fields, and also `train`.
    "changes",  # An edit's `set`.
    "field",  # The value of one field of a call.
    "value",
    "reference",
    "parent",
    "block name",
    "callable",  # The name of an op or a block.
    "at",
    "until",
    "text",
]

# For each kind of mapping, the role of the value under each of its keys.
_FILE: dict[str, Role] = {
    "extends": "parent",
    "input": "value",
    "params": "params",
    "defaults": "defaults",
    "blocks": "blocks",
    "layers": "layer",
    "edits": "edit",
}
_LOOP: dict[str, Role] = {"repeat": "value", "for": "params", "layers": "layer"}
_ROLES: dict[Role, dict[str, Role]] = {
    "file": _FILE,
    "network": {**_FILE, "until": "until"},
    "block": {"params": "params", "layers": "layer"},
    "edit": {
        **dict.fromkeys(PAYLOAD_KEYS, "target"),
        **dict.fromkeys(("insert", "with"), "layer"),
        "set": "changes",
        "in": "block name",
        "at": "at",
    },
    "target": {"every": "callable"},
}
_MODIFIERS: dict[str, Role] = {**_LOOP, "name": "text", "when": "value", "from": "reference"}
_FORMS: dict[str, Role] = {
    "list": "layer",
    "branches": "branches",
    "fields": "call",
    "reference": "reference",
    "value": "value",
    "spec": "network",
}


@dataclass(frozen=True)
class Cursor:
    """A word of the text, with what is round it. If the word is a key, `role` is that of its mapping."""

    role: Role
    word: str = ""
    position: Position | None = None
    is_key: bool = False
    siblings: tuple[str, ...] = ()  # For a key, the others of its mapping.
    key: str = ""  # Of the innermost call.
    field: str = ""  # Of that call, for the role "field".
    block: str = ""  # The block that it is written in, or that its edit is `in`.
    edit: YamlMapping | None = None
    networks: tuple[Position, ...] = ()  # The keys of the `network` layers round it, from the outside in.
    starts: tuple[Point, ...] = ()  # Where each list and mapping round it starts, from the outside in.


def cursor_at(root: Element, point: Point) -> Cursor | None:
    element, cursor = root, Cursor("file")
    while isinstance(element, YamlMapping | Items):
        cursor = _entered(cursor, element)
        if isinstance(element, Items):
            inner = [item for item in element.items if _holds(item, point)]
            if not inner:
                return None
            element = inner[0]
            continue
        for key, position in element.keys.items():
            if point in position.extent:
                siblings = tuple(other for other in element.keys if other != key)
                return replace(cursor, word=key, position=position, is_key=True, siblings=siblings)
        keys = [key for key, value in element.values.items() if _holds(value, point)]
        if not keys:
            return None
        cursor = _under(cursor, element, keys[0])
        element = element.values[keys[0]]
    if not isinstance(element, Scalar):
        return None
    return replace(cursor, word=element.text, position=element.position)


def scalar(table: YamlMapping | None, key: str) -> str:
    value = table.values.get(key) if table else None
    return value.text if isinstance(value, Scalar) else ""


def _holds(element: Element, point: Point) -> bool:
    return element.extent is not None and point in element.extent


def _entered(cursor: Cursor, element: YamlMapping | Items) -> Cursor:
    cursor = replace(cursor, starts=(*cursor.starts, Point(element.position.line, element.position.column)))
    if isinstance(element, YamlMapping):
        if cursor.role == "edit":
            return replace(cursor, edit=element, block=scalar(element, "in"))
        holds_layer = cursor.role == "value" or (cursor.role == "field" and cursor.key not in ("formula", "rearrange"))
        return replace(cursor, role="layer") if holds_layer else cursor
    if cursor.role == "branches" or (cursor.role == "call" and cursor.key in CONSTRUCTS):
        return replace(cursor, role="layer")
    if cursor.role == "network":
        return replace(cursor, role="parent")
    return replace(cursor, role="value") if cursor.role == "call" else cursor


def _under(cursor: Cursor, table: YamlMapping, key: str) -> Cursor:
    """The cursor at the value of a key."""
    match cursor.role:
        case "file" if key == "train":
            return replace(cursor, role="call", key=key)
        case "layer":
            return _in_layer(cursor, key, table.keys[key])
        case "branches":
            return replace(cursor, role=_LOOP.get(key, "layer"))
        case "blocks":
            return replace(cursor, role="block", block=key)
        case "defaults":
            return replace(cursor, role="call", key=key)
        case "params":
            return replace(cursor, role="value")
        case "call" if key == "layers":
            return replace(cursor, role="layer")
        case "call" | "changes":
            return replace(cursor, role="field", field=key)
        case "field":
            return cursor
        case "network" if key not in ("extends", "params", "until"):
            cursor = replace(cursor, block="", edit=None)  # The rest is a spec of its own.
    return replace(cursor, role=_ROLES.get(cursor.role, {}).get(key, "text"))


def _in_layer(cursor: Cursor, key: str, position: Position) -> Cursor:
    if key in MODIFIERS:
        return replace(cursor, role=_MODIFIERS[key])
    if key not in CONSTRUCTS:
        return replace(cursor, role="call", key=key)
    role = _FORMS[CONSTRUCTS[key].form]
    networks = (*cursor.networks, position) if role == "network" else cursor.networks
    return replace(cursor, role=role, key=key, networks=networks)
