"""What the page's side pane says of each layer and block, and what its search looks through."""

from pathlib import PurePath
from typing import Any

from archspec.analysis import analyze
from archspec.analysis.differences import Marks
from archspec.diagnostics import Position, printable
from archspec.diagram.content.names import block_title
from archspec.diagram.content.titles import times
from archspec.diagram.content.topology import Wiring
from archspec.graph.scope import Scope
from archspec.ops.fields import show

Json = dict[str, Any]

_MOST_LINES = 3
_MOST_SHAPES = 8


class Facts:
    """A list of entries. Each has a `key` that a link can name, which outlasts edits elsewhere in the spec."""

    def __init__(self, wiring: Wiring, marks: Marks | None) -> None:
        self._wiring, self._graph, self._marks = wiring, wiring.graph, marks or Marks()
        self._analysis = analyze(self._graph)
        self._keys: set[str] = set()
        self.entries: list[Json] = []
        self.layers: dict[int, int] = {}  # The entry of each node.

    def layer(self, id: int, words: str) -> int:
        """`words` are those on its box."""
        if id in self.layers:
            return self.layers[id]
        node, layer = self._graph.nodes[id], self._analysis.layer(id)
        field = times(layer.receptive_field or ())
        fields = node.op.model_dump(exclude_defaults=True)
        rows = {
            "Change": self._change(id),
            "Op": node.op.key,
            "Fields": ", ".join(f"{name}: {show(value)}" for name, value in fields.items()),
            "Input": self._shapes(list(node.value_inputs)),
            "Output": times(node.shape),
            "Parameters": f"{layer.params:,}",
            "MACs": f"{layer.macs:,}",
            "Receptive field": " and ".join(filter(None, [field, "global" * layer.is_global])),
            "Stride": times(layer.stride or ()),
            "Weights of": self._graph.nodes[node.shares].path if node.shares is not None else "",
            "Runs": "in training only" * layer.training_only,
        }
        # A join has the path of its whole construct, which is what that path should find.
        is_join = bool(node.inputs) and len(node.scope.node_ids) > 1
        scope = node.scope if node.inputs else None
        self.layers[id] = self._add(node.path, range(id, id + 1), words, rows, scope, is_join)
        return self.layers[id]

    def block(self, path: str, nodes: range, title: str, scope: Scope) -> int:
        added = sum(id in self._marks.added for id in nodes)
        counts = {
            "added": added,
            "changed": sum(id in self._marks.changed for id in nodes),
            "removed": sum(len(self._marks.removed.get(id, ())) for id in nodes),
        }
        summary = ", ".join(f"{count} layer{'s' * (count > 1)} {verb}" for verb, count in counts.items() if count)
        rows = {
            "Change": "added" if added == len(nodes) else summary,
            "Holds": title,
            "Input": self._shapes(sorted(self._wiring.entries(nodes), key=self._wiring.levels.__getitem__)),
            "Output": self._shapes(self._wiring.exits(nodes)),
            "Parameters": f"{self._wiring.params(nodes):,}",
            "MACs": f"{self._wiring.macs(nodes):,}",
        }
        return self._add(path, nodes, title, rows, scope)

    def add_scopes(self, top: Scope) -> None:
        """The groups and blocks that have no box of their own can be found too."""
        for scope in top.walk():
            if scope is not top and scope.kind != "op" and scope.node_ids and scope.path not in self._keys:
                self.block(scope.path, scope.node_ids, block_title(scope) if scope.kind != "group" else "", scope)

    def _add(
        self, path: str, nodes: range, words: str, rows: dict[str, str], scope: Scope | None, is_join: bool = False
    ) -> int:
        key = path + "+" * is_join
        while key in self._keys:
            key += "+"
        self._keys.add(key)
        # Where it is written, and then the calls that led there.
        positions = [scope.position, *(call.position for call in scope.calls)] if scope else []
        lines = [_source_line(position) for position in positions if not position.source.standard][:_MOST_LINES]
        entry = {"key": key, "path": path, "words": words, "nodes": [nodes.start, nodes.stop], "lines": lines}
        self.entries.append(entry | {"rows": [row for row in rows.items() if row[1]]})
        return len(self.entries) - 1

    def _shapes(self, tensors: list[int]) -> str:
        shapes = [times(self._graph.nodes[id].shape) for id in tensors[:_MOST_SHAPES]]
        return ", ".join(shapes) + ", …" * (len(tensors) > _MOST_SHAPES)

    def _change(self, id: int) -> str:
        removed = ", ".join(self._marks.removed.get(id, ()))
        parts = [
            "added" * (id in self._marks.added),
            self._marks.changed.get(id),
            removed and f"removed after it: {removed}",
        ]
        return "; ".join(filter(None, parts))


def _source_line(position: Position) -> list[str]:
    """The page gets passed round, so it names the file but not its folder. A long line is cut near the layer."""
    start = max(0, position.column - 100) if len(position.text) > 300 else 0
    text = printable(position.text[start : start + 300]).strip()
    return [f"{PurePath(position.source.name).name}:{position.line}", text]
