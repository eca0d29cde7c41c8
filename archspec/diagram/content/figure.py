"""Choosing what one figure holds: an overview, and a panel for each distinct block in it."""

from collections import Counter
from collections.abc import Iterator
from string import ascii_uppercase

from archspec.diagnostics import ArchspecError, argument
from archspec.diagram.content import titles as wording
from archspec.diagram.content.boxes import Flow, count_drawn
from archspec.diagram.content.chart import Figure, Panel
from archspec.diagram.content.forms import Form, forms_in
from archspec.diagram.content.hierarchy import Folding
from archspec.diagram.content.names import block_title, place, telling_arguments, where
from archspec.diagram.content.notation import Notation, notation_for
from archspec.diagram.content.topology import Wiring, is_pass
from archspec.diagram.content.vertices import Describer
from archspec.diagram.view import View
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope
from archspec.views.tabular import show_count

MOST_BOXES = 10_000
_MOST_PANELS = 20


def make_figure(graph: Graph, view: View) -> Figure:
    scope = find_scope(graph, view.block)
    wiring = Wiring(graph, scope if view.depth is None else None)
    describer = Describer(wiring, view)
    folding = Folding(wiring, describer.marked)
    describer.emphasis.check_within(scope)
    flow = top_flow(folding, scope, view.depth)

    forms = _in_order(forms_in(folding, flow), describer) if view.depth is None else []
    if describer.marked:
        forms = [form for form in forms if any(id in describer.marked for id in form.lead.scope.node_ids)]
    lettered = dict(zip(ascii_uppercase, forms[:_MOST_PANELS], strict=False))
    check_size(sum(len(form.lead.boxes) for form in lettered.values()))
    describer.tags = {use.scope.node_ids: letter for letter, form in lettered.items() for use in form.uses}
    panels = [_panel(describer, letter, form, forms) for letter, form in lettered.items()]

    notation = notation_for(wiring, scope, view.symbolic)
    overview = describer.chart([flow], notation, is_overview=True)
    notes = heading_notes(wiring, scope, view, notation)
    if unopened := len(forms) - len(lettered):
        notes.append(f"{unopened} more blocks are not opened here; {argument('block')} draws any of them.")
    figure = Figure(heading(graph, scope), notes * (not view.bare), overview, panels)
    for panel in list(_definitions(describer, folding, figure)):
        panels.insert(0 if panel.is_marked else len(panels), panel)
    return figure


def _definitions(describer: Describer, folding: Folding, figure: Figure) -> Iterator[Panel]:
    """The formula of each activation that the boxes only name."""
    wiring = describer.wiring
    layers = (vertex for chart in figure.charts() for vertex in chart.vertices if vertex.node is not None)
    calls = (wiring.activations.get(id) for vertex in layers for id in vertex.box.nodes)
    for title, call in {block_title(call): call for call in calls if call}.items():
        chart = describer.chart([folding.flow(call, folding.opened(call))], Notation(wiring))
        for vertex in chart.vertices:  # It holds for any shape.
            vertex.labels = vertex.brief_labels = {}
        yield Panel("", title, "", [], chart, describer.emphasis.covers([call.node_ids]))


def find_scope(graph: Graph, block: str | None) -> Scope:
    """The scope at a path, or else the first call, in its most common form, of the block of that name."""
    if block is None:
        return graph.root
    calls = [scope for scope in graph.root.walk() if scope.kind == "block" and scope.label == block and scope.node_ids]
    # A group that has a panel goes by the panel's title.
    groups = (scope for scope in graph.root.walk() if scope.parent and scope.kind != "loop" and scope.node_ids[1:])
    calls = calls or [scope for scope in groups if block_title(scope) == block]
    sizes = Counter(len(call.node_ids) for call in calls)
    typical = max(calls, key=lambda call: sizes[len(call.node_ids)], default=None)
    scope = graph.root.children.get(block) or typical or graph.scope(block)
    if not scope.node_ids:
        raise ArchspecError(f"there is nothing to draw at `{block}`: it only passes its input on")
    return scope


def top_flow(folding: Folding, scope: Scope, depth: int | None) -> Flow:
    whole = scope.parent is None
    if depth is not None:
        boxes = folding.to_depth(scope, depth)
    elif whole:
        boxes = folding.overview()
    else:
        boxes = folding.opened(scope)
    check_size(count_drawn(boxes))
    return folding.flow(scope, boxes, whole)


