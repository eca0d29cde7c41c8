"""Tangled random networks are drawn truly and legibly. For a long run: python -m tests.diagram.test_random_networks N"""

import sys
from itertools import combinations, pairwise

import pytest

from archspec.views.diagram import render
from archspec.views.diagram.content.figure import make_figure
from archspec.views.diagram.painting.sketch import Sketch
from tests.diagram.inspection import Area, Sheet
from tests.diagram.networks import EVERY_LEVEL, OTHERS, graph_of
from tests.export.tangles import tangles

VIEWS = [(None, "down"), (None, "right"), (2, "down"), (EVERY_LEVEL, "down"), (EVERY_LEVEL, "right")]


def charts(chart):
    yield chart
    for face in chart.faces:
        if face.inside:
            yield from charts(face.inside)


def check_routes(plan):
    """Each wire joins its two boxes, passes through no box, and runs along no wire that carries something else."""
    areas = [Area(box.x, box.y, box.x + box.width, box.y + box.height) for box in plan.boxes]
    assert not any(first.meets(second) for first, second in combinations(areas, 2))
    lines = {}
    for wire, points in plan.routes:
        assert areas[wire.source].holds(Area(*points[0], *points[0]))
        # A frame's last wire ends on the frame's axis instead.
        is_on_axis = plan.boxes[wire.target].face.outline == "port" and plan.axis in points[-1]
        assert is_on_axis or areas[wire.target].holds(Area(*points[-1], *points[-1]))
        for start, end in pairwise(points if wire.style != "arc" else ()):
            assert not any(area.is_cut_by(start, end) for area in areas), wire
            for axis in (0, 1):
                if abs(start[axis] - end[axis]) < 0.01:
                    lines.setdefault((axis, round(start[axis])), []).append((*sorted((start[1 - axis], end[1 - axis])), wire))
    for first, second in (pair for line in lines.values() for pair in combinations(line, 2)):
        if min(first[1], second[1]) - max(first[0], second[0]) > 0.5:
            assert first[2].source == second[2].source or first[2].target == second[2].target, (first, second)


def check_truth(graph, chart):
    """The overview holds each node once, and one box leads to another just where the graph does."""
    boxes = [face.box for face in chart.faces]
    holder = {id: index for index, box in enumerate(boxes) if box.output is None for id in box.nodes}
    assert sorted(holder) == list(range(len(graph.nodes)))
    assert sum(len(box.nodes) for box in boxes if box.output is None) == len(graph.nodes)
    drawn = {(wire.source, wire.target) for wire in chart.wires if wire.style != "shared"}
    real = {(holder[box.output.node], index) for index, box in enumerate(boxes) if box.output}
    for node in graph.nodes:
        sources = node.inputs[:1] if node.op.key == "upsample" else node.inputs
        real |= {(holder[source], holder[node.id]) for source in sources if holder[source] != holder[node.id]}
    has_dense_block = any(scope.kind == "dense_block" for scope in graph.root.walk())
    if not has_dense_block:  # Which is drawn as a chain of concats.
        assert drawn == real


def judge(graph):
    for depth, direction in VIEWS:
        figure = make_figure(graph, depth, None, "kind", None)
        check_truth(graph, figure.overview)
        for top in (figure.overview, *(panel.chart for panel in figure.panels)):
            for chart in charts(top):
                sketch = Sketch(chart, direction == "right", is_framed=chart is not top, may_bend=chart is top)
                for columns in (1, 3) if chart is top else (1,):
                    check_routes(sketch.plan(columns))
        assert Sheet(render(graph, depth=depth, direction=direction)).flaws() == []
    assert render(graph, "dot").startswith(b"digraph")
    assert render(graph, "html").startswith(b"<!DOCTYPE html>")


@pytest.mark.parametrize("name", OTHERS)
def test_other_kinds_of_network(name):
    judge(graph_of(name))


def test_random_networks():
    networks = [network for _, network in tangles(range(30), most_nodes=80)]
    assert len(networks) > 10
    for network in networks:
        judge(network.graph)


if __name__ == "__main__":
    for _, network in tangles(range(int(sys.argv[1]))):
        judge(network.graph)
