"""Planning a chart in lanes: the sizes of its boxes, the places of its labels, and the bands and their headings."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from archspec.diagram.content.chart import Chart, Vertex, Wire
from archspec.diagram.graphics.shapes import ARROW_LENGTH, Point, Rect, Shape, Text, line
from archspec.diagram.graphics.vertices import measure
from archspec.diagram.layout.chart_layout import LABEL_GAP, LABEL_HEIGHT, Placed, Plan, label
from archspec.diagram.layout.lanes.coordinates import Area, End, Spaced, space
from archspec.diagram.layout.lanes.grid import Placement, Style, place
from archspec.diagram.layout.lanes.maze import Routes, route
from archspec.diagram.layout.lanes.threads import Lanes, Link, Unit
from archspec.diagram.style import FAINT_INK, LANE, SMALL, TITLE, WIRE, text_width

_PADDING = 8.0
_HEADING = 24.0
_LEAST_SKIP = 30.0


def plan_lanes(chart: Chart, style: Style) -> Plan | None:
    """None if the wires find no way. Lanes in `file` run down the page, and the others across it."""
    wires = [wire for wire in chart.wires if wire.style != "shared"]
    links = tuple(Link(wire.source, wire.target, wire.lane, wire.tensor) for wire in wires)
    lanes, placement, routes = _routed(tuple(map(_unit, chart.vertices)), links, style)
    if routes is None:
        return None

    is_turned, has_bands = style == "file", len(chart.lanes) > 1
    away = {index for index in lanes.feeds if lanes.lane[index] != lanes.units[index].lanes[0]}
    texts = _texts(chart, wires, away)
    rooms = {End(index, True): (_LEAST_SKIP, 0.0) for index, wire in enumerate(wires) if wire.style == "skip"}
    for end, text in texts.items():
        width, height, arrow = text_width(text, SMALL) + LABEL_GAP, LABEL_HEIGHT + 2, ARROW_LENGTH * (not end.leaves)
        rooms[end] = (height, width) if is_turned else (width + arrow, height)
    titles = max(text_width(title, SMALL, bold=True) for title in chart.lanes) * has_bands
    if is_turned:
        spaced = space(placement, links, routes, [measure(each)[::-1] for each in chart.vertices], rooms).turned()
        left = max(0, titles - min(stop - start for start, stop in spaced.bands)) / 2
        top, width = _HEADING * has_bands, spaced.width + 2 * left
        backdrop = list(_upright_bands(chart, spaced, left, top) if has_bands else ())
    else:
        spaced = space(placement, links, routes, _sizes(chart, placement), rooms)
        headings = _headings(chart, placement, spaced)
        left = titles + 2 * _PADDING * has_bands
        top, width = _HEADING * bool(headings), left + spaced.width + _PADDING * has_bands
        backdrop = [*(_bands(chart, spaced, top, width) if has_bands else ()), *_paint_headings(headings, left)]

    boxes = [
        Placed(vertex, box.left + left, box.top + top, box.right - box.left, box.bottom - box.top)
        for vertex, box in zip(chart.vertices, spaced.boxes, strict=True)
    ]
    paths = [[(x + left, y + top) for x, y in points] for points in spaced.wires]
    labels = [
        (owner, label(chart.vertices[owner], texts[end], area.left + left, (area.top + area.bottom) / 2 + top))
        for end, area in _label_areas(spaced, texts).items()
        for owner in [links[end.link].source if end.leaves else links[end.link].target]
    ]
    routed = list(zip(wires, paths, strict=True))
    return Plan(width, top + spaced.height, not is_turned, paths[0][0][1], boxes, routed, labels, backdrop)


@lru_cache(maxsize=16)
def _routed(units: tuple[Unit, ...], links: tuple[Link, ...], style: Style) -> tuple[Lanes, Placement, Routes | None]:
    """It does not depend on the sizes of the boxes, of which a narrow figure tries several."""
    lanes = Lanes(units, links)
    placement = place(lanes, style)
    return lanes, placement, route(units, links, placement)


def _texts(chart: Chart, wires: list[Wire], away: set[int]) -> dict[End, str]:
    """A box that stands `away` from the lane of its result must say the size itself."""
    texts = {End(index, leaves=False): wire.operand for index, wire in enumerate(wires) if wire.operand}
    for tensor, index in {wire.tensor: index for index, wire in reversed(list(enumerate(wires)))}.items():
        source, is_away = chart.vertices[wires[index].source], wires[index].source in away
        if text := (source.brief_labels if is_away else source.lane_labels).get(tensor):
            texts[End(index, leaves=True)] = text.removeprefix(f"{wires[index].operand}: " * is_away)
    return texts


def _unit(vertex: Vertex) -> Unit:
    if vertex.box.is_end:
        return Unit(vertex.lanes, "port" if vertex.outline == "port" else "end")
    return Unit(vertex.lanes, "block" if vertex.is_block else "layer")


def _sizes(chart: Chart, placement: Placement) -> list[Point]:
    """Boxes of one column are equally wide, if they are blocks or convolutions."""
    sizes = [measure(vertex) for vertex in chart.vertices]
    columns: dict[int, list[int]] = defaultdict(list)
    for index, (vertex, cell) in enumerate(zip(chart.vertices, placement.cells, strict=True)):
        if vertex.outline in ("box", "stack") and (vertex.is_block or vertex.color == "convolution"):
            columns[cell.column].append(index)
    for members in columns.values():
        widest = max(sizes[index][0] for index in members)
        for index in members:
            sizes[index] = widest, sizes[index][1]
    return sizes


def _label_areas(spaced: Spaced, texts: dict[End, str]) -> dict[End, Area]:
    """Each label takes the first place along its wire that is clear."""
    taken = list(spaced.boxes)
    for (x, y), (to_x, to_y) in (pair for points in spaced.wires for pair in pairwise(points)):
        taken.append(Area(min(x, to_x) - 1, min(y, to_y) - 1, max(x, to_x) + 1, max(y, to_y) + 1))
    areas = {}
    for end, text in texts.items():
        options = _beside(spaced.wires[end.link][:: 1 if end.leaves else -1], text_width(text, SMALL), not end.leaves)
        inside = (area for area in options if area.left >= 0 and area.right <= spaced.width + 0.01)
        if clear := next((area for area in inside if not any(map(area.meets, taken))), None):
            areas[end] = clear
            taken.append(clear)
    return areas


def _beside(points: list[Point], width: float, has_arrow: bool) -> Iterator[Area]:
    gap = LABEL_GAP + (ARROW_LENGTH - 3) * has_arrow
    for (x, y), (to_x, to_y) in pairwise(points):
        if y == to_y:
            left = x + gap - 1 if to_x > x else x - gap - width
            corners = [(left, y - LABEL_HEIGHT - 1.5), (left, y + 1.5)]
        else:
            top = y + 1 if to_y > y else y - LABEL_HEIGHT - 1
            corners = [(x + LABEL_GAP, top), (x - LABEL_GAP - width, top)]
        yield from (Area(left, top, left + width, top + LABEL_HEIGHT) for left, top in corners)


def _bands(chart: Chart, spaced: Spaced, top: float, width: float) -> Iterator[Shape]:
    for title, (start, stop) in zip(chart.lanes, spaced.bands, strict=True):
        yield Rect(0, top + start, width, stop - start, LANE, radius=5)
        yield Text(_PADDING, top + (start + stop) / 2, title, SMALL, FAINT_INK, bold=True, anchor="start")


def _upright_bands(chart: Chart, spaced: Spaced, left: float, top: float) -> Iterator[Shape]:
    for title, (start, stop) in zip(chart.lanes, spaced.bands, strict=True):
        yield Rect(left + start, 0, stop - start, top + spaced.height, LANE, radius=5)
        yield Text(left + (start + stop) / 2, top / 2, title, SMALL, FAINT_INK, bold=True)


def _detector_parts(chart: Chart, placement: Placement) -> dict[str, list[int]]:
    """Outputs at several resolutions make a backbone, a neck and heads, if the lanes meet on the way."""
    vertices, cells = chart.vertices, placement.cells
    body = [index for index, vertex in enumerate(vertices) if not vertex.box.is_end and index not in placement.heads]
    readers = [wire.target for wire in chart.wires if wire.style != "shared"]
    outputs = {vertex.lanes for vertex in vertices if vertex.box.output and not vertex.training_only}
    if len(outputs) < 2 or not placement.heads or all(readers.count(index) < 2 for index in body):
        return {}
    bottom = min(body, key=lambda index: (-vertices[index].lanes.start, cells[index].column))
    backbone = [index for index in body if cells[index].column <= cells[bottom].column]
    if any(readers.count(index) > 1 for index in backbone) or len({vertices[index].lanes for index in backbone}) < 3:
        return {}
    return {"backbone": backbone, "neck": [index for index in body if index not in backbone], "head": placement.heads}


def _headings(chart: Chart, placement: Placement, spaced: Spaced) -> dict[str, tuple[float, float]]:
    """The extent of each part, if they stand apart."""
    parts = {} if chart.parts is None else _detector_parts(chart, placement) or chart.parts
    extents = {
        name: (min(spaced.boxes[index].left for index in members), max(spaced.boxes[index].right for index in members))
        for name, members in parts.items()
    }
    centres = {index: (box.left + box.right) / 2 for index, box in enumerate(spaced.boxes)}
    for name, (start, stop) in extents.items():
        others = (index for index in centres if index not in parts[name] and not chart.vertices[index].box.is_end)
        if len(extents) < 2 or 3 * sum(start < centres[index] < stop for index in others) > len(parts[name]):
            return {}
    names = sorted(extents, key=extents.__getitem__)
    for first, second in pairwise(names):
        (start, end), (begin, stop) = extents[first], extents[second]
        if end - begin > min(end - start, stop - begin) / 2:
            return {}
        if end + _PADDING > begin:
            extents[first], extents[second] = (
                (start, (end + begin - _PADDING) / 2),
                ((end + begin + _PADDING) / 2, stop),
            )
    return {
        name: (start, stop) for name, (start, stop) in extents.items() if text_width(name, TITLE, True) < stop - start
    }


def _paint_headings(headings: dict[str, tuple[float, float]], left: float) -> Iterator[Shape]:
    for name, (start, stop) in headings.items():
        y = _HEADING - 8
        yield Text(left + (start + stop) / 2, y - 9, name, TITLE, bold=True)
        yield line(
            (left + start, y + 4), (left + start, y), (left + stop, y), (left + stop, y + 4), stroke=WIRE, thickness=0.7
        )
