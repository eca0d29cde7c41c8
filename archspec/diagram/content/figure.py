"""What one figure holds: a heading, an overview, and a panel for each form of each block in it."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_uppercase

from archspec.diagnostics import ArchspecError, argument
from archspec.diagram.content.boxes import Flow, closed_boxes, count_drawn
from archspec.diagram.content.chart import Figure, Panel
from archspec.diagram.content.forms import BlockForm, forms_in
from archspec.diagram.content.hierarchy import Hierarchy
from archspec.diagram.content.names import block_title, distinction, location, telling_arguments
from archspec.diagram.content.notation import Notation, notation_for
from archspec.diagram.content.titles import cost_notes
from archspec.diagram.content.topology import Topology
from archspec.diagram.content.vertices import ChartBuilder, ChartContext
from archspec.diagram.text import shorten
from archspec.diagram.view import DiagramView
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope
from archspec.views.tabular import show_count

MOST_BOXES = 10_000
_MOST_PANELS = 20


def make_figure(graph: Graph, view: DiagramView) -> Figure:
    maker = FigureMaker(graph, view)
    return maker.figure(maker.forms)


class FigureMaker:
    """Folds a network once, and can then make figures that open any of its forms."""

    def __init__(self, graph: Graph, view: DiagramView) -> None:
        self._view = view
        self._scope = find_scope(graph, view.block)
        has_panels = view.depth is None
        self._topology = Topology(graph, self._scope if has_panels else None)
        self._builder = ChartBuilder(self._topology, view)
        self._builder.emphasis.check_within(self._scope)
        self._hierarchy = Hierarchy(self._topology, self._builder.changes)
        self._flow = top_flow(self._hierarchy, self._scope, view.depth)
        self._all_forms = _forms_to_open(self._builder, forms_in(self._hierarchy, self._flow)) if has_panels else []
        self.forms = self._all_forms[:_MOST_PANELS]
        check_size(sum(len(form.lead.boxes) for form in self.forms))

    def figure(self, forms: Sequence[BlockForm]) -> Figure:
        builder, view, scope = self._builder, self._view, self._scope
        lettered = dict(zip(ascii_uppercase, forms, strict=False))
        builder.panel_letters = {use.scope.node_ids: letter for letter, form in lettered.items() for use in form.uses}
        panels = [_panel(builder, letter, form, self._all_forms) for letter, form in lettered.items()]

        notation = notation_for(self._topology, scope, view.symbolic)
        overview = builder.chart(ChartContext(self._flow, notation, is_overview=True))
        notes = heading_notes(self._topology, scope, view, notation)
        if unopened := len(self._all_forms) - len(forms):
            blocks = "1 more block is" if unopened == 1 else f"{unopened} more blocks are"
            notes.append(f"{blocks} not opened here; {argument('block')} draws any of them.")
        figure = Figure(heading(self._topology.graph, scope), [] if view.bare else notes, overview, panels)
        _add_activation_panels(builder, self._hierarchy, figure)
        return figure

    def is_mentioned(self, form: BlockForm, opened: Sequence[BlockForm] = ()) -> bool:
        """Whether a box of that form stands in the overview, or in the panel of a form that is `opened`."""
        flows = [self._flow, *(use for other in opened for use in other.uses)]
        shown = {box.nodes for flow in flows for box in closed_boxes(flow.boxes)}
        return any(use.scope.node_ids in shown for use in form.uses)

    def marked_forms(self) -> list[BlockForm]:
        return [form for form in self.forms if _is_marked(self._builder, form)]

    def essential_forms(self) -> list[BlockForm]:
        """What is marked, and for each block in the overview, its form with the most uses."""
        commonest: dict[str, BlockForm] = {}
        for form in sorted(self.forms, key=lambda form: -len(form.uses)):
            if self.is_mentioned(form):
                commonest.setdefault(form.title, form)
        return [form for form in self.forms if form is commonest.get(form.title) or _is_marked(self._builder, form)]


def _is_marked(builder: ChartBuilder, form: BlockForm) -> bool:
    return builder.emphasis.covers([use.scope.node_ids for use in form.uses])


def find_scope(graph: Graph, block: str | None) -> Scope:
    """What `--block` names: the layer at a path, or else the first call of a block in its most common form."""
    if block is None:
        return graph.root
    scope = graph.root.children.get(block) or _typical_use(graph, block) or graph.scope(block)
    if not scope.node_ids:
        raise ArchspecError(f"there is nothing to draw at `{block}`: it only passes its input on")
    return scope


def _typical_use(graph: Graph, name: str) -> Scope | None:
    """A call of the block of that name, or else a group whose panel has that title."""
    scopes = [scope for scope in graph.root.walk() if scope.parent and scope.node_ids]
    uses = [scope for scope in scopes if scope.kind == "block" and scope.label == name]
    if not uses:
        groups = [scope for scope in scopes if scope.kind != "loop" and len(scope.node_ids) > 1]
        uses = [scope for scope in groups if block_title(scope) == name]
    lengths = Counter(len(use.node_ids) for use in uses)
    return max(uses, key=lambda use: lengths[len(use.node_ids)], default=None)


def top_flow(hierarchy: Hierarchy, scope: Scope, depth: int | None) -> Flow:
    """The flow of a figure's main chart."""
    whole = scope.parent is None
    if depth is not None:
        boxes = hierarchy.to_depth(scope, depth)
    elif whole:
        boxes = hierarchy.overview()
    else:
        boxes = hierarchy.opened(scope)
    check_size(count_drawn(boxes))
    return hierarchy.flow(scope, boxes, whole)


