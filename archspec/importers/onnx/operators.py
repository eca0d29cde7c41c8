"""The torch calls for each ONNX operator. An operator gets a `NodeCall`, and gives the node's output or a list."""

import functools
import string
from collections.abc import Callable

import numpy
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from archspec.importers.onnx import resizing, sequences, shape_ops, windows
from archspec.importers.onnx.calls import NodeCall
from archspec.importers.onnx.constants import FEW_VALUES
from archspec.importers.onnx.elementwise import ELEMENTWISE
from archspec.importers.onnx.operands import operand, tensor_operand
from archspec.importers.trace import UnsupportedError

Operator = Callable[[NodeCall], Tensor | list[Tensor]]

_SOFTMAX_ON_ONE_AXIS = 13  # Before this opset, it took all axes from the given one on.


def _elementwise(call: NodeCall) -> Tensor:
    function = functools.partial(ELEMENTWISE[call.node.op], **call.node.attributes)
    return call.broadcast(function, [operand(call, place) for place in range(len(call.inputs))])


def _prelu(call: NodeCall) -> Tensor:
    slopes = call.array(1)
    dim = int(numpy.argmax(slopes.shape)) - slopes.ndim if slopes.size > 1 else 1
    weight = call.weight(1, view=torch.flatten)
    return call.in_layer(functional.prelu, call.x.movedim(dim, 1), weight).movedim(1, dim)


def _linear(call: NodeCall) -> Tensor:
    return call.in_layer(functional.linear, call.x, call.weight(1, view=torch.t), call.weight(2, view=torch.flatten))


def _matmul(call: NodeCall) -> Tensor:
    left, right = call.inputs
    if min(left.ndim, right.ndim) < 2:
        raise UnsupportedError("with a vector")
    if not isinstance(right, Tensor) and right.ndim == 2 and (call.is_trained(1) or right.size <= FEW_VALUES):
        return _linear(call)
    return call.broadcast(torch.matmul, [tensor_operand(call, 0), tensor_operand(call, 1)], least_rank=3)


def _gemm(call: NodeCall) -> Tensor:
    if call.get("transA"):
        raise UnsupportedError("with transA")
    weight = call.weight(1, view=None if call.get("transB") else torch.t)
    alpha, beta = call.get("alpha", 1), call.get("beta", 1)
    addend = call.inputs[2] if call.has(2) else None
    is_bias = addend is None or (not isinstance(addend, Tensor) and addend.shape[-1:] == weight.shape[:1])
    if alpha == beta == 1 and is_bias:
        return call.in_layer(functional.linear, call.x, weight, call.weight(2, view=torch.flatten))
    result: Tensor = call.in_layer(functional.linear, call.x, weight) * alpha
    return result if addend is None else result + operand(call, 2) * beta


def _einsum(call: NodeCall) -> Tensor:
    given, arrow, made = call["equation"].replace(" ", "").partition("->")
    if not arrow:
        raise UnsupportedError("without `->`")
    batch = min(set(string.ascii_letters) - set(given))
    sides, operands = given.split(","), []
    for place, value in enumerate(call.inputs):
        if isinstance(value, Tensor):
            sides[place] = batch + sides[place]
            operands.append(call.unfolded(value))
        else:
            operands.append(tensor_operand(call, place, f"weight{place}"))
    return torch.einsum(f"{','.join(sides)}->{batch}{made}", *operands).flatten(0, 1)


def _attention(call: NodeCall) -> Tensor:
    if any(call.has(place) for place in range(4, 7)) or call.get("softcap"):
        raise UnsupportedError("with a cache or a cap")
    parts = list(call.inputs[:3])
    is_packed = call.x.dim() == 3  # The heads lie side by side in the last axis.
    if is_packed:
        parts = [x.unflatten(2, (call["q_num_heads"], -1)).transpose(1, 2) for x in parts]
    mask = tensor_operand(call, 3, "bias") if call.has(3) else None
    options = {"attn_mask": mask, "is_causal": bool(call.get("is_causal")), "scale": call.get("scale")}
    result = functional.scaled_dot_product_attention(*parts, **options)
    return result.transpose(1, 2).flatten(2) if is_packed else result


