"""How much each layer of a dense block relies on each earlier one (figure 5 of Huang et al., 2017)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from archspec.diagnostics import ArchspecError, argument
from archspec.explain.grids import Inches
from archspec.explain.trained_network import TrainedNetwork
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.ops.weighted import Conv, Linear
from archspec.views.figures import caption

_KEEP_CHANNELS = ("normalization", "activation", "regularization", "pooling")
_MAX_BLOCKS = 12


@dataclass(frozen=True)
class Reliance:
    """`weights[source, target]` is a mean absolute weight, or NaN where the target does not read the source.

    Source 0 is the block's input and source n its nth layer. The last target is the layer after the block.
    """

    path: str
    weights: torch.Tensor


def dense_blocks(graph: Graph, path: str | None = None) -> list[Scope]:
    """The dense blocks of the network, or those within `path`."""
    scope = graph.root if path is None else graph.scope(path)
    blocks = [inner for inner in scope.walk() if inner.kind == "dense_block" and inner.children]
    if not blocks:
        raise ArchspecError(f"{graph.name if path is None else f'`{path}`'} has no dense_block")
    if len(blocks) > _MAX_BLOCKS:
        raise ArchspecError(f"{len(blocks)} dense blocks do not fit one figure; choose some with {argument('layer')}")
    return blocks


def reliance(network: TrainedNetwork, block: Scope) -> Reliance:
    graph, copies = network.graph, list(block.children.values())
    widths = [graph.nodes[id].shape[0] for id in (block.input, *(copy.output for copy in copies))]
    # From the second on, a copy starts with the concatenation that it reads.
    starts = [(copy.start if index else block.input, copy.node_ids) for index, copy in enumerate(copies)]
    weights = torch.full((len(widths), len(widths)), math.nan)
    for target, (start, within) in enumerate([*starts, (block.output, range(block.stop, len(graph.nodes)))]):
        if (reader := _reader(graph, start, within)) is not None:
            per_channel = _mean_weights(network, reader, graph.nodes[start].shape[0])
            weights[: target + 1, target] = torch.stack(
                [part.mean() for part in per_channel.split(widths[: target + 1])]
            )
    if weights.isnan().all():
        raise ArchspecError(f"no layer of `{block.path}` weighs all its input channels with an ungrouped convolution")
    return Reliance(block.path, weights)


def _reader(graph: Graph, start: int, within: range) -> Node | None:
    """The first layer that weighs the channels of `start`, with nothing in between that mixes or moves them."""
    carriers = {start}
    for node in (graph.nodes[id] for id in within):
        if len(node.inputs) != 1 or node.inputs[0] not in carriers:
            continue
        if _weighs_all_channels(node):
            return node
        if _keeps_channels(graph, node):
            carriers.add(node.id)
    return None


def _weighs_all_channels(node: Node) -> bool:
    if isinstance(node.op, Conv):
        return node.op.groups == 1 and not node.op.connections
    return isinstance(node.op, Linear)


def _keeps_channels(graph: Graph, node: Node) -> bool:
    """Whether its values stay in the order of its input's channels, as after a norm, a pool or a flatten."""
    if node.op.reshapes and len(node.shape) == 1:
        return True
    is_depthwise = isinstance(node.op, Conv) and node.op.groups == node.shape[0]
    return node.shape[0] == graph.input_shapes(node)[0][0] and (is_depthwise or node.op.kind in _KEEP_CHANNELS)


def _mean_weights(network: TrainedNetwork, reader: Node, channels: int) -> torch.Tensor:
    weight = network.weight(reader).abs()
    return weight.reshape(len(weight), channels, -1).mean((0, 2))


def draw_reliance(canvas: Any, network: TrainedNetwork, blocks: Sequence[Reliance]) -> Inches:
    columns = min(len(blocks), 4)
    rows = math.ceil(len(blocks) / columns)
    canvas.suptitle(f"{network.caption}: weight from each source to each target")
    for index, block in enumerate(blocks):
        axes = canvas.add_subplot(rows, columns, index + 1)
        # Each target has its own scale, since weights shrink as the inputs grow in number.
        shares = block.weights / block.weights.nan_to_num(0).amax(0).clamp_min(1e-30)
        image = axes.imshow(shares.numpy(), cmap="viridis", vmin=0, vmax=1, interpolation="nearest")
        count = len(shares) - 1
        step = math.ceil(count / 6)
        layers = [layer for layer in range(0, count, step) if step == 1 or layer <= count - step]
        axes.set_xticks([*layers, count], [*map(str, layers), "next"])
        later = [layer for layer in range(0, count, step) if step == 1 or layer]
        axes.set_yticks([0, *(layer + 1 for layer in later)], ["input", *map(str, later)])
        axes.set(title=caption(block.path), xlabel="target layer", ylabel="source layer")
    canvas.colorbar(image, ax=canvas.axes, shrink=0.8, label="mean |weight| / the target's largest")
    return 3.4 * columns + 1, 3.4 * rows + 0.5
