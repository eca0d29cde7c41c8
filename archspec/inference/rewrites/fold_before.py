"""Folds a BatchNorm or scale into the convolution or linear layer after it.

    W (s * x + t) + b  =  (W s) x + (W t + b)

Refused when anything else reads the scaled tensor; when `t` is large, since the sum would lose the digits that the
BatchNorm keeps; and when the convolution may pad with zeros and `t` is not zero, since the border would then hold
zeros on the left side and `t` on the right.
"""

from archspec.graph.graph import Node
from archspec.inference.program import Program, Replacement
from archspec.inference.rewrites.weights import affine_at, bias_of, exact, per_group, scaled, weighted_op, with_weights
from archspec.ops.weighted import Conv


def fold_before(program: Program, node: Node) -> dict[int, Replacement] | None:
    op = weighted_op(program, node.id)
    if op is None or program.only_reader(node.inputs[0]) is not node:
        return None
    source = program.graph.nodes[node.inputs[0]]
    if (affine := affine_at(program, source)) is None or affine.cancels:
        return None
    if isinstance(op, Conv) and op.padding_mode == "zeros" and affine.shift.any():
        windows = op.windows(source.shape)
        if any(window.before or window.after or (op.padding == "same_tf" and window.extent > 1) for window in windows):
            return None
    weight, groups = program.weights[node.id]["weight"], op.groups if isinstance(op, Conv) else 1
    totals = exact(weight).reshape(*weight.shape[:2], -1).sum(2)
    bias = bias_of(program.weights[node.id]) + (totals * per_group(affine.shift, groups, op.out)).sum(1)
    return {node.id: with_weights(op, source.inputs, scaled(weight, per_group(affine.scale, groups, op.out)), bias)}
