"""The first layer's filters, which are the only ones that can be read as images."""

from dataclasses import dataclass
from typing import Any

import torch

from archspec.diagnostics import ArchspecError
from archspec.explain.grids import Inches, centred, draw_tiles
from archspec.explain.trained_network import TrainedNetwork
from archspec.graph.graph import Graph, Node
from archspec.ops.weighted import Conv, Linear

MAX_TILES = 256


@dataclass(frozen=True)
class Filters:
    layer: Node
    tiles: list[torch.Tensor]  # Each is channels x one or two spatial sizes.
    labels: list[str]
    total: int


def filter_layer(graph: Graph, path: str | None = None) -> Node:
    """The first layer that has filters, in the network or within `path`."""
    for id in range(len(graph.nodes)) if path is None else graph.scope(path).node_ids:
        if _filter_shape(graph, graph.nodes[id]):
            return graph.nodes[id]
    raise ArchspecError(
        f"{graph.name if path is None else f'`{path}`'} has no convolution whose filters could be shown"
    )


def _filter_shape(graph: Graph, node: Node) -> tuple[int, ...] | None:
    """Channels and spatial sizes of one filter. A linear layer on flattened maps has filters as large as those."""
    if isinstance(node.op, Conv):
        shape = node.op.weights(graph.input_shapes(node)[0])["weight"][1:]
        return (1, *shape) if node.op.connections else shape
    if isinstance(node.op, Linear) and (source := graph.nodes[node.inputs[0]]).op.reshapes:
        shape = graph.input_shapes(source)[0]
        return shape if max(shape[1:], default=1) > 1 else None
    return None


def filters(network: TrainedNetwork, layer: Node) -> Filters:
    """A tile for each filter, or for each of its channels unless it reads the three of a colour image."""
    shape = _filter_shape(network.graph, layer)
    assert shape is not None
    weight = network.weight(layer).reshape(-1, *shape)
    if weight.dim() == 5:
        weight = torch.cat(weight.unbind(2), dim=3)  # The depth slices side by side.
    colour = shape[0] == 3 == network.graph.inputs[0].shape[0] and layer is filter_layer(network.graph)
    if colour or shape[0] == 1 or weight.dim() == 3:
        labels = [str(index) for index in range(len(weight))]
    else:
        labels = [f"{index // shape[0]}.{index % shape[0]}" for index in range(min(len(weight) * shape[0], MAX_TILES))]
        weight = weight.flatten(0, 1)[:, None]
    return Filters(layer, list(weight[:MAX_TILES]), labels[:MAX_TILES], len(weight))


def draw_filters(canvas: Any, network: TrainedNetwork, found: Filters) -> Inches:
    # Each has its own scale, as a norm after the layer gives it, but a dead filter's noise is not blown up.
    floor = 0.05 * max(float(tile.abs().max()) for tile in found.tiles)
    tiles = [0.5 + (centred(tile) - 0.5) * min(1, float(tile.abs().max()) / (floor or 1)) for tile in found.tiles]
    share = f" (the first {len(tiles)} of {found.total})" if found.total > len(tiles) else ""
    title = f"{network.caption}: filters of {found.layer.path}{share}"
    return draw_tiles(canvas, title, tiles, found.labels, inches=0.7)
