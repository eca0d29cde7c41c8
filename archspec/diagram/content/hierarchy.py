"""Deciding which scopes are drawn closed, which open in a frame, and which dissolve into their layers."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from archspec.diagram.content.boxes import Box, Flow, connect, count_drawn, span
from archspec.diagram.content.lanes import lanes_of, without_frames
from archspec.diagram.content.runs import Marked, family, fold_runs, merge_minor
from archspec.diagram.content.topology import DENSE_LAYER, Wiring, is_branch, is_named, is_pass, kind_of, original
from archspec.graph.graph import Node
from archspec.graph.scope import Scope

_FANS = ("concat", "add", "multiply", "split")
_SMALL_OVERVIEW = 16  # Up to this many boxes, a block that is used once needs no panel of its own.
_SHORT_CHAIN = 4
_SHORT_LIST = 8
_MOST_FRAMED = 48  # A frame cannot continue in the next column, so it must be short.
_MOST_SIDE_BY_SIDE = 8
_SHOWN_FIRST = 3


class Folding:
    """Turns scopes into lists of boxes."""

    def __init__(self, wiring: Wiring, marked: Marked, abridge: bool = True) -> None:
        """To `abridge` is to leave out most of a wide fan."""
        self.wiring = wiring
        self.marked = marked
        self._abridge = abridge
        self._opened: dict[tuple[str, range], list[Box]] = {}

    def flow(self, scope: Scope, boxes: Sequence[Box], whole: bool = False) -> Flow:
        """The boxes with their ends and edges, and in lanes if they keep several resolutions."""
        unframed = without_frames(boxes)
        flow = connect(self.wiring, scope, unframed, whole)
        flow.lanes = lanes_of(self.wiring, flow)
        return flow if flow.lanes or unframed == list(boxes) else connect(self.wiring, scope, boxes, whole)

    def overview(self) -> list[Box]:
        """The network as a sequence of stages."""
        root = self.wiring.graph.root
        boxes = self._gather(root, self._as_stage)
        uses = Counter(family(box) for box in closed_boxes(boxes))
        unique = [box for box in boxes if box.form == "block" and uses[family(box)] == 1]
        unique = [box for box in unique if self.wiring.is_one_to_one(box.nodes)]
        opened = [self._frame(box.scope, self.opened(box.scope), box.cover) if box in unique else box for box in boxes]
        is_small = count_drawn(opened) <= _SMALL_OVERVIEW and not self.flow(root, boxes, whole=True).lanes
        return opened if is_small else boxes

    def opened(self, scope: Scope) -> list[Box]:
        """A scope with its branches spread out and the blocks that it calls closed."""
        key = (scope.path, scope.node_ids)
        if key not in self._opened:
            self._opened[key] = self._gather(scope, self._as_detail)
        return self._opened[key]

    def to_depth(self, scope: Scope, depth: int) -> list[Box]:
        """Every layer whose path has `depth` more parts than that of `scope`, with no repeat left out."""

        def place(child: Scope) -> list[Box]:
            boxes = self.to_depth(child, depth - 1)
            if len(boxes) == 1 and boxes[0].form in ("layer", "join"):
                return boxes
            if depth <= 1:
                # A mere wrapper is drawn as the loop that it holds, which can say how often it runs.
                loops = (inner for inner in child.children.values() if inner.kind == "loop" and child.kind == "group")
                return [Box("block", child.node_ids, next((x for x in loops if x.node_ids == child.node_ids), child))]
            is_part = is_named(child) and child.parent is self.wiring.graph.root and child.kind != "loop"
            is_unit = (kind_of(child) == "block" or is_part) and len(boxes) > 1 and count_drawn(boxes) <= _MOST_FRAMED
            if is_unit and self.wiring.is_one_to_one(child.node_ids):
                return [self._frame(child, boxes)]
            return boxes

        return merge_minor(self.wiring, [box for part in self._parts(scope, place) for box in part], self.marked)

    def _parts(self, scope: Scope, place: Callable[[Scope], list[Box]]) -> Iterator[list[Box]]:
        """The boxes of each thing that `scope` holds."""
        for item in self.wiring.contents(scope):
            if isinstance(item, Node):
                yield [Box("join" if item.op.kind == "join" else "layer", range(item.id, item.id + 1), item.scope)]
            else:
                boxes = place(item)
                yield [replace(boxes[0], cover=item)] if len(boxes) == 1 else boxes

    def _gather(self, scope: Scope, place: Callable[[Scope], list[Box]]) -> list[Box]:
        parts = list(self._parts(scope, place))
        kind = kind_of(scope)
        if self._abridge and kind == "dense_block" and len(parts) > 2 * (_SHOWN_FIRST + 1):
            parts[2 * _SHOWN_FIRST : -1] = [self._rest(scope, parts[2 * _SHOWN_FIRST : -1], 2)]
        elif self._abridge and kind in _FANS and len(parts) - 1 > _MOST_SIDE_BY_SIDE:
            middle = parts[_SHOWN_FIRST:-2]
            if len({tuple(self.wiring.graph.nodes[id].op.key for id in span(part)) for part in middle}) == 1:
                parts[_SHOWN_FIRST:-2] = [self._rest(scope, middle, 1)]
        boxes = merge_minor(self.wiring, [box for part in parts for box in part], self.marked)
        # In a block's short list, two layers are alike by chance, and may not be in its next use.
        if kind == "loop" or place == self._as_stage or len(parts) > _SHORT_LIST:
            return fold_runs(self.wiring, boxes, self.marked, kind == "loop")
        return boxes

    def _rest(self, scope: Scope, parts: list[list[Box]], step: int) -> list[Box]:
        boxes = tuple(box for part in parts for box in part)
        return [Box("rest", span(boxes), scope, parts=boxes, count=len(parts[::step]))]

    def _frame(self, scope: Scope, boxes: list[Box], cover: Scope | None = None) -> Box:
        return Box("frame", scope.node_ids, scope, cover, tuple(boxes))

    def _can_frame(self, scope: Scope) -> bool:
        # A head runs beside the trunk, and a frame there would push the trunk's boxes apart.
        in_head = any(outer.kind == "head" for outer in scope.lineage())
        return not in_head and self.wiring.is_one_to_one(scope.node_ids)

    def _can_close(self, scope: Scope) -> bool:
        """Several tensors may enter and leave a block, and a pass that hands on what it got, with a port for each."""
        if self.wiring.is_one_to_one(scope.node_ids):
            return True
        exits = self.wiring.exits(scope.node_ids)
        if kind_of(scope) == "block":
            return set(exits) <= set(scope.outputs)  # What is read from within it must stay in sight.
        is_repeated = scope.parent is not None and is_pass(scope) and len(scope.parent.children) > 1
        nodes, entries = self.wiring.graph.nodes, self.wiring.entries(scope.node_ids)
        return (
            is_repeated
            and len(exits) > 1
            and sorted(nodes[id].shape for id in entries) == sorted(nodes[id].shape for id in exits)
        )

    def _is_level(self, scope: Scope) -> bool:
        """Whether it is one level of a U, nested in the next: a block that calls itself, or a mere list or join."""
        if kind_of(scope) == "block":
            is_nested = any(outer.label == scope.label for outer in scope.lineage() if outer is not scope)
        else:
            is_nested = not is_pass(scope) and original(scope) not in self.wiring.reused
        levels = self.wiring.levels
        return is_nested and max(levels[scope.start : scope.stop]) > levels[scope.output] == levels[scope.input]

    def _joins(self, boxes: list[Box]) -> int:
        return sum(box.form == "join" or len(self.wiring.entries(box.nodes)) > 1 for box in boxes)

    def _as_detail(self, scope: Scope) -> list[Box]:
        boxes, kind = self.opened(scope), kind_of(scope)
        if len(boxes) == 1 or self._is_level(scope):
            return boxes
        if kind == "block":
            levels = self.wiring.levels
            is_bridge = levels[scope.input] != levels[scope.output] and any(map(is_branch, scope.lineage()))
            is_unit = scope.label == DENSE_LAYER or len(boxes) > 2 + is_bridge or self._joins(boxes) > 0
        else:
            is_unit = kind == "dense_block" or (is_pass(scope) and self._joins(boxes) > 0)
        return [Box("block", scope.node_ids, scope)] if is_unit and self._can_close(scope) else boxes

    def _as_stage(self, scope: Scope) -> list[Box]:
        if self._closes(scope):
            return [Box("block", scope.node_ids, scope)]
        if kind_of(scope) == "block" and self._joins(self.opened(scope)):
            boxes = self.opened(scope)
        else:
            boxes = self._gather(scope, self._as_stage)
        is_titled = (is_named(scope) or kind_of(scope) == "block") and kind_of(scope) != "loop"
        is_flat = not any(box.shown_inside for box in boxes)
        if is_titled and is_flat and 1 < len(boxes) <= _SMALL_OVERVIEW and self._can_frame(scope):
            return [self._frame(scope, boxes)]
        return boxes

    def _closes(self, scope: Scope) -> bool:
        """Whether the overview shows `scope` as one box."""
        boxes, kind = self.opened(scope), kind_of(scope)
        if len(boxes) == 1 or kind == "loop" or not self._can_close(scope):
            return False
        if kind == "dense_block" or original(scope) in self.wiring.reused:
            return True
        if 2 * len(scope.node_ids) > len(self.wiring.graph.nodes) or self._is_level(scope):
            return False  # The overview would say nothing, or lose its U.
        if not self.wiring.is_one_to_one(scope.node_ids):
            return True
        joins = self._joins(boxes)
        loops = [self.opened(child) for child in scope.children.values() if child.kind == "loop"]
        if kind == "group" and any(any(closed_boxes(loop)) for loop in loops):
            return False  # A stage, whose number of blocks belongs in the overview.
        if joins:
            return kind != "group" or joins <= 3 or is_pass(scope)
        stages = sum(_stage_count(box) for box in boxes)
        if stages > 1 or (is_pass(scope) and kind != "block"):
            return False
        is_repeated = is_named(scope) and not is_branch(scope) and any(map(is_pass, scope.lineage()))
        return kind == "block" or is_repeated or len(boxes) > _SHORT_CHAIN


def _stage_count(box: Box) -> int:
    """How much a box suggests that its list is a series of stages: a run or a dense block settles it."""
    if box.form == "run":
        return 2 if any(part.form == "block" for part in box.period) else 0
    return (2 if kind_of(box.scope) == "dense_block" else 1) if box.form == "block" else 0


def closed_boxes(boxes: Sequence[Box]) -> Iterator[Box]:
    """Every use of a closed scope, also those that runs and frames hold."""
    for box in boxes:
        if box.form == "block":
            yield box
        yield from closed_boxes(box.parts)
