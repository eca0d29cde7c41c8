"""Checks a spec's text without running it, so that uncalled blocks and skipped layers are checked too.

The same walk finds what the text mentions.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from archspec.diagnostics import Position, Source, SpecError, error, quoted, suggest
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import CONSTRUCT_FIELDS, model_signature, signature, validate, written_fields
from archspec.language.spec.syntax import (
    LATER_VARIABLES,
    LOOP_VARIABLES,
    SHAPE_VARIABLES,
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
from archspec.ops import OPS
from archspec.ops.fields import Fields


class Mentions(NamedTuple):
    params: dict[str, set[Source]]  # The spec's params, each with the files that mention it.
    reachable: set[str]  # Those that are mentioned outside the blocks that nothing mentions.
    keys: set[str]  # Ops and blocks, and words that could name one.
    always_given: dict[str, set[str]]  # For each key, the fields that every mention of it gives.
    callers: dict[str, set[Source]]  # For each key, the files that call it.


class _Sight(NamedTuple):
    """The variables that can be used at one place, besides the spec's params."""

    block: Collection[str] = ()
    loops: frozenset[str] = frozenset()

    def inside(self, loop: Loop | None) -> "_Sight":
        return self._replace(loops=self.loops.union(LOOP_VARIABLES, loop.lists if loop else ()))


def unknown_variable(name: str, position: Position, known: Iterable[str]) -> SpecError:
    if name in LOOP_VARIABLES:
        hint = "a block does not see its caller's loop: pass the value as an argument"
        return error(position, f"`${name}` is used outside a loop, `split` or `dense_block`", hint)
    if name == "in_channels":
        return error(position, "`$in_channels` is used outside a block", "`$channels` is what arrives at this layer")
    names = [f"${each}" for each in dict.fromkeys([*known, *SHAPE_VARIABLES[:2]])]
    return error(position, f"unknown parameter {quoted('$' + name)}", suggest(f"${name}", names, "parameters here"))


def check_text(spec: Spec, report: Report) -> Mentions:
    walker = _Walker(spec, report)
    walker.layers(spec.layers, _Sight())
    for entries in (spec.inputs, spec.train):
        walker.entries(entries, _Sight())
    for name, entry in spec.params.items():
        walker.value(entry.value, _Sight())
        if isinstance(entry.value, Expression) and name in dict(entry.value.variables()):
            report.error(
                entry.value.position, f"`${name}` is defined by itself", "a param replaces the inherited one whole"
            )
    for key, entries in spec.defaults.items():
        walker.entries(entries, _Sight())
        if key not in spec.blocks and key in OPS:
            walker.constants(written_fields(OPS[key]), entries)
    pending = dict(spec.blocks)
    walker.mentioned_blocks(pending)
    mentions = walker.mentions
    mentions.reachable.update(mentions.params)
    for name, block in list(pending.items()):
        if not block.standard:
            walker.block(pending.pop(name))
    walker.mentioned_blocks(pending)
    return mentions


