"""The page's data. Every level is laid out here, closed, and the page's script only makes room for what opens."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import escape
from importlib.resources import files
from string import Template
from typing import Literal

from archspec.diagram import style
from archspec.diagram.content.boxes import Box
from archspec.diagram.content.chart import Chart, Vertex
from archspec.diagram.content.figure import check_size, find_scope, heading, heading_notes, top_flow
from archspec.diagram.content.hierarchy import Hierarchy
from archspec.diagram.content.names import location
from archspec.diagram.content.notation import notation_for
from archspec.diagram.content.topology import Topology
from archspec.diagram.content.vertices import ChartBuilder, ChartContext
from archspec.diagram.formats.html.facts import Facts, Json
from archspec.diagram.formats.svg import FONT_FAMILY, markup, svg
from archspec.diagram.graphics.legend import legend_entries
from archspec.diagram.graphics.shapes import Curve, Rect, TextShape
from archspec.diagram.graphics.vertices import HEADER, frame_title, paint
from archspec.diagram.layout.candidates import lane_candidates
from archspec.diagram.layout.chart_layout import ChartLayout, PlacedBox
from archspec.diagram.layout.column.placer import ColumnPlacer
from archspec.diagram.text import shorten
from archspec.diagram.view import DiagramView
from archspec.graph.graph import Graph

_Heading = Literal["down", "up", "right"]  # The way in which data flows through a level.

_SCRIPTS = ("diagram.js", "search.js", "page.js")
_COLORS = ("INK", "FAINT_INK", "WIRE", "QUIET_WIRE", "SKIP", "RULE", "FRAME", "LANE", "ACCENT")


def page(graph: Graph, view: DiagramView, for_editor: bool = False) -> str:
    scope = find_scope(graph, view.block)
    topology = Topology(graph, scope)
    builder = ChartBuilder(topology, view, with_frames=False)
    builder.emphasis.check_within(scope)
    hierarchy = Hierarchy(topology, builder.changes, abridge=False)
    flow = top_flow(hierarchy, scope, view.depth)
    check_size(_count_opened(hierarchy, flow.boxes))

    facts = Facts(topology, view.marks, with_positions=for_editor)
    levels = _LevelWriter(hierarchy, builder, facts)
    notation = notation_for(topology, scope, view.symbolic)
    top = levels.level(ChartContext(flow, notation, is_overview=True), "right" if view.across else "down")
    facts.add_scopes(scope)
    data: Json = {"top": top, "facts": facts.entries, "layers": facts.layers, "changes": facts.changes()}
    if view.width:
        data["scale"] = max(style.LEAST_SCALE, min(1, view.width / top["size"][0]))

    title = heading(graph, scope)
    notes = " — ".join(heading_notes(topology, scope, view, notation))
    legend = "".join(svg(entry, "") for entry in legend_entries(levels.charts, view))
    words = {} if view.bare else {"heading": escape(title), "notes": escape(notes), "legend": legend}
    return _fill(title, data, words, [*_SCRIPTS, "editor.js"] if for_editor else _SCRIPTS)


def empty_page(title: str) -> str:
    top = _level_data(ChartLayout(0, 0, False, 0, [], [], []), "down", [])
    return _fill(title, {"top": top, "facts": [], "layers": {}, "changes": []}, {}, _SCRIPTS)


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def script_data(data: object) -> str:
    """JSON in which no `<` reaches the HTML parser, or a user's text could end the script element."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _fill(title: str, data: Json, words: dict[str, str], scripts: Sequence[str]) -> str:
    colors = "".join(f" --{name.lower().replace('_', '-')}: {getattr(style, name)};" for name in _COLORS)
    return Template(asset("page.html")).substitute(
        {"heading": "", "notes": "", "legend": ""} | words,
        title=escape(title),
        palette=f"--font: {FONT_FAMILY};{colors}",
        style=asset("page.css"),
        script="\n".join(map(asset, scripts)),
        data=script_data({"header": HEADER, "scale": 1} | data),
    )


