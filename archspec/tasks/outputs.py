"""What a network's last layers make of its output."""

import math

import torch

from archspec.backend.lowering import lower
from archspec.graph.graph import Graph, Node, OutputKind


def before_reshapes(graph: Graph, id: int) -> list[Node]:
    """List the nodes back from an output, up to the first that does more than reshape."""
    nodes = [graph.nodes[id]]
    while nodes[-1].op.reshapes:
        nodes.append(graph.nodes[nodes[-1].inputs[0]])
    return nodes


def output_range(graph: Graph, index: int = 0) -> tuple[float, float]:
    """Give the bounds that a last activation sets."""
    node = before_reshapes(graph, graph.outputs[index].node)[-1]
    if graph.output_kind(index) == "softmax":
        return 0, 1
    if node.op.kind != "activation" or graph.stored(node) or graph.output_kind(index) == "log_probabilities":
        return -math.inf, math.inf
    # An activation has a bound where it has stopped changing, far from 0.
    activation = lower(node.op, (1,)).build()
    lowest, low, high, highest = activation(torch.tensor([[-2e4], [-1e4], [1e4], [2e4]])).flatten().tolist()
    if lowest != low:
        return -math.inf, math.inf
    return low, high if high == highest else math.inf


def output_kind(graph: Graph, index: int) -> OutputKind:
    """Give the graph's kind of output, counting all that is bounded by 0 and 1 as a probability."""
    kind = graph.output_kind(index)
    return "sigmoid" if kind == "logits" and output_range(graph, index) == (0, 1) else kind
