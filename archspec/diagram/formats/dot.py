"""DOT: the same boxes and wires as a graph, for users who want Graphviz to lay it out or who will edit it."""

from html import escape

import graphviz

from archspec.diagram.content.chart import Chart, Figure, Vertex
from archspec.diagram.style import ACCENT, FONTS, FRAME, PALETTE, QUIET_INK, RULE, SKIP, SMALL, TITLE, WIRE
from archspec.diagram.view import DiagramView

_SYMBOLS = {"add": "+", "multiply": "×"}
_EMPHASES = {"normal": {}, "marked": {"color": ACCENT, "penwidth": "2"}, "quiet": {"fontcolor": QUIET_INK}}
_WIRES = {
    "plain": {},
    "training": {"style": "dashed"},
    "skip": {"color": SKIP},
    "arc": {"color": SKIP, "constraint": "false"},
    "shared": {"style": "dotted", "dir": "none", "constraint": "false"},
}


def dot(figure: Figure, view: DiagramView) -> str:
    font = {"fontname": FONTS[0]}
    layout = {
        "rankdir": "LR" if view.across or figure.overview.lanes else "TB",
        "ordering": "in",
        "ranksep": "0.3",
        "labelloc": "t",
    }
    size = {"size": f"{view.width / 72:.3f},200"} if view.width else {}
    graph = graphviz.Digraph(
        graph_attr={**font, **layout, **size, "label": "" if view.bare else _label([figure.title, *figure.notes])},
        node_attr={**font, "fontsize": f"{TITLE:g}", "shape": "box", "height": "0.3"},
        edge_attr={**font, "fontsize": f"{SMALL:g}", "color": WIRE, "arrowsize": "0.6"},
    )
    _add_chart(graph, figure.overview, "n")
    for index, panel in enumerate(figure.panels):
        name = panel.tag or f"f{index}_"
        with graph.subgraph(name=f"cluster_{name}") as cluster:
            title = f"{panel.tag}: {panel.title}" if panel.tag else panel.title
            label = _label([title, panel.arguments, *panel.notes])
            cluster.attr(label=label, style="rounded", color=ACCENT if panel.is_marked else RULE)
            _add_chart(cluster, panel.chart, name)
    return str(graph.source)


def _add_chart(graph: graphviz.Digraph, chart: Chart, prefix: str) -> tuple[str, str]:
    """Add a chart's nodes and edges, with a cluster for each frame. Returns the names of its first and last node."""
    ends = []
    for index, vertex in enumerate(chart.vertices):
        name = f"{prefix}{index}"
        if vertex.inside:
            with graph.subgraph(name=f"cluster_{name}") as cluster:
                cluster.attr(label=_label([vertex.title, vertex.caption]), style="rounded", color=RULE, bgcolor=FRAME)
                ends.append(_add_chart(cluster, vertex.inside, f"{name}_"))
        else:
            graph.node(name, **_attributes(vertex))
            ends.append((name, name))
    labelled = set()
    for wire in chart.wires:
        attributes = dict(_WIRES[wire.style])
        label = chart.vertices[wire.source].labels.get(wire.tensor)
        if label and label.full and wire.style != "arc" and wire.tensor not in labelled:
            labelled.add(wire.tensor)
            attributes["label"] = _label([f" {label.full}"])
        graph.edge(ends[wire.source][1], ends[wire.target][0], **attributes)
    return ends[0][0], ends[-1][1]


def _attributes(vertex: Vertex) -> dict[str, str]:
    if vertex.outline == "port":
        return {"shape": "point", "width": "0.03", "height": "0.03"}
    color = PALETTE["quiet" if vertex.is_quiet else vertex.color]
    attributes = {"fillcolor": color.fill, "color": color.stroke, "tooltip": _label([vertex.path])}
    attributes["style"] = "filled,rounded"
    if vertex.training_only:
        attributes["style"] += ",dashed"
    elif vertex.is_optional:
        attributes["style"] += ",dotted"
    attributes |= _EMPHASES[vertex.emphasis]
    if vertex.outline in _SYMBOLS:
        return {**attributes, "label": _SYMBOLS[vertex.outline], "shape": "circle", "width": "0.3", "margin": "0"}
    if vertex.shared:
        attributes["peripheries"] = "2"
    before, after, removed = (
        ", ".join(chip.text for chip in row) for row in (vertex.before, vertex.after, vertex.removed)
    )
    title = " ".join([vertex.title, *(f"[{tag.text}]" for tag in vertex.tags)])
    return {**attributes, "label": _label([vertex.caption, before, title, after, *vertex.notes, removed])}


def _label(lines: list[str]) -> str:
    """Graphviz gives a meaning to backslashes, to entities, and to a label within angle brackets."""
    plain = (escape(line, quote=False).replace("\\", "\\\\").replace('"', "&quot;") for line in lines if line)
    return str(graphviz.nohtml("\\n".join(plain)))
