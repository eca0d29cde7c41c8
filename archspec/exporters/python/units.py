"""Works out what each scope reads and gives, and from that the form that it takes in Python.

    add: {main: [conv, relu], shortcut: identity}   ->   Add(main=Chain(conv=..., relu=...), shortcut=nn.Identity())

A form follows from the nodes' real inputs, and never from the construct alone. If a later layer had `from: conv`,
that sum could be no container, and would be written out in the `forward` of the class round it.
"""

from collections.abc import Iterable, Iterator, Sequence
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
    "reuse",  # A second call of `original`.
    "inline",  # Statements in the `forward` of the class round it.
]

NO_PREVIOUS = -1  # Stands among the inputs of a cascade's first slice, which has no result before it.
_JOIN_CONTAINERS = {"add": "Add", "multiply": "Multiply", "concat": "Concat"}
_LEADING_OPS = {"slice": "part", "copy": "input"}  # The op with which a split's slice or a dense block's copy starts.
_DEEPEST = 6  # Containers nest no deeper; what lies below becomes a class.


@dataclass(eq=False, slots=True)
class Unit:
    """A scope as Python sees it. The op that starts a slice or a dense copy belongs to the construct round it."""

    scope: Scope
    start: int  # Its first node.
    children: list["Unit"]
    own_nodes: list[Node]  # Those that are in no child.
    inputs: list[int] = field(default_factory=list)  # The outer nodes that it reads, the scope's input first.
    results: list[int] = field(default_factory=list)  # Its nodes that are read later, the scope's output first.
    first_owner: int = 0  # The earliest node whose weights it uses.
    height: int = 0  # How deep containers would nest in it.
    form: Form = "absent"
    container: str = ""
    original: "Unit | None" = None

    @property
    def name(self) -> str:
        return self.scope.name

    @property
    def kind(self) -> str:
        return self.scope.construct

    @property
    def site(self) -> object:
        """A value that is the same for every run of one layer as it is written."""
        return self.scope.position, self.kind, self.scope.index is None

    @property
    def arguments(self) -> Sequence[int]:
        """The nodes that its module is called with. An op may read one node twice."""
        return self.inputs if self.children else self.own_nodes[0].inputs

    @property
    def is_plain(self) -> bool:
        """Whether it is absent, or a module of its own from one tensor to one."""
        if self.form == "layer":
            return len(self.arguments) == 1
        if self.form in ("container", "class"):
            return len(self.inputs) == len(self.results) == 1
        return self.form == "absent"


def find_units(graph: Graph) -> Unit:
    """Gives the unit for the whole network."""
    finder = _UnitFinder(graph)
    # The first round learns which form the most demanding run of each layer needs. In the second, all runs take
    # that form, so that they can share a class.
    finder.find()
    return finder.find()


def last_readers(graph: Graph) -> list[int]:
    """Gives for each node the last node that reads it, and for an output a number beyond all nodes."""
    readers = [graph.last_use.get(node.id, -1) for node in graph.nodes]
    for output in graph.outputs:
        readers[output.node] = len(graph.nodes)
    return readers


def has_passes(scope: Scope) -> bool:
    """Tells whether the children are runs of one text, numbered from 0, as those of a loop are."""
    children = list(scope.children.values())
    if not children or any(child.index != place for place, child in enumerate(children)):
        return False
    return children[0].role != "branch" or children[0].position == children[-1].position


def _children_first(root: Scope) -> Iterator[Scope]:
    """Yields the scopes in order, each after its children. Scopes nest hundreds deep, so this does not recurse."""
    backwards = []
    pending = [root]
    while pending:
        backwards.append(pending.pop())
        pending += backwards[-1].children.values()
    return reversed(backwards)


