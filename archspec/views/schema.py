"""The JSON Schema of a spec, generated from the op classes, the standard blocks and the recipe.

It is draft 7, which editors support best. It cannot know a spec's own blocks or evaluate an expression, so it lets
those pass, and it requires no field, since `defaults` may supply any.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from archspec.language.spec.keywords import CONSTRUCTS, FORMAT, MODIFIERS, PAYLOAD_KEYS
from archspec.language.spec.loader import standard_blocks
from archspec.language.spec.names import is_free_for_blocks
from archspec.language.spec.signatures import CONSTRUCT_FIELDS, FormulaFields, accepts, written_fields
from archspec.language.spec.sources import bundled_patches, bundled_specs
from archspec.language.spec.syntax import JOINS, Block, is_required
from archspec.language.spec.writer import value_text
from archspec.ops import OPS
from archspec.ops.fields import Fields
from archspec.ops.weighted import INITS
from archspec.recipe import Recipe

Schema = dict[str, Any]

_BRANCHES = "Takes a mapping or a list of branches, or `{for or repeat, layers}` for one branch per pass."
_HELP = {
    "name": "The layer's part of its path.",
    "when": "If false, the layer passes its input on; a branch is left out.",
    "from": "Read this tensor instead of the one before: `input`, or the path of an earlier layer.",
    "repeat": "Run this many times, each with its own weights. `$i`, `$first` and `$last` tell the passes apart.",
    "for": "Run once per item, as in `{width: [64, 128]}`. The lists advance together.",
    "layers": "Layers that run one after another.",
    "concat": f"Joins the branches' channels, in the order written. {_BRANCHES}",
    "add": f"Adds branches of equal shape. {_BRANCHES}",
    "multiply": f"Multiplies branches of equal rank; sizes of 1 are broadcast. {_BRANCHES}",
    "bundle": f"Passes on the results of all its branches, under their names or numbers. {_BRANCHES}",
    "pick": "Gives one member of a bundle, by its name or number.",
    "network": "Runs another spec as a layer, without its heads. Its params, blocks and defaults are its own.",
    "dense_block": "Each copy of `layers` reads the block's input and all earlier copies, concatenated.",
    "split": "Runs `layers` on equal slices of the channels. Inside, `from: part` and `from: previous` exist.",
    "reuse": "Runs an earlier layer again with the same weights.",
    "head": "A further output under this layer's name. The main path goes on from the head's input.",
}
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
    return {"description": text, "markdownDescription": text, **wrapped, **rest}


def _closed(properties: Schema, types: Sequence[str] = ("object",)) -> Schema:
    return {"type": list(types), "properties": properties, "additionalProperties": False}


def _file_keys(callables: Schema) -> Schema:
    text = {"type": [*_SCALAR["type"], "null"]}
    shape = {"type": ["array", "string", "integer"], "minItems": 1, "maxItems": 4, "examples": [[3, 224, 224]]}
    parent = {"anyOf": [{"enum": [*bundled_specs(), *bundled_patches()]}, {"type": "string"}]}
    block = {
        "description": _described(text, "A line of text."),
        "params": _described(_PARAMS, "The block's arguments, each with its default or `required`."),
        "layers": _described(_use("layer"), _HELP["layers"]),
    }
    keys: dict[str, tuple[Schema, str]] = {
        "format": ({"const": FORMAT}, "The version of the language."),
        "name": (text, "The network's name; the file's if not given."),
        "description": (text, "A line of text."),
        "source": (text, "The paper."),
        "extends": (
            {"anyOf": [parent, {"type": "array", "items": parent}]},
            "A spec to start from: a bundled one's name, or a path from this file. A list is merged in order.",
        ),
        "input": (
            {"anyOf": [shape, {"type": "object", "additionalProperties": shape}]},
            "One sample's shape: channels, then 0 to 3 sizes. For several inputs, a mapping of name to shape.",
        ),
        "params": (_PARAMS, "Named values, used as `$name`. `--set name=value` overrides one."),
        "defaults": (
            {"type": ["object", "null"], "properties": callables},
            "Field values for every use of an op or block, as in `{batch_norm: {eps: 1e-3}}`.",
        ),
        "blocks": (
            {"type": ["object", "null"], "additionalProperties": {**_closed(block), "required": ["layers"]}},
            "Reusable pieces, called by name like an op.",
        ),
        "layers": (_use("layer"), "The network. Each layer reads the output of the one before."),
        "edits": (
            {"anyOf": [{"type": "array", "items": _use("edit")}, _use("edit"), _NULL]},
            "Changes to the inherited layers, applied in order.",
        ),
        "train": (_closed(_fields(Recipe), ("object", "null")), inspect.getdoc(Recipe) or ""),
    }
    return {key: _described(*entry) for key, entry in keys.items()}


def _loops() -> Schema:
    count = {"anyOf": [{"type": "integer", "minimum": 0}, _use("expression")]}
    lists = {"type": "object", "additionalProperties": {"type": ["array", "string"]}}
    return {"repeat": _described(count, _HELP["repeat"]), "for": _described(lists, _HELP["for"])}


def _layer(callables: Schema, file_keys: Schema) -> Schema:
    layers = _described(_use("layer"), _HELP["layers"])
    keys: dict[str, Schema] = {
        "name": _SCALAR,
        "when": {"anyOf": _boolean()},
        **dict.fromkeys(("from", "reuse", "pick"), _SCALAR),
        **{key: {**_use("branches"), "minItems": 2, "minProperties": 2} for key in JOINS},
        "bundle": _use("branches"),
        "network": _network(file_keys),
        **{
            key: {**_closed({**_fields(model), "layers": layers}), "required": ["layers"]}
            for key, model in CONSTRUCT_FIELDS.items()
        },
    }
    keys["head"] = {"anyOf": [keys["head"], {"type": "array", "items": _use("layer")}]}
    properties = {key: _described(schema, _HELP[key]) for key, schema in keys.items()}
    words = {
        "enum": list(callables),
        "markdownEnumDescriptions": [schema["description"] for schema in callables.values()],
    }
    mapping = {
        "type": "object",
        "minProperties": 1,
        "properties": {**properties, **_loops(), "layers": layers, **callables},
        **_one_body(list(MODIFIERS), 1),
    }
    word = {"type": "string", "pattern": r"^\$?\w+$"}
    return {"anyOf": [mapping, {"type": "array", "items": _use("layer")}, words, word]}


def _network(file_keys: Schema) -> Schema:
    keys = {key: file_keys[key] for key in ("extends", "defaults", "blocks", "layers", "edits")}
    keys["params"] = _described(_PARAMS, "Values for its params, evaluated here.")
    keys["until"] = _described(_SCALAR, "The path of the last layer to run, such as `stage.2`.")
    keys["spec"] = _described({"type": ["object", "array"]}, "The whole spec, as weights files and runs store it.")
    return {"anyOf": [_closed(keys), *file_keys["extends"]["anyOf"]]}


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
    fan_out = _closed({**_loops(), "layers": _described(_use("layer"), "One branch.")})
    return {"anyOf": [listed, named, {**fan_out, "required": ["layers"]}]}


def _edit() -> Schema:
    every = _closed({"every": _described(_SCALAR, "Each call of this op or block that runs.")})
    target = {"anyOf": [_SCALAR, {**every, "required": ["every"]}]}
    keys: dict[str, tuple[Schema, str]] = {
        "in": (_SCALAR, "The block to change, and so every use of it. Without it, the spec's `layers`."),
        "at": (_SCALAR, "Only the places whose path starts so, as in `stage[2:].block[-1]`."),
        "after": (target, "The path of the layer that `insert` goes after, or `{every: KEY}`."),
        "before": (target, "The path of the layer that `insert` goes before, or `{every: KEY}`."),
        "insert": (_use("layer"), "The new layers."),
        "replace": (target, "The path of the layer that `with` replaces, or `{every: KEY}`. Name and modifiers stay."),
        "with": (_use("layer"), "The new layer."),
        "change": (target, "The path of the call whose fields `set` alters, or `{every: KEY}`."),
        "set": ({"type": "object", "minProperties": 1}, "The new fields. The others stay."),
        "remove": (target, "The path of the layer to remove, or `{every: KEY}`."),
    }
    needs = {action: [payload] for action, payload in PAYLOAD_KEYS.items() if payload}
    needs |= {"with": ["replace"], "set": ["change"]}
    return {**_closed({key: _described(*entry) for key, entry in keys.items()}), "dependencies": needs}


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
    # A validator may take words that the type does not show, such as batch_norm's `init: zeros`.
    words = [word for member in members for word in member.get("enum", ())]
    words = words or [word for word in ("zeros", "pytorch") if accepts(model, name, word)]
    if words:
        yield from ({"enum": words}, _any_case(words))
    if types & {"integer", "number", "array"}:
        yield {"type": "integer" if types & {"integer", "number"} == {"integer"} else "number"}
    if "array" in types:
        yield {"type": "array", "items": {"anyOf": [{"type": ["number", "array"]}, _use("expression")]}}
    yield from _boolean() if "boolean" in types else [_use("expression")]


def _weight() -> Schema:
    shape = _described({"type": ["array", "string", "integer"]}, "Its sizes, as in `[$channels]`.")
    init = _described({"anyOf": [{"enum": list(INITS)}, _SCALAR]}, "A number, or one of conv's words.")
    return {**_closed({"shape": shape, "init": init}), "required": ["shape"]}


def _boolean() -> list[Schema]:
    return [{"type": "boolean"}, _any_case(["true", "false", "yes", "no"]), _use("expression")]


def _any_case(words: Sequence[str]) -> Schema:
    # The regular expressions of JSON Schema have no flags.
    spelt = (
        "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in word) for word in words
    )
    message = f"Expected {', '.join(words)} or an expression."
    return {"type": "string", "pattern": f"^({'|'.join(spelt)})$", "patternErrorMessage": message}
