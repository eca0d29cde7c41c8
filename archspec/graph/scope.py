"""The tree of layers as they ran, which gives every node its path."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Optional, TypeAlias

from archspec.diagnostics import Position

ScopeKind = Literal[
    "network",  # The root, or a spec that runs as a layer; `label` is then that spec's name.
    "op",  # Holds one node, or none for an identity.
    "group",  # Also a branch, and a pass, slice or dense copy that holds a list of layers.
    "block",  # A call; `label` is the block's name.
    "loop",  # `repeat` or `for`; its children are the passes, named 0, 1, ...
    "concat",  # The children of the three joins are their live branches.
    "add",
    "multiply",
    "bundle",  # Has branches as a join does, but makes no node.
    "pick",  # Gives one member of the bundle that it reads.
    "dense_block",  # Its children are the copies. From the second on, each starts with a concat op named `input`.
    "split",  # Its children are the slices' copies, each of which starts with a slice op named `part`.
    "reuse",  # Holds a second run of the scope `reuses`, whose kind it would otherwise have.
    "head",
    "empty",  # Skipped by `when`, or a lone `from`.
]

# Where a name came from: the spec's text, a count of its list's unnamed layers, or that count before an edit.
Naming = Literal["written", "counted", "inherited"]

# What a scope is to the one that holds it.
Role = Literal[
    "root",
    "layer",  # One of a list.
    "branch",  # Of a join or a bundle.
    "pass",  # Of a loop.
    "copy",  # Of a dense block.
    "slice",  # Of a split.
]
_ROLES_INSIDE: dict[ScopeKind, Role] = {
    "concat": "branch",
    "add": "branch",
    "multiply": "branch",
    "bundle": "branch",
    "loop": "pass",
    "dense_block": "copy",
    "split": "slice",
}

Bundle: TypeAlias = dict[str, int]  # Node ids by the members' names, which for unnamed branches are "0", "1", ...
Tensors: TypeAlias = int | Bundle  # What passes from one layer to the next.


def node_ids_of(tensors: Tensors) -> tuple[int, ...]:
    return (tensors,) if isinstance(tensors, int) else tuple(tensors.values())


class CallSite(NamedTuple):
    block: str
    position: Position


@dataclass(eq=False, slots=True)
class Scope:
    """One run of one layer. Node ids index `Graph.nodes`."""

    name: str
    parent: Optional["Scope"] = field(repr=False)
    position: Position = field(repr=False)  # Where the layer is written: the same for every pass and call.
    reads: Tensors  # After `from`.
    start: int  # The nodes made inside it are range(start, stop).
    stop: int = -1
    gives: Tensors = -1  # What it passes on; for a head, what it reads.
    kind: ScopeKind = "empty"
    naming: Naming = "counted"
    label: str = ""  # The op's key, the block's name, or else the kind.
    arguments: Mapping[str, object] | None = None  # For a block, the values given at the call or by `defaults`.
    params: Mapping[str, object] | None = None  # Those, and the declared defaults that it used.
    inserted: bool = False  # An edit's `insert` put the layer there.
    reuses: Optional["Scope"] = field(default=None, repr=False)
    children: dict[str, "Scope"] = field(default_factory=dict, repr=False)

    @property
    def inputs(self) -> tuple[int, ...]:
        return node_ids_of(self.reads)

    @property
    def outputs(self) -> tuple[int, ...]:
        return node_ids_of(self.gives)

    @property
    def input(self) -> int:
        """The node that it reads; of a bundle, the first."""
        return self.inputs[0]

    @property
    def output(self) -> int:
        """The node that it passes on; of a bundle, the first."""
        return self.outputs[0]

    @property
    def results(self) -> Tensors:
        """What it computes. That is what it `gives`, but for a head, which passes its input on."""
        if self.kind == "head" and self.children:
            return next(reversed(self.children.values())).gives
        return self.gives

    @property
    def original(self) -> "Scope":
        """The scope itself, or for a `reuse`, the one that it runs again."""
        scope = self
        while scope.reuses is not None:
            scope = scope.reuses
        return scope

    @property
    def construct(self) -> ScopeKind:
        """Its kind, or for a `reuse`, the kind of what it runs again."""
        return self.original.kind

    @property
    def role(self) -> Role:
        if self.parent is None:
            return "root"
        return _ROLES_INSIDE.get(self.parent.construct, "layer")

    @property
    def index(self) -> int | None:
        """The number of a pass, a copy, a slice or an unnamed branch: 2 for `stage.2`."""
        return int(self.name) if self.name.isdigit() else None

    @property
    def is_named(self) -> bool:
        """Whether the user chose its name, which is otherwise its key or its number."""
        return self.naming == "written" and self.index is None

    @property
    def layers(self) -> list["Scope"]:
        """The children that made nodes."""
        return [child for child in self.children.values() if child.node_ids]

    def contents(self) -> Iterator["Scope | int"]:
        """What it directly holds, in execution order: its `layers`, and the ids of its own nodes, such as a join."""
        position = self.start
        for child in self.layers:
            yield from range(position, child.start)
            yield child
            position = child.stop
        yield from range(position, self.stop)

    def lineage(self) -> Iterator["Scope"]:
        """This scope and those round it, from the inside out, without the root."""
        scope = self
        while scope.parent is not None:
            yield scope
            scope = scope.parent

    def walk(self) -> Iterator["Scope"]:
        """This scope and all inside it, in execution order."""
        pending = [self]
        while pending:
            scope = pending.pop()
            yield scope
            pending += reversed(scope.children.values())

    @property
    def path(self) -> str:
        names, scope = [], self
        while scope.parent is not None:
            names.append(scope.name)
            scope = scope.parent
        return ".".join(names[::-1])

    @property
    def node_ids(self) -> range:
        return range(self.start, self.stop)

    @property
    def calls(self) -> tuple[CallSite, ...]:
        """The block calls that led here, the innermost first."""
        callers = (scope for scope in self.lineage() if scope is not self and scope.arguments is not None)
        return tuple(CallSite(scope.label, scope.position) for scope in callers)

    @property
    def user_position(self) -> Position:
        """Where the layer is written, or for one inside a standard block, the user's call of that block."""
        return next((scope.position for scope in self.lineage() if not scope.position.source.standard), self.position)
