"""The torch calls for each ONNX operator. An operator gets a `Call`, and gives the node's output or a list of them."""

import functools
import operator
import string
from collections.abc import Callable
from typing import Any

import numpy
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from archspec.importers.onnx import moving, windows
from archspec.importers.onnx.calls import Call
from archspec.importers.trace import UnsupportedError

Operator = Callable[[Call], Tensor | list[Tensor]]


def _extreme(function: Callable[..., Tensor], side: str) -> Callable[..., Tensor]:
    def pair(left: Any, right: Any) -> Tensor:
        left, right = (left, right) if isinstance(left, Tensor) else (right, left)
        return function(left, right) if isinstance(right, Tensor) else left.clamp(**{side: right})

    return lambda *operands: functools.reduce(pair, operands)


def _clip(x: Tensor, low: Any = None, high: Any = None, **bounds: float) -> Tensor:
    low, high = (
        None if isinstance(one, float) and abs(one) > 1e38 else one
        for one in (bounds.get("min", low), bounds.get("max", high))
    )
    return x if low is None and high is None else x.clamp(low, high)


# The functions of each value alone. Each takes its node's inputs, and its attributes by name.
EACH_VALUE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in ("Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Reciprocal")},
    **{name: getattr(torch, name.lower()) for name in ("Exp", "Log", "Sqrt", "Sin", "Cos", "Erf")},
    **{name: getattr(functional, name.lower()) for name in ("Softplus", "Softsign", "Mish", "HardSwish", "Gelu")},
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv, "Pow": operator.pow},
    "Sum": lambda *operands: functools.reduce(operator.add, operands),
    "Mean": lambda *operands: functools.reduce(operator.add, operands) / len(operands),
    "Max": _extreme(torch.maximum, "min"),
    "Min": _extreme(torch.minimum, "max"),
    "Clip": _clip,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * functional.elu(x, alpha),
    "Celu": lambda x, alpha=1.0: alpha * functional.elu(x / alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp(0, 1),
    "Swish": lambda x, alpha=1.0: functional.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x),
    "TanhGelu": functools.partial(functional.gelu, approximate="tanh"),
    "TorchHardSigmoid": functional.hardsigmoid,
}


def _each_value(n: Call) -> Tensor:
    function = functools.partial(EACH_VALUE[n.node.op], **n.node.attributes)
    return n.broadcast(function, [n.operand(place) for place in range(len(n.inputs))])


def _prelu(n: Call) -> Tensor:
    shape = n.array(1).shape
    dim = max(range(-len(shape), 0), key=shape.__getitem__) if n.array(1).size > 1 else 1
    slopes = n.weight(1, view=torch.flatten)
    return n.in_layer(functional.prelu, n.x.movedim(dim, 1), slopes).movedim(1, dim)


def _linear(n: Call) -> Tensor:
    return n.in_layer(functional.linear, n.x, n.weight(1, view=torch.t), n.weight(2, view=torch.flatten))


def _matmul(n: Call) -> Tensor:
    left, right = n.inputs
    if not isinstance(right, Tensor) and right.ndim == 2 and left.dim() > 1:
        return _linear(n)
    if min(left.ndim, right.ndim) < 2:
        raise UnsupportedError("with a vector")
    operands = [each if isinstance(each, Tensor) else n.weight(place) for place, each in enumerate(n.inputs)]
    return n.broadcast(torch.matmul, operands, least_rank=3)


def _gemm(n: Call) -> Tensor:
    if n.get("transA"):
        raise UnsupportedError("with transA")
    weight = n.weight(1) if n.get("transB") else n.weight(1, view=torch.t)
    if n.get("alpha", 1) == n.get("beta", 1) == 1 and (
        not n.has(2) or (n.inputs[2].shape[-1:] == weight.shape[:1] and not isinstance(n.inputs[2], Tensor))
    ):
        return n.in_layer(functional.linear, n.x, weight, n.weight(2, view=torch.flatten))
    product = n.in_layer(functional.linear, n.x, weight) * n.get("alpha", 1)
    result: Tensor = product + n.operand(2) * n.get("beta", 1) if n.has(2) else product
    return result


def _einsum(n: Call) -> Tensor:
    given, arrow, made = n["equation"].replace(" ", "").partition("->")
    if not arrow:
        raise UnsupportedError("without `->`")
    batch, sides, operands = min(set(string.ascii_letters) - set(given)), given.split(","), []
    for place, each in enumerate(n.inputs):
        operands.append(n.unfolded(each) if isinstance(each, Tensor) else n.weight(place, f"weight{place}"))
        sides[place] = batch * isinstance(each, Tensor) + sides[place]
    return torch.einsum(f"{','.join(sides)}->{batch}{made}", *operands).flatten(0, 1)


def _attention(n: Call) -> Tensor:
    if any(map(n.has, range(3, 7))) or n.get("is_causal") or n.get("softcap"):
        raise UnsupportedError("with a mask, a cache or a cap")
    heads = n.get("q_num_heads") if n.x.dim() == 3 else None
    query, key, value = (x.unflatten(2, (heads, -1)).transpose(1, 2) if heads else x for x in n.inputs[:3])
    result = functional.scaled_dot_product_attention(query, key, value, scale=n.get("scale"))
    return result.transpose(1, 2).flatten(2) if heads else result


