"""Making a figure smaller, for a page on which it would not fit otherwise. Each function changes it in place."""

from collections import Counter
from itertools import count

from archspec.diagram.content.chart import Chart, Figure, Vertex
from archspec.diagram.style import COMPACT
from archspec.ops.formula.terms import Apply, Name

_LEAST_STRIPED = 3
_STEM_LENGTHS = range(3, 7)


def make_compact(figure: Figure, keep_shapes: bool) -> None:
    for chart in figure.charts():
        chart.spacing = COMPACT
        for vertex in chart.vertices:
            vertex.spacing = COMPACT
    _stripe_commonest_chips(figure)
    _put_stem_in_one_row(figure.overview)
    if not keep_shapes:
        _drop_implied_shapes(figure)


def hide_training_heads(figure: Figure) -> None:
    """Leave out of the overview what matters only in training, and say so. That includes a lone `detach(x)`."""
    chart = figure.overview
    bypassed = {wire.target: wire for wire in chart.data_wires if _only_detaches(chart.vertices[wire.target])}
    kept = [index for index, vertex in enumerate(chart.vertices) if not vertex.training_only and index not in bypassed]
    new_index = {old: new for new, old in enumerate(kept)}
    wires = []
    for wire in chart.wires:
        while wire.source in bypassed:
            wire = wire._replace(source=bypassed[wire.source].source, tensor=bypassed[wire.source].tensor)
        if wire.source in new_index and wire.target in new_index:
            wires.append(wire._replace(source=new_index[wire.source], target=new_index[wire.target]))
    chart.vertices = [chart.vertices[index] for index in kept]
    chart.wires = wires
    chart.sections = None if chart.sections is None else {}
    figure.remarks.append("heads that run only in training are not shown")


def _only_detaches(vertex: Vertex) -> bool:
    if vertex.formula is None or len(vertex.box.nodes) > 1:
        return False
    match list(vertex.formula.walk()):
        case [Name(), Apply("detach")]:
            return True
    return False


def _stripe_commonest_chips(figure: Figure) -> None:
    """The chips that follow most layers, such as `BN` `SiLU`, become stripes, which the legend explains.

    So does the first of them where it stands alone, as `BN` does before a sum.
    """

    def plain_chips(vertex: Vertex) -> tuple[tuple[str, str], ...]:
        if any(chip.is_optional or chip.is_marked for chip in vertex.after):
            return ()
        return tuple((chip.text, chip.color) for chip in vertex.after)

    vertices = [vertex for chart in figure.charts() for vertex in chart.vertices if plain_chips(vertex)]
    for commonest, uses in Counter(map(plain_chips, vertices)).most_common(1):
        for vertex in vertices:
            if uses >= _LEAST_STRIPED and plain_chips(vertex) in (commonest, commonest[:1]):
                vertex.stripes, vertex.after = vertex.after, []


def _put_stem_in_one_row(chart: Chart) -> None:
    """The lanes that hold only the start of the network, before its first fork, become one lane called `stem`.

    The layer that leads out of them joins it, so a YOLO's five rows above its first skip become one.
    """
    first_fork = _first_fork(chart)
    merged = min(vertex.lanes.start for vertex in chart.vertices[first_fork:])
    length = 1 + sum(1 for vertex in chart.vertices if vertex.lanes.start < merged)
    if merged < 2 or length not in _STEM_LENGTHS or length > first_fork:
        return
    shift = merged - 1
    for index, vertex in enumerate(chart.vertices):
        vertex.lanes = range(1) if index < length else range(vertex.lanes.start - shift, vertex.lanes.stop - shift)
    chart.wires = [wire._replace(lane=0 if wire.source < length else max(0, wire.lane - shift)) for wire in chart.wires]
    chart.lanes = ["stem", *chart.lanes[merged:]]
    chart.has_stem_row = True
    # The input's size was the title of its lane. The other sizes follow from the strides.
    input = chart.vertices[0]
    input.notes += input.shape_labels
    for vertex in chart.vertices[:length]:
        vertex.labels = {}


def _first_fork(chart: Chart) -> int:
    """The first box that does not just feed the next one."""
    readers = Counter(wire.source for wire in chart.data_wires)
    chain = {wire.source for wire in chart.data_wires if wire.target == wire.source + 1 and readers[wire.source] == 1}
    return next(index for index in count() if index not in chain)


def _drop_implied_shapes(figure: Figure) -> None:
    """In panels, the titles of the layers give the channels. In lanes, those of a concat follow from its inputs."""
    vertices = [vertex for panel in figure.panels for vertex in panel.chart.vertices]
    if figure.overview.lanes:
        vertices += [vertex for vertex in figure.overview.vertices if vertex.outline == "concat"]
    for vertex in vertices:
        for tensor, label in vertex.labels.items():
            vertex.labels[tensor] = label._replace(full=label.names, brief=label.names, in_lane="", off_lane="")