def _count_opened(hierarchy: Hierarchy, boxes: Sequence[Box]) -> int:
    """The number of boxes when all are open."""
    count = len(boxes)
    for box in boxes:
        count += _count_opened(hierarchy, hierarchy.opened(box.scope) if box.kind == "block" else box.parts)
    return count


class _LevelWriter:
    """Lays out a flow and, in turn, what each of its boxes opens to."""

    def __init__(self, hierarchy: Hierarchy, builder: ChartBuilder, facts: Facts) -> None:
        self._hierarchy, self._builder, self._facts, self._view = hierarchy, builder, facts, builder.view
        self.charts: list[Chart] = []

    def level(self, context: ChartContext, heading: _Heading) -> Json:
        chart = self._builder.chart(context)
        if self.charts:
            _number_passes(chart, with_captions=context.is_overview and not self._view.bare)
        self.charts.append(chart)

        in_lanes = lane_candidates(chart, self._view) if chart.lanes else []
        if in_lanes:
            layout, heading = in_lanes[0].layout, "right"
        else:
            layout = ColumnPlacer(chart, across=heading == "right").layout()
            if heading == "up":
                layout = layout.upside_down()
        headings = _inner_headings(layout, heading)
        boxes = [self._box(box, context, headings.get(index, heading)) for index, box in enumerate(layout.boxes)]
        for index, words in _words_shown(layout):
            if "fact" in boxes[index]:
                self._facts.add_words(boxes[index]["fact"], words)
        return _level_data(layout, heading, boxes) | {"lanes": bool(in_lanes)}

    def _box(self, placed: PlacedBox, context: ChartContext, inner_heading: _Heading) -> Json:
        vertex, box = placed.vertex, placed.vertex.box
        entry: Json = {
            "kind": box.kind,
            "corner": _rounded(placed.x, placed.y),
            "size": _rounded(placed.width, placed.height),
            "markup": markup(paint(vertex, placed.width, placed.height)),
            "nodes": [box.nodes.start, box.nodes.stop],
            "tall": len(vertex.lanes) > 1,
        }
        if box.kind == "port":
            return entry
        if box.kind in ("layer", "join", "terminal"):
            entry["fact"] = self._layer_facts(vertex)
        else:
            entry["fact"] = self._facts.block(_path_of(vertex), box.nodes, vertex.title, box.scope)
            entry["inside"] = self.level(self._inner_context(box, context), inner_heading)
            title = frame_title(replace(vertex, caption=vertex.caption or self._frame_caption(vertex)))
            entry["title"] = {"markup": markup(title.shapes), "width": round(title.width, 2)}
        return entry

    def _layer_facts(self, vertex: Vertex) -> int:
        """Add an entry for each op of a box. Returns that of its main op."""
        titles = {chip.node: chip.text for chip in vertex.minor_ops}
        entries = {id: self._facts.layer(id, titles.get(id, vertex.title)) for id in vertex.box.nodes}
        return entries[vertex.box.nodes.start if vertex.node is None else vertex.node]

    def _inner_context(self, box: Box, outer: ChartContext) -> ChartContext:
        scope = outer.flow.scope if box.kind == "run" else box.scope
        flow = self._hierarchy.flow(scope, box.parts or self._hierarchy.opened(box.scope))
        # The wires outside say what enters and leaves, unless lanes have taken the sizes off them.
        is_framed = flow.boxes[0].kind == "port" and not flow.lanes and not outer.flow.lanes
        if box.kind == "block":
            return ChartContext(
                flow, notation_for(self._hierarchy.topology, scope, self._view.symbolic), False, is_framed
            )
        return ChartContext(flow, outer.notation, outer.is_overview, is_framed)

    def _frame_caption(self, vertex: Vertex) -> str:
        where = location(vertex.box.scope)
        return "" if self._view.bare or where == vertex.title else shorten(where, 48)


