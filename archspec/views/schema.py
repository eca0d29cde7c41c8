"""The JSON Schema of a spec, generated from the op classes, the standard blocks and the recipe.

It is draft 7, which editors support best. It cannot know a spec's own blocks or evaluate an expression, so it lets
those pass, and it requires no field, since `defaults` may supply any.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from archspec.language.spec.keywords import (
    BLOCK_KEYS,
    CONSTRUCTS,
    EDIT_KEYS,
    FILE_KEYS,
    FORMAT,
    MODIFIERS,
    NETWORK_KEYS,
    PAYLOAD_KEYS,
    WEIGHT_KEYS,
    ConstructType,
)
from archspec.language.spec.names import is_free_for_blocks
from archspec.language.spec.signatures import FormulaFields, option_words, written_fields
from archspec.language.spec.sources import bundled_patches, bundled_specs
from archspec.language.spec.standard import standard_blocks
from archspec.language.spec.syntax import Block, is_required
from archspec.language.spec.writer import value_text
from archspec.ops import OPS
from archspec.ops.fields import Fields
from archspec.ops.formula.op import WEIGHT_INITS
from archspec.recipe import Recipe

Schema = dict[str, Any]

_SCALAR = {"type": ["string", "number", "boolean"]}
_NULL = {"type": "null"}
_PARAMS = {"type": ["object", "null"], "propertyNames": {"pattern": r"^([A-Za-z]\w*|<<)$"}}


def spec_schema() -> Schema:
    calls = {name: _block_call(block) for name, block in standard_blocks().items()}
    calls |= {key: _model_call(written_fields(op), inspect.getdoc(op) or "") for key, op in OPS.items()}
    callables = {key: _described(_use(f"call_{key}"), call["description"]) for key, call in calls.items()}
    keys = _file_keys(callables)
    # A block may take the name of a standard block, or of a later op or construct, and give it other params.
    names = [key for key in (*calls, *CONSTRUCTS) if is_free_for_blocks(key)]
    own_names = {"type": "object", "not": {"propertyNames": {"not": {"enum": names}}}}
    with_calls = {key: keys[key] for key in ("defaults", "blocks", "layers", "edits")}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **_closed(keys | {key: _described({}, schema["description"]) for key, schema in with_calls.items()}),
        "if": {"properties": {"blocks": own_names}, "required": ["blocks"]},
        "else": {"properties": with_calls},
        "definitions": {
            # Anything but a single word, which is text: so a forgotten `$` is caught.
            "expression": {"type": "string", "pattern": r"\W|^\d", "patternErrorMessage": "A param needs its `$`."},
            "layer": _layer(callables, keys),
            "branches": _branches(),
            "edit": _edit(),
            **{f"call_{key}": call for key, call in calls.items()},
        },
    }


def _use(definition: str) -> Schema:
    return {"$ref": f"#/definitions/{definition}"}


def _described(schema: Schema, text: str) -> Schema:
    # Draft 7 ignores whatever stands beside a `$ref`.
    rest = {key: value for key, value in schema.items() if key != "$ref"}
    wrapped = {"allOf": [{"$ref": schema["$ref"]}]} if "$ref" in schema else {}
    return {**wrapped, **rest, "description": text, "markdownDescription": text}


def _closed(properties: Schema, types: Sequence[str] = ("object",)) -> Schema:
    return {"type": list(types), "properties": properties, "additionalProperties": False}


def _with_help(schemas: Schema, help: Mapping[str, str]) -> Schema:
    return {key: _described(schemas[key], text) for key, text in help.items()}


def _file_keys(callables: Schema) -> Schema:
    text = {"type": [*_SCALAR["type"], "null"]}
    shape = {"type": ["array", "string", "integer"], "minItems": 1, "maxItems": 4, "examples": [[3, 224, 224]]}
    parent = {"anyOf": [{"enum": [*bundled_specs(), *bundled_patches()]}, {"type": "string"}]}
    block = _closed(_with_help({"description": text, "params": _PARAMS, "layers": _use("layer")}, BLOCK_KEYS))
    keys = {
        **dict.fromkeys(("name", "description", "source"), text),
        "format": {"const": FORMAT},
        "extends": {"anyOf": [parent, {"type": "array", "items": parent}]},
        "input": {"anyOf": [shape, {"type": "object", "additionalProperties": shape}]},
        "params": _PARAMS,
        "defaults": {"type": ["object", "null"], "properties": callables},
        "blocks": {"type": ["object", "null"], "additionalProperties": {**block, "required": ["layers"]}},
        "layers": _use("layer"),
        "edits": {"anyOf": [{"type": "array", "items": _use("edit")}, _use("edit"), _NULL]},
        "train": _closed(_fields(Recipe), ("object", "null")),
    }
    return _with_help(keys, FILE_KEYS)


def _modifiers() -> Schema:
    modifiers = {
        "name": _SCALAR,
        "when": {"anyOf": _boolean()},
        "from": _SCALAR,
        "repeat": {"anyOf": [{"type": "integer", "minimum": 0}, _use("expression")]},
        "for": {"type": "object", "additionalProperties": {"type": ["array", "string"]}},
    }
    return _with_help(modifiers, MODIFIERS)


def _layer(callables: Schema, file_keys: Schema) -> Schema:
    constructs = {key: _described(_construct(each, file_keys), each.description) for key, each in CONSTRUCTS.items()}
    words = {
        "enum": list(callables),
        "markdownEnumDescriptions": [schema["description"] for schema in callables.values()],
    }
    mapping = {
        "type": "object",
        "minProperties": 1,
        "properties": {**_modifiers(), **constructs, **callables},
        **_one_body(list(MODIFIERS), 1),
    }
    word = {"type": "string", "pattern": r"^\$?\w+$"}
    return {"anyOf": [mapping, {"type": "array", "items": _use("layer")}, words, word]}


def _construct(construct: ConstructType, file_keys: Schema) -> Schema:
    match construct.form:
        case "list":
            return _use("layer")
        case "branches" if construct.is_join:
            # One branch will do if it can give a bundle, which no op but `identity` does.
            lone_op = {"type": "array", "maxItems": 1, "items": {"enum": [key for key in OPS if key != "identity"]}}
            return {**_use("branches"), "not": lone_op}
        case "branches":
            return _use("branches")
        case "reference" | "value":
            return _SCALAR
        case "spec":
            keys = {**file_keys, "until": _SCALAR, "spec": {"type": ["object", "array"]}}
            return {"anyOf": [_closed(_with_help(keys, NETWORK_KEYS)), *file_keys["extends"]["anyOf"]]}
    assert construct.fields is not None
    layers = _described(_use("layer"), CONSTRUCTS["layers"].description)
    mapping = {**_closed({**_fields(construct.fields), "layers": layers}), "required": ["layers"]}
    return mapping if construct.needs_fields else {"anyOf": [mapping, {"type": "array", "items": _use("layer")}]}


def _one_body(modifiers: Sequence[str], allowed: int) -> Schema:
    """At most one key that is no modifier. Any key may be a block's name, so a misspelt modifier shows only so."""
    if not modifiers:
        return {"maxProperties": allowed}
    present, absent = _one_body(modifiers[1:], allowed + 1), _one_body(modifiers[1:], allowed)
    return {"if": {"required": [modifiers[0]]}, "then": present, "else": absent}


