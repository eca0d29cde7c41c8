"""Merges parallel convolutions of one tensor, as in RepVGG, into the one with the largest kernel.

    W x + V x + (s * x + t)  =  (W + V + diag(s)) x + t

A smaller kernel is padded with zeros. Refused unless every branch of the sum is such a convolution, a BatchNorm or
scale of the same tensor, or that tensor; when anything else reads a branch; and when strides, groups or centres
differ.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from archspec.graph.graph import Node
from archspec.inference.program import Program, Replacement
from archspec.inference.rewrites.weights import affine_at, bias_of, exact, weighted_op, with_weights
from archspec.ops.joins import Add
from archspec.ops.weighted import Conv
from archspec.ops.windows import Window


def merge_branches(program: Program, node: Node) -> dict[int, Replacement] | None:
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


class _Filters(NamedTuple):
    weight: Tensor
    bias: Tensor
    windows: tuple[Window, ...]


def _as_filters(program: Program, branch: Node, main: Node, sum: Node) -> tuple[Tensor, Tensor] | None:
    """The weight and the bias with which the main convolution would compute the branch."""
    assert isinstance(main.op, Conv)
    source = program.graph.nodes[main.inputs[0]]
    if main.op.padding == "same_tf" or not (branch is source or program.only_reader(branch.id) is sum):
        return None
    op = None if branch is source else weighted_op(program, branch.id)
    if not isinstance(op, Conv):
        filters = _diagonal_filters(program, branch, main.op, source)
    elif (op.groups, op.padding_mode) == (main.op.groups, main.op.padding_mode) and op.padding != "same_tf":
        weights = program.weights[branch.id]
        filters = _Filters(weights["weight"], bias_of(weights), op.windows(source.shape))
    else:
        return None
    if filters is None or (margins := _margins(main.op.windows(source.shape), filters.windows)) is None:
        return None
    return functional.pad(filters.weight, margins), filters.bias


def _diagonal_filters(program: Program, branch: Node, main: Conv, source: Node) -> _Filters | None:
    """The source itself, or a scale and shift of it, as a 1x1 convolution."""
    windows = tuple(window._replace(kernel=1, stride=1, before=0, after=0) for window in main.windows(source.shape))
    weight = torch.eye(source.shape[0] // main.groups, device="cpu").repeat(main.groups, 1)
    bias = exact(0)
    if branch is not source:
        affine = affine_at(program, branch)
        if affine is None or affine.cancels:
            return None
        weight, bias = weight * affine.scale[:, None], affine.shift
    return _Filters(weight.reshape(*weight.shape, *[1] * len(windows)), bias, windows)


def _margins(larger: Sequence[Window], smaller: Sequence[Window]) -> list[int] | None:
    """The zeros that put the smaller kernel's taps at their places in the larger, in the order that `pad` takes."""
    margins: list[int] = []
    for large, small in zip(larger, smaller, strict=True):
        before = (large.before - small.before) / large.dilation
        after = (large.after - small.after) / large.dilation
        is_aligned = small.stride == large.stride and (small.kernel == 1 or small.dilation == large.dilation)
        if not is_aligned or min(before, after) < 0 or before % 1 or before + small.kernel + after != large.kernel:
            return None
        margins[:0] = int(before), int(after)
    return margins
