"""Measuring and painting one box. Its words are set as rows, each of which is centred."""

import math
import re

from archspec.diagram.content.chart import Chip, Vertex
from archspec.diagram.graphics.formula import typeset
from archspec.diagram.graphics.shapes import Dash, Graphic, GraphicGroup, Picture, Point, Rect, TextShape, line
from archspec.diagram.style import (
    ACCENT,
    FAINT_INK,
    FRAME,
    INK,
    PALETTE,
    PAPER,
    QUIET_INK,
    RULE,
    SMALL,
    TITLE,
)
from archspec.diagram.text import fill_lines, text_width

HEADER = 19.0  # The height of a frame's title.
MARKED = 2.0  # The thickness of the border of what is pointed out.
CIRCLE = 17.0
_STACK = 3.0  # How far the sheet behind a repeated box shows.
_PADDING_X, _PILL_PADDING_X = 6.0, 10.0
_SMALL_LINE, _TITLE_LINE = 11.5, 14.0
_CHIP_HEIGHT, _CHIP_GAP = 12.5, 3.0
_STRIPE = 3.0
_RADII = {"pill": 10.5, "concat": 3.0}
_BREAKS = re.compile(r"(?<=[ _])(?<! × )")  # After a space or an underscore, but not before a count.


def measure(vertex: Vertex) -> Point:
    """The least width and height that hold a closed box's text."""
    if vertex.outline == "port":
        return 0, 0
    if vertex.is_circle:
        return CIRCLE, CIRCLE
    rows = _rows(vertex)
    padding = _PILL_PADDING_X if vertex.outline == "pill" else _PADDING_X
    if vertex.line_width is not None:
        padding *= vertex.spacing.side_share
    behind = _STACK if vertex.outline == "stack" else 0
    padding = max(padding, behind)  # The text lies within both sheets of a stack.
    width = max(row.width for row in rows) + 2 * padding
    height = sum(row.height for row in rows) + 2 * vertex.spacing.box_padding
    if vertex.stripes:
        height += _STRIPE - 1  # The padding has room for the rest.
    return width + behind, height + behind


def paint(vertex: Vertex, width: float, height: float) -> list[Graphic]:
    """A closed box whose top left corner is the origin."""
    if vertex.outline == "port":
        return []
    color = PALETTE["quiet" if vertex.is_quiet else vertex.color]
    stroke = ACCENT if vertex.is_marked else color.stroke
    if vertex.is_circle:
        return circle(vertex.outline, color.fill, _dash(vertex), INK if vertex.emphasis == "normal" else stroke)
    radius = _RADII.get(vertex.outline, 4.0)
    body = Rect(0, 0, width, height, color.fill, stroke, radius, _thickness(vertex), _dash(vertex))
    graphics: list[Graphic] = []
    if vertex.outline == "stack":
        body = body._replace(width=width - _STACK, height=height - _STACK)
        graphics.append(body._replace(x=_STACK, y=_STACK, thickness=0.7))
    graphics.append(body)
    if vertex.shared:
        graphics.append(Rect(1.8, 1.8, body.width - 3.6, body.height - 3.6, color.fill, color.stroke, 2.5, 0.6))
    rows = _rows(vertex)
    y = (body.height - sum(row.height for row in rows)) / 2
    if vertex.stripes:
        graphics += stripes(vertex.stripes, body, vertex.is_quiet)
        y -= _STRIPE / 2
    for row in rows:
        graphics += [_moved(graphic, (body.width - row.width) / 2, y) for graphic in row.shapes]
        y += row.height
    return graphics


def stripes(row: list[Chip], body: Rect, is_quiet: bool = False) -> list[Graphic]:
    """Chips without their words, as stripes along the bottom of a box."""
    width = (body.width - 2 * body.radius) / len(row)
    top = body.y + body.height - _STRIPE - 0.4
    graphics: list[Graphic] = []
    for index, chip in enumerate(row):
        color = PALETTE["quiet" if is_quiet else chip.color]
        graphics.append(
            Rect(body.x + body.radius + index * width, top, width, _STRIPE, color.fill, color.stroke, 0, 0.4)
        )
    return graphics


def _dash(vertex: Vertex) -> Dash:
    if vertex.training_only:
        return "dashed"
    return "dotted" if vertex.is_optional else "solid"


def _thickness(vertex: Vertex) -> float:
    if vertex.is_marked:
        return MARKED
    if vertex.is_optional:
        return 1.3  # Thinner dots would be hard to see.
    return 1.1 if vertex.is_block else 0.8


def frame_title(vertex: Vertex, indent: float = 0) -> Picture:
    """The line at the top of an open box. Its caption starts after `indent` at the earliest."""
    title = TextShape(8, HEADER / 2 + 1, vertex.title, SMALL + 0.5, ink(vertex, INK), bold=True, anchor="start")
    texts = [title]
    if vertex.caption:
        x = max(title.x + title.width, indent) + 6
        texts.append(TextShape(x, title.y, vertex.caption, color=ink(vertex, FAINT_INK), anchor="start"))
    return Picture(texts[-1].x + texts[-1].width + 6, HEADER, [*texts])


def paint_frame(vertex: Vertex, width: float, height: float, indent: float) -> list[Graphic]:
    dash: Dash = "dashed" if vertex.training_only else "solid"
    stroke, thickness = (ACCENT, MARKED) if vertex.is_marked else (RULE, 0.9)
    return [Rect(0, 0, width, height, FRAME, stroke, 6, thickness, dash), *frame_title(vertex, indent).shapes]


