"""Composing the page: the heading, the overview, the panels beside it, and the legend."""

import math
from collections.abc import Iterator
from itertools import accumulate

from archspec.views.diagram.content.chart import Chip, Figure, Panel
from archspec.views.diagram.painting.faces import chips
from archspec.views.diagram.painting.legend import legend, legend_entries
from archspec.views.diagram.painting.scene import Picture, Rect, Shape, Text, line
from archspec.views.diagram.painting.sketch import Sketch
from archspec.views.diagram.style import FAINT_INK, HEADING, PAPER, RULE, SMALL, TITLE, text_width

_MARGIN = 14.0
_GAP = 14.0
_PADDING = 11.0
_NOTE_LINE = 13.0
_LEAST_WIDTH = 260.0
_LONG_PANEL = 900.0
_BEST_ASPECT = 1.2  # Width over height: it fits both a screen and the top of a page.
_WRAP_COST = 0.22  # A second column must earn its detour.


def compose(figure: Figure, across: bool) -> Picture:
    panels = [_panel(panel, across) for panel in figure.panels]
    body = _body(Sketch(figure.overview, across), panels, across)
    title = Text(0, HEADING / 2, figure.title, HEADING, bold=True, anchor="start")
    entries = legend_entries(figure.faces(), figure.color)
    width = max(body.width, title.width, _LEAST_WIDTH, *(entry.width for entry in entries))

    shapes: list[Shape] = [title]
    y = HEADING + 5
    for text in (text for note in figure.notes for text in _break_lines(note, SMALL + 0.5, width)):
        shapes.append(Text(0, y + _NOTE_LINE / 2, text, SMALL + 0.5, FAINT_INK, anchor="start"))
        y += _NOTE_LINE
    shapes.append(body.at((width - body.width) / 2, y + _GAP))
    y += _GAP + body.height
    if entries:
        key = legend(entries, width)
        shapes += [line((0, y + _GAP), (width, y + _GAP), stroke=RULE, thickness=0.6), key.at(0, y + _GAP + 4)]
        y += _GAP + key.height
    width, height = math.ceil(width + 2 * _MARGIN), math.ceil(y + 2 * _MARGIN)
    return Picture(
        width, height, [Rect(0, 0, width, height, PAPER, radius=0), Picture(0, 0, shapes).at(_MARGIN, _MARGIN)]
    )


def _break_lines(text: str, size: float, width: float) -> Iterator[str]:
    """Break at spaces, or anywhere in text that has none."""
    current = ""
    for character in " ".join(text.split()):
        if text_width(current + character, size) > width:
            whole, space, rest = current.rpartition(" ")
            yield whole if space else current
            current = rest if space else ""
        current = (current + character).lstrip()
    yield current


def _panel(panel: Panel, across: bool) -> Picture:
    sketch = Sketch(panel.chart, across)
    is_long = sketch.length > _LONG_PANEL * (1.6 if across else 1)
    columns = max(2, round(math.sqrt(sketch.length / sketch.breadth / 2))) if is_long else 1
    chart = sketch.picture(columns)
    tag = chips([Chip(panel.tag, "tag")])
    texts = [
        Text(_PADDING + tag.width + 5, _PADDING + tag.height / 2, panel.title, TITLE + 1, bold=True, anchor="start")
    ]
    y = _PADDING + tag.height + 2
    for note in panel.notes:
        texts.append(Text(_PADDING, y + _NOTE_LINE / 2, note, color=FAINT_INK, anchor="start"))
        y += _NOTE_LINE - 1
    width = max(chart.width + _PADDING, *(text.x + text.width for text in texts)) + _PADDING
    y += _PADDING
    shapes: list[Shape] = [tag.at(_PADDING, _PADDING), *texts, chart.at((width - chart.width) / 2, y)]
    return Picture(width, y + chart.height + _PADDING, shapes)


def _body(overview: Sketch, panels: list[Picture], across: bool) -> Picture:
    """Of the ways to wrap the overview and to shelve the panels, the one that wastes least and is best in shape."""
    square = math.sqrt(overview.length / (overview.breadth + 2 * _GAP))
    counts = {1, 2, 3} | {max(1, round(square * factor)) for factor in (0.6, 0.8, 1, 1.15)}
    plans = {columns: overview.plan(columns) for columns in sorted(counts)}
    widths = {
        sum(panel.width + _GAP for panel in panels[start:stop])
        for stop in range(len(panels) + 1)
        for start in range(stop)
    }
    least = max((panel.width + _GAP for panel in panels), default=0)
    shelves = [_shelve(panels, width) for width in sorted(widths) if width >= least] or [Picture(0, 0, [])]
    gap = 2 * _GAP if panels else 0

    def size(columns: int, shelf: Picture) -> tuple[float, float]:
        plan = plans[columns]
        if across:
            return max(plan.width, shelf.width), plan.height + gap + shelf.height
        return plan.width + gap + shelf.width, max(plan.height, shelf.height)

    def cost(choice: tuple[int, Picture]) -> float:
        width, height = size(*choice)
        width, height = max(width, _LEAST_WIDTH), height + 100  # With the heading and the legend.
        misfit = abs(math.log(width / height / (_BEST_ASPECT * (1.4 if across else 1))))
        return (
            math.log(width * height) + 0.6 * misfit**2 + 5 * max(0.0, misfit - 0.7) + _WRAP_COST * math.log2(choice[0])
        )

    columns, shelf = min(((columns, shelf) for columns in plans for shelf in shelves), key=cost)
    chart = overview.picture(columns)
    beside = shelf.at(0, chart.height + gap) if across else shelf.at(chart.width + gap, 0)
    return Picture(*size(columns, shelf), [chart.at(0, 0), beside])


def _shelve(panels: list[Picture], width: float) -> Picture:
    """The panels in reading order, in rows of at most `width`, with their borders stretched to a common grid."""
    rows: list[list[Picture]] = [[]]
    for panel in panels:
        if rows[-1] and sum(other.width + _GAP for other in [*rows[-1], panel]) > width + 0.01:
            rows.append([])
        rows[-1].append(panel)
    lengths = [sum(panel.width + _GAP for panel in row) - _GAP for row in rows]
    shapes: list[Shape] = []
    y = 0.0
    for row, length in zip(rows, lengths, strict=True):
        height = max(panel.height for panel in row)
        spare = (max(lengths) - length) / len(row)
        spare = spare if spare < 0.5 * length / len(row) else 0
        for panel, x in zip(row, accumulate((panel.width + spare + _GAP for panel in row), initial=0.0), strict=False):
            *heading, chart = panel.shapes
            shapes.append(Rect(x, y, panel.width + spare, height, PAPER, RULE, 7, 0.9))
            shapes += [Picture(0, 0, heading).at(x, y), Picture(0, 0, [chart]).at(x + spare / 2, y)]
        y += height + _GAP
    return Picture(max(lengths), y - _GAP, shapes)
