"""PyTorch's convolutions, norms and pools as our ops. Each translation takes its function's arguments."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from archspec.importers.pytorch.arithmetic import elementwise
from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder, Translation
from archspec.importers.pytorch.elementwise import FUNCTIONS
from archspec.importers.pytorch.known_modules import FROZEN_BUFFERS
from archspec.importers.pytorch.parameters import model_tensors, standardized
from archspec.importers.pytorch.pooling import Sizes, blur, is_blur, on_maps, short, slide
from archspec.importers.pytorch.views import Size, View, flat, group_of
from archspec.importers.trace import ModelTensor, UnsupportedError
from archspec.ops.base import Op
from archspec.ops.normalization import BatchNorm, GroupNorm, LayerNorm, Lrn
from archspec.ops.weighted import Conv, ConvTranspose, Linear

_NO_BATCHES = torch.tensor(0, device="cpu")


def _affine(weight: object, bias: object) -> dict[str, ModelTensor]:
    if (weight is None) != (bias is None):
        raise UnsupportedError("with only one of weight and bias")
    return model_tensors(weight=weight, bias=bias)


def _per_channel(builder: Builder, function: str, view: View, dim: int, values: object) -> View:
    """Applies a vector along one dimension, where a layer's own weight or bias cannot stand for it."""
    if values is None:
        return view
    dims = list(view.dims)
    dims[dim], dims[-1] = dims[-1], dims[dim]
    result = elementwise(builder, FUNCTIONS[function], replace(view, dims=tuple(dims)), values)
    dims = list(result.dims)
    dims[dim], dims[-1] = dims[-1], dims[dim]
    return replace(result, dims=tuple(dims))


def _own_bias(bias: object) -> dict[str, ModelTensor]:
    try:
        return model_tensors(bias=bias)
    except UnsupportedError:
        return {}


