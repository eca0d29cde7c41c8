"""Writes a loaded spec as one self-contained file, which gives the same paths whatever happens to its parents."""

from collections.abc import Container
from dataclasses import replace

import yaml

from archspec.language.spec.checks import check_text
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import (
    BUILTIN,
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
    MappingValue,
    Pick,
    Reference,
    Reuse,
    Spec,
    Text,
    Value,
)


def spec_text(spec: Spec, train: dict[str, object]) -> str:
    """`train` is the recipe's values, which stand in for its text."""
    spec = _without_unused(replace(spec, train={}))
    writer = _Writer(spec.blocks)
    inputs = writer.entries(spec.inputs)
    document = {
        "format": FORMAT,
        "name": spec.name,
        "description": spec.description,
        "source": spec.source,
        "input": inputs.get("input", inputs),
        "params": writer.entries(spec.params),
        "defaults": {key: writer.entries(entries) for key, entries in spec.defaults.items()},
        "blocks": {name: writer.block(block) for name, block in spec.blocks.items() if not block.standard},
        "layers": writer.layers(spec.layers) or ["identity"],
        "train": train,
    }
    return _dump({key: value for key, value in document.items() if value}, flow=None)


def value_text(value: Value) -> str:
    """One value on one line, as it could stand after a key or `--set name=`."""
    plain = _Writer().value(value)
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


def _automatic_name(layer: Layer) -> str:
    if isinstance(layer.body, Call | Construct):
        return "group" if layer.body.key == "layers" else layer.body.key.removeprefix("$")
    return type(layer.body).__name__.lower() if layer.body else "ref"


class _Writer:
    """Turns the syntax tree into plain data."""

    def __init__(self, blocks: Container[str] = ()) -> None:
        self.blocks = blocks

    def block(self, block: Block) -> dict[str, object]:
        optional = {"description": block.description, "params": self.entries(block.params)}
        return {**{key: value for key, value in optional.items() if value}, "layers": self.layers(block.layers)}

    def entries(self, entries: Entries) -> dict[str, object]:
        return {name: self.value(entry.value) for name, entry in entries.items()}

    def value(self, value: Value) -> object:
        match value:
            case Constant():
                return str(value.value) if isinstance(value.value, str) else value.value
            case Expression() | Reference() | Text():
                return value.text
            case ListValue():
                return [self.value(item) for item in value.items]
            case MappingValue():
                return self.entries(value.entries)
            case Layer():
                return self.layer(value, value.named)
        raise AssertionError("only a spec without mistakes is written")

    def layers(self, layers: tuple[Layer, ...]) -> list[object]:
        written: list[object] = []
        for layer in layers:
            # An edit can leave a list whose names are not those that it would get if read afresh.
            mapping = self.layer(layer, layer.name != _automatic_name(layer))
            written.append(next(iter(mapping)) if list(mapping.values()) == [{}] else mapping)
        return written

    def layer(self, layer: Layer, with_name: bool) -> dict[str, object]:
        mapping: dict[str, object] = {"name": layer.name} if with_name else {}
        mapping |= {key: self.value(value) for key, value in (("when", layer.when), ("from", layer.source)) if value}
        mapping |= self.loop(layer.loop)
        match body := layer.body:
            case Call():
                key = self.builtin(body.key) if body.is_op else body.key
                mapping[key] = self.value(body.first) if body.first else self.entries(body.arguments)
            case Reuse():
                mapping["reuse"] = self.value(body.target)
            case Pick():
                mapping[self.builtin("pick")] = self.value(body.member)
            case Construct():
                mapping[self.builtin(body.key)] = self.construct(body)
        return mapping

    def builtin(self, key: str) -> str:
        return BUILTIN + key if key in self.blocks else key

    def construct(self, construct: Construct) -> object:
        if construct.key == "layers":
            return self.layers(construct.layers)
        if not construct.has_branches:
            fields = self.entries(construct.fields) | self.loop(construct.fan)
            return {**fields, "layers": self.layers(construct.layers)}
        branches = {}
        for branch in construct.layers:
            mapping = self.layer(branch, with_name=False)
            branches[branch.name] = mapping if len(mapping) > 1 else mapping["layers"]
        return list(branches.values()) if "0" in branches else branches

    def loop(self, loop: Loop | None) -> dict[str, object]:
        if loop is None:
            return {}
        return {"repeat": self.value(loop.count)} if loop.count else {"for": self.entries(loop.lists)}
