"""The memory that the compiled module takes in float32: its weights, and its activations in each mode."""

import math
from dataclasses import dataclass

from archspec.graph.graph import Graph
from archspec.ops.base import INDEX

_FLOAT = 4


@dataclass(frozen=True)
class MemoryUse:
    """In bytes, for a batch of `batch` samples."""

    batch: int
    weights: int  # Parameters and buffers, each once.
    inference: int  # The most that the activations, the input included, hold at one time.
    training: int  # The activations that the forward pass keeps for the backward pass.


def measure_memory(graph: Graph, batch: int) -> MemoryUse:
    return MemoryUse(batch, _weights(graph) * _FLOAT, _peak(graph) * batch * _FLOAT, _saved(graph, batch) * _FLOAT)


def _weights(graph: Graph) -> int:
    tensors = (tensor for node in graph.nodes if node.shares is None for tensor in graph.stored(node).values())
    return sum(math.prod(tensor.shape) * (INDEX if tensor.role == "counter" else 1) for tensor in tensors)


def _storages(graph: Graph, training: bool) -> list[int]:
    """For each node, the node whose storage holds its result."""
    storages: list[int] = []
    for node in graph.nodes:
        is_view = node.inputs and node.op.is_view(graph.nodes[node.inputs[0]].shape, training)
        storages.append(storages[node.inputs[0]] if is_view else node.id)
    return storages


def _peak(graph: Graph) -> int:
    """The most values alive at once for one sample, when each tensor is freed after its last reader."""
    storages = _storages(graph, training=False)
    running = [node for node in graph.nodes if node.id not in graph.training_only]
    last_reader = {storages[source]: node.id for node in running for source in node.inputs}
    # The caller holds the inputs, and gets the outputs.
    for held in [node.id for node in graph.inputs] + [out.node for out in graph.outputs if not out.training_only]:
        last_reader.pop(storages[held], None)
    alive = peak = 0
    for node in running:
        if storages[node.id] == node.id:
            alive += math.prod(node.shape)
        peak = max(peak, alive + node.op.workspace(graph.input_shapes(node), node.shape))
        for storage in {storages[source] for source in node.inputs}:
            if last_reader.get(storage) == node.id:
                alive -= math.prod(graph.nodes[storage].shape)
    return peak


def _saved(graph: Graph, batch: int) -> int:
    storages = _storages(graph, training=True)
    has_gradient: list[bool] = []
    tensors: set[int] = set()
    extra = 0
    for node in graph.nodes:
        weighted = any(tensor.trained for tensor in graph.stored(node).values())
        has_gradient.append(weighted or any(has_gradient[source] for source in node.value_inputs))
        if has_gradient[-1]:
            saved = node.op.saved(graph.input_shapes(node), node.shape)
            tensors.update(storages[node.inputs[place]] for place in saved.inputs)
            if saved.output:
                tensors.add(storages[node.id])
            extra += saved.per_sample * batch + saved.per_batch
    return extra + sum(math.prod(graph.nodes[tensor].shape) for tensor in tensors) * batch