def check_size(boxes: int) -> None:
    if boxes > MOST_BOXES:
        hint = f"draw a part with {argument('block')}, or fewer levels with {argument('depth')}"
        raise ArchspecError(f"the diagram would have over {MOST_BOXES:,} boxes: {hint}")


def heading(graph: Graph, scope: Scope) -> str:
    """`resnet50`, or for a part of it, `resnet50: bottleneck in stage 1 block 0`."""
    name = shorten(graph.name, 60)
    if scope.parent is None:
        return name
    title, where = block_title(scope), location(scope)
    title_says_more = scope.kind == "block" or (scope.role == "pass" and title not in where.split())
    part = f"{title} in {where}" if title_says_more and where not in ("", title) else where or title
    return f"{name}: {shorten(part, 60)}"


def heading_notes(topology: Topology, scope: Scope, view: DiagramView, notation: Notation) -> list[str]:
    """The lines below the heading: the description, the costs, what the symbols mean, and what a diff is against."""
    graph = topology.graph
    whole = scope.parent is None
    nodes = topology.all_nodes if whole else scope.node_ids
    params, in_inference = show_count(graph.costs(nodes).parameters), show_count(graph.inference_parameters)
    costs = f"{params} parameters"
    if whole and in_inference != params:
        costs += f" ({in_inference} in inference)"
    costs += f" · {show_count(graph.costs(nodes).macs)} MACs per sample"
    notes = [graph.description if whole else "", costs, notation.key(), view.marks.caption if view.marks else ""]
    return [shorten(note, 300) for note in notes if note.strip()]


def _forms_to_open(builder: ChartBuilder, forms: list[BlockForm]) -> list[BlockForm]:
    """The forms in the order of their panels. A diff opens only those that hold a change.

    What is marked comes first, and then blocks with branches, which say the most. A block's forms stay together.
    """
    nodes = builder.topology.graph.nodes

    def rank(form: BlockForm) -> tuple[bool, bool]:
        is_chain = all(len(nodes[id].value_inputs) == 1 for id in form.lead.scope.node_ids)
        return not _is_marked(builder, form), is_chain

    titles = list(dict.fromkeys(form.title for form in sorted(forms, key=rank)))
    forms = sorted(forms, key=lambda form: titles.index(form.title))
    if builder.changes:
        return [form for form in forms if any(id in builder.changes for id in form.lead.scope.node_ids)]
    return forms


