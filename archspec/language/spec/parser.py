"""The YAML tree to layers and values. A part that is wrong is reported and becomes Invalid, and parsing goes on."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

from archspec.diagnostics import Position, SpecError, closest, correction, error, quoted, suggest
from archspec.language.spec import limits, names, typos
from archspec.language.spec.expressions import parse_value
from archspec.language.spec.keywords import BUILTIN, CONSTRUCTS, MODIFIERS, NETWORK_KEYS, WEIGHT_KEYS
from archspec.language.spec.paths import parse_reference, parse_until
from archspec.language.spec.reader import Element, Items, Scalar, YamlMapping, as_list
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import written_fields
from archspec.language.spec.syntax import (
    Body,
    Call,
    Constant,
    Construct,
    Entry,
    Invalid,
    Layer,
    ListValue,
    Loop,
    MappingValue,
    PathPattern,
    Pick,
    Reuse,
    Subnetwork,
    Text,
    Value,
    Word,
    automatic_name,
)
from archspec.ops import OPS

_KEY = re.compile(r"\$?[\w.]+")
_COMPUTED_PATH = re.compile(r"[\w.]+[\[@].*", re.ASCII)
_AXIS_NAMES = {"dim", "axis"}
_AXIS_HINT = (
    "a join takes only branches, and `concat` joins their channels; "
    "for another axis, `bundle` them and write `formula: concat([a, b], 1)`"
)
_MODIFIER_ALIASES = {"if": "when", "times": "repeat", "n": "repeat", "count": "repeat", "input": "from"}


class _ReportedError(SpecError):
    """The reader has already reported what is wrong with this element."""


def is_empty(element: Element) -> bool:
    return isinstance(element, Scalar) and element.empty


def mismatch(element: Element, message: str, hint: str | None = None) -> SpecError:
    """The error for an element of the wrong form, unless a typo explains it better."""
    if type(element) is Element:
        return _ReportedError()
    if isinstance(element, Scalar):
        if typo := typos.foreign_character(element.text, element.position):
            return typo
        if element.folded:
            hint = "this text runs on into the next line: check the indentation, and that each key has its `:`"
        elif re.search(r"\w:\S", element.text):
            hint = correction(":", ": ", "YAML needs a space after a colon")
        elif re.match(r"-\w", element.text):
            hint = correction("-", "- ", "YAML needs a space after a list's `-`")
    return error(element.position, message, hint)


def as_branch(layer: Layer, name: str, report: Report) -> Layer:
    """A branch is a group that takes over the `when` of the layer written for it."""
    if layer.loop is not None:
        hint = "for a chain, wrap the layer in a list; for one branch per pass, give the join `for` and `layers`"
        report.error(layer.loop.position, "a loop directly on a branch reads as both a chain and a fan-out", hint)
    if isinstance(layer.body, Construct) and layer.body.key == "layers" and not layer.named:
        return replace(layer, name=name, named=True)
    body = replace(layer.body, is_branch=True) if isinstance(layer.body, Call) else layer.body
    inner = names.name_layers([replace(layer, when=None, body=body)], report)
    return Layer(layer.position, name, Construct("layers", inner), named=True, when=layer.when, extent=layer.extent)


class LayerParser:
    def __init__(self, report: Report, blocks: Collection[str] = ()) -> None:
        """`blocks` are the names of the spec's own blocks, which beat ops and constructs."""
        self.report, self.blocks = report, blocks
        self.depth = 0

    def builtin(self, key: str) -> str | None:
        """The op or construct that a key names, if any."""
        if key in self.blocks and names.is_free_for_blocks(key):
            return None
        key = key.lower().removeprefix(BUILTIN)
        return key if key in CONSTRUCTS or key in OPS else None

    def invalid(self, failure: SpecError, position: Position) -> Invalid:
        self.report.recover(failure)
        self.report.unreadable = True
        return Invalid(position)

    def table(self, element: Element, what: str, known: Collection[str] | None = None) -> YamlMapping:
        """A mapping, which may be left empty. Keys that are not `known` are reported and dropped."""
        if is_empty(element):
            return YamlMapping(element.position, {}, {})
        if not isinstance(element, YamlMapping):
            raise mismatch(element, f"{what} must be a mapping" + (f" of {', '.join(known)}" if known else ""))
        if known is None:
            return element
        for key, position in element.keys.items():
            if key not in known:
                hint = suggest(key, known, "keys")
                if key in MODIFIERS and what in CONSTRUCTS:
                    hint = f"`{key}` is a modifier: it goes beside {what}, not inside"
                self.invalid(error(position, f"unknown key {quoted(key)} in {what}", hint), position)
        values = {key: value for key, value in element.values.items() if key in known}
        return YamlMapping(element.position, values, element.keys, end=element.end)

    def value(self, element: Element, key: Position | None = None, reference: bool = False) -> Value:
        try:
            if isinstance(element, Items):
                return ListValue(element.position, tuple(map(self.value, element.items)))
            if isinstance(element, YamlMapping):
                return self.layer(element)
            if not isinstance(element, Scalar):
                raise _ReportedError
            if element.empty or not element.text.strip():
                hint = f"write `key: value`, with a space; {typos.QUOTES_NEEDED}"
                raise error(key or element.position, "a value is missing here", hint)
            return (parse_reference if reference else parse_value)(element.text, element.position)
        except SpecError as failure:
            return self.invalid(failure, element.position)

    def entries(
        self, table: YamlMapping, parse: Callable[[Element, Position], Value] | None = None
    ) -> dict[str, Entry]:
        parse = parse or self.value
        return {key: Entry(table.keys[key], parse(value, table.keys[key])) for key, value in table.values.items()}

    def text(self, element: Element, key: Position) -> Text:
        if not isinstance(element, Scalar) or element.empty:
            hint = "inside {} or [], and if it starts with `[`, YAML needs quotes round it"
            raise mismatch(element if not is_empty(element) else Scalar(key, ""), "a line of text is needed here", hint)
        if typo := typos.foreign_character(element.text, element.position):
            raise typo
        return Text(element.position, " ".join(element.text.split()) if "\n" in element.text else element.text)

    def field(self, op: str, name: str, element: Element, key: Position) -> Value:
        """The few fields that are not plain values are known by their op."""
        match op, name:
            case _, "like" if op in OPS and OPS[op].kind == "shape":
                return self.value(element, key, reference=True)
            case "", _ if isinstance(element, Scalar) and _COMPUTED_PATH.fullmatch(element.text):
                return self.value(element, key, reference=True)  # An argument of a block, which may name a layer.
            case ("formula", "result") | ("rearrange", "pattern"):
                return self.text(element, key)
            case "formula", "let":
                return MappingValue(element.position, self.entries(self.table(element, "`let`"), self.text))
            case "formula", "weights":
                return MappingValue(element.position, self.entries(self.table(element, "`weights`"), self.weight))
            case "rearrange", "sizes":
                return MappingValue(element.position, self.entries(self.table(element, "`sizes`")))
        return self.value(element, key)

    def weight(self, element: Element, key: Position) -> MappingValue:
        if not isinstance(element, YamlMapping):
            raise mismatch(element, "a weight needs a `shape`", "write `{shape: [$channels], init: 0}`")
        table = self.table(element, "a weight", WEIGHT_KEYS)
        if len(table.keys) > len(table.values):
            raise _ReportedError
        return MappingValue(key, self.entries(table))

    def variables(self, element: Element, what: str) -> dict[str, Entry]:
        table = self.table(element, what)
        for name, position in table.keys.items():
            with self.report.recovering():
                names.check_variable_name(name, position)
        return self.entries(table)

    def unnamed_layers(self, element: Element) -> list[Layer]:
        return [self.layer(item) for item in as_list(element)]

    def layers(self, element: Element) -> tuple[Layer, ...]:
        return names.name_layers(self.unnamed_layers(element), self.report)

    def layer(self, element: Element) -> Layer:
        """One layer. If it is unnamed, its name is the bare key, which its list has yet to number."""
        if self.depth >= limits.DEPTH:
            raise limits.exceeded(element.position, f"nesting {limits.DEPTH} deep")
        limits.stop_if_cancelled()
        self.depth += 1
        try:
            if isinstance(element, Items):
                group = Construct("layers", self.layers(element))
                return Layer(element.position, "group", group, extent=element.extent)
            return self.mapping_layer(_as_mapping(element))
        except SpecError as failure:
            return Layer(element.position, "invalid", self.invalid(failure, element.position), extent=element.extent)
        finally:
            self.depth -= 1

    def branch(self, element: Element) -> Layer:
        if not isinstance(element, Items):
            return self.layer(element)
        self.depth -= 1  # A join and its branch's list count as one level of nesting.
        layer = self.layer(element)
        self.depth += 1
        return layer

    def mapping_layer(self, table: YamlMapping) -> Layer:
        values = table.values
        keys = [key for key in values if key not in MODIFIERS]
        if keys:
            position, name = table.keys[keys[0]], automatic_name(self.builtin(keys[0]) or keys[0])
        else:
            position, name = table.keys.get("from", table.position), automatic_name(None)
        loop = None
        try:
            loop = self.loop(table)
            body = self.only_body(table, keys, position, has_loop=loop is not None)
        except SpecError as failure:
            body = self.invalid(failure, position)
        when = self.value(values["when"], table.keys["when"]) if "when" in values else None
        reads = self.value(values["from"], table.keys["from"], reference=True) if "from" in values else None
        layer = Layer(position, name, body, when=when, reads=reads, loop=loop, extent=table.extent)
        return self.named(layer, values["name"]) if "name" in values else layer

    def only_body(self, table: YamlMapping, keys: list[str], position: Position, has_loop: bool) -> Body:
        """The body of a layer whose `keys` are no modifiers. It may have none if it is a lone `from`."""
        if len(keys) > 1:
            raise _several_keys(table, keys)
        if keys:
            return self.body(keys[0], table.values[keys[0]], position)
        if "from" not in table.values or has_loop:
            raise error(position, "this layer has no op, block or construct", "check the indentation and each `- `")
        return None

    def named(self, layer: Layer, name: Element) -> Layer:
        """A name that is refused is kept all the same, so that the references to it are no further mistakes."""
        if not isinstance(name, Scalar):
            self.report.recover(mismatch(name, "a name must be a word"))
            return layer
        with self.report.recovering():
            names.check_name(name.text, name.position)
        return replace(layer, name=name.text, named=True)

    def loop(self, table: YamlMapping) -> Loop | None:
        if "repeat" in table.values and "for" in table.values:
            hint = "put one of them on a group: `{for: ..., layers: [{..., repeat: ...}]}`"
            raise error(table.keys["repeat"], "`repeat` cannot stand beside `for`", hint)
        if "repeat" in table.values:
            return Loop(table.keys["repeat"], count=self.value(table.values["repeat"], table.keys["repeat"]))
        if "for" not in table.values:
            return None
        if not (lists := self.variables(table.values["for"], "`for`")):
            raise error(table.keys["for"], "`for` needs a variable and its list", "as in `for: {width: [64, 128]}`")
        return Loop(table.keys["for"], lists=lists)

    def body(self, written: str, element: Element, position: Position) -> Body:
        key = self.builtin(written)
        if key is None or key not in CONSTRUCTS:
            if written.isdigit() or not _KEY.fullmatch(written):
                raise mismatch(Scalar(position, written), f"{quoted(written)} is not the name of an op or block")
            return self.call(written, element)
        if is_empty(element):
            hint = "indent what belongs to it further than the key"
            if CONSTRUCTS[key].is_join:
                hint += f"; to join a bundle's members, write `{key}: [identity]`"
            raise error(position, f"`{key}` is empty", hint)
        match CONSTRUCTS[key].form:
            case "list":
                return Construct(key, self.layers(element))
            case "branches":
                return self.join(key, element, position)
            case "fields":
                return self.construct_with_fields(key, element, position)
            case "reference":
                return Reuse(self.value(element, reference=True))
            case "value":
                return Pick(self.value(element))
            case "spec":
                return self.network(element, position)

    def construct_with_fields(self, key: str, element: Element, position: Position) -> Construct:
        construct = CONSTRUCTS[key]
        assert construct.fields is not None
        if isinstance(element, Items) and not construct.needs_fields:
            return Construct(key, self.layers(element))
        table = self.table(element, key, [*construct.fields.model_fields, "layers"])
        if "layers" not in table.values:
            raise error(position, f"{key} needs `layers`")
        layers = self.layers(table.values.pop("layers"))
        return Construct(key, layers, self.entries(table))

    def network(self, element: Element, position: Position) -> Subnetwork:
        if not isinstance(element, YamlMapping):
            element = YamlMapping(position, {"extends": element}, {"extends": position})
        table = self.table(element, "network", NETWORK_KEYS)
        values = table.values
        if not values.keys() & {"extends", "layers", "spec"}:
            raise error(position, "network needs `extends`", "as in `network: {extends: resnet18, until: stage}`")
        extends = self.parents(values.pop("extends")) if "extends" in values else None
        params = self.variables(values.pop("params"), "`params`") if "params" in values else {}
        until = self.until(values.pop("until"), table.keys["until"]) if "until" in values else None
        return Subnetwork(position, extends, params, until, table)

    def parents(self, element: Element) -> Value:
        """Text without a `$` is a file's path, whatever characters it has."""
        if isinstance(element, Items):
            return ListValue(element.position, tuple(map(self.parents, element.items)))
        if isinstance(element, Scalar) and not element.empty and "$" not in element.text:
            return Constant(element.position, Word.at(element.text, element.position))
        return self.value(element)

    def until(self, element: Element, key: Position) -> Value | PathPattern:
        if isinstance(element, Scalar) and not element.empty and re.match(r"[\w.]+($|\[)|@", element.text):
            return parse_until(element.text, element.position)
        return self.value(element, key)

    def call(self, key: str, element: Element) -> Call:
        if type(element) is Element:
            raise _ReportedError
        op = self.builtin(key) or ""
        call = Call(op or key, is_op=op in OPS)
        if isinstance(element, YamlMapping):
            keys = element.keys
            fields = {name: self.field(op, name, value, keys[name]) for name, value in element.values.items()}
            return replace(call, arguments={name: Entry(keys[name], value) for name, value in fields.items()})
        if is_empty(element):
            return call
        first = next(iter(written_fields(OPS[op]).model_fields), "") if op in OPS else ""
        return replace(call, first=self.field(op, first, element, element.position))

    def join(self, key: str, element: Element, position: Position) -> Construct:
        if isinstance(element, YamlMapping) and "layers" in element.values:
            table = self.table(element, key, ["for", "repeat", "layers"])
            if (fan_out := self.loop(table)) is None:
                raise error(position, f"{key} with `layers` needs `for` or `repeat`, to make one branch per pass")
            return Construct(key, self.layers(table.values["layers"]), fan_out=fan_out)
        written = self.branches(key, element)
        branches = tuple(as_branch(self.branch(item), name, self.report) for name, item in written.items())
        if not branches:  # A single one may give a bundle, which shows when it runs.
            raise error(position, f"{key} needs at least two branches", "`identity` is a branch that changes nothing")
        return Construct(key, branches)

    def branches(self, key: str, element: Element) -> dict[str, Element]:
        """By their names, which in a list are their numbers."""
        if isinstance(element, Items):
            for item in element.items:
                first_key = next(iter(item.keys), "") if isinstance(item, YamlMapping) else ""
                if isinstance(item, YamlMapping) and first_key in _AXIS_NAMES and first_key not in self.blocks:
                    raise _no_axis(key, item, first_key)
            return {str(index): item for index, item in enumerate(element.items)}
        if not isinstance(element, YamlMapping):
            hint = f"as in `{key}: [identity, from: x]`"
            raise mismatch(element, f"{key} takes a list or a mapping of branches", hint)
        for name, value in element.values.items():
            if name in _AXIS_NAMES and isinstance(value, Scalar) and value.text.lstrip("-").isdigit():
                raise _no_axis(key, element, name)
            with self.report.recovering():
                _check_branch_name(name, element.keys[name])
        return element.values


