"""Which scopes are drawn closed, which are open in a frame, and which are spread out into their layers.

There are three ways to draw a scope:

- The overview shows a network as stages, such as `stem | bottleneck x 3 | bottleneck x 4 | ... | classifier`.
- A panel shows one block opened, with its branches spread out and the blocks that it calls closed.
- `--depth` opens everything in place, down to paths of a given length.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from archspec.diagram.content.boxes import Box, Flow, closed, closed_boxes, connect, count_drawn, span
from archspec.diagram.content.highlights import Changes
from archspec.diagram.content.lanes import lanes_of, without_frames
from archspec.diagram.content.minor_ops import merge_minor_ops
from archspec.diagram.content.runs import family, fold_runs
from archspec.diagram.content.topology import (
    Topology,
    is_dense_layer,
    is_one_of_several_passes,
    kind_of,
)
from archspec.graph.graph import Node
from archspec.graph.scope import Scope

_FANS = ("concat", "add", "multiply", "split")
_SMALL_OVERVIEW = 16  # Up to this many boxes, a block that is used once needs no panel of its own.
_SHORT_CHAIN = 4
_SHORT_LIST = 8
_MOST_JOINS_IN_GROUP = 3  # A plain group with more is a part of the network, and no block.
_MOST_FRAMED = 48  # A frame cannot continue in the next column, so it must be short.
_MOST_SIDE_BY_SIDE = 8
_SHOWN_FIRST = 3  # Of a long dense block or a wide fan.


class Hierarchy:
    """Turns scopes into lists of boxes."""

    def __init__(self, topology: Topology, changes: Changes, abridge: bool = True) -> None:
        """With `abridge`, most of a long dense block or a wide fan is left out."""
        self.topology = topology
        self.changes = changes
        self._abridge = abridge
        self._opened: dict[tuple[str, range], list[Box]] = {}

    def flow(self, scope: Scope, boxes: Sequence[Box], whole: bool = False) -> Flow:
        """The boxes with their ends and edges, and in lanes if they keep several resolutions."""
        unframed = without_frames(boxes)
        flow = connect(self.topology, scope, unframed, whole)
        flow.lanes = lanes_of(self.topology, flow)
        if flow.lanes or unframed == list(boxes):
            return flow
        return connect(self.topology, scope, boxes, whole)

    def overview(self) -> list[Box]:
        """The network as stages. If it stays small, the blocks that are used only once are opened in place."""
        root = self.topology.graph.root
        boxes = self._stages(root)
        uses = Counter(family(box) for box in closed_boxes(boxes))
        opened = []
        for box in boxes:
            if box.kind == "block" and uses[family(box)] == 1 and self.topology.is_one_to_one(box.nodes):
                opened.append(_frame(box.scope, self.opened(box.scope), box.cover))
            else:
                opened.append(box)
        if count_drawn(opened) <= _SMALL_OVERVIEW and not self.flow(root, boxes, whole=True).lanes:
            return opened
        return boxes

    def opened(self, scope: Scope) -> list[Box]:
        """A scope as its panel shows it."""
        if _is_alias(scope):
            return self.opened(scope.layers[0])
        key = (scope.path, scope.node_ids)
        if key not in self._opened:
            parts = self._abridged(scope, self._parts(scope, self._in_panel))
            boxes = self._merged(parts)
            # In a block's short list, two layers are alike by chance, and may not be in its next use.
            if kind_of(scope) == "loop" or len(parts) > _SHORT_LIST:
                boxes = self._folded(scope, boxes)
            self._opened[key] = boxes
        return self._opened[key]

    def to_depth(self, scope: Scope, depth: int) -> list[Box]:
        """Every layer whose path has `depth` more parts than that of `scope`, with no repeat left out."""
        return self._merged(self._parts(scope, lambda child: self._at_depth(child, depth - 1)))

    def _stages(self, scope: Scope) -> list[Box]:
        parts = self._abridged(scope, self._parts(scope, self._in_overview))
        return self._folded(scope, self._merged(parts))

    def _parts(self, scope: Scope, boxes_of: Callable[[Scope], list[Box]]) -> list[list[Box]]:
        """The boxes of each thing that `scope` holds."""
        parts = []
        for item in self.topology.contents(scope):
            if isinstance(item, Node):
                boxes = [Box("join" if item.op.kind == "join" else "layer", range(item.id, item.id + 1), item.scope)]
            elif item.kind == "op" and self.topology.graph.nodes[item.start].op.kind != "join":
                boxes = [Box("layer", item.node_ids, item, cover=item)]  # Most scopes are such, so it saves time.
            else:
                boxes = boxes_of(item)
                if len(boxes) == 1:
                    boxes = [replace(boxes[0], cover=item)]
            parts.append(boxes)
        return parts

    def _merged(self, parts: list[list[Box]]) -> list[Box]:
        return merge_minor_ops(self.topology, [box for part in parts for box in part], self.changes)

    def _folded(self, scope: Scope, boxes: list[Box]) -> list[Box]:
        return fold_runs(self.topology, boxes, self.changes, is_loop=kind_of(scope) == "loop")

    def _abridged(self, scope: Scope, parts: list[list[Box]]) -> list[list[Box]]:
        """Put one box, such as `9 more branches`, in place of most of a long dense block or of many like branches."""
        if not self._abridge:
            return parts
        if kind_of(scope) == "dense_block":
            shown = 2 * _SHOWN_FIRST  # Each layer is followed by a concat.
            hidden = parts[shown:-1]
            if len(hidden) > 1:
                return [*parts[:shown], [_rest(scope, hidden, len(hidden[::2]))], parts[-1]]
        elif kind_of(scope) in _FANS and len(parts) - 1 > _MOST_SIDE_BY_SIDE:
            hidden = parts[_SHOWN_FIRST:-2]  # The last branch and the join stay.
            nodes = self.topology.graph.nodes
            sequences = {tuple(nodes[id].op.key for id in span(part)) for part in hidden}
            if len(sequences) == 1:
                return [*parts[:_SHOWN_FIRST], [_rest(scope, hidden, len(hidden))], *parts[-2:]]
        return parts

    def _at_depth(self, scope: Scope, depth: int) -> list[Box]:
        boxes = self.to_depth(scope, depth)
        if len(boxes) == 1 and boxes[0].kind in ("layer", "join"):
            return boxes
        if depth <= 0:
            return [closed(_unwrapped(scope))]
        is_named_part = scope.is_named and scope.parent is self.topology.graph.root and scope.kind != "loop"
        has_title = kind_of(scope) == "block" or is_named_part
        fits_frame = len(boxes) > 1 and count_drawn(boxes) <= _MOST_FRAMED
        if has_title and fits_frame and self.topology.is_one_to_one(scope.node_ids):
            return [_frame(scope, boxes)]
        return boxes

    def _in_panel(self, scope: Scope) -> list[Box]:
        if self._is_closed_in_panel(scope) and self._can_close(scope):
            return [closed(scope)]
        return self.opened(scope)

    def _is_closed_in_panel(self, scope: Scope) -> bool:
        """A block is closed unless it is a chain of two layers. A list is open unless it is a pass with a join."""
        boxes = self.opened(scope)
        if len(boxes) == 1 or self._is_level_of_u(scope):
            return False
        has_join = self._count_joins(boxes) > 0
        if kind_of(scope) != "block":
            return kind_of(scope) == "dense_block" or (scope.role == "pass" and has_join)
        levels = self.topology.levels
        # A branch that changes the resolution is drawn between two lanes, where there is room for three boxes.
        is_bridge = levels[scope.input] != levels[scope.output] and any(
            outer.role == "branch" for outer in scope.lineage()
        )
        longest_open_chain = 3 if is_bridge else 2
        return is_dense_layer(scope) or has_join or len(boxes) > longest_open_chain

    def _in_overview(self, scope: Scope) -> list[Box]:
        if self._is_closed_in_overview(scope):
            return [closed(scope)]
        is_block = kind_of(scope) == "block"
        boxes = self.opened(scope) if is_block and self._count_joins(self.opened(scope)) else self._stages(scope)
        has_title = is_block or (scope.is_named and kind_of(scope) != "loop")
        holds_frames = any(box.shown_inside for box in boxes)
        if has_title and not holds_frames and 1 < len(boxes) <= _SMALL_OVERVIEW and self._can_frame(scope):
            return [_frame(scope, boxes)]
        return boxes

    def _is_closed_in_overview(self, scope: Scope) -> bool:
        boxes, kind = self.opened(scope), kind_of(scope)
        if len(boxes) == 1 or kind == "loop" or not self._can_close(scope):
            return False
        if kind == "dense_block" or scope.original in self.topology.reused:
            return True
        is_most_of_network = 2 * len(scope.node_ids) > len(self.topology.graph.nodes)
        if is_most_of_network or self._is_level_of_u(scope):
            return False  # The overview would say nothing, or lose its U.
        if not self.topology.is_one_to_one(scope.node_ids):
            return not self._are_side_by_side(scope, boxes)
        if kind == "group" and self._loops_over_blocks(scope):
            return False  # It is a stage, whose number of blocks belongs in the overview.
        if joins := self._count_joins(boxes):
            return kind != "group" or joins <= _MOST_JOINS_IN_GROUP or scope.role == "pass"
        if kind == "block":
            return not _holds_several_blocks(boxes) or self._is_wrapped_in_layers(scope, boxes)
        return _is_closed_list(scope, boxes)

    def _is_wrapped_in_layers(self, scope: Scope, boxes: list[Box]) -> bool:
        """Whether a block is like `conv | unit x 3 | conv` at one resolution, and so is a unit and not a stage."""
        levels = self.topology.levels
        return boxes[0].kind == boxes[-1].kind == "layer" and levels[scope.input] == levels[scope.output]

    def _are_side_by_side(self, scope: Scope, boxes: list[Box]) -> bool:
        """Whether a scope only hands each of its inputs to a block, as a detector does with its levels."""
        read = [source for box in boxes for source in self.topology.entries(box.nodes)]
        return all(box.kind == "block" for box in boxes) and max(read) < scope.start and len(set(read)) == len(boxes)

    def _loops_over_blocks(self, scope: Scope) -> bool:
        return any(closed_boxes(self.opened(child)) for child in scope.children.values() if child.kind == "loop")

    def _can_frame(self, scope: Scope) -> bool:
        # A head runs beside the trunk, and a frame there would push the trunk's boxes apart.
        in_head = any(outer.kind == "head" for outer in scope.lineage())
        return not in_head and self.topology.is_one_to_one(scope.node_ids)

    def _can_close(self, scope: Scope) -> bool:
        """Whether a closed box would hide no connection.

        That holds for any scope with one input and one output. Several tensors may enter and leave a block, and also a
        pass of a loop that hands on the shapes that it got, as a unit of HRNet does.
        """
        topology = self.topology
        if topology.is_one_to_one(scope.node_ids):
            return True
        exits = topology.exits(scope.node_ids)
        if kind_of(scope) == "block":
            return set(exits) <= set(scope.outputs)  # A layer that is read from outside must stay in sight.
        if not is_one_of_several_passes(scope) or len(exits) < 2:
            return False
        nodes, entries = topology.graph.nodes, topology.entries(scope.node_ids)
        return sorted(nodes[id].shape for id in entries) == sorted(nodes[id].shape for id in exits)

    def _is_level_of_u(self, scope: Scope) -> bool:
        """Whether it goes down in resolution and up again as one level of a U, nested in the level above.

        Such a level is a block that calls itself, as an hourglass does, or a plain list or join.
        """
        if kind_of(scope) == "block":
            is_nested = any(outer.label == scope.label for outer in scope.lineage() if outer is not scope)
        else:
            is_nested = scope.role != "pass" and scope.original not in self.topology.reused
        levels = self.topology.levels
        returns_to_level = levels[scope.output] == levels[scope.input]
        return is_nested and returns_to_level and max(levels[scope.start : scope.stop]) > levels[scope.output]

    def _count_joins(self, boxes: list[Box]) -> int:
        return sum(1 for box in boxes if box.kind == "join" or len(self.topology.entries(box.nodes)) > 1)


def _is_alias(scope: Scope) -> bool:
    """Whether a block only calls another with some arguments. It is drawn as that one, under its own name."""
    layers = scope.layers
    return kind_of(scope) == "block" and [kind_of(layer) for layer in layers] == ["block"] and not is_dense_layer(scope)


def _is_closed_list(scope: Scope, boxes: list[Box]) -> bool:
    """Whether the overview closes a plain list without a join: one that is long, or named within a loop."""
    holds_dense_block = any(box.kind == "block" and kind_of(box.scope) == "dense_block" for box in boxes)
    if scope.role == "pass" or holds_dense_block or _holds_several_blocks(boxes):
        return False  # It is a stage, or a series of them.
    is_repeated = scope.is_named and scope.role != "branch" and any(outer.role == "pass" for outer in scope.lineage())
    return is_repeated or len(boxes) > _SHORT_CHAIN


def _holds_several_blocks(boxes: list[Box]) -> bool:
    has_run = any(part.kind == "block" for box in boxes if box.kind == "run" for part in box.period)
    return has_run or sum(1 for box in boxes if box.kind == "block") > 1


def _unwrapped(scope: Scope) -> Scope:
    """For a group that holds only a loop, that loop, which can say how often it runs. Any other scope is itself."""
    if scope.kind == "group":
        for child in scope.children.values():
            if child.kind == "loop" and child.node_ids == scope.node_ids:
                return child
    return scope


def _frame(scope: Scope, boxes: list[Box], cover: Scope | None = None) -> Box:
    return Box("frame", scope.node_ids, scope, cover, tuple(boxes))


def _rest(scope: Scope, parts: list[list[Box]], count: int) -> Box:
    boxes = tuple(box for part in parts for box in part)
    return Box("rest", span(boxes), scope, parts=boxes, count=count)