def check_size(boxes: int) -> None:
    if boxes > MOST_BOXES:
        hint = f"draw a part with {argument('block')}, or fewer levels with {argument('depth')}"
        raise ArchspecError(f"the diagram would have over {MOST_BOXES:,} boxes: {hint}")


def heading(graph: Graph, scope: Scope) -> str:
    name = wording.shorten(graph.name, 60)
    if scope.parent is None:
        return name
    title, at = block_title(scope), place(scope)
    is_call = scope.kind == "block" or (is_pass(scope) and title not in at.split())
    part = f"{title} in {at}" if is_call and at not in ("", title) else at or title
    return f"{name}: {wording.shorten(part, 60)}"


def heading_notes(wiring: Wiring, scope: Scope, view: View, notation: Notation) -> list[str]:
    graph = wiring.graph
    whole = scope.parent is None
    nodes = range(len(graph.nodes)) if whole else scope.node_ids
    params = wiring.params(nodes)
    figures = f"{show_count(params)} parameters"
    if whole and show_count(graph.inference_parameters) != show_count(params):
        figures += f" ({show_count(graph.inference_parameters)} in inference)"
    figures += f" · {show_count(wiring.macs(nodes))} MACs per sample"
    notes = [graph.description if whole else "", figures, notation.key(), view.marks.caption if view.marks else ""]
    return [wording.shorten(note, 300) for note in notes if note.strip()]


def _in_order(forms: list[Form], describer: Describer) -> list[Form]:
    """What is pointed out comes first, then blocks with branches, which say the most. A block's forms stay together."""
    nodes = describer.wiring.graph.nodes

    def rank(form: Form) -> tuple[bool, bool]:
        is_chain = all(len(nodes[id].value_inputs) == 1 for id in form.lead.scope.node_ids)
        return not describer.emphasis.covers([use.scope.node_ids for use in form.uses]), is_chain

    titles = list(dict.fromkeys(block_title(form.lead.scope) for form in sorted(forms, key=rank)))
    return sorted(forms, key=lambda form: titles.index(block_title(form.lead.scope)))


def _panel(describer: Describer, letter: str, form: Form, forms: list[Form]) -> Panel:
    wiring, scope, scopes = describer.wiring, form.lead.scope, [use.scope for use in form.uses]
    title, at = block_title(scope), wording.shorten(place(scope), 44)
    siblings = [[use.scope for use in other.uses] for other in forms if block_title(other.lead.scope) == title]
    others = [other for sibling in siblings if sibling != scopes for other in sibling]
    arguments = telling_arguments(scopes, siblings)
    if others and not arguments:
        skipping = [other for other in forms if other.lead.skips() and block_title(other.lead.scope) == title]
        has_sum = any(wiring.graph.nodes[box.nodes.start].op.key == "add" for box in form.lead.boxes[1:-1])
        skip = "with a skip" if form.lead.skips() else "with a projection" if has_sum else "without a skip"
        arguments = where(scopes, others) or (skip if len(siblings) == 2 * len(skipping) == 2 else "")

    is_symbolic = describer.view.symbolic
    notation = notation_for(wiring, scope, is_symbolic, list(form.tensors()) if is_symbolic else ())
    optional = {}
    for nodes, uses in form.optional().items():
        having = [use.scope for use in uses]
        lacking = list(set(scopes) - set(having))
        optional[nodes] = f"only {where(having, lacking) or f'in {len(having)} of {len(scopes)} uses'}"
    is_marked = describer.emphasis.covers([each.node_ids for each in scopes])
    chart = describer.chart(form.uses, notation, places=form.places(), optional=optional)

    usage = f"in {at}" * (at not in ("", title) and arguments != f"in {at}")
    if len(scopes) > 1:
        usage = f"{len(scopes)} uses; sizes as in {at or 'the first'}"
    notes = [
        usage,
        " · ".join(wording.costs(wiring.params(scope.node_ids), wiring.macs(scope.node_ids))),
        notation.key(),
    ]
    return Panel(letter, title, arguments, list(filter(None, notes)) * (not describer.view.bare), chart, is_marked)