class _UnitFinder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.last_readers = last_readers(graph)
        self.passes = {child for scope in graph.root.walk() if has_passes(scope) for child in scope.children.values()}
        self.inline_sites: set[object] = set()
        self.cascade_sites: set[object] = set()
        self.units: dict[Scope, Unit] = {}

    def find(self) -> Unit:
        self.units = {}
        for scope in _children_first(self.graph.root):
            unit = self.units[scope] = self._unit(scope)
            unit.form = self._form(unit)
            if unit.form == "inline":
                self.inline_sites.add(unit.site)
        return self.units[self.graph.root]

    def _unit(self, scope: Scope) -> Unit:
        children = [self.units[child] for child in scope.children.values()]
        start, stop, given = scope.start, scope.stop, scope.inputs
        if scope.role == "root":
            start, stop = len(self.graph.inputs), len(self.graph.nodes)
        elif children and children[0].name == _LEADING_OPS.get(scope.role):
            leading = children.pop(0).scope
            start, given = leading.stop, leading.outputs

        own_nodes: list[Node] = []
        position = start
        read: list[int] = []
        made: list[int] = []
        for child in children:
            own_nodes += self.graph.nodes[position : child.start]
            position = child.scope.stop
            read += child.inputs
            made += child.results
        own_nodes += self.graph.nodes[position:stop]
        for node in own_nodes:
            read += node.inputs
            made.append(node.id)

        unit = Unit(scope, start, children, own_nodes)
        unit.inputs = _led_by(given, dict.fromkeys(id for id in read if NO_PREVIOUS < id < start))
        unit.results = _led_by(scope.outputs, sorted(id for id in made if self.last_readers[id] >= stop))
        unit.first_owner = min([start, *(child.first_owner for child in children), *map(self._owner, own_nodes)])
        unit.height = max((child.height + 1 for child in children if child.form != "class"), default=0)
        return unit

    def _owner(self, node: Node) -> int:
        """Gives the node whose stored tensors this one uses. A layer that has none can simply be made again."""
        return self.graph.owner(node).id if node.shares is not None and self.graph.stored(node) else node.id

    def _form(self, unit: Unit) -> Form:
        if unit.scope.role == "root":
            return "class"
        if unit.start == unit.scope.stop:
            return "absent"
        if unit.first_owner < unit.start:
            unit.original = self._original(unit)
            return "inline" if unit.original is None else "reuse"
        if not unit.children:
            return "inline" if isinstance(unit.own_nodes[0].op, Join) else "layer"
        if unit.kind == "block":
            return "class"
        if unit.site not in self.inline_sites:
            unit.container = self._container(unit)
        if self._wants_class(unit):
            return "class"
        return "container" if unit.container else "inline"

    def _wants_class(self, unit: Unit) -> bool:
        """A pass of a loop is a class, so that the loop can be a comprehension, unless a container says it as well."""
        is_pass, parent = unit.scope in self.passes, unit.scope.parent
        first, *others = [child for child in unit.children if child.kind != "pick"]
        if parent is not None and parent.construct == "bundle" and len(unit.inputs) > 1:
            return False  # Each branch reads the members in a way of its own.
        if first.scope.index is not None:  # A class would have to reach its members by number.
            return is_pass and not unit.container
        if is_pass and unit.container == "Chain":
            return bool(others) or first.kind not in ("op", "block")
        return is_pass or unit.height >= _DEEPEST

    def _original(self, unit: Unit) -> Unit | None:
        """Finds the earlier module, if any, whose call computes just what this unit does."""
        if not unit.children:
            return self.units[self.graph.nodes[unit.first_owner].scope]
        reused = self.units.get(unit.scope.reuses) if unit.scope.reuses else None
        if reused is None:
            return None
        original = reused.original or reused
        is_callable = original.is_plain and len(unit.inputs) == 1
        return original if is_callable and self._repeats(unit, original) else None

    def _repeats(self, unit: Unit, original: Unit) -> bool:
        """Tells whether a unit has the nodes of another, one for one, with the same weights and wiring."""
        offset = unit.start - original.start
        if unit.scope.stop != original.scope.stop + offset or unit.results != [id + offset for id in original.results]:
            return False
        for first in self.graph.nodes[original.start : original.scope.stop]:
            second = self.graph.nodes[first.id + offset]
            inputs = tuple(id + offset if id >= original.start else unit.inputs[0] for id in first.inputs)
            if second.inputs != inputs or second.op != first.op or not self._is_same_layer(first, second):
                return False
        return True

    def _is_same_layer(self, first: Node, second: Node) -> bool:
        if self._owner(second) != second.id:
            return self._owner(second) == self._owner(first)
        if isinstance(first.op, Join):
            return True
        if self.graph.stored(second):
            return False
        first_layer = lower(first.op, *self.graph.input_shapes(first))
        second_layer = lower(second.op, *self.graph.input_shapes(second))
        return _comparable(first_layer) == _comparable(second_layer)

    def _container(self, unit: Unit) -> str:
        """Gives the name of the container that computes just what the unit does, if there is one."""
        if len(unit.inputs) != 1 or len(unit.results) != 1:
            return ""
        if unit.kind == "split" and _is_split(unit):
            return self._split_container(unit)
        if not all(child.is_plain for child in unit.children):
            return ""
        if unit.kind == "dense_block" and _is_dense_block(unit):
            return "DenseBlock"
        if unit.kind in _JOIN_CONTAINERS and _is_join(unit):
            return _JOIN_CONTAINERS[unit.kind]
        return "Chain" if _is_chain(unit) else ""

    def _split_container(self, split: Unit) -> str:
        """If any slice reads the result before its own, as in Res2Net, then all become classes that are given it."""
        offered = _offered_to_slices(split)
        if any(set(copy.inputs) - {part} for copy, (part, _) in offered.items()):
            self.cascade_sites.add(split.site)
        if split.site not in self.cascade_sites:
            return "Split"
        for copy, (part, previous) in offered.items():
            copy.form = "class"
            copy.container = ""
            copy.inputs = [part, previous]
            copy.results = copy.results or [part]
        return "Cascade"


