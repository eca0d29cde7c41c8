"""Writes a loaded spec as one self-contained file, which gives the same paths whatever happens to its parents."""

from dataclasses import replace

import yaml

from archspec.language.spec.checks import check_text
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import (
    FORMAT,
    Block,
    Call,
    Constant,
    Construct,
    Entries,
    Expression,
    Layer,
    ListValue,
    Loop,
    Reference,
    Reuse,
    Spec,
    Value,
)


def spec_text(spec: Spec, train: dict[str, object]) -> str:
    """`train` is the recipe's values, which stand in for its text."""
    spec = _without_unused(replace(spec, train={}))
    inputs = _entries(spec.inputs)
    document = {
        "format": FORMAT,
        "name": spec.name,
        "description": spec.description,
        "source": spec.source,
        "input": inputs.get("input", inputs),
        "params": _entries(spec.params),
        "defaults": {key: _entries(entries) for key, entries in spec.defaults.items()},
        "blocks": {name: _block(block) for name, block in spec.blocks.items() if not block.standard},
        "layers": _layers(spec.layers) or ["identity"],
        "train": train,
    }
    return _dump({key: value for key, value in document.items() if value}, flow=None)


def value_text(value: Value) -> str:
    """One value on one line, as it could stand after a key or `--set name=`."""
    plain = _value(value)
    return plain if isinstance(plain, str) else _dump([plain], flow=True, width=10**6).strip()[1:-1]


def _dump(data: object, flow: bool | None, width: int = 120) -> str:
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=flow, width=width, allow_unicode=True)


def _without_unused(spec: Spec) -> Spec:
    """Inherited entries may have lost their use, and in a file of their own they would be errors."""
    while True:
        mentions = check_text(spec, Report())
        params = {name: entry for name, entry in spec.params.items() if name in mentions.params}
        defaults: dict[str, Entries] = {}
        for key, entries in spec.defaults.items():
            given = mentions.always_given.get(key, entries)
            if used := {name: entry for name, entry in entries.items() if name not in given}:
                defaults[key] = used
        if (params, defaults) == (spec.params, spec.defaults):
            return spec
        spec = replace(spec, params=params, defaults=defaults)


def _block(block: Block) -> dict[str, object]:
    optional = {"description": block.description, "params": _entries(block.params)}
    return {**{key: value for key, value in optional.items() if value}, "layers": _layers(block.layers)}


def _entries(entries: Entries) -> dict[str, object]:
    return {name: _value(entry.value) for name, entry in entries.items()}


def _value(value: Value) -> object:
    match value:
        case Constant():
            return str(value.value) if isinstance(value.value, str) else value.value
        case Expression() | Reference():
            return value.text
        case ListValue():
            return [_value(item) for item in value.items]
        case Layer():
            return _layer(value, value.named)
    raise AssertionError("only a spec without mistakes is written")


def _layers(layers: tuple[Layer, ...]) -> list[object]:
    written: list[object] = []
    for layer in layers:
        # An edit can leave a list whose names are not those that it would get if read afresh.
        mapping = _layer(layer, layer.name != _automatic_name(layer))
        written.append(next(iter(mapping)) if list(mapping.values()) == [{}] else mapping)
    return written


def _automatic_name(layer: Layer) -> str:
    if isinstance(layer.body, Call | Construct):
        return "group" if layer.body.key == "layers" else layer.body.key.removeprefix("$")
    return "reuse" if layer.body else "ref"


def _layer(layer: Layer, with_name: bool) -> dict[str, object]:
    mapping: dict[str, object] = {"name": layer.name} if with_name else {}
    mapping |= {key: _value(value) for key, value in (("when", layer.when), ("from", layer.source)) if value}
    mapping |= _loop(layer.loop)
    match body := layer.body:
        case Call():
            mapping[body.key] = _value(body.first) if body.first else _entries(body.arguments)
        case Reuse():
            mapping["reuse"] = _value(body.target)
        case Construct():
            mapping[body.key] = _construct(body)
    return mapping


def _construct(construct: Construct) -> object:
    if construct.key == "layers":
        return _layers(construct.layers)
    if not construct.has_branches:
        return {**_entries(construct.fields), **_loop(construct.fan), "layers": _layers(construct.layers)}
    branches = {}
    for branch in construct.layers:
        mapping = _layer(branch, with_name=False)
        branches[branch.name] = mapping if len(mapping) > 1 else mapping["layers"]
    return list(branches.values()) if "0" in branches else branches


def _loop(loop: Loop | None) -> dict[str, object]:
    if loop is None:
        return {}
    return {"repeat": _value(loop.count)} if loop.count else {"for": _entries(loop.lists)}
