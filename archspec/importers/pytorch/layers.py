"""Translates convolutions and norms."""

from collections.abc import Sequence
from typing import Any

import torch

from archspec.importers.pytorch.arithmetic import per_channel
from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder, Tensors, Translation
from archspec.importers.pytorch.known_modules import FROZEN_BUFFERS
from archspec.importers.pytorch.parameters import COMPUTED, model_tensor, model_tensors, standardized
from archspec.importers.pytorch.views import Size, TracedView, group_of, with_group
from archspec.importers.pytorch.windows import Window, on_maps, short, slide
from archspec.importers.trace import ModelTensor, UnsupportedError
from archspec.ops.base import MAX_RANK, Op
from archspec.ops.normalization import BatchNorm, GroupNorm, LayerNorm, Lrn
from archspec.ops.pooling import AvgPool
from archspec.ops.reshaping import Pad
from archspec.ops.weighted import Conv, ConvTranspose

Sizes = Sequence[int]

_NO_BATCHES = torch.tensor(0, device="cpu")


def on_channels(
    builder: Builder, op: Op, input: TracedView, dim: int, tensors: Tensors, rank: int = MAX_RANK
) -> TracedView:
    """Adds an op that treats each position alone, with the model's dimension `dim` as its channels."""
    view = builder.along(input, dim, rank)
    step = builder.add(op, view.step, tensors=tensors)
    if step.shape[0] == view.step.shape[0]:
        return view.holding(step)
    channels = group_of(Size.of(step.shape[0]))
    return TracedView(step, view.batch, with_group(view.stored, 0, channels), with_group(view.dims, dim, channels))


