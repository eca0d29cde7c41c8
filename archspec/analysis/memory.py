"""The memory that the compiled module takes in float32: its weights, and its activations in each mode."""

import math
from dataclasses import dataclass

from archspec.graph.graph import Graph, Node
from archspec.ops.activations import Dropout
from archspec.ops.base import Op, Shape
from archspec.ops.normalization import GroupNorm, Lrn, Scale
from archspec.ops.windows import Sliding

_FLOAT, _INDEX = 4, 8

_VIEWS = {"flatten", "reshape", "slice"}
_MAX_POOLS = {"max_pool", "adaptive_max_pool", "global_max_pool"}
# What autograd keeps. Any other op keeps its input, unless it only moves values.
_KEEPS_OUTPUT = {"relu", "sigmoid", "tanh", "softmax", "log_softmax"}
_KEEPS_NOTHING = {"add", "concat", "global_avg_pool", "channel_mean", "dropout", "drop_path"}
_MODES_THAT_KEEP = {"reflect", "replicate", "area"}


@dataclass(frozen=True)
class Memory:
    """In bytes, for a batch of `batch` samples."""

    batch: int
    weights: int  # Parameters and buffers, each once.
    inference: int  # The most that the activations, the input included, hold at one time.
    training: int  # The activations that the forward pass keeps for the backward pass.


def measure_memory(graph: Graph, batch: int) -> Memory:
    return Memory(batch, _weights(graph), _peak(graph) * batch * _FLOAT, _kept(graph, batch))


def _weights(graph: Graph) -> int:
    total = 0
    for node in graph.nodes:
        if node.inputs and node.shares is None:
            buffers = node.op.buffers(graph.nodes[node.inputs[0]].shape).values()
            # A buffer without dimensions is a counter.
            total += sum(math.prod(shape) * _FLOAT if shape else _INDEX for shape in buffers)
            total += graph.parameters(node) * _FLOAT
    return total


def _owners(graph: Graph, training: bool) -> list[int]:
    """For each node, the node whose storage holds its result."""
    owners: list[int] = []
    for node in graph.nodes:
        passes_on = node.op.kind == "regularization" and (not training or getattr(node.op, "p", None) == 0)
        owners.append(owners[node.inputs[0]] if passes_on or node.op.key in _VIEWS else node.id)
    return owners


def _peak(graph: Graph) -> int:
    """The most values alive at once for one sample, when each tensor is freed after its last reader."""
    owners = _owners(graph, training=False)
    running = [node for node in graph.nodes if node.id not in graph.training_only]
    last_reader = {owners[source]: node.id for node in running for source in node.inputs}
    # The caller holds the inputs, and gets the outputs.
    for held in [node.id for node in graph.inputs] + [out.node for out in graph.outputs if not out.training_only]:
        last_reader.pop(owners[held], None)
    alive = peak = 0
    for node in running:
        if owners[node.id] == node.id:
            alive += math.prod(node.shape)
        # torch composes this one from several ops, and two of their results outlive the others.
        partial = 2 * math.prod(node.shape) if isinstance(node.op, Lrn) else 0
        peak = max(peak, alive + partial)
        for owner in {owners[source] for source in node.inputs}:
            if last_reader.get(owner) == node.id:
                alive -= math.prod(graph.nodes[owner].shape)
    return peak


def _kept(graph: Graph, batch: int) -> int:
    owners = _owners(graph, training=True)
    has_gradient: list[bool] = []
    tensors: set[int] = set()
    extra = 0
    for node in graph.nodes:
        op = node.op
        read = node.inputs if op.kind == "join" else node.inputs[:1]
        weighted = bool(read and op.weights(graph.nodes[read[0]].shape))
        has_gradient.append(weighted or any(has_gradient[source] for source in read))
        if not has_gradient[-1]:
            continue
        input = graph.nodes[read[0]].shape
        if padded := _padded_copy(op, input):
            extra += padded * batch * _FLOAT
        else:
            tensors.update(owners[kept] for kept in _kept_tensors(node))
        extra += _kept_besides(node, input, batch)
    return extra + sum(math.prod(graph.nodes[tensor].shape) for tensor in tensors) * batch * _FLOAT


def _kept_tensors(node: Node) -> tuple[int, ...]:
    op = node.op
    if op.key in _KEEPS_OUTPUT:
        return (node.id,)
    if op.key == "channel_max":
        return (node.id, *node.inputs)
    if isinstance(op, Scale):
        keeps = op.learn and op.by is not None
    elif op.kind == "shape":
        keeps = getattr(op, "mode", None) in _MODES_THAT_KEEP
    else:
        is_mean = op.key == "adaptive_avg_pool" and set(node.shape[1:]) == {1}
        keeps = op.key not in _KEEPS_NOTHING and not is_mean
    if not keeps:
        return ()
    return node.inputs if op.kind == "join" else node.inputs[:1]


def _padded_copy(op: Op, input: Shape) -> int:
    """The values in the copy that an op keeps in place of its input, where torch cannot pad for it; else 0."""
    if not isinstance(op, Sliding) or op.reach != "window":
        return 0
    windows = op.windows(input)
    if all(window.before == window.after for window in windows):
        return 0
    return input[0] * math.prod(size + at.before + at.after for size, at in zip(input[1:], windows, strict=True))


def _kept_besides(node: Node, input: Shape, batch: int) -> int:
    """The bytes of the indexes, masks, statistics and partial results that an op keeps."""
    op, values = node.op, math.prod(node.shape) * batch
    if op.key in _MAX_POOLS:
        return values * _INDEX
    if isinstance(op, GroupNorm):
        return 2 * op.groups * batch * _FLOAT
    if op.key == "stochastic_pool" and isinstance(op, Sliding):
        windows = values * math.prod(window.kernel for window in op.windows(input))
        return 2 * windows * _FLOAT + values * _INDEX
    if isinstance(op, Lrn):
        return (3 * values + values // input[0] * (op.size - 1)) * _FLOAT
    if isinstance(op, Dropout):
        return 0 if op.p == 0 else (input[0] * batch if op.whole_maps else values) * _FLOAT
    floats = {
        "batch_norm": 2 * input[0],
        "layer_norm": 2 * values // input[0],
        "multiply": values * (len(node.inputs) - 2),
        "rbf": values * input[0],
    }
    return floats.get(op.key, 0) * _FLOAT
