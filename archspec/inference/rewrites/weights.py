"""Reading and remaking the nodes that are linear in their input."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from archspec.graph.graph import Node
from archspec.inference.program import Program, Replacement, Weights
from archspec.ops.base import Op
from archspec.ops.normalization import BatchNorm, Scale
from archspec.ops.weighted import Conv, ConvTranspose, Linear

# Values near 1 that are centred on less than this lose under two digits if the centre is taken off only afterwards.
_FAR = 64


class Affine(NamedTuple):
    """`(x - centre) * scale + bias` per channel, in float64 on the CPU whatever the model uses."""

    centre: Tensor
    scale: Tensor
    bias: Tensor

    @property
    def shift(self) -> Tensor:
        return self.bias - self.centre * self.scale

    @property
    def cancels(self) -> bool:
        """Whether `x * scale + shift` is the small difference of two large numbers."""
        return bool(self.shift.abs().max() > _FAR)


def exact(values: Any) -> Tensor:
    return torch.as_tensor(values.cpu() if isinstance(values, Tensor) else values, dtype=torch.float64, device="cpu")


def affine_of(op: Op | None, weights: Weights, channels: int) -> Affine | None:
    """What a BatchNorm or a scale computes; None for any other op."""
    if isinstance(op, BatchNorm):
        scale = exact(weights.get("weight", 1)) / (exact(weights["running_var"]) + op.eps).sqrt()
        parts = exact(weights["running_mean"]), scale, exact(weights.get("bias", 0))
    elif isinstance(op, Scale):
        by, shift = weights.get("weight", 1 if op.by is None else op.by), weights.get("bias", op.shift or 0)
        parts = exact(0), exact(by), exact(shift)
    else:
        return None
    return Affine(*(part.expand(channels) for part in parts))


def affine_at(program: Program, node: Node) -> Affine | None:
    return affine_of(program.op(node.id), program.weights[node.id], node.shape[0])


def weighted_op(program: Program, id: int) -> Conv | Linear | None:
    """The node's op if it uses one weight of [outputs, inputs, ...] as it is."""
    op = program.op(id)
    return (
        op if isinstance(op, Linear) or (isinstance(op, Conv) and not op.connections and not op.standardize) else None
    )


def bias_of(weights: Weights) -> Tensor:
    return exact(weights.get("bias", 0))


def scaled(weight: Tensor, factors: Tensor) -> Tensor:
    """`weight` times `factors`, which run along its leading dimensions, rounded once."""
    dtype = torch.promote_types(weight.dtype, torch.float32)
    factors = factors.to(dtype).to(weight.device).reshape(*factors.shape, *[1] * (weight.ndim - factors.ndim))
    return (weight * factors).to(weight.dtype)


def per_group(values: Tensor, groups: int, rows: int) -> Tensor:
    """Values per channel, laid out like the first two dimensions of a weight whose rows each see one group of them."""
    return values.reshape(groups, -1).repeat_interleave(rows // groups, 0)


def with_weights(
    op: Conv | ConvTranspose | Linear, inputs: tuple[int, ...], weight: Tensor, bias: Tensor
) -> Replacement:
    bias = bias.expand(op.out).to(weight.dtype, copy=True).to(weight.device)
    return Replacement(op.model_copy(update={"bias": True}), inputs, {"weight": weight, "bias": bias})
