"""Folding boxes that repeat into runs.

    a | a | a | b           ->   a x 3 | b
    a | b | a | b | a | b   ->   (a | b) x 3

A stretch is folded only if each repetition reads just the one before it, so that the run hides no connection. In a
short list, layers with names of their own stay apart.
"""

from collections.abc import Hashable

from archspec.diagram.content.boxes import Box, span
from archspec.diagram.content.highlights import Changes
from archspec.diagram.content.topology import Topology, kind_of

_LONGEST_PERIOD = 8
_MOST_NAMED = 24  # In a longer list, even layers with names of their own fold into runs.


def family(box: Box) -> Hashable:
    """What closed boxes have in common if they are uses of one block, even a block that has no name."""
    scope = box.scope.original
    if scope.kind == "block":
        return scope.label
    if kind_of(scope) == "group":
        return scope.position
    return (scope.kind,)  # The tuple sets it apart from a block that is named like a construct.


def fold_runs(topology: Topology, boxes: list[Box], changes: Changes, is_loop: bool) -> list[Box]:
    if is_loop and _is_one_stage(topology, boxes):
        return [_run(boxes, len(boxes))]

    # Boxes that are alike get the same number, which is quicker to compare.
    keep_named = len(boxes) <= _MOST_NAMED and not is_loop
    numbers: dict[Hashable, int] = {}
    keys = [numbers.setdefault(_likeness(topology, box, changes, keep_named), len(numbers)) for box in boxes]
    folded = []
    start = 0
    while start < len(boxes):
        count, period = _best_run(topology, boxes, keys, start)
        stretch = boxes[start : start + count * period]
        folded.append(_run(stretch, count) if count > 1 else stretch[0])
        start += len(stretch)
    return folded


def _is_one_stage(topology: Topology, passes: list[Box]) -> bool:
    """Whether a loop's passes are a chain of one block at one resolution. Their widths may differ."""
    if len(passes) < 2 or any(box.kind != "block" for box in passes):
        return False
    nodes = topology.graph.nodes
    likenesses = {(family(box), nodes[box.nodes[-1]].shape[1:]) for box in passes}
    equal_keys = [0] * len(passes)
    return len(likenesses) == 1 and _count_repetitions(topology, passes, equal_keys, 0, 1) == len(passes)


def _best_run(topology: Topology, boxes: list[Box], keys: list[int], start: int) -> tuple[int, int]:
    """The count and the period of the run from `start` that saves the most boxes. Both are 1 if nothing repeats."""
    best_count, best_period = 1, 1
    longest = min(_LONGEST_PERIOD, (len(boxes) - start) // 2)
    for period in range(1, longest + 1):
        count = _count_repetitions(topology, boxes, keys, start, period)
        if (count - 1) * period > (best_count - 1) * best_period:
            best_count, best_period = count, period
    return best_count, best_period


def _run(parts: list[Box], count: int) -> Box:
    if len(parts) == count and parts[0].kind == "run":  # A run of runs is one longer run.
        return _run([part for run in parts for part in run.parts], sum(run.count for run in parts))
    return Box("run", span(parts), parts[0].scope, parts=tuple(parts), count=count)


def _likeness(topology: Topology, box: Box, changes: Changes, keep_named: bool) -> Hashable:
    """A value that is equal for boxes which one run can stand for. A box that is like no other gives itself."""
    nodes = topology.graph.nodes
    shape = nodes[box.nodes[-1]].shape
    if keep_named and box.outer_scope.is_named:
        return box
    if box.kind == "block":
        if kind_of(box.scope) == "dense_block":
            return box
        return family(box), shape, box.scope.reuses
    if box.kind in ("run", "frame"):
        return box.count, tuple(_likeness(topology, part, changes, keep_named=False) for part in box.period)
    ops = tuple((nodes[id].op, nodes[id].shares, changes.get(id)) for id in box.nodes)
    sources = topology.sources[box.nodes.start] if box.kind == "join" else ()
    distances = tuple(box.nodes.start - source for source in sources)
    # The level stands for the size, so that unpadded layers are alike, though each trims the map.
    return ops, distances, shape[0], topology.levels[box.nodes[-1]]


def _count_repetitions(topology: Topology, boxes: list[Box], keys: list[int], start: int, period: int) -> int:
    """How often the `period` boxes from `start` run in a row."""
    pattern = keys[start : start + period]
    is_block = period == 1 and boxes[start].kind == "block"
    count = 1
    while True:
        middle = start + count * period
        if keys[middle : middle + period] != pattern:
            return count
        before, after = span(boxes[middle - period : middle]), span(boxes[middle : middle + period])
        hands_on_several = len(topology.exits(before)) > 1
        if (hands_on_several and period > 1) or not _continues(topology, before, after, is_block):
            return count
        count += 1


def _continues(topology: Topology, before: range, after: range, is_block: bool) -> bool:
    """Whether `after` reads just what `before` gives, nothing else reads that, and `after` gives as many tensors.

    A block may also read the same further tensor each time, such as a text to attend to.
    """
    handed_on = topology.exits(before)
    entries, earlier_entries = topology.entries(after), topology.entries(before)
    if len(entries) != len(earlier_entries):
        return False
    if is_block:
        entries = [id for id, earlier in zip(entries, earlier_entries, strict=True) if id != earlier]
    exits = topology.exits(after)
    exits_of_both = topology.exits(range(before.start, after.stop))
    return sorted(entries) == handed_on and exits_of_both == exits and len(exits) == len(handed_on)
