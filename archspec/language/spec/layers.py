"""The YAML tree to layers and values. A part that is wrong is reported and becomes Invalid, and parsing goes on."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

from archspec.diagnostics import Position, SpecError, closest, error, quoted, suggest
from archspec.language.spec import limits, names, typos
from archspec.language.spec.expressions import parse_pattern, parse_reference, parse_value
from archspec.language.spec.keywords import BUILTIN, CONSTRUCTS, MODIFIERS
from archspec.language.spec.reader import Element, Items, Scalar, Table
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import written_fields
from archspec.language.spec.syntax import (
    BRANCHING,
    JOINS,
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
)
from archspec.ops import OPS

_KEY = re.compile(r"\$?[\w.]+")
_INDEXED_PATH = re.compile(r"[\w.]+\[.*", re.ASCII)
_AXIS_NAMES = {"dim", "axis"}
_AXIS_HINT = (
    "a join takes only branches, and `concat` joins their channels; "
    "for another axis, `bundle` them and write `formula: concat([a, b], 1)`"
)
NETWORK_KEYS = ("extends", "params", "until", "defaults", "blocks", "layers", "edits", "spec")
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
            hint = "YAML needs a space after a colon"
        elif re.match(r"-\w", element.text):
            hint = "YAML needs a space after a list's `-`"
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
    return Layer(layer.position, name, Construct("layers", inner), named=True, when=layer.when)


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

    def table(self, element: Element, what: str, known: Collection[str] | None = None) -> Table:
        """A mapping, which may be left empty. Keys that are not `known` are reported and dropped."""
        if is_empty(element):
            return Table(element.position, {}, {})
        if not isinstance(element, Table):
            raise mismatch(element, f"{what} must be a mapping" + (f" of {', '.join(known)}" if known else ""))
        if known is None:
            return element
        for key, position in element.keys.items():
            if key not in known:
                beside = f"`{key}` is a modifier: it goes beside {what}, not inside" if key in MODIFIERS else None
                hint = beside if beside and what in CONSTRUCTS else suggest(key, known, "keys")
                self.invalid(error(position, f"unknown key {quoted(key)} in {what}", hint), position)
        values = {key: value for key, value in element.values.items() if key in known}
        return Table(element.position, values, element.keys)

    def value(self, element: Element, key: Position | None = None, reference: bool = False) -> Value:
        try:
            if isinstance(element, Items):
                return ListValue(element.position, tuple(map(self.value, element.items)))
            if isinstance(element, Table):
                return self.layer(element)
            if not isinstance(element, Scalar):
                raise _ReportedError
            if element.empty or not element.text.strip():
                hint = f"write `key: value`, with a space; {typos.QUOTES_NEEDED}"
                raise error(key or element.position, "a value is missing here", hint)
            return (parse_reference if reference else parse_value)(element.text, element.position)
        except SpecError as failure:
            return self.invalid(failure, element.position)

    def entries(self, table: Table, parse: Callable[[Element, Position], Value] | None = None) -> dict[str, Entry]:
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
            case "", _ if isinstance(element, Scalar) and _INDEXED_PATH.fullmatch(element.text):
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
        if not isinstance(element, Table):
            raise mismatch(element, "a weight needs a `shape`", "write `{shape: [$channels], init: 0}`")
        table = self.table(element, "a weight", ("shape", "init"))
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
        return [self.layer(item) for item in (element.items if isinstance(element, Items) else [element])]

    def layers(self, element: Element) -> tuple[Layer, ...]:
        return names.name_layers(self.unnamed_layers(element), self.report)

    def layer(self, element: Element) -> Layer:
        """One layer. If it is unnamed, its name is the bare key, which its list has yet to number."""
        if self.depth >= limits.DEPTH:
            raise limits.exceeded(element.position, f"nesting {limits.DEPTH} deep")
        self.depth += 1
        try:
            if isinstance(element, Items):
                return Layer(element.position, "group", Construct("layers", self.layers(element)))
            if isinstance(element, Table):
                return self.mapping_layer(element)
            if is_empty(element):
                raise error(element.position, "a layer is missing here", "`identity` passes its input on")
            if not isinstance(element, Scalar) or not (_KEY.fullmatch(element.text) and element.text.isascii()):
                hint = "a layer is a word, a list, or a mapping such as `conv: {out: 8, kernel: 3}`"
                raise mismatch(element, f"{quoted(getattr(element, 'text', ''))} is not a layer", hint)
            nothing = Scalar(element.position, "", empty=True)
            return self.mapping_layer(
                Table(element.position, {element.text: nothing}, {element.text: element.position})
            )
        except SpecError as failure:
            return Layer(element.position, "invalid", self.invalid(failure, element.position))
        finally:
            self.depth -= 1

    def branch(self, element: Element) -> Layer:
        """A join and its branch count as one level of nesting."""
        self.depth -= isinstance(element, Items)
        layer = self.layer(element)
        self.depth += isinstance(element, Items)
        return layer

    def mapping_layer(self, table: Table) -> Layer:
        values = table.values
        keys = [key for key in values if key not in MODIFIERS]
        position = table.keys[keys[0]] if keys else table.keys.get("from", table.position)
        key = "ref" if not keys else self.builtin(keys[0]) or keys[0]
        body: Body = None
        loop = None
        try:
            loop = self.loop(table)
            if len(keys) > 1:
                raise _several_keys(table, keys)
            if keys:
                body = self.body(keys[0], values[keys[0]], position)
            elif "from" not in values or loop is not None:
                raise error(position, "this layer has no op, block or construct", "check the indentation and each `- `")
        except SpecError as failure:
            body = self.invalid(failure, position)
        when = self.value(values["when"], table.keys["when"]) if "when" in values else None
        source = self.value(values["from"], table.keys["from"], reference=True) if "from" in values else None
        layer = Layer(position, "group" if key == "layers" else key.removeprefix("$"), body, False, when, source, loop)
        if "name" in values:
            with self.report.recovering():
                if not isinstance(name := values["name"], Scalar):
                    raise mismatch(name, "a name must be a word")
                layer = replace(layer, name=name.text, named=True)  # Kept even if refused, for references to it.
                names.check_name(name.text, name.position)
        return layer

    def loop(self, table: Table) -> Loop | None:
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
        if (key := self.builtin(written)) not in CONSTRUCTS:
            if written.isdigit() or not _KEY.fullmatch(written):
                raise mismatch(Scalar(position, written), f"{quoted(written)} is not the name of an op or block")
            return self.call(written, element)
        if is_empty(element):
            members = f"; to join a bundle's members, write `{key}: [pick: 0, pick: 1]`" * (key in JOINS)
            raise error(position, f"`{key}` is empty", f"indent what belongs to it further than the key{members}")
        if key == "layers":
            return Construct(key, self.layers(element))
        if key == "reuse":
            return Reuse(self.value(element, reference=True))
        if key == "pick":
            return Pick(self.value(element))
        if key == "network":
            return self.network(element, position)
        if key in BRANCHING:
            return self.join(key, element, position)
        if key == "head" and isinstance(element, Items):
            return Construct(key, self.layers(element))
        known = {"dense_block": ["count"], "split": ["parts"], "head": ["training_only", "loss_weight"]}[key]
        table = self.table(element, key, [*known, "layers"])
        if "layers" not in table.values:
            raise error(position, f"{key} needs `layers`")
        layers = self.layers(table.values.pop("layers"))
        return Construct(key, layers, self.entries(table))

    def network(self, element: Element, position: Position) -> Subnetwork:
        if not isinstance(element, Table):
            element = Table(position, {"extends": element}, {"extends": position})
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
        if isinstance(element, Scalar) and not element.empty and re.match(r"[\w.]+($|\[)", element.text):
            return parse_pattern(element.text, element.position)
        return self.value(element, key)

    def call(self, key: str, element: Element) -> Call:
        if type(element) is Element:
            raise _ReportedError
        op = self.builtin(key) or ""
        call = Call(op or key, is_op=op in OPS)
        if isinstance(element, Table):
            keys = element.keys
            fields = {name: self.field(op, name, value, keys[name]) for name, value in element.values.items()}
            return replace(call, arguments={name: Entry(keys[name], value) for name, value in fields.items()})
        if is_empty(element):
            return call
        first = next(iter(written_fields(OPS[op]).model_fields), "") if op in OPS else ""
        return replace(call, first=self.field(op, first, element, element.position))

    def join(self, key: str, element: Element, position: Position) -> Construct:
        if isinstance(element, Table) and "layers" in element.values:
            table = self.table(element, key, ["for", "repeat", "layers"])
            if (fan_out := self.loop(table)) is None:
                raise error(position, f"{key} with `layers` needs `for` or `repeat`, to make one branch per pass")
            return Construct(key, self.layers(table.values["layers"]), fan_out=fan_out)
        if isinstance(element, Table):
            written = element.values
            for name in written.keys() & _AXIS_NAMES:
                if isinstance(axis := written[name], Scalar) and axis.text.lstrip("-").isdigit():
                    raise error(element.keys[name], f"{key} has no {quoted(name)}", _AXIS_HINT)
            for name, name_position in element.keys.items():
                with self.report.recovering():
                    _check_branch_name(name, name_position)
        elif isinstance(element, Items):
            written = {str(index): item for index, item in enumerate(element.items)}
            for item in element.items:
                if isinstance(item, Table) and (name := next(iter(item.keys), "")) in _AXIS_NAMES - {*self.blocks}:
                    raise error(item.keys[name], f"{key} has no {quoted(name)}", _AXIS_HINT)
        else:
            raise mismatch(
                element, f"{key} takes a list or a mapping of branches", f"as in `{key}: [identity, from: x]`"
            )
        branches = tuple(as_branch(self.branch(item), name, self.report) for name, item in written.items())
        if len(branches) < 2 and not (branches and key == "bundle"):
            raise error(position, f"{key} needs at least two branches", "`identity` is a branch that changes nothing")
        return Construct(key, branches)


def _check_branch_name(name: str, position: Position) -> None:
    if name in MODIFIERS:
        hint = "a modifier goes beside the join's key, or inside a branch"
        raise error(position, f"`{name}` is a modifier, so it cannot name a branch", hint)
    names.check_name(name, position)


def _several_keys(table: Table, keys: list[str]) -> SpecError:
    first = next((key for key in keys if key.lower() in (*OPS, *CONSTRUCTS)), keys[0])
    extra = next(key for key in keys if key != first)
    hint = "each layer starts with its own `- `"
    op = OPS.get(first.lower())
    if is_empty(table.values[first]) or (op and extra in written_fields(op).model_fields):
        hint = f"if it belongs to `{first}`, put it inside: indent it further, or write `{first}: {{{extra}: ...}}`"
    if extra in _AXIS_NAMES and first.lower() in BRANCHING:
        return error(table.keys[extra], f"{first} has no {quoted(extra)}", _AXIS_HINT)
    for key in keys:
        if key.lower() not in OPS and (modifier := closest(key, MODIFIERS, _MODIFIER_ALIASES)):
            return error(table.keys[key], f"unknown modifier {quoted(key)}", f"did you mean `{modifier}`?")
    message = f"a layer has one op, block or construct, but this has {quoted(first)} and {quoted(extra)}"
    return error(table.keys[extra], message, hint)
