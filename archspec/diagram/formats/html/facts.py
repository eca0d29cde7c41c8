"""What the page's side pane says of each layer and block, and what its search looks through."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from archspec.analysis import analyze
from archspec.analysis.changes import Change
from archspec.analysis.differences import Marks
from archspec.diagnostics import Position, printable
from archspec.diagram.content.names import block_title
from archspec.diagram.content.titles import given_fields
from archspec.diagram.content.topology import Topology
from archspec.diagram.style import PALETTE
from archspec.diagram.text import times
from archspec.graph.scope import Scope
from archspec.views.differences import SIGNS, change_text
from archspec.views.tabular import counted

Json = dict[str, Any]

_MOST_LINES = 3
_MOST_SHAPES = 8
_LONGEST_LINE = 300


class Facts:
    """An entry for each layer and block. Each has a `key` that a link can name, which outlasts edits elsewhere."""

    def __init__(self, topology: Topology, marks: Marks | None, with_positions: bool) -> None:
        """Positions name the folders of the spec's files, so only a page for the user's own editor has them."""
        self._topology = topology
        self._graph = topology.graph
        self._marks = marks or Marks()
        self._with_positions = with_positions
        self._analysis = analyze(self._graph)
        self._by_key: dict[str, int] = {}
        self.entries: list[Json] = []
        self.layers: dict[int, int] = {}  # The entry of each node.

    def layer(self, id: int, title: str) -> int:
        """The index of an op's entry. `title` is what its box calls it."""
        if id in self.layers:
            return self.layers[id]
        node, layer = self._graph.nodes[id], self._analysis.layer(id)
        rows = {
            "Change": self._layer_change(id),
            "Op": node.op.key,
            "Fields": given_fields(node.op),
            "Input": self._shapes(list(node.value_inputs)),
            "Output": times(node.shape),
            "Parameters": f"{layer.params:,}",
            "MACs": f"{layer.macs:,}",
            **self._field_rows([id]),
            "Weights of": "" if node.shares is None else self._graph.nodes[node.shares].path,
            "Runs": "in training only" if layer.training_only else "",
        }
        # A join has the path of its whole construct, and that path should find the construct.
        is_join = bool(node.inputs) and len(node.scope.node_ids) > 1
        key = f"{node.path}+" if is_join else node.path
        index = self._add(key, node.path, range(id, id + 1), title, rows, node.scope if node.inputs else None)
        self.layers[id] = index
        self.add_words(index, self._shape_words([id]))
        if node.inputs:
            self.add_words(index, [node.op.kind, PALETTE[node.op.kind].meaning])
        return index

    def block(self, path: str, nodes: range, title: str, scope: Scope) -> int:
        """The index of a new entry for a block, a group or a run."""
        entries = sorted(self._topology.entries(nodes), key=self._topology.levels.__getitem__)
        exits = self._topology.exits(nodes)
        params, macs = self._graph.costs(nodes)
        rows = {
            "Change": self._block_change(nodes),
            "Holds": title,
            "Input": self._shapes(entries),
            "Output": self._shapes(exits),
            "Parameters": f"{params:,}",
            "MACs": f"{macs:,}",
            **self._field_rows(exits),
        }
        index = self._add(path, path, nodes, title, rows, scope)
        self.add_words(index, self._shape_words(exits))
        return index

    def add_scopes(self, top: Scope) -> None:
        """Add the groups and blocks that have no box of their own, so that they can be found too."""
        for scope in top.walk():
            if scope is not top and scope.kind != "op" and scope.node_ids and scope.path not in self._by_key:
                self.block(scope.path, scope.node_ids, "" if scope.kind == "group" else block_title(scope), scope)

    def add_words(self, index: int, phrases: Iterable[str]) -> None:
        """Let the search find an entry by further words that the page shows for it."""
        words = self.entries[index]["words"]
        for phrase in phrases:
            if phrase and phrase not in words:
                words.append(phrase)

    def changes(self) -> list[Json]:
        """The rows of `archspec diff`, each with the entries of its places that are on the page."""
        rows: list[Json] = []
        for node in self._graph.inputs:
            if node.id in self._marks.changed and node.id in self.layers:
                text = f"~ {self._marks.changed[node.id]}"
                rows.append({"text": text, "where": node.path, "places": [self.layers[node.id]]})
        for change in self._marks.changes:
            text = f"{SIGNS[change.status]} {change_text(change)}"
            where = f"{change.path} in {change.block}" if change.block else change.path
            places = [place for path in change.paths if (place := self._place_of(change, path)) is not None]
            if places:
                rows.append({"text": text, "where": where, "places": places})
        return rows

    def _place_of(self, change: Change, path: str) -> int | None:
        """A removed layer is shown at the one that it followed. A changed construct is shown at its join."""
        if change.status == "removed":
            return self.layers.get(self._marks.anchors[path])
        nodes = self._graph.scope(path).node_ids
        if change.status == "added" and self._marks.added.issuperset(nodes):
            return self._by_key.get(path)
        return self.layers.get(nodes[-1])

    def _add(self, key: str, path: str, nodes: range, title: str, rows: dict[str, str], scope: Scope | None) -> int:
        while key in self._by_key:
            key += "+"
        self._by_key[key] = len(self.entries)
        # Where it is written, and then the calls that led there.
        positions = [scope.position, *(call.position for call in scope.calls)] if scope else []
        positions = [position for position in positions if not position.source.standard]
        entry: Json = {
            "key": key,
            "path": path,
            "title": title,
            "words": [],
            "nodes": [nodes.start, nodes.stop],
            "rows": {name: value for name, value in rows.items() if value},
            "lines": list(map(_source_line, positions[:_MOST_LINES])),
        }
        if self._with_positions and positions and (file := positions[0].source.path):
            entry["position"] = {"file": str(file), "line": positions[0].line, "column": positions[0].column}
        self.entries.append(entry)
        return self._by_key[key]

    def _shapes(self, tensors: list[int]) -> str:
        shapes = [times(self._graph.nodes[id].shape) for id in tensors[:_MOST_SHAPES]]
        if len(tensors) > _MOST_SHAPES:
            shapes.append("…")
        return ", ".join(shapes)

    def _shape_words(self, tensors: list[int]) -> list[str]:
        """Each shape, and its spatial size alone, which is what a lane's title says."""
        shapes = [self._graph.nodes[id].shape for id in tensors[:_MOST_SHAPES]]
        return [times(sizes) for shape in shapes for sizes in (shape, shape[1:])]

    def _field_rows(self, tensors: list[int]) -> dict[str, str]:
        layers = [self._analysis.layer(id) for id in tensors[:_MOST_SHAPES]]
        fields = []
        for layer in layers:
            parts = [times(layer.receptive_field)] if layer.receptive_field else []
            if parts and not layer.exact:
                parts[0] = f"about {parts[0]}"
            if layer.is_global:
                parts.append("global")
            fields.append(" and ".join(parts))
        strides = [times(layer.stride) for layer in layers if layer.stride]
        return {"Receptive field": ", ".join(filter(None, fields)), "Stride": ", ".join(strides)}

    def _layer_change(self, id: int) -> str:
        parts = []
        if id in self._marks.added:
            parts.append("added")
        if id in self._marks.changed:
            parts.append(self._marks.changed[id])
        if id in self._marks.removed:
            parts.append(f"removed after it: {', '.join(self._marks.removed[id])}")
        return "; ".join(parts)

    def _block_change(self, nodes: range) -> str:
        marks = self._marks
        if marks.added.issuperset(nodes):
            return "added"
        counts = {
            "added": len(marks.added.intersection(nodes)),
            "changed": len(marks.changed.keys() & nodes),
            "removed": sum(len(marks.removed.get(id, ())) for id in nodes),
        }
        return ", ".join(f"{counted(count, 'layer')} {verb}" for verb, count in counts.items() if count)


@lru_cache(maxsize=1024)
def _source_line(position: Position) -> tuple[str, str]:
    """The page gets passed round, so it names the file but not its folder. A long line is cut near the layer."""
    start = max(0, position.column - _LONGEST_LINE // 3) if len(position.text) > _LONGEST_LINE else 0
    text = printable(position.text[start : start + _LONGEST_LINE]).strip()
    return f"{PurePath(position.source.name).name}:{position.line}", text
