"""One offline HTML page. Every level is laid out here, closed; the page's script only makes room for what opens."""

import json
from dataclasses import replace
from html import escape
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

from archspec.analysis import analyze
from archspec.analysis.differences import Marks
from archspec.diagnostics import Position, printable
from archspec.diagram import style
from archspec.diagram.content.boxes import Flow, connect
from archspec.diagram.content.chart import Chart, Vertex
from archspec.diagram.content.describing import Describer
from archspec.diagram.content.figure import check_size, find_scope, heading, heading_notes, top_flow
from archspec.diagram.content.folding import Folding
from archspec.diagram.content.wiring import Wiring
from archspec.diagram.content.wording import shorten, times
from archspec.diagram.formats.svg import FONT_FAMILY, markup, svg
from archspec.diagram.painting.charts import FRAME_PADDING, ChartPainter, Placed
from archspec.diagram.painting.legend import legend_entries
from archspec.diagram.painting.vertices import HEADER, frame_title, paint
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope
from archspec.ops.fields import show

Json = dict[str, Any]

_MOST_LINES = 3


def page(graph: Graph, depth: int | None, block: str | None, across: bool, color: str, marks: Marks | None) -> str:
    wiring, scope = Wiring(graph), find_scope(graph, block)
    describer = Describer(wiring, color, marks, with_frames=False)
    folding = Folding(wiring, describer.marked, abridge=False)
    levels = _Levels(folding, describer, across)
    data = {
        "across": across,
        "header": HEADER,
        "padding": FRAME_PADDING,
        "top": levels.level(top_flow(folding, scope, depth), is_top=True),
        "layers": levels.layers,
    }
    assets = files(__package__)
    return Template(assets.joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(heading(graph, scope)),
        notes=escape(" — ".join(heading_notes(wiring, scope, marks))),
        legend="".join(svg(entry, "") for entry in legend_entries(levels.charts, describer.color)),
        palette=f"--font: {FONT_FAMILY}; --ink: {style.INK}; --faint: {style.FAINT_INK}; --wire: {style.WIRE}; "
        f"--skip: {style.SKIP}; --rule: {style.RULE}; --frame: {style.FRAME};",
        style=assets.joinpath("page.css").read_text("utf-8"),
        script=assets.joinpath("page.js").read_text("utf-8"),
        # No `<` may reach the parser, or a user's text could end the script element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


class _Levels:
    """Lays out a flow and, in turn, what each of its boxes opens to."""

    def __init__(self, folding: Folding, describer: Describer, across: bool) -> None:
        self._folding, self._describer, self._across = folding, describer, across
        self._graph = folding.wiring.graph
        self._analysis = analyze(self._graph)
        self._boxes = 0
        self.charts: list[Chart] = []
        self.layers: dict[int, Json] = {}  # What the side pane shows, by node id.

    def level(self, flow: Flow, is_top: bool = False, is_overview: bool = True) -> Json:
        chart = self._describer.chart([flow], is_overview, is_framed=not is_top)
        self.charts.append(chart)
        self._boxes += len(chart.vertices)
        check_size(self._boxes)
        plan = ChartPainter(chart, self._across, is_framed=not is_top).plan()
        return {
            "size": _rounded(plan.width, plan.height),
            "axis": round(plan.axis, 2),
            "boxes": [self._box(placed, flow.scope, is_overview) for placed in plan.boxes],
            "wires": [[*wire, [_rounded(*point) for point in points]] for wire, points in plan.routes],
            "labels": [[index, markup([text])] for index, text in plan.labels],
        }

    def _box(self, placed: Placed, within: Scope, is_overview: bool) -> Json:
        vertex, box = placed.vertex, placed.vertex.box
        entry: Json = {
            "form": box.form,
            "corner": _rounded(placed.x, placed.y),
            "size": _rounded(placed.width, placed.height),
            "markup": markup(paint(vertex, placed.width, placed.height)),
            "nodes": [box.nodes.start, box.nodes.stop],
        }
        if box.form == "port":
            return entry
        if box.form in ("layer", "join", "terminal"):
            self.layers |= {id: self._layer(id) for id in box.nodes}
            return {**entry, "node": box.nodes.start if vertex.node is None else vertex.node}
        parts = box.parts or self._folding.opened(box.scope)
        inside = connect(self._folding.wiring, within if box.form == "run" else box.scope, parts)
        title = frame_title(replace(vertex, caption=shorten(vertex.path, 48) if vertex.path != vertex.title else ""))
        return {
            **entry,
            "inside": self.level(inside, is_overview=is_overview and box.form != "block"),
            "title": [markup(title.shapes), round(title.width, 2)],
            "facts": self._block(vertex),
        }

    def _layer(self, id: int) -> Json:
        node, layer = self._graph.nodes[id], self._analysis.layer(id)
        field = times(layer.receptive_field or ())
        fields = node.op.model_dump(exclude_defaults=True)
        rows = {
            "Op": node.op.key,
            "Fields": ", ".join(f"{name}: {show(value)}" for name, value in fields.items()),
            "Input": ", ".join(map(times, self._graph.input_shapes(node)[:8])) + ", …" * (len(node.inputs) > 8),
            "Output": times(node.shape),
            "Parameters": f"{layer.params:,}",
            "MACs": f"{layer.macs:,}",
            "Receptive field": " and ".join(filter(None, [field, "global" * layer.is_global])),
            "Stride": times(layer.stride or ()),
            "Weights of": self._graph.nodes[node.shares].path if node.shares is not None else "",
            "Runs": "in training only" * layer.training_only,
        }
        return _facts(node.path, rows, node.scope if node.inputs else None)

    def _block(self, vertex: Vertex) -> Json:
        nodes, wiring = vertex.box.nodes, self._folding.wiring
        rows = {
            "Holds": vertex.title,
            "Input": ", ".join(times(self._graph.nodes[id].shape) for id in wiring.entries(nodes)[:8]),
            "Output": times(self._graph.nodes[nodes[-1]].shape),
            "Parameters": f"{wiring.params(nodes):,}",
            "MACs": f"{wiring.macs(nodes):,}",
        }
        return _facts(vertex.path, rows, vertex.box.scope)


def _facts(path: str, rows: dict[str, str], scope: Scope | None) -> Json:
    lines = []
    if scope is not None:
        # Where it is written, and then the calls that led there.
        positions = [scope.position, *(call.position for call in scope.calls)]
        lines = [_source_line(position) for position in positions if not position.source.standard][:_MOST_LINES]
    return {"path": path, "rows": [row for row in rows.items() if row[1]], "lines": lines}


def _source_line(position: Position) -> list[str]:
    """The page gets passed round, so it names the file but not its folder. A long line is cut near the layer."""
    start = max(0, position.column - 100) if len(position.text) > 300 else 0
    text = printable(position.text[start : start + 300]).strip()
    return [f"{PurePath(position.source.name).name}:{position.line}", text]


def _rounded(x: float, y: float) -> list[float]:
    return [round(x, 2), round(y, 2)]
