"""Checks that a figure shows its graph, and that its wires can be followed."""

from itertools import combinations, pairwise

import networkx

from archspec.diagram import render
from archspec.diagram.content.figure import make_figure
from archspec.diagram.layout.candidates import lane_candidates
from archspec.diagram.layout.column.placer import ColumnPlacer
from archspec.diagram.view import make_view
from tests.diagram.inspection import Area, Sheet


def check_wiring(graph, chart):
    """No node is in two boxes, and one box leads to another just where the graph does."""
    boxes = [vertex.box for vertex in chart.vertices]
    first = min((box.nodes.start for box in boxes if not box.is_end), default=len(graph.nodes))
    exits = {index for index, box in enumerate(boxes) if box.output or (box.is_end and box.nodes.start >= first)}
    held = [(id, index) for index, box in enumerate(boxes) if index not in exits for id in box.nodes]
    holder = dict(held)
    assert len(holder) == len(held)
    real = {(holder[boxes[index].nodes.start], index) for index in exits}
    for node in (graph.nodes[id] for id, index in held if not boxes[index].is_end):
        sources = node.value_inputs
        # A dense block that is cut by a chart's border is read through its last concat.
        assert is_dense(node) or set(sources) <= holder.keys()
        real |= {(holder[source], holder[node.id]) for source in sources if source in holder}
    real = {(source, target) for source, target in real if source != target}
    drawn = {(wire.source, wire.target) for wire in chart.wires if wire.style != "shared"}
    if any(is_dense(graph.nodes[id]) for id in holder):  # It may be drawn as a chain of concats.
        reach = networkx.transitive_closure_dag(networkx.DiGraph(drawn))
        assert real <= set(reach.edges)
    else:
        assert drawn == real
    return holder.keys()


def is_dense(node):
    return node.op.key == "concat" and node.scope.kind != "concat" and node.scope.label != "split"


def check_routes(plan):
    """Each wire joins its two boxes, passes through no box, and shares its line only with its own tensor."""
    areas = [Area(box.x, box.y, box.x + box.width, box.y + box.height) for box in plan.boxes]
    assert not any(first.meets(second) for first, second in combinations(areas, 2))
    # A wire may cross the corner of a circle's square.
    solid = [
        Area(area.left + 3, area.top + 3, area.right - 3, area.bottom - 3)
        if box.vertex.outline in ("add", "multiply")
        else area
        for area, box in zip(areas, plan.boxes, strict=True)
    ]
    lines = {}
    for wire, points in plan.routes:
        assert areas[wire.source].holds(Area(*points[0], *points[0]))
        # A frame's last wire ends on the frame's axis instead.
        is_on_axis = plan.boxes[wire.target].vertex.outline == "port" and plan.axis in points[-1]
        assert is_on_axis or areas[wire.target].holds(Area(*points[-1], *points[-1]))
        for start, end in pairwise(points if wire.style != "arc" else ()):
            assert not any(area.is_cut_by(start, end) for area in solid), wire
            for axis in (0, 1):
                if abs(start[axis] - end[axis]) < 0.01:
                    stretch = sorted((start[1 - axis], end[1 - axis]))
                    lines.setdefault((axis, round(start[axis])), []).append((*stretch, wire))
    ends = {
        (round(points[-1][0]), round(points[-1][1]), wire.source)
        for wire, points in plan.routes
        if wire.style not in ("arc", "shared")
    }
    assert len({end[:2] for end in ends}) == len(ends), "wires merge before a box"
    for first, second in (pair for line in lines.values() for pair in combinations(line, 2)):
        if min(first[1], second[1]) - max(first[0], second[0]) > 0.5:
            assert first[2].source == second[2].source, (first, second)


def figure_of(graph, **options):
    return make_figure(graph, make_view(**options))


def plans(chart, across=False, is_framed=False):
    """Every way in which a chart may be laid out."""
    column = ColumnPlacer(chart, across, is_framed)
    if lanes := chart.lanes and lane_candidates(chart, make_view()):
        return [option.layout for option in lanes]
    return [column.layout(columns) for columns in ((1,) if is_framed else (1, 3))]


def judge(graph, depth=None, direction="down", **options):
    """Check one view of a graph in every way, and give its SVG as read."""
    figure = figure_of(graph, depth=depth, **options)
    if "block" not in options:
        assert sorted(check_wiring(graph, figure.overview)) == list(range(len(graph.nodes)))
    for top in (figure.overview, *(panel.chart for panel in figure.panels)):
        for chart in top.walk():
            check_wiring(graph, chart)
            for plan in plans(chart, direction == "right", is_framed=chart is not top):
                check_routes(plan)
    letters = {tag.text.split()[0] for chart in figure.charts() for vertex in chart.vertices for tag in vertex.tags}
    assert letters == {panel.tag for panel in figure.panels} - {""}
    sheet = Sheet(render(graph, depth=depth, direction=direction, **options))
    assert not (flaws := sheet.flaws()), flaws
    return sheet
