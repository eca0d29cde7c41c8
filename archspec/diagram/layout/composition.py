"""Composing the page: the heading, the overview, the panels beside it, and the legend."""

import math
import re
from collections.abc import Iterator

from archspec.diagnostics import ArchspecError, argument
from archspec.diagram.content.chart import Chip, Figure, Panel
from archspec.diagram.graphics.legend import legend, legend_entries
from archspec.diagram.graphics.shapes import Picture, Rect, Shape, Text, line
from archspec.diagram.graphics.vertices import MARKED, chips
from archspec.diagram.layout.candidates import TRIMMINGS, Option, options_for, page_cost, print_scale
from archspec.diagram.layout.chart_layout import picture
from archspec.diagram.layout.floorplan import Packer, Packing, Tile, cells
from archspec.diagram.style import (
    ACCENT,
    FAINT_INK,
    HEADING,
    INK,
    LEAST_SCALE,
    PAPER,
    QUIET_INK,
    RULE,
    SMALL,
    TITLE,
    text_width,
)
from archspec.diagram.view import View

_MARGIN, _TIGHT_MARGIN = 14.0, 2.0
_GAP = 14
_PADDING = 11.0
_NOTE_LINE = 13.0
_LEAST_WIDTH = 260.0
_LEAST_HEADING, _NARROW_HEADING = 175.0, 105.0
_BREAK = re.compile(r" (?=\D)")
_OVERVIEW = -2  # Its tile; the panels have their indexes.


def compose(figure: Figure, view: View) -> Picture:
    margin = _TIGHT_MARGIN if view.bare or view.width else _MARGIN
    widest = math.floor(view.width / LEAST_SCALE) - 2 * margin if view.width else math.inf
    body = _body(figure, view, widest)
    entries = legend_entries(list(figure.charts()), view)
    title = "" if view.bare else figure.title
    least = max([body.width, *(entry.width for entry in entries)])
    if least > widest:
        points = math.ceil((least + 2 * margin + 1) * LEAST_SCALE)
        hint = f"give it that, or draw less with {argument('bare', True)} or {argument('block')}"
        if view.bare:
            hint = f"give it that, or draw a part with {argument('block')}"
        raise ArchspecError(
            f"with text of 7 points, the diagram needs a width of {points}pt ({points / 28.34:.1f}cm): {hint}"
        )
    width = max(least, text_width(title, HEADING, bold=True), _LEAST_WIDTH * bool(title))
    if view.width:
        scale = print_scale(least + 2 * margin, body.height + TRIMMINGS * (not view.bare), view.width)
        width = min(widest, view.width / scale - 2 * margin)

    shapes: list[Shape] = []
    y = 0.0
    for text in _break_lines(title, HEADING, width, bold=True) if title else ():
        shapes.append(Text(0, y + HEADING / 2, text, HEADING, bold=True, anchor="start"))
        y += HEADING + 5
    for text in (text for note in figure.notes for text in _break_lines(note, SMALL + 0.5, width)):
        shapes.append(Text(0, y + _NOTE_LINE / 2, text, SMALL + 0.5, FAINT_INK, anchor="start"))
        y += _NOTE_LINE
    y += _GAP * bool(shapes)
    shapes.append(body.at((width - body.width) / 2, y))
    y += body.height
    if entries:
        key = legend(entries, width)
        shapes += [line((0, y + _GAP), (width, y + _GAP), stroke=RULE, thickness=0.6), key.at(0, y + _GAP + 4)]
        y += _GAP + 4 + key.height
    width, height = math.ceil(width + 2 * margin), math.ceil(y + 2 * margin)
    shapes = [Rect(0, 0, width, height, PAPER, radius=0), Picture(0, 0, shapes).at(margin, margin)]
    return Picture(width, height, shapes, view.width / width if view.width else 1)


def _break_lines(text: str, size: float, width: float, bold: bool = False) -> Iterator[str]:
    """Break at spaces, but not before the number of a pass; or anywhere in text that has none."""
    current = ""
    for character in " ".join(text.split()):
        if text_width(current + character, size, bold) > width:
            spaces = [found.start() for found in _BREAK.finditer(current + character)]
            end = spaces[-1] if spaces else current.rfind(" ") % (len(current) + 1)
            yield current[:end]
            current = current[end:]
        current = (current + character).lstrip()
    yield current


