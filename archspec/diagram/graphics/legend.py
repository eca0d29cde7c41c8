"""The legend, which explains what a figure uses and nothing else."""

import math
from collections.abc import Iterator, Sequence

from archspec.diagram.content.chart import Chart, Vertex, tag
from archspec.diagram.graphics.shapes import Graphic, Picture, Rect, TextShape, arrow
from archspec.diagram.graphics.vertices import CIRCLE, MARKED, chips, circle, stripes
from archspec.diagram.style import ACCENT, FAINT_INK, PALETTE, PAPER, SHARE_COLORS, SKIP, WIRE
from archspec.diagram.text import shorten
from archspec.diagram.view import DiagramView

_LINE = 20.0
_SPACING = 9.0
_SAMPLE = Rect(0, 4.5, 17, 11, PAPER, WIRE, 2.5)
_SHARES = {"params": "Share of parameters, over all uses:", "macs": "Share of MACs, over all uses:"}


def legend_entries(charts: list[Chart], view: DiagramView, remarks: Sequence[str] = ()) -> list[Picture]:
    """A bare figure has only its remarks and the meaning of its stripes, without which it would mislead."""
    vertices = [vertex for chart in charts for vertex in chart.vertices]
    notes = [_entry([], remark) for remark in remarks]
    if view.bare:
        return _stripes(vertices) + notes
    return [
        *_colors(vertices, view),
        *_stripes(vertices),
        *_connections(charts, vertices),
        *_borders(vertices, view),
        *_abbreviations(vertices),
        *notes,
    ]


def legend(entries: list[Picture], width: float) -> Picture:
    """The entries in as many lines as `width` calls for, of about equal length."""
    total = sum(entry.width + _SPACING for entry in entries)
    even_length = total / math.ceil(total / (width + _SPACING))
    graphics: list[Graphic] = []
    x = y = 0.0
    for entry in entries:
        if x and (x + entry.width > width or x > even_length):
            x, y = 0, y + _LINE
        graphics.append(entry.at(x, y))
        x += entry.width + _SPACING
    return Picture(width, y + _LINE, graphics)


def _colors(vertices: list[Vertex], view: DiagramView) -> Iterator[Picture]:
    used = set()
    for vertex in vertices:
        if not vertex.inside and not vertex.is_quiet:
            used |= {vertex.color, *(chip.color for chip in vertex.minor_ops + vertex.stripes + vertex.removed)}
    if view.color in _SHARES:
        used.update(SHARE_COLORS)
        yield _entry([], _SHARES[view.color])
    for key, color in PALETTE.items():
        if key in used and color.meaning:
            yield _entry([_SAMPLE._replace(fill=color.fill, stroke=color.stroke)], color.meaning)


def _stripes(vertices: list[Vertex]) -> list[Picture]:
    rows = {" and ".join(chip.text for chip in vertex.stripes): vertex.stripes for vertex in vertices if vertex.stripes}
    sample = _SAMPLE._replace(width=26)
    return [_entry([sample, *stripes(row, sample)], f"followed by {ops}", sample.width) for ops, row in rows.items()]


def _connections(charts: list[Chart], vertices: list[Vertex]) -> Iterator[Picture]:
    outlines = {vertex.outline for vertex in vertices}
    for outline in ("add", "multiply"):
        if outline in outlines:
            yield _entry([Picture(CIRCLE, CIRCLE, circle(outline)).at(0, 1.5)], outline)
    if any(wire.style in ("skip", "arc") for chart in charts for wire in chart.wires):
        yield _entry(arrow([[(0, _LINE / 2)], [(_SAMPLE.width, _LINE / 2)]], SKIP), "skip")


def _borders(vertices: list[Vertex], view: DiagramView) -> Iterator[Picture]:
    if any(vertex.training_only for vertex in vertices):
        yield _entry([_SAMPLE._replace(dash="dashed")], "training only")
    if any(vertex.is_optional for vertex in vertices):
        yield _entry([_SAMPLE._replace(dash="dotted", thickness=1.3)], "in some uses")
    if any(vertex.is_marked or any(chip.is_marked for chip in vertex.minor_ops) for vertex in vertices):
        meaning = shorten(", ".join(view.highlight)) or "inserted by an edit"
        yield _entry([_SAMPLE._replace(stroke=ACCENT, thickness=MARKED)], meaning)
    if any(vertex.shared for vertex in vertices):
        yield _entry([_SAMPLE, Rect(1.8, 6.3, 13.4, 7.4, PAPER, WIRE, 1.5, 0.6)], "shared weights")


def _abbreviations(vertices: list[Vertex]) -> Iterator[Picture]:
    if any(vertex.tags for vertex in vertices):
        letter = chips([tag("A")], height=_LINE)
        yield _entry(letter.shapes, "opened in its panel", letter.width)
    if any(vertex.has_stride for vertex in vertices):
        yield _entry([], "/2 is a stride of 2")


def _entry(sample: Sequence[Graphic], meaning: str, width: float = _SAMPLE.width) -> Picture:
    text = TextShape(width + 5 if sample else 0, _LINE / 2, meaning, color=FAINT_INK, anchor="start")
    return Picture(text.x + text.width, _LINE, [*sample, text])
