"""Composing the page: the heading, the overview with the panels beside it, and the legend."""

import math

from archspec.diagnostics import ArchspecError, argument
from archspec.diagram.content.chart import Figure, Panel, tag
from archspec.diagram.graphics.legend import legend, legend_entries
from archspec.diagram.graphics.shapes import Graphic, GraphicGroup, Picture, Rect, TextShape, line
from archspec.diagram.graphics.vertices import MARKED, chips
from archspec.diagram.layout.candidates import (
    LEAST_WIDTH,
    TRIMMINGS,
    candidates_for,
    page_cost,
    print_scale,
)
from archspec.diagram.layout.floorplan import Packer, Packing, Plot, TileShapes, plots
from archspec.diagram.style import (
    ACCENT,
    COMPACT,
    FAINT_INK,
    HEADING,
    INK,
    LEAST_SCALE,
    PAPER,
    QUIET_INK,
    ROOMY,
    RULE,
    SMALL,
    TITLE,
)
from archspec.diagram.text import break_paragraph, text_width
from archspec.diagram.view import POINTS, DiagramView

PAGE_HEIGHT = 24 * POINTS["cm"]  # About that of the text on A4.
_MARGIN, _TIGHT_MARGIN = 14.0, 2.0
_NOTE_LINE = 13.0
_LEAST_HEADING, _LEAST_NARROW_HEADING = 175.0, 125.0  # The width at which a panel's notes break, at the least.


def compose(figure: Figure, view: DiagramView) -> Picture:
    margin = _TIGHT_MARGIN if view.bare or view.width else _MARGIN
    widest = math.floor(view.width / LEAST_SCALE) - 2 * margin if view.width else math.inf
    entries = legend_entries(list(figure.charts()), view, figure.remarks)
    tallest = math.inf
    if figure.overview.spacing is COMPACT:
        without_body = _with_trimmings(figure, view, Picture(0, 0, []), entries, widest)
        tallest = math.floor(PAGE_HEIGHT / LEAST_SCALE) - 2 * margin - without_body.height
    body = _FigureBody(figure, view, widest, tallest).picture()
    width = max([body.width, *(entry.width for entry in entries)])
    if width > widest:
        raise _too_narrow(width + 2 * margin, view)
    if view.width:
        trimmings = 0 if view.bare else TRIMMINGS
        scale = print_scale(width + 2 * margin, body.height + trimmings, view.width)
        width = min(widest, view.width / scale - 2 * margin)
    elif not view.bare:
        width = max(width, text_width(figure.title, HEADING, bold=True), LEAST_WIDTH)

    content = _with_trimmings(figure, view, body, entries, width)
    width, height = math.ceil(width + 2 * margin), math.ceil(content.height + 2 * margin)
    paper = Rect(0, 0, width, height, PAPER, radius=0)
    return Picture(width, height, [paper, content.at(margin, margin)], view.width / width if view.width else 1)


def _too_narrow(needed: float, view: DiagramView) -> ArchspecError:
    points = math.ceil((needed + 1) * LEAST_SCALE)
    width = f"{points}pt ({math.ceil(10 * points / POINTS['cm']) / 10}cm)"
    if view.bare:
        hint = f"give it that, or draw a part with {argument('block')}"
    else:
        hint = f"give it that, or draw less with {argument('bare', True)} or {argument('block')}"
    return ArchspecError(f"with text of 7 points, the diagram needs a width of {width}: {hint}")


def _heading(figure: Figure, width: float) -> Picture:
    """The title and its notes, with the gap below them."""
    texts: list[Graphic] = []
    y = 0.0
    for words in break_paragraph(figure.title, HEADING, width, bold=True):
        texts.append(TextShape(0, y + HEADING / 2, words, HEADING, bold=True, anchor="start"))
        y += HEADING + 5
    for note in figure.notes:
        for words in break_paragraph(note, SMALL + 0.5, width):
            texts.append(TextShape(0, y + _NOTE_LINE / 2, words, SMALL + 0.5, FAINT_INK, anchor="start"))
            y += _NOTE_LINE
    return Picture(width, y + ROOMY.panel_gap, texts)


def _with_trimmings(figure: Figure, view: DiagramView, body: Picture, entries: list[Picture], width: float) -> Picture:
    """The body, with the heading above it and the legend below."""
    heading = Picture(0, 0, []) if view.bare else _heading(figure, width)
    graphics = [*heading.shapes, body.at((width - body.width) / 2, heading.height)]
    y = heading.height + body.height
    if entries:
        key = legend(entries, width)
        y += figure.overview.spacing.panel_gap
        graphics += [line((0, y), (width, y), stroke=RULE, thickness=0.6), key.at(0, y + 4)]
        y += 4 + key.height
    return Picture(width, y, graphics)


