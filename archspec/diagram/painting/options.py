"""The ways in which one chart can be laid out, for the page to choose from."""

import math
from typing import NamedTuple

from archspec.diagram.content.chart import Chart
from archspec.diagram.painting.columns import Column
from archspec.diagram.painting.lanes import plan_lanes
from archspec.diagram.painting.plan import Plan
from archspec.diagram.view import View

_PAGE = {False: 640.0, True: 900.0}  # Down and across: what is no longer than this fits a page, and never wraps.
_LONG_PANEL = 1100.0
_LEAST_WIDTH = 260.0
_BEST_ASPECT = 1.15  # Width over height. A wider figure would be shrunk to fit a page or a README.
_WORST_ASPECT = 2.3
_WRAP_COST = 0.35  # A second column must earn its detour.
_TANGLE_COST = 0.3  # Skips that change columns too are hard to follow.
_NARROW_COST = 0.9  # Lanes read best when they run straight, but for a backbone, a neck and heads.
_WIDE = 1500.0  # Beyond this width, text gets too small on a screen.
_MANY_BOXES = 80  # More are routed in only one shape.


class Option(NamedTuple):
    plan: Plan
    penalty: float


def page_cost(width: float, height: float, view: View) -> float:
    """The logarithm of the page's area, and more for a poor shape. Penalties are on the same scale."""
    width, height = max(width, _LEAST_WIDTH), height + 100  # With the heading and the legend.
    if view.width:
        return math.log(height * min(1, view.width / width))
    aspect = math.log(width / height)
    misfit = 0.5 * (aspect - math.log(_BEST_ASPECT)) ** 2 + 8 * max(0, abs(aspect) - math.log(_WORST_ASPECT))
    return math.log(width * height) + misfit + 0.5 * max(0, math.log(width / max(_WIDE, height)))


def options_for(chart: Chart, view: View, widest: float, is_panel: bool) -> list[Option]:
    """The chart gives up its lanes, and then its direction, only if nothing else is narrow enough."""
    options = lane_options(chart, view, widest if is_panel else 0) if chart.lanes else []
    if options and all(option.plan.width > widest for option in options):
        options += [Option(plan, 0) for plan in [plan_lanes(chart, is_narrow=True, with_titles=False)] if plan]
    for across in (view.across, not view.across):
        if not any(option.plan.width <= widest for option in options):
            options += _column_options(Column(chart, across), widest if across else math.inf, is_panel)
    options = [option for option in options if option.plan.width <= widest] or options
    return options[:1] if is_panel and chart.lanes and options[0].plan.width <= widest else options


def lane_options(chart: Chart, view: View, enough: float = 0) -> list[Option]:
    """The best first. The narrow shape is left out if the wide one is narrow `enough`."""
    options: list[Option] = []
    has_heads = sum(vertex.box.output is not None for vertex in chart.vertices) > 1 and not chart.vertices[1].box.is_end
    for is_narrow in (False, True) if len(chart.vertices) <= _MANY_BOXES else (True,):
        if (plan := plan_lanes(chart, is_narrow)) is None:
            break
        options.append(Option(plan, _NARROW_COST * (is_narrow and not has_heads)))
        if plan.width <= enough:
            break
    return sorted(options, key=lambda option: page_cost(option.plan.width, option.plan.height, view) + option.penalty)


def _column_options(column: Column, longest: float, is_panel: bool) -> list[Option]:
    """A block reads best in one column, so only a very long one may wrap. No column should be over `longest`."""
    square = math.sqrt(column.length / (column.breadth + 28))
    counts = {1}
    if column.length > longest:
        least = math.ceil(column.length / longest)
        counts = {*range(least, least + 4), least * 3 // 2, least * 2}
    elif longest == math.inf and column.length > (_LONG_PANEL if is_panel else _PAGE[column.across]):
        factors = (1,) if is_panel else (0.6, 0.8, 1, 1.2)
        counts |= {2, 2 if is_panel else 3, *(max(1, round(square * factor)) for factor in factors)}
    options = []
    for count in sorted(counts):
        plan = column.plan(count)
        detours = _WRAP_COST * min(3, (_PAGE[column.across] / column.length) ** 4) * math.log2(1 + plan.cut_wires)
        options.append(Option(plan, detours + _TANGLE_COST * max(0, plan.cut_wires - count + 1) / count))
    return options
