"""Choosing what one figure holds: an overview, and a panel for each distinct block in it."""

from collections import Counter
from collections.abc import Hashable
from string import ascii_uppercase

from archspec.analysis.differences import Marks
from archspec.diagnostics import ArchspecError
from archspec.diagram.content import wording
from archspec.diagram.content.boxes import Box, Flow, connect, count_drawn
from archspec.diagram.content.chart import Figure, Panel
from archspec.diagram.content.describing import Describer
from archspec.diagram.content.folding import Folding, closed_boxes
from archspec.diagram.content.merging import Marked
from archspec.diagram.content.naming import block_title
from archspec.diagram.content.wiring import Wiring, kind_of, original
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope
from archspec.ops.fields import show
from archspec.views.tabular import show_count

MOST_BOXES = 10_000
_MOST_PANELS = 20
_MOST_ARGUMENTS = 3


def make_figure(graph: Graph, depth: int | None, block: str | None, color: str, marks: Marks | None) -> Figure:
    wiring = Wiring(graph)
    describer = Describer(wiring, color, marks)
    marked = describer.marked
    folding = Folding(wiring, marked)
    scope = find_scope(graph, block)
    flow = top_flow(folding, scope, depth)
    notes = heading_notes(wiring, scope, marks)

    blocks = _distinct_blocks(folding, flow, marked) if depth is None else []
    if marked:
        blocks = [uses for uses in blocks if any(id in marked for id in uses[0].scope.node_ids)]
    if len(blocks) > _MOST_PANELS:
        notes.append(f"{len(blocks) - _MOST_PANELS} more blocks are not opened here; --block PATH draws any of them.")
    lettered = dict(zip(ascii_uppercase, blocks[:_MOST_PANELS], strict=False))
    describer.tags = {use.scope.node_ids: letter for letter, uses in lettered.items() for use in uses}
    panels = [_panel(describer, letter, uses, blocks) for letter, uses in lettered.items()]
    return Figure(heading(graph, scope), notes, describer.chart([flow], is_overview=True), panels, describer.color)


def find_scope(graph: Graph, block: str | None) -> Scope:
    """The scope at a path, or else the first call, in its most common form, of the block of that name."""
    if block is None:
        return graph.root
    calls = [scope for scope in graph.root.walk() if scope.kind == "block" and scope.label == block and scope.node_ids]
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
    return connect(folding.wiring, scope, boxes, whole)


def check_size(boxes: int) -> None:
    if boxes > MOST_BOXES:
        message = f"the diagram would have over {MOST_BOXES:,} boxes"
        raise ArchspecError(f"{message}: draw a part with --block PATH, or fewer levels with --depth")


def heading(graph: Graph, scope: Scope) -> str:
    name = wording.shorten(graph.name, 60)
    return name if scope.parent is None else f"{name}: {wording.shorten(scope.path, 60)}"


def heading_notes(wiring: Wiring, scope: Scope, marks: Marks | None) -> list[str]:
    graph = wiring.graph
    whole = scope.parent is None
    nodes = range(len(graph.nodes)) if whole else scope.node_ids
    params, macs = wiring.params(nodes), wiring.macs(nodes)
    inference = params - sum(graph.parameters(graph.nodes[id]) for id in graph.training_only if id in nodes)
    figures = f"{show_count(params)} parameters"
    if inference != params:
        figures += f" ({show_count(inference)} in inference)"
    figures += f" · {show_count(macs)} MACs per sample"
    notes = [graph.description if whole else "", figures, marks.caption if marks else ""]
    return [wording.shorten(note, 300) for note in notes if note.strip()]


def _distinct_blocks(folding: Folding, top: Flow, marked: Marked) -> list[list[Flow]]:
    """The flows of all closed boxes, grouped by what they would look like, outer blocks first."""
    groups: dict[Hashable, list[Flow]] = {}
    pending = list(closed_boxes(top.boxes))
    for box in pending:  # It grows as blocks turn up inside blocks.
        boxes = folding.opened(box.scope)
        flow = connect(folding.wiring, box.scope, boxes)
        name = original(box.scope).label if kind_of(box.scope) == "block" else ""
        groups.setdefault((name, _look(folding.wiring, flow, marked)), []).append(flow)
        pending += closed_boxes(boxes)
    check_size(sum(len(uses[0].boxes) for uses in list(groups.values())[:_MOST_PANELS]))
    # The forms of one block stay together, and blocks with branches, which say the most, come first.
    nodes = folding.wiring.graph.nodes
    ranked = sorted(groups.values(), key=lambda uses: all(nodes[id].op.kind != "join" for id in uses[0].scope.node_ids))
    titles = list(dict.fromkeys(block_title(uses[0].scope) for uses in ranked))
    return sorted(groups.values(), key=lambda uses: titles.index(block_title(uses[0].scope)))


def _look(wiring: Wiring, flow: Flow, marked: Marked) -> Hashable:
    """Equal for flows that differ only in what a panel can say in words: sizes, and which activation or pool."""
    nodes = wiring.graph.nodes

    def look(box: Box) -> Hashable:
        if box.is_end:
            return box.form
        marks = {marked.get(id) for id in box.nodes}
        mark = None if marks == {None} else "added" if marks == {"added"} else "changed"
        if box.form in ("layer", "join"):
            ops = [nodes[id].op for id in box.nodes]
            return mark, tuple((op.kind, op.reach) if op.kind in ("activation", "pooling") else op.key for op in ops)
        if box.form == "run":
            inner = connect(wiring, flow.scope, box.period)
            return mark, "run", _look(wiring, inner, marked)
        return mark, box.form, kind_of(box.scope), block_title(box.scope) if kind_of(box.scope) == "block" else ""

    return tuple(map(look, flow.boxes)), tuple((edge.source, edge.target) for edge in flow.edges)


def _panel(describer: Describer, letter: str, uses: list[Flow], blocks: list[list[Flow]]) -> Panel:
    scope = uses[0].scope
    path = wording.shorten(scope.path, 44)
    title = block_title(scope)
    place = f"{len(uses)} uses; sizes as in {path}" if len(uses) > 1 else f"at {path}" * (path != title)
    costs = wording.costs(describer.wiring.params(scope.node_ids), describer.wiring.macs(scope.node_ids))
    arguments = _telling_arguments(uses, [form for form in blocks if block_title(form[0].scope) == title])
    return Panel(letter, title, arguments, list(filter(None, [place, costs])), describer.chart(uses, is_overview=False))


def _telling_arguments(uses: list[Flow], forms: list[list[Flow]]) -> str:
    """The arguments that tell one form of a block from its other `forms`: each has one value in each form."""

    def values(form: list[Flow], name: str) -> set[object]:
        given = ((use.scope.arguments or {}).get(name) for use in form)
        return {value if isinstance(value, int | float | str) else None for value in given}

    telling = []
    for name, value in (uses[0].scope.arguments or {}).items():
        by_form = [values(form, name) for form in forms]
        if None not in values(uses, name) and len(set.union(*by_form)) > 1 and max(map(len, by_form)) == 1:
            telling.append(f"{name}: {show(value)}")
    return wording.shorten(", ".join(telling[:_MOST_ARGUMENTS]), 44)
