"""The sizes of boxes and the places of labels, which both placers share."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from archspec.diagram.content.chart import Vertex
from archspec.diagram.graphics.shapes import ARROW_LENGTH, Point, TextShape
from archspec.diagram.graphics.vertices import ink
from archspec.diagram.layout.geometry import Area
from archspec.diagram.style import FAINT_INK, SMALL
from archspec.diagram.text import text_width

LABEL_HEIGHT = 12.0
_LABEL_GAP = 4.5  # From a wire or a box to the start of a label.
_LABEL_LIFT = 1.5


def equalize_widths(sizes: list[Point], members: Iterable[int], most_growth: float = float("inf")) -> None:
    """Make some boxes as wide as the widest of them, so that their column looks drawn and not generated.

    A box that would grow more than `most_growth` times sets the width for the narrower ones instead.
    """
    widest = 0.0
    for index in sorted(members, key=lambda index: -sizes[index][0]):
        width, height = sizes[index]
        if not widest or width * most_growth < widest:
            widest = width
        sizes[index] = widest, height


def label_width(words: str) -> float:
    """The room that a label needs beside a wire."""
    return text_width(words, SMALL) + _LABEL_GAP


def label_areas(points: list[Point], words: str, has_arrow: bool = False) -> Iterator[Area]:
    """Where a label may stand along a wire, the best first.

    That is near the start of each stretch: above or else below a level one, right or else left of an upright one.
    """
    width = text_width(words, SMALL)
    gap = _LABEL_GAP + ARROW_LENGTH / 2 if has_arrow else _LABEL_GAP
    for (x, y), (to_x, to_y) in pairwise(points):
        if y == to_y:
            left = x + gap if to_x > x else x - gap - width
            corners = [(left, y - LABEL_HEIGHT - _LABEL_LIFT), (left, y + _LABEL_LIFT)]
        else:
            top = y + _LABEL_LIFT if to_y > y else y - LABEL_HEIGHT - _LABEL_LIFT
            corners = [(x + _LABEL_GAP, top), (x - _LABEL_GAP - width, top)]
        for left, top in corners:
            yield Area(left, top, left + width, top + LABEL_HEIGHT)


def label(vertex: Vertex, words: str, area: Area) -> TextShape:
    """The text of a label that belongs to a box."""
    return TextShape(area.left, (area.top + area.bottom) / 2, words, color=ink(vertex, FAINT_INK), anchor="start")
