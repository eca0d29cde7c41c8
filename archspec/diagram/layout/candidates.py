"""The ways in which one chart can be laid out, for the page to choose from."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from archspec.diagram.content.chart import Chart
from archspec.diagram.layout.chart_layout import Plan
from archspec.diagram.layout.column.placer import Column
from archspec.diagram.layout.lanes.placer import plan_lanes
from archspec.diagram.style import LEAST_SCALE
from archspec.diagram.view import View

TRIMMINGS = 100.0  # About the height of the heading and the legend.
_PAGE = {False: 640.0, True: 900.0}  # Down and across: what is no longer than this fits a page, and never wraps.
_LONG_PANEL = 1100.0
_LEAST_WIDTH = 260.0
_BEST_ASPECT = 1.15  # Width over height. A wider figure would be shrunk to fit a page or a README.
_WORST_ASPECT = 2.3
_WRAP_COST = 0.35  # A second column must earn its detour.
_TANGLE_COST = 0.3  # Skips that change columns too are hard to follow.
_NARROW_COST = 0.9  # Lanes read best when they run straight, but for a backbone, a neck and heads.
_BREAK_COST = 0.05  # Times the square of the steps to narrower boxes.
_WIDE = 1500.0  # Beyond this width, text gets too small on a screen.
_MANY_BOXES = 80  # More are routed in only one shape.
_ROOMS = (160.0, 100.0, 66.0, 53.0, 42.0)  # The widths at which the lines in a box break, in a figure of a given width.


class Option(NamedTuple):
    plan: Plan
    penalty: float


def print_scale(width: float, height: float, column: float) -> float:
    """A figure shrinks to fit its `column`, and as far as its text allows, to fit a page."""
    return min(1, column / width, max(LEAST_SCALE, _PAGE[False] / height))


def page_cost(width: float, height: float, view: View) -> float:
    """The logarithm of the page's area, and more for a poor shape. Penalties are on the same scale."""
    width, height = max(width, _LEAST_WIDTH), height + TRIMMINGS
    if view.width:
        return math.log(height * print_scale(width, height, view.width))
    aspect = math.log(width / height)
    misfit = 0.5 * (aspect - math.log(_BEST_ASPECT)) ** 2 + 8 * max(0, abs(aspect) - math.log(_WORST_ASPECT))
    return math.log(width * height) + misfit + 0.5 * max(0, math.log(width / max(_WIDE, height)))


def options_for(chart: Chart, view: View, widest: float, is_panel: bool) -> list[Option]:
    """The first ways that are narrow enough, or else the narrowest."""
    tried: list[Option] = []
    for options in _attempts(chart, view, widest, is_panel):
        if fitting := [option for option in options if option.plan.width <= widest]:
            return fitting
        tried += options
    return [min(tried, key=lambda option: option.plan.width)]


def _attempts(chart: Chart, view: View, widest: float, is_panel: bool) -> Iterator[list[Option]]:
    """A chart breaks the lines in its boxes before it turns or gives up its lanes, or staggers its branches."""
    if view.width is None:
        yield lane_options(chart, view, only_one=is_panel) if chart.lanes else []
        yield _column_options(Column(chart, view.across), is_panel)
        return
    charts = [_narrowed(chart, room) for room in _ROOMS]
    has_frames = any(vertex.inside for vertex in chart.vertices)
    in_file = charts if len(chart.vertices) <= _MANY_BOXES and not has_frames else []
    if chart.lanes and is_panel:
        yield from ([option] for each in charts for option in lane_options(each, view))
    elif chart.lanes:
        yield _any_of(charts, lambda each: lane_options(each, view))
    yield from ([Option(plan, 0)] for each in in_file if chart.lanes and (plan := plan_lanes(each, "file")))
    if view.across:
        columns = [Column(each, across=True) for each in charts]
        yield from ([Option(column.plan(), 0)] for column in columns)
        yield _rows(columns[1], widest)
    for some in (charts[:-1], charts[-1:]):  # The last is cramped, so it must be needed.
        yield _any_of(some, lambda each: _column_options(Column(each, across=False), is_panel))
    in_one_lane = ([Option(plan, 0)] for each in in_file[1:] if (plan := plan_lanes(_in_one_lane(each), "file")))
    staggered = ([Option(Column(each, False, abreast=most).plan(), 0)] for each in charts[2:] for most in (3, 2, 1))
    yield from chain(in_one_lane, staggered) if chart.lanes else chain(staggered, in_one_lane)


def _any_of(charts: list[Chart], options: Callable[[Chart], list[Option]]) -> list[Option]:
    steps = enumerate(charts)
    return [Option(plan, cost + _BREAK_COST * step**2) for step, chart in steps for plan, cost in options(chart)]


def _in_one_lane(chart: Chart) -> Chart:
    vertices = [replace(vertex, lanes=range(1), lane_labels=vertex.labels) for vertex in chart.vertices]
    wires = (wire._replace(style="skip") if wire.style == "arc" else wire for wire in chart.wires)
    return Chart(vertices, [wire._replace(lane=0, operand="") for wire in wires], [""])


def _narrowed(chart: Chart, room: float) -> Chart:
    vertices = [
        replace(
            vertex,
            room=room,
            labels=vertex.labels if room == _ROOMS[0] else vertex.brief_labels,
            inside=vertex.inside and _narrowed(vertex.inside, room),
        )
        for vertex in chart.vertices
    ]
    return replace(chart, vertices=vertices)


def lane_options(chart: Chart, view: View, only_one: bool = False) -> list[Option]:
    """The best first, or `only_one`, which is wide if it can be."""
    options: list[Option] = []
    has_heads = sum(vertex.box.output is not None for vertex in chart.vertices) > 1 and not chart.vertices[1].box.is_end
    for is_narrow in (False, True) if len(chart.vertices) <= _MANY_BOXES else (True,):
        if (plan := plan_lanes(chart, "narrow" if is_narrow else "wide")) is None:
            break
        options.append(Option(plan, _NARROW_COST * (is_narrow and not has_heads)))
        if only_one:
            break
    return sorted(options, key=lambda option: page_cost(option.plan.width, option.plan.height, view) + option.penalty)


def _rows(column: Column, widest: float) -> list[Option]:
    """A chart that flows to the right goes on in further rows, if only its trunk has to change rows."""
    least = math.ceil(column.length / max(widest, 1))
    plans = {count: column.plan(count) for count in {*range(least, least + 4), least * 3 // 2}}
    return [Option(plan, 0) for count, plan in plans.items() if plan.cut_wires < count]


def _column_options(column: Column, is_panel: bool) -> list[Option]:
    """A block reads best in one column, so only a very long one may wrap."""
    square = math.sqrt(column.length / (column.breadth + 28))
    counts = {1}
    if column.length > (_LONG_PANEL if is_panel else _PAGE[column.across]):
        factors = (1,) if is_panel else (0.6, 0.8, 1, 1.2)
        counts |= {2, 2 if is_panel else 3, *(max(1, round(square * factor)) for factor in factors)}
    options = []
    for count in sorted(counts):
        plan = column.plan(count)
        detours = _WRAP_COST * min(3, (_PAGE[column.across] / column.length) ** 4) * math.log2(1 + plan.cut_wires)
        options.append(Option(plan, detours + _TANGLE_COST * max(0, plan.cut_wires - count + 1) / count))
    return options