def _conv(
    builder: Builder,
    input: TracedView,
    weight: Value | TracedView,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> TracedView:
    if isinstance(weight, TracedView):
        raise UnsupportedError(COMPUTED)
    made = standardized(weight)
    gain = made.gain if made else None
    tensors = model_tensors(weight=made.weight if made else weight)
    if gain is None and (own_bias := model_tensor(bias)):
        tensors["bias"], bias = own_bias, None
    fields: dict[str, object] = {"out": weight.shape[0], "groups": groups, "bias": "bias" in tensors}
    if made:
        fields["standardize"] = made.eps
    window = {"kernel": weight.shape[2:], "stride": stride, "padding": padding, "dilation": dilation}
    if _needs_no_map(window, input):
        result = on_channels(builder, Conv.model_validate(fields | {"kernel": 1}), input, 1, tensors, rank=3)
    else:
        result = slide(builder, Conv, fields, window, input, 0.0, **tensors)
    return per_channel(builder, "add", per_channel(builder, "mul", result, 1, gain), 1, bias)


def _needs_no_map(window: Window, input: TracedView) -> bool:
    """A 1x1 convolution can leave the positions grouped as they are, as it does for tokens."""
    is_pointwise = [short(value) for value in window.values()] == [1, 1, 0, 1]
    has_channels_first = input.dims[1] == input.stored[0] and len(input.stored) > 1
    return is_pointwise and has_channels_first and input.dims[1:] != input.stored


def _blur(builder: Builder, input: TracedView, size: int, stride: Sizes, padding: Sizes) -> TracedView:
    """A binomial filter, as in anti-aliased networks, is a row of 2x2 means."""
    step = builder.exactly(input)
    if amount := short(padding):
        sides = amount if isinstance(amount, int) else tuple((side, side) for side in amount)
        step = builder.add(Pad(amount=sides), step)
    for _ in range(size - 2):
        step = builder.add(AvgPool(kernel=2, stride=1), step)
    return TracedView.of(builder.add(AvgPool(kernel=2, stride=short(stride)), step))


def _conv_or_blur(
    builder: Builder, input: TracedView, weight: Value | TracedView, bias: Value | None, *window: Any
) -> TracedView:
    """The recorder has written any other fixed filter as a product."""
    if isinstance(weight, Value) and weight.table is not None:
        return _blur(builder, input, weight.shape[-1], *window[:2])
    return _conv(builder, input, weight, bias, *window)


def _conv_transpose(
    builder: Builder,
    input: TracedView,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> TracedView:
    tensors = model_tensors(weight=weight, bias=bias)
    sizes = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    geometry = {name: short(value) for name, value in (sizes | {"kernel": weight.shape[2:]}).items()}
    op = ConvTranspose(out=weight.shape[1] * groups, groups=groups, bias=bias is not None, **geometry)
    return on_maps(builder, op, input, **tensors)


def _batch_norm(
    builder: Builder,
    input: TracedView,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    *_: object,
) -> TracedView:
    if running_mean is None or running_var is None or training:
        raise UnsupportedError("without running statistics")
    if (weight is None) != (bias is None):
        raise UnsupportedError("with only one of weight and bias")
    if input.has_repeats:
        input = TracedView.of(builder.exactly(input))  # The variance that it keeps depends on the number of values.
    counter = getattr(builder.module, "num_batches_tracked", None)
    tensors = {
        "running_mean": _statistic(running_mean),
        "running_var": _statistic(running_var),
        "num_batches_tracked": ModelTensor(_NO_BATCHES if counter is None else counter),
        **model_tensors(weight=weight, bias=bias),
    }
    view = on_channels(builder, BatchNorm(eps=eps, momentum=momentum, affine=weight is not None), input, 1, tensors)
    if getattr(builder.module, "momentum", momentum) is None:
        view.step.refusal = "batch_norm with `momentum=None`"
    return view


def _statistic(value: object) -> ModelTensor:
    if not isinstance(value, Value) or value.table is None or value.call is not None:
        raise UnsupportedError("with statistics that are computed")
    return ModelTensor(value.table)


def _frozen_norm(builder: Builder, input: TracedView, op: BatchNorm) -> TracedView:
    assert builder.module is not None
    tensors = {name: ModelTensor(builder.module.get_buffer(name), name=name) for name in FROZEN_BUFFERS}
    return on_channels(builder, op, input, 1, tensors | {"num_batches_tracked": ModelTensor(_NO_BATCHES)})


def _layer_norm(
    builder: Builder, input: TracedView, shape: Sizes, weight: Value, bias: Value | None, eps: float, *_: object
) -> TracedView:
    op = LayerNorm(eps=eps, bias=bias is not None)
    return on_channels(builder, op, input, -1, model_tensors(weight=weight, bias=bias))


def _group_norm(
    builder: Builder, input: TracedView, groups: int, weight: Value | None, bias: Value | None, eps: float, *_: object
) -> TracedView:
    if not input.is_batch_first:
        raise UnsupportedError("on a tensor whose first dimension is not the batch")
    tensors = model_tensors(weight=weight, bias=bias) if model_tensor(weight) and model_tensor(bias) else {}
    view = on_channels(builder, GroupNorm(groups=groups, eps=eps, affine=bool(tensors)), input, 1, tensors, rank=3)
    return view if tensors else per_channel(builder, "add", per_channel(builder, "mul", view, 1, weight), 1, bias)


def _instance_norm(
    builder: Builder,
    input: TracedView,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    *_: object,
) -> TracedView:
    if running_mean is not None:
        raise UnsupportedError("with running statistics")
    return _group_norm(builder, input, input.shape[1], weight, bias, eps)


def _lrn(builder: Builder, input: TracedView, size: int, alpha: float, beta: float, k: float) -> TracedView:
    return on_maps(builder, Lrn(size=size, alpha=alpha, beta=beta, k=k), input)


LAYERS: dict[str, Translation] = {
    **{f"conv{rank}d": _conv_or_blur for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": _conv_transpose for rank in (1, 2, 3)},
    "batch_norm": _batch_norm,
    "known batch_norm": _frozen_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "local_response_norm": _lrn,
}
