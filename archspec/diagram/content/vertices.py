"""Putting words on boxes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from archspec.diagram.content import titles as wording
from archspec.diagram.content.boxes import Box, Flow, connect
from archspec.diagram.content.chart import Chart, Chip, Outline, Vertex, Wire
from archspec.diagram.content.coloring import color_by_change, color_by_share, marked_nodes
from archspec.diagram.content.hierarchy import closed_boxes
from archspec.diagram.content.highlights import Emphasis
from archspec.diagram.content.names import block_title, caption, port_names
from archspec.diagram.content.notation import Notation
from archspec.diagram.content.runs import is_minor
from archspec.diagram.content.topology import DENSE_LAYER, Wiring, is_named, kind_of, original
from archspec.diagram.content.wires import wire_up
from archspec.diagram.view import View
from archspec.graph.graph import MAIN_OUTPUT, Node

_JOINS: dict[str, Outline] = {"add": "add", "multiply": "multiply", "concat": "concat"}
_REST = {"dense_block": "dense layers", "split": "parts"}


@dataclass(frozen=True)
class _Context:
    """What the boxes of one chart have in common."""

    flow: Flow
    notation: Notation
    is_overview: bool
    is_marked: bool  # It lies within something that is marked as a whole.
    optional: Mapping[range, str]


@dataclass
class Describer:
    """Makes charts. A panel stands for many uses of a block, so each method takes what is at one place in all."""

    wiring: Wiring
    view: View
    tags: Mapping[range, str] = field(default_factory=dict)  # The panel letter of each closed box, by its nodes.
    with_frames: bool = True

    def __post_init__(self) -> None:
        self.marked = marked_nodes(self.view.marks)
        self.emphasis = Emphasis(self.wiring.graph, self.view)

    def chart(
        self,
        flows: Sequence[Flow],
        notation: Notation,
        is_overview: bool = False,
        is_framed: bool = False,
        places: Sequence[Sequence[Box]] = (),
        optional: Mapping[range, str] | None = None,
    ) -> Chart:
        """`optional` says where each layer runs that only some of the flows have."""
        flow = flows[0]
        is_marked = self.emphasis.covers([box.nodes for use in flows for box in use.boxes if not box.is_end])
        context = _Context(flow, notation, is_overview, is_marked, optional or {})
        places = places or list(zip(*(use.boxes for use in flows), strict=True))
        vertices = [self._vertex(uses, context) for uses in places]
        for vertex, uses in zip(vertices, places, strict=True):
            self.emphasis.apply(vertex, [use.nodes for use in uses], is_marked)
        self._name_ends(flow, vertices)
        chart = wire_up(self.wiring, flow, vertices, notation, is_overview, is_framed)
        chart.wires += self._shared_weights(vertices)
        return replace(chart, parts=None) if self.view.bare else chart

    def _name_ends(self, flow: Flow, vertices: list[Vertex]) -> None:
        sources = {edge.source for edge in flow.edges}
        ends = [(vertex, index in sources) for index, vertex in enumerate(vertices) if not vertex.title]
        for is_input in (True, False):
            unnamed = [vertex for vertex, gives in ends if gives == is_input and vertex.box.form == "terminal"]
            names = port_names(flow.scope, [vertex.box.nodes.start for vertex in unnamed], is_input)
            for vertex, name in zip(unnamed, names, strict=True):
                vertex.title = wording.shorten(name)

    def _shared_weights(self, vertices: list[Vertex]) -> list[Wire]:
        nodes = self.wiring.graph.nodes
        shared = [(index, vertex) for index, vertex in enumerate(vertices) if vertex.shared]
        holders = {id: index for index, vertex in shared for id in vertex.box.nodes}
        pairs = {
            (holders.get(nodes[id].shares or 0, index), index) for index, vertex in shared for id in vertex.box.nodes
        }
        return [Wire(lender, index, "shared") for lender, index in sorted(pairs) if lender != index]

    def _vertex(self, uses: Sequence[Box], context: _Context) -> Vertex:
        box, within, is_overview = uses[0], context.flow.scope, context.is_overview
        if box.is_end:
            return self._end(box, within.parent is None)
        if box.form == "run" and len(box.period) == 1:
            vertex = self._plain([part for use in uses for part in use.parts], context)
            unit = f"[{vertex.title}]" if " " in vertex.title and not vertex.is_block else vertex.title
            vertex.notes += [f"× {_counts(uses)}"] * bool(vertex.formula)
            vertex.box, vertex.outline, vertex.title = box, "stack", f"{unit} × {_counts(uses)}"
        else:
            vertex = self._plain(uses, context)
        vertex.training_only = box.nodes[-1] in self.wiring.graph.training_only
        vertex.path = (box.cover or box.scope).path
        if box.form not in ("join", "rest"):
            vertex.caption = wording.shorten(caption(box, within, is_overview))
        elif vertex.outline in ("add", "multiply") and is_named(box.scope) and box.scope is not within:
            vertex.caption = wording.shorten(box.scope.name)
        if vertex.color in ("formula", "shape") and box.form == "layer":
            # A block of one such layer is known by its name.
            calls = (
                scope for scope in box.scope.lineage() if scope is not within and scope.node_ids == box.scope.node_ids
            )
            names = [vertex.caption, *[scope.label for scope in calls if scope.kind == "block"][-1:]]
            vertex.caption = wording.shorten(" ".join(dict.fromkeys(filter(None, names))))
        if vertex.is_block and vertex.caption.startswith(vertex.title):
            vertex.title, vertex.caption = vertex.caption, ""
        elif self.view.bare or vertex.caption == vertex.title.partition(" ")[0].rstrip(","):
            vertex.caption = ""
        vertex.caption = vertex.caption.removesuffix(f" {vertex.title}")
        if box.nodes in context.optional:
            vertex.is_optional = True
            vertex.notes.append(context.optional[box.nodes])

        if box.shown_inside and self.with_frames:
            turns = ((use.scope if use.form == "frame" else within, turn) for use in uses for turn in use.turns)
            flows = [connect(self.wiring, scope, turn) for scope, turn in turns]
            vertex.outline, vertex.inside = "frame", self.chart(flows, context.notation, is_overview, is_framed=True)
            if box.form == "run":
                vertex.title, vertex.tags = f"× {_counts(uses)}", []
            return vertex
        self._add_sharing(vertex, range(len(self.wiring.graph.nodes)) if is_overview else within.node_ids)
        costs = wording.costs(self.wiring.params(box.nodes), self.wiring.macs(box.nodes))
        if costs and is_overview and not self.view.bare:
            vertex.notes += costs if context.flow.lanes else [" · ".join(costs)]  # Lanes are short of width.
        self._recolor(vertex, uses)
        if vertex.outline in ("add", "multiply") and (vertex.notes or vertex.removed):
            vertex.outline = "pill"
        return vertex

    def _plain(self, uses: Sequence[Box], context: _Context) -> Vertex:
        """The title and the colour."""
        box, nodes = uses[0], self.wiring.graph.nodes
        if box.form == "join":
            node = nodes[box.nodes.start]
            repeats = max(Counter(node.inputs).values())  # One wire stands for them all.
            notes = [f"reads a tensor {repeats} times"] * (repeats > 1)
            return Vertex(box, _JOINS[node.op.key], "join", node.op.key, notes=notes, node=node.id)
        if box.form == "layer":
            return self._layer(uses, context)
        if box.form == "rest":
            title = f"{box.count} more {_REST.get(kind_of(box.scope), 'branches')}"
            return Vertex(box, "stack", "block", title, tags=self._tags(uses))
        if box.form == "run":
            return Vertex(box, "stack", "block", f"{len(box.period)} layers × {box.count}")
        passes = sum(bool(child.node_ids) for child in box.scope.children.values())
        if kind_of(box.scope) in ("loop", "dense_block") and passes > 1:
            unit = DENSE_LAYER if kind_of(box.scope) == "dense_block" else block_title(box.scope)
            return Vertex(box, "stack", "block", f"{unit} × {passes}", tags=self._tags(uses))
        number = f" {box.scope.name}" * (box.scope.label == DENSE_LAYER and len(uses) == 1)
        return Vertex(box, "box", "block", block_title(box.scope) + number, tags=self._tags(uses))

    def _layer(self, uses: Sequence[Box], context: _Context) -> Vertex:
        box, graph = uses[0], self.wiring.graph
        whole = [use for use in uses if len(use.nodes) == len(box.nodes)]
        places = [[graph.nodes[use.nodes[index]] for use in whole] for index in range(len(box.nodes))]
        main = next((index for index, nodes in enumerate(places) if not is_minor(self.wiring, nodes[0])), 0)
        # A use that lacks a minor op may still have another stride or kernel.
        key = places[main][0].op.key
        others = (graph.nodes[id] for use in uses if len(use.nodes) != len(box.nodes) for id in use.nodes)
        places[main] += [node for node in others if node.op.key == key]
        lead = places[main][0]
        words = wording.describe(graph, places[main], context.notation.sizes(lead.id), self.wiring.levels)
        if lead.id in self.wiring.activations and len(context.flow.scope.node_ids) > 1:
            words = wording.Words(wording.either(map(self._mention, places[main])))
        chips, notes = [], list(words.notes)
        for node, *alike in places:
            text = wording.either(map(self._mention, (node, *alike)))
            where = context.optional.get(range(node.id, node.id + 1)) if len(places) > 1 else None
            chips.append(Chip(text, node.op.kind, node.id, is_optional=bool(where)))
            notes += [f"{text if node.id in self.wiring.activations else node.op.title} {where}"] * bool(where)
        vertex = Vertex(box, "box", chips[main].color, words.title, notes=notes, node=chips[main].node)
        vertex.before, vertex.after, vertex.has_stride = chips[:main], chips[main + 1 :], words.has_stride
        vertex.formula = words.formula
        return vertex

    def _mention(self, node: Node) -> str:
        call = self.wiring.activations.get(node.id)
        return block_title(call) if call else wording.short_title(node.op)

    def _tags(self, uses: Sequence[Box]) -> list[Chip]:
        """The letters of the panels that open it: in order and counted for one run, else just each once."""
        closed = list(closed_boxes(tuple(uses)))
        letters = [self.tags.get(box.nodes, "") for box in closed]
        stretches = [(letter, len(list(alike))) for letter, alike in groupby(letters)]
        if 1 < len(stretches) <= 3 and all(a.nodes.stop == b.nodes.start for a, b in pairwise(closed)):
            return [Chip(letter + f" ×{count}" * (count > 1), "tag") for letter, count in stretches if letter]
        return [Chip(letter, "tag") for letter in sorted(set(letters)) if letter]

    def _end(self, box: Box, is_whole: bool) -> Vertex:
        node = self.wiring.graph.nodes[box.nodes.start]
        if box.form == "port":
            return Vertex(box, "port", "terminal", training_only=node.id in self.wiring.graph.training_only)
        vertex = Vertex(box, "pill", "terminal", "", node.path)
        if output := box.output:
            name = wording.shorten(output.name.replace(".", " "))
            vertex.title = "output" if output.name == MAIN_OUTPUT else "output " * name.isdigit() + name
            vertex.training_only = output.training_only
            vertex.notes = ["training only"] * output.training_only
            vertex.notes += [f"loss × {output.loss_weight:g}"] * (output.loss_weight != 1)
        elif not node.inputs and is_whole:
            vertex.title = wording.shorten(node.path)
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
        if self.view.marks is not None:
            color_by_change(vertex, self.view.marks, self.marked)
        elif self.view.color != "kind" and not vertex.box.is_end:
            color_by_share(self.wiring, vertex, uses, self.view.color)


def _counts(runs: Sequence[Box]) -> str:
    return wording.either(map(str, sorted(run.count for run in runs)))