class _FigureBody:
    """The overview and the panels, in the layouts and the packing that make the best page.

    If no packing is narrow enough, it is the narrowest. The overview is tile 0, and the panels follow.
    """

    def __init__(self, figure: Figure, view: DiagramView, widest: float, tallest: float) -> None:
        self._tallest = tallest
        self._panels, self._view, self._widest = figure.panels, view, widest
        self._gap, self._padding = figure.overview.spacing.panel_gap, figure.overview.spacing.panel_padding
        self._margin = self._padding if figure.panels else 0  # To the right of the overview and below it.
        self._overviews = candidates_for(figure.overview, view, widest - 1, is_panel=False)
        room = widest - 2 * self._padding
        self._candidates = [candidates_for(panel.chart, view, room, is_panel=True) for panel in figure.panels]
        least_heading = _LEAST_NARROW_HEADING if view.width else _LEAST_HEADING
        self._headings = []
        for panel, candidates in zip(figure.panels, self._candidates, strict=True):
            narrowest = min(candidate.layout.width for candidate in candidates)
            self._headings.append(_panel_heading(panel, min(room, max(least_heading, narrowest)), self._padding))

    def picture(self) -> Picture:
        packing = self._best_packing()
        overview, *panels = plots(packing)
        chart = self._overviews[overview.asked.shape].layout.picture()
        spare = max(0, overview.width - self._margin - chart.width)
        graphics: list[Graphic] = [chart.at(overview.x + spare / 2, overview.y)]
        for index, plot in enumerate(panels):
            graphics += self._paint_panel(index, plot)
        return Picture(packing.width, packing.height, graphics)

    def _best_packing(self) -> Packing:
        if not self._view.width:
            return min(self._packings(most_penalty=math.inf))[1]
        # At a given width, panels break their lines only as far as the saving in height repays.
        penalties = {0.0, *(candidate.penalty for candidates in self._candidates for candidate in candidates)}
        options = [(cost + penalty, packing) for penalty in penalties for cost, packing in self._packings(penalty)]
        on_one_page = [(cost, packing) for cost, packing in options if packing.height <= self._tallest]
        return min(on_one_page or options)[1]

    def _packings(self, most_penalty: float) -> list[tuple[float, Packing]]:
        """Each packing with its cost, of the panels' candidates that have no greater penalty."""
        overviews = [self._overview_shape(index) for index in range(len(self._overviews))]
        panels = [self._panel_shapes(index, most_penalty) for index in range(len(self._panels))]
        needed = max(min(shape.width for shape in shapes) for shapes in (overviews, *panels))
        packer = Packer(self._gap, max(self._widest, needed))
        packings = []
        for shape, candidate in zip(overviews, self._overviews, strict=True):
            for packing in packer.pack(((shape,), *panels)):
                packings.append((page_cost(packing.width, packing.height, self._view) + candidate.penalty, packing))
        return packings

    def _overview_shape(self, index: int) -> Packing:
        layout = self._overviews[index].layout
        width = layout.width + self._margin if layout.width + self._margin < self._widest else layout.width
        return Packing(math.ceil(width), math.ceil(layout.height + self._margin), tile=0, shape=index)

    def _panel_shapes(self, panel: int, most_penalty: float) -> TileShapes:
        heading = self._headings[panel]
        candidates = self._candidates[panel]
        most_penalty = max(most_penalty, min(candidate.penalty for candidate in candidates))
        shapes = []
        for index, (layout, penalty) in enumerate(candidates):
            if penalty <= most_penalty:
                width, height = max(heading.width, layout.width + 2 * self._padding), heading.height + layout.height
                shapes.append(Packing(math.ceil(width), math.ceil(height + self._padding), tile=panel + 1, shape=index))
        return tuple(shapes)

    def _paint_panel(self, panel: int, plot: Plot) -> list[Rect | GraphicGroup]:
        heading, chart = self._headings[panel], self._candidates[panel][plot.asked.shape].layout.picture()
        stroke, thickness = (ACCENT, MARKED) if self._panels[panel].is_marked else (RULE, 0.9)
        return [
            Rect(plot.x, plot.y, plot.width, plot.height, PAPER, stroke, 7, thickness),
            heading.at(plot.x, plot.y),
            chart.at(plot.x + (plot.width - chart.width) / 2, plot.y + heading.height),
        ]


def _panel_heading(panel: Panel, room: float, padding: float) -> Picture:
    """The letter and the title, with the arguments after them if they fit there, and the notes below."""
    is_quiet = all(vertex.is_quiet for vertex in panel.chart.vertices)
    ink, faint_ink = (QUIET_INK, QUIET_INK) if is_quiet else (INK, FAINT_INK)
    letter = chips([tag(panel.tag)], is_quiet=is_quiet)
    graphics: list[Graphic] = [letter.at(padding, padding)] if panel.tag else []
    x = padding + (letter.width + 5) if panel.tag else padding
    y = padding + letter.height / 2
    title = TextShape(x, y, panel.title, TITLE + 1, ink, bold=True, anchor="start")
    texts, notes = [title], panel.notes
    if panel.arguments:
        arguments = TextShape(title.x + title.width + 2, y + 0.9, panel.arguments, color=faint_ink, anchor="start")
        if arguments.x + arguments.width <= room + 2 * padding:
            texts.append(arguments)
        else:
            notes = [panel.arguments, *notes]
    y += 3
    for note in notes:
        for words in break_paragraph(note, SMALL, room):
            y += _NOTE_LINE - 1
            texts.append(TextShape(padding, y, words, color=faint_ink, anchor="start"))
    width = max(text.x + text.width for text in texts) + padding
    return Picture(width, y + panel.chart.spacing.heading_gap, [*graphics, *texts])
