"""Checks a spec's text without running it, so that uncalled blocks and skipped layers are checked too.

The same walk finds what the text mentions.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from archspec.diagnostics import Position, Source, SpecError, error, quoted, suggest
from archspec.language.spec.keywords import LATER_VARIABLES, LOOP_VARIABLES
from archspec.language.spec.parts import Part, parts_of, values_of, variables_in
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import CONSTRUCT_FIELDS, model_signature, signature, validate, written_fields
from archspec.language.spec.syntax import (
    Block,
    Call,
    Constant,
    Construct,
    Edit,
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
    Subnetwork,
    Word,
)
from archspec.ops import OPS
from archspec.ops.fields import Fields


@dataclass
class Mentions:
    params: dict[str, set[Source]] = field(default_factory=dict)  # The spec's, each with the files that mention it.
    reachable: set[str] = field(default_factory=set)  # Those mentioned outside the blocks that nothing mentions.
    uses: dict[str, list[Entries]] = field(default_factory=dict)  # The arguments of each mention of an op or block.
    changes: dict[str, list[Entries]] = field(default_factory=dict)  # What edits set on single calls of each key.
    callers: dict[str, set[Source]] = field(default_factory=dict)  # For each key, the files that call it.
    # For each param of a block and variable of a loop: the params in whose defaults it is used, and None for elsewhere.
    users: dict[Position, set[Position | None]] = field(default_factory=dict)
    loops: list[Loop] = field(default_factory=list)
    networks: list[Subnetwork] = field(default_factory=list)
    receivers: dict[str, set[str]] = field(default_factory=dict)  # For each `$name`, the names that may get its value.

    def always_given(self, key: str) -> set[str]:
        """The fields that every mention of an op or block gives, and with a value that cannot be `$default`."""
        optional, pending = set[str](), ["default"]
        while pending:
            optional.add(name := pending.pop())
            pending += self.receivers.get(name, set()) - optional
        given = (
            {name for name, entry in arguments.items() if optional.isdisjoint(dict(variables_in(entry.value)))}
            for arguments in self.uses[key]
        )
        return set.intersection(*given)


class _Visible(NamedTuple):
    """The variables that can be used at one place, besides the spec's params, with their declarations."""

    block: Mapping[str, Position | None] = {}
    loops: Mapping[str, Position | None] = {}
    own_default: str = ""  # The param whose default this is.

    def inside(self, loop: Loop | None) -> "_Visible":
        own = {name: entry.position for name, entry in loop.lists.items()} if loop else {}
        return self._replace(loops={**self.loops, **dict.fromkeys(LOOP_VARIABLES), **own})


def _in_block(block: Block) -> _Visible:
    return _Visible({"in_channels": None} | {name: entry.position for name, entry in block.params.items()})


def unknown_variable(name: str, position: Position, known: Iterable[str]) -> SpecError:
    if name in LOOP_VARIABLES:
        hint = "a block does not see its caller's loop: pass the value as an argument, or aim an edit with `at`"
        return error(position, f"`${name}` is used outside a loop, `split` or `dense_block`", hint)
    if name == "in_channels":
        return error(position, "`$in_channels` is used outside a block", "`$channels` is what arrives at this layer")
    names = [f"${each}" for each in dict.fromkeys([*known, "channels", "size"])]
    return error(position, f"unknown parameter {quoted('$' + name)}", suggest(f"${name}", names, "parameters here"))


def refuse_word(report: Report, word: str, position: Position) -> None:
    """A word that is compared, and that is also a param's name, has nearly always lost its `$`."""
    hint = f"a parameter needs its `$`: `${word}`; for the word itself, write `'{word}'` in the expression"
    report.refuse(position, f"`{word}` is text here, but also a param", hint)