def _batch_norm(call: NodeCall) -> Tensor:
    if call.get("training_mode") or not call.get("spatial", 1):
        raise UnsupportedError("in training mode, or with statistics for each position")
    weight, bias, mean, variance = (call.weight(place) for place in range(1, 5))
    momentum = round(1 - call.get("momentum", 0.9), 6)
    eps = call.get("epsilon", 1e-5)
    return call.in_layer(functional.batch_norm, call.x, mean, variance, weight, bias, False, momentum, eps)


def _group_norm(call: NodeCall) -> Tensor:
    channels = call.x.shape[1]

    def per_channel(values: Tensor) -> Tensor:
        """Opsets 18 to 20 have one value for each group."""
        return values.flatten().repeat_interleave(channels // values.numel())

    weight, bias = call.weight(1, view=per_channel), call.weight(2, view=per_channel)
    groups, eps = call.get("num_groups", channels), call.get("epsilon", 1e-5)
    return call.in_layer(functional.group_norm, call.x, groups, weight, bias, eps)


def _layer_norm(call: NodeCall) -> Tensor:
    """Runs `LayerNormalization` and `RMSNormalization`, whose scale and bias may broadcast in any way."""
    first_axis = call.get("axis", -1) % call.x.dim()
    shape, eps = call.x.shape[max(first_axis, 1) :], call.get("epsilon", 1e-5)
    function: Callable[..., Tensor] = functional.layer_norm
    if call.node.op == "RMSNormalization":
        function = functional.rms_norm
    names = {place: name for place, name in ((1, "weight"), (2, "bias")) if call.has(place)}
    if all(_covers(call.array(place).shape, tuple(shape)) for place in names):
        weights = {name: call.weight(place, view=lambda values: values.view(shape)) for place, name in names.items()}
        return call.in_layer(function, call.x, shape, eps=eps, **weights)
    result: Tensor = function(call.x, shape, eps=eps) * call.weight(1)
    return result + call.weight(2) if call.has(2) else result


def _covers(weight_shape: tuple[int, ...], normalized_shape: tuple[int, ...]) -> bool:
    """Tells whether a weight has just one value for each of the normalised ones."""
    extra_axes = len(weight_shape) - len(normalized_shape)
    return weight_shape == (1,) * extra_axes + normalized_shape


def _lrn(call: NodeCall) -> Tensor:
    if call["size"] % 2 == 0:
        raise UnsupportedError("of even size")  # torch's window lies the other way round.
    settings = call.get("alpha", 1e-4), call.get("beta", 0.75), call.get("bias", 1.0)
    return functional.local_response_norm(call.x, call["size"], *settings)


def _softmax(call: NodeCall) -> Tensor:
    function = torch.softmax if call.node.op == "Softmax" else torch.log_softmax
    is_old = call.run.model.opset < _SOFTMAX_ON_ONE_AXIS
    axis = call.get("axis", 1 if is_old else -1) % call.x.dim()
    if is_old and max(call.x.shape[axis + 1 :], default=1) > 1:
        return call.along([axis], lambda x, dims: function(x.flatten(dims[0]), -1).reshape(x.shape))
    return call.along([axis], lambda x, dims: function(x, dims[0]))


def _reduction(function: Callable[[Tensor, list[int], bool], Tensor]) -> Operator:
    def reduce(call: NodeCall) -> Tensor:
        axes = numpy.ravel(call.setting(1, "axes", [])).tolist()
        if not axes and call.get("noop_with_empty_axes"):
            return call.x
        keep = bool(call.get("keepdims", 1))
        return call.along(axes or range(call.x.dim()), lambda x, dims: function(x, dims, keep))

    return reduce


def _log_sum_exp(x: Tensor, dims: list[int], keep: bool) -> Tensor:
    return (x - x.amax(dims, True)).exp().sum(dims, keep).log() + x.amax(dims, keep)


def _cumsum(call: NodeCall) -> Tensor:
    def cumsum(x: Tensor, dims: list[int]) -> Tensor:
        sums = x.flip(dims).cumsum(dims[0]).flip(dims) if call.get("reverse") else x.cumsum(dims[0])
        return sums - x if call.get("exclusive") else sums

    return call.along([int(call.array(1).item())], cumsum)


def _triangle(call: NodeCall) -> Tensor:
    function = torch.triu if call.get("upper", 1) else torch.tril
    diagonal = int(call.array(1).item()) if call.has(1) else 0
    return call.along([-2, -1], lambda x, _: function(x, diagonal))


def _dropout(call: NodeCall) -> Tensor:
    return functional.dropout(call.x, float(call.setting(1, "ratio", 0.5)), call.run.training)


def _image_scaler(call: NodeCall) -> Tensor:
    """It left the standard with opset 10, and models from Core ML and Darknet still start with it."""
    bias = call.fixed(numpy.array(call.get("bias", [0.0]), numpy.float32).reshape(-1, 1, 1))
    result: Tensor = call.x * call.get("scale", 1.0) + bias
    return result


def _cast(call: NodeCall) -> Tensor:
    """A spec has one type of float, in which it also holds truth values and ids."""
    x, target = call.x, onnx.helper.tensor_dtype_to_np_dtype(call["to"]).name
    if target == "bool":
        return x if x.dtype == torch.bool else x != 0
    if x.dtype == torch.bool or target in ("float16", "bfloat16", "float32", "float64"):
        return _as_float(x)
    if target in ("int32", "int64") and any(port.id_count for port in call.run.model.inputs):
        return x  # These are ids. If they were not whole, the check of this node would show it.
    raise UnsupportedError(f"to {target}")


def _as_float(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    "PRelu": _prelu,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "MaxPool": windows.pool,
    "AveragePool": windows.pool,
    "GlobalAveragePool": lambda call: call.x.mean(list(range(2, call.x.dim())), keepdim=True),
    "GlobalMaxPool": lambda call: call.x.amax(list(range(2, call.x.dim())), keepdim=True),
    "Pad": resizing.pad,
    "Resize": resizing.resize,
    "Upsample": resizing.resize,
    "GridSample": resizing.grid_sample,
    "AffineGrid": resizing.affine_grid,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Einsum": _einsum,
    "Attention": _attention,
    "LSTM": sequences.recurrent,
    "GRU": sequences.recurrent,
    "RNN": sequences.recurrent,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _layer_norm,
    "LpNormalization": lambda call: functional.normalize(call.x, call.get("p", 2), call.get("axis", -1)),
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
    "CumSum": _cumsum,
    "Trilu": _triangle,
    "Reshape": shape_ops.reshape,
    "Flatten": shape_ops.flatten,
    "Squeeze": shape_ops.squeeze,
    "Unsqueeze": shape_ops.unsqueeze,
    "Transpose": shape_ops.transpose,
    "Expand": shape_ops.expand,
    "Tile": shape_ops.tile,
    "Concat": shape_ops.concat,
    "Split": shape_ops.split,
    "Slice": shape_ops.slice_,
    "Gather": shape_ops.gather,
    "DepthToSpace": shape_ops.depth_to_space,
    "SpaceToDepth": shape_ops.space_to_depth,
    "Dropout": _dropout,
    "Cast": _cast,
    "CastLike": lambda call: _as_float(call.x),
    "Identity": lambda call: call.x,
    "ImageScaler": _image_scaler,
    # Only `fusion.py` makes these.
    "Linear": _linear,
    "Resample": resizing.resample,
    "Embedding": sequences.embedding,
    "Spectrogram": sequences.spectrogram,
}