def _led_by(leaders: Sequence[int], ids: Iterable[int]) -> list[int]:
    """Sorts those `ids` that are among the `leaders` to the front, in the leaders' order."""
    places = {id: place for place, id in enumerate(leaders)}
    return sorted(ids, key=lambda id: places.get(id, len(leaders)))


def _comparable(value: object) -> object:
    if not isinstance(value, Construction):
        return value
    options = {name: _comparable(option) for name, option in value.options.items()}
    return value.function, [_comparable(argument) for argument in value.arguments], options


def _result_on(child: Unit, source: int) -> int | None:
    """Gives the result of a plain child that is called on `source`, or None if that is not what it reads."""
    if child.form == "absent":
        return source
    return child.results[0] if child.inputs == [source] else None


def _is_chain(unit: Unit) -> bool:
    current = unit.inputs[0]
    for child in unit.children:
        result = _result_on(child, current)
        if result is None:
            return False
        current = result
    return not unit.own_nodes and unit.results == [current]


def _is_join(unit: Unit) -> bool:
    branches = tuple(_result_on(child, unit.inputs[0]) for child in unit.children)
    if not unit.own_nodes:  # Only one branch is live.
        return branches == tuple(unit.results)
    join = unit.own_nodes[0]
    return unit.results == [join.id] and join.inputs == branches


def _is_dense_block(unit: Unit) -> bool:
    if len(unit.own_nodes) != len(unit.children):
        return False
    current = unit.inputs[0]
    features: tuple[int | None, ...] = (current,)
    for copy, concat in zip(unit.children, unit.own_nodes, strict=True):
        features += (_result_on(copy, current),)
        if concat.inputs != features:
            return False
        current = concat.id
    return unit.results == [current]


def _offered_to_slices(split: Unit) -> dict[Unit, tuple[int, int]]:
    """Gives for each slice its part of the channels, and the result of the slice before."""
    *parts, concat = split.own_nodes
    previous = [NO_PREVIOUS, *concat.inputs]
    return {copy: (parts[place].id, previous[place]) for place, copy in enumerate(split.children)}


def _is_split(unit: Unit) -> bool:
    """Tells whether each slice reads only its part and the result before, and gives only its own result."""
    if len(unit.own_nodes) != len(unit.children) + 1 or unit.results != [unit.own_nodes[-1].id]:
        return False
    results = unit.own_nodes[-1].inputs
    for (copy, (part, previous)), result in zip(_offered_to_slices(unit).items(), results, strict=True):
        fits = set(copy.inputs) <= {part, previous} and (copy.results or [part]) == [result]
        if not fits or copy.form in ("inline", "reuse"):
            return False
    return True
