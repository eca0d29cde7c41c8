"""Merging minor ops, such as norms and activations, into the box of their layer, as papers do.

    conv | BN | ReLU   ->   [conv, BN, ReLU]
    BN | ReLU | conv   ->   [BN, ReLU, conv]   (pre-activation)

Two boxes stay apart if anything else reads the tensor between them, if only one of them was added in a diff, or if only
one of them borrows its weights.
"""

from dataclasses import replace

from archspec.diagram.content.boxes import Box, span
from archspec.diagram.content.highlights import Changes
from archspec.diagram.content.resolutions import is_summary_pool
from archspec.diagram.content.topology import Topology
from archspec.graph.graph import Node
from archspec.ops.reshaping import Upsample

_MOST_MERGED = 5


def is_minor(topology: Topology, node: Node) -> bool:
    """Whether papers mention the op in passing, with the layer next to it."""
    nodes = topology.graph.nodes
    if node.op.reshapes and len(node.shape) == 1:
        # A flatten of a whole map keeps its own box, or the map's shape would be lost from the picture.
        source = nodes[node.inputs[0]]
        return node.shape[0] == source.shape[0] or is_summary_pool(source.op)
    if node.op.size_inputs and node.shape == nodes[node.inputs[0]].shape:
        return True  # This resize does something only at other image sizes.
    return node.op.kind in ("normalization", "activation", "regularization") or node.id in topology.activations


def merge_minor_ops(topology: Topology, boxes: list[Box], changes: Changes) -> list[Box]:
    merger = _Merger(topology, changes)
    return merger.attach_to_layers(merger.join_neighbours(boxes))


class _Merger:
    def __init__(self, topology: Topology, changes: Changes) -> None:
        self._topology = topology
        self._nodes = topology.graph.nodes
        self._changes = changes

    def join_neighbours(self, boxes: list[Box]) -> list[Box]:
        """Minor ops in a row become one box: `BN | ReLU` becomes `[BN, ReLU]`."""
        joined: list[Box] = []
        for box in boxes:
            if joined and self._is_minor(box) and self._is_minor(joined[-1]) and self._can_merge(joined[-1], box):
                joined[-1] = replace(joined[-1], nodes=span([joined[-1], box]), cover=None)
            else:
                joined.append(box)
        return joined

    def attach_to_layers(self, boxes: list[Box]) -> list[Box]:
        merged = boxes[:1]
        for box, following in zip(boxes[1:], [*boxes[2:], None], strict=False):
            before = merged[-1]
            if not self._can_merge(before, box):
                merged.append(box)
            elif self._is_preactivation(before, box, starts_list=before is boxes[0]):
                merged[-1] = replace(box, nodes=span([before, box]))
            elif self._trails(before, box, following):
                merged[-1] = replace(before, nodes=span([before, box]))
            else:
                merged.append(box)
        return merged

    def _is_preactivation(self, minor: Box, layer: Box, starts_list: bool) -> bool:
        """Whether minor ops prepare the layer after them. A lone activation does so only at the start of a list."""
        if not self._is_minor(minor) or self._first_kind(layer) not in ("convolution", "linear"):
            return False
        kind = self._first_kind(minor)
        return kind == "normalization" or (kind == "activation" and starts_list)

    def _trails(self, layer: Box, minor: Box, following: Box | None) -> bool:
        """Whether minor ops belong to the layer before them."""
        if not self._is_minor(minor) or self._is_minor(layer):
            return False
        if self._first_kind(layer) == "shape" and not isinstance(self._nodes[layer.nodes.start].op, Upsample):
            return False
        # In `[BN, ReLU, conv] | BN, ReLU | conv`, the second norm prepares the second convolution.
        both_start_with_norms = self._first_kind(layer) == self._first_kind(minor) == "normalization"
        return not (both_start_with_norms and following and self._first_kind(following) == "convolution")

    def _can_merge(self, first: Box, second: Box) -> bool:
        if first.kind != "layer" or second.kind != "layer" or len(first.nodes) + len(second.nodes) > _MOST_MERGED:
            return False
        source, reader = first.nodes[-1], second.nodes[0]
        if not self._topology.feeds_only(source, reader):
            return False
        if (self._changes.get(source) == "added") != (self._changes.get(reader) == "added"):
            return False
        has_weights = any(self._topology.has_weights(self._nodes[id]) for id in second.nodes)
        return self._borrows_weights(first) == self._borrows_weights(second) or not has_weights

    def _is_minor(self, box: Box) -> bool:
        return box.kind == "layer" and all(is_minor(self._topology, self._nodes[id]) for id in box.nodes)

    def _borrows_weights(self, box: Box) -> bool:
        return any(self._nodes[id].shares is not None for id in box.nodes)

    def _first_kind(self, box: Box) -> str:
        if box.nodes.start in self._topology.activations:
            return "activation"
        return self._nodes[box.nodes.start].op.kind
