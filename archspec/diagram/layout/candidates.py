"""The ways in which one chart can be laid out, for the page to choose from, and what makes a page good.

A page's cost is the logarithm of its area, and more for a poor shape. Each candidate has a penalty on the same scale,
for what makes it harder to read, such as wires that change columns.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from archspec.diagram.content.chart import Chart
from archspec.diagram.layout.chart_layout import ChartLayout
from archspec.diagram.layout.column.placer import ColumnPlacer
from archspec.diagram.layout.lanes.grid import GridStyle
from archspec.diagram.layout.lanes.placer import lay_out_in_lanes
from archspec.diagram.style import LEAST_SCALE
from archspec.diagram.view import DiagramView

TRIMMINGS = 100.0  # About the height of the heading and the legend.
LEAST_WIDTH = 260.0  # Of a figure with a heading.
_PORTRAIT_HEIGHT, _LANDSCAPE_WIDTH = 640.0, 900.0  # What is no longer fits a page with its caption, and never wraps.
_LONG_PANEL = 1100.0
_BEST_ASPECT = 1.15  # Width over height. A wider figure would be shrunk to fit a page or a README.
_WORST_ASPECT = 2.3
_SCREEN_WIDTH = 1500.0  # Beyond this, text gets too small on a screen.
_MANY_BOXES = 80  # More are routed in lanes in only one style.
_LINE_WIDTHS = (160.0, 100.0, 66.0, 53.0, 42.0)  # At which the lines in a box break, in a figure of a given width.

_WRAP_PENALTY = 0.35  # A second column must earn its detour.
_TANGLE_PENALTY = 0.3  # Skips that change columns too are hard to follow.
_NARROW_PENALTY = 0.9  # Lanes read best when they run straight, but for a backbone, a neck and heads.
_BREAK_PENALTY = 0.05  # It is multiplied by the square of the steps to narrower boxes.


class Candidate(NamedTuple):
    layout: ChartLayout
    penalty: float = 0


def print_scale(width: float, height: float, column: float) -> float:
    """A figure shrinks to fit its `column`, and as far as its text allows, to fit a page."""
    return min(1, column / width, max(LEAST_SCALE, _PORTRAIT_HEIGHT / height))


def page_cost(width: float, height: float, view: DiagramView) -> float:
    width, height = max(width, LEAST_WIDTH), height + TRIMMINGS
    if view.width:
        return math.log(height * print_scale(width, height, view.width))
    aspect = math.log(width / height)
    off_best = aspect - math.log(_BEST_ASPECT)
    beyond_worst = max(0, abs(aspect) - math.log(_WORST_ASPECT))
    beyond_screen = max(0, math.log(width / max(_SCREEN_WIDTH, height)))
    return math.log(width * height) + (0.5 * off_best**2 + 8 * beyond_worst) + 0.5 * beyond_screen


def candidates_for(chart: Chart, view: DiagramView, widest: float, is_panel: bool) -> list[Candidate]:
    """The candidates of the first attempt that has any narrow enough, or else the narrowest of all."""
    attempts = _attempts_at_width(chart, view, widest, is_panel) if view.width else _attempts(chart, view, is_panel)
    tried: list[Candidate] = []
    for candidates in attempts:
        if fitting := [candidate for candidate in candidates if candidate.layout.width <= widest]:
            return fitting
        tried += candidates
    return [min(tried, key=lambda candidate: candidate.layout.width)]


def _attempts(chart: Chart, view: DiagramView, is_panel: bool) -> Iterator[list[Candidate]]:
    if chart.lanes:
        yield lane_candidates(chart, view, only_first=is_panel)
    yield _column_candidates(ColumnPlacer(chart, view.across), is_panel)


def _attempts_at_width(chart: Chart, view: DiagramView, widest: float, is_panel: bool) -> Iterator[list[Candidate]]:
    """A chart breaks the lines in its boxes before it turns its lanes, gives them up, or staggers its branches."""
    charts = [_with_line_width(chart, width) for width in _LINE_WIDTHS]

    def in_columns(chart: Chart) -> list[Candidate]:
        return _column_candidates(ColumnPlacer(chart, across=False), is_panel)

    if chart.lanes:
        yield from _lane_attempts(charts, view, is_panel)
    if view.across:
        yield from _attempts_across(charts, widest)
    yield _of_each(charts[:-1], in_columns)
    yield _of_each(charts[-1:], in_columns)  # The last is cramped, so it must be needed.
    in_one_lane = _in_file([_in_one_lane(each) for each in charts[1:]])
    last_resorts = [in_one_lane, _staggered(charts[2:])] if chart.lanes else [_staggered(charts[2:]), in_one_lane]
    for attempts in last_resorts:
        yield from attempts


def _lane_attempts(charts: list[Chart], view: DiagramView, is_panel: bool) -> Iterator[list[Candidate]]:
    if is_panel:
        yield from ([candidate] for chart in charts for candidate in lane_candidates(chart, view))
    else:
        yield _of_each(charts, lambda chart: lane_candidates(chart, view))
    yield from _in_file(charts)


def _attempts_across(charts: list[Chart], widest: float) -> Iterator[list[Candidate]]:
    """A chart that flows to the right goes on in further rows, if only its trunk has to change rows."""
    placers = [ColumnPlacer(chart, across=True) for chart in charts]
    for placer in placers:
        yield [Candidate(placer.layout())]
    placer = placers[1]
    least = math.ceil(placer.length / max(widest, 1))
    layouts = {rows: placer.layout(rows) for rows in {*range(least, least + 4), least * 3 // 2}}
    yield [Candidate(layout) for rows, layout in layouts.items() if layout.cut_wires < rows]


def _in_file(charts: list[Chart]) -> Iterator[list[Candidate]]:
    """Each chart with its lanes running down the page."""
    for chart in charts:
        has_frames = any(vertex.inside for vertex in chart.vertices)
        if len(chart.vertices) <= _MANY_BOXES and not has_frames and (layout := lay_out_in_lanes(chart, "file")):
            yield [Candidate(layout)]


def _staggered(charts: list[Chart]) -> Iterator[list[Candidate]]:
    for chart in charts:
        for abreast in (3, 2, 1):
            yield [Candidate(ColumnPlacer(chart, across=False, abreast=abreast).layout())]


def _of_each(charts: list[Chart], candidates: Callable[[Chart], list[Candidate]]) -> list[Candidate]:
    """The candidates of charts with ever narrower boxes, with a penalty for that."""
    return [
        Candidate(layout, penalty + _BREAK_PENALTY * step**2)
        for step, chart in enumerate(charts)
        for layout, penalty in candidates(chart)
    ]


def _with_line_width(chart: Chart, width: float) -> Chart:
    """The chart with narrower boxes. At all but the first width, it also drops the shapes that a box implies."""
    vertices = []
    for vertex in chart.vertices:
        labels = vertex.labels
        if width < _LINE_WIDTHS[0]:
            labels = {tensor: label._replace(full=label.brief) for tensor, label in labels.items()}
        inside = vertex.inside and _with_line_width(vertex.inside, width)
        vertices.append(replace(vertex, line_width=width, labels=labels, inside=inside))
    return replace(chart, vertices=vertices)


def _in_one_lane(chart: Chart) -> Chart:
    """The chart with all its boxes in a single lane, so that they stand one below another."""
    vertices = []
    for vertex in chart.vertices:
        labels = {tensor: label._replace(in_lane=label.full) for tensor, label in vertex.labels.items()}
        vertices.append(replace(vertex, lanes=range(1), labels=labels))
    wires = [
        wire._replace(style="skip" if wire.style == "arc" else wire.style, lane=0, operand="") for wire in chart.wires
    ]
    return Chart(vertices, wires, lanes=[""])


def lane_candidates(chart: Chart, view: DiagramView, only_first: bool = False) -> list[Candidate]:
    """The best comes first. With `only_first`, the narrow style is tried only where the wide one would be too slow."""
    outputs = [vertex for vertex in chart.vertices if vertex.box.output]
    is_detector = len(outputs) > 1 and not chart.vertices[1].box.is_end
    styles: list[GridStyle] = ["wide", "narrow"] if len(chart.vertices) <= _MANY_BOXES else ["narrow"]
    if chart.has_stem_row:
        styles = ["stem row"]
    candidates = []
    for style in styles[:1] if only_first else styles:
        layout = lay_out_in_lanes(chart, style)
        if layout is None:
            break
        candidates.append(Candidate(layout, _NARROW_PENALTY if style == "narrow" and not is_detector else 0))
    return sorted(candidates, key=lambda each: page_cost(each.layout.width, each.layout.height, view) + each.penalty)


def _column_candidates(placer: ColumnPlacer, is_panel: bool) -> list[Candidate]:
    page = _LANDSCAPE_WIDTH if placer.across else _PORTRAIT_HEIGHT
    reluctance = min(3, (page / placer.length) ** 4)  # The longer it is, the less a detour matters.
    candidates = []
    for columns in _column_counts(placer, page, is_panel):
        layout = placer.layout(columns)
        cut_skips = max(0, layout.cut_wires - (columns - 1))
        penalty = _WRAP_PENALTY * reluctance * math.log2(1 + layout.cut_wires) + _TANGLE_PENALTY * cut_skips / columns
        candidates.append(Candidate(layout, penalty))
    return candidates


def _column_counts(placer: ColumnPlacer, page: float, is_panel: bool) -> list[int]:
    """The numbers of columns worth trying. A block reads best in one column, so only a very long one may wrap."""
    if placer.length <= (_LONG_PANEL if is_panel else page):
        return [1]
    for_square = math.sqrt(placer.length / (placer.breadth + 28))
    if is_panel:
        return sorted({1, 2, max(1, round(for_square))})
    return sorted({1, 2, 3, *(max(1, round(for_square * factor)) for factor in (0.6, 0.8, 1, 1.2))})
