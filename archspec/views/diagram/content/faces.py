"""Putting words and colours on boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise, takewhile

from archspec.analysis.differences import Marks
from archspec.graph.scope import Scope
from archspec.views.diagram.content import wording
from archspec.views.diagram.content.boxes import Box, Flow, connect
from archspec.views.diagram.content.chart import Chart, Chip, Face, Outline, Wire
from archspec.views.diagram.content.folding import closed_boxes
from archspec.views.diagram.content.merging import is_minor
from archspec.views.diagram.content.wiring import DENSE_LAYER, Wiring, is_named, kind_of, original
from archspec.views.diagram.style import share_color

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
        self.marked: frozenset[int] = frozenset()
        if self.marks is not None:
            self.marked = frozenset({*self.marks.added, *self.marks.changed, *self.marks.removed})
            self.color = "change"

    def chart(self, flows: Sequence[Flow], is_overview: bool, is_framed: bool = False) -> Chart:
        flow, graph = flows[0], self.wiring.graph
        places = zip(*(use.boxes for use in flows), strict=True)
        faces = [self._face(uses, flow.scope, is_overview) for uses in places]
        wires = []
        inputs = {edge.target: edge.tensor for edge in reversed(flow.edges)}
        for edge in flow.edges:
            source, target = faces[edge.source], faces[edge.target]
            style = "arc" if edge.is_arc else "training" if target.training_only else "plain"
            wires.append(Wire(edge.source, edge.target, style))  # type: ignore[arg-type]
            shape = graph.nodes[edge.tensor].shape
            is_news = edge.source not in inputs or graph.nodes[inputs[edge.source]].shape != shape
            is_wanted = is_news or target.box.is_end or (is_overview and source.is_block)
            is_outside = is_framed and "port" in (source.outline, target.outline)  # The frame's own wires say it.
            if is_wanted and not is_outside and edge.tensor == source.box.nodes[-1]:
                source.shape = wording.times(shape)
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
        if box.form not in ("join", "rest") or is_overview:
            face.caption = wording.shorten(_caption(box, within, is_overview))
        if face.is_block and face.caption.startswith(face.title):
            face.title, face.caption = face.caption, ""
        elif face.title.startswith(f"{face.caption} "):
            face.caption = ""

        if box.shown_inside and self.with_frames:
            flows = [
                connect(self.wiring, use.scope if use.form == "frame" else within, use.shown_inside) for use in uses
            ]
            face.outline, face.inside = "frame", self.chart(flows, is_overview, is_framed=True)
            if box.form == "run":
                face.title, face.tags = f"× {_counts(uses)}", []
            return face
        if box.form == "join":
            face.caption = ""
        else:
            self._add_sharing(face, range(len(self.wiring.graph.nodes)) if is_overview else within.node_ids)
        self._add_costs(face, uses, is_overview)
        self._add_marks(face)
        if face.outline in _JOINS and (face.notes or face.after):
            face.outline = "pill"
        return face

    def _plain(self, uses: Sequence[Box]) -> Face:
        """The title and the colour."""
        box, nodes = uses[0], self.wiring.graph.nodes
        if box.form == "join":
            node = nodes[box.nodes.start]
            repeats = len(node.inputs) - len(set(node.inputs))
            notes = [f"{len(node.inputs)} inputs, {repeats + 1} alike"] * bool(repeats)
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
        letters = [self.tags[box.nodes] for box in closed if box.nodes in self.tags]
        stretches = [(letter, len(list(alike))) for letter, alike in groupby(letters)]
        is_one_run = len(letters) == len(closed) and all(a.nodes.stop == b.nodes.start for a, b in pairwise(closed))
        if is_one_run and 1 < len(stretches) <= 3:
            return [Chip(letter + f" ×{count}" * (count > 1), "tag") for letter, count in stretches]
        return [Chip(letter, "tag") for letter in sorted(set(letters))]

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
            self._add_marks(face)
        return face

    def _add_sharing(self, face: Face, visible: range) -> None:
        """Mark a box whose weights are all those of another box among the `visible` nodes."""
        nodes, own = self.wiring.graph.nodes, face.box.nodes

        def is_elsewhere(id: int | None) -> bool:
            return id is not None and id in visible and id not in own

        weighted = [nodes[id] for id in own if self.wiring.has_weights(nodes[id])]
        if weighted and all(is_elsewhere(node.shares) for node in weighted):
            reuse = next(scope for scope in weighted[0].scope.lineage() if scope.reuses)
            face.notes.append(f"weights of {wording.shorten(original(reuse).name)}")
            face.shared = True
        elif weighted and all(any(map(is_elsewhere, self.wiring.borrowers.get(node.id, ()))) for node in weighted):
            face.notes.append("shared weights")
            face.shared = True

    def _add_costs(self, face: Face, uses: Sequence[Box], is_overview: bool) -> None:
        if is_overview and (
            text := wording.costs(self.wiring.params(face.box.nodes), self.wiring.macs(face.box.nodes))
        ):
            face.notes.append(text)
        if self.color in ("params", "macs"):
            cost = self.wiring.params if self.color == "params" else self.wiring.macs
            share = sum(cost(use.nodes) for use in uses) / max(1, cost(range(len(self.wiring.graph.nodes))))
            self._recolor(face, share_color(share))
            if share:
                percentage = "<0.1%" if share < 0.001 else f"{share:.1%}"
                face.notes.append(f"{percentage} of {'params' if self.color == 'params' else 'MACs'}")

    def _add_marks(self, face: Face) -> None:
        if self.marks is None:
            return
        marks, nodes = self.marks, face.box.nodes
        if all(id in marks.added for id in nodes):
            self._recolor(face, "added")
            face.notes.append("+ added")
        elif face.is_block:
            is_changed = not self.marked.isdisjoint(nodes)
            self._recolor(face, "changed" if is_changed else "neutral")
            face.notes += ["~ changed"] * is_changed
        else:
            notes = dict.fromkeys(f"~ {wording.shorten(marks.changed[id], 48)}" for id in nodes if id in marks.changed)
            self._recolor(face, "changed" if notes else "neutral")
            face.notes += list(notes)[:3]
        if not face.is_block:
            gone = list(dict.fromkeys(label for id in nodes for label in marks.removed.get(id, ())))
            labels = gone if len(gone) <= 3 else [*gone[:2], f"{len(gone) - 2} more"]
            face.after += [Chip(f"− {wording.shorten(label, 24)}", "removed") for label in labels]

    def _recolor(self, face: Face, color: str) -> None:
        face.color = color
        face.before = [chip._replace(color="neutral") for chip in face.before]
        face.after = [chip._replace(color="neutral") for chip in face.after]


def _counts(runs: Sequence[Box]) -> str:
    return wording.either(map(str, sorted(run.count for run in runs)))


def block_title(scope: Scope) -> str:
    """A block's name; for a scope that calls none, the nearest name that says what it is."""
    scope = original(scope)
    if scope.kind == "block":
        return wording.shorten(scope.label)
    if scope.kind == "dense_block":
        return "dense block"
    if scope.kind == "loop":
        labels = {child.label for child in scope.children.values() if child.node_ids}
        if len(labels) == 1 and labels != {"group"}:
            return wording.shorten(labels.pop())
    named = scope.parent if scope.name.isdigit() and scope.parent else scope
    if is_named(named):
        return wording.shorten(named.name)
    return {"add": "residual", "multiply": "gate", "concat": "branches", "split": "split"}.get(scope.kind, "block")


