"""What was added, removed and changed between two graphs, told once per block."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from archspec.analysis.alignment import pair_nodes, settings, written
from archspec.analysis.changes import Change, Detail, LocalChange, Status, describe, group_changes
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.ops.base import show_shape


@dataclass(frozen=True)
class Marks:
    """What a diagram of the second graph points out, by node id."""

    added: frozenset[int] = frozenset()
    changed: Mapping[int, str] = field(default_factory=dict)
    removed: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # The layers that used to follow the node.
    caption: str = ""
    changes: Sequence[Change] = ()  # The same, told once per block.
    anchors: Mapping[str, int] = field(default_factory=dict)  # By a removed layer's path, the node that it followed.


class Difference:
    """Two graphs with their nodes paired."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.forward = pair_nodes(before, after)
        self.backward = {new: old for old, new in self.forward.items()}
        self._old_origins, self._new_origins = _origins(before, self.forward), _origins(after, self.backward)

    @cached_property
    def changed(self) -> dict[int, tuple[Detail, ...]]:
        """For each node of the second graph that is set or wired otherwise than in the first, how."""
        details = {new.id: tuple(self._details(old, new)) for old, new in self.pairs() if new.inputs}
        return {id: found for id, found in details.items() if found}

    def pairs(self) -> Iterator[tuple[Node, Node]]:
        return ((self.before.nodes[old], self.after.nodes[new]) for new, old in sorted(self.backward.items()))

    def cost(self, old: Node, new: Node) -> tuple[int, int]:
        """The change in parameters and in MACs from a node to its partner."""
        return self.after.parameters(new) - self.before.parameters(old), self.after.macs(new) - self.before.macs(old)

    @cached_property
    def resized(self) -> list[tuple[Node, Node]]:
        """The layers that stay as they are, but whose cost follows from a change elsewhere."""
        return [(old, new) for old, new in self.pairs() if new.id not in self.changed and any(self.cost(old, new))]

    @cached_property
    def moved(self) -> list[tuple[Node, Node]]:
        """The layers whose stored weights have other keys."""
        moved = ((old, new) for old, new in self.pairs() if old.path != new.path and new.inputs)
        return [(old, new) for old, new in moved if self.before.parameters(old) and self.after.parameters(new)]

    @cached_property
    def interface(self) -> list[Detail]:
        """The changes to the inputs and outputs."""
        old, new = _interface(self.before), _interface(self.after)
        details = [Detail(name, new.get(name), old.get(name)) for name in old | new if old.get(name) != new.get(name)]
        sources = {output.name: output.node for output in self.before.outputs}
        for output in self.after.outputs:
            if output.name in sources and not self._same_source(sources[output.name], output.node):
                paths = self.after.nodes[output.node].path, self.before.nodes[sources[output.name]].path
                details.append(Detail(f"source of {output.name}", *paths))
        return details

    @cached_property
    def changes(self) -> list[Change]:
        """The edits grouped by where they are written, in the order of the network."""
        return group_changes(self._edits())

    def marks(self, caption: str = "") -> Marks:
        removed: defaultdict[int, tuple[str, ...]] = defaultdict(tuple)
        anchors = {}
        for edit in _unpaired(self.before, self.forward, self.before.root, "removed"):
            anchor = anchors[edit.scope.path] = self._anchor(edit)
            removed[anchor] += (edit.layer,)
        added = frozenset(node.id for node in self.after.nodes if node.id not in self.backward)
        changed = {id: describe([details]) for id, details in self.changed.items()}
        for old, new in self.pairs():
            if not new.inputs and old.shape != new.shape:
                changed[new.id] = f"{show_shape(old.shape)} → {show_shape(new.shape)}"
        return Marks(added, changed, dict(removed), caption, self.changes, anchors)

    def _edits(self) -> list[LocalChange]:
        removed = _unpaired(self.before, self.forward, self.before.root, "removed")
        added = _unpaired(self.after, self.backward, self.after.root, "added")
        placed = [(self._anchor(edit) + 0.5, edit) for edit in removed]
        placed += [(edit.scope.stop - 1, edit) for edit in added]
        for old, new in self.pairs():
            if details := self.changed.get(new.id):
                placed.append((new.id, LocalChange("changed", new.scope, new.op.key, details, *self.cost(old, new))))
        return [edit for _, edit in sorted(placed, key=lambda entry: entry[0])]

    def _anchor(self, removed: LocalChange) -> int:
        """The node of the second graph that a removed layer came after."""
        origins = self._old_origins[removed.scope.stop - 1]
        return self.forward[max(origins)] if origins else 0

    def _same_source(self, old: int, new: int) -> bool:
        """Whether two tensors come from the same node, looking through the layers that were added or removed."""
        return any(self.forward[origin] in self._new_origins[new] for origin in self._old_origins[old])

    def _fields(self, old: Node, new: Node) -> Iterator[Detail]:
        former, now = settings(self.before, old), settings(self.after, new)
        if old.op.key != new.op.key:
            yield Detail("op", new.op.key, old.op.key)
        before, after = written(old.op), written(new.op)
        for name, value in now.items():
            if name not in former:
                if name in written(new.op, with_defaults=False):
                    yield Detail(name, after[name])
            elif value != former[name] and before[name] != after[name]:
                yield Detail(name, *("default" if each[name] is None else each[name] for each in (after, before)))
        if old.op.key == new.op.key:
            yield from (Detail(name, "none", value) for name, value in before.items() if name not in now)

    def _details(self, old: Node, new: Node) -> Iterator[Detail]:
        if old.op != new.op:
            yield from self._fields(old, new)
        if len(old.inputs) != len(new.inputs):
            yield Detail("inputs", len(new.inputs), len(old.inputs))
        elif not all(map(self._same_source, old.inputs, new.inputs)):
            yield Detail("reads", _sources(self.after, new), _sources(self.before, old))
        if (None if old.shares is None else self.forward.get(old.shares, -1)) != new.shares:
            yield Detail("weights", _owner(self.after, new), _owner(self.before, old))


