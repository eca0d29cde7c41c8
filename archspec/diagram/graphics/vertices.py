"""Measuring and painting one box."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from archspec.diagram.content.chart import Chip, Vertex
from archspec.diagram.graphics.formula import typeset
from archspec.diagram.graphics.shapes import Dash, Group, Picture, Rect, Shape, Text, line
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
    text_width,
)

HEADER = 19.0  # The height of a frame's title.
STACK = 3.0  # How far the sheet behind a repeated box shows.
MARKED = 2.0  # The thickness of the border of what is pointed out.
_CIRCLE = 17.0
_PADDING_X, _PADDING_Y = 6.0, 3.5
_SMALL_LINE, _TITLE_LINE = 11.5, 14.0
_CHIP_HEIGHT, _CHIP_GAP = 12.5, 3.0
_BREAKS = re.compile(r"(?<=[ _])(?<! × )")  # After a space or an underscore, but not before a count.

_Word = TypeVar("_Word")


def measure(vertex: Vertex) -> tuple[float, float]:
    """The least width and height that hold a closed box's text."""
    if vertex.outline == "port":
        return 0, 0
    if vertex.outline in ("add", "multiply"):
        return _CIRCLE, _CIRCLE
    rows = _rows(vertex)
    padding = (_PADDING_X + 4 * (vertex.outline == "pill")) * (1 if vertex.room is None else 0.6)
    behind = STACK if vertex.outline == "stack" else 0
    height = sum(row.height for row in rows) + 2 * _PADDING_Y
    return max(row.width for row in rows) + 2 * padding + behind, height + behind


def paint(vertex: Vertex, width: float, height: float) -> list[Shape]:
    """A closed box whose top left corner is the origin."""
    color = PALETTE["quiet" if vertex.emphasis == "quiet" else vertex.color]
    stroke, thickness = (
        (ACCENT, MARKED) if vertex.emphasis == "marked" else (color.stroke, 1.1 if vertex.is_block else 0.8)
    )
    dash: Dash = "dashed" if vertex.training_only else "dotted" if vertex.is_optional else "solid"
    if vertex.outline == "port":
        return []
    if vertex.outline in ("add", "multiply"):
        return join_symbol(vertex.outline, color.fill, dash, stroke if vertex.emphasis else INK)
    shapes: list[Shape] = []
    radius = {"pill": 10.5, "concat": 3.0}.get(vertex.outline, 4.0)
    body = Rect(0, 0, width, height, color.fill, stroke, radius, max(thickness, 1.3 * vertex.is_optional), dash)
    if vertex.outline == "stack":
        body = body._replace(width=width - STACK, height=height - STACK)
        shapes.append(body._replace(x=STACK, y=STACK, thickness=0.7))
    shapes.append(body)
    if vertex.shared:
        shapes.append(Rect(1.8, 1.8, body.width - 3.6, body.height - 3.6, color.fill, color.stroke, 2.5, 0.6))
    rows = _rows(vertex)
    y = (body.height - sum(row.height for row in rows)) / 2
    for row in rows:
        shapes += [_moved(shape, (body.width - row.width) / 2, y) for shape in row.shapes]
        y += row.height
    return shapes


def frame_title(vertex: Vertex, indent: float = 0) -> Picture:
    """The line at the top of an open box. Its caption starts after `indent` at the earliest."""
    title = Text(8, HEADER / 2 + 1, vertex.title, SMALL + 0.5, _ink(vertex, INK), True, "start")
    caption = Text(
        max(title.x + title.width, indent) + 6, title.y, vertex.caption, color=_ink(vertex, FAINT_INK), anchor="start"
    )
    return Picture(
        (caption.x + caption.width if vertex.caption else title.x + title.width) + 6,
        HEADER,
        [title, caption] if vertex.caption else [title],
    )


def paint_frame(vertex: Vertex, width: float, height: float, indent: float) -> list[Shape]:
    dash: Dash = "dashed" if vertex.training_only else "solid"
    stroke, thickness = (ACCENT, MARKED) if vertex.emphasis == "marked" else (RULE, 0.9)
    return [Rect(0, 0, width, height, FRAME, stroke, 6, thickness, dash), *frame_title(vertex, indent).shapes]


def join_symbol(outline: str, fill: str = PAPER, dash: Dash = "solid", ink: str = INK) -> list[Shape]:
    middle = _CIRCLE / 2
    strokes = [(4.6, 0.0), (0.0, 4.6)] if outline == "add" else [(3.4, 3.4), (3.4, -3.4)]
    return [
        Rect(0, 0, _CIRCLE, _CIRCLE, fill, ink, middle, 1.0, dash),
        *(line((middle - x, middle - y), (middle + x, middle + y), stroke=ink, thickness=1.1) for x, y in strokes),
    ]