def _panel(builder: ChartBuilder, letter: str, form: BlockForm, forms: list[BlockForm]) -> Panel:
    topology, view = builder.topology, builder.view
    nodes = form.lead.scope.node_ids
    siblings = [other for other in forms if other.title == form.title]
    arguments = _what_sets_apart(topology, form, siblings)
    notation = notation_for(topology, form.lead.scope, view.symbolic, list(form.tensors()) if view.symbolic else ())
    # A use that an edit inserted as a whole says nothing about the layers of the block.
    inserted = (
        [] if view.highlight else [use.node_ids for use in _scopes(form) if builder.emphasis.covers([use.node_ids])]
    )
    context = ChartContext(form.lead, notation, optional=_optional_notes(form), unmarked=inserted)
    chart = builder.chart(context, form.places())
    costs = " · ".join(cost_notes(topology.graph.costs(nodes)))
    notes = [] if view.bare else [_usage(form, arguments), costs, notation.key()]
    return Panel(letter, form.title, arguments, [note for note in notes if note], chart, _is_marked(builder, form))


def _scopes(form: BlockForm) -> list[Scope]:
    return [use.scope for use in form.uses]


def _what_sets_apart(topology: Topology, form: BlockForm, siblings: list[BlockForm]) -> str:
    """What tells a form from the other forms of its block: its arguments, where it is used, or its shortcut."""
    if len(siblings) == 1:
        return ""
    if arguments := telling_arguments(_scopes(form), list(map(_scopes, siblings))):
        return arguments
    others = [scope for sibling in siblings if sibling is not form for scope in _scopes(sibling)]
    if where := distinction(_scopes(form), others):
        return where
    with_skips = [sibling for sibling in siblings if sibling.lead.skips()]
    if len(siblings) != 2 or len(with_skips) != 1:
        return ""
    if form is with_skips[0]:
        return "with a skip"
    has_sum = any(topology.graph.nodes[box.nodes.start].op.key == "add" for box in form.lead.boxes[1:-1])
    return "with a projection" if has_sum else "without a skip"


def _optional_notes(form: BlockForm) -> dict[range, str]:
    """For each layer that only some uses have, a note such as `only in stage 2, 3`."""
    scopes = _scopes(form)
    notes = {}
    for nodes, uses in form.optional().items():
        having = [use.scope for use in uses]
        lacking = list(set(scopes) - set(having))
        where = distinction(having, lacking) or f"in {len(having)} of {len(scopes)} uses"
        notes[nodes] = f"only {where}"
    return notes


def _usage(form: BlockForm, arguments: str) -> str:
    where = shorten(location(form.lead.scope), 44)
    if len(form.uses) > 1:
        return f"{len(form.uses)} uses; sizes as in {where or 'the first'}"
    if where in ("", form.title) or arguments == f"in {where}":
        return ""
    return f"in {where}"


def _add_activation_panels(builder: ChartBuilder, hierarchy: Hierarchy, figure: Figure) -> None:
    """Add a panel with the formula of each activation that the boxes only name."""
    topology = builder.topology
    layers = [vertex for chart in figure.charts() for vertex in chart.vertices if vertex.node is not None]
    calls = [topology.activations[id] for vertex in layers for id in vertex.box.nodes if id in topology.activations]
    for title, call in {block_title(call): call for call in calls}.items():
        chart = builder.chart(ChartContext(hierarchy.flow(call, hierarchy.opened(call)), Notation(topology)))
        for vertex in chart.vertices:
            vertex.labels = {}  # The formula holds for any shape.
        panel = Panel("", title, "", [], chart, builder.emphasis.covers([call.node_ids]))
        figure.panels.insert(0 if panel.is_marked else len(figure.panels), panel)
