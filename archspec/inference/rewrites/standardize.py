"""Standardises a convolution's filters once, instead of on every call.

W  ->  (W - mean(W)) / sqrt(var(W) + eps)
"""

from torch.nn import functional

from archspec.graph.graph import Node
from archspec.inference.program import Program, Replacement
from archspec.ops.weighted import Conv


def standardize(program: Program, node: Node) -> dict[int, Replacement] | None:
    op, weights = program.op(node.id), program.weights[node.id]
    if not isinstance(op, Conv) or not op.standardize:
        return None
    weight = functional.layer_norm(weights["weight"], weights["weight"].shape[1:], eps=op.weight_eps)
    return {
        node.id: Replacement(op.model_copy(update={"standardize": False}), node.inputs, {**weights, "weight": weight})
    }
