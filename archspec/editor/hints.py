"""The shapes at the ends of lines, and the costs above the first."""

from collections import defaultdict
from collections.abc import Sequence

from lsprotocol import types

from archspec.editor.snapshot import Snapshot
from archspec.graph.graph import Graph
from archspec.graph.scope import Scope
from archspec.language.expand.frames import UNKNOWN
from archspec.language.spec.syntax import Layer, walk
from archspec.ops.base import Shape, show_shape

_MOST_SHAPES = 6  # On one line, or in one bundle.


def inlay_hints(snapshot: Snapshot, asked: types.Range) -> list[types.InlayHint]:
    on_line: dict[int, list[Layer]] = defaultdict(list)
    for layer in {each.layer.position: each.layer for each in snapshot.layers}.values():
        if layer.position in snapshot.runs and not _is_block_list(layer):
            on_line[layer.position.line].append(layer)
    hints = []
    for line, layers in sorted(on_line.items()):
        position = snapshot.text.line_end(line)
        if not asked.start.line <= position.line <= asked.end.line:
            continue
        labels = [label for layer in _shown(layers) if (label := output_shapes(snapshot, layer))]
        if labels:
            hints.append(types.InlayHint(position, _listed(labels), types.InlayHintKind.Type, padding_left=True))
    return hints


def _is_block_list(layer: Layer) -> bool:
    """A list without brackets has no line of its own: it starts on the line of its first layer."""
    return layer.position.text.startswith("-", layer.position.column - 1)


def _shown(layers: list[Layer]) -> list[Layer]:
    """The outermost layers that hold nothing on a later line, or if there is none, the innermost that does."""
    extents = sorted(((layer.extent, layer) for layer in layers if layer.extent), key=lambda each: each[0].start)
    shown, end = [], None
    for extent, layer in extents:
        is_outermost = end is None or extent.start >= end
        if is_outermost and not _goes_on(layer):
            shown.append(layer)
            end = extent.end
    return shown or [extents[-1][1]]


def _goes_on(layer: Layer) -> bool:
    inner = (each.position for _, each in walk((layer,)) if not each.inserted)
    return any(position.source is layer.position.source and position.line > layer.position.line for position in inner)


def _listed(labels: list[str]) -> str:
    return ", ".join(labels if len(labels) <= _MOST_SHAPES else [*labels[: _MOST_SHAPES - 2], "...", labels[-1]])


def live_runs(snapshot: Snapshot, layer: Layer) -> list[Scope]:
    """Without those that a `when` skipped, and those that a mistake left unknown."""
    runs = snapshot.runs.get(layer.position, [])
    return [scope for scope in runs if results(scope) != (UNKNOWN,) and (scope.kind != "empty" or layer.body is None)]


def results(scope: Scope) -> tuple[int, ...]:
    """A head passes its input on, but its own output is what its line is about."""
    if scope.kind == "head" and scope.children:
        return next(reversed(scope.children.values())).outputs
    return scope.outputs


def output_shapes(snapshot: Snapshot, layer: Layer) -> str | None:
    graph, runs = snapshot.findings.graph, live_runs(snapshot, layer)
    if graph is None or not runs:
        return "skipped" if _is_always_skipped(snapshot, layer) else None
    outputs = [[graph.nodes[node].shape for node in results(scope)] for scope in runs]
    if all(isinstance(scope.gives, int) for scope in runs):
        return shape_range([shapes[0] for shapes in outputs])
    members = max(map(len, outputs))
    ranges = [shape_range([shapes[index] for shapes in outputs if index < len(shapes)]) for index in range(members)]
    return f"{{{_listed(ranges)}}}"


def _is_always_skipped(snapshot: Snapshot, layer: Layer) -> bool:
    runs = snapshot.runs.get(layer.position, [])
    return layer.when is not None and bool(runs) and all(scope.gives != UNKNOWN for scope in runs)


def shape_range(shapes: Sequence[Shape]) -> str:
    """`64x56x56 to 512x7x7` if the first and the last run enclose all, and else a range for each axis."""
    distinct = list(dict.fromkeys(shapes))
    if len(distinct) == 1 or len({len(shape) for shape in distinct}) > 1:
        return " or ".join(map(show_shape, distinct[:_MOST_SHAPES]))
    first, last = distinct[0], distinct[-1]
    bounds = [(min(sizes), max(sizes)) for sizes in zip(*distinct, strict=True)]
    if all(set(ends) == {one, other} for ends, one, other in zip(bounds, first, last, strict=True)):
        return f"{show_shape(first)} to {show_shape(last)}"
    return "x".join(str(least) if least == most else f"({least} to {most})" for least, most in bounds)


def code_lenses(snapshot: Snapshot) -> list[types.CodeLens]:
    graph = snapshot.findings.graph
    if graph is None:
        return []
    parameters, macs = _costs(graph)
    title = f"{parameters:,} parameters, {macs:,} MACs"
    parent = snapshot.parent.expansion if snapshot.parent else None
    if not snapshot.findings.is_complete:
        title += " in the layers that no mistake hides"
    elif parent is not None:
        old_parameters, old_macs = _costs(parent.graph)
        title = (
            f"{parameters:,} parameters ({_change(old_parameters, parameters)}), "
            f"{macs:,} MACs ({_change(old_macs, macs)}) against {parent.graph.name}"
        )
    start = types.Position(0, 0)
    return [types.CodeLens(types.Range(start, start), types.Command(title, command=""))]


def _costs(graph: Graph) -> tuple[int, int]:
    return graph.costs(range(len(graph.nodes)))


def _change(old: int, new: int) -> str:
    return f"{new - old:+,}, {new / old - 1:+.1%}" if old and new != old else f"{new - old:+,}"