def _branches() -> Schema:
    listed = {"type": "array", "minItems": 1, "items": _use("layer")}
    named = {
        "type": "object",
        "minProperties": 1,
        "propertyNames": {"not": {"enum": [*MODIFIERS, "layers"]}},
        "additionalProperties": _use("layer"),
    }
    loops = {key: schema for key, schema in _modifiers().items() if key in ("repeat", "for")}
    fan_out = _closed({**loops, "layers": _described(_use("layer"), "One branch.")})
    return {"anyOf": [listed, named, {**fan_out, "required": ["layers"]}]}


def _edit() -> Schema:
    every = _closed({"every": _described(_SCALAR, "Each call of this op or block that runs.")})
    target = {"anyOf": [_SCALAR, {**every, "required": ["every"]}]}
    keys = {
        **dict.fromkeys(PAYLOAD_KEYS, target),
        **dict.fromkeys(("in", "at"), _SCALAR),
        **dict.fromkeys(("insert", "with"), _use("layer")),
        "set": {"type": "object", "minProperties": 1},
    }
    needs = {action: [payload] for action, payload in PAYLOAD_KEYS.items() if payload}
    needs |= {"with": ["replace"], "set": ["change"]}
    return {**_closed(_with_help(keys, EDIT_KEYS)), "dependencies": needs}


