"""One offline HTML page. Every level is laid out here, closed; the page's script only makes room for what opens."""

import json
from collections.abc import Sequence
from dataclasses import replace
from html import escape
from importlib.resources import files
from string import Template

from archspec.diagram import style
from archspec.diagram.content.boxes import Box, Flow
from archspec.diagram.content.chart import Chart
from archspec.diagram.content.figure import check_size, find_scope, heading, heading_notes, top_flow
from archspec.diagram.content.hierarchy import Folding
from archspec.diagram.content.names import place
from archspec.diagram.content.notation import Notation, notation_for
from archspec.diagram.content.titles import shorten
from archspec.diagram.content.topology import Wiring, is_pass
from archspec.diagram.content.vertices import Describer
from archspec.diagram.formats.html.facts import Facts, Json
from archspec.diagram.formats.svg import FONT_FAMILY, markup, svg
from archspec.diagram.graphics.legend import legend_entries
from archspec.diagram.graphics.shapes import Path, Rect, Shape, Text
from archspec.diagram.graphics.vertices import HEADER, frame_title, paint
from archspec.diagram.layout.candidates import lane_options
from archspec.diagram.layout.chart_layout import Placed, is_quiet
from archspec.diagram.layout.column.placer import FRAME_PADDING, Column
from archspec.diagram.view import View
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope

_SCRIPTS = ("diagram.js", "page.js")
_COLORS = ("INK", "FAINT_INK", "WIRE", "QUIET_WIRE", "SKIP", "RULE", "FRAME", "ACCENT")


def page(graph: Graph, view: View) -> str:
    scope = find_scope(graph, view.block)
    wiring = Wiring(graph, scope)
    describer = Describer(wiring, view, with_frames=False)
    folding = Folding(wiring, describer.marked, abridge=False)
    levels, notation = _Levels(folding, describer), notation_for(wiring, scope, view.symbolic)
    flow = top_flow(folding, scope, view.depth)
    check_size(_count(folding, flow.boxes))
    top = levels.level(flow, notation, is_overview=True, is_framed=False)
    levels.facts.add_scopes(scope)
    data = {
        "header": HEADER,
        "padding": FRAME_PADDING,
        "scale": max(style.LEAST_SCALE, min(1, view.width / top["size"][0])) if view.width else 1,
        "top": top,
        "facts": levels.facts.entries,
        "layers": levels.facts.layers,
    }
    notes = "" if view.bare else " — ".join(heading_notes(wiring, scope, view, notation))
    legend = "".join(svg(entry, "") for entry in legend_entries(levels.charts, view))
    return _fill(heading(graph, scope), data, "" if view.bare else heading(graph, scope), notes, legend)


def _count(folding: Folding, boxes: Sequence[Box]) -> int:
    """With all of them open."""
    inner = (folding.opened(box.scope) if box.form == "block" else box.parts for box in boxes)
    return len(boxes) + sum(_count(folding, parts) for parts in inner)


def empty_page(title: str) -> str:
    top = {"across": False, "size": [0, 0], "axis": 0, "boxes": [], "wires": [], "labels": [], "backdrop": []}
    return _fill(title, {"scale": 1, "top": top, "facts": [], "layers": {}})


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _fill(title: str, data: Json, heading: str = "", notes: str = "", legend: str = "") -> str:
    colors = "".join(f" --{name.lower().replace('_', '-')}: {getattr(style, name)};" for name in _COLORS)
    return Template(asset("page.html")).substitute(
        title=escape(title),
        heading=escape(heading),
        notes=escape(notes),
        legend=legend,
        palette=f"--font: {FONT_FAMILY};{colors}",
        style=asset("page.css"),
        script="\n".join(map(asset, _SCRIPTS)),
        data=script_data(data),
    )


