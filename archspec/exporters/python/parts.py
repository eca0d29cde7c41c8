"""What each scope reads and gives, and from that the form that it takes in Python.

Forms follow from the nodes' real inputs and never from the construct alone: a group that a reference reaches into
is no `Chain`, and is written out in the `forward` of the class round it.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from archspec.backend.lowering import Construction, lower
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.ops.joins import Join

Form = Literal[
    "absent",  # It makes no node.
    "layer",  # One op.
    "container",  # An expression such as `Add(main=..., shortcut=...)`, with one input and one result.
    "class",  # A class of its own, which takes `inputs` and returns `results`.
    "again",  # A second call of `original`.
    "inline",  # Statements in the `forward` of the class round it.
]

NO_PREVIOUS = -1  # Stands among the inputs of a cascade's first slice.
_JOINS = {"add": "Add", "multiply": "Multiply", "concat": "Concat"}
_LEADS = {"split": "part", "dense_block": "input"}
_DEEPEST = 6  # Expressions nest no deeper; what lies below becomes a class.


@dataclass(eq=False, slots=True)
class Part:
    """A scope. The op that starts a slice or a dense copy belongs to the construct, and not to the copy."""

    scope: Scope
    kind: str  # The scope's, or for a reuse its original's.
    start: int
    input: int
    children: list["Part"]
    own: list[Node]  # The nodes that are in no child.
    inputs: list[int] = field(default_factory=list)  # The outer nodes that it reads, `input` first.
    results: list[int] = field(default_factory=list)  # Its nodes that are read later, the scope's output first.
    first_owner: int = 0  # The earliest node whose weights it uses.
    form: Form = "absent"
    container: str = ""
    original: "Part | None" = None
    height: int = 0

    @property
    def name(self) -> str:
        return self.scope.name

    @property
    def site(self) -> object:
        """The same for every run of one layer as written."""
        return self.scope.position, self.kind, self.name.isdigit()

    @property
    def has_passes(self) -> bool:
        return _has_passes(self.scope)

    @property
    def is_plain(self) -> bool:
        """Whether it is absent, or a module of its own from one tensor to one."""
        if self.form == "layer":
            return len(self.own[0].inputs) == 1
        return self.form == "absent" or (
            self.form in ("container", "class") and len(self.inputs) == len(self.results) == 1
        )


def read_parts(graph: Graph) -> Part:
    """The part for the whole network."""
    reader = _Reader(graph)
    reader.read()
    # All runs of a layer take the form that its most demanding run needs, so that they can share a class.
    return reader.read()


def last_readers(graph: Graph) -> list[int]:
    """For each node, the last node that reads it; beyond all nodes for an output."""
    readers = [graph.last_use.get(node.id, -1) for node in graph.nodes]
    for output in graph.outputs:
        readers[output.node] = len(graph.nodes)
    return readers


def _kind(scope: Scope) -> str:
    while scope.reuses is not None:
        scope = scope.reuses
    return scope.kind


def _has_passes(scope: Scope) -> bool:
    """Whether the children are runs of one text, numbered from 0."""
    first, last = scope.children.get("0"), scope.children.get(str(len(scope.children) - 1))
    if first is None or last is None or (_kind(scope) in (*_JOINS, "bundle") and first.position != last.position):
        return False
    return all(name == str(index) for index, name in enumerate(scope.children))


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers = graph, last_readers(graph)
        self.inline_sites: set[object] = set()
        self.cascade_sites: set[object] = set()
        self.parts: dict[Scope, Part] = {}

    def read(self) -> Part:
        self.parts = {}
        pending = [(self.graph.root, False, False)]
        while pending:  # Children first and in order, without recursion: scopes nest hundreds deep.
            scope, is_pass, is_ready = pending.pop()
            if not is_ready:
                passes = _has_passes(scope)
                pending += [
                    (scope, is_pass, True),
                    *((child, passes, False) for child in reversed(scope.children.values())),
                ]
                continue
            part = self.parts[scope] = self.measured(scope)
            part.form = self.form(part, is_pass)
            if part.form == "inline":
                self.inline_sites.add(part.site)
        return self.parts[self.graph.root]

    def measured(self, scope: Scope) -> Part:
        children = [self.parts[child] for child in scope.children.values()]
        start, stop, input = scope.start, scope.stop, scope.input
        if scope.parent is None:
            start, stop = len(self.graph.inputs), len(self.graph.nodes)
        elif children and children[0].name == _LEADS.get(_kind(scope.parent)):
            lead = children.pop(0).scope
            start, input = lead.stop, lead.output
        edges = [start, *(edge for child in children for edge in (child.start, child.scope.stop)), stop]
        own = [node for low, high in zip(edges[::2], edges[1::2], strict=True) for node in self.graph.nodes[low:high]]
        part = Part(scope, _kind(scope), start, input, children, own)

        read = itertools.chain(*(child.inputs for child in children), *(node.inputs for node in own))
        given = scope.inputs if input == scope.input else (input,)
        part.inputs = _in_order(dict.fromkeys(id for id in read if 0 <= id < start), given)
        made = itertools.chain(*(child.results for child in children), (node.id for node in own))
        part.results = _in_order(sorted(id for id in made if self.readers[id] >= stop), scope.outputs)
        part.first_owner = min([start, *(child.first_owner for child in children), *map(self.owner, own)])
        part.height = 1 + max((child.height for child in children if child.form != "class"), default=-1)
        return part

    def owner(self, node: Node) -> int:
        """The node whose stored tensors this one uses. A layer that has none is as good as its twin."""
        return self.graph.owner(node).id if node.shares is not None and self.graph.stored(node) else node.id

    def form(self, part: Part, is_pass: bool) -> Form:
        if part.scope.parent is None:
            return "class"
        if part.start == part.scope.stop:
            return "absent"
        if part.first_owner < part.start:
            part.original = self.original(part)
            return "inline" if part.original is None else "again"
        if not part.children:
            return "inline" if isinstance(part.own[0].op, Join) else "layer"
        if part.kind == "block":
            return "class"
        part.container = self.container(part) if part.site not in self.inline_sites else ""
        first, *others = [child for child in part.children if child.kind != "pick"]
        if _kind(part.scope.parent) == "bundle" and len(part.inputs) > 1:
            wants_class = False  # Each branch reads the members in a way of its own.
        elif first.name.isdigit():  # A class would have to reach its members by number.
            wants_class = is_pass and not part.container
        elif is_pass and part.container == "Chain":
            wants_class = bool(others) or first.kind not in ("op", "block")
        else:
            wants_class = is_pass or part.height >= _DEEPEST
        return "class" if wants_class else "container" if part.container else "inline"

    def original(self, part: Part) -> Part | None:
        """The earlier module, if any, whose call computes just what this part does."""
        if not part.children:
            return self.parts[self.graph.nodes[part.first_owner].scope]
        original = self.parts.get(part.scope.reuses) if part.scope.reuses else None
        original = original and (original.original or original)
        if original is None or not original.is_plain or len(part.inputs) != 1:
            return None
        offset, nodes = part.start - original.start, self.graph.nodes
        if part.scope.stop - offset != original.scope.stop or part.results != [id + offset for id in original.results]:
            return None
        for first in nodes[original.start : original.scope.stop]:
            second = nodes[first.id + offset]
            inputs = tuple(id + offset if id >= original.start else part.inputs[0] for id in first.inputs)
            if second.inputs != inputs or second.op != first.op or not self.is_same_layer(first, second):
                return None
        return original

    def is_same_layer(self, first: Node, second: Node) -> bool:
        if self.owner(second) != second.id:
            return self.owner(second) == self.owner(first)
        if isinstance(first.op, Join):
            return True
        ours, theirs = (_recipe(lower(node.op, *self.graph.input_shapes(node))) for node in (first, second))
        return not self.graph.stored(second) and ours == theirs

    def container(self, part: Part) -> str:
        """The container that computes just what the part does, or an empty name."""
        if len(part.inputs) != 1 or len(part.results) != 1:
            return ""
        if part.kind == "split" and self.is_split(part):
            return "Cascade" if part.site in self.cascade_sites else "Split"
        if not all(child.is_plain for child in part.children):
            return ""
        if part.kind == "dense_block" and _is_dense(part):
            return "DenseBlock"
        if part.kind in _JOINS and _is_join(part):
            return _JOINS[part.kind]
        return "Chain" if _is_chain(part) else ""

    def is_split(self, part: Part) -> bool:
        """Whether each copy reads only its slice and the result before. If any does the latter, all are given it."""
        if len(part.own) != len(part.children) + 1 or part.results != [part.own[-1].id]:
            return False
        *slices, join = part.own
        offered = [[node.id, previous] for node, previous in zip(slices, (NO_PREVIOUS, *join.inputs), strict=False)]
        for copy, inputs, result in zip(part.children, offered, join.inputs, strict=True):
            fits = set(copy.inputs) <= set(inputs) and (copy.results or inputs[:1]) == [result]
            if not fits or copy.form in ("inline", "again"):
                return False
        if any(set(copy.inputs) - {inputs[0]} for copy, inputs in zip(part.children, offered, strict=True)):
            self.cascade_sites.add(part.site)
        if part.site in self.cascade_sites:
            for copy, inputs in zip(part.children, offered, strict=True):
                copy.form, copy.container, copy.inputs, copy.results = "class", "", inputs, copy.results or inputs[:1]
        return True


def _in_order(ids: Iterable[int], first: Sequence[int]) -> list[int]:
    """Those that are among `first` lead, in its order."""
    places = {id: place for place, id in enumerate(first)}
    return sorted(ids, key=lambda id: places.get(id, len(first)))


def _recipe(value: object) -> object:
    """A construction in a form that can be compared."""
    if not isinstance(value, Construction):
        return value
    return value.function, [*map(_recipe, value.arguments)], {key: _recipe(one) for key, one in value.options.items()}


def _result(child: Part, source: int) -> int | None:
    """What a plain child gives when it is called on `source`, if that is what it reads."""
    return source if child.form == "absent" else child.results[0] if child.inputs == [source] else None


def _is_chain(part: Part) -> bool:
    current: int | None = part.inputs[0]
    for child in part.children:
        current = None if current is None else _result(child, current)
    return not part.own and part.results == [current]


def _is_join(part: Part) -> bool:
    branches = tuple(_result(child, part.inputs[0]) for child in part.children)
    if not part.own:  # One live branch.
        return branches == tuple(part.results)
    return part.results == [part.own[0].id] and part.own[0].inputs == branches


def _is_dense(part: Part) -> bool:
    if len(part.own) != len(part.children):
        return False
    features: tuple[int | None, ...] = (part.inputs[0],)
    current = part.inputs[0]
    for copy, concat in zip(part.children, part.own, strict=True):
        features += (_result(copy, current),)
        if concat.inputs != features:
            return False
        current = concat.id
    return part.results == [current]
