"""Which resolution each tensor has, and whether a flow keeps several at once."""

import math
from collections.abc import Sequence
from dataclasses import replace

from archspec.diagram.content.boxes import Box, Flow, span
from archspec.diagram.content.topology import Wiring, is_pass
from archspec.graph.scope import Scope

_MOST_BOXES = 400  # Beyond this, routing lanes takes seconds.
_MOST_SPELLED = 4


def lanes_of(wiring: Wiring, flow: Flow) -> dict[int, int]:
    """The lane of each tensor on a wire, from the finest resolution down. Empty if one column serves better."""
    if len(flow.boxes) > _MOST_BOXES or not _needs_lanes(wiring, flow):
        return {}
    levels = sorted({wiring.levels[edge.tensor] for edge in flow.edges})
    return {edge.tensor: levels.index(wiring.levels[edge.tensor]) for edge in flow.edges}


def _needs_lanes(wiring: Wiring, flow: Flow) -> bool:
    """Whether several tensors pass side by side, or several resolutions enter, leave or are rejoined."""
    graph, boxes, levels = wiring.graph, flow.boxes, wiring.levels
    edges = [edge for edge in flow.edges if boxes[edge.target].nodes[-1] not in graph.training_only]
    given = {(edge.source, edge.tensor) for edge in edges if boxes[edge.source].form in ("block", "run")}
    if len(given) > len(dict(given)):
        return True
    ends = [
        {edge.source for edge in edges if boxes[edge.source].is_end},
        {edge.target for edge in edges if boxes[edge.target].is_end},
    ]
    if min(map(len, ends)) > 1:
        return True
    maps = [edge for edge in edges if math.prod(graph.nodes[edge.tensor].shape[1:]) > 1]
    entering = {levels[edge.tensor] for edge in maps if boxes[edge.source].is_end}
    leaving = {levels[edge.tensor] for edge in maps if boxes[edge.target].is_end}
    if len(entering) > 1 or len(leaving) > 1:
        return True
    rising = (edge for edge in maps if levels[boxes[edge.target].nodes[-1]] < levels[edge.tensor])
    return any(
        other.source < edge.target <= other.target and levels[other.tensor] < levels[edge.tensor]
        for edge in rising
        for other in maps
    )


def without_frames(boxes: Sequence[Box]) -> list[Box]:
    """A frame would hold boxes of several lanes. The passes of a long loop are closed rather than spelled out."""
    unframed: list[Box] = []
    for box in boxes:
        if not box.shown_inside:
            unframed.append(box)
        elif box.count > 1 and len(box.parts) > _MOST_SPELLED and all(passes := list(map(_pass_of, box.turns))):
            closed = tuple(Box("block", scope.node_ids, scope) for scope in passes if scope)
            unframed.append(replace(box, scope=closed[0].scope, parts=closed))
        else:
            unframed += without_frames(box.parts)
    return unframed


def _pass_of(turn: Sequence[Box]) -> Scope | None:
    return next((scope for scope in turn[0].scope.lineage() if is_pass(scope) and scope.node_ids == span(turn)), None)
