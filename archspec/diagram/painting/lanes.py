"""Planning a chart in lanes: the sizes of its boxes, the places of its labels, and the bands and their headings."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from archspec.diagram.content.chart import Chart, Vertex
from archspec.diagram.layout.lanes import Lanes, Link, Placement, Unit
from archspec.diagram.layout.maze import route
from archspec.diagram.layout.spacing import Area, Spaced, space
from archspec.diagram.painting.plan import LABEL_GAP, LABEL_HEIGHT, Placed, Plan, label
from archspec.diagram.painting.scene import Point, Rect, Shape, Text, line
from archspec.diagram.painting.vertices import measure
from archspec.diagram.style import FAINT_INK, LANE, SMALL, TITLE, WIRE, text_width

_PADDING = 8.0
_HEADING = 24.0
_LEAST_SKIP = 30.0


def plan_lanes(chart: Chart, is_narrow: bool, with_titles: bool = True) -> Plan | None:
    """None if the wires find no way. Without the titles of the lanes, the labels on the wires have whole shapes."""
    with_titles = with_titles and len(chart.lanes) > 1
    units = list(map(_unit, chart.vertices))
    wires = [wire for wire in chart.wires if wire.style != "shared"]
    links = [Link(wire.source, wire.target, wire.lane, wire.tensor) for wire in wires]
    placement = Lanes(units, links).place(is_narrow)
    if (routes := route(units, links, placement)) is None:
        return None

    firsts = {link.tensor: index for index, link in reversed(list(enumerate(links)))}
    labels = (vertex.lane_labels if with_titles else vertex.labels for vertex in chart.vertices)
    texts = {firsts[tensor]: text for each in labels for tensor, text in each.items()}
    if is_narrow and not with_titles:  # Each goes on an upright wire if it can, where it takes no width.
        upright = {
            link.tensor: index for index, link in enumerate(links) if len({x for x, _ in routes.corners[index]}) == 1
        }
        texts = {upright.get(links[index].tensor, index): text for index, text in texts.items()}
    rooms = {index: (_LEAST_SKIP, 0.0) for index, wire in enumerate(wires) if wire.style == "skip"}
    rooms |= {index: (text_width(text, SMALL) + LABEL_GAP, LABEL_HEIGHT + 2) for index, text in texts.items()}
    spaced = space(placement, links, routes, _sizes(chart, placement), rooms)

    headings = _headings(chart, placement, spaced)
    left = with_titles * (max(text_width(title, SMALL, bold=True) for title in chart.lanes) + 2 * _PADDING)
    top, width = _HEADING * bool(headings), left + spaced.width + _PADDING * with_titles
    boxes = [
        Placed(vertex, box.left + left, box.top + top, box.right - box.left, box.bottom - box.top)
        for vertex, box in zip(chart.vertices, spaced.boxes, strict=True)
    ]
    paths = [[(x + left, y + top) for x, y in points] for points in spaced.wires]
    placed = [
        (source, label(chart.vertices[source], texts[index], area.left + left, (area.top + area.bottom) / 2 + top))
        for index, area in _label_areas(spaced, texts).items()
        for source in [links[index].source]
    ]
    backdrop = [*_bands(chart, spaced, top, width, with_titles), *_paint_headings(headings, left)]
    return Plan(
        width, top + spaced.height, True, paths[0][0][1], boxes, list(zip(wires, paths, strict=True)), placed, backdrop
    )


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


def _label_areas(spaced: Spaced, texts: dict[int, str]) -> dict[int, Area]:
    """Each label takes the first place along its wire that is clear."""
    taken = list(spaced.boxes)
    for (x, y), (to_x, to_y) in (pair for points in spaced.wires for pair in pairwise(points)):
        taken.append(Area(min(x, to_x) - 1, min(y, to_y) - 1, max(x, to_x) + 1, max(y, to_y) + 1))
    areas = {}
    for index, text in texts.items():
        options = _beside(spaced.wires[index], text_width(text, SMALL))
        inside = (area for area in options if area.left >= 0 and area.right <= spaced.width + 0.01)
        if clear := next((area for area in inside if not any(map(area.meets, taken))), None):
            areas[index] = clear
            taken.append(clear)
    return areas


def _beside(points: list[Point], width: float) -> Iterator[Area]:
    for (x, y), (to_x, to_y) in pairwise(points):
        if y == to_y:
            left = x + LABEL_GAP - 1 if to_x > x else x - LABEL_GAP - width
            corners = [(left, y - LABEL_HEIGHT - 1.5), (left, y + 1.5)]
        else:
            top = y + 1 if to_y > y else y - LABEL_HEIGHT - 1
            corners = [(x + LABEL_GAP, top), (x - LABEL_GAP - width, top)]
        yield from (Area(left, top, left + width, top + LABEL_HEIGHT) for left, top in corners)


def _bands(chart: Chart, spaced: Spaced, top: float, width: float, with_titles: bool) -> Iterator[Shape]:
    for title, (start, stop) in zip(chart.lanes, spaced.bands, strict=True):
        if len(chart.lanes) > 1:
            yield Rect(0, top + start, width, stop - start, LANE, radius=5)
        if with_titles:
            yield Text(_PADDING, top + (start + stop) / 2, title, SMALL, FAINT_INK, bold=True, anchor="start")


def _headings(chart: Chart, placement: Placement, spaced: Spaced) -> dict[str, tuple[float, float]]:
    """The extent of each part that stands apart from the others. Several outputs make a backbone, a neck and heads."""
    parts = chart.parts or {}
    if chart.parts is not None and placement.heads:
        inner = [index for index, vertex in enumerate(chart.vertices) if not vertex.box.is_end]
        readers = [wire.target for wire in chart.wires if wire.style != "shared"]
        joins = [placement.cells[index].column for index in inner if readers.count(index) > 1]
        backbone = [index for index in inner if placement.cells[index].column == 0]
        neck = [index for index in inner if index not in backbone and index not in placement.heads]
        if joins and len({chart.vertices[index].lanes for index in backbone}) > 2:
            parts = {"backbone": backbone, "neck": neck, "head": placement.heads}
    extents = {
        name: (min(spaced.boxes[index].left for index in members), max(spaced.boxes[index].right for index in members))
        for name, members in parts.items()
    }
    if len(extents) < 2:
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