def _model_call(model: type[Fields], description: str) -> Schema:
    fields = _fields(model)
    first = next(iter(fields.values()))["anyOf"] if fields else []
    return _described({"anyOf": [_closed(fields), *first, _NULL]}, description)


def _block_call(block: Block) -> Schema:
    params = {
        name: _described({}, "Required." if is_required(entry.value) else f"Default: `{value_text(entry.value)}`.")
        for name, entry in block.params.items()
    }
    bare = {"type": [*_SCALAR["type"], "array", "null"]}
    return _described({"anyOf": [_closed(params), bare]}, f"{block.description} A standard block.")


def _fields(model: type[Fields]) -> Schema:
    fields = {}
    for name, typed in model.model_json_schema()["properties"].items():
        text = typed.get("description", "")
        if "default" not in typed:
            text += " Required."
        elif typed["default"] not in (None, {}, []) and "default" not in text:
            text += f" Default: `{str(typed['default']).lower()}`."
        fields[name] = _described({"anyOf": list(_forms(model, name, typed))}, text.strip())
    return fields


def _forms(model: type[Fields], name: str, typed: Schema) -> Iterator[Schema]:
    """The ways to write a field, from the types that it has once evaluated."""
    if model in (FormulaFields, OPS["rearrange"]) and name in ("let", "sizes", "weights"):
        yield {"type": ["object", "null"], "additionalProperties": _weight() if name == "weights" else _SCALAR}
        return
    members = typed.get("anyOf", [typed])
    types = {member.get("type", "string") for member in members if "enum" not in member}
    if "string" in types:
        yield _SCALAR
        return
    words = list(option_words(model, name))
    if words:
        yield from ({"enum": words}, _any_case(words))
    if types & {"integer", "number", "array"}:
        yield {"type": "integer" if types & {"integer", "number"} == {"integer"} else "number"}
    if "array" in types:
        yield {"type": "array", "items": {"anyOf": [{"type": ["number", "array"]}, _use("expression")]}}
    yield from _boolean() if "boolean" in types else [_use("expression")]


def _weight() -> Schema:
    keys: Schema = {
        "shape": {"type": ["array", "string", "integer"]},
        "init": {"anyOf": [{"enum": list(WEIGHT_INITS)}, _SCALAR]},
    }
    keys["trainable"] = {"anyOf": _boolean()}
    return {**_closed(_with_help(keys, WEIGHT_KEYS)), "required": ["shape"]}


def _boolean() -> list[Schema]:
    return [{"type": "boolean"}, _any_case(["true", "false", "yes", "no"]), _use("expression")]


def _any_case(words: Sequence[str]) -> Schema:
    # The regular expressions of JSON Schema have no flags.
    spelt = (
        "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in word) for word in words
    )
    message = f"Expected {', '.join(words)} or an expression."
    return {"type": "string", "pattern": f"^({'|'.join(spelt)})$", "patternErrorMessage": message}