def _as_mapping(element: Element) -> YamlMapping:
    """The layer `relu` is short for `{relu: }`."""
    if isinstance(element, YamlMapping):
        return element
    if is_empty(element):
        raise error(element.position, "a layer is missing here", "`identity` passes its input on")
    word = element.text if isinstance(element, Scalar) else ""
    if not (_KEY.fullmatch(word) and word.isascii()):
        hint = "a layer is a word, a list, or a mapping such as `conv: {out: 8, kernel: 3}`"
        raise mismatch(element, f"{quoted(word)} is not a layer", hint)
    nothing = Scalar(element.position, "", empty=True)
    return YamlMapping(element.position, {word: nothing}, {word: element.position}, end=element.end)


def _no_axis(join: str, table: YamlMapping, name: str) -> SpecError:
    return error(table.keys[name], f"{join} has no {quoted(name)}", _AXIS_HINT)


def _check_branch_name(name: str, position: Position) -> None:
    if name in MODIFIERS:
        hint = "a modifier goes beside the join's key, or inside a branch"
        raise error(position, f"`{name}` is a modifier, so it cannot name a branch", hint)
    names.check_name(name, position)


def _several_keys(table: YamlMapping, keys: list[str]) -> SpecError:
    """The likely cause is a missing `- `, a field that is not indented, or a misspelt modifier."""
    first = next((key for key in keys if key.lower() in (*OPS, *CONSTRUCTS)), keys[0])
    extra = next(key for key in keys if key != first)
    hint = "each layer starts with its own `- `"
    op = OPS.get(first.lower())
    if is_empty(table.values[first]) or (op and extra in written_fields(op).model_fields):
        hint = f"if it belongs to `{first}`, put it inside: indent it further, or write `{first}: {{{extra}: ...}}`"
    construct = CONSTRUCTS.get(first.lower())
    if extra in _AXIS_NAMES and construct and construct.form == "branches":
        return _no_axis(first, table, extra)
    for key in keys:
        if key.lower() not in OPS and (modifier := closest(key, MODIFIERS, _MODIFIER_ALIASES)):
            return error(table.keys[key], f"unknown modifier {quoted(key)}", correction(key, modifier))
    message = f"a layer has one op, block or construct, but this has {quoted(first)} and {quoted(extra)}"
    return error(table.keys[extra], message, hint)
