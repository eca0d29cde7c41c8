"""What stands behind the boxes: a band with a title for each lane, and headings such as backbone, neck and head."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from archspec.diagram.content.chart import Chart
from archspec.diagram.graphics.shapes import Curve, Rect, TextShape, line
from archspec.diagram.layout.chart_layout import Backdrop
from archspec.diagram.layout.lanes.coordinates import LaneGeometry
from archspec.diagram.layout.lanes.grid import LaneGrid
from archspec.diagram.style import FAINT_INK, LANE, SMALL, TITLE, WIRE
from archspec.diagram.text import text_width

_PADDING = 8.0
_HEADING = 24.0
_LEAST_BACKBONE_LANES = 3


class BackdropMargins(NamedTuple):
    """The room that a backdrop needs round the boxes and wires."""

    left: float = 0
    top: float = 0
    right: float = 0


def level_backdrop(chart: Chart, grid: LaneGrid, geometry: LaneGeometry) -> tuple[Backdrop, BackdropMargins]:
    """For lanes that run to the right, with their titles on the left. A single lane gets no band."""
    sections = {} if chart.sections is None else _detector_sections(chart, grid) or chart.sections
    extents = _heading_extents(chart, geometry, sections)
    top = _HEADING if extents else 0
    left = right = 0.0
    bands, titles = [], []
    if len(chart.lanes) > 1:
        left, right = _widest_title(chart) + 2 * _PADDING, _PADDING
        for title, (start, stop) in zip(chart.lanes, geometry.bands, strict=True):
            bands.append(Rect(0, top + start, left + geometry.width + right, stop - start, LANE, radius=5))
            y = top + (start + stop) / 2
            titles.append(TextShape(_PADDING, y, title, SMALL, FAINT_INK, bold=True, anchor="start"))
    headings: list[TextShape | Curve] = []
    for name, (start, stop) in extents.items():
        headings += _paint_heading(name, left + start, left + stop)
    return Backdrop(bands, titles, headings, {name: sections[name] for name in extents}), BackdropMargins(
        left, top, right
    )


def upright_backdrop(chart: Chart, geometry: LaneGeometry) -> tuple[Backdrop, BackdropMargins]:
    """For lanes that run down, with their titles on top."""
    if len(chart.lanes) == 1:
        return Backdrop(), BackdropMargins()
    narrowest = min(stop - start for start, stop in geometry.bands)
    margin = max(0, _widest_title(chart) - narrowest) / 2
    bands, titles = [], []
    for title, (start, stop) in zip(chart.lanes, geometry.bands, strict=True):
        bands.append(Rect(margin + start, 0, stop - start, _HEADING + geometry.height, LANE, radius=5))
        titles.append(TextShape(margin + (start + stop) / 2, _HEADING / 2, title, SMALL, FAINT_INK, bold=True))
    return Backdrop(bands, titles), BackdropMargins(margin, _HEADING, margin)


def _widest_title(chart: Chart) -> float:
    return max(text_width(title, SMALL, bold=True) for title in chart.lanes)


def _paint_heading(name: str, start: float, stop: float) -> Iterator[TextShape | Curve]:
    y = _HEADING - 8
    yield TextShape((start + stop) / 2, y - 9, name, TITLE, bold=True)
    yield line((start, y + 4), (start, y), (stop, y), (stop, y + 4), stroke=WIRE, thickness=0.7)


def _heading_extents(
    chart: Chart, geometry: LaneGeometry, sections: dict[str, list[int]]
) -> dict[str, tuple[float, float]]:
    """From where to where each heading reaches. There are none unless the sections stand side by side."""
    extents = {}
    for name, members in sections.items():
        boxes = [geometry.boxes[index] for index in members]
        extents[name] = min(box.left for box in boxes), max(box.right for box in boxes)
        if 3 * _count_intruders(chart, geometry, members, *extents[name]) > len(members):
            return {}
    if len(extents) < 2:
        return {}
    return {name: (start, stop) for name, (start, stop) in _parted(extents).items() if _fits(name, stop - start)}


def _fits(name: str, width: float) -> bool:
    return text_width(name, TITLE, bold=True) < width


def _count_intruders(chart: Chart, geometry: LaneGeometry, members: list[int], start: float, stop: float) -> int:
    """How many boxes of other sections stand below a heading."""
    others = [index for index, vertex in enumerate(chart.vertices) if index not in members and not vertex.box.is_end]
    return sum(1 for index in others if start < (geometry.boxes[index].left + geometry.boxes[index].right) / 2 < stop)


def _parted(extents: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    """Shorten neighbours that overlap a little. If two overlap by more than half of one, there are no headings."""
    extents = dict(extents)
    for left, right in pairwise(sorted(extents, key=extents.__getitem__)):
        (left_start, left_stop), (right_start, right_stop) = extents[left], extents[right]
        overlap = left_stop - right_start
        if overlap > min(left_stop - left_start, right_stop - right_start) / 2:
            return {}
        if overlap > -_PADDING:
            extents[left] = left_start, (left_stop + right_start - _PADDING) / 2
            extents[right] = (left_stop + right_start + _PADDING) / 2, right_stop
    return extents


def _detector_sections(chart: Chart, grid: LaneGrid) -> dict[str, list[int]]:
    """A backbone, a neck and heads, if the heads work at several resolutions and the lanes meet before them.

    The backbone is what stands in or before the first column that reaches the coarsest lane.
    """
    vertices = chart.vertices
    body = [index for index, vertex in enumerate(vertices) if not vertex.box.is_end and index not in grid.heads]
    input_counts = Counter(wire.target for wire in chart.data_wires)
    joins = {index for index in body if input_counts[index] > 1}
    if not _has_heads_in_several_lanes(chart, grid) or not joins:
        return {}
    bottom = min(body, key=lambda index: (-vertices[index].lanes.start, grid.cells[index].column))
    backbone = [index for index in body if grid.cells[index].column <= grid.cells[bottom].column]
    if not joins.isdisjoint(backbone) or len({vertices[index].lanes for index in backbone}) < _LEAST_BACKBONE_LANES:
        return {}
    return {"backbone": backbone, "neck": [index for index in body if index not in backbone], "head": grid.heads}


def _has_heads_in_several_lanes(chart: Chart, grid: LaneGrid) -> bool:
    lanes = {vertex.lanes for vertex in chart.vertices if vertex.box.output and not vertex.training_only}
    return bool(grid.heads) and len(lanes) > 1