def chips(row: list[Chip], x: float = 0, height: float = _CHIP_HEIGHT + 2, is_quiet: bool = False) -> Picture:
    """Chips side by side, from `x` on."""
    shapes: list[Shape] = []
    for chip in row:
        color, is_tag = PALETTE["quiet" if is_quiet else chip.color], chip.color == "tag"
        width = max(_CHIP_HEIGHT, text_width(chip.text, SMALL, is_tag) + 6)
        stroke, thickness = (ACCENT, MARKED - 0.6) if chip.is_marked else (color.stroke, 0.5 + chip.is_optional / 2)
        body = Rect(x, (height - _CHIP_HEIGHT) / 2, width, _CHIP_HEIGHT, color.fill, stroke, 3, thickness)
        parts: list[Shape] = [
            body._replace(dash="dotted") if chip.is_optional else body,
            Text(
                x + width / 2, height / 2, chip.text, SMALL, QUIET_INK if is_quiet else PAPER if is_tag else INK, is_tag
            ),
        ]
        shapes += parts if chip.node is None else [Group(parts, data={"node": str(chip.node)})]
        x += width + _CHIP_GAP
    return Picture(x - _CHIP_GAP, height, shapes)


def is_one_word(vertex: Vertex) -> bool:
    """Such a box, as for a ReLU, would draw the eye if it were as wide as the layers."""
    return vertex.outline == "box" and not (vertex.is_block or vertex.notes or vertex.after) and len(vertex.title) < 10


def _ink(vertex: Vertex, usual: str) -> str:
    return QUIET_INK if vertex.emphasis == "quiet" else usual


def _rows(vertex: Vertex) -> list[Picture]:
    room = vertex.room or math.inf

    def small(text: str) -> list[Picture]:
        parts = text.split(" · ") if text_width(text, SMALL) > room else [text]
        texts = [line for part in parts for line in ([part] if part[0].isdigit() else _lines(part, room))]
        return [_centred(Text(0, 0, text, color=_ink(vertex, FAINT_INK)), _SMALL_LINE) for text in texts]

    def minor(row: list[Chip]) -> list[Picture]:
        lines = _filled(row, lambda some: chips(some).width <= room)
        return [chips(some, is_quiet=vertex.emphasis == "quiet") for some in lines]

    return [
        *(small(vertex.caption) if vertex.caption else ()),
        *minor(vertex.before),
        *_title(vertex),
        *minor(vertex.after),
        *(row for note in vertex.notes for row in small(note)),
        *minor(vertex.removed),
    ]


def _title(vertex: Vertex) -> list[Picture]:
    room, ink, is_quiet = vertex.room or math.inf, _ink(vertex, INK), vertex.emphasis == "quiet"
    if vertex.formula:
        return typeset(vertex.formula, ink, room)
    size, height = (SMALL + 0.5, _SMALL_LINE - 1) if vertex.outline == "concat" else (TITLE, _TITLE_LINE)
    if vertex.room:
        size, height = SMALL, _SMALL_LINE
    lines = _lines(vertex.title, room, vertex.is_block)
    rows = [_centred(Text(0, 0, text, size, ink, vertex.is_block), height) for text in lines]
    if not vertex.tags:
        return rows
    tags = chips(vertex.tags, rows[-1].width + _CHIP_GAP, _TITLE_LINE, is_quiet)
    if tags.width > room:
        return [*rows, chips(vertex.tags, is_quiet=is_quiet)]
    words = _centred(Text(0, 0, lines[-1], size, ink, vertex.is_block), _TITLE_LINE)
    return [*rows[:-1], tags._replace(shapes=[*words.shapes, *tags.shapes])]


def _centred(text: Text, height: float) -> Picture:
    return Picture(text.width, height, [text._replace(x=text.width / 2, y=height / 2)])


def _lines(text: str, room: float, bold: bool = False) -> list[str]:
    if room == math.inf:
        return [text]
    lines = _filled(_BREAKS.split(text), lambda words: text_width("".join(words).strip(), SMALL, bold) <= room)
    return [line for words in lines if (line := "".join(words).strip())] or [text]


def _filled(words: Sequence[_Word], fits: Callable[[list[_Word]], bool]) -> list[list[_Word]]:
    """Each line takes as many words as fit, and at least one."""
    lines: list[list[_Word]] = []
    for word in words:
        lines.append([*lines.pop(), word] if lines and fits([*lines[-1], word]) else [word])
    return lines


def _moved(shape: Shape, x: float, y: float) -> Shape:
    if isinstance(shape, Rect | Text):
        return shape._replace(x=shape.x + x, y=shape.y + y)
    assert isinstance(shape, Group)
    return Group(shape.shapes, shape.x + x, shape.y + y, shape.data)
