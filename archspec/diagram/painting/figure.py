"""Composing the page: the heading, the overview, the panels beside it, and the legend."""

import math
from collections.abc import Iterator

from archspec.diagram.content.chart import Chip, Figure, Panel
from archspec.diagram.layout.packing import Packer, Packing, Tile, cells
from archspec.diagram.painting.charts import ChartPainter
from archspec.diagram.painting.legend import legend, legend_entries
from archspec.diagram.painting.scene import Picture, Rect, Shape, Text, line
from archspec.diagram.painting.vertices import chips
from archspec.diagram.style import FAINT_INK, HEADING, PAPER, RULE, SMALL, TITLE, text_width

_MARGIN = 14.0
_GAP = 14
_PADDING = 11.0
_NOTE_LINE = 13.0
_LEAST_WIDTH = 260.0
_LEAST_HEADING = 175.0
_LONG_PANEL = 1100.0
_BEST_ASPECT = 1.15  # Width over height. A wider figure would be shrunk to fit a page or a README.
_WORST_ASPECT = 2.3
_OVERVIEW = -2  # Its tile; the panels have their indexes.
_DISORDER_COST = 0.06  # Panels leave the order of their letters only to save this share of the area.
_WRAP_COST = 0.35  # A second column must earn its detour, above all if one would fit a page.
_TANGLE_COST = 0.3  # Skips that change columns too are hard to follow.
_PAGE = 640.0


def compose(figure: Figure, across: bool) -> Picture:
    body = _body(figure, across)
    title = Text(0, HEADING / 2, figure.title, HEADING, bold=True, anchor="start")
    entries = legend_entries(list(figure.charts()), figure.color)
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


def _body(figure: Figure, across: bool) -> Picture:
    """Of the ways to wrap the overview and to pack the panels, the one that wastes least and is best in shape."""
    overview = ChartPainter(figure.overview, across, may_bend=True)
    painters = [ChartPainter(panel.chart, across, may_bend=True) for panel in figure.panels]
    headings = [_panel_heading(panel, each.plan().width) for panel, each in zip(figure.panels, painters, strict=True)]
    tiles = tuple(_panel_shapes(index, *parts) for index, parts in enumerate(zip(headings, painters, strict=True)))
    orders = [tiles, *(sorted(tiles, key=lambda shapes: -shapes[0][:2][side]) for side in (0, 1))]

    packer = Packer(_GAP)
    options = []
    square = math.sqrt(overview.length / (overview.breadth + 2 * _GAP))
    for columns in sorted({1, 2, 3} | {max(1, round(square * factor)) for factor in (0.6, 0.8, 1, 1.2)}):
        plan = overview.plan(columns)
        margin = _PADDING if tiles else 0
        lead = Packing(math.ceil(plan.width + margin), math.ceil(plan.height + margin), _OVERVIEW, columns)
        detours = _WRAP_COST * min(3, (_PAGE / overview.length) ** 4) * math.log2(1 + plan.cut_wires)
        tangle = _TANGLE_COST * max(0, plan.cut_wires - columns + 1) / columns
        for order in orders:
            penalty = detours + tangle + _DISORDER_COST * (order is not tiles)
            options += [(_cost(packing) + penalty, packing) for packing in packer.pack(((lead,), *order))]

    _, packing = min(options, key=lambda option: option[0])
    shapes: list[Shape] = []
    for cell in cells(packing, _OVERVIEW):
        if cell.tile == _OVERVIEW:
            chart = overview.picture(cell.shape)
            shapes.append(chart.at(cell.x + (cell.width - margin - chart.width) / 2, cell.y))
            continue
        heading, chart = headings[cell.tile], painters[cell.tile].picture(cell.shape)
        shapes += [
            Rect(cell.x, cell.y, cell.width, cell.height, PAPER, RULE, 7, 0.9),
            heading.at(cell.x, cell.y),
            chart.at(cell.x + (cell.width - chart.width) / 2, cell.y + heading.height),
        ]
    return Picture(packing.width, packing.height, shapes)


def _cost(packing: Packing) -> float:
    """The logarithm of the page's area, and more for a poor shape. The other costs are on the same scale."""
    width, height = max(packing.width, _LEAST_WIDTH), packing.height + 100  # With the heading and the legend.
    aspect = math.log(width / height)
    misfit = 0.5 * (aspect - math.log(_BEST_ASPECT)) ** 2 + 8 * max(0, abs(aspect) - math.log(_WORST_ASPECT))
    return math.log(width * height) + misfit


def _panel_heading(panel: Panel, room: float) -> Picture:
    tag = chips([Chip(panel.tag, "tag")])
    y = _PADDING + tag.height / 2
    texts = [Text(_PADDING + tag.width + 5, y, panel.title, TITLE + 1, bold=True, anchor="start")]
    if panel.arguments:
        texts.append(Text(texts[0].x + texts[0].width + 2, y + 0.9, panel.arguments, color=FAINT_INK, anchor="start"))
    y += 3
    room = max(room, _LEAST_HEADING, *(text_width(word, SMALL) for note in panel.notes for word in note.split()))
    for text in (text for note in panel.notes for text in _break_lines(note, SMALL, room)):
        y += _NOTE_LINE - 1
        texts.append(Text(_PADDING, y, text, color=FAINT_INK, anchor="start"))
    width = max(text.x + text.width for text in texts) + _PADDING
    return Picture(width, y + 6 + _PADDING, [tag.at(_PADDING, _PADDING), *texts])


def _panel_shapes(tile: int, heading: Picture, painter: ChartPainter) -> Tile:
    """A block reads best in one column, so only a very long one may wrap."""
    most = max(2, round(math.sqrt(painter.length / painter.breadth))) if painter.length > _LONG_PANEL else 1
    shapes = []
    for columns in sorted({1, min(2, most), most}):
        plan = painter.plan(columns)
        width, height = max(heading.width, plan.width + 2 * _PADDING), heading.height + plan.height + _PADDING
        shapes.append(Packing(math.ceil(width), math.ceil(height), tile, columns))
    return tuple(shapes)