def check_text(spec: Spec, report: Report) -> Mentions:
    walker, top = _Walker(spec, report), _Visible()
    walker.layers(spec.layers, top)
    for entries in (spec.train, {} if spec.enclosing else spec.inputs):
        walker.entries(entries, top)
    for name, entry in spec.params.items():
        walker.entries({name: entry}, top)
        if isinstance(entry.value, Expression) and name in dict(entry.value.variables()):
            hint = "a param replaces the inherited one whole"
            report.error(entry.value.position, f"`${name}` is defined by itself", hint)
    for key, entries in spec.defaults.items():
        walker.entries(entries, top)
        if key not in spec.blocks and key in OPS:
            walker.constants(written_fields(OPS[key]), entries)
    for edit in spec.edits:
        walker.value(edit.at, top)
        if edit.every:
            walker.edit(edit, _in_block(spec.blocks[edit.block]) if edit.block else top)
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
        self.mentions = Mentions()
        self.unwalked: set[str] = set()
        self.defining: Position | None = None

    def mentioned_blocks(self, pending: dict[str, Block]) -> None:
        """Walk, and take out of `pending`, the blocks that are mentioned, and those that they mention."""
        while names := sorted(self.unwalked & pending.keys()):
            self.unwalked.clear()
            for name in names:
                self.block(pending.pop(name))

    def mention(self, key: str, arguments: Entries) -> None:
        self.unwalked.add(key)
        self.mentions.uses.setdefault(key, []).append(arguments)

    def block(self, block: Block) -> None:
        visible = _in_block(block)
        for name, entry in block.params.items():
            self.defining = entry.position
            self.entries({name: entry}, visible._replace(own_default=name))
        self.defining = None
        self.layers(block.layers, visible)

    def layers(self, layers: tuple[Layer, ...], visible: _Visible) -> None:
        for layer in layers:
            self.layer(layer, visible)

    def layer(self, layer: Layer, visible: _Visible, is_value: bool = False) -> None:
        for modifier, value in (("when", layer.when), ("from", layer.source)):
            if value is not None:
                if layer.loop is not None:
                    self.check_beside_loop(modifier, value, layer.loop)
                self.value(value, visible)
        if layer.loop is not None:
            visible = self.loop(layer.loop, visible)
        for edit in layer.edits:
            self.edit(edit, visible)
            if isinstance(layer.body, Call):
                self.mentions.changes.setdefault(layer.body.key, []).append(edit.fields)
        try:
            match layer.body:
                case Call():
                    self.call(layer.body, layer.position, visible, is_value)
                case Construct():
                    self.construct(layer.body, layer.position, visible)
                case Reuse(value) | Pick(value):
                    self.value(value, visible)
                case Subnetwork():
                    self.network(layer.body, visible)
        except SpecError as failure:
            # A standard block that misfits a spec's own block is reported if it runs, at the user's call.
            if not layer.position.source.standard:
                self.report.recover(failure)

    def edit(self, edit: Edit, visible: _Visible) -> None:
        self.layers(edit.layers, visible)
        self.entries(edit.fields, visible)

    def loop(self, loop: Loop, visible: _Visible) -> _Visible:
        self.mentions.loops.append(loop)
        self.value(loop.count, visible)
        self.entries(loop.lists, visible)
        return visible.inside(loop)

    def check_beside_loop(self, modifier: str, value: Part, loop: Loop) -> None:
        for name, position in variables_in(value):
            if name in LOOP_VARIABLES or name in loop.lists:
                message = f"`${name}` in a `{modifier}` beside a loop could mean this loop or an outer one"
                hint = f"nest them with `layers`: the loop outside and `{modifier}` inside applies it on each pass"
                self.report.error(position, message, hint)

    def call(self, call: Call, position: Position, visible: _Visible, is_value: bool) -> None:
        self.entries(call.arguments, visible)
        self.value(call.first, visible)
        for value in () if call.is_op else (call.first, *values_of(call.arguments)):
            if isinstance(value, Reference) and self.declares(name := value.text.partition("[")[0], visible):
                self.report.error(value.position, f"`{name}` is text here", f"a parameter needs its `$`: `${name}`")
        if call.key.startswith("$"):
            self.variable(call.key[1:], position, visible)
            return
        arguments = call.arguments
        self.mentions.callers.setdefault(call.key, set()).add(position.source)
        try:
            known = call.key in self.spec.blocks or call.is_op
            blocks = {} if call.is_op else self.spec.blocks
            callee = signature(call.key, position, blocks, () if known else self.names(visible))
            arguments = callee.arguments(call)
        finally:
            self.mention(call.key, arguments)
        self.receive(arguments if call.first else {})
        if call.is_op:
            self.constants(written_fields(OPS[call.key]), arguments)
        # A layer in a parameter can get the rest of its arguments where it is called.
        if not is_value:
            callee.check_complete({*arguments, *self.spec.defaults.get(call.key, ())}, position)

    def construct(self, construct: Construct, position: Position, visible: _Visible) -> None:
        self.entries(construct.fields, visible)
        if construct.fan_out is not None:
            visible = self.loop(construct.fan_out, visible)
        self.layers(construct.layers, visible.inside(None) if construct.key in ("split", "dense_block") else visible)
        if model := CONSTRUCT_FIELDS.get(construct.key):
            self.constants(model, construct.fields)
            model_signature(construct.key, model).check_complete(construct.fields, position)

    def network(self, network: Subnetwork, visible: _Visible) -> None:
        self.mentions.networks.append(network)
        self.entries(network.params, visible)
        self.value(network.until, visible)
        if len(network.specs) != 1:  # Once it has run, a single one is written out in the place of `extends`.
            self.value(network.extends, visible)

    def constants(self, model: type[Fields], entries: Entries) -> None:
        values = {name: entry.value.value for name, entry in entries.items() if isinstance(entry.value, Constant)}
        if values and isinstance(problems := validate(model, values), dict):
            for name, (message, hint) in problems.items():
                self.report.error(entries[name].value.position, message, hint)

    def entries(self, entries: Entries, visible: _Visible) -> None:
        self.receive(entries)
        for entry in entries.values():
            self.value(entry.value, visible)

    def receive(self, entries: Entries) -> None:
        for name, entry in entries.items():
            for variable, _ in variables_in(entry.value) if isinstance(entry.value, Expression | ListValue) else ():
                self.mentions.receivers.setdefault(variable, set()).add(name)

    def value(self, value: Part, visible: _Visible) -> None:
        match value:
            case ListValue():
                for item in value.items:
                    self.value(item, visible)
            case MappingValue():
                self.entries(value.entries, visible)
            case Layer():
                self.layer(value, visible, is_value=True)
            case Constant():
                self.words([value.value] if isinstance(value.value, Word) else [])
            case _:
                for part in parts_of([value]):
                    if isinstance(part, Expression):
                        self.words(part.words())
                        self.check_comparisons(part, visible)
                for name, position in variables_in(value):
                    self.variable(name, position, visible)

    def words(self, words: Iterable[str]) -> None:
        for word in words:
            self.mention(word if word in self.spec.blocks else word.lower(), {})

    def check_comparisons(self, expression: Expression, visible: _Visible) -> None:
        for word, position in expression.compared_words():
            if self.declares(word, visible):
                refuse_word(self.report, word, position)

    def declares(self, name: str, visible: _Visible) -> bool:
        return bool(name in self.spec.params or visible.loops.get(name) or visible.block.get(name))

    def variable(self, name: str, position: Position, visible: _Visible) -> None:
        # In a param's own default, its name means the spec's param.
        if name in visible.loops or (name in visible.block and name != visible.own_default):
            if declaration := visible.loops[name] if name in visible.loops else visible.block[name]:
                self.mentions.users.setdefault(declaration, set()).add(self.defining)
        elif name in self.spec.params and not (name == "default" and position.source.standard):
            self.mentions.params.setdefault(name, set()).add(position.source)
        elif name not in ("channels", "size", *LATER_VARIABLES):
            self.report.recover(unknown_variable(name, position, self.names(visible)))

    def names(self, visible: _Visible) -> list[str]:
        return [*sorted(visible.loops), *sorted(visible.block.keys() - {visible.own_default}), *self.spec.params]
