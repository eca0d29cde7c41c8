"""Turning a flow into a chart: each box becomes a vertex with an outline, a colour and its words.

A panel stands for many uses of a block, so the methods here take `uses`: the boxes that stand at one place in each.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from archspec.diagram.content.boxes import Box, Flow, closed_boxes, connect
from archspec.diagram.content.chart import Chart, Chip, Outline, Vertex, Wire, tag
from archspec.diagram.content.highlights import Emphasis, changes_of, color_by_change, color_by_share
from archspec.diagram.content.minor_ops import is_minor
from archspec.diagram.content.names import block_title, caption, terminal_names
from archspec.diagram.content.notation import Notation
from archspec.diagram.content.titles import OpTitle, cost_notes, op_title, short_title
from archspec.diagram.content.topology import DENSE_LAYER, Topology, is_dense_layer, kind_of
from archspec.diagram.content.wires import wired_chart
from archspec.diagram.text import either, number_text, shorten
from archspec.diagram.view import DiagramView
from archspec.graph.graph import MAIN_OUTPUT, Node, Output
from archspec.graph.scope import Scope

_JOIN_OUTLINES: dict[str, Outline] = {"add": "add", "multiply": "multiply", "concat": "concat"}
_LEFT_OUT = {"dense_block": "dense layers", "split": "parts"}
_MOST_COUNTED_TAGS = 3


@dataclass(frozen=True)
class ChartContext:
    """What the boxes of one chart have in common."""

    flow: Flow  # Of the first use.
    notation: Notation
    is_overview: bool = False
    is_framed: bool = False  # The wires outside run on into it.
    optional: Mapping[range, str] = field(default_factory=dict)  # For the layers that only some uses have, which do.
    unmarked: Sequence[range] = ()  # The uses whose marks are not shown.


class ChartBuilder:
    def __init__(self, topology: Topology, view: DiagramView, with_frames: bool = True) -> None:
        """Without frames, every box is drawn closed, for a page that opens them on a click."""
        self.topology = topology
        self.view = view
        self.changes = changes_of(view.marks)
        self.emphasis = Emphasis(topology.graph, view)
        self.panel_letters: Mapping[range, str] = {}  # For each closed box, by its nodes.
        self._nodes = topology.graph.nodes
        self._with_frames = with_frames

    def chart(self, context: ChartContext, places: Sequence[Sequence[Box]] = ()) -> Chart:
        """`places` has the uses of each box of the flow. By default, the flow is the only use."""
        flow = context.flow
        places = places or [[box] for box in flow.boxes]
        vertices = [self._vertex(uses, context) for uses in places]
        # Within something that is marked as a whole, no single box is.
        if not self.emphasis.covers([box.nodes for uses in places for box in uses if not box.is_end]):
            for vertex, uses in zip(vertices, places, strict=True):
                shown = [use for use in uses if not any(use.nodes.start in nodes for nodes in context.unmarked)]
                self.emphasis.apply(vertex, shown)
        _name_terminals(flow, vertices)
        chart = wired_chart(self.topology, flow, vertices, context.notation, context.is_overview, context.is_framed)
        chart.wires += self._shared_weight_wires(vertices)
        if self.view.bare:
            chart.sections = None
        return chart

    def _vertex(self, uses: Sequence[Box], context: ChartContext) -> Vertex:
        box = uses[0]
        if box.is_end:
            return self._end(uses, context)
        vertex = self._run_of_one(uses, context) if box.is_run_of_one else self._titled(uses, context)
        vertex.training_only = self._is_training_only(uses)
        vertex.path = box.outer_scope.path
        self._add_caption(vertex, context)
        if box.nodes in context.optional:
            vertex.is_optional = True
            vertex.notes.append(context.optional[box.nodes])
        if box.shown_inside and self._with_frames:
            self._open_frame(vertex, uses, context)
            return vertex
        self._add_sharing(vertex, self.topology.all_nodes if context.is_overview else context.flow.scope.node_ids)
        self._add_costs(vertex, context)
        self._recolor(vertex, uses)
        if vertex.is_circle and (vertex.notes or vertex.removed):
            vertex.outline = "pill"  # A circle has no room for words.
        return vertex

    def _run_of_one(self, uses: Sequence[Box], context: ChartContext) -> Vertex:
        """`bottleneck x 3`, or for a layer `[conv 3x3, 64] x 2`."""
        vertex = self._titled([part for use in uses for part in use.parts], context)
        unit = vertex.title
        if " " in unit and not vertex.is_block:
            unit = f"[{unit}]"
        if vertex.formula:
            vertex.notes.append(_repeat_count(uses))  # The formula stands in place of the title.
        vertex.box = uses[0]
        vertex.outline = "stack"
        vertex.title = f"{unit} {_repeat_count(uses)}"
        return vertex

    def _titled(self, uses: Sequence[Box], context: ChartContext) -> Vertex:
        """A vertex with its outline, its colour and its title."""
        box = uses[0]
        match box.kind:
            case "join":
                return self._join(box)
            case "layer":
                return self._layer(uses, context)
            case "run":
                return Vertex(box, "stack", "block", f"{len(box.period)} layers × {box.count}")
            case "rest":
                title = f"{box.count} more {_LEFT_OUT.get(kind_of(box.scope), 'branches')}"
                return Vertex(box, "stack", "block", title, tags=self._tags(uses))
        return self._block(uses)

    def _join(self, box: Box) -> Vertex:
        node = self._nodes[box.nodes.start]
        vertex = Vertex(box, _JOIN_OUTLINES[node.op.key], "join", node.op.key, node=node.id)
        repeats = max(Counter(node.inputs).values())
        if repeats > 1:
            vertex.notes.append(f"reads a tensor {repeats} times")  # One wire stands for them all.
        return vertex

    def _block(self, uses: Sequence[Box]) -> Vertex:
        box, scope = uses[0], uses[0].scope
        vertex = Vertex(box, "box", "block", block_title(scope), tags=self._tags(uses))
        passes = len(scope.layers)
        if kind_of(scope) in ("loop", "dense_block") and passes > 1:
            unit = DENSE_LAYER if kind_of(scope) == "dense_block" else vertex.title
            vertex.outline = "stack"
            vertex.title = f"{unit} × {passes}"
        elif is_dense_layer(scope) and len(uses) == 1:
            vertex.title += f" {scope.name}"
        return vertex

    def _layer(self, uses: Sequence[Box], context: ChartContext) -> Vertex:
        """The main op gives the title, and the minor ops before and after it are chips."""
        box = uses[0]
        ops, main = self._ops_of_layer(uses)
        title = self._main_title(ops[main], context)
        notes = [note for note in title.notes if note]
        chips = []
        for nodes in ops:
            node = nodes[0]
            words = either(map(self._mention, nodes))
            only_where = context.optional.get(range(node.id, node.id + 1)) if len(ops) > 1 else None
            chips.append(Chip(words, node.op.kind, node.id, is_optional=bool(only_where)))
            if only_where:
                notes.append(f"{words if node.id in self.topology.activations else node.op.title} {only_where}")
        lead = ops[main][0]
        vertex = Vertex(box, "box", lead.op.kind, title.text, node=lead.id, op_kind=lead.op.kind, notes=notes)
        vertex.before, vertex.after = chips[:main], chips[main + 1 :]
        vertex.has_stride, vertex.formula = title.has_stride, title.formula
        return vertex

    def _ops_of_layer(self, uses: Sequence[Box]) -> tuple[list[list[Node]], int]:
        """For each op of a layer, its node in each use; and which of those ops is the main one."""
        length = len(uses[0].nodes)
        complete = [use for use in uses if len(use.nodes) == length]
        ops = [[self._nodes[use.nodes[index]] for use in complete] for index in range(length)]
        main = next((index for index, nodes in enumerate(ops) if not is_minor(self.topology, nodes[0])), 0)
        # A use that lacks a minor op may still have another stride or kernel.
        main_key = ops[main][0].op.key
        for use in uses:
            if len(use.nodes) != length:
                ops[main] += [self._nodes[id] for id in use.nodes if self._nodes[id].op.key == main_key]
        return ops, main

    def _main_title(self, nodes: list[Node], context: ChartContext) -> OpTitle:
        is_own_panel = len(context.flow.scope.node_ids) == 1
        if nodes[0].id in self.topology.activations and not is_own_panel:
            return OpTitle(either(map(self._mention, nodes)))
        return op_title(self.topology.graph, nodes, context.notation.sizes(nodes[0].id), self.topology.levels)

    def _mention(self, node: Node) -> str:
        call = self.topology.activations.get(node.id)
        return block_title(call) if call else short_title(node.op)

    def _tags(self, uses: Sequence[Box]) -> list[Chip]:
        """The letters of the panels that open a box. For one short run they are in order and counted: `A`, `B x5`."""
        blocks = closed_boxes(uses)
        letters = [self.panel_letters.get(box.nodes, "") for box in blocks]
        stretches = [(letter, len(list(equal))) for letter, equal in groupby(letters)]
        is_one_run = all(first.nodes.stop == second.nodes.start for first, second in pairwise(blocks))
        if is_one_run and 1 < len(stretches) <= _MOST_COUNTED_TAGS:
            return [tag(f"{letter} ×{count}" if count > 1 else letter) for letter, count in stretches if letter]
        return [tag(letter) for letter in sorted(set(letters)) if letter]

    def _is_training_only(self, uses: Sequence[Box]) -> bool:
        return all(use.nodes[-1] in self.topology.graph.training_only for use in uses)

    def _end(self, uses: Sequence[Box], context: ChartContext) -> Vertex:
        box = uses[0]
        node = self._nodes[box.nodes.start]
        if box.kind == "port":
            return Vertex(box, "port", "terminal", training_only=self._is_training_only(uses))
        vertex = Vertex(box, "pill", "terminal", path=node.path)
        if box.output:
            _describe_output(vertex, box.output)
        elif not node.inputs and context.flow.scope.parent is None:
            vertex.title = shorten(node.path)
            self._recolor(vertex, [box])
        return vertex

    def _add_caption(self, vertex: Vertex, context: ChartContext) -> None:
        """Name a box, without saying again what its title says."""
        name = _name_of(vertex, context)
        title = vertex.title
        first_word = title.partition(" ")[0].rstrip(",")
        if vertex.is_block and name.startswith(title):
            vertex.title = name  # `stage 1` says more than `stage`.
        elif not self.view.bare and name != first_word:
            vertex.caption = name.removesuffix(f" {title}")

    def _open_frame(self, vertex: Vertex, uses: Sequence[Box], context: ChartContext) -> None:
        flows = []
        for use in uses:
            scope = use.scope if use.kind == "frame" else context.flow.scope
            flows += [connect(self.topology, scope, parts) for parts in use.repetitions]
        places = list(zip(*(flow.boxes for flow in flows), strict=True))
        vertex.outline = "frame"
        vertex.inside = self.chart(ChartContext(flows[0], context.notation, context.is_overview, True), places)
        if vertex.box.kind == "run":
            vertex.title = _repeat_count(uses)
            vertex.tags = []

    def _add_costs(self, vertex: Vertex, context: ChartContext) -> None:
        nodes = vertex.box.nodes
        costs = cost_notes(self.topology.graph.costs(nodes))
        if not costs or not context.is_overview or self.view.bare:
            return
        if context.flow.lanes:
            vertex.notes += costs  # Lanes are short of width.
        else:
            vertex.notes.append(" · ".join(costs))

    def _add_sharing(self, vertex: Vertex, visible: range) -> None:
        """Mark a box whose weights are also those of another box among the `visible` nodes."""
        own, borrowers = vertex.box.nodes, self.topology.borrowers

        def is_elsewhere(id: int | None) -> bool:
            return id is not None and id in visible and id not in own

        weighted = [self._nodes[id] for id in own if self.topology.has_weights(self._nodes[id])]
        borrowed = [node for node in weighted if is_elsewhere(node.shares)]
        lent = [node for node in weighted if any(map(is_elsewhere, borrowers.get(node.id, ())))]
        if not borrowed and not lent:
            return
        borrower = borrowed[0] if borrowed else self._nodes[borrowers[lent[0].id][0]]
        extent = "shared" if len(weighted) in (len(borrowed), len(lent)) else "partly shared"
        vertex.shared = True
        vertex.notes.append(f"{extent}: {shorten(_reused_scope(borrower).name)}")

    def _shared_weight_wires(self, vertices: list[Vertex]) -> list[Wire]:
        """A wire from each box that lends weights to each that borrows them."""
        vertex_of = {id: index for index, vertex in enumerate(vertices) if vertex.shared for id in vertex.box.nodes}
        pairs = set()
        for id, borrower in vertex_of.items():
            owner = self._nodes[id].shares
            if owner in vertex_of and vertex_of[owner] != borrower:
                pairs.add((vertex_of[owner], borrower))
        return [Wire(lender, borrower, "shared") for lender, borrower in sorted(pairs)]

    def _recolor(self, vertex: Vertex, uses: Sequence[Box]) -> None:
        if self.view.marks is not None:
            color_by_change(vertex, self.view.marks, self.changes)
        elif self.view.color != "kind" and not vertex.box.is_end:
            color_by_share(self.topology.graph, vertex, uses, self.view.color)


def _repeat_count(runs: Sequence[Box]) -> str:
    return f"× {either(map(str, sorted(run.count for run in runs)))}"


def _reused_scope(borrower: Node) -> Scope:
    return next(scope.original for scope in borrower.scope.lineage() if scope.reuses)


def _name_of(vertex: Vertex, context: ChartContext) -> str:
    box, within = vertex.box, context.flow.scope
    if box.kind in ("join", "rest"):
        is_named_circle = vertex.is_circle and box.scope.is_named and box.scope is not within
        return shorten(box.scope.name) if is_named_circle else ""
    name = shorten(caption(box, within, context.is_overview))
    if box.kind != "layer" or vertex.op_kind not in ("formula", "shape"):
        return name
    # A block of one formula or reshaping, such as `grn` or `pixel_shuffle`, is known by the block's name.
    block = ""
    for scope in box.scope.lineage():
        if scope.kind == "block" and scope is not within and scope.node_ids == box.scope.node_ids:
            block = scope.label
    return name if block == name else shorten(f"{name} {block}".strip())


def _describe_output(vertex: Vertex, output: Output) -> None:
    name = shorten(output.name.replace(".", " "))
    if output.name == MAIN_OUTPUT:
        vertex.title = "output"
    else:
        vertex.title = f"output {name}" if name.isdigit() else name
    vertex.training_only = output.training_only
    if output.training_only:
        vertex.notes.append("training only")
    if output.loss_weight != 1:
        vertex.notes.append(f"loss × {number_text(output.loss_weight)}")


def _name_terminals(flow: Flow, vertices: list[Vertex]) -> None:
    """Give titles to the inputs and outputs of a block. Those of the network have theirs already."""
    sources = {edge.source for edge in flow.edges}
    inputs: list[Vertex] = []
    outputs: list[Vertex] = []
    for index, vertex in enumerate(vertices):
        if vertex.box.kind == "terminal" and not vertex.title:
            (inputs if index in sources else outputs).append(vertex)
    for terminals in (inputs, outputs):
        tensors = [vertex.box.nodes.start for vertex in terminals]
        names = terminal_names(flow.scope, tensors, is_input=terminals is inputs)
        for vertex, name in zip(terminals, names, strict=True):
            vertex.title = shorten(name)
