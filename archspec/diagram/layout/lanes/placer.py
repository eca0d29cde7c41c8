"""Laying out a chart in lanes."""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise

from archspec.diagram.content.chart import Chart, Vertex, Wire
from archspec.diagram.graphics.shapes import ARROW_LENGTH, Point
from archspec.diagram.graphics.vertices import measure
from archspec.diagram.layout.chart_layout import ChartLayout, PlacedBox
from archspec.diagram.layout.geometry import Area
from archspec.diagram.layout.lanes.bands import level_backdrop, upright_backdrop
from archspec.diagram.layout.lanes.coordinates import LaneGeometry, LinkEnd, assign_coordinates
from archspec.diagram.layout.lanes.grid import GridStyle, LaneGrid, place
from archspec.diagram.layout.lanes.maze import Routes, route
from archspec.diagram.layout.lanes.threads import LaneBox, LaneGraph, LaneLink
from archspec.diagram.layout.metrics import LABEL_HEIGHT, equalize_widths, label, label_areas, label_width

_SHORTEST_SKIP = 30.0  # A shorter one would not read as a skip.


def lay_out_in_lanes(chart: Chart, style: GridStyle) -> ChartLayout | None:
    """It is None if the wires find no way. In the style `file` the lanes run down the page, and else across it."""
    wires = chart.data_wires
    links = tuple(LaneLink(wire.source, wire.target, wire.lane, wire.tensor) for wire in wires)
    graph, grid, routes = _place_and_route(tuple(map(_lane_box, chart.vertices)), links, style)
    if routes is None:
        return None

    across = style != "file"
    words = _label_words(chart, graph)
    sizes, rooms = _sizes(chart, grid, across), _rooms(wires, words, across)
    geometry = assign_coordinates(grid, links, routes, sizes, rooms, chart.spacing)
    if across:
        backdrop, margins = level_backdrop(chart, grid, geometry)
    else:
        geometry = geometry.transposed()
        backdrop, margins = upright_backdrop(chart, geometry)

    left, top = margins.left, margins.top
    boxes = [
        PlacedBox(vertex, box.left + left, box.top + top, box.width, box.height)
        for vertex, box in zip(chart.vertices, geometry.boxes, strict=True)
    ]
    paths = [[(x + left, y + top) for x, y in points] for points in geometry.wires]
    labels = []
    for end, area in _place_labels(geometry, words).items():
        owner = end.box(links)
        labels.append((owner, label(chart.vertices[owner], words[end], area.moved(left, top))))
    width, height = left + geometry.width + margins.right, top + geometry.height
    _, axis = paths[0][0]
    routed = list(zip(wires, paths, strict=True))
    return ChartLayout(width, height, across, axis, boxes, routed, labels, backdrop=backdrop)


@lru_cache(maxsize=16)
def _place_and_route(
    boxes: tuple[LaneBox, ...], links: tuple[LaneLink, ...], style: GridStyle
) -> tuple[LaneGraph, LaneGrid, Routes | None]:
    """This does not depend on the sizes of the boxes, of which a narrow figure tries several."""
    graph = LaneGraph(boxes, links)
    grid = place(graph, style)
    return graph, grid, route(boxes, links, grid)


def _lane_box(vertex: Vertex) -> LaneBox:
    if vertex.box.is_end:
        return LaneBox(vertex.lanes, "port" if vertex.outline == "port" else "terminal")
    return LaneBox(vertex.lanes, "block" if vertex.is_block else "layer")


def _sizes(chart: Chart, grid: LaneGrid, across: bool) -> list[Point]:
    """The size of each box along and across the lanes. The blocks and convolutions of a column are equally wide."""
    sizes = [measure(vertex) for vertex in chart.vertices]
    if not across:
        return [(height, width) for width, height in sizes]
    columns: dict[int, list[int]] = defaultdict(list)
    for index, (vertex, cell) in enumerate(zip(chart.vertices, grid.cells, strict=True)):
        if vertex.outline in ("box", "stack") and (vertex.is_block or vertex.op_kind == "convolution"):
            columns[cell.column].append(index)
    for members in columns.values():
        equalize_widths(sizes, members)
    return sizes


def _label_words(chart: Chart, graph: LaneGraph) -> dict[LinkEnd, str]:
    """An operand is named where it enters its target, and a tensor's shape stands where its first wire leaves."""
    wires = chart.data_wires
    words = {LinkEnd(index, leaves=False): wire.operand for index, wire in enumerate(wires)}
    first_wires = {wire.tensor: index for index, wire in reversed(list(enumerate(wires)))}
    for tensor, index in first_wires.items():
        source = wires[index].source
        labels = chart.vertices[source].labels
        if tensor in labels:
            is_off_lane = source in graph.feeds and graph.lane[source] != graph.boxes[source].lanes[0]
            words[LinkEnd(index, leaves=True)] = labels[tensor].off_lane if is_off_lane else labels[tensor].in_lane
    return {end: text for end, text in words.items() if text}


def _rooms(wires: list[Wire], words: dict[LinkEnd, str], across: bool) -> dict[LinkEnd, Point]:
    """The room that each end of a wire needs along and across the lanes."""
    rooms = {LinkEnd(index, True): (_SHORTEST_SKIP, 0.0) for index, wire in enumerate(wires) if wire.style == "skip"}
    for end, text in words.items():
        width, height = label_width(text), LABEL_HEIGHT + 2
        if across:
            rooms[end] = (width if end.leaves else width + ARROW_LENGTH, height)
        else:
            rooms[end] = (height, width)
    return rooms


def _place_labels(geometry: LaneGeometry, words: dict[LinkEnd, str]) -> dict[LinkEnd, Area]:
    """Each label takes the first place along its wire that is clear."""
    taken = list(geometry.boxes)
    for points in geometry.wires:
        for (x, y), (to_x, to_y) in pairwise(points):
            taken.append(Area(min(x, to_x) - 1, min(y, to_y) - 1, max(x, to_x) + 1, max(y, to_y) + 1))
    areas = {}
    for end, text in words.items():
        points = geometry.wires[end.link] if end.leaves else geometry.wires[end.link][::-1]
        for area in label_areas(points, text, has_arrow=not end.leaves):
            is_on_page = area.left >= 0 and area.right <= geometry.width + 0.01
            if is_on_page and not any(map(area.meets, taken)):
                areas[end] = area
                taken.append(area)
                break
    return areas
