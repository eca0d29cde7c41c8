"""A spec as written, with the position of every part. Shorthand is already normalised."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self, TypeAlias

from archspec.diagnostics import Extent, Position, SpecError
from archspec.language.spec.keywords import CONSTRUCTS, ConstructType

if TYPE_CHECKING:
    from archspec.language.spec.reader import YamlMapping


class Word(str):
    """Text in a spec. It keeps its position through params and loops, so an error points to where it stands."""

    position: Position

    @classmethod
    def at(cls, text: str, position: Position) -> Self:
        word = cls(text)
        word.position = position
        return word


@dataclass(frozen=True, slots=True)
class Invalid:
    """Stands where an error has already been reported."""

    position: Position


@dataclass(frozen=True, slots=True)
class Constant:
    position: Position
    value: int | float | bool | Word


@dataclass(frozen=True, slots=True)
class Expression:
    """In `tree`, a variable is a Name, and a bare word or boolean a Constant."""

    position: Position
    text: str
    tree: ast.expr
    steps: int  # The size of the tree.
    counts_runs: bool = False  # Whether it mentions `$run` or `$runs`.
    only_measured: frozenset[ast.expr] = frozenset()  # The parts of which `len` takes just the length.
    compared: tuple[ast.expr, ...] = ()  # The words and variables that a comparison may get as they are.

    def at(self, node: ast.expr) -> Position:
        """The position of one part, where the text stands on one line."""
        if self.position.length != len(self.text) or node.end_col_offset is None:
            return self.position
        length = node.end_col_offset - node.col_offset
        return self.position._replace(column=self.position.column + node.col_offset, length=length)

    def variables(self) -> list[tuple[str, Position]]:
        names = sorted((node for node in ast.walk(self.tree) if isinstance(node, ast.Name)), key=lambda n: n.col_offset)
        return [(node.id, self.at(node)) for node in names]

    def compared_words(self) -> Iterator[tuple[str, Position]]:
        """The words without quotes on either side of a comparison."""
        for node in self.compared:
            if isinstance(node, ast.Constant) and self.text[node.col_offset : node.end_col_offset] == node.value:
                yield str(node.value), self.at(node)

    def words(self) -> list[Word]:
        constants = (node.value for node in ast.walk(self.tree) if isinstance(node, ast.Constant))
        return [constant for constant in constants if isinstance(constant, Word)]


@dataclass(frozen=True, slots=True)
class Text:
    """A formula or a pattern, which its op parses."""

    position: Position
    text: str

    def at(self, start: int, end: int) -> Position:
        """The position of one part, where the text stands on one line."""
        if self.position.length != len(self.text):
            return self.position
        return self.position._replace(column=self.position.column + start, length=end - start)

    def variables(self) -> list[tuple[str, Position]]:
        return [(match[1], self.at(*match.span())) for match in re.finditer(r"\$([A-Za-z]\w*)", self.text)]


@dataclass(frozen=True, slots=True)
class MappingValue:
    """Only fields that an op declares so are mappings. Anywhere else, a mapping is a layer."""

    position: Position
    entries: "Entries"


@dataclass(frozen=True, slots=True)
class ListValue:
    position: Position
    items: tuple["Value", ...]


# A name, a computed index, or the bounds of a slice.
PathPart: TypeAlias = str | Expression | tuple[Expression | None, ...]


class Stride(NamedTuple):
    """The `@16` or `@~16` of a path."""

    position: Position
    value: Expression
    nearest: bool


@dataclass(frozen=True, slots=True)
class Reference:
    """A path to a tensor or layer, such as `down[-1 - $i].skip`, `pool[:]` or `backbone@16`."""

    position: Position
    text: str
    parts: tuple[PathPart, ...]
    stride: Stride | None = None

    @property
    def has_slice(self) -> bool:
        return any(isinstance(part, tuple) for part in self.parts)


@dataclass(frozen=True, slots=True)
class PathPattern:
    """The paths that `at` or `until` means, such as `stage[2:].block[-1]`. That of `until` may be just a stride."""

    position: Position
    text: str
    parts: tuple[PathPart, ...]
    stride: Stride | None = None


class Entry(NamedTuple):
    """A value in a mapping, with the position of its key."""

    position: Position
    value: "Value"


Entries: TypeAlias = Mapping[str, Entry]


@dataclass(frozen=True, slots=True)
class Loop:
    """`repeat: count`, or `for: lists`."""

    position: Position
    count: "Value | None" = None
    lists: Entries = field(default_factory=dict)
    spared: frozenset[str] = frozenset()  # The variables of the layers that edits have taken out of it.


@dataclass(frozen=True, slots=True)
class Call:
    """An op, a block, or with a key such as `$act`, the layer in a parameter."""

    key: str
    arguments: Entries = field(default_factory=dict)
    first: "Value | None" = None  # A bare argument, which sets the first field.
    is_op: bool = False  # It means the op, even if another file has a block of that name.
    is_branch: bool = False  # It is written as a whole branch, and not in a branch's list.
    edits: tuple["Edit", ...] = ()  # Those that are aimed at this very run of it.


@dataclass(frozen=True, slots=True)
class Construct:
    """Anything that holds layers. A group has the key `layers`."""

    key: str
    layers: tuple["Layer", ...]
    fields: Entries = field(default_factory=dict)
    fan_out: Loop | None = None  # For a join with one branch per pass.

    @property
    def type(self) -> ConstructType:
        return CONSTRUCTS[self.key]

    @property
    def has_branches(self) -> bool:
        """Whether `layers` are branches, each a group, rather than a chain."""
        return self.type.form == "branches" and self.fan_out is None


@dataclass(frozen=True, slots=True)
class Reuse:
    key: ClassVar[str] = "reuse"
    target: "Value"


@dataclass(frozen=True, slots=True)
class Pick:
    key: ClassVar[str] = "pick"
    member: "Value"


@dataclass(frozen=True, slots=True, eq=False)
class Subnetwork:
    """A spec as a layer. It is parsed when `extends` is known, since the inherited blocks decide what its keys mean."""

    key: ClassVar[str] = "network"
    position: Position
    extends: "Value | None"
    params: Entries
    until: "Value | PathPattern | None"
    table: "YamlMapping"  # Its other keys.
    loaded: dict[tuple[Word, ...], "Spec | SpecError"] = field(default_factory=dict)  # By what it extends.

    @property
    def specs(self) -> dict[tuple[Word, ...], "Spec"]:
        return {parents: spec for parents, spec in self.loaded.items() if isinstance(spec, Spec)}


Body: TypeAlias = Call | Construct | Reuse | Pick | Subnetwork | Invalid | None  # None is a lone `from`.


@dataclass(frozen=True, slots=True)
class Layer:
    position: Position  # Of its key.
    name: str
    body: Body
    named: bool = False  # Whether the name was written.
    when: "Value | None" = None
    reads: "Value | None" = None  # `from`
    loop: Loop | None = None
    inherited: bool = False  # An edit changed its list and left its name as it was.
    inserted: bool = False
    edits: tuple["Edit", ...] = ()  # Those that change it while it runs, in order.
    # For a layer that was inserted with `at`: each such edit, with the name of the layer that it was put beside.
    only_at: tuple[tuple["Edit", str], ...] = ()
    extent: Extent | None = None  # A layer that nobody wrote has none.


@dataclass(frozen=True, slots=True, eq=False)
class Edit:
    position: Position  # Of its target.
    action: str
    target: str  # A path, or with `every` the key of an op or block.
    every: bool = False
    is_op: bool = False  # Whether that key is an op's.
    block: Word | None = None  # `in`
    at: PathPattern | None = None
    extent: Extent | None = None
    layers: tuple[Layer, ...] = ()  # Not yet numbered. A replacement is one layer, which may be a group.
    fields: Entries = field(default_factory=dict)  # `set`
    # The rest is known once it is applied.
    number: int = 0  # Its place among the spec's edits, from 1.
    path: tuple[str, ...] = ()  # The target's whole path.
    target_position: Position | None = None  # Where the target is written.
    is_own: bool = False  # It is not inherited, so it must have an effect.

    @property
    def is_deferred(self) -> bool:
        """Whether it takes effect while the spec runs, since the text alone does not show its places or fields."""
        return self.every or self.at is not None or self.action == "change"


Value: TypeAlias = Constant | Expression | Text | ListValue | MappingValue | Reference | Layer | Invalid


@dataclass(frozen=True)
class Block:
    position: Position
    params: Entries
    layers: tuple[Layer, ...]
    description: str = ""
    extent: Extent | None = None
    standard: bool = False  # Shipped with the package, and not edited.
    broken: bool = False  # It could not be parsed, so its calls cannot be checked.
    spared: frozenset[str] = frozenset()  # The variables of the layers that edits have taken out of it.

    def with_layers(self, layers: tuple[Layer, ...], spared: frozenset[str]) -> "Block":
        """The block after an edit, which makes even a standard block the spec's own."""
        edited = Block(self.position, self.params, layers, self.description, self.extent)
        return replace(edited, broken=self.broken, spared=self.spared | spared)

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(name for name, entry in self.params.items() if is_required(entry.value))


