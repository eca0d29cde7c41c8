"""Putting words on boxes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from archspec.analysis.differences import Marks
from archspec.diagram.content import wording
from archspec.diagram.content.boxes import Box, Flow, connect
from archspec.diagram.content.chart import Chart, Chip, Face, Outline, Wire, WireStyle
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
        faces = [self._face(uses, flow.scope, is_overview) for uses in places]
        wires = []
        inputs = {edge.target: edge.tensor for edge in reversed(flow.edges)}
        skips = flow.skips()
        for edge in flow.edges:
            source, target = faces[edge.source], faces[edge.target]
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
        for face in faces:
            if face.outline in ("add", "multiply") and face.caption:  # A circle has no room for its name.
                face.label, face.caption = ": ".join(filter(None, [face.caption, face.label])), ""
        return Chart(faces, wires + self._shared_weights(faces))

    def _shared_weights(self, faces: list[Face]) -> list[Wire]:
        nodes = self.wiring.graph.nodes
        shared = [(index, face) for index, face in enumerate(faces) if face.shared]
        holders = {id: index for index, face in shared for id in face.box.nodes}
        pairs = {(holders.get(nodes[id].shares or 0, index), index) for index, face in shared for id in face.box.nodes}
        return [Wire(lender, index, "shared") for lender, index in sorted(pairs) if lender != index]

    def _face(self, uses: Sequence[Box], within: Scope, is_overview: bool) -> Face:
        box = uses[0]
        if box.is_end:
            return self._end(box)
        if box.form == "run" and len(box.period) == 1:
            face = self._plain([part for use in uses for part in use.parts])
            unit = f"[{face.title}]" if " " in face.title else face.title
            face.box, face.outline, face.title = box, "stack", f"{unit} × {_counts(uses)}"
        else:
            face = self._plain(uses)
        face.training_only = box.nodes[-1] in self.wiring.graph.training_only
        face.path = (box.cover or box.scope).path
        if box.form not in ("join", "rest"):
            face.caption = wording.shorten(caption(box, within, is_overview))
        elif face.outline in ("add", "multiply") and is_named(box.scope) and box.scope is not within:
            face.caption = wording.shorten(box.scope.name)
        if face.is_block and face.caption.startswith(face.title):
            face.title, face.caption = face.caption, ""
        elif face.title.startswith(f"{face.caption} "):
            face.caption = ""

        if box.shown_inside and self.with_frames:
            turns = ((use.scope if use.form == "frame" else within, turn) for use in uses for turn in use.turns)
            flows = [connect(self.wiring, scope, turn) for scope, turn in turns]
            face.outline, face.inside = "frame", self.chart(flows, is_overview, is_framed=True)
            if box.form == "run":
                face.title, face.tags = f"× {_counts(uses)}", []
            return face
        self._add_sharing(face, range(len(self.wiring.graph.nodes)) if is_overview else within.node_ids)
        if is_overview and (costs := wording.costs(self.wiring.params(box.nodes), self.wiring.macs(box.nodes))):
            face.notes.append(costs)
        self._recolor(face, uses)
        if face.outline in ("add", "multiply") and (face.notes or face.removed):
            face.outline = "pill"
        return face

    def _plain(self, uses: Sequence[Box]) -> Face:
        """The title and the colour."""
        box, nodes = uses[0], self.wiring.graph.nodes
        if box.form == "join":
            node = nodes[box.nodes.start]
            repeats = max(Counter(node.inputs).values())  # One wire stands for them all.
            notes = [f"reads a tensor {repeats} times"] * (repeats > 1)
            return Face(box, _JOINS[node.op.key], "join", node.op.key, notes=notes, node=node.id)
        if box.form == "layer":
            return self._layer(uses)
        if box.form == "rest":
            title = f"{box.count} more {_REST.get(kind_of(box.scope), 'branches')}"
            return Face(box, "stack", "block", title, tags=self._tags(uses))
        if box.form == "run":
            return Face(box, "stack", "block", f"{len(box.period)} layers × {box.count}")
        passes = sum(bool(child.node_ids) for child in box.scope.children.values())
        if kind_of(box.scope) in ("loop", "dense_block") and passes > 1:
            unit = DENSE_LAYER if kind_of(box.scope) == "dense_block" else block_title(box.scope)
            return Face(box, "stack", "block", f"{unit} × {passes}", tags=self._tags(uses))
        return Face(box, "box", "block", block_title(box.scope), tags=self._tags(uses))

    def _layer(self, uses: Sequence[Box]) -> Face:
        box, graph = uses[0], self.wiring.graph
        places = [[graph.nodes[use.nodes[index]] for use in uses] for index in range(len(box.nodes))]
        main = next((index for index, nodes in enumerate(places) if not is_minor(self.wiring, nodes[0])), 0)
        chips = [
            Chip(wording.either(wording.short_title(node.op) for node in nodes), nodes[0].op.kind, nodes[0].id)
            for nodes in places
        ]
        title, notes = wording.describe(graph, places[main])
        face = Face(box, "box", chips[main].color, title, notes=notes, node=chips[main].node)
        face.before, face.after = chips[:main], chips[main + 1 :]
        return face

    def _tags(self, uses: Sequence[Box]) -> list[Chip]:
        """The letters of the panels that open it: in order and counted for one run, else just each once."""
        closed = list(closed_boxes(tuple(uses)))
        letters = [self.tags.get(box.nodes, "") for box in closed]
        stretches = [(letter, len(list(alike))) for letter, alike in groupby(letters)]
        if 1 < len(stretches) <= 3 and all(a.nodes.stop == b.nodes.start for a, b in pairwise(closed)):
            return [Chip(letter + f" ×{count}" * (count > 1), "tag") for letter, count in stretches if letter]
        return [Chip(letter, "tag") for letter in sorted(set(letters)) if letter]

    def _end(self, box: Box) -> Face:
        node = self.wiring.graph.nodes[box.nodes.start]
        if box.form == "port":
            return Face(box, "port", "terminal", training_only=node.id in self.wiring.graph.training_only)
        face = Face(box, "pill", "terminal", wording.shorten(node.path), node.path)
        if output := box.output:
            face.title = "output" if output is self.wiring.graph.outputs[0] else wording.shorten(output.name)
            face.training_only = output.training_only
            face.notes = ["training only"] * output.training_only
            face.notes += [f"loss × {output.loss_weight:g}"] * (output.loss_weight != 1)
        elif not node.inputs:
            self._recolor(face, [box])
        return face

    def _add_sharing(self, face: Face, visible: range) -> None:
        """Mark a box whose weights are also those of another box among the `visible` nodes."""
        nodes, own = self.wiring.graph.nodes, face.box.nodes

        def is_elsewhere(id: int | None) -> bool:
            return id is not None and id in visible and id not in own

        weighted = [nodes[id] for id in own if self.wiring.has_weights(nodes[id])]
        borrowed = [node for node in weighted if is_elsewhere(node.shares)]
        lent = [node for node in weighted if any(map(is_elsewhere, self.wiring.borrowers.get(node.id, ())))]
        face.shared = bool(borrowed or lent)
        if face.shared:
            borrower = borrowed[0] if borrowed else nodes[self.wiring.borrowers[lent[0].id][0]]
            reuse = next(scope for scope in borrower.scope.lineage() if scope.reuses)
            extent = "shared" if len(weighted) in (len(borrowed), len(lent)) else "partly shared"
            face.notes.append(f"{extent}: {wording.shorten(original(reuse).name)}")

    def _recolor(self, face: Face, uses: Sequence[Box]) -> None:
        if self.marks is not None:
            color_by_change(face, self.marks, self.marked)
        elif self.color != "kind" and not face.box.is_end:
            color_by_share(self.wiring, face, uses, self.color)


def _counts(runs: Sequence[Box]) -> str:
    return wording.either(map(str, sorted(run.count for run in runs)))