def script_data(data: object) -> str:
    """No `<` may reach the parser, or a user's text could end the script element."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


class _Levels:
    """Lays out a flow and, in turn, what each of its boxes opens to."""

    def __init__(self, folding: Folding, describer: Describer) -> None:
        self._folding, self._describer, self._view = folding, describer, describer.view
        self.charts: list[Chart] = []
        self.facts = Facts(folding.wiring, self._view.marks)

    def level(self, flow: Flow, notation: Notation, is_overview: bool, is_framed: bool) -> Json:
        """If it `is_framed`, the wires outside run on into it."""
        is_framed = is_framed and not flow.lanes and flow.boxes[0].form == "port"
        chart = self._describer.chart([flow], notation, is_overview, is_framed)
        self.charts.append(chart)
        if len(self.charts) > 1:
            _number_passes(chart, is_overview and not self._view.bare)
        options = lane_options(chart, self._view) if chart.lanes else []
        plan = options[0].plan if options else Column(chart, self._view.across, is_framed).plan()
        return {
            "across": plan.across,
            "framed": is_framed,
            "lanes": bool(options),
            "size": _rounded(plan.width, plan.height),
            "axis": round(plan.axis, 2),
            "boxes": [self._box(placed, flow, notation, is_overview) for placed in plan.boxes],
            "wires": [
                [wire.source, wire.target, wire.style, is_quiet(plan, wire), [_rounded(*point) for point in points]]
                for wire, points in plan.routes
            ],
            "labels": [[index, _rounded(text.x, text.y), markup([text])] for index, text in plan.labels],
            "backdrop": list(map(_backdrop, plan.backdrop)),
        }

    def _box(self, placed: Placed, flow: Flow, notation: Notation, is_overview: bool) -> Json:
        vertex, box = placed.vertex, placed.vertex.box
        entry: Json = {
            "form": box.form,
            "corner": _rounded(placed.x, placed.y),
            "size": _rounded(placed.width, placed.height),
            "markup": markup(paint(vertex, placed.width, placed.height)),
            "nodes": [box.nodes.start, box.nodes.stop],
            "tall": len(vertex.lanes) > 1,
        }
        if box.form == "port":
            return entry
        if box.form in ("layer", "join", "terminal"):
            words = {chip.node: chip.text for chip in vertex.before + vertex.after}
            main = box.nodes.start if vertex.node is None else vertex.node
            own = " ".join([vertex.title, *(note for note in vertex.notes if not note[0].isdigit())])
            return entry | {"fact": {id: self.facts.layer(id, words.get(id, own)) for id in box.nodes}[main]}
        path, scope = vertex.path, box.scope
        if box.form == "run" and box.cover is None:
            last = box.parts[-1]
            path = f"{path} – {(last.cover or last.scope).path}"
        fact = self.facts.block(path, box.nodes, vertex.title, scope)
        inside = self._folding.flow(
            flow.scope if box.form == "run" else scope, box.parts or self._folding.opened(scope)
        )
        if box.form == "block":
            notation = notation_for(self._folding.wiring, scope, self._view.symbolic)
        title = frame_title(replace(vertex, caption=vertex.caption or self._caption(scope, vertex.title)))
        return entry | {
            "inside": self.level(inside, notation, is_overview and box.form != "block", is_framed=not flow.lanes),
            "title": [markup(title.shapes), round(title.width, 2)],
            "fact": fact,
        }

    def _caption(self, scope: Scope, title: str) -> str:
        return "" if self._view.bare or place(scope) == title else shorten(place(scope), 48)


def _number_passes(chart: Chart, with_captions: bool) -> None:
    """The passes of an opened loop would all look the same."""
    for vertex in (vertex for vertex in chart.vertices if vertex.box.form == "block"):
        scope = vertex.box.cover or vertex.box.scope
        if is_pass(scope) and with_captions and place(scope):
            vertex.caption = shorten(place(scope))
        elif is_pass(scope):
            vertex.title += f" {scope.name}"


def _backdrop(shape: Shape) -> Json:
    """By the points that move when a box opens."""
    if isinstance(shape, Rect):
        corners = [_rounded(shape.x, shape.y), _rounded(shape.x + shape.width, shape.y + shape.height)]
        return {"points": corners, "fill": shape.fill}
    if isinstance(shape, Path):
        return {"points": [_rounded(*step[0]) for step in shape.steps]}
    assert isinstance(shape, Text)
    return {"points": [_rounded(shape.x, shape.y)], "markup": markup([shape._replace(x=0, y=0)])}


def _rounded(x: float, y: float) -> list[float]:
    return [round(x, 2), round(y, 2)]