class Replay(NamedTuple):
    """What the writer needs: the layers and blocks before the first deferred edit, and the edits from that one on."""

    layers: tuple[Layer, ...]
    blocks: Mapping[str, Block]
    edits: tuple[Edit, ...]


@dataclass(frozen=True, eq=False)
class Spec:
    """A spec with its `extends`, edits and overrides applied, and nothing evaluated."""

    position: Position
    name: str
    description: str
    source: str
    inputs: Entries  # A single unnamed input is called `input`.
    params: Entries
    defaults: Mapping[str, Entries]
    blocks: Mapping[str, Block]  # The standard ones included.
    layers: tuple[Layer, ...]
    train: Entries
    edits: tuple[Edit, ...]  # Those that still have their place.
    replay: Replay
    overrides: Mapping[str, str]  # The params that were set from outside, as text.
    enclosing: tuple[str, ...]  # For a `network`, where it and those round it are written.
    # What the file itself and the overrides set, as opposed to what was inherited. Each must have an effect.
    own_params: Mapping[str, Position]
    own_defaults: Mapping[str, Position]
    own_blocks: tuple[str, ...]  # Those with a name that is not inherited.


def automatic_name(key: str | None) -> str:
    """The name of an unnamed layer before its list numbers it. A lone `from` has no key."""
    if key is None:
        return "ref"
    return "group" if key == "layers" else key.removeprefix("$")


def is_required(value: Value) -> bool:
    return isinstance(value, Constant) and value.value == "required"


def walk(layers: tuple[Layer, ...], prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Layer]]:
    """Every layer as written, with the path that an edit would use."""
    for layer in layers:
        yield (*prefix, layer.name), layer
        if isinstance(layer.body, Construct):
            yield from walk(layer.body.layers, (*prefix, layer.name))
