"""Putting words on boxes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from archspec.analysis.differences import Marks
from archspec.diagram.content import wording
from archspec.diagram.content.boxes import Box, Flow, connect
from archspec.diagram.content.chart import Chart, Chip, Outline, Vertex, Wire, WireStyle
from archspec.diagram.content.coloring import color_by_change, color_by_share, marked_nodes
from archspec.diagram.content.folding import closed_boxes
from archspec.diagram.content.merging import is_minor
from archspec.diagram.content.naming import block_title, caption
from archspec.diagram.content.wiring import DENSE_LAYER, Wiring, is_named, kind_of, original
from archspec.graph.scope import Scope

_JOINS: dict[str, Outline] = {"add": "add", "multiply": "multiply", "concat": "concat"}
_REST = {"dense_block": "dense layers", "split": "parts"}


@dataclass
class Describer:
    """Makes charts. A panel stands for many uses of a block, so each method takes what is at one place in all."""

    wiring: Wiring
    color: str = "kind"
    marks: Marks | None = None
    tags: Mapping[range, str] = field(default_factory=dict)  # The panel letter of each closed box, by its nodes.
    with_frames: bool = True

    def __post_init__(self) -> None:
        self.marked = marked_nodes(self.marks)
        if self.marks is not None:
            self.color = "change"

    def chart(self, flows: Sequence[Flow], is_overview: bool, is_framed: bool = False) -> Chart:
        flow, graph = flows[0], self.wiring.graph
        places = zip(*(use.boxes for use in flows), strict=True)
        vertices = [self._vertex(uses, flow.scope, is_overview) for uses in places]
        wires = []
        inputs = {edge.target: edge.tensor for edge in reversed(flow.edges)}
        skips = flow.skips()
        for edge in flow.edges:
            source, target = vertices[edge.source], vertices[edge.target]
            # What passes a gate is the trunk, and a split's slices are equals.
            is_skip = edge in skips and kind_of(target.box.scope) not in ("multiply", "split")
            style: WireStyle = "training" if target.training_only else "skip" if is_skip else "plain"
            wires.append(Wire(edge.source, edge.target, "arc" if edge.is_arc else style))
            shape = graph.nodes[edge.tensor].shape
            is_news = edge.source not in inputs or graph.nodes[inputs[edge.source]].shape != shape
            is_wanted = is_news or target.box.is_end or (is_overview and source.is_block)
            is_outside = is_framed and "port" in (source.outline, target.outline)  # The frame's own wires say it.
            if is_wanted and not is_outside and edge.tensor == source.box.nodes[-1]:
                source.label = wording.times(shape)
            if source.box.form == "rest" and source.label and target.box.form == "join":
                parts = (graph.nodes[id] for id in graph.nodes[target.box.nodes.start].inputs if id in source.box.nodes)
                source.label = f"{wording.either(wording.times(part.shape) for part in parts)} each"
        for vertex in vertices:
            if vertex.outline in ("add", "multiply") and vertex.caption:  # A circle has no room for its name.
                vertex.label, vertex.caption = ": ".join(filter(None, [vertex.caption, vertex.label])), ""
        return Chart(vertices, wires + self._shared_weights(vertices))

    def _shared_weights(self, vertices: list[Vertex]) -> list[Wire]:
        nodes = self.wiring.graph.nodes
        shared = [(index, vertex) for index, vertex in enumerate(vertices) if vertex.shared]
        holders = {id: index for index, vertex in shared for id in vertex.box.nodes}
        pairs = {
            (holders.get(nodes[id].shares or 0, index), index) for index, vertex in shared for id in vertex.box.nodes
        }
        return [Wire(lender, index, "shared") for lender, index in sorted(pairs) if lender != index]

    def _vertex(self, uses: Sequence[Box], within: Scope, is_overview: bool) -> Vertex:
        box = uses[0]
        if box.is_end:
            return self._end(box)
        if box.form == "run" and len(box.period) == 1:
            vertex = self._plain([part for use in uses for part in use.parts])
            unit = f"[{vertex.title}]" if " " in vertex.title else vertex.title
            vertex.box, vertex.outline, vertex.title = box, "stack", f"{unit} × {_counts(uses)}"
        else:
            vertex = self._plain(uses)
        vertex.training_only = box.nodes[-1] in self.wiring.graph.training_only
        vertex.path = (box.cover or box.scope).path
        if box.form not in ("join", "rest"):
            vertex.caption = wording.shorten(caption(box, within, is_overview))
        elif vertex.outline in ("add", "multiply") and is_named(box.scope) and box.scope is not within:
            vertex.caption = wording.shorten(box.scope.name)
        if vertex.is_block and vertex.caption.startswith(vertex.title):
            vertex.title, vertex.caption = vertex.caption, ""
        elif vertex.title.startswith(f"{vertex.caption} "):
            vertex.caption = ""

        if box.shown_inside and self.with_frames:
            turns = ((use.scope if use.form == "frame" else within, turn) for use in uses for turn in use.turns)
            flows = [connect(self.wiring, scope, turn) for scope, turn in turns]
            vertex.outline, vertex.inside = "frame", self.chart(flows, is_overview, is_framed=True)
            if box.form == "run":
                vertex.title, vertex.tags = f"× {_counts(uses)}", []
            return vertex
        self._add_sharing(vertex, range(len(self.wiring.graph.nodes)) if is_overview else within.node_ids)
        if is_overview and (costs := wording.costs(self.wiring.params(box.nodes), self.wiring.macs(box.nodes))):
            vertex.notes.append(costs)
        self._recolor(vertex, uses)
        if vertex.outline in ("add", "multiply") and (vertex.notes or vertex.removed):
            vertex.outline = "pill"
        return vertex

    def _plain(self, uses: Sequence[Box]) -> Vertex:
        """The title and the colour."""
        box, nodes = uses[0], self.wiring.graph.nodes
        if box.form == "join":
            node = nodes[box.nodes.start]
            repeats = max(Counter(node.inputs).values())  # One wire stands for them all.
            notes = [f"reads a tensor {repeats} times"] * (repeats > 1)
            return Vertex(box, _JOINS[node.op.key], "join", node.op.key, notes=notes, node=node.id)
        if box.form == "layer":
            return self._layer(uses)
        if box.form == "rest":
            title = f"{box.count} more {_REST.get(kind_of(box.scope), 'branches')}"
            return Vertex(box, "stack", "block", title, tags=self._tags(uses))
        if box.form == "run":
            return Vertex(box, "stack", "block", f"{len(box.period)} layers × {box.count}")
        passes = sum(bool(child.node_ids) for child in box.scope.children.values())
        if kind_of(box.scope) in ("loop", "dense_block") and passes > 1:
            unit = DENSE_LAYER if kind_of(box.scope) == "dense_block" else block_title(box.scope)
            return Vertex(box, "stack", "block", f"{unit} × {passes}", tags=self._tags(uses))
        return Vertex(box, "box", "block", block_title(box.scope), tags=self._tags(uses))

    def _layer(self, uses: Sequence[Box]) -> Vertex:
        box, graph = uses[0], self.wiring.graph
        places = [[graph.nodes[use.nodes[index]] for use in uses] for index in range(len(box.nodes))]
        main = next((index for index, nodes in enumerate(places) if not is_minor(self.wiring, nodes[0])), 0)
        chips = [
            Chip(wording.either(wording.short_title(node.op) for node in nodes), nodes[0].op.kind, nodes[0].id)
            for nodes in places
        ]
        title, notes = wording.describe(graph, places[main])
        vertex = Vertex(box, "box", chips[main].color, title, notes=notes, node=chips[main].node)
        vertex.before, vertex.after = chips[:main], chips[main + 1 :]
        return vertex

    def _tags(self, uses: Sequence[Box]) -> list[Chip]:
        """The letters of the panels that open it: in order and counted for one run, else just each once."""
        closed = list(closed_boxes(tuple(uses)))
        letters = [self.tags.get(box.nodes, "") for box in closed]
        stretches = [(letter, len(list(alike))) for letter, alike in groupby(letters)]
        if 1 < len(stretches) <= 3 and all(a.nodes.stop == b.nodes.start for a, b in pairwise(closed)):
            return [Chip(letter + f" ×{count}" * (count > 1), "tag") for letter, count in stretches if letter]
        return [Chip(letter, "tag") for letter in sorted(set(letters)) if letter]

    def _end(self, box: Box) -> Vertex:
        node = self.wiring.graph.nodes[box.nodes.start]
        if box.form == "port":
            return Vertex(box, "port", "terminal", training_only=node.id in self.wiring.graph.training_only)
        vertex = Vertex(box, "pill", "terminal", wording.shorten(node.path), node.path)
        if output := box.output:
            vertex.title = "output" if output is self.wiring.graph.outputs[0] else wording.shorten(output.name)
            vertex.training_only = output.training_only
            vertex.notes = ["training only"] * output.training_only
            vertex.notes += [f"loss × {output.loss_weight:g}"] * (output.loss_weight != 1)
        elif not node.inputs:
            self._recolor(vertex, [box])
        return vertex

    def _add_sharing(self, vertex: Vertex, visible: range) -> None:
        """Mark a box whose weights are also those of another box among the `visible` nodes."""
        nodes, own = self.wiring.graph.nodes, vertex.box.nodes

        def is_elsewhere(id: int | None) -> bool:
            return id is not None and id in visible and id not in own

        weighted = [nodes[id] for id in own if self.wiring.has_weights(nodes[id])]
        borrowed = [node for node in weighted if is_elsewhere(node.shares)]
        lent = [node for node in weighted if any(map(is_elsewhere, self.wiring.borrowers.get(node.id, ())))]
        vertex.shared = bool(borrowed or lent)
        if vertex.shared:
            borrower = borrowed[0] if borrowed else nodes[self.wiring.borrowers[lent[0].id][0]]
            reuse = next(scope for scope in borrower.scope.lineage() if scope.reuses)
            extent = "shared" if len(weighted) in (len(borrowed), len(lent)) else "partly shared"
            vertex.notes.append(f"{extent}: {wording.shorten(original(reuse).name)}")

    def _recolor(self, vertex: Vertex, uses: Sequence[Box]) -> None:
        if self.marks is not None:
            color_by_change(vertex, self.marks, self.marked)
        elif self.color != "kind" and not vertex.box.is_end:
            color_by_share(self.wiring, vertex, uses, self.color)


def _counts(runs: Sequence[Box]) -> str:
    return wording.either(map(str, sorted(run.count for run in runs)))