def _conv(
    builder: Builder,
    input: View,
    weight: Value | Tensor,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    if isinstance(weight, Tensor) and bias is None and groups == input.shape[1] and is_blur(weight):
        if short(dilation) != 1 or isinstance(padding, str):
            raise UnsupportedError("as a dilated or `same` blur")
        return blur(builder, input, weight.shape[-1], short(stride), short(padding))
    made = standardized(weight) if isinstance(weight, Value) else None
    gain = made.gain if made else None
    tensors = model_tensors(weight=made.weight if made else weight) | _own_bias(bias if gain is None else None)
    fields = {
        "out": weight.shape[0],
        "groups": groups,
        "bias": "bias" in tensors,
        "standardize": made.eps if made else False,
    }
    window = {"kernel": weight.shape[2:], "stride": stride, "padding": padding, "dilation": dilation}
    if (
        set(map(short, window.values())) <= {0, 1}
        and not short(padding)
        and input.dims[1] == input.stored[0]
        and len(input.stored) > 1
        and input.dims[1:] != input.stored
    ):
        result = _on_channels(
            builder, Conv.model_validate(fields | {"kernel": 1}), builder.along(input, 1, 3), 1, tensors
        )
    else:
        result = slide(builder, Conv, fields, window, input, 0.0, **tensors)
    result = _per_channel(builder, "mul", result, 1, gain)
    return result if "bias" in tensors else _per_channel(builder, "add", result, 1, bias)


def _conv_transpose(
    builder: Builder,
    input: View,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> View:
    tensors = model_tensors(weight=weight, bias=bias)
    sizes = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    geometry = {name: short(value) for name, value in (sizes | {"kernel": weight.shape[2:]}).items()}
    op = ConvTranspose(out=weight.shape[1] * groups, groups=groups, bias=bias is not None, **geometry)
    return on_maps(builder, op, input, **tensors)


def _on_channels(builder: Builder, op: Op, view: View, dim: int, tensors: dict[str, ModelTensor]) -> View:
    """Adds an op that treats each position alone. The view's step has the dimension `dim` as its channels."""
    step = builder.add(op, view.step, tensors=tensors)
    if step.shape[0] == view.step.shape[0]:
        return view.holding(step)
    dims = list(view.dims)
    dims[dim] = group_of(Size.of(step.shape[0]))
    return View(step, view.batch, (dims[dim], *view.stored[1:]), tuple(dims))


def pointwise(builder: Builder, input: View, **tensors: ModelTensor) -> View:
    """A linear layer along the last dimension."""
    view, fields = builder.along(input, -1, 3), {"out": tensors["weight"].shape[0], "bias": "bias" in tensors}
    op = Conv.model_validate(fields | {"kernel": 1}) if view.stored[1:] else Linear.model_validate(fields)
    return _on_channels(builder, op, view, -1, tensors)


def _linear(builder: Builder, input: View, weight: Value, bias: Value | None = None) -> View:
    own = _own_bias(bias)
    result = pointwise(builder, input, **model_tensors(weight=weight), **own)
    return result if own else _per_channel(builder, "add", result, -1, bias)


def _batch_norm(
    builder: Builder,
    input: View,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    module: Any = None,
) -> View:
    if running_mean is None or running_var is None or training:
        raise UnsupportedError("without running statistics")
    if not set(flat(input.dims)) <= {input.batch, *input.axes}:
        input = View.of(builder.exactly(input))  # The variance that it keeps depends on the number of values.
    tensors = _affine(weight, bias)
    op = BatchNorm(eps=eps, momentum=momentum, affine=bool(tensors))
    buffers = {
        "running_mean": running_mean,
        "running_var": running_var,
        "num_batches_tracked": getattr(module, "num_batches_tracked", _NO_BATCHES),
    }
    view = _on_channels(
        builder,
        op,
        builder.along(input, 1),
        1,
        {key: ModelTensor(own) for key, own in buffers.items() if own is not None} | tensors,
    )
    if getattr(module, "momentum", 0) is None:
        view.step.refusal = "batch_norm with `momentum=None`"
    return view


def _frozen_norm(builder: Builder, input: View, op: BatchNorm, module: nn.Module) -> View:
    tensors = {name: ModelTensor(module.get_buffer(name), name=name) for name in FROZEN_BUFFERS}
    tensors["num_batches_tracked"] = ModelTensor(_NO_BATCHES)
    return _on_channels(builder, op, builder.along(input, 1), 1, tensors)


def _layer_norm(
    builder: Builder,
    input: View,
    normalized_shape: object,
    weight: Value,
    bias: Value | None = None,
    eps: float = 1e-5,
    *_: object,
) -> View:
    op = LayerNorm(eps=eps, bias=bias is not None)
    return _on_channels(builder, op, builder.along(input, -1), -1, model_tensors(weight=weight, bias=bias))


def _group_norm(
    builder: Builder,
    input: View,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> View:
    if input.dims[0] != (input.batch,):
        raise UnsupportedError("on a tensor whose first dimension is not the batch")
    tensors = model_tensors(weight=weight, bias=bias) if weight is not None and bias is not None else {}
    op = GroupNorm(groups=num_groups, eps=eps, affine=bool(tensors))
    view = _on_channels(builder, op, builder.along(input, 1, 3), 1, tensors)
    return view if tensors else _per_channel(builder, "add", _per_channel(builder, "mul", view, 1, weight), 1, bias)


def _instance_norm(
    builder: Builder,
    input: View,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> View:
    if running_mean is not None:
        raise UnsupportedError("with running statistics")
    return _group_norm(builder, input, input.shape[1], weight, bias, eps)


def _lrn(builder: Builder, input: View, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> View:
    return on_maps(builder, Lrn(size=size, alpha=alpha, beta=beta, k=k), input)


LAYERS: dict[str, Translation] = {
    **{f"conv{rank}d": _conv for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": _conv_transpose for rank in (1, 2, 3)},
    "linear": _linear,
    "batch_norm": _batch_norm,
    "batch_norm module": _frozen_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "local_response_norm": _lrn,
}
