"""What a figure points out: the layers that were asked for, or else those that the spec's edits inserted."""

from collections.abc import Sequence

from archspec.diagnostics import ArchspecError, argument, quoted, suggest
from archspec.diagram.content.chart import Vertex
from archspec.diagram.content.topology import is_named
from archspec.diagram.view import View
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope


class Emphasis:
    def __init__(self, graph: Graph, view: View) -> None:
        self._quiets = bool(view.highlight)
        scopes = [scope for name in view.highlight for scope in _find(graph, name)]
        if not view.highlight and view.color == "kind":
            scopes = [scope for scope in graph.root.walk() if scope.inserted]
        self._nodes = {id for scope in scopes for id in scope.node_ids}

    def check_within(self, scope: Scope) -> None:
        if self._quiets and self._nodes.isdisjoint(scope.node_ids):
            raise ArchspecError(f"what {argument('highlight')} names is not in `{scope.path}`, the part to draw")

    def covers(self, uses: Sequence[range]) -> bool:
        """Whether it holds all of each use."""
        return all(id in self._nodes for nodes in uses for id in nodes)

    def apply(self, vertex: Vertex, uses: Sequence[range], is_inside: bool) -> None:
        """A box that holds a part of it stays as it is, and so does one that `is_inside` something marked."""
        if is_inside or not self._nodes:
            return
        if not vertex.box.is_end and any(self.covers([nodes]) for nodes in uses):
            vertex.emphasis = "marked"
        elif self._quiets and (vertex.box.is_end or not any(id in self._nodes for nodes in uses for id in nodes)):
            vertex.emphasis = "quiet"
        elif len(vertex.box.nodes) > 1 and vertex.node in self._nodes:
            vertex.emphasis = "marked"
        else:
            for row in (vertex.before, vertex.after):
                row[:] = [chip._replace(is_marked=chip.node in self._nodes) for chip in row]


def _find(graph: Graph, name: str) -> list[Scope]:
    """The layer at a path, or else every call of the block or op and every layer of that name."""
    by_name: dict[str, list[Scope]] = {}
    for scope in graph.root.walk():
        if scope.node_ids and scope.parent:
            for key in {scope.label} | ({scope.name} if is_named(scope) else set()):
                by_name.setdefault(key, []).append(scope)
    if "." not in name and name not in by_name and name not in graph.root.children:
        raise ArchspecError(f"{graph.name} has no block or layer {quoted(name)}: {suggest(name, by_name, 'names')}")
    scopes = by_name.get(name) or [graph.scope(name)]
    if not scopes[0].node_ids:
        raise ArchspecError(f"there is nothing to highlight at `{name}`: it only passes its input on")
    return scopes