def _level_data(layout: ChartLayout, heading: _Heading, boxes: list[Json]) -> Json:
    wires = [
        {
            "source": wire.source,
            "target": wire.target,
            "tensor": wire.tensor,
            "style": wire.style,
            "quiet": layout.is_quiet(wire),
            "points": [_rounded(*point) for point in points],
        }
        for wire, points in layout.routes
    ]
    backdrop = layout.backdrop
    return {
        "heading": heading,
        "size": _rounded(layout.width, layout.height),
        "axis": round(layout.axis, 2),
        "boxes": boxes,
        "wires": wires,
        "labels": [{"box": box, **_movable(text)} for box, text in layout.labels],
        "backdrop": list(map(_movable, [*backdrop.bands, *backdrop.headings])),
        "laneTitles": [{"width": round(title.width, 2), **_movable(title)} for title in backdrop.lane_titles],
    }


def _movable(graphic: Rect | Curve | TextShape) -> Json:
    """A graphic by the points that move when a box opens."""
    match graphic:
        case Rect():
            far_corner = _rounded(graphic.x + graphic.width, graphic.y + graphic.height)
            return {"points": [_rounded(graphic.x, graphic.y), far_corner], "fill": graphic.fill}
        case Curve():
            return {"points": [_rounded(*step[0]) for step in graphic.steps]}
        case TextShape():
            return {"points": [_rounded(graphic.x, graphic.y)], "markup": markup([graphic._replace(x=0, y=0)])}


def _inner_headings(layout: ChartLayout, outer: _Heading) -> dict[int, _Heading]:
    """Within an opened box, data flows on as it arrives. If it arrives in several ways, that of the level wins."""
    headings: dict[int, _Heading] = {}
    for wire, points in layout.routes:
        (_, y), (_, to_y) = points[-2:]
        arrival: _Heading = "right"
        if y != to_y:
            arrival = "down" if to_y > y else "up"
        if wire.style != "shared" and (wire.target not in headings or arrival == outer):
            headings[wire.target] = arrival
    return headings


def _words_shown(layout: ChartLayout) -> Iterator[tuple[int, list[str]]]:
    """All else that the page says of each box: on it, on its wires, in the legend, on its lane and in its heading."""
    for index, box in enumerate(layout.boxes):
        vertex = box.vertex
        yield index, [vertex.title, vertex.caption, *vertex.notes, *(chip.text for chip in vertex.removed)]
        meanings = {
            "training only": vertex.training_only,
            "shared weights": vertex.shared,
            "inserted": vertex.is_marked,
        }
        yield index, [style.PALETTE[vertex.color].meaning, *(word for word, applies in meanings.items() if applies)]
        yield index, [title.text for title in layout.backdrop.lane_titles[vertex.lanes.start : vertex.lanes.stop]]
    for index, label in layout.labels:
        yield index, [label.text]
    for wire, _ in layout.routes:
        if wire.style in ("skip", "arc"):
            yield wire.target, ["skip"]
    for name, members in layout.backdrop.sections.items():
        for index in members:
            yield index, [name]


def _path_of(vertex: Vertex) -> str:
    """A run that is no whole loop has no path of its own, and goes by those of its first and last parts."""
    if vertex.box.kind == "run" and vertex.box.cover is None:
        return f"{vertex.path} – {vertex.box.parts[-1].outer_scope.path}"
    return vertex.path


def _number_passes(chart: Chart, with_captions: bool) -> None:
    """Number the passes of an opened loop, which would otherwise all look the same."""
    for vertex in chart.vertices:
        scope = vertex.box.outer_scope
        if vertex.box.kind != "block" or scope.role != "pass":
            continue
        if with_captions and location(scope):
            vertex.caption = shorten(location(scope))
        else:
            vertex.title += f" {scope.name}"


def _rounded(x: float, y: float) -> list[float]:
    return [round(x, 2), round(y, 2)]