class _Walker:
    def __init__(self, spec: Spec, report: Report) -> None:
        self.spec, self.report = spec, report
        self.mentions = Mentions({}, set(), set(), {}, {})
        self.unwalked: set[str] = set()

    def mentioned_blocks(self, pending: dict[str, Block]) -> None:
        """Walk, and take out of `pending`, the blocks that are mentioned, and those that they mention."""
        while names := sorted(self.unwalked & pending.keys()):
            self.unwalked.clear()
            for name in names:
                self.block(pending.pop(name))

    def mention(self, *keys: str, given: Collection[str] = ()) -> None:
        self.mentions.keys.update(keys)
        self.unwalked.update(keys)
        for key in keys:
            self.mentions.always_given.setdefault(key, set(given)).intersection_update(given)

    def block(self, block: Block) -> None:
        sight = _Sight({*block.params, "in_channels"})
        for name, entry in block.params.items():
            # In a param's own default, its name means the spec's param.
            self.value(entry.value, sight, unseen=name)
        self.layers(block.layers, sight)

    def layers(self, layers: tuple[Layer, ...], sight: _Sight) -> None:
        for layer in layers:
            self.layer(layer, sight)

    def layer(self, layer: Layer, sight: _Sight, is_value: bool = False) -> None:
        for modifier, value in (("when", layer.when), ("from", layer.source)):
            if value is not None:
                if layer.loop is not None:
                    self.check_beside_loop(modifier, value, layer.loop)
                self.value(value, sight)
        if layer.loop is not None:
            sight = self.loop(layer.loop, sight)
        try:
            match layer.body:
                case Call():
                    self.call(layer.body, layer.position, sight, is_value)
                case Construct():
                    self.construct(layer.body, layer.position, sight)
                case Reuse():
                    self.value(layer.body.target, sight)
                case Pick():
                    self.value(layer.body.member, sight)
        except SpecError as failure:
            self.report.recover(failure)

    def loop(self, loop: Loop, sight: _Sight) -> _Sight:
        if loop.count is not None:
            self.value(loop.count, sight)
        self.entries(loop.lists, sight)
        return sight.inside(loop)

    def check_beside_loop(self, modifier: str, value: Value, loop: Loop) -> None:
        for name, position in _variables(value):
            if name in LOOP_VARIABLES or name in loop.lists:
                message = f"`${name}` in a `{modifier}` beside a loop could mean this loop or an outer one"
                hint = f"nest them with `layers`: the loop outside and `{modifier}` inside applies it on each pass"
                self.report.error(position, message, hint)

    def call(self, call: Call, position: Position, sight: _Sight, is_value: bool) -> None:
        self.entries(call.arguments, sight)
        if call.first is not None:
            self.value(call.first, sight)
        if call.key.startswith("$"):
            self.variable(call.key[1:], position, sight)
            return
        self.mention(call.key, given=call.arguments)
        self.mentions.callers.setdefault(call.key, set()).add(position.source)
        known = call.key in self.spec.blocks or call.is_op
        blocks = {} if call.is_op else self.spec.blocks
        callee = signature(call.key, position, blocks, () if known else self.visible(sight))
        arguments = callee.arguments(call)
        if call.is_op:
            self.constants(written_fields(OPS[call.key]), arguments)
        if not is_value:  # A layer in a parameter can get the rest of its arguments where it is called.
            callee.check_complete({*arguments, *self.spec.defaults.get(call.key, ())}, position)

    def construct(self, construct: Construct, position: Position, sight: _Sight) -> None:
        self.entries(construct.fields, sight)
        if construct.fan is not None:
            sight = self.loop(construct.fan, sight)
        self.layers(construct.layers, sight.inside(None) if construct.key in ("split", "dense_block") else sight)
        if model := CONSTRUCT_FIELDS.get(construct.key):
            self.constants(model, construct.fields)
            model_signature(construct.key, model).check_complete(construct.fields, position)

    def constants(self, model: type[Fields], entries: Entries) -> None:
        values = {name: entry.value.value for name, entry in entries.items() if isinstance(entry.value, Constant)}
        if values and isinstance(problems := validate(model, values), dict):
            for name, (message, hint) in problems.items():
                self.report.error(entries[name].value.position, message, hint)

    def entries(self, entries: Entries, sight: _Sight) -> None:
        for entry in entries.values():
            self.value(entry.value, sight)

    def value(self, value: Value, sight: _Sight, unseen: str | None = None) -> None:
        if isinstance(value, ListValue):
            for item in value.items:
                self.value(item, sight, unseen)
        elif isinstance(value, MappingValue):
            self.entries(value.entries, sight)
        elif isinstance(value, Layer):
            self.layer(value, sight, is_value=True)
        elif isinstance(value, Constant | Expression):
            words = value.words() if isinstance(value, Expression) else [str(value.value)]
            self.mention(*(word if word in self.spec.blocks else word.lower() for word in words))
        for name, position in _variables(value):
            self.variable(name, position, _Sight() if name == unseen else sight)

    def variable(self, name: str, position: Position, sight: _Sight) -> None:
        if name in sight.loops or name in sight.block or name in SHAPE_VARIABLES[:2]:
            return
        if name in self.spec.params:
            self.mentions.params.setdefault(name, set()).add(position.source)
        elif name not in LATER_VARIABLES:
            self.report.recover(unknown_variable(name, position, self.visible(sight)))

    def visible(self, sight: _Sight) -> list[str]:
        return [*sorted(sight.loops), *sorted(sight.block), *self.spec.params]


def _variables(value: Value) -> list[tuple[str, Position]]:
    parts = value.parts if isinstance(value, Reference) else (value,)
    return [variable for part in parts if isinstance(part, Expression | Text) for variable in part.variables()]
