"""DOT: the same boxes and wires as a graph, for users who want Graphviz to lay it out or who will edit it."""

from html import escape

import graphviz

from archspec.diagram.content.chart import Chart, Figure, Vertex
from archspec.diagram.style import FONTS, FRAME, PALETTE, RULE, SKIP, SMALL, TITLE, WIRE

_SYMBOLS = {"add": "+", "multiply": "×"}
_WIRES = {
    "plain": {},
    "training": {"style": "dashed"},
    "skip": {"color": SKIP},
    "arc": {"color": SKIP, "constraint": "false"},
    "shared": {"style": "dotted", "dir": "none", "constraint": "false"},
}


def dot(figure: Figure, across: bool) -> str:
    font = {"fontname": FONTS[0]}
    layout = {"rankdir": "LR" if across else "TB", "ordering": "in", "ranksep": "0.3", "labelloc": "t"}
    graph = graphviz.Digraph(
        graph_attr={**font, **layout, "label": _label([figure.title, *figure.notes])},
        node_attr={**font, "fontsize": f"{TITLE:g}", "shape": "box", "height": "0.3"},
        edge_attr={**font, "fontsize": f"{SMALL:g}", "color": WIRE, "arrowsize": "0.6"},
    )
    _add_chart(graph, figure.overview, "n")
    for panel in figure.panels:
        with graph.subgraph(name=f"cluster_{panel.tag}") as cluster:
            label = _label([f"{panel.tag}: {panel.title}", panel.arguments, *panel.notes])
            cluster.attr(label=label, style="rounded", color=RULE)
            _add_chart(cluster, panel.chart, panel.tag)
    return str(graph.source)


def _add_chart(graph: graphviz.Digraph, chart: Chart, prefix: str) -> tuple[str, str]:
    """Returns the names of its first and its last node."""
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
        if wire.style not in ("arc", "shared") and wire.source not in labelled and chart.vertices[wire.source].label:
            labelled.add(wire.source)
            attributes["label"] = f" {chart.vertices[wire.source].label}"
        graph.edge(ends[wire.source][1], ends[wire.target][0], **attributes)
    return ends[0][0], ends[-1][1]


def _attributes(vertex: Vertex) -> dict[str, str]:
    if vertex.outline == "port":
        return {"shape": "point", "width": "0.03", "height": "0.03"}
    color = PALETTE[vertex.color]
    attributes = {"fillcolor": color.fill, "color": color.stroke, "tooltip": _label([vertex.path])}
    attributes["style"] = "filled,rounded" + ",dashed" * vertex.training_only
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
