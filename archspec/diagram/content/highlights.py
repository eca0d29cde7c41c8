"""What a figure points out: some layers, each box's share of a cost, or the changes from another network.

A box whose colour has such a meaning also says it in words, so that nothing is lost in grey print.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from archspec.analysis.differences import Marks
from archspec.diagnostics import ArchspecError, argument, quoted, suggest
from archspec.diagram.content.boxes import Box
from archspec.diagram.content.chart import Chip, Vertex
from archspec.diagram.style import share_color
from archspec.diagram.text import shorten
from archspec.diagram.view import DiagramView
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope

Changes = Mapping[int, Literal["added", "changed"]]  # For each node that differs from another network's.

_MOST_LISTED = 3


class Emphasis:
    """Marks the layers that `--highlight` names and quiets the rest. Without it, it marks what edits inserted."""

    def __init__(self, graph: Graph, view: DiagramView) -> None:
        self._quiets_rest = bool(view.highlight)
        scopes = [scope for name in view.highlight for scope in _scopes_called(graph, name)]
        if not view.highlight and view.color == "kind":
            scopes = [scope for scope in graph.root.walk() if scope.inserted]
        self._nodes = {id for scope in scopes for id in scope.node_ids}

    def check_within(self, scope: Scope) -> None:
        if self._quiets_rest and self._nodes.isdisjoint(scope.node_ids):
            raise ArchspecError(f"what {argument('highlight')} names is not in `{scope.path}`, the part to draw")

    def covers(self, ranges: Sequence[range]) -> bool:
        """Whether all these nodes are marked."""
        return all(self._nodes.issuperset(nodes) for nodes in ranges)

    def apply(self, vertex: Vertex, uses: Sequence[Box]) -> None:
        """Mark or quiet a box. One that holds marked layers among others stays as it is, but for its chips."""
        if not self._nodes:
            return
        ranges = [] if vertex.box.is_end else [use.nodes for use in uses]
        if any(self._nodes.issuperset(nodes) for nodes in ranges):
            vertex.emphasis = "marked"
        elif self._quiets_rest and all(self._nodes.isdisjoint(nodes) for nodes in ranges):
            vertex.emphasis = "quiet"
        elif len(vertex.box.nodes) > 1 and vertex.node in self._nodes:
            vertex.emphasis = "marked"
        else:
            vertex.before = [chip._replace(is_marked=chip.node in self._nodes) for chip in vertex.before]
            vertex.after = [chip._replace(is_marked=chip.node in self._nodes) for chip in vertex.after]


def _scopes_called(graph: Graph, name: str) -> list[Scope]:
    """Every call of the block or op of that name and every layer of that name, or else the layer at that path."""
    by_name: dict[str, list[Scope]] = defaultdict(list)
    for scope in graph.root.walk():
        if scope.node_ids and scope.parent:
            by_name[scope.label].append(scope)
            if scope.is_named:
                by_name[scope.name].append(scope)
    if name in by_name:
        return by_name[name]
    if "." not in name and name not in graph.root.children:
        raise ArchspecError(f"{graph.name} has no block or layer {quoted(name)}: {suggest(name, by_name, 'names')}")
    scope = graph.scope(name)
    if not scope.node_ids:
        raise ArchspecError(f"there is nothing to highlight at `{name}`: it only passes its input on")
    return [scope]


def color_by_share(graph: Graph, vertex: Vertex, uses: Sequence[Box], measure: str) -> None:
    """Colour a box by the share of the network's parameters or MACs that all its uses have together."""

    def cost(nodes: range) -> int:
        parameters, macs = graph.costs(nodes)
        return parameters if measure == "params" else macs

    unit = "params" if measure == "params" else "MACs"
    total = max(1, cost(range(len(graph.nodes))))
    share = sum(cost(use.nodes) for use in uses) / total
    _recolor(vertex, share_color(share))
    if share >= 0.001:
        vertex.notes.append(f"{share:.1%} of {unit}")
    elif share:
        vertex.notes.append(f"<0.1% of {unit}")


def changes_of(marks: Marks | None) -> Changes:
    """A node after which a layer was removed counts as changed."""
    changes: dict[int, Literal["added", "changed"]] = {}
    if marks is not None:
        changes.update(dict.fromkeys([*marks.removed, *marks.changed], "changed"))
        changes.update(dict.fromkeys(marks.added, "added"))
    return changes


def color_by_change(vertex: Vertex, marks: Marks, changes: Changes) -> None:
    """Colour a box as added, changed or neither, and list the layers that were removed after it."""
    if marks.added.issuperset(vertex.box.nodes):
        _recolor(vertex, "added")
        vertex.notes.append("+ added")
    elif vertex.is_block:
        _color_changed_block(vertex, marks, changes)
    else:
        _color_changed_layer(vertex, marks)
    if not vertex.is_block:
        vertex.removed = _removed_chips(vertex.box, marks)


def _color_changed_block(vertex: Vertex, marks: Marks, changes: Changes) -> None:
    """A run counts its blocks, as in `+ 4 added, ~ 1 changed`."""
    blocks = vertex.box.parts if vertex.box.is_run_of_one else (vertex.box,)
    touched = [block for block in blocks if any(id in changes for id in block.nodes)]
    added = sum(1 for block in touched if marks.added.issuperset(block.nodes))
    changed = len(touched) - added
    _recolor(vertex, "changed" if touched else "neutral")
    if changed == len(blocks):
        vertex.notes.append("~ changed")
    elif added and changed:
        vertex.notes.append(f"+ {added} added, ~ {changed} changed")
    elif added:
        vertex.notes.append(f"+ {added} added")
    elif changed:
        vertex.notes.append(f"~ {changed} changed")


def _color_changed_layer(vertex: Vertex, marks: Marks) -> None:
    def colored(chip: Chip) -> Chip:
        return chip._replace(color="changed") if chip.node in marks.changed else chip

    notes = list(dict.fromkeys(f"~ {shorten(marks.changed[id], 48)}" for id in vertex.box.nodes if id in marks.changed))
    _recolor(vertex, "changed" if notes else "neutral")
    vertex.notes += notes[:_MOST_LISTED]
    vertex.before = list(map(colored, vertex.before))
    vertex.after = list(map(colored, vertex.after))


def _removed_chips(box: Box, marks: Marks) -> list[Chip]:
    layers = list(dict.fromkeys(layer for id in box.nodes for layer in marks.removed.get(id, ())))
    if len(layers) > _MOST_LISTED:
        listed = layers[: _MOST_LISTED - 1]
        layers = [*listed, f"{len(layers) - len(listed)} more"]
    return [Chip(f"− {shorten(layer, 24)}", "removed") for layer in layers]


def _recolor(vertex: Vertex, color: str) -> None:
    vertex.color = color
    vertex.before = [chip._replace(color="neutral") for chip in vertex.before]
    vertex.after = [chip._replace(color="neutral") for chip in vertex.after]
