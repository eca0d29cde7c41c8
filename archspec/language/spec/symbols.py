"""Resolves the names in a spec's text, into one table that the checks, the writer and the editor read."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from archspec.diagnostics import Position
from archspec.language.spec import limits
from archspec.language.spec.keywords import LATER_VARIABLES, LOOP_VARIABLES, SHAPE_VARIABLES
from archspec.language.spec.parts import Part, parts_of, variables_in
from archspec.language.spec.signatures import find_signature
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
    Reuse,
    Spec,
    Subnetwork,
    Word,
)

Origin = Literal["loop", "block", "spec", "built in", "unknown"]


def origin_of(
    name: str, position: Position, loops: Container[str], block: Container[str] | None, spec: Container[str], own: str
) -> Origin:
    """Which declaration `$name` means: the innermost. The expander follows the same rule for the values.

    `own` is the block's param whose default is being read. There its name means the spec's param, as in `act: $act`.
    """
    if name in loops:
        return "loop"
    if name == "default" and position.source.standard:
        return "built in"  # A standard block means this whatever params the spec has.
    if block is not None and name in block and name != own:
        return "block"
    if name in spec:
        return "spec"
    if name == "in_channels" and block is None:
        return "unknown"
    return "built in" if name in SHAPE_VARIABLES or name in LATER_VARIABLES else "unknown"


class Namespace(NamedTuple):
    """The variables that one place in the text can use."""

    params: Entries  # The spec's.
    block: Block | None = None
    loops: Mapping[str, Position | None] = {}  # `$i`, `$first` and `$last` have no place.
    own_default: str = ""  # The block's param whose default this place is.

    def inside(self, loop: Loop | None) -> "Namespace":
        declared = {name: entry.position for name, entry in loop.lists.items()} if loop else {}
        return self._replace(loops={**self.loops, **dict.fromkeys(LOOP_VARIABLES), **declared})

    def resolve(self, name: str, position: Position) -> "Variable":
        block_params = self.block.params if self.block else None
        origin = origin_of(name, position, self.loops, block_params, self.params, self.own_default)
        declaration = None
        if origin == "loop":
            declaration = self.loops[name]
        elif origin == "block" and block_params:
            declaration = block_params[name].position
        elif origin == "spec":
            declaration = self.params[name].position
        return Variable(name, position, origin, declaration, self)

    def declares(self, name: str) -> bool:
        return name in self.params or self.loops.get(name) is not None or bool(self.block and name in self.block.params)

    def names(self) -> list[str]:
        """From the inside out, without those that are built in everywhere."""
        in_block = {"in_channels", *self.block.params} - {self.own_default} if self.block else set()
        return list(dict.fromkeys([*sorted(self.loops), *sorted(in_block), *self.params]))


class Variable(NamedTuple):
    """One use of a `$name`."""

    name: str
    position: Position
    origin: Origin
    declaration: Position | None
    namespace: Namespace


class WrittenLayer(NamedTuple):
    layer: Layer
    namespace: Namespace  # Round its own loop, which only its body is inside.
    is_value: bool  # Whether a param or an argument holds it, so that it may get more arguments where it is called.


@dataclass
class Symbols:
    """All that a spec's text mentions, also in skipped layers and in blocks that are never called."""

    variables: list[Variable] = field(default_factory=list)
    layers: list[WrittenLayer] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    expressions: list[tuple[Expression, Namespace]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)  # The text among the values, which may name an op or a block.
    # For each op or block, the arguments of each mention. A word that names it is a mention without arguments.
    mentions: dict[str, list[Entries]] = field(default_factory=lambda: defaultdict(list))
    # The spec's params that are used outside the blocks that nothing mentions.
    reachable_params: set[str] = field(default_factory=set)
    # For each variable, the params and fields that get its value. `{stride: $down}` gives `down: {stride}`.
    receivers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def used_params(self) -> set[str]:
        return {variable.name for variable in self.variables if variable.origin == "spec"}

    def networks(self) -> list[Subnetwork]:
        return [each.layer.body for each in self.layers if isinstance(each.layer.body, Subnetwork)]

    def always_given(self, key: str) -> set[str]:
        """The fields that every mention of an op or block gives, with a value that cannot be `$default`."""
        may_be_default: set[str] = set()
        pending = ["default"]
        while pending:
            name = pending.pop()
            may_be_default.add(name)
            pending += self.receivers.get(name, set()) - may_be_default

        def given(arguments: Entries) -> set[str]:
            uses = {name: {used for used, _ in variables_in(entry.value)} for name, entry in arguments.items()}
            return {name for name, used in uses.items() if may_be_default.isdisjoint(used)}

        return set.intersection(*map(given, self.mentions[key]))


