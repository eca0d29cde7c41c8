"""Merges parallel convolutions of one tensor, as in RepVGG, into the one with the largest kernel.

    W x + V x + (s * x + t)  =  (W + V + diag(s)) x + t

A smaller kernel is padded with zeros. Refused unless every branch of the sum is such a convolution, a BatchNorm or
scale of the same tensor, or that tensor; when anything else reads a branch; and when strides, groups or centres
differ.
"""

import torch
from torch import Tensor
from torch.nn import functional

from archspec.graph.graph import Node
from archspec.inference.program import Change, Program
from archspec.inference.rewrites.weights import affine_at, bias_of, exact, weighted_op, with_weights
from archspec.ops.joins import Add
from archspec.ops.weighted import Conv


def merge_branches(program: Program, node: Node) -> dict[int, Change] | None:
    convolutions = [id for id in node.inputs if isinstance(weighted_op(program, id), Conv)]
    if not isinstance(node.op, Add) or not convolutions:
        return None
    main = program.graph.nodes[max(convolutions, key=lambda id: program.weights[id]["weight"].numel())]
    assert isinstance(main.op, Conv)
    weight, bias = program.weights[main.id]["weight"], exact(0)
    total = torch.zeros((), dtype=weight.dtype, device=weight.device)
    # Any refusal comes before the work: most sums are residual, and their other branch reads another tensor.
    if any(main.inputs[0] not in (id, *program.graph.nodes[id].inputs[:1]) for id in node.inputs):
        return None
    for id in node.inputs:
        if (found := _as_filters(program, program.graph.nodes[id], main, node)) is None:
            return None
        total, bias = total + found[0].to(weight), bias + found[1]
    return {node.id: with_weights(main.op, main.inputs, total, bias)}


def _as_filters(program: Program, branch: Node, main: Node, sum: Node) -> tuple[Tensor, Tensor] | None:
    """The weight and the bias with which the main convolution would compute the branch."""
    assert isinstance(main.op, Conv)
    source = program.graph.nodes[main.inputs[0]]
    windows, shape = main.op.windows(source.shape), program.weights[main.id]["weight"].shape
    is_source = branch is source
    if main.op.padding == "same_tf" or not (is_source or program.only_reader(branch.id) is sum):
        return None
    op = None if is_source else weighted_op(program, branch.id)
    if isinstance(op, Conv):
        if (op.groups, op.padding_mode) != (main.op.groups, main.op.padding_mode) or op.padding == "same_tf":
            return None
        weight, bias, own = (
            program.weights[branch.id]["weight"],
            bias_of(program.weights[branch.id]),
            op.windows(source.shape),
        )
    else:
        affine = None if is_source else affine_at(program, branch)
        if not is_source and (affine is None or affine.cancels):
            return None
        diagonal = torch.eye(shape[1], device="cpu").repeat(main.op.groups, 1) * (
            1 if affine is None else affine.scale[:, None]
        )
        weight, bias = diagonal.reshape(*shape[:2], *[1] * len(windows)), exact(0) if affine is None else affine.shift
        own = tuple(window._replace(kernel=1, stride=1, before=0, after=0) for window in windows)
    margins: list[int] = []
    for large, small in zip(windows, own, strict=True):
        before, after = ((ours - theirs) / large.dilation for ours, theirs in zip(large[3:], small[3:], strict=True))
        is_aligned = small.stride == large.stride and (small.kernel == 1 or small.dilation == large.dilation)
        if not is_aligned or min(before, after) < 0 or before % 1 or before + small.kernel + after != large.kernel:
            return None
        margins[:0] = int(before), int(after)
    return functional.pad(weight, margins), bias
