"""The legend, which explains what a figure uses and nothing else."""

import math

from archspec.diagram.content.chart import Chart, Chip
from archspec.diagram.content.titles import shorten
from archspec.diagram.graphics.shapes import Picture, Rect, Shape, Text, arrow
from archspec.diagram.graphics.vertices import MARKED, chips, join_symbol
from archspec.diagram.style import ACCENT, FAINT_INK, PALETTE, PAPER, SKIP, WIRE, Color
from archspec.diagram.view import View

_LINE = 20.0
_SPACING = 9.0


def legend_entries(charts: list[Chart], view: View) -> list[Picture]:
    if view.bare:
        return []
    vertices = [vertex for chart in charts for vertex in chart.vertices]
    colors = {
        key
        for vertex in vertices
        if not vertex.inside and vertex.emphasis != "quiet"
        for key in (vertex.color, *(chip.color for chip in vertex.before + vertex.after + vertex.removed))
    }
    outlines = {vertex.outline for vertex in vertices}
    entries = []
    if view.color in ("params", "macs"):
        colors |= {key for key in PALETTE if key.startswith("share")}
        entries.append(_entry([], -5, f"Share of {'parameters' if view.color == 'params' else 'MACs'}, over all uses:"))
    entries += [_swatch(entry, entry.meaning) for key, entry in PALETTE.items() if key in colors and entry.meaning]
    for outline in ("add", "multiply"):
        if outline in outlines:
            entries.append(_entry(Picture(17, 17, join_symbol(outline)).at(0, 1.5), 17, outline))
    if any(wire.style in ("skip", "arc") for chart in charts for wire in chart.wires):
        entries.append(_entry(arrow([[(0, _LINE / 2)], [(17, _LINE / 2)]], SKIP), 17, "skip"))
    if any(vertex.training_only for vertex in vertices):
        entries.append(_entry(Rect(0, 4.5, 17, 11, PAPER, WIRE, 2.5, dash="dashed"), 17, "training only"))
    if any(vertex.is_optional for vertex in vertices):
        entries.append(_entry(Rect(0, 4.5, 17, 11, PAPER, WIRE, 2.5, 1.3, "dotted"), 17, "in some uses"))
    marked = (each.is_marked for vertex in vertices for each in vertex.before + vertex.after)
    if any(marked) or any(vertex.emphasis == "marked" for vertex in vertices):
        meaning = shorten(", ".join(view.highlight)) or "inserted by an edit"
        entries.append(_entry(Rect(0, 4.5, 17, 11, PAPER, ACCENT, 2.5, MARKED), 17, meaning))
    if any(vertex.shared for vertex in vertices):
        rings: list[Shape] = [Rect(0, 4.5, 17, 11, PAPER, WIRE, 2.5), Rect(1.8, 6.3, 13.4, 7.4, PAPER, WIRE, 1.5, 0.6)]
        entries.append(_entry(rings, 17, "shared weights"))
    if any(vertex.tags for vertex in vertices):
        tag = chips([Chip("A", "tag")], height=_LINE)
        entries.append(_entry(tag.shapes, tag.width, "opened in its panel"))
    if any(vertex.has_stride for vertex in vertices):
        entries.append(_entry([], -5, "/2 is a stride of 2"))
    return entries


def legend(entries: list[Picture], width: float) -> Picture:
    """The entries in as many lines as `width` calls for, of about equal length."""
    total = sum(entry.width + _SPACING for entry in entries)
    even = total / math.ceil(total / (width + _SPACING))
    shapes: list[Shape] = []
    x = y = 0.0
    for entry in entries:
        if x and (x + entry.width > width or x > even):
            x, y = 0, y + _LINE
        shapes.append(entry.at(x, y))
        x += entry.width + _SPACING
    return Picture(width, y + _LINE, shapes)


def _swatch(color: Color, meaning: str) -> Picture:
    return _entry(Rect(0, 4.5, 17, 11, color.fill, color.stroke, 2.5), 17, meaning)


def _entry(sample: Shape | list[Shape], width: float, meaning: str) -> Picture:
    text = Text(width + 5, _LINE / 2, meaning, color=FAINT_INK, anchor="start")
    return Picture(text.x + text.width, _LINE, [*(sample if isinstance(sample, list) else [sample]), text])
