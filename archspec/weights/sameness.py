"""Whether a network is the one that weights were saved from, and if not, the first difference in words.

Equal keys and shapes are not enough: Res2Net's weights fit Skip2Net, and give nonsense there.
"""

import math
from contextlib import suppress
from itertools import zip_longest

from archspec.analysis.alignment import settings
from archspec.diagnostics import SpecError
from archspec.graph.graph import Graph, Node
from archspec.language.expand import load_text
from archspec.ops.base import Shape, show_shape
from archspec.ops.fields import show
from archspec.ops.reshaping import Flatten
from archspec.weights.file import WeightsFile, layers_with_weights, tensor_shapes
from archspec.weights.matching import match_layers
from archspec.weights.positions import grid_of, position_tables
from archspec.weights.renaming import squeezed, tensor_names

_TRAINING_FIELDS = ("init", "bias_init", "momentum")  # They do not change what stored weights compute.


def at_the_size_of(file: WeightsFile, graph: Graph) -> Graph:
    """The stored network on the inputs of `graph`, if it takes those. Fields may depend on `$size`."""
    stored = file.graph
    if len(stored.inputs) == len(graph.inputs) == 1 and stored.inputs[0].shape != graph.inputs[0].shape:
        with suppress(SpecError):
            return load_text(file.spec, input=graph.inputs[0].shape, stored=True).graph
    return stored


def first_difference(file: WeightsFile, graph: Graph) -> str | None:
    """The first sign that `graph` computes something other than the stored network does. New names are none."""
    if difference := _other_computation(at_the_size_of(file, graph), graph):
        return difference
    pairs = list(zip(layers_with_weights(file.graph), layers_with_weights(graph), strict=True))
    by_name = {}
    if any(old.path != new.path for old, new in pairs):
        by_name = {new: old for old, new in match_layers(file.graph, graph).pairs}
    for old, new in pairs:
        if by_name.get(new, old) is not old:  # Its name says that it is another of the stored layers, which has moved.
            return f"it has {_describe(old)} where this has {_describe(new)}"
        if change := shape_change(file.graph, old, graph, new):
            return f"`{new.path}` changes shape, {change}"
        if tables := position_tables(file.graph, old, graph, new):
            return f"the grid of the positions in `{new.path}` changes from {next(iter(tables.values()))}"
    return None


def shape_change(stored: Graph, old: Node, graph: Graph, new: Node) -> str | None:
    """Why the tensors of `old` cannot serve `new` as they are."""
    before, after = tensor_shapes(stored, old), tensor_shapes(graph, new)
    for name, source in tensor_names(stored, old, graph, new).items():
        is_formula = new.op.key == "formula"
        fits = squeezed(before[source]) == squeezed(after[name]) if is_formula else before[source] == after[name]
        if not fits:
            return f"{show_shape(before[source])} -> {show_shape(after[name])}"
    old_grid, new_grid = _flattened_grid(stored, old), _flattened_grid(graph, new)
    if old_grid and new_grid and old_grid != new_grid:  # A 2x8 map has as many values as a 4x4, at other places.
        return f"on a map of {show_shape(old_grid)} -> {show_shape(new_grid)}"
    return "other connections" if dict(old.op).get("connections") != dict(new.op).get("connections") else None


def _flattened_grid(graph: Graph, node: Node) -> Shape | None:
    """The grid whose positions a layer reads side by side. A class token or an average over tokens has none."""
    source = graph.nodes[node.inputs[0]]
    grid = grid_of(graph, node)
    if grid is None or not isinstance(source.op, Flatten):
        return None
    positions = math.prod(graph.nodes[source.inputs[0]].shape[1:])
    return grid if positions > 1 else None


def _other_computation(stored: Graph, graph: Graph) -> str | None:
    old_steps, old_outputs = _steps(stored)
    new_steps, new_outputs = _steps(graph)
    for (old, old_links), (new, new_links) in zip_longest(old_steps, new_steps, fillvalue=(None, ())):
        if old is None or new is None or old.op.key != new.op.key:
            return f"it has {_describe(old)} where this has {_describe(new)}"
        before, after = settings(stored, old), settings(graph, new)
        for name in before | after:
            if before.get(name) == after.get(name) or name in _TRAINING_FIELDS:
                continue
            if new.op.key == "formula":
                return f"`{new.path}` is another formula"
            was, now = (show(getattr(node.op, name)) for node in (old, new))
            return f"`{new.path}` has {name} {was} there and {now} here"
        if old_links != new_links:
            return f"`{new.path}` is connected differently"
    return "their outputs are other layers" if old_outputs != new_outputs else None


def _steps(graph: Graph) -> tuple[list[tuple[Node, tuple[int, ...]]], list[int]]:
    """The nodes but for dropouts, each with the places of those that it reads or shares; and the outputs' places."""
    steps: list[tuple[Node, tuple[int, ...]]] = []
    places: list[int] = []
    for node in graph.nodes:
        if node.op.kind == "regularization":
            places.append(places[node.inputs[0]])
            continue
        places.append(len(steps))
        shared = () if node.shares is None else (node.shares,)
        steps.append((node, tuple(places[id] for id in (*node.inputs, *shared))))
    return steps, [places[output.node] for output in graph.outputs]


def _describe(node: Node | None) -> str:
    return "nothing" if node is None else f"the {node.op.key} `{node.path}`"
