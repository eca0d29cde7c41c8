"""Whether a flow is drawn in lanes, one for each resolution, and which lane each tensor runs in.

A ResNet only ever goes down, so one column serves it. A U-Net keeps its fine maps while it works on coarse ones, and
so gets lanes.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from archspec.diagram.content.boxes import Box, Edge, Flow, closed, span
from archspec.diagram.content.topology import Topology
from archspec.graph.scope import Scope

_MOST_BOXES = 400  # Beyond this, routing lanes takes seconds.
_MOST_SPELLED_OUT = 4


def lanes_of(topology: Topology, flow: Flow) -> dict[int, int]:
    """The lane of each tensor on a wire, from the finest resolution down. It is empty if one column serves better."""
    if len(flow.boxes) > _MOST_BOXES or not _needs_lanes(topology, flow):
        return {}
    levels = sorted({topology.levels[edge.tensor] for edge in flow.edges})
    return {edge.tensor: levels.index(topology.levels[edge.tensor]) for edge in flow.edges}


def _needs_lanes(topology: Topology, flow: Flow) -> bool:
    graph = topology.graph
    edges = [edge for edge in flow.edges if flow.boxes[edge.target].nodes[-1] not in graph.training_only]
    maps = [edge for edge in edges if math.prod(graph.nodes[edge.tensor].shape[1:]) > 1]
    return (
        _a_block_gives_several(flow, edges)
        or _several_enter_and_leave(flow, edges)
        or _ends_differ_in_resolution(topology, flow, maps)
        or _rises_beside_a_finer_map(topology, flow, maps)
    )


def _a_block_gives_several(flow: Flow, edges: list[Edge]) -> bool:
    given: dict[int, set[int]] = defaultdict(set)
    for edge in edges:
        if flow.boxes[edge.source].kind in ("block", "run"):
            given[edge.source].add(edge.tensor)
    return any(len(tensors) > 1 for tensors in given.values())


def _several_enter_and_leave(flow: Flow, edges: list[Edge]) -> bool:
    entries = {edge.source for edge in edges if flow.boxes[edge.source].is_end}
    exits = {edge.target for edge in edges if flow.boxes[edge.target].is_end}
    return len(entries) > 1 and len(exits) > 1


def _ends_differ_in_resolution(topology: Topology, flow: Flow, maps: list[Edge]) -> bool:
    entering = {topology.levels[edge.tensor] for edge in maps if flow.boxes[edge.source].is_end}
    leaving = {topology.levels[edge.tensor] for edge in maps if flow.boxes[edge.target].is_end}
    return len(entering) > 1 or len(leaving) > 1


def _rises_beside_a_finer_map(topology: Topology, flow: Flow, maps: list[Edge]) -> bool:
    """Whether a box upsamples while the wire of a finer map passes it or ends at it, as a U-Net's skip does."""
    levels = topology.levels
    for edge in maps:
        level = levels[edge.tensor]
        if levels[flow.boxes[edge.target].nodes[-1]] >= level:
            continue
        if any(other.source < edge.target <= other.target and levels[other.tensor] < level for other in maps):
            return True
    return False


def without_frames(boxes: Sequence[Box]) -> list[Box]:
    """Replace each frame by its contents, since a frame would hold boxes of several lanes.

    A long loop is not spelled out: `(a | b | c) x 4` becomes a run of four closed passes.
    """
    unframed: list[Box] = []
    for box in boxes:
        if not box.shown_inside:
            unframed.append(box)
        elif passes := _passes_of_long_loop(box):
            unframed.append(replace(box, scope=passes[0], parts=tuple(map(closed, passes))))
        else:
            unframed += without_frames(box.parts)
    return unframed


def _passes_of_long_loop(box: Box) -> list[Scope]:
    """It is empty unless each repetition of a long run is exactly one pass of a loop."""
    if box.count == 1 or len(box.parts) <= _MOST_SPELLED_OUT:
        return []
    passes = []
    for parts in box.repetitions:
        exact = [scope for scope in parts[0].scope.lineage() if scope.role == "pass" and scope.node_ids == span(parts)]
        if not exact:
            return []
        passes.append(exact[0])
    return passes