def _body(figure: Figure, view: View, widest: float) -> Picture:
    """Of the ways to lay out the overview and to pack the panels, the one that wastes least and is best in shape.

    If none is narrow enough, it is the narrowest.
    """
    leads = options_for(figure.overview, view, widest - 1, is_panel=False)
    choices = [options_for(panel.chart, view, widest - 2 * _PADDING, is_panel=True) for panel in figure.panels]
    least = _LEAST_HEADING if view.width is None else _NARROW_HEADING
    headings = [
        _panel_heading(panel, min(widest - 2 * _PADDING, max(least, min(plan.width for plan, _ in options))))
        for panel, options in zip(figure.panels, choices, strict=True)
    ]
    margin = _PADDING if choices else 0
    firsts = [
        Packing(
            math.ceil(plan.width + margin * (plan.width + margin < widest)),
            math.ceil(plan.height + margin),
            _OVERVIEW,
            index,
        )
        for index, (plan, _) in enumerate(leads)
    ]
    # Under a given width, panels break their lines only as far as the saving in height repays.
    penalties = {0.0, *(penalty for options in choices for _, penalty in options)}
    packings = []
    for allowed in sorted(penalties) if view.width else [math.inf]:
        tiles = tuple(_panel_shapes(at, headings[at], options, allowed) for at, options in enumerate(choices))
        packer = Packer(_GAP, max(widest, *(min(shape.width for shape in tile) for tile in (firsts, *tiles))))
        packings += [
            (page_cost(packing.width, packing.height, view) + lead.penalty + (allowed if view.width else 0), packing)
            for first, lead in zip(firsts, leads, strict=True)
            for packing in packer.pack(((first,), *tiles))
        ]
    _, packing = min(packings)
    shapes: list[Shape] = []
    for cell in cells(packing, _OVERVIEW):
        if cell.tile == _OVERVIEW:
            chart = picture(leads[cell.shape].plan)
            shapes.append(chart.at(cell.x + max(0, cell.width - margin - chart.width) / 2, cell.y))
            continue
        heading, chart = headings[cell.tile], picture(choices[cell.tile][cell.shape].plan)
        stroke, thickness = (ACCENT, MARKED) if figure.panels[cell.tile].is_marked else (RULE, 0.9)
        shapes += [
            Rect(cell.x, cell.y, cell.width, cell.height, PAPER, stroke, 7, thickness),
            heading.at(cell.x, cell.y),
            chart.at(cell.x + (cell.width - chart.width) / 2, cell.y + heading.height),
        ]
    return Picture(packing.width, packing.height, shapes)


def _panel_heading(panel: Panel, room: float) -> Picture:
    is_quiet = all(vertex.emphasis == "quiet" for vertex in panel.chart.vertices)
    tag, faint = chips([Chip(panel.tag, "tag")], is_quiet=is_quiet), QUIET_INK if is_quiet else FAINT_INK
    y, indent = _PADDING + tag.height / 2, (tag.width + 5) * bool(panel.tag)
    title = Text(_PADDING + indent, y, panel.title, TITLE + 1, QUIET_INK if is_quiet else INK, True, "start")
    arguments = Text(title.x + title.width + 2, y + 0.9, panel.arguments, color=faint, anchor="start")
    texts, notes = [title], panel.notes
    if arguments.x + arguments.width > room + 2 * _PADDING:
        notes = [panel.arguments] * bool(panel.arguments) + notes
    elif panel.arguments:
        texts.append(arguments)
    y += 3
    for text in (text for note in notes for text in _break_lines(note, SMALL, room)):
        y += _NOTE_LINE - 1
        texts.append(Text(_PADDING, y, text, color=faint, anchor="start"))
    width = max(text.x + text.width for text in texts) + _PADDING
    return Picture(width, y + 6 + _PADDING, [*[tag.at(_PADDING, _PADDING)] * bool(panel.tag), *texts])


def _panel_shapes(tile: int, heading: Picture, options: list[Option], allowed: float) -> Tile:
    allowed = max(allowed, min(penalty for _, penalty in options))
    return tuple(
        Packing(
            math.ceil(max(heading.width, plan.width + 2 * _PADDING)),
            math.ceil(heading.height + plan.height + _PADDING),
            tile,
            index,
        )
        for index, (plan, penalty) in enumerate(options)
        if penalty <= allowed
    )