def _batch_norm(n: Call) -> Tensor:
    if n.get("training_mode") or not n.get("spatial", 1):
        raise UnsupportedError("in training mode, or with statistics for each position")
    weight, bias, mean, variance = (n.weight(place) for place in range(1, 5))
    momentum = round(1 - n.get("momentum", 0.9), 6)
    return n.in_layer(functional.batch_norm, n.x, mean, variance, weight, bias, False, momentum, n.get("epsilon", 1e-5))


def _group_norm(n: Call) -> Tensor:
    weight, bias = (n.weight(place, view=torch.flatten) for place in (1, 2))
    groups = n.get("num_groups", n.x.shape[1])
    return n.in_layer(functional.group_norm, n.x, groups, weight, bias, n.get("epsilon", 1e-5))


def _layer_norm(n: Call) -> Tensor:
    shape, eps = n.x.shape[n.get("axis", -1) % n.x.dim() or 1 :], n.get("epsilon", 1e-5)
    weight, bias = (n.weight(place, view=lambda values: values.view(shape)) for place in (1, 2))
    if n.node.op == "RMSNormalization":
        return n.in_layer(functional.rms_norm, n.x, shape, weight, eps)
    return n.in_layer(functional.layer_norm, n.x, shape, weight, bias, eps)


def _lrn(n: Call) -> Tensor:
    if n["size"] % 2 == 0:
        raise UnsupportedError("of even size")  # torch's window lies the other way round.
    settings = n.get("alpha", 1e-4), n.get("beta", 0.75), n.get("bias", 1.0)
    return functional.local_response_norm(n.x, n["size"], *settings)


def _softmax(n: Call) -> Tensor:
    function = torch.softmax if n.node.op == "Softmax" else torch.log_softmax
    axis = n.get("axis", -1 if n.opset >= 13 else 1) % n.x.dim()
    if n.opset < 13 and max(n.x.shape[axis + 1 :], default=1) > 1:  # It once took all axes from there on.
        return n.along([axis], lambda x, dims: function(x.flatten(dims[0]), -1).reshape(x.shape))
    return n.along([axis], lambda x, dims: function(x, dims[0]))


def _reduction(function: Callable[[Tensor, list[int], bool], Tensor]) -> Operator:
    def reduce(n: Call) -> Tensor:
        axes = n.setting(1, "axes")
        if not axes and n.get("noop_with_empty_axes"):
            return n.x
        axes = [axes] if isinstance(axes, int) else axes or range(n.x.dim())
        return n.along(axes, lambda x, dims: function(x, dims, bool(n.get("keepdims", 1))))

    return reduce


def _log_sum_exp(x: Tensor, dims: list[int], keep: bool) -> Tensor:
    return (x - x.amax(dims, True)).exp().sum(dims, keep).log() + x.amax(dims, keep)


def _dropout(n: Call) -> Tensor:
    return functional.dropout(n.x, float(n.setting(1, "ratio", 0.5)), n.training)


def _image_scaler(n: Call) -> Tensor:
    """It left the standard with opset 10, and models from Core ML and Darknet still start with it."""
    result: Tensor = n.x * n.get("scale", 1.0) + n.fixed(numpy.reshape(n.get("bias", [0.0]), (-1, 1, 1)))
    return result


def _cast(n: Call) -> Tensor:
    if onnx.helper.tensor_dtype_to_np_dtype(n["to"]).kind != "f":
        raise UnsupportedError("to a type that is not floating-point")
    return n.x


OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(EACH_VALUE, _each_value),
    "PRelu": _prelu,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "MaxPool": windows.pool,
    "AveragePool": windows.pool,
    "GlobalAveragePool": lambda n: n.x.mean(list(range(2, n.x.dim())), keepdim=True),
    "GlobalMaxPool": lambda n: n.x.amax(list(range(2, n.x.dim())), keepdim=True),
    "Pad": windows.pad,
    "Resize": windows.resize,
    "Upsample": windows.resize,
    "Resample": windows.resample,
    "Linear": _linear,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Einsum": _einsum,
    "Attention": _attention,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _layer_norm,
    "LpNormalization": lambda n: functional.normalize(n.x, n.get("p", 2), n.get("axis", -1)),
    "LRN": _lrn,
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceL1": _reduction(lambda x, dims, keep: x.abs().sum(dims, keep)),
    "ReduceL2": _reduction(lambda x, dims, keep: x.pow(2).sum(dims, keep).sqrt()),
    "ReduceSumSquare": _reduction(lambda x, dims, keep: x.pow(2).sum(dims, keep)),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "Reshape": moving.reshape,
    "Flatten": moving.flatten,
    "Squeeze": moving.squeeze,
    "Unsqueeze": moving.unsqueeze,
    "Transpose": moving.transpose,
    "Expand": moving.expand,
    "Tile": moving.tile,
    "Concat": moving.concat,
    "Split": moving.split,
    "Slice": moving.slice_,
    "Gather": moving.gather,
    "DepthToSpace": moving.depth_to_space,
    "SpaceToDepth": moving.space_to_depth,
    "Dropout": _dropout,
    "Cast": _cast,
    "CastLike": lambda n: n.x,
    "Identity": lambda n: n.x,
    "ImageScaler": _image_scaler,
}