def _origins(graph: Graph, paired: Collection[int]) -> list[frozenset[int]]:
    """For each node, the nearest paired nodes that it is computed from; for a paired node, itself."""
    origins: list[frozenset[int]] = []
    for node in graph.nodes:
        sources = (origins[source] for source in node.inputs)
        origins.append(frozenset([node.id]) if node.id in paired else frozenset().union(*sources))
    return origins


def _unpaired(graph: Graph, paired: Collection[int], scope: Scope, status: Status) -> Iterator[LocalChange]:
    """The largest layers that have no node in the other graph, and the joins that have none."""
    sign = 1 if status == "added" else -1
    for child in scope.layers:
        last = graph.nodes[child.stop - 1]
        if not any(id in paired for id in child.node_ids):
            parameters, macs = graph.costs(child)
            yield LocalChange(status, child, _label(child), _fields(graph, child), sign * parameters, sign * macs)
            continue
        yield from _unpaired(graph, paired, child, status)
        if last.scope is child and last.id not in paired:
            yield LocalChange(status, child, last.op.key, (Detail("reads", _sources(graph, last)),), 0, 0)


def _label(scope: Scope) -> str:
    if scope.kind not in ("group", "loop"):
        return scope.label
    labels = list(dict.fromkeys(_label(child) for child in scope.layers))
    return ", ".join(labels[:3]) + (", ..." if len(labels) > 3 else "")


def _fields(graph: Graph, scope: Scope) -> tuple[Detail, ...]:
    """What tells a layer from others of its kind."""
    last = graph.nodes[scope.stop - 1]
    if scope.kind == "block":
        arguments = (scope.arguments or {}).items()
        return tuple(Detail(name, value) for name, value in arguments if type(value) in (int, float, str))
    if len(scope.node_ids) > 1 or last.scope is not scope:
        return ()
    reads = (Detail("reads", _sources(graph, last)),) if len(last.inputs) > 1 else ()
    return (*(Detail(name, value) for name, value in written(last.op, with_defaults=False).items()), *reads)


def _sources(graph: Graph, node: Node) -> str:
    """A node's inputs by the names that its own layer knows them under."""
    around = set(node.scope.lineage())
    names = []
    for source in (graph.nodes[id] for id in node.inputs):
        outside = [scope for scope in source.scope.lineage() if scope not in around]
        whole = [scope for scope in outside if scope.output == source.id]
        parts = [scope.name for scope in reversed(outside[max(len(whole) - 1, 0) :])]
        if parts and parts[0].isdigit() and outside[-1].parent is not None:
            parts.insert(0, outside[-1].parent.name)
        names.append(".".join(parts) or source.path)
    return " and ".join(names) if len(names) < 4 else f"{len(names)} tensors"


def _owner(graph: Graph, node: Node) -> str:
    return "its own" if node.shares is None else f"those of {graph.nodes[node.shares].path}"


def _interface(graph: Graph) -> dict[str, str]:
    entries = {
        "input" if node.path == "input" else f"input {node.path}": show_shape(node.shape) for node in graph.inputs
    }
    for output in graph.outputs:
        notes = [show_shape(graph.nodes[output.node].shape)]
        if output.training_only:
            notes.append("training only")
        if output.loss_weight != 1:
            notes.append(f"loss weight {output.loss_weight:g}")
        entries[f"output {output.name}"] = ", ".join(notes)
    return entries