def _caption(box: Box, within: Scope, is_overview: bool) -> str:
    """In an overview, the path up to the last name that the user chose; in a panel, just that name."""
    if box.form == "run" and box.cover is None:
        first, last = (_caption(part, within, is_overview) for part in (box.parts[0], box.parts[-1]))
        if first == last or not (first and last):
            return first
        return f"{first} – {last.removeprefix(first.rpartition('.')[0] + '.')}"
    inner = box.cover if box.form == "run" and box.cover else box.scope
    depth = len(list(within.lineage()))
    scopes = list(inner.lineage())[::-1][depth:]
    if not is_overview:
        own = (scope for scope in reversed(scopes) if scope.start >= box.nodes.start and scope.stop <= box.nodes.stop)
        # The name of a concat's branch is left out, since only the branches of one layer would show theirs.
        return next((scope.name for scope in own if is_named(scope) and not _is_branch(scope)), "")
    # What lies inside a block of one box, such as conv_bn, is not the user's to name.
    scopes = list(takewhile(lambda scope: not scope.position.source.standard, scopes))
    while scopes and not _identifies(scopes[-1]):
        scopes.pop()
    return ".".join(scope.name for scope in scopes)


def _is_branch(scope: Scope) -> bool:
    return scope.parent is not None and scope.parent.kind == "concat"


def _identifies(scope: Scope) -> bool:
    is_pass = scope.parent is not None and scope.parent.kind == "loop"
    return is_named(scope) or is_pass or scope.kind == "dense_block"
