"""Folds a BatchNorm or scale into the convolution or linear layer before it.

    s * (W x + b) + t  =  (s W) x + (s b + t)

Refused when anything else reads the unscaled result. A layer that is reused gets folded weights for each use.
"""

from archspec.graph.graph import Node
from archspec.inference.program import Program, Replacement
from archspec.inference.rewrites.weights import affine_at, bias_of, per_group, scaled, weighted_op, with_weights
from archspec.ops.weighted import ConvTranspose


def fold_after(program: Program, node: Node) -> dict[int, Replacement] | None:
    if not node.inputs:
        return None
    source = program.graph.nodes[node.inputs[0]]
    transposed, weights = program.op(source.id), program.weights[source.id]
    op = transposed if isinstance(transposed, ConvTranspose) else weighted_op(program, source.id)
    if op is None or program.only_reader(source.id) is not node or (affine := affine_at(program, node)) is None:
        return None
    factors = affine.scale
    if isinstance(op, ConvTranspose):
        factors = per_group(factors, op.groups, len(weights["weight"]))
    bias = affine.scale * bias_of(weights) + affine.shift
    return {node.id: with_weights(op, source.inputs, scaled(weights["weight"], factors), bias)}
