"""What a network's last layers make of its output."""

import math

import torch

from archspec.backend.lowering import lower
from archspec.graph.graph import Graph, Node, OutputKind


def before_reshapes(graph: Graph, id: int) -> list[Node]:
    """The nodes back from an output, up to the first that does more than reshape."""
    nodes = [graph.nodes[id]]
    while nodes[-1].op.reshapes:
        nodes.append(graph.nodes[nodes[-1].inputs[0]])
    return nodes


def output_range(graph: Graph, index: int = 0) -> tuple[float, float]:
    """The bounds that a last activation sets."""
    node = before_reshapes(graph, graph.outputs[index].node)[-1]
    if graph.output_kind(index) == "softmax":
        return 0, 1
    if node.op.kind != "activation" or graph.stored(node) or graph.output_kind(index) == "log_probabilities":
        return -math.inf, math.inf
    values = lower(node.op, (1,)).build()(torch.tensor([[-2e4], [-1e4], [1e4], [2e4]])).flatten().tolist()
    low = values[0] if values[0] == values[1] else -math.inf
    return low, values[3] if values[2] == values[3] and math.isfinite(low) else math.inf


def output_kind(graph: Graph, index: int) -> OutputKind:
    """As the graph's, but whatever else is squeezed between 0 and 1, as by `hardsigmoid`, is a probability too."""
    kind = graph.output_kind(index)
    return "sigmoid" if kind == "logits" and output_range(graph, index) == (0, 1) else kind