def circle(outline: str, fill: str = PAPER, dash: Dash = "solid", color: str = INK) -> list[Graphic]:
    """The circle of an add or a multiply, with its cross."""
    middle = CIRCLE / 2
    graphics: list[Graphic] = [Rect(0, 0, CIRCLE, CIRCLE, fill, color, middle, 1.0, dash)]
    arms = [(4.6, 0.0), (0.0, 4.6)] if outline == "add" else [(3.4, 3.4), (3.4, -3.4)]
    for x, y in arms:
        graphics.append(line((middle - x, middle - y), (middle + x, middle + y), stroke=color, thickness=1.1))
    return graphics


def chips(row: list[Chip], x: float = 0, height: float = _CHIP_HEIGHT + 2, is_quiet: bool = False) -> Picture:
    """Chips side by side, from `x` on."""
    graphics: list[Graphic] = []
    for chip in row:
        color = PALETTE["quiet" if is_quiet else chip.color]
        width = max(_CHIP_HEIGHT, text_width(chip.text, SMALL, bold=chip.is_tag) + 6)
        body = Rect(x, (height - _CHIP_HEIGHT) / 2, width, _CHIP_HEIGHT, color.fill, color.stroke, 3, 0.5)
        if chip.is_optional:
            body = body._replace(dash="dotted", thickness=1.0)
        if chip.is_marked:
            body = body._replace(stroke=ACCENT, thickness=1.4)
        text = TextShape(x + width / 2, height / 2, chip.text, color=PAPER if chip.is_tag else INK, bold=chip.is_tag)
        if is_quiet:
            text = text._replace(color=QUIET_INK)
        if chip.node is None:
            graphics += [body, text]
        else:
            graphics.append(GraphicGroup([body, text], data={"node": str(chip.node)}))
        x += width + _CHIP_GAP
    return Picture(x - _CHIP_GAP, height, graphics)


def ink(vertex: Vertex, usual: str) -> str:
    return QUIET_INK if vertex.is_quiet else usual


def _rows(vertex: Vertex) -> list[Picture]:
    rows = _note_rows(vertex, vertex.caption) if vertex.caption else []
    rows += _chip_rows(vertex, vertex.before)
    rows += _title_rows(vertex)
    rows += _chip_rows(vertex, vertex.after)
    for note in vertex.notes:
        rows += _note_rows(vertex, note)
    return rows + _chip_rows(vertex, vertex.removed)


def _note_rows(vertex: Vertex, note: str) -> list[Picture]:
    """A note that is too wide breaks at its dots first. A number stays on one line with its unit."""
    room = vertex.line_width or math.inf
    lines = []
    for phrase in note.split(" · ") if text_width(note, SMALL) > room else [note]:
        is_quantity = phrase[0].isdigit()
        lines += [phrase] if is_quantity else _lines(phrase, room)
    return [_centred(TextShape(0, 0, text, color=ink(vertex, FAINT_INK)), _SMALL_LINE) for text in lines]


def _chip_rows(vertex: Vertex, row: list[Chip]) -> list[Picture]:
    room = vertex.line_width or math.inf
    lines = fill_lines(row, lambda some: chips(some).width <= room)
    return [chips(some, is_quiet=vertex.is_quiet) for some in lines]


def _title_rows(vertex: Vertex) -> list[Picture]:
    """The title, with the letters of its panels after it if they fit there, and else below it."""
    room = vertex.line_width or math.inf
    if vertex.formula:
        return typeset(vertex.formula, ink(vertex, INK), room)
    if vertex.line_width:
        size, height = SMALL, _SMALL_LINE
    elif vertex.outline == "concat":
        size, height = SMALL + 0.5, _SMALL_LINE - 1
    else:
        size, height = TITLE, _TITLE_LINE
    lines = _lines(vertex.title, room, bold=vertex.is_block)
    texts = [TextShape(0, 0, text, size, ink(vertex, INK), bold=vertex.is_block) for text in lines]
    rows = [_centred(text, height) for text in texts]
    if not vertex.tags:
        return rows
    tags = chips(vertex.tags, rows[-1].width + _CHIP_GAP, _TITLE_LINE, vertex.is_quiet)
    if tags.width > room:
        return [*rows, chips(vertex.tags, is_quiet=vertex.is_quiet)]
    last_words = _centred(texts[-1], _TITLE_LINE)
    return [*rows[:-1], tags._replace(shapes=[*last_words.shapes, *tags.shapes])]


def _centred(text: TextShape, height: float) -> Picture:
    return Picture(text.width, height, [text._replace(x=text.width / 2, y=height / 2)])


def _lines(text: str, room: float, bold: bool = False) -> list[str]:
    """A word that is wider than `room` is not broken, so the box grows."""
    if room == math.inf:
        return [text]

    def joined(words: list[str]) -> str:
        return "".join(words).strip()

    lines = fill_lines(_BREAKS.split(text), lambda words: text_width(joined(words), SMALL, bold) <= room)
    return [joined(words) for words in lines if joined(words)] or [text]


def _moved(graphic: Graphic, x: float, y: float) -> Graphic:
    if isinstance(graphic, Rect | TextShape):
        return graphic._replace(x=graphic.x + x, y=graphic.y + y)
    assert isinstance(graphic, GraphicGroup)
    return GraphicGroup(graphic.shapes, graphic.x + x, graphic.y + y, graphic.data)
