"""Making fewer boxes of a list: norms and activations join their layer, and repeats become one run."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from archspec.diagram.content.boxes import Box, span
from archspec.diagram.content.topology import Wiring, is_named, kind_of, original
from archspec.graph.graph import Node
from archspec.ops.reshaping import Upsample
from archspec.ops.windows import Sliding

Marked = Mapping[int, str]  # For each node that differs from another network's: added or changed.

_MOST_MERGED = 5
_LONGEST_PERIOD = 8
_MOST_NAMED = 24  # In a longer list, even layers with names of their own fold into runs.


def is_minor(wiring: Wiring, node: Node) -> bool:
    """Whether papers mention the op in passing, with the layer next to it."""
    if node.op.reshapes and len(node.shape) == 1:
        source = wiring.graph.nodes[node.inputs[0]]  # Its shape must not be lost from the picture.
        return node.shape[0] == source.shape[0] or (source.op.kind == "pooling" and not isinstance(source.op, Sliding))
    if node.op.size_inputs and node.shape == wiring.graph.nodes[node.inputs[0]].shape:
        return True  # It does something only at other image sizes.
    return node.op.kind in ("normalization", "activation", "regularization") or node.id in wiring.activations


def merge_minor(wiring: Wiring, boxes: list[Box], marked: Marked) -> list[Box]:
    """Minor ops go with the layer before them, or in pre-activation style with the one after."""
    nodes = wiring.graph.nodes

    def minor(box: Box) -> bool:
        return box.form == "layer" and all(is_minor(wiring, nodes[id]) for id in box.nodes)

    def borrows(box: Box) -> bool:
        return any(nodes[id].shares is not None for id in box.nodes)

    def fit(first: Box, second: Box) -> bool:
        last, next = first.nodes[-1], second.nodes[0]
        return (
            first.form == second.form == "layer"
            and len(first.nodes) + len(second.nodes) <= _MOST_MERGED
            and wiring.feeds_only(last, next)
            and (marked.get(last) == "added") == (marked.get(next) == "added")
            and (borrows(first) == borrows(second) or not any(wiring.has_weights(nodes[id]) for id in second.nodes))
        )

    def starts_with(box: Box, *kinds: str) -> bool:
        return ("activation" if box.nodes.start in wiring.activations else nodes[box.nodes.start].op.kind) in kinds

    def reshapes(box: Box) -> bool:
        return starts_with(box, "shape") and not isinstance(nodes[box.nodes.start].op, Upsample)

    def prepares(box: Box) -> bool:
        return starts_with(box, "normalization") or (starts_with(box, "activation") and box is joined[0])

    joined: list[Box] = []
    for box in boxes:
        if joined and minor(box) and minor(joined[-1]) and fit(joined[-1], box):
            joined[-1] = replace(joined[-1], nodes=span([joined[-1], box]), cover=None)
        else:
            joined.append(box)

    merged: list[Box] = []
    for box, following in zip(joined, [*joined[1:], None], strict=False):
        before = merged[-1] if merged else None
        if before is None or not fit(before, box):
            merged.append(box)
        elif minor(before) and prepares(before) and starts_with(box, "convolution", "linear"):
            merged[-1] = replace(box, nodes=span([before, box]))
        elif minor(box) and not minor(before) and not reshapes(before):
            normalizes_next = starts_with(box, "normalization") and following and starts_with(following, "convolution")
            if normalizes_next and starts_with(before, "normalization"):
                merged.append(box)
            else:
                merged[-1] = replace(before, nodes=span([before, box]))
        else:
            merged.append(box)
    return merged


def family(box: Box) -> Hashable:
    """What closed boxes have in common if they are uses of one block, even a block that has no name."""
    scope = original(box.scope)
    if scope.kind == "block":
        return scope.label
    return scope.position if kind_of(scope) == "group" else (scope.kind,)


def fold_runs(wiring: Wiring, boxes: list[Box], marked: Marked, is_loop: bool) -> list[Box]:
    """Replace each stretch that repeats by one box."""
    nodes = wiring.graph.nodes
    if is_loop and len(boxes) > 1 and all(box.form == "block" for box in boxes):
        # The passes of one stage may differ in width, as long as they keep the resolution.
        likenesses = {(family(box), nodes[box.nodes[-1]].shape[1:]) for box in boxes}
        if len(likenesses) == 1 and _repeats(wiring, boxes, [0] * len(boxes), 0, 1) == len(boxes):
            return [_run(boxes, len(boxes))]

    numbers: dict[Hashable, int] = {}
    keep_named = len(boxes) <= _MOST_NAMED and not is_loop
    keys = [numbers.setdefault(_likeness(wiring, box, marked, keep_named), len(numbers)) for box in boxes]
    folded, start = [], 0
    while start < len(boxes):
        periods = range(1, min(_LONGEST_PERIOD, (len(boxes) - start) // 2) + 1)
        options = [(_repeats(wiring, boxes, keys, start, period), period) for period in periods]
        count, period = max(options, key=lambda option: (option[0] - 1) * option[1], default=(1, 1))
        if count == 1:
            period = 1
        stretch = boxes[start : start + count * period]
        folded.append(_run(stretch, count) if count > 1 else stretch[0])
        start += len(stretch)
    return folded


def _run(parts: list[Box], count: int) -> Box:
    if len(parts) == count and parts[0].form == "run":  # A run of runs is one longer run.
        return _run([part for run in parts for part in run.parts], sum(run.count for run in parts))
    return Box("run", span(parts), parts[0].scope, parts=tuple(parts), count=count)


def _likeness(wiring: Wiring, box: Box, marked: Marked, keep_named: bool) -> Hashable:
    nodes = wiring.graph.nodes
    shape = nodes[box.nodes[-1]].shape
    if keep_named and is_named(box.cover or box.scope):
        return box
    if box.form == "block":
        return (family(box), shape, box.scope.reuses) if kind_of(box.scope) != "dense_block" else box
    if box.form in ("run", "frame"):
        return box.count, tuple(_likeness(wiring, part, marked, False) for part in box.period)
    reach = tuple(box.nodes.start - id for id in wiring.sources[box.nodes.start]) if box.form == "join" else ()
    size = shape[0], wiring.levels[box.nodes[-1]]  # Unpadded layers are alike, though each trims the map.
    return size, reach, tuple((nodes[id].op, nodes[id].shares, marked.get(id)) for id in box.nodes)


def _repeats(wiring: Wiring, boxes: list[Box], keys: list[int], start: int, period: int) -> int:
    """How often the `period` boxes from `start` run in a row, each time reading only the time before.

    A block may also read the same tensor each time, such as a text to attend to.
    """

    def nodes(turn: int) -> range:
        return span(boxes[start + turn * period : start + (turn + 1) * period])

    count, pattern = 1, keys[start : start + period]
    while keys[start + count * period : start + (count + 1) * period] == pattern:
        before, this = nodes(count - 1), nodes(count)
        handed = wiring.exits(before)
        entries, earlier = wiring.entries(this), wiring.entries(before)
        is_block = period == 1 and boxes[start].form == "block"
        new = [id for id, old in zip(entries, earlier, strict=False) if id != old or not is_block]
        reads_before = sorted(new) == handed and len(earlier) == len(entries)
        if not reads_before or wiring.exits(range(before.start, this.stop)) != wiring.exits(this):
            break
        if len(wiring.exits(this)) != len(handed) or (len(handed) > 1 and period > 1):
            break
        count += 1
    return count
