"""Writes a loaded spec as one self-contained file, which gives the same paths whatever happens to its parents."""

from collections.abc import Container
from dataclasses import replace

import yaml

from archspec.language.spec.keywords import BUILTIN, FORMAT, PAYLOAD_KEYS
from archspec.language.spec.reader import Element, Items, Scalar, YamlMapping
from archspec.language.spec.subnetworks import PARENTS_KEY
from archspec.language.spec.symbols import resolve
from archspec.language.spec.syntax import (
    Block,
    Call,
    Constant,
    Construct,
    Edit,
    Entries,
    Expression,
    Invalid,
    Layer,
    ListValue,
    Loop,
    MappingValue,
    PathPattern,
    Pick,
    Reference,
    Reuse,
    Spec,
    Subnetwork,
    Text,
    Value,
    automatic_name,
)


def dump(data: object, flow: bool | None = None, width: int = 120) -> str:
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=flow, width=width, allow_unicode=True)


def spec_text(spec: Spec, train: dict[str, object]) -> str:
    """`train` is the recipe's values, which stand in for its text."""
    about = {"format": FORMAT, "name": spec.name, "description": spec.description, "source": spec.source}
    return dump(_filled(about | _document(spec) | {"train": train}))


def _document(spec: Spec) -> dict[str, object]:
    spec = _without_unused(replace(spec, train={}))
    writer, replay = _DataWriter(spec.blocks), spec.replay
    inputs: object = writer.entries(spec.inputs)
    if "input" in spec.inputs:  # The one input has no name, and a `network` layer has no use for its shape.
        inputs = None if spec.enclosing else writer.value(spec.inputs["input"].value)
    return {
        "input": inputs,
        "params": writer.entries(spec.params),
        "defaults": {key: writer.entries(entries) for key, entries in spec.defaults.items()},
        "blocks": {name: writer.block(block) for name, block in replay.blocks.items() if not block.standard},
        "layers": writer.layers(replay.layers) or ["identity"],
        "edits": [writer.edit(edit) for edit in replay.edits],
    }


def _filled(mapping: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in mapping.items() if value}


def edit_text(edit: Edit) -> str:
    return dump(_DataWriter().edit(edit), flow=True, width=10**6).strip()


def value_text(value: Value) -> str:
    """One value on one line, as it could stand after a key or `--set name=`."""
    plain = _DataWriter().value(value)
    return plain if isinstance(plain, str) else dump([plain], flow=True, width=10**6).strip()[1:-1]


def _without_unused(spec: Spec) -> Spec:
    """Inherited entries may have lost their use, and in a file of their own they would be errors."""
    while True:
        symbols = resolve(spec)
        used_params = symbols.used_params()
        params = {name: entry for name, entry in spec.params.items() if name in used_params}
        defaults: dict[str, Entries] = {}
        for key, entries in spec.defaults.items():
            given = symbols.always_given(key) if key in symbols.mentions else entries
            if used := {name: entry for name, entry in entries.items() if name not in given}:
                defaults[key] = used
        if (params, defaults) == (spec.params, spec.defaults):
            return spec
        spec = replace(spec, params=params, defaults=defaults)


def _automatic_name(layer: Layer) -> str:
    return automatic_name(None if layer.body is None or isinstance(layer.body, Invalid) else layer.body.key)


def _short(layer: dict[str, object]) -> object:
    """`{relu: {}}` becomes `relu`."""
    return next(iter(layer)) if list(layer.values()) == [{}] else layer


def _plain(element: Element) -> object:
    if isinstance(element, YamlMapping):
        return {key: _plain(value) for key, value in element.values.items()}
    if isinstance(element, Items):
        return [_plain(item) for item in element.items]
    return element.text if isinstance(element, Scalar) and not element.empty else None


class _DataWriter:
    """Turns the syntax tree into plain data."""

    def __init__(self, blocks: Container[str] = ()) -> None:
        self.blocks = blocks

    def block(self, block: Block) -> dict[str, object]:
        optional: dict[str, object] = {"description": block.description, "params": self.entries(block.params)}
        return {**_filled(optional), "layers": self.layers(block.layers)}

    def entries(self, entries: Entries) -> dict[str, object]:
        return {name: self.value(entry.value) for name, entry in entries.items()}

    def value(self, value: Value | PathPattern) -> object:
        match value:
            case Constant():
                return str(value.value) if isinstance(value.value, str) else value.value
            case Expression() | Reference() | Text() | PathPattern():
                return value.text
            case ListValue():
                return [self.value(item) for item in value.items]
            case MappingValue():
                return self.entries(value.entries)
            case Layer():
                return self.layer(value, value.named)
        return "..."  # Only an editor shows a spec with mistakes.

    def layers(self, layers: tuple[Layer, ...]) -> list[object]:
        # An edit can leave a list whose names are not those that it would get if read afresh.
        return [_short(self.layer(layer, layer.name != _automatic_name(layer))) for layer in layers]

    def layer(self, layer: Layer, with_name: bool) -> dict[str, object]:
        mapping: dict[str, object] = {"name": layer.name} if with_name else {}
        if layer.when is not None:
            mapping["when"] = self.value(layer.when)
        if layer.reads is not None:
            mapping["from"] = self.value(layer.reads)
        mapping |= self.loop(layer.loop)
        match body := layer.body:
            case Call():
                key = self.builtin(body.key) if body.is_op else body.key
                mapping[key] = self.value(body.first) if body.first else self.entries(body.arguments)
            case Reuse():
                mapping[body.key] = self.value(body.target)
            case Pick():
                mapping[self.builtin(body.key)] = self.value(body.member)
            case Subnetwork():
                mapping[self.builtin(body.key)] = self.network(body)
            case Construct():
                mapping[self.builtin(body.key)] = self.construct(body)
        return mapping

    def network(self, network: Subnetwork) -> dict[str, object]:
        extends = network.extends and self.value(network.extends)
        call = {"params": self.entries(network.params), "until": network.until and self.value(network.until)}
        specs = {key: _filled({"name": spec.name} | _document(spec)) for key, spec in network.specs.items()}
        if len(specs) == 1:
            return _filled({"spec": specs.popitem()[1], **call})
        written = {"spec": [{PARENTS_KEY: " ".join(parents), **spec} for parents, spec in specs.items()]}
        never_run = {key: _plain(value) for key, value in network.table.values.items()}
        return _filled({"extends": extends, **(written if specs else never_run), **call})

    def edit(self, edit: Edit) -> dict[str, object]:
        target = self.builtin(edit.target) if edit.is_op else edit.target
        mapping = _filled({"in": edit.block and str(edit.block), "at": edit.at and edit.at.text})
        mapping[edit.action] = {"every": target} if edit.every else target
        layers = [_short(self.layer(layer, layer.named)) for layer in edit.layers]
        key = PAYLOAD_KEYS[edit.action]
        if key == "set":
            mapping[key] = self.entries(edit.fields)
        elif key is not None:
            mapping[key] = layers[0] if len(layers) == 1 else layers
        return mapping

    def builtin(self, key: str) -> str:
        return BUILTIN + key if key in self.blocks else key

    def construct(self, construct: Construct) -> object:
        if construct.type.form == "list":
            return self.layers(construct.layers)
        if not construct.has_branches:
            fields = self.entries(construct.fields) | self.loop(construct.fan_out)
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