def resolve(spec: Spec) -> Symbols:
    """A standard block is in the table only if something mentions it."""
    resolver = _Resolver(spec)
    top = Namespace(spec.params)
    resolver.layers(spec.layers, top)
    resolver.entries(spec.train, top)
    if not spec.enclosing:  # A `network` layer takes the tensor that arrives, whatever its `input` says.
        resolver.entries(spec.inputs, top)
    for entries in (spec.params, *spec.defaults.values()):
        resolver.entries(entries, top)
    for edit in spec.edits:
        resolver.value(edit.at, top)
        if edit.every:
            resolver.edit(edit, top._replace(block=spec.blocks[edit.block]) if edit.block else top)
    resolver.blocks(())
    resolver.symbols.reachable_params = resolver.symbols.used_params()
    resolver.blocks(name for name, block in spec.blocks.items() if not block.standard)
    return resolver.symbols


class _Resolver:
    """Walks the text, and fills the table."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.symbols = Symbols()
        self.pending: list[str] = []  # The keys that have been mentioned, among which are the blocks to walk.
        self.unwalked = dict(spec.blocks)

    def blocks(self, names: Iterable[str]) -> None:
        """Walk these blocks, those that have been mentioned so far, and all that they mention."""
        self.pending += names
        while self.pending:
            block = self.unwalked.pop(self.pending.pop(), None)
            if block is None:
                continue
            namespace = Namespace(self.spec.params, block)
            for name, entry in block.params.items():
                self.entries({name: entry}, namespace._replace(own_default=name))
            self.layers(block.layers, namespace)

    def mention(self, key: str, arguments: Entries) -> None:
        self.pending.append(key)
        self.symbols.mentions[key].append(arguments)

    def layers(self, layers: tuple[Layer, ...], namespace: Namespace) -> None:
        for layer in layers:
            self.layer(layer, namespace)

    def layer(self, layer: Layer, namespace: Namespace, is_value: bool = False) -> None:
        limits.stop_if_cancelled()
        self.symbols.layers.append(WrittenLayer(layer, namespace, is_value))
        self.value(layer.when, namespace)
        self.value(layer.reads, namespace)
        namespace = self.loop(layer.loop, namespace)
        for edit in layer.edits:
            self.edit(edit, namespace)
        match layer.body:
            case Call():
                self.call(layer.body, layer.position, namespace)
            case Construct():
                self.construct(layer.body, namespace)
            case Reuse(value) | Pick(value):
                self.value(value, namespace)
            case Subnetwork():
                self.network(layer.body, namespace)

    def edit(self, edit: Edit, namespace: Namespace) -> None:
        self.layers(edit.layers, namespace)
        self.entries(edit.fields, namespace)

    def loop(self, loop: Loop | None, namespace: Namespace) -> Namespace:
        if loop is None:
            return namespace
        self.symbols.loops.append(loop)
        self.value(loop.count, namespace)
        self.entries(loop.lists, namespace)
        return namespace.inside(loop)

    def call(self, call: Call, position: Position, namespace: Namespace) -> None:
        self.entries(call.arguments, namespace)
        self.value(call.first, namespace)
        if call.key.startswith("$"):
            self.symbols.variables.append(namespace.resolve(call.key[1:], position))
            return
        arguments = call.arguments
        callee = find_signature(call.key, {} if call.is_op else self.spec.blocks)
        if call.first is not None and callee is not None and callee.fields:
            arguments = callee.named(call)
            self.receive(arguments)
        self.mention(call.key, arguments)

    def construct(self, construct: Construct, namespace: Namespace) -> None:
        self.entries(construct.fields, namespace)
        namespace = self.loop(construct.fan_out, namespace)
        self.layers(construct.layers, namespace.inside(None) if construct.type.has_passes else namespace)

    def network(self, network: Subnetwork, namespace: Namespace) -> None:
        self.entries(network.params, namespace)
        self.value(network.until, namespace)
        if len(network.specs) != 1:  # Once it has run, a single one is written out in the place of `extends`.
            self.value(network.extends, namespace)

    def entries(self, entries: Entries, namespace: Namespace) -> None:
        self.receive(entries)
        for entry in entries.values():
            self.value(entry.value, namespace)

    def receive(self, entries: Entries) -> None:
        for name, entry in entries.items():
            if isinstance(entry.value, Expression | ListValue):
                for variable, _ in variables_in(entry.value):
                    self.symbols.receivers[variable].add(name)

    def value(self, value: Part, namespace: Namespace) -> None:
        match value:
            case None:
                return
            case ListValue():
                for item in value.items:
                    self.value(item, namespace)
            case MappingValue():
                self.entries(value.entries, namespace)
            case Layer():
                self.layer(value, namespace, is_value=True)
            case Constant():
                if isinstance(value.value, Word):
                    self.word(value.value)
            case _:
                self.computed(value, namespace)

    def computed(self, value: Part, namespace: Namespace) -> None:
        """An expression, a formula, or a path with expressions in its brackets."""
        for part in parts_of([value]):
            if isinstance(part, Expression):
                self.symbols.expressions.append((part, namespace))
                for word in part.words():
                    self.word(word)
        for name, position in variables_in(value):
            self.symbols.variables.append(namespace.resolve(name, position))

    def word(self, word: Word) -> None:
        self.symbols.words.append(word)
        self.mention(word if word in self.spec.blocks else word.lower(), {})
